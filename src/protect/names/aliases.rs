//! A link in place of one of the user's folders. The old path then leads into the link's target,
//! so the target becomes the user's folder too.

use std::path::{Path, PathBuf};

use super::checker::Checker;
use super::classify::Class;
use super::moves::{Arrival, contents};
use super::rejection::{Checked, protected};
use crate::base::entry::Kind;
use crate::base::paths::{PathSet, Trail, fold, is_within, moved};

#[derive(Default)]
pub struct Aliases {
    links: PathSet,
    /// Folded. A link that arrives at one of these redirects one of `links`.
    steps: PathSet,
}

impl Checker {
    /// Returns whether the arriving link stands for one of the user's folders.
    pub fn follow_aliases(&mut self, arrival: Arrival) -> Checked<bool> {
        let folded = fold(arrival.path);
        let is_alias = self.ownership.users_folders().contains(&folded);
        let mut waiting: Vec<PathBuf> = Vec::new();
        if self.aliases.steps.contains(&folded) {
            waiting.extend(self.aliases.links.iter().map(Path::to_owned));
        }
        waiting.extend(is_alias.then(|| arrival.path.to_owned()));

        let (mut seen, mut adopted) = (PathSet::default(), Vec::new());
        while let Some(link) = waiting.pop() {
            if seen.insert(&link)
                && let Err(rejection) = self.adopt(&link, arrival, &mut adopted, &mut waiting)
            {
                self.ownership.edit_users_folders(|folders| {
                    adopted.iter().for_each(|folder| _ = folders.remove(folder));
                });
                return Err(rejection);
            }
        }
        self.aliases.links.extend(seen.iter());
        Ok(is_alias)
    }

    /// For the links that were made while `grant`, which is folded, could not be changed.
    #[cfg(target_os = "linux")]
    pub fn follow_aliases_into(&mut self, grant: &Path) {
        for link in self.aliases.links.iter() {
            let trail = Trail::of(link);
            let (link, end) = (fold(link), fold(&trail.end));
            let inside = self.ownership.users_folders().within(&link);
            let reached = inside.iter().map(|folder| moved(folder, &link, &end));
            let reached = reached.filter(|folder| folder.starts_with(grant));
            self.ownership.edit_users_folders(|folders| folders.extend(reached));
        }
    }

    fn adopt(
        &mut self,
        link: &Path,
        arrival: Arrival,
        adopted: &mut Vec<PathBuf>,
        waiting: &mut Vec<PathBuf>,
    ) -> Checked {
        let trail = Trail::follow_with(Path::new("/"), link, &|step| arrival.read_link(step));
        self.aliases.steps.extend(trail.steps.iter().map(|step| fold(step)));
        // The run's private caches are kept there, and nothing guards their content.
        if trail.end.starts_with(&self.files.state) {
            return protected(
                link,
                "it would lead one of your folders into the supervisor's state",
            );
        }
        let (folded_link, folded_end) = (fold(link), fold(&trail.end));
        let mut new = self.ownership.users_folders().within(&folded_link);
        new.iter_mut().for_each(|folder| *folder = moved(folder, &folded_link, &folded_end));
        new.retain(|folder| !self.ownership.users_folders().contains(folder));
        if new.is_empty() || !is_within(&trail.end, &self.files.write) {
            return Ok(());
        }

        let source = arrival.view.locate(&trail.end);
        let is_folder = source.symlink_metadata().is_ok_and(|found| found.is_dir());
        let mut inside = if is_folder { contents(&source)? } else { Vec::new() };
        inside.iter_mut().for_each(|(path, _)| *path = moved(path, &source, &trail.end));
        let is_named = |checker: &Self, (path, kind): &(PathBuf, Kind)| {
            checker.classify(path, *kind, arrival.view) == Class::Named
                || *kind == Kind::Link && checker.class_through(path) == Class::Named
        };
        inside.retain(|item| !is_named(self, item));
        self.ownership.edit_users_folders(|folders| {
            folders.extend(&new);
        });
        adopted.append(&mut new);
        for item in inside {
            if is_named(self, &item) {
                return protected(&moved(&item.0, &trail.end, link), Class::Named.reason());
            }
            if item.1 == Kind::Link && self.ownership.users_folders().contains(&fold(&item.0)) {
                waiting.push(item.0);
            }
        }
        Ok(())
    }
}
