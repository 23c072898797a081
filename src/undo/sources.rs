//! Which restored files must not get their old time back. `make`, Cargo and their kin rebuild only
//! what is older than its sources, so they would keep what was built from the undone code.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::dependencies::{is_bytecode_cache, is_in_dependency_folder};
use super::difference::is_in_git;
use super::ignore::{MAX_TEXT_BYTES, first_ignored};
use super::plan::{Plan, Step, Treatment};
use super::store::{self, Store, UndoOf};
use crate::base::paths::{parent, read_regular};
use crate::journal::node::Time;
use crate::journal::tree::{self, Closed, Folder};
use crate::protect::git::layout::Repository;

/// Of the tools that go by times, in lower case. These often build outside the project.
const BUILD_FILES_OF_ANY_FOLDER: [&str; 4] =
    ["cargo.toml", "cmakelists.txt", "meson.build", ".xcodeproj"];
#[rustfmt::skip]
const BUILD_FILES: [&str; 18] = [
    "makefile", "gnumakefile", "makefile.am", "build.ninja", "build.gn", "setup.py", "pyproject.toml",
    "conf.py", "snakefile", "rakefile", "mix.exs", "rebar.config", "pom.xml", "build.xml",
    "tsconfig.json", "package.swift", ".csproj", ".fsproj",
];
const OUTPUT_FOLDERS: [&str; 6] = ["build", "_build", "dist", "out", "obj", "target"];
/// As much as git reads to tell text from binary content.
const TEXT_SAMPLE: u64 = 8000;

/// The present time for each source whose edit the plan takes back, if something built from it may
/// stay. They keep their order, since one may be generated from another.
pub fn new_times<'a>(plan: &Plan<'a>) -> HashMap<&'a Path, Time> {
    let mut projects = Projects { plan, may_be_built: HashMap::new(), has_newer_file: None };
    let mut edited = Vec::new();
    for (&path, step) in plan.steps.iter().filter(|(_, step)| step.verdict == Treatment::Restore) {
        if let Some(old) = step.difference.old().filter(|_| has_other_content(plan, step))
            && projects.may_have_built(path)
            && is_source(plan, path, step)
        {
            edited.push((old.modified, path));
        }
    }
    edited.sort_unstable();
    let now = SystemTime::now();
    let same_times = edited.chunk_by(|one, other| one.0 == other.0).zip(0..);
    let ranked =
        same_times.flat_map(|(same, rank)| same.iter().map(move |(_, path)| (*path, rank)));
    ranked.map(|(path, rank)| (path, (now + Duration::from_nanos(rank)).into())).collect()
}

/// The times that undos since this run have given, each with the one that it stands for.
pub fn given_since(run: &Store) -> HashMap<(OsString, Time), Time> {
    let later = UndoOf::all(&run.state).into_iter().filter(|it| it.undo > run.header.id);
    let folders = later.map(|it| store::root(&run.state).join(it.undo.as_str()));
    folders.flat_map(|folder| store::history_in(&folder)).flat_map(|it| it.retimed).collect()
}

fn has_other_content(plan: &Plan, step: &Step) -> bool {
    let Some((before, now)) = step.difference.before.zip(step.now.as_ref()) else { return false };
    let is_replaced = plan.differences.kept(before).is_some() || step.source.is_some();
    before.node.is_file() && now.is_file() && is_replaced
}

/// Output keeps its old time, as it may have been out of date already.
fn is_source(plan: &Plan, path: &Path, step: &Step) -> bool {
    let store = plan.differences.store;
    let name = store.header.scope.shorten(path);
    let is_in_output = || name.iter().any(|it| OUTPUT_FOLDERS.iter().any(|output| it == *output));
    let sample = || -> io::Result<_> {
        let mut old = match step.difference.before.and_then(|old| plan.differences.kept(old)) {
            Some(kept) => store.contents.read(kept)?,
            None => tree::file(step.source.unwrap_or(path))?.take(u64::MAX),
        };
        old.set_limit(old.limit().min(TEXT_SAMPLE));
        super::content::read_all(old)
    };
    let is_tools = is_in_git(path) || is_in_dependency_folder(name);
    let is_output = || is_ignored(path).unwrap_or_else(is_in_output);
    !(is_tools || is_output()) && sample().is_ok_and(|sample| !sample.contains(&0))
}

struct Projects<'a> {
    plan: &'a Plan<'a>,
    may_be_built: HashMap<PathBuf, bool>,
    has_newer_file: Option<bool>,
}

impl Projects<'_> {
    fn may_have_built(&mut self, file: &Path) -> bool {
        parent(file).ancestors().any(|folder| {
            let known = self.may_be_built.get(folder).copied();
            known.unwrap_or_else(|| {
                let answer = self.judge(folder);
                self.may_be_built.insert(folder.to_owned(), answer);
                answer
            })
        })
    }

    fn judge(&mut self, folder: &Path) -> bool {
        let names = Folder::find(folder).ok().flatten().and_then(|it| it.names().ok());
        let names = names.iter().flatten().map(|name| name.to_string_lossy().to_lowercase());
        let names = Vec::from_iter(names);
        let holds = |file: &&str| {
            names.iter().any(|name| name == file || file.starts_with('.') && name.ends_with(file))
        };
        BUILD_FILES_OF_ANY_FOLDER.iter().any(holds)
            || BUILD_FILES.iter().any(holds)
                && *self.has_newer_file.get_or_insert_with(|| has_newer_file(self.plan))
    }
}

/// Whether a file that was written since the run began will stay in the workspace.
fn has_newer_file(plan: &Plan) -> bool {
    let (store, mut is_found) = (plan.differences.store, false);
    let goes_back =
        |path: &Path| plan.steps.get(path).is_some_and(|it| it.verdict == Treatment::Restore);
    let (scope, began) = (&store.header.scope, store.began());
    // What cannot be searched is taken for output.
    let searched = tree::walk(scope.workspace(), Closed::Skip, |folder, name, path| {
        if is_found
            || name == ".git"
            || is_bytecode_cache(path)
            || is_in_dependency_folder(scope.shorten(path))
        {
            return Ok(false);
        }
        let Some(node) = folder.glance(name)? else { return Ok(false) };
        is_found = node.is_file() && node.modified >= began && !goes_back(path);
        Ok(node.is_folder())
    });
    is_found || searched.is_err()
}

/// `None` outside a repository.
fn is_ignored(path: &Path) -> Option<bool> {
    let (top, repository) =
        parent(path).ancestors().find_map(|top| Some((top, Repository::at_top(top)?)))?;
    let read = |file: &Path| Ok(read_regular(file, MAX_TEXT_BYTES as u64).ok());
    first_ignored(top, &repository.common, path, false, read).ok().map(|it| it.is_some())
}
