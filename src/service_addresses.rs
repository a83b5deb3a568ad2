//! Node addresses in the status of LoadBalancer Services of our class.

pub mod controller;
pub mod rules;
