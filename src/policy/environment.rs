//! The variables that a command gets, and the ones that a profile's paths mention.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::PolicyError;
use super::profile::EnvRules;
use super::settings::may_hold_credential;
use crate::base::files::Files;
use crate::base::paths::is_within;

pub type Environment = BTreeMap<OsString, OsString>;

/// Only what the rules name, out of the supervisor's variables.
pub fn select(rules: &EnvRules, outside: &Environment) -> Result<Environment, PolicyError> {
    let is_passed = |name: &str, value: &OsString| {
        passes(rules, name)
            || rules.settings.iter().any(|it| it == name)
                && !may_hold_credential(&value.to_string_lossy())
    };
    let mut selected: Environment = outside
        .iter()
        .filter(|(name, value)| name.to_str().is_some_and(|name| is_passed(name, value)))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    for (name, value) in &rules.set {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(PolicyError::Variable(name.clone()));
        }
        selected.insert(name.into(), value.into());
    }
    Ok(selected)
}

pub fn passes(rules: &EnvRules, name: &str) -> bool {
    is_named_by(&rules.pass, name)
}

/// A final `*` matches any ending.
pub fn is_named_by(rules: &[String], name: &str) -> bool {
    let covers = |rule: &String| {
        rule.strip_suffix('*').map_or(rule == name, |start| name.starts_with(start))
    };
    rules.iter().any(covers)
}

/// Each lists folders in which some language looks for code.
pub const SEARCH_PATHS: [&str; 9] = [
    "CLASSPATH",
    "CPATH",
    "GEM_PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONPATH",
    "RUBYLIB",
];

/// Passes on those entries of the user's search paths that the command can read. Gives the names
/// of all variables that it does not get, or not whole.
pub fn pass_search_paths(
    inside: &mut Environment,
    outside: &Environment,
    files: &Files,
) -> Vec<String> {
    let is_readable = |entry: &PathBuf| {
        let path = files.workspace.join(entry);
        let path = path.canonicalize().unwrap_or(path);
        [&files.write, &files.read, &files.tools].iter().any(|grants| is_within(&path, grants))
    };
    let mut dropped = Vec::new();
    for (name, value) in outside.iter().filter(|(name, _)| std::env::var_os(name).is_some()) {
        if inside.contains_key(name) {
            continue;
        }
        if SEARCH_PATHS.iter().any(|known| name == known) {
            let kept = std::env::join_paths(std::env::split_paths(value).filter(is_readable));
            inside
                .extend(kept.ok().filter(|kept| !kept.is_empty()).map(|kept| (name.clone(), kept)));
        }
        if inside.get(name) != Some(value) {
            dropped.push(name.to_string_lossy().into_owned());
        }
    }
    dropped
}

/// Makes each of a tool's folders the same inside and in the profile's paths.
pub fn settle_folders(
    rules: &EnvRules,
    home: &Path,
    inside: &mut Environment,
    outside: &mut Environment,
) {
    for (name, default) in &rules.folders {
        let name = OsString::from(name);
        let given = inside.get(&name).or(outside.get(&name)).filter(|folder| !folder.is_empty());
        let given = given.and_then(|folder| std::path::absolute(folder).ok()).map(OsString::from);
        inside.extend(given.clone().map(|folder| (name.clone(), folder)));
        let folder = given.or_else(|| expand(default, home, outside));
        outside.extend(folder.map(|folder| (name, folder)));
    }
}

/// Replaces a leading `~` or `$NAME`. `None` if that variable does not hold an absolute path.
pub fn expand(rule: &str, home: &Path, outside: &Environment) -> Option<OsString> {
    let (first, rest) = rule.split_at(rule.find('/').unwrap_or(rule.len()));
    let start = match first.strip_prefix('$') {
        Some(name) => {
            let value = Path::new(outside.get(&OsString::from(name.trim_matches(['{', '}'])))?);
            Some(value).filter(|value| value.is_absolute())?
        }
        None if first == "~" => home,
        None => return Some(rule.into()),
    };
    let mut expanded = start.components().as_path().as_os_str().to_owned();
    expanded.push(rest);
    Some(expanded)
}
