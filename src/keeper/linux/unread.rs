//! Notices a read of the user's files outside the grants, which the kernel refuses without a word.
//!
//! This only explains and asks. The path is taken as it is spelled, and the kernel still decides.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use libc::*;

use super::caller::Caller;
use crate::base::denial::Denial;
use crate::base::files::Files;
use crate::base::paths::{bytes, holds, is_within, parent};
use crate::sandbox::linux::private_names::PrivateNames;
use crate::sandbox::linux::syscalls::CHANGING_OPEN;

/// Programs look into these by habit, and the user keeps no work there.
const SYSTEM: [&str; 12] = [
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/etc",
    "/boot",
    "/var/run",
    "/var/lib",
    "/var/cache",
    "/var/log",
    "/var/mail",
    "/var/spool",
];

/// Tools look for these in every folder above a project, or in the home folder. So they do for
/// any dot-name.
const PROBED: [&str; 24] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    "Cargo.toml",
    "GEMINI.md",
    "Gemfile",
    "bin",
    "go",
    "go.mod",
    "go.work",
    "jsconfig.json",
    "node_modules",
    "package-lock.json",
    "package.json",
    "pnpm-workspace.yaml",
    "pyproject.toml",
    "pytest.ini",
    "rust-toolchain.toml",
    "setup.cfg",
    "snap",
    "tox.ini",
    "tsconfig.json",
    "yarn.lock",
];

pub struct Unread {
    /// The grants, and what has been added since.
    readable: Vec<PathBuf>,
    /// Programs list these folders to find an interpreter.
    search_path: Vec<PathBuf>,
    /// Reads come to the keeper for nothing else.
    pub only_watches: bool,
    /// Some process has entered a folder outside `readable`. Until then, a path that leads down from
    /// a working folder is readable, and that folder is not looked up.
    has_left: bool,
}

pub struct Refused {
    pub denial: Denial,
    /// Programs try it by themselves, so it is no question.
    pub is_probe: bool,
}

impl Unread {
    pub fn new(files: &Files, search_path: Option<&OsString>, only_watches: bool) -> Self {
        let lists = [&files.write, &files.read, &files.tools, &files.public, &files.caches];
        let aliases = files.aliases.iter().map(|(spelled, _)| spelled);
        Self {
            readable: lists.into_iter().flatten().chain(aliases).cloned().collect(),
            search_path: search_path.into_iter().flat_map(std::env::split_paths).collect(),
            only_watches,
            has_left: false,
        }
    }

    pub fn add(&mut self, path: PathBuf) {
        self.readable.push(path);
    }

    /// The absolute path that the call reads or looks at, if that is all it does. Empty for one
    /// that is known to be readable.
    #[allow(non_upper_case_globals)]
    pub fn path_read_by(&mut self, caller: &Caller) -> Option<PathBuf> {
        let (base, index) = match caller.call.number {
            SYS_openat if caller.int(2) & CHANGING_OPEN == 0 => (caller.int(0), 1),
            SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => (caller.int(0), 1),
            SYS_chdir => (AT_FDCWD, 0),
            #[cfg(target_arch = "x86_64")]
            SYS_open if caller.int(1) & CHANGING_OPEN == 0 => (AT_FDCWD, 0),
            #[cfg(target_arch = "x86_64")]
            SYS_stat | SYS_lstat | SYS_access => (AT_FDCWD, 0),
            _ => return None,
        };
        let mut spelled = PathBuf::from(caller.string(index).ok()?);
        let is_entering = caller.call.number == SYS_chdir;
        if !bytes(&spelled).starts_with(b"/") {
            let leads_down = !spelled.components().any(|name| name == Component::ParentDir);
            if base == AT_FDCWD && leads_down && !self.has_left && !is_entering {
                return Some(PathBuf::new());
            }
            spelled = Path::new(&caller.hint(base).ok()?).join(spelled);
        }
        if is_entering && !self.has_left {
            self.has_left =
                spelled.canonicalize().is_ok_and(|real| !is_within(&real, &self.readable));
        }
        let mut path = PathBuf::with_capacity(bytes(&spelled).len());
        for name in spelled.components() {
            if name == Component::ParentDir { _ = path.pop() } else { path.push(name) }
        }
        path.is_absolute().then_some(path)
    }

    pub fn check(&self, path: &Path, names: &PrivateNames) -> Option<Refused> {
        // Or it leads to a grant.
        let is_near = |grant: &PathBuf| holds(grant, path) || holds(path, grant);
        if path.as_os_str().is_empty() || self.readable.iter().any(is_near) {
            return None;
        }
        let (files, meant) = (&names.files, names.meaning(path).unwrap_or_else(|| path.into()));
        let is_system = SYSTEM.iter().any(|folder| holds(folder.as_ref(), path));
        if is_system && !holds(&files.home, path)
            || holds(&files.state, &meant)
            || !is_refused(path, names.view.is_private(path))
            || !names.is_on_host(&meant)
        {
            return None;
        }
        let is_ours = |folder: &Path| holds(folder, &files.workspace) || holds(folder, &files.home);
        let outside = Vec::from_iter(meant.ancestors().take_while(|above| !is_ours(above)));
        let name = outside.last()?.file_name()?;
        // Whoever looks into /tmp means the private one, where a program finds its own leftovers.
        let is_probe = names.means_tmp(path)
            || self.search_path.contains(&meant)
            || name.as_encoded_bytes().starts_with(b".")
            || PROBED.iter().any(|probed| name == OsStr::new(probed));
        // One grant for a whole project, or else for the nearest folder.
        let project = outside.iter().find(|folder| names.is_on_host(&folder.join(".git")));
        let beside = parent(&files.workspace);
        let sibling = outside.last().filter(|top| parent(top) == beside && beside != files.home);
        let folder = outside.get(usize::from(!names.is_folder_on_host(&meant)));
        let grant = project.or(sibling).or(folder).filter(|_| !is_probe).unwrap_or(&outside[0]);
        Some(Refused { denial: Denial::unread(&meant, grant), is_probe })
    }
}

/// The keeper sees and reads what the command does. Opening a device could have an effect.
fn is_refused(path: &Path, is_private: bool) -> bool {
    match path.metadata() {
        Ok(found) if !is_private && (found.is_file() || found.is_dir()) => {
            let opened = File::options().read(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(path);
            opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
                && nix::unistd::access(path, nix::unistd::AccessFlags::R_OK).is_ok()
        }
        Ok(_) => false,
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}
