//! What a file's name and place say: that it is a secret, that its content must tell, or nothing.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bstr::ByteSlice;

use super::content::Check;
use super::copies;
use super::rules::RULES;
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths::{
    PathSet, Trail, from_bytes, holds, is_dependency_folder, is_within, parent,
};
use crate::base::pattern::{Absolute, Home, Pattern, Patterns};
use crate::base::walk::Listed;

/// A folder that holds one of these is a Python environment, even if it is called `.env`.
pub const ENVIRONMENT_MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
/// How many marks of a copy are taken off a name: `a.bak.2026-01-31~` has five.
const MAX_COPY_MARKS: usize = 8;
const MAX_TYPED_BYTES: usize = 32;
const MAX_TYPED_WORDS: usize = 12;
const MAX_TOP_NAMES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Hide,
    Inspect(Check),
}

/// What a folder, and those above it, mean for the files in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub(super) hidden: bool,
    /// Other people's published code.
    pub(super) foreign: bool,
    pub(super) in_git: bool,
    /// No content is looked at: in those two, and where the user made an exception.
    uninspected: bool,
    check: Option<Check>,
    /// This is the top of a grant.
    pub(super) top: bool,
    /// It has too many files with no extension to open them all.
    crowded: bool,
}

impl Scope {
    /// For a folder that holds `listed`. A heap of data is no place for a stray key.
    pub(super) fn holding(self, listed: &[Listed]) -> Self {
        let is_word =
            |it: &&Listed| it.kind == Kind::File && is_typed_word(it.name.as_encoded_bytes());
        let crowded = listed.len() > MAX_TYPED_WORDS
            && listed.iter().filter(is_word).nth(MAX_TYPED_WORDS).is_some();
        Self { top: self.top && listed.len() <= MAX_TOP_NAMES, crowded, ..self }
    }

    /// Whether every file here is looked at, whatever its name.
    pub(super) fn is_checked(self) -> bool {
        self.hidden || self.check.is_some()
    }
}

#[derive(Debug)]
pub struct Names {
    hide: Patterns,
    /// What the user named in `--read` or `--write`.
    named: Vec<PathBuf>,
    pub(super) workspace: PathBuf,
    pub(super) grants: Vec<PathBuf>,
    /// The paths that absolute patterns without a wildcard lead to.
    pub(super) exact: Vec<PathBuf>,
    /// Python environments with a hidden name. One stays so while it is cleared and made again.
    environments: Mutex<PathSet>,
}

impl Names {
    pub fn new(files: &Files, home: &Home) -> Self {
        let (mut hide, mut exact) = (Patterns::default(), Vec::new());
        for text in files.hide.iter().filter(|text| !home.lacks(text)) {
            hide.push(Pattern::new(text));
            if text.starts_with('/') {
                let Absolute { start, rest } = home.split(text);
                let end = home.follow(&start).end;
                if end != start {
                    hide.push(rest.under(&end));
                }
                if rest.is_empty() {
                    exact.extend((end != start).then_some(end));
                    exact.push(start);
                }
            }
        }
        let grants = files.write.iter().chain(&files.read).cloned().collect();
        let (named, workspace) = (files.named_read.clone(), files.workspace.clone());
        Self { hide, named, workspace, grants, exact, environments: Mutex::default() }
    }

    /// For a record that keeps the patterns, but not the policy.
    pub fn of_patterns(hide: &[String], workspace: &Path) -> Self {
        let hide = hide.iter().map(|text| Pattern::new(text)).collect();
        let grants = vec![workspace.to_owned(), "/".into()];
        Self {
            hide,
            named: Vec::new(),
            workspace: workspace.to_owned(),
            grants,
            exact: Vec::new(),
            environments: Mutex::default(),
        }
    }

    /// The same rules, for other grants.
    #[cfg(target_os = "linux")]
    pub(super) fn for_grants(&self, grants: Vec<PathBuf>) -> Self {
        Self {
            hide: self.hide.clone(),
            named: self.named.clone(),
            workspace: self.workspace.clone(),
            grants,
            exact: self.exact.clone(),
            environments: self
                .environments
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .clone()
                .into(),
        }
    }

    pub(super) fn pattern_for(&self, path: &Path) -> Option<&Pattern> {
        self.hide.matching_in(parent(path), Path::new(path.file_name()?))
    }

    pub(super) fn is_named(&self, path: &Path) -> bool {
        self.named.iter().any(|named| named == path)
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        self.pattern_for(path).is_some_and(|pattern| !pattern.exception) && !self.is_named(path)
    }

    /// Whether the user has said that this very file is to be shown.
    pub(super) fn is_exempt(&self, path: &Path) -> bool {
        self.is_named(path) || self.pattern_for(path).is_some_and(|pattern| pattern.exception)
    }

    /// The workspace's own name hides nothing.
    pub(super) fn grant_scope(&self, root: &Path) -> Scope {
        let name = root.file_name().filter(|_| root != self.workspace);
        let scope = name.map(|name| self.folder_scope(parent(root), name, Scope::default()));
        Scope { top: true, ..scope.unwrap_or_default() }
    }

