//! `addr` against real interfaces: those of a private network namespace, or the machine's own where none can be made.

use std::process::{Command, Output};

const BINARY: &str = env!("CARGO_BIN_EXE_linode-node-ccm");
const UNSHARE: [&str; 3] = ["--user", "--map-root-user", "--net"];

/// The second link of a pair gets the lower index, so the order of interfaces is lo, vlan, wan.
const SETUP: &str = "
    ip link set lo up
    ip link add name wan type veth peer name vlan
    ip address add 45.33.2.7/24 dev wan
    ip address add 192.168.200.7/17 dev wan label wan:1
    ip address add 10.8.0.4/24 dev vlan
    ip address add 10.9.0.4/16 dev vlan
    ip address add fd00:8::4/64 dev vlan nodad
    ip address add fe80::4/64 dev vlan nodad
    ip link set wan addrgenmode none up
    ip link set vlan addrgenmode none up
    ip route add default via 10.8.0.1 metric 200
    ip route add default via 45.33.2.1 metric 100";

/// The arguments, and either stdout or part of stderr.
type Case<'a> = (&'a [&'a str], Result<&'a str, &'a str>);

/// Runs `in_namespace` after `SETUP` and `more_setup`, where a namespace can be made. `anywhere` relies only on the
/// loopback interface, and runs on the machine's own too.
fn check(more_setup: &str, in_namespace: &[Case], anywhere: &[Case]) {
    for case in anywhere {
        assert_outcome(case, &Command::new(BINARY).arg("addr").args(case.0).output().unwrap());
    }
    let shell = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(UNSHARE).args(["sh", "-ec", script]);
        command
    };
    if !shell("ip link add name a0 type veth peer name a1").output().is_ok_and(|probe| probe.status.success()) {
        eprintln!("cannot make a network namespace with veth links: checked this machine's own interfaces only");
        return;
    }
    let script = format!("{SETUP}\n{more_setup}\nexec \"$0\" addr \"$@\"");
    for case in in_namespace.iter().chain(anywhere) {
        assert_outcome(case, &shell(&script).arg(BINARY).args(case.0).output().unwrap());
    }
}

fn assert_outcome((args, expected): &Case, output: &Output) {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    match expected {
        Ok(text) => assert_eq!((output.status.code(), &*stdout, &*stderr), (Some(0), *text, ""), "{args:?}"),
        Err(part) => {
            assert!(!output.status.success() && stdout.is_empty(), "{args:?} printed {stdout}");
            assert!(stderr.contains(part), "{args:?}: {stderr}");
        }
    }
}

#[test]
fn in_prints_one_address_for_each_family_in_the_order_given() {
    let in_namespace: &[Case] = &[
        (&["--in", "10.8.0.0/16,fd00::/8"], Ok("10.8.0.4,fd00:8::4\n")),
        (&["--in", "fd00::/8, 172.16.0.0/12", "--in", "10.9.0.0/24\r"], Ok("fd00:8::4,10.9.0.4\n")),
        (&["--in", "::/0"], Ok("fd00:8::4\n")),
    ];
    check("ip address add 10.8.0.4/32 dev wan", in_namespace, &[(&["--in", "127.0.0.1"], Ok("127.0.0.1\n"))]);
}

#[test]
fn in_fails_unless_each_family_has_exactly_one_match() {
    let in_namespace: &[Case] = &[
        (&["--in", "10.0.0.0/8", "--wait", "1h"], Err("10.0.0.0/8: 10.8.0.4 (vlan), 10.9.0.4 (vlan); narrow")),
        (&["--in", "10.8.0.0/16,2600::/16"], Err("no address is in 2600::/16")),
    ];
    check("", in_namespace, &[(&["--in", "255.255.255.0/24"], Err("127.0.0.1 (lo)"))]);
}

#[test]
fn in_passes_over_temporary_deprecated_and_tentative_addresses() {
    // Without a carrier, duplicate address detection never ends.
    let setup = "
        echo 2 > /proc/sys/net/ipv6/conf/vlan/use_tempaddr
        ip address add fd00:7::4/64 dev vlan nodad mngtmpaddr
        test $(ip address show dev vlan temporary | grep -c fd00:7:) = 1
        ip address add fd00:8::5/64 dev vlan nodad preferred_lft 0
        ip link add name idle type veth peer name off
        ip link set idle up
        ip address add fd00:8::6/64 dev idle
        ip address add fd00:9::6/64 dev off";
    let in_namespace: &[Case] = &[
        (&["--in", "fd00:7::/64"], Ok("fd00:7::4\n")),
        (&["--in", "fd00:8::/64"], Ok("fd00:8::4\n")),
        (&["--in", "fd00:8::6"], Err("fd00:8::6 (idle, tentative)")),
        (&["--in", "fd00:9::/64"], Ok("fd00:9::6\n")),
    ];
    check(setup, in_namespace, &[]);
}

