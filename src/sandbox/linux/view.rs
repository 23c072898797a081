//! The plan for the private view: the host's tree, read-only, with these mounts on top.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::layout::Redirect;
use super::spellings::Spellings;
use crate::base::paths::holds;
use crate::policy::Policy;
use crate::sandbox::store::{Item, Items, Store};

/// Where neither a grant of /tmp nor a tidying of it can reach.
const OWN_FOLDER: &str = "/dev/shm/.ari-supervise";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An empty folder in memory.
    Private,
    /// The host's own file or folder.
    Host { writable: bool },
    /// The host's folder, with the workspace's private changes laid over it.
    Cache,
    /// A folder in the workspace's store.
    Stored,
    /// An empty, read-only folder.
    Blank,
}

/// A private folder that lasts from run to run.
#[derive(Clone, Debug)]
pub struct StoredFolder {
    /// The folder that it stands in for.
    pub host: PathBuf,
    /// Where the command finds it.
    pub inside: PathBuf,
    /// Where it is in the store.
    pub real: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Without namespaces: the real folder that holds the temporary ones, and no mounts.
    pub root: Option<PathBuf>,
    /// Without namespaces: what stands in for the mounts.
    pub redirects: Vec<Redirect>,
    /// Without namespaces: what the host's paths stand for.
    pub spellings: Spellings,
    /// Without namespaces: variables that must name a private folder in place of the host's.
    pub variables: Vec<(OsString, PathBuf)>,
    /// Parents sort first.
    pub mounts: BTreeMap<PathBuf, Source>,
    /// Each link in a private folder, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Each 0600 file in a private folder, with its content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub store: Store,
    pub stored: Vec<StoredFolder>,
    /// The write grants that are single files. Drafts and locks beside them go in the store.
    pub file_grants: Vec<PathBuf>,
    /// In a run that asks: the workspace's parent, if it is covered so that folders can be added there.
    pub neighbours: Option<PathBuf>,
    pub home: PathBuf,
    pub temporary: PathBuf,
    /// Holds the stand-ins for secret files.
    pub scratch: PathBuf,
    pub prompt_file: PathBuf,
    /// Of all folders in memory together.
    pub size: u64,
}

impl View {
    pub fn new(policy: &Policy, host: &Host, store: Store, size: u64) -> Self {
        let (files, own) = (&policy.files, Path::new(OWN_FOLDER));
        let within =
            |path: &Path, grants: &[PathBuf]| grants.iter().any(|grant| path.starts_with(grant));
        let is_granted = |path: &Path| {
            [&files.write, &files.read, &files.tools, &files.public]
                .iter()
                .any(|list| within(path, list))
        };
        // A service account's home folder may be missing, or be /usr/sbin.
        let has_home = host.has_home && !within(&files.home, &files.tools);
        let mut view = Self {
            mounts: BTreeMap::from([("/dev/shm".into(), Source::Private)]),
            store,
            file_grants: host.file_grants.clone(),
            home: if has_home { files.home.clone() } else { own.join("home") },
            temporary: "/tmp".into(),
            scratch: own.join("masks"),
            prompt_file: own.join("prompt"),
            size,
            ..Self::default()
        };
        if !within(&view.temporary, &files.write) {
            view.mounts.insert(view.temporary.clone(), Source::Private);
        }
        if !has_home || !is_granted(&view.home) {
            view.mount_stored(files.home.clone(), view.home.clone(), view.store.home());
        }
        let holds_more = |folder: &Path| {
            let ours = view.mounts.keys().chain([&files.home, &files.state]);
            let system = [&files.tools, &files.public, &files.devices, &host.caches];
            let others = system.into_iter().chain([&host.file_grants, &policy.network.sockets]);
            ours.chain(others.flatten()).any(|path| path.starts_with(folder))
        };
        let above = files.workspace.parent().filter(|_| policy.asks);
        let above = above.filter(|it| !view.is_private(it) && !is_granted(it) && !holds_more(it));
        view.neighbours = above.map(Path::to_owned);
        view.mounts.extend(above.map(|folder| (folder.to_owned(), Source::Private)));
        // Lock files and drafts beside a granted file need somewhere to go, as do copies of settings.
        let settings = host.settings.iter().map(|(path, _)| path);
        // So does the rest of a tool's folder that a variable has moved, such as Gradle's daemons.
        let is_named = |folder| policy.environment.values().any(|value| Path::new(value) == folder);
        let moved = host.caches.iter().filter(|cache| {
            cache.parent().is_some_and(|it| is_named(it) && !files.home.starts_with(it))
        });
        let beside = host.file_grants.iter().chain(settings).chain(moved);
        for folder in beside.filter_map(|file| file.parent()) {
            let is_covered = view.mounts.contains_key(folder) || view.stored_at(folder).is_some();
            if folder.parent().is_some() && !is_granted(folder) && !is_covered {
                view.mount_stored(folder.into(), folder.into(), view.store.counterpart(folder));
            }
        }

        view.mounts.extend(host.caches.iter().map(|cache| (cache.clone(), Source::Cache)));
        let mut readable: Vec<_> =
            [&files.read, &files.tools, &files.public, &files.devices, &policy.network.sockets]
                .into_iter()
                .flatten()
                .collect();
        readable.sort();
        for path in readable {
            if view.is_private(path) {
                view.mounts.insert(path.clone(), Source::Host { writable: false });
            }
        }
        view.mounts
            .extend(files.write.iter().map(|path| (path.clone(), Source::Host { writable: true })));
        view.mounts.extend(files.private.iter().map(|path| (path.clone(), Source::Private)));
        if view.mounts.get(&view.temporary) == Some(&Source::Host { writable: false }) {
            view.temporary = "/dev/shm".into();
        }
        if is_granted(&files.state) && !view.is_private(&files.state) {
            view.mounts.insert(files.state.clone(), Source::Blank);
        }

        for (spelled, real) in &files.aliases {
            if view.is_free(spelled) {
                view.links.push((spelled.clone(), real.clone()));
            }
        }
        for (path, content) in &host.settings {
            if view.is_free(path) {
                view.files.push((path.clone(), content.clone()));
            }
        }
        view
    }

