//! The API's JSON, and its conversion to [`crate::model`].
//!
//! Unknown keys and enum values are ignored. Absent, `null` and `""` are alike for every address. Any other
//! text that is no address fails the object that holds it.

mod account;
mod instance;
pub mod interfaces;
mod networks;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

pub use account::{BOOT_ACTIONS, Event, Profile};
pub use instance::Instance;
pub use interfaces::{Config, InterfaceList, from_configs};
use ipnet::IpNet;
pub use networks::{Ips, Vlan, VpcIp, VpcRow, from_vpcs};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::model::address::parse_host;

const QUOTED_BYTES: usize = 64;

pub struct Page<T> {
    pub rows: Vec<T>,
    pub odd: Vec<OddRow>,
    pub pages: u32,
}

/// A row, or a part of one, that cannot be decoded.
#[derive(Debug)]
pub struct OddRow {
    /// Its ID and label, as far as they can be told.
    pub name: String,
    pub error: String,
    pub text: String,
}

impl OddRow {
    fn new(text: &str, error: &serde_json::Error) -> Self {
        let row: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let fields =
            ["id", "label", "linode_id"].into_iter().filter_map(|key| Some(format!("{key} {}", row.get(key)?)));
        Self { name: Vec::from_iter(fields).join(", "), error: error.to_string(), text: text.into() }
    }
}

impl<T: DeserializeOwned> Page<T> {
    pub fn decode(body: &[u8], skip_odd_rows: bool) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            data: Vec<&'a RawValue>,
            pages: u32,
        }
        let Envelope { data, pages } = serde_json::from_slice(body)?;
        let mut page = Self { rows: Vec::with_capacity(data.len()), odd: Vec::new(), pages };
        for text in data.into_iter().map(RawValue::get) {
            match serde_json::from_str(text) {
                Ok(row) => page.rows.push(row),
                Err(error) if skip_odd_rows => page.odd.push(OddRow::new(text, &error)),
                Err(error) => return Err(error),
            }
        }
        Ok(page)
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct ErrorEntry {
    pub reason: String,
    /// Such as `configs[0].nodes[1].address`.
    pub field: Option<String>,
}

impl std::fmt::Display for ErrorEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.field.as_deref() {
            None | Some("") => f.write_str(&self.reason),
            Some(field) => write!(f, "{field}: {}", self.reason),
        }
    }
}

/// The entries of Linode's error envelope. Any other body has none.
pub fn error_entries(body: &[u8]) -> Vec<ErrorEntry> {
    #[derive(Deserialize)]
    struct Envelope {
        errors: Vec<ErrorEntry>,
    }
    serde_json::from_slice::<Envelope>(body).map_or_else(|_| Vec::new(), |envelope| envelope.errors)
}

/// An address field, with or without a prefix.
#[derive(Clone, Copy, Default)]
pub struct Host(pub Option<IpNet>);

impl Host {
    pub fn ip(self) -> Option<IpAddr> {
        self.0.map(|host| host.addr())
    }
}

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
        match parse_host(&text) {
            // Read as "none", it would take a working address off a Node.
            None if !text.trim().is_empty() => {
                let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
                Err(serde::de::Error::custom(format!("{start:?} is not an IP address")))
            }
            host => Ok(Self(host)),
        }
    }
}
