//! Secrets in what administrators install, as in /opt: an application's `.env`, and for a run as
//! root all that only root may read. Root needs no capability for that, and Landlock ignores modes.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::content::Check;
use super::find::Hit;
use super::names::{Names, Rule, Scope};
use super::stand_in::Evidence;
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
/// Among programs, a private file with one of these endings is somebody's settings.
const SETTINGS: [&str; 9] =
    [".yml", ".yaml", ".conf", ".ini", ".properties", ".env", "env.sh", ".key", ".pem"];

/// Where a folder lies.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    /// It holds installations, as /opt does.
    Above,
    Top,
    Inner,
    Programs,
}

pub fn search(files: &Files, names: &Names, is_open: &(dyn Fn(&Path) -> bool + Sync)) -> Vec<Hit> {
    let is_root = nix::unistd::geteuid().is_root();
    let is_searched = |tool: &&PathBuf| {
        !tool.starts_with(&files.home)
            && !PACKAGED.iter().any(|folder| tool.starts_with(folder))
            // A folder on `PATH`, and the libraries beside it, are granted one by one.
            && !holds_programs(tool)
    };
    let local =
        (is_root && files.tools.iter().any(|tool| tool == "/usr")).then(|| "/usr/local".into());
    let tools =
        files.tools.iter().filter(is_searched).map(|tool| {
            (tool.clone(), if tool.ends_with("opt") { Level::Above } else { Level::Top })
        });
    let roots = tools.chain(local.map(|local| (local, Level::Top))).filter(|(root, _)| {
        fs::metadata(root).is_ok_and(|it| it.is_dir() && !(is_root && is_private(&it)))
    });

    // A toolchain that was installed under a strict umask is private throughout, and still needed.
    let mut needed = prefixes();
    needed.extend([&files.write, &files.read, &files.caches].into_iter().flatten().cloned());
    needed.insert(files.home.clone());
    let others = [&files.write, &files.read, &files.public].into_iter().flatten();
    let seen_to = others.chain([&files.home, &files.state]).collect();
    let search = Search { names, is_open, is_root, needed, seen_to };
    let walked = walk(roots.collect(), true, |hits: &mut Vec<_>, (folder, level), listed, next| {
        let is_plain = |item: &&Listed| matches!(item.kind, Kind::File | Kind::Folder);
        if search.seen_to.covering(&folder).is_none() {
            let items = listed.iter().filter(is_plain);
            hits.extend(items.filter_map(|item| search.look_at(&folder, item, level, next)));
        }
    });
    walked.gathered.into_iter().flatten().collect()
}

fn holds_programs(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| PROGRAM_FOLDERS.iter().any(|known| name == *known))
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.mode() & if metadata.is_dir() { 0o001 } else { 0o004 } == 0
}

struct Search<'a> {
    names: &'a Names,
    is_open: &'a (dyn Fn(&Path) -> bool + Sync),
    is_root: bool,
    needed: BTreeSet<PathBuf>,
    /// Other rules decide what is readable in these.
    seen_to: PathSet,
}

impl Search<'_> {
    fn look_at(
        &self,
        folder: &Path,
        item: &Listed,
        level: Level,
        next: &mut Vec<Job<Level>>,
    ) -> Option<Hit> {
        let (name, is_folder) = (item.name.as_encoded_bytes(), item.kind == Kind::Folder);
        let is_settings =
            || !is_folder && SETTINGS.iter().any(|end| name.ends_with(end.as_bytes()));
        if level == Level::Programs && !is_settings() {
            return None;
        }
        let path = folder.join(&item.name);
        let private = self.is_root.then(|| fs::symlink_metadata(&path).ok().filter(is_private));
        if let Some(metadata) = private.flatten() {
            return self.is_closed(&path, &metadata).then_some(match is_folder {
                true => Hit::WholeFolder(path),
                false => Hit::Secret(path, Evidence::Name),
            });
        }
        match level {
            Level::Above if is_folder => next.push((path, Level::Top)),
            Level::Top | Level::Inner if is_folder && self.is_root => {
                let inner = if holds_programs(&path) { Level::Programs } else { Level::Inner };
                next.push((path, inner));
            }
            Level::Above | Level::Top if !is_folder => {
                let rule = self.names.file_rule(folder, &item.name, Scope::default());
                let rule = rule.filter(|rule| *rule != Rule::Inspect(Check::KeyAlone))?;
                // What we cannot read there, the command cannot either.
                fs::File::open(&path).ok().filter(|_| (self.is_open)(&path))?;
                return Evidence::gather(&path, rule).map(|evidence| Hit::Secret(path, evidence));
            }
            _ => {}
        }
        None
    }

    /// Whether something private must be hidden. Another account's is closed to root without its
    /// capabilities anyway, unless one of root's groups may read it.
    fn is_closed(&self, path: &Path, metadata: &Metadata) -> bool {
        let by_group = || metadata.mode() & 0o050 != 0 && account::is_member_of(metadata.gid());
        (metadata.uid() == 0 || by_group())
            && !self.seen_to.contains(path)
            && !self.needed.iter().any(|needed| needed.starts_with(path))
            && (self.is_open)(path)
    }
}
