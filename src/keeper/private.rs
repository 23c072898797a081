//! The private folders that last from run to run: which names a run may keep there, and what the
//! summary says of them.
//!
//! A dot-name in the home folder is a tool's state. Whoever writes any other name there, or a
//! protected one, means the host's, so that is refused and never kept in silence.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::calls::Answer;
use crate::policy::Files;
use crate::runs::{Denial, Guarantee};
use crate::sandbox::linux::mounts::Mounted;
use crate::sandbox::linux::view::{Source, View};
use crate::sandbox::store::{Session, is_shared_folder};
use crate::text::printable;
use crate::workspace::{Change, Kind, Pattern, Patterns, is_within};

/// How many new names, and how many links, are remembered for the summary.
const MAX_NOTED: usize = 1000;
/// How many of each the summary names.
const IN_SUMMARY: usize = 5;

pub struct PrivateFolders {
    view: View,
    files: Files,
    session: Session,
    /// The host's folders that private ones cover. They are only asked whether a name exists.
    covered: Vec<(PathBuf, OwnedFd)>,
    caches_are_in_memory: bool,
    /// From the launch.
    notices: Vec<String>,
    /// Made at the first change, so that a launch does not pay for them.
    protected: OnceCell<Patterns>,
    /// The names of new state, as the command sees them.
    new_state: BTreeSet<PathBuf>,
    /// Links in the write grants that lead into a private folder.
    links: BTreeSet<PathBuf>,
    changed_cache: bool,
    pub changed_store: bool,
}

impl PrivateFolders {
    pub fn new(
        view: &View,
        files: &Files,
        session: Session,
        mounted: Option<&mut Mounted>,
        notices: Vec<String>,
    ) -> Self {
        Self {
            view: view.clone(),
            files: files.clone(),
            session,
            caches_are_in_memory: mounted.as_ref().is_some_and(|it| it.caches.are_in_memory.get()),
            covered: mounted.map(|it| std::mem::take(&mut it.covered)).unwrap_or_default(),
            notices,
            protected: OnceCell::new(),
            new_state: BTreeSet::new(),
            links: BTreeSet::new(),
            changed_cache: false,
            changed_store: false,
        }
    }

    /// The host's path that one in a stored folder stands in for.
    fn meaning(&self, path: &Path) -> Option<PathBuf> {
        let folder = self.view.stored_at(path)?;
        Some(folder.host.join(path.strip_prefix(&folder.inside).ok()?).components().collect())
    }

    fn is_in_cache(&self, path: &Path) -> bool {
        let mut caches = self.view.mounts.iter().filter(|(_, source)| **source == Source::Cache);
        caches.any(|(cache, _)| path.starts_with(cache)) || path.starts_with(self.view.mirrors())
    }

