//! Holds a change back until its copy is on the disk.

use std::path::Path;

use super::{Failure, Recorder};
use crate::base::entry::Entry;
use crate::journal::history::is_below;
use crate::journal::node::Node;
use crate::journal::sqlite;
use crate::journal::wire::Request;

impl Recorder {
    /// Returns once a power cut can no longer lose what has just been kept of `entry`.
    pub(super) fn wait_for_disk(&mut self, entry: &Entry, below: bool) -> Result<(), Failure> {
        if self.write_ahead.is_due_to_end() {
            self.end_burst();
        }
        let Some(node) = entry.stat.as_ref().map(Node::of) else { return Ok(()) };
        if !below && (self.write_ahead.holds(&node) || self.save_ahead(entry).is_some()) {
            return Ok(());
        }
        self.ask(&Request::Sync, None).map(drop)
    }

    fn save_ahead(&mut self, entry: &Entry) -> Option<()> {
        // A database's files are of use only together.
        if !self.write_ahead.is_worthwhile() || sqlite::may_have_log(entry) {
            return None;
        }
        if self.write_ahead.log.is_none() {
            self.write_ahead.log = Some(self.ask_for_log(&Request::WriteAhead).ok()?);
        }
        let Self { scope, rebuildable, recorded, whole, unkept, tracker, .. } = self;
        let within = |path: &Path| scope.covers(path) && !rebuildable.contains(path.as_os_str());
        let is_at_risk = |path: &Path, node: &Node| {
            let is_known = is_below(whole, path) || recorded.contains(path.as_os_str());
            let is_hosts = !node.is_folder() && !tracker.authors.is_claimed(node);
            // Our own open would pass for another program's.
            !tracker.is_watching(node.inode)
                && (!is_known || is_hosts || unkept.contains(&node.inode))
        };
        self.write_ahead.save(entry, within, is_at_risk)
    }

    pub(super) fn end_burst(&mut self) {
        if self.write_ahead.end_burst() {
            // After a failure the log keeps what it holds.
            let _ = self.ask(&Request::Checkpoint, None);
        }
    }
}
