use super::{Environment, Flags, Settings};

/// Routes and allocation need these, whether or not a case turns them on.
const NETWORK: &str = "--vpc-names=cluster --cluster-cidr=10.192.0.0/10";

fn resolve(arguments: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
    let arguments: Vec<_> = arguments.split_whitespace().collect();
    let environment: Environment = variables.iter().copied().collect();
    Flags::from_arguments(&arguments).and_then(|flags| flags.settings(&environment)).map_err(|error| error.to_string())
}

#[test]
fn the_flags_decide_what_runs_and_under_which_lease() {
    let (ours, shared) = ("linode-node-ccm", "cloud-controller-manager");
    for (arguments, running, lease) in [
        ("", "cloud-node cloud-node-lifecycle", ours),
        ("--secure-port=10253", "cloud-node cloud-node-lifecycle service", shared),
        ("--secure-port=0", "cloud-node cloud-node-lifecycle service", shared),
        ("--secure-port=", "cloud-node cloud-node-lifecycle", ours),
        ("--secure-port=10253 --controllers=*,-service", "cloud-node cloud-node-lifecycle", ours),
        ("--secure-port=10253 --controllers=cloud-node", "cloud-node", ours),
        ("--controllers=* --controllers=Service-LB-Controller", "cloud-node cloud-node-lifecycle service", shared),
        ("--controllers=-service,service,cloud-node", "cloud-node", ours),
        ("--controllers=serving-csr-approver,service-addresses", "service-addresses serving-csr-approver", ours),
        ("--controllers=cloud-node,route,nodeipam", "cloud-node", ours),
        ("--enable-route-controller", "cloud-node cloud-node-lifecycle route", shared),
        ("--enable-route-controller --configure-cloud-routes=false", "cloud-node cloud-node-lifecycle", ours),
        ("--enable-route-controller --controllers=cloud-node,-node-route-controller", "cloud-node", ours),
        ("--allocate-node-cidrs=true --controllers=cloud-node", "cloud-node nodeipam", shared),
        ("--allocate-node-cidrs --controllers=cloud-node,-node-ipam-controller", "cloud-node", ours),
        ("--controllers=service --leader-elect-resource-name=mine", "service", "mine"),
        ("--controllers=service --load-balancer-class=", "service", shared),
        ("--controllers=service --load-balancer-class=a.test/b", "service", "linode-node-ccm-service"),
        ("--controllers=cloud-node,service --load-balancer-class=b", "cloud-node service", ours),
        ("--controllers=service --load-balancer-class=b --enable-route-controller", "service route", shared),
    ] {
        let settings = resolve(&format!("{NETWORK} {arguments}"), &[]).unwrap();
        assert_eq!(settings.rules.controllers.names().join(" "), running, "{arguments}");
        assert_eq!(settings.lease.unwrap().name, lease, "{arguments}");
    }
}

#[test]
fn each_setting_without_effect_gets_one_note_that_leaves_its_value_out() {
    let arguments = r#"--linodego-debug --profiling=false --kube-api-qps 50 --tls-sni-cert-key=a --tls-sni-cert-key=b
        --port=0 --authorization-always-allow-paths="/metrics""#;
    let notes = resolve(arguments, &[("SENTRY_DSN", "hunter2"), ("K8S_NODECACHE_TTL", "")]).unwrap().notes;
    let mut named: Vec<_> = notes.iter().map(|note| note.split_once(" has no effect: ").unwrap().0).collect();
    named.sort_unstable();
    let wanted = "--authorization-always-allow-paths --kube-api-qps --linodego-debug --port --profiling \
                  --tls-sni-cert-key SENTRY_DSN";
    assert_eq!(named.join(" "), wanted);
    assert!(!notes.concat().contains("hunter2"));
}

#[test]
fn probes_are_answered_only_where_the_flags_ask() {
    for (arguments, address) in [
        ("", None),
        ("--bind-address=127.0.0.1", None),
        ("--secure-port=0", None),
        ("--secure-port=10253", Some("0.0.0.0:10253")),
        ("--secure-port=10253 --bind-address=::1", Some("[::1]:10253")),
    ] {
        let found = resolve(arguments, &[]).unwrap().probe_address;
        assert_eq!(found.map(|address| address.to_string()).as_deref(), address, "{arguments}");
    }
}

#[test]
fn a_given_list_and_environment_are_checked_like_the_processs_own() {
    let settings = resolve("", &[("LINODE_EXTERNAL_SUBNET", " 172.24.0.0/16\n")]).unwrap();
    assert_eq!(settings.rules.policy.external_subnet, "172.24.0.0/16".parse().ok());
    for (arguments, mention) in [("--no-such-flag", "--no-such-flag"), ("--help", "--help"), ("--v=loud", "--v:")] {
        let error = resolve(arguments, &[]).err().unwrap();
        assert!(error.contains(mention) && !error.contains("Usage"), "{error}");
    }
}

#[test]
fn a_class_that_would_serve_nothing_is_refused() {
    for (arguments, mention) in [
        ("--load-balancer-class=trial", "--controllers=service"),
        ("--controllers=service --load-balancer-class=Example.com/trial", "like example.com/trial"),
        ("--controllers=service --load-balancer-class=node.k8s.linode.com/node-addresses", "service-addresses"),
    ] {
        let error = resolve(arguments, &[]).err().unwrap();
        assert!(error.contains(mention), "{error}");
    }
}
