//! Finishes the end of a run whose supervisor was killed.

use std::io;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::audit::{Chain, Event};
use crate::base::state::State;
use crate::base::text::{printable, tell, with_causes};
use crate::protect::names::{Findings, Notes};
use crate::records::Run;
use crate::screen::Trust;
use crate::undo::{Review, changed_by, close_notes};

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
    let Findings { denials, flagged } = close_notes(state, notes)?;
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
        run.add_findings(denials, flagged)?;
        if run.history().report.is_none() {
            let (id, record) = (&run.start.run, run.digest()?);
            let (programs, paths) = (run.programs(), changed_by(state, id).for_the_chain());
            let details =
                json!({"run": id, "programs": programs, "paths": paths, "record": record});
            let event = Event::new("run_lost", "supervisor", Trust::System, details);
            // Whatever keeps it out of the chain stops the next run too, which says so.
            let _ = Chain::open(state).and_then(|chain| chain.append(&[event]));
        }
    }
    notes.remove();
    Ok(())
}
