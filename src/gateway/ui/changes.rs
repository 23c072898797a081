//! A run's diff, and undoing it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ui, action, clipped, refused, runs, shown, view};
use crate::base::redact;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::routes::{closed, only};
use crate::gateway::{Answer, Call, Failure, Gateway, Route, front};
use crate::undo;
use crate::undo::{JournalError, Report, Selection, UndoOptions};

/// `ari-supervise diff` has no such limits.
const MAX_PATHS: usize = 1000;
const MAX_LINES: usize = 2000;
const MAX_LINE_BYTES: usize = 2000;
/// In a private key's block, a word of base64 this long is taken for part of the key.
const KEY_PART: usize = 16;

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let routes = [
        view(ui, "/ui/runs/{id}/diff", "What a run changed", diff)
            .gives(object(&[("summary", typed("object")), ("changes", list_of(typed("object")))])),
        view(ui, "/ui/runs/{id}/patch", "The changed lines of one path", patch)
            .parameter("key", typed("string"))
            .gives(object(&[("lines", list_of(typed("string"))), ("more", typed("integer"))])),
        action(ui, "/ui/runs/{id}/undo", "Put back what a run changed", undo)
            .takes(closed(object(&[("dryRun?", typed("boolean")), ("force?", typed("boolean"))])))
            .gives(object(&[("count", typed("integer")), ("left", list_of(typed("object")))])),
    ];
    routes.map(|route| route.parameter("id", typed("string"))).into()
}

fn select(ui: &Ui, call: &Call) -> Result<Selection, Failure> {
    Ok(Selection::of(runs::record(ui, call)?))
}

fn compare(ui: &Ui, call: &Call, wants_patch: &dyn Fn(&str) -> bool) -> Result<Report, Failure> {
    let _reading = ui.journals.read();
    undo::diff(&ui.state, &select(ui, call)?, wants_patch).map_err(failure)
}

fn failure(error: JournalError) -> Failure {
    match error {
        JournalError::Busy(_) => refused(409, "still_running", &error),
        JournalError::Pruned(_) => refused(404, "not_kept", &error),
        _ => refused(500, "internal", &error),
    }
}

fn diff(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let mut report = compare(ui, call, &|_| false)?;
    report.changes.retain(|item| !item.git);
    report.changes.truncate(MAX_PATHS);
    let mut reply = json!(report);
    // The path itself comes back escaped.
    for (index, item) in report.changes.iter().enumerate() {
        reply["changes"][index]["key"] = hex::encode(&item.path).into();
    }
    shown(reply)
}

/// The key only picks among the paths that the diff lists.
fn patch(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    // These are files of any workspace, which no token gives a sandbox. Others were checked already.
    if call.caller.is_operator() {
        let outside = front::require_outside(gateway, call.their_port);
        tokio::runtime::Handle::current().block_on(outside)?;
    }
    let path = call.query("key").and_then(|key| String::from_utf8(hex::decode(key).ok()?).ok());
    let path =
        path.ok_or_else(|| Failure::new(400, "invalid_query", "key must be from the diff"))?;
    let mut changes = compare(ui, call, &|shown| shown == path)?.changes;
    changes.retain(|item| item.path == path);
    if changes.is_empty() {
        return Err(Failure::new(404, "not_kept", "the run's diff does not list that path"));
    }
    // A name that is not UTF-8 shows like one that spells out its escapes, so there may be two.
    let text: String = changes.into_iter().filter_map(|item| item.patch).collect();
    let (lines, mut in_key) = (text.split_terminator('\n'), false);
    let more = lines.clone().count().saturating_sub(MAX_LINES);
    let line = |line| clipped(&redacted(line, &mut in_key), MAX_LINE_BYTES).replace('\t', "    ");
    shown(json!({"lines": lines.take(MAX_LINES).map(line).collect::<Value>(), "more": more}))
}

/// A line at a time, or the first line of a private key, put in a comment, would hide all the code
/// after it from the operator.
fn redacted(line: &str, in_key: &mut bool) -> String {
    let (sign, text) = line.split_at_checked(1).unwrap_or(("", line));
    let is_base64 =
        |character: char| character.is_ascii_alphanumeric() || "+/=".contains(character);
    let is_key_part =
        |word: &str| *in_key && !word.is_empty() && (word.len() >= KEY_PART || word == text.trim());
    let mut shown = sign.to_owned();
    for piece in redact::text(text).split_inclusive(|character| !is_base64(character)) {
        let word = piece.trim_end_matches(|character| !is_base64(character));
        shown.push_str(if is_key_part(word) { "[REDACTED]" } else { word });
        shown.push_str(&piece[word.len()..]);
    }
    if text.contains("-----END ") {
        *in_key = false;
    } else if text.contains("-----BEGIN ") && text.contains("PRIVATE KEY") {
        *in_key = true;
    }
    shown
}

fn undo(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let body = call.object()?;
    only(&body, &["dryRun", "force"])?;
    let flag = |name| match body.get(name) {
        None => Ok(false),
        Some(flag) => flag.as_bool().ok_or_else(|| Failure::invalid(name, "must be true or false")),
    };
    let (actor, trust) = (call.caller.agent.clone(), call.caller.trust);
    let options = UndoOptions { force: flag("force")?, dry_run: flag("dryRun")?, actor, trust };
    let _alone = ui.journals.write();
    let mut undone = undo::undo(&ui.state, &select(ui, call)?, &options).map_err(failure)?;
    let counts = (undone.restored.len(), undone.left.len());
    undone.restored.truncate(MAX_PATHS);
    undone.left.truncate(MAX_PATHS);
    let mut reply = json!(undone);
    (reply["count"], reply["leftCount"]) = (counts.0.into(), counts.1.into());
    shown(reply)
}
