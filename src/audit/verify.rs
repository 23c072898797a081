//! Checks every event against its hash, the event before it, the head and a checkpoint.

use std::ops::Range;
use std::path::PathBuf;
use std::thread;

use serde::Serialize;

use super::head::Damage;
use super::line::{self, Hash};
use super::reader::Batch;
use super::{AuditError, Checkpoint, Fault, Filter, Log, Problem, PublicKey};
use crate::base::progress::Progress;

/// Below this, a second thread costs more than it saves.
const EVENTS_WORTH_SHARING: usize = 512;

/// ARI's reply to `/api/audit/verify`, and more.
#[derive(Debug, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub valid: bool,
    /// How many events passed.
    pub events: u64,
    /// The index of the first bad event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_at: Option<u64>,
    /// One sentence for a person.
    pub details: String,
    /// The last event's, if the chain is valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    /// What the first event follows, if that is not the start of its chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_hash: Option<String>,
    /// Whether the files come with a head, which alone shows that nothing was cut off.
    pub signed: bool,
    /// The key that signed the head, the last event or the checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
    /// What a valid verdict does not cover.
    pub notes: Vec<String>,
}

/// What is known of a chain from elsewhere.
#[derive(Clone, Copy, Default)]
pub struct Expected<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    /// It must have signed every event.
    pub key: Option<&'a PublicKey>,
    /// A file must start with its chain's first event.
    pub is_whole: bool,
}

/// The end of the chain as something outside it once saw it.
#[derive(Clone, Copy)]
pub(super) struct Mark<'a> {
    pub events: u64,
    pub hash: &'a str,
    pub seen_by: &'static str,
}

/// How far a scan got.
pub(super) struct Scanned {
    pub events: u64,
    hash: Option<Hash>,
    pub fault: Option<Fault>,
    /// The first event's `previousHash`, and the last event.
    follows: Option<Hash>,
    last_line: Vec<u8>,
}

impl Scanned {
    pub fn hash(&self) -> String {
        String::from_utf8_lossy(&self.hash.unwrap_or(line::BEFORE_FIRST)).into_owned()
    }
}

impl Log {
    pub fn verify(&self, checkpoint: Option<&Checkpoint>) -> Result<Verification, AuditError> {
        self.verify_against(Expected { checkpoint, ..Expected::default() })
    }

    pub fn verify_against(&self, expected: Expected) -> Result<Verification, AuditError> {
        let given = expected.checkpoint.map(Checkpoint::mark);
        let mark = given.and_then(|mark| self.place(mark));
        let mut scanned = self.scan(self.start, mark)?;
        let follows = scanned.follows.filter(|hash| *hash != line::BEFORE_FIRST);
        let last = Checkpoint::in_line(&scanned.last_line).filter(|_| self.seal.is_none());
        let own_key = self.public_key().or(last.as_ref().map(Checkpoint::key));
        let objection = || {
            if expected.is_whole && follows.is_some() {
                return Some(Problem::Unlinked.at(self.start));
            }
            if given.is_some() && mark.is_none() {
                return Some(Problem::NoSuchCheckpoint.at(scanned.events));
            }
            if mark.is_some_and(|mark| mark.events < self.start) {
                return Some(Problem::CheckpointGone.at(self.start));
            }
            let (theirs, vouched) =
                (expected.checkpoint.map(Checkpoint::key), mark.map_or(0, |mark| mark.events));
            if own_key.as_ref().zip(theirs.as_ref()).is_some_and(|(own, theirs)| own != theirs) {
                return Some(Problem::OtherKey.at(vouched));
            }
            let pinned = expected.key?;
            match own_key.as_ref().or(theirs.as_ref()) {
                Some(key) if key != pinned => {
                    Some(Problem::NotPinnedKey(key.to_string()).at(self.start))
                }
                _ if vouched >= scanned.events => None,
                _ if own_key.is_none() => Some(Problem::NotSigned.at(vouched.max(self.start))),
                _ => {
                    let ahead = self.seal.as_ref()?.as_ref().ok()?.tail.damage.unsigned_events;
                    (ahead > 0).then(|| Problem::NotSigned.at(scanned.events.saturating_sub(ahead)))
                }
            }
        };
        scanned.fault = scanned.fault.clone().or_else(objection);
        let events = scanned.events.saturating_sub(self.start);
        let is_stretch = follows.is_some() && self.seal.is_none();
        let what = if is_stretch { "This stretch of a chain" } else { "The chain" };
        let details = match &scanned.fault {
            None if events == 1 => format!("{what} is intact: 1 event."),
            None => format!("{what} is intact: {events} events."),
            Some(Fault { problem: problem @ Problem::CheckpointGone, .. }) => {
                format!("The chain is not verified: {problem}.")
            }
            Some(Fault { index, problem }) => {
                format!("The chain is broken at event {index}{}: {problem}.", self.locate(*index))
            }
        };
        let valid = scanned.fault.is_none();
        let previous_hash = follows.map(|hash| String::from_utf8_lossy(&hash).into_owned());
        let notes = valid.then(|| self.notes(mark, previous_hash.as_deref(), last.as_ref()));
        let key = own_key.or(expected.checkpoint.map(Checkpoint::key));
        Ok(Verification {
            valid,
            events,
            broken_at: scanned.fault.as_ref().map(|fault| fault.index),
            details,
            hash: valid.then(|| scanned.hash()),
            previous_hash,
            signed: self.seal.is_some(),
            public_key: key.map(|key| key.to_string()),
            notes: notes.unwrap_or_default(),
        })
    }

