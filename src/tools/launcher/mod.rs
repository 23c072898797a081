//! Sandboxed commands for a process that has threads. [`crate::run::Launch`] needs a process
//! of its own, so a fork server, split off before the first thread, makes one for each [`Job`].

mod capacity;
mod capture;
mod server;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::capture::Captured;
use crate::base::denial::Denial;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::keeper::channel::{Channel, Limit};
use crate::policy::models::Origin;
use crate::policy::network::Network;
use crate::screen::Trust;

/// In memory at once. Further jobs that have ended wait with theirs on the disk.
const MAX_LONG_OUTPUTS: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum LauncherError {
    #[error("the kill switch went on while the command waited for its turn")]
    KillSwitch,
    #[error("cannot start a sandbox")]
    Io(#[from] io::Error),
    /// The command never started.
    #[error("{0}")]
    Refused(String),
    #[error("the sandbox's supervisor was killed, which ended the command")]
    Lost,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<String>,
    /// Default: as for `run`. A file's path must be absolute.
    pub profile: Option<String>,
    /// Absolute.
    pub workspace: PathBuf,
    /// Whatever the profile says of the workspace.
    pub read_only: bool,
    /// Where the command starts, relative to the workspace. Refused if it leads outside.
    pub folder: PathBuf,
    pub timeout: Option<Duration>,
    pub max_tokens: Option<u64>,
    /// These three add to the profile's.
    pub network: Network,
    pub environment: BTreeMap<String, String>,
    pub upstreams: BTreeMap<String, Origin>,
    /// Passed, screened and recorded as `--prompt-file` is.
    pub prompt: Option<(String, Trust)>,
    /// Sent on stdin as it is, unless the prompt goes there.
    pub input: Vec<u8>,
    /// How many bytes of stdout, and of stderr, are kept.
    pub max_output: u64,
    /// Whom it runs for, as its events say.
    pub origin: serde_json::Value,
}

/// From the run's report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    pub run: RunId,
    /// As `run` would exit.
    pub exit_code: u8,
    pub limits_hit: Vec<Limit>,
    pub denials: Vec<Denial>,
    /// Why the supervisor failed, if it did.
    pub error: Option<String>,
    /// What the model routes counted, and the hosts reached, as in `--report`.
    pub network: serde_json::Value,
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// One of the two passed `max_output`.
    pub truncated: bool,
    /// To be kept as long as a long output is.
    pub room: Option<OwnedSemaphorePermit>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// Comes with the job's link, then its stdin, stdout and stderr.
    Launch,
    Reload,
}

/// When the last clone is dropped or this process dies, every job ends.
#[derive(Clone)]
pub struct Launcher {
    channel: Arc<Channel>,
    capacity: usize,
    turns: Arc<Semaphore>,
    long_outputs: Arc<Semaphore>,
    state: State,
    kill_switch: Arc<super::KillSwitch>,
}

impl Launcher {
    /// Forks, so no other thread may be running. Open descriptors stay open in the fork server.
    pub fn start(state: &State) -> Result<Self, LauncherError> {
        crate::run::require_openat2().map_err(|it| LauncherError::Refused(it.to_string()))?;
        #[cfg(target_os = "linux")]
        crate::run::platform::cgroup::claim();
        let (ours, theirs) = Channel::pair().map_err(io::Error::from)?;
        if crate::sys::process::plain_fork().map_err(io::Error::from)?.is_none() {
            drop(ours);
            server::serve(theirs, state)
        }
        crate::sys::wipe::on_free(false);
        let capacity = capacity::jobs();
        Ok(Self {
            capacity,
            channel: Arc::new(ours),
            turns: Arc::new(Semaphore::new(capacity)),
            long_outputs: Arc::new(Semaphore::new(MAX_LONG_OUTPUTS)),
            state: state.clone(),
            kill_switch: Arc::new(super::KillSwitch::new(state)),
        })
    }

    /// Makes later jobs use config.toml as it is now.
    pub fn reload(&self) -> io::Result<()> {
        self.channel.send(&Order::Reload, &[])
    }

    /// Returns only if the fork server dies.
    pub async fn lost(&self) -> io::Result<()> {
        // It never sends anything. The socket must stay blocking, so the runtime cannot watch it.
        let channel = self.channel.clone();
        let (gone, seen) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || gone.send(channel.receive::<Order>().is_ok()))?;
        seen.await.map(drop).map_err(io::Error::other)
    }

    pub fn running(&self) -> usize {
        self.capacity - self.turns.available_permits()
    }

    /// Runs `job` to its end. Dropping the future ends it: SIGTERM, the grace, then SIGKILL.
    pub async fn run(&self, mut job: Job) -> Result<Finished, LauncherError> {
        let turn = self.turns.acquire().await;
        if self.kill_switch.is_on() {
            return Err(LauncherError::KillSwitch);
        }
        let (link, their_link) = std::os::unix::net::UnixStream::pair()?;
        let (their_input, input) = io::pipe()?;
        let ((stdout, their_stdout), (stderr, their_stderr)) = (io::pipe()?, io::pipe()?);
        let theirs: [OwnedFd; 4] =
            [their_link.into(), their_input.into(), their_stdout.into(), their_stderr.into()];
        self.channel.send(&Order::Launch, &theirs.each_ref().map(AsFd::as_fd))?;
        drop(theirs);

        link.set_nonblocking(true)?;
        let mut link = UnixStream::from_std(link)?;
        let bytes = std::mem::take(&mut job.input);
        let converse = async {
            link.write_all((serde_json::to_string(&job)? + "\n").as_bytes()).await?;
            let mut answer = Vec::new();
            while !answer.ends_with(b"\n") && link.read_buf(&mut answer).await? > 0 {}
            Ok::<_, io::Error>(answer)
        };
        let feed = async {
            // The command need not read it.
            let _ = pipe::Sender::from_owned_fd(input.into())?.write_all(&bytes).await;
            Ok(())
        };
        let capture = |stream: io::PipeReader| async {
            let stream = pipe::Receiver::from_owned_fd(stream.into())?;
            Captured::read(stream, job.max_output, self.state.root()).await
        };
        let (answer, (), stdout, stderr) =
            tokio::try_join!(converse, feed, capture(stdout), capture(stderr))?;
        drop(turn);
        let ending: Result<Ending, String> =
            serde_json::from_slice(&answer).map_err(|_| LauncherError::Lost)?;
        let ending = ending.map_err(LauncherError::Refused)?;
        let room = match stdout.is_long() || stderr.is_long() {
            true => self.long_outputs.clone().acquire_owned().await.ok(),
            false => None,
        };
        let truncated = stdout.truncated || stderr.truncated;
        let (stdout, stderr) = (stdout.into_bytes()?, stderr.into_bytes()?);
        Ok(Finished { ending, stdout, stderr, truncated, room })
    }
}
