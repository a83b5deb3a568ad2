//! The environment variables of the Go CCM and of linodego.

use std::{collections::BTreeMap, path::Path, time::Duration};

use reqwest::{Certificate, Url};

use super::{Mistakes, values};
use crate::{
    linode::{Connection, Token},
    roots,
};

const DEFAULT_TOKEN_FILE: &str = "/var/run/secrets/linode/api-token";

/// This process's variables, or those of a pod. It may hold a token, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl<Name: Into<String>, Value: Into<String>> FromIterator<(Name, Value)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |raw: std::ffi::OsString| raw.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// Empty means unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// `token` takes the place of the one in the environment.
    pub fn connection(&self, token: Option<Token>, m: &mut Mistakes) -> Option<Connection> {
        let token = token.or_else(|| {
            let fallback = self.token_variable().map(|(name, value)| (name, value.into()));
            Token::load(self.token_file().into(), fallback).map_err(|error| m.add(error)).ok()
        });
        let base_url = self.base_url(m);
        let name = "LINODE_REQUEST_TIMEOUT_SECONDS";
        let seconds = m.check(name, self.get(name).map_or(Ok(15), |text| values::number(text, 1..=3600)));
        let roots = match (self.get("LINODE_CA"), self.get("SSL_CERT_DIR")) {
            (Some(file), _) => Some(m.check("LINODE_CA", roots_in_file(file))?),
            (None, Some(directories)) => {
                Some(roots::of_system_and(directories).iter().flat_map(|der| Certificate::from_der(der)).collect())
            }
            (None, None) => None,
        };
        Some(Connection { base_url: base_url?, token: token?, timeout: Duration::from_secs(seconds?.into()), roots })
    }

    pub fn token_file(&self) -> &Path {
        Path::new(self.get("LINODE_API_TOKEN_FILE").unwrap_or(DEFAULT_TOKEN_FILE))
    }

    /// The name and value of the variable that holds the token.
    pub fn token_variable(&self) -> Option<(&'static str, &str)> {
        ["LINODE_API_TOKEN", "LINODE_TOKEN"].into_iter().find_map(|name| Some((name, self.get(name)?)))
    }

    /// Whether a token is set for this program in particular, which `LINODE_TOKEN` is not.
    pub fn names_our_token(&self) -> bool {
        let is_named = ["LINODE_API_TOKEN", "LINODE_API_TOKEN_FILE"].iter().any(|name| self.get(name).is_some());
        is_named || self.token_file().exists()
    }

    /// The scheme, host and port that a token would be sent to.
    pub fn api_origin(&self) -> Result<String, Mistakes> {
        let mut mistakes = Mistakes::default();
        let base_url = self.base_url(&mut mistakes);
        mistakes.or(base_url.and_then(|url| Some(url.rsplit_once('/')?.0.into())))
    }

    fn base_url(&self, m: &mut Mistakes) -> Option<String> {
        let version = m.check("LINODE_API_VERSION", version(self.get("LINODE_API_VERSION").unwrap_or("v4")));
        let url = self.get("LINODE_URL").unwrap_or("https://api.linode.com");
        m.check("LINODE_URL", base_url(url, &version.unwrap_or_default()))
    }
}

fn version(text: &str) -> Result<String, String> {
    let lower = text.to_lowercase();
    let valid =
        lower.strip_prefix('v').is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()));
    valid.then_some(lower).ok_or_else(|| format!("{text:?} is not an API version such as v4 or v4beta"))
}

/// The Go CCM's reading: the path is dropped, but a version in it wins.
fn base_url(text: &str, default_version: &str) -> Result<String, String> {
    // The value is not quoted, since it may hold a password.
    let url = (Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")))
        .ok_or("needs a scheme and a host, like https://api.linode.com/v4")?;
    let in_path = url.path().rsplit('/').find_map(|segment| version(segment).ok());
    Ok(format!("{}/{}", url.origin().ascii_serialization(), in_path.as_deref().unwrap_or(default_version)))
}

fn roots_in_file(path: &str) -> Result<Vec<Certificate>, String> {
    let pem = std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    (Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty()))
        .ok_or_else(|| format!("{path:?} holds no PEM certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_is_read_as_the_go_ccm_reads_it() {
        for (given, wanted) in [
            ("https://api.example.com", Some("https://api.example.com/v4")),
            ("https://api.example.com/v4beta/", Some("https://api.example.com/v4beta")),
            ("http://user:secret@api.example.com:8080/proxy", Some("http://api.example.com:8080/v4")),
            ("api.example.com", None),
            ("api.example.com:443", None),
        ] {
            assert_eq!(base_url(given, "v4").ok().as_deref(), wanted, "{given}");
        }
    }
}
