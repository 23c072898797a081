//! A run's diff, or a turn's, and undoing either or a part of it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::{Value, json};

use super::patch::{self, Redactor};
use super::rows::{Row, Status};
use super::{Ui, action, refused, runs, shown, view};
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::routes::closed;
use crate::gateway::{Answer, Call, Failure, Gateway, Route, front, json_reply};
use crate::records::Run;
use crate::undo::{self, JournalError, Line, Report, Selection, Standing};
use crate::undo::{TurnChoice, TurnName, UndoOptions};

/// How many lines a diff starts with, and how many paths an undo names.
const PATHS: usize = 500;

/// By run, with the index of the event up to which each holds.
#[derive(Default)]
pub struct Standings(Mutex<HashMap<String, (u64, Option<Standing>)>>);

/// A misspelled `dryRun` must not become a real undo.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Undo {
    dry_run: bool,
    force: bool,
    /// JSON may spell a whole number `2.0`.
    turn: Option<f64>,
    /// That turn without the later ones.
    only: bool,
    /// One line of the diff.
    key: Option<String>,
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let (flag, number) = (typed("boolean"), json!({"type": "integer", "minimum": 0}));
    let choices = [
        ("dryRun?", flag.clone()),
        ("force?", flag.clone()),
        ("turn?", number.clone()),
        ("only?", flag),
        ("key?", typed("string")),
    ];
    let routes = [
        view(ui, "/ui/runs/{id}/diff", "What a run changed, folded as `diff` does", diff)
            .parameter("turn", number.clone())
            .parameter("limit", number.clone())
            .parameter("key", typed("string"))
            .gives(object(&[("summary", typed("object")), ("changes", list_of(typed("object")))])),
        view(ui, "/ui/runs/{id}/patch", "The changed lines of one path", patch)
            .parameter("turn", number)
            .parameter("key", typed("string"))
            .gives(object(&[("lines", list_of(typed("string"))), ("more", typed("integer"))])),
        action(ui, "/ui/runs/{id}/undo", "Put back what a run changed", undo)
            .takes(closed(object(&choices)))
            .gives(object(&[("count", typed("integer")), ("left", list_of(typed("object")))])),
    ];
    routes.map(|route| route.parameter("id", typed("string"))).into()
}

fn select(ui: &Ui, call: &Call, turn: Option<u32>, and_later: bool) -> Result<Selection, Failure> {
    let turn = turn.map(|number| TurnChoice { name: TurnName::Number(number), and_later });
    Ok(Selection { turn, ..Selection::of(runs::record(ui, call)?) })
}

fn compare(ui: &Ui, call: &Call, wants_patch: &dyn Fn(&str) -> bool) -> Result<Report, Failure> {
    let turn = call.number("turn")?.map(|number| number.try_into().unwrap_or(u32::MAX));
    let _reading = ui.journals.read();
    undo::diff(&ui.state, &select(ui, call, turn, false)?, wants_patch).map_err(failure)
}

fn failure(error: JournalError) -> Failure {
    match error {
        JournalError::Busy(_) | JournalError::Run(_) => refused(409, "still_running", &error),
        JournalError::Pruned(_) | JournalError::NoTurn { .. } | JournalError::Unchanged { .. } => {
            refused(404, "not_kept", &error)
        }
        _ => refused(500, "internal", &error),
    }
}

/// A path is shown escaped, so it comes back as a key. That only picks among those in the diff.
fn path_of(key: &str) -> Result<String, Failure> {
    let path = hex::decode(key).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    path.ok_or_else(unlisted)
}

/// Such paths come last in a list, so that they never crowd out the user's own files.
fn is_installed(path: &str) -> bool {
    undo::is_in_dependency_folder(path.as_ref())
}

fn unlisted() -> Failure {
    Failure::new(404, "not_kept", "the run's diff does not list that path")
}

