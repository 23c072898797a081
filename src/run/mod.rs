//! The supervisor's side of a run: the one launch path.

mod activity;
mod dialog;
mod grants;
mod hints;
mod invocation;
mod keyboard;
mod launch;
mod launchers;
pub mod logins;
mod offers;
mod offline;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
pub mod platform;
pub mod prompt;
mod questions;
mod recovery;
mod references;
pub mod report;
pub mod risks;
mod screen_modes;
pub mod seatbelt;
mod servers;
mod shell;
mod start_event;
mod supervise;
pub mod terminal;

use std::io;
use std::path::PathBuf;

pub use launch::{Launch, Settings};
pub use recovery::finish_killed_runs;

use crate::audit::AuditError;
use crate::base::state::StateError;
use crate::egress::EgressError;
use crate::policy::PolicyError;
use crate::protect::SurveyError;
use crate::records::RunError;
use crate::sandbox::ApplyError;
use crate::screen::{RuleError, TooLarge};
use crate::undo::JournalError;

/// The supervisor refused the run, or failed itself.
pub const REFUSED: u8 = 125;
pub const TIMED_OUT: u8 = 124;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "a run has changed or made the profile {}; see the change and accept it with \
         `ari-supervise trust {}`",
        .0.display(),
        crate::base::text::shell_word(.0)
    )]
    UnseenProfile(std::path::PathBuf),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Plan(#[from] platform::PlanError),
    #[error(transparent)]
    Name(#[from] crate::sandbox::macos::rule::Unquotable),
    #[error(transparent)]
    Step(#[from] ApplyError),
    #[error("the run cannot be put on the record")]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error(transparent)]
    Credential(#[from] crate::egress::credentials::CredentialError),
    #[error(transparent)]
    Login(#[from] logins::LoginError),
    #[error(transparent)]
    Survey(#[from] SurveyError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Record(#[from] RunError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Rules(#[from] RuleError),
    #[error("cannot screen the prompt file")]
    PromptSize(#[from] TooLarge),
    #[error("cannot read the prompt file {path}")]
    Prompt { path: PathBuf, source: io::Error },
    #[error(
        "the prompt file reads as a prompt injection (risk {0}); `ari-supervise scan` shows where, \
         and a higher --trust lets more through"
    )]
    PromptBlocked(f64),
    #[error("an argument holds {{prompt_file}}, but there is no --prompt-file")]
    NoPrompt,
    #[error("a standard stream is a folder, which would lead out of the sandbox; redirect a file")]
    FolderAsStream,
    #[error(
        "a standard stream is a network or datagram socket, which the command could aim at any \
         address; put a pipe in between, as with `| cat`"
    )]
    SocketAsStream,
    #[error(
        "the system call openat2 is refused here, and no sandbox can be built without it: this is \
         inside another sandbox, or in a systemd unit with RestrictSUIDSGID or DynamicUser; run \
         outside that sandbox, or set both to `no`"
    )]
    NoOpenat2,
    #[error(
        "{path} belongs to user {owner}, and root has no special rights in the sandbox, so the \
         command cannot change it; run as that user (in Docker, --user {owner}:{group}), or with \
         --profile read-only"
    )]
    ClosedToRoot { path: PathBuf, owner: u32, group: u32 },
    #[error("{0}")]
    Keeper(String),
    #[error("the keeper was killed, which ended the run")]
    KeeperGone,
    #[error("cannot write the report {path}")]
    Report { path: PathBuf, source: io::Error },
}

/// Without this check the cause would show as "not implemented", at whichever step came first.
pub fn require_openat2() -> Result<(), LaunchError> {
    match crate::sys::files::open_without_links("/".as_ref(), nix::fcntl::OFlag::O_DIRECTORY) {
        Err(nix::Error::ENOSYS | nix::Error::EPERM) => Err(LaunchError::NoOpenat2),
        _ => Ok(()),
    }
}

/// For a process that has just been forked from the supervisor, and has dropped what holds a key.
pub(crate) fn forget_keys() {
    crate::base::redact::forget();
    crate::sys::wipe::environment();
    crate::sys::wipe::on_free(false);
}
