//! Making, linking, moving and removing names.
//!
//! A call that is continued here is one that the kernel turns down by itself, with the right errno.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::FileCalls;
use super::open::open_existing;
use crate::base::entry::{Change, Entry, Kind};
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply, done};
use crate::keeper::linux::resolve::{PathArgument, Resolver, Target, through_proc};
use crate::sandbox::linux::plan::Zone;

impl FileCalls {
    pub fn make_folder(&mut self, caller: &Caller, argument: &PathArgument, mode: i32) -> Answer {
        let (entry, zone) = self.free_name(caller, argument, Kind::Folder)?;
        self.umask.adopt(caller)?;
        self.changes.make(caller, zone, &Change::Make { entry: &entry, kind: Kind::Folder }, || {
            done(mkdirat(entry.folder(), entry.name(), Mode::from_bits_truncate(mode as u32)))
        })
    }

    pub fn make_node(&mut self, caller: &Caller, argument: &PathArgument, mode: i32) -> Answer {
        let format = mode as u32 & libc::S_IFMT;
        let kind = match format {
            0 | libc::S_IFREG => Kind::File,
            libc::S_IFIFO | libc::S_IFSOCK => Kind::Special,
            libc::S_IFCHR | libc::S_IFBLK | libc::S_IFDIR => return Err(Errno::EPERM),
            _ => return Err(Errno::EINVAL),
        };
        let (entry, zone) = self.free_name(caller, argument, kind)?;
        self.umask.adopt(caller)?;
        let mode = self.new_mode(mode);
        self.changes.make(caller, zone, &Change::Make { entry: &entry, kind }, || {
            done(mknodat(entry.folder(), entry.name(), SFlag::from_bits_retain(format), mode, 0))
        })
    }

    pub fn symlink(&mut self, caller: &Caller, target: &OsStr, argument: &PathArgument) -> Answer {
        if target.is_empty() {
            return Err(Errno::ENOENT);
        }
        let (entry, zone) = self.free_name(caller, argument, Kind::Link)?;
        // The kernel would follow a link to /tmp/x to the host's.
        let spelled = PathArgument { base: libc::AT_FDCWD, path: target.to_owned() };
        let is_ours = zone == Zone::Private && Path::new(target).is_absolute();
        let private = is_ours.then(|| caller.redirects.respell(caller, &spelled)).flatten();
        let target = private.as_ref().map_or(target, |(_, private)| &private.path);
        self.changes.make(
            caller,
            zone,
            &Change::Symlink { entry: &entry, target: Path::new(target) },
            || done(symlinkat(target, entry.folder(), entry.name())),
        )
    }

