//! Records what a run left, so that later changes can be told from its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::dependencies::{is_bytecode_cache, is_in_dependency_folder};
use super::recovery;
use super::store::Store;
use super::writer::{JournalWriter, room_for};
use crate::base::entry::Entry;
use crate::base::paths::{bytes, from_bytes, parent};
use crate::base::state::State;
use crate::journal::authors::{AUTHORS, Authors, AuthorsFile, Claim};
use crate::journal::history::{History, is_below};
use crate::journal::log::{After, Foreign, Record};
use crate::journal::node::{Node, Time};
use crate::journal::tree;
use crate::journal::tree::Closed;
use crate::protect::names::{Findings, Notes};

/// How often a supervisor shows that it is alive.
pub const HEARTBEAT_MILLIS: u16 = 250;

/// New content is copied for later patches, within a budget that keeps the end of a run quick.
const COPY_BUDGET: u64 = 32 << 20;
/// Each copy counts as at least this much, which bounds their number.
const COPY_COST: u64 = 32 << 10;
/// Git's index may be larger, since only its content tells a refresh from a change.
const MAX_COPY_BYTES: u64 = 1 << 20;
/// Files that only moved are copied too, the smallest first, since the user may yet delete them.
const BACKUP_BUDGET: u64 = 512 << 20;
const BACKUP_COST: u64 = 8 << 10;
const KEEPER_PATIENCE: Duration = Duration::from_secs(20);

/// Completes a journal that is still being written, or whose supervisor was killed.
pub fn complete(mut store: Store) -> io::Result<Store> {
    if store.history.sealed.is_some() {
        return Ok(store);
    }
    let authors = AuthorsFile::open(&store.folder)?;
    let mut last_sign = store.last_alive()?;
    if let Some(authors) = authors.as_ref().filter(|_| !store.busy) {
        wait_for_the_keeper(authors)?;
        store.catch_up()?;
        last_sign = last_sign.max(authors.last_written()?);
    }
    if !store.busy {
        recovery::recover(&mut store)?;
    }
    let latest = Time::from(last_sign + Duration::from_millis((HEARTBEAT_MILLIS + 50).into()));
    // A keeper that tells who wrote what closes the journal only once the command is gone.
    let closed = store.history.closed.map(|at| if authors.is_some() { at } else { at.min(latest) });
    let end = (!store.busy).then_some(closed.unwrap_or(latest));
    let mut writer = JournalWriter::new(store, None);
    writer.authors = authors;
    seal(&mut writer, end)?;
    Ok(writer.store)
}

/// Does the work of a run's end. Call this before the journal is sealed, as it may change files.
pub fn close_notes(state: &State, notes: &Notes) -> io::Result<Findings> {
    // Without the claim, `undo` only leaves the file alone.
    notes.close(state, &|entry| _ = claim_replacement(state, notes.run(), entry))
}

/// A killed run's file was replaced on its behalf. If what `entry` held was the run's work, so is what
/// it holds now.
fn claim_replacement(state: &State, run: &str, entry: &Entry) -> io::Result<()> {
    let folder = super::store::root(state).join(run);
    let (Some(mut file), Some(old), Some(new)) =
        (AuthorsFile::open(&folder)?, entry.stat, entry.look_again())
    else {
        return Ok(());
    };
    let old = Node::of(&old);
    let end = Time::from(file.last_written()? + Duration::from_millis(HEARTBEAT_MILLIS.into()));
    let authors = file.catch_up()?;
    let was_open = authors.claims.get(&old.inode) == Some(&Claim::Open)
        || authors.changing.iter().any(|path| path == entry.path());
    let is_runs = if was_open { old.touched <= end } else { authors.is_claimed(&old) };
    if is_runs { file.add_claim(&folder, &Node::of(&new)) } else { Ok(()) }
}

