//! Package caches: the command sees the host's, and what it adds stays with its workspace.
//!
//! Two overlays cannot share an upper folder. So a run that starts while another is live gets a
//! layer of its own, on top of the others', and the next run that is alone merges them all.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{getegid, geteuid};

use super::view::{Source, View};
use crate::sandbox::private::{cache_name, clear, subfolders};
use crate::sys::files::open_without_links;
use crate::sys::mount::{attach, clone_tree, make_read_only};

/// In the first layer's folder, and holds the others.
const FURTHER_LAYERS: &str = "concurrent";
/// As many as fit in the options of one mount.
const MAX_LOWER_LAYERS: usize = 128;

pub struct Caches {
    /// This run's layer, and our lock on it.
    layer: (PathBuf, File),
    /// The layers of the runs that overlap with this one, topmost first.
    other_layers: Vec<PathBuf>,
    in_memory: PathBuf,
    /// The store's file system cannot hold an overlay, so changes end with the run.
    pub are_in_memory: Cell<bool>,
    home: PathBuf,
    /// Where the home folder's overlay is mounted until the caches have been cut out of it. An
    /// overlay costs a launch about a millisecond, so they share one.
    home_overlay: Option<PathBuf>,
}

impl Caches {
    /// Call while no other run can start.
    pub fn open(view: &View, in_memory: &Path, is_alone: bool) -> io::Result<Self> {
        let first = view.store.caches();
        let further = first.join(FURTHER_LAYERS);
        let mut layers = Vec::from_iter(subfolders(&further));
        layers.sort();
        if is_alone && !layers.is_empty() {
            layers.drain(..).try_for_each(|layer| merge_layer(&layer, &first))?;
            clear(&further);
        }
        layers.insert(0, first);
        let unused = (layers.len()..).map(|number| further.join(format!("{number:04}")));
        let mut locked = layers.iter().cloned().chain(unused).filter_map(|layer| {
            let open = || File::open(&layer);
            match open().or_else(|_| open_or_make(&layer).and_then(|_| open())) {
                Ok(lock) => match lock.try_lock() {
                    Ok(()) => Some(Ok((layer, lock))),
                    Err(fs::TryLockError::WouldBlock) => None,
                    Err(fs::TryLockError::Error(error)) => Some(Err(error)),
                },
                Err(error) => Some(Err(error)),
            }
        });
        let layer = locked.next().ok_or(io::ErrorKind::NotFound)??;
        let other_layers =
            layers.iter().rev().filter(|other| **other != layer.0).cloned().collect();
        let mut caches = Self {
            layer,
            other_layers,
            in_memory: in_memory.to_owned(),
            are_in_memory: Cell::new(false),
            home: view.home.clone(),
            home_overlay: None,
        };
        let is_at_home = |(path, source): (&PathBuf, &Source)| {
            *source == Source::Cache && path.starts_with(&view.home)
        };
        // The kernel refuses a folder with a mount or another lower layer in it. Each cache then
        // gets its own overlay.
        if caches.other_layers.is_empty() && view.mounts.iter().any(is_at_home) {
            caches.home_overlay = caches.overlay_home().ok();
        }
        Ok(caches)
    }

    fn overlay_home(&self) -> io::Result<PathBuf> {
        let target = self.in_memory.join("home");
        fs::create_dir(&target)?;
        self.lay_over(&open_without_links(&self.home, OFlag::O_PATH)?, &self.home, &target)?;
        Ok(target)
    }

    /// Call once each cache is copied, so that no mount shows the rest of the home folder.
    pub fn unmount_home(&self) -> nix::Result<()> {
        self.home_overlay.iter().try_for_each(|target| umount2(target, MntFlags::MNT_DETACH))
    }

    fn in_home_overlay(&self, cache: &Path) -> Option<OwnedFd> {
        let (target, below) = (self.home_overlay.as_ref()?, cache.strip_prefix(&self.home).ok()?);
        // The first change copies each folder on the way, which works only for the user's own.
        let user = (geteuid().as_raw(), getegid().as_raw());
        let is_own = |path: &Path| path.metadata().is_ok_and(|of| (of.uid(), of.gid()) == user);
        cache.ancestors().take(below.iter().count()).all(is_own).then_some(())?;
        open_without_links(&target.join(below), OFlag::O_PATH | OFlag::O_DIRECTORY).ok()
    }

