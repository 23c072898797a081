//! A run's turns. Its journal has a part for each, written like the journal of a run of its own.
//! A part that changed nothing has no number.

use std::collections::HashSet;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use serde::Serialize;

use super::content::Contents;
use super::dependencies::{is_bytecode_cache, is_in_dependency_folder};
use super::difference::{Differences, is_in_git};
use super::merge::Merger;
use super::store::{self, Header, Store, UndoOf};
use super::{JournalError, Selection, outcome, seal, versions};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::journal::history::History;
use crate::journal::log::TakenBack;
use crate::records::activity::{ChangedPath, ChangedPaths, EndedTurn};

/// How many of a turn's paths go into the run's record.
const MAX_PATHS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnName {
    Number(u32),
    /// The latest that has not been undone.
    Last,
}

impl FromStr for TurnName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().parse().ok().filter(|number| *number > 0).map(Self::Number);
        let last = text.trim().eq_ignore_ascii_case("last").then_some(Self::Last);
        number.or(last).ok_or("give `last`, or a turn's number as `ari-supervise show` lists it")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TurnChoice {
    pub name: TurnName,
    /// With all that came after it, as a step back in time needs.
    pub and_later: bool,
}

/// The turns that a store's history stands for, if that is not the whole run.
pub struct Span {
    /// Empty if all that were asked for have been undone.
    pub numbers: Vec<u32>,
    pub taken_back: TakenBack,
    /// The whole run's, whose places give versions their numbers.
    pub versions: Vec<crate::journal::log::Version>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TurnState {
    #[serde(flatten)]
    pub turn: EndedTurn,
    pub undone: bool,
}

/// An undo of some of the run's turns.
pub struct Undo {
    history: History,
    reversals: Vec<Undo>,
}

impl Undo {
    /// Those that have finished.
    fn all_of(state: &State, undos: &[UndoOf], id: &RunId) -> Vec<Self> {
        let own = undos.iter().filter(|it| it.undoes == *id && it.undo != *id);
        let read = |UndoOf { undo, .. }: &UndoOf| {
            let history = store::history_in(&store::root(state).join(undo.as_str())).ok()?;
            history.sealed?;
            Some(Self { history, reversals: Self::all_of(state, undos, undo) })
        };
        own.filter_map(read).collect()
    }

    /// The paths that undos of the run have changed and no reversal has, as reports show them.
    /// With `whole`, undos of single turns do not count.
    pub fn paths_put_back(state: &State, run: &RunId, whole: bool) -> HashSet<String> {
        let mut shown = HashSet::new();
        let Ok(own) = Header::read(&store::root(state).join(run.as_str())) else { return shown };
        let undos = Self::all_of(state, &UndoOf::all(state), run);
        for undo in undos.iter().filter(|undo| !whole || undo.history.takes_back.is_none()) {
            let paths = undo.history.before.keys().chain(undo.history.after.keys()).map(Path::new);
            shown.extend(paths.filter(|path| undo.holds_at(path)).map(|path| own.scope.show(path)));
        }
        shown
    }

    fn holds_at(&self, path: &Path) -> bool {
        let is_about = |it: &History| it.knows(path) || it.after(path).is_some();
        let is_reversed = |it: &Self| is_about(&it.history) && it.holds_at(path);
        !self.reversals.iter().any(is_reversed)
    }

    fn holds(&self) -> bool {
        !self.reversals.iter().any(Self::holds)
    }
}

pub struct Turns {
    parts: Vec<History>,
    undos: Vec<Undo>,
}

impl Turns {
    /// Takes the history out of a store that is complete.
    fn take(store: &mut Store) -> Self {
        let mut last = std::mem::take(&mut store.history);
        let mut parts = std::mem::take(&mut last.earlier);
        parts.push(last);
        let mut undos = Undo::all_of(&store.state, &UndoOf::all(&store.state), &store.header.id);
        undos.retain(|undo| undo.history.takes_back.is_some());
        Self { parts, undos }
    }

    /// The same, for a caller that needs the turns' numbers.
    fn take_numbered(store: &mut Store) -> Self {
        store.history.is_idle = is_idle(&Differences::of(store));
        Self::take(store)
    }

    /// Each number with the index of its part.
    fn numbered(&self) -> impl Iterator<Item = (u32, usize)> {
        (1..).zip((0..self.parts.len()).filter(|index| !self.parts[*index].is_idle))
    }

    fn is_undone(&self, index: usize) -> bool {
        let standing = self.undos.iter().filter(|undo| undo.holds());
        let mut spans = standing.filter_map(|undo| undo.history.takes_back);
        spans.any(|it| it.is_complete && (it.first..=it.last).contains(&index) && index < it.after)
    }

    fn merged(
        &self,
        contents: &Contents,
        span: RangeInclusive<usize>,
        with_undos: bool,
    ) -> History {
        let mut merger = Merger::new(contents, &self.parts[*span.start()]);
        for index in span.clone() {
            if index > *span.start() {
                merger.add_turn(&self.parts[index]);
            }
            for undo in self.undos.iter().filter(|_| with_undos) {
                if let Some(back) = undo.history.takes_back.filter(|it| it.after == index + 1) {
                    let turns = self.parts.get(back.first..back.after).unwrap_or_default();
                    merger.add_undo(&undo.history, turns, &|path| undo.holds_at(path));
                }
            }
        }
        let inodes = self.parts.last().map(|last| last.inodes.clone()).unwrap_or_default();
        History { inodes, is_merged: true, ..merger.finish() }
    }

