//! The approver of kubelet serving certificates.

pub mod controller;
mod model;
mod pkcs10;
pub mod plan;
pub mod rules;
