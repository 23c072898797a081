//! The macOS plan, for `profile explain` and `profile render`.

use std::path::Path;

use serde_json::{Value, json};

use super::preview::{Answer, PlanInputs, Preview};
use crate::base::run_id::RunId;
use crate::base::text::printable;
use crate::run::LaunchError;
use crate::run::seatbelt::{Evaluator, Object};
use crate::sandbox::macos::layout::Item;
use crate::sandbox::macos::plan::{OUTSIDE, Plan};
use crate::sandbox::macos::rule::Filter;

/// A run gets a free port. This stands in for it.
const SOME_PORT: u16 = 62741;

struct Planned {
    plan: Plan,
    profile: String,
    evaluator: Evaluator,
}

/// Paths are looked up on this host, whatever its system.
pub fn preview_macos(inputs: PlanInputs) -> Result<Box<dyn Preview>, LaunchError> {
    let PlanInputs { policy, survey, store } = inputs;
    let plan = Plan::new(&policy, &survey, &RunId::example(), &store, SOME_PORT);
    Ok(Box::new(Planned { profile: plan.profile()?, plan, evaluator: Evaluator::default() }))
}

impl Planned {
    fn answer(&self, operation: &str, object: Object, flag: &str) -> Answer {
        let Some(rule) = self.evaluator.deciding(&self.plan, operation, object) else {
            return (false, format!("{}; add {flag}", OUTSIDE.text));
        };
        let detail = match rule.filters.iter().find(|filter| self.evaluator.matches(filter, object))
        {
            Some(Filter::Subpath(grant)) if rule.allows => format!(": {}", printable(grant)),
            _ if rule.reason.yields => format!("; naming it in {flag} opens it"),
            _ => String::new(),
        };
        (rule.allows, format!("{}{detail}", rule.reason.text))
    }
}

impl Preview for Planned {
    fn may_read(&self, path: &Path) -> Answer {
        self.answer("file-read-data", Object::at(path), "--read")
    }

    fn may_write(&self, path: &Path) -> Answer {
        let answer = self.answer("file-write-data", Object::at(path), "--write");
        let missing = path.ancestors().take_while(|step| answer.0 && !step.exists());
        let mut steps = missing.map(|step| {
            let object = Object { is_folder: step != path, ..Object::at(step) };
            let (allowed, reason) = self.answer("file-write-create", object, "--write");
            (allowed, format!("{} cannot be made: {reason}", printable(step)))
        });
        steps.find(|(allowed, _)| !allowed).unwrap_or_else(|| answer.clone())
    }

    fn to_json(&self) -> Value {
        let (layout, text) = (&self.plan.layout, |path: &Path| path.to_string_lossy().into_owned());
        let items = layout.items.iter().map(|(path, item)| match item {
            Item::Link(target) => json!({"link": text(path), "to": text(target)}),
            Item::File(_) => json!({"file": text(path)}),
        });
        let caches = layout.caches.iter();
        let caches = caches.map(
            |it| json!({"folder": text(&it.private), "cloneOf": it.source.as_deref().map(text)}),
        );
        let variables =
            layout.variables.iter().map(|(name, path)| (name.to_string_lossy(), text(path)));
        json!({
            "seatbelt": self.profile,
            "home": text(&layout.home),
            "variables": variables.collect::<Value>(),
            "private": items.collect::<Value>(),
            "caches": caches.collect::<Value>(),
        })
    }

    fn to_text(&self) -> String {
        self.profile.lines().map(|line| printable(line) + "\n").collect()
    }
}
