//! A local copy of a watched kind, trimmed to what its controller reads.

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::{StreamExt, stream::LocalBoxStream};
use kube::{Resource, runtime::watcher::Event};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// An item that came, changed or went. The mirror has what it is now.
#[derive(Debug, PartialEq, Eq)]
pub struct Changed<T> {
    pub key: Key,
    pub before: Option<T>,
}

/// Holds what `trim` returns for each object. An object for which it returns `None` counts as absent.
pub struct Mirror<K, T> {
    events: LocalBoxStream<'static, Event<K>>,
    trim: Box<dyn Fn(K) -> Option<T>>,
    items: BTreeMap<Key, T>,
    /// The list that is under way. It replaces `items` only when it is whole.
    listing: BTreeMap<Key, T>,
    listed: bool,
}

impl<K: Resource, T: PartialEq> Mirror<K, T> {
    /// `events` comes from [`super::follow`].
    pub fn new(events: LocalBoxStream<'static, Event<K>>, trim: impl Fn(K) -> Option<T> + 'static) -> Self {
        Self { events, trim: Box::new(trim), items: BTreeMap::new(), listing: BTreeMap::new(), listed: false }
    }

    /// Until the first list is whole, the mirror is empty and an absence means nothing.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.items.get(key)
    }

    pub fn items(&self) -> &BTreeMap<Key, T> {
        &self.items
    }

    /// Waits until a trimmed item differs, or a list has ended, which may have changed nothing. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<Changed<T>> {
        while let Some(event) = self.events.next().await {
            let (key, item) = match event {
                Event::Apply(object) => (Key::of(&object), (self.trim)(object)),
                Event::Delete(object) => (Key::of(&object), None),
                Event::Init => {
                    self.listing.clear();
                    continue;
                }
                Event::InitApply(object) => {
                    let key = Key::of(&object);
                    self.listing.extend((self.trim)(object).map(|item| (key, item)));
                    continue;
                }
                Event::InitDone => return self.finish_listing(),
            };
            if self.items.get(&key) != item.as_ref() {
                let before = match item {
                    Some(item) => self.items.insert(key.clone(), item),
                    None => self.items.remove(&key),
                };
                return vec![Changed { key, before }];
            }
        }
        std::future::pending().await
    }

    fn finish_listing(&mut self) -> Vec<Changed<T>> {
        self.listed = true;
        let mut earlier = std::mem::replace(&mut self.items, std::mem::take(&mut self.listing));
        let mut changes = Vec::new();
        for (key, item) in &self.items {
            let before = earlier.remove(key);
            if before.as_ref() != Some(item) {
                changes.push(Changed { key: key.clone(), before });
            }
        }
        changes.extend(earlier.into_iter().map(|(key, item)| Changed { key, before: Some(item) }));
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
        service
    }

    fn reports(events: Vec<Event<Service>>) -> Vec<String> {
        let trim = |service: Service| service.metadata.generation.filter(|generation| *generation != 0);
        let mut mirror = Mirror::new(futures::stream::iter(events).boxed_local(), trim);
        let mut reports = Vec::new();
        while let Some(changes) = mirror.changed().now_or_never() {
            assert!(mirror.is_listed());
            let show = |Changed { key, before }: &Changed<i64>| format!("{key} {before:?} to {:?}", mirror.get(key));
            reports.push(Vec::from_iter(changes.iter().map(show)).join(", "));
        }
        reports
    }

    #[test]
    fn only_a_difference_in_the_trimmed_item_is_reported() {
        let mut events = vec![Event::Init, Event::InitDone];
        events.extend([("a", 1), ("a", 1), ("b", 0), ("a", 2), ("a", 0)].map(|(n, g)| Event::Apply(service(n, g))));
        events.extend([Event::Delete(service("a", 0)), Event::Apply(service("c", 1)), Event::Delete(service("c", 1))]);
        let expected = [
            "",
            "a None to Some(1)",
            "a Some(1) to Some(2)",
            "a Some(2) to None",
            "c None to Some(1)",
            "c Some(1) to None",
        ];
        assert_eq!(reports(events), expected);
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
