//! All the writes that a Service would get if each succeeded. Adopting and moving take several plans.

use std::num::NonZeroU64;

use super::{MOST_ROUNDS, Outcome, Plan, PortWrite, Scene, Write, plan};

/// Goes on from `first`, on a copy of the account. The result is for showing, and must not be carried out.
pub fn forecast(scene: &Scene<'_>, first: Plan) -> Plan {
    let record = &scene.service.marks.record;
    let is_moving = first.marks.record.target.is_some() || first.marks.record.leaving != record.leaving;
    if !is_moving
        && !first
            .writes()
            .any(|write| matches!(write, Write::Transfer { .. } | Write::Port { write: PortWrite::Close, .. }))
    {
        return first;
    }
    let (mut service, mut account) = (scene.service.clone(), scene.account.clone());
    let mut invented_ids = (0..=u64::MAX).rev();
    let (mut latest, mut chains, mut notices) = (first, Vec::new(), Vec::new());
    for _ in 0..MOST_ROUNDS {
        let has_ended = latest.chains.is_empty() && latest.marks == service.marks;
        // Only Linode's reply tells what a new NodeBalancer is like.
        if has_ended || latest.writes().any(|write| matches!(write, Write::Create(..))) {
            break;
        }
        for write in latest.writes() {
            let makes_one = matches!(
                write,
                Write::CreateFirewall(_) | Write::Port { write: PortWrite::Open(_) | PortWrite::Add(_), .. }
            );
            let id = invented_ids.next().and_then(NonZeroU64::new).filter(|_| makes_one);
            account.apply(write, id.map_or(Outcome::AsSent, |id| Outcome::Id(id.get())));
        }
        if latest.marks.record != service.marks.record {
            notices.append(&mut latest.notices);
        }
        chains.append(&mut latest.chains);
        service.marks = latest.marks;
        latest = plan(&Scene { service: &service, account: &account, ..*scene });
    }
    chains.append(&mut latest.chains);
    Plan { chains, notices, ..latest }
}
