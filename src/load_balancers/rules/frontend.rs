//! A frontend in a VPC. The key that asks for one is unpublished, and Linode may ignore it and listen in public.

use super::{Problem, Reason, Scene, networks, ownership};
use crate::load_balancers::model::Balancer;

/// Why a NodeBalancer that does not have the Service's traffic yet may get neither ports nor that traffic.
pub(super) fn unconfirmed(scene: &Scene<'_>, balancer: &Balancer) -> Option<Problem> {
    if !awaits_traffic(scene, balancer) {
        return None;
    }
    let cause = match (balancer.frontend_subnet, networks::frontend_subnet(scene)) {
        (Some(shown), Ok(Some(asked))) if shown != asked => {
            format!("it in VPC subnet {shown}, not {asked}. Correct the frontend-* annotations")
        }
        (Some(_), _) => return None,
        (None, _) => "no frontend in a VPC on it, so it may be public. Set LINODE_API_VERSION=v4beta, and if this \
                      lasts, make the Service anew"
            .into(),
    };
    Some(Problem::new(Reason::FrontendNotConfirmed, format!("{balancer} gets no ports: Linode shows {cause}")))
}

/// Such a NodeBalancer is created without ports, and its address is of no use until it has some.
pub(super) fn may_publish(scene: &Scene<'_>, balancer: &Balancer) -> bool {
    let has_backends = scene.account.details.get(&balancer.id).is_some_and(|it| it.backends().next().is_some());
    !awaits_traffic(scene, balancer) || (has_backends && unconfirmed(scene, balancer).is_none())
}

/// The frontend of one that has the traffic already is fixed for life.
fn awaits_traffic(scene: &Scene<'_>, balancer: &Balancer) -> bool {
    scene.desired.is_private && !ownership::is_in_status(balancer, &scene.service.marks.ingress)
}
