//! Mounts one more of the host's folders in a live sandbox, with its secrets masked.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::baseline::Baseline;
use super::masks::Mask;
use super::renew::{Renewer, in_own_namespace, unmask};
use crate::base::paths::{from_bytes, parent};
use crate::sys::files::open_without_links;
use crate::sys::mount::{attach, clone_tree, make_read_only, make_writable};

impl Baseline {
    /// Nothing is known of `path` yet, so a watcher's first sweep searches all of it.
    pub(super) fn for_shown(&self, path: &Path) -> Self {
        Self {
            unsearched: self.unsearched.clone(),
            names: self.names.for_grants(vec![path.to_owned()]),
            write: Vec::new(),
            state: self.state.clone(),
            taken: std::time::UNIX_EPOCH,
            folders: vec![path.to_owned()],
            git_configs: Default::default(),
            visible: Vec::new(),
            own: self.own.clone(),
            remembered: Default::default(),
        }
    }

    /// For judging files. It lists no folders to watch.
    pub(super) fn with_grant(&self, path: &Path, is_writable: bool) -> Self {
        let grants = self.names.grants.iter().cloned().chain([path.to_owned()]);
        Self {
            names: self.names.for_grants(grants.collect()),
            write: self.write.iter().cloned().chain(is_writable.then(|| path.into())).collect(),
            folders: Vec::new(),
            git_configs: self.git_configs.clone(),
            ..self.for_shown(path)
        }
    }
}

impl Renewer {
    /// `covered` are the host's folders that private ones cover.
    pub fn able_to_show(self, covered: Vec<(PathBuf, OwnedFd)>) -> Self {
        Self { covered, ..self }
    }

    /// Lets the keeper write through `mount`. Returns a view of `grant` without its masks.
    pub(super) fn open(&mut self, mount: &Path, grant: &Path) -> io::Result<OwnedFd> {
        make_writable(open_without_links(mount, OFlag::O_PATH)?.as_fd())?;
        // Landlock's rule for it is on a folder above, which a detached view would not lead to.
        let (masks, device) = (self.stand_ins.keys(), self.view.device);
        let (namespace, view) = in_own_namespace(|| {
            for path in masks.rev().filter(|path| path.starts_with(grant)) {
                unmask(path, device)?;
            }
            Ok((File::open("/proc/thread-self/ns/mnt")?, open_without_links(grant, OFlag::O_PATH)?))
        })?;
        self.namespaces.push(namespace);
        self.view.views().push((grant.to_owned(), view.try_clone()?));
        Ok(view)
    }

    pub(super) fn show(&mut self, path: &Path, masks: Vec<(Vec<u8>, Mask)>) -> io::Result<()> {
        let holding = self.covered.iter().find_map(|(root, folder)| {
            Some((folder, Path::new(".").join(path.strip_prefix(root).ok()?)))
        });
        let (folder, rest) = holding.ok_or(Errno::ENOENT)?;
        let plainly = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_BENEATH);
        let source = File::from(openat2(folder, &rest, plainly)?);
        let tree = clone_tree(source.as_fd())?;
        make_read_only(tree.as_fd())?;
        // The supervisor has made those in the store. What is left lies in memory.
        if source.metadata()?.is_dir() {
            fs::create_dir_all(path)?;
        } else if !path.exists() {
            fs::create_dir_all(parent(path)).and_then(|()| File::create_new(path))?;
        }
        let mut stand_ins = Vec::new();
        for (file, mask) in masks {
            let stand_in = self.store.stand_in(&Mask { reported: false, ..mask })?;
            stand_ins.push((from_bytes(&file).to_owned(), stand_in));
        }
        let locate = || open_without_links(path, OFlag::O_PATH);
        // In a namespace of one thread's own, so that the command never sees it unmasked.
        let masked = in_own_namespace(|| {
            attach(tree.as_fd(), locate()?.as_fd())?;
            for (file, stand_in) in &stand_ins {
                stand_in.cover(file, None).map_err(io::Error::other)?;
            }
            Ok(clone_tree(locate()?.as_fd())?)
        })?;
        attach(masked.as_fd(), locate()?.as_fd())?;
        self.stand_ins.extend(stand_ins);
        Ok(())
    }
}
