//! What the launch knew, against which the files that appear during the run are judged.
// On macOS nothing watches the run.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::content::Check;
use super::names::{Names, Rule};
use super::own::Stamp;
use crate::base::files::Files;
use crate::base::paths::{Trail, holds, parent};
use crate::protect::git::settings::Settings;
use crate::protect::survey::{Found, UNWALKED};

#[derive(Debug)]
pub struct Baseline {
    pub(super) names: Names,
    pub(super) write: Vec<PathBuf>,
    pub(super) state: PathBuf,
    /// Before the walk.
    pub(super) taken: SystemTime,
    /// The folders in which the host may put a secret.
    pub(super) folders: Vec<PathBuf>,
    pub(super) git_configs: BTreeSet<PathBuf>,
    /// The candidates that are left readable.
    pub(super) visible: Vec<(PathBuf, Stamp)>,
    /// The visible files that only runs have written.
    pub(super) own: HashSet<Stamp>,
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
        let is_config = ["config", "config.worktree"].iter().any(|name| path.ends_with(name));
        is_config && path.iter().any(|name| name == ".git") || self.git_configs.contains(path)
    }

    pub(super) fn is_unwalked(&self, path: &Path) -> bool {
        UNWALKED.iter().map(Path::new).chain([&*self.state]).any(|folder| holds(folder, path))
    }

    /// The rule for a file that appears or changes during the run.
    pub(super) fn late_rule(&self, path: &Path) -> Option<Rule> {
        let (folder, name) = (parent(path), path.file_name()?);
        let scope = self.names.scope_at(folder);
        let is_granted = scope.is_some() || self.names.grants.iter().any(|grant| grant == path);
        let scope = scope.unwrap_or_default();
        // A branch may have any name.
        let rule = (is_granted && !scope.in_git).then(|| self.names.file_rule(folder, name, scope));
        let for_config = || {
            let is_config =
                self.is_git_config(path) && (is_granted || self.git_configs.contains(path));
            (is_config && !self.names.is_named(path)).then_some(Rule::Inspect(Check::Settings))
        };
        rule.flatten().or_else(for_config).filter(|_| !self.is_unwalked(path))
    }
}
