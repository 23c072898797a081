//! Keeps the stand-in of an untracked secret file out of git's index. A commit would hold it in
//! place of the user's content, and the host's git would then take the secret for an edit.

use std::path::{Path, PathBuf};

use super::checker::Checker;
use super::{Abort, Decision};
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Entry};
use crate::base::paths::parent;
use crate::journal::Recorder;
use crate::protect::git::history;
use crate::protect::git::layout::Repository;
use crate::protect::secrets::{Shown, Source};

impl Checker {
    /// Stops the caller if this call would put a new index to use that holds a stand-in.
    pub fn check_staging(&mut self, change: &Change, recorder: &mut Recorder) -> Option<Decision> {
        let git_dir = match *change {
            Change::Rename { from, .. } if from.name() == "index.lock" => parent(from.path()),
            Change::Rename { from, .. } if is_stashs_index(from) => return self.check_stash(from),
            // `git commit -a` moves the branch before it renames its index, but writes this first.
            Change::Open { entry, .. } if entry.name() == "COMMIT_EDITMSG" => {
                self.operations.locking(self.caller)?.1
            }
            _ => return None,
        };
        let file = self.staged_stand_in(&git_dir.join("index.lock"))?;
        let reason = "it is a hidden secret file, so a commit would hold its stand-in; add it \
                      outside the sandbox, or leave it out (`git rm --cached` undoes `git add -N`)";
        let denial = Denial::new(Guarantee::Secrets, "stage", &file, reason);
        self.operations.fail(self.caller, &denial, false);
        Some(self.abort(false, recorder).unwrap_or(Decision::Refuse(denial)))
    }

    /// Git fills this index before it stores the stash or touches the work tree.
    fn check_stash(&self, index: &Entry) -> Option<Decision> {
        let file = self.staged_stand_in(index.path())?;
        let reason = "it is a hidden secret file, so the stash would hold its stand-in; nothing \
                      was stashed. Leave it out, as in `git stash push -a -- . ':!.env'`";
        let denial = Denial::new(Guarantee::Secrets, "stash", &file, reason);
        Some(Decision::Abort { message: format!("denied: {denial}"), denial, by: Abort::Error })
    }

    fn staged_stand_in(&self, index: &Path) -> Option<PathBuf> {
        let git_dir = parent(index);
        let known = self.checkouts.work_tree_of(git_dir).cloned();
        let repository = known.unwrap_or_else(|| Repository::at_git_dir(git_dir.to_owned()));
        let top = repository.top.as_deref()?;
        let stand_in = |path: PathBuf| {
            let mask = self.masks.all.get(&path).filter(|mask| mask.source == Source::Nowhere)?;
            let Shown::File { content, .. } = &mask.shown else { return None };
            Some((path, content))
        };
        let hidden = Vec::from_iter(self.hidden.within(top).into_iter().filter_map(stand_in));
        if hidden.is_empty() {
            return None;
        }
        let files = Vec::from_iter(hidden.iter().flat_map(|(path, _)| path.strip_prefix(top)));
        let staged = history::staged_at(&repository, index, &files);
        let mut both = hidden.into_iter().zip(staged);
        both.find_map(|((path, shown), staged)| (staged?.content == *shown).then_some(path))
    }
}

/// `git stash` builds its trees in `index.stash.PID`.
fn is_stashs_index(entry: &Entry) -> bool {
    let name = entry.name().as_encoded_bytes();
    name.starts_with(b"index.stash.") && name.ends_with(b".lock")
}
