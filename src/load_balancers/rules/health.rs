//! What Linode's health checks say of a NodeBalancer's ports, and when to ask.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Account, Plan, PortWrite, Problem, Reason, Scene,
    desired::LOCAL_PATH,
    problem::{quote, some_of},
};
use crate::load_balancers::model::{BalancerId, Check, Config, Details, Health, Origin, PortKey, Tally, TallyAge};

/// For Linode to load a changed port.
const MARGIN: Duration = Duration::from_secs(10);
/// All NodeBalancers that have a port down share one read in this time.
const RECOVERY_PACE: Duration = Duration::from_secs(20);

impl Account {
    /// Takes the reply to the read that [`Plan::recheck`] asks for.
    pub fn set_tallies(&mut self, balancer: BalancerId, tallies: &BTreeMap<PortKey, Tally>) {
        for (port, config) in self.details.get_mut(&balancer).into_iter().flat_map(|details| &mut details.configs) {
            config.tally = tallies.get(port).map_or(Tally::new(0, 0), |tally| tally.awaited_after(config.tally));
        }
    }
}

/// Call it before the write is applied.
pub(super) fn note_write(config: &mut Config, write: &PortWrite) {
    let restarts_checks = match write {
        PortWrite::Open(_) | PortWrite::Configure(_) | PortWrite::Remove { replaced: true, .. } => true,
        PortWrite::Rebuild(spec, backends) => {
            let is_all_new = backends.iter().all(|backend| backend.id.is_none());
            is_all_new || spec.settings.in_effect() != config.settings.in_effect()
        }
        _ => false,
    };
    if restarts_checks {
        config.tally = Tally::default();
    }
}

pub(super) fn report(scene: &Scene<'_>, details: &Details, plan: &mut Plan) {
    if details.origin == Origin::Record {
        return;
    }
    let ports_where = |condition: fn(&Config) -> bool| {
        Vec::from_iter(details.configs.iter().filter(|(_, config)| condition(config)).map(|(port, _)| *port))
    };
    let down = ports_where(is_down);
    if !down.is_empty() {
        plan.problems.push(all_down(scene, details, &down));
    }
    let unchecked = ports_where(|config| !is_checked(config));
    if let Some(local_port) = scene.service.health_check_node_port {
        plan.problems.extend(unchecked_local(&unchecked, local_port));
    }
    plan.recheck = recheck(scene.account, details);
}

fn is_checked(config: &Config) -> bool {
    config.settings.check != Check::None
}

/// Without a check, nothing says that Linode ever counts a backend as up.
fn is_down(config: &Config) -> bool {
    let is_told = is_checked(config) || config.backends.iter().all(|backend| backend.health == Health::Down);
    is_told && config.tally.is_all_down() && config.tally.age == TallyAge::Settled
}

fn recheck(account: &Account, details: &Details) -> Option<Duration> {
    let checked = details.configs.values().filter(|config| is_checked(config));
    let unsettled = checked.filter(|config| config.tally.age != TallyAge::Settled);
    if let Some(longest) = unsettled.map(time_for_checks).max() {
        return Some(longest);
    }
    // The slow pass could take hours to show that the pods have come up.
    let has_port_down = |details: &&Details| details.configs.values().any(is_down);
    if !has_port_down(&details) {
        return None;
    }
    let sharing = account.details.values().filter(has_port_down).count();
    Some(RECOVERY_PACE * u32::try_from(sharing).unwrap_or(u32::MAX))
}

fn time_for_checks(config: &Config) -> Duration {
    let settings = &config.settings;
    MARGIN + Duration::from_secs(u64::from(settings.check_interval) * u64::from(settings.check_attempts))
}

fn all_down(scene: &Scene<'_>, details: &Details, ports: &[PortKey]) -> Problem {
    let mut causes = vec![
        format!(
            "the Service has no ready endpoint (kubectl -n {} describe service {})",
            scene.service.namespace, scene.service.name
        ),
        "the instances' firewall keeps the NodeBalancer from the node ports".into(),
        "kube-proxy's --nodeport-addresses leaves out the backends' addresses, as it can in nftables mode".into(),
    ];
    let settings = Vec::from_iter(ports.iter().map(|port| (port, &details.configs[port].settings)));
    if let Some((_, settings)) = settings.iter().find(|(_, settings)| settings.check.has_path()) {
        causes.push(format!("the check's path, {}, gives no passing answer", quote(&settings.check_path)));
    }
    if let Some((_, settings)) = settings.iter().find(|(port, _)| port.udp) {
        causes.push(format!("nothing answers on the udp-check-port, TCP {}", settings.udp_check_port));
    }
    let message =
        format!("Linode reports every backend of port {} down. Likely causes: {}", some_of(ports), causes.join("; "));
    Problem::new(Reason::BackendsDown, message)
}

fn unchecked_local(ports: &[PortKey], local_port: u16) -> Option<Problem> {
    let first = ports.first()?;
    let check = if first.udp {
        format!(r#"{{"check-type": "http", "check-path": "{LOCAL_PATH}", "udp-check-port": {local_port}}}"#)
    } else {
        r#"{"check-type": "connection"}"#.into()
    };
    let message = format!(
        "port {} has no health check, so with externalTrafficPolicy Local the Nodes without a pod drop their share of \
         the traffic. Put {check} in the annotation port-{}",
        some_of(ports),
        first.number
    );
    Some(Problem::new(Reason::NoHealthCheck, message))
}
