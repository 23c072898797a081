//! The list of runs, one run, and killing it.

use std::sync::{Arc, PoisonError};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::rows::{Row, Status};
use super::summary::Summary;
use super::{Ui, action, internal, refused, shown, view};
use crate::audit::{Filter, Log};
use crate::base::denial::Denial;
use crate::base::text::shell_word;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route, log};
use crate::records::Run;
use crate::tools::timestamp;

/// In the state folder: the time up to which the view was cleared.
const CLEARED: &str = "ui-cleared";
const MAX_RECALLED: usize = 16;

/// A run that is no longer among the latest. Its page asks each second, so the search is kept.
pub struct Recalled {
    id: String,
    /// How many events have been searched.
    searched: u64,
    summary: Summary,
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let row = object(&[
        ("requestId", typed("string")),
        ("tenantId", json!({"type": ["string", "null"]})),
        ("timestamp", typed("string")),
        ("status", typed("string")),
        ("tokens", typed("integer")),
        ("costUsd", typed("number")),
        ("hosts", typed("object")),
        ("denied", typed("integer")),
    ]);
    let ok = object(&[("ok", typed("boolean"))]);
    let listing = |route: Route| route.access(Access::TenantViewer).gives(list_of(row.clone()));
    vec![
        listing(view(ui, "/ui/runs", "The latest runs, newest first", |ui, _, call| {
            list(ui, call, |_| true)
        })),
        listing(view(ui, "/ui/active-runs", "The runs under way", |ui, _, call| {
            list(ui, call, |row| row.status == Status::Running)
        })),
        view(ui, "/ui/runs/{id}", "One run, with its denials", one)
            .parameter("id", typed("string"))
            .gives(row.clone()),
        action(ui, "/ui/runs/{id}/kill", "End a run", kill)
            .parameter("id", typed("string"))
            .gives(ok.clone()),
        action(ui, "/ui/clear", "Take what has ended out of the view", clear).gives(ok),
    ]
}

/// Empty if the view was never cleared.
pub fn cleared_until(ui: &Ui) -> String {
    std::fs::read_to_string(ui.state.root().join(CLEARED)).unwrap_or_default()
}

fn list(ui: &Ui, call: &Call, is_wanted: fn(&Row) -> bool) -> Answer {
    let (tenant, cleared) = (ui.tenant_of(&call.caller), cleared_until(ui));
    let mut rows = ui.summary().rows(&ui.state);
    rows.retain(|row| {
        let last_seen = row.ended_at.as_ref().unwrap_or(&row.timestamp);
        is_wanted(row)
            && (row.status == Status::Running || *last_seen > cleared)
            && (tenant.is_none() || row.tenant_id == tenant)
    });
    shown(json!(rows))
}

fn unknown() -> Failure {
    Failure::new(404, "unknown_run", "no run has that id; the list of runs has the latest")
}

pub fn record(ui: &Ui, call: &Call) -> Result<Run, Failure> {
    let error = "no record of that run is kept; `ari-supervise ps --all` lists those that are";
    Run::find(&ui.state, &call.parameter).ok_or_else(|| Failure::new(404, "unknown_run", error))
}

fn look_up(ui: &Ui, id: &str) -> Result<Row, Failure> {
    if id.len() != 16 || hex::decode(id).is_err() {
        return Err(unknown());
    }
    let kept = || ui.recalled.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = {
        let mut kept = kept();
        kept.iter().position(|each| each.id == id).and_then(|place| kept.remove(place))
    };
    let log = Log::open(&ui.state).map_err(internal)?;
    let total = log.total().map_err(internal)?;
    let (from, mut summary) = earlier
        .filter(|earlier| earlier.searched <= total)
        .map_or_else(|| (0, Summary::new(usize::MAX)), |it| (it.searched, it.summary));
    let filter = Filter { contains: Some(id.to_owned()), ..Filter::default() };
    let mut matches = log.search(&filter, from);
    while let Some(event) = matches.next_event().map_err(internal)? {
        summary.add(event);
    }
    let mut row = summary.row(id).ok_or_else(unknown)?.clone();
    let mut kept = kept();
    kept.truncate(MAX_RECALLED - 1);
    kept.push_front(Recalled { id: id.to_owned(), searched: total, summary });
    if row.is_step && row.status == Status::Running {
        row.status = Status::Lost;
    }
    Ok(row)
}

fn one(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let known = ui.summary().row(&call.parameter).cloned();
    let row = known.map_or_else(|| look_up(ui, &call.parameter), Ok)?;
    let mut reply = json!(row.checked(&ui.state));
    if let Ok(run) = record(ui, call) {
        let history = run.history();
        let with_remedy = |denial: &Denial| {
            let mut json = json!(denial);
            json["remedy"] =
                denial.flag.iter().map(shell_word).collect::<Vec<_>>().join(" ").into();
            json
        };
        reply["hasRecord"] = true.into();
        reply["command"] = run.start.command_line().into();
        reply["denials"] = history.denials.iter().map(with_remedy).collect::<Value>();
        if let Some(report) = history.report {
            reply["hosts"] = report["network"]["hosts"].clone();
            reply["report"] = report;
        }
    }
    shown(reply)
}

fn kill(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let id = &call.parameter;
    // A broken chain must not keep a run alive, so this waits for no record.
    let note = |key: &str| {
        gateway.gate.recorder.record_later(call.caller.event("kill_requested", json!({key: id})));
    };
    if gateway.agent.kill(id) {
        note("request");
    } else {
        let error = "that run has ended, or is a step of another gateway";
        let run = Run::find(&ui.state, id).filter(|run| run.live);
        let run = run.ok_or_else(|| Failure::new(409, "not_running", error))?;
        note("run");
        Run::kill(&[run]).map_err(|error| refused(409, "not_killed", &error))?;
    }
    shown(json!({"ok": true}))
}

fn clear(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    if !ui.switches.allow_clear {
        let error = "clearing the view is off; start `serve` with OBS_UI_ALLOW_CLEAR=1";
        return Err(Failure::new(403, "clear_not_allowed", error));
    }
    std::fs::write(ui.state.root().join(CLEARED), timestamp(SystemTime::now()))
        .map_err(internal)?;
    log::info("view_cleared", json!({"caller": call.caller}));
    shown(json!({"ok": true}))
}
