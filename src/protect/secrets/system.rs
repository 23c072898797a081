//! Secrets in the toolchains and the system's settings, which are readable but too large to walk.

use std::collections::{BTreeSet, VecDeque};
use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::content::Check;
use super::names::Rule;
use super::rules::RULES;
use super::stand_in::Evidence;
use crate::base::files::Files;
use crate::base::paths::{holds, is_within};
use crate::base::pattern::paths_matching;

/// What a package manager fills. It installs nothing private there.
const PACKAGED: [&str; 13] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/snap",
    "/nix",
    "/gnu",
    "/var/lib",
    "/var/cache",
    "/sys",
    "/System",
];
/// The large parts of an installation, which hold its programs.
#[rustfmt::skip]
const PROGRAM_FOLDERS: [&str; 17] = [
    "bin", "sbin", "lib", "lib64", "libexec", "include", "share", "src", "man", "doc", "pkg", "pkgs",
    "registry", "node_modules", "shims", "jmods", "conda-meta",
];
/// Searched first.
const SETTINGS_FOLDERS: [&str; 8] =
    ["etc", "conf", "config", "secrets", "keys", "ssl", "certs", "private"];
/// How many names of each installation are looked at. Each costs a launch some 2 µs.
const NAMES_PER_INSTALLATION: usize = 64;

/// The folder above each one on `PATH`.
fn prefixes() -> BTreeSet<PathBuf> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    folders.filter_map(|folder| Some(folder.parent()?.to_owned())).collect()
}

/// The package managers' settings files with a credential that the command could read, by their
/// real paths.
pub fn package_settings(files: &Files) -> Vec<(PathBuf, Evidence)> {
    let (prefixes, mut candidates) = (prefixes(), BTreeSet::new());
    for rule in &RULES.system {
        let paths = match rule.strip_prefix('$').and_then(|rule| rule.split_once('/')) {
            _ if rule.contains('*') => matching(files, rule).unwrap_or_default(),
            Some(("PREFIX", rest)) => prefixes.iter().map(|prefix| prefix.join(rest)).collect(),
            Some((name, rest)) => {
                Vec::from_iter(env::var_os(name).map(|at| Path::new(&at).join(rest)))
            }
            None if rule.ends_with('/') => {
                entries(Path::new(rule)).map(|entry| entry.path()).collect()
            }
            None => vec![PathBuf::from(rule)],
        };
        candidates.extend(paths);
    }
    let gather = |path: &Path| Evidence::gather(path, Rule::Inspect(Check::Settings));
    // Nearly all are missing or harmless, so only the rest, and links, are resolved.
    let suspects = candidates.iter().filter(|path| gather(path).is_some());
    suspects
        .filter(|path| path.is_file())
        .flat_map(fs::canonicalize)
        .filter(|path| {
            [&files.tools, &files.public, &files.caches].iter().any(|it| is_within(path, it))
        })
        // What we cannot read there, the command cannot either.
        .filter_map(|path| match gather(&path)? {
            Evidence::Name => None,
            evidence => Some((path, evidence)),
        })
        .collect()
}

/// What a rule with wildcards may name. It costs no system call where the toolchain is missing.
fn matching(files: &Files, rule: &str) -> Option<Vec<PathBuf>> {
    let (first, last) = (rule.find("/*")?, rule.rfind('*')?);
    let end = rule[last..].find('/').map_or(rule.len(), |slash| last + slash);
    let start = match rule[..first].split_once('/')? {
        ("~", rest) => files.on_host(&files.home.join(rest)),
        ("", _) => PathBuf::from(&rule[..first]),
        (variable, rest) => Path::new(&env::var_os(variable.strip_prefix('$')?)?).join(rest),
    };
    let spelled = files.aliases.iter().map(|(spelled, _)| spelled);
    files.tools.iter().chain(&files.caches).chain(spelled).find(|it| holds(it, &start))?;
    let found = paths_matching(&start, Path::new(&rule[first + 1..end]));
    let whole = |below: &PathBuf| {
        let mut path = start.join(below).into_os_string();
        path.push(&rule[end..]);
        PathBuf::from(path)
    };
    Some(found.iter().map(whole).collect())
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Root reads what it owns without any capability. These are the files and folders that only root
/// may read in what administrators install, as in /opt, each with whether it is a folder.
pub fn root_only(files: &Files) -> Vec<(PathBuf, bool)> {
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
    // A toolchain that was installed under a strict umask is private throughout, and still needed.
    let mut needed = prefixes();
    needed.extend([&files.write, &files.read, &files.caches].into_iter().flatten().cloned());
    needed.insert(files.home.clone());
    let mut search = Search { files, needed, found: Vec::new() };
    for root in files.tools.iter().filter(is_searched).map(PathBuf::as_path).chain(local) {
        if fs::metadata(root).is_ok_and(|metadata| !is_private(&metadata)) {
            let mut inner = Vec::from_iter(entries(root).flat_map(|entry| search.look_at(&entry)));
            if root.ends_with("opt") || Some(root) == local {
                inner.into_iter().for_each(|folder| search.installation([folder].into()));
            } else {
                // Any other is a single toolchain, such as `$PYENV_ROOT`.
                inner.sort_by_key(|folder| !holds_settings(folder));
                search.installation(inner.into());
            }
        }
    }
    search.found
}

fn holds_programs(folder: &Path) -> bool {
    PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
}

fn holds_settings(folder: &Path) -> bool {
    SETTINGS_FOLDERS.iter().any(|name| folder.ends_with(name))
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.mode() & if metadata.is_dir() { 0o001 } else { 0o004 } == 0
}

struct Search<'a> {
    files: &'a Files,
    needed: BTreeSet<PathBuf>,
    found: Vec<(PathBuf, bool)>,
}

impl Search<'_> {
    fn installation(&mut self, mut waiting: VecDeque<PathBuf>) {
        let mut left = NAMES_PER_INSTALLATION;
        while let Some(folder) = waiting.pop_front().filter(|_| left > 0) {
            for entry in entries(&folder).take(left) {
                left -= 1;
                match self.look_at(&entry) {
                    Some(inner) if holds_settings(&inner) => waiting.push_front(inner),
                    inner => waiting.extend(inner),
                }
            }
        }
    }

    /// Returns a folder that is worth a look inside.
    fn look_at(&mut self, entry: &fs::DirEntry) -> Option<PathBuf> {
        entry.file_type().ok().filter(|kind| kind.is_file() || kind.is_dir())?;
        let metadata = entry.metadata().ok()?;
        let (path, files) = (entry.path(), self.files);
        let is_seen_to = || {
            [&files.write, &files.read, &files.public].iter().any(|list| is_within(&path, list))
                || path == files.home
                || path == files.state
        };
        if !metadata.is_dir() && !is_private(&metadata) || is_seen_to() {
            return None;
        }
        if is_private(&metadata) {
            let is_program = metadata.is_file()
                && metadata.mode() & 0o100 != 0
                && path.parent()?.ends_with("bin");
            if !is_program && !self.needed.iter().any(|needed| needed.starts_with(&path)) {
                self.found.push((path, metadata.is_dir()));
            }
            return None;
        }
        (!holds_programs(&path)).then_some(path)
    }
}
