//! The `service` controller under the shipped role. The rules themselves are tested beside their code.

mod class;
mod commands;
mod faults;
mod ownership;
mod serving;
mod stage;
mod takeover;
mod traffic;
mod unknowns;
