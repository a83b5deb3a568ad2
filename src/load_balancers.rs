//! NodeBalancers and their Cloud Firewalls, for Services of type LoadBalancer.

pub mod commands;
pub mod controller;
pub mod flags;
pub mod kubernetes;
pub mod linode;
pub mod model;
pub mod rules;
