//! `diff`: what a run created, changed, moved and removed.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use crate::base::state::State;
use crate::undo;
use crate::undo::{Selection, TurnChoice, TurnName};

#[derive(clap::Args)]
pub struct Target {
    /// A run (default: the last that changed something here), then paths (default: all)
    #[arg(value_name = "RUN|PATH")]
    words: Vec<OsString>,
    /// Paths that could be mistaken for a run
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Default: the one that holds the current folder. Paths then start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Target {
    pub fn select(&self, state: &State) -> Result<Selection, Box<dyn std::error::Error>> {
        super::enter_workspace(self.workspace.as_deref())?;
        let selection = Selection::from_words(state, &self.words, &self.paths)?;
        selection.note.iter().for_each(|note| crate::base::text::tell(note));
        Ok(selection)
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Only this turn, by its number in `show`, or the last that has not been undone
    #[arg(long, value_name = "N|last")]
    turn: Option<TurnName>,
    /// Show the changed lines, in git's patch format
    #[arg(short, long)]
    patch: bool,
    /// List every path, also in large folders, dependency folders and .git
    #[arg(long)]
    all: bool,
    /// Print a version that you saved during the run, by the number that `diff` gives it
    #[arg(long, value_name = "N", conflicts_with_all = ["patch", "all", "json"])]
    kept: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let state = State::open()?;
    let turn = arguments.turn.map(|name| TurnChoice { name, and_later: false });
    let selection = Selection { turn, ..arguments.target.select(&state)? };
    if let Some(number) = arguments.kept {
        undo::write_version(&state, &selection, number, &mut io::stdout().lock())?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = undo::diff(&state, &selection, &|_| arguments.patch)?;
    let mut text = String::new();
    if arguments.json {
        text = crate::base::text::escape_json(&serde_json::to_string(&report)?) + "\n";
    } else if arguments.patch {
        report.write_patch(&mut text)?;
    } else {
        report.write_list(&mut text, !arguments.all)?;
    }
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
