//! `show`: what a run did.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Instant;

use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::base::text::printable_json;
use crate::records::Run;
use crate::timeline::{Printer, RecordState, Timeline};

/// Following takes at most one part in this many of a core.
const REST_FACTOR: u32 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: the live run in this workspace, or else the last
    run: Option<String>,
    /// List every command and path, and each in full
    #[arg(long, short)]
    all: bool,
    /// Keep printing until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object, or with --follow a line for each entry and turn
    #[arg(long)]
    json: bool,
    /// Look in this folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<std::path::PathBuf>,
}

pub fn execute(Arguments { run, all, follow, json, workspace }: Arguments) -> Outcome {
    super::enter_workspace(workspace.as_deref())?;
    let state = State::open()?;
    let mut run = Run::select(&state, run.as_deref())?;
    let (mut out, mut printer) =
        (BufWriter::new(io::stdout().lock()), Printer::new(all, json, follow));
    loop {
        let began = Instant::now();
        let timeline = Timeline::of(&state, &run);
        if json && !follow {
            writeln!(out, "{}", printable_json(&serde_json::to_value(&timeline)?))?;
        } else {
            printer.print(&mut out, &timeline)?;
        }
        out.flush()?;
        if !(follow && run.live) {
            let is_changed = timeline.record == RecordState::Changed;
            return Ok(if is_changed { FINDING.into() } else { ExitCode::SUCCESS });
        }
        let due = Instant::now() + began.elapsed() * REST_FACTOR;
        while run.live && Instant::now() < due {
            if !super::audit::reader_stays()? {
                return Ok(ExitCode::SUCCESS);
            }
            run = Run::select(&state, Some(run.start.run.as_str()))?;
        }
    }
}
