//! Sends a plan's writes, and keeps what we know in step with their replies.

use tokio::sync::Semaphore;

use super::{
    Expectations, State,
    cache::{Aspect, Entity},
};
use crate::{
    kubernetes::{Notice, Subject},
    linode::{Client, Error, Lane, Turn, Written},
    load_balancers::{
        linode::PortAddress,
        model::{BalancerId, FirewallId, PortKey, Service},
        rules::{Account, FirewallRef, Need, Outcome, PortWrite, Problem, Reason, Transfer, Write},
    },
};

/// A backend in a request that waits for its turn takes most of a kilobyte.
const BACKENDS_IN_FLIGHT: u32 = 8192;

pub(super) struct Writer {
    pub expectations: Expectations,
    room: Semaphore,
}

impl Default for Writer {
    fn default() -> Self {
        Self { expectations: Expectations::default(), room: Semaphore::new(BACKENDS_IN_FLIGHT as usize) }
    }
}

pub(super) struct Failure {
    pub problem: Problem,
    /// What must be read before the next plan can be trusted.
    pub doubts: Vec<Need>,
    /// Linode has turned down this very write, and would again.
    pub is_invalid: bool,
    /// To be read again, once the other ports have had their writes.
    pub suspect: Option<BalancerId>,
}

/// Returns the writes that Linode did not confirm. Those that depend on one are left out.
pub(super) async fn carry_out(state: &State<'_>, service: &Service, chain: &[Write]) -> Vec<Failure> {
    let mut undone: Vec<&Write> = Vec::new();
    let mut failures = Vec::new();
    for write in chain {
        if undone.iter().any(|earlier| write.depends_on(earlier)) {
            undone.push(write);
            continue;
        }
        let _room = state.writer.room.acquire_many(backends_in(write).min(BACKENDS_IN_FLIGHT)).await;
        let entities = affected(write, &state.cache.account());
        let expectations = &state.writer.expectations;
        let ticket = expectations.expect(write, &state.cache.account());
        let written = send(state, service, write).await;
        for entity in entities {
            if matches!(written, Some(Written::Done(_))) {
                expectations.confirm(entity, ticket);
            } else {
                expectations.cancel(entity, ticket);
            }
        }
        // Somebody else has changed the NodeBalancer meanwhile, and it is being read again.
        let Some(written) = written else { break };
        let is_refusal = matches!(written, Written::Refused(_));
        let (outcome, error) = match written {
            Written::Done(outcome) => {
                state.shared.metrics.balancer_write(write.action(), "ok");
                accept(state, service, write, outcome);
                continue;
            }
            Written::Refused(error) => ("refused", error),
            Written::Unknown(error) => ("unknown", error),
        };
        state.shared.metrics.balancer_write(write.action(), outcome);
        let mut failure = reject(state, write, &error, is_refusal);
        if failure.is_invalid {
            let turn = Turn::waiting(Lane::Change);
            failure.problem.message +=
                &super::hints::after_refusal(state.shared.inventory.client(), &turn, write).await;
        }
        let is_about_the_write = failure.is_invalid;
        failures.push(failure);
        undone.push(write);
        // With a bad token or an outage, the rest would fare no better.
        if !is_about_the_write {
            break;
        }
    }
    failures
}

fn backends_in(write: &Write) -> u32 {
    let count = match write {
        Write::Create(new, _) => new.backend_count(),
        Write::Port { write: PortWrite::Rebuild(_, backends), .. } => backends.len(),
        _ => 0,
    };
    count.try_into().unwrap_or(u32::MAX)
}

