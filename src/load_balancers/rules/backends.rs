//! Which Nodes are behind a port, and the writes that get there.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{Member, Path, PortWrite, Problem, Reason, Scene, member::Absence, problem::some_of};
use crate::{
    fingerprint,
    load_balancers::model::{Backend, Health, Kind, Lock, PortSpec},
    model::LabelSelector,
};

/// More changes than this are one rebuild, which reloads the port and must be read back.
const SINGLE_WRITES: usize = 4;
/// The same for additions, where the rebuild must wait for a read first. Linode allows eight writes for each paged read.
const SINGLE_WRITES_TO_SPARE_A_READ: usize = 9;

/// What can be done about a port's backends now.
#[derive(Default)]
pub(super) struct Change {
    pub writes: Vec<PortWrite>,
    /// The rest takes the IDs of backends, which have not been read.
    pub awaits_ids: bool,
}

pub(super) fn new_backend(ip: IpAddr, port: u16, label: &Arc<str>) -> Backend {
    Backend { id: None, ip, port, label: label.clone(), standard: true, health: Health::Unknown }
}

/// Gives each Node's own reason.
pub(super) fn no_backends(scene: &Scene<'_>, absence: impl Fn(&Member) -> Option<Absence>) -> Problem {
    let mut by_reason = BTreeMap::<Absence, Vec<&str>>::new();
    for member in scene.members.values() {
        if let Some(absence) = absence(member) {
            by_reason.entry(absence).or_default().push(&member.name);
        }
    }
    let reasons = Vec::from_iter(by_reason.iter().map(|(reason, names)| format!("{reason} ({})", some_of(names))));
    let reasons = if reasons.is_empty() { "none is initialized".into() } else { reasons.join("; ") };
    let message = format!(
        "no Node can be a backend: {reasons}. Backends that exist stay. See `linode-node-ccm explain service/{}`",
        scene.service
    );
    Problem::new(Reason::NoBackends, message)
}

/// kube-proxy opens a node port only in the Service's families.
fn wrong_family(scene: &Scene<'_>, path: Path) -> Option<Problem> {
    let families = &scene.service.families;
    if families.is_empty() || families.contains(&path.family()) {
        return None;
    }
    let (family, other_fix) = if path == Path::Ipv6 { ("IPv6", "false") } else { ("IPv4", "true") };
    let message = format!(
        "the backends are {family}, which spec.ipFamilies lacks, so no node port would answer them. Set \
         ipFamilyPolicy to RequireDualStack, or enable-ipv6-backends to {other_fix} on a Service that has no \
         NodeBalancer yet"
    );
    Some(Problem::new(Reason::WrongIpFamily, message))
}

/// The addresses that all ports of one NodeBalancer send to.
pub(super) struct Pool<'a> {
    targets: BTreeMap<IpAddr, &'a Arc<str>>,
    /// These stay where they are backends already.
    tolerated: BTreeSet<IpAddr>,
    limit: usize,
    may_rebuild: bool,
    /// Makes different Services pick different Nodes when there are too many.
    seed: &'a str,
}

impl<'a> Pool<'a> {
    pub fn new(scene: &Scene<'a>, region: &str, path: Path, kind: Kind, problems: &mut Vec<Problem>) -> Self {
        let everyone = LabelSelector::default();
        let selector = scene.desired.selector.as_ref();
        let mut targets = BTreeMap::new();
        let mut tolerated = BTreeSet::new();
        let mut lacking = Vec::new();
        let mut waiting = false;
        for member in scene.members.values() {
            match member.address(selector.unwrap_or(&everyone), region, path) {
                // With an unreadable selector no Node is known to be wanted, but those that leave still go.
                Ok(ip) if selector.is_none() => _ = tolerated.insert(ip),
                Ok(ip) => _ = targets.insert(ip, &member.backend_label),
                Err(Absence::Unknown) => {
                    tolerated.extend(&member.unverified);
                    waiting = true;
                }
                Err(Absence::NoAddress(_)) => {
                    tolerated.extend(&member.unverified);
                    lacking.push(&member.name);
                }
                Err(Absence::Gone) => tolerated.extend(&member.unverified),
                Err(_) => {}
            }
        }
        if !lacking.is_empty() {
            let message = format!(
                "Node {} is no backend: its instance has no active {path}. Give it one, or label the Node \
                 node.kubernetes.io/exclude-from-external-load-balancers",
                some_of(&lacking)
            );
            problems.push(Problem::new(Reason::NodesLeftOut, message));
        }
        if let Some(selector) = selector
            && targets.is_empty()
            && !waiting
        {
            problems.push(no_backends(scene, |member| member.address(selector, region, path).err()));
        }
        problems.extend(wrong_family(scene, path));
        Self { targets, tolerated, limit: kind.backends_per_port(), may_rebuild: true, seed: &scene.service.uid }
    }