    pub fn link(
        &mut self,
        caller: &Caller,
        from: PathArgument,
        to: &PathArgument,
        flags: i32,
    ) -> Answer {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::EINVAL);
        }
        let source = if from.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            Resolver::new(caller).descriptor(from.base)?
        } else {
            Resolver::for_reading(caller).target(&from, flags & libc::AT_SYMLINK_FOLLOW != 0)?
        };
        let (path, stat) = source.path_and_stat()?;
        let (to, zone) = self.free_name(caller, to, Kind::File)?;
        if self.changes.zones().find(path) != self.changes.zones().find(to.path()) {
            return match (source, zone) {
                (Target::Named(from), Zone::Supervised) => {
                    self.changes.link_from_cache(caller, &from, &to)
                }
                _ => Err(Errno::EXDEV),
            };
        }
        let answer = match &source {
            Target::Named(_) if Kind::of(&stat) == Kind::Folder => Err(Errno::EPERM),
            Target::Named(from) => {
                self.changes.make(caller, zone, &Change::Link { from: Some(from), to: &to }, || {
                    done(linkat(
                        from.folder(),
                        from.name(),
                        to.folder(),
                        to.name(),
                        AtFlags::empty(),
                    ))
                })
            }
            // Any other file that has lost its name may have one outside the grants.
            Target::Unnamed { .. } if !self.changes.hard_links().is_made_unnamed(&stat) => {
                Err(Errno::ENOENT)
            }
            Target::Unnamed { file, .. } => {
                self.changes.make(caller, zone, &Change::Link { from: None, to: &to }, || {
                    let unnamed = through_proc(file.as_fd());
                    done(linkat(
                        AT_FDCWD,
                        &unnamed,
                        to.folder(),
                        to.name(),
                        AtFlags::AT_SYMLINK_FOLLOW,
                    ))
                })
            }
        }?;
        if zone == Zone::Supervised && !matches!(answer, Reply::Later(_)) {
            self.changes.hard_links().linked(&stat, path, to.path());
        }
        Ok(answer)
    }

    pub fn remove(&mut self, caller: &Caller, argument: &PathArgument, flags: i32) -> Answer {
        if !argument.has_name() || flags & !libc::AT_REMOVEDIR != 0 {
            return Ok(Reply::Continue);
        }
        let entry = Resolver::new(caller).entry(argument)?;
        let how = match (entry.kind().ok_or(Errno::ENOENT)?, flags) {
            (Kind::Folder, 0) => return Err(Errno::EISDIR),
            (Kind::Folder, _) => UnlinkatFlags::RemoveDir,
            (_, 0) if !argument.ends_in_slash() => UnlinkatFlags::NoRemoveDir,
            _ => return Err(Errno::ENOTDIR),
        };
        let zone = self.changes.writable_entry(caller, "remove", &entry)?;
        if self.changes.zones().find(entry.path()).0 == entry.path() {
            return Err(Errno::EBUSY);
        }
        self.changes.make(caller, zone, &Change::Remove { entry: &entry }, || {
            done(unlinkat(entry.folder(), entry.name(), how))
        })
    }

    pub fn rename(
        &mut self,
        caller: &Caller,
        old: &PathArgument,
        new: &PathArgument,
        flags: i32,
    ) -> Answer {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        let exchange = flags == RenameFlags::RENAME_EXCHANGE;
        if !old.has_name()
            || !new.has_name()
            || !(exchange || RenameFlags::RENAME_NOREPLACE.contains(flags))
        {
            return Ok(Reply::Continue);
        }
        let (from, mut to) = (Resolver::new(caller).entry(old)?, Resolver::new(caller).entry(new)?);
        from.stat.ok_or(Errno::ENOENT)?;
        if flags == RenameFlags::RENAME_NOREPLACE && to.stat.is_some() {
            return Err(Errno::EEXIST);
        }
        // Without namespaces, a granted file appears in the private home folder as a link.
        if to.kind() == Some(Kind::Link)
            && self.changes.zones().of(to.path()) == Zone::Private
            && let Ok(Target::Named(granted)) = Resolver::for_reading(caller).target(new, true)
            && self.changes.zones().find(granted.path()) == (granted.path(), Zone::Supervised)
            && granted.kind() == Some(Kind::File)
        {
            to = granted;
        }
        let zone = self.changes.writable("create", to.path())?;
        let (root, _) = self.changes.zones().find(to.path());
        if root == to.path()
            && flags.is_empty()
            && [&from, &to].map(Entry::kind) == [Some(Kind::File); 2]
        {
            return self.save_over_grant(caller, old, &from, &to);
        }
        if self.changes.zones().find(from.path()).0 != root {
            return Err(Errno::EXDEV);
        }
        if self.changes.zones().is_anchor(from.path()) || self.changes.zones().is_anchor(to.path())
        {
            return Err(Errno::EBUSY);
        }
        let answer = self.changes.make(
            caller,
            zone,
            &Change::Rename { from: &from, to: &to, exchange },
            || {
                done(renameat2(
                    from.folder(),
                    &*spelled(&from, old),
                    to.folder(),
                    &*spelled(&to, new),
                    flags,
                ))
            },
        )?;
        if !matches!(answer, Reply::Later(_)) {
            self.changes.hard_links().moved(&from, &to, exchange);
        }
        Ok(answer)
    }

    /// A grant of one file is a grant of that inode, so saving it by rename becomes a copy.
    fn save_over_grant(
        &mut self,
        caller: &Caller,
        old: &PathArgument,
        from: &Entry,
        to: &Entry,
    ) -> Answer {
        if self.changes.zones().of(from.path()) != Zone::Private {
            return Err(Errno::EXDEV);
        }
        let mut draft = File::from(open_existing(from, OFlag::O_RDONLY)?);
        let flags = OFlag::O_WRONLY | OFlag::O_TRUNC;
        let opened = self.changes.make(
            caller,
            Zone::Supervised,
            &Change::Open { entry: to, flags, mode: 0 },
            || {
                let file = open_existing(to, flags)?;
                Ok(Reply::Descriptor { file, close_on_exec: true })
            },
        )?;
        // The draft must stay until its content is in place.
        let Reply::Descriptor { file, .. } = opened else { return Ok(opened) };
        std::io::copy(&mut draft, &mut File::from(file)).map_err(crate::keeper::linux::errno)?;
        self.remove(caller, old, 0)
    }

    /// Makes the name of a Unix socket, with the `bind` given.
    pub fn make_socket_name(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        bind: impl FnOnce(&Entry) -> Answer,
    ) -> nix::Result<(Entry, Reply)> {
        let in_use = |errno| if errno == Errno::EEXIST { Errno::EADDRINUSE } else { errno };
        let (entry, zone) = self.free_name(caller, argument, Kind::Special).map_err(in_use)?;
        self.umask.adopt(caller)?;
        let change = Change::Make { entry: &entry, kind: Kind::Special };
        let reply = self.changes.make(caller, zone, &change, || bind(&entry))?;
        Ok((entry, reply))
    }

    /// A name that does not exist yet, in a zone where it may be made.
    fn free_name(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        kind: Kind,
    ) -> nix::Result<(Entry, Zone)> {
        if !argument.has_name() {
            return Resolver::new(caller).target(argument, false).and(Err(Errno::EEXIST));
        }
        let entry = Resolver::new(caller).entry(argument)?;
        if entry.stat.is_some() {
            return Err(Errno::EEXIST);
        }
        if argument.ends_in_slash() && kind != Kind::Folder {
            return Err(Errno::ENOENT);
        }
        let zone = self.changes.writable_entry(caller, "create", &entry)?;
        Ok((entry, zone))
    }
}

/// The name with the caller's final slash, which makes the kernel insist on a folder.
fn spelled(entry: &Entry, argument: &PathArgument) -> OsString {
    let mut name = entry.name().to_owned();
    name.push(if argument.ends_in_slash() { "/" } else { "" });
    name
}
