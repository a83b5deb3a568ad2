//! All labels of a Node.

/// Stored as `key=value,key=value,` in one allocation, since every Node has them and few Services select by them.
/// Kubernetes allows neither separator in a key or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(labels: I) -> Self {
        let mut labels = Vec::from_iter(labels);
        // The same labels must compare equal, in whatever order they came.
        labels.sort_unstable();
        let length = labels.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
        let mut text = String::with_capacity(length);
        for (key, value) in labels {
            text.extend([key, "=", value, ","]);
        }
        Self(text.into())
    }
}
