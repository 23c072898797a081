//! Protects the `core.hooksPath` or include that the host adds to a repository during the run, and the
//! hooks of a work tree that the host or another run adds.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::checker::Checker;
use super::places::HOOK_NAMES;
use crate::base::paths;
use crate::base::paths::Trail;
use crate::base::stamp::Stamp;
use crate::protect::git::layout::Repository;
use crate::protect::git::settings::Settings;
use crate::protect::survey::Found;

/// How long a change to a config can go unnoticed, unless a hook's name is written.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Configs {
    checked: Option<Instant>,
    /// For each of the repositories at launch: its config files and includes, as they were last read.
    read: Vec<Vec<(PathBuf, Option<Stamp>)>>,
}

fn config_files(repository: &Repository) -> [PathBuf; 2] {
    [repository.common.join("config"), repository.git_dir.join("config.worktree")]
}

impl Configs {
    fn is_due(&self, path: &Path) -> bool {
        self.checked.is_none_or(|checked| checked.elapsed() >= INTERVAL) || has_hooks_name(path)
    }
}

fn has_hooks_name(path: &Path) -> bool {
    let name = paths::bytes(path).rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    !name.contains(&b'.') && HOOK_NAMES.split(' ').any(|hook| hook.as_bytes() == name)
}

impl Checker {
    /// Looks for new work trees above a path whose last two names could belong to a folder of hooks.
    pub fn follow_work_trees(&mut self, changing: &Path) {
        let (found, grants) = (&*self.found, &self.files.write);
        let is_near = |name| changing.iter().rev().take(2).any(|near| near == name);
        let all = found.settings.values().chain([&found.user_settings]);
        let mut relative = all.flat_map(|it| &it.hook_folders).filter(|it| it.is_relative());
        if !has_hooks_name(changing) && !relative.any(|folder| folder.iter().any(is_near)) {
            return;
        }
        let is_new =
            |top: &&Path| found.repositories.iter().all(|it| it.top.as_deref() != Some(top));
        let folders = changing.ancestors().skip(1).take_while(|top| paths::is_within(top, grants));
        for top in folders.filter(is_new) {
            let Some(repository) = Repository::at_top(top) else { continue };
            let settings = Settings::read(&config_files(&repository), &self.files.home);
            for folder in settings.hook_folders.iter().chain(&found.user_settings.hook_folders) {
                self.places.add_hooks(top, folder, grants);
            }
        }
    }

    pub fn follow_configs(&mut self, changing: &Path) {
        if !self.configs.is_due(changing) {
            return;
        }
        let (Found { repositories, .. }, grants) = (&*self.found, &self.files.write);
        self.configs.read.resize_with(repositories.len(), Vec::new);
        for (repository, read) in repositories.iter().zip(&mut self.configs.read) {
            if !read.is_empty()
                && read.iter().all(|(file, then)| Stamp::of_status_through(file) == *then)
            {
                continue;
            }
            let own = config_files(repository);
            *read = own.iter().map(|file| (file.clone(), Stamp::of_status_through(file))).collect();
            let settings = Settings::read(&own, &self.files.home);
            for file in settings.includes {
                self.places.add(&Trail::of(&file), None, grants);
                read.push((file.clone(), Stamp::of_status_through(&file)));
            }
            for start in repository.top.iter().chain([&repository.git_dir]) {
                for folder in &settings.hook_folders {
                    self.places.add_hooks(start, folder, grants);
                }
            }
        }
        self.configs.checked = Some(Instant::now());
    }
}
