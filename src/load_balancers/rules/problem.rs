//! What stands in a Service's way. Each problem becomes an Event on it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Reason {
    InvalidAnnotation,
    UnknownAnnotation,
    /// It is valid, and has no effect or perhaps not the one that was meant.
    SettingIgnored,
    SettingFixedForLife,
    UnsupportedPort,
    InvalidCertificate,
    SecretUnavailable,
    CertificateNotRsa,
    SettingNotStored,
    AddressInUse,
    FrontendNotConfirmed,
    PortShutByFirewall,
    FilteredByDefaultFirewall,
    NodeBalancerNotFound,
    NodeBalancerInUse,
    NodeBalancerLocked,
    /// The Service no longer has one that it had, and that one stays as it is.
    NodeBalancerLeft,
    ForeignAddress,
    NoRegion,
    NoBackends,
    NodesLeftOut,
    WrongIpFamily,
    BackendsDown,
    NoHealthCheck,
    FirewallNotApplied,
    AccountNotConfirmed,
    LinodeRequestFailed,
    ServiceUpdateFailed,
    ChangeReverted,
}

impl Reason {
    /// False for advice: the Service gets what it asks for, as far as anything can give it.
    pub fn is_failure(self) -> bool {
        !matches!(
            self,
            Self::UnknownAnnotation
                | Self::SettingIgnored
                | Self::SettingFixedForLife
                | Self::NodesLeftOut
                | Self::NoHealthCheck
                | Self::CertificateNotRsa
                | Self::SettingNotStored
                | Self::FilteredByDefaultFirewall
                | Self::NodeBalancerLeft
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    /// A Service that has no NodeBalancer gets none while this lasts.
    pub holds_creation: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        let concerns_one_port =
            matches!(reason, Reason::UnsupportedPort | Reason::InvalidCertificate | Reason::SecretUnavailable);
        Self { reason, message: message.to_string(), holds_creation: reason.is_failure() && !concerns_one_port }
    }

    pub(super) fn holding_creation(self, holds_creation: bool) -> Self {
        Self { holds_creation, ..self }
    }
}

/// A user's text, escaped and cut short so that the rest of the message fits an Event.
pub(super) fn quote(text: &str) -> String {
    const LONGEST: usize = 160;
    let shown = &text[..text.floor_char_boundary(LONGEST)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The first few of a list that may be long.
pub(super) fn some_of<T: fmt::Display>(items: &[T]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(items.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}
