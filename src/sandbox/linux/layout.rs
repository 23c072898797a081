//! Without namespaces nothing can be mounted. `HOME` then names the folder in the workspace's store,
//! which holds links to what is granted, and the temporary folders are made for the run.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::view::{StoredFolder, View};
use crate::base::paths::is_within;
use crate::base::run_id::RunId;
use crate::policy::Policy;
use crate::protect::secrets::{EXCLUDE_FILE, Masks};
use crate::sandbox::private::{cache_name, moved};
use crate::sandbox::store::{Session, Store};
use crate::sandbox::{ApplyError, Step};

/// The folders that all programs share, each with the name of its counterpart in the run's root.
/// A socket's path is short, and so is that name.
const SHARED_FOLDERS: [(&str, &str); 2] = [("/tmp", "t"), ("/dev/shm", "shm")];

/// The keeper makes a change that is meant for `from` in the private folder `to`.
#[derive(Clone, Debug)]
pub struct Redirect {
    pub kind: RedirectKind,
    pub from: PathBuf,
    pub to: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectKind {
    /// Names that the host does not have: lock files and drafts beside a granted file.
    NewNames,
    /// The whole tree. `to` mirrors it with links, and takes a copy of whatever changes.
    Cache,
}

impl View {
    pub fn without_namespaces(
        policy: &Policy,
        host: &Host,
        masks: &Masks,
        run: &RunId,
        store: Store,
    ) -> Self {
        let (files, root) = (&policy.files, host.temporary.join(format!("ari-{run}")));
        let is_home_granted =
            files.read.iter().chain(&files.write).any(|grant| files.home.starts_with(grant));
        let mut view = Self {
            home: if is_home_granted { files.home.clone() } else { store.home() },
            store,
            file_grants: host.file_grants.clone(),
            temporary: root.join("tmp"),
            scratch: root.clone(),
            prompt_file: root.join("prompt"),
            root: Some(root.clone()),
            ..Self::default()
        };
        if !is_home_granted {
            view.keep(&files.home, view.store.home());
        }
        view.files
            .extend(masks.exclude_file().map(|text| (root.join(EXCLUDE_FILE), text.to_vec())));

        // A variable such as CARGO_HOME would lead straight to the host's cache, so it moves too.
        let mut moves = Vec::from_iter(
            (host.has_home && !is_home_granted).then(|| (files.home.clone(), view.home.clone())),
        );
        for (name, value) in &policy.environment {
            let folder = Path::new(value);
            if files.has_cache_in(folder) {
                let private = moved(&moves, folder)
                    .unwrap_or_else(|| view.keep(folder, view.store.counterpart(folder)));
                view.variables.push((name.clone(), private.clone()));
                moves.push((folder.to_owned(), private));
            }
        }

        for folder in host.file_grants.iter().filter_map(|file| file.parent()) {
            let to = moved(&moves, folder)
                .unwrap_or_else(|| view.keep(folder, view.store.counterpart(folder)));
            view.redirects.push(Redirect {
                kind: RedirectKind::NewNames,
                from: folder.to_owned(),
                to,
            });
        }

        let mut links = Vec::new();
        for cache in &host.caches {
            let to = view.mirrors().join(cache_name(cache));
            links.push((cache.clone(), to.clone()));
            let spellings = files.aliases.iter().filter(|(_, real)| real == cache);
            links.extend(spellings.map(|(spelled, _)| (spelled.clone(), to.clone())));
            view.spellings.redirect(cache, &to);
            view.redirects.push(Redirect { kind: RedirectKind::Cache, from: cache.clone(), to });
        }
        let granted = [&files.write, &files.read, &files.tools, &policy.network.sockets]
            .into_iter()
            .flatten();
        links.extend(
            granted.map(|path| (path.clone(), path.clone())).chain(files.aliases.iter().cloned()),
        );
        // Of two links at one place the first stays, and one below another is reached through it.
        links.sort_by(|one, other| one.0.cmp(&other.0));
        links.dedup_by(|inner, outer| {
            inner.0.starts_with(&outer.0) && moved(&moves, &outer.0).is_some()
        });
        for (path, content) in &host.settings {
            if !links
                .iter()
                .any(|(link, _)| path.starts_with(link) && moved(&moves, link).is_some())
            {
                view.files.extend(moved(&moves, path).map(|private| (private, content.clone())));
            }
        }
        let is_a_move = |path: &PathBuf| moves.iter().any(|(from, _)| from == path);
        let links = links.into_iter().filter(|(link, _)| !is_a_move(link));
        view.links =
            links.filter_map(|(link, target)| Some((moved(&moves, &link)?, target))).collect();
        if host.has_home && !is_home_granted {
            view.spellings.set_home(&files.home, &view.home);
        }
        view.redirect_shared_folders(policy, &root);
        view
    }

    /// What is granted there, or leads to a grant, stays the real thing.
    fn redirect_shared_folders(&mut self, policy: &Policy, root: &Path) {
        let files = &policy.files;
        let own = vec![files.state.clone(), root.to_owned()];
        let readable = [&files.read, &files.tools, &files.public, &files.devices];
        let readable = readable.into_iter().chain([&policy.network.sockets]).flatten();
        let readable = readable.filter(|path| !is_within(path, &files.caches));
        let real = Vec::from_iter(files.write.iter().chain(&own).chain(readable));
        let aliases = files.aliases.iter().map(|(spelled, _)| spelled);
        let others = Vec::from_iter(aliases.chain(&files.caches).chain([&files.home]));
        for (shared, name) in SHARED_FOLDERS.map(|(shared, name)| (Path::new(shared), name)) {
            if real.iter().any(|grant| shared.starts_with(grant)) || files.home == shared {
                continue;
            }
            let all = real.iter().chain(&others);
            let tops = all.filter_map(|path| path.strip_prefix(shared).ok()?.iter().next());
            for top in BTreeSet::from_iter(tops) {
                self.spellings.keep(&shared.join(top));
                // For a program that walks there name by name, as `mkdir -p` does.
                self.links.push((root.join(name).join(top), shared.join(top)));
            }
            self.spellings.redirect(shared, &root.join(name));
        }
        real.iter().for_each(|path| self.spellings.keep(path));
    }

    /// Makes `real` the stored counterpart of `host`, and returns it.
    fn keep(&mut self, host: &Path, real: PathBuf) -> PathBuf {
        self.stored.push(StoredFolder {
            host: host.into(),
            inside: real.clone(),
            real: real.clone(),
        });
        real
    }

    /// Holds the private caches.
    pub fn mirrors(&self) -> PathBuf {
        self.store.caches().join("new")
    }
}

/// Fills the run's root and the stored folders. Also gives lines for the summary.
pub fn build(view: &View, root: &Path) -> Result<(Session, Vec<String>), ApplyError> {
    let mut session = Session::open(&view.store)?;
    let targets = || view.redirects.iter().map(|redirect| &redirect.to);
    for folder in SHARED_FOLDERS.map(|(_, name)| root.join(name)).iter().chain([&view.temporary]) {
        DirBuilder::new().mode(0o700).create(folder).step_on("make", folder)?;
    }
    for mirror in targets().filter(|folder| folder.starts_with(view.mirrors())) {
        // Whatever an earlier run left under this name only ever affects the sandbox.
        let _ = crate::base::state::make_private_folder(mirror);
    }
    let mut items = view.stored_roots();
    items.extend(view.items([]));
    let notices = session.lay_out(items)?;
    super::mounts::furnish(view).map(|()| (session, notices))
}
