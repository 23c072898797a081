//! Carries out a plan. Whatever is replaced goes into the undo's own journal first, and each path
//! passes only through states that a second try recognises.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::content::copy_with_holes;
use super::dependencies::bytecode;
use super::plan::{Plan, Step, Treatment};
use super::reserve::{is_no_room, unless_full};
use super::shortage::Shortage;
use super::sources;
use super::writer::JournalWriter;
use crate::base::progress::Progress;
use crate::journal::log::{Before, Content, FileId, Record};
use crate::journal::node::{Node, Time};
use crate::journal::tree;
use crate::journal::tree::Folder;
use crate::journal::wire::PendingChange;
use crate::sys::handles;
use crate::sys::portable::rename_no_replace;

/// How often [`Restorer::run`] goes over the paths.
const PASSES: u64 = 4;

pub struct Restorer<'a> {
    plan: &'a Plan<'a>,
    writer: &'a mut JournalWriter,
    /// New content is made under this name, then renamed into place.
    spare_name: OsString,
    /// A name of each file that is back already, for its other names to link to.
    placed: HashMap<FileId, &'a Path>,
    new_times: HashMap<&'a Path, Time>,
    progress: Progress,
    pub shortage: Shortage<'a>,
    pub failures: BTreeMap<&'a Path, io::Error>,
}

impl<'a> Restorer<'a> {
    pub fn new(plan: &'a Plan<'a>, writer: &'a mut JournalWriter) -> Self {
        let spare_name = format!(".ari-undo-{}", plan.differences.store.header.id).into();
        let paths = plan.steps.values().filter(|step| step.verdict == Treatment::Restore).count();
        let progress = Progress::new("steps of the undo done", Some(PASSES * paths as u64));
        let (placed, failures) = (intact_names(plan), BTreeMap::new());
        let shortage = Shortage::new(plan, &writer.store);
        let new_times = sources::new_times(plan);
        Self { plan, writer, spare_name, placed, new_times, progress, shortage, failures }
    }

    pub fn run(&mut self) {
        let steps = self.plan.steps.iter().filter(|(_, step)| step.verdict == Treatment::Restore);
        let steps: Vec<_> = steps.map(|(path, step)| (*path, step)).collect();
        let sources: HashSet<_> = steps.iter().filter_map(|(_, step)| step.source).collect();
        self.remove_leftovers();
        // There may be room once the run's files are cleared.
        self.each(steps.iter(), |this, path, step| unless_full(this.take_shortcut(path, step)));
        self.each(steps.iter().rev(), |this, path, step| {
            this.clear(path, step, sources.contains(path))
        });
        self.each(steps.iter(), Self::place);
        // A later path may have freed the room that an earlier one lacked.
        if self.failures.values().any(is_no_room) {
            let is_waiting = |path: &Path| self.failures.get(path).is_some_and(is_no_room);
            let is_clear =
                |step: &Step| step.now.is_none() || step.is_folder_now() == step.wants_folder();
            let can_go_on = |(path, step): &&(&'a Path, &Step)| {
                is_waiting(path)
                    && step.difference.before.is_some()
                    && is_clear(step)
                    && !sources.contains(path)
            };
            let again: Vec<_> = steps.iter().filter(can_go_on).collect();
            again.iter().for_each(|(path, _)| drop(self.failures.remove(path)));
            self.each(again.into_iter(), Self::place);
        }
        self.each(steps.iter().rev(), Self::finish_folder);
        if self.writer.settle().is_ok() {
            self.shortage.finish(&mut self.writer.store);
        }
    }