    fn whole(&self, contents: &Contents) -> History {
        self.merged(contents, 0..=self.parts.len() - 1, true)
    }
}

/// Makes the store's history that of the whole run, less the turns that were taken back.
pub fn merge_all(store: &mut Store) {
    if store.header.undoes.is_none() {
        let mut turns = Turns::take(store);
        store.history = match (&turns.parts[..], &turns.undos[..]) {
            ([_], []) => turns.parts.remove(0),
            _ => turns.whole(&store.contents),
        };
    }
}

/// Shows `look` a store that is being written, with its turns so far as one history.
pub fn as_one<T>(store: &mut Store, look: impl FnOnce(&Store) -> T) -> T {
    let Some((first, later)) = store.history.earlier.split_first() else { return look(store) };
    let mut merger = Merger::new(&store.contents, first);
    later.iter().chain([&store.history]).for_each(|turn| merger.add_turn(turn));
    let own = std::mem::replace(&mut store.history, merger.finish());
    let seen = look(store);
    store.history = own;
    seen
}

/// Makes it that of the chosen turns.
pub fn merge_chosen(store: &mut Store, choice: TurnChoice) -> Result<(), JournalError> {
    let (id, is_live) = (store.header.id.clone(), store.history.closed.is_none() && store.busy);
    if store.header.undoes.is_some() {
        return Err(JournalError::NoTurn { id, count: 0 });
    }
    let turns = Turns::take_numbered(store);
    let all: Vec<_> = turns.numbered().collect();
    let named = match choice.name {
        TurnName::Number(number) => all.iter().position(|turn| turn.0 == number),
        TurnName::Last => {
            all.iter().rposition(|turn| !turns.is_undone(turn.1)).or(all.len().checked_sub(1))
        }
    };
    let named = named.ok_or(JournalError::NoTurn { id, count: all.len() })?;
    let end = turns.parts.len() - 1;
    let mut chosen = all[named..if choice.and_later { all.len() } else { named + 1 }].to_vec();
    chosen.retain(|turn| !(choice.and_later && turns.is_undone(turn.1)));
    let first = chosen.first().unwrap_or(&all[named]).1;
    let last = if choice.and_later { end } else { first };
    // A paused run's last part holds only its open files. If there are any, it ends with the pause.
    let after = if is_live && turns.parts[end].before.is_empty() { end } else { end + 1 };
    store.history = match chosen.is_empty() {
        true => History::default(),
        false => turns.merged(&store.contents, first..=last, choice.and_later),
    };
    let has_versions = !store.history.versions.is_empty();
    store.span = Some(Span {
        numbers: chosen.iter().map(|turn| turn.0).collect(),
        taken_back: TakenBack { first, last, after, is_complete: false },
        versions: if has_versions { turns.whole(&store.contents).versions } else { Vec::new() },
    });
    Ok(())
}

/// Each turn that changed something. Empty for a run with no journal.
pub fn list(state: &State, selection: &Selection) -> Result<Vec<TurnState>, JournalError> {
    let Some(store) = selection.open(state)? else { return Ok(Vec::new()) };
    let unreadable = |source: io::Error| JournalError::Read { id: selection.id.clone(), source };
    let mut store = seal::complete(store).map_err(unreadable)?;
    let mut turns = Turns::take_numbered(&mut store);
    let mut states = Vec::new();
    for (number, index) in Vec::from_iter(turns.numbered()) {
        store.history = std::mem::take(&mut turns.parts[index]);
        let turn = EndedTurn { number, changes: changed_paths(&Differences::of(&store)) };
        states.push(TurnState { turn, undone: turns.is_undone(index) });
    }
    Ok(states)
}

/// The part of a journal that is being written, as a turn. `None` if it is none.
pub fn describe(differences: &Differences) -> Option<EndedTurn> {
    let earlier = differences.store.history.earlier.iter().filter(|part| !part.is_idle);
    let number = earlier.count() as u32 + 1;
    (!is_idle(differences)).then(|| EndedTurn { number, changes: changed_paths(differences) })
}

/// Whether the run only looked around, though its tools may have refreshed their caches.
fn is_idle(differences: &Differences) -> bool {
    let store = differences.store;
    let counts = |path: &Path| {
        !(store.header.scope.is_tool_state(path)
            || store.history.foreign(path).is_some()
            || is_bytecode_cache(path)
            || outcome::is_refreshed_index(differences, path))
    };
    let mut replaced = versions::replaced(&store.history);
    !store.history.was_overtaken
        && !differences.all.keys().any(|path| counts(path))
        && replaced.next().is_none()
}

/// The user's own files come before those of dependencies.
pub fn changed_paths(differences: &Differences) -> ChangedPaths {
    let (scope, history) = (&differences.store.header.scope, &differences.store.history);
    let told = differences.all.iter().filter_map(|(path, one)| Some((*path, one, one.verb()?)));
    let (git, mut own): (Vec<_>, Vec<_>) = told.partition(|(path, ..)| is_in_git(path));
    own.sort_by_cached_key(|(path, ..)| {
        is_in_dependency_folder(scope.shorten(path)) || is_bytecode_cache(path)
    });
    let listed = own.iter().take(MAX_PATHS).map(|(path, difference, verb)| ChangedPath {
        change: verb.word().to_owned(),
        path: scope.show(path),
        from: difference.came_from.map(|from| scope.show(from)),
        outside: history.foreign(path).is_some(),
    });
    ChangedPaths { total: own.len(), git: git.len(), listed: listed.collect() }
}