/// `None` if the write refers to something that is no longer known.
async fn send(state: &State<'_>, service: &Service, write: &Write) -> Option<Written<Outcome>> {
    let client = state.shared.inventory.client();
    let turn = &Turn::waiting(if write.follows_nodes() { Lane::Backends } else { Lane::Change });
    let account = || state.cache.account();
    let resolve = |firewalls: &[FirewallRef]| -> Option<Vec<FirewallId>> {
        firewalls.iter().map(|firewall| account().firewall_id(firewall)).collect()
    };
    if let Write::Port { balancer, .. } = write {
        account().details.get(&balancer.id())?;
    }
    let plain = match write {
        Write::Create(new, firewall) => {
            let firewall = resolve(firewall.as_slice())?.pop();
            return Some(client.create_balancer(turn, new, firewall).await.map(Outcome::Balancer));
        }
        Write::CreateFirewall(new) => {
            return Some(client.create_firewall(turn, new, &service.name).await.map(Outcome::Id));
        }
        Write::Port { balancer, port, write } => {
            let address = port_address(&account(), balancer.id(), *port);
            return send_to_port(client, turn, (balancer.id(), *port), address, write).await;
        }
        Write::Update { balancer, tags, throttle } => {
            return Some(client.update_balancer(turn, balancer.id(), tags, *throttle).await.map(Outcome::Stored));
        }
        Write::Transfer { balancer, tags, .. } => client.tag_balancer(turn, balancer.id(), tags).await,
        Write::Delete(balancer) => client.delete_balancer(turn, balancer.id()).await,
        Write::Unreserve(_, ip) => client.unreserve(turn, *ip).await,
        Write::SetRules(own, filter) => {
            let label = account().firewalls.get(&own.id())?.label.clone();
            return Some(client.set_rules(turn, own.id(), filter, &label, &service.name).await.map(Outcome::Stored));
        }
        Write::EnableFirewall(own) => client.enable_firewall(turn, own.id()).await,
        Write::DeleteFirewall(own) => client.delete_firewall(turn, own.id()).await,
        Write::AttachFirewall(balancer, firewall) => {
            let firewall = account().firewall_id(firewall)?;
            client.attach_firewall(turn, firewall, balancer.id()).await
        }
        Write::ReplaceFirewalls(balancer, firewalls) => {
            client.replace_firewalls(turn, balancer.id(), &resolve(firewalls)?).await
        }
    };
    Some(plain.map(|()| Outcome::AsSent))
}

fn port_address(account: &Account, balancer: BalancerId, key: PortKey) -> Option<PortAddress> {
    let details = account.details.get(&balancer)?;
    Some(PortAddress { balancer, key, config: details.configs.get(&key)?.id, backend_subnet: details.backend_subnet })
}

async fn send_to_port(
    client: &Client,
    turn: &Turn,
    (balancer, key): (BalancerId, PortKey),
    address: Option<PortAddress>,
    write: &PortWrite,
) -> Option<Written<Outcome>> {
    let plain = match write {
        PortWrite::Open(spec) => return Some(client.open_port(turn, balancer, key, spec).await.map(Outcome::Stored)),
        PortWrite::Add(backend) => return Some(client.add_backend(turn, address?, backend).await.map(Outcome::Id)),
        PortWrite::Configure(spec) => {
            return Some(client.configure_port(turn, address?, spec).await.map(Outcome::Stored));
        }
        PortWrite::Close => client.close_port(turn, address?).await,
        PortWrite::Rebuild(spec, backends) => {
            return Some(client.rebuild_port(turn, address?, spec, backends).await.map(Outcome::Stored));
        }
        PortWrite::Restore(backend) => {
            return Some(client.restore_backend(turn, address?, backend).await.map(Outcome::Stored));
        }
        PortWrite::Remove { backend, .. } => client.remove_backend(turn, address?, backend).await,
    };
    Some(plain.map(|()| Outcome::AsSent))
}

/// All whose reads a write outdates.
fn affected(write: &Write, account: &Account) -> Vec<Entity> {
    let (balancer, firewalls): (Option<BalancerId>, &[FirewallRef]) = match write {
        Write::Port { balancer, .. } | Write::Update { balancer, .. } | Write::Transfer { balancer, .. } => {
            return vec![Entity::Balancer(balancer.id())];
        }
        Write::SetRules(own, _) | Write::EnableFirewall(own) | Write::DeleteFirewall(own) => {
            return vec![Entity::Firewall(own.id())];
        }
        Write::Create(_, firewall) => (None, firewall.as_slice()),
        Write::Delete(balancer) => (Some(balancer.id()), &[]),
        Write::AttachFirewall(balancer, firewall) => (Some(balancer.id()), std::slice::from_ref(firewall)),
        Write::ReplaceFirewalls(balancer, firewalls) => (Some(balancer.id()), firewalls),
        Write::Unreserve(..) | Write::CreateFirewall(_) => (None, &[]),
    };
    let attached = balancer.into_iter().flat_map(|id| account.firewalls_of(id)).map(|firewall| firewall.id);
    let attaching = firewalls.iter().filter_map(|firewall| account.firewall_id(firewall));
    attached.chain(attaching).map(Entity::Firewall).chain(balancer.map(Entity::Balancer)).collect()
}

