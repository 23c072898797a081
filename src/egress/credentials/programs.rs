//! The user's own programs that hold credentials: git's helpers, ssh, gpg, gh. They run unconfined,
//! so they start in the state folder, and are never looked for where the command can write.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use crate::base::files::Files;
use crate::base::paths::{is_within, parent};
use crate::egress::lock;
use crate::policy::environment::SEARCH_PATHS;

/// Time enough to touch a security key, or to unlock a password manager.
pub const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: usize = 64 << 10;

/// These would lead a program to the workspace's repository, or to the terminal that the agent holds.
const WITHHELD: [&str; 7] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_CONFIG", "GIT_PROTOCOL", "GPG_TTY", "PWD"];

/// No prompts, and no call home.
const QUIET: [(&str, &str); 6] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GH_TELEMETRY", "false"),
    ("GLAB_CHECK_UPDATE", "false"),
    ("GLAB_SEND_TELEMETRY", "false"),
];

#[derive(Clone, Default)]
pub struct Programs {
    pub folder: PathBuf,
    /// Every clone shares the list, which grows with the run's grants.
    writable: Arc<Mutex<Vec<PathBuf>>>,
}

impl Programs {
    pub fn new(files: &Files) -> Self {
        let writable = files.write.iter().chain([&files.workspace]).cloned().collect();
        Self { folder: files.state.clone(), writable: Arc::new(Mutex::new(writable)) }
    }

    /// Call before the command can write there.
    pub fn distrust(&self, path: &Path) {
        lock(&self.writable).push(path.to_owned());
    }

    /// What tools that run inside are told too.
    pub fn quiet_settings() -> impl Iterator<Item = (String, String)> {
        QUIET[2..].iter().map(|(name, value)| ((*name).into(), (*value).into()))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("GIT_CEILING_DIRECTORIES", parent(&self.folder));
        command.envs(self.search_paths()).envs(QUIET).stdin(Stdio::null());
        WITHHELD.iter().for_each(|name| _ = command.env_remove(name));
        command
    }

    /// A command line from git's settings, which a shell reads. Further arguments stay as they are.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", &format!("{line} \"$@\""), "sh"]);
        command
    }

    /// Where programs and their libraries are looked for, without the folders that the run can write.
    pub fn search_paths(&self) -> Vec<(&'static str, OsString)> {
        let path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let set = SEARCH_PATHS.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        set.chain([("PATH", path)]).map(|(name, all)| (name, self.safe_part(&all))).collect()
    }

    fn safe_part(&self, all: &OsStr) -> OsString {
        let writable = lock(&self.writable);
        let is_safe = |folder: &PathBuf| folder.is_absolute() && !is_within(folder, &writable);
        let real = std::env::split_paths(all).filter(is_safe).flat_map(|it| it.canonicalize());
        std::env::join_paths(real.filter(is_safe)).unwrap_or_default()
    }
}

/// Dropping this ends the program and all that it started.
pub struct Running(Child);

pub struct Pipes {
    pub input: Sender,
    pub output: Receiver,
    pub errors: Receiver,
}

impl Running {
    pub fn start(mut command: Command) -> io::Result<(Self, Pipes)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut running = Self(command.process_group(0).spawn()?);
        let Child { stdin, stdout, stderr, .. } = &mut running.0;
        let own = |pipe: Option<OwnedFd>| pipe.ok_or(io::ErrorKind::BrokenPipe);
        let pipes = Pipes {
            input: Sender::from_owned_fd(own(stdin.take().map(Into::into))?)?,
            output: Receiver::from_owned_fd(own(stdout.take().map(Into::into))?)?,
            errors: Receiver::from_owned_fd(own(stderr.take().map(Into::into))?)?,
        };
        Ok((running, pipes))
    }

    /// Does `work` and waits for the program. Gives its status and its error output, whose end is not
    /// awaited: an agent that it started may hold that pipe for good.
    pub async fn finish(
        mut self,
        mut errors: Receiver,
        work: impl Future<Output = io::Result<()>>,
    ) -> io::Result<(ExitStatus, Vec<u8>)> {
        let mut said = Vec::new();
        let listen = async {
            while errors.read_buf(&mut said).await.is_ok_and(|count| count > 0) {
                said.truncate(MAX_ERROR_BYTES);
            }
            std::future::pending().await
        };
        let wait = async {
            work.await?;
            loop {
                let status = self.0.try_wait()?;
                // Also after the end, so that its last words are read.
                sleep(Duration::from_millis(1)).await;
                if let Some(status) = status {
                    return io::Result::Ok(status);
                }
            }
        };
        let status = tokio::select! { biased; never = listen => never, status = wait => status };
        Ok((status?, said))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}

/// Runs `command` to its end, with `bytes` as its input.
pub async fn output(command: Command, bytes: &[u8]) -> io::Result<Output> {
    let (running, Pipes { mut input, mut output, errors }) = Running::start(command)?;
    let mut stdout = Vec::new();
    let work = async {
        // A program that reads none of it says why by its status.
        let write = async move { _ = input.write_all(bytes).await };
        tokio::join!(write, output.read_to_end(&mut stdout)).1.map(drop)
    };
    let (status, stderr) = timeout(PATIENCE, running.finish(errors, work)).await??;
    Ok(Output { status, stdout, stderr })
}
