//! The one path that every change takes: its zone, the protected names, the journal, then the call.

mod added;
mod cache_links;
mod refusals;
mod secrets;
mod unseen;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, fstat};

pub use self::secrets::start_watcher;
use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::grant_lock::{GrantLock, Held};
use super::groups::Groups;
use super::hard_links::HardLinks;
use super::private::PrivateFolders;
use super::resolve::same_file;
use super::zones::Zones;
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::entry_at;
use crate::base::entry::{Change, Entry, Kind};
use crate::journal::Recorder;
use crate::keeper::channel::KeeperMessage;
use crate::keeper::denials::Denials;
use crate::protect::names::{Decision, Disarmament, Protection, entries};
use crate::protect::secrets::LiveSecrets;
use crate::sandbox::linux::plan::{Plan, Zone};

pub struct Changes {
    zones: Zones,
    protection: Protection,
    grant_lock: Arc<GrantLock>,
    recorder: Recorder,
    denials: Denials,
    hard_links: HardLinks,
    /// Only in a user namespace.
    groups: Option<Groups>,
    secrets: LiveSecrets,
    private: PrivateFolders,
    /// The device of the command's private terminal.
    own_terminal: Option<libc::dev_t>,
    shares_host: bool,
}

/// What [`Changes`] takes over from the keeper's setup.
pub struct Parts {
    pub protection: Protection,
    pub grant_lock: GrantLock,
    pub recorder: Recorder,
    pub groups: Option<Groups>,
    pub secrets: LiveSecrets,
    pub private: PrivateFolders,
    pub own_terminal: Option<libc::dev_t>,
}

impl Changes {
    pub fn new(plan: &Plan, denials: Denials, parts: Parts) -> Self {
        let Parts { protection, grant_lock, recorder, groups, secrets, private, own_terminal } =
            parts;
        let grant_lock = Arc::new(grant_lock);
        Self {
            zones: Zones::new(plan.zones.clone()),
            hard_links: HardLinks::default(),
            shares_host: plan.intercepts.shares_host,
            protection: protection.sharing(grant_lock.clone()),
            grant_lock,
            recorder,
            denials,
            groups,
            secrets,
            private,
            own_terminal,
        }
    }

    pub fn zones(&self) -> &Zones {
        &self.zones
    }

    pub fn hard_links(&mut self) -> &mut HardLinks {
        &mut self.hard_links
    }

    pub fn groups(&self) -> Option<&Groups> {
        self.groups.as_ref()
    }

    pub fn private_names(&self) -> &crate::sandbox::linux::private_names::PrivateNames {
        &self.private.names
    }

    pub fn unprotect(&mut self, path: &Path) {
        self.protection.edit_named(|named| named.push(path.to_owned()));
    }

    /// Undoes one [`Self::unprotect`].
    pub fn protect_again(&mut self, path: &Path) {
        self.protection.edit_named(|named| {
            if let Some(last) = named.iter().rposition(|it| it == path) {
                named.remove(last);
            }
        });
    }

    /// Lets the journal do its periodic work while no call comes.
    pub fn tick(&mut self) {
        self.disarm();
        self.recorder.tick();
    }

    /// See [`Recorder::end_turn`].
    pub fn end_turn(&mut self, always: bool) -> std::io::Result<()> {
        self.settle();
        self.recorder.end_turn(always)
    }

    /// The zone of a path that may be changed. For any other, records the denial.
    pub fn writable(&mut self, action: &str, path: &Path) -> nix::Result<Zone> {
        let because = |reason| Denial::new(Guarantee::Files, action, path, reason);
        let denial = match self.zones.of(path) {
            Zone::Supervised => return Ok(Zone::Supervised),
            Zone::Private => match self.private.names.objection(action, path) {
                Some(denial) => denial,
                None => return Ok(Zone::Private),
            },
            Zone::State => because("it belongs to the supervisor, and no grant opens it"),
            Zone::Closed if names_a_thread(path) => return Err(Errno::EACCES),
            Zone::Closed if is_routine(path) => Denial::routine(action, path),
            Zone::Closed if self.shares_host && self.private.names.means_tmp(path) => because(
                "on this host the private /tmp is only found by a path that starts with /tmp",
            )
            .allowed_by("--write", "/tmp"),
            Zone::Closed => self
                .protection
                .outside_subfolder(action, path)
                .unwrap_or_else(|| self.private.names.outside_the_grants(action, path)),
        };
        let is_full = denial.guarantee == Guarantee::Limits;
        self.denials.record(denial);
        Err(if is_full { Errno::ENOSPC } else { Errno::EACCES })
    }

