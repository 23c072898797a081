//! The head in a form to keep elsewhere. It exposes what the head cannot: a chain rewritten by
//! someone who holds the key, or a state folder put back to an earlier day.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hmac::Mac;
use serde::{Deserialize, Serialize};

use super::head::{self, Key};
use super::verify::Mark;
use super::{AuditError, Event, Log, store};
use crate::screen::Trust;

const FORMAT: u32 = 1;
/// The action of an event whose details are a checkpoint of all before it.
const SIGNED: &str = "audit_signed";

/// Checks a chain's signatures. In lowercase hex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(String);

impl PublicKey {
    fn of(key: &Key) -> Self {
        Self(hex::encode(signing_key(key).verifying_key()))
    }
}

/// The key itself, or a file that holds it or a checkpoint.
impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |text: &str| {
            let digits = text.trim().to_ascii_lowercase();
            hex::decode(&digits).is_ok_and(|bytes| bytes.len() == 32).then_some(Self(digits))
        };
        let in_file = || {
            let held = store::read_text(text.as_ref()).ok()?;
            let field = || plain(held.parse::<serde_json::Value>().ok()?["publicKey"].as_str()?);
            plain(&held).or_else(field)
        };
        plain(text).or_else(in_file).ok_or_else(|| {
            "give the 64 hex digits that `audit key` prints, or a file that holds them".to_owned()
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Signed with Ed25519, so that it can be checked without the host's secret.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    format: u32,
    events: u64,
    hash: String,
    timestamp: String,
    public_key: String,
    signature: String,
}

impl Log {
    /// Vouches only for a chain that verifies.
    pub fn checkpoint(&self) -> Result<Checkpoint, AuditError> {
        let scanned = self.scan(self.start, None)?;
        let key = match (&scanned.fault, &self.seal) {
            (Some(fault), _) => return Err(self.broken(fault.clone())),
            (None, Some(Ok(seal))) if scanned.events > 0 => seal.key.as_ref(),
            _ => None,
        };
        let key = key.ok_or(AuditError::Empty)?;
        self.sync()?;
        Ok(Checkpoint::new(key, scanned.events, scanned.hash()))
    }

    /// `None` without a head, and before the first event.
    pub fn public_key(&self) -> Option<PublicKey> {
        self.seal.as_ref()?.as_ref().ok()?.key.as_ref().map(PublicKey::of)
    }

    /// The checkpoint that the last event holds, if it holds a good one.
    pub(super) fn last_signature(&self) -> Result<Option<Checkpoint>, AuditError> {
        let mut reader = self.read_from(self.total()?.saturating_sub(1));
        Ok(reader.next_event()?.and_then(|event| Checkpoint::in_line(event.line)))
    }
}

impl Checkpoint {
    pub(super) fn new(key: &Key, events: u64, hash: String) -> Self {
        let mut checkpoint = Self {
            format: FORMAT,
            events,
            hash,
            timestamp: super::line::timestamp(SystemTime::now()),
            public_key: PublicKey::of(key).0,
            signature: String::new(),
        };
        let signature = signing_key(key).sign(checkpoint.message().as_bytes());
        checkpoint.signature = hex::encode(signature.to_bytes());
        checkpoint
    }

    /// Not redacted: a key and a signature would pass for secrets.
    pub(super) fn event(&self) -> Event {
        let (action, actor) = (SIGNED.to_owned(), "supervisor".to_owned());
        Event { action, actor, trust: Trust::System, details: serde_json::json!(self) }
    }

    pub(super) fn in_line(line: &[u8]) -> Option<Self> {
        let fields = super::Fields::parse(line).ok().filter(|fields| fields.action == SIGNED)?;
        let checkpoint: Self = serde_json::from_str(fields.details_text()).ok()?;
        // No signature covers the event itself, so it may say nothing more.
        let is_exact = serde_json::to_string(&checkpoint).ok()? == fields.details_text();
        let is_in_place = checkpoint.hash == fields.previous_hash;
        checkpoint.check_signature().filter(|()| is_exact && is_in_place).map(|()| checkpoint)
    }

    pub(super) fn timestamp(&self) -> &str {
        &self.timestamp
    }

    pub fn load(path: &Path) -> Result<Self, AuditError> {
        let checkpoint: Self =
            store::read_json(path, "one checkpoint from `audit checkpoint`", FORMAT)?;
        checkpoint.check_signature().ok_or_else(|| AuditError::BadCheckpoint(path.to_owned()))?;
        Ok(checkpoint)
    }

    fn message(&self) -> String {
        let Self { format, events, hash, timestamp, .. } = self;
        format!("ari-supervise checkpoint {format}\n{events}\n{hash}\n{timestamp}\n")
    }

    fn check_signature(&self) -> Option<()> {
        let key = VerifyingKey::try_from(&*hex::decode(&self.public_key).ok()?).ok()?;
        let signature = Signature::from_slice(&hex::decode(&self.signature).ok()?).ok()?;
        key.verify_strict(self.message().as_bytes(), &signature).ok()
    }

    pub(super) fn key(&self) -> PublicKey {
        PublicKey(self.public_key.to_ascii_lowercase())
    }

    pub fn is_before(&self, log: &Log) -> bool {
        self.mark().events < log.start()
    }

    pub(super) fn mark(&self) -> Mark<'_> {
        Mark { events: self.events, hash: &self.hash, seen_by: "checkpoint" }
    }
}

fn signing_key(key: &Key) -> SigningKey {
    SigningKey::from_bytes(&head::mac(key, b"checkpoint key").finalize().into_bytes().into())
}
