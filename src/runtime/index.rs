use std::{collections::BTreeSet, sync::Arc};

/// Values by key, in logarithmic time however many share one. `V::default()` must sort first, as an empty name does.
pub struct Index<K, V = Arc<str>>(BTreeSet<(K, V)>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone + Default> Index<K, V> {
    pub fn get(&self, key: K) -> impl Iterator<Item = &V> {
        let from_key = self.0.range((key.clone(), V::default())..);
        from_key.take_while(move |(other, _)| *other == key).map(|(_, value)| value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn add(&mut self, keys: impl IntoIterator<Item = K>, value: &V) {
        self.0.extend(keys.into_iter().map(|key| (key, value.clone())));
    }

    pub fn remove(&mut self, keys: impl IntoIterator<Item = K>, value: &V) {
        for key in keys {
            self.0.remove(&(key, value.clone()));
        }
    }

    /// Removes all values under a key, and returns them.
    pub fn take(&mut self, key: &K) -> Vec<V> {
        let values = Vec::from_iter(self.get(key.clone()).cloned());
        for value in &values {
            self.remove([key.clone()], value);
        }
        values
    }
}
