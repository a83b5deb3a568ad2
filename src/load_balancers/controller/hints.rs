//! What may lie behind a refusal, where Linode's reason does not say.

use crate::{
    linode::{Client, Turn},
    load_balancers::{
        model::Kind,
        rules::{PortWrite, Write},
    },
};

/// Sentences to follow the reason, each with a leading full stop. Empty if there is nothing to add.
pub(super) async fn after_refusal(client: &Client, turn: &Turn, write: &Write) -> String {
    let mut hints = String::new();
    if let Write::Create(new, _) = write
        && let Some(ip) = new.reserved_ipv4
        && let Ok(Some(holder)) = client.holder_of(turn, ip).await
    {
        hints += &format!(". {ip} is in use by {holder}");
    }
    if let Some(feature) = beta_feature(write)
        && !client.is_beta()
    {
        hints += &format!(". {feature} may need LINODE_API_VERSION=v4beta");
    }
    hints
}

/// What the write uses that the specification of `v4` marks as beta, or lacks.
fn beta_feature(write: &Write) -> Option<&'static str> {
    match write {
        Write::Create(new, _) if new.frontend_vpc.is_some() => Some("A frontend in a VPC"),
        Write::Create(new, _) if new.kind == Kind::Premium40Gb => Some("The type premium_40gb"),
        Write::Create(new, _) if new.ports.iter().any(|(port, ..)| port.udp) => Some("UDP"),
        Write::Port { port, write: PortWrite::Open(_) | PortWrite::Configure(_), .. } if port.udp => Some("UDP"),
        _ => None,
    }
}
