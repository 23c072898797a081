//! `ps`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Outcome;
use crate::base::state::State;
use crate::base::text::{escape_json, printable};
use crate::records::Run;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also list the runs that have ended
    #[arg(long, short)]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let mut runs = Run::all(&State::open()?)?;
    runs.retain(|run| run.live || arguments.all);
    let mut out = io::stdout().lock();
    if arguments.json {
        let row = |run: &Run| {
            let mut row = json!(run.start);
            (row["live"], row["exitCode"]) = (run.live.into(), run.history().exit_code().into());
            row
        };
        let rows: Value = runs.iter().map(row).collect();
        writeln!(out, "{}", escape_json(&format!("{rows:#}")))?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(
        out,
        "{:16}  {:24}  {:8}  {:10}  WORKSPACE: COMMAND",
        "RUN", "STARTED", "STATE", "PROFILE"
    )?;
    for run in runs {
        let state = match run.history().exit_code() {
            _ if run.live => "live".into(),
            Some(code) => format!("exit {code}"),
            None => "lost".into(),
        };
        let start = &run.start;
        let (profile, workspace) = (printable(&start.profile), printable(&start.workspace));
        writeln!(
            out,
            "{:16}  {:24}  {state:8}  {profile:10}  {workspace}: {}",
            start.run,
            start.started_at,
            start.command_line()
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
