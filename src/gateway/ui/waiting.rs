//! The calls and questions that wait for a person, and what became of earlier ones.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::patch::{self, Redactor};
use super::{Ui, internal, shown, view};
use crate::approvals::Asked;
use crate::base::redact;
use crate::base::text::{escape_json, printable};
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Answer, Call, Failure, Gateway, Route, front, json_reply};
use crate::tools::Caller;
use crate::tools::approvals::Pending;

/// A suspended run must not make the whole page look stale.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(untagged)]
enum Waiting {
    Call(Pending),
    Question(Asked),
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    vec![
        view(ui, "/ui/approvals/{id}", "A waiting call's arguments, or a question's diff", exact)
            .parameter("id", typed("string"))
            .gives(object(&[("lines", list_of(typed("string")))])),
        view(ui, "/ui/decisions", "The latest calls and questions, with outcomes", |ui, _, _| {
            shown(json!(ui.summary().decisions))
        })
        .gives(list_of(object(&[("id", typed("string"))]))),
    ]
}

/// Oldest first, and without what may fill megabytes, as this is asked for every second.
pub async fn list(gateway: &Gateway, viewer: &Caller) -> Result<Vec<Value>, Failure> {
    let all = gateway.gate.approvals.store.list_within(PATIENCE).await.map_err(internal)?;
    let brief = |waiting: Waiting| match waiting {
        Waiting::Call(pending) => {
            let is_own = pending.caller.is_same_party(viewer);
            let mut json = json!(Pending { arguments: Value::Null, ..pending });
            json["isOwn"] = is_own.into();
            json
        }
        Waiting::Question(mut asked) => {
            asked.question.diff = asked.question.diff.map(|_| String::new());
            let (mut json, question) = (json!(asked), &asked.question);
            json["detail"] = question.detail.lines().collect();
            json["labels"] = question.answers.iter().map(ToString::to_string).collect();
            if !viewer.is_operator() {
                redact::json(&mut json);
            }
            json
        }
    };
    let mut all = Vec::from_iter(all.into_iter().map(brief));
    all.sort_by(|a, b| a["requestedAt"].as_str().cmp(&b["requestedAt"].as_str()));
    Ok(all)
}

/// Arguments are JSON, in which each text has one spelling. Only those who decide see secrets.
fn exact(_: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let (runtime, is_operator) = (tokio::runtime::Handle::current(), call.caller.is_operator());
    let visit = runtime.block_on(gateway.gate.approvals.store.visit::<Waiting>(&call.parameter));
    let gone = |_| Failure::new(404, "unknown_approval", "that no longer waits");
    match visit.map(|(waiting, _)| waiting).map_err(gone)? {
        Waiting::Call(Pending { mut arguments, .. }) => {
            if !is_operator {
                redact::json(&mut arguments);
            }
            let text = escape_json(&format!("{arguments:#}"));
            Ok(json_reply(&json!({"lines": text.lines().map(printable).collect::<Value>()})))
        }
        Waiting::Question(Asked { question, .. }) => {
            runtime.block_on(front::require_outside(gateway, call.client))?;
            let mut redactor = Redactor::new(&question.subject);
            let show = |line: &str| if is_operator { line.to_owned() } else { redactor.line(line) };
            Ok(json_reply(&patch::lines(&question.diff.unwrap_or_default(), show)))
        }
    }
}
