//! Tokens. `$ARI_HOME/tokens.json` holds their hashes, and `$ARI_HOME/token` the operator's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Caller, Scope, random_hex, timestamp};
use crate::audit::{AuditError, Chain};
use crate::base::atomic::Durability;
use crate::base::stamp::Stamp;
use crate::base::state::State;
use crate::base::text::printable;
use crate::base::{atomic, redact};
use crate::config::gateway::{DEFAULT_TENANT, tenant_of_key};
use crate::screen::Trust;

/// Version 2 added scopes, which a reader of version 1 would ignore.
const VERSION: u32 = 2;
const ID_DIGITS: usize = 12;
const MAX_NAME: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot use {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error("{path} is damaged; restore it, or remove it and create the tokens again")]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("{0} was written by a later release of ari-supervise; upgrade to use it")]
    Later(PathBuf),
    #[error("no token has the id `{}`; `ari-supervise token list` shows them", printable(.0))]
    Unknown(String),
    #[error("a tenant or agent has 1 to 256 printable characters, and no colon")]
    Name,
    #[error("the scope {0} is of use only with --trust operator")]
    NeedsOperator(Scope),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    #[serde(flatten)]
    pub caller: Caller,
    sha256: String,
    pub created_at: String,
    pub expires_at: Option<String>,
    pub revoked_at: Option<String>,
    /// The one in `$ARI_HOME/token`, now or earlier.
    pub in_file: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    tokens: Vec<Token>,
}

impl Token {
    fn new(secret: &str, tenant: &str, agent: &str, trust: Trust) -> Self {
        let sha256 = digest(secret);
        Self {
            caller: Caller::new(&sha256[..ID_DIGITS], tenant, agent, trust),
            sha256,
            created_at: timestamp(SystemTime::now()),
            expires_at: None,
            revoked_at: None,
            in_file: false,
        }
    }

    pub fn status(&self) -> &'static str {
        let is_past = |time: &String| *time <= timestamp(SystemTime::now());
        match self {
            Self { revoked_at: Some(_), .. } => "revoked",
            Self { expires_at: Some(time), .. } if is_past(time) => "expired",
            _ => "active",
        }
    }
}

pub fn digest(secret: &str) -> String {
    let mut digits = [0; 64];
    let _ = hex::encode_to_slice(Sha256::digest(secret), &mut digits);
    String::from_utf8_lossy(&digits).into_owned()
}

pub struct Tokens {
    state: State,
    path: PathBuf,
}

impl Tokens {
    pub fn new(state: &State) -> Self {
        Self { state: state.clone(), path: state.root().join("tokens.json") }
    }

