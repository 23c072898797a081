//! Tokens in the package managers' settings, in the toolchains and /etc.

use std::collections::BTreeSet;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use super::content::Check;
use super::names::Rule;
use super::rules::RULES;
use super::stand_in::Evidence;
use crate::base::files::Files;
use crate::base::paths::{holds, is_within};
use crate::base::pattern::paths_matching;

/// The folder above each one on `PATH`.
pub(super) fn prefixes() -> BTreeSet<PathBuf> {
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
