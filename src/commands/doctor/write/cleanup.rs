//! Everything that `doctor --write` has made or may have made, and its deletion.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::sleep;

use super::{
    check::{Check, Failure, require},
    specimen::SERVICE_NAME,
    turn,
};
use crate::{
    commands::{
        doctor::{Finding, finding::kind_of},
        note,
    },
    linode::{Client, Error, Written},
    load_balancers::model::{BalancerId, FirewallId, NewBalancer, NewFirewall},
};

/// How often to look for what a create without a reply has made, or for a deletion to show.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Kind {
    /// First, since its firewall must outlast it.
    NodeBalancer,
    #[strum(serialize = "firewall")]
    Firewall,
}

/// What is known of the last create under a label.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Done,
    /// It may have left a part behind all the same.
    Refused,
    Missing,
}

#[derive(Default)]
pub struct Made(BTreeMap<(Kind, String), Creates>);

struct Creates {
    ids: BTreeSet<u64>,
    last: Reply,
}

impl Made {
    pub async fn balancer(
        &mut self,
        client: &Client,
        new: &NewBalancer,
        firewall: Option<FirewallId>,
    ) -> Written<BalancerId> {
        let create = async { client.create_balancer(&turn(), new, firewall).await.map(|balancer| balancer.id.0) };
        self.track(Kind::NodeBalancer, &new.label, create).await.map(BalancerId)
    }

    pub async fn firewall(&mut self, client: &Client, new: &NewFirewall) -> Written<FirewallId> {
        self.track(Kind::Firewall, &new.label, client.create_firewall(&turn(), new, SERVICE_NAME)).await.map(FirewallId)
    }

    /// The label is noted before the request goes out, since Ctrl-C may drop it.
    async fn track(&mut self, kind: Kind, label: &str, create: impl Future<Output = Written<u64>>) -> Written<u64> {
        let creates =
            self.0.entry((kind, label.into())).or_insert(Creates { ids: BTreeSet::new(), last: Reply::Missing });
        creates.last = Reply::Missing;
        let written = create.await;
        match written {
            Written::Done(id) => {
                creates.ids.insert(id);
                creates.last = Reply::Done;
            }
            Written::Refused(_) => creates.last = Reply::Refused,
            Written::Unknown(_) => {}
        }
        written
    }

    pub fn includes(&self, kind: Kind, id: u64) -> bool {
        self.0.iter().any(|((own, _), creates)| *own == kind && creates.ids.contains(&id))
    }

    /// Also returns the labels of what may be left.
    pub async fn delete(&mut self, client: &Client) -> (Finding, Vec<String>) {
        let mut left = Vec::new();
        let mut first_failure = None;
        for ((kind, label), creates) in &mut self.0 {
            let mut result = creates.search(client, *kind, label).await;
            for id in &creates.ids {
                let deleted = match kind {
                    Kind::NodeBalancer => delete_balancer(client, BalancerId(*id)).await,
                    Kind::Firewall => delete_firewall(client, FirewallId(*id), left.is_empty()).await,
                };
                result = result.and(deleted);
            }
            if let Err(failure) = result {
                note(format_args!("{kind} {label} may be left. Delete it yourself"));
                left.push(label.clone());
                first_failure.get_or_insert(failure);
            }
        }
        let finding = match first_failure {
            Some(failure) => report(failure, &left),
            None if self.0.values().all(|creates| creates.ids.is_empty()) => {
                Finding::skip(Check::Deletion, "nothing was made")
            }
            None => Finding::ok(Check::Deletion, "all that was made is gone"),
        };
        (finding, left)
    }
}

fn report(failure: Failure, left: &[String]) -> Finding {
    let fix = format!("{}. Delete these yourself, in this order: {}", Check::Deletion.consequence(), left.join(", "));
    match failure {
        Failure::Differs(how) => Finding::fail(Check::Deletion, how, fix),
        Failure::Request(error) => {
            Finding::fail(Check::Deletion, format!("a request failed: {}", kind_of(&error)), fix).because(error)
        }
    }
}

impl Creates {
    /// Adds the IDs that no reply has told. An error means that there may be more.
    async fn search(&mut self, client: &Client, kind: Kind, label: &str) -> Result<(), Failure> {
        let known = self.ids.len();
        for look in 0..LOOKS {
            if look > 0 {
                sleep(BETWEEN_LOOKS).await;
            }
            match with_label(client, kind, label).await {
                Ok(ids) => self.ids.extend(ids),
                Err(_) if self.last == Reply::Done || (self.last == Reply::Refused && known > 0) => {}
                Err(error) => return Err(error.into()),
            }
            if self.last != Reply::Missing || self.ids.len() > known {
                return Ok(());
            }
        }
        // A duplicate of a label that exists is refused whenever it arrives.
        require(known > 0, format!("the create of a {kind} had no clear answer, and may still take effect"))
    }
}

/// Linode may ignore the filter, and nothing with another label is ours.
async fn with_label(client: &Client, kind: Kind, label: &str) -> Result<Vec<u64>, Error> {
    let labels = [label.to_owned()];
    Ok(match kind {
        Kind::NodeBalancer => {
            let listed = client.balancers(&turn(), Some(label), &labels).await?;
            listed.iter().filter(|it| it.label == label).map(|it| it.id.0).collect()
        }
        Kind::Firewall => {
            let listed = client.firewalls(&turn(), &labels).await?;
            listed.iter().filter(|it| it.label == label).map(|it| it.id.0).collect()
        }
    })
}

async fn delete_balancer(client: &Client, id: BalancerId) -> Result<(), Failure> {
    let written = client.delete_balancer(&turn(), id).await;
    confirm(written, async || Ok(client.balancer(&turn(), id).await?.is_none())).await
}

async fn delete_firewall(client: &Client, id: FirewallId, balancers_are_gone: bool) -> Result<(), Failure> {
    if !balancers_are_gone {
        let is_spare = client.firewall(&turn(), id).await?.is_none_or(|firewall| firewall.balancers.is_empty());
        require(is_spare, "a firewall is kept, so that the NodeBalancer stays shut")?;
    }
    let written = client.delete_firewall(&turn(), id).await;
    confirm(written, async || Ok(client.firewall(&turn(), id).await?.is_none())).await
}

/// Whatever the reply was, a read decides.
async fn confirm(written: Written<()>, is_gone: impl AsyncFn() -> Result<bool, Error>) -> Result<(), Failure> {
    for look in 0..LOOKS {
        if look > 0 {
            sleep(BETWEEN_LOOKS).await;
        }
        match is_gone().await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            // A restricted user may lose the right to ask along with the object.
            Err(_) if written == Written::Done(()) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
    match written {
        Written::Done(()) => Err(Failure::Differs("what Linode said it had deleted can still be read".into())),
        Written::Refused(error) | Written::Unknown(error) => Err(error.into()),
    }
}
