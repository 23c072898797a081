//! An undo on a full disk. It keeps what it replaces where it can, but gives up the run's own
//! files sooner than fail: they may be what filled the disk. Nothing of the user's is given up.

use std::collections::{BTreeSet, BinaryHeap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::content::SMALL;
use super::plan::{Plan, Step};
use super::reserve::{Reserve, is_nearly_full};
use super::store::Store;
use crate::journal::log::{Content, Record};
use crate::journal::wire::PendingChange;

/// This much of the run's work stays even on a disk that it filled, so its edits can come back.
const STAYS_KEPT: u64 = 1 << 20;

pub struct Shortage<'a> {
    plan: &'a Plan<'a>,
    reserve: Reserve,
    /// The store shares its disk with the workspace.
    pub is_one_disk: bool,
    began_full: bool,
    /// The run's files of which the undo has a copy, by size.
    expendable: BinaryHeap<(u64, &'a Path)>,
    /// Paths that are replaced without being kept.
    pub given_up: BTreeSet<&'a Path>,
}

impl<'a> Shortage<'a> {
    pub fn new(plan: &'a Plan<'a>, own: &Store) -> Self {
        let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
        let is_one_disk = device(&own.folder) == device(own.header.scope.workspace());
        Self {
            plan,
            reserve: Reserve::of(&own.state),
            is_one_disk,
            began_full: is_one_disk && is_nearly_full(&own.folder),
            expendable: BinaryHeap::new(),
            given_up: BTreeSet::new(),
        }
    }

    /// Call this once what is at `path` is kept.
    pub fn note_kept(&mut self, path: &Path, pending: PendingChange) {
        if pending == PendingChange::Removal
            && let Some((&path, step)) = self.plan.steps.get_key_value(path)
            && let Some(now) = step.now.as_ref().filter(|now| now.is_file())
            && self.is_expendable(path, step)
        {
            self.expendable.push((now.size, path));
        }
    }

    /// For a store with no room to keep `path`. False once there is nothing more to try.
    pub fn make_room_to_keep(&mut self, own: &mut Store, path: &Path) -> bool {
        let Some((&path, step)) = self.plan.steps.get_key_value(path) else { return false };
        let size = step.now.as_ref().filter(|now| now.is_file()).map_or(0, |now| now.size);
        if !self.is_expendable(path, step) {
            return self.give_up_larger_than(own, 0) || self.reserve.release();
        }
        self.give_up_larger_than(own, size.max(SMALL))
            || (size <= SMALL && self.reserve.release())
            || self.give_up(own, path)
    }

    /// For a workspace with no room for what comes back.
    pub fn make_room_to_restore(&mut self, own: &mut Store, bytes: u64) -> bool {
        self.is_one_disk
            && (self.give_up_larger_than(own, SMALL) || (bytes <= SMALL && self.reserve.release()))
    }

    /// A copy in the store would leave the disk as full as the run did.
    pub fn finish(&mut self, own: &mut Store) {
        let mut kept: u64 = self.expendable.iter().map(|(size, _)| size).sum();
        while let Some(&(size, _)) = self.expendable.peek().filter(|_| self.began_full)
            && (kept > STAYS_KEPT || (size > SMALL && is_nearly_full(&own.folder)))
            && self.give_up_larger_than(own, 0)
        {
            kept -= size;
        }
    }

    /// The files among those given up. Folders and links have no content to lose.
    pub fn lost(&self) -> impl Iterator<Item = &'a Path> {
        let is_file =
            |path: &&Path| self.plan.steps[*path].now.as_ref().is_some_and(|it| it.is_file());
        self.given_up.iter().copied().filter(is_file)
    }

    /// It holds nothing, or just what the run wrote there.
    fn is_expendable(&self, path: &Path, step: &Step) -> bool {
        let history = &self.plan.differences.store.history;
        let Some(now) = step.now.as_ref().filter(|now| !now.is_folder()) else { return true };
        step.difference.after.is_some_and(|after| {
            let is_as_left =
                after.node.is_untouched(now) || (!self.plan.force && after.node.looks_like(now));
            is_as_left && !after.late
        }) && history.foreign(path).is_none()
            && !history.unkept.contains_key(&now.inode)
    }

    fn give_up_larger_than(&mut self, own: &mut Store, size: u64) -> bool {
        if self.expendable.peek().is_none_or(|(largest, _)| *largest <= size) {
            return false;
        }
        self.expendable.pop().map(|(_, path)| self.give_up(own, path)).is_some()
    }

    /// False if it was given up already.
    fn give_up(&mut self, own: &mut Store, path: &'a Path) -> bool {
        if let Some(id) = own.history.before(path).filter(|it| it.node.is_file()).map(|it| it.id) {
            // The journal then names a file that is not there, so it cannot restore wrong bytes.
            let kept = own.history.kept.get(&id).copied();
            if matches!(kept, Some(Content::Alone(_)))
                || own.append(vec![Record::Kept(id, Content::Alone(id))]).is_ok()
            {
                kept.into_iter().for_each(|kept| own.contents.release(kept));
            }
        }
        self.given_up.insert(path)
    }
}