    pub fn under(self, lock: Lock) -> Self {
        Self { may_rebuild: lock != Lock::WithParts, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// All the backends of a port that has none yet.
    pub fn fresh(&self, node_port: u16) -> Vec<Backend> {
        with_own_labels(self.additions(&BTreeSet::new(), node_port), &[])
    }

    fn additions(&self, present: &BTreeSet<IpAddr>, port: u16) -> Vec<Backend> {
        let missing = self.targets.iter().filter(|(ip, _)| !present.contains(ip));
        let backend = |(&ip, &label): (&IpAddr, &&Arc<str>)| new_backend(ip, port, label);
        let room = self.limit.saturating_sub(present.len());
        let mut additions = Vec::from_iter(missing.map(backend).filter(|_| room > 0));
        if additions.len() > room {
            additions.sort_by_cached_key(|backend| fingerprint(&(self.seed, backend.ip)));
            additions.truncate(room);
        }
        additions
    }

    /// `rebuild` is what to send with a whole list, if one can be sent. Unless `is_all`, the port may have other backends too.
    pub fn change(&self, current: &[Backend], node_port: u16, rebuild: Option<&PortSpec>, is_all: bool) -> Change {
        let mut present = BTreeSet::new();
        let (kept, unwanted): (Vec<&Backend>, Vec<_>) = current.iter().partition(|backend| {
            let wanted = self.targets.contains_key(&backend.ip) || self.tolerated.contains(&backend.ip);
            wanted && backend.port == node_port && present.insert(backend.ip)
        });
        let additions = with_own_labels(self.additions(&present, node_port), current);
        if kept.is_empty() && additions.is_empty() {
            return Change::default();
        }
        let standard = |backend: &Backend| Backend { standard: true, ..backend.clone() };
        let altered = Vec::from_iter(kept.iter().filter(|backend| !backend.standard));
        let room = self.limit.saturating_sub(current.len());
        let changes = additions.len() + unwanted.len() + altered.len();
        let is_full = additions.len() > room;

        if let Some(spec) = rebuild.filter(|_| self.may_rebuild) {
            // A backend that a rebuild lists without its ID is replaced.
            let has_ids = is_all && kept.iter().all(|backend| backend.id.is_some());
            if has_ids && (changes > SINGLE_WRITES || is_full) {
                let backends = kept.into_iter().map(standard).chain(additions).collect();
                return Change { writes: vec![PortWrite::Rebuild(spec.clone(), backends)], awaits_ids: false };
            }
            if additions.len() > SINGLE_WRITES_TO_SPARE_A_READ || is_full {
                // The read may take minutes, and the port must not run out of Nodes meanwhile.
                let stopgaps = additions.into_iter().take(SINGLE_WRITES.saturating_sub(kept.len()).min(room));
                return Change { writes: stopgaps.map(PortWrite::Add).collect(), awaits_ids: true };
            }
        }
        let awaits_ids = unwanted.iter().any(|backend| backend.id.is_none());
        let replaced = kept.is_empty();
        let mut writes = Vec::from_iter(additions.into_iter().take(room).map(PortWrite::Add));
        // A full list of wrong backends has no room to add first, so all but one of them go.
        let spared = usize::from(replaced && writes.is_empty());
        let restorable = altered.into_iter().filter(|backend| backend.id.is_some());
        writes.extend(restorable.map(|backend| PortWrite::Restore(standard(backend))));
        let removable = unwanted.into_iter().skip(spared).filter(|backend| backend.id.is_some());
        writes.extend(removable.map(|backend| PortWrite::Remove { backend: backend.clone(), replaced }));
        Change { writes, awaits_ids }
    }
}

/// Linode may refuse a label twice on a port. Long names share their start, and a changed node port has each Node twice.
fn with_own_labels(mut additions: Vec<Backend>, current: &[Backend]) -> Vec<Backend> {
    /// Leaves room for a dash and eight digits.
    const KEPT: usize = 23;
    if additions.is_empty() {
        return additions;
    }
    let mut taken = BTreeSet::from_iter(current.iter().map(|backend| backend.label.clone()));
    for backend in &mut additions {
        if !taken.insert(backend.label.clone()) {
            let start = &backend.label[..backend.label.floor_char_boundary(KEPT)];
            backend.label = format!("{start}-{:08x}", fingerprint(&backend.address()) >> 32).into();
        }
    }
    additions
}
