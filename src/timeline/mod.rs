//! What a run did, in order: its record, its events in the chain and its undo journal as one.
//!
//! `show` and the web page read [`Timeline::of`]. A turn's changed lines come from
//! [`crate::undo::diff`], with the turn in its `Selection`.

mod digests;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::Value;

pub use self::digests::{RecordState, changed_records, check_copy};
pub use self::text::{Printer, heading, line_of};
use crate::audit::{AuditError, Filter, Log};
use crate::base::denial::Denial;
use crate::base::state::State;
use crate::base::text::with_causes;
use crate::records::activity::{ChangedPaths, Command, EndedTurn};
use crate::records::{Line, Run, Start};
use crate::undo::{self, Selection};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    #[serde(flatten)]
    pub start: Start,
    pub live: bool,
    /// The details of the start event: the user, the host, the grants and the limits.
    pub started: Option<Value>,
    pub turns: Vec<Turn>,
    /// The run's report. Missing while it lives, and if its supervisor was killed.
    pub ended: Option<Value>,
    /// Such as undos.
    pub afterwards: Vec<Entry>,
    pub record: RecordState,
    /// What this timeline lacks.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// `None` for what followed the last change.
    pub number: Option<u32>,
    /// Of the last `mark` before its changes.
    pub label: Option<String>,
    pub ended_at: Option<String>,
    pub undone: bool,
    pub entries: Vec<Entry>,
    pub changes: ChangedPaths,
    /// Counts of the commands that the record had no room for, and that belong to none of `entries`.
    pub left_out: BTreeMap<String, u64>,
    pub model_calls: u64,
    pub tokens: u64,
    pub cost_usd: f64,
    pub unpriced_calls: u64,
    pub estimated_calls: u64,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    /// It stays the same as the run goes on.
    pub id: String,
    pub at: String,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum What {
    Command {
        #[serde(flatten)]
        command: Command,
        /// As a person would type it.
        line: String,
        /// The commands that it started, and the counts of those that the record had no room for.
        started: Vec<Command>,
        left_out: BTreeMap<String, u64>,
    },
    Host {
        target: String,
    },
    Denial(Denial),
    Mark {
        label: String,
    },
    /// Any other event of the chain: a question, its answer, an undo.
    Event {
        action: String,
        actor: String,
        details: Value,
    },
}

struct Event {
    index: u64,
    at: String,
    action: String,
    actor: String,
    details: Value,
}

impl Timeline {
    pub fn of(state: &State, run: &Run) -> Self {
        Self::within(state, run, 0..u64::MAX)
    }

    /// For a caller that knows where in the chain the run's events lie.
    pub fn within(state: &State, run: &Run, events: Range<u64>) -> Self {
        let mut timeline = Self {
            start: run.start.clone(),
            live: run.live,
            started: None,
            turns: vec![Turn::default()],
            ended: None,
            afterwards: Vec::new(),
            record: RecordState::Unchecked,
            notes: Vec::new(),
        };
        timeline.add_record(run);
        timeline.add_journal(state, run);
        match events_of(state, run, events) {
            Ok(events) => timeline.add_events(run, events),
            Err(error) => timeline.notes.push(with_causes(&error)),
        }
        if timeline.started.is_none() {
            timeline
                .notes
                .push("The chain no longer has this run, so hosts and costs are missing.".into());
        } else if timeline
            .started
            .as_ref()
            .is_some_and(|it| !it["recordsCommands"].as_bool().unwrap_or(false))
        {
            timeline.notes.push(NO_COMMANDS.into());
        }
        timeline.turns.iter_mut().for_each(|turn| turn.entries.sort_by(|a, b| a.at.cmp(&b.at)));
        timeline.turns.pop_if(|last| {
            last.number.is_none()
                && last.entries.is_empty()
                && last.left_out.is_empty()
                && last.model_calls == 0
        });
        timeline
    }

