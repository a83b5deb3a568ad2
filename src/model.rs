//! Parsed facts about Linode instances and Nodes. Nothing here knows HTTP or kube.

pub mod address;
pub mod instance;
mod labels;
pub mod networks;
pub mod node;
pub mod risk;
pub mod selector;

pub use address::{Address, AddressType, Family};
pub use instance::{Generation, Instance, InstanceId, Interface, Interfaces, Link, Power, Routes, Subnet, Vpc};
pub use labels::Labels;
pub use node::{Field, Node, Provider, Ready, Taint};
pub use selector::LabelSelector;
