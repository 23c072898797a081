//! Which restored files must not get their old time back. `make`, Cargo and their kin rebuild only
//! what is older than its sources, so they would keep what was built from the undone code.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::dependencies::is_in_dependency_folder;
use super::difference::is_in_git;
use super::ignore::{MAX_TEXT_BYTES, first_ignored};
use super::plan::{Plan, Step};
use crate::base::paths::{parent, read_regular};
use crate::journal::tree::Folder;
use crate::protect::git::layout::Repository;

/// Of the tools that go by times, in lower case.
#[rustfmt::skip]
const BUILD_FILES: [&str; 22] = [
    "makefile", "gnumakefile", "makefile.am", "build.ninja", "cmakelists.txt", "meson.build", "build.gn",
    "cargo.toml", "setup.py", "pyproject.toml", "conf.py", "snakefile", "rakefile", "mix.exs",
    "rebar.config", "pom.xml", "build.xml", "tsconfig.json", "package.swift", ".csproj", ".fsproj",
    ".xcodeproj",
];
const OUTPUT_FOLDERS: [&str; 6] = ["build", "_build", "dist", "out", "obj", "target"];
/// As much as git reads to tell text from binary content.
const TEXT_SAMPLE: u64 = 8000;

#[derive(Default)]
pub struct Sources {
    has_build_file: HashMap<PathBuf, bool>,
}

impl Sources {
    /// Whether this step takes back an edit of a source file. Output keeps its old time, as it may
    /// have been out of date already.
    pub fn was_edited(&mut self, plan: &Plan, path: &Path, step: &Step) -> bool {
        let store = plan.differences.store;
        let (scope, kept) = (&store.header.scope, step.difference.before);
        let Some(kept) = kept.and_then(|old| plan.differences.kept(old)) else { return false };
        let (name, mut sample) = (scope.shorten(path), Vec::new());
        let is_output =
            |name: &Path| name.iter().any(|it| OUTPUT_FOLDERS.iter().any(|out| it == *out));
        step.now.as_ref().is_some_and(|now| now.is_file())
            && !(is_in_git(path) || is_in_dependency_folder(name))
            && parent(path).ancestors().any(|up| self.has_build_file(up))
            && !is_ignored(path).unwrap_or_else(|| is_output(name))
            && store
                .contents
                .read(kept)
                .and_then(|it| it.take(TEXT_SAMPLE).read_to_end(&mut sample))
                .is_ok()
            && !sample.contains(&0)
    }

    fn has_build_file(&mut self, folder: &Path) -> bool {
        *self.has_build_file.entry(folder.to_owned()).or_insert_with(|| {
            let names = Folder::find(folder).ok().flatten().and_then(|it| it.names().ok());
            names.into_iter().flatten().any(|name| {
                let name = name.to_string_lossy().to_lowercase();
                let matches = |it: &&str| name == *it || it.starts_with('.') && name.ends_with(it);
                BUILD_FILES.iter().any(matches)
            })
        })
    }
}

/// `None` outside a repository.
fn is_ignored(path: &Path) -> Option<bool> {
    let (top, repository) =
        parent(path).ancestors().find_map(|top| Some((top, Repository::at_top(top)?)))?;
    let read = |file: &Path| Ok(read_regular(file, MAX_TEXT_BYTES as u64).ok());
    first_ignored(top, &repository.common, path, false, read).ok().map(|it| it.is_some())
}