    /// As [`Changes::writable`], for the calls with which git changes a work tree.
    pub fn writable_entry(
        &mut self,
        caller: &Caller,
        action: &str,
        entry: &Entry,
    ) -> nix::Result<Zone> {
        if self.zones.of(entry.path()) == Zone::Closed
            && let Some(verdict) =
                self.protection.check_outside(action, entry, caller.call.thread, &mut self.recorder)
        {
            self.obey(caller, false, verdict)?;
            return Err(Errno::EACCES);
        }
        self.writable(action, entry.path())
    }

    /// Makes a change in a zone that [`Changes::writable`] gave.
    pub fn make(
        &mut self,
        caller: &Caller,
        zone: Zone,
        change: &Change,
        call: impl FnOnce() -> Answer,
    ) -> Answer {
        caller.confirm()?;
        if entries(change).into_iter().flatten().any(|entry| entry.kind() == Some(Kind::Folder)) {
            caller.recent.forget();
        }
        if let (Change::Rename { from, to, exchange: false }, Some(groups)) = (change, &self.groups)
        {
            groups.lock().before_rename(from, to);
        }
        if zone == Zone::Private {
            let is_first = !self.private.changed_store;
            let answer = self.private.make(change, call);
            if is_first && self.private.changed_store {
                self.denials.tell(&KeeperMessage::StoreChanged);
            }
            return answer.inspect(|_| caller.redirects.note_removal(change));
        }
        self.examine_before(change)?;
        let answer = self.make_supervised(caller, change, call);
        if !matches!(answer, Err(_) | Ok(Reply::Later(_))) {
            self.secrets.note_change(change, &self.protection);
        }
        self.recorder.after(match &answer {
            Ok(Reply::Descriptor { file, .. }) => Some(file.as_fd()),
            _ => None,
        });
        self.disarm();
        answer
    }

    /// See [`Protection::disarm`].
    fn disarm(&mut self) {
        let Disarmament { replaced, denials } = self.protection.disarm(&mut self.recorder);
        self.claim(replaced);
        denials.into_iter().for_each(|denial| self.denials.record(denial));
    }

    /// The keeper has just written these files for the run, so they are no new secrets of the host's.
    fn claim(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            self.secrets.claim(&path, &self.protection);
            self.secrets.settle();
        }
    }

    pub fn is_tool_settings(&self, path: &Path) -> bool {
        self.protection.is_tool_settings(path)
    }

    fn make_supervised(
        &mut self,
        caller: &Caller,
        change: &Change,
        call: impl FnOnce() -> Answer,
    ) -> Answer {
        if let Some(reply) = self.admit(caller, change, true)? {
            return Ok(reply);
        }
        if let Change::Open { entry, .. } | Change::Metadata { entry } = change {
            self.admit_other_names(caller, entry, change)?;
        }
        let held = self.lock_grant(change)?;
        if !held.is_undisturbed {
            caller.recent.forget();
            if !entries(change).into_iter().flatten().all(is_current) {
                return start_over();
            }
            let verdict = self.protection.check_again(change, &mut self.recorder);
            if let Some(reply) = self.obey(caller, closes_on_exec(change), verdict)? {
                return Ok(reply);
            }
        }
        let answer = call()?;
        drop(held);
        self.recorder.succeeded(change);
        self.protection.done(change);
        self.private.note_link(change);
        Ok(answer)
    }

    /// Both ends of a rename or a link lie in one grant.
    fn lock_grant(&mut self, change: &Change) -> nix::Result<Held> {
        let path = entries(change).into_iter().flatten().next().ok_or(Errno::EINVAL)?.path();
        self.grant_lock.hold(self.zones.find(path).0).inspect_err(|errno| {
            let reason = match errno {
                Errno::EAGAIN => "another run that may write there is stuck in the middle of a \
                                  change; `ari-supervise ps` lists the runs"
                    .into(),
                errno => format!("the lock in the state folder cannot be taken: {errno}"),
            };
            self.denials.record(Denial::new(Guarantee::Protected, "change", path, reason))
        })
    }

    /// `None` if the change may go ahead; a reply if the protected names' rules have made it, or it must wait.
    fn admit(
        &mut self,
        caller: &Caller,
        change: &Change,
        may_wait: bool,
    ) -> nix::Result<Option<Reply>> {
        let verdict = self.protection.check(change, caller.call.thread, &mut self.recorder);
        if let Some(reply) = self.obey(caller, closes_on_exec(change), verdict)? {
            return Ok(Some(reply));
        }
        let awaited = self.recorder.announce(change, may_wait).map_err(|refusal| {
            self.denials.record(refusal.denial);
            refusal.errno
        })?;
        Ok(awaited.map(Reply::Later))
    }

    /// `None` if the protected names' rules allow the change.
    fn obey(
        &mut self,
        caller: &Caller,
        close_on_exec: bool,
        verdict: Decision,
    ) -> nix::Result<Option<Reply>> {
        match verdict {
            Decision::Allow => Ok(None),
            Decision::Refuse(denial) => {
                self.denials.record(denial);
                Err(Errno::EACCES)
            }
            Decision::Abort { denial, message, by } => {
                self.denials.record(denial.clone());
                let put_back = self.protection.take_put_back();
                self.claim(put_back);
                refusals::abort(caller, &denial, &message, by, self.own_terminal).map(Some)
            }
            Decision::Fail(errno) => Err(errno),
            Decision::Done => Ok(Some(Reply::Value(0))),
            Decision::Descriptor(file) => Ok(Some(Reply::Descriptor { file, close_on_exec })),
        }
    }

    /// A change to a file is a change under each of its names. If one of them lies outside the
    /// grants or is protected, the file gets a private copy first.
    fn admit_other_names(
        &mut self,
        caller: &Caller,
        entry: &Entry,
        change: &Change,
    ) -> nix::Result<()> {
        let Some(others) = self.hard_links.other_names(entry, &self.zones) else {
            return self.make_private(entry);
        };
        let changes: Vec<Change> = others
            .iter()
            .map(|entry| match *change {
                Change::Open { flags, mode, .. } => Change::Open { entry, flags, mode },
                _ => Change::Metadata { entry },
            })
            .collect();
        if !changes.iter().all(|change| {
            matches!(
                self.protection.check(change, caller.call.thread, &mut self.recorder),
                Decision::Allow
            )
        }) {
            return self.make_private(entry);
        }
        changes.iter().try_for_each(|change| self.admit(caller, change, false).map(drop))
    }

    fn make_private(&mut self, entry: &Entry) -> nix::Result<()> {
        self.recorder.before_swap(entry);
        super::hard_links::make_private(entry, self.groups.as_ref())
    }

    pub fn settle(&mut self) {
        self.protection
            .settle(&mut self.recorder)
            .into_iter()
            .for_each(|denial| self.denials.record(denial));
        self.recorder.after(None);
        self.disarm();
        self.secrets.settle();
    }

    /// Once no process of the command is left. Closes the journal.
    pub fn finish(mut self) {
        if let Some(groups) = &self.groups {
            groups.lock().denials().for_each(|denial| self.denials.record(denial));
        }
        self.disarm();
        self.finish_secrets(|Self { protection, recorder, denials, .. }| {
            protection.finish(recorder).into_iter().for_each(|denial| denials.record(denial))
        });
        self.private
            .finish()
            .into_iter()
            .for_each(|line| self.denials.tell(&KeeperMessage::Notice(line)));
    }
}

