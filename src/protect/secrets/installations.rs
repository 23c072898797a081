//! Secrets in toolchains and in what administrators install, as in /opt. They are too large to walk at
//! each launch, so this looks where people put things: beside programs, and among settings. For a run
//! as root it also finds what only root may read, since Landlock ignores modes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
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
use crate::base::paths::{PathSet, is_within, parent};
use crate::base::walk::{Job, Listed, walk};

/// What a package manager fills. It installs nothing private there.
#[rustfmt::skip]
const PACKAGED: [&str; 13] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/snap", "/nix", "/gnu", "/var/lib",
    "/var/cache", "/sys", "/System",
];
const LOCAL: &str = "/usr/local";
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

const SETTINGS_FOLDERS: [&str; 8] =
    ["etc", "conf", "config", ".config", ".ssh", "secrets", "keys", "certs"];

/// Where a folder lies.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    /// It holds installations, as /opt does.
    Above,
    Top,
    Settings,
    /// Listed only for what is private to root.
    Inner,
    Programs,
    /// It holds the packages that npm installs for all projects.
    Packages,
    Package,
}

pub fn search(files: &Files, names: &Names, is_open: &(dyn Fn(&Path) -> bool + Sync)) -> Vec<Hit> {
    let is_root = nix::unistd::geteuid().is_root();
    // A toolchain that was installed under a strict umask is private throughout, and still needed.
    let mut needed = prefixes();
    // Such as the active version of Node, deep in its manager's folder.
    let on_path = Vec::from_iter(needed.iter().filter(|it| is_within(it, &files.tools)).cloned());
    needed.extend([&files.write, &files.read, &files.caches].into_iter().flatten().cloned());
    needed.insert(files.home.clone());
    let seen_to = files.write.iter().chain(&files.read).chain([&files.state]).collect();
    let search = Search { names, is_open, is_root, files, needed, seen_to };

    let on_path = on_path.into_iter().filter(|it| !is_packaged(it, files));
    let roots = BTreeSet::from_iter(places(files).chain(on_path)).into_iter().filter_map(|root| {
        let level = match () {
            () if root.ends_with("opt") => Level::Above,
            () if holds_programs(&root) => Level::Programs,
            () => Level::Top,
        };
        let is_private_throughout =
            search.heeds_modes(&root) && fs::metadata(&root).is_ok_and(|it| is_private(&it));
        (!is_private_throughout).then_some((root, level))
    });
    let roots = Vec::from_iter(roots);
    let own_roots: PathSet = roots.iter().map(|(root, _)| root).collect();
    let walked = walk(roots, true, |hits: &mut Vec<_>, (folder, level), listed, next| {
        let is_plain = |item: &&Listed| matches!(item.kind, Kind::File | Kind::Folder);
        if search.seen_to.covering(&folder).is_none() {
            let (items, mut inner) = (listed.iter().filter(is_plain), Vec::new());
            let place = Place { folder: &folder, level, heeds_modes: search.heeds_modes(&folder) };
            hits.extend(items.filter_map(|item| search.look_at(&place, item, &mut inner)));
            next.extend(inner.into_iter().filter(|(path, _)| !own_roots.contains(path)));
        }
    });
    walked.gathered.into_iter().flatten().collect()
}

/// The readable folders outside the grants that people fill.
pub(super) fn places(files: &Files) -> impl Iterator<Item = PathBuf> {
    let local = files.tools.iter().any(|tool| tool == "/usr").then(|| LOCAL.into());
    let readable = files.tools.iter().chain(&files.public);
    readable.filter(|it| !is_packaged(it, files)).cloned().chain(local)
}

fn is_packaged(path: &Path, files: &Files) -> bool {
    PACKAGED.iter().any(|folder| path.starts_with(folder))
        && !path.starts_with(LOCAL)
        && !path.starts_with(&files.home)
}

/// Programs keep harmless options in files such as `java.env`.
fn rule_for(rule: Rule, name: &OsStr) -> Rule {
    let has_stem = Path::new(name).extension().is_some_and(|it| it.eq_ignore_ascii_case("env"));
    if rule == Rule::Hide && has_stem { Rule::Inspect(Check::Settings) } else { rule }
}