fn aspects(write: &Write) -> Vec<Aspect> {
    match write {
        Write::Port { port, write: PortWrite::Add(_) | PortWrite::Restore(_) | PortWrite::Remove { .. }, .. } => {
            vec![Aspect::Backends(*port)]
        }
        Write::Port { port, .. } => vec![Aspect::Ports, Aspect::Backends(*port)],
        Write::Delete(_) => vec![Aspect::Everything],
        _ => vec![Aspect::Row],
    }
}

fn accept(state: &State<'_>, service: &Service, write: &Write, outcome: Outcome) {
    let mut entities = affected(write, &state.cache.account());
    let tell = |reason, note: String| {
        state.shared.recorder.record(Notice::normal(Subject::from(service), reason, &note));
    };
    match (write, &outcome) {
        (Write::Create(new, _), Outcome::Balancer(balancer)) => {
            state.writer.expectations.expect_balancer(balancer.id, new);
            entities.push(Entity::Balancer(balancer.id));
            tell("NodeBalancerCreated", format!("created {balancer}"));
        }
        (Write::CreateFirewall(_), Outcome::Id(id)) => {
            state.writer.expectations.expect_firewall(FirewallId(*id));
            entities.push(Entity::Firewall(FirewallId(*id)));
        }
        (Write::Transfer { transfer, .. }, _) => {
            let is_adoption = matches!(transfer, Transfer::Adopt { .. });
            tell(if is_adoption { "NodeBalancerAdopted" } else { "NodeBalancerReleased" }, format!("done: {write}"));
        }
        (Write::Delete(id), _) => tell("NodeBalancerDeleted", format!("deleted NodeBalancer {id}")),
        _ => {}
    }
    tracing::info!(%service, "done: {write}");
    for entity in entities {
        for aspect in aspects(write) {
            state.cache.note_change(entity, aspect);
        }
    }
    state.cache.account_mut().apply(write, outcome);
}

fn reject(state: &State<'_>, write: &Write, error: &Error, is_refusal: bool) -> Failure {
    let is_invalid = is_refusal && matches!(error, Error::Refused { .. });
    let may_be_stale = !is_refusal || *error == Error::NotFound;
    let mut suspect = None;
    let doubts = match write {
        // A refusal may be for a label that an earlier attempt took.
        Write::Create(..) | Write::CreateFirewall(_) if may_be_stale || is_invalid => {
            vec![Need::Search, Need::Firewalls]
        }
        Write::Port { balancer, port, write } => {
            // A refusal may be for a port, or a backend that was never read, that is there already.
            let is_unread =
                state.cache.account_mut().config_mut(balancer.id(), *port).is_none_or(|it| !it.has_all_backends);
            if may_be_stale {
                state.cache.distrust(balancer.id());
            } else if is_invalid && is_unread {
                suspect = Some(balancer.id());
            } else if is_invalid && let PortWrite::Rebuild(..) = write {
                refuse_rebuilds(state, balancer.id(), *port);
            }
            Vec::new()
        }
        Write::Update { .. } | Write::Transfer { .. } | Write::Delete(_) if may_be_stale => vec![Need::Balancers],
        _ if may_be_stale => vec![Need::Balancers, Need::Firewalls],
        _ => Vec::new(),
    };
    let cause = match error {
        Error::NotFound => {
            "Linode answered 404. Something that it names does not exist, or the token cannot see it".into()
        }
        other => other.to_string(),
    };
    Failure {
        problem: Problem::new(Reason::LinodeRequestFailed, format!("cannot {write}: {cause}")),
        doubts,
        is_invalid,
        suspect,
    }
}

/// Single writes get past one bad backend, or a lock that forbids only rebuilds.
fn refuse_rebuilds(state: &State<'_>, balancer: BalancerId, port: PortKey) {
    if let Some(config) = state.cache.account_mut().config_mut(balancer, port) {
        config.refuses_rebuild = true;
    }
}