    pub fn list(&self) -> Result<Vec<Token>, TokenError> {
        let path = || self.path.clone();
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => bytes.map_err(unusable(&self.path))?,
        };
        let stored: Stored = serde_json::from_slice(&bytes)
            .map_err(|source| TokenError::Damaged { path: path(), source })?;
        if stored.version > VERSION { Err(TokenError::Later(path())) } else { Ok(stored.tokens) }
    }

    /// Whether the token was revoked or has expired since it let a call in.
    pub fn has_ended(&self, id: &str) -> Result<bool, TokenError> {
        let is_ended = |token: &Token| token.caller.token_id == id && token.status() != "active";
        Ok(self.list()?.iter().any(is_ended))
    }

    /// The secret is known only to whoever gets it from here.
    pub fn create(
        &self,
        tenant: &str,
        agent: &str,
        trust: Trust,
        scopes: Vec<Scope>,
        lifetime: Option<Duration>,
    ) -> Result<(String, Token), TokenError> {
        let is_name = |name: &str| {
            (1..=MAX_NAME).contains(&name.chars().count())
                && !name.contains(':')
                && printable(name) == name
        };
        if !is_name(tenant) || !is_name(agent) {
            return Err(TokenError::Name);
        }
        let secret = self.new_secret()?;
        let mut token = Token::new(&secret, tenant, agent, trust);
        let is_useless = |scope: &&Scope| scope.is_for_operators() && !token.caller.is_operator();
        if let Some(scope) = scopes.iter().find(is_useless) {
            return Err(TokenError::NeedsOperator(scope.clone()));
        }
        token.caller.scopes = Some(scopes).filter(|scopes| !scopes.is_empty());
        token.expires_at = lifetime.map(|lifetime| timestamp(SystemTime::now() + lifetime));
        self.record("token_created", &token)?;
        self.change(|tokens| {
            tokens.push(token.clone());
            Ok((secret, token))
        })
    }

    /// Takes effect even if the chain cannot record it.
    pub fn revoke(&self, id: &str) -> Result<Token, TokenError> {
        let token = self.change(|tokens| {
            let is_meant =
                |token: &&mut Token| token.caller.token_id.eq_ignore_ascii_case(id.trim());
            let token = tokens.iter_mut().find(is_meant).ok_or(TokenError::Unknown(id.into()))?;
            token.revoked_at.get_or_insert_with(|| timestamp(SystemTime::now()));
            Ok(token.clone())
        })?;
        self.record("token_revoked", &token).map(|()| token)
    }

    /// Makes the operator's token, unless its file holds a good one. That revokes the last one.
    fn provide_for_operator(&self) -> Result<(), TokenError> {
        let path = self.operators_file();
        self.change(|tokens| {
            let held = self.operators_digest();
            if tokens.iter().any(|token| token.sha256 == held && token.status() == "active") {
                return Ok(());
            }
            let secret = self.new_secret()?;
            let mut token = Token::new(&secret, DEFAULT_TENANT, "operator", Trust::Operator);
            token.in_file = true;
            for earlier in tokens.iter_mut().filter(|earlier| earlier.in_file) {
                earlier.revoked_at.get_or_insert_with(|| token.created_at.clone());
            }
            self.record("token_created", &token)?;
            tokens.push(token);
            replace(&path, &secret).map_err(unusable(&path))
        })
    }

    fn operators_file(&self) -> PathBuf {
        self.state.root().join("token")
    }

    pub fn operators_digest(&self) -> String {
        digest(fs::read_to_string(self.operators_file()).unwrap_or_default().trim())
    }

    fn new_secret(&self) -> Result<String, TokenError> {
        Ok(format!("ari_{}", random_hex::<24>().map_err(unusable(&self.path))?))
    }

    fn record(&self, action: &str, token: &Token) -> Result<(), TokenError> {
        let details = json!({"subject": token.caller, "expiresAt": token.expires_at});
        Ok(Chain::open(&self.state)?.append(&[Caller::command_line().event(action, details)])?)
    }

    fn change<T>(
        &self,
        edit: impl FnOnce(&mut Vec<Token>) -> Result<T, TokenError>,
    ) -> Result<T, TokenError> {
        let lock = File::create(self.path.with_extension("lock"));
        let _lock =
            lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(unusable(&self.path))?;
        let mut tokens = self.list()?;
        let result = edit(&mut tokens)?;
        let text = format!("{:#}", json!(Stored { version: VERSION, tokens }));
        replace(&self.path, &text).map(|()| result).map_err(unusable(&self.path))
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> TokenError {
    move |source| TokenError::Io { path: path.to_owned(), source }
}

/// Durably: a power cut must not bring back a revoked token.
fn replace(path: &Path, line: &str) -> io::Result<()> {
    atomic::write(path, format!("{line}\n").as_bytes(), Durability::PowerCut)
}

type ById = HashMap<String, Token>;

/// The tokens as a server holds them. A change to the file counts from the next request.
pub struct Keyring {
    tokens: Tokens,
    from_variables: Vec<Token>,
    known: Mutex<Option<(Option<Stamp>, ById)>>,
}

impl Keyring {
    pub fn open(state: &State) -> Result<Self, TokenError> {
        let tokens = Tokens::new(state);
        tokens.provide_for_operator()?;
        let key = |name| {
            let key = std::env::var(name).ok()?.trim().to_owned();
            redact::register(&key);
            Some(key).filter(|key| !key.is_empty())
        };
        let ari = key("ARI_API_KEY")
            .map(|key| Token::new(&key, DEFAULT_TENANT, "ari-client", Trust::Operator));
        let ernest = key("API_KEY").map(|key| {
            let tenant = tenant_of_key(&key);
            // The tenant's name is recorded, and one this long is the secret part of the key.
            if tenant.len() >= 16 {
                redact::register(tenant);
            }
            Token::new(&key, tenant, "ernest-client", Trust::Standard)
        });
        let from_variables = ari.into_iter().chain(ernest).collect();
        Ok(Self { tokens, from_variables, known: Mutex::default() })
    }

    /// Who holds the token with this [`digest`].
    pub fn holder(&self, sha256: &str) -> Result<Option<Caller>, TokenError> {
        let stamp = Stamp::of_status_through(&self.tokens.path);
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, by_id) = match &mut *known {
            Some(known) if known.0 == stamp => known,
            stale => {
                let all = self.from_variables.iter().cloned().chain(self.tokens.list()?);
                stale.insert((stamp, all.map(|t| (t.caller.token_id.clone(), t)).collect()))
            }
        };
        // The id is public, so looking it up gives nothing away.
        let token = by_id.get(&sha256[..ID_DIGITS]).filter(|token| token.status() == "active");
        let is_same = |token: &&Token| token.sha256.as_bytes().ct_eq(sha256.as_bytes()).into();
        Ok(token.filter(is_same).map(|token| token.caller.clone()))
    }
}
