//! Checks every event against its hash, the event before it, the head and a checkpoint.

use std::ops::Range;
use std::path::PathBuf;
use std::thread;

use serde::Serialize;

use super::head::Damage;
use super::line::{self, Hash};
use super::reader::Batch;
use super::{AuditError, Checkpoint, Fault, Log, Problem};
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
    /// Whether the files come with a head, which alone shows that nothing was cut off.
    pub signed: bool,
    /// What a valid verdict does not cover.
    pub notes: Vec<String>,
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
}

impl Scanned {
    pub fn hash(&self) -> String {
        String::from_utf8_lossy(&self.hash.unwrap_or(line::BEFORE_FIRST)).into_owned()
    }
}

impl Log {
    pub fn verify(&self, checkpoint: Option<&Checkpoint>) -> Result<Verification, AuditError> {
        let mut scanned = self.scan(self.start, checkpoint.map(Checkpoint::mark))?;
        if let (None, Some(checkpoint), Some(Ok(seal))) = (&scanned.fault, checkpoint, &self.seal)
            && seal.key.is_some_and(|key| !checkpoint.is_signed_with(&key))
        {
            scanned.fault = Some(Problem::OtherKey.at(checkpoint.mark().events));
        }
        let events = scanned.events - self.start;
        let details = match &scanned.fault {
            None if events == 1 => "The chain is intact: 1 event.".to_owned(),
            None => format!("The chain is intact: {events} events."),
            Some(Fault { index, problem }) => {
                format!("The chain is broken at event {index}{}: {problem}.", self.locate(*index))
            }
        };
        let valid = scanned.fault.is_none();
        Ok(Verification {
            valid,
            events,
            broken_at: scanned.fault.as_ref().map(|fault| fault.index),
            details,
            hash: valid.then(|| scanned.hash()),
            signed: self.seal.is_some(),
            notes: if valid { self.notes(checkpoint.map(Checkpoint::mark)) } else { Vec::new() },
        })
    }

    /// Takes the `previousHash` of event `from` on trust, unless it is the very first.
    pub(super) fn scan(&self, from: u64, mark: Option<Mark>) -> Result<Scanned, AuditError> {
        let hash = (from == 0).then_some(line::BEFORE_FIRST);
        let mut scanned = Scanned { events: from, hash, fault: None };
        // Under a head the hashes vouch for the form too, since only this program signs.
        let checker = Checker { mark, parse: self.seal.is_none() };
        let mut reader = self.read_from(from);
        let mut progress = Progress::new("events verified", self.known_count(from));
        let fault = loop {
            let batch = match reader.next_batch() {
                Ok(Some(batch)) => batch,
                Ok(None) => {
                    scanned.fault = self.check_end(&scanned, mark).err();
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
            scanned.events += batch.len() as u64;
            progress.advance(batch.len() as u64);
        };
        Ok(Scanned { events: fault.index, hash: None, fault: Some(fault) })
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

    fn notes(&self, mark: Option<Mark>) -> Vec<String> {
        let mut notes = Vec::new();
        if self.start > 0 {
            notes.push(format!(
                "This segment starts at event {}; earlier ones were not read.",
                self.start
            ));
        }
        if mark.is_some_and(|mark| mark.events <= self.start) {
            notes.push("The checkpoint is older than this segment and says nothing of it.".into());
        }
        let Some(Ok(seal)) = &self.seal else {
            let after = if mark.is_some() { " after the checkpoint" } else { "" };
            notes.push(format!(
                "With no signed head, a cut-off or rewritten end{after} would not show."
            ));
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
        let all = || self.check(batch, 0..batch.len(), previous);
        if batch.len() < EVENTS_WORTH_SHARING {
            return all();
        }
        // The halves share one event, which links them.
        let middle = batch.len() / 2;
        thread::scope(|scope| {
            let second_half = || self.check(batch, middle..batch.len(), None);
            let Ok(helper) = thread::Builder::new().spawn_scoped(scope, second_half) else {
                return all();
            };
            self.check(batch, 0..middle + 1, previous)?;
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
            if self.parse && line::usual_layout(event.line).is_none() {
                event.fields()?;
            }
            if let Some(mark) = self.mark
                && mark.events == event.index + 1
                && mark.hash.as_bytes() != link.hash
            {
                return Err(Problem::DiffersFrom(mark.seen_by).at(event.index));
            }
            previous = Some(link.hash);
        }
        Ok(previous)
    }
}
