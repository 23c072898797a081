//! Which names a run may keep in the private folders that last.
//!
//! A dot-name in the home folder is a tool's state. Whoever writes any other name there, or a
//! protected one, means the host's, so that is refused and never kept in silence.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::view::{Source, View};
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths::holds;
use crate::base::pattern::{Pattern, Patterns};
use crate::sandbox::store::is_shared_folder;

pub struct PrivateNames {
    pub view: View,
    pub files: Files,
    /// The host's folders that private ones cover. They are only asked whether a name exists.
    covered: Vec<(PathBuf, OwnedFd)>,
    /// Made at the first change, so that a launch does not pay for them.
    protected: OnceCell<Patterns>,
}

impl PrivateNames {
    pub fn new(view: &View, files: &Files, covered: Vec<(PathBuf, OwnedFd)>) -> Self {
        Self { view: view.clone(), files: files.clone(), covered, protected: OnceCell::new() }
    }

    /// For a folder that has become writable since the launch.
    pub fn add_grant(&mut self, path: &Path) {
        self.files.write.push(path.to_owned());
        self.view.mounts.insert(path.to_owned(), Source::Host { writable: true });
    }

    /// The host's path that one in a stored folder stands in for.
    pub fn meaning(&self, path: &Path) -> Option<PathBuf> {
        let folder = self.view.stored_at(path)?;
        Some(folder.host.join(path.strip_prefix(&folder.inside).ok()?).components().collect())
    }

    pub fn is_in_cache(&self, path: &Path) -> bool {
        let mut caches = self.view.mounts.iter().filter(|(_, source)| **source == Source::Cache);
        caches.any(|(cache, _)| holds(cache, path)) || holds(&self.view.mirrors(), path)
    }

    pub fn is_on_host(&self, path: &Path) -> bool {
        self.kind_on_host(path).is_some()
    }

    pub fn is_folder_on_host(&self, path: &Path) -> bool {
        self.kind_on_host(path) == Some(Kind::Folder)
    }

    fn kind_on_host(&self, path: &Path) -> Option<Kind> {
        let path = self.meaning(path).unwrap_or_else(|| path.to_owned());
        let below = self
            .covered
            .iter()
            .find_map(|(root, folder)| Some((folder, path.strip_prefix(root).ok()?)));
        let stat = match below {
            Some((folder, rest)) => {
                fstatat(folder, &Path::new(".").join(rest), AtFlags::AT_SYMLINK_NOFOLLOW)
            }
            None => nix::sys::stat::lstat(&path),
        };
        stat.ok().map(|stat| Kind::of(&stat))
    }

    /// Whether a program that writes here wants a temporary folder, and not one that holds a grant.
    pub fn means_tmp(&self, path: &Path) -> bool {
        let top = path.ancestors().find(|above| above.parent() == Some(Path::new("/tmp")));
        let mut grants = self.files.write.iter().chain(&self.files.read).chain([&self.files.home]);
        path.starts_with("/tmp") && !top.is_some_and(|top| grants.any(|it| it.starts_with(top)))
    }

    /// Why `path`, which is in a private zone, may not be made or changed.
    pub fn objection(&self, action: &str, path: &Path) -> Option<Denial> {
        if action == "remove" {
            return None;
        }
        let meaning = self.meaning(path);
        if let Some(denial) = meaning.as_ref().and_then(|meant| self.by_name(action, meant)) {
            return Some(denial);
        }
        let reason = "the workspace's private home folder and caches are over their size limit; \
                      `ari-supervise home clear` empties them";
        (self.view.store.is_full && (meaning.is_some() || self.is_in_cache(path))).then(|| {
            Denial::new(Guarantee::Limits, action, meaning.as_deref().unwrap_or(path), reason)
        })
    }

    fn by_name(&self, action: &str, path: &Path) -> Option<Denial> {
        let home = &self.files.home;
        if path == home || self.is_listed(path) {
            return None;
        }
        if path.starts_with(home) && self.is_protected(path) {
            let reason = "a program on the host may run what it says without asking";
            return Some(self.denial(Guarantee::Protected, action, path, reason, path));
        }
        let is_allowed = match self.beside_granted_file(path) {
            _ if self.is_state(path) || self.is_draft_at_home(path) => true,
            Some(name) => !self.is_on_host(&name),
            // Elsewhere, only a tool's own folder is stored: CARGO_HOME.
            None => !path.starts_with(home),
        };
        (!is_allowed).then(|| self.outside_the_grants(action, path))
    }

