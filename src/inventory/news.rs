use std::{rc::Rc, sync::Arc};

use super::Read;
use crate::{linode::Event, model::InstanceId};

/// What subscribers hear.
#[derive(Clone, Debug)]
pub enum News {
    /// A read has ended. The store has its fact or its failure.
    Answered(Read),
    /// Something about an instance differs, or may.
    Updated(InstanceId),
    /// An instance has just changed, so its facts must be read again soon.
    Outdated(InstanceId),
    /// Events may have been missed, so no fact from before now counts.
    AllOutdated,
    /// An instance has just been given this label, or deleted under it.
    Label(Arc<str>),
    /// The VPCs, subnets or VLANs have been listed for the first time, or with other names.
    NetworkNames,
    /// An event of the account that is new or has changed its status.
    Event(Rc<Event>),
    /// Whether events arrive.
    FeedWorks(bool),
}
