//! Calls that wait for a person. Each listens on `$ARI_HOME/approvals/ID.sock`, which no sandbox
//! can reach. The arguments stay in the memory of the process that will use them, so an approval
//! cannot cover other arguments, be used twice, or outlive its call.
//!
//! The waiting side speaks first, with its [`Pending`]. The other may answer with a [`Decision`],
//! and hears `true` once that is in the chain.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::Caller;
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::tools::Tier;
use crate::records::control::by_short_path;

/// How long a client that says nothing keeps others from the same call.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
const CALL_PATIENCE: Duration = Duration::from_secs(5);
/// A younger socket that refuses connections may be about to listen.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    #[error("cannot use the approvals in {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "no call is waiting as `{}`: it was decided, lapsed or was withdrawn; \
         `ari-supervise approvals` lists the others", printable(.0)
    )]
    Unknown(String),
    #[error("a caller cannot decide its own call; use another operator's token, or the command")]
    OwnCall,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub id: String,
    pub tool: String,
    pub tier: Tier,
    /// Exactly what will be used, unredacted.
    pub arguments: Value,
    pub caller: Caller,
    pub requested_at: String,
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub approved: bool,
    pub by: Caller,
    pub reason: Option<String>,
}

pub struct Approvals {
    folder: PathBuf,
}

/// Dropping this withdraws the call.
pub(super) struct Waiting {
    listener: UnixListener,
    path: PathBuf,
}

pub(super) struct Peer(BufReader<UnixStream>);

impl Approvals {
    pub fn new(state: &State) -> Self {
        Self { folder: state.root().join("approvals") }
    }

    /// What waits in any process, oldest first.
    pub async fn list(&self) -> Result<Vec<Pending>, ApprovalError> {
        let mut waiting = Vec::new();
        for path in self.sockets()? {
            match visit(&path).await {
                Ok((pending, _)) => waiting.push(pending),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => sweep(&path),
                // It was decided just now, or its process is suspended.
                Err(_) => {}
            }
        }
        waiting.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(waiting)
    }

    /// How many wait. Their arguments, which may fill megabytes, are not read.
    pub fn count(&self) -> Result<usize, ApprovalError> {
        Ok(self.sockets()?.iter().filter(|path| connect(path).is_ok()).count())
    }

    fn sockets(&self) -> Result<Vec<PathBuf>, ApprovalError> {
        match fs::read_dir(&self.folder) {
            Ok(entries) => Ok(entries.flatten().map(|entry| entry.path()).collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(source) => Err(self.failed(source)),
        }
    }

    /// Returns once the decision is in the chain.
    pub async fn decide(&self, id: &str, decision: &Decision) -> Result<Pending, ApprovalError> {
        let unknown = || ApprovalError::Unknown(id.to_owned());
        let name = hex::decode(id.trim()).map(hex::encode).map_err(|_| unknown())?;
        let (pending, mut call) = visit(&self.socket(&name)).await.map_err(|_| unknown())?;
        if pending.caller.is_same_party(&decision.by) {
            return Err(ApprovalError::OwnCall);
        }
        call.send(decision).await.map_err(|_| unknown())?;
        call.receive::<bool>().await.map(|_| pending).map_err(|_| unknown())
    }

    pub(super) fn post(&self, id: &str) -> Result<Waiting, ApprovalError> {
        let path = self.socket(id);
        crate::base::state::make_private_folder(&self.folder)
            .and_then(|()| by_short_path(&path, UnixListener::bind))
            .map(|listener| Waiting { listener, path })
            .map_err(|source| self.failed(source))
    }

    pub(super) fn failed(&self, source: io::Error) -> ApprovalError {
        ApprovalError::Io { path: self.folder.clone(), source }
    }

    fn socket(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.sock"))
    }
}

fn connect(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    by_short_path(path, std::os::unix::net::UnixStream::connect)
}

async fn visit(path: &Path) -> io::Result<(Pending, Peer)> {
    let stream = connect(path)?;
    stream.set_nonblocking(true)?;
    let mut call = Peer(BufReader::new(UnixStream::from_std(stream)?));
    Ok((timeout(CALL_PATIENCE, call.receive()).await??, call))
}

/// Removes what a killed process left.
fn sweep(path: &Path) {
    let age = path.metadata().and_then(|metadata| metadata.modified()).map(|time| time.elapsed());
    if matches!(age, Ok(Ok(age)) if age > ABANDONED_AFTER) {
        let _ = fs::remove_file(path);
    }
}

impl Waiting {
    /// Shows `pending` to each client until one decides.
    pub async fn decision(self, pending: &Pending) -> io::Result<(Decision, Peer)> {
        loop {
            let mut client = Peer(BufReader::new(self.listener.accept().await?.0));
            let exchange = async {
                client.send(pending).await?;
                client.receive().await
            };
            if let Ok(Ok(decision)) = timeout(CLIENT_PATIENCE, exchange).await {
                return Ok((decision, client));
            }
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Peer {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}
