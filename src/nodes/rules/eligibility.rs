//! Whether a Node counts for a Service, apart from its readiness. NodeBalancers and Service addresses share this rule.

use crate::model::{Field, LabelSelector, Node};

/// The annotation of a Service that narrows its Nodes.
pub const NODE_SELECTOR: &str = "node.k8s.linode.com/node-selector";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The spellings that the upstream service controller takes for false.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];

/// Why a Node counts for no Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Exclusion {
    #[strum(to_string = "it is not initialized")]
    New,
    #[strum(to_string = "it is being deleted")]
    Deleting,
    #[strum(to_string = "it has the taint ToBeDeletedByClusterAutoscaler")]
    ScalingDown,
    #[strum(to_string = "it has the label node.kubernetes.io/exclude-from-external-load-balancers")]
    Labelled,
}

pub fn exclusion(node: &Node) -> Option<Exclusion> {
    // kubeadm sets the label with an empty value.
    let is_labelled = node.field(Field::ExcludeFromLoadBalancers).is_some_and(|value| !FALSE.contains(&value));
    if node.deleting {
        Some(Exclusion::Deleting)
    } else if node.has_taint(AUTOSCALER_TAINT) {
        Some(Exclusion::ScalingDown)
    } else if is_labelled {
        Some(Exclusion::Labelled)
    } else if node.is_new() {
        Some(Exclusion::New)
    } else {
        None
    }
}

pub fn counts(node: &Node, selector: &LabelSelector) -> bool {
    exclusion(node).is_none() && selector.matches(&node.labels)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Labels, Ready, Taint, node::UNINITIALIZED_TAINT};

    #[test]
    fn new_leaving_excluded_and_unselected_nodes_do_not_count() {
        let edge = Node { labels: Labels::from_iter([("pool", "edge")]), ..Node::default() };
        let tainted = |key| Node { taints: vec![Taint::no_schedule(key)], ..edge.clone() };
        let excluded = |value: &str| {
            let mut node = edge.clone();
            node.fields[Field::ExcludeFromLoadBalancers as usize] = Some(value.into());
            node
        };
        for (node, expected) in [
            (edge.clone(), true),
            (Node { ready: Ready::Unknown, ..edge.clone() }, true),
            (tainted("node.kubernetes.io/unschedulable"), true),
            (tainted("DeletionCandidateOfClusterAutoscaler"), true),
            (excluded("false"), true),
            (excluded("False"), true),
            (excluded(""), false),
            (excluded("true"), false),
            (tainted(UNINITIALIZED_TAINT), false),
            (tainted(AUTOSCALER_TAINT), false),
            (Node { deleting: true, ..edge.clone() }, false),
            (Node::default(), false),
        ] {
            assert_eq!(counts(&node, &"pool=edge".parse().unwrap()), expected, "{node:?}");
        }
    }
}
