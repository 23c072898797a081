//! Keeps a small, plain file without a request to the supervisor, which would cost several times as
//! much as the copy. The keeper can append to the journal's pack, and never read it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::unistd::{getegid, geteuid};

use super::history::is_below;
use super::log::{Content, Record};
use super::node::Node;
use super::{position, sqlite};
use crate::base::entry::Entry;
use crate::sys::{attributes, handles};

/// Up to here, a copy costs no more than a link does.
pub const SMALL: u64 = 64 << 10;

pub struct Packer {
    pack: Option<File>,
    /// How many bytes of the store's quota are left to use.
    room: u64,
    /// How much the supervisor gave when it was last asked.
    allotment: u64,
    /// In a user namespace, no other ids show as they are.
    owner: Option<(u32, u32)>,
    /// Paths that the supervisor put on record beside those that it was asked for.
    pub companions: HashSet<OsString>,
}

impl Default for Packer {
    fn default() -> Self {
        Self { pack: None, room: 0, allotment: SMALL, owner: None, companions: HashSet::new() }
    }
}

impl Packer {
    /// What is at `entry`, if nothing but its own bytes need be kept with it.
    pub fn candidate(&mut self, entry: &Entry) -> Option<Node> {
        let (path, node) = (entry.path(), Node::of(entry.stat.as_ref()?));
        let is_plain = node.is_file()
            && node.links == 1
            && node.size < self.allotment.min(SMALL)
            && node.owner
                == *self.owner.get_or_insert_with(|| (geteuid().into(), getegid().into()))
            && !position::is_position_name(path)
            && !sqlite::is_sibling(path)
            && !self.companions.contains(path.as_os_str())
            && !is_below(&self.companions, path);
        is_plain.then_some(node)
    }

    pub fn has_room_for(&self, node: &Node) -> bool {
        node.size < self.room
    }

    /// With no room, every file is left to the supervisor from now on.
    pub fn refill(&mut self, pack: Option<File>, room: u64) {
        (self.pack, self.room, self.allotment) = (pack, room, room);
    }

    /// Copies a [candidate](Self::candidate)'s bytes. `None` leaves the file to the supervisor.
    pub fn pack(&mut self, entry: &Entry, mut node: Node) -> Option<Record> {
        let mut pack = self.pack.as_ref().filter(|_| self.has_room_for(&node))?;
        let bytes = read_plain(entry.folder(), entry.name(), &node)?;
        if sqlite::may_have_log(entry) {
            return None;
        }
        self.room -= node.size;
        pack.write_all(&bytes).ok()?;
        // An empty write does not move to the end, and an empty file may lie anywhere.
        let offset = pack.stream_position().ok()?.checked_sub(node.size)?;
        let content = Content::in_pack(offset, &bytes);
        node.attributes = Some(Vec::new());
        Some(Record::Packed(entry.path().into(), node, content))
    }
}

/// The bytes of a file that is still `node`, has no attributes and is no database.
pub fn read_plain(folder: BorrowedFd, name: &OsStr, node: &Node) -> Option<Vec<u8>> {
    // A mount on the name is a mask, and only the supervisor sees the file beneath.
    let mut file = handles::open_unless_mounted(folder, name).ok()?;
    Node::of_open(&file).ok().filter(|opened| node.is_untouched(opened))?;
    // An access list names users and groups, which the keeper may not see as they are.
    let names = attributes::names_of(file.as_fd()).ok()?;
    names.iter().all(|name| **name == *handles::HOSTS_LABEL).then_some(())?;
    let mut bytes = vec![0; node.size as usize];
    file.read_exact(&mut bytes).ok()?;
    (!bytes.starts_with(sqlite::MAGIC)).then_some(bytes)
}