    fn add_record(&mut self, run: &Run) {
        let (mut at, mut places) = (self.start.started_at.clone(), HashMap::new());
        for (index, line) in run.lines().into_iter().enumerate() {
            let now = self.turns.len() - 1;
            let what = match line {
                Line::Clock(millis) => {
                    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis.min(LATEST));
                    at = humantime::format_rfc3339_millis(time).to_string();
                    continue;
                }
                Line::Command(command) => {
                    if let Some(What::Command { started, .. }) = self.entry(command.under, &places)
                    {
                        started.push(command);
                        continue;
                    }
                    places.insert(command.number, (now, self.turns[now].entries.len()));
                    let (line, (started, left_out)) = (text::line_of(&command), Default::default());
                    What::Command { command, line, started, left_out }
                }
                Line::LeftOut(all) => {
                    for one in all {
                        let counts = match self.entry(one.under, &places) {
                            Some(What::Command { left_out, .. }) => left_out,
                            _ => &mut self.turns[now].left_out,
                        };
                        *counts.entry(one.count.program).or_default() += one.count.count;
                    }
                    continue;
                }
                Line::Turn(turn) => {
                    self.end_turn(turn, Some(at.clone()));
                    continue;
                }
                Line::Mark(label) => {
                    self.turns[now].label = Some(label.clone());
                    What::Mark { label }
                }
                Line::Denial(denial) if !denial.is_routine() => What::Denial(denial),
                Line::End(report) => {
                    self.ended = Some(report);
                    continue;
                }
                _ => continue,
            };
            self.turns[now].entries.push(Entry { id: format!("r{index}"), at: at.clone(), what });
        }
    }

    fn entry(
        &mut self,
        number: Option<u64>,
        places: &HashMap<u64, (usize, usize)>,
    ) -> Option<&mut What> {
        let (turn, place) = *places.get(&number?)?;
        Some(&mut self.turns[turn].entries[place].what)
    }

    fn end_turn(&mut self, EndedTurn { number, changes }: EndedTurn, at: Option<String>) {
        if let Some(turn) = self.turns.last_mut() {
            (turn.number, turn.changes, turn.ended_at) = (Some(number), changes, at);
        }
        self.turns.push(Turn::default());
    }

    /// The journal knows what was undone, and has the turn that a live or killed run is in.
    fn add_journal(&mut self, state: &State, run: &Run) {
        let turns = undo::turns(state, &Selection::of(run.clone())).unwrap_or_else(|error| {
            self.notes.push(with_causes(&error));
            Vec::new()
        });
        for undo::TurnState { turn, undone } in turns {
            let number = Some(turn.number);
            if !self.turns.iter().any(|known| known.number == number) {
                self.end_turn(turn, None);
            }
            self.turns
                .iter_mut()
                .filter(|it| it.number == number)
                .for_each(|it| it.undone = undone);
        }
    }

    fn add_events(&mut self, run: &Run, events: Vec<Event>) {
        let mut has_ended = false;
        self.record = if run.live { RecordState::Open } else { RecordState::Unchecked };
        for Event { index, at, action, actor, details } in events {
            let is_current = |turn: &Turn| turn.ended_at.as_ref().is_none_or(|end| at <= *end);
            let place = self.turns.iter().position(is_current).unwrap_or(self.turns.len() - 1);
            let turn = &mut self.turns[place];
            let what = match &*action {
                "run_started" => {
                    self.started = Some(details);
                    continue;
                }
                "run_ended" | "run_lost" => {
                    (self.record, has_ended) = (RecordState::of(run, &details), true);
                    continue;
                }
                "model_call" => {
                    turn.model_calls += 1;
                    turn.tokens += details["tokens"]["total"].as_u64().unwrap_or(0);
                    turn.cost_usd += details["costUsd"].as_f64().unwrap_or(0.0);
                    turn.unpriced_calls += u64::from(details["costUsd"].is_null());
                    turn.estimated_calls += u64::from(details["estimated"] == true);
                    continue;
                }
                // The record has these.
                "turn_ended" | "network_denied" => continue,
                "network_connect" => {
                    What::Host { target: details["target"].as_str().unwrap_or_default().into() }
                }
                _ => What::Event { action, actor, details },
            };
            let list = if has_ended { &mut self.afterwards } else { &mut turn.entries };
            list.push(Entry { id: format!("e{index}"), at, what });
        }
    }
}

/// In milliseconds: the end of the year 9999, past which a time has no text.
const LATEST: u64 = 253_402_300_799_999;
const NO_COMMANDS: &str =
    "Its commands were not recorded. That takes a keeper that sees the calls, on Linux.";

/// Reads the chain backwards, as far as the run's start.
fn events_of(state: &State, run: &Run, within: Range<u64>) -> Result<Vec<Event>, AuditError> {
    let (mut log, mut events) = (Log::open(state)?, Vec::new());
    log.add_archive()?;
    let filter = Filter { run: Some(run.start.run.to_string()), ..Filter::default() };
    log.newest_taken(&filter, within, 1, |event| {
        events.extend(event.fields().map(|fields| Event {
            index: event.index,
            details: fields.details_text().parse().unwrap_or_default(),
            at: fields.timestamp.into(),
            action: fields.action.into(),
            actor: fields.actor.into(),
        }));
        events.last().is_some_and(|event| event.action == "run_started")
    })?;
    events.reverse();
    Ok(events)
}
