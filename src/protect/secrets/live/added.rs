//! The secrets in a folder that is added to the live run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::LiveSecrets;
use crate::base::paths::{bytes, from_bytes};
use crate::protect::addition::Addition;
use crate::protect::git::history::{self, Version};
use crate::protect::names::Protection;
use crate::protect::secrets::baseline::LateRules;
use crate::protect::secrets::{Mask, Request, Shown, Source, Watcher};

impl LiveSecrets {
    /// What hides the secrets that the host later writes in a folder which is new to the run.
    pub fn watcher_for(&self, path: &Path) -> Watcher {
        Watcher::against(Arc::new(self.baseline.for_shown(path)))
    }

    /// Has the folder mounted, read-only and with its masks.
    pub fn show(&mut self, added: &Addition, protection: &mut Protection) -> io::Result<()> {
        let (path, masks) = (&added.path, added.masks.clone().unwrap_or_default());
        let view = self.masks.unmasked_view.get().ok_or(nix::Error::ESRCH)?;
        view.ask(&Request::Show { path: bytes(path).into(), masks: masks.clone() })?;
        for (file, mask) in masks {
            protection.hide(from_bytes(&file), &mask);
            self.masks.put(from_bytes(&file).into(), Mask { reported: false, ..mask });
        }
        self.add_grant(path, false);
        Ok(())
    }

    /// Has its mount made writable.
    pub fn open(&mut self, added: &Addition, protection: &mut Protection) -> io::Result<()> {
        let (view, writable) = (self.masks.unmasked_view.get(), added.writable.as_ref());
        let (view, writable) = view.zip(writable).ok_or(nix::Error::ESRCH)?;
        view.open(&writable.mount, &added.path)?;
        self.add_grant(&added.path, true);
        self.keep_stand_ins_out_of_git(&added.path, protection)
    }

    fn add_grant(&mut self, path: &Path, is_writable: bool) {
        self.baseline = Arc::new(self.baseline.with_grant(path, is_writable));
        self.rules = LateRules::new(&self.baseline);
    }

    /// A work tree's index may lie in another grant, which the folder's own survey did not read.
    fn keep_stand_ins_out_of_git(
        &mut self,
        folder: &Path,
        protection: &mut Protection,
    ) -> io::Result<()> {
        let is_made_up = |mask: &Mask| {
            mask.source == Source::Nowhere && matches!(mask.shown, Shown::File { .. })
        };
        let inside = self.masks.all.iter().filter(|(path, _)| path.starts_with(folder));
        let files: Vec<PathBuf> =
            inside.filter(|(_, mask)| is_made_up(mask)).map(|(path, _)| path.clone()).collect();
        let mut untracked = Vec::new();
        for path in &files {
            let elsewhere =
                self.repository_of(path).filter(|(it, _)| !it.common.starts_with(folder));
            match elsewhere.and_then(|(it, file)| history::staged(&it, &[file]).pop()?) {
                Some(Version { content, executable }) => {
                    let shown = Shown::File { content, executable };
                    let mask = Mask { shown, source: Source::Index, reported: false };
                    self.hide(path, mask, protection)?
                }
                None => untracked.push(&**path),
            }
        }
        self.exclude(&untracked, protection)
    }
}
