//! How the simulated Linode API fails.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;

use crate::support::{Fault, Linode, linode::Request};

pub struct Weather<'a> {
    linode: &'a Linode,
    random: Rng,
    injected: Arc<Mutex<BTreeMap<&'static str, usize>>>,
}

impl<'a> Weather<'a> {
    pub fn new(linode: &'a Linode, random: Rng) -> Self {
        linode.configure(|settings| {
            settings.latency = Duration::from_millis(30);
            // At the documented limits, each new leader would spend minutes verifying interfaces.
            settings.paged_limit *= 10;
            settings.single_limit *= 10;
        });
        Self { linode, random, injected: Arc::default() }
    }

    pub fn storm(&mut self) {
        let mut random = self.random.fork();
        self.inject(move |request| match random.u8(..100) {
            0..10 => Some(("5xx", Fault::status(500, "Please try again"))),
            10..20 => Some(("5xx", Fault::html(502))),
            20 => Some(("429", Fault::throttled(1))),
            21..23 => Some(("hung", Fault::hang())),
            23..26 => Some(("cut off", Fault::CutOff)),
            26..28 => Some(("404 from a proxy", Fault::html(404))),
            // Writes are few, and a short run should lose some of their replies too.
            28..50 if request.is_write() => Some(("lost on the way back", Fault::ReplyLost)),
            _ => None,
        });
    }

    pub fn outage(&self) {
        self.inject(|_| Some(("in the outage", Fault::html(503))));
    }

    pub fn clear(&self) {
        self.linode.heal();
    }

    pub fn summary(&self) -> String {
        let injected = self.injected.lock().expect("no holder panics").clone();
        let counts: Vec<_> = injected.iter().map(|(name, count)| format!("{count} {name}")).collect();
        format!("{} requests: {}", self.linode.count(|_| true), counts.join(", "))
    }

    fn inject(&self, mut next: impl FnMut(&Request) -> Option<(&'static str, Fault)> + Send + 'static) {
        let injected = self.injected.clone();
        self.linode.fail(move |request| {
            let (name, fault) = next(request)?;
            *injected.lock().expect("no holder panics").entry(name).or_default() += 1;
            Some(fault)
        });
    }
}
