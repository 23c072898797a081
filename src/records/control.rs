//! `$ARI_HOME/runs/ID.sock`: how other commands reach a live run. No sandbox can connect to it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Run, RunError};
use crate::base::paths::by_short_path;
use crate::policy::grant::Grant;

const MAX_LINE: u64 = 16 << 10;
/// The supervisor's loop waits this long for a request.
const SENDER_PATIENCE: Duration = Duration::from_secs(1);
/// The end of a turn may have to copy large files.
const TURN_PATIENCE: Duration = Duration::from_secs(300);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Kill,
    Allow(Grant),
    /// Start a turn, with this label. The keeper answers.
    Mark(Option<String>),
    /// The same, and hold the command still until the connection closes.
    Pause,
}

pub struct Control(UnixListener);

impl Control {
    pub(super) fn listen(path: &Path) -> io::Result<Self> {
        let listener = by_short_path(path, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Serves one waiting client. If that fails, the client is the one to say so.
    ///
    /// A request for a turn is not for `obey`: it comes back with its connection.
    pub fn answer(
        &self,
        obey: impl FnOnce(Request) -> Result<(), String>,
    ) -> Option<(Request, UnixStream)> {
        let served = self.0.accept().and_then(|(client, _)| {
            // On macOS it takes after the listener, and would not wait for the request.
            client.set_nonblocking(false)?;
            client.set_read_timeout(Some(SENDER_PATIENCE))?;
            match read_line(&client)? {
                turn @ (Request::Mark(_) | Request::Pause) => Ok(Some((turn, client))),
                request => write_line(&client, &obey(request)).map(|()| None),
            }
        });
        served.ok().flatten()
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Run {
    pub fn ask(&self, request: &Request) -> Result<(), RunError> {
        if !self.live {
            return Err(RunError::Ended(self.start.run.clone()));
        }
        let exchange = || -> io::Result<Result<(), String>> {
            let supervisor = by_short_path(&self.path.with_extension("sock"), UnixStream::connect)?;
            // First, since macOS takes no option once the other end has answered and closed.
            supervisor.set_read_timeout(Some(ANSWER_PATIENCE))?;
            write_line(&supervisor, request)?;
            if matches!(request, Request::Kill) {
                self.wake(&supervisor);
            }
            read_line(&supervisor)
        };
        exchange()
            .map_err(|source| RunError::Unreachable { run: self.start.run.clone(), source })?
            .map_err(RunError::Refused)
    }
}

impl Run {
    /// Returns once the turn has begun. A pause lasts as long as the connection.
    pub fn start_turn(&self, request: &Request) -> Result<UnixStream, RunError> {
        if !self.live {
            return Err(RunError::Ended(self.start.run.clone()));
        }
        let exchange = || {
            let supervisor = by_short_path(&self.path.with_extension("sock"), UnixStream::connect)?;
            supervisor.set_read_timeout(Some(TURN_PATIENCE))?;
            write_line(&supervisor, request)?;
            #[cfg(target_os = "linux")]
            self.wake(&supervisor);
            let mut line = String::new();
            BufReader::new((&supervisor).take(MAX_LINE)).read_line(&mut line)?;
            Ok((line, supervisor))
        };
        let run = self.start.run.clone();
        match exchange() {
            Ok((line, connection)) if line == "\n" => Ok(connection),
            Ok((line, _)) if line.is_empty() => Err(RunError::Refused(format!(
                "run {run} did not start a turn: it is ending, or an earlier release started it"
            ))),
            Ok((line, _)) => {
                Err(RunError::Refused(format!("cannot start a turn: {}", line.trim())))
            }
            Err(source) => Err(RunError::Unreachable { run, source }),
        }
    }

    /// A supervisor that Ctrl-Z has stopped serves the waiting request. After a turn it stops again.
    #[cfg(target_os = "linux")]
    fn wake(&self, supervisor: &UnixStream) {
        // The record's number may be from another PID namespace.
        if let Ok(peer) =
            nix::sys::socket::getsockopt(supervisor, nix::sys::socket::sockopt::PeerCredentials)
            && let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", peer.pid()))
            && status.contains("\nState:\tT")
        {
            let _ = kill(Pid::from_raw(peer.pid()), Signal::SIGCONT);
        }
    }

    #[cfg(target_os = "macos")]
    fn wake(&self, _: &UnixStream) {
        let _ = kill(Pid::from_raw(self.start.supervisor as i32), Signal::SIGCONT);
    }
}

pub fn write_line(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
}

pub fn read_line<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
