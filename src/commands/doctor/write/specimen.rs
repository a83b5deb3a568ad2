//! What `doctor --write` makes: the NodeBalancer that the controller would make for a new Service, leading nowhere.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{Check, Error};
use crate::{
    commands::{dry_run::DryRun, installation::Name, note},
    load_balancers::kubernetes::certificate,
    load_balancers::{
        commands as load_balancers,
        model::{
            Backend, Certificate, Filter, Mode, NewBalancer, NewFirewall, PortKey, PortSpec, SecretError, Service,
            ServicePort,
        },
        rules::Write,
    },
};

pub const PORT: PortKey = PortKey { number: 80, udp: false };
pub const TLS_PORT: PortKey = PortKey { number: 443, udp: false };
/// What the rules are labelled with.
pub const SERVICE_NAME: &str = "doctor";
/// The discard port. Should a firewall fail, a client still reaches nothing.
const BACKEND_PORT: u16 = 9;

pub struct Specimen {
    /// Has [`PORT`], with `spec` and `backend`.
    pub balancer: NewBalancer,
    pub spec: PortSpec,
    pub backend: Backend,
    /// The first guards the NodeBalancer, until the second is swapped in.
    pub firewalls: [NewFirewall; 2],
    pub certificate: Option<Arc<Certificate>>,
}

/// Rules of the usual shape that let nobody in: the port is not open, and the sources are for documentation only.
pub fn shut_filter(number: u16) -> Filter {
    let sources = [format!("192.0.2.{number}/32"), format!("2001:db8:{number}::/48")];
    let sources = sources.map(|source| source.parse().expect("the number is below 256"));
    Filter::new(Mode::Allow, [PortKey { number, udp: false }].into(), sources.into())
}

impl Specimen {
    /// The inner error says why the controller would make none.
    pub async fn plan(run: &DryRun, secret: Option<&Name>) -> Result<Result<Self, String>, Error> {
        let certificate = match secret {
            Some(name) => Some(read_certificate(&run.kube, name).await?),
            None => None,
        };
        let digits = format!("{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
        let service = Service {
            name: SERVICE_NAME.into(),
            uid: digits.clone(),
            wants_balancer: true,
            ports: vec![ServicePort { key: PORT, sctp: false, node_port: Some(BACKEND_PORT) }],
            ..Service::default()
        };
        let plan = load_balancers::plan_for(run, &service).await?;
        let specimen = plan.writes().find_map(|write| match write {
            Write::Create(new, _) => Self::like(new, &digits, certificate.clone()),
            _ => None,
        });
        Ok(specimen.ok_or_else(|| Vec::from_iter(plan.problems.iter().map(|it| it.message.as_str())).join("; ")))
    }

    fn like(planned: &NewBalancer, digits: &str, certificate: Option<Arc<Certificate>>) -> Option<Self> {
        let (_, spec, backends) = planned.ports.first()?;
        let backend = backends.first()?.clone();
        let firewall = |letter| NewFirewall {
            label: format!("ccm-doctor-{letter}-{digits}"),
            tags: planned.tags.clone(),
            filter: shut_filter(1),
        };
        let balancer = NewBalancer {
            label: format!("ccm-doctor-{digits}"),
            // Not the default, so that a field which Linode ignores shows.
            throttle: 1,
            ports: vec![(PORT, spec.clone(), vec![backend.clone()])],
            ..planned.clone()
        };
        Some(Self { balancer, spec: spec.clone(), backend, firewalls: ['a', 'b'].map(firewall), certificate })
    }

    pub fn allows(&self, check: Check) -> bool {
        check != Check::Certificate || self.certificate.is_some()
    }

    /// One more backend on the same Node, so that a cluster of one will do.
    pub fn other_backend(&self, offset: u16) -> Backend {
        Backend { port: BACKEND_PORT + offset, label: format!("doctor-{offset}").into(), ..self.backend.clone() }
    }

    pub fn announce(&self) {
        let NewBalancer { label, kind, region, .. } = &self.balancer;
        let [first, second] = self.firewalls.each_ref().map(|firewall| &firewall.label);
        note(format_args!(
            "this makes the {kind} NodeBalancer {label} in {region}, and the firewalls {first} and {second}, which let \
             nobody in. It changes them and deletes them. The NodeBalancer is billed, for at least an hour"
        ));
        if self.certificate.is_some() {
            note("it sends the Secret's certificate and private key to that NodeBalancer");
        }
    }
}

async fn read_certificate(kube: &kube::Client, name: &Name) -> Result<Arc<Certificate>, Error> {
    match certificate(kube, &name.namespace, &name.name).await {
        Ok(certificate) => Ok(Arc::new(certificate)),
        Err(SecretError::Unavailable(why) | SecretError::Invalid(why)) => Err(Error::Secret(name.clone(), why)),
    }
}
