//! A hidden file's stand-in follows what the host stages. Otherwise the command's git would take
//! the stand-in for an edit, and its next commit would revert the user's.

use std::io;
use std::path::{Path, PathBuf};

use super::LiveSecrets;
use crate::base::paths::{is_within, parent};
use crate::base::stamp::Stamp;
use crate::protect::git::history::{self, Version};
use crate::protect::git::layout::Repository;
use crate::protect::names::Protection;
use crate::protect::secrets::watch::{changed_since, is_index};
use crate::protect::secrets::{Mask, Shown, Source};

impl LiveSecrets {
    pub(super) fn follow_index(
        &mut self,
        index: &Path,
        protection: &mut Protection,
    ) -> io::Result<()> {
        let Ok(metadata) = index.symlink_metadata() else { return Ok(()) };
        let (git_dir, stamp) = (parent(index), Stamp::of_content(&metadata));
        if !changed_since(&metadata, self.baseline.taken)
            || !git_dir.join("HEAD").exists()
            || self.indexes.insert(index.into(), stamp) == Some(stamp)
        {
            return Ok(());
        }
        let Some((repository, files)) = self.hidden_in(git_dir, protection) else { return Ok(()) };
        let top = repository.top.as_deref().unwrap_or(git_dir);
        let names = Vec::from_iter(files.iter().flat_map(|file| file.strip_prefix(top)));
        let mut untracked = Vec::new();
        for (file, staged) in files.iter().zip(history::staged(&repository, &names)) {
            let old = &self.masks.all[file];
            let (shown, source) = match staged {
                Some(Version { content, executable }) => {
                    (Shown::File { content, executable }, Source::Index)
                }
                None => (old.shown.clone(), Source::Nowhere),
            };
            if (&shown, source) != (&old.shown, old.source) {
                untracked.extend((source == Source::Nowhere).then_some(&**file));
                self.hide(file, Mask { shown, source, reported: old.reported }, protection)?;
            }
        }
        self.exclude(&untracked, protection)
    }

    /// After the run's own `git reset`, a stand-in stays as the file would.
    pub(super) fn claim_index(&mut self, path: &Path) {
        if is_index(path) {
            self.indexes.extend(Stamp::of_content_at(path).map(|stamp| (path.into(), stamp)));
        }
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
