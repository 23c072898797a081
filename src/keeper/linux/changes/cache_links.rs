//! uv installs a package by linking its files from its cache, and copies each one if that
//! fails. The keeper cannot make such a link: the two lie on different mounts in its view, and
//! Landlock lets no file gain rights. So the supervisor makes it. The cache's file is safe, because
//! a file with a name outside the grants gets a private copy before it changes.

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::unistd::{AccessFlags, faccessat};

use super::Changes;
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::holds;
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, done};
use crate::keeper::linux::files::open_existing;
use crate::sandbox::linux::plan::Zone;

impl Changes {
    /// `to` is a free name in a write grant. `EXDEV` unless `from` is a file of a host's cache, as
    /// the host has it.
    pub fn link_from_cache(&mut self, caller: &Caller, from: &Entry, to: &Entry) -> Answer {
        let path = from.path();
        let stat = from.stat.filter(|stat| Kind::of(stat) == Kind::File).ok_or(Errno::EXDEV)?;
        let is_linkable = self.private.names.files.caches.iter().any(|cache| holds(cache, path))
            && matches!(self.zones.of(path), Zone::Private | Zone::Closed)
            && !self.hides(path)
            && self.stand_in(path, &stat).is_none()
            // The supervisor may have rights that the command lacks.
            && open_existing(from, OFlag::O_NONBLOCK).is_ok()
            && faccessat(to.folder(), ".", AccessFlags::W_OK, AtFlags::empty()).is_ok();
        if !is_linkable {
            return Err(Errno::EXDEV);
        }
        let linker = self.recorder.cache_linker();
        // To the protected names' rules and the journal, a file appears from nowhere.
        let change = Change::Make { entry: to, kind: Kind::File };
        self.make(caller, Zone::Supervised, &change, || done(linker.link(from, to)))
    }
}
