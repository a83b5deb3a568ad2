//! What a simulated instance is made of.

use std::net::Ipv4Addr;

use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Visibility {
    Visible,
    /// Missing from the instance listing, as when offset paging skips it. Direct reads work.
    Unlisted,
    /// Missing from every listing; direct reads give 404. A restricted user without a grant may see this.
    NotFound,
    /// Missing from every listing; direct reads give 403.
    Forbidden,
}

#[derive(Debug, Clone)]
pub struct Instance {
    pub id: u64,
    pub label: String,
    pub region: String,
    pub plan: String,
    pub status: String,
    pub host_uuid: String,
    pub tags: Vec<String>,
    /// Public, NAT and Linode private addresses. The API lists a public one even if no interface carries it.
    pub ipv4: Vec<String>,
    /// The SLAAC address, without a prefix.
    pub ipv6: Option<String>,
    /// Routed to this instance, as CIDRs.
    pub ipv6_ranges: Vec<String>,
    /// Failover addresses that other instances own, as (address, owner).
    pub shared: Vec<(String, u64)>,
    /// Linode interfaces rather than config profiles.
    pub linode_interfaces: bool,
    /// The interfaces of the booted profile. None at all means one implicit public interface.
    pub nics: Vec<Nic>,
    /// The other config profiles.
    pub unbooted_profiles: Vec<Vec<Nic>>,
    /// Where the API lists the booted profile among them. `None` is last.
    pub booted_position: Option<usize>,
    /// Profiles are numbered from here, in the order listed.
    pub first_profile_id: u64,
    pub visibility: Visibility,
    /// Replaces keys of the instance object, to make it odd.
    pub overrides: Map<String, Value>,
}

impl Instance {
    /// A running instance `node-ID` in us-ord, at [`Instance::public_ipv4`] and `2001:db8::ID` (in hexadecimal).
    pub fn new(id: u64) -> Self {
        Self {
            id,
            label: format!("node-{id}"),
            region: "us-ord".into(),
            plan: "g6-standard-2".into(),
            status: "running".into(),
            host_uuid: format!("{id:040x}"),
            tags: vec![],
            ipv4: vec![Self::public_ipv4(id)],
            ipv6: Some(std::net::Ipv6Addr::from_bits((0x2001_0db8 << 96) + u128::from(id)).to_string()),
            ipv6_ranges: vec![],
            shared: vec![],
            linode_interfaces: false,
            nics: vec![],
            unbooted_profiles: vec![],
            booted_position: None,
            first_profile_id: id * 10,
            visibility: Visibility::Visible,
            overrides: Map::new(),
        }
    }

    /// `203.0.113.ID` while that fits, then an address in the benchmarking block 198.18.0.0/15.
    pub fn public_ipv4(id: u64) -> String {
        Self::nth_address(if id < 255 { [203, 0, 113, 0] } else { [198, 18, 0, 0] }, id)
    }

    /// `192.168.130.ID`, carrying over into the third byte. Ids up to 32,000 stay in Linode's private block.
    pub fn private_ipv4(id: u64) -> String {
        Self::nth_address([192, 168, 130, 0], id)
    }

    pub fn nth_address(base: [u8; 4], offset: u64) -> String {
        Ipv4Addr::from_bits(u32::from_be_bytes(base) + u32::try_from(offset).expect("a small offset")).to_string()
    }

    /// Adds its [`Instance::private_ipv4`].
    pub fn private(self) -> Self {
        let address = Self::private_ipv4(self.id);
        self.ip(&address)
    }

    pub fn ip(mut self, address: &str) -> Self {
        self.ipv4.push(address.into());
        self
    }

    pub fn label(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    pub fn status(self, status: &str) -> Self {
        Self { status: status.into(), ..self }
    }

    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.push(tag.into());
        self
    }

    pub fn nics(self, nics: impl Into<Vec<Nic>>) -> Self {
        Self { nics: nics.into(), ..self }
    }

    /// A public interface and a VLAN interface with this `ipam_address`, which may be `""`.
    pub fn on_vlan(self, ipam_address: &str) -> Self {
        self.nics([Nic::public(), Nic::vlan(ipam_address)])
    }

    pub fn unbooted_profile(mut self, nics: impl Into<Vec<Nic>>) -> Self {
        self.unbooted_profiles.push(nics.into());
        self
    }

    pub fn linode_interfaces(self) -> Self {
        Self { linode_interfaces: true, ..self }
    }

    pub fn ipv6_range(mut self, range: &str) -> Self {
        self.ipv6_ranges.push(range.into());
        self
    }

