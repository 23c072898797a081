//! Ends a turn's part of the journal and begins the next, while the keeper makes no change.
//!
//! One append does both, so a kill leaves either the old turn open or the new one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use super::content::same_bytes;
use super::difference::Differences;
use super::writer::{JournalWriter, room_for};
use super::{database, outcome, seal, turns};
use crate::audit::{Chain, Event};
use crate::journal::authors::{Claim, Stamp};
use crate::journal::log::{Before, Content, FileId, Record};
use crate::journal::node::{Inode, Node};
use crate::journal::{sqlite, tree};
use crate::records::activity::EndedTurn;
use crate::screen::Trust;
use crate::sys::lease::has_writer;

/// For a turn in which the keeper made no change: whether a file that was open has been written.
pub fn was_written(writer: &JournalWriter) -> bool {
    let mut found =
        writer.store.history.before.iter().filter_map(|(path, at)| Some((path, at.as_ref()?)));
    found.any(|(path, before)| !is_still(path.as_ref(), &before.node))
}

fn is_still(path: &Path, node: &Node) -> bool {
    let now = tree::node(path).ok().flatten();
    now.is_some_and(|now| now.inode == node.inode && Stamp::of(node).fits(&now))
}

/// After an error the turn goes on. `None` for one that changed nothing.
pub fn end_turn(writer: &mut JournalWriter) -> io::Result<Option<EndedTurn>> {
    // The calls that wait for these start over, in the next turn.
    std::mem::take(&mut writer.copies).cancel(&writer.store.contents);
    let left = seal::describe(writer, None)?;
    writer.store.append(left)?;
    let open = open_files(writer)?;
    let differences = Differences::of(&writer.store);
    let turn = turns::describe(&differences);
    let mut needless = outcome::needless_copies(&differences);
    let is_open =
        |id: FileId| open.values().any(|it| it.inode == writer.store.history.inodes[id as usize]);
    needless.retain(|(id, _)| !is_open(*id));

    let mut records = Vec::from_iter(needless.iter().map(|(id, _)| Record::Dropped(*id)));
    records.push(Record::TurnEnded { at: SystemTime::now().into(), is_idle: turn.is_none() });
    records.extend(carry_over(writer, &open));
    writer.store.append(records)?;
    needless.into_iter().for_each(|(_, content)| writer.store.contents.release(content));
    writer.begin_turn();
    if let Some(EndedTurn { number, changes }) = &turn {
        let (run, paths) = (&writer.store.header.id, changes.for_the_chain());
        let details = json!({"run": run, "turn": number, "paths": paths});
        let event = Event::new("turn_ended", "supervisor", Trust::System, details);
        // If the chain is broken, the run's end says so.
        let _ = Chain::open(&writer.store.state).and_then(|chain| chain.append(&[event]));
    }
    Ok(turn)
}

/// Those that the command has open for writing, by each of their names.
fn open_files(writer: &mut JournalWriter) -> io::Result<BTreeMap<PathBuf, Node>> {
    let Some(authors) = &mut writer.authors else { return Ok(BTreeMap::new()) };
    let (claims, history) = (&authors.catch_up()?.claims, &writer.store.history);
    let open = history.after.iter().filter(|(path, at)| {
        at.node.is_file()
            && claims.get(&at.node.inode) == Some(&Claim::Open)
            && history.knows(path.as_ref())
    });
    // The claim on a file that the keeper cannot watch outlasts its close.
    let is_closed =
        |path: &Path| tree::file(path).is_ok_and(|it| has_writer(it.as_fd()) == Some(false));
    // One that was written and closed since it was listed has that write in the next turn.
    let open =
        open.filter(|(path, at)| !(is_closed(path.as_ref()) && is_still(path.as_ref(), &at.node)));
    Ok(open.map(|(path, at)| (path.into(), at.node.clone())).collect())
}

/// No call announces a write to a file that is open already, so the next turn keeps it at once.
fn carry_over(writer: &mut JournalWriter, open: &BTreeMap<PathBuf, Node>) -> Vec<Record> {
    let first_id = writer.store.history.inodes.len() as FileId;
    let mut copies = HashMap::<Inode, (FileId, Content)>::new();
    for (path, node) in open {
        let id = first_id + copies.len() as FileId;
        copies.entry(node.inode).or_insert_with(|| (id, copy(writer, id, path, node)));
    }
    // A database that was written meanwhile was not copied as of one moment.
    let is_torn = |(path, node): &(&PathBuf, &Node)| {
        !is_still(path, node) && database::belongs_to_one(&writer.store, path)
    };
    let torn: HashSet<_> =
        open.iter().filter(is_torn).map(|(path, _)| sqlite::main_file(path)).collect();
    let (mut records, mut kept) = (Vec::new(), Vec::new());
    for (path, node) in open {
        let (id, content) = copies[&node.inode];
        records.push(Record::Before(path.into(), Some(Before { node: node.clone(), id })));
        let is_whole = !torn.contains(sqlite::main_file(path));
        kept.push(Record::Kept(id, if is_whole { content } else { Content::Missing }));
    }
    records.into_iter().chain(kept).collect()
}

fn copy(writer: &mut JournalWriter, id: FileId, path: &Path, node: &Node) -> Content {
    let store = &writer.store;
    let unchanged = store.history.before(path).filter(|old| old.node.is_untouched(node));
    let earlier = unchanged.and_then(|old| store.history.kept.get(&old.id)).filter(|kept| {
        store
            .contents
            .read(**kept)
            .and_then(|it| same_bytes(it, tree::file(path)?))
            .unwrap_or(false)
    });
    earlier.copied().unwrap_or_else(|| {
        let file = tree::file(path).ok();
        let file = file.filter(|file| room_for(file).is_ok_and(|it| writer.reserve_for_turn(it)));
        file.and_then(|file| writer.copy(id, file).ok()).unwrap_or(Content::Missing)
    })
}
