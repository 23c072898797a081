//! `undo`: put back what a run changed.

use std::io::{self, Write};
use std::process::ExitCode;

use super::diff::Target;
use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::screen::Trust;
use crate::undo;
use crate::undo::UndoOptions;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Say what would be restored, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also replace files that changed after the run; undoing the undo brings them back
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(Arguments { target, dry_run, force, json }: Arguments) -> Outcome {
    let state = State::open()?;
    let options = UndoOptions { force, dry_run, actor: "cli".to_owned(), trust: Trust::Operator };
    let undone = undo::undo(&state, &target.select(&state)?, &options)?;
    let text = if json {
        crate::base::text::escape_json(&serde_json::to_string(&undone)?) + "\n"
    } else {
        undone.to_string()
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if undone.left.is_empty() { ExitCode::SUCCESS } else { FINDING.into() })
}
