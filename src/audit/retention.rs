//! Rotating and pruning. Indexes, hashes and the key go on, and an event accounts for whatever
//! has left the folder. That event is written first, so a kill leaves too much, never too little.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::error::cannot;
use super::store::{self, ARCHIVE_FOLDER, Access};
use super::{AuditError, Chain, Event, Filter, Log, export, line};
use crate::base::state::make_private_folder;
use crate::screen::Trust;

const ROTATED: &str = "audit_rotated";
const PRUNED: &str = "audit_pruned";

/// The segments that left, and the details of the event that says so.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    /// The index of the first event that left.
    pub from: u64,
    /// The index of the first that stays.
    pub events: u64,
    /// Of the last that left.
    pub hash: String,
    pub segments: usize,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
}

impl Chain {
    /// Signs the chain, and moves all of it to the archive. What follows is linked to it.
    pub fn rotate(&self) -> Result<Removed, AuditError> {
        let log = Log::in_store(&self.store)?;
        log.checkpoint()?;
        let archive = self.store.root.join(ARCHIVE_FOLDER);
        make_private_folder(&archive).map_err(cannot("create", &archive))?;

        let mut writer = self.begin()?;
        writer.sign()?;
        writer.start_segment()?;
        let (end, mut old) = (writer.end(), store::segments_in(&self.store.log_folder())?);
        old.retain(|first| *first < end.events);
        let size = |first: &u64| self.store.segment(*first).metadata().map_or(0, |it| it.len());
        let removed = Removed {
            from: old.first().copied().unwrap_or(0),
            events: end.events,
            hash: String::from_utf8_lossy(&end.hash()).into_owned(),
            segments: old.len(),
            bytes: old.iter().map(size).sum(),
            archive: Some(archive.to_string_lossy().into_owned()),
        };
        let place = |first: u64| archive.join(store::segment_name(first));
        if let Some(taken) = old.iter().map(|first| place(*first)).find(|path| path.exists()) {
            return Err(AuditError::ArchiveOfAnother(taken));
        }
        writer.append(&[removed.event(ROTATED)], true)?;
        for first in old {
            let path = self.store.segment(first);
            fs::rename(&path, place(first)).map_err(cannot("archive", &path))?;
        }
        store::sync_folder(&archive).map(|()| removed)
    }

    /// Removes the segments, archived or not, that all of `exports` have got past, and whose events
    /// are no later than `until`.
    pub fn prune(
        &self,
        exports: &[PathBuf],
        until: Option<&str>,
        dry_run: bool,
    ) -> Result<Removed, AuditError> {
        let mut log = Log::in_store(&self.store)?;
        log.add_archive()?;
        let mut end = log.total()?;
        for path in exports {
            end = end.min(export::exported_by(path, &log)?);
        }
        let mut removed = Removed { from: log.start, events: log.start, ..Removed::default() };
        for [part, next] in log.parts.array_windows() {
            let Some(next) = next.first_event.filter(|next| *next <= end) else { break };
            let mut reader = log.read_from(removed.events);
            let (mut latest, mut hash) = (String::new(), line::BEFORE_FIRST);
            while let Some(event) = reader.next_event()?.filter(|event| event.index < next) {
                let fields = event.fields_unchecked().map_err(|fault| log.broken(fault))?;
                if *fields.timestamp > *latest {
                    latest = fields.timestamp.into_owned();
                }
                hash = fields.hash.as_bytes().try_into().unwrap_or(hash);
            }
            if until.is_some_and(|until| *latest > *until) {
                break;
            }
            (removed.events, removed.hash) = (next, String::from_utf8_lossy(&hash).into_owned());
            removed.segments += 1;
            removed.bytes += part.length;
        }
        if removed.segments > 0 && !dry_run {
            self.append(&[removed.event(PRUNED)])?;
            // Readers list the segments under this lock.
            let _lock = self.store.lock(Access::Write)?;
            for part in &log.parts[..removed.segments] {
                fs::remove_file(&part.path).map_err(cannot("remove", &part.path))?;
            }
        }
        Ok(removed)
    }
}

impl Removed {
    fn event(&self, action: &str) -> Event {
        Event::new(action, "operator", Trust::Operator, json!(self))
    }
}

impl Log {
    /// How many of the first events the chain itself says were archived or pruned.
    pub(super) fn accounted_for(&self) -> Result<u64, AuditError> {
        let mut events = 0;
        for action in [PRUNED, ROTATED] {
            if events >= self.start {
                break;
            }
            let filter = Filter { action: Some(action.into()), ..Filter::default() };
            self.newest(&filter, 0..u64::MAX, 1, |event| {
                let details = event.fields().ok().and_then(|it| it.details_text().parse().ok());
                let count = details.and_then(|details: Value| details["events"].as_u64());
                events = events.max(count.unwrap_or(0));
            })?;
        }
        Ok(events)
    }
}
