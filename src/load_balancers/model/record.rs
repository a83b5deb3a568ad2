//! What a Service holds in the account. This is stored data: see `docs/load-balancer-ownership.md` before changing it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{BalancerId, FirewallId, Path, PortKey};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The NodeBalancer that serves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<BalancerId>,
    /// Of one that is being created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// Those that have served it, until they are deleted or released.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub leaving: BTreeSet<BalancerId>,
    /// Those that it has left as they are. One may still have its label or tag, and must outlive it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub preserved: BTreeSet<BalancerId>,
    /// Made for this Service, and deleted with it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub own_firewalls: BTreeSet<FirewallId>,
    /// The user's, which we attached and may detach.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub attached_firewalls: BTreeSet<FirewallId>,
    /// With `ports`, all that a new leader needs to add a backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Path>,
    /// The ID of each port's config.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<PortKey, u64>,
}

/// An adopted NodeBalancer that is not in the status yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Target {
    pub id: BalancerId,
    /// These close again if the move is called off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub opened: BTreeSet<PortKey>,
}

impl Target {
    pub fn new(id: BalancerId) -> Self {
        Self { id, opened: BTreeSet::new() }
    }
}

impl Record {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those that it holds, the one that serves it first.
    pub fn balancers(&self) -> impl Iterator<Item = BalancerId> {
        self.id.into_iter().chain(self.target_id()).chain(self.leaving.iter().copied())
    }

    pub fn target_id(&self) -> Option<BalancerId> {
        self.target.as_ref().map(|target| target.id)
    }

    /// The part that goes into the annotation, for backups.
    pub fn hint(&self) -> Self {
        Self {
            id: self.id.or(self.target_id()),
            label: None,
            target: None,
            backends: None,
            ports: BTreeMap::new(),
            ..self.clone()
        }
    }
}

/// A record as it stands in a condition or an annotation, with the UID of the Service that it was written for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct StoredRecord {
    pub uid: String,
    #[serde(flatten)]
    pub record: Record,
}

impl StoredRecord {
    /// `None` when there is nothing to store.
    pub fn new(uid: &str, record: Record) -> Option<Self> {
        (!record.is_empty()).then(|| Self { uid: uid.into(), record })
    }

    /// Unreadable text gives one that names nothing.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("a record has only numbers and strings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_released_format_opens_whole() {
        let format_2 = r#"{"uid":"u1","id":2200000041,"leaving":[40],"preserved":[39],"ownFirewalls":[9],"attachedFirewalls":[7]}"#;
        let record = Record {
            id: Some(BalancerId(2_200_000_041)),
            leaving: [BalancerId(40)].into(),
            preserved: [BalancerId(39)].into(),
            own_firewalls: [FirewallId(9)].into(),
            attached_firewalls: [FirewallId(7)].into(),
            ..Record::default()
        };
        assert_eq!(Some(StoredRecord::parse(format_2)), StoredRecord::new("u1", record.clone()));
        assert_eq!(StoredRecord::parse(format_2).text(), format_2);
        assert_eq!(record.hint(), record);

        let moving =
            r#"{"uid":"u1","id":41,"label":"ccm-00000000000a","target":{"id":42,"opened":["53/UDP","80/TCP"]}}"#;
        let stored = StoredRecord::parse(moving);
        let opened = [PortKey { number: 53, udp: true }, PortKey { number: 80, udp: false }].into();
        assert_eq!(stored.record.target, Some(Target { id: BalancerId(42), opened }));
        assert_eq!(stored.text(), moving);

        for (text, path) in
            [(r#""private""#, Path::Private), (r#""ipv6""#, Path::Ipv6), (r#"{"subnet":70}"#, Path::Subnet(70))]
        {
            let serving = format!(r#"{{"uid":"u1","id":41,"backends":{text},"ports":{{"80/TCP":51}}}}"#);
            let stored = StoredRecord::parse(&serving);
            assert_eq!((stored.record.backends, stored.text()), (Some(path), serving));
        }
    }

    #[test]
    fn unknown_keys_are_ignored_and_unreadable_text_names_nothing() {
        assert_eq!(StoredRecord::parse(r#"{"uid":"u1","id":41,"later":true}"#).record.id, Some(BalancerId(41)));
        assert!(StoredRecord::parse("41").record.is_empty());
        assert_eq!(StoredRecord::new("u1", Record::default()), None);
    }
}
