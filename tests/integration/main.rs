//! The real binary against a real kube-apiserver and a simulated Linode API, one module per topic.

#[path = "../support/mod.rs"]
mod support;

mod assets;
mod budget;
mod candidates;
mod certificates;
mod command_line;
mod connections;
mod corrections;
mod discover;
mod doctor;
mod doctor_write;
mod drop_in;
mod event_feed;
mod explain;
mod fairness;
mod hand_over;
mod harness;
mod leadership;
mod lifecycle;
mod linode_faults;
mod load_balancers;
mod manual;
mod matching;
mod membership;
mod node_metrics;
mod operations;
mod order;
mod plan;
mod pod_network;
mod preflight;
mod profile_hint;
mod proxies;
mod scenario;
mod service_addresses;
mod settings;
mod shutdown;
mod stderr;
mod writing;
