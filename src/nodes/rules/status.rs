//! A Node's present addresses, indexed. Kubelet can write any number of them, so no rule may search the list.

use std::{collections::BTreeMap, net::IpAddr};

use crate::model::{Address, AddressType, Node};

pub(super) struct Status {
    positions: BTreeMap<Address, usize>,
    first_internal: Option<IpAddr>,
    first_external: Option<IpAddr>,
}

impl Status {
    pub fn of(node: &Node) -> Self {
        let mut positions = BTreeMap::new();
        for (position, address) in node.addresses.iter().enumerate() {
            positions.entry(*address).or_insert(position);
        }
        Self {
            positions,
            first_internal: node.established(AddressType::Internal),
            first_external: node.established(AddressType::External),
        }
    }

    pub fn has(&self, address: Address) -> bool {
        self.positions.contains_key(&address)
    }

    /// Under either type.
    pub fn has_ip(&self, ip: IpAddr) -> bool {
        self.position(Address { kind: AddressType::Internal, ip }).is_some()
    }

    /// Where the address stands in the list, under its own type or else under the other.
    pub fn position(&self, address: Address) -> Option<usize> {
        let under = |kind| self.positions.get(&Address { kind, ..address }).copied();
        under(address.kind).or_else(|| under(AddressType::Internal)).or_else(|| under(AddressType::External))
    }

    /// See [`Node::established`].
    pub fn established(&self, kind: AddressType) -> Option<IpAddr> {
        match kind {
            AddressType::Internal => self.first_internal,
            AddressType::External => self.first_external,
        }
    }
}
