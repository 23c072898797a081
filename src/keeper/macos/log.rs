//! Seatbelt tells nobody but the system's log what it has refused.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};

use crate::keeper::channel::{Channel, KeeperMessage};
use crate::sys::waiting::poll;

const START_PATIENCE: Duration = Duration::from_secs(1);
/// A denial takes a moment to come through.
const DELAY: Duration = Duration::from_millis(150);

pub struct Log(Child);

impl Log {
    /// The run is confined without it too; `why` then lists only what the proxy refused.
    pub fn open(tag: &str) -> Option<Self> {
        // A tag holds no quote.
        let predicate = format!("processID == 0 AND eventMessage ENDSWITH \"{tag}\"");
        let mut command = Command::new("/usr/bin/log");
        command.args(["stream", "--style", "ndjson", "--predicate", &predicate]);
        command.env_clear().stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }

    /// It prints a heading once it listens, and exits if this user may not read the log.
    pub fn wait_until_listening(&self) {
        if let Some(output) = &self.0.stdout {
            let _ =
                poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], Some(START_PATIENCE));
        }
    }

    /// Starts a thread that passes each line to the supervisor.
    pub fn follow(&mut self, channel: Arc<Channel>) {
        let Some(output) = self.0.stdout.take() else { return };
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        let read =
            move || lines.for_each(|line| _ = channel.send(&KeeperMessage::Logged(line), &[]));
        let _ = std::thread::Builder::new().spawn(read);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // The watch reaps every child, after which the id may be another's.
        if matches!(self.0.try_wait(), Ok(None)) {
            std::thread::sleep(DELAY);
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}
