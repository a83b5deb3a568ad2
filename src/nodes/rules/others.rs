//! What a decision about one Node may ask about other machines.

use std::{fmt, net::IpAddr, sync::Arc};

use super::Need;
use crate::model::InstanceId;

/// Another instance for which the API lists an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub id: InstanceId,
    pub label: Arc<str>,
    /// The Node that runs on it.
    pub node: Option<Arc<str>>,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Linode {} ({})", self.id, self.label.escape_debug())?;
        match &self.node {
            Some(node) => write!(f, ", which is Node {node}"),
            None => Ok(()),
        }
    }
}

pub trait Others {
    /// A Node on another machine that has this first InternalIP, and has not let it go.
    fn holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need>;
    /// The same, unless that Node is moving to another address. Ask only about the address that would come first:
    /// the answer assumes that this Node gives up its present one for it, which lets two Nodes swap.
    fn staying_holder(&self, ip: IpAddr) -> Result<Option<Arc<str>>, Need>;
    /// A Node on another machine for which this is the first InternalIP of its second family.
    fn second_family_holder(&self, ip: IpAddr) -> Option<Arc<str>>;
    /// Another instance that has this public, Linode private, VLAN or VPC address. The answer can cost a request, so
    /// it is asked only for a declared public address and for one that is about to be refused.
    fn owner(&self, ip: IpAddr) -> Result<Option<Owner>, Need>;
    /// Another Node's instance in this region that has the address in [`super::Choice::carried`]. It goes by what has
    /// been read, so it never waits.
    fn carrier(&self, ip: IpAddr) -> Option<Owner>;
}

/// For a machine that is considered on its own.
pub struct NoOthers;

impl Others for NoOthers {
    fn holder(&self, _: IpAddr) -> Result<Option<Arc<str>>, Need> {
        Ok(None)
    }

    fn staying_holder(&self, _: IpAddr) -> Result<Option<Arc<str>>, Need> {
        Ok(None)
    }

    fn second_family_holder(&self, _: IpAddr) -> Option<Arc<str>> {
        None
    }

    fn owner(&self, _: IpAddr) -> Result<Option<Owner>, Need> {
        Ok(None)
    }

    fn carrier(&self, _: IpAddr) -> Option<Owner> {
        None
    }
}
