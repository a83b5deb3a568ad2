//! One look at one Node: gathers facts that are fresh enough, and hands them to the decision functions.

use tokio::time::Instant;

use super::{
    Cluster, Entry,
    retries::Trouble,
    verdict::{Alarm, Verdict, Want},
};
use crate::{
    decision::{Choice, Problem, early::awaits_boot, lifecycle, matching::MatchedBy},
    inventory::{Dated, Inventory, Read, Record},
    linode::Lane,
    model::{Instance, InstanceId, Node, Power, Provider, Ready},
    settings::Rules,
};

/// A fact is missing. It has been asked for, and the Node is assessed again when it arrives.
pub(super) struct Pending;

pub(super) struct Assessment<'a> {
    pub entry: &'a Entry,
    pub node: &'a Node,
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub rules: &'a Rules,
    pub now: Instant,
    pub verdict: Verdict,
}

impl<'a> Assessment<'a> {
    pub fn run(
        entry: &'a Entry,
        cluster: &'a Cluster,
        inventory: &'a Inventory,
        rules: &'a Rules,
        now: Instant,
    ) -> Verdict {
        let mut this = Self { entry, node: &entry.node, cluster, inventory, rules, now, verdict: Verdict::default() };
        this.verdict.pending = this.assess().is_err();
        let mut verdict = this.verdict;
        verdict.failure.take_if(|_| !verdict.pending);
        if let Some(error) = verdict.failure.as_ref().filter(|_| entry.node.is_new() && verdict.problem.is_none()) {
            verdict.problem = Some(Problem::unavailable(error));
        }
        verdict
    }

    fn assess(&mut self) -> Result<(), Pending> {
        let controllers = self.rules.controllers;
        let matched = match &self.node.provider {
            _ if !controllers.node && !controllers.lifecycle => None,
            Provider::Linode(id) => Some((*id, MatchedBy::ProviderId)),
            Provider::Unset if controllers.node => self.identify()?,
            Provider::Unset => None,
            Provider::Malformed(text) => {
                self.refuse(Problem::malformed(self.node, text), None);
                None
            }
            Provider::Foreign(text) => {
                self.verdict.problem = (self.node.is_new() && controllers.node).then(|| Problem::foreign(text));
                None
            }
        };
        self.verdict.matched = matched;
        self.verdict.ignored = matched.is_none() && !self.verdict.refused;
        let addresses = match matched {
            Some((id, _)) if controllers.node => self.addresses(id),
            _ => Ok(()),
        };
        // The match that was recorded for a refused Node stands in once nothing matches it any more.
        match matched.map(|(id, _)| id).or(lifecycle::subject(self.node)) {
            Some(id) if controllers.lifecycle => self.lifecycle(id).and(addresses),
            _ => addresses,
        }
    }

    fn addresses(&mut self, id: InstanceId) -> Result<(), Pending> {
        let (node, policy) = (self.node, &self.rules.policy);
        let (strict, fresh) = (node.is_new() || node.provider == Provider::Unset, self.fresh_after(id));
        let is_gone = self.record(id).is_some_and(Record::is_gone);
        let after = if strict || is_gone { fresh } else { self.valid_after(id) };
        let Some(instance) = self.instance_and_wiring(id, after)? else {
            if node.ready != Ready::Unknown {
                self.refuse(Problem::gone(node, id), Some(Trouble::Refused));
            }
            return Ok(());
        };
        if !strict {
            self.verdict.change.describe(node, instance, policy);
            if instance.power != Power::Running {
                return Ok(());
            }
        }
        let mut choice = self.choose(instance, after)?;
        if after < fresh && (choice.refusal.is_some() || choice.removed_from(node).next().is_some()) {
            let Some(instance) = self.instance_and_wiring(id, fresh)? else { return Ok(()) };
            choice = self.choose(instance, fresh)?;
        }
        let outcome = self.conclude(instance, &choice, strict);
        self.verdict.choice = Some(choice);
        outcome
    }

    fn conclude(&mut self, instance: &Instance, choice: &Choice, strict: bool) -> Result<(), Pending> {
        let node = self.node;
        if awaits_boot(node, instance, choice) {
            (self.verdict.problem, self.verdict.trouble) = (Some(Problem::booting(instance)), Some(Trouble::Refused));
        } else if let Some(problem) = &choice.refusal {
            self.verdict.change.refuse(node, instance, choice);
            self.refuse(problem.clone(), Some(Trouble::Refused));
        } else {
            if let Some(first) = choice.first_internal().filter(|_| node.is_new()) {
                self.claim(first)?;
            }
            if strict {
                self.verdict.change.describe(node, instance, &self.rules.policy);
            }
            self.verdict.change.accept(node, instance, choice);
            self.verdict.problem = choice.warning.clone();
        }
        Ok(())
    }

    pub fn refuse(&mut self, problem: Problem, trouble: Option<Trouble>) {
        (self.verdict.problem, self.verdict.refused, self.verdict.trouble) = (Some(problem), true, trouble);
    }

    pub fn record(&self, id: InstanceId) -> Option<&'a Record> {
        self.inventory.facts.record(id)
    }

    /// What was read after this is not known to be outdated.
    pub fn valid_after(&self, id: InstanceId) -> Option<Instant> {
        self.record(id).and_then(|record| record.changed).max(self.entry.retried)
    }

    /// What was read after this is also newer than what the Node claims.
    pub fn fresh_after(&self, id: InstanceId) -> Option<Instant> {
        self.valid_after(id).max(Some(self.entry.since))
    }

    /// `None` is Linode's own 404.
    pub fn instance(&mut self, id: InstanceId, after: Option<Instant>) -> Result<Option<&'a Instance>, Pending> {
        let record = self.record(id);
        // Once a listing has missed the instance, it is the direct read that runs or fails.
        let direct = Read::Direct(id);
        let is_direct = self.inventory.is_running(&direct) || self.inventory.failure(&direct).is_some();
        let read = if is_direct { direct } else { Read::instance_or_direct(id, record) };
        let after = after.max(record.and_then(|record| record.unbooted_seen));
        self.need(record.and_then(|record| record.instance.as_ref()), after, read).map(Option::as_ref)
    }

    pub fn need<T>(
        &mut self,
        fact: Option<&'a Dated<T>>,
        after: Option<Instant>,
        read: Read,
    ) -> Result<&'a T, Pending> {
        fact.and_then(|fact| fact.since(after)).ok_or_else(|| self.wait_for(read))
    }

    pub fn wait_for(&mut self, read: Read) -> Pending {
        let lasting =
            self.inventory.failure(&read).filter(|failure| failure.count > 1 || !failure.error.is_transient());
        if let Some(failure) = lasting {
            self.verdict.failure.get_or_insert_with(|| failure.error.clone());
        }
        self.request(read);
        Pending
    }

    /// Asks for a read that the Node can do without.
    pub fn request(&mut self, read: Read) {
        // Only per-instance verification is slow enough to be background work.
        let slowest = if matches!(read, Read::Interfaces(..)) && !self.inventory.is_one_off() {
            Lane::Background
        } else {
            Lane::FollowUp
        };
        self.verdict.wants.push(Want::Queued(read, self.entry.lane.min(slowest)));
    }

    pub fn start_now(&mut self, read: Read) -> Pending {
        self.verdict.wants.push(Want::Now(read));
        Pending
    }

    pub fn set_alarm(&mut self, at: Instant, alarm: Alarm) {
        self.verdict.alarm = self.verdict.alarm.into_iter().chain([(at, alarm)]).min();
    }
}