    pub fn shared_ip(mut self, address: &str, owner: u64) -> Self {
        self.shared.push((address.into(), owner));
        self
    }

    pub fn visibility(self, visibility: Visibility) -> Self {
        Self { visibility, ..self }
    }

    pub fn field(mut self, key: &str, value: Value) -> Self {
        self.overrides.insert(key.into(), value);
        self
    }

    pub(super) fn is_accessible(&self) -> bool {
        matches!(self.visibility, Visibility::Visible | Visibility::Unlisted)
    }

    /// Boots the profile that the API lists at `position`. Every profile keeps its id.
    pub fn boot_profile(&mut self, position: usize) {
        let mut profiles: Vec<_> = self.profiles().map(|(_, nics)| nics.clone()).collect();
        self.nics = profiles.remove(position);
        self.unbooted_profiles = profiles;
        self.booted_position = Some(position);
    }

    pub fn booted_profile_id(&self) -> u64 {
        self.first_profile_id + self.profiles_before_booted() as u64
    }

    fn profiles_before_booted(&self) -> usize {
        self.booted_position.unwrap_or(self.unbooted_profiles.len())
    }

    /// The id and interfaces of each config profile.
    pub(super) fn profiles(&self) -> impl Iterator<Item = (u64, &Vec<Nic>)> {
        let (before, after) = self.unbooted_profiles.split_at(self.profiles_before_booted());
        (self.first_profile_id..).zip(before.iter().chain([&self.nics]).chain(after))
    }

    /// The interfaces of every profile.
    pub(super) fn attachments(&self) -> impl Iterator<Item = Attachment<'_>> {
        self.profiles().flat_map(move |(config_id, nics)| {
            let booted = config_id == self.booted_profile_id() && self.status == "running";
            let attach =
                move |(id, nic)| Attachment { instance: self, config_id, id, nic, active: booted && !nic.pending };
            (config_id * 20..).zip(nics).map(attach)
        })
    }
}

/// An interface in its place in a profile.
#[derive(Clone, Copy)]
pub(super) struct Attachment<'a> {
    pub instance: &'a Instance,
    pub nic: &'a Nic,
    pub id: u64,
    pub config_id: u64,
    pub active: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Purpose {
    #[default]
    Public,
    Vlan,
    Vpc,
    Rdma,
}

#[derive(Debug, Clone, Default)]
pub struct Nic {
    pub purpose: Purpose,
    /// A VLAN's `ipam_address` (empty if unset), or a bare VPC address.
    pub address: String,
    pub vlan_label: String,
    pub vpc_id: u64,
    pub subnet_id: u64,
    pub nat: Option<String>,
    /// IPv4 blocks routed to a VPC interface.
    pub ranges: Vec<String>,
    /// A VPC SLAAC address, and whether it is public.
    pub ipv6: Option<(String, bool)>,
    pub primary: bool,
    /// Added since the last boot, so not active.
    pub pending: bool,
}

impl Nic {
    pub fn public() -> Self {
        Self::default()
    }

    /// On VLAN `k8s`. The address has a prefix, or is `""`.
    pub fn vlan(ipam_address: &str) -> Self {
        Self { purpose: Purpose::Vlan, address: ipam_address.into(), vlan_label: "k8s".into(), ..Self::default() }
    }

    /// In VPC 7 (`cluster`), subnet 70 (`default`), a /16.
    pub fn vpc(address: &str) -> Self {
        Self { purpose: Purpose::Vpc, address: address.into(), vpc_id: 7, subnet_id: 70, ..Self::default() }
    }

    pub fn rdma(address: &str) -> Self {
        Self { purpose: Purpose::Rdma, ..Self::vpc(address).subnet(11, 110) }
    }

    pub fn label(self, vlan_label: &str) -> Self {
        Self { vlan_label: vlan_label.into(), ..self }
    }

    pub fn subnet(self, vpc_id: u64, subnet_id: u64) -> Self {
        Self { vpc_id, subnet_id, ..self }
    }

    /// A 1:1 NAT, whose address should be in the instance's `ipv4`.
    pub fn nat(self, address: &str) -> Self {
        Self { nat: Some(address.into()), ..self }
    }

    pub fn range(mut self, cidr: &str) -> Self {
        self.ranges.push(cidr.into());
        self
    }

    pub fn ipv6(self, address: &str, is_public: bool) -> Self {
        Self { ipv6: Some((address.into(), is_public)), ..self }
    }

    pub fn primary(self) -> Self {
        Self { primary: true, ..self }
    }

    pub fn pending(self) -> Self {
        Self { pending: true, ..self }
    }
}
