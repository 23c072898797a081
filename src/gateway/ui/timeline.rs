//! What `show` prints of a run, cut to what a page can hold.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ui, gist, runs, shown, view};
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Answer, Call, Gateway, Route};
use crate::timeline::{Entry, Timeline, Turn, What, heading, line_of};

/// The latest of each turn, until more are asked for.
const ENTRIES: u64 = 100;
const MAX_STARTED: usize = 100;

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    vec![
        view(ui, "/ui/runs/{id}/timeline", "What a run did, turn by turn", timeline)
            .parameter("id", typed("string"))
            .parameter("limit", json!({"type": "integer", "minimum": 0}))
            .gives(object(&[("turns", list_of(typed("object"))), ("record", typed("string"))])),
    ]
}

fn timeline(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let (run, row) = (runs::record(ui, call)?, runs::row(ui, call)?);
    let limit = call.number("limit")?.unwrap_or(ENTRIES) as usize;
    let reading = ui.journals.read();
    let Timeline { turns, afterwards, record, notes, started, live, .. } =
        Timeline::within(&ui.state, &run, row.first_event..row.last_event + 1);
    drop(reading);
    let turn = |mut turn: Turn| {
        let (title, mut rows) = (heading(&turn, live), rows(&std::mem::take(&mut turn.entries)));
        // The turn's diff has these.
        turn.changes.listed.clear();
        let mut json = json!(turn);
        (json["title"], json["more"]) = (title.into(), rows.len().saturating_sub(limit).into());
        json["entries"] = rows.split_off(rows.len().saturating_sub(limit)).into();
        json
    };
    shown(json!({
        "turns": turns.into_iter().map(turn).collect::<Value>(),
        "afterwards": rows(&afterwards),
        "record": record,
        "notes": notes,
        "user": started.as_ref().map(|started| &started["user"]["name"]),
    }))
}

/// Denials with one reason take one row. The run's list of denials has each remedy.
fn rows(entries: &[Entry]) -> Vec<Value> {
    let (mut rows, mut causes) = (Vec::<Value>::new(), HashMap::new());
    for Entry { id, at, what } in entries {
        let mut row = match what {
            What::Command { line, started, left_out, .. } => json!({
                "kind": "command",
                "text": line,
                "started": started.iter().take(MAX_STARTED).map(line_of).collect::<Value>(),
                "count": started.len() as u64 + left_out.values().sum::<u64>(),
            }),
            What::Host { target } => json!({"kind": "reached", "text": target}),
            What::Mark { label } => json!({"kind": "mark", "text": label}),
            What::Event { action, actor, details } => {
                let text = format!("{} ({actor})  {}", action.replace('_', " "), gist::of(details));
                json!({"kind": "event", "text": text})
            }
            What::Denial(denial) => {
                let place = *causes.entry(&denial.reason).or_insert(rows.len());
                if let Some(first) = rows.get_mut(place) {
                    first["count"] = (first["count"].as_u64().unwrap_or(0) + 1).into();
                    continue;
                }
                json!({"kind": "denied", "text": denial.to_string(), "count": 0})
            }
        };
        (row["id"], row["at"]) = (id.as_str().into(), at.as_str().into());
        rows.push(row);
    }
    rows
}
