//! Lets one wait for the disk serve many changes.
//!
//! No call may destroy anything before its copy is on the disk, or a power cut could leave the change
//! and lose the copy. Syncing the journal for each file would make `rm -r` thirty times slower. So in a
//! burst of such calls the keeper writes the file and its neighbours to a write-ahead log, and syncs
//! that once. The log is read only after a crash, and is emptied once the journal itself is synced.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::readlinkat;
use nix::sys::stat::SFlag;
use serde::{Deserialize, Serialize};

use super::authors::Stamp;
use super::log::Log;
use super::neighbours::Neighbours;
use super::node::{Inode, Node};
use super::{packer, sqlite};
use crate::base::entry::Entry;
use crate::base::paths::file_name;

pub const WRITE_AHEAD: &str = "write-ahead";

/// A pause of this length ends a burst.
const PAUSE: Duration = Duration::from_millis(500);
/// Up to this many changes, syncing the journal each time costs less than a second copy.
const LONGEST_WITHOUT_LOG: u32 = 4;
/// Writing a larger file twice costs as much as a sync.
const MAX_FILE: u64 = 256 << 10;
const MAX_LOG: u64 = 64 << 20;
/// In a batch's size, each name counts as at least this much.
const NAME_COST: u64 = 8 << 10;
/// A batch grows with the use that was made of the last, as the kernel's readahead does.
const MIN_BATCH: u64 = 32 * NAME_COST;
const MAX_BATCH: u64 = 1024 * NAME_COST;
const GROWTH: u64 = 4;
/// In a user namespace, this stands for any id that has no mapping.
const OVERFLOW_ID: u32 = 65534;

/// What a path held when it was written to the log. The run may never have changed it.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub path: OsString,
    pub node: Node,
    pub bytes: Vec<u8>,
}

impl Saved {
    /// `None` for what only the supervisor can keep as it is.
    fn read(folder: BorrowedFd, path: &Path, mut node: Node) -> Option<Self> {
        let (name, mut bytes) = (file_name(path)?, Vec::new());
        if node.owner.0 == OVERFLOW_ID || node.owner.1 == OVERFLOW_ID {
            return None;
        } else if node.kind() == SFlag::S_IFLNK {
            node.target = Some(readlinkat(folder, name).ok()?);
        } else if node.is_file() {
            (node.size <= MAX_FILE && !sqlite::is_sibling(path)).then_some(())?;
            bytes = packer::read_plain(folder, name, &node)?;
        }
        Some(Self { path: path.into(), node, bytes })
    }
}

#[derive(Default)]
pub struct WriteAhead {
    pub log: Option<Log>,
    burst: Option<Burst>,
}

/// The changes since the last pause.
struct Burst {
    latest: Instant,
    waits: u32,
    /// What the log holds on the disk, and no call has destroyed yet.
    saved: HashMap<Inode, Stamp>,
    neighbours: Neighbours,
    /// The size of the log, and of the part that has spared a wait since the last one.
    written: u64,
    used: u64,
}

impl WriteAhead {
    /// Announces that `node` is about to be destroyed. True if the disk has it already.
    pub fn holds(&mut self, node: &Node) -> bool {
        let burst = self.burst.get_or_insert_with(|| Burst {
            latest: Instant::now(),
            waits: 0,
            saved: HashMap::new(),
            neighbours: Neighbours::default(),
            written: 0,
            used: 0,
        });
        burst.latest = Instant::now();
        let is_held = burst.saved.remove(&node.inode).is_some_and(|stamp| stamp.fits(node));
        if is_held {
            burst.used += cost(node);
        } else {
            burst.waits += 1;
        }
        is_held
    }

    pub fn is_worthwhile(&self) -> bool {
        self.burst.as_ref().is_some_and(|burst| burst.waits > LONGEST_WITHOUT_LOG)
    }

    /// Puts `entry` on the disk, with those of its neighbours that are `wanted`. `None` if it is not
    /// there, and the journal must be synced instead.
    pub fn save(
        &mut self,
        entry: &Entry,
        within: impl Fn(&Path) -> bool,
        wanted: impl Fn(&Path, &Node) -> bool,
    ) -> Option<()> {
        let (log, burst) = self.log.as_mut().zip(self.burst.as_mut())?;
        let own = Node::of(&entry.stat?);
        let mut batch = vec![Saved::read(entry.folder(), entry.path(), own.clone())?];
        let mut room = (MIN_BATCH + GROWTH * std::mem::take(&mut burst.used)).min(MAX_BATCH);
        burst.neighbours.visit(entry.path(), within, |folder, path, node| {
            let is_new = node.inode != own.inode && !burst.saved.contains_key(&node.inode);
            let saved = (is_new && wanted(path, &node)).then(|| Saved::read(folder, path, node));
            let saved = saved.flatten();
            room = room.saturating_sub(saved.as_ref().map_or(NAME_COST, |it| cost(&it.node)));
            batch.extend(saved);
            room > 0
        });
        burst.written +=
            batch.iter().map(|it| (it.path.len() + it.bytes.len()) as u64).sum::<u64>();
        log.append(&batch).and_then(|()| log.file.sync_data()).ok()?;
        burst.saved.extend(batch[1..].iter().map(|it| (it.node.inode, Stamp::of(&it.node))));
        burst.latest = Instant::now();
        Some(())
    }

    pub fn is_due_to_end(&self) -> bool {
        self.burst.as_ref().is_some_and(|it| it.written > MAX_LOG || it.latest.elapsed() > PAUSE)
    }

    /// Returns whether the log holds anything.
    pub fn end_burst(&mut self) -> bool {
        self.burst.take().is_some_and(|burst| burst.written > 0)
    }
}

fn cost(node: &Node) -> u64 {
    node.size.max(NAME_COST)
}
