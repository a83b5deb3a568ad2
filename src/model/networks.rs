//! IPv4 networks, indexed to find overlaps in logarithmic time.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

/// Two CIDR blocks overlap only if one contains the other.
pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

/// Networks, each with those who use it. They may nest and repeat.
#[derive(Clone, Debug)]
pub struct Networks<User>(BTreeMap<Ipv4Net, Vec<User>>);

impl<User> Default for Networks<User> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<User: PartialEq> Networks<User> {
    pub fn insert(&mut self, network: Ipv4Net, user: User) {
        self.0.entry(network.trunc()).or_insert_with(|| Vec::with_capacity(1)).push(user);
    }

    /// Undoes one [`Self::insert`].
    pub fn remove(&mut self, network: Ipv4Net, user: &User) {
        let Some(users) = self.0.get_mut(&network.trunc()) else { return };
        if let Some(position) = users.iter().position(|other| other == user) {
            users.remove(position);
        }
        if users.is_empty() {
            self.0.remove(&network.trunc());
        }
    }

    /// What contains `network`, and then what lies in it.
    pub fn overlapping(&self, network: Ipv4Net) -> impl Iterator<Item = (Ipv4Net, &User)> {
        let around = std::iter::successors(network.supernet(), Ipv4Net::supernet);
        let around = around.filter_map(|wider| self.0.get_key_value(&wider));
        let within = self.0.range(network.trunc()..=Ipv4Net::from(network.broadcast()));
        around.chain(within).flat_map(|(found, users)| users.iter().map(|user| (*found, user)))
    }

    pub fn last_within(&self, network: Ipv4Net) -> Option<Ipv4Net> {
        self.0.range(network.trunc()..=Ipv4Net::from(network.broadcast())).next_back().map(|(found, _)| *found)
    }
}
