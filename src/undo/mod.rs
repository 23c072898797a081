//! The supervisor's half of the `undo` guarantee: it keeps what each path held before a run changed
//! it, as the keeper's [`Recorder`] asks, and later shows or restores that.

mod command;
mod concurrent_runs;
mod content;
mod copies;
mod database;
mod dependencies;
mod difference;
mod goal;
mod ignore;
mod index;
mod last_change;
mod markers;
mod merge;
mod outcome;
mod patch;
mod pins;
mod plan;
mod quota;
mod rebuildable;
mod recovery;
mod report;
mod repository;
mod reserve;
mod restore;
mod seal;
mod selection;
mod server;
mod shortage;
mod snapshot;
mod sources;
mod standing;
mod start;
mod store;
mod turn_end;
mod turns;
mod versions;
mod writeback;
mod writer;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

pub use command::{Left, UndoOptions, Undone, undo};
pub use dependencies::{Review, is_in_dependency_folder};
pub use difference::{Summary, Verb};
pub use last_change::earlier_change;
pub use plan::Hold;
pub use quota::Settings;
pub use report::{Item, Line, Omissions, Report, diff};
pub use seal::close_notes;
pub use selection::Selection;
pub use server::{AddedGrants, Answered, EndedTurns, Journal};
pub use standing::{Standing, standing};
pub use turns::{TurnChoice, TurnName, TurnState, list as turns};
pub use versions::{KeptVersion, write_version};

use crate::audit::AuditError;
use crate::base::files::Files;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::journal::Recorder;
use crate::journal::scope::Scope;
use crate::records::RunError;
use crate::records::activity::ChangedPaths;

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
    #[error(
        "{0} is still running, or being undone; wait, take back a turn with --turn, or end it with \
         `ari-supervise kill {0}`"
    )]
    Busy(RunId),
    #[error("{id} has no such turn: {count} changed files; `ari-supervise show {id}` lists them")]
    NoTurn { id: RunId, count: usize },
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
    let scope = Scope::of(files);
    let header = store::Header { id: run.clone(), undoes: None, scope: scope.clone() };
    let (state, settings) = (state.clone(), settings.clone());
    let journal = Journal {
        socket,
        state,
        settings,
        header,
        caches: files.caches.clone(),
        ended_turns: EndedTurns::default(),
        added_grants: AddedGrants::default(),
    };
    Ok((journal, Recorder::new(keeper_end, scope)))
}

pub fn exists(state: &State, run: &RunId) -> bool {
    store::root(state).join(run.as_str()).join(store::HEADER).exists()
}

/// For a run whose supervisor was killed.
pub fn changed_by(state: &State, run: &RunId) -> ChangedPaths {
    let store = outcome::completed(state, &store::root(state).join(run.as_str()));
    store
        .map(|store| turns::changed_paths(&difference::Differences::of(&store)))
        .unwrap_or_default()
}
