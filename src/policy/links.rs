//! Resolving the user's paths when an agent may have left links behind.

use std::path::{Path, PathBuf};

use super::PolicyError;
use crate::base::paths::Trail;
use crate::base::state::State;
use crate::sys::files::{LOCATE, open_without_links};

#[derive(Clone)]
pub struct LinkGuard<'a> {
    state: &'a State,
    /// Where an agent writes in this run. Earlier workspaces are looked up in the state folder.
    writable: Vec<PathBuf>,
}

impl<'a> LinkGuard<'a> {
    pub fn new(state: &'a State, writable: Vec<PathBuf>) -> Self {
        Self { state, writable }
    }

    /// The home folder and those above it are full of the user's own links, and stay trusted.
    pub fn distrust(&mut self, folder: &Path, home: &Path) {
        if !home.starts_with(folder) {
            self.writable.push(folder.to_owned());
        }
    }

    /// The absolute path with every link resolved; its end need not exist. A link in a workspace
    /// must lead to a place in that workspace.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, PolicyError> {
        let unusable = |source| PolicyError::Path { path: path.to_owned(), source };
        let absolute = std::path::absolute(path).map_err(unusable)?;
        if open_without_links(&absolute, LOCATE).is_ok()
            && !absolute.iter().any(|name| name == "..")
        {
            return Ok(absolute.components().collect());
        }
        let Trail { end: real, links: followed, is_loop, .. } = Trail::of(&absolute);
        if is_loop {
            return Err(unusable(nix::Error::ELOOP.into()));
        }
        for link in followed {
            if self.workspace_of(&link).is_some_and(|workspace| !real.starts_with(workspace)) {
                return Err(PolicyError::LinkLeadsOut { link, target: real });
            }
        }
        Ok(real)
    }

    /// Whether the last name of `path` is a link that an agent may have made.
    pub fn is_left_link(&self, path: &Path) -> bool {
        let path: PathBuf = path.components().collect();
        path.is_symlink() && self.place_of(&path).is_ok_and(|at| self.workspace_of(&at).is_some())
    }

    /// As [`Self::resolve`], but a link in the last name is not followed.
    pub fn place_of(&self, path: &Path) -> Result<PathBuf, PolicyError> {
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) => Ok(self.resolve(&Path::new(".").join(folder))?.join(name)),
            None => self.resolve(path),
        }
    }

    /// The outermost folder above `link` in which an agent writes or has written.
    fn workspace_of<'p>(&self, link: &'p Path) -> Option<&'p Path> {
        let is_workspace = |folder: &&Path| {
            self.writable.iter().any(|writable| writable == folder)
                || self.state.workspace_path(folder).exists()
        };
        link.ancestors().skip(1).filter(is_workspace).last()
    }
}