    fn each<'s>(
        &mut self,
        steps: impl Iterator<Item = &'s (&'a Path, &'a Step<'a>)>,
        action: impl Fn(&mut Self, &'a Path, &'a Step<'a>) -> io::Result<()>,
    ) where
        'a: 's,
    {
        for &(path, step) in steps {
            self.progress.advance(1);
            if !self.failures.contains_key(path)
                && let Err(error) = action(self, path, step)
            {
                self.failures.insert(path, error);
            }
        }
    }

    /// An earlier try may have been killed with half a file written.
    fn remove_leftovers(&self) {
        if !self.writer.store.history.before.is_empty() {
            let parents: HashSet<_> = self.plan.steps.keys().filter_map(|p| p.parent()).collect();
            for folder in parents.into_iter().filter_map(|parent| Folder::find(parent).ok()?) {
                self.remove_spare(&folder);
            }
        }
    }

    fn remove_spare(&self, folder: &Folder) {
        let _ = folder.unlink(&*self.spare_name);
    }

    /// Where the old name is free, a file that moved simply moves back.
    fn take_shortcut(&mut self, path: &'a Path, step: &'a Step) -> io::Result<()> {
        let Some(before) = step.difference.before else { return Ok(()) };
        if step.now.is_some() || !(step.wants_folder() || step.source.is_some()) {
            return Ok(());
        }
        let Some((folder, name)) = Folder::holding(path)? else { return Ok(()) };
        if step.wants_folder() {
            return self.make_folder(&folder, path, name);
        }
        let is_leaving = |source: &&Path| {
            self.plan.steps.get(source).is_some_and(|step| step.verdict == Treatment::Restore)
        };
        if let Some(source) = step.source.filter(is_leaving)
            && !self.placed.contains_key(&before.id)
            && !self.writer.store.history.knows(source)
            && let Some((from, old_name)) = Folder::holding(source)?
        {
            self.keep(&from, source, PendingChange::Move)?;
            self.keep(&folder, path, PendingChange::Move)?;
            let rename = |from| folder.call(|to| rename_no_replace((from, old_name), (to, name)));
            // If it fails, the long way is still open.
            if tree::unlocked(from.0.as_fd(), || rename(from.0.as_fd())).is_ok() {
                self.placed.insert(before.id, path);
            }
        }
        Ok(())
    }

    /// Removes what cannot simply be replaced, and what holds another name's bytes.
    fn clear(&mut self, path: &'a Path, step: &Step, is_source: bool) -> io::Result<()> {
        let stays = step.difference.before.is_some()
            && step.is_folder_now() == step.wants_folder()
            && (!is_source || is_in_place(self.plan, step));
        if step.now.is_none() || stays {
            return Ok(());
        }
        let (folder, name) = holding(path)?;
        if is_source && folder.glance(name)?.is_none() {
            return Ok(());
        }
        self.remove(&folder, path, step.is_folder_now())
    }

    fn remove(&mut self, folder: &Folder, path: &Path, is_folder: bool) -> io::Result<()> {
        if let Some(inner) = is_folder.then(|| Folder::find(path)).transpose()?.flatten() {
            for item in inner.names()?.iter().map(|name| path.join(name)) {
                if self.plan.is_orphaned_bytecode(&item) {
                    self.remove(&inner, &item, item.ends_with(bytecode::CACHE))?;
                }
            }
        }
        self.keep(folder, path, PendingChange::Removal)?;
        let flags = if is_folder { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        Ok(folder.call(|folder| unlinkat(folder, path.file_name().unwrap_or_default(), flags))?)
    }

    fn place(&mut self, path: &'a Path, step: &Step) -> io::Result<()> {
        let Some(before) = step.difference.before else { return Ok(()) };
        let (folder, name) = holding(path)?;
        if step.wants_folder() {
            return self.make_folder(&folder, path, name);
        }
        let is_back = self.placed.get(&before.id) == Some(&path) || is_in_place(self.plan, step);
        if is_back && folder.glance(name)?.is_some() {
            self.keep(&folder, path, PendingChange::Metadata)?;
            set_metadata(&folder, name, &before.node)?;
        } else {
            self.keep(&folder, path, PendingChange::Removal)?;
            let mut before = before.clone();
            if let Some(&given) = self.new_times.get(path) {
                let old = std::mem::replace(&mut before.node.modified, given);
                unless_full(self.writer.store.append(vec![Record::Retimed(
                    path.into(),
                    given,
                    old,
                )]))?;
            }
            let before = &before;
            match self.replace(&folder, name, before, |this, to| {
                this.make(&folder, to, before, step.source)
            }) {
                Err(error) if is_no_room(&error) => {
                    self.place_on_full_disk(&folder, name, before, step)
                }
                result => result,
            }?;
        }
        self.placed.insert(before.id, path);
        Ok(())
    }

    fn replace(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        before: &Before,
        make: impl FnOnce(&mut Self, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let spare = self.spare_name.clone();
        let result = make(self, &spare).and_then(|()| {
            set_metadata(folder, &spare, &before.node)?;
            Ok(folder.call(|folder| renameat(folder, &*spare, folder, name))?)
        });
        // Renaming one name of a file onto another does nothing.
        if result.is_err() || before.node.links > 1 {
            self.remove_spare(folder);
        }
        result
    }

    /// There is no room for both the old file and the new.
    fn place_on_full_disk(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        before: &Before,
        step: &Step,
    ) -> io::Result<()> {
        let (store, size) = (self.plan.differences.store, before.node.size);
        // What is there now goes first, if that is going to help.
        if self.shortage.is_one_disk || step.now.as_ref().is_some_and(|now| now.size >= size) {
            let _ = folder.unlink(name);
        }
        self.writer.settle()?;
        let copy = |this: &mut Self, to: &OsStr| this.make(folder, to, before, step.source);
        let error = match self.with_room(size, |this| this.replace(folder, name, before, copy)) {
            Err(error) if is_no_room(&error) && self.shortage.is_one_disk => error,
            result => return result,
        };
        // The journal's copy becomes the file.
        let Some(kept @ Content::Alone(id)) = self.plan.differences.kept(before) else {
            return Err(error);
        };
        let link = |_: &mut Self, to: &OsStr| store.contents.link_to(id, folder, to);
        self.with_room(0, |this| this.replace(folder, name, before, link))?;
        let _ = self.with_room(0, |_| store.add_to_log(Record::Dropped(before.id)));
        store.contents.release(kept);
        Ok(())
    }

    /// Tries again for as long as room can be made for `bytes` in the workspace.
    fn with_room(
        &mut self,
        bytes: u64,
        action: impl Fn(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            match action(self) {
                Err(error)
                    if is_no_room(&error)
                        && self.shortage.make_room_to_restore(&mut self.writer.store, bytes) => {}
                result => return result,
            }
        }
    }

    fn make(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        before: &Before,
        source: Option<&Path>,
    ) -> io::Result<()> {
        if let Some(&other) = self.placed.get(&before.id) {
            let (from, other_name) = holding(other)?;
            self.keep(&from, other, PendingChange::Move)?;
            let link =
                |from| folder.call(|to| linkat(from, other_name, to, name, AtFlags::empty()));
            return Ok(tree::unlocked(from.0.as_fd(), || link(from.0.as_fd()))?);
        }
        let private = Mode::S_IRUSR | Mode::S_IWUSR;
        if let Some(target) = &before.node.target {
            return Ok(folder.call(|folder| symlinkat(&**target, folder, name))?);
        }
        if before.node.kind() != SFlag::S_IFREG {
            let kind = before.node.kind();
            return Ok(folder.call(|folder| handles::make_special(folder, name, kind))?);
        }
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(folder.call(|folder| openat(folder, name, flags, private))?);
        if let Some(content) = self.plan.differences.kept(before) {
            return self.plan.differences.store.contents.write_to(content, &file);
        }
        let source = source.ok_or_else(|| io::Error::other("its content was not kept"))?;
        let own = &self.writer.store;
        match own.history.before(source).and_then(|before| own.history.kept.get(&before.id)) {
            Some(&content) => own.contents.write_to(content, &file),
            None => copy_with_holes(&tree::file(source)?, &file),
        }
    }

    /// It stays open to its owner until all that it holds is back.
    fn make_folder(&mut self, folder: &Folder, path: &Path, name: &OsStr) -> io::Result<()> {
        if folder.glance(name)?.is_some_and(|node| node.is_folder()) {
            return Ok(());
        }
        self.keep(folder, path, PendingChange::Removal)?;
        self.with_room(0, |_| Ok(folder.call(|folder| mkdirat(folder, name, Mode::S_IRWXU))?))
    }

    fn finish_folder(&mut self, path: &'a Path, step: &Step) -> io::Result<()> {
        let Some(old) = step.difference.old().filter(|old| old.is_folder()) else { return Ok(()) };
        let (folder, name) = holding(path)?;
        self.keep(&folder, path, PendingChange::Metadata)?;
        set_metadata(&folder, name, old)
    }

    fn keep(&mut self, folder: &Folder, path: &Path, pending: PendingChange) -> io::Result<()> {
        while !self.shortage.given_up.contains(path) {
            match self.record(folder, path, pending) {
                Err(error)
                    if is_no_room(&error)
                        && self.shortage.make_room_to_keep(&mut self.writer.store, path) => {}
                result => return result.map(|()| self.shortage.note_kept(path, pending)),
            }
        }
        Ok(())
    }

    fn record(&mut self, folder: &Folder, path: &Path, pending: PendingChange) -> io::Result<()> {
        let store = &mut self.writer.store;
        if let Some(parent) = path.parent()
            && !store.history.folder_times.contains_key(parent.as_os_str())
            && !store.history.knows(parent)
            && store.header.scope.covers(parent)
        {
            let time = Node::of_open(&folder.0)?.modified;
            store.append(vec![Record::FolderTime(parent.into(), time)])?;
        }
        self.writer.news.clear();
        self.writer.keep(folder, path, pending)?;
        if pending == PendingChange::Removal && self.holds_users_work(path) {
            self.writer.store.sync()?;
        }
        Ok(())
    }

    /// Only `--force` replaces that. A power cut must not then lose it.
    fn holds_users_work(&self, path: &Path) -> bool {
        let Some(step) = self.plan.steps.get(path).filter(|_| self.plan.force) else {
            return false;
        };
        let is_as_left = |now: &Node| step.difference.left().is_some_and(|it| it.is_untouched(now));
        self.plan.differences.store.history.foreign(path).is_some()
            || step.now.as_ref().is_some_and(|now| !now.is_folder() && !is_as_left(now))
    }
}

fn holding(path: &Path) -> io::Result<(Folder, &OsStr)> {
    Folder::holding(path)?.ok_or_else(|| io::Error::other("its folder is gone"))
}

/// The file at this path has its old bytes, and lacks only its old mode, owner or times.
fn is_in_place(plan: &Plan, step: &Step) -> bool {
    let Some(before) = step.difference.before else { return false };
    let is_old = |node: &Node| node.is_file() && node.inode == before.node.inode;
    before.node.is_file()
        && plan.differences.kept(before).is_none()
        && step.now.as_ref().is_some_and(|now| {
            is_old(now) || (now.is_file() && step.difference.left().is_some_and(is_old))
        })
}

/// For each file with several names, one that is as it was at the start.
fn intact_names<'a>(plan: &Plan<'a>) -> HashMap<FileId, &'a Path> {
    let history = &plan.differences.store.history;
    let names =
        history.before.iter().filter_map(|(path, at)| Some((Path::new(path), at.as_ref()?)));
    let is_intact = |path: &Path, old: &Node| match plan.steps.get(path) {
        Some(step) => step.verdict == Treatment::Done,
        None => {
            !plan.differences.all.contains_key(path)
                && tree::node(path).ok().flatten().is_some_and(|now| old.looks_like(&now))
        }
    };
    names
        .filter(|(path, Before { node, .. })| node.has_other_names() && is_intact(path, node))
        .map(|(path, before)| (before.id, path))
        .collect()
}

