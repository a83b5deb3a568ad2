use super::{Host, Reach, Selection, ingress};
use crate::{
    model::{Family, Labels, Node, Ready, Taint, node::SHUTDOWN_TAINT},
    nodes::rules::tests::scene::{addresses, ip},
    nodes::rules::tests::table,
};

/// A Service, and the Ready Nodes 1 to 3 at 203.0.113.N on running instances.
struct Site {
    hosts: Vec<(Node, Option<bool>)>,
    address_type: &'static str,
    selector: &'static str,
    families: Vec<Family>,
    reach: Reach<'static>,
}

fn site() -> Site {
    let node = |n| Node {
        name: format!("n{n}").into(),
        ready: Ready::True,
        addresses: addresses(&format!("E 203.0.113.{n}")),
        ..Node::default()
    };
    let hosts = (1..=3).map(|n| (node(n), Some(true))).collect();
    Site { hosts, address_type: "", selector: "", families: vec![Family::V4], reach: Reach::AnyNode }
}

fn mixed() -> Site {
    site()
        .status(1, "I 10.0.0.1, E 203.0.113.10, E 203.0.113.1, E 2001:db8::10")
        .status(2, "E 2001:db8::9, E 203.0.113.9")
        .status(3, "E 203.0.113.9")
}

impl Site {
    fn edit(mut self, numbers: &[usize], edit: impl Fn(&mut Node)) -> Self {
        for number in numbers {
            edit(&mut self.hosts[number - 1].0);
        }
        self
    }

    fn status(self, number: usize, status: &str) -> Self {
        self.edit(&[number], |node| node.addresses = addresses(status))
    }

    fn silent(self, numbers: &[usize]) -> Self {
        self.edit(numbers, |node| node.ready = Ready::Unknown)
    }

    fn leaving(self, numbers: &[usize]) -> Self {
        self.edit(numbers, |node| node.deleting = true)
    }

    fn in_edge_pool(self, numbers: &[usize]) -> Self {
        self.edit(numbers, |node| node.labels = Labels::from_iter([("pool", "edge")]))
    }

    fn running(mut self, running: [Option<bool>; 3]) -> Self {
        for (host, running) in self.hosts.iter_mut().zip(running) {
            host.1 = running;
        }
        self
    }

    fn local(self, ready: &[&'static str], serving: &[&'static str], listed: &[u8]) -> Self {
        let listed: Vec<_> = listed.iter().map(|n| ip(&format!("203.0.113.{n}"))).collect();
        let reach = Reach::local(ready.iter().copied().collect(), serving.iter().copied().collect(), &listed);
        Self { reach, ..self }
    }

    /// The list without its common prefix, why it is empty, or the mistake.
    fn outcome(&self) -> String {
        let hosts = self.hosts.iter().map(|(node, running)| Host { node, running: *running });
        let selection = Selection::parse(self.address_type, self.selector, self.families.clone());
        match selection.map(|selection| ingress(hosts, &selection, &self.reach)) {
            Ok(Ok(ips)) => ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ").replace("203.0.113.", ""),
            Ok(Err(empty)) => format!("{empty:?}"),
            Err(mistake) => format!("{mistake:?}"),
        }
    }
}

table! {
    each_node_gives_its_first_address_once_sorted_by_number: mixed() => "9 10";
    the_leading_family_comes_first:
        Site { families: vec![Family::V6, Family::V4], ..mixed() } => "2001:db8::9 2001:db8::10 9 10";
    the_type_is_read_as_people_type_it: Site { address_type: " internalIP\r\n", ..mixed() } => "10.0.0.1";
    another_type_is_a_mistake: Site { address_type: "Internal", ..site() } => "AddressType(\"Internal\")";
    no_node_has_the_type: Site { address_type: "InternalIP", ..site() } => "NoAddress(Internal)";
    no_node_has_the_family: Site { families: vec![Family::V6], ..site().leaving(&[3]) } => "NoAddress(External)";

    the_selector_narrows: Site { selector: "pool=edge", ..site().in_edge_pool(&[2]) } => "2";
    the_selector_can_leave_nothing: Site { selector: "pool=edge", ..site() } => "NoMatch";
    an_unreadable_selector_is_a_mistake: Site { selector: "pool,", ..site() } => "Selector(StrayComma)";
    leaving_nodes_are_no_last_resort: site().leaving(&[1, 2, 3]) => "NoNode";

    unready_nodes_are_left_out: site().silent(&[1]).edit(&[2], |node| node.ready = Ready::False) => "3";
    all_silent_nodes_are_listed: site().silent(&[1, 2, 3]) => "1 2 3";
    only_those_that_fail_on_readiness_alone: site().silent(&[1, 2]).leaving(&[2, 3]) => "1";
    a_ready_node_outside_the_selector_changes_nothing:
        Site { selector: "pool=edge", ..site().in_edge_pool(&[1]).silent(&[1]) } => "1";
    a_ready_node_without_an_address_changes_nothing: site().silent(&[1, 2]).status(3, "I 10.0.0.3") => "1 2";
    a_stopped_instance_is_no_last_resort: site().silent(&[1, 2, 3]).running([Some(false), Some(true), None]) => "2 3";
    every_instance_is_stopped: site().silent(&[1, 2, 3]).running([Some(false); 3]) => "NoneRunning";
    the_shutdown_taint_speaks_for_an_unread_instance:
        site().silent(&[1, 2, 3]).running([None, Some(true), None])
            .edit(&[1, 2], |node| node.taints = vec![Taint::no_schedule(SHUTDOWN_TAINT)]) => "2 3";

    local_uses_ready_endpoints: site().local(&["n2"], &["n2", "n3"], &[1]) => "2";
    local_then_uses_serving_endpoints: site().local(&[], &["n3"], &[1]) => "3";
    local_then_keeps_the_list: site().silent(&[1]).local(&[], &[], &[1, 2]) => "1 2";
    a_kept_list_loses_nodes_that_are_gone_or_leaving: site().leaving(&[2]).local(&[], &[], &[1, 2, 77]) => "1";
    a_kept_list_follows_the_type: Site { address_type: "InternalIP", ..mixed().local(&[], &[], &[10]) } => "10.0.0.1";
    local_has_nothing_to_keep_at_first: site().local(&[], &[], &[]) => "NoEndpoint";
    local_lists_silent_nodes_with_endpoints: site().silent(&[1, 2]).local(&["n1", "n2"], &[], &[]) => "1 2";
}
