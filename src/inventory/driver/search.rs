//! Picks out of one listing the instances that any of many Nodes could be.

use std::{collections::BTreeMap, net::IpAddr};

use crate::{
    inventory::{Finding, Read, store::Learned},
    linode::Condition,
    model::{Instance, InstanceId},
    nodes::rules::matching::{Clues, loose_label, loose_names},
};

pub(super) struct Search<'a> {
    questions: Vec<Question<'a>>,
    /// Indexes into `questions`.
    by_name: BTreeMap<&'a str, Vec<usize>>,
    by_address: BTreeMap<IpAddr, Vec<usize>>,
}

struct Question<'a> {
    read: &'a Read,
    clues: &'a Clues,
    /// `None` once it has been answered.
    found: Option<Vec<InstanceId>>,
}

impl<'a> Search<'a> {
    pub fn new(reads: &'a [Read]) -> Self {
        let mut search = Self { questions: Vec::new(), by_name: BTreeMap::new(), by_address: BTreeMap::new() };
        for read in reads {
            let (Read::Search(clues) | Read::Scan(clues)) = read else { continue };
            let index = search.questions.len();
            search.questions.push(Question { read, clues, found: Some(Vec::new()) });
            for name in loose_names(&clues.name) {
                search.by_name.entry(name).or_default().push(index);
            }
            for ip in &clues.public {
                search.by_address.entry(*ip).or_default().push(index);
            }
        }
        search
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let labels = self.questions.iter().map(|question| Condition::Label(question.clues.name.clone()));
        labels.chain(self.by_address.keys().copied().filter(IpAddr::is_ipv4).map(Condition::Ipv4)).collect()
    }

    /// Returns the instances that concern a Node, and the reads that need not wait for the other pages.
    pub fn take_page(&mut self, page: Vec<Instance>) -> (Vec<Learned>, Vec<Read>) {
        let (mut facts, mut ended) = (Vec::new(), Vec::new());
        for instance in page {
            let by_name = self.by_name.get(&*loose_label(&instance.label)).into_iter();
            let by_address = instance.addresses().filter_map(|ip| self.by_address.get(&ip));
            let hits = Vec::from_iter(by_name.chain(by_address).flatten().copied());
            for &index in &hits {
                let question = &mut self.questions[index];
                if let Some(ids) = question.found.as_mut().filter(|ids| !ids.contains(&instance.id)) {
                    ids.push(instance.id);
                }
                // Labels are unique, so no later page can hold a better match than an exact one.
                let is_exact = question.clues.name == instance.label
                    && question.clues.agree_with(&instance)
                    && matches!(question.read, Read::Search(_));
                if let Some(ids) = question.found.take_if(|_| is_exact) {
                    facts.push(Learned::Finding(question.read.clone(), Finding { ids, thorough: false }));
                    ended.push(question.read.clone());
                }
            }
            if !hits.is_empty() {
                facts.push(Learned::Instance(instance));
            }
        }
        (facts, ended)
    }

    /// The findings that are left, and their reads.
    pub fn finish(self, thorough: bool) -> (Vec<Learned>, Vec<Read>) {
        let open = self.questions.into_iter().filter_map(|question| Some((question.read, question.found?)));
        open.map(|(read, ids)| (Learned::Finding(read.clone(), Finding { ids, thorough }), read.clone())).unzip()
    }
}