    /// Where a layer has the changes to `path`: the same place, with one overlay or with many.
    fn changes_in(&self, layer: &Path, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.home) {
            Ok(below) => layer.join(cache_name(&self.home)).join("upper").join(below),
            Err(_) => layer.join(cache_name(path)).join("upper"),
        }
    }

    fn lay_over(&self, host: &OwnedFd, path: &Path, target: &Path) -> io::Result<()> {
        let changes = self.other_layers.iter().map(|layer| self.changes_in(layer, path));
        let others = changes.filter_map(|folder| locate_folder(&folder).ok());
        let others = Vec::from_iter(others.take(MAX_LOWER_LAYERS));
        let lower = Vec::from_iter(others.iter().chain([host]));
        let mount_in = |layer: &Path| {
            let work = layer.join(cache_name(path)).join("work");
            mount_overlay(&lower, &self.changes_in(layer, path), &work, target)
        };
        mount_in(&self.layer.0)
            .or_else(|_| mount_in(&self.in_memory).inspect(|()| self.are_in_memory.set(true)))
    }

    /// Lets the workspace's next run have the layer.
    pub fn release(&self) {
        let _ = self.layer.1.unlock();
    }

    /// Where no overlay can be mounted, the cache is shown read-only.
    pub fn overlay(&self, cache: &Path) -> io::Result<OwnedFd> {
        if let Some(folder) = self.in_home_overlay(cache) {
            return Ok(folder);
        }
        let host = open_without_links(cache, OFlag::O_PATH)?;
        if self.lay_over(&host, cache, cache).is_ok() {
            return Ok(open_without_links(cache, OFlag::O_PATH)?);
        }
        let tree = clone_tree(host.as_fd())?;
        make_read_only(tree.as_fd())?;
        attach(tree.as_fd(), host.as_fd())?;
        Ok(tree)
    }
}

/// A run may have left a link anywhere in a layer, so none is followed.
fn locate_folder(folder: &Path) -> nix::Result<OwnedFd> {
    open_without_links(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

fn open_or_make(folder: &Path) -> io::Result<OwnedFd> {
    match (locate_folder(folder), folder.parent().zip(folder.file_name())) {
        (Err(nix::Error::ENOENT), Some((above, name))) => {
            mkdirat(open_or_make(above)?, name, Mode::S_IRWXU)?;
            Ok(locate_folder(folder)?)
        }
        (opened, _) => Ok(opened?),
    }
}

/// Moves all changes from one layer into another, while neither is mounted. Of two versions of a
/// file the later one stays. A kill half-way leaves the rest for the next run.
fn merge_layer(from: &Path, into: &Path) -> io::Result<()> {
    let mut pending = Vec::new();
    for overlay in subfolders(from) {
        let name = Path::new(overlay.file_name().unwrap_or_default()).join("upper");
        open_or_make(&into.join(&name))?;
        pending.push(name);
    }
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(from.join(&folder)).into_iter().flatten().flatten() {
            let name = folder.join(entry.file_name());
            let (source, target, new) = (entry.path(), into.join(&name), entry.metadata()?);
            let changed = |file: &fs::Metadata| (file.ctime(), file.ctime_nsec());
            match target.symlink_metadata() {
                Ok(old) if old.is_dir() && new.is_dir() && !is_opaque(&source) => {
                    pending.push(name);
                    continue;
                }
                Ok(old) if old.is_dir() => clear(&target),
                Ok(old) if !new.is_dir() && changed(&old) > changed(&new) => continue,
                Ok(_) => fs::remove_file(&target)?,
                Err(_) => {}
            }
            fs::rename(source, target)?;
        }
    }
    Ok(())
}

/// Whether the folder was removed and made anew, and so hides what lower layers have in it.
fn is_opaque(folder: &Path) -> bool {
    crate::sys::attributes::get(folder, c"user.overlay.opaque").is_ok_and(|it| it == b"y")
}

fn mount_overlay(lower: &[&OwnedFd], upper: &Path, work: &Path, target: &Path) -> io::Result<()> {
    let (layer, folders) = (work, [open_or_make(upper)?, open_or_make(work)?]);
    // Descriptors, so that no comma or colon in a path can become an option.
    let by_number = |folder: &OwnedFd| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let lower = Vec::from_iter(lower.iter().copied().map(by_number)).join(":");
    let [upper, work] = folders.each_ref().map(by_number);
    // Without redirects, no attribute in a cache can name another part of the lower folder.
    // Without an index, another run's upper folder may be a lower one here.
    let options = format!(
        "lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile,\
         redirect_dir=nofollow,metacopy=off,index=off"
    );
    let mounted = mount(
        Some("cache"),
        target,
        Some("overlay"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some(&*options),
    );
    // `volatile` spares a sync of the whole disk at the end of each run. Its marker would stop the
    // next mount, and the folder's mode of 0 would stop `rm -r` of the state folder.
    let _ = fs::set_permissions(layer.join("work"), fs::Permissions::from_mode(0o700));
    let _ = fs::remove_dir_all(layer.join("work/incompat"));
    Ok(mounted?)
}
