//! What the reply to a write shows that Linode has stored, which need not be what was sent.

use super::{Filter, PortSettings};

#[derive(Debug)]
pub enum Stored {
    Balancer { tags: Vec<String>, throttle: u8 },
    Port { id: u64, settings: PortSettings, fingerprint: String },
    Backend { standard: bool },
    Rules(Option<Filter>),
}
