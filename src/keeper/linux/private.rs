//! Changes in the private folders, and what the summary says of those that last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nix::errno::Errno;

use super::calls::Answer;
use crate::base::entry::{Change, Kind};
use crate::base::files::Files;
use crate::base::paths::{bytes, from_bytes, is_within};
use crate::base::text::printable;
use crate::sandbox::linux::mounts::Mounted;
use crate::sandbox::linux::private_names::PrivateNames;
use crate::sandbox::linux::view::View;
use crate::sandbox::store::Session;

/// How many new names, and how many links, are remembered for the summary.
const MAX_NOTED: usize = 1000;
/// How many of each the summary names.
const IN_SUMMARY: usize = 5;

pub struct PrivateFolders {
    pub names: PrivateNames,
    session: Session,
    caches_are_in_memory: bool,
    /// From the launch.
    notices: Vec<String>,
    /// The names of new state, as the command sees them.
    new_state: BTreeSet<PathBuf>,
    /// Links in the write grants that lead into a private folder.
    links: BTreeSet<PathBuf>,
    /// The names of the environments in caches whose packages the run has changed.
    environments: BTreeSet<PathBuf>,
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
            session,
            caches_are_in_memory: mounted.as_ref().is_some_and(|it| it.caches.are_in_memory.get()),
            names: PrivateNames::new(
                view,
                files,
                mounted.map(|it| std::mem::take(&mut it.covered)).unwrap_or_default(),
            ),
            notices,
            new_state: BTreeSet::new(),
            links: BTreeSet::new(),
            environments: BTreeSet::new(),
            changed_cache: false,
            changed_store: false,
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
        if let Some(name) = environment_of(path).filter(|_| self.environments.len() < MAX_NOTED)
            && (self.names.is_in_cache(path) || self.names.view.stored_at(path).is_some())
        {
            self.environments.insert(name.into());
        }
        if self.names.view.stored_at(path).is_none() {
            self.changed_cache |= self.names.is_in_cache(path);
            self.changed_store |= self.changed_cache;
            return call();
        }
        self.changed_store = true;
        let reply = match leaving {
            Some(leaving) => {
                let both = [leaving.path(), path].into_iter();
                let names =
                    Vec::from_iter(both.filter_map(|path| self.names.view.name_in_store(path)));
                self.session
                    .unless_needed(&names, call)
                    .map_err(super::errno)?
                    .ok_or(Errno::EBUSY)??
            }
            None => call()?,
        };
        if arriving.is_some_and(|entry| entry.stat.is_none()) && self.names.is_new_state(path) {
            if self.new_state.len() >= MAX_NOTED {
                self.new_state.pop_last();
            }
            self.new_state.insert(path.to_owned());
        }
        leaving.inspect(|entry| _ = self.new_state.remove(entry.path()));
        Ok(reply)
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
        let is_private = self.names.view.is_private(&target)
            || self.names.view.stored_at(&target).is_some()
            || self.names.view.root.as_ref().is_some_and(|root| target.starts_with(root))
            || self.names.is_in_cache(&target);
        (is_private && !is_within(&target, &self.names.files.write)).then_some(target)
    }

    /// Once no process of the command is left. Gives lines for the summary.
    pub fn finish(&self) -> Vec<String> {
        let (mut lasting, mut temporary) = (Vec::new(), Vec::new());
        for link in &self.links {
            let Some(target) = self.private_target(link, true) else { continue };
            let lasts =
                self.names.view.stored_at(&target).is_some() || self.names.is_in_cache(&target);
            if lasts { &mut lasting } else { &mut temporary }.push(link.clone());
        }
        let present = self.new_state.iter().filter(|path| path.symlink_metadata().is_ok());
        let state = Vec::from_iter(present.filter_map(|path| self.names.meaning(path)));
        self.session.end();
        let for_the_host = match self.names.view.root {
            Some(_) => "on the host they lead into the supervisor's state",
            None => "the host cannot follow them",
        };
        let lines = [
            (state, "kept for this workspace's next runs, and not on the host (see `ari-supervise home`)".into()),
            (lasting, format!("links into the private home folder work in this workspace's runs, but {for_the_host}")),
            (Vec::from_iter(self.environments.clone()), "packages changed in this workspace's private copy of an environment, which `undo` does not cover and `ari-supervise home clear` drops".into()),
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
            path.strip_prefix(&self.names.files.workspace),
            path.strip_prefix(&self.names.files.home),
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

/// The name of the environment of Poetry, Pipenv, pipx or `uv tool` that has `path` in a package.
fn environment_of(path: &Path) -> Option<&Path> {
    let text = bytes(path);
    let above =
        &text[..text.find("/site-packages/").filter(|_| !text.contains_str("/__pycache__"))?];
    let start = |holder: &&str| Some(above.find(holder)? + holder.len());
    let rest = &above[["/virtualenvs/", "/pipx/venvs/", "/uv/tools/"].iter().find_map(start)?..];
    rest.split_str("/").next().map(from_bytes)
}
