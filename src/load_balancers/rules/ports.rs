//! The writes for the ports of a NodeBalancer.

use std::sync::Arc;

use super::{PortWrite, Problem, Reason, Scene, backends::Pool, desired::DesiredPort};
use crate::{
    fingerprint,
    load_balancers::model::{Certificate, Config, Kind, PortSettings, PortSpec, Protocol, SecretError, Stickiness},
};

fn certificate(scene: &Scene<'_>, port: &DesiredPort) -> Option<Arc<Certificate>> {
    scene.certificates.get(port.secret.as_ref()?)?.clone().ok()
}

pub(super) fn certificate_problems(scene: &Scene<'_>) -> Vec<Problem> {
    let problem = |(name, certificate): (&String, &Result<Arc<Certificate>, SecretError>)| {
        let (reason, why) = match certificate {
            Ok(certificate) if certificate.is_rsa => return None,
            Ok(_) => (
                Reason::CertificateNotRsa,
                "its key is not RSA. It is sent, but Linode has documented ECDSA as unsupported. If TLS fails, use RSA",
            ),
            Err(SecretError::Unavailable(why)) => (Reason::SecretUnavailable, why.as_str()),
            Err(SecretError::Invalid(why)) => (Reason::InvalidCertificate, why.as_str()),
        };
        Some(Problem::new(reason, format!("TLS Secret {name}: {why}")))
    };
    scene.certificates.iter().filter_map(problem).collect()
}

/// What a port that does not exist yet is made with. `None` if it must wait, for a reason that is among the problems.
pub(super) fn new_spec(
    scene: &Scene<'_>,
    port: &DesiredPort,
    kind: Kind,
    problems: &mut Vec<Problem>,
) -> Option<PortSpec> {
    if port.key.udp && kind == Kind::Common {
        let message = format!(
            "port {} needs a premium NodeBalancer, which costs more and is never chosen unasked. Set \
             nodebalancer-type to premium on a new Service",
            port.key
        );
        problems.push(Problem::new(Reason::UnsupportedPort, message));
        return None;
    }
    let spec =
        PortSpec { settings: port.settings(None)?, certificate: certificate(scene, port), clears_stickiness: false };
    is_whole(&spec).then_some(spec)
}

/// What an existing port should have. Whatever cannot be had stays as it is.
pub(super) fn next_spec(scene: &Scene<'_>, port: &DesiredPort, config: &Config) -> PortSpec {
    let certificate = certificate(scene, port);
    let can_be_https = certificate.is_some() || config.settings.protocol == Protocol::Https;
    let settings = port.settings(Some(&config.settings));
    let settings = settings.filter(|settings| settings.protocol != Protocol::Https || can_be_https);
    let settings = settings.unwrap_or_else(|| config.settings.clone());
    let stays_tcp = settings.protocol == Protocol::Tcp && config.settings.protocol == Protocol::Tcp;
    let clears_stickiness =
        stays_tcp && settings.stickiness == Stickiness::None && config.settings.stickiness != Stickiness::None;
    PortSpec { certificate: certificate.filter(|_| settings.protocol == Protocol::Https), settings, clears_stickiness }
}

/// Whether it can be sent in full. Nothing says that a rebuild keeps the fields that it leaves out.
fn is_whole(spec: &PortSpec) -> bool {
    spec.settings.is_valid() && (spec.settings.protocol != Protocol::Https || spec.certificate.is_some())
}

pub(super) fn opening(spec: &PortSpec, node_port: u16, pool: &Pool<'_>) -> Vec<PortWrite> {
    let mut writes = vec![PortWrite::Open(spec.clone())];
    writes.extend(pool.change(&[], node_port, Some(spec), true).writes);
    writes
}

/// What to send with a whole list of backends, if one can be sent.
pub(super) fn rebuild_spec<'a>(spec: &'a PortSpec, config: &Config) -> Option<&'a PortSpec> {
    (is_whole(spec) && !config.refuses_rebuild).then_some(spec)
}

/// Puts any change of settings before the `writes` for the port's backends.
pub(super) fn updating(spec: &PortSpec, config: &Config, mut writes: Vec<PortWrite>) -> Vec<PortWrite> {
    let renewed = spec.certificate.as_ref().is_some_and(|certificate| {
        certificate.fingerprint != config.fingerprint
            || config.chain.is_some_and(|chain| chain != fingerprint(&certificate.chain))
    });
    let differs = renewed || spec.clears_stickiness || spec.settings.in_effect() != config.settings.in_effect();
    if differs && spec.settings.is_valid() && !matches!(writes[..], [PortWrite::Rebuild(..)]) {
        writes.insert(0, PortWrite::Configure(spec.clone()));
    }
    writes.splice(0..0, clearing_stickiness(spec, config));
    writes
}

/// A port that turns to `tcp` would keep its stickiness. Linode may refuse that field on `tcp`, so it is cleared first.
fn clearing_stickiness(spec: &PortSpec, config: &Config) -> Option<PortWrite> {
    let now = &config.settings;
    if spec.settings.protocol != Protocol::Tcp || now.protocol == Protocol::Tcp || now.stickiness == Stickiness::None {
        return None;
    }
    let settings = PortSettings { stickiness: Stickiness::None, ..now.clone() };
    settings.is_valid().then_some(PortWrite::Configure(PortSpec {
        settings,
        certificate: None,
        clears_stickiness: false,
    }))
}
