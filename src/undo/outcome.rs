//! What a journal comes to. It is worked out once, while the workspace is as the run left it: by
//! the supervisor, or after a kill by whoever asks first.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::same_bytes;
use super::dependencies::{Review, is_bytecode_cache};
use super::difference::Differences;
use super::store::{Header, Store};
use super::{index, markers, seal, turns, versions};
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::paths::bytes;
use crate::base::state::State;
use crate::journal::log::{Content, FileId, Record};
use crate::journal::node::Time;
use crate::journal::{sqlite, tree};

const OUTCOME: &str = "outcome.json";
const CHECKERS_CACHES: [&str; 6] =
    [".pytest_cache", ".ruff_cache", ".mypy_cache", ".hypothesis", ".coverage", ".eslintcache"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcome {
    /// `None` for a run that only looked, though its tools may have refreshed their caches.
    pub last_change: Option<Time>,
    /// All that it changed is build output, as when it only ran the tests.
    pub only_built: bool,
    pub review: Review,
}

impl Outcome {
    /// For a journal that is complete. One that is still being written is only read.
    pub fn of(differences: &Differences) -> Self {
        let store = differences.store;
        if let Some(known) = Self::read(&store.folder) {
            return known;
        }
        // An undo puts back what the user had.
        let is_run = store.header.undoes.is_none();
        let review = if is_run { Review::of(differences) } else { Review::default() };
        let built = store.history.sealed.filter(|_| !store.history.rebuildable.is_empty());
        let kept = last_kept_change(differences, &review);
        let only_built = kept.is_none() && built.is_some();
        let outcome = Self { last_change: kept.max(built), only_built, review };
        if !store.busy && markers::remember(differences).is_ok() {
            if !store.history.is_merged {
                drop_needless_copies(differences);
            }
            // Without room for it, the next to ask works it out again.
            let text = serde_json::to_vec(&outcome).unwrap_or_default();
            let _ = atomic::write(&store.folder.join(OUTCOME), text, Durability::Kill);
        }
        outcome
    }

    /// `None` for a journal that cannot be read, and for an undo's, which may have to go on.
    pub fn in_folder(state: &State, folder: &Path) -> Option<Self> {
        Self::read(folder).or_else(|| Some(Self::of(&Differences::of(&completed(state, folder)?))))
    }

    pub fn is_known(folder: &Path) -> bool {
        folder.join(OUTCOME).exists()
    }

    pub fn is_idle(folder: &Path) -> bool {
        Self::read(folder).is_some_and(|outcome| outcome.last_change.is_none())
    }

    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(OUTCOME)).ok()?).ok()
    }
}

/// For a reader that goes on to use the kept content, some of which this may drop.
pub fn conclude(mut store: Store) -> io::Result<Store> {
    if !store.busy && !Outcome::is_known(&store.folder) {
        Outcome::of(&Differences::of(&store));
        store.catch_up()?;
    }
    Ok(store)
}

/// The journal of a run, with what it has left so far.
pub fn completed(state: &State, folder: &Path) -> Option<Store> {
    let header = Header::read(folder).ok().filter(|header| header.undoes.is_none())?;
    let mut store = Store::open(state, &header.id).and_then(seal::complete).ok()?;
    if !store.history.earlier.is_empty() {
        turns::merge_all(&mut store);
    }
    Some(store)
}

fn last_kept_change(differences: &Differences, review: &Review) -> Option<Time> {
    let (store, history) = (differences.store, &differences.store.history);
    let is_written_cache = |path: &Path| is_checkers_cache(path) && history.after(path).is_some();
    let counts = |path: &&Path| {
        !(store.header.scope.is_tool_state(path)
            || (review.findings.is_empty() && (is_bytecode_cache(path) || is_written_cache(path)))
            || is_refreshed_index(differences, path))
    };
    // A removal shows in the time of the nearest folder that is left.
    let time = |path: &Path| match path.ancestors().find_map(|up| history.after(up)) {
        Some(after) if history.foreign(path).is_none() => after.node.touched,
        _ => store.header.id.time().into(),
    };
    let changes = differences.all.keys().copied().filter(counts).map(time);
    let replaced = versions::replaced(history).map(|(_, version)| version.seen);
    changes.chain(replaced).max()
}

/// A run that only tests or lints must not stand in for the one that made the edit.
fn is_checkers_cache(path: &Path) -> bool {
    path.iter().any(|name| CHECKERS_CACHES.iter().any(|cache| name == *cache))
}

pub fn is_refreshed_index(differences: &Differences, path: &Path) -> bool {
    if !bytes(path).ends_with(b"/index") {
        return false;
    }
    let difference = differences.all[path];
    let old = difference.before.and_then(|before| differences.kept(before));
    let ends = old.zip(difference.after.and_then(|after| after.copy));
    let read = |content| differences.store.contents.read(content);
    ends.is_some_and(|(old, new)| index::stages_the_same(read(old), read(new)))
}

pub fn drop_needless_copies(differences: &Differences) {
    for (id, kept) in needless_copies(differences) {
        if differences.store.add_to_log(Record::Dropped(id)).is_ok() {
            differences.store.contents.release(kept);
        }
    }
}

/// A file is copied when it is opened to write, which a database does for every query.
pub fn needless_copies(differences: &Differences) -> Vec<(FileId, Content)> {
    let (store, history) = (differences.store, &differences.store.history);
    // Turns share the copy of a file that stays open and unchanged.
    let shared: HashSet<_> =
        history.earlier.last().into_iter().flat_map(|it| it.kept.values()).collect();
    let needless = history.before.iter().filter_map(|(path, before)| {
        let (path, before) = (Path::new(path), before.as_ref()?);
        let kept = differences.kept(before).filter(|kept| !shared.contains(kept))?;
        let is_equal = || same_bytes(store.contents.read(kept)?, tree::file(path)?);
        (history.after(path).is_some_and(|after| before.node.is_untouched(&after.node))
            && !before.node.has_other_names()
            && !differences.all.contains_key(path)
            && !goes_with_a_change(differences, path)
            && is_equal().unwrap_or(false))
        .then_some((before.id, kept))
    });
    needless.collect()
}

/// A database goes back with its log, and git's index with `HEAD`.
fn goes_with_a_change(differences: &Differences, path: &Path) -> bool {
    let has_changed = |other: &Path| {
        let ends = differences.all.get(other).into_iter().flat_map(|it| [it.old(), it.left()]);
        ends.flatten().any(|node| node.size > 0)
    };
    // Every reader of a database writes its `-shm`.
    let is_data = |member: &&PathBuf| !member.as_os_str().as_encoded_bytes().ends_with(b"-shm");
    let heads = ["HEAD", "logs/HEAD", "reftable/tables.list"];
    (path.ends_with("index") && heads.iter().any(|head| has_changed(&path.with_file_name(head))))
        || sqlite::members(sqlite::main_file(path)).iter().filter(is_data).any(|it| has_changed(it))
}
