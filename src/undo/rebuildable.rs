//! Build output: folders that a tool can make again, whose old content is therefore not kept.
//!
//! The proof is read from the workspace as it was at the start, so nothing that the run writes
//! can make a folder qualify.

use std::io;
use std::path::Path;

use bstr::ByteSlice;

use super::dependencies::{holds_installed_code, is_in_dependency_folder};
use super::ignore::{self, MAX_TEXT_BYTES, relative};
use super::index;
use super::markers;
use super::start::Start;
use super::store::Store;
use crate::journal::build_output::CACHE_TAG;
use crate::protect::git::index::MAX_BYTES as MAX_INDEX_BYTES;

const CACHE_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";
/// How many of a folder's names are looked at for an environment, such as `.tox/py313`.
const MAX_NAMES: usize = 256;

/// Whether the folder holds only build output, and so needs no journal. Any doubt is a no.
pub fn is_proven(store: &Store, folder: &Path) -> bool {
    let proof = Proof(Start(store));
    !proof.holds_dependencies(folder)
        && proof.has_marker(folder).unwrap_or(false)
        && proof.git_disowns(folder).unwrap_or(false)
}

struct Proof<'a>(Start<'a>);

impl Proof<'_> {
    /// uv and tox mark their environments as caches, and the host runs what is in them.
    fn holds_dependencies(&self, folder: &Path) -> bool {
        let inner = std::fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NAMES);
        let mut inner = inner.filter(|name| name.file_type().is_ok_and(|kind| kind.is_dir()));
        let is_in_environment = |up: &Path| up != folder && holds_installed_code(up);
        let scope = &self.0.0.header.scope;
        holds_installed_code(folder)
            || is_in_dependency_folder(scope.shorten(folder))
            || folder.ancestors().take_while(|up| *up != scope.workspace()).any(is_in_environment)
            || inner.any(|name| holds_installed_code(&name.path()))
    }

    fn has_marker(&self, folder: &Path) -> io::Result<bool> {
        let path = folder.join(CACHE_TAG);
        let Some(node) = self.0.node(&path)? else { return Ok(false) };
        Ok(self.read(&path)?.is_some_and(|tag| tag.starts_with(CACHE_SIGNATURE))
            && !markers::is_planted(self.0.0, &path, &node)?)
    }

    /// Git ignores the folder and tracks nothing in it.
    fn git_disowns(&self, folder: &Path) -> io::Result<bool> {
        for top in folder.ancestors() {
            let mut git = top.join(".git");
            let Some(node) = self.0.node(&git)? else { continue };
            // A repository of its own may hold work that exists nowhere else.
            if top == folder {
                return Ok(false);
            }
            if node.is_file() {
                let pointer = self.read(&git)?.unwrap_or_default();
                git = top.join(pointer.trim_start_with(|c| c != ' ').trim().to_os_str_lossy());
                git = git.canonicalize()?;
            }
            return Ok(self.is_ignored(top, &git, folder)? && !self.is_tracked(top, &git, folder)?);
        }
        Ok(false)
    }

    fn is_ignored(&self, top: &Path, git: &Path, folder: &Path) -> io::Result<bool> {
        // pytest, mypy and ruff put this in their folders.
        let own = self.read(&folder.join(".gitignore"))?.unwrap_or_default();
        if own.lines().filter(|line| !line.is_empty() && line[0] != b'#').eq([b"*"]) {
            return Ok(true);
        }
        Ok(ignore::first_ignored(top, git, folder, true, |path| self.read(path))?.is_some())
    }

    fn is_tracked(&self, top: &Path, git: &Path, folder: &Path) -> io::Result<bool> {
        let path = git.join("index");
        let Some(bytes) = self.0.read(&path, MAX_INDEX_BYTES)? else {
            return Ok(self.0.node(&path)?.is_some());
        };
        let index = index::parse(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        let prefix = [relative(top, folder), b"/"].concat();
        Ok(index.entries().iter().any(|entry| entry.path(&index).starts_with(&prefix)))
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.0.read(path, MAX_TEXT_BYTES as u64)
    }
}
