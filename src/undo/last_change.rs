//! Which run `diff` and `undo` mean when none is named. An editor's MCP session, or a look
//! around, must not stand in for the run that did the damage.

use std::collections::HashSet;

use super::outcome::Outcome;
use super::turns::Undo;
use super::{Undone, quota, store};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::journal::node::Time;
use crate::records::{Run, RunError};

/// The run in this workspace that made the latest change, or the last run if none made any. With
/// it comes a line for the user, if another run is live or began later.
pub fn choose(state: &State) -> Result<(Run, Option<String>), RunError> {
    let (runs, pruned) = (Run::here(state)?, quota::pruned(state));
    let pruned: HashSet<_> = pruned.lines().collect();
    let (mut chosen, mut writing) = (None::<(Time, &Run)>, Vec::new());
    for run in runs.iter().rev() {
        let (id, folder) = (&run.start.run, store::root(state).join(run.start.run.as_str()));
        // One that began earlier counts only if it went on for longer. Ids that are out of order
        // show that the clock was put back.
        let is_later = |time: Time| chosen.is_none_or(|(at, it)| time > at && *id < it.start.run);
        let last_change = match store::last_written(&folder) {
            Some(end) if !run.live && !is_later(end.into()) => continue,
            // For a damaged or pruned journal an error is better than undoing an earlier run.
            Some(end) => {
                Outcome::in_folder(state, &folder).map_or(Some(end.into()), |it| it.last_change)
            }
            None => pruned.contains(id.as_str()).then(|| id.time().into()),
        };
        writing.extend(last_change.filter(|_| run.live).map(|_| id.to_string()));
        chosen = last_change.filter(|time| is_later(*time)).map(|time| (time, run)).or(chosen);
    }
    if writing.len() > 1 {
        return Err(RunError::Several(writing));
    }
    let Some((_, run)) = chosen else { return Run::last_of(runs).map(|run| (run, None)) };
    let is_other = |other: &Run| other.start.run != run.start.run;
    let has_rival =
        runs.last().is_some_and(is_other) || runs.iter().any(|it| it.live && is_other(it));
    let note = has_rival.then(|| {
        let (id, command) = (&run.start.run, run.start.command_line());
        format!("the last run that changed something here is {id}: {command}")
    });
    Ok((run.clone(), note))
}

/// If an undo found only build output, or that all was back already, a line that names the run to undo next.
pub fn earlier_change(state: &State, undone: &Undone) -> Option<String> {
    let outcome = |id: &RunId| Outcome::in_folder(state, &store::root(state).join(id.as_str()));
    let only_built = outcome(&undone.run)?.only_built;
    let was_back = undone.restored.is_empty() && undone.left.is_empty() && undone.turns.is_none();
    (only_built || was_back).then_some(())?;
    let changed_more = |run: &Run| {
        let id = &run.start.run;
        *id < undone.run
            && outcome(id).is_some_and(|it| it.last_change.is_some() && !it.only_built)
            && Undo::paths_put_back(state, id, false).is_empty()
    };
    let start = Run::here(state).ok()?.into_iter().rfind(changed_more)?.start;
    let (id, command) = (&start.run, start.command_line());
    let lead = if only_built { "that run wrote only build output; " } else { "" };
    Some(format!("{lead}to go further back, run `ari-supervise undo {id}`, which is: {command}"))
}
