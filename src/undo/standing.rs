//! How much of a run is undone at this moment, after all undos and their reversals.

use std::time::Duration;

use serde::Serialize;

use super::command::undo_within;
use super::turns::Undo;
use super::{JournalError, Left, Selection, UndoOptions};
use crate::base::state::State;
use crate::screen::Trust;

#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    /// How many paths are still as the run left them, or cannot go back.
    pub count: usize,
    /// The reason is empty for one that an undo would restore.
    pub left: Vec<Left>,
}

/// `None` if no undo of the run is in force.
pub fn standing(state: &State, selection: &Selection) -> Result<Option<Standing>, JournalError> {
    let put_back = Undo::paths_put_back(state, &selection.id, false);
    if put_back.is_empty() {
        return Ok(None);
    }
    let (actor, trust) = (String::new(), Trust::System);
    let options = UndoOptions { force: false, dry_run: true, actor, trust };
    // A view must not hang on an undo that is under way.
    let plan = undo_within(state, selection, &options, Duration::ZERO)?;
    // What was put back, and has been edited since, is undone all the same.
    let held = plan.left.into_iter().filter(|left| !put_back.contains(&left.path));
    let open =
        plan.restored.into_iter().map(|path| Left { path, hold: None, reason: String::new() });
    let left = Vec::from_iter(held.chain(open));
    Ok(Some(Standing { count: left.len(), left }))
}
