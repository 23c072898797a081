//! `undo`: put back what a run changed.

use std::io::{self, Write};
use std::process::ExitCode;

use super::diff::Target;
use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::screen::Trust;
use crate::undo;
use crate::undo::{Selection, TurnChoice, TurnName, UndoOptions};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Go back to just before this turn; a live run is paused meanwhile
    #[arg(long, value_name = "N|last")]
    turn: Option<TurnName>,
    /// Take back that turn alone, and leave the later ones
    #[arg(long, requires = "turn")]
    only: bool,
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

pub fn execute(Arguments { target, turn, only, dry_run, force, json }: Arguments) -> Outcome {
    let state = State::open()?;
    let options = UndoOptions { force, dry_run, actor: "cli".to_owned(), trust: Trust::Operator };
    let turn = turn.map(|name| TurnChoice { name, and_later: !only });
    let selection = Selection { turn, ..target.select(&state)? };
    selection.check_no_later_run_is_live(&state)?;
    let undone = undo::undo(&state, &selection, &options)?;
    let text = if json {
        crate::base::text::escape_json(&serde_json::to_string(&undone)?) + "\n"
    } else {
        undone.to_string()
    };
    io::stdout().write_all(text.as_bytes())?;
    if let Some(line) = undo::earlier_change(&state, &undone) {
        crate::base::text::tell(&line);
    }
    Ok(if undone.left.is_empty() { ExitCode::SUCCESS } else { FINDING.into() })
}
