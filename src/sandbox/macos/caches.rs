//! Package caches. A workspace gets a clone of each of the host's that its kind of project uses,
//! which takes no space, and a new clone when the host has fetched more.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::files::Files;
use crate::base::state::make_private_folder;
use crate::protect::secrets::Masks;
use crate::sandbox::private::{cache_name, clear, subfolders};
use crate::sys::files::clone_into;

/// A clone costs time for each file in it. So a cache with one of these names in its path is
/// cloned only for a workspace that holds one of the files, at its top or one folder down.
const USERS: [(&[&str], &[&str]); 9] = [
    (&[".cargo", "sccache", "Mozilla.sccache"], &["Cargo.toml", "CMakeLists.txt"]),
    (
        &[
            ".npm",
            "node",
            "node-gyp",
            "pnpm",
            "Yarn",
            ".yarn",
            ".bun",
            "deno",
            "puppeteer",
            "Cypress",
        ],
        &["package.json", "deno.json"],
    ),
    (
        &["pip", "uv", "pypoetry", "virtualenvs", "pdm", "pipx"],
        &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"],
    ),
    (&["go", "go-build"], &["go.mod"]),
    (
        &[".m2", ".gradle", ".ivy2", ".sbt", "Coursier"],
        &["pom.xml", "build.gradle", "build.gradle.kts", "build.sbt"],
    ),
    (&[".gem", "gem", ".rvm", ".bundle"], &["Gemfile"]),
    (&["composer", ".composer"], &["composer.json"]),
    (&["ccache", ".ccache", ".conan2", "vcpkg"], &["CMakeLists.txt", "Makefile", "meson.build"]),
    (&["bazel", "bazelisk"], &["MODULE.bazel", "WORKSPACE"]),
];
/// Package managers touch a folder this far down whenever they fetch.
const TELLING_DEPTH: usize = 2;

#[derive(Debug)]
pub struct Cache {
    /// `None` if the private one starts empty.
    pub source: Option<PathBuf>,
    /// Named after the host's cache and the time of its last change.
    pub private: PathBuf,
}

impl Cache {
    pub fn new(host: &Path, files: &Files, masks: &Masks, store: &Path) -> Self {
        let is_safe = host.is_dir() && !masks.paths().any(|path| path.starts_with(host));
        let source = (is_safe && is_used(host, files)).then(|| host.to_owned());
        let age = source.as_ref().map_or(0, |host| last_change(host, TELLING_DEPTH));
        Self { source, private: store.join(format!("{}-{age}", cache_name(host))) }
    }

    /// The command may have left anything in an existing one, so that is never entered.
    fn make(&self, store: &File) -> io::Result<()> {
        if let Some((source, name)) = self.source.as_ref().zip(self.private.file_name())
            && !self.private.exists()
        {
            // Across volumes there are no clones, and the cache starts empty.
            let _ = File::open(source)
                .and_then(|source| clone_into(source.as_fd(), store.as_fd(), name));
        }
        make_private_folder(&self.private)
    }
}

/// Makes the caches. Hold the result for the run: it keeps others from clearing them away.
pub fn prepare(caches: &[Cache], folder: &Path) -> io::Result<File> {
    let store = File::open(folder)?;
    if store.try_lock().is_ok() {
        let kind = |path: &Path| Some(path.file_name()?.to_str()?.split_once('-')?.0.to_owned());
        for old in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
            if caches.iter().any(|cache| kind(&cache.private) == kind(&old) && cache.private != old)
            {
                clear(&old);
            }
        }
    }
    store.lock_shared()?;
    caches.iter().try_for_each(|cache| cache.make(&store))?;
    Ok(store)
}

fn is_used(cache: &Path, files: &Files) -> bool {
    let own_part = cache.strip_prefix(&files.home).unwrap_or(cache);
    let is_of = |names: &[&str]| own_part.iter().any(|part| names.iter().any(|name| part == *name));
    USERS.iter().find(|(names, _)| is_of(names)).is_none_or(|(_, manifests)| {
        let mut folders = [files.workspace.clone()].into_iter().chain(subfolders(&files.workspace));
        folders.any(|folder| manifests.iter().any(|name| folder.join(name).exists()))
    })
}

fn last_change(folder: &Path, depth: usize) -> i64 {
    let own = folder.metadata().map_or(0, |found| found.mtime());
    let below = (depth > 0).then(|| subfolders(folder)).into_iter().flatten();
    below.map(|inner| last_change(&inner, depth - 1)).fold(own, i64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outdated_clone_goes_only_when_no_run_uses_the_store() {
        let store = tempfile::tempdir().unwrap();
        let cache = |name| [Cache { source: None, private: store.path().join(name) }];
        let names = || fs::read_dir(store.path()).unwrap().count();
        let first = prepare(&cache("npm-1"), store.path()).unwrap();
        let second = prepare(&cache("npm-2"), store.path()).unwrap();
        let third = prepare(&cache("pip-1"), store.path()).unwrap();
        assert_eq!(names(), 3);
        // Another test's child may hold a copy of a descriptor for a moment.
        [first, second, third].iter().for_each(|lock| lock.unlock().unwrap());
        prepare(&cache("npm-2"), store.path()).unwrap();
        assert_eq!((names(), store.path().join("npm-1").exists()), (2, false));
    }
}
