//! Proof that the token belongs to the cluster's account: it sees the instance of a Ready Node.
//!
//! Under another account's token everything looks deleted, so nothing is deleted or made anew without this proof.

use std::time::Duration;

use super::{Inventory, MissingRead, Read, Record, Stamp, Store};
use crate::{
    linode::{Error, Lane},
    model::InstanceId,
};

/// From the request to what rests on its reply.
const MAX_AGE: Duration = Duration::from_secs(10);
/// For a caller that waits. It is more than one, in case an instance has just been deleted.
const MOST_ASKED_FOR: usize = 3;

impl Store {
    /// When the token showed one of these instances, in a read asked for after `after`. `None` if it sees none of them.
    ///
    /// One whose 404 is newer than `gone_since` is not asked for again.
    pub fn witness(
        &self,
        candidates: impl Iterator<Item = InstanceId>,
        after: Stamp,
        gone_since: Stamp,
        now: Stamp,
    ) -> Result<Option<Stamp>, MissingRead> {
        let mut failing = None;
        for id in candidates {
            let read = Read::Instance(id);
            match self.instance(id, now.start_of_token()) {
                Ok(row) if row.value.is_none() && row.is_newer_than(gone_since) => {}
                Ok(row) if row.value.is_some() && row.is_newer_than(after) && now.since(row.asked) < MAX_AGE => {
                    return Ok(Some(row.answered));
                }
                _ if self.failure(&read).is_some() => failing = Some(MissingRead { read, after: now }),
                _ => return Err(MissingRead { read, after: now }),
            }
        }
        failing.map_or(Ok(None), Err)
    }
}

impl Inventory {
    /// Waits for [`Store::witness`]. With [`Stamp::ANY`] for `after`, a read of the last few seconds will do.
    pub async fn sees_any(&self, mut candidates: Vec<InstanceId>, after: Stamp, lane: Lane) -> Result<bool, Error> {
        let called = self.now();
        candidates.sort_by_key(|id| {
            let store = self.store();
            (store.record(*id).is_some_and(Record::is_gone) || store.failure(&Read::Instance(*id)).is_some(), *id)
        });
        candidates.truncate(MOST_ASKED_FOR);
        loop {
            let lookup = self.store().witness(candidates.iter().copied(), after, called, self.now());
            let lack = match lookup {
                Ok(seen) => return Ok(seen.is_some()),
                Err(lack) => lack,
            };
            let is_last_resort = self.store().failure(&lack.read).is_some();
            // All who wait together ask for the same stamp, so that one reply serves them.
            let after = after.max(lack.after.minus(MAX_AGE / 2));
            let is_gone = lack.read.instance().is_some_and(|id| self.store().record(id).is_some_and(Record::is_gone));
            let lack = MissingRead { after: if is_gone { after.max(called) } else { after }, ..lack };
            match self.read(lack, lane).await {
                Err(error) if is_last_resort => return Err(error),
                Ok(()) if self.now().since(called) > 2 * MAX_AGE => return Err(Error::Timeout(MAX_AGE)),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use futures::future::{LocalBoxFuture, join_all};
    use serde_json::json;

    use super::*;
    use crate::{
        inventory::Driver,
        linode::{Client, Connection, Reply, Token, Transport, TransportError},
    };

    /// Instance 1 is gone, 2 cannot be read, and the others exist.
    struct Api(Rc<RefCell<Vec<u64>>>);

    impl Transport for Api {
        fn send(&self, request: http::Request<Vec<u8>>) -> LocalBoxFuture<'_, Result<Reply, TransportError>> {
            let id: u64 = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
            self.0.borrow_mut().push(id);
            let (status, body) = match id {
                1 => (404, json!({"errors": [{"reason": "Not found"}]})),
                2 => (403, json!({"errors": [{"reason": "Unauthorized"}]})),
                _ => (200, json!({"id": id})),
            };
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(http::Response::builder().status(status).body(body.to_string().into()).unwrap())
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_read_and_get_past_instances_that_are_gone_or_failing() {
        let asked = Rc::<RefCell<Vec<u64>>>::default();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "token").unwrap();
        let token = Token::load(file.path().into(), None).unwrap();
        let connection = Connection { base_url: "http://linode.invalid".into(), token, timeout: MAX_AGE, roots: None };
        let inventory = Inventory::new(Rc::new(Client::over(Box::new(Api(asked.clone())), connection)));
        let sees =
            |ids: &[u64], after| inventory.sees_any(ids.iter().copied().map(InstanceId).collect(), after, Lane::Change);
        let checks = async {
            assert_eq!(join_all([0; 4].map(|_| sees(&[1, 2, 3], Stamp::ANY))).await, [const { Ok(true) }; 4]);
            assert_eq!(sees(&[1, 2, 3], Stamp::ANY).await, Ok(true));
            assert_eq!(asked.take(), [1, 2, 3]);
            assert_eq!(sees(&[1, 3], inventory.now()).await, Ok(true));
            assert_eq!(sees(&[1], Stamp::ANY).await, Ok(false));
            assert_eq!(asked.take(), [3, 1]);
            assert!(sees(&[1, 2], Stamp::ANY).await.is_err());
        };
        tokio::select! {
            () = Driver::one_off(&inventory).run() => unreachable!(),
            () = checks => {}
        }
    }
}
