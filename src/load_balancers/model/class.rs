//! Which controller a Service belongs to, when several serve one cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A value of `spec.loadBalancerClass`. The default is none, as on the Go CCM's Services.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Class(pub Option<String>);

impl Class {
    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    /// The default is upstream's, so that the Go CCM and we can each finish what the other began. The Go CCM cleans up
    /// any Service that has it, so a class needs another.
    pub fn finalizer(&self) -> &'static str {
        if self.is_default() {
            "service.kubernetes.io/load-balancer-cleanup"
        } else {
            "node.k8s.linode.com/nodebalancer"
        }
    }
}

/// To follow a noun, as in "Services of class example.com/trial".
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(name) => write!(f, "of class {}", name.escape_debug()),
            None => f.write_str("without a class"),
        }
    }
}

/// What this process does for a Service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Duty {
    /// Provide its NodeBalancer, or clean up after it.
    #[default]
    Manage,
    /// It has changed to our class, and the controller of its former class has yet to clean up.
    Wait,
    /// It is another controller's, and counts only as the holder of its NodeBalancer.
    Leave,
}