/// A folder's time is set apart, once nothing more will change in it.
fn set_metadata(folder: &Folder, name: &OsStr, wanted: &Node) -> io::Result<()> {
    let handle = folder.handle(name)?;
    let now = Node::of_open(&handle)?;
    if now.kind() != wanted.kind() {
        return Err(io::Error::other("it changed while it was being restored"));
    }
    if now.owner != wanted.owner {
        let (user, group) = (Uid::from_raw(wanted.owner.0), Gid::from_raw(wanted.owner.1));
        let chown = |user| handles::set_owner(handle.as_fd(), user, group);
        // Only root may give a file away, and the content matters more.
        let _ = chown(Some(user)).or_else(|_| chown(None));
    }
    if let Some(attributes) = &wanted.attributes {
        match tree::set_attributes(handle.as_fd(), attributes) {
            Err(Errno::EPERM | Errno::ENOTSUP) => {}
            result => result?,
        }
    }
    if wanted.target.is_none() {
        tree::set_mode(handle.as_fd(), wanted.permissions())?;
    }
    if wanted.is_folder() { Ok(()) } else { set_time(folder, name, wanted.modified) }
}

pub fn set_time(folder: &Folder, name: &OsStr, time: Time) -> io::Result<()> {
    let (accessed, modified) =
        (TimeSpec::UTIME_OMIT, TimeSpec::new(time.seconds, time.nanos.into()));
    let how = UtimensatFlags::NoFollowSymlink;
    Ok(folder.call(|folder| utimensat(folder, name, &accessed, &modified, how))?)
}
