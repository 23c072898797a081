//! `mark`: start a turn by hand.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::base::state::State;
use crate::base::text::{printable, printable_json};
use crate::records::Run;
use crate::records::control::Request;

const MAX_LABEL: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// A name for the turn, which `show` prints
    label: Option<String>,
    /// Default: the live run in this workspace
    #[arg(long)]
    run: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// Look in this folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<std::path::PathBuf>,
}

pub fn execute(Arguments { label, run, json, workspace }: Arguments) -> Outcome {
    super::enter_workspace(workspace.as_deref())?;
    let label = label.map(|label| label.trim().to_owned()).filter(|label| !label.is_empty());
    if label.as_ref().is_some_and(|label| label.chars().count() > MAX_LABEL) {
        return Err(format!("a label has at most {MAX_LABEL} characters").into());
    }
    let run = Run::select(&State::open()?, run.as_deref())?;
    run.start_turn(&Request::Mark(label.clone()))?;
    let id = &run.start.run;
    let line = match &label {
        _ if json => printable_json(&serde_json::json!({"run": id, "label": label})),
        Some(label) => format!("started a turn of {id}: {}", printable(label)),
        None => format!("started a turn of {id}"),
    };
    writeln!(io::stdout(), "{line}")?;
    Ok(ExitCode::SUCCESS)
}
