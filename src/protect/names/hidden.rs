//! A hidden file stays where it is. Elsewhere, or under another name, the next run would show it.

use std::path::Path;

use nix::fcntl::OFlag;

use super::Decision;
use super::checker::{Checker, entries};
use super::classify::Class;
use super::rejection::{Checked, secret};
use super::repository::read_entry;
use crate::base::descriptors::unlink;
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths;
use crate::base::paths::{in_dependency_folder, is_dependency_folder, parent};
use crate::journal::Recorder;
use crate::protect::secrets::{ENVIRONMENT_MARKERS, Request, Source};

/// A run can write the index, and so could use removals to test guesses at a file's content.
const MAX_REFUSED_REMOVALS: usize = 100;

#[cfg(target_os = "linux")]
impl super::Protection {
    /// One more file is hidden from now on.
    pub(in crate::protect) fn hide(&mut self, path: &Path, mask: &crate::protect::secrets::Mask) {
        self.masks.put(path.to_owned(), mask.clone());
        self.hidden.get_mut().map(|hidden| hidden.insert(path));
        if let Some(checker) = &mut self.checker {
            checker.masks.put(path.to_owned(), mask.clone());
            checker.hidden.insert(path);
        }
    }
}

impl Checker {
    /// None leaves the change to the other rules.
    pub fn rule_on_hidden(
        &mut self,
        change: &Change,
        recorder: &mut Recorder,
    ) -> Checked<Option<Decision>> {
        for entry in entries(change).into_iter().flatten() {
            let path = entry.path();
            let unhides_folder = self.masks.folders.contains(parent(path))
                && ENVIRONMENT_MARKERS.iter().any(|marker| entry.name() == *marker);
            if self.masks.links.contains(path) || unhides_folder {
                return secret(path);
            }
            if self.hidden.covering(path).is_none() {
                continue;
            }
            match *change {
                Change::Remove { .. } => return self.remove_hidden(entry, recorder).map(Some),
                Change::Open { flags, .. }
                    if entry.stat.is_some()
                        && !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC) => {}
                // The config's own rules let nothing but a harmless edit through.
                Change::Open { .. } | Change::Metadata { .. } if self.is_config(entry) => {}
                Change::Rename { to, exchange: false, .. }
                    if to.path() == path && self.is_config(to) => {}
                _ => return secret(path),
            }
        }
        if let Change::Rename { from, to, exchange } = *change {
            self.check_folder_move(from, to)?;
            if exchange {
                self.check_folder_move(to, from)?;
            }
        }
        Ok(None)
    }

    fn is_config(&self, entry: &Entry) -> bool {
        self.source(entry.path()) == Some(Source::Redaction)
            && self.class_of(entry) == Class::Config
    }

    fn source(&self, path: &Path) -> Option<Source> {
        self.masks.all.get(path).map(|mask| mask.source)
    }

    fn check_folder_move(&self, from: &Entry, to: &Entry) -> Checked {
        let (old, new) = (from.path(), to.path());
        if from.kind() != Some(Kind::Folder) {
            return Ok(());
        }
        // npm and pip set a package aside under another name before they remove it.
        let holder = parent(old).file_name().unwrap_or_default();
        let is_package =
            is_dependency_folder(holder) || holder.as_encoded_bytes().starts_with(b"@");
        let set_aside = is_package
            && parent(old) == parent(new)
            && in_dependency_folder(old, &self.files.write)
            && !new.ends_with(".git")
            && !self.masks.folders.contains(old);
        let mut inside = self.masks.links.within(old);
        inside.extend(self.hidden.within(old).into_iter().filter(|_| !set_aside));
        inside.first().map_or(Ok(()), |path| secret(path))
    }

    /// Allowed where nothing of the user's is lost: in a package, or for a checkout of a file that
    /// holds just what the index does.
    fn remove_hidden(&mut self, entry: &Entry, recorder: &mut Recorder) -> Checked<Decision> {
        let path = entry.path();
        let disposable = in_dependency_folder(path, &self.files.write);
        let checked_out =
            self.source(path) == Some(Source::Index) && self.checkouts.is_at_work(path);
        if entry.kind() != Some(Kind::File) || !disposable && !checked_out {
            return secret(path);
        }
        self.leave(path, Kind::File)?;
        let unmasked_view = self.masks.unmasked_view.get();
        let beneath = unmasked_view.map(|unmasked_view| unmasked_view.real(path)).transpose()?;
        let real = beneath.as_ref().unwrap_or(entry);
        if !disposable {
            let present = read_entry(real)?.content;
            let is_same = self.masks.shown(path).is_some_and(|shown| shown.is_file_with(&present));
            self.refused_removals += usize::from(!is_same);
            if !is_same || self.refused_removals > MAX_REFUSED_REMOVALS {
                return secret(path);
            }
        }
        recorder.before(&Change::Remove { entry: real })?;
        match unmasked_view {
            Some(unmasked_view) => {
                unmasked_view.ask(&Request::Remove { path: paths::bytes(path).into() })?
            }
            None => unlink(entry)?,
        }
        self.hidden.remove(path);
        Ok(Decision::Done)
    }
}
