//! NodeBalancers, their Cloud Firewalls, and the Services that they serve.

mod balancer;
mod class;
mod firewall;
mod inbound;
mod path;
mod port;
mod record;
mod service;
mod stored;
mod tally;

pub use balancer::{Balancer, BalancerId, Connectivity, Details, Hosts, Kind, Lock, NewBalancer, Origin, VpcLink};
pub use class::{Class, Duty};
pub use firewall::{DefaultFirewall, FIREWALL_MARKER, Filter, Firewall, FirewallId, Mode, NewFirewall};
pub use inbound::{Admits, Inbound, InboundRule};
pub use path::Path;
pub use port::{
    Algorithm, Backend, Certificate, Check, Config, Health, PortKey, PortSettings, PortSpec, Protocol, ProxyProtocol,
    SecretError, Stickiness,
};
pub use record::{Record, StoredRecord, Target};
pub use service::{ANNOTATION_PREFIX, Ingress, Marks, Service, ServicePort};
pub use stored::Stored;
pub use tally::{Tally, TallyAge};
