//! `profile list`, `show` and `explain`.

use std::error::Error;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ui, lines_of, refused, shown, view};
use crate::base::redact;
use crate::config::gateway::DEFAULT_TENANT;
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route};
use crate::inspect::preview::{PlanInputs, Question};
use crate::inspect::{listing, preview_here};
use crate::policy::{Policy, Request};

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    vec![
        view(ui, "/ui/profiles", "The shipped profiles and the user's own", list)
            .gives(list_of(object(&[("name", typed("string")), ("from", typed("string"))]))),
        view(ui, "/ui/profile", "Every rule of a profile, with where it came from", rules)
            .parameter("name", typed("string"))
            .gives(object(&[("rules", list_of(typed("object")))])),
        // It tells which files exist, so it is never open to all.
        view(ui, "/ui/explain", "Whether a profile allows something, and by which rule", explain)
            .access(Access::Operator)
            .parameter("name", typed("string"))
            .parameter("access", json!({"enum": ["read", "write", "connect"]}))
            .parameter("target", typed("string"))
            .gives(object(&[("allowed", typed("boolean")), ("reason", typed("string"))])),
    ]
}

fn list(ui: &Ui, _: &Gateway, _: &Call) -> Answer {
    let entry = |(name, from): (String, String)| {
        let is_broken = from != "shipped" && listing::rules(&name, &ui.state).is_err();
        json!({"name": name, "from": from, "isBroken": is_broken})
    };
    shown(listing::names(&ui.state).into_iter().map(entry).collect())
}

/// Only a listed name, since a profile can also be named by any path.
fn name(ui: &Ui, call: &Call) -> Result<String, Failure> {
    let name = call.query("name").filter(|name| listing::names(&ui.state).contains_key(name));
    let error = "no profile has that name; `ari-supervise profile list` shows them";
    name.ok_or_else(|| Failure::new(404, "unknown_profile", error))
}

fn redacted(mut json: Value) -> Answer {
    redact::json(&mut json);
    shown(json)
}

/// A broken profile is no refusal, or a page that waits for its repair would fill the chain.
fn rules(ui: &Ui, _: &Gateway, call: &Call) -> Answer {
    redacted(match listing::rules(&name(ui, call)?, &ui.state) {
        Ok(rules) => json!({"rules": rules}),
        Err(error) => json!({"rules": [], "problem": lines_of(&error)}),
    })
}

/// For a run in the gateway's workspace.
fn explain(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let (profiles, workspace) = (vec![name(ui, call)?], gateway.gate.workspace(DEFAULT_TENANT));
    let answer = || -> Result<Value, Box<dyn Error>> {
        let question = call.query("access").unwrap_or_default();
        let question = <Question as clap::ValueEnum>::from_str(&question, false)
            .or(Err("access must be read, write or connect"))?;
        let target = call.query("target").filter(|target| !target.is_empty());
        let target = target.ok_or("name a path, or HOST[:PORT]")?;
        let (command, folder) = (vec!["/bin/sh".into()], Some(workspace.clone()));
        let request = Request { command, profiles, workspace: folder, ..Request::default() };
        let policy = Policy::resolve(request, &ui.state)?;
        let inputs = PlanInputs::new(policy, &ui.state, &gateway.gate.rules().config)?;
        let ((allowed, reason), target) =
            inputs.explain(preview_here, question, &target, &workspace, &ui.state)?;
        Ok(
            json!({"allowed": allowed, "reason": reason, "target": target, "workspace": workspace.to_string_lossy()}),
        )
    };
    redacted(answer().map_err(|error| refused(400, "invalid_query", &*error))?)
}