    /// Whether it is in, or on the way to, a cache or a settings file of the profile's.
    fn is_listed(&self, path: &Path) -> bool {
        let Files { caches, settings, missing, .. } = &self.files;
        let mut listed = [caches, settings, missing].into_iter().flatten();
        listed.any(|listed| path.starts_with(listed) || listed.starts_with(path))
    }

    /// A name that holds at every depth of a grant counts only at the top of the home folder.
    /// Further down it is part of some tool's checkout.
    fn is_protected(&self, path: &Path) -> bool {
        let patterns = self.protected.get_or_init(|| {
            let all = self
                .files
                .protect
                .iter()
                .map(|text| Pattern::new(text))
                .filter(|it| !it.is_empty());
            all.map(|it| if it.absolute { it } else { it.under(&self.files.home) }).collect()
        });
        let mut inside = path.ancestors().take_while(|above| *above != self.files.home);
        let deepest =
            inside.find_map(|it| patterns.matching_in(it.parent()?, Path::new(it.file_name()?)));
        deepest.is_some_and(|pattern| !pattern.exception)
    }

    /// What lies beside the workspace is the user's, also in a dot-folder: `~/.worktrees/other`.
    fn is_state(&self, path: &Path) -> bool {
        let home = &self.files.home;
        let holds_projects =
            |folder: &Path| folder.strip_prefix(home).is_ok_and(|it| !is_shared_folder(it));
        let projects = self.files.workspace.parent().filter(|folder| holds_projects(folder));
        path.strip_prefix(home)
            .is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
            && !projects.is_some_and(|folder| path.starts_with(folder))
    }

    /// The draft or lock that `path` is or lies in. Programs name those as they like, so any name
    /// will do, except in the home folder itself.
    fn beside_granted_file(&self, path: &Path) -> Option<PathBuf> {
        self.view.file_grants.iter().find_map(|file| {
            let folder = file.parent()?;
            let name = path.strip_prefix(folder).ok()?.iter().next()?;
            let is_draft = name.to_string_lossy().contains(&*file.file_name()?.to_string_lossy());
            (is_draft || folder != self.files.home).then(|| folder.join(name))
        })
    }

    /// Whether it has the name that `sed -i`, `perl -i` or Python gives the draft of a dot-file.
    fn is_draft_at_home(&self, path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_random =
            |rest: &str| rest.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let is_named = |(start, length): (&str, usize)| {
            name.strip_prefix(start).is_some_and(|rest| rest.len() == length && is_random(rest))
        };
        path.parent() == Some(&self.files.home)
            && [("sed", 6), ("XX", 6), ("tmp", 8)].into_iter().any(is_named)
    }

    /// The denial of a change to a path that no grant covers, with the narrowest flag that works.
    pub fn outside_the_grants(&self, action: &str, path: &Path) -> Denial {
        let path = &self.meaning(path).unwrap_or_else(|| path.to_owned());
        let start = if action == "remove" { path.parent().unwrap_or(path) } else { path };
        let existing = start.ancestors().find(|above| self.is_on_host(above)).unwrap_or(path);
        // A grant of the home folder, or of one above it or the workspace, is never the advice.
        let below = path.ancestors().take_while(|above| *above != existing).last();
        let is_wide = self.files.home.starts_with(existing)
            || self.files.workspace.parent().is_some_and(|above| above.starts_with(existing));
        let grant = below.filter(|_| is_wide).unwrap_or(existing);
        let is_spelled_out = self.view.root.is_some()
            && self.view.home != self.files.home
            && self.is_state(path)
            && !self.is_protected(path);
        let reason = match is_spelled_out {
            true => "on this host the private home folder is only found by an absolute path",
            false => "it is outside the write grants",
        };
        self.denial(Guarantee::Files, action, path, reason, grant)
    }

    fn denial(
        &self,
        guarantee: Guarantee,
        action: &str,
        path: &Path,
        reason: &str,
        grant: &Path,
    ) -> Denial {
        let advice =
            if self.is_on_host(grant) { "" } else { "; to grant it, make it on the host first" };
        Denial::new(guarantee, action, path, format!("{reason}{advice}"))
            .allowed_by("--write", grant)
    }

    /// Whether a new name is a tool's own, or a draft, and not a part of one.
    pub fn is_new_state(&self, path: &Path) -> bool {
        let Some(meant) = self.meaning(path).filter(|meant| !self.is_listed(meant)) else {
            return false;
        };
        let is_shared =
            |folder: &Path| folder.strip_prefix(&self.files.home).is_ok_and(is_shared_folder);
        meant.parent().is_some_and(is_shared) && !is_shared(&meant)
            || self.beside_granted_file(&meant).is_some_and(|name| name == meant)
    }
}
