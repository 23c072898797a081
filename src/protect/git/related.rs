//! What git needs from outside the workspace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::{Repository, read_pointer};
use super::settings::Settings;
use crate::base::paths::{Trail, from_bytes, parent};

/// Existing paths, free of links. They belong in [`crate::base::files::Files`], since they may hold
/// secret files.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Related {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// How git's config spells those of `read` that it reaches through a link.
    pub aliases: Vec<(PathBuf, PathBuf)>,
    pub conditions_on_home: Vec<PathBuf>,
}

pub fn related_grants(workspace: &Path, home: &Path) -> Related {
    let mut related = Related::default();
    if let Some(Repository { common, top: Some(top), .. }) = enclosing(workspace, home) {
        // Without the rest of the work tree, `git commit -a` would record it as deleted.
        related.read.extend((top != workspace).then_some(top));
        related.write.extend((!common.starts_with(workspace)).then_some(common));
    }
    // The user's name and address are often in an included file.
    let user = Settings::of_user(home);
    let named = [&user.includes, &user.hook_folders, &user.others].into_iter().flatten();
    for file in named.chain(&user.excludes_file) {
        let trail = Trail::of(file);
        let writable = |path: &PathBuf| {
            path.starts_with(workspace) || related.write.iter().any(|grant| path.starts_with(grant))
        };
        // `core.hooksPath = /dev/null` turns hooks off.
        let is_usable = trail.end.is_file() || trail.end.is_dir() && !home.starts_with(&trail.end);
        if file.is_absolute() && !trail.steps.iter().any(writable) && is_usable {
            if *file != trail.end && !file.iter().any(|name| name == "..") {
                related.aliases.push((file.clone(), trail.end.clone()));
            }
            related.read.push(trail.end);
        }
    }
    Related { conditions_on_home: user.conditions_on_home, ..related }
}

/// A repository of dotfiles in the home folder does not count: it would expose all of that folder.
fn enclosing(workspace: &Path, home: &Path) -> Option<Repository> {
    let mut folders = workspace.ancestors().take_while(|folder| !home.starts_with(folder));
    let (top, dot_git) =
        folders.find_map(|top| Some((top, fs::symlink_metadata(top.join(".git")).ok()?)))?;
    if top == workspace && dot_git.is_dir() {
        return None;
    }
    let repository = Repository::at_top(top)?;
    // Anyone can leave a `.git` in a shared folder such as /tmp.
    let owners = [nix::unistd::geteuid().as_raw(), fs::metadata(workspace).ok()?.uid()];
    let sound = owners.contains(&dot_git.uid())
        && !home.starts_with(&repository.common)
        && repository.git_dir.join("HEAD").is_file()
        && repository.common.join("objects").is_dir()
        && claims(&repository, top);
    sound.then_some(repository)
}

/// An earlier run may have written the pointer, so the other end must point back.
fn claims(repository: &Repository, top: &Path) -> bool {
    let Repository { git_dir, common, .. } = repository;
    let leads_to = |path: &Path, end: &Path| Trail::follow(git_dir, path).end == end;
    if git_dir != common {
        let back = read_pointer(&git_dir.join("gitdir"), "");
        parent(git_dir) == common.join("worktrees")
            && back.is_some_and(|back| back.ends_with(".git") && leads_to(parent(&back), top))
    } else {
        let work_tree = || repository.setting("core", "worktree");
        *git_dir == top.join(".git")
            || work_tree().is_some_and(|setting| leads_to(from_bytes(setting.text()), top))
    }
}