/// A keeper whose supervisor was killed has yet to end the command.
fn wait_for_the_keeper(authors: &AuthorsFile) -> io::Result<()> {
    let deadline = Instant::now() + KEEPER_PATIENCE;
    while authors.keeper_lives() {
        if Instant::now() > deadline {
            return Err(io::Error::other("the run's processes have not ended yet; try again"));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// `end` is when the run ended, if that was not just now.
pub fn seal(writer: &mut JournalWriter, end: Option<Time>) -> io::Result<()> {
    let mut records = describe(writer, end)?;
    records.push(Record::Sealed(end.unwrap_or(SystemTime::now().into())));
    writer.store.append(records)?;
    if writer.authors.take().is_some() && !writer.store.busy {
        let _ = std::fs::remove_file(writer.store.folder.join(AUTHORS));
    }
    Ok(())
}

/// The list of what the run, or its turn, has left.
pub fn describe(writer: &mut JournalWriter, end: Option<Time>) -> io::Result<Vec<Record>> {
    writer.settle()?;
    super::snapshot::narrow(writer)?;
    let nodes = survey(&writer.store.history)?;
    writer.rescue(nodes.values());
    let mut file = writer.authors.take();
    let authors = file.as_mut().map(AuthorsFile::catch_up).transpose();
    let records = authors.map(|authors| list(writer, authors, nodes, end));
    writer.authors = file;
    records
}

fn list(
    writer: &mut JournalWriter,
    mut authors: Option<&mut Authors>,
    nodes: BTreeMap<OsString, Node>,
    end: Option<Time>,
) -> Vec<Record> {
    authors.iter_mut().for_each(|authors| authors.claim_unfinished(&nodes));
    let mut records = vec![Record::Sealing];
    records.extend(authors.iter().flat_map(|authors| foreign(writer, authors, &nodes)));
    if !writer.store.busy && writer.store.header.undoes.is_none() {
        records.extend(back_up_moved(writer, &nodes));
    }
    // Any other state is known to be the run's, or known not to be.
    let is_open = |node: &Node| {
        authors.as_ref().is_none_or(|authors| authors.claims.get(&node.inode) == Some(&Claim::Open))
    };
    // The budget goes first to the user's own files that were edited.
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_cached_key(|(path, _)| {
        let (path, store) = (Path::new(path), &writer.store);
        (
            is_in_dependency_folder(store.header.scope.shorten(path)),
            store.history.before(path).is_none(),
        )
    });
    let mut budget = if writer.store.busy { 0 } else { COPY_BUDGET };
    for (path, node) in nodes {
        let late = !node.is_folder() && is_open(&node) && end.is_some_and(|end| node.touched > end);
        let cost = node.size.max(COPY_COST);
        let mut copy = None;
        if cost <= budget && node.is_file() && is_worth_a_copy(writer, path.as_ref(), &node) {
            budget -= cost;
            let file = tree::file(path.as_ref()).ok().filter(|_| writer.has_room(node.size));
            copy = file.and_then(|file| writer.store.contents.pack(file, node.size).ok());
        }
        records.push(Record::After(path, After { node, copy, late }));
    }
    records
}

/// The paths whose last change was the host's.
fn foreign(
    writer: &JournalWriter,
    authors: &Authors,
    nodes: &BTreeMap<OsString, Node>,
) -> Vec<Record> {
    let history = &writer.store.history;
    let changed = nodes.iter().filter_map(|(name, node)| {
        let path = Path::new(name);
        if !history.knows(path)
            || !authors.is_hosts(node, history)
            || writer.is_refreshed_index(path)
        {
            return None;
        }
        let was_runs = history.before.contains_key(name) || history.found.contains_key(&node.inode);
        let why = match authors.claims.get(&node.inode) {
            _ if writer.is_hosts_index(path) => Foreign::Refreshed,
            Some(Claim::Shared) => Foreign::Shared,
            None if !was_runs => Foreign::Added,
            _ => Foreign::Changed,
        };
        Some(Record::Foreign(name.clone(), why))
    });
    let removed = authors
        .occupied
        .iter()
        .filter(|path| history.knows(path) && !nodes.contains_key(path.as_os_str()));
    let removed = removed.map(|path| Record::Foreign(path.into(), Foreign::Changed));
    let mut records = Vec::from_iter(changed.chain(removed));
    let is_overtaken = |record: &Record| {
        matches!(record, Record::Foreign(path, Foreign::Changed | Foreign::Shared)
            if was_changed(&writer.store, authors, path.as_ref()))
    };
    if records.iter().any(is_overtaken) {
        records.push(Record::Overtaken);
    }
    records
}

/// Whether this turn changed a path that the host has changed since. It may only have opened it, or
/// kept it along with another.
fn was_changed(store: &Store, authors: &Authors, path: &Path) -> bool {
    if store.header.scope.is_tool_state(path)
        || is_bytecode_cache(path)
        || (path.ends_with("index") && super::difference::is_in_git(path))
    {
        return false;
    }
    let Some(old) = store.history.before(path) else { return authors.occupied.contains(path) };
    match authors.claims.get(&old.node.inode) {
        Some(Claim::Left(stamp)) => !stamp.fits(&old.node),
        Some(Claim::Open) => false,
        Some(_) => true,
        None => !super::database::belongs_to_one(store, path),
    }
}

fn back_up_moved(writer: &mut JournalWriter, nodes: &BTreeMap<OsString, Node>) -> Vec<Record> {
    let history = &writer.store.history;
    let moved = nodes.iter().filter_map(|(path, node)| {
        let is_here = history.before(path.as_ref()).is_some_and(|old| old.node.inode == node.inode);
        let id = *history.unkept.get(&node.inode).filter(|_| !is_here)?;
        Some(((node.size, id), Path::new(path)))
    });
    let (mut budget, mut records) = (BACKUP_BUDGET, Vec::new());
    writer.copies.may_wait = false;
    for ((size, id), path) in moved.collect::<BTreeMap<_, _>>() {
        let Some(rest) = budget.checked_sub(size.max(BACKUP_COST)) else { break };
        budget = rest;
        let Ok(file) = tree::file(path) else { continue };
        if room_for(&file).is_ok_and(|bytes| writer.has_room(bytes)) {
            records.extend(writer.copy(id, file).map(|content| Record::Backup(id, content)));
        }
    }
    records
}

fn is_worth_a_copy(writer: &JournalWriter, path: &Path, node: &Node) -> bool {
    let has_old_bytes = writer.store.history.unkept.contains_key(&node.inode);
    let is_small = node.size <= MAX_COPY_BYTES || path.ends_with("index");
    is_small && !has_old_bytes && !path.ancestors().any(|up| up.ends_with(".git/objects"))
}

/// What is now at every path that the run may have changed.
fn survey(history: &History) -> io::Result<BTreeMap<OsString, Node>> {
    // Attributes matter only where there are earlier ones to compare. For what an undo of turns
    // leaves, those are in the run's journal.
    let look = |folder: &tree::Folder, name: &OsStr, path: &Path| {
        let is_old = history.takes_back.is_some()
            || history.earlier.iter().chain([history]).any(|turn| turn.before(path).is_some());
        if is_old { folder.node(name) } else { folder.glance(name) }
    };
    let mut nodes = BTreeMap::<OsString, Node>::new();
    let recorded = history.before.keys().chain(history.folder_times.keys()).map(Path::new);
    let mut recorded = Vec::from_iter(recorded.map(|path| (bytes(parent(path)), path)));
    recorded.sort_unstable_by_key(|(folder, _)| *folder);
    for neighbours in recorded.chunk_by(|one, other| one.0 == other.0) {
        let Some(folder) = tree::Folder::find(from_bytes(neighbours[0].0))? else { continue };
        for &(_, path) in neighbours {
            let Some(name) = path.file_name() else { continue };
            nodes.extend(look(&folder, name, path)?.map(|node| (path.into(), node)));
        }
    }
    for top in history.whole.iter().map(Path::new).filter(|top| !is_below(&history.whole, top)) {
        // Most are single files, which the look at the recorded paths has settled.
        let is_folder = nodes.get(top.as_os_str()).is_some_and(Node::is_folder);
        if !is_folder && history.before.contains_key(top.as_os_str()) {
            continue;
        }
        tree::walk(top, Closed::Skip, |folder, name, path| {
            let Some(node) = look(folder, name, path)? else { return Ok(false) };
            let enter = node.is_folder();
            nodes.insert(path.into(), node);
            Ok(enter)
        })?;
    }
    Ok(nodes)
}
