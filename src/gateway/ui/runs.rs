//! The list of runs, one run, and killing it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::index::{Packed, Search};
use super::rows::Row;
use super::{Ui, action, changes, internal, refused, shown, view};
use crate::base::denial::Denial;
use crate::base::text::shell_word;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route, log};
use crate::records::Run;
use crate::tools::timestamp;
use crate::undo;

/// In the state folder: the time up to which the view was cleared.
const CLEARED: &str = "ui-cleared";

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
            latest(ui, call, ui.switches.max_runs)
        })),
        listing(view(ui, "/ui/active-runs", "The runs under way", |ui, _, call| {
            latest(ui, call, 0)
        })),
        view(ui, "/ui/run-search", "A page of the runs that have all of these words", search)
            .parameter("q", typed("string"))
            .parameter("skip", json!({"type": "integer", "minimum": 0}))
            .gives(object(&[("runs", list_of(row.clone())), ("matching", typed("integer"))])),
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

fn is_in_view(ui: &Ui) -> impl Fn(&&Packed) -> bool {
    let cleared = humantime::parse_rfc3339(&cleared_until(ui)).ok();
    move |run| Some(run.last_seen) > cleared
}

/// Those under way, and the `count` that ended last.
fn latest(ui: &Ui, call: &Call, count: usize) -> Answer {
    let (tenant, mut summary) = (ui.tenant_of(&call.caller), ui.summary());
    let is_theirs = |row: &Row| tenant.is_none() || row.tenant_id == tenant;
    let mut rows = summary.runs.running(&ui.state);
    rows.retain(is_theirs);
    let mut ended = Vec::from_iter(summary.runs.ended().filter(is_in_view(ui)));
    ended.sort_by_key(|run| Reverse(run.last_seen));
    rows.extend(ended.into_iter().filter_map(Packed::row).filter(is_theirs).take(count));
    drop(summary);
    rows.sort_unstable_by_key(|row| Reverse(row.first_event));
    shown(rows.iter().map(|row| listed(ui, row)).collect())
}

/// Those under way come first.
fn search(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let search = Search::new(&call.query("q").unwrap_or_default());
    let (skip, size) = (call.number("skip")?.unwrap_or(0) as usize, ui.switches.max_runs);
    let mut summary = ui.summary();
    let mut live = summary.runs.running(&ui.state);
    let mut ended = Vec::from_iter(summary.runs.ended().filter(is_in_view(ui)));
    let mut reply = json!({"running": live.len(), "ended": ended.len(), "pageSize": size});
    live.retain(|row| search.finds(&row.words()));
    ended.retain(|run| run.meets(&search));
    reply["matching"] = (live.len() + ended.len()).into();
    let ended = ended.into_iter().skip(skip.saturating_sub(live.len())).filter_map(Packed::row);
    let rows = Vec::from_iter(live.into_iter().skip(skip).chain(ended).take(size));
    drop(summary);
    reply["runs"] = rows.iter().map(|row| listed(ui, row)).collect();
    shown(reply)
}

fn listed(ui: &Ui, row: &Row) -> Value {
    let (mut json, left) = (row.to_json(), changes::standing(ui, row).map(|it| it.count));
    (json["undone"], json["partlyUndone"]) = ((left == Some(0)).into(), (left > Some(0)).into());
    json
}

pub fn row(ui: &Ui, call: &Call) -> Result<Row, Failure> {
    let error = "the audit chain has no run with that id; search the list of runs";
    ui.summary().runs.get(&call.parameter).ok_or_else(|| Failure::new(404, "unknown_run", error))
}

pub fn record(ui: &Ui, call: &Call) -> Result<Run, Failure> {
    let error = "no record of that run is kept; `ari-supervise ps --all` lists those that are";
    Run::find(&ui.state, &call.parameter).ok_or_else(|| Failure::new(404, "unknown_run", error))
}

fn one(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let row = row(ui, call)?.checked(&ui.state);
    let mut reply = listed(ui, &row);
    reply["standing"] = json!(changes::standing(ui, &row));
    if let Ok(run) = record(ui, call) {
        let history = run.history();
        reply["hasRecord"] = true.into();
        reply["command"] = run.start.command_line().into();
        reply["denials"] = by_cause(&history.denials).into();
        if let Some(report) = history.report {
            reply["hosts"] = report["network"]["hosts"].clone();
            reply["report"] = json!({
                "changedNothing": !undo::exists(&ui.state, &run.start.run)
                    && report["changes"].as_object().is_some_and(|it| it.values().all(|n| n == 0)),
                "limitsHit": report["limitsHit"],
                "moreDenials": report["moreDenials"],
                "models": report["network"]["models"],
            });
        }
    }
    shown(reply)
}

/// Denials with the same reason and the same remedy are told as one.
fn by_cause(denials: &[Denial]) -> Vec<Value> {
    let (mut groups, mut places) = (Vec::<Vec<&Denial>>::new(), HashMap::new());
    for denial in denials {
        let place = *places.entry((&denial.reason, &denial.flag)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(denial),
            None => groups.push(vec![denial]),
        }
    }
    let told = |group: Vec<&Denial>| {
        json!({
            "reason": group[0].reason,
            "remedy": Vec::from_iter(group[0].flag.iter().map(shell_word)).join(" "),
            "attempts": Vec::from_iter(group.iter().map(|it| [&it.action, &it.target])),
        })
    };
    groups.into_iter().map(told).collect()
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
