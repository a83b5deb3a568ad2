//! The API token, from a file that may rotate or from the environment.

use std::{io, path::PathBuf, time::Duration};

use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{Error, Scope, TokenState};

const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const FILE_SETTING: &str = "LINODE_API_TOKEN_FILE";
const MAX_BYTES: u64 = 4096;
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("no Linode API token: set LINODE_API_TOKEN, or put it in the file {0:?} (LINODE_API_TOKEN_FILE)")]
    Missing(PathBuf),
    #[error(
        "no Linode API token: LINODE_API_TOKEN_FILE names no file. If it holds the token itself, use LINODE_API_TOKEN"
    )]
    NoPath,
    #[error("LINODE_API_TOKEN_FILE: cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0}: a token is one line of at most {MAX_BYTES} ASCII characters without spaces; check how it was pasted")]
    Malformed(&'static str),
    #[error("{0}: the token is in quotes, which would be sent as part of it. Store it without them")]
    Quoted(&'static str),
}

pub struct Token {
    /// The setting that gave it.
    pub source: &'static str,
    file: Option<PathBuf>,
    value: SecretString,
    checked: Instant,
    /// What an earlier token could see says nothing about this one.
    pub(super) generation: u32,
    pub(super) state: TokenState,
    pub(super) missing_scopes: Vec<Scope>,
}

impl Token {
    /// `source` names the setting in an error.
    pub fn fixed(text: &str, source: &'static str) -> Result<Self, TokenError> {
        clean(text, source)?.map(|value| Self::new(value, source, None)).ok_or(TokenError::Malformed(source))
    }

    /// The file wins, also when it appears later.
    pub fn load(file: PathBuf, fallback: Option<(&'static str, String)>) -> Result<Self, TokenError> {
        match (read(&file)?, fallback) {
            (Some(value), _) => Ok(Self::new(value, FILE_SETTING, Some(file))),
            (None, Some((source, text))) => Ok(Self { file: Some(file), ..Self::fixed(&text, source)? }),
            // A value without a directory is not quoted, since it may be the token.
            (None, None) if file.parent() == Some("".as_ref()) => Err(TokenError::NoPath),
            (None, None) => Err(TokenError::Missing(file)),
        }
    }

    fn new(value: SecretString, source: &'static str, file: Option<PathBuf>) -> Self {
        let now = Instant::now();
        Self {
            source,
            file,
            value,
            checked: now,
            generation: 0,
            state: TokenState::Unknown,
            missing_scopes: Vec::new(),
        }
    }

    pub(super) fn reload_if_due(&mut self) {
        if self.checked.elapsed() >= FILE_CHECK_INTERVAL {
            self.reload();
        }
    }

    /// A file that is missing or half written leaves the present token in use.
    fn reload(&mut self) {
        self.checked = Instant::now();
        match self.file.as_deref().map(read) {
            Some(Ok(Some(value))) if value.expose_secret() != self.value.expose_secret() => {
                tracing::info!("the token file changed; using the new token");
                *self = Self { generation: self.generation + 1, ..Self::new(value, FILE_SETTING, self.file.take()) };
            }
            Some(Err(error)) => tracing::debug!(%error, "keeping the present token"),
            _ => {}
        }
    }

    pub(super) fn bearer(&self) -> Bearer {
        Bearer { value: self.value.clone(), generation: self.generation }
    }

    /// Takes in how a request ended that needed `scope`.
    pub(super) fn learn(&mut self, bearer: &Bearer, scope: Option<Scope>, error: Option<&Error>) {
        if bearer.generation != self.generation {
            return;
        }
        match error {
            Some(Error::BadToken) => self.state = TokenState::Rejected,
            Some(Error::MissingScope(Scope::Linodes)) => self.state = TokenState::MissingScope,
            Some(&Error::MissingScope(scope @ (Scope::Ips | Scope::Events)))
                if !self.missing_scopes.contains(&scope) =>
            {
                tracing::warn!("the token lacks the scope {scope}; all works, but more slowly and with more requests");
                self.missing_scopes.push(scope);
            }
            // Another path's success says nothing about the one scope that we cannot do without.
            None if scope == Some(Scope::Linodes) || self.state != TokenState::MissingScope => {
                self.state = TokenState::Valid;
            }
            _ => {}
        }
        if matches!(error, Some(Error::BadToken | Error::MissingScope(_))) {
            self.reload();
        }
    }
}

/// The token that one request carries.
pub(super) struct Bearer {
    value: SecretString,
    generation: u32,
}

impl Bearer {
    pub fn header(&self) -> HeaderValue {
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.value.expose_secret()))
            .expect("a token holds only visible ASCII");
        header.set_sensitive(true);
        header
    }

    /// Makes a server's text fit to be shown. A proxy may echo the request's headers.
    pub fn scrub(&self, text: &str) -> String {
        text.replace(self.value.expose_secret(), "[token]").chars().take(300).collect()
    }
}

fn read(file: &std::path::Path) -> Result<Option<SecretString>, TokenError> {
    match std::fs::File::open(file).and_then(|file| io::read_to_string(io::Read::take(file, MAX_BYTES + 1))) {
        Ok(text) => clean(&text, FILE_SETTING),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(TokenError::Unreadable(file.into(), error)),
    }
}

fn clean(text: &str, source: &'static str) -> Result<Option<SecretString>, TokenError> {
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.starts_with(QUOTES) || token.ends_with(QUOTES) {
        return Err(TokenError::Quoted(source));
    }
    if text.len() as u64 > MAX_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(TokenError::Malformed(source));
    }
    Ok((!token.is_empty()).then(|| token.into()))
}
