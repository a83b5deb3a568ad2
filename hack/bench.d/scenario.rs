//! What can be measured, and under which names.

use std::fmt;

use anyhow::{Result, ensure};

use crate::{
    commands, controller,
    fixtures::{Fleet, Network},
    rig::Rig,
    support::seconds,
};

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Work {
    Burst,
    /// A burst while the API server answers 429.
    Pushback,
    Steady,
    Join,
    Change,
    Rest,
    /// A rest that is long enough to hold a bulk listing.
    LongRest,
    Plan,
    Explain,
    Discover,
    Addr,
}

impl Work {
    pub fn is_command(self) -> bool {
        matches!(self, Self::Plan | Self::Explain | Self::Discover | Self::Addr)
    }

    pub fn is_burst(self) -> bool {
        matches!(self, Self::Burst | Self::Pushback)
    }

    pub async fn measure(self, rig: &Rig) -> Result<String> {
        match self {
            Self::Burst | Self::Pushback => controller::burst(rig).await,
            Self::Steady => controller::steady(rig).await,
            Self::Join => controller::join(rig).await,
            Self::Change => controller::change(rig).await,
            Self::Rest => controller::rest(rig, seconds(60)).await,
            Self::LongRest => controller::rest(rig, seconds(300)).await,
            Self::Plan => commands::plan(rig).await,
            Self::Explain => commands::explain(rig).await,
            Self::Discover => commands::discover(rig).await,
            Self::Addr => commands::addr(rig).await,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub work: Work,
    pub fleet: Fleet,
    /// Left out unless it is named in full.
    pub slow: bool,
}

impl Scenario {
    pub fn all() -> Vec<Self> {
        use Network::{Private, Vlan, Vpc};
        use Work::{Addr, Burst, Change, Discover, Explain, Join, LongRest, Plan, Pushback, Rest, Steady};
        let fleet = |nodes, network| Fleet { nodes, instances: nodes, network };
        let in_large_account = Fleet { instances: 10_000, ..fleet(10, Vpc) };
        // As (fleet, default work, slow work).
        let table: &[(Fleet, &[Work], &[Work])] = &[
            (fleet(10, Private), &[Burst, Discover, Addr], &[Rest]),
            (fleet(10, Vpc), &[Burst, Discover], &[]),
            (fleet(10, Vlan), &[Burst, Steady, Join, Change, Plan, Explain, Discover], &[]),
            (in_large_account, &[Burst, Steady, Plan], &[Rest, LongRest]),
            (fleet(100, Private), &[Change], &[]),
            (fleet(150, Vlan), &[Burst], &[]),
            (fleet(500, Private), &[Burst, Plan], &[Pushback, Rest]),
            (fleet(500, Vpc), &[Burst], &[]),
            // At 200 paged requests a minute, verifying more new VLAN Nodes than that takes minutes.
            (fleet(500, Vlan), &[Steady, Join, Change, Explain], &[Burst]),
            (fleet(1000, Private), &[Burst, Pushback, Rest], &[LongRest]),
            (fleet(1000, Vpc), &[Burst, Join], &[]),
            (fleet(1000, Vlan), &[Join], &[]),
            (fleet(5000, Private), &[Burst, Plan, Discover], &[Pushback, Steady, Rest, LongRest]),
            (fleet(5000, Vpc), &[], &[Burst, Discover]),
            (fleet(5000, Vlan), &[Steady, Join, Change, Explain], &[]),
            (fleet(20_000, Private), &[], &[Burst]),
            (fleet(20_000, Vlan), &[], &[Steady, Join, Change]),
        ];
        let row = |&(fleet, default, slow): &(Fleet, &[Work], &[Work])| {
            let scenario = |&work| Self { work, fleet, slow: slow.contains(&work) };
            default.iter().chain(slow).map(scenario).collect::<Vec<_>>()
        };
        table.iter().flat_map(row).collect()
    }

    pub fn select(names: &[String]) -> Result<Vec<Self>> {
        let mut scenarios = Self::all();
        for name in names {
            ensure!(
                scenarios.iter().any(|it| it.answers_to(name)),
                "{name:?} selects nothing; --list gives the names, and a slow scenario needs its whole name"
            );
        }
        scenarios.retain(|it| if names.is_empty() { !it.slow } else { names.iter().any(|name| it.answers_to(name)) });
        Ok(scenarios)
    }

    fn answers_to(&self, name: &str) -> bool {
        let (own, name) = (self.to_string(), name.trim().to_lowercase());
        own == name || (!self.slow && own.contains(&name))
    }

    /// All work but a burst finds a settled cluster and leaves it so.
    pub fn shares_cluster_with(&self, next: &Self) -> bool {
        self.fleet == next.fleet && !self.work.is_burst() && !next.work.is_burst()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (work, Fleet { nodes, instances, network }) = (self.work, self.fleet);
        match work {
            Work::Addr => write!(formatter, "{work}"),
            _ if instances > nodes => write!(formatter, "{work}_{nodes}_of_{instances}_{network}"),
            _ => write!(formatter, "{work}_{nodes}_{network}"),
        }
    }
}
