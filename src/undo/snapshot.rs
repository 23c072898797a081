//! Undo where no keeper sees the changes: every file is cloned before the command starts. Afterwards
//! the journal is narrowed to the paths that differ, and is then like any other.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::content::{SNAPSHOT, copy_with_holes, same_bytes};
use super::rebuildable;
use super::store::Store;
use super::writer::JournalWriter;
use crate::base::text::printable;
use crate::journal::log::{Before, Content, FileId, Record};
use crate::journal::node::{Inode, Node, Time};
use crate::journal::tree;
use crate::journal::tree::{Closed, Folder};
use crate::sys::files::clone_into;

/// Some file systems stamp this coarsely. A file that changed so shortly before the snapshot can
/// change again with no new stamp.
const CLOCK_STEP_SECONDS: i64 = 2;

pub fn take(writer: &mut JournalWriter) -> io::Result<()> {
    let folder = writer.store.folder.join(SNAPSHOT);
    crate::base::state::make_private_folder(&folder)?;
    let (clones, mut records) =
        (File::open(&folder)?, vec![Record::Snapshot(SystemTime::now().into())]);
    let (mut ids, mut files) = (Ids::default(), Vec::new());
    each_name(&writer.store, |holder, name, path, glanced| {
        let is_grant = writer.store.header.scope.grants().any(|grant| grant == path);
        if glanced.is_folder()
            && !is_grant
            && crate::journal::build_output::is_candidate(path)
            && rebuildable::is_proven(&writer.store, path)
        {
            records.push(Record::Rebuildable(path.into()));
            return Ok(false);
        }
        let Some(node) = holder.node(name)? else { return Ok(false) };
        let (id, is_new) = ids.of(&node);
        if node.is_file() && is_new {
            let file = holder.file(name).map_err(|error| naming(path, &error))?;
            if clone_into(file.as_fd(), clones.as_fd(), id.to_string().as_ref()).is_err() {
                files.push((path.to_owned(), id, file.metadata()?.blocks() * 512));
            }
        }
        let kept = (node.is_file() && is_new).then_some(Record::Kept(id, Content::Cloned(id)));
        records.extend(
            [Record::Before(path.into(), Some(Before { node, id }))].into_iter().chain(kept),
        );
        Ok(true)
    })?;
    // On another volume than the store, or one without clones, the copies are real.
    writer.reserve(files.iter().map(|(.., bytes)| bytes).sum())?;
    for (path, id, _) in files {
        let copy =
            || copy_with_holes(&tree::file(&path)?, &File::create(folder.join(id.to_string()))?);
        copy().map_err(|error| naming(&path, &error))?;
    }
    writer.store.append(records)
}

/// Does nothing to a journal that is not a snapshot.
pub fn narrow(writer: &mut JournalWriter) -> io::Result<()> {
    let store = &writer.store;
    let folder = store.folder.join(SNAPSHOT);
    if let Some(taken) = store.history.snapshot {
        let mut records = changes(store, taken)?;
        let mut bytes = 0;
        for record in records.iter_mut().filter(|_| !store.busy) {
            if let Record::Kept(id, content) = record
                && let Content::Cloned(clone) = *content
            {
                let (from, to) =
                    (folder.join(clone.to_string()), store.folder.join(id.to_string()));
                // An earlier try may have been killed.
                let _ = fs::remove_file(&to);
                match fs::hard_link(&from, &to) {
                    Ok(()) => _ = fs::set_permissions(&to, PermissionsExt::from_mode(0o600)),
                    Err(_) => copy_with_holes(&tree::file(&from)?, &File::create(&to)?)?,
                }
                bytes += to.metadata()?.blocks() * 512;
                *content = Content::Alone(*id);
            }
        }
        // The changes are made, so their old content stays even if older journals cannot make room.
        let _ = writer.reserve(bytes);
        writer.store.rewrite(records)?;
    }
    if !writer.store.busy {
        let _ = fs::remove_dir_all(folder);
    }
    Ok(())
}

