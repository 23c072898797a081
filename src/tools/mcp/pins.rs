//! The tool definitions that are accepted for one server, in `$ARI_HOME/mcp/`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::state::{State, StateError};

const VERSION: u32 = 1;
/// Thousands of tools. A server that invents names must not fill the disk.
const MAX_BYTES: usize = 16 << 20;
/// A server may describe a tool differently to clients of different protocol versions.
const KEPT_PER_TOOL: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error("cannot keep the pinned tools in {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error("{path} is damaged; remove it to accept the server's tools as they are now")]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("{0} was written by a later release of ari-supervise")]
    Later(PathBuf),
    #[error("the server's tools would take more than 16 MiB in {0}; offer fewer with --tool")]
    TooMany(PathBuf),
}

/// By the tool's name, oldest first.
pub type Accepted = BTreeMap<String, Vec<Value>>;

#[derive(Deserialize, Serialize)]
struct Page {
    version: u32,
    #[serde(default)]
    tools: Accepted,
}

pub struct Pins {
    path: PathBuf,
}

impl Pins {
    /// `server` is its name, or else its workspace and command, or its URL.
    pub fn open(state: &State, server: &OsStr) -> Result<Self, StateError> {
        let digest = Sha256::digest(server.as_bytes());
        Ok(Self { path: state.folder("mcp")?.join(hex::encode(&digest[..16]) + ".json") })
    }

    pub fn read(&self) -> Result<Accepted, PinError> {
        let path = self.path.clone();
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Accepted::new()),
            text => text.map_err(|source| self.failed(source))?,
        };
        match serde_json::from_slice(&text) {
            Ok(Page { version: VERSION, tools }) => Ok(tools),
            Ok(_) => Err(PinError::Later(path)),
            Err(source) => Err(PinError::Damaged { path, source }),
        }
    }

    pub fn accept(&self, definitions: &[Value]) -> Result<(), PinError> {
        let failed = |source| self.failed(source);
        let lock = File::create(self.path.with_extension("lock")).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut tools = self.read()?;
        for definition in definitions {
            let kept = tools.entry(name_of(definition).to_owned()).or_default();
            kept.retain(|earlier| earlier != definition);
            kept.push(definition.clone());
            kept.drain(..kept.len().saturating_sub(KEPT_PER_TOOL));
        }
        let text = serde_json::to_vec(&Page { version: VERSION, tools });
        let text = text.map_err(io::Error::from).map_err(failed)?;
        if text.len() > MAX_BYTES {
            return Err(PinError::TooMany(self.path.clone()));
        }
        atomic::write(&self.path, &text, Durability::OldOrNew).map_err(failed)
    }

    fn failed(&self, source: io::Error) -> PinError {
        PinError::Io { path: self.path.clone(), source }
    }
}

pub fn name_of(definition: &Value) -> &str {
    definition["name"].as_str().unwrap_or_default()
}
