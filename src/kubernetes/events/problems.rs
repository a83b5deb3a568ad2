//! Says a problem once, for as long as it lasts.

use std::{borrow::Borrow, collections::BTreeMap, sync::Arc};

use super::{Letter, Notice, Recorder};

/// What one controller holds against each of its objects. The recorder keeps an Event alive for each notice in here.
pub struct Problems<K> {
    recorder: Recorder,
    standing: BTreeMap<K, Vec<Arc<Notice>>>,
}

impl<K: Ord> Problems<K> {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, standing: BTreeMap::new() }
    }

    /// Replaces all that stands under `key`. Whatever did not stand before is logged and recorded.
    pub fn set(&mut self, key: K, notices: impl IntoIterator<Item = Notice>) {
        let before = self.standing.remove(&key).unwrap_or_default();
        let mut now: Vec<Arc<Notice>> = Vec::new();
        for notice in notices {
            let known = before.iter().chain(&now).find(|known| ***known == notice).cloned();
            now.push(known.unwrap_or_else(|| self.announce(notice)));
        }
        if !now.is_empty() {
            self.standing.insert(key, now);
        }
    }

    /// For an object that is well again, or gone.
    pub fn clear<Q: Ord + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.standing.remove(key);
    }

    fn announce(&self, notice: Notice) -> Arc<Notice> {
        notice.log();
        let notice = Arc::new(notice);
        self.recorder.post(Letter::new(notice.clone(), 0));
        notice
    }
}
