//! Makes a git command that changes the work tree happen whole or not at all.
//!
//! Git only warns when it cannot remove a file, and never learns that content was refused after it
//! closed one. It would go on to update the index and `HEAD`, and the next commit would revert the
//! file. So after any refusal its other changes are rolled back, and its index update fails.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Pid, UnlinkatFlags, symlinkat, unlinkat};

use super::checker::{Checker, entries};
use super::classify::Class;
use super::process::Process;
use super::rejection::{Checked, protected};
use super::{Abort, Decision};
use crate::base::denial::Denial;
use crate::base::descriptors::{Copy, entry_at, open_entry, unlink};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::parent;
use crate::journal::Recorder;
use crate::protect::secrets::Shown;

/// How much of the files that one command replaces is held for a rollback.
const MAX_HELD_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct Operations {
    by_thread: HashMap<Pid, Operation>,
    /// Recent threads that have no operation, so that /proc is read once for each.
    others: [Option<Pid>; 16],
    /// The files that a rollback has written, with content that the command could read before.
    pub put_back: Vec<PathBuf>,
}

struct Operation {
    process: Process,
    /// Where it holds `index.lock`. None for a git that works without it.
    git_dir: Option<PathBuf>,
    is_sparse: bool,
    steps: Vec<Step>,
    held_bytes: u64,
    refusal: Option<Denial>,
    /// Git got no error that it takes for fatal.
    unaware: bool,
}

/// A path in the work tree, and what it held.
struct Step(PathBuf, Before);

enum Before {
    Nothing,
    File(Copy),
    Link(PathBuf),
    Folder(u32),
    Unknown,
}

impl Operations {
    /// The thread whose operation this one's calls belong to, and its git folder.
    pub fn locking(&self, thread: Pid) -> Option<(Pid, &Path)> {
        Some((thread, self.by_thread.get(&thread)?.git_dir.as_deref()?))
    }

    /// The locking git command, for a process that `checkout.workers` has started.
    pub fn locking_for_worker(&self, thread: Pid) -> Option<(Pid, &Path)> {
        self.by_thread.values().find(|operation| operation.git_dir.is_some())?;
        let worker = Process::of(thread).filter(|it| it.has_argument("checkout--worker"))?;
        self.locking(worker.parent()?)
    }

    /// The thread itself, unless it is such a worker.
    fn acting_for(&self, thread: Pid) -> Pid {
        self.locking_for_worker(thread).map_or(thread, |(git, _)| git)
    }

    /// That command changes no commit, so a file that it cannot remove may just stay. It also passes
    /// over an index that it cannot write.
    pub fn is_sparse_checkout(&self, thread: Pid) -> bool {
        self.by_thread.get(&thread).is_some_and(|operation| operation.is_sparse)
    }

    pub fn begin(&mut self, thread: Pid, change: &Change) {
        if self.by_thread.get(&thread).is_some_and(|known| !known.process.is_alive()) {
            self.by_thread.remove(&thread);
        }
        let git_dir = match *change {
            Change::Open { entry, .. } if entry.stat.is_none() && is_index_lock(entry) => {
                Some(parent(entry.path()).to_owned())
            }
            Change::Remove { .. } if !self.by_thread.contains_key(&thread) => {
                let slot = thread.as_raw() as usize % self.others.len();
                if self.others[slot].replace(thread) == Some(thread) {
                    return;
                }
                None
            }
            _ => return,
        };
        let is_at_work =
            |it: &Process| it.is_git() && (git_dir.is_some() || works_without_lock(it));
        let Some(process) = Process::of(thread).filter(is_at_work) else { return };
        self.by_thread.retain(|_, operation| operation.process.is_alive());
        let (steps, held_bytes, refusal, unaware) = Default::default();
        let is_sparse = process.is_git_command("sparse-checkout");
        let operation =
            Operation { process, git_dir, is_sparse, steps, held_bytes, refusal, unaware };
        self.by_thread.insert(thread, operation);
    }

    /// Call before the change is judged, since the checker makes some changes itself.
    pub fn remember(&mut self, thread: Pid, change: &Change) {
        let is_new = matches!(change, Change::Open { entry, .. } if entry.stat.is_none());
        let may_be_worker = is_new && !self.by_thread.contains_key(&thread);
        let thread = if may_be_worker { self.acting_for(thread) } else { thread };
        let Some(operation) = self.by_thread.get_mut(&thread) else { return };
        let [Some(entry), None] = entries(change) else { return };
        let before = match change {
            _ if !operation.is_in_work_tree(entry.path()) => return,
            _ if entry.stat.is_none() => Before::Nothing,
            Change::Remove { .. } => operation.hold(entry).unwrap_or(Before::Unknown),
            _ => return,
        };
        operation.steps.push(Step(entry.path().to_owned(), before));
    }

