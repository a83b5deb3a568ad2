//! Reads a joining Node's ranges while it is being initialized, which saves its route a round trip.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use crate::{
    inventory::{Inventory, Stamp},
    linode::{Lane, Turn},
    model::InstanceId,
    pod_network::model::VpcInterface,
};

/// From the request. A Node that takes longer to initialize has its ranges read again.
const SERVES: Duration = Duration::from_millis(500);
/// The Nodes of a wave take longer than that, so most of their reads would be wasted.
const MOST_AT_ONCE: usize = 8;

struct Read {
    asked: Stamp,
    interfaces: Option<Vec<VpcInterface>>,
}

#[derive(Default)]
pub struct ReadAhead(RefCell<BTreeMap<InstanceId, Read>>);

impl ReadAhead {
    /// `None` if it is not worth a request. Nobody may be writing to this instance.
    pub fn start<'a>(&'a self, inventory: &'a Inventory, id: InstanceId) -> Option<impl Future<Output = ()> + 'a> {
        let asked = inventory.now();
        let mut reads = self.0.borrow_mut();
        reads.retain(|_, read| asked.since(read.asked) <= SERVES);
        if reads.len() >= MOST_AT_ONCE || reads.contains_key(&id) {
            return None;
        }
        reads.insert(id, Read { asked, interfaces: None });
        Some(async move {
            let interfaces = inventory.client().vpc_interfaces(&Turn::waiting(Lane::Change), id).await.ok();
            if let Some(read) = self.0.borrow_mut().get_mut(&id).filter(|read| read.asked == asked) {
                read.interfaces = interfaces;
            }
        })
    }

    /// With when they were asked for. A reply that comes after this is dropped, since a write may have overtaken it.
    pub fn take(&self, id: InstanceId, now: Stamp) -> Option<(Vec<VpcInterface>, Stamp)> {
        let read = self.0.borrow_mut().remove(&id).filter(|read| now.since(read.asked) <= SERVES)?;
        Some((read.interfaces?, read.asked))
    }
}
