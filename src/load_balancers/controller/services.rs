//! The Services by UID: those in the mirror, and those that have vanished with a NodeBalancer still to clean up.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    kubernetes::{self, Changed, Key, Mirror},
    load_balancers::kubernetes::set_marks,
    load_balancers::{
        model::{Duty, Marks, Service},
        rules::{Cause, Directory, Need},
    },
};

pub(super) type Uid = Arc<str>;

pub(super) enum Change {
    /// Nothing that the Service asks for has changed.
    Incidental(Uid),
    Edit(Uid, Cause),
    /// It is gone, and the watch did not report its last state. Nothing is deleted on a guess.
    Missing(Rc<Service>),
}

struct Entry {
    first_seen: Instant,
    /// Its finalizer was taken away as it was deleted or changed type, so its marks exist only here.
    has_vanished: bool,
    pending: Pending,
}

/// What one reconcile of a Service leaves to the next.
#[derive(Default)]
pub(super) struct Pending {
    pub cause: Cause,
    /// Reads that a failed write has made necessary.
    pub doubts: BTreeSet<Need>,
}

pub(super) struct Services {
    pub mirror: Mirror<Service>,
    directory: RefCell<Directory>,
    entries: RefCell<BTreeMap<Uid, Entry>>,
}

fn key_of(service: &Service) -> Key {
    Key::new(&service.namespace, &service.name)
}

fn has_balancer(service: &Service) -> bool {
    service.duty == Duty::Manage && (service.marks.finalizer || !service.marks.ingress.is_empty())
}

/// What the Service asks for, apart from who may connect.
fn without_access(service: &Service) -> Service {
    let mut rest = Service { source_ranges: Vec::new(), annotation_bytes: 0, ..asked(service) };
    rest.annotations.retain(|suffix, _| !suffix.starts_with("firewall-"));
    rest
}

fn asked(service: &Service) -> Service {
    Service { version: String::new(), marks: Marks::default(), other_conditions: Vec::new(), ..service.clone() }
}

impl Services {
    pub fn new(mirror: Mirror<Service>) -> Self {
        Self { mirror, directory: RefCell::default(), entries: RefCell::default() }
    }

