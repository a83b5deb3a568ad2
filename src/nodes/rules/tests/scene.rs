//! The inputs of one decision, built by chaining one change per call.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;

use crate::{
    model::{
        Address, AddressType, Family, Field, Generation, Instance, InstanceId, Interface, Interfaces, Link, Node,
        Power, Provider, Routes, Subnet, Taint, Vpc, address::parse_host, node::UNINITIALIZED_TAINT,
    },
    nodes::rules::{
        Change, Choice, Machine, Need, Networks, Others, Owner, Policy, choose, policy::Selector, sources::History,
    },
};

pub const ID: InstanceId = InstanceId(101);
pub const BLUE: Subnet = Subnet { vpc: 1, id: 11 };
pub const BLUE_SPARE: Subnet = Subnet { vpc: 1, id: 12 };
pub const GREEN: Subnet = Subnet { vpc: 2, id: 21 };

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn net(text: &str) -> IpNet {
    parse_host(text).unwrap()
}

/// Reads `I 10.0.0.1, E 203.0.113.10`.
pub fn addresses(text: &str) -> Vec<Address> {
    let entry = |entry: &str| match entry.split_once(' ') {
        Some(("I", text)) => Address { kind: AddressType::Internal, ip: ip(text) },
        Some(("E", text)) => Address { kind: AddressType::External, ip: ip(text) },
        _ => panic!("unreadable entry {entry:?}"),
    };
    text.split_terminator(", ").map(entry).collect()
}

/// The inverse of [`addresses`].
pub fn show(addresses: &[Address]) -> String {
    let entries: Vec<_> = addresses.iter().map(|a| format!("{} {}", &a.kind.to_string()[..1], a.ip)).collect();
    entries.join(", ")
}

#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub held: Vec<(IpAddr, Arc<str>)>,
    pub owned: Vec<(IpAddr, Owner)>,
    /// Those of the holders that are about to take another address.
    pub moving: bool,
    pub second_family: Vec<IpAddr>,
    pub carried: Vec<IpAddr>,
    /// Neither list has been confirmed by a read.
    pub unread: bool,
}

impl Others for Neighbours {
    fn holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need> {
        match self.held.iter().find(|(held, _)| *held == ip) {
            Some(_) if self.unread => Err(Need::Peer(InstanceId(202))),
            found => Ok(found.map(|(_, name)| name.clone())),
        }
    }

    fn staying_holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need> {
        Ok(self.holder(ip)?.filter(|_| !self.moving))
    }

    fn second_family_holder(&self, ip: IpAddr) -> Option<Arc<str>> {
        self.second_family.contains(&ip).then(|| "node-b".into())
    }

    fn carrier(&self, ip: IpAddr) -> Option<Owner> {
        let owner = Owner { id: InstanceId(202), label: "node-b".into(), node: Some("node-b".into()) };
        self.carried.contains(&ip).then_some(owner)
    }

    fn owner(&self, ip: IpAddr) -> Result<Option<Owner>, Need> {
        if self.unread {
            return Err(Need::Owner(ip));
        }
        Ok(self.owned.iter().find(|(owned, _)| *owned == ip).map(|(_, owner)| owner.clone()))
    }
}

#[derive(Clone, Debug)]
pub struct Scene {
    pub node: Node,
    pub instance: Instance,
    pub interfaces: Interfaces,
    pub routes: Option<Routes>,
    pub vpcs: Vec<Vpc>,
    pub others: Neighbours,
    pub policy: Policy,
    pub history: History,
}

