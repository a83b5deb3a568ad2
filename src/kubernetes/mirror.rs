//! A local copy of a watched kind, trimmed to what its controller reads.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, stream::LocalBoxStream};
use kube::{Resource, ResourceExt, runtime::watcher::Event};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a kind that has no namespaces.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    fn of(object: &impl Resource) -> Self {
        let metadata = object.meta();
        Self::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// The versions of an object that our own writes have replaced. While the watch shows one of them, it is behind.
#[derive(Clone, Debug, Default)]
pub struct Superseded(Vec<Box<str>>);

impl Superseded {
    pub fn add(&mut self, version: &str) {
        self.0.push(version.into());
    }

    /// For a write that changed nothing, as when an admission webhook undid it. No watch event follows that.
    pub fn remove(&mut self, version: &str) {
        self.0.retain(|old| **old != *version);
    }

    pub fn contains(&self, version: &str) -> bool {
        self.0.iter().any(|old| **old == *version)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// An item that knows its resource version.
pub trait Versioned {
    fn version(&self) -> &str;
}

/// An item that came, changed or went. The mirror has what it is now.
#[derive(Debug, PartialEq, Eq)]
pub struct Changed<T> {
    pub key: Key,
    pub before: Option<Rc<T>>,
    /// Its last state, if the watch reported its deletion. `None` for one that is only missing from a new list.
    pub deleted: Option<Rc<T>>,
}

struct Row<T> {
    key: Key,
    version: String,
    item: Option<Rc<T>>,
}

/// Holds what `trim` returns for each object. An object for which it returns `None` counts as absent.
///
/// One loop awaits [`Self::changed`], while the reconciles that it has started may read and call [`Self::wrote`].
pub struct Mirror<T> {
    events: RefCell<LocalBoxStream<'static, Event<Row<T>>>>,
    items: RefCell<BTreeMap<Key, Rc<T>>>,
    superseded: RefCell<BTreeMap<Key, Superseded>>,
    /// The list that is under way. It replaces `items` only when it is whole.
    listing: RefCell<Vec<Row<T>>>,
    is_listed: Cell<bool>,
}

impl<T: PartialEq + 'static> Mirror<T> {
    /// `events` comes from [`super::follow`].
    pub fn new<K: Resource + 'static>(
        events: LocalBoxStream<'static, Event<K>>,
        trim: impl Fn(K) -> Option<T> + 'static,
    ) -> Self {
        let row = move |object: K| Row {
            key: Key::of(&object),
            version: object.resource_version().unwrap_or_default(),
            item: trim(object).map(Rc::new),
        };
        let events = events.map(move |event| match event {
            Event::Apply(object) => Event::Apply(row(object)),
            Event::Delete(object) => Event::Delete(row(object)),
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(row(object)),
            Event::InitDone => Event::InitDone,
        });
        Self {
            events: events.chain(futures::stream::pending()).boxed_local().into(),
            items: RefCell::default(),
            superseded: RefCell::default(),
            listing: RefCell::default(),
            is_listed: Cell::new(false),
        }
    }

    /// Until the first list is whole, the mirror is empty and an absence means nothing.
    pub fn is_listed(&self) -> bool {
        self.is_listed.get()
    }

    pub fn get(&self, key: &Key) -> Option<Rc<T>> {
        self.items.borrow().get(key).cloned()
    }

    /// Let go of it before awaiting anything.
    pub fn items(&self) -> Ref<'_, BTreeMap<Key, Rc<T>>> {
        self.items.borrow()
    }

    /// Takes in a write of ours that was guarded by version `based_on`, unless the watch has been faster.
    ///
    /// The watch's older versions are then ignored, and its report of the write is no change if it equals `after`.
    pub fn wrote(&self, key: &Key, based_on: &str, after: Option<T>)
    where
        T: Versioned,
    {
        let is_behind = self.get(key).is_some_and(|item| item.version() == based_on);
        let had_no_effect = after.as_ref().is_some_and(|after| after.version() == based_on);
        if is_behind && !had_no_effect {
            self.superseded.borrow_mut().entry(key.clone()).or_default().add(based_on);
            self.put(key, after.map(Rc::new));
        }
    }

    /// Waits until a trimmed item differs, or a list has ended, which may have changed nothing. Safe to cancel.
    pub async fn changed(&self) -> Vec<Changed<T>> {
        loop {
            match poll_fn(|context| self.events.borrow_mut().poll_next_unpin(context)).await {
                Some(Event::Apply(row)) if !self.is_superseded(&row) => {
                    self.superseded.borrow_mut().remove(&row.key);
                    if self.get(&row.key) != row.item {
                        let before = self.put(&row.key, row.item);
                        return vec![Changed { key: row.key, before, deleted: None }];
                    }
                }
                Some(Event::Delete(Row { key, item, .. })) => {
                    self.superseded.borrow_mut().remove(&key);
                    let before = self.put(&key, None);
                    if before.is_some() || item.is_some() {
                        return vec![Changed { key, before, deleted: item }];
                    }
                }
                Some(Event::Init) => self.listing.borrow_mut().clear(),
                Some(Event::InitApply(row)) if row.item.is_some() => self.listing.borrow_mut().push(row),
                Some(Event::InitDone) => return self.finish_listing(),
                Some(Event::Apply(_) | Event::InitApply(_)) | None => {}
            }
        }
    }

    fn is_superseded(&self, row: &Row<T>) -> bool {
        self.superseded.borrow().get(&row.key).is_some_and(|versions| versions.contains(&row.version))
    }

    fn put(&self, key: &Key, item: Option<Rc<T>>) -> Option<Rc<T>> {
        let mut items = self.items.borrow_mut();
        match item {
            Some(item) => items.insert(key.clone(), item),
            None => items.remove(key),
        }
    }

    fn finish_listing(&self) -> Vec<Changed<T>> {
        self.is_listed.set(true);
        let mut earlier = self.items.take();
        let mut superseded = self.superseded.take();
        let mut changes = Vec::new();
        for Row { key, version, mut item } in self.listing.take() {
            let before = earlier.remove(&key);
            // The list may have begun before a write of ours.
            if let Some(versions) = superseded.remove(&key).filter(|versions| versions.contains(&version)) {
                self.superseded.borrow_mut().insert(key.clone(), versions);
                item.clone_from(&before);
            }
            if before != item {
                changes.push(Changed { key: key.clone(), before, deleted: None });
            }
            self.put(&key, item);
        }
        changes.extend(earlier.into_iter().map(|(key, item)| Changed { key, before: Some(item), deleted: None }));
        changes
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::Service;

    use super::*;

    /// The trimmed item is the generation. An object with generation 0 is of no interest.
    fn service(name: &str, generation: i64) -> Service {
        let mut service = Service::default();
        service.metadata.name = Some(name.into());
        service.metadata.generation = Some(generation);
        service.metadata.resource_version = Some(generation.to_string());
        service
    }

    fn reports(events: Vec<Event<Service>>) -> Vec<String> {
        let trim = |service: Service| service.metadata.generation.filter(|generation| *generation != 0);
        let mirror = Mirror::new(futures::stream::iter(events).boxed_local(), trim);
        let mut reports = Vec::new();
        while let Some(changes) = mirror.changed().now_or_never() {
            assert!(mirror.is_listed());
            let show = |Changed { key, before, deleted }: &Changed<i64>| match deleted {
                Some(last) => format!("{key} {before:?} deleted as {last}"),
                None => format!("{key} {before:?} to {:?}", mirror.get(key)),
            };
            reports.push(Vec::from_iter(changes.iter().map(show)).join(", "));
        }
        reports
    }

    #[test]
    fn only_a_difference_in_the_trimmed_item_is_reported() {
        let mut events = vec![Event::Init, Event::InitDone];
        events.extend([("a", 1), ("a", 1), ("b", 0), ("a", 2), ("a", 0)].map(|(n, g)| Event::Apply(service(n, g))));
        events.extend([Event::Delete(service("a", 0)), Event::Apply(service("c", 1)), Event::Delete(service("c", 2))]);
        let expected = [
            "",
            "a None to Some(1)",
            "a Some(1) to Some(2)",
            "a Some(2) to None",
            "c None to Some(1)",
            "c Some(1) deleted as 2",
        ];
        assert_eq!(reports(events), expected);
    }

    impl Versioned for String {
        fn version(&self) -> &str {
            self
        }
    }

    #[test]
    fn our_own_writes_are_not_undone_by_a_late_watch_or_list_and_are_no_news() {
        let apply = |version| Event::Apply(service("a", version));
        let late_list = [Event::Init, Event::InitApply(service("a", 1)), Event::InitDone];
        let events = [apply(1)].into_iter().chain(late_list).chain([2, 3, 4].map(apply));
        let mirror = Mirror::new(futures::stream::iter(events).boxed_local(), |it| it.metadata.resource_version);
        let key = Key::new("", "a");
        let next = || (mirror.changed().now_or_never().unwrap().len(), mirror.get(&key).unwrap().to_string());
        assert_eq!(next(), (1, "1".into()));
        mirror.wrote(&key, "1", Some("2".into()));
        mirror.wrote(&key, "2", Some("3".into()));
        assert_eq!([next(), next()], [(0, "3".into()), (1, "4".into())]);
        mirror.wrote(&key, "3", None);
        assert!(mirror.get(&key).is_some(), "the watch was faster");
    }

    #[test]
    fn a_new_list_reports_what_was_missed_and_a_broken_one_nothing() {
        let list = |items: &[(&str, i64)]| {
            let mut events = vec![Event::Init];
            events.extend(items.iter().map(|(name, generation)| Event::InitApply(service(name, *generation))));
            events
        };
        let mut events = list(&[("a", 1), ("b", 1), ("c", 1)]);
        events.push(Event::InitDone);
        events.extend(list(&[("broken-off", 1)]));
        events.extend(list(&[("a", 1), ("b", 2), ("d", 1)]));
        events.push(Event::InitDone);
        assert_eq!(reports(events)[1..], ["b Some(1) to Some(2), d None to Some(1), c Some(1) to None"]);
    }
}
