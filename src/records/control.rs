//! `$ARI_HOME/runs/ID.sock`: how other commands reach a live run. No sandbox can connect to it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Run, RunError};
use crate::base::paths::by_short_path;
use crate::policy::grant::Grant;

const MAX_LINE: u64 = 16 << 10;
/// The supervisor's loop waits this long for a request.
const SENDER_PATIENCE: Duration = Duration::from_secs(1);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Kill,
    Allow(Grant),
}

pub struct Control(UnixListener);

impl Control {
    pub(super) fn listen(path: &Path) -> io::Result<Self> {
        let listener = by_short_path(path, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Serves one waiting client. If that fails, the client is the one to say so.
    pub fn answer(&self, obey: impl FnOnce(Request) -> Result<(), String>) {
        let _ = self.0.accept().and_then(|(client, _)| {
            // On macOS it takes after the listener, and would not wait for the request.
            client.set_nonblocking(false)?;
            client.set_read_timeout(Some(SENDER_PATIENCE))?;
            write_line(&client, &obey(read_line(&client)?))
        });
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
            read_line(&supervisor)
        };
        exchange()
            .map_err(|source| RunError::Unreachable { run: self.start.run.clone(), source })?
            .map_err(RunError::Refused)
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
