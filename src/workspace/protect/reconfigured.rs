//! Protects the `core.hooksPath` or include that the host adds to a repository during the run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::judge::Judge;
use super::places::HOOK_NAMES;
use crate::workspace::git::settings::Settings;
use crate::workspace::paths::{self, Trail};
use crate::workspace::survey::Found;

/// How long a change to a config can go unnoticed, unless a hook's name is written.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Configs {
    checked: Option<Instant>,
    /// For each of the repositories at launch: its config files and includes, as they were last read.
    read: Vec<Vec<(PathBuf, Stamp)>>,
}

type Stamp = Option<(u64, i64, i64)>;

fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Configs {
    fn is_due(&self, path: &Path) -> bool {
        let name = paths::bytes(path).rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.checked.is_none_or(|checked| checked.elapsed() >= INTERVAL)
            || !name.contains(&b'.') && HOOK_NAMES.split(' ').any(|hook| hook.as_bytes() == name)
    }
}

impl Judge {
    pub fn follow_configs(&mut self, changing: &Path) {
        if !self.configs.is_due(changing) {
            return;
        }
        let (Found { repositories, .. }, grants) = (&*self.found, &self.files.write);
        self.configs.read.resize_with(repositories.len(), Vec::new);
        for (repository, read) in repositories.iter().zip(&mut self.configs.read) {
            if !read.is_empty() && read.iter().all(|(file, then)| stamp(file) == *then) {
                continue;
            }
            let own =
                [repository.common.join("config"), repository.git_dir.join("config.worktree")];
            *read = own.iter().map(|file| (file.clone(), stamp(file))).collect();
            let settings = Settings::read(&own, &self.files.home);
            for file in settings.includes {
                self.places.add(&Trail::of(&file), None, grants);
                read.push((file.clone(), stamp(&file)));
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
