//! Holds runs' records against the digests that the chain has of them.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::audit::{AuditError, Filter, Log};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::records::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordState {
    /// It is as it was when the run ended.
    Intact,
    Changed,
    /// The run is live.
    Open,
    /// The chain has no digest of it.
    Unchecked,
}

impl RecordState {
    /// `end` is the details of the run's last event.
    pub(super) fn of(run: &Run, end: &Value) -> Self {
        match end["record"]["sha256"].as_str() {
            None => Self::Unchecked,
            Some(sha256) => match run.digest() {
                Ok(now) if now.sha256 != sha256 => Self::Changed,
                Ok(_) => Self::Intact,
                // It has just been pruned.
                Err(_) => Self::Unchecked,
            },
        }
    }
}

/// The index of the run's start event.
pub(super) fn start_of(log: &Log, run: &Run) -> Result<Option<u64>, AuditError> {
    let (action, run) = (Some("run_started".into()), Some(run.start.run.to_string()));
    let (filter, mut first) = (Filter { action, run, ..Filter::default() }, None);
    log.newest(&filter, 0..u64::MAX, 1, |event| first = Some(event.index))?;
    Ok(first)
}

fn check(log: &Log, runs: &[Run], from: u64) -> Result<Vec<(RunId, RecordState)>, AuditError> {
    let runs: HashMap<_, _> = runs.iter().map(|run| (run.start.run.as_str(), run)).collect();
    let filter = Filter { contains: Some("sha256".into()), ..Filter::default() };
    let (mut matches, mut states) = (log.search(&filter, from), Vec::new());
    while let Some(event) = matches.next_event()? {
        if let Ok(fields) = event.fields_unchecked()
            && ["run_ended", "run_lost"].contains(&&*fields.action)
            && let Some(run) = fields.run().and_then(|id| runs.get(&*id))
        {
            let end = fields.details_text().parse().unwrap_or_default();
            states.push((run.start.run.clone(), RecordState::of(run, &end)));
        }
    }
    Ok(states)
}

/// The runs on this host whose records differ from what they were at their ends.
pub fn changed_records(state: &State, log: &Log) -> Result<Vec<RunId>, Box<dyn Error>> {
    let runs = Run::all(state)?;
    let Some(oldest) = runs.first() else { return Ok(Vec::new()) };
    let states = check(log, &runs, start_of(log, oldest)?.unwrap_or(0))?;
    Ok(states
        .into_iter()
        .filter(|(_, state)| *state == RecordState::Changed)
        .map(|it| it.0)
        .collect())
}

/// The same for a copy of one record. `Unchecked` also if the file is none.
pub fn check_copy(log: &Log, path: &Path) -> Result<RecordState, AuditError> {
    let states = check(log, Run::read(path).as_slice(), 0)?;
    Ok(states.first().map_or(RecordState::Unchecked, |it| it.1))
}
