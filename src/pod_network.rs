//! Pod CIDRs and their VPC routes.

pub mod commands;
pub mod controller;
pub mod flags;
pub mod kubernetes;
pub mod linode;
pub mod metrics;
pub mod model;
pub mod rules;