    /// The scope of the folder `name`, which lies in `folder`.
    pub(super) fn folder_scope(&self, folder: &Path, name: &OsStr, above: Scope) -> Scope {
        let mut scope = Scope { top: false, crowded: false, ..above };
        let pattern = self.hide.matching_in(folder, Path::new(name));
        let check = (!above.uninspected).then(|| RULES.folders.of(folder, Path::new(name)));
        let check = check.flatten();
        scope.check = check.unwrap_or(above.check);
        scope.in_git |= name == ".git";
        scope.foreign |= !scope.in_git && (check == Some(None) || is_dependency_folder(name));
        scope.uninspected |= scope.foreign || scope.in_git;
        if pattern.is_none() && check.is_none() && !above.hidden {
            return scope;
        }
        let path = folder.join(name);
        if pattern.is_some_and(|pattern| pattern.exception) || self.is_named(&path) {
            return Scope { hidden: false, uninspected: true, ..scope };
        }
        scope.hidden |= pattern.is_some() && !self.is_environment(&path);
        scope
    }

    fn is_environment(&self, folder: &Path) -> bool {
        let mut known = self.environments.lock().unwrap_or_else(PoisonError::into_inner);
        if ENVIRONMENT_MARKERS.iter().any(|name| folder.join(name).exists()) {
            known.insert(folder);
        }
        known.contains(folder)
    }

    pub(super) fn file_rule(&self, folder: &Path, name: &OsStr, scope: Scope) -> Option<Rule> {
        let rule = match self.by_name(folder, name.as_encoded_bytes(), scope) {
            Some(None) => return None,
            _ if scope.hidden => Rule::Hide,
            Some(Some(rule)) => rule,
            None if scope.in_git && is_copy_of_config(name) => Rule::Inspect(Check::Settings),
            None if scope.uninspected => return None,
            None => self.of_copy(folder, name, scope).or_else(|| by_place(folder, name, scope))?,
        };
        (!self.is_named(&folder.join(name))).then_some(rule)
    }

    /// `Some(None)` for an exception.
    fn by_name(&self, folder: &Path, name: &[u8], scope: Scope) -> Option<Option<Rule>> {
        match self.hide.matching_in(folder, from_bytes(name)) {
            Some(pattern) => Some((!pattern.exception).then_some(Rule::Hide)),
            None if scope.uninspected || scope.hidden => None,
            None => RULES.files.of(folder, from_bytes(name)).map(|check| check.map(Rule::Inspect)),
        }
    }

    fn of_copy(&self, folder: &Path, name: &OsStr, scope: Scope) -> Option<Rule> {
        let rule = |name: &[u8]| self.by_name(folder, name, scope);
        if let Some(edited) = copies::edited(name.as_encoded_bytes()) {
            // It is binary, and gets the text only as the user types.
            return edited.into_iter().find_map(rule)?.map(|_| Rule::Hide);
        }
        originals(name.as_encoded_bytes()).find_map(|name| rule(&name))?
    }

    /// The scope that a walk from its grant would give to `folder`.
    pub(super) fn scope_at(&self, folder: &Path) -> Option<Scope> {
        let holding = self.grants.iter().filter(|grant| holds(grant, folder));
        let root = holding.max_by_key(|grant| grant.as_os_str().len())?;
        let (mut path, mut scope) = (root.clone(), self.grant_scope(root));
        for name in folder.strip_prefix(root).ok()? {
            scope = self.folder_scope(&path, name, scope);
            path.push(name);
        }
        Some(scope)
    }

    /// The rule for the file at a path that is free of links.
    pub fn rule_at(&self, path: &Path) -> Option<Rule> {
        let scope = self.scope_at(parent(path)).unwrap_or_default();
        self.file_rule(parent(path), path.file_name()?, scope)
    }

    /// Where a link with a secret's name leads, if the file there is to be judged in its place.
    pub(super) fn follow(&self, link: &Path) -> Option<Trail> {
        let trail = Trail::of(link);
        let end = &trail.end;
        (is_within(end, &self.grants) && !self.is_exempt(end) && end.is_file()).then_some(trail)
    }
}

/// Git's own config has rules of its own, and its `config.lock` and `config.worktree` are no copies.
fn is_copy_of_config(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.contains_str("config") && originals(name).any(|original| original == b"config")
}

/// The names of which this may be a copy, with one more mark taken off each time.
fn originals(name: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    std::iter::successors(copies::original(name), |name| copies::original(name))
        .take(MAX_COPY_MARKS)
}

fn by_place(folder: &Path, name: &OsStr, scope: Scope) -> Option<Rule> {
    let bytes = name.as_encoded_bytes();
    let guess = || match bytes.contains(&b'.') {
        true if scope.top => RULES.top.of(folder, Path::new(name))?,
        true => None,
        false if scope.top => Some(Check::PrivateKey),
        false => (!scope.crowded && is_typed_word(bytes)).then_some(Check::KeyAlone),
    };
    scope.check.or_else(guess).map(Rule::Inspect)
}

/// A name such as people give to `ssh-keygen -f`: `staging`, `github-actions`. Large trees hold
/// thousands of others, which are capitalised, numbered or hashes, and too many to open at launch.
fn is_typed_word(name: &[u8]) -> bool {
    name.last().is_some_and(u8::is_ascii_lowercase)
        && name.len() <= MAX_TYPED_BYTES
        && !name.iter().any(|byte| byte.is_ascii_uppercase() || *byte == b'.')
        && name.iter().filter(|byte| byte.is_ascii_digit()).count() <= 2
}
