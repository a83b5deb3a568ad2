use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::Deserialize;
use serde_with::{DefaultOnError, serde_as};

use crate::model::InstanceId;

pub const BOOT_ACTIONS: [&str; 2] = ["linode_boot", "linode_reboot"];
const IRRELEVANT: [&str; 5] = ["disk_", "backups_", "linode_snapshot", "firewall_", "volume_"];
const ACCOUNT_WIDE: [&str; 5] = ["vpc_", "subnet_", "vlan_", "ipaddress_", "reserved_ip_"];

#[derive(Deserialize)]
pub struct Profile {
    pub restricted: bool,
}

#[serde_as]
#[derive(Debug, Deserialize)]
pub struct Event {
    pub id: u64,
    pub action: String,
    pub status: Option<String>,
    created: Option<String>,
    /// An entity whose ID is no number, such as an image, is none of ours.
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    pub entity: Option<Entity>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    pub secondary_entity: Option<Entity>,
}

#[derive(Debug, Deserialize)]
pub struct Entity {
    pub id: u64,
    #[serde(rename = "type")]
    pub kind: String,
    label: Option<String>,
}

impl Event {
    /// Interface events name the instance second.
    pub fn instances(&self) -> impl Iterator<Item = InstanceId> {
        let entities = [&self.entity, &self.secondary_entity].into_iter().flatten();
        entities.filter(|entity| entity.kind == "linode").map(|entity| InstanceId(entity.id))
    }

    /// The label of an instance that has just been created, edited or deleted.
    pub fn changed_label(&self) -> Option<&str> {
        let concerns_label = matches!(self.action.as_str(), "linode_create" | "linode_update" | "linode_delete");
        self.entity.as_ref().filter(|_| concerns_label)?.label.as_deref()
    }

    /// The config profile that an instance was booted with. A rescue boot has none.
    pub fn booted_profile(&self) -> Option<u64> {
        let is_boot = BOOT_ACTIONS.contains(&self.action.as_str());
        self.secondary_entity
            .as_ref()
            .filter(|entity| is_boot && entity.kind == "linode_config")
            .map(|entity| entity.id)
    }

    /// In seconds since the epoch. Linode gives UTC without a zone.
    pub fn created(&self) -> Option<i64> {
        let time: DateTime = self.created.as_deref()?.parse().ok()?;
        Offset::UTC.to_timestamp(time).ok().map(Timestamp::as_second)
    }

    /// Whether it may change an address, a label or a power state.
    pub fn concerns_addresses(&self) -> bool {
        let is_irrelevant = IRRELEVANT.iter().any(|prefix| self.action.starts_with(prefix));
        !is_irrelevant && (self.instances().next().is_some() || self.is_account_wide())
    }

    /// Whether it can change an instance without naming it.
    pub fn is_account_wide(&self) -> bool {
        ACCOUNT_WIDE.iter().any(|prefix| self.action.starts_with(prefix))
    }

    /// An unfinished event changes in place later, under the same ID.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.status.as_deref(), Some("scheduled" | "started"))
    }

    pub fn announces_deletion(&self) -> bool {
        self.action == "linode_delete" && !matches!(self.status.as_deref(), Some("failed" | "canceled"))
    }
}
