//! One survey of the cluster's VPCs, shared by all who need one at about the same time.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use ipnet::Ipv4Net;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    decision::Policy,
    linode::{Client, Error, Lane, Scope, Turn},
    model::{
        InstanceId, Vpc,
        vpc::{Survey, VpcInterface},
    },
};

/// Surveys get a fifth of Linode's 200 listings a minute.
const TIME_PER_REQUEST: Duration = Duration::from_millis(1500);
/// How much unused time may be saved up.
const BURST: Duration = Duration::from_secs(15);
/// An address and a range each, in pages of 500 rows.
const INSTANCES_PER_PAGE: usize = 250;
/// The budget for single objects is eight times that for listings.
const SINGLE_READS_PER_PAGE: usize = 8;

/// How many surveys had begun at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition(u64);

pub struct Surveyor {
    client: Rc<Client>,
    policy: Policy,
    one_at_a_time: Mutex<()>,
    state: RefCell<State>,
}

struct State {
    survey: Survey,
    /// The VPCs that `survey` covers.
    covered: BTreeSet<u64>,
    /// The VPCs of Nodes, which stand in for the cluster's when no flag names any.
    of_nodes: BTreeSet<u64>,
    begun: Edition,
    succeeded: Edition,
    /// The last survey, if it failed.
    failed: Option<(Edition, Error)>,
    next_allowed: Instant,
}

impl Surveyor {
    pub fn new(client: Rc<Client>, policy: Policy) -> Self {
        let state = State {
            survey: Survey::default(),
            covered: BTreeSet::new(),
            of_nodes: BTreeSet::new(),
            begun: Edition::default(),
            succeeded: Edition::default(),
            failed: None,
            next_allowed: Instant::now(),
        };
        Self { client, policy, one_at_a_time: Mutex::new(()), state: RefCell::new(state) }
    }

    pub fn now(&self) -> Edition {
        self.state.borrow().begun
    }

    /// Changes with each new survey.
    pub fn edition(&self) -> Edition {
        self.state.borrow().succeeded
    }

    /// Whether the survey began after that moment.
    pub fn is_newer_than(&self, moment: Edition) -> bool {
        self.edition() > moment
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

    /// Gets a survey that began after `moment`. When they are asked for faster than the pace allows, the last one serves.
    pub async fn refresh(&self, moment: Edition, lane: Lane) -> Result<(), Error> {
        let has_no_vpc = self.policy.vpcs.is_empty() && self.state.borrow().of_nodes.is_empty();
        // Work that needs no new survey must not wait behind one.
        if has_no_vpc || self.is_newer_than(moment) && self.covers_nodes() {
            return Ok(());
        }
        let _alone = self.one_at_a_time.lock().await;
        if let Some(result) = self.earlier_result(moment) {
            return result;
        }
        let (edition, likely, of_nodes) = {
            let mut state = self.state.borrow_mut();
            state.begun.0 += 1;
            (state.begun, state.covered.clone(), state.of_nodes.clone())
        };
        let pick = |vpc: &Vpc| {
            of_nodes.contains(&vpc.id) || self.policy.vpcs.iter().any(|flag| flag.selects(vpc.id, Some(&vpc.label)))
        };
        let result = self.client.survey(&Turn::waiting(lane), &likely, pick).await;

        let mut state = self.state.borrow_mut();
        let result = result.map(|survey| {
            state.covered = survey.vpcs.iter().filter(|vpc| pick(vpc)).map(|vpc| vpc.id).collect();
            state.covered.extend(&of_nodes);
            state.survey = survey;
            state.succeeded = edition;
        });
        state.failed = result.clone().err().map(|error| (edition, error));
        let per_request = if self.client.lacks(Scope::Ips) { SINGLE_READS_PER_PAGE } else { INSTANCES_PER_PAGE };
        let requests = 1 + state.covered.len() + state.survey.instance_count() / per_request;
        let cost = TIME_PER_REQUEST * u32::try_from(requests).unwrap_or(u32::MAX);
        state.next_allowed = state.next_allowed.max(Instant::now()) + cost;
        result
    }

    fn covers_nodes(&self) -> bool {
        let state = self.state.borrow();
        state.of_nodes.is_subset(&state.covered)
    }

    fn earlier_result(&self, moment: Edition) -> Option<Result<(), Error>> {
        let state = self.state.borrow();
        let too_soon = state.next_allowed > Instant::now() + BURST;
        match &state.failed {
            Some((edition, error)) => (too_soon || *edition > moment).then(|| Err(error.clone())),
            None => (self.covers_nodes() && (too_soon || state.succeeded > moment)).then_some(Ok(())),
        }
    }

    /// Any survey will do.
    pub async fn have_one(&self, lane: Lane) -> Result<(), Error> {
        if self.is_newer_than(Edition::default()) { Ok(()) } else { self.refresh(self.last_ended(), lane).await }
    }

    fn last_ended(&self) -> Edition {
        let state = self.state.borrow();
        state.failed.as_ref().map_or(state.succeeded, |(edition, _)| *edition)
    }
}