fn closes_on_exec(change: &Change) -> bool {
    matches!(change, Change::Open { flags, .. } if flags.contains(OFlag::O_CLOEXEC))
}

/// Whether its path still leads to the same folder, and to the same thing in it.
fn is_current(entry: &Entry) -> bool {
    let is_same = |one: Option<FileStat>, other: Option<FileStat>| match (one, other) {
        (Some(one), Some(other)) => same_file(&one, &other) && Kind::of(&one) == Kind::of(&other),
        (one, other) => one.is_none() && other.is_none(),
    };
    entry_at(entry.path()).is_ok_and(|now| {
        is_same(now.stat, entry.stat)
            && is_same(fstat(now.folder()).ok(), fstat(entry.folder()).ok())
    })
}

/// A pipe without a writer is readable at once.
fn start_over() -> Answer {
    nix::unistd::pipe2(OFlag::O_CLOEXEC).map(|(ready, _)| Reply::Later(ready))
}

/// How the C library names a thread. That is no file, and no flag would allow it.
pub fn names_a_thread(path: &Path) -> bool {
    path.starts_with("/proc") && path.ends_with("comm")
}

/// Writes that programs try on their own and do without: tuning a process, caching bytecode or fonts
/// beside the system's, seeing whether a toolchain is writable. They would bury the rest of a summary.
fn is_routine(path: &Path) -> bool {
    let is_bytecode = path.parent().is_some_and(|folder| folder.ends_with("__pycache__"))
        && path.to_string_lossy().contains(".pyc");
    ["/proc", "/sys", "/var/cache/fontconfig"].iter().any(|folder| path.starts_with(folder))
        || is_bytecode
        || path.ends_with("__pycache__")
        || path.ancestors().take(2).any(|folder| folder.ends_with("cache/fontconfig"))
        // .NET's record of its workloads.
        || path.ends_with("dotnet/metadata")
        // Cargo's locks, where its home folder is a toolchain's.
        || [".package-cache", ".package-cache-mutate", ".global-cache"].iter().any(|name| path.ends_with(name))
}
