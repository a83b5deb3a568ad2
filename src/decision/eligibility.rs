//! Whether a Node counts for a Service, apart from its readiness. NodeBalancers and Service addresses share this rule.

use crate::model::{Field, LabelSelector, Node};

/// The annotation of a Service that narrows its Nodes.
pub const NODE_SELECTOR: &str = "node.k8s.linode.com/node-selector";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The spellings that the upstream service controller takes for false.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];

pub fn counts(node: &Node, selector: &LabelSelector) -> bool {
    let leaving = node.deleting || node.has_taint(AUTOSCALER_TAINT);
    // kubeadm sets the label with an empty value.
    let excluded = node.field(Field::ExcludeFromLoadBalancers).is_some_and(|value| !FALSE.contains(&value));
    !node.is_new() && !leaving && !excluded && selector.matches(&node.labels)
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
