//! Takes in a folder that becomes writable during the run. All that it holds is the user's.

use std::path::Path;
use std::sync::Arc;

use super::checker::Checker;
use super::{Places, Protection};
use crate::base::paths::fold;
use crate::base::pattern::{Pattern, Patterns};
use crate::protect::addition::{Addition, Writable};
use crate::protect::secrets::Masks;

impl Protection {
    /// Call before the first change there.
    pub fn add_grant(&mut self, Addition { path, writable, .. }: &Addition) {
        let Some(added) = writable else { return };
        let files = Arc::make_mut(&mut self.files);
        files.write.push(path.clone());
        files.named_write.push(path.clone());
        let found = Arc::make_mut(&mut self.found);
        let repositories = added.extend(found);
        add_places(&mut found.places, added);
        add_masks(&mut self.masks, added);
        if let Some(checker) = &mut self.checker {
            (checker.files, checker.found) = (Arc::clone(&self.files), Arc::clone(&self.found));
            checker.checkouts.add_users(&repositories);
            checker.add_grant(path, added);
        }
    }
}

impl Checker {
    fn add_grant(&mut self, path: &Path, added: &Writable) {
        add_places(&mut self.places, added);
        add_masks(&mut self.masks, added);
        self.ownership.add_users_folders(Arc::clone(&self.found));
        self.follow_aliases_into(&fold(path));
        // What was read of the repositories so far took no account of this grant.
        (self.configs, self.python_modules) = Default::default();
    }
}

/// The new patterns keep their order, since the last that matches decides.
fn add_places(places: &mut Places, added: &Writable) {
    let is_listed = |old: &Pattern| {
        let is_same = |new: &Pattern| (&new.parts, new.absolute) == (&old.parts, old.absolute);
        old.exception || added.patterns.iter().any(|new| !new.exception && is_same(new))
    };
    let learnt = places.patterns.iter().filter(|old| !is_listed(old));
    places.patterns = Patterns::from_iter(added.patterns.iter().chain(learnt).cloned());
    places.exact.extend(added.exact.iter());
    places.pinned.extend(added.pinned.iter());
    places.git_dirs.extend(added.git_dirs.iter());
}

fn add_masks(masks: &mut Masks, added: &Writable) {
    Arc::make_mut(&mut masks.links).extend(added.secret_links.iter());
    Arc::make_mut(&mut masks.folders).extend(added.secret_folders.iter());
}
