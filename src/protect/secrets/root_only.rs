//! Root reads what it owns without any capability, and Landlock cannot look at modes. So a run as
//! root searches what administrators install, as in /opt, for what only root may read.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::system::prefixes;
use crate::base::account;
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths::PathSet;
use crate::base::walk::{Job, Listed, walk};

/// What a package manager fills. It installs nothing private there.
#[rustfmt::skip]
const PACKAGED: [&str; 13] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/snap", "/nix", "/gnu", "/var/lib",
    "/var/cache", "/sys", "/System",
];
/// The parts of an installation that hold its programs, which a run needs whatever their modes.
#[rustfmt::skip]
const PROGRAM_FOLDERS: [&str; 21] = [
    "bin", "sbin", "lib", "lib64", "libexec", "include", "share", "src", "man", "doc", "pkg", "pkgs",
    "registry", "node_modules", "shims", "jmods", "conda-meta", "gems", "site-packages", "test",
    "tests",
];
/// A folder with more private files than this is hidden whole, since each would take a mount.
const MAX_PER_FOLDER: usize = 256;

/// Each file and folder, with whether it is a folder.
pub fn find(files: &Files) -> Vec<(PathBuf, bool)> {
    if !nix::unistd::geteuid().is_root() {
        return Vec::new();
    }
    let is_searched = |tool: &&PathBuf| {
        !tool.starts_with(&files.home)
            && !PACKAGED.iter().any(|folder| tool.starts_with(folder))
            // A folder on `PATH`, and the libraries beside it, are granted one by one.
            && !holds_programs(tool)
    };
    let local = files.tools.iter().any(|tool| tool == "/usr").then_some(Path::new("/usr/local"));
    let roots = files.tools.iter().filter(is_searched).map(PathBuf::as_path).chain(local);
    let is_public =
        |root: &&Path| fs::metadata(root).is_ok_and(|it| it.is_dir() && !is_private(&it));
    let roots = roots.filter(is_public).map(|root| (root.to_owned(), ())).collect();

    // A toolchain that was installed under a strict umask is private throughout, and still needed.
    let mut needed = prefixes();
    needed.extend([&files.write, &files.read, &files.caches].into_iter().flatten().cloned());
    needed.insert(files.home.clone());
    let others = [&files.write, &files.read, &files.public].into_iter().flatten();
    let search = Search { needed, seen_to: others.chain([&files.home, &files.state]).collect() };
    let walked = walk(roots, true, |found: &mut Vec<_>, (folder, ()), listed, next| {
        found.extend(search.private_in(&folder, listed, next))
    });
    walked.gathered.into_iter().flatten().collect()
}

fn holds_programs(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| PROGRAM_FOLDERS.iter().any(|known| name == *known))
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.mode() & if metadata.is_dir() { 0o001 } else { 0o004 } == 0
}

struct Search {
    needed: BTreeSet<PathBuf>,
    /// Other rules decide what is readable in these.
    seen_to: PathSet,
}

impl Search {
    fn private_in(
        &self,
        folder: &Path,
        listed: &[Listed],
        next: &mut Vec<Job<()>>,
    ) -> Vec<(PathBuf, bool)> {
        if self.seen_to.covering(folder).is_some() {
            return Vec::new();
        }
        let mut found = Vec::new();
        for item in listed.iter().filter(|item| matches!(item.kind, Kind::File | Kind::Folder)) {
            let path = folder.join(&item.name);
            let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
            if is_private(&metadata) {
                let is_hidden = is_roots(&metadata) && !self.is_needed(&path);
                found.extend(is_hidden.then_some((path, metadata.is_dir())));
            } else if metadata.is_dir() && !holds_programs(&path) {
                next.push((path, ()));
            }
        }
        if found.len() > MAX_PER_FOLDER && !self.is_needed(folder) {
            next.clear();
            return vec![(folder.to_owned(), true)];
        }
        found
    }

    fn is_needed(&self, path: &Path) -> bool {
        self.seen_to.contains(path) || self.needed.iter().any(|needed| needed.starts_with(path))
    }
}

/// Another account's file is closed to root without its capabilities, unless its group may read it.
fn is_roots(metadata: &Metadata) -> bool {
    metadata.uid() == 0 || metadata.mode() & 0o050 != 0 && account::is_member_of(metadata.gid())
}
