//! Both ends of the request to link a file of a host's package cache into a write grant.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::unistd::linkat;

use super::node::Node;
use super::scope::Scope;
use super::wire::{self, Reply, Request};
use crate::base::descriptors::entry_at;
use crate::base::entry::Entry;
use crate::base::paths::{holds, names};

pub struct CacheLinker(pub(super) Arc<UnixStream>);

impl CacheLinker {
    /// In the keeper. Any failure is `EXDEV`, on which an installer copies the file.
    pub fn link(&self, from: &Entry, to: &Entry) -> nix::Result<()> {
        let seen = Box::new(Node::of(&from.stat.ok_or(Errno::EXDEV)?));
        let request = Request::Link { from: from.path().into(), to: to.path().into(), seen };
        match wire::send(&self.0, &request, None).and_then(|()| wire::receive(&self.0)) {
            Ok((Reply { failure: None, .. }, _)) => Ok(()),
            _ => Err(Errno::EXDEV),
        }
    }
}

/// In the supervisor. `seen` is the file in the command's view, which a run may have replaced.
pub fn link(
    scope: &Scope,
    caches: &[PathBuf],
    from: &Path,
    to: &Path,
    seen: &Node,
) -> io::Result<()> {
    let is_cached =
        caches.iter().any(|cache| holds(cache, from)) && !names(from).contains(&&b".."[..]);
    if !is_cached || !scope.covers(to) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (from, to) = (entry_at(from)?, entry_at(to)?);
    let real = Node::of(&from.stat.ok_or(Errno::ENOENT)?);
    // An overlay gives its files inode numbers of its own.
    let version = |node: &Node| (node.mode, node.size, node.modified, node.touched);
    let is_set_id = real.permissions() & 0o6000 != 0;
    if !real.is_file() || is_set_id || version(&real) != version(seen) {
        return Err(Errno::EXDEV.into());
    }
    Ok(linkat(from.folder(), from.name(), to.folder(), to.name(), AtFlags::empty())?)
}