    /// The operation can no longer succeed.
    pub fn fail(&mut self, thread: Pid, denial: &Denial, unaware: bool) {
        if let Some(operation) = self.by_thread.get_mut(&thread)
            && operation.is_in_work_tree(Path::new(&denial.target))
        {
            operation.unaware = unaware && (operation.refusal.is_none() || operation.unaware);
            operation.refusal.get_or_insert_with(|| denial.clone());
        }
    }
}

/// The hooks of `git commit -a` and `git commit FILE` get a draft of the index, which is itself a lock.
fn is_index_lock(entry: &Entry) -> bool {
    let name = entry.name().as_encoded_bytes();
    matches!(name, b"index.lock" | b"index.lock.lock")
        || name.starts_with(b"next-index-") && name.ends_with(b".lock.lock")
}

/// `git apply`, `git worktree remove`, `git submodule deinit`, and the `git clean` of `git stash -u`.
/// Stopped half-way, each leaves files missing.
fn works_without_lock(git: &Process) -> bool {
    git.has_argument("apply")
        || git.is_submodule_deinit()
        || git.has_argument("clean") && is_part_of_stash(git)
        || git.is_git_command("worktree") && git.has_argument("remove")
}

pub(super) fn is_part_of_stash(git: &Process) -> bool {
    git.parent().and_then(Process::of).is_some_and(|it| it.has_argument("stash"))
}

impl Operation {
    fn is_in_work_tree(&self, path: &Path) -> bool {
        let is_gits = self.git_dir.as_deref().is_some_and(|git_dir| {
            let linked = parent(git_dir).ends_with("worktrees");
            path.starts_with(if linked { parent(parent(git_dir)) } else { git_dir })
        });
        !is_gits && !parent(path).iter().any(|name| name == ".git")
    }

    fn hold(&mut self, entry: &Entry) -> Option<Before> {
        Some(match entry.kind()? {
            Kind::File => {
                let file = open_entry(entry, nix::fcntl::OFlag::O_RDONLY).ok()?;
                let copy = Copy::of(&file, MAX_HELD_BYTES - self.held_bytes).ok()?;
                self.held_bytes += copy.content.len() as u64;
                Before::File(copy)
            }
            Kind::Link => Before::Link(entry.path().read_link().ok()?),
            Kind::Folder => Before::Folder(entry.path().metadata().ok()?.permissions().mode()),
            Kind::Special => return None,
        })
    }
}

impl Checker {
    /// If this call commits or drops git's lock, ends the operation, and stops one that has failed.
    pub fn release_lock(&mut self, change: &Change, recorder: &mut Recorder) -> Option<Decision> {
        let (Change::Rename { from: lock, .. } | Change::Remove { entry: lock }) = change else {
            return None;
        };
        let (thread, git_dir) = self.operations.locking(self.caller)?;
        if !is_index_lock(lock) || parent(lock.path()) != git_dir {
            return None;
        }
        for denial in self.restore_removed(Some(thread), recorder) {
            self.operations.fail(thread, &denial, true);
        }
        let drops_lock = matches!(change, Change::Remove { .. });
        let goes_on = drops_lock || self.operations.is_sparse_checkout(thread);
        let abort = self.abort(goes_on, recorder)?;
        // A lock that stayed would stop every later git command.
        if drops_lock && recorder.before(change).is_ok() {
            let _ = unlink(lock);
        }
        Some(abort)
    }

    /// After a refusal.
    pub fn refused(
        &mut self,
        change: &Change,
        denial: Denial,
        recorder: &mut Recorder,
    ) -> Decision {
        let removal = match change {
            // Git tries to remove every folder that it has emptied.
            Change::Remove { entry } if entry.kind() == Some(Kind::Folder) => {
                return Decision::Refuse(denial);
            }
            Change::Remove { .. } if self.operations.is_sparse_checkout(self.caller) => {
                return Decision::Refuse(denial);
            }
            change => matches!(change, Change::Remove { .. }),
        };
        self.stop_unlocked(denial, removal, recorder)
    }

    /// For a path that the run may only read, in a work tree of which it may write a part. None if
    /// the caller is not a git that is changing a work tree.
    pub fn refused_outside(
        &mut self,
        entry: &Entry,
        caller: Pid,
        denial: Denial,
        recorder: &mut Recorder,
    ) -> Option<Decision> {
        let change = match entry.kind() {
            Some(_) => Change::Remove { entry },
            None => Change::Make { entry, kind: Kind::File },
        };
        self.caller = self.operations.acting_for(caller);
        self.operations.begin(self.caller, &change);
        let is_at_work = self.operations.by_thread.contains_key(&self.caller);
        is_at_work.then(|| self.refused(&change, denial, recorder))
    }