    pub fn is_on_host(&self, path: &Path) -> bool {
        let path = self.meaning(path).unwrap_or_else(|| path.to_owned());
        let below = self
            .covered
            .iter()
            .find_map(|(root, folder)| Some((folder, path.strip_prefix(root).ok()?)));
        match below {
            Some((folder, rest)) => {
                fstatat(folder, &Path::new(".").join(rest), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
            }
            None => path.symlink_metadata().is_ok(),
        }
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
        (self.view.store.is_full && (meaning.is_some() || self.is_in_cache(path))).then(|| Denial {
            guarantee: Guarantee::Limits,
            action: action.into(),
            target: meaning.as_deref().unwrap_or(path).to_string_lossy().into(),
            reason: "the workspace's private home folder and caches are over their size limit; \
                     `ari-supervise home clear` empties them"
                .into(),
            flag: Vec::new(),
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
        let mut listed = self.files.caches.iter().chain(&self.files.settings);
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
        // A grant of the home folder, or of one above it, is never the advice.
        let below = path.ancestors().take_while(|above| *above != existing).last();
        let grant = below.filter(|_| self.files.home.starts_with(existing)).unwrap_or(existing);
        let is_spelled_out = self.view.root.is_some()
            && self.view.home != self.files.home
            && self.is_state(path)
            && !self.is_protected(path);
        let reason = match is_spelled_out {
            true => "on this host the private home folder is only found through $HOME",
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
        Denial {
            guarantee,
            action: action.into(),
            target: path.to_string_lossy().into(),
            reason: format!("{reason}{advice}"),
            flag: vec!["--write".into(), grant.to_string_lossy().into()],
        }
    }

    /// Makes a change in a private zone.
    pub fn make(&mut self, change: &Change, call: impl FnOnce() -> Answer) -> Answer {
        let (leaving, arriving) = match *change {
            Change::Remove { entry } => (Some(entry), None),
            Change::Rename { from, to, .. } => (Some(from), Some(to)),
            Change::Link { to: entry, .. }
            | Change::Open { entry, .. }
            | Change::Make { entry, .. }
            | Change::Symlink { entry, .. }
            | Change::Metadata { entry } => (None, Some(entry)),
        };
        let Some(path) = arriving.or(leaving).map(|entry| entry.path()) else { return call() };
        if self.view.stored_at(path).is_none() {
            self.changed_cache |= self.is_in_cache(path);
            self.changed_store |= self.changed_cache;
            return call();
        }
        self.changed_store = true;
        let reply = match leaving {
            Some(leaving) => {
                let both = [leaving.path(), path].into_iter();
                let names = Vec::from_iter(both.filter_map(|path| self.view.name_in_store(path)));
                self.session
                    .unless_needed(&names, call)
                    .map_err(super::errno)?
                    .ok_or(Errno::EBUSY)??
            }
            None => call()?,
        };
        if arriving.is_some_and(|entry| entry.stat.is_none()) && self.is_new_state(path) {
            if self.new_state.len() >= MAX_NOTED {
                self.new_state.pop_last();
            }
            self.new_state.insert(path.to_owned());
        }
        leaving.inspect(|entry| _ = self.new_state.remove(entry.path()));
        Ok(reply)
    }

    /// Whether a new name is a tool's own, or a draft, and not a part of one.
    fn is_new_state(&self, path: &Path) -> bool {
        let Some(meant) = self.meaning(path).filter(|meant| !self.is_listed(meant)) else {
            return false;
        };
        let is_shared =
            |folder: &Path| folder.strip_prefix(&self.files.home).is_ok_and(is_shared_folder);
        meant.parent().is_some_and(is_shared) && !is_shared(&meant)
            || self.beside_granted_file(&meant).is_some_and(|name| name == meant)
    }

    /// After a change in a write grant.
    pub fn note_link(&mut self, change: &Change) {
        let link = match *change {
            Change::Symlink { entry, target }
                if target.is_absolute() || target.starts_with("..") =>
            {
                entry.path()
            }
            Change::Rename { from, to, .. }
                if from.kind() == Some(Kind::Link) && self.links.remove(from.path()) =>
            {
                to.path()
            }
            _ => return,
        };
        if self.links.len() < MAX_NOTED && self.private_target(link, false).is_some() {
            self.links.insert(link.to_owned());
        }
    }

    /// Where the link leads, if that is in a private folder.
    fn private_target(&self, link: &Path, follow: bool) -> Option<PathBuf> {
        let mut target = link.parent()?.to_owned();
        for name in &link.read_link().ok()? {
            if name == ".." { _ = target.pop() } else { target.push(name) }
        }
        let target = follow.then(|| link.canonicalize().ok()).flatten().unwrap_or(target);
        let is_private = self.view.is_private(&target)
            || self.view.stored_at(&target).is_some()
            || self.view.root.as_ref().is_some_and(|root| target.starts_with(root))
            || self.is_in_cache(&target);
        (is_private && !is_within(&target, &self.files.write)).then_some(target)
    }

    /// Once no process of the command is left. Gives lines for the summary.
    pub fn finish(&self) -> Vec<String> {
        let (mut lasting, mut temporary) = (Vec::new(), Vec::new());
        for link in &self.links {
            let Some(target) = self.private_target(link, true) else { continue };
            let lasts = self.view.stored_at(&target).is_some() || self.is_in_cache(&target);
            if lasts { &mut lasting } else { &mut temporary }.push(link.clone());
        }
        let present = self.new_state.iter().filter(|path| path.symlink_metadata().is_ok());
        let state = Vec::from_iter(present.filter_map(|path| self.meaning(path)));
        self.session.end();
        let for_the_host = match self.view.root {
            Some(_) => "on the host they lead into the supervisor's state",
            None => "the host cannot follow them",
        };
        let lines = [
            (state, "kept for this workspace's next runs, and not on the host (see `ari-supervise home`)".into()),
            (lasting, format!("links into the private home folder work in this workspace's runs, but {for_the_host}")),
            (temporary, "links into the run's temporary folder now lead nowhere".into()),
        ];
        let lines = lines.into_iter().filter(|(paths, _)| !paths.is_empty());
        let lost = "changes to package caches ended with the run, since the state folder's file \
                    system cannot hold an overlay; set ARI_HOME to a folder on a local disk";
        lines
            .map(|(paths, text): (_, String)| format!("{text}: {}", self.list(&paths)))
            .chain((self.changed_cache && self.caches_are_in_memory).then(|| lost.into()))
            .chain(self.notices.iter().cloned())
            .collect()
    }

    fn list(&self, paths: &[PathBuf]) -> String {
        let short = |path: &PathBuf| match (
            path.strip_prefix(&self.files.workspace),
            path.strip_prefix(&self.files.home),
        ) {
            (Ok(rest), _) => printable(rest),
            (_, Ok(rest)) => printable(Path::new("~").join(rest)),
            _ => printable(path),
        };
        let more = paths.len().checked_sub(IN_SUMMARY).filter(|more| *more > 0);
        let names = paths.iter().take(IN_SUMMARY).map(short);
        Vec::from_iter(names.chain(more.map(|more| format!("and {more} more")))).join(", ")
    }
}