    /// A stretch in one file counts from 0, so there a mark is found by its hash.
    fn place<'a>(&self, mark: Mark<'a>) -> Option<Mark<'a>> {
        if !self.may_be_stretch {
            return Some(mark);
        }
        // The scan reports what cannot be read.
        let mut reader = self.read_from(0);
        let first = reader.next_event().ok().flatten().and_then(|it| line::check(it.line).ok());
        match first.map(|link| link.previous) {
            None | Some(line::BEFORE_FIRST) => return Some(mark),
            Some(hash) if hash == mark.hash.as_bytes() => return Some(Mark { events: 0, ..mark }),
            Some(_) => {}
        }
        let filter = Filter { contains: Some(mark.hash.to_owned()), ..Filter::default() };
        let mut matches = self.search(&filter, 0);
        while let Ok(Some(event)) = matches.next_event() {
            if event.fields().is_ok_and(|fields| fields.hash == mark.hash) {
                return Some(Mark { events: event.index + 1, ..mark });
            }
        }
        None
    }

    /// Takes the `previousHash` of event `from` on trust, unless it is the very first.
    pub(super) fn scan(&self, from: u64, mark: Option<Mark>) -> Result<Scanned, AuditError> {
        let hash = (from == 0 && !self.may_be_stretch).then_some(line::BEFORE_FIRST);
        let (follows, last_line) = (None, Vec::new());
        let mut scanned = Scanned { events: from, hash, fault: None, follows, last_line };
        // Under a head the hashes vouch for the form too, since only this program signs.
        let checker = Checker { mark, parse: self.seal.is_none() };
        let mut reader = self.read_from(from);
        let mut progress = Progress::new("events verified", self.known_count(from));
        let fault = loop {
            let batch = match reader.next_batch() {
                Ok(Some(batch)) => batch,
                Ok(None) => {
                    scanned.fault = self.check_end(&scanned, mark).err();
                    if from == self.start && from > 0 && self.seal.is_some() {
                        let gone = self.accounted_for()?;
                        scanned.fault =
                            (gone < from).then(|| Problem::Gap(from).at(gone)).or(scanned.fault);
                    }
                    return Ok(scanned);
                }
                Err(AuditError::Broken { fault, .. } | AuditError::BrokenFile { fault, .. }) => {
                    break fault.problem.at(scanned.events);
                }
                Err(error) => return Err(error),
            };
            if batch.start > scanned.events {
                break Problem::Gap(batch.start).at(scanned.events);
            } else if batch.start < scanned.events {
                break Problem::Unlinked.at(batch.start);
            }
            match checker.check_batch(batch, scanned.hash) {
                Ok(hash) => scanned.hash = hash,
                Err(fault) => break fault,
            }
            if scanned.events == from {
                scanned.follows = line::check(batch.get(0).line).ok().map(|link| link.previous);
            }
            batch.get(batch.len() - 1).line.clone_into(&mut scanned.last_line);
            scanned.events += batch.len() as u64;
            progress.advance(batch.len() as u64);
        };
        Ok(Scanned { events: fault.index, hash: None, fault: Some(fault), ..scanned })
    }

    /// Every event that is there has passed.
    fn check_end(&self, scanned: &Scanned, mark: Option<Mark>) -> Result<(), Fault> {
        let events = scanned.events;
        if let Some(mark) = mark.filter(|mark| mark.events > events) {
            return Err(Problem::ShorterThan(mark.events, mark.seen_by).at(events));
        }
        match &self.seal {
            None => Ok(()),
            // Enough events in too few bytes.
            Some(Err(Fault { index, problem: Problem::CutOff })) if *index < events => {
                Err(Problem::Rewritten.at(*index))
            }
            Some(Err(Fault { index, problem: Problem::Rewritten })) if *index >= events => {
                Err(Problem::CutOff.at(events))
            }
            Some(Err(fault)) => Err(fault.problem.clone().at(fault.index.min(events))),
            Some(Ok(seal)) if events < seal.tail.end.events => Err(Problem::CutOff.at(events)),
            Some(Ok(seal)) if scanned.hash != Some(seal.tail.end.hash()) => {
                Err(Problem::Rewritten.at(seal.tail.end.events.saturating_sub(1)))
            }
            Some(Ok(_)) => Ok(()),
        }
    }

    fn locate(&self, index: u64) -> String {
        let place = self.parts.iter().rev().find_map(|part| -> Option<(&PathBuf, u64)> {
            Some((&part.path, index.checked_sub(part.first_event?)? + 1))
        });
        place.map(|(path, line)| format!(" ({}, line {line})", path.display())).unwrap_or_default()
    }

    fn notes(
        &self,
        mark: Option<Mark>,
        follows: Option<&str>,
        last: Option<&Checkpoint>,
    ) -> Vec<String> {
        let (mut notes, start) = (Vec::new(), self.start);
        notes.extend(follows.map(|hash| match start {
            0 => format!("It follows the event with the hash {hash}; earlier ones were not read."),
            _ if self.seal.is_none() => {
                format!("It starts at event {start}; earlier ones were not read.")
            }
            _ => {
                format!("The {start} events before were archived or pruned, as the chain records.")
            }
        }));
        if mark.is_some_and(|mark| mark.events <= start) {
            notes
                .push("The checkpoint is older than these events and says nothing of them.".into());
        }
        let Some(Ok(seal)) = &self.seal else {
            let after = if mark.is_some() { " after the checkpoint" } else { "" };
            notes.push(match last.map(Checkpoint::timestamp) {
                Some(time) => format!("It was signed at {time}, and says nothing of later events."),
                None => format!(
                    "With no signed head, a cut-off or rewritten end{after} would not show."
                ),
            });
            return notes;
        };
        let Damage { torn_bytes, lost_events, unsigned_events } = seal.tail.damage;
        for (count, what) in [
            (torn_bytes, "bytes of an unfinished write follow the last event"),
            (lost_events, "unsynced events from before the last restart are gone"),
            (unsigned_events, "events from before the last restart are past the signed head"),
        ] {
            notes.extend(
                (count > 0).then(|| format!("{count} {what}; the next write records this.")),
            );
        }
        notes
    }
}