#[test]
fn in_prints_the_interface_if_there_is_just_one() {
    let in_namespace: &[Case] = &[
        (&["--in", "10.8.0.0/16,fd00::/8", "--print", "interface"], Ok("vlan\n")),
        (&["--in", "192.168.0.0/16", "--print=Interface"], Ok("wan\n")),
        (&["--in", "192.168.0.0/16,fd00::/8", "--print=interface"], Err("several interfaces match")),
        (&["--in", "10.9.0.0/16", "--print=interface"], Err("10.9.0.4 (vlan), 10.9.0.4 (wan)")),
    ];
    let anywhere: &[Case] = &[(&["--in", "127.0.0.1", "--print=interface"], Ok("lo\n"))];
    check("ip address add 10.9.0.4/32 dev wan", in_namespace, anywhere);
}

#[test]
fn the_k3s_recipe_finds_its_interface_under_any_name() {
    let (_, recipe) = include_str!("../docs/recipes.md").split_once("## k3s").unwrap();
    let lookups = Vec::from_iter(recipe.lines().filter(|line| line.contains("=$(linode-node-ccm addr")));
    let setup = format!(
        r#"ip address delete 10.9.0.4/16 dev vlan
        {}
        test "$node_ip $interface $server" = "10.8.0.4 vlan 10.8.0.1""#,
        lookups.join("\n").replace("linode-node-ccm", r#""$0""#)
    );
    check(&setup, &[(&["--in", "10.0.0.0/8"], Ok("10.8.0.4\n"))], &[]);
}

#[test]
fn wait_lasts_until_the_address_appears_or_time_runs_out() {
    let in_namespace: &[Case] = &[
        (&["--in", "172.16.0.0/12", "--wait", "60s"], Ok("172.16.0.9\n")),
        (&["--wait", "1m", r#"https://{{ . | include "size" "20" | attr "address" }}"#], Ok("https://172.16.0.9\n")),
        (&["--wait", "1m", r#"{{ . | include "size" "20" | attr "address" }}"#], Ok("172.16.0.9\n")),
    ];
    let anywhere: &[Case] = &[
        (&["--in", "255.255.255.0/24", "--wait", "200ms"], Err("no address is in")),
        (&["--wait", "1h", r#"{{ GetInterfaceIP "^$" }}"#, "{{ GetIP }}"], Err(r#"function "GetIP""#)),
    ];
    check("(sleep 0.3; ip address add 172.16.0.9/20 dev vlan) &", in_namespace, anywhere);
}

#[test]
fn templates_see_the_kernels_interfaces_and_default_route() {
    let in_namespace: &[Case] = &[
        (&["{{ GetPrivateIP }}", "https://{{ GetPublicIP }}:6443"], Ok("192.168.200.7\nhttps://45.33.2.7:6443\n")),
        (&[r#"{{ GetAllInterfaces | unique "name" | join "name" " " }}"#], Ok("lo vlan wan\n")),
        (&[r#"{{ GetDefaultInterfaces | join "string" " " }}"#], Ok("45.33.2.7/24 192.168.200.7/17\n")),
        (&[r#"{{ GetPrivateInterfaces | sort "size" | math "network" "+1" | attr "address" }}"#], Ok("10.9.0.1\n")),
    ];
    let loopback = r#"{{ GetAllInterfaces | include "flags" "loopback" | attr "string" }}"#;
    check("", in_namespace, &[(&[loopback], Ok("127.0.0.1/8\n"))]);
}

#[test]
fn a_failure_prints_nothing_on_stdout() {
    let in_namespace: &[Case] = &[(&[r#"{{ GetDefaultInterfaces | attr "name" }}"#], Err("no IPv4 default route"))];
    let anywhere: &[Case] = &[
        (&["10.0.0.1", r#"{{ GetInterfaceIP "^$" }}"#], Err("the result is empty")),
        (&[r#"https://{{ GetInterfaceIP "^$" }}:6443"#], Err("template:1:12: the result is empty")),
        (&["{{ range . }}"], Err("template:1:4: each if, range and with needs exactly one end")),
        (&["--print", "interface", "GetPrivateIP"], Err("cannot be used with")),
        (&["--in", "10.0.0.0/33"], Err("is not a network")),
        (&["--in", "10.0.0.0/8", "{{ GetPrivateIP }}"], Err("cannot be used with")),
        (&["--wait", "1s"], Err("required")),
    ];
    check("ip route flush default", in_namespace, anywhere);
}
