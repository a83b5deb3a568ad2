//! NodeBalancers, their Cloud Firewalls, and the Services that they serve.

mod balancer;
mod firewall;
mod port;
mod record;
mod service;
mod tally;

pub use balancer::{Balancer, BalancerId, Details, Hosts, Kind, NewBalancer, VpcLink};
pub use firewall::{FIREWALL_MARKER, Filter, Firewall, FirewallId, Mode, NewFirewall};
pub use port::{
    Algorithm, Backend, Certificate, Check, Config, Health, PortKey, PortSettings, PortSpec, Protocol, ProxyProtocol,
    Stickiness,
};
pub use record::{Record, StoredRecord, Target};
pub use service::{ANNOTATION_PREFIX, Ingress, Marks, Service, ServicePort};
pub use tally::{Tally, TallyAge};