struct Checker<'a> {
    mark: Option<Mark<'a>>,
    parse: bool,
}

impl Checker<'_> {
    /// Returns the last hash.
    fn check_batch(&self, batch: &Batch, previous: Option<Hash>) -> Result<Option<Hash>, Fault> {
        let (middle, end) = (batch.len() / 2, batch.len());
        // The halves share one event, which links them.
        let second_half = || self.check(batch, middle - 1..end, None);
        thread::scope(|scope| {
            let spawn = || thread::Builder::new().spawn_scoped(scope, second_half).ok();
            let Some(helper) = (end >= EVENTS_WORTH_SHARING).then(spawn).flatten() else {
                return self.check(batch, 0..end, previous);
            };
            let first = self.check(batch, 0..middle, previous);
            first.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn check(
        &self,
        batch: &Batch,
        places: Range<usize>,
        mut previous: Option<Hash>,
    ) -> Result<Option<Hash>, Fault> {
        for event in places.map(|place| batch.get(place)) {
            let link = line::check(event.line).map_err(|problem| problem.at(event.index))?;
            if previous.is_some_and(|previous| previous != link.previous) {
                return Err(Problem::Unlinked.at(event.index));
            }
            if self.parse {
                event.fields()?;
            }
            if let Some(mark) = self.mark
                && mark.events == event.index + 1
                && mark.hash.as_bytes() != link.hash
            {
                return Err(Problem::DiffersFrom(mark.seen_by).at(event.index));
            }
            // The marked event itself may have been pruned.
            if let Some(mark) =
                self.mark.filter(|mark| mark.events == event.index && event.index > 0)
                && mark.hash.as_bytes() != link.previous
            {
                return Err(Problem::DiffersFrom(mark.seen_by).at(event.index));
            }
            previous = Some(link.hash);
        }
        Ok(previous)
    }
}