/// A new Node on a running instance whose only address is 203.0.113.10.
pub fn plain() -> Scene {
    Scene {
        node: Node {
            name: "node-a".into(),
            taints: vec![Taint::no_schedule(UNINITIALIZED_TAINT)],
            hostname: Some("node-a".into()),
            ..Node::default()
        },
        instance: Instance {
            id: ID,
            label: "node-a".into(),
            region: "us-ord".into(),
            plan: "g6-standard-2".into(),
            host_uuid: "3a3ddd59".into(),
            tags: Box::default(),
            power: Power::Running,
            generation: Generation::ConfigProfiles,
            ipv4: [ip("203.0.113.10")].into(),
            slaac: None,
        },
        interfaces: Interfaces::public_only(),
        routes: Some(Routes::default()),
        vpcs: vec![
            Vpc { id: 1, label: "blue".into(), subnets: vec![(11, "nodes".into()), (12, "spare".into())] },
            Vpc { id: 2, label: "green".into(), subnets: vec![(21, "main".into())] },
        ],
        others: Neighbours::default(),
        policy: Policy::default(),
        history: History::default(),
    }
}

/// The instance.
impl Scene {
    pub fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    pub fn ipv4(self, text: &str) -> Self {
        self.with(|s| s.instance.ipv4 = [&s.instance.ipv4[..], &[ip(text)]].concat().into())
    }

    pub fn private(self) -> Self {
        self.ipv4("192.168.140.7")
    }

    pub fn slaac(self) -> Self {
        self.with(|s| s.instance.slaac = Some(ip("2001:db8::10")))
    }

    pub fn power(self, power: Power) -> Self {
        self.with(|s| s.instance.power = power)
    }

    pub fn no_public_interface(self) -> Self {
        self.with(|s| s.interfaces.has_public = false)
    }

    pub fn link(self, link: Link) -> Self {
        let row = Interface { link, active: true, primary: false };
        self.with(|s| s.interfaces.rows = [&s.interfaces.rows[..], &[row]].concat().into())
    }

    /// An empty address is a VLAN interface without `ipam_address`.
    pub fn vlan(self, label: &str, address: &str) -> Self {
        self.link(Link::Vlan { label: label.into(), address: parse_host(address) })
    }

    pub fn vpc(self, subnet: Subnet, address: &str) -> Self {
        self.link(Link::Vpc { subnet, address: ip(address), nat: None, public: false })
    }

    pub fn public_vpc(self, subnet: Subnet, address: &str) -> Self {
        self.link(Link::Vpc { subnet, address: ip(address), nat: None, public: true })
    }

    pub fn natted_vpc(self, subnet: Subnet, address: &str, nat: &str) -> Self {
        self.link(Link::Vpc { subnet, address: ip(address), nat: Some(ip(nat)), public: false })
    }

    /// Of the row added last.
    pub fn inactive(self) -> Self {
        self.with(|s| s.interfaces.rows.last_mut().unwrap().active = false)
    }

    /// Of the row added last.
    pub fn primary(self) -> Self {
        self.with(|s| s.interfaces.rows.last_mut().unwrap().primary = true)
    }

    pub fn vpc_prefix(self, prefix: &str) -> Self {
        self.with(|s| s.routes.get_or_insert_default().vpc_prefixes.push(net(prefix)))
    }

    pub fn routed(self, range: &str) -> Self {
        self.with(|s| s.routes.get_or_insert_default().ipv6_ranges.push(net(range)))
    }

    pub fn unread(self) -> Self {
        self.with(|s| (s.routes, s.others.unread) = (None, true))
    }

    pub fn held(self, address: &str) -> Self {
        self.with(|s| s.others.held.push((ip(address), "node-b".into())))
    }

    /// On an active interface of node-b's instance.
    pub fn carried(self, address: &str) -> Self {
        self.with(|s| s.others.carried.push(ip(address)))
    }

    /// By Linode 202, which is Node node-b.
    pub fn owned(self, address: &str, label: &str) -> Self {
        let owner = Owner { id: InstanceId(202), label: label.into(), node: Some("node-b".into()) };
        self.with(|s| s.others.owned.push((ip(address), owner)))
    }
}

/// The Node.
impl Scene {
    pub fn field(self, field: Field, value: &str) -> Self {
        self.with(|s| s.node.fields[field as usize] = Some(value.into()))
    }

