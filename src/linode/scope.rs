/// An OAuth scope of the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Scope {
    #[strum(serialize = "linodes:read_only")]
    Linodes,
    #[strum(serialize = "linodes:read_write")]
    LinodesWrite,
    #[strum(serialize = "ips:read_only")]
    Ips,
    #[strum(serialize = "ips:read_write")]
    IpsWrite,
    #[strum(serialize = "events:read_only")]
    Events,
    #[strum(serialize = "nodebalancers:read_only")]
    NodeBalancers,
    #[strum(serialize = "nodebalancers:read_write")]
    NodeBalancersWrite,
    #[strum(serialize = "firewall:read_only")]
    Firewalls,
    #[strum(serialize = "firewall:read_write")]
    FirewallsWrite,
}

impl Scope {
    /// The scope that writing to the same paths takes.
    pub fn for_writing(self) -> Self {
        match self {
            Self::Linodes => Self::LinodesWrite,
            Self::Ips => Self::IpsWrite,
            Self::NodeBalancers => Self::NodeBalancersWrite,
            Self::Firewalls => Self::FirewallsWrite,
            other => other,
        }
    }
}
