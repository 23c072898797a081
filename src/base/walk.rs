//! Lists every folder of a tree, without following links.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::entry::Kind;
use super::paths::parent;

/// About a millisecond of work: below it, starting threads costs more than it saves.
const LARGE_TREE: usize = 2000;
const MAX_THREADS: usize = 8;

pub struct Listed {
    pub name: OsString,
    pub kind: Kind,
    pub inode: u64,
}

/// A folder to list, with whatever its visitor wants to hand down.
pub type Job<S> = (PathBuf, S);

pub type Unlisted = (PathBuf, io::Error);

pub struct Walked<T> {
    /// What each thread gathered.
    pub gathered: Vec<T>,
    pub unlisted: Vec<Unlisted>,
}

struct Shared<S> {
    waiting: Vec<Job<S>>,
    busy: usize,
    idle: usize,
    unlisted: Vec<Unlisted>,
    opened_up: Vec<(PathBuf, Permissions)>,
}

struct Walk<S, V> {
    shared: Mutex<Shared<S>>,
    changed: Condvar,
    visit: V,
}

/// Calls `visit` for each folder; it pushes the subfolders that it wants listed in turn. With
/// `threads`, a large tree is shared out, and every thread has ended on return.
pub fn walk<T, S, V>(roots: Vec<Job<S>>, threads: bool, visit: V) -> Walked<T>
where
    T: Default + Send,
    S: Send,
    V: Fn(&mut T, Job<S>, &[Listed], &mut Vec<Job<S>>) + Sync,
{
    let shared =
        Shared { waiting: roots, busy: 0, idle: 0, unlisted: Vec::new(), opened_up: Vec::new() };
    let walk = Walk { shared: Mutex::new(shared), changed: Condvar::new(), visit };
    let mut gathered = vec![walk.work(if threads { LARGE_TREE } else { usize::MAX })];
    if !walk.lock().waiting.is_empty() {
        let count = std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_THREADS));
        std::thread::scope(|scope| {
            let spawn =
                |_| std::thread::Builder::new().spawn_scoped(scope, || walk.work(usize::MAX));
            let helpers: Vec<_> = (1..count).flat_map(spawn).collect();
            gathered.push(walk.work(usize::MAX));
            for helper in helpers {
                gathered.push(helper.join().unwrap_or_else(|p| std::panic::resume_unwind(p)));
            }
        });
    }
    let mut shared = walk.lock();
    for (folder, permissions) in shared.opened_up.drain(..).rev() {
        let _ = fs::set_permissions(folder, permissions);
    }
    Walked { gathered, unlisted: std::mem::take(&mut shared.unlisted) }
}

/// Everything in a folder, at any depth, or a part of it that cannot be listed.
pub fn everything_in(folder: &Path) -> Result<Vec<(PathBuf, Kind)>, Unlisted> {
    let roots = vec![(folder.to_owned(), ())];
    let mut walked = walk(roots, false, |all: &mut Vec<_>, (folder, ()), listed, next| {
        for item in listed {
            let path = folder.join(&item.name);
            if item.kind == Kind::Folder {
                next.push((path.clone(), ()));
            }
            all.push((path, item.kind));
        }
    });
    walked.unlisted.pop().map_or_else(|| Ok(walked.gathered.pop().unwrap_or_default()), Err)
}

/// The regular files with several names whose inode number is `wanted`, each with its device and
/// inode. Only the folders that `enters` accepts are searched.
pub fn hard_links<'a>(
    roots: impl Iterator<Item = &'a Path>,
    threads: bool,
    enters: impl Fn(&Path) -> bool + Sync,
    wanted: impl Fn(u64) -> bool + Sync,
) -> Vec<((u64, u64), PathBuf)> {
    let roots = roots.map(|root| (root.to_owned(), ())).collect();
    let walked = walk(roots, threads, |found: &mut Vec<_>, (folder, ()), listed, next| {
        for item in listed.iter().filter(|item| item.kind == Kind::Folder || wanted(item.inode)) {
            let path = folder.join(&item.name);
            if item.kind != Kind::Folder {
                found.extend(linked_file(&path).map(|id| (id, path)));
            } else if enters(&path) {
                next.push((path, ()));
            }
        }
    });
    walked.gathered.into_iter().flatten().collect()
}

/// The device and inode of a regular file with several names.
pub fn linked_file(path: &Path) -> Option<(u64, u64)> {
    let found = fs::symlink_metadata(path).ok()?;
    (found.is_file() && found.nlink() > 1).then(|| (found.dev(), found.ino()))
}

impl<S, V> Walk<S, V> {
    fn lock(&self) -> MutexGuard<'_, Shared<S>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists folders until none is left, or `budget` names were seen.
    fn work<T: Default>(&self, budget: usize) -> T
    where
        V: Fn(&mut T, Job<S>, &[Listed], &mut Vec<Job<S>>),
    {
        let (mut gathered, mut listed, mut next) = (T::default(), Vec::new(), Vec::new());
        let mut seen = 0;
        let mut shared = self.lock();
        while seen < budget {
            let Some(job) = shared.waiting.pop() else {
                if shared.busy == 0 {
                    break;
                }
                shared.idle += 1;
                shared = self.changed.wait(shared).unwrap_or_else(PoisonError::into_inner);
                shared.idle -= 1;
                continue;
            };
            shared.busy += 1;
            drop(shared);
            match list(&job.0, &mut listed).or_else(|error| self.retry(&job.0, &mut listed, error))
            {
                Ok(()) => (self.visit)(&mut gathered, job, &listed, &mut next),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => self.lock().unlisted.push((job.0, error)),
            }
            seen += listed.len();
            shared = self.lock();
            shared.busy -= 1;
            shared.waiting.append(&mut next);
            if shared.idle > 0 && (shared.busy == 0 || !shared.waiting.is_empty()) {
                self.changed.notify_all();
            }
        }
        gathered
    }

    /// A command can lock a folder of the user's and unlock it later, so a lock must hide nothing
    /// from us. The mode is put back when the walk ends.
    fn retry(&self, folder: &Path, listed: &mut Vec<Listed>, error: io::Error) -> io::Result<()> {
        if error.kind() != io::ErrorKind::PermissionDenied {
            return Err(error);
        }
        for path in [parent(folder), folder] {
            let mut shared = self.lock();
            if let Ok(metadata) = fs::symlink_metadata(path)
                && metadata.is_dir()
                && metadata.mode() & 0o500 != 0o500
                && fs::set_permissions(path, Permissions::from_mode(metadata.mode() | 0o500))
                    .is_ok()
            {
                shared.opened_up.push((path.to_owned(), metadata.permissions()));
            }
        }
        list(folder, listed)
    }
}

pub fn list(folder: &Path, listed: &mut Vec<Listed>) -> io::Result<()> {
    listed.clear();
    for item in fs::read_dir(folder)? {
        let item = item?;
        let kind = match item.file_type() {
            Ok(kind) if kind.is_file() => Kind::File,
            Ok(kind) if kind.is_dir() => Kind::Folder,
            Ok(kind) if kind.is_symlink() => Kind::Link,
            Ok(_) => Kind::Special,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => return Err(error),
        };
        listed.push(Listed { name: item.file_name(), kind, inode: item.ino() });
    }
    Ok(())
}