    /// The innermost mount that holds `path`.
    fn source_of(&self, path: &Path) -> Option<Source> {
        path.ancestors().find_map(|above| self.mounts.get(above).copied())
    }

    pub fn is_private(&self, path: &Path) -> bool {
        matches!(self.source_of(path), Some(Source::Private | Source::Stored))
    }

    pub fn is_in_memory(&self, path: &Path) -> bool {
        self.source_of(path) == Some(Source::Private)
    }

    fn mount_stored(&mut self, host: PathBuf, inside: PathBuf, real: PathBuf) {
        self.mounts.insert(inside.clone(), Source::Stored);
        self.stored.push(StoredFolder { host, inside, real });
    }

    /// The stored folder that `path` lies in, unless a mount comes between.
    pub fn stored_at(&self, path: &Path) -> Option<&StoredFolder> {
        self.stored.iter().find(|folder| holds(&folder.inside, path))?;
        let stored = |above: &Path| self.stored.iter().find(|folder| folder.inside == above);
        let innermost =
            path.ancestors().find(|it| stored(it).is_some() || self.mounts.contains_key(*it))?;
        stored(innermost)
            .filter(|_| self.source_of(innermost).is_none_or(|it| it == Source::Stored))
    }

    /// What `path` is called in the store's layout, if its folder is a stored one.
    pub fn name_in_store(&self, path: &Path) -> Option<PathBuf> {
        let folder = self.stored_at(path.parent()?)?;
        Some(Path::new(folder.real.file_name()?).join(path.strip_prefix(&folder.inside).ok()?))
    }

    /// What the stored folders must hold. `mount_points` gives the kind of each.
    pub fn items(&self, mount_points: impl IntoIterator<Item = (PathBuf, Item)>) -> Items {
        let links = self.links.iter().map(|(link, to)| (link.clone(), Item::Link(to.into())));
        let files =
            self.files.iter().map(|(path, content)| (path.clone(), Item::Copy(content.clone())));
        let all = mount_points.into_iter().chain(links).chain(files);
        all.filter_map(|(path, item)| Some((self.name_in_store(&path)?, item))).collect()
    }

    /// The stored folders themselves.
    pub fn stored_roots(&self) -> Items {
        let names = self.stored.iter().filter_map(|folder| folder.real.file_name());
        names.map(|name| (name.into(), Item::Folder)).collect()
    }

    /// Whether something new can be put at `path` without meeting a mount or a link.
    fn is_free(&self, path: &Path) -> bool {
        let next_mount = self.mounts.range(path.to_owned()..).next();
        self.is_private(path)
            && !next_mount.is_some_and(|(mount, _)| mount.starts_with(path))
            && !self.links.iter().any(|(link, _)| link.starts_with(path) || path.starts_with(link))
    }
}
