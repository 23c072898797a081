//! Which model providers a run may call, and how much it may spend.

pub mod spend;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::network::{HostError, Target};
use super::wiring::TokenFields;

/// The `[models]` table.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    /// Each gets a route if its key is found.
    pub providers: Vec<String>,
    /// Each gets a route, with or without a key.
    pub upstreams: BTreeMap<String, Origin>,
    /// Refuse a call whose tool results hold an injection, rather than only record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_injections: Option<bool>,
    /// Also carry calls that reach the account's other files and caches, or start batches, tuning
    /// and background work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account_access: Option<bool>,
    /// Keys that the wrapped tool has stored, by provider. The vault takes one when it finds no
    /// other; `Egress::placeholder` gives what the tool should see instead.
    #[serde(skip)]
    pub stored_keys: BTreeMap<String, SecretString>,
    /// The providers whose stored key is sent as a bearer token.
    #[serde(skip)]
    pub stored_as_tokens: BTreeSet<String>,
    /// The providers whose stored key is a subscription's token, each with the tool's variable for it.
    #[serde(skip)]
    pub subscribed: BTreeMap<String, String>,
    /// Providers that only the wrapped tool's settings define.
    #[serde(skip)]
    pub stored_providers: BTreeSet<String>,
    #[serde(skip)]
    pub logins: Vec<KeptLogin>,
}

/// A subscription's login that stays outside. Its tokens are read from the file when they are needed.
#[derive(Clone, Debug)]
pub struct KeptLogin {
    /// Free of links.
    pub file: PathBuf,
    pub fields: TokenFields,
    pub placeholder: String,
    /// The fields by which a renewal names the tool.
    pub client: BTreeMap<String, String>,
}

impl Models {
    pub fn extend(&mut self, later: Self) {
        self.providers.extend(later.providers);
        self.upstreams.extend(later.upstreams);
        self.block_injections = later.block_injections.or(self.block_injections);
        self.account_access = later.account_access.or(self.account_access);
        self.stored_keys.extend(later.stored_keys);
        self.stored_as_tokens.extend(later.stored_as_tokens);
        self.stored_providers.extend(later.stored_providers);
    }

    pub fn add_upstream(&mut self, upstream: Upstream) {
        self.upstreams.insert(upstream.provider, upstream.origin);
    }
}

/// None of these repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("write an upstream as PROVIDER=URL, such as openai=http://localhost:11434")]
    NoProvider,
    #[error("an upstream is a URL that starts with http:// or https://")]
    NotHttp,
    #[error("an upstream's URL takes no user name, password or query; the key is given apart")]
    Credentials,
    #[error(transparent)]
    Host(#[from] HostError),
}

/// A model server's URL, with or without its version.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Origin {
    pub tls: bool,
    pub target: Target,
    /// As the `Host` header gives it.
    pub authority: String,
    /// Empty, or a path with no slash at its end.
    pub path: String,
}

impl FromStr for Origin {
    type Err = UpstreamError;

    fn from_str(text: &str) -> Result<Self, UpstreamError> {
        let url: Uri = text.trim().parse().map_err(|_| UpstreamError::NotHttp)?;
        let (tls, authority) = match (url.scheme_str(), url.authority()) {
            (Some("https"), Some(authority)) => (true, authority.as_str()),
            (Some("http"), Some(authority)) => (false, authority.as_str()),
            _ => return Err(UpstreamError::NotHttp),
        };
        if authority.contains('@') || url.query().is_some() {
            return Err(UpstreamError::Credentials);
        }
        Ok(Self {
            tls,
            target: Target::parse(authority, if tls { 443 } else { 80 })?,
            authority: authority.to_ascii_lowercase(),
            path: url.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.path)
    }
}

impl TryFrom<String> for Origin {
    type Error = UpstreamError;

    fn try_from(text: String) -> Result<Self, UpstreamError> {
        text.parse()
    }
}

impl From<Origin> for String {
    fn from(origin: Origin) -> Self {
        origin.to_string()
    }
}

/// `PROVIDER=URL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub provider: String,
    pub origin: Origin,
}

impl FromStr for Upstream {
    type Err = UpstreamError;

    fn from_str(text: &str) -> Result<Self, UpstreamError> {
        let (provider, url) = text.split_once('=').ok_or(UpstreamError::NoProvider)?;
        Ok(Self { provider: provider.trim().to_ascii_lowercase(), origin: url.parse()? })
    }
}
