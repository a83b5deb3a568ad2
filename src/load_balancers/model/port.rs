//! One port of a NodeBalancer, which Linode calls a config, and its backends.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, SocketAddr},
    num::{NonZeroU64, ParseIntError},
    str::FromStr,
    sync::Arc,
};

use secrecy::SecretString;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::{Tally, TallyAge};

/// TCP and UDP can share a number, and `tcp`, `http` and `https` cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, DeserializeFromStr, SerializeDisplay)]
pub struct PortKey {
    pub number: u16,
    pub udp: bool,
}

impl fmt::Display for PortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, if self.udp { "UDP" } else { "TCP" })
    }
}

impl FromStr for PortKey {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (number, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
        Ok(Self { number: number.parse()?, udp: protocol == "UDP" })
    }
}

// In each of these, `Other` is a value that Linode has added since. It is read, and never sent.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
    Https,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum ProxyProtocol {
    None,
    V1,
    V2,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Algorithm {
    Roundrobin,
    Leastconn,
    Source,
    RingHash,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Stickiness {
    None,
    Table,
    HttpCookie,
    Session,
    SourceIp,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    None,
    Connection,
    Http,
    HttpBody,
    Other,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Http, Self::Https];

    pub fn proxy_protocols(self) -> &'static [ProxyProtocol] {
        if self == Self::Tcp { &ProxyProtocol::ALL } else { &[ProxyProtocol::None] }
    }

    pub fn algorithms(self) -> &'static [Algorithm] {
        match self {
            Self::Udp => &[Algorithm::Roundrobin, Algorithm::Leastconn, Algorithm::RingHash],
            _ => &[Algorithm::Roundrobin, Algorithm::Leastconn, Algorithm::Source],
        }
    }

    /// Any will do for `tcp`, since none is sent.
    pub fn stickinesses(self) -> &'static [Stickiness] {
        match self {
            Self::Tcp => &Stickiness::ALL,
            Self::Udp => &[Stickiness::None, Stickiness::Session, Stickiness::SourceIp],
            _ => &[Stickiness::None, Stickiness::Table, Stickiness::HttpCookie],
        }
    }
}

impl ProxyProtocol {
    pub const ALL: [Self; 3] = [Self::None, Self::V1, Self::V2];
}

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::Roundrobin, Self::Leastconn, Self::Source, Self::RingHash];
}

impl Stickiness {
    pub const ALL: [Self; 5] = [Self::None, Self::Table, Self::HttpCookie, Self::Session, Self::SourceIp];
}

impl Check {
    pub const ALL: [Self; 4] = [Self::None, Self::Connection, Self::Http, Self::HttpBody];

    pub fn has_path(self) -> bool {
        matches!(self, Self::Http | Self::HttpBody)
    }
}

/// Linode reports every field, whether or not it applies, and keeps old values in those that do not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortSettings {
    pub protocol: Protocol,
    pub proxy_protocol: ProxyProtocol,
    pub algorithm: Algorithm,
    pub stickiness: Stickiness,
    pub check: Check,
    pub check_interval: u16,
    pub check_timeout: u16,
    pub check_attempts: u16,
    pub check_passive: bool,
    pub check_path: String,
    pub check_body: String,
    pub udp_check_port: u16,
}

impl PortSettings {
    /// What a port has when no annotation bears on it.
    pub fn standard(udp: bool) -> Self {
        Self {
            protocol: if udp { Protocol::Udp } else { Protocol::Tcp },
            proxy_protocol: ProxyProtocol::None,
            algorithm: Algorithm::Roundrobin,
            stickiness: if udp { Stickiness::Session } else { Stickiness::Table },
            check: if udp { Check::None } else { Check::Connection },
            check_interval: 5,
            check_timeout: 3,
            check_attempts: 2,
            check_passive: !udp,
            check_path: "/".into(),
            check_body: String::new(),
            udp_check_port: 80,
        }
    }

    /// The fields that have an effect, by Linode's names. Two ports behave alike when these are equal.
    pub fn in_effect(&self) -> Vec<(&'static str, String)> {
        let mut fields = Vec::new();
        let mut add = |name, value: &dyn fmt::Display, applies: bool| {
            if applies {
                fields.push((name, value.to_string()));
            }
        };
        let udp = self.protocol == Protocol::Udp;
        let checks = self.check != Check::None;
        add("protocol", &self.protocol, true);
        add("proxy_protocol", &self.proxy_protocol, self.protocol == Protocol::Tcp);
        add("algorithm", &self.algorithm, true);
        add("stickiness", &self.stickiness, self.protocol != Protocol::Tcp);
        add("check", &self.check, true);
        add("check_interval", &self.check_interval, checks);
        add("check_timeout", &self.check_timeout, checks);
        add("check_attempts", &self.check_attempts, checks);
        add("check_path", &self.check_path, self.check.has_path());
        add("check_body", &self.check_body, self.check == Check::HttpBody);
        add("check_passive", &self.check_passive, !udp);
        add("udp_check_port", &self.udp_check_port, udp);
        fields
    }

