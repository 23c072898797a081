//! `why`.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Outcome;
use crate::base::denial::MAX_DENIALS;
use crate::base::state::State;
use crate::records::Run;

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: the last run in this workspace
    run: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let run = Run::select(&State::open()?, arguments.run.as_deref())?;
    let (id, denials) = (&run.start.run, run.history().denials);
    let mut out = io::stdout().lock();
    if arguments.json {
        let json = serde_json::json!({"run": id, "denials": denials});
        writeln!(out, "{}", crate::base::text::escape_json(&format!("{json:#}")))?;
        return Ok(ExitCode::SUCCESS);
    }
    match denials.len() {
        0 => writeln!(out, "Run {id} was denied no change and no connection.")?,
        MAX_DENIALS.. => writeln!(
            out,
            "The first {MAX_DENIALS} things that run {id} was denied, then each new kind:"
        )?,
        _ => writeln!(out, "Run {id} was denied:")?,
    }
    denials.iter().try_for_each(|denial| writeln!(out, "  {denial}"))?;
    writeln!(
        out,
        "The kernel refuses reads by itself, so none is listed. If a file seemed missing or unreadable, add --read PATH."
    )?;
    Ok(ExitCode::SUCCESS)
}
