//! Appending. Every step is ordered so that a kill or a power cut after it leaves a state that
//! [`tail::examine`] accepts.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde_json::json;

use super::error::cannot;
use super::event::keyed;
use super::head::{Damage, Head, LockedHead, Position};
use super::store::{self, Access, Store};
use super::tail::{self, Tail};
use super::{AuditError, Checkpoint, Event, Log, Problem, line};
use crate::base::state::State;
use crate::screen::Trust;

/// A segment takes no further write once it is this large.
const SEGMENT_BYTES: u64 = 16 << 20;

/// Any number of threads and processes may append at once.
#[derive(Clone, Debug)]
pub struct Chain {
    pub(super) store: Store,
    pub(super) segment_bytes: u64,
}

impl Chain {
    pub fn open(state: &State) -> Result<Self, AuditError> {
        Ok(Self { store: Store::at(state.root()), segment_bytes: SEGMENT_BYTES })
    }

    /// Checks the tail against the head and adds all of `events` or none. They are on the disk
    /// when this returns, for one `fdatasync` however many they are.
    pub fn append(&self, events: &[Event]) -> Result<(), AuditError> {
        self.begin()?.append(events, true)
    }

    /// Appends without waiting for the disk: a power cut may lose these events, a kill cannot.
    pub fn append_unsynced(&self, events: &[Event]) -> Result<(), AuditError> {
        // Without a boot id, nothing would tell lost events from removed ones.
        self.begin()?.append(events, self.store.boot.is_none())
    }

    /// Puts what [`Self::append_unsynced`] added on the disk.
    pub fn sync(&self) -> Result<(), AuditError> {
        self.append(&[])
    }

    /// The chain up to an event that signs it. That is added unless the last is one.
    pub fn signed(&self) -> Result<Log, AuditError> {
        let log = Log::in_store(&self.store)?;
        log.check_tail()?;
        if log.total()? == 0 || log.last_signature()?.is_some() {
            return Ok(log);
        }
        let mut writer = self.begin()?;
        writer.sign()?;
        let end = writer.end();
        drop(writer);
        Log::in_store(&self.store).map(|log| log.ending_at(end))
    }

    /// Takes the lock and brings the log and the head into agreement.
    pub(super) fn begin(&self) -> Result<Writer<'_>, AuditError> {
        let store = &self.store;
        let broken = |problem: Problem| store.broken(problem.at(0));
        let lock = match store.lock(Access::Write)? {
            Ok(lock) => lock,
            Err(_) => {
                store.create_if_unused()?;
                store.lock(Access::Write)?.map_err(broken)?
            }
        };
        let head = lock.read()?.map_err(broken)?;
        let first = head.written.segment;
        let path = store.segment(first);
        let segment = if head.written.offset == 0 {
            store.create_segment(first)?
        } else {
            let missing = || store.broken(Problem::Missing(store::segment_name(first)).at(first));
            store::open_existing(&path, Access::Write)?.ok_or_else(missing)?
        };
        let tail = tail::examine(&segment, &head, store.boot.as_deref())
            .map_err(cannot("read", &path))?
            .map_err(|fault| store.broken(fault))?;

        let mut writer = Writer { store, lock, head, segment, path };
        if tail.damage.any() {
            writer.repair(&tail)?;
        }
        writer.head.boot.clone_from(&store.boot);
        writer.head.written = tail.end;
        writer.head.pending = None;
        if writer.head.unrecorded.any() {
            writer.record_repair()?;
        }
        if writer.head.written.offset >= self.segment_bytes {
            writer.start_segment()?;
        }
        Ok(writer)
    }
}

pub(super) struct Writer<'a> {
    store: &'a Store,
    lock: LockedHead,
    head: Head,
    segment: File,
    path: PathBuf,
}

