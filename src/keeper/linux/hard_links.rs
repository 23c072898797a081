//! Files with several names. pnpm and uv link a project's files to a store that all projects share.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, Mode, fchmod, fstat, futimens};
use nix::sys::time::TimeSpec;
use nix::unistd::fchown;

use super::files::open_existing;
use super::groups::Groups;
use super::ids::Acl;
use super::resolve::{entry_at, same_file, through_proc};
use super::zones::Zones;
use crate::base::atomic::{Draft, Durability};
use crate::base::entry::{Entry, Kind};
use crate::base::walk;
use crate::sandbox::linux::plan::Zone;
use crate::sys::attributes;

/// Device and inode.
type FileId = (u64, u64);

#[derive(Default)]
pub struct HardLinks {
    /// Where the files with several names were last seen. Each is checked before it is trusted.
    names: HashMap<FileId, Vec<PathBuf>>,
    searched: bool,
    made_unnamed: HashSet<FileId>,
}

impl HardLinks {
    /// For a new grant.
    pub fn search_again(&mut self) {
        self.searched = false;
    }

    pub fn made_unnamed(&mut self, stat: &FileStat) {
        self.made_unnamed.insert(id(stat));
    }

    /// Whether the command made this file with `O_TMPFILE`.
    pub fn is_made_unnamed(&self, stat: &FileStat) -> bool {
        self.made_unnamed.contains(&id(stat))
    }

    pub fn linked(&mut self, stat: &FileStat, from: &Path, to: &Path) {
        self.note(id(stat), from);
        self.note(id(stat), to);
    }

    pub fn moved(&mut self, from: &Entry, to: &Entry, exchange: bool) {
        for (old, new) in [(from, to), (to, from)].into_iter().take(1 + usize::from(exchange)) {
            match old.stat {
                Some(stat) if Kind::of(&stat) == Kind::Folder => {
                    for name in self.names.values_mut().flatten() {
                        if let Ok(rest) = name.strip_prefix(old.path()) {
                            *name = new.path().join(rest);
                        }
                    }
                }
                Some(stat) if stat.st_nlink > 1 => self.note(id(&stat), new.path()),
                _ => {}
            }
        }
    }

    fn note(&mut self, file: FileId, path: &Path) {
        let names = self.names.entry(file).or_default();
        if !names.iter().any(|name| name == path) {
            names.push(path.to_owned());
        }
    }

    /// The file's other names, or `None` if one of them is not in a write grant.
    pub fn other_names(&mut self, entry: &Entry, zones: &Zones) -> Option<Vec<Entry>> {
        let Some(stat) =
            entry.stat.filter(|stat| Kind::of(stat) == Kind::File && stat.st_nlink > 1)
        else {
            return Some(Vec::new());
        };
        let known = self.names.get(&id(&stat)).into_iter().flatten();
        let mut others: Vec<Entry> = known
            .filter(|path| *path != entry.path())
            .filter_map(|path| entry_at(path).ok())
            .filter(|other| other.stat.is_some_and(|found| same_file(&found, &stat)))
            .collect();
        others.sort_by(|one, other| one.path().cmp(other.path()));
        others.dedup_by(|one, other| one.path() == other.path());
        if others.len() + 1 == stat.st_nlink as usize {
            return Some(others);
        }
        if std::mem::replace(&mut self.searched, true) {
            return None;
        }
        // Once in a run, and only when a file that came with several names is first changed.
        let enters = |folder: &Path| zones.of(folder) == Zone::Supervised;
        for (file, path) in walk::hard_links(zones.supervised(), false, enters, |_| true) {
            self.note(file, &path);
        }
        self.other_names(entry, zones)
    }
}

/// Puts a copy in the file's place, so that its other names keep the original.
pub fn make_private(entry: &Entry, groups: Option<&Groups>) -> nix::Result<()> {
    let Some(stat) = entry.stat else { return Ok(()) };
    let mut original = File::from(open_existing(entry, OFlag::O_RDONLY)?);
    let (draft, mut copy) = Draft::create(entry.folder(), OFlag::empty()).map_err(super::errno)?;
    std::io::copy(&mut original, &mut copy).map_err(super::errno)?;
    copy_ids_and_attributes(groups, original.as_fd(), copy.as_fd())?;
    // A write takes the set-id bits off outside too.
    fchmod(&copy, Mode::from_bits_truncate(stat.st_mode & 0o1777))?;
    let accessed = TimeSpec::new(stat.st_atime, stat.st_atime_nsec);
    futimens(&copy, &accessed, &TimeSpec::new(stat.st_mtime, stat.st_mtime_nsec))?;
    draft.commit(&copy, entry.name(), Durability::Kill).map_err(super::errno)
}

/// What only root could give the copy is left out: a group that is not the user's, and attributes
/// such as `security.capability`. Any other failure fails the command's call.
fn copy_ids_and_attributes(
    groups: Option<&Groups>,
    original: BorrowedFd<'_>,
    copy: BorrowedFd<'_>,
) -> nix::Result<()> {
    let unless_privileged = |result| match result {
        Err(Errno::EPERM | Errno::EACCES) => Ok(()),
        result => result,
    };
    let (from, to) = (through_proc(original), through_proc(copy));
    unless_privileged(match groups {
        Some(groups) => groups.lock().copy_group(original, copy),
        None => fchown(copy, None, Some(fstat(original)?.st_gid.into())),
    })?;
    // The folder's default list has given it one that the original may lack.
    let _ = attributes::remove(&to, Acl::Access.attribute());
    let mut names = match attributes::names(&from) {
        Err(Errno::EOPNOTSUPP) => Vec::new(),
        names => names?,
    };
    // The access list comes last, as it can take away the right to set the others.
    names.sort_by_key(|name| Acl::in_attribute(name).is_some());
    names.iter().try_for_each(|name| {
        unless_privileged(match groups.zip(Acl::in_attribute(name)) {
            Some((groups, acl)) => groups.lock().copy_acl(acl, original, copy),
            None => attributes::set(&to, name, &attributes::get(&from, name)?, 0),
        })
    })
}

fn id(stat: &FileStat) -> FileId {
    (stat.st_dev, stat.st_ino)
}
