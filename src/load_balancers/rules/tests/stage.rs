//! A Service, its Nodes and an account in which every write succeeds.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU64, sync::Arc, time::Duration};

use crate::{
    load_balancers::{
        model::{
            Balancer, BalancerId, Certificate, Config, Details, Firewall, FirewallId, Hosts, Mode, NewBalancer,
            PortKey, SecretError, Service, ServicePort,
        },
        rules::{
            Account, Cause, Desired, HeldId, MOST_ROUNDS, Member, Options, Outcome, Plan, PortWrite, Reason, Scene,
            Write, forecast, plan,
        },
    },
    model::{Address, AddressType, Labels, Node, Subnet, Vpc},
    nodes::rules::{Candidate, Level, Network, Source},
};

pub const OFFICE: &str = r#"{"allowList": {"ipv4": ["198.51.100.0/24"]}}"#;
pub const HTTPS: &str = r#"{"protocol": "https", "tls-secret-name": "tls"}"#;

#[derive(Clone, Debug)]
pub struct Stage {
    pub service: Service,
    pub others: Vec<Service>,
    pub options: Options,
    pub members: BTreeMap<Arc<str>, Member>,
    pub account: Account,
    pub secret: Result<Arc<Certificate>, SecretError>,
    pub age: Duration,
    pub cause: Cause,
    pub members_at_start: BTreeMap<Arc<str>, Member>,
    last_id: u64,
    last_balancer: u8,
}

/// `80` or `53/UDP`.
pub fn key(port: &str) -> PortKey {
    PortKey { number: port.trim_end_matches("/UDP").parse().unwrap(), udp: port.ends_with("/UDP") }
}

pub fn certificate(leaf: &str, rest: &str) -> Arc<Certificate> {
    Arc::new(Certificate {
        chain: format!("{leaf} {rest}"),
        key: "PRIVATE".into(),
        fingerprint: leaf.into(),
        is_rsa: true,
    })
}

pub fn node(number: u16) -> Node {
    let pool = if number % 2 == 1 { "odd" } else { "even" };
    Node { name: format!("w{number}").into(), labels: Labels::from_iter([("pool", pool)]), ..Node::default() }
}

/// The Node's private, VPC and public IPv6 addresses, after one on a VLAN.
pub fn candidates(number: u16) -> Vec<Candidate> {
    let [high, low] = number.to_be_bytes();
    let addresses = [
        (IpAddr::from([10, 9, high, low]), Network::Vlan("k8s".into())),
        (IpAddr::from([192, 168, 130 + high, low]), Network::Private),
        (IpAddr::from([10, 7, high, low]), Network::Vpc(Subnet { vpc: 7, id: 70 })),
        (IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, number]), Network::Public),
    ];
    let verified = |(ip, network)| Candidate {
        address: Address { kind: AddressType::Internal, ip },
        source: Source::Api,
        network,
        level: Some(Level::Verified),
        primary: false,
        left_out: None,
    };
    addresses.map(verified).into()
}

impl Stage {
    /// A new Service on Nodes w1 and w2.
    pub fn new(ports: &[&str], annotations: &[(&str, &str)]) -> Self {
        let service = Service {
            namespace: "default".into(),
            name: "web".into(),
            uid: "11111111-2222-3333-4444-0123456789ab".into(),
            created: 100,
            wants_balancer: true,
            ..Service::default()
        };
        let vpc = |id, label: &str, subnets: &[(u64, &str)]| Vpc {
            id,
            label: label.into(),
            subnets: subnets.iter().map(|(id, label)| (*id, (*label).into())).collect(),
        };
        let vpcs = vec![vpc(7, "cluster", &[(71, "other"), (70, "default")]), vpc(9, "storage", &[(90, "disks")])];
        let mut stage = Self {
            service,
            others: Vec::new(),
            options: Options::default(),
            members: BTreeMap::new(),
            account: Account { vpcs, ..Account::default() },
            secret: Ok(certificate("aa", "")),
            age: Duration::ZERO,
            cause: Cause::Routine,
            members_at_start: BTreeMap::new(),
            last_id: 0,
            last_balancer: 0,
        };
        stage.set_ports(ports).set_nodes(1..=2);
        for (suffix, value) in annotations {
            stage.annotate(suffix, value);
        }
        stage
    }

