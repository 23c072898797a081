//! A hidden file's stand-in follows what the host stages. Otherwise the command's git would take
//! the stand-in for an edit, and its next commit would revert the user's.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::LiveSecrets;
use crate::base::paths::{is_within, parent};
use crate::base::stamp::Stamp;
use crate::base::text::printable;
use crate::protect::git::history::{self, Version};
use crate::protect::git::layout::Repository;
use crate::protect::names::Protection;
use crate::protect::secrets::watch::{changed_since, is_index};
use crate::protect::secrets::{Mask, Shown, Source};

#[derive(Default)]
pub(super) struct Staged {
    /// Each index as it was last read.
    indexes: HashMap<PathBuf, Stamp>,
    /// What it then had for each hidden file.
    entries: HashMap<PathBuf, Option<Shown>>,
    /// What a stand-in showed before it first followed. A secret may be staged by mistake.
    first: HashMap<PathBuf, Shown>,
}

impl LiveSecrets {
    pub(super) fn follow_index(
        &mut self,
        index: &Path,
        protection: &mut Protection,
    ) -> io::Result<()> {
        let mut untracked = Vec::new();
        for (file, staged) in self.changed_entries(index, protection) {
            let old = &self.masks.all[&file];
            let first = self.staged.first.entry(file.clone()).or_insert_with(|| old.shown.clone());
            let source = if staged.is_some() { Source::Index } else { Source::Nowhere };
            if (old.source, source) == (Source::Nowhere, Source::Index) {
                let name = printable(&file);
                self.notices
                    .push(format!("{name} was added to git, where the command could read it"));
            }
            let shown = staged.unwrap_or_else(|| first.clone());
            self.hide(&file, Mask { shown, source, reported: old.reported }, protection)?;
            untracked.extend((source == Source::Nowhere).then_some(file));
        }
        self.exclude(&Vec::from_iter(untracked.iter().map(PathBuf::as_path)), protection)
    }

    /// After the run's own `git reset`, a stand-in stays as the file would.
    pub(super) fn claim_index(&mut self, path: &Path, protection: &Protection) {
        if is_index(path) {
            self.changed_entries(path, protection);
        }
    }

    /// The hidden files for which `index` has something else than at the last look.
    fn changed_entries(
        &mut self,
        index: &Path,
        protection: &Protection,
    ) -> Vec<(PathBuf, Option<Shown>)> {
        let is_new = index.symlink_metadata().is_ok_and(|found| {
            let stamp = Stamp::of_content(&found);
            changed_since(&found, self.baseline.taken)
                && index.with_file_name("HEAD").exists()
                && self.staged.indexes.insert(index.into(), stamp) != Some(stamp)
        });
        let hidden = is_new.then(|| self.hidden_in(parent(index), protection)).flatten();
        let Some((repository, files)) = hidden else { return Vec::new() };
        let top = repository.top.as_deref().unwrap_or(index);
        let names = Vec::from_iter(files.iter().flat_map(|file| file.strip_prefix(top)));
        let shown = |Version { content, executable }| Shown::File { content, executable };
        let staged = history::staged(&repository, &names).into_iter().map(|it| it.map(shown));
        let is_changed = |(file, now): &(PathBuf, Option<Shown>)| {
            let mask = &self.masks.all[file];
            let when_hidden = || (mask.source == Source::Index).then(|| mask.shown.clone());
            self.staged.entries.insert(file.clone(), now.clone()).unwrap_or_else(when_hidden)
                != *now
        };
        files.into_iter().zip(staged).filter(is_changed).collect()
    }

    /// The work tree of `git_dir`, and the hidden files in it that the run could stage.
    fn hidden_in(
        &self,
        git_dir: &Path,
        protection: &Protection,
    ) -> Option<(Repository, Vec<PathBuf>)> {
        let hidden = self.masks.all.iter().filter(|(path, mask)| {
            matches!(mask.source, Source::Index | Source::Nowhere)
                && matches!(mask.shown, Shown::File { .. })
                && is_within(path, &self.baseline.names.grants)
                && protection.hides(path)
        });
        let paths = Vec::from_iter(hidden.map(|(path, _)| path.clone()));
        let (mut found, mut files) = (None, Vec::new());
        for siblings in paths.chunk_by(|a, b| parent(a) == parent(b)) {
            if let Some((repository, _)) = self.repository_of(&siblings[0])
                && repository.git_dir == git_dir
                && *found.get_or_insert_with(|| repository.clone()) == repository
            {
                files.extend_from_slice(siblings);
            }
        }
        Some((found?, files))
    }
}