/// The records that a keeper would have written.
fn changes(store: &Store, taken: Time) -> io::Result<Vec<Record>> {
    let (history, mut now) = (&store.history, BTreeMap::<PathBuf, Node>::new());
    let mut records = Vec::from_iter(history.closed.map(Record::Closed));
    each_name(store, |_, _, path, node| {
        if history.rebuildable.contains(path.as_os_str()) {
            let mut count = u64::from(node.touched >= taken);
            tree::walk(path, Closed::Skip, |folder, name, _| {
                let Some(node) = folder.glance(name)? else { return Ok(false) };
                count += u64::from(node.touched >= taken);
                Ok(node.is_folder())
            })?;
            let built = [Record::Rebuildable(path.into()), Record::Built(path.into(), count)];
            records.extend(built.into_iter().filter(|_| count > 0));
            return Ok(false);
        }
        let was_there = history.before(path).is_some();
        let is_in_new_folder = path.parent().is_some_and(|parent| {
            now.contains_key(parent)
                && !history.before(parent).is_some_and(|it| it.node.is_folder())
        });
        records
            .extend((!was_there && !is_in_new_folder).then(|| Record::Before(path.into(), None)));
        now.insert(path.into(), node);
        Ok(true)
    })?;

    let gone = history.rebuildable.iter().filter(|folder| !Path::new(folder).exists());
    records.extend(gone.cloned().map(Record::Rebuildable));

    let places: HashMap<Inode, &Path> =
        now.iter().map(|(path, node)| (node.inode, &**path)).collect();
    // Such a file has at most moved, so it needs no copy, and shows as moved.
    let has_its_bytes = |before: &Before| {
        let path = places.get(&before.node.inode)?;
        let clone = store.contents.read(*history.kept.get(&before.id)?).ok()?;
        (now[*path].size == before.node.size && same_bytes(clone, tree::file(path).ok()?).ok()?)
            .then_some(())
    };
    let start: BTreeMap<&Path, &Before> = history
        .before
        .iter()
        .filter_map(|(path, at)| Some((Path::new(path), at.as_ref()?)))
        .collect();
    let mut ids = Ids::default();
    for (path, before) in start {
        let (old, new) = (&before.node, now.get(path));
        let is_sure = !old.is_file() || old.touched.seconds < taken.seconds - CLOCK_STEP_SECONDS;
        if new.is_some_and(|new| old.is_untouched(new))
            && (is_sure || has_its_bytes(before).is_some())
        {
            continue;
        }
        let (id, is_new) = ids.of(old);
        records.push(Record::Before(path.into(), Some(Before { node: old.clone(), id })));
        if old.is_file() && is_new && has_its_bytes(before).is_none() {
            records.extend(history.kept.get(&before.id).map(|content| Record::Kept(id, *content)));
        } else if old.is_folder() && !new.is_some_and(Node::is_folder) {
            records.push(Record::Listed(path.into()));
        }
    }
    Ok(records)
}

/// Shows `visit` every name that the journal covers, a folder before what it holds.
fn each_name(
    store: &Store,
    mut visit: impl FnMut(&Folder, &OsStr, &Path, Node) -> io::Result<bool>,
) -> io::Result<()> {
    let scope = &store.header.scope;
    let mut enter = |holder: &Folder, name: &OsStr, path: &Path| {
        // A grant can hold both what is left out and, below that, what the user named.
        let Some(node) = holder.glance(name)? else { return Ok(false) };
        let is_folder = node.is_folder();
        Ok(if scope.covers(path) { visit(holder, name, path, node)? } else { scope.leads_on(path) }
            && is_folder)
    };
    for grant in scope.grants() {
        if let Some((holder, name)) = Folder::holding(grant)?
            && enter(&holder, name, grant)?
        {
            tree::walk(grant, Closed::Skip, &mut enter)?;
        }
    }
    Ok(())
}

/// Numbers in the order that a history expects. The names of one file share theirs.
#[derive(Default)]
struct Ids(HashMap<Inode, FileId>);

impl Ids {
    /// With whether this is its first name.
    fn of(&mut self, node: &Node) -> (FileId, bool) {
        let next = self.0.len() as FileId;
        let id = *self.0.entry(node.inode).or_insert(next);
        (id, id == next)
    }
}

/// Of no particular kind, so that a walk does not take it for a closed folder and go on.
fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", printable(path)))
}

#[cfg(test)]
mod tests;
