//! Mends a journal whose last moments a power cut has taken, from the keeper's write-ahead log.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::store::Store;
use crate::journal::history::History;
use crate::journal::log::{Before, Content, FIRST_VERSION, FileId, Log, Record, Version};
use crate::journal::node::{Inode, Node};
use crate::journal::tree;
use crate::journal::write_ahead::{Saved, WRITE_AHEAD};

/// For a journal that is not sealed, and that nothing writes any more.
pub fn recover(store: &mut Store) -> io::Result<()> {
    store.append(lost_copies(store))?;
    // The run may have ended between a file's link into the store and its removal.
    for content in store.history.kept.values() {
        if let Content::Alone(id) = *content {
            // Without room for a copy, the file only keeps a second name.
            let _ = store.contents.detach(id);
        }
    }
    let path = store.folder.join(WRITE_AHEAD);
    let mut all = Vec::new();
    match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        // No call was made on the strength of a batch that is damaged.
        file => drop(Log::new(file?).catch_up(|saved: Saved| all.push(saved))),
    }
    let recorded = store.history.before.values().flatten();
    let recorded = HashMap::from_iter(recorded.map(|old| (old.node.inode, old.clone())));
    // Otherwise the log names every change of the run's, and any other is the host's.
    let lacks_records = store.history.closed.is_none() && store.has_restarted();
    for saved in all {
        let place = Place::of(&store.history, &recorded, &saved, lacks_records);
        place.map_or(Ok(()), |place| replay(store, place, saved))?;
    }
    store.sync()?;
    fs::remove_file(path)
}

/// Takes back each record of a copy that did not reach the disk.
fn lost_copies(store: &Store) -> Vec<Record> {
    let (history, is_lost) = (&store.history, |it: &Content| store.contents.has_lost(*it));
    let kept = history.kept.iter().filter(|(_, content)| is_lost(content));
    let versions = history.versions.iter().filter(|it| it.content.as_ref().is_some_and(is_lost));
    let emptied = |it: &Version| Version { content: Some(Content::Missing), ..it.clone() };
    let kept = kept.map(|(id, _)| Record::Kept(*id, Content::Missing));
    kept.chain(versions.map(emptied).map(Record::Version)).collect()
}

fn replay(store: &mut Store, place: Place, saved: Saved) -> io::Result<()> {
    let Saved { path, mut node, bytes } = saved;
    let content = node.is_file().then(|| store.contents.pack(&*bytes, node.size)).transpose()?;
    // Its other names may not be on record.
    node.links = 1;
    let next_id = store.history.inodes.len() as FileId;
    let record = match (place, content) {
        (Place::Copy(id), Some(content)) => Record::Kept(id, content),
        (Place::Copy(_), None) => return Ok(()),
        (Place::Start, Some(content)) => Record::Packed(path, node, content),
        (Place::Start, None) => Record::Before(path, Some(Before { node, id: next_id })),
        (Place::Version(id), content) => {
            let seen = node.touched;
            Record::Version(Version { id, path, node, content, seen, is_doubtful: false })
        }
    };
    store.append(vec![record])
}

/// What the journal lacks of a saved file.
enum Place {
    /// The bytes of a file that is on record.
    Copy(FileId),
    /// The record of what its path held at the start.
    Start,
    Version(FileId),
}

impl Place {
    fn of(
        history: &History,
        recorded: &HashMap<Inode, Before>,
        Saved { path, node, .. }: &Saved,
        lacks_records: bool,
    ) -> Option<Self> {
        let path = Path::new(path);
        let is_absent =
            |content: Option<&Content>| content.is_none_or(|it| *it == Content::Missing);
        let has_same_bytes = |old: &Node| (old.size, old.modified) == (node.size, node.modified);
        if let Some(old) = recorded.get(&node.inode).filter(|old| has_same_bytes(&old.node)) {
            let lacks_bytes = node.is_file() && is_absent(history.kept.get(&old.id));
            if lacks_bytes || history.knows(path) {
                return lacks_bytes.then_some(Self::Copy(old.id));
            }
        }
        if let Some(version) = history.versions.iter().find(|it| it.node.is_untouched(node)) {
            let lacks_bytes = node.is_file() && is_absent(version.content.as_ref());
            return lacks_bytes.then_some(Self::Version(version.id));
        }
        if !lacks_records || is_in_place(path, node) {
            return None;
        }
        if !history.knows(path) {
            return Some(Self::Start);
        }
        let last = history.versions.iter().map(|it| it.id).max().unwrap_or(FIRST_VERSION);
        (node.is_file() || node.target.is_some()).then_some(Self::Version(last + 1))
    }
}

/// A device's number can differ after a restart, so it is not compared.
fn is_in_place(path: &Path, node: &Node) -> bool {
    let now = tree::node(path).ok().flatten();
    now.is_some_and(|now| now.inode.number == node.inode.number && node.looks_like(&now))
}
