//! Finishes the end of a run whose supervisor was killed.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::Run;
use super::record::Line;
use crate::state::State;
use crate::text::{printable, tell, with_causes};
use crate::workspace::journal::Review;
use crate::workspace::protect::{Findings, Notes};

/// A keeper that has lost its supervisor needs far less to end the run.
const KEEPER_PATIENCE: Duration = Duration::from_secs(5);
const LINES_TOLD: usize = 10;

pub fn finish_killed_runs(state: &State) {
    for notes in Notes::all(state) {
        let is_ending = || {
            !notes.is_empty()
                && Run::find(state, notes.run())
                    .is_some_and(|run| !run.live && run.history().report.is_none())
        };
        let deadline = Instant::now() + KEEPER_PATIENCE;
        let mut is_ours = notes.take_over();
        while !is_ours && !notes.is_removed() && is_ending() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
            is_ours = notes.take_over();
        }
        if is_ours && let Err(error) = finish(state, &notes) {
            let (run, cause) = (printable(notes.run()), with_causes(&error));
            tell(&format!(
                "cannot check what the killed run {run} left, so will try again: {cause}"
            ));
        }
    }
}

fn finish(state: &State, notes: &Notes) -> io::Result<()> {
    let Findings { denials, flagged } = notes.close(state)?;
    let review = |path| format!("review, as it can run commands: {}", printable(path));
    let told =
        denials.iter().map(|denial| format!("denied: {denial}")).chain(flagged.iter().map(review));
    // The journal has these itself, so they need no place in the record.
    let found = Review::of_run(state, notes.run()).findings.into_iter();
    let told = told.chain(found.map(|it| format!("review {}: {}", printable(&it.path), it.reason)));
    for line in told.take(LINES_TOLD) {
        tell(&format!("run {} was killed; {line}", printable(notes.run())));
    }
    if let Some(run) = Run::find(state, notes.run()) {
        let mut record = File::options().append(true).open(run.path)?;
        for line in
            denials.into_iter().map(Line::Denial).chain(flagged.into_iter().map(Line::Flagged))
        {
            let mut json = serde_json::to_value(line)?;
            crate::screen::redact::json(&mut json);
            // The supervisor may have died in the middle of a line.
            record.write_all(format!("\n{json}\n").as_bytes())?;
        }
    }
    notes.remove();
    Ok(())
}
