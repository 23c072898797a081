//! Modes, owners, times and attributes. Landlock covers none, so none of these is ever continued.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};

use super::FileCalls;
use crate::base::entry::{Change, Entry, Kind};
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, done};
use crate::keeper::linux::groups::locate;
use crate::keeper::linux::resolve::{PathArgument, Resolver, Target, through_proc};
use crate::sys::attributes;

pub enum Subject {
    Descriptor(RawFd),
    Path { argument: PathArgument, follow: bool },
}

impl Subject {
    pub fn descriptor(descriptor: RawFd) -> nix::Result<Self> {
        (descriptor >= 0).then_some(Self::Descriptor(descriptor)).ok_or(Errno::EBADF)
    }

    pub fn at(argument: PathArgument, flags: i32) -> nix::Result<Self> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::EINVAL);
        }
        if argument.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return Ok(Self::Descriptor(argument.base));
        }
        Ok(Self::Path { argument, follow: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    }
}

pub enum Setting {
    Mode(u32),
    /// User and group. `u32::MAX` leaves one as it is.
    Owner(u32, u32),
    /// Access and modification.
    Times(TimeSpec, TimeSpec),
    Attribute {
        name: CString,
        value: Vec<u8>,
        flags: i32,
    },
    NoAttribute(CString),
    /// What `chattr` sets.
    Flags(i32),
}

impl Setting {
    /// Two pairs of seconds and a fraction that is `scale` nanoseconds long.
    pub fn times(caller: &Caller, address: u64, scale: i64) -> nix::Result<Self> {
        if address == 0 {
            return Ok(Self::Times(TimeSpec::UTIME_NOW, TimeSpec::UTIME_NOW));
        }
        let [access, access_part, change, change_part] = caller.longs(address)?;
        let time = |seconds, part: i64| TimeSpec::new(seconds, part.saturating_mul(scale));
        Ok(Self::Times(time(access, access_part), time(change, change_part)))
    }

    #[cfg(target_arch = "x86_64")]
    pub fn whole_seconds(caller: &Caller, address: u64) -> nix::Result<Self> {
        if address == 0 {
            return Self::times(caller, address, 1);
        }
        let [access, change] = caller.longs(address)?.map(|seconds| TimeSpec::new(seconds, 0));
        Ok(Self::Times(access, change))
    }

    pub fn attribute(caller: &Caller) -> nix::Result<Self> {
        let (name, length) = (caller.c_string(1)?, caller.argument(3));
        if length > attributes::MAX_BYTES as u64 {
            return Err(Errno::E2BIG);
        }
        Ok(Self::Attribute {
            name,
            value: caller.bytes(caller.argument(2), length as usize)?,
            flags: caller.int(4),
        })
    }

    pub fn no_attribute(caller: &Caller) -> nix::Result<Self> {
        caller.c_string(1).map(Self::NoAttribute)
    }

    fn apply_to_name(&self, entry: &Entry) -> nix::Result<()> {
        let (folder, name) = (entry.folder(), entry.name());
        match self {
            Self::Times(access, change) => {
                utimensat(folder, name, access, change, UtimensatFlags::NoFollowSymlink)
            }
            Self::Owner(user, group) => fchownat(
                folder,
                name,
                Some(Uid::from(*user)),
                Some(Gid::from(*group)),
                AtFlags::AT_SYMLINK_NOFOLLOW,
            ),
            // The other calls follow links, so the file is held first.
            _ => self.apply(locate(entry)?.as_fd()),
        }
    }

    fn apply(&self, file: BorrowedFd<'_>) -> nix::Result<()> {
        let path = through_proc(file);
        match self {
            Self::Mode(mode) => fchmodat(
                AT_FDCWD,
                &path,
                Mode::from_bits_truncate(*mode),
                FchmodatFlags::FollowSymlink,
            ),
            Self::Owner(user, group) => {
                nix::unistd::chown(&path, Some(Uid::from(*user)), Some(Gid::from(*group)))
            }
            Self::Times(access, change) => {
                utimensat(AT_FDCWD, &path, access, change, UtimensatFlags::FollowSymlink)
            }
            Self::Attribute { name, value, flags } => attributes::set(&path, name, value, *flags),
            Self::NoAttribute(name) => attributes::remove(&path, name),
            Self::Flags(flags) => {
                let reading = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
                crate::sys::files::set_inode_flags(
                    nix::fcntl::open(&path, reading, Mode::empty())?.as_fd(),
                    *flags,
                )
            }
        }
    }
}

impl FileCalls {
    pub fn set_metadata(
        &mut self,
        caller: &Caller,
        subject: &Subject,
        setting: &Setting,
    ) -> Answer {
        let target = match subject {
            Subject::Descriptor(descriptor) => Resolver::new(caller).descriptor(*descriptor)?,
            Subject::Path { argument, follow } => {
                Resolver::new(caller).target(argument, *follow)?
            }
        };
        // The user namespace has one user and one group, and calls any other id invalid.
        let groups = self.changes.groups().cloned();
        let with_other_ids = |file: BorrowedFd<'_>| match (setting, &groups) {
            (Setting::Owner(user, group), Some(groups)) => {
                groups.lock().set_owner(caller, file, *user, *group)
            }
            (Setting::Attribute { name, value, .. }, Some(groups)) => {
                groups.lock().set_attribute(caller, file, name, value)
            }
            _ => Err(Errno::EINVAL),
        };
        match target {
            Target::Named(entry) => {
                self.check_mode(&entry.stat.ok_or(Errno::ENOENT)?, setting)?;
                let zone = self.changes.writable("change", entry.path())?;
                // Tools give a saved file the mode that it has, and take a refusal for a failed save.
                let has = |mode: u32| entry.stat.is_some_and(|it| it.st_mode & 0o7777 == mode);
                if matches!(setting, Setting::Mode(mode) if has(*mode))
                    && self.changes.is_tool_settings(entry.path())
                {
                    return done(Ok(()));
                }
                let apply = || match setting.apply_to_name(&entry) {
                    Err(Errno::EINVAL) => done(with_other_ids(locate(&entry)?.as_fd())),
                    result => done(result),
                };
                self.changes.make(caller, zone, &Change::Metadata { entry: &entry }, apply)
            }
            Target::Unnamed { file, stat, hint } => {
                // A pipe or a socket has no place in any folder; `hint` is then `pipe:[7]`.
                let is_nowhere = stat.st_nlink == 0 || !hint.is_absolute();
                if !is_nowhere && !self.changes.hard_links().is_made_unnamed(&stat) {
                    return Err(Errno::EPERM);
                }
                self.check_mode(&stat, setting)?;
                caller.confirm()?;
                match setting.apply(file.as_fd()) {
                    Err(Errno::EINVAL) => done(with_other_ids(file.as_fd())),
                    result => done(result),
                }
            }
        }
    }

    fn check_mode(&self, stat: &FileStat, setting: &Setting) -> nix::Result<()> {
        match (setting, Kind::of(stat)) {
            (Setting::Mode(_), Kind::Link) => Err(Errno::EOPNOTSUPP),
            (Setting::Mode(mode), Kind::File)
                if self.new_mode(*mode as i32).bits() != mode & 0o7777 =>
            {
                Err(Errno::EPERM)
            }
            _ => Ok(()),
        }
    }
}
