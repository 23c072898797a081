//! The protected names as plain data, for a sandbox that takes rules and asks no keeper.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checker::Checker;
use super::classify::View;
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths;
use crate::base::paths::fold;
use crate::base::pattern::Pattern;
use crate::protect::Survey;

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
            secret_links: survey.masks.links.iter().map(Path::to_owned).collect(),
        }
    }

    /// The protected files that were not there when this outline was made, and the lists of
    /// unfinished rebases, which can hold commands. A path rule misses what comes in with a folder.
    pub fn newcomers(&self, files: &Files) -> Vec<PathBuf> {
        let Ok(now) = Survey::take(files).map(|survey| Self::new(files, &survey)) else {
            // A folder that cannot be searched could hold anything.
            return vec![files.workspace.clone()];
        };
        let is_new =
            |path: &PathBuf| self.present.binary_search_by(|(old, _)| old.cmp(path)).is_err();
        let rebases = now.git_dirs.iter().map(|folder| folder.join("rebase-merge/git-rebase-todo"));
        let files = now
            .present
            .iter()
            .filter(|(_, kind)| *kind != Kind::Folder)
            .map(|(path, _)| path.clone());
        files.filter(is_new).chain(rebases.filter(|list| list.exists())).collect()
    }

    /// Whether a rule may name this path, or a folder above it.
    pub fn may_cover(&self, path: &Path) -> bool {
        let folded = fold(path);
        let names = paths::names(&folded);
        names.contains(&&b"hooks"[..]) || self.patterns.iter().any(|pattern| pattern.covers(&names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_comes_in_with_a_folder_is_listed_and_what_was_there_is_not() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let workspace = top.join("project");
        let write = |name: &str| {
            let path = workspace.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, if name.ends_with("HEAD") { "ref: refs/heads/a\n" } else { "" })
                .unwrap()
        };
        let files = Files {
            write: vec![workspace.clone()],
            protect: [".envrc", ".vscode/tasks.json", ".husky"].map(Into::into).into(),
            home: top.join("home"),
            state: top.join("state"),
            workspace: workspace.clone(),
            ..Files::default()
        };
        write(".envrc");
        let outline = Outline::new(&files, &Survey::take(&files).unwrap());
        ["a/notes", "b/.git/HEAD", "b/.git/objects/a", "b/.git/refs/a"].into_iter().for_each(write);
        ["target/.git/HEAD", "target/.git/objects/a", "target/.git/refs/a"]
            .into_iter()
            .for_each(write);
        #[rustfmt::skip]
        let brought = [
            "a/.env", "a/.envrc", "a/.husky/pre-commit", "a/.vscode/tasks.json", "b/.git/config",
            "b/.git/hooks/pre-commit", "b/.git/rebase-merge/git-rebase-todo", "target/.git/config",
        ];
        brought.into_iter().for_each(write);
        let mut listed = outline.newcomers(&files);
        listed.sort();
        assert_eq!(listed, brought.map(|name| workspace.join(name)));
    }
}
