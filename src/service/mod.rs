//! The gateway as a service of systemd or launchd, from the files in `systemd/` and `launchd/`.

mod launchd;
pub mod notify;
mod systemd;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use launchd::Launchd;
use serde::Serialize;
pub use systemd::Systemd;

use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::text::printable;

/// In the comment at the top of each shipped file. A file without it is someone else's.
const OWN_MARK: &str = "`ari-supervise service install";

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("a service file cannot hold {0}: it must be UTF-8 without control characters")]
    NotText(String),
    #[error("systemd runs no program whose path holds a quote or a backslash; move {0}")]
    ProgramPath(String),
    #[error(
        "the system service cannot see {0}: home and temporary folders are closed to it; put the \
         program in /usr/local/bin, and a workspace in a place such as /srv"
    )]
    OutOfSight(String),
    #[error("there is no home folder to keep the service's file in; set HOME")]
    NoHome,
    #[error("{0} is not a file that `service install` wrote; move it away first")]
    Foreign(PathBuf),
    #[error("cannot change {path}")]
    File { path: PathBuf, source: io::Error },
    #[error("cannot run `{program}`; without it, start `ari-supervise serve` yourself")]
    Spawn { program: String, source: io::Error },
    #[error("`{command}` failed: {said}")]
    Failed { command: String, said: String },
    #[error("{cause}\n{remedy}")]
    Advised { cause: Box<Self>, remedy: String },
}

impl ServiceError {
    fn advise(self, remedy: impl Into<String>) -> Self {
        match self {
            Self::Failed { .. } => Self::Advised { cause: Box::new(self), remedy: remedy.into() },
            other => other,
        }
    }
}

/// What a service file gets besides its shipped text.
pub struct Setup {
    program: String,
    port: Option<u16>,
    workspace: Option<String>,
    /// For a user's service, so that it finds the same state and tools as their shell.
    variables: Vec<(&'static str, String)>,
}

impl Setup {
    /// Both paths are absolute.
    pub fn new(
        program: &Path,
        port: Option<u16>,
        workspace: Option<&Path>,
    ) -> Result<Self, ServiceError> {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let mut variables = Vec::new();
        if let Some(state) = set("ARI_HOME") {
            let path = PathBuf::from(state);
            let state = std::path::absolute(&path);
            variables.push(("ARI_HOME", text(state.map_err(cannot_change(&path))?)?));
        }
        if let Some(search_path) = set("PATH") {
            // A relative entry would find programs in the workspace.
            let folders = std::env::split_paths(&search_path).filter(|it| it.is_absolute());
            variables.push(("PATH", folders.map(text).collect::<Result<Vec<_>, _>>()?.join(":")));
        }
        let (program, workspace) = (text(program)?, workspace.map(text).transpose()?);
        Ok(Self { program, port, workspace, variables })
    }

    fn arguments(&self) -> impl Iterator<Item = String> {
        let port = self.port.map(|port| format!("--port={port}"));
        let workspace = self.workspace.as_ref().map(|folder| format!("--workspace={folder}"));
        ["serve".to_owned()].into_iter().chain(port).chain(workspace)
    }
}

/// Neither format can hold every byte: a unit is read by lines, and XML has no control characters.
fn text(word: impl AsRef<OsStr>) -> Result<String, ServiceError> {
    let is_unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text = word.as_ref().to_str().filter(|text| !text.contains(is_unfit));
    text.map(str::to_owned).ok_or_else(|| ServiceError::NotText(printable(word)))
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub installed: bool,
    pub running: bool,
    /// In the manager's own words.
    pub state: String,
    pub pid: Option<u32>,
    pub file: Option<String>,
    /// A command that shows the log.
    pub log: String,
}

pub trait Manager {
    /// The text of the service's file.
    fn definition(&self, setup: &Setup) -> Result<String, ServiceError>;
    /// Starts the service now and from now on. One that runs already is restarted.
    fn install(&self, setup: &Setup) -> Result<(), ServiceError>;
    /// Leaves the state folder and the workspace.
    fn uninstall(&self) -> Result<(), ServiceError>;
    fn status(&self) -> Result<Status, ServiceError>;
}

fn home() -> Result<PathBuf, ServiceError> {
    std::env::home_dir().filter(|home| home.is_absolute()).ok_or(ServiceError::NoHome)
}

fn cannot_change(path: &Path) -> impl Fn(io::Error) -> ServiceError {
    move |source| ServiceError::File { path: path.to_owned(), source }
}

/// Whether our file is there. Any other file is an error.
fn has_own_file(path: &Path) -> Result<bool, ServiceError> {
    match fs::read(path) {
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains(OWN_MARK) => Ok(true),
        Ok(_) => Err(ServiceError::Foreign(path.to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(cannot_change(path)(error)),
    }
}

/// By rename, so that the manager never reads half a file.
fn write_file(path: &Path, content: &str) -> Result<(), ServiceError> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        // launchd refuses a file that others can write.
        .and_then(|()| atomic::write_with_mode(path, content, 0o644, Durability::OldOrNew))
        .map_err(cannot_change(path))
}

/// Runs one of the manager's programs, and returns what it printed.
fn call(program: &str, arguments: &[&str]) -> Result<String, ServiceError> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output =
        output.map_err(|source| ServiceError::Spawn { program: program.into(), source })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    Err(ServiceError::Failed {
        command: format!("{program} {}", arguments.join(" ")),
        said: if said.is_empty() { output.status.to_string() } else { said },
    })
}

/// The value in the first line of the form `name=value` or `name = value`.
fn field<'a>(listing: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = listing.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// `shipped`, with `lines` in place of the line that starts with `start`.
fn replace_line(shipped: &str, start: &str, lines: &[String]) -> String {
    let replaced =
        |line: &str| if line.starts_with(start) { lines.join("\n") } else { line.into() };
    shipped.lines().map(|line| replaced(line) + "\n").collect()
}
