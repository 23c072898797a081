//! `allow`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use crate::audit::{Chain, Event};
use crate::base::state::State;
use crate::base::text::printable;
use crate::egress::saved;
use crate::policy::network::HostRule;
use crate::records::control::Request;
use crate::records::{Run, RunError};
use crate::screen::Trust;

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule as --allow-host takes it: example.com, '*.example.com', localhost:5432
    #[arg(value_name = "HOST")]
    rule: HostRule,
    /// Default: the live run in this workspace
    run: Option<String>,
    /// Also allow it for every later run in this workspace
    #[arg(long)]
    save: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(Arguments { rule, run, save, json }: Arguments) -> Outcome {
    let state = State::open()?;
    let (workspace, live) = match Run::select(&state, run.as_deref()) {
        Ok(run) => (PathBuf::from(&run.start.workspace), run.live.then_some(run)),
        Err(RunError::NoneHere(here)) => (here, None),
        Err(error) => return Err(error.into()),
    };
    let (id, shown) = (live.as_ref().map(|run| &run.start.run), printable(&workspace));
    let mut lines = Vec::new();
    if let Some(run) = &live {
        run.ask(&Request::Allow(rule.clone()))?;
        lines.push(format!("allowed {rule} for run {}", run.start.run));
    } else if !save {
        return Err(
            format!("no such run is live in {shown}; --save allows it for later ones").into()
        );
    }
    let file = save.then(|| saved::path(&state, &workspace).to_string_lossy().into_owned());
    if let Some(file) = &file {
        let details = json!({"rule": rule, "workspace": workspace.to_string_lossy()});
        let event = Event::new("network_rule_saved", "operator", Trust::Operator, details);
        Chain::open(&state)?.append(&[event])?;
        saved::add(&state, &workspace, &rule)?;
        lines.push(format!("saved {rule} for {shown}, in {}", printable(file)));
    }
    let report = json!({"rule": rule, "run": id, "savedIn": file}).to_string();
    writeln!(io::stdout(), "{}", if json { report } else { lines.join("\n") })?;
    Ok(ExitCode::SUCCESS)
}
