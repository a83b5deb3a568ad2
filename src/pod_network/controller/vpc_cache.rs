//! What is in use in the cluster's VPCs. One survey of them serves all who need it at about the same time.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use crate::{
    inventory::{Fact, Inventory, Stamp},
    linode::{Error, Lane, Scope, Turn},
    model::{InstanceId, Vpc},
    nodes::rules::{Policy, policy::Selector},
    pod_network::model::{Survey, VpcInterface},
    runtime::allowance::Allowance,
};

/// Surveys get a fifth of Linode's 200 listings a minute.
const TIME_PER_REQUEST: Duration = Duration::from_millis(1500);
/// How much unused time may be saved up.
const BURST: Duration = Duration::from_secs(15);
/// An address and a range each, in pages of 500 rows.
const INSTANCES_PER_PAGE: usize = 250;
/// The budget for single objects is eight times that for listings.
const SINGLE_READS_PER_PAGE: usize = 8;

pub struct VpcCache {
    inventory: Rc<Inventory>,
    policy: Policy,
    /// For the lanes below the initialization of Nodes, and for the others.
    one_at_a_time: [Mutex<()>; 2],
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    survey: Survey,
    /// When `survey` was asked for. [`Stamp::ANY`] before the first.
    asked: Stamp,
    /// The VPCs that `survey` covers.
    covered: BTreeSet<u64>,
    /// The VPCs of Nodes, which stand in for the cluster's when no flag names any.
    of_nodes: BTreeSet<u64>,
    /// The last survey, if it failed.
    failed: Option<Fact<Error>>,
    pace: Allowance,
}

impl VpcCache {
    pub fn new(inventory: Rc<Inventory>, policy: Policy) -> Self {
        Self { inventory, policy, one_at_a_time: Default::default(), state: RefCell::default() }
    }

    /// Changes with each new survey.
    pub fn asked(&self) -> Stamp {
        self.state.borrow().asked
    }

    pub fn is_newer_than(&self, stamp: Stamp) -> bool {
        self.asked() > stamp
    }

    pub fn has_failed(&self) -> bool {
        self.state.borrow().failed.is_some()
    }

    pub fn survey(&self) -> Ref<'_, Survey> {
        Ref::map(self.state.borrow(), |state| &state.survey)
    }

    /// A network in the cluster's VPCs that overlaps `block`.
    pub fn obstacle(&self, block: Ipv4Net) -> Option<Ipv4Net> {
        let state = self.state.borrow();
        state.covered.iter().find_map(|vpc| state.survey.uses(*vpc, block).next()).map(|(network, _)| network)
    }

    pub fn record(&self, id: InstanceId, interfaces: Vec<VpcInterface>) {
        self.state.borrow_mut().survey.record(id, interfaces);
    }

    pub fn add_vpcs_of_node(&self, vpcs: impl IntoIterator<Item = u64>) {
        if self.policy.vpcs.is_empty() {
            self.state.borrow_mut().of_nodes.extend(vpcs);
        }
    }

    /// Gets a survey that is newer than `after`. When they are asked for faster than the pace allows, the last one serves.
    pub async fn refresh(&self, after: Stamp, lane: Lane) -> Result<(), Error> {
        let has_no_vpc = self.policy.vpcs.is_empty() && self.state.borrow().of_nodes.is_empty();
        // Work that needs no new survey must not wait behind one.
        if has_no_vpc || self.is_newer_than(after) && self.covers_nodes() {
            return Ok(());
        }
        // A survey may wait long for budget in a low lane, and a Node's initialization must not wait behind it.
        let _alone = self.one_at_a_time[usize::from(lane <= Lane::Backlog)].lock().await;
        if let Some(result) = self.earlier_result(after) {
            return result;
        }
        let asked = self.inventory.now();
        let result = self.take_survey(after, lane).await;

        let mut state = self.state.borrow_mut();
        state.failed = result.clone().err().map(|value| Fact { value, asked, answered: self.inventory.now() });
        let lacks_scope = self.inventory.client().lacks(Scope::Ips);
        let per_request = if lacks_scope { SINGLE_READS_PER_PAGE } else { INSTANCES_PER_PAGE };
        let requests = 1 + state.covered.len() + state.survey.instance_count() / per_request;
        state.pace.spend(TIME_PER_REQUEST * u32::try_from(requests).unwrap_or(u32::MAX));
        result
    }

    async fn take_survey(&self, after: Stamp, lane: Lane) -> Result<(), Error> {
        let (likely, of_nodes) = (self.state.borrow().covered.clone(), self.state.borrow().of_nodes.clone());
        let is_named = |flag: &Selector, vpc: &Vpc| flag.selects(vpc.id, Some(&vpc.label));
        let pick = |vpc: &Vpc| of_nodes.contains(&vpc.id) || self.policy.vpcs.iter().any(|flag| is_named(flag, vpc));
        let mut asked = self.inventory.now();
        let listing = async {
            // A Node may be in a VPC that is newer than the last listing.
            let listing = self.inventory.vpcs(if self.covers_nodes() { after } else { asked }, lane).await?;
            asked = asked.min(listing.asked);
            let picked = listing.value.vpcs.iter().filter(|vpc| pick(vpc)).count();
            if listing.value.has_gaps && picked < self.policy.vpcs.len() + of_nodes.len() {
                return Err(Error::Decode(
                    "the cluster's VPC may be one whose row is unreadable; the log says why".into(),
                ));
            }
            Ok(listing.value)
        };
        let survey = self.inventory.client().survey(&Turn::waiting(lane), listing, &likely, pick).await?;

        let mut state = self.state.borrow_mut();
        if asked >= state.asked {
            state.covered = survey.vpcs.iter().filter(|vpc| pick(vpc)).map(|vpc| vpc.id).collect();
            state.covered.extend(&of_nodes);
            state.survey = survey;
            state.asked = asked;
        }
        Ok(())
    }

    fn covers_nodes(&self) -> bool {
        let state = self.state.borrow();
        state.of_nodes.is_subset(&state.covered)
    }

    fn earlier_result(&self, after: Stamp) -> Option<Result<(), Error>> {
        let state = self.state.borrow();
        let too_soon = state.pace.debt() > BURST;
        match &state.failed {
            Some(failure) => (too_soon || failure.is_newer_than(after)).then(|| Err(failure.value.clone())),
            None => (self.covers_nodes() && (too_soon || state.asked > after)).then_some(Ok(())),
        }
    }

    /// Any survey will do.
    pub async fn have_one(&self, lane: Lane) -> Result<(), Error> {
        if self.is_newer_than(Stamp::ANY) {
            return Ok(());
        }
        let last_failure = self.state.borrow().failed.as_ref().map_or(Stamp::ANY, |failure| failure.asked);
        self.refresh(last_failure, lane).await
    }
}
