//! What a run did in dependency folders. They hold code that the host runs unasked, and git shows
//! none of it.
//!
//! A package that came or went whole is named, and no more. Any other change to code is a finding.

pub mod bytecode;
mod commands;
mod ignored;
mod node;
mod python;
mod vendor;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::{read_all, same_bytes};
use super::difference::Differences;
use super::outcome::Outcome;
use super::start::Start;
use super::store;
use crate::base::paths::{DEPENDENCY_FOLDERS, names};
use crate::base::state::State;
use crate::base::text::printable;
use crate::journal::log::Foreign;
use crate::journal::node::Node;
use crate::journal::tree;
use crate::journal::tree::{Closed, Folder};

/// Above any real manifest, file list or module.
const MAX_READ: u64 = 32 << 20;
/// A package with more findings than this is one finding.
const MAX_PER_PACKAGE: usize = 5;
/// How many packages one line names, of each sort.
const MAX_NAMED: usize = 8;

const EDITED: &str = "changed inside an installed package";
const STRAY: &str = "no new package accounts for it";
const STRAY_ENTRY_POINT: &str = "an entry point that no new package accounts for";
const REDIRECTED: &str = "an entry point that now runs something else";
const SHADOWS_COMMAND: &str = "it shadows a system command";
const SHADOWS_MODULE: &str = "it shadows a module that was there";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    pub findings: Vec<Finding>,
    pub dependencies: Vec<Dependencies>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub path: String,
    pub reason: String,
}

/// The packages that came and went in one dependency folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dependencies {
    pub folder: String,
    /// The run made the folder.
    pub new: bool,
    pub added: BTreeSet<String>,
    pub replaced: BTreeSet<String>,
    pub removed: BTreeSet<String>,
    /// The paths that this speaks for, with all below them.
    pub covers: BTreeSet<String>,
}

/// What became of a package.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Added,
    Replaced,
    Removed,
    /// Whatever differs in it is an edit.
    Stayed,
}

impl Review {
    pub(super) fn of(differences: &Differences) -> Self {
        let (findings, folders) = Default::default();
        let mut reviewer = Reviewer { differences, findings, folders };
        let scope = &differences.store.header.scope;
        let (mut modules, mut rest) = (Vec::new(), Vec::new());
        let is_hosts = |path| differences.store.history.foreign(path) == Some(Foreign::Added);
        for &path in differences.all.keys().filter(|it| !scope.is_tool_state(it) && !is_hosts(it)) {
            let is_node = scope.shorten(path).iter().any(|name| name == node::MODULES);
            if is_node { &mut modules } else { &mut rest }.push(path);
        }
        node::review(&mut reviewer, &modules);
        python::review(&mut reviewer, &rest);
        vendor::review(&mut reviewer, &rest);
        ignored::review(&mut reviewer, &rest);
        reviewer.finish()
    }

    /// Empty for a run with no journal.
    pub fn of_run(state: &State, run: &str) -> Self {
        Outcome::in_folder(state, &store::root(state).join(run)).unwrap_or_default().review
    }

    pub fn reason_for(&self, path: &str) -> Option<&str> {
        self.findings.iter().find(|finding| finding.path == path).map(|finding| &*finding.reason)
    }

    /// For the closing summary. `None` if no package came or went.
    pub fn line(&self) -> Option<String> {
        let told = self
            .dependencies
            .iter()
            .filter_map(|one| Some(format!("{}/ ({})", printable(&one.folder), one.describe()?)));
        let told: Vec<_> = told.collect();
        (!told.is_empty()).then(|| format!("packages in {}", listed(&told, 3)))
    }
}

impl Dependencies {
    pub fn describe(&self) -> Option<String> {
        let sorts =
            [("replaced", &self.replaced), ("added", &self.added), ("removed", &self.removed)];
        let sorts =
            sorts.into_iter().filter(|(_, names)| !names.is_empty()).map(|(verb, names)| {
                format!(
                    "{verb} {}",
                    listed(&Vec::from_iter(names.iter().map(printable)), MAX_NAMED)
                )
            });
        let parts: Vec<_> = self.new.then(|| "new".to_owned()).into_iter().chain(sorts).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    pub fn speaks_for(&self, path: &str) -> bool {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.into_iter().any(|end| self.covers.contains(&path[..end]))
    }
}

pub fn listed(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// By name alone, for what only orders work.
pub fn is_in_dependency_folder(path: &Path) -> bool {
    let is_one = |name: &&[u8]| DEPENDENCY_FOLDERS.iter().any(|folder| folder.as_bytes() == *name);
    names(path).iter().any(is_one)
}

/// What Python writes beside its sources by itself.
pub fn is_bytecode_cache(path: &Path) -> bool {
    path.ancestors().take(2).any(|up| up.ends_with(bytecode::CACHE))
}

/// Whether code that the host runs unasked is kept in this very folder.
pub fn holds_installed_code(folder: &Path) -> bool {
    folder.ends_with(node::MODULES)
        || folder.ends_with(bytecode::CACHE)
        || python::MARKERS.iter().any(|name| folder.join(name).symlink_metadata().is_ok())
}

struct Reviewer<'a> {
    differences: &'a Differences<'a>,
    /// By package, then by path.
    findings: BTreeMap<PathBuf, BTreeMap<PathBuf, &'static str>>,
    folders: BTreeMap<PathBuf, Dependencies>,
}

impl Reviewer<'_> {
    fn flag(&mut self, path: &Path, reason: &'static str) {
        self.flag_in(path, path, reason);
    }