fn holds_programs(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| PROGRAM_FOLDERS.iter().any(|known| name == *known))
}

pub(super) fn is_private(metadata: &Metadata) -> bool {
    metadata.mode() & if metadata.is_dir() { 0o001 } else { 0o004 } == 0
}

struct Search<'a> {
    names: &'a Names,
    is_open: &'a (dyn Fn(&Path) -> bool + Sync),
    is_root: bool,
    files: &'a Files,
    needed: BTreeSet<PathBuf>,
    /// Other rules decide what is readable in these.
    seen_to: PathSet,
}

struct Place<'a> {
    folder: &'a Path,
    level: Level,
    heeds_modes: bool,
}

impl Place<'_> {
    /// What to list for the folder `name` here, if anything.
    fn below(&self, name: &OsStr) -> Option<Job<Level>> {
        use Level::*;
        let path = self.folder.join(name);
        let level = match self.level {
            Above => Top,
            Programs if name == "node_modules" => Packages,
            // People unpack whole applications in their own `bin`.
            Programs if self.folder.ends_with("bin") && !self.heeds_modes => Top,
            Packages if name.as_encoded_bytes().starts_with(b"@") => Packages,
            Packages => Package,
            Programs | Package => return None,
            _ if holds_programs(&path) && (self.heeds_modes || name == "bin" || name == "sbin") => {
                Programs
            }
            Top if name == "lib" => return Some((path.join("node_modules"), Packages)),
            Top if SETTINGS_FOLDERS.iter().any(|known| name == *known) => Settings,
            Settings if !holds_programs(&path) => Settings,
            _ if self.heeds_modes => Inner,
            _ => return None,
        };
        Some((path, level))
    }
}

impl Search<'_> {
    /// Root's own toolchains are as private as its home folder, and of /etc it gets only the public parts.
    fn heeds_modes(&self, folder: &Path) -> bool {
        self.is_root
            && !folder.starts_with(&self.files.home)
            && !is_within(folder, &self.files.public)
    }

    fn look_at(&self, place: &Place, item: &Listed, next: &mut Vec<Job<Level>>) -> Option<Hit> {
        let (name, is_folder) = (item.name.as_encoded_bytes(), item.kind == Kind::Folder);
        let path = || place.folder.join(&item.name);
        let is_needed_whatever_its_mode =
            matches!(place.level, Level::Programs | Level::Packages | Level::Package)
                && (is_folder || !SETTINGS.iter().any(|end| name.ends_with(end.as_bytes())));
        if place.heeds_modes
            && !is_needed_whatever_its_mode
            && let Some(metadata) = fs::symlink_metadata(path()).ok().filter(is_private)
        {
            let hit = if is_folder { Hit::WholeFolder } else { Hit::by_name };
            return self.is_closed(&path(), &metadata).then(|| hit(path()));
        }
        if is_folder {
            next.extend(place.below(&item.name));
            // Listing each folder in /etc would add a third to a launch. One name costs little.
            let is_dotenv = |it: &Path| fs::symlink_metadata(it).is_ok_and(|it| it.is_file());
            let dotenv = (place.level == Level::Top).then(|| path().join(".env"));
            return self.judge(dotenv.filter(|it| is_dotenv(it))?);
        }
        (place.level != Level::Inner).then(|| self.judge(path()))?
    }

    fn judge(&self, path: PathBuf) -> Option<Hit> {
        let name = path.file_name()?;
        let rule = self.names.file_rule(parent(&path), name, Scope::default());
        let rule = rule_for(rule.filter(|rule| *rule != Rule::Inspect(Check::KeyAlone))?, name);
        // What we cannot read there, the command cannot either.
        let found = fs::File::open(&path).and_then(|file| file.metadata()).ok()?;
        let is_closed = self.is_root && is_private(&found) && is_within(&path, &self.files.public);
        (!is_closed && (self.is_open)(&path)).then_some(())?;
        Evidence::gather(&path, rule).map(|evidence| Hit::Secret(path, evidence))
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