    pub fn serving(ports: &[&str], annotations: &[(&str, &str)]) -> Self {
        let mut stage = Self::new(ports, annotations);
        stage.settle();
        assert_eq!(stage.account.balancers.len(), 1, "{:?}", stage.plan().problems);
        stage
    }

    pub fn annotate(&mut self, suffix: &str, value: &str) -> &mut Self {
        self.service.annotations.insert(suffix.into(), value.into());
        self
    }

    pub fn unannotate(&mut self, suffix: &str) -> &mut Self {
        self.service.annotations.remove(suffix);
        self
    }

    pub fn set_ports(&mut self, ports: &[&str]) -> &mut Self {
        let port = |port: &&str| ServicePort { key: key(port), sctp: false, node_port: Some(30000 + key(port).number) };
        self.service.ports = ports.iter().map(port).collect();
        self
    }

    pub fn set_nodes(&mut self, numbers: impl IntoIterator<Item = u16>) -> &mut Self {
        self.members.clear();
        for number in numbers {
            self.put(Member::known(&node(number), "us-ord", &candidates(number)));
        }
        self
    }

    pub fn put(&mut self, member: Member) -> &mut Self {
        self.members.insert(member.name.clone(), member);
        self
    }

    pub fn delete(&mut self) -> &mut Self {
        self.service.wants_balancer = false;
        self
    }

    pub fn plan(&self) -> Plan {
        self.with_scene(plan)
    }

    pub fn with_scene<T>(&self, decide: impl FnOnce(&Scene<'_>) -> T) -> T {
        let desired = Desired::of(&self.service, &self.options);
        decide(&Scene {
            service: &self.service,
            desired: &desired,
            options: &self.options,
            age: self.age,
            services: &self.others.iter().chain([&self.service]).cloned().collect(),
            members: &self.members,
            members_at_start: &self.members_at_start,
            cause: self.cause,
            account: &self.account,
            certificates: &desired.secrets().into_iter().map(|name| (name.into(), self.secret.clone())).collect(),
        })
    }

    pub fn writes(&self) -> Vec<String> {
        self.with_scene(|scene| forecast(scene, plan(scene))).writes().map(ToString::to_string).collect()
    }

    #[track_caller]
    pub fn assert_problem(&self, reason: Reason, mention: &str) {
        let problems = self.plan().problems;
        let found = problems.iter().any(|problem| problem.reason == reason && problem.message.contains(mention));
        assert!(found, "no {reason:?} mentions {mention}: {problems:?}");
    }

    /// Carries out plans until one has no writes. Returns the writes.
    pub fn settle(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let plan = self.plan();
            if plan.chains.is_empty() && self.service.marks == plan.marks {
                return done;
            }
            self.service.marks = plan.marks;
            for write in plan.chains.iter().flatten() {
                done.push(write.to_string());
                self.apply(write);
            }
        }
        panic!("the writes do not end: {done:#?}");
    }

    /// With the read that follows a whole list of backends.
    pub fn apply(&mut self, write: &Write) {
        match write {
            Write::Create(new, _) => {
                let balancer = self.balancer_from(new);
                let id = balancer.id;
                self.account.apply(write, Outcome::Balancer(balancer));
                let backend_subnet = new.backend_vpc.as_ref().map(|link| link.subnet);
                self.account.details.insert(id, Details { backend_subnet, ..no_details() });
                for (port, spec, backends) in new.ports.clone() {
                    for write in [PortWrite::Open(spec.clone()), PortWrite::Rebuild(spec, backends)] {
                        self.apply(&Write::Port { balancer: HeldId::unchecked(id), port, write });
                    }
                }
            }
            Write::CreateFirewall(_) | Write::Port { write: PortWrite::Open(_) | PortWrite::Add(_), .. } => {
                self.last_id += 1;
                self.account.apply(write, Outcome::Id(1000 + self.last_id));
            }
            _ => self.account.apply(write, Outcome::AsSent),
        }
        let configs = self.account.details.values_mut().flat_map(|details| details.configs.values_mut());
        for backend in configs.flat_map(|config| &mut config.backends).filter(|backend| backend.id.is_none()) {
            self.last_id += 1;
            backend.id = NonZeroU64::new(1000 + self.last_id);
        }
    }