/// With a key, every path that a folded line stands for.
fn diff(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let folder = call.query("key").map(|key| path_of(&key)).transpose()?;
    let limit = call.number("limit")?.map_or(PATHS, |limit| limit as usize);
    let mut report = compare(ui, call, &|_| false)?;
    report
        .changes
        .retain(|it| folder.as_ref().is_none_or(|up| Path::new(&it.path).starts_with(up)));
    let mut lines = report.lines(folder.is_none());
    // Whatever is cut off, it is not the edits to the user's own files, or a change to a branch.
    lines.sort_by_cached_key(|line| match line {
        Line::Path { item, .. } if item.git => 2 + u8::from(item.path.contains("/objects/")),
        Line::Path { item, .. } => 2 * u8::from(is_installed(&item.path)),
        _ => 1,
    });
    let keyed = |line: &Line| {
        let mut json = json!(line);
        json["key"] = hex::encode(line.path()).into();
        json
    };
    let flagged = |path: &String| json!({"path": path, "reason": report.reason_to_review(path)});
    shown(json!({
        "live": report.live,
        "summary": report.summary,
        "changes": lines.iter().take(limit).map(keyed).collect::<Value>(),
        "more": lines.len().saturating_sub(limit),
        "flagged": report.flagged.iter().map(flagged).collect::<Value>(),
        "omissions": report.omissions,
    }))
}

fn patch(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    // These are files of any workspace, which no token gives a sandbox. Others were checked already.
    if call.caller.is_operator() {
        let outside = front::require_outside(gateway, call.client);
        tokio::runtime::Handle::current().block_on(outside)?;
    }
    let path = path_of(&call.query("key").unwrap_or_default())?;
    let mut changes = compare(ui, call, &|shown| shown == path)?.changes;
    changes.retain(|item| item.path == path);
    if changes.is_empty() {
        return Err(unlisted());
    }
    // A name that is not UTF-8 shows like one that spells out its escapes, so there may be two.
    let text: String = changes.into_iter().filter_map(|item| item.patch).collect();
    let mut redactor = Redactor::new(&path);
    Ok(json_reply(&patch::lines(&text, |line| redactor.line(line))))
}

fn undo(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    let Undo { dry_run, force, turn, only, key } = call.parse()?;
    if turn.is_some_and(|turn| turn < 0.0 || turn.fract() != 0.0) {
        return Err(Failure::invalid("turn", "must be a whole number, 0 or more"));
    }
    let turn = turn.map(|turn| turn as u32);
    let (actor, trust) = (call.caller.agent.clone(), call.caller.trust);
    let _alone = ui.journals.write();
    let mut selection = select(ui, call, turn, false)?;
    if let Some(path) = key.as_deref().map(path_of).transpose()? {
        let changes = undo::diff(&ui.state, &selection, &|_| false).map_err(failure)?.changes;
        selection.paths.extend(changes.into_iter().filter(|it| it.path == path).map(|it| it.place));
        if selection.paths.is_empty() {
            return Err(unlisted());
        }
    }
    selection.turn.iter_mut().for_each(|turn| turn.and_later = !only);
    let options = UndoOptions { force, dry_run, actor, trust };
    let mut undone = undo::undo(&ui.state, &selection, &options).map_err(failure)?;
    let told = json!({
        "count": undone.restored.len(),
        "leftCount": undone.left.len(),
        "conclusion": undone.conclusion(),
        "caveats": undone.caveats(),
    });
    undone.restored.sort_by_cached_key(|path| is_installed(path));
    undone.restored.truncate(PATHS);
    undone.left.truncate(PATHS);
    let mut reply = json!(undone);
    told.as_object().into_iter().flatten().for_each(|(name, value)| reply[name] = value.clone());
    shown(reply)
}

/// How much of the run is undone now. The chain only says when to ask the journal again.
pub fn standing(ui: &Ui, row: &Row) -> Option<Standing> {
    if !row.had_undo || row.status == Status::Running {
        return None;
    }
    let known = || ui.standings.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, standing)) = known().get(&row.request_id).filter(|it| it.0 == row.last_event) {
        return standing.clone();
    }
    let selection = Selection::of(Run::find(&ui.state, &row.request_id)?);
    let _alone = ui.journals.write();
    let mut standing = match undo::standing(&ui.state, &selection) {
        Err(JournalError::Busy(_)) => return None,
        other => other.ok().flatten(),
    };
    if let Some(Standing { left, .. }) = &mut standing {
        left.sort_by_cached_key(|it| is_installed(&it.path));
        left.truncate(PATHS);
    }
    known().insert(row.request_id.clone(), (row.last_event, standing.clone()));
    standing
}
