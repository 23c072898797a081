//! The protected names as plain data, for a sandbox that takes rules and asks no keeper.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checker::Checker;
use super::classify::View;
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths;
use crate::base::paths::{fold, is_within, parent};
use crate::base::pattern::Pattern;
use crate::protect::Survey;
use crate::protect::survey::Found;

pub struct Outline {
    /// The profile's, and wherever links and git's config lead. The last match decides.
    pub patterns: Vec<Pattern>,
    /// Names on the way to something protected.
    pub pinned: Vec<Pattern>,
    pub git_dirs: Vec<PathBuf>,
    /// What is protected and there now, in order. A folder comes with all that it holds.
    pub present: Vec<(PathBuf, Kind)>,
    /// The host's Unix sockets among the user's files.
    pub sockets: Vec<PathBuf>,
    /// Links by which a secret was found.
    pub secret_links: Vec<PathBuf>,
    /// The folders that must stay in place: the grants, those that hold something guarded, and a
    /// folder such as `.vscode` in one of these.
    pub held: BTreeSet<PathBuf>,
    /// False if the user's git config makes a folder in every work tree the home of its hooks.
    pub takes_new_repositories: bool,
    pub(super) found: Arc<Found>,
}

impl Outline {
    pub fn new(files: &Files, survey: &Survey) -> Self {
        let (found, places) = (&survey.found, &survey.found.places);
        let checker =
            Checker::new(Arc::new(files.clone()), found.clone(), survey.masks.clone(), None);
        let (mut present, mut sockets) = (Vec::new(), Vec::new());
        for item in found.folders.iter().flat_map(fs::read_dir).flatten().flatten() {
            sockets
                .extend(item.file_type().is_ok_and(|kind| kind.is_socket()).then(|| item.path()));
            let is_folder = item.file_type().is_ok_and(|kind| kind.is_dir());
            let (path, kind) = (item.path(), if is_folder { Kind::Folder } else { Kind::File });
            let is_dotenv = !is_folder && checker.is_users_dotenv(&path);
            if is_dotenv || !checker.classify(&path, kind, View::default()).is_open() {
                present.push((path, kind));
            }
        }
        present.sort_by(|one, other| one.0.cmp(&other.0));
        let folders = found.repositories.iter().flat_map(|git| [&git.git_dir, &git.common]);
        let mut git_dirs: Vec<PathBuf> = folders.cloned().collect();
        git_dirs.sort();
        git_dirs.dedup();
        let pinned = places.pinned.iter().filter(|path| places.exact.covering(path).is_none());
        let secret_links = Vec::from_iter(survey.masks.links.iter().map(Path::to_owned));
        let guarded = present.iter().map(|(path, _)| path).chain(&sockets).chain(&secret_links);
        let guarded =
            guarded.chain([&files.state]).map(PathBuf::as_path).chain(survey.masks.paths());
        let is_granted = |path: &&Path| is_within(path, &files.write);
        let above = guarded.flat_map(|path| path.ancestors().skip(1).take_while(is_granted));
        let mut held: BTreeSet<PathBuf> = above.map(Path::to_owned).collect();
        held.extend(files.write.iter().filter(|grant| grant.is_dir()).cloned());
        let leads = |it: &&PathBuf| held.contains(parent(it)) && checker.leads_to_protected(it);
        held.extend(Vec::from_iter(found.folders.iter().filter(leads).cloned()));
        let hook_folders = &found.user_settings.hook_folders;
        Self {
            patterns: places
                .exact
                .iter()
                .map(Pattern::exactly)
                .chain(places.patterns.iter().cloned())
                .collect(),
            pinned: pinned.map(Pattern::exactly).collect(),
            git_dirs,
            present,
            sockets,
            secret_links,
            held,
            takes_new_repositories: hook_folders.iter().all(|folder| folder.is_absolute()),
            found: Arc::clone(found),
        }
    }

    /// Whether a rule may name this path, or a folder above it.
    pub fn may_cover(&self, path: &Path) -> bool {
        let folded = fold(path);
        let names = paths::names(&folded);
        names.contains(&&b"hooks"[..]) || self.patterns.iter().any(|pattern| pattern.covers(&names))
    }
}
