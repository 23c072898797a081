//! What the launch knew, against which the files that appear during the run are judged.
// On macOS nothing watches the run.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::content::Check;
use super::names::{Names, Rule, Scope};
use super::unsearched::{Unsearched, rule_for_name};
use crate::base::files::Files;
use crate::base::paths::{Trail, bytes, file_name, holds, parent};
use crate::base::stamp::Stamp;
use crate::protect::git::settings::Settings;
use crate::protect::survey::{Found, UNWALKED};

const CONFIG_NAMES: [&str; 2] = ["config", "config.worktree"];

#[derive(Debug)]
pub struct Baseline {
    pub(super) names: Names,
    pub(super) write: Vec<PathBuf>,
    pub(super) state: PathBuf,
    pub(super) unsearched: Unsearched,
    /// Before the walk.
    pub(super) taken: SystemTime,
    /// The folders in which the host may put a secret.
    pub(super) folders: Vec<PathBuf>,
    pub(super) git_configs: BTreeSet<PathBuf>,
    /// The candidates that are left readable.
    pub(super) visible: Vec<(PathBuf, Stamp)>,
    /// The visible files that only runs have written.
    pub(super) own: HashSet<Stamp>,
    /// All that earlier runs wrote, which `undo` may bring back.
    pub(super) remembered: HashSet<Stamp>,
}

impl Baseline {
    /// The user's, the repositories', and those that they include.
    pub(super) fn git_configs(files: &Files, found: &Found) -> BTreeSet<PathBuf> {
        let all = found.settings.values().chain([&found.user_settings]);
        let included = all.flat_map(|settings| &settings.includes).map(|file| Trail::of(file).end);
        let own = found.settings.keys().map(|common| common.join("config"));
        Settings::user_files(&files.home).into_iter().chain(own).chain(included).collect()
    }

    pub(super) fn is_git_config(&self, path: &Path) -> bool {
        let is_config = CONFIG_NAMES.iter().any(|name| path.ends_with(name));
        is_config && path.iter().any(|name| name == ".git") || self.git_configs.contains(path)
    }

    pub(super) fn is_unwalked(&self, path: &Path) -> bool {
        UNWALKED.iter().map(Path::new).chain([&*self.state]).any(|folder| holds(folder, path))
    }
}

/// The rules for the files that appear or change during the run. One call after another mostly names
/// the same folder, and often the same file, so the last of each is remembered.
pub(super) struct LateRules {
    baseline: Arc<Baseline>,
    folder: Option<FolderRules>,
    file: Option<(OsString, Option<Rule>)>,
}

struct FolderRules {
    path: PathBuf,
    /// `None` outside the grants.
    scope: Option<Scope>,
    /// It holds a file that is granted alone, or one of git's configs.
    has_special_files: bool,
    /// It lies in an installation, and in none of its dependency folders.
    is_installed: bool,
}

impl LateRules {
    pub fn new(baseline: &Arc<Baseline>) -> Self {
        Self { baseline: Arc::clone(baseline), folder: None, file: None }
    }

    pub fn rule(&mut self, path: &Path) -> Option<Rule> {
        let (baseline, folder, name) = (&*self.baseline, parent(path), file_name(path)?);
        // A hidden folder may have become a Python environment since.
        let is_known = |known: &FolderRules| {
            bytes(&known.path) == bytes(folder) && !known.scope.is_some_and(|scope| scope.hidden)
        };
        if !self.folder.as_ref().is_some_and(is_known) {
            let mut special = baseline.names.grants.iter().chain(&baseline.git_configs);
            let has_special_files = special.any(|file| bytes(parent(file)) == bytes(folder));
            let scope = baseline.names.scope_at(folder);
            let is_installed = scope.is_none() && baseline.unsearched.may_hold_secrets(folder);
            let path = folder.into();
            self.folder = Some(FolderRules { path, scope, has_special_files, is_installed });
            self.file = None;
        }
        if self.file.as_ref().is_none_or(|(known, _)| known != name) {
            self.file = Some((name.into(), self.folder.as_ref()?.rule(baseline, path, name)));
        }
        self.file.as_ref()?.1
    }
}

impl FolderRules {
    fn rule(&self, baseline: &Baseline, path: &Path, name: &OsStr) -> Option<Rule> {
        let Baseline { names, git_configs, .. } = baseline;
        let is_granted = self.scope.is_some()
            || self.has_special_files && names.grants.iter().any(|grant| grant == path);
        let scope = self.scope.unwrap_or_default();
        // A branch may have any name.
        let rule = (is_granted && !scope.in_git).then(|| names.file_rule(&self.path, name, scope));
        let for_config = || {
            let is_config = (self.has_special_files || CONFIG_NAMES.iter().any(|it| name == *it))
                && baseline.is_git_config(path)
                && (is_granted || git_configs.contains(path));
            (is_config && !names.is_named(path)).then_some(Rule::Inspect(Check::Settings))
        };
        // Too many libraries have a file called `secrets.py`, so only names count there.
        let for_installed = || {
            let rule = self.is_installed.then(|| names.file_rule(&self.path, name, scope))?;
            rule.filter(|rule| *rule == Rule::Hide).map(|_| rule_for_name(name))
        };
        rule.flatten()
            .or_else(for_config)
            .or_else(for_installed)
            .filter(|_| !baseline.is_unwalked(path))
    }
}