    pub fn node_ip(self, value: &str) -> Self {
        self.field(Field::NodeIp, value)
    }

    pub fn declare(self, value: &str) -> Self {
        self.field(Field::VlanIp, value)
    }

    pub fn reports(self, status: &str) -> Self {
        self.with(|s| s.node.addresses = addresses(status))
    }

    pub fn initialized(self, status: &str) -> Self {
        self.reports(status).with(|s| (s.node.taints, s.node.provider) = (Vec::new(), Provider::Linode(ID)))
    }
}

/// The flags.
impl Scene {
    pub fn trust(self, cidr: &str) -> Self {
        self.with(|s| s.policy.trusted.push(net(cidr)))
    }

    pub fn exclude(self, cidr: &str) -> Self {
        self.exclude_networks(Networks::Cidr(net(cidr)))
    }

    pub fn exclude_networks(self, networks: Networks) -> Self {
        self.with(|s| s.policy.excluded.push(networks))
    }

    pub fn external_subnet(self, cidr: &str) -> Self {
        self.with(|s| s.policy.external_subnet = Some(net(cidr)))
    }

    pub fn prefer(self, preference: Networks) -> Self {
        self.with(|s| s.policy.preferences.push(preference))
    }

    pub fn require(self, networks: Networks) -> Self {
        self.with(|s| s.policy.required.push(networks))
    }

    pub fn vpc_name(self, name: &str) -> Self {
        self.with(|s| s.policy.vpcs.push(Selector::Name(name.into())))
    }

    pub fn subnet_name(self, name: &str) -> Self {
        self.with(|s| s.policy.subnets.push(Selector::Name(name.into())))
    }

    pub fn leading(self, family: Family) -> Self {
        self.with(|s| s.policy.leading_family = Some(family))
    }

    pub fn keep_secondary(self) -> Self {
        self.with(|s| s.policy.keep_secondary = true)
    }
}

/// What the rules make of it.
impl Scene {
    pub fn choose(&self) -> Result<Choice, Need> {
        let (instance, interfaces) = (&self.instance, &self.interfaces);
        let machine = Machine { instance, interfaces, routes: self.routes.as_ref(), vpcs: &self.vpcs };
        choose(&self.node, machine, &self.others, &self.policy)
    }

    /// The whole ordered list, the refusal, or the missing fact.
    pub fn outcome(&self) -> String {
        match self.choose() {
            Err(need) => format!("needs {need:?}"),
            Ok(Choice { refusal: Some(problem), .. }) => format!("refused: {:?}", problem.reason),
            Ok(choice) => match &choice.warning {
                Some(problem) => format!("{}; warning: {:?}", show(&choice.addresses()), problem.reason),
                None => show(&choice.addresses()),
            },
        }
    }

    pub fn change(&self) -> Change {
        let (choice, mut change) = (self.choose().unwrap(), Change::default());
        if choice.refusal.is_some() {
            change.refuse(&self.node, &self.instance, &choice);
        } else {
            change.describe(&self.node, &self.instance, &self.policy);
            change.accept(&self.node, &self.instance, &choice, &self.history);
        }
        change
    }

    pub fn restarted(self) -> Self {
        Self { history: History::default(), ..self }
    }

    /// The scene after its change has been written.
    pub fn written(mut self) -> Self {
        let change = self.change();
        self.history.record(&self.node, &self.choose().unwrap());
        let node = &mut self.node;
        if let Some(taints) = change.taints(node) {
            node.taints = taints;
        }
        if let Some(addresses) = change.addresses {
            (node.addresses, node.hostname, node.irregular_addresses) = (addresses, change.hostname, false);
        }
        if let Some(id) = change.provider {
            node.provider = Provider::Linode(id);
        }
        for (field, value) in change.fields {
            node.fields[field as usize] = value.map(Into::into);
        }
        self
    }
}
