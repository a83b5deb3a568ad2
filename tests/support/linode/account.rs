//! The account's contents, indexed so that a lookup costs the same at any size.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Calendar,
    event::{Entity, Event},
    filter::{Filter, Scalar},
    instance::{Instance, Purpose},
    render,
};

pub struct Vpc {
    pub id: u64,
    pub label: String,
    /// As (id, label, CIDR).
    pub subnets: Vec<(u64, String, String)>,
}

pub(super) struct Stored {
    pub instance: Instance,
    json: OnceCell<String>,
}

impl Stored {
    pub fn json(&self) -> &str {
        self.json.get_or_init(|| render::instance(&self.instance).to_string())
    }
}

/// Everything that the routes read and write. A new topic keeps its state in one more field.
pub struct Account {
    pub calendar: Calendar,
    instances: BTreeMap<u64, Stored>,
    /// The last label of each instance that was removed, for its events.
    former_labels: BTreeMap<u64, String>,
    /// Instance ids by label and by IPv4 address.
    by_text: BTreeSet<(String, u64)>,
    /// Instance ids by region and VLAN label.
    pub(super) vlans: BTreeMap<(String, String), BTreeSet<u64>>,
    pub(super) vpc_members: BTreeSet<u64>,
    pub(super) events: Vec<Event>,
    pub vpcs: Vec<Vpc>,
    pub balancing: super::balancing::Balancing,
}

const FIRST_EVENT: u64 = 9001;

impl Account {
    pub(super) fn new(calendar: Calendar) -> Self {
        let subnet = |id, label: &str, cidr: &str| (id, label.into(), cidr.into());
        let cluster = vec![subnet(70, "default", "10.7.0.0/16"), subnet(71, "other", "10.71.0.0/16")];
        Self {
            calendar,
            instances: BTreeMap::new(),
            former_labels: BTreeMap::new(),
            by_text: BTreeSet::new(),
            vlans: BTreeMap::new(),
            vpc_members: BTreeSet::new(),
            events: vec![],
            balancing: Default::default(),
            vpcs: vec![
                Vpc { id: 7, label: "cluster".into(), subnets: cluster },
                Vpc { id: 9, label: "storage".into(), subnets: vec![subnet(90, "default", "10.90.0.0/16")] },
            ],
        }
    }

    pub fn add(&mut self, instance: Instance) {
        self.remove(instance.id);
        self.former_labels.remove(&instance.id);
        self.by_text.extend(text_keys(&instance));
        if instance.is_accessible() {
            for vlan in vlan_keys(&instance) {
                self.vlans.entry(vlan).or_default().insert(instance.id);
            }
            if instance.attachments().any(|attached| attached.nic.purpose == Purpose::Vpc) {
                self.vpc_members.insert(instance.id);
            }
        }
        self.instances.insert(instance.id, Stored { instance, json: OnceCell::new() });
    }

    pub fn remove(&mut self, id: u64) -> Option<Instance> {
        let instance = self.instances.remove(&id)?.instance;
        for key in text_keys(&instance) {
            self.by_text.remove(&key);
        }
        for vlan in vlan_keys(&instance) {
            self.vlans.entry(vlan).or_default().remove(&id);
        }
        self.vpc_members.remove(&id);
        self.former_labels.insert(id, instance.label.clone());
        Some(instance)
    }

    pub fn update(&mut self, id: u64, change: impl FnOnce(&mut Instance)) {
        let mut instance = self.remove(id).unwrap_or_else(|| panic!("the account has no instance {id}"));
        change(&mut instance);
        self.add(instance);
    }

    pub fn get(&self, id: u64) -> Option<&Instance> {
        self.stored(id).map(|stored| &stored.instance)
    }

    /// In id order.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().map(|stored| &stored.instance)
    }

    /// Records an event about an instance, which may be gone or may never have existed. Returns the event's id.
    pub fn record_event(&mut self, action: &str, instance: u64, status: &'static str) -> u64 {
        let label = self.get(instance).map(|found| &found.label).or(self.former_labels.get(&instance));
        let linode = Entity::new("linode", instance, label.unwrap_or(&format!("linode{instance}")));
        if action.starts_with("interface_") {
            let interface = Entity::new("linode_interface", 1_000_000 + instance, "interface");
            return self.record_event_about(action, interface, Some(linode), status);
        }
        let secondary = match action {
            "linode_create" => Some(Entity::new("image", "linode/debian12", "Debian 12")),
            "linode_boot" | "linode_reboot" => {
                let profile = self.get(instance).map(Instance::booted_profile_id);
                profile.map(|id| Entity::new("linode_config", id, &format!("profile-{id}")))
            }
            _ => None,
        };
        self.record_event_about(action, linode, secondary, status)
    }

    /// Records an event about anything. Returns the event's id.
    pub fn record_event_about(
        &mut self,
        action: &str,
        entity: Entity,
        secondary: Option<Entity>,
        status: &'static str,
    ) -> u64 {
        let id = FIRST_EVENT + self.events.len() as u64;
        let created = self.calendar.now().strftime("%Y-%m-%dT%H:%M:%S").to_string();
        self.events.push(Event { id, action: action.into(), status, created, entity, secondary });
        id
    }

    pub fn finish_event(&mut self, id: u64) {
        let event = self.events.iter_mut().rfind(|event| event.id == id);
        event.unwrap_or_else(|| panic!("the account has no event {id}")).status = "finished";
    }

    pub(super) fn stored(&self, id: u64) -> Option<&Stored> {
        self.instances.get(&id)
    }

    /// In id order, at least the instances that `filter` matches. Its field `id_field` holds an instance id.
    pub(super) fn candidates(&self, filter: &Filter, id_field: &str) -> Vec<&Stored> {
        let lookup = |field: &str, value: Scalar| match value {
            Scalar::Number(id) if field == id_field => Some(BTreeSet::from([id])),
            Scalar::Text(text) if field == "label" || field == "ipv4" => {
                let entries = self.by_text.range((text.to_owned(), 0)..=(text.to_owned(), u64::MAX));
                Some(entries.map(|(_, id)| *id).collect())
            }
            _ => None,
        };
        match (filter.narrow(&lookup), filter.bounds(id_field)) {
            (Some(ids), _) => ids.into_iter().filter_map(|id| self.stored(id)).collect(),
            (None, bounds) if bounds.is_empty() => vec![],
            (None, bounds) => self.instances.range(bounds).map(|(_, stored)| stored).collect(),
        }
    }
}

fn text_keys(instance: &Instance) -> impl Iterator<Item = (String, u64)> {
    instance.ipv4.iter().chain([&instance.label]).map(|text| (text.clone(), instance.id))
}

fn vlan_keys(instance: &Instance) -> impl Iterator<Item = (String, String)> {
    let vlans = instance.attachments().filter(|attached| attached.nic.purpose == Purpose::Vlan);
    vlans.map(|attached| (instance.region.clone(), attached.nic.vlan_label.clone()))
}