    /// The first gets ID 1.
    fn balancer_from(&mut self, new: &NewBalancer) -> Balancer {
        let highest = self.account.balancers.keys().map(|id| u8::try_from(id.0).unwrap()).max();
        self.last_balancer = self.last_balancer.max(highest.unwrap_or(0)) + 1;
        Balancer {
            label: new.label.clone(),
            kind: new.kind,
            tags: new.tags.clone(),
            throttle: new.throttle,
            frontend_subnet: new.frontend_vpc.as_ref().map(|link| link.subnet),
            ..empty_balancer(self.last_balancer)
        }
    }

    /// One that somebody made by hand.
    pub fn add_balancer(&mut self, id: u8) -> &mut Balancer {
        let balancer = empty_balancer(id);
        self.account.details.insert(balancer.id, no_details());
        self.account.balancers.entry(balancer.id).or_insert(balancer)
    }

    /// One that somebody made by hand, on these NodeBalancers.
    pub fn add_firewall(&mut self, id: u64, balancers: &[u64]) -> &mut Firewall {
        self.account.firewalls.entry(FirewallId(id)).or_insert(Firewall {
            id: FirewallId(id),
            label: format!("office-{id}"),
            enabled: true,
            marked: false,
            filter: None,
            inbound: Default::default(),
            balancers: balancers.iter().copied().map(BalancerId).collect(),
            has_other_devices: false,
        })
    }

    pub fn balancer(&mut self) -> &mut Balancer {
        self.account.balancers.values_mut().next().unwrap()
    }

    pub fn config(&mut self, port: &str) -> &mut Config {
        let id = self.service.marks.record.id.unwrap();
        self.account.config_mut(id, key(port)).unwrap()
    }

    pub fn backends(&mut self, port: &str) -> Vec<String> {
        let mut ips = Vec::from_iter(self.config(port).backends.iter().map(|backend| backend.ip));
        ips.sort_unstable();
        ips.iter().map(ToString::to_string).collect()
    }

    /// Whether a client gets through to a port of any NodeBalancer. A firewall of the user's lets nobody in.
    pub fn admits(&self, port: PortKey, source: IpAddr) -> bool {
        let passes = |firewall: &Firewall| {
            let Some(filter) = &firewall.filter else { return false };
            let listed = filter.ports.contains(&port) && filter.sources.iter().any(|net| net.contains(&source));
            listed == (filter.mode == Mode::Allow) && !filter.shut.contains(&port)
        };
        let mut open = self.account.details.iter().filter(|(_, details)| details.configs.contains_key(&port));
        open.any(|(id, _)| self.account.firewalls_of(*id).all(passes))
    }
}

fn no_details() -> Details {
    Details { hosts: Some(Hosts { is_complete: true, ..Hosts::default() }), ..Details::default() }
}

fn empty_balancer(id: u8) -> Balancer {
    Balancer {
        id: BalancerId(id.into()),
        label: format!("balancer{id}"),
        region: "us-ord".into(),
        kind: crate::load_balancers::model::Kind::Common,
        hostname: Some(format!("nb-{id}.example.test")),
        ipv4: Some(IpAddr::from([203, 0, 113, id])),
        ipv6: Some(IpAddr::from([0x2001, 0xdb8, 0x1b, 0, 0, 0, 0, id.into()])),
        tags: vec!["kubernetes".into()],
        throttle: 0,
        frontend_subnet: None,
        of_lke_cluster: false,
        lock: crate::load_balancers::model::Lock::None,
        connectivity: None,
    }
}
