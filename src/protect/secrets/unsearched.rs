//! What the launch's search of the [`installations`] cannot find: files that lie deeper, or come later.
//! Only without namespaces can these be hidden, since the keeper then opens every file.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::stat::FileStat;

use super::content::Check;
use super::installations::{self, is_private};
use super::names::Rule;
use super::stand_in::is_dotenv;
use crate::base::files::Files;
use crate::base::paths::{is_dependency_folder, is_within};

/// By this much a file's times can lag the clock.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Unsearched {
    places: Vec<PathBuf>,
    /// For a run as root, those in which a file's mode counts.
    systems: Vec<PathBuf>,
    launch: (i64, i64),
}

impl Unsearched {
    pub fn new(files: &Files, launch: SystemTime) -> Self {
        let places = Vec::from_iter(installations::places(files));
        let is_root = nix::unistd::geteuid().is_root();
        let systems = places.iter().filter(|it| is_root && !it.starts_with(&files.home));
        let launch = launch.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(TICK);
        let launch = (launch.as_secs() as i64, launch.subsec_nanos().into());
        Self { systems: systems.cloned().collect(), places, launch }
    }

    /// A dependency folder holds what its authors have published.
    pub fn may_hold_secrets(&self, folder: &Path) -> bool {
        is_within(folder, &self.places) && !folder.iter().any(is_dependency_folder)
    }

    /// Whether a file has changed since the launch, and it or a folder made for it is closed to others.
    pub fn is_newly_roots_alone(&self, path: &Path, stat: &FileStat) -> bool {
        let is_new = |found: &fs::Metadata| (found.ctime(), found.ctime_nsec()) >= self.launch;
        let upwards = path.ancestors().take_while(|above| is_within(above, &self.systems));
        (stat.st_ctime, stat.st_ctime_nsec) >= self.launch
            && upwards.flat_map(fs::symlink_metadata).take_while(is_new).any(|it| is_private(&it))
    }
}

/// For a name that hides a file in a grant. Deep in a toolchain, a `.env` is most often a template.
pub fn rule_for_name(name: &OsStr) -> Rule {
    if is_dotenv(name.as_ref()) { Rule::Inspect(Check::Settings) } else { Rule::Hide }
}