    fn flag_in(&mut self, package: &Path, path: &Path, reason: &'static str) {
        self.findings.entry(package.into()).or_default().insert(path.into(), reason);
    }

    fn folder(&mut self, folder: &Path) -> &mut Dependencies {
        let new = !self.folders.contains_key(folder) && self.old(folder).is_none();
        self.folders.entry(folder.into()).or_insert_with(|| Dependencies { new, ..<_>::default() })
    }

    /// Lets the folder's one line in `diff` stand for `path`.
    fn cover(&mut self, folder: &Path, path: &Path) {
        let shown = self.differences.store.header.scope.show(path);
        self.folder(folder).covers.insert(shown);
    }

    fn tell(&mut self, folder: &Path, package: &str, fate: Fate) {
        let folder = self.folder(folder);
        match fate {
            Fate::Added => folder.added.insert(package.into()),
            Fate::Replaced => folder.replaced.insert(package.into()),
            Fate::Removed => folder.removed.insert(package.into()),
            Fate::Stayed => false,
        };
    }

    fn old(&self, path: &Path) -> Option<Node> {
        Start(self.differences.store).node(path).ok()?
    }

    fn left(&self, path: &Path) -> Option<Node> {
        if self.is_recorded(path) {
            return Some(self.differences.store.history.after(path)?.node.clone());
        }
        let (folder, name) = Folder::holding(path).ok()??;
        folder.glance(name).ok()?
    }

    fn is_recorded(&self, path: &Path) -> bool {
        self.differences.store.history.knows(path)
    }

    fn read_old(&self, path: &Path) -> Option<Vec<u8>> {
        Start(self.differences.store).read(path, MAX_READ).ok()?
    }

    fn read_left(&self, path: &Path) -> Option<Vec<u8>> {
        read_all(tree::file(path).ok()?.take(MAX_READ)).ok()
    }

    /// Other bytes, another target, or none at one end. Folders, modes and times do not count.
    fn has_other_content(&self, path: &Path) -> bool {
        let Some(difference) = self.differences.all.get(path) else { return false };
        let before = difference.before.filter(|before| !before.node.is_folder());
        let (before, new) = match (before, difference.left().filter(|new| !new.is_folder())) {
            (Some(before), Some(new)) => (before, new),
            (before, new) => return before.is_some() || new.is_some(),
        };
        let (old, contents) = (&before.node, &self.differences.store.contents);
        let is_equal = |kept| same_bytes(contents.read(kept)?, tree::file(path)?);
        let has_its_bytes = || {
            let kept = self.differences.kept(before);
            kept.map_or(old.inode == new.inode, |kept| is_equal(kept).unwrap_or(false))
        };
        (old.kind(), old.size, &old.target) != (new.kind(), new.size, &new.target)
            || (old.is_file() && !has_its_bytes())
    }

    /// Whether the run wrote every file that is in the package now, as an installer does.
    fn is_rewritten(&self, package: &Path) -> bool {
        let mut is_whole = true;
        let walked = tree::walk(package, Closed::Fail, |folder, name, path| {
            let is_folder = folder.glance(name)?.is_some_and(|node| node.is_folder());
            is_whole &= is_folder || self.is_recorded(path);
            Ok(is_whole && is_folder && name != node::MODULES)
        });
        walked.is_ok() && is_whole
    }

    fn finish(self) -> Review {
        let scope = &self.differences.store.header.scope;
        let mut findings = Vec::new();
        for (package, paths) in self.findings {
            if paths.len() > MAX_PER_PACKAGE {
                let reason = format!("{} files in it changed, and not by an install", paths.len());
                findings.push(Finding { path: scope.show(&package), reason });
                continue;
            }
            for (path, reason) in paths {
                findings.push(Finding { path: scope.show(&path), reason: reason.to_owned() });
            }
        }
        let dependencies = self.folders.into_iter().map(|(folder, mut one)| {
            // Some tools put the version in a package's path.
            one.replaced.extend(one.added.intersection(&one.removed).cloned());
            one.added.retain(|name| !one.replaced.contains(name));
            one.removed.retain(|name| !one.replaced.contains(name));
            Dependencies { folder: scope.show(&folder), ..one }
        });
        Review { findings, dependencies: dependencies.collect() }
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
