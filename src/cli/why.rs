//! `why`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use crate::approvals::{Answer, Decided, Outcome as Ending};
use crate::base::denial::MAX_DENIALS;
use crate::base::state::State;
use crate::base::text::printable;
use crate::policy::grant::Grant;
use crate::records::{History, Run};

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: the last run in this workspace
    run: Option<String>,
    /// Default: the one that holds the current folder
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let state = State::open()?;
    super::enter_workspace(arguments.workspace.as_deref())?;
    let run = Run::select(&state, arguments.run.as_deref())?;
    let (id, History { denials, questions, mut hints, .. }) = (&run.start.run, run.history());
    for port in questions.iter().filter_map(published_port) {
        hints.retain(|hint| !hint.contains(&format!("--publish {port},")));
    }
    let mut out = io::stdout().lock();
    if arguments.json {
        let json = serde_json::json!({"run": id, "denials": denials, "questions": questions, "hints": hints});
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
    if !questions.is_empty() {
        writeln!(out, "It asked:")?;
    }
    questions.iter().try_for_each(|question| writeln!(out, "  {question}"))?;
    hints.iter().try_for_each(|hint| writeln!(out, "{}", printable(hint)))?;
    writeln!(
        out,
        "Reads outside the grants are seen only by a run that asks, and by `profile learn -- COMMAND`. \
         If a file seemed missing or unreadable, add --read PATH."
    )?;
    Ok(ExitCode::SUCCESS)
}

fn published_port(question: &Decided) -> Option<u16> {
    match (&question.grant, &question.outcome) {
        (Some(Grant::Publish(port)), Ending::Answered { answer, .. }) if *answer != Answer::No => {
            Some(*port)
        }
        _ => None,
    }
}
