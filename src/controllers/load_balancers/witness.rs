//! Proof that the token belongs to the cluster's account: it sees the instance of a Ready Node.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::{
    controllers::Standing,
    decision::load_balancers::{Problem, Reason},
    linode::{Client, Lane, Turn},
    model::{InstanceId, Node, Provider, Ready},
};

/// A few, in case one has just been deleted.
const MOST_WITNESSES: usize = 3;
/// Services that come at once share one request.
const SHARED_FOR: Duration = Duration::from_secs(5);

/// The instances to ask for, those that were last seen first.
pub fn witnesses<'a>(nodes: impl Iterator<Item = (&'a Node, &'a Standing)>) -> Vec<InstanceId> {
    let mut found = Vec::new();
    for (node, standing) in nodes.filter(|(node, _)| node.ready == Ready::True) {
        match (standing, &node.provider) {
            (Standing::Settled(settled), _) => found.push((false, settled.instance.id)),
            (_, Provider::Linode(id)) => found.push((true, *id)),
            _ => {}
        }
    }
    found.sort_unstable();
    found.into_iter().map(|(_, id)| id).take(MOST_WITNESSES).collect()
}

pub struct Witness<'a> {
    client: &'a Client,
    last: Mutex<Option<Answer>>,
}

struct Answer {
    asked: Instant,
    token: u32,
    result: Result<(), Problem>,
}

impl<'a> Witness<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, last: Mutex::new(None) }
    }

    /// With `fresh`, only a request that is sent after this call counts.
    pub async fn confirm(&self, fresh: bool, witnesses: impl FnOnce() -> Vec<InstanceId>) -> Result<(), Problem> {
        let called = Instant::now();
        let mut last = self.last.lock().await;
        let token = self.client.token_generation();
        let serves = |answer: &&Answer| {
            let is_recent = !fresh && answer.result.is_ok() && answer.asked.elapsed() < SHARED_FOR;
            answer.token == token && (answer.asked > called || is_recent)
        };
        if let Some(answer) = last.as_ref().filter(serves) {
            return answer.result.clone();
        }
        let asked = Instant::now();
        let result = self.ask(&witnesses()).await;
        *last = Some(Answer { asked, token, result: result.clone() });
        result
    }

    async fn ask(&self, witnesses: &[InstanceId]) -> Result<(), Problem> {
        let mut cause = if witnesses.is_empty() {
            "there is no Ready Node with a providerID".to_owned()
        } else {
            "the token sees none. Check that it belongs to the cluster's account".to_owned()
        };
        for id in witnesses {
            match self.client.instance(&Turn::waiting(Lane::FollowUp), *id).await {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => {}
                Err(error) => cause = error.to_string(),
            }
        }
        let message = format!("nothing is created or let go of until the instance of a Ready Node is seen: {cause}");
        Err(Problem::new(Reason::AccountNotConfirmed, message))
    }
}
