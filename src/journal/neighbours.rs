//! Guesses what a command that works through a tree will reach next.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::fstatat;

use super::node::Node;
use crate::base::paths::parent;
use crate::sys::files::open_without_links;

/// For each folder that was entered, the names yet to be visited, the next one last.
#[derive(Default)]
pub struct Neighbours(HashMap<PathBuf, Vec<OsString>>);

impl Neighbours {
    /// Goes on with a depth-first walk around `path`, through the folders that are `within`, until
    /// `visit` returns false. No name is visited twice, so all calls together cost one walk.
    pub fn visit(
        &mut self,
        path: &Path,
        within: impl Fn(&Path) -> bool,
        mut visit: impl FnMut(BorrowedFd, &Path, Node) -> bool,
    ) {
        let mut at = parent(path).to_owned();
        'folders: while within(&at) {
            if let Some((mut folder, device)) = open(&at) {
                let names = self.0.entry(at.clone()).or_insert_with(|| list(&mut folder));
                while let Some(name) = names.pop() {
                    let Ok(stat) = fstatat(&folder, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) else {
                        continue;
                    };
                    let (path, node) = (at.join(&name), Node::of(&stat));
                    // It may be a mask.
                    if node.is_folder() && node.inode.device != device {
                        continue;
                    }
                    // Work on the tree says nothing of work on the repository.
                    let enters = node.is_folder() && name != ".git" && within(&path);
                    if !visit(folder.as_fd(), &path, node) {
                        return;
                    } else if enters {
                        at = path;
                        continue 'folders;
                    }
                }
            }
            if !at.pop() {
                return;
            }
        }
    }
}

fn open(path: &Path) -> Option<(Dir, u64)> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let folder = open_without_links(path, flags).and_then(Dir::from_fd).ok()?;
    let device = Node::of_open(&folder).ok()?.inode.device;
    Some((folder, device))
}

fn list(folder: &mut Dir) -> Vec<OsString> {
    let names = folder.iter().flatten().filter_map(|entry| match entry.file_name().to_bytes() {
        b"." | b".." => None,
        name => Some(OsStr::from_bytes(name).to_owned()),
    });
    let mut names = Vec::from_iter(names);
    names.reverse();
    names
}