impl Writer<'_> {
    pub fn end(&self) -> Position {
        self.head.written
    }

    /// Adds an event that vouches for all before it, by a signature that needs no secret to check.
    pub fn sign(&mut self) -> Result<(), AuditError> {
        let end = self.end();
        let hash = String::from_utf8_lossy(&end.hash()).into_owned();
        self.append(&[Checkpoint::new(&self.lock.key, end.events, hash).event()], true)
    }

    pub fn append(&mut self, events: &[Event], durably: bool) -> Result<(), AuditError> {
        let start = self.head.written;
        let (mut end, mut text) = (start, Vec::with_capacity(1024));
        for event in events {
            let before = text.len();
            let mut event = event.clone();
            event.details = keyed(event.details, &self.lock.key);
            let hash = line::write(&mut text, &event, &end.hash())?;
            end.advance(text.len() - before, &hash);
        }

        // Announced first, so that no line past the head has to be taken on trust.
        self.lock.write(&Head { pending: Some(end), ..self.head.clone() })?;
        let sync = |()| if durably { self.segment.sync_data() } else { Ok(()) };
        if let Err(error) = self.segment.write_all_at(&text, start.offset).and_then(sync) {
            // Should this fail too, the next writer sets the bytes aside.
            if self.segment.set_len(start.offset).is_ok() {
                let _ = self.lock.write(&self.head);
            }
            return Err(cannot("write to", &self.path)(error));
        }
        self.head.written = end;
        self.head.unrecorded = Damage::default();
        if durably {
            self.head.synced = end;
        }
        self.lock.write(&self.head)
    }

    fn repair(&mut self, tail: &Tail) -> Result<(), AuditError> {
        if tail.damage.torn_bytes > 0 {
            self.head.unrecorded.torn_bytes = self.set_aside(tail)?;
            self.lock.write_durably(&self.head)?;
            self.segment.set_len(tail.end.offset).map_err(cannot("shorten", &self.path))?;
        }
        self.segment.sync_data().map_err(cannot("sync", &self.path))?;
        let mut unrecorded = self.head.unrecorded;
        unrecorded.lost_events += tail.damage.lost_events;
        unrecorded.unsigned_events += tail.damage.unsigned_events;
        self.head = Head { unrecorded, ..Head::at(tail.end, self.store.boot.clone()) };
        self.lock.write_durably(&self.head)
    }

    /// Copies the torn bytes to a file beside the log, and returns that file's length.
    fn set_aside(&mut self, tail: &Tail) -> Result<u64, AuditError> {
        let path = self.store.log_folder().join(torn_name(tail.end.events));
        let mut copy = || {
            let mut file = store::private_file().append(true).open(&path)?;
            self.segment.seek(SeekFrom::Start(tail.end.offset))?;
            io::copy(&mut self.segment, &mut file)?;
            file.sync_all()?;
            Ok(file.metadata()?.len())
        };
        let length = copy().map_err(cannot("set a torn audit line aside in", &path))?;
        store::sync_folder(&self.store.log_folder())?;
        Ok(length)
    }

    fn record_repair(&mut self) -> Result<(), AuditError> {
        let mut details = json!(self.head.unrecorded);
        if self.head.unrecorded.torn_bytes > 0 {
            details["file"] = torn_name(self.head.written.events).into();
        }
        self.append(&[Event::new("audit_recovered", "supervisor", Trust::System, details)], true)
    }

    /// The head names a segment durably before that segment exists, so only the last one can
    /// ever be in doubt.
    pub fn start_segment(&mut self) -> Result<(), AuditError> {
        self.segment.sync_data().map_err(cannot("sync", &self.path))?;
        let start = self.head.written.in_new_segment();
        self.head = Head::at(start, self.store.boot.clone());
        self.lock.write_durably(&self.head)?;
        self.segment = self.store.create_segment(start.segment)?;
        self.path = self.store.segment(start.segment);
        Ok(())
    }
}

/// Named after the event that records it.
fn torn_name(index: u64) -> String {
    format!("{index:016}.torn")
}