    /// Let go of it before awaiting anything.
    pub fn directory(&self) -> Ref<'_, Directory> {
        self.directory.borrow()
    }

    /// `None` once there is nothing to do for it.
    pub fn get(&self, uid: &str) -> Option<Rc<Service>> {
        self.directory().get(uid).filter(|service| service.is_ours()).cloned()
    }

    pub fn uids(&self) -> Vec<Uid> {
        self.entries.borrow().keys().cloned().collect()
    }

    pub fn age(&self, uid: &str) -> Duration {
        self.entries.borrow().get(uid).map_or(Duration::ZERO, |entry| entry.first_seen.elapsed())
    }

    pub fn has_vanished(&self, uid: &str) -> bool {
        self.entries.borrow().get(uid).is_some_and(|entry| entry.has_vanished)
    }

    pub fn observe(&self, Changed { key, before, deleted }: Changed<Service>) -> Vec<Change> {
        let now = self.mirror.get(&key);
        let mut changes = Vec::new();
        if let Some(last) = deleted {
            changes.push(self.observe_deletion(before.as_deref(), &last));
        } else if let Some(before) = before.as_ref().filter(|old| now.as_ref().is_none_or(|now| now.uid != old.uid)) {
            self.forget(&before.uid);
            changes.push(Change::Edit(before.uid.as_str().into(), Cause::Edit));
            changes.extend(has_balancer(before).then(|| Change::Missing(before.clone())));
        }
        if let Some(now) = now {
            changes.extend(self.observe_update(before.as_deref().filter(|before| before.uid == now.uid), now));
        }
        changes
    }

    fn observe_deletion(&self, before: Option<&Service>, last: &Service) -> Change {
        // The deletion that follows our release of the finalizer shows the Service as it was before that.
        let is_released =
            before.is_some_and(|before| before.duty == Duty::Manage && !before.wants_balancer && !has_balancer(before));
        if !is_released && last.duty == Duty::Manage && (has_balancer(last) || before.is_some_and(has_balancer)) {
            self.vanish(last, last.marks.clone());
        } else {
            self.forget(&last.uid);
        }
        Change::Edit(last.uid.as_str().into(), Cause::Edit)
    }

    fn observe_update(&self, before: Option<&Service>, now: Rc<Service>) -> Option<Change> {
        let uid = Uid::from(now.uid.as_str());
        // `kubectl replace` drops the finalizer in the same write that changes the type.
        if let Some(before) = before.filter(|before| before.wants_balancer && before.marks.finalizer)
            && (before.duty, now.duty) == (Duty::Manage, Duty::Manage)
            && !now.wants_balancer
            && !now.marks.finalizer
            && now.marks.void_record.is_some()
        {
            self.vanish(&now, before.marks.clone());
            return Some(Change::Edit(uid, Cause::Edit));
        }
        let vanished = self.get(&uid).filter(|_| self.has_vanished(&uid));
        if let Some(vanished) = vanished.filter(|_| !now.wants_balancer && now.duty == Duty::Manage) {
            self.vanish(&now, vanished.marks.clone());
            return Some(Change::Incidental(uid));
        }
        let change = match before {
            Some(before) if asked(before) == asked(&now) => Change::Incidental(uid),
            Some(before) if without_access(before) == without_access(&now) => Change::Edit(uid, Cause::AccessEdit),
            _ => Change::Edit(uid, Cause::Edit),
        };
        let matters = now.is_ours() || before.is_some_and(Service::is_ours);
        self.put(now, false);
        matters.then_some(change)
    }

    fn vanish(&self, last: &Service, marks: Marks) {
        let marks = Marks { finalizer: true, ..marks };
        self.put(Rc::new(Service { wants_balancer: false, marks, ..last.clone() }), true);
    }

    fn put(&self, service: Rc<Service>, has_vanished: bool) {
        let mut entries = self.entries.borrow_mut();
        if service.is_ours() {
            let new = || Entry { first_seen: Instant::now(), has_vanished, pending: Pending::default() };
            entries.entry(service.uid.as_str().into()).or_insert_with(new).has_vanished = has_vanished;
        } else {
            entries.remove(service.uid.as_str());
        }
        self.directory.borrow_mut().insert(service);
    }

    fn forget(&self, uid: &str) {
        self.entries.borrow_mut().remove(uid);
        self.directory.borrow_mut().remove(uid);
    }

    /// Stops the work for a vanished Service.
    pub fn give_up(&self, service: &Service) {
        self.forget(&service.uid);
        if let Some(live) = self.mirror.get(&key_of(service)).filter(|live| live.uid == service.uid) {
            self.put(live, false);
        }
    }

    /// Returns the Service as it is afterwards.
    pub async fn set_marks(
        &self,
        client: &kube::Client,
        before: &Service,
        marks: Marks,
    ) -> Result<Rc<Service>, kubernetes::Error> {
        if self.has_vanished(&before.uid) {
            let after = Rc::new(Service { marks, ..before.clone() });
            if after.is_ours() {
                self.put(after.clone(), true);
            } else {
                self.give_up(before);
            }
            return Ok(after);
        }
        let after = set_marks(client, before, marks).await?;
        let key = key_of(before);
        self.mirror.wrote(&key, &before.version, Some(after.clone()));
        match self.mirror.get(&key).filter(|latest| latest.uid == before.uid) {
            Some(latest) if !self.has_vanished(&before.uid) => self.put(latest, false),
            // The watch was faster with the deletion that our write allowed.
            _ if !after.is_ours() => self.give_up(before),
            _ => {}
        }
        Ok(Rc::new(after))
    }

    pub fn take_pending(&self, uid: &str) -> Pending {
        self.entries.borrow_mut().get_mut(uid).map(|entry| std::mem::take(&mut entry.pending)).unwrap_or_default()
    }

    pub fn add_pending(&self, uid: &str, Pending { cause, doubts }: Pending) {
        if let Some(Entry { pending, .. }) = self.entries.borrow_mut().get_mut(uid) {
            pending.cause = pending.cause.min(cause);
            pending.doubts.extend(doubts);
        }
    }
}
