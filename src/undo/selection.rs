//! Which journal the user means, and which of its paths.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::TurnChoice;
use super::difference::Differences;
use super::store::{Store, UndoOf};
use super::{JournalError, exists, last_change, outcome, quota, seal, turns};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::records::{Run, RunError};

/// What `diff` or `undo` is to work on.
#[derive(Clone, Debug)]
pub struct Selection {
    /// A run, or an earlier undo.
    pub id: RunId,
    pub live: bool,
    /// Protected names that the run was allowed to put in folders of its own.
    pub flagged: Vec<String>,
    /// Absolute. None means everything.
    pub paths: Vec<PathBuf>,
    /// Says which run was chosen, if there was another to think of.
    pub note: Option<String>,
    /// `None` means the whole run.
    pub turn: Option<TurnChoice>,
}

impl Selection {
    /// With no name, the last run that changed something in the current workspace.
    fn new(state: &State, name: Option<&str>, paths: &[PathBuf]) -> Result<Self, JournalError> {
        let paths = paths.iter().map(|path| absolute(path)).collect::<Result<_, _>>()?;
        let is_named = |undo: &RunId| Some(undo.as_str()) == name;
        let undos = name.into_iter().flat_map(|_| UndoOf::all(state));
        if let Some(id) = undos.map(|it| it.undo).find(is_named) {
            let (live, flagged, note, turn) = Default::default();
            return Ok(Self { id, live, flagged, paths, note, turn });
        }
        let (run, note) = match name {
            Some(_) => (Run::select(state, name)?, None),
            None => last_change::choose(state)?,
        };
        Ok(Self { paths, note, ..Self::of(run) })
    }

    pub fn of(run: Run) -> Self {
        let flagged = run.history().flagged;
        Self {
            flagged,
            live: run.live,
            id: run.start.run,
            paths: Vec::new(),
            note: None,
            turn: None,
        }
    }

    /// `[RUN] [PATH...]` as typed, and the paths that followed `--`.
    pub fn from_words(
        state: &State,
        words: &[OsString],
        more: &[PathBuf],
    ) -> Result<Self, JournalError> {
        let names_a_run = |word: &&str| {
            word.bytes().all(|byte| byte.is_ascii_hexdigit())
                && (word.len() >= 16 || Run::select(state, Some(word)).is_ok())
        };
        let name = words.first().and_then(|word| word.to_str()).filter(names_a_run);
        let paths = words[name.iter().len()..].iter().map(PathBuf::from).chain(more.to_vec());
        Self::new(state, name, &paths.collect::<Vec<_>>())
    }

    /// With no run named, a turn means one of the run that is open, and not of an earlier one.
    pub fn check_no_later_run_is_live(&self, state: &State) -> Result<(), RunError> {
        let was_guessed = self.turn.is_some() && self.note.is_some() && !self.live;
        let is_open = |run: &Run| run.live && run.start.run > self.id;
        match was_guessed
            .then(|| Run::here(state))
            .transpose()?
            .into_iter()
            .flatten()
            .rfind(is_open)
        {
            Some(last) => Err(RunError::Refused(format!(
                "the live run {} has changed nothing; to undo a turn of the earlier one, name it: {}",
                last.start.run, self.id
            ))),
            None => Ok(()),
        }
    }

    /// `None` for a run that changed nothing, or whose journal was pruned.
    pub(super) fn open(&self, state: &State) -> Result<Option<Store>, JournalError> {
        self.open_within(state, Duration::ZERO)
    }

    /// Waits that long for a journal that is in use. A live run's always is.
    pub(super) fn open_within(
        &self,
        state: &State,
        patience: Duration,
    ) -> Result<Option<Store>, JournalError> {
        if !exists(state, &self.id) {
            return Ok(None);
        }
        let patience = if self.live { Duration::ZERO } else { patience };
        Store::open_within(state, &self.id, patience)
            .map(Some)
            .map_err(|error| self.unreadable(error))
    }

    /// Fails unless having no journal means that nothing changed.
    pub(super) fn without_journal(&self, state: &State) -> Result<(), JournalError> {
        if quota::was_pruned(state, &self.id) {
            return Err(JournalError::Pruned(self.id.clone()));
        }
        if self.turn.is_some() {
            return Err(JournalError::NoTurn { id: self.id.clone(), count: 0 });
        }
        let unchanged =
            |path: &PathBuf| JournalError::Unchanged { id: self.id.clone(), path: path.clone() };
        self.paths.first().map(unchanged).map_or(Ok(()), Err)
    }

    pub(super) fn complete(&self, store: Store) -> Result<Store, JournalError> {
        let mut store = seal::complete(store).map_err(|error| self.unreadable(error))?;
        let conclude = |store| outcome::conclude(store).map_err(|error| self.unreadable(error));
        if store.history.earlier.is_empty() {
            store = conclude(store)?;
        }
        match self.turn {
            Some(choice) => turns::merge_chosen(&mut store, choice).map(|()| store),
            None => {
                turns::merge_all(&mut store);
                conclude(store)
            }
        }
    }

    fn unreadable(&self, source: std::io::Error) -> JournalError {
        JournalError::Read { id: self.id.clone(), source }
    }

    /// The named paths with all below them, or else everything but tool state.
    pub(super) fn choose<'a>(
        &self,
        differences: &Differences<'a>,
    ) -> Result<BTreeSet<&'a Path>, JournalError> {
        let scope = &differences.store.header.scope;
        if self.paths.is_empty() {
            let all = differences.all.keys().copied();
            return Ok(all.filter(|path| !scope.is_tool_state(path)).collect());
        }
        let mut chosen = BTreeSet::new();
        for named in &self.paths {
            let mut below = differences.below(named);
            if below.is_empty()
                && let Some(real) = through_links(named)
            {
                below = differences.below(&real);
            }
            if below.is_empty() {
                return Err(JournalError::Unchanged { id: self.id.clone(), path: named.clone() });
            }
            chosen.extend(below);
        }
        Ok(chosen)
    }
}

/// By the letter: the path may be gone, or a link by now.
fn absolute(path: &Path) -> Result<PathBuf, JournalError> {
    let bad = |source| JournalError::BadPath { path: path.to_owned(), source };
    std::path::absolute(path).map(|path| by_the_letter(&path)).map_err(bad)
}

/// Without `..`, whatever links there may be.
pub fn by_the_letter(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

/// The user may reach the workspace through a link. The result only picks among recorded paths.
fn through_links(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|up| Some(up.canonicalize().ok()?.join(path.strip_prefix(up).ok()?)))
}
