//! What an undo goes back to, where that is not simply what the run found. It is set in the
//! history in memory, so that the plan and the restore need know nothing of it.

use std::collections::BTreeMap;
use std::path::Path;

use super::repository::{Membership, Repositories};
use super::store::Store;
use super::{database, versions};
use crate::journal::history::History;
use crate::journal::log::{Before, FileId, Foreign, Record, Version};
use crate::journal::node::{Inode, Node};
use crate::journal::{sqlite, tree};

/// `interrupted` is the journal of an earlier try.
pub fn set(store: &mut Store, interrupted: Option<&History>, force: bool) {
    use_backups(&mut store.history, interrupted);
    if force { add_missing_folders(store) } else { use_versions(store) }
}

/// The host may have removed or renamed the folder in which something of the journal's belongs.
fn add_missing_folders(store: &mut Store) {
    let (history, scope) = (&mut store.history, &store.header.scope);
    let mut folders = BTreeMap::new();
    for (path, old) in
        history.before.iter().filter_map(|(path, old)| Some((Path::new(path), old.as_ref()?)))
    {
        for up in path.ancestors().skip(1).take_while(|up| scope.covers(up) && !history.knows(up)) {
            let is_missing = || matches!(tree::node(up), Ok(None)).then(|| folder_for(old));
            if folders.entry(up.to_owned()).or_insert_with(is_missing).is_none() {
                break;
            }
        }
    }
    for (path, folder) in folders.into_iter().filter(|(_, folder)| folder.is_some()) {
        history.after.remove(path.as_os_str());
        history.before.insert(path.into(), folder);
    }
}

/// A file that was moved, and has since changed or gone, comes back from its copy.
fn use_backups(history: &mut History, interrupted: Option<&History>) {
    let is_lost = |path: &Path, left: &Node| {
        !interrupted.is_some_and(|earlier| earlier.knows(path))
            && !tree::node(path).ok().flatten().is_some_and(|now| left.looks_like(&now))
    };
    let needed = history.after.iter().filter_map(|(path, after)| {
        let id = *history.unkept.get(&after.node.inode)?;
        let content = *history.backups.get(&id)?;
        is_lost(path.as_ref(), &after.node).then_some(Record::Kept(id, content))
    });
    needed.collect::<Vec<_>>().into_iter().for_each(|record| history.apply(record));
}

/// A path goes back to the last version that the host saved there, so that the user's work stays.
fn use_versions(store: &mut Store) {
    if store.history.versions.is_empty() {
        return;
    }
    let start = store.history.clone();
    let latest: BTreeMap<&Path, &Version> = versions::replaced(&start)
        .filter(|(_, version)| !version.is_doubtful)
        .map(|(_, version)| (version.path.as_ref(), version))
        .collect();
    let mut repositories = Repositories::new(&start);
    for (path, version) in latest {
        let git = repositories.membership(path);
        let is_database = database::belongs_to_one(store, path);
        if is_database && put_database(&mut store.history, &start, sqlite::main_file(path)) {
            continue;
        }
        // These refer to other files, which would go back further.
        let is_part = |git: Membership| git.is_new || path.iter().any(|name| name == "reftable");
        if is_database || git.is_some_and(is_part) {
            if start.after(path).is_some() {
                store.history.foreign.entry(path.into()).or_insert(Foreign::Shared);
            }
        } else if has_room_for(&start, path) {
            put(&mut store.history, path, version);
        }
    }
}

/// False unless the journal has all of the database's files as they were at one moment.
fn put_database(history: &mut History, start: &History, main: &Path) -> bool {
    let ids = start.databases.get(main.as_os_str()).map_or(&[][..], Vec::as_slice);
    let members = sqlite::members(main);
    if ids.is_empty() || !members.iter().all(|member| has_room_for(start, member)) {
        return false;
    }
    members.iter().for_each(|member| _ = history.before.insert(member.into(), None));
    for version in start.versions.iter().filter(|version| ids.contains(&version.id)) {
        put(history, version.path.as_ref(), version);
    }
    true
}

/// Not where a file stood in place of its folder, nor in place of what needs the name to go back.
fn has_room_for(history: &History, path: &Path) -> bool {
    let is_replaceable = |old: &Before| {
        !old.node.is_folder() && (!old.node.is_file() || history.kept.contains_key(&old.id))
    };
    let is_folder = |up| history.before(up).is_none_or(|old| old.node.is_folder());
    history.before(path).is_none_or(is_replaceable) && path.ancestors().skip(1).all(is_folder)
}

fn put(history: &mut History, path: &Path, version: &Version) {
    let saved = Before { node: Node { links: 1, ..version.node.clone() }, id: version.id };
    for up in path.ancestors().skip(1) {
        if history.knows(up) && history.before(up).is_none() {
            let left = history.after(up).map(|after| after.node.clone()).filter(Node::is_folder);
            let folder =
                left.map_or_else(|| folder_for(&saved), |node| Before { node, id: FileId::MAX });
            history.before.insert(up.into(), Some(folder));
        }
    }
    history.before.insert(path.into(), Some(saved));
    history.kept.extend(version.content.map(|content| (version.id, content)));
    history.seen.insert(path.into(), version.seen);
}

/// A folder that is no more open than what it is made to hold.
fn folder_for(held: &Before) -> Before {
    let readers = held.node.mode & 0o044;
    let mode = 0o040_700 | readers | readers >> 2;
    let inode = Inode { device: 0, number: 0 };
    let node = Node { inode, mode, target: None, attributes: None, ..held.node.clone() };
    Before { node, id: FileId::MAX }
}
