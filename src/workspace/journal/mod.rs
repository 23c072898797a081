//! The `undo` guarantee: what each path held before a run changed it, and what the run left there.
//!
//! The keeper's [`Recorder`] sees every change before it is made. It writes down new names itself
//! and has the supervisor's [`Journal`] keep old content. A journal holds states, never operations,
//! so a call that fails, or a crash at any point, leaves it true.

mod authors;
mod concurrent_runs;
mod content;
mod copies;
mod database;
mod dependencies;
mod difference;
mod goal;
pub mod history;
mod index;
mod last_change;
pub mod log;
mod markers;
mod node;
mod open_files;
mod outcome;
mod patch;
mod pins;
mod plan;
mod quota;
mod rebuildable;
mod recorder;
mod report;
mod repository;
mod reserve;
mod restore;
mod scope;
mod seal;
mod selection;
mod server;
mod shortage;
mod snapshot;
mod start;
mod store;
mod tracker;
mod tree;
mod undo;
mod versions;
mod wire;
mod writer;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

pub use dependencies::Review;
pub use difference::{Summary, Verb};
pub use plan::Hold;
pub use quota::Settings;
pub use recorder::{Recorder, Refusal};
pub use report::{Item, Omissions, Report, diff};
pub use seal::claim_replacement;
pub use selection::Selection;
pub use server::{Answered, Journal};
pub use undo::{Left, UndoOptions, Undone, undo};
pub use versions::{KeptVersion, write_version};

use crate::audit::AuditError;
use crate::policy::Files;
use crate::runs::{RunError, RunId};
use crate::state::State;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot make the undo journal's socket")]
    Socket(#[source] io::Error),
    #[error("cannot answer the keeper's requests to keep old content")]
    Serve(#[source] io::Error),
    #[error("cannot record what the run left (`diff` and `undo` will try again)")]
    Seal(#[source] io::Error),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("cannot read the journal of {id}")]
    Read { id: RunId, source: io::Error },
    #[error("the journal of {0} has been pruned; [undo] in config.toml sets how much is kept")]
    Pruned(RunId),
    #[error("cannot use the path {path:?}")]
    BadPath { path: PathBuf, source: io::Error },
    #[error("{id} has no kept change at {path}; `ari-supervise diff {id}` lists its changes")]
    Unchanged { id: RunId, path: PathBuf },
    #[error("{0} is still running, or being undone; wait, or end it with `ari-supervise kill {0}`")]
    Busy(RunId),
    #[error("{id} has no kept version {number}; `ari-supervise diff {id}` lists those that it has")]
    NoVersion { id: RunId, number: usize },
    #[error("cannot keep what the undo replaces")]
    Keep(#[source] io::Error),
    #[error("cannot record the undo in the audit chain")]
    Audit(#[from] AuditError),
}

/// Call this before the fork. Nothing is written until the first change.
pub fn open(
    state: &State,
    settings: &Settings,
    run: &RunId,
    files: &Files,
) -> Result<(Journal, Recorder), JournalError> {
    let (socket, keeper_end) = UnixStream::pair().map_err(JournalError::Socket)?;
    let scope = scope::Scope::of(files);
    let header = store::Header { id: run.clone(), undoes: None, scope: scope.clone() };
    let journal = Journal { socket, state: state.clone(), settings: settings.clone(), header };
    Ok((journal, Recorder::new(keeper_end, scope)))
}

pub fn exists(state: &State, run: &RunId) -> bool {
    store::root(state).join(run.as_str()).join(store::HEADER).exists()
}
