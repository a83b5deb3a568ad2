//! What runs beside the Nodes' churn. Another controller joins with a file that implements [`Topic`], and a line in [`all`].

use anyhow::Result;
use futures::future::LocalBoxFuture;

use crate::{
    fleet::Truth,
    support::{Cluster, Launch, Linode},
    token::Token,
};

/// What a topic is built from.
pub struct Stage<'a> {
    pub linode: &'a Linode,
    pub truth: Truth,
    pub random: fastrand::Rng,
}

/// Called before any controller starts or any Node exists. A topic applies its role to the cluster here.
pub fn all<'a>(_cluster: &Cluster, stage: &Stage<'a>) -> Result<Vec<Box<dyn Topic + 'a>>> {
    Ok(vec![Box::new(Token::new(stage)?)])
}

pub trait Topic {
    /// Adds its flags and variables.
    fn launch(&self, launch: Launch) -> Launch;

    /// Called once a second during the churn, when the API server may be down. An error fails the run.
    fn change(&mut self) -> LocalBoxFuture<'_, Result<()>>;

    /// Called once, when the faults have ended and all has converged. It must all converge again.
    fn change_in_calm(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// A line for each thing that has yet to converge. An error fails the run at once.
    fn unsettled(&mut self) -> LocalBoxFuture<'_, Result<Vec<String>>>;

    /// Its line of the summary, or an error if the run checked nothing.
    fn conclude(&self) -> Result<String>;
}
