//! Tables and properties, over one Service in a model account.

mod annotations;
mod backends;
mod firewalls;
mod going_back;
mod health;
mod keys;
mod lifecycle;
mod ownership;
mod partial;
mod properties;
mod protection;
mod read_back;
mod risks;
mod stage;
mod traffic;