    /// A git without the lock has no later call that could fail, so it is stopped at once.
    pub fn stop_unlocked(
        &mut self,
        denial: Denial,
        unaware: bool,
        recorder: &mut Recorder,
    ) -> Decision {
        self.operations.fail(self.caller, &denial, unaware);
        let operation = self.operations.by_thread.get(&self.caller);
        let is_last = operation.is_some_and(|operation| operation.git_dir.is_none());
        is_last.then(|| self.abort(true, recorder)).flatten().unwrap_or(Decision::Refuse(denial))
    }

    /// Ends the caller's operation. `goes_on` says that git would pass over an error from this call.
    pub fn abort(&mut self, goes_on: bool, recorder: &mut Recorder) -> Option<Decision> {
        let Operation { process, git_dir, is_sparse, steps, refusal, unaware, .. } =
            self.operations.by_thread.remove(&self.caller)?;
        let denial = refusal?;
        let (has_changed, mut left) = (!steps.is_empty(), 0);
        // The journal must know a file that was just put back for the run's, as a step may remove it.
        recorder.after(None);
        for step in steps.into_iter().rev() {
            left += usize::from(self.roll_back(step, recorder).is_err());
            recorder.after(None);
        }
        let outcome = match left {
            0 if !has_changed => String::new(),
            0 => "; git's changes to the work tree were rolled back".into(),
            _ => format!("; {left} of git's changes could not be rolled back; see `git status`"),
        };
        let by = match goes_on {
            false => Abort::Error,
            true if unaware || git_dir.is_none() || is_sparse => Abort::Signal,
            true => Abort::Itself,
        };
        let leaves =
            |name| by == Abort::Signal && git_dir.as_ref().is_some_and(|it| it.join(name).exists());
        let advice = if leaves("rebase-merge") {
            // After a signal, `--continue` would take the step that failed for done.
            "; end the rebase with `git rebase --abort`"
        } else if leaves("MERGE_AUTOSTASH") {
            "; bring your uncommitted edits back with `git merge --quit; git stash pop`"
        } else if process.is_git_command("reset") && is_part_of_stash(&process) {
            "; the stash was made, and holds any untracked files that it took"
        } else {
            ""
        };
        let message = format!("denied: {denial}{outcome}{advice}");
        Some(Decision::Abort { denial, message, by })
    }

    /// Judged like any change of the command's, since the path may have become protected.
    fn roll_back(&mut self, Step(path, before): Step, recorder: &mut Recorder) -> Checked {
        let entry = match entry_at(&path) {
            Err(nix::Error::ENOENT) if matches!(before, Before::Nothing) => return Ok(()),
            entry => &entry?,
        };
        let (folder, name) = (entry.folder(), entry.name());
        match (before, entry.kind()) {
            (Before::Nothing, Some(kind)) => {
                let how = match kind {
                    Kind::Folder => UnlinkatFlags::RemoveDir,
                    _ => UnlinkatFlags::NoRemoveDir,
                };
                self.replay(&Change::Remove { entry }, recorder, || {
                    Ok(unlinkat(folder, name, how)?)
                })
            }
            // The call failed, or a later step has put the file back.
            (Before::Nothing, None) | (_, Some(_)) => Ok(()),
            (Before::File(copy), None) if self.class_of(entry) == Class::Named => {
                self.install_checked_out(entry, copy, None, recorder)
            }
            (Before::File(copy), None) if self.class_of(entry).is_open() => {
                let change = Change::Make { entry, kind: Kind::File };
                self.replay(&change, recorder, || Ok(copy.install(entry)?))?;
                // It is no new secret of the host's, unless a stand-in showed something else.
                let differs = |shown: &Shown| !shown.is_file_with(&copy.content);
                if !self.masks.shown(&path).is_some_and(differs) {
                    self.operations.put_back.push(path);
                }
                Ok(())
            }
            (Before::Link(target), None) => {
                // Brings the other runs' pins up to date.
                self.shared_pins.iter().try_for_each(|pins| pins.add(&[]))?;
                let change = Change::Symlink { entry, target: &target };
                self.replay(&change, recorder, || Ok(symlinkat(&target, folder, name)?))
            }
            (Before::Folder(mode), None) => {
                let mode = Mode::from_bits_truncate(mode as _);
                let change = Change::Make { entry, kind: Kind::Folder };
                self.replay(&change, recorder, || Ok(mkdirat(folder, name, mode)?))
            }
            (Before::File(_) | Before::Unknown, None) => protected(&path, "it was not held"),
        }
    }

    fn replay(
        &mut self,
        change: &Change,
        recorder: &mut Recorder,
        call: impl FnOnce() -> Checked,
    ) -> Checked {
        if let Decision::Allow = self.rule(change, recorder)? {
            recorder.before(change)?;
            call()?;
            self.note(change);
        }
        Ok(())
    }
}
