use std::{collections::BTreeSet, sync::Arc};

/// Node names by key, in logarithmic time however many share one.
pub(super) struct Index<K>(BTreeSet<(K, Arc<str>)>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone> Index<K> {
    pub fn get(&self, key: K) -> impl Iterator<Item = &Arc<str>> {
        let from_key = self.0.range((key.clone(), Arc::default())..);
        from_key.take_while(move |(other, _)| *other == key).map(|(_, name)| name)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn add(&mut self, keys: impl IntoIterator<Item = K>, name: &Arc<str>) {
        self.0.extend(keys.into_iter().map(|key| (key, name.clone())));
    }

    pub fn remove(&mut self, keys: impl IntoIterator<Item = K>, name: &Arc<str>) {
        for key in keys {
            self.0.remove(&(key, name.clone()));
        }
    }

    /// Removes all names under a key, and returns them.
    pub fn take(&mut self, key: &K) -> Vec<Arc<str>> {
        let names = Vec::from_iter(self.get(key.clone()).cloned());
        for name in &names {
            self.remove([key.clone()], name);
        }
        names
    }
}