    /// Whether Linode accepts these together.
    pub fn is_valid(&self) -> bool {
        Protocol::ALL.contains(&self.protocol)
            && self.protocol.proxy_protocols().contains(&self.proxy_protocol)
            && self.protocol.algorithms().contains(&self.algorithm)
            && self.protocol.stickinesses().contains(&self.stickiness)
            && Check::ALL.contains(&self.check)
            && self.check_timeout < self.check_interval
            && !(self.check.has_path() && self.check_path.is_empty())
            && !(self.check == Check::HttpBody && self.check_body.is_empty())
    }

    /// Whether the backends get something other than what the client sent.
    pub fn alters_traffic(&self) -> bool {
        self.protocol == Protocol::Https
            || (self.protocol == Protocol::Tcp && self.proxy_protocol != ProxyProtocol::None)
    }
}

impl fmt::Display for PortSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.in_effect().into_iter().map(|(name, value)| format!("{name}={}", value.escape_debug()));
        f.write_str(&Vec::from_iter(fields).join(" "))
    }
}

/// A chain with the key that fits it.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub chain: String,
    pub key: SecretString,
    /// SHA-1 of the first certificate in lower-case hex, which is all that Linode tells of the one that it has.
    pub fingerprint: String,
    pub is_rsa: bool,
}

/// Why a TLS Secret gives no certificate. The text names the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretError {
    /// It could not be fetched, and may well be valid.
    Unavailable(String),
    Invalid(String),
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

impl Eq for Certificate {}

/// What is sent for a port. An `https` port without a certificate keeps the one that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortSpec {
    pub settings: PortSettings,
    pub certificate: Option<Arc<Certificate>>,
    /// `stickiness: none` is sent although the port is `tcp`, where Linode may refuse or ignore that field.
    pub clears_stickiness: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backend {
    /// Unknown for one that came with a whole list, until the list is read back.
    pub id: Option<NonZeroU64>,
    pub ip: IpAddr,
    pub port: u16,
    pub label: Arc<str>,
    /// It accepts traffic at [`Self::WEIGHT`].
    pub standard: bool,
    pub health: Health,
}

/// What Linode's checks last said of a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Up,
    Down,
    Unknown,
}

impl Backend {
    pub const WEIGHT: u8 = 100;

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.ip, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub id: u64,
    pub settings: PortSettings,
    /// In the form of [`Certificate::fingerprint`]. Empty without a certificate.
    pub fingerprint: String,
    /// A hash of the chain that it is known to have. The fingerprint would not show a change past the first entry.
    pub chain: Option<u64>,
    pub backends: Vec<Backend>,
    /// False while `backends` has only those that we have added, and the list has yet to be read.
    pub has_all_backends: bool,
    /// Linode has refused a whole list of backends, perhaps for one of them or for a lock.
    pub refuses_rebuild: bool,
    pub tally: Tally,
}

impl Config {
    /// A port without backends.
    pub fn new(id: u64, settings: PortSettings) -> Self {
        Self {
            id,
            settings,
            fingerprint: String::new(),
            chain: None,
            backends: Vec::new(),
            has_all_backends: true,
            refuses_rebuild: false,
            tally: Tally::default(),
        }
    }

    pub fn has_all_backend_ids(&self) -> bool {
        self.has_all_backends && self.backends.iter().all(|backend| backend.id.is_some())
    }

    /// Takes in a new reading of the port, and keeps what that does not tell.
    pub fn set_settings(&mut self, read: Self) {
        if self.fingerprint != read.fingerprint {
            self.chain = None;
        }
        self.id = read.id;
        self.settings = read.settings;
        self.fingerprint = read.fingerprint;
        self.tally = read.tally.read_after(self.tally);
    }

    /// Takes in a new reading of its backends.
    pub fn set_backends(&mut self, backends: Vec<Backend>) {
        // A whole list that does not read back as it was sent would be sent again for ever.
        let was_sent_whole = self.backends.iter().any(|backend| backend.id.is_none());
        let outline = |list: &[Backend]| BTreeSet::from_iter(list.iter().map(|it| (it.address(), it.standard)));
        self.refuses_rebuild = was_sent_whole && outline(&self.backends) != outline(&backends);
        // Unlike the port's count, these tell a failed check from one that has yet to run.
        if !backends.is_empty() && backends.iter().all(|backend| backend.health == Health::Down) {
            self.tally = Tally { up: 0, down: backends.len().try_into().unwrap_or(u32::MAX), age: TallyAge::Settled };
        }
        self.backends = backends;
        self.has_all_backends = true;
    }
}
