//! `kill`.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::base::state::State;
use crate::records::{Run, RunError};

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: the live run in this workspace
    #[arg(conflicts_with = "all")]
    run: Option<String>,
    /// End every live run
    #[arg(long)]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let state = State::open()?;
    let mut runs = if arguments.all {
        Run::all(&state)?
    } else {
        vec![Run::select(&state, arguments.run.as_deref())?]
    };
    if let [run] = &runs[..]
        && !run.live
        && !arguments.all
    {
        return Err(RunError::Ended(run.start.run.clone()).into());
    }
    runs.retain(|run| run.live);
    Run::kill(&runs)?;
    let ids: Vec<_> = runs.iter().map(|run| &run.start.run).collect();
    if arguments.json {
        writeln!(io::stdout(), "{}", serde_json::json!({"killed": ids}))?;
    } else {
        ids.iter().try_for_each(|id| writeln!(io::stdout(), "ended {id}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
