//! Whatever waits for a person listens on `$ARI_HOME/approvals/ID.sock`, which no sandbox can
//! reach. What it waits with stays in the memory of the process that will use it, so an approval
//! cannot cover something else, be used twice, or outlive its call.
//!
//! The waiting side speaks first, with a line of JSON. The other may answer with one, and hears
//! back once that is in the chain.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::{Answer, Asked, Outcome, Reply};
use crate::base::paths::by_short_path;
use crate::base::state::{State, make_private_folder};
use crate::base::text::printable;

/// How long a client that says nothing keeps others from the same socket.
pub const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
const CALL_PATIENCE: Duration = Duration::from_secs(5);
/// A younger socket that refuses connections may be about to listen.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the approvals in {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "nothing is waiting as `{}`: it was decided, lapsed or was withdrawn; \
         `ari-supervise approvals` lists the others", printable(.0)
    )]
    Unknown(String),
    #[error("a caller cannot decide its own call; use another operator's token, or the command")]
    OwnCall,
    #[error("`{0}` is not on offer here; `ari-supervise approvals` lists the answers that are")]
    NotOffered(Answer),
    #[error("{}", printable(.0))]
    Failed(String),
}

pub struct Store {
    folder: PathBuf,
}

/// Dropping this withdraws what waits.
pub struct Posted {
    /// Does not block.
    pub listener: UnixListener,
    path: PathBuf,
}

pub struct Peer(BufReader<tokio::net::UnixStream>);

impl Store {
    pub fn new(state: &State) -> Self {
        Self { folder: state.root().join("approvals") }
    }

    /// All of this type that waits, in any process.
    pub async fn list<T: DeserializeOwned + Send + 'static>(&self) -> Result<Vec<T>, StoreError> {
        self.list_within(CALL_PATIENCE).await
    }

    /// The same, without what takes longer than `patience` to answer.
    pub async fn list_within<T: DeserializeOwned + Send + 'static>(
        &self,
        patience: Duration,
    ) -> Result<Vec<T>, StoreError> {
        // A run serves its callers one by one and waits for each to hang up, so all are read at once.
        let mut readers = Vec::new();
        for path in self.sockets()? {
            match Peer::call(&path) {
                Ok(mut peer) => readers.push(tokio::spawn(async move {
                    timeout(patience, peer.receive()).await.ok()?.ok()
                })),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => sweep(&path),
                Err(_) => {}
            }
        }
        let mut waiting = Vec::new();
        for reader in readers {
            // Else it is of another type, was decided just now, or its process is suspended.
            waiting.extend(reader.await.ok().flatten());
        }
        Ok(waiting)
    }

    /// Oldest first.
    pub async fn questions(&self) -> Result<Vec<Asked>, StoreError> {
        let mut questions: Vec<Asked> = self.list().await?;
        questions.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(questions)
    }

    /// Returns once the answer is in force and in the chain. `None` is the narrowest yes on offer.
    pub async fn answer(
        &self,
        id: &str,
        answer: Option<Answer>,
        by: &str,
        reason: Option<String>,
    ) -> Result<(Asked, Answer), StoreError> {
        let unknown = |_| StoreError::Unknown(id.to_owned());
        let (asked, mut run) = self.visit::<Asked>(id).await?;
        let offered = &asked.question.answers;
        let answer = answer.or(offered.first().copied()).unwrap_or(Answer::No);
        if !offered.contains(&answer) {
            return Err(StoreError::NotOffered(answer));
        }
        run.send(&Reply { answer, by: by.into(), reason }).await.map_err(unknown)?;
        match run.receive().await.map_err(unknown)? {
            Outcome::Failed { error, .. } => Err(StoreError::Failed(error)),
            _ => Ok((asked, answer)),
        }
    }

    /// How many wait. What they wait with, which may fill megabytes, is not read.
    pub fn count(&self) -> Result<usize, StoreError> {
        Ok(self.sockets()?.iter().filter(|path| connect(path).is_ok()).count())
    }

    pub async fn visit<T: DeserializeOwned>(&self, id: &str) -> Result<(T, Peer), StoreError> {
        let unknown = || StoreError::Unknown(id.to_owned());
        let name = hex::decode(id.trim()).map(hex::encode).map_err(|_| unknown())?;
        visit(&self.socket(&name)).await.map_err(|_| unknown())
    }

    pub fn new_id(&self) -> Result<String, StoreError> {
        let mut bytes = [0; 6];
        getrandom::fill(&mut bytes).map_err(|error| self.failed(io::Error::other(error)))?;
        Ok(hex::encode(bytes))
    }

    pub fn post(&self, id: &str) -> Result<Posted, StoreError> {
        let path = self.socket(id);
        make_private_folder(&self.folder)
            .and_then(|()| by_short_path(&path, UnixListener::bind))
            .map(|listener| Posted { listener, path })
            .and_then(|posted| posted.listener.set_nonblocking(true).map(|()| posted))
            .map_err(|source| self.failed(source))
    }

    pub fn failed(&self, source: io::Error) -> StoreError {
        StoreError::Io { path: self.folder.clone(), source }
    }

    fn sockets(&self) -> Result<Vec<PathBuf>, StoreError> {
        match fs::read_dir(&self.folder) {
            Ok(entries) => Ok(entries.flatten().map(|entry| entry.path()).collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(source) => Err(self.failed(source)),
        }
    }

    fn socket(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.sock"))
    }
}

/// Never waits, which it would for good once the queue of a suspended process is full.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::empty(), None)?;
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(true)?;
    by_short_path(path, |path| Ok(socket::connect(stream.as_raw_fd(), &UnixAddr::new(&path)?)?))?;
    Ok(stream)
}

async fn visit<T: DeserializeOwned>(path: &Path) -> io::Result<(T, Peer)> {
    let mut call = Peer::call(path)?;
    Ok((timeout(CALL_PATIENCE, call.receive()).await??, call))
}

/// Removes what a killed process left.
fn sweep(path: &Path) {
    let age = path.metadata().and_then(|metadata| metadata.modified()).map(|time| time.elapsed());
    if matches!(age, Ok(Ok(age)) if age > ABANDONED_AFTER) {
        let _ = fs::remove_file(path);
    }
}

impl Posted {
    /// Shows `pending` to each client until one decides.
    pub async fn decision<T: DeserializeOwned>(
        self,
        pending: &impl Serialize,
    ) -> io::Result<(T, Peer)> {
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        loop {
            let mut client = Peer(BufReader::new(listener.accept().await?.0));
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

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Peer {
    fn call(path: &Path) -> io::Result<Self> {
        Ok(Self(BufReader::new(tokio::net::UnixStream::from_std(connect(path)?)?)))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}
