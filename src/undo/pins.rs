//! Handles on the files whose bytes are not copied, because the run only moved or restamped them.
//!
//! The host may replace such a file during the run. The handle then keeps its bytes within reach,
//! and its inode number from passing to a file that would be mistaken for it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::journal::node::Inode;
use crate::journal::tree::Folder;

const MAX_PINS: u64 = 50_000;

#[derive(Default)]
pub struct Pins {
    pub held: HashMap<Inode, OwnedFd>,
    room: Option<u64>,
}

impl Pins {
    pub fn hold(&mut self, folder: &Folder, name: &OsStr, inode: Inode) {
        if (self.held.len() as u64) < *self.room.get_or_insert_with(make_room) {
            self.held.extend(folder.handle(name).ok().map(|handle| (inode, handle)));
        }
    }
}

/// Half of the descriptors stay free for the proxy. The command has its own limit by now.
fn make_room() -> u64 {
    let Ok((present, most)) = getrlimit(Resource::RLIMIT_NOFILE) else { return 0 };
    let limit = setrlimit(Resource::RLIMIT_NOFILE, most, most).map_or(present, |()| most);
    MAX_PINS.min(limit / 2)
}
