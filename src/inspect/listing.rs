//! A profile's rules one by one, each with the profile that it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::base::state::State;
use crate::base::text::printable;
use crate::base::toml_file::{parse_toml, read_toml};
use crate::base::units::{Bytes, Span};
use crate::policy::PolicyError;
use crate::policy::links::LinkGuard;
use crate::policy::machine::{self, MachinePolicy};
use crate::policy::models::spend;
use crate::policy::models::spend::Dollars;
use crate::policy::profile::{Library, SHIPPED, Source, TOOLCHAINS};
use crate::policy::project::Project;
use crate::sandbox::caps;

#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    /// Such as `files.write`.
    pub key: String,
    pub value: Value,
    pub from: String,
    /// It is one of a list, not a single value.
    #[serde(skip)]
    adds_up: bool,
}

impl Rule {
    /// Otherwise `from` is a file's path.
    pub fn is_shipped(&self) -> bool {
        SHIPPED.iter().chain(TOOLCHAINS).any(|(name, _)| *name == self.from)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{} {}", self.key, self.value);
        write!(f, "{:70}  # {}", printable(line), printable(&self.from))
    }
}

/// Each profile's name, with its file or `shipped`.
pub fn names(state: &State) -> BTreeMap<String, String> {
    let shipped = SHIPPED.iter().map(|(name, _)| ((*name).to_owned(), "shipped".to_owned()));
    let files = std::fs::read_dir(state.root().join("profiles")).into_iter().flatten().flatten();
    let own = files.filter_map(|file| {
        let name = file.file_name().to_str()?.strip_suffix(".toml")?.to_owned();
        Some((name, file.path().to_string_lossy().into_owned()))
    });
    shipped.chain(own).collect()
}

/// By key, and within a key in the order that they apply.
pub fn rules(name: &str, state: &State) -> Result<Vec<Rule>, PolicyError> {
    let mut rules = BTreeMap::new();
    for (source, _) in
        (Library { state, links: &LinkGuard::new(state, Vec::new()) }).layers(name)?
    {
        let (tree, from) = match source {
            Source::Shipped(name, text) => (parse_toml(name, text)?, name.to_owned()),
            Source::File(path) => (read_toml(&path)?, path.to_string_lossy().into_owned()),
        };
        add(String::new(), tree, &from, &mut rules);
    }
    rules.remove("extends");
    Ok(rules.into_values().flatten().collect())
}

/// What else bears on a run in `folder`: its `.ari.toml`, and the machine's policy.
pub fn surrounding_rules(folder: &Path, state: &State) -> Result<Vec<Rule>, PolicyError> {
    let library = Library { state, links: &LinkGuard::new(state, Vec::new()) };
    let project = Project::load(folder, &library)?.map(|project| {
        let caveat =
            if project.is_trusted { "" } else { " (not trusted: only what narrows counts)" };
        (project.path, caveat)
    });
    let machine = MachinePolicy::load()?.map(|_| (machine::PATH.into(), " (a bound on every run)"));
    let mut all = Vec::new();
    for (path, caveat) in project.into_iter().chain(machine) {
        let (mut rules, from) = (BTreeMap::new(), format!("{}{caveat}", path.display()));
        add(String::new(), read_toml(&path)?, &from, &mut rules);
        for (key, list) in rules {
            // An empty list allows nothing, which is worth a line.
            let empty =
                Rule { key, value: Value::Array(Vec::new()), from: from.clone(), adds_up: true };
            all.extend(if list.is_empty() { vec![empty] } else { list });
        }
    }
    Ok(all)
}

fn add(key: String, tree: Value, from: &str, rules: &mut BTreeMap<String, Vec<Rule>>) {
    let rule = |value, adds_up| Rule { key: key.clone(), value, from: from.to_owned(), adds_up };
    match tree {
        Value::Object(table) => {
            // A provider's wiring is replaced as a whole.
            if key.rsplit_once('.').is_some_and(|(above, _)| above == "command.routed") {
                rules.retain(|other, _| !other.starts_with(&format!("{key}.")));
            }
            for (name, inner) in table {
                add(
                    if key.is_empty() { name } else { format!("{key}.{name}") },
                    inner,
                    from,
                    rules,
                );
            }
        }
        Value::Array(items) => rules
            .entry(key.clone())
            .or_default()
            .extend(items.into_iter().map(|item| rule(item, true))),
        value => _ = rules.insert(key.clone(), vec![rule(value, false)]),
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub added: bool,
    /// Where that is not certain, it counts as wider.
    pub widens: bool,
    #[serde(flatten)]
    pub rule: Rule,
}

pub fn changes(old: &[Rule], new: &[Rule]) -> Vec<Change> {
    let mut changes = Vec::new();
    for (these, others, added) in [(old, new, false), (new, old, true)] {
        let identity = |rule: &Rule| (rule.key.clone(), rule.value.to_string());
        let known: std::collections::HashSet<_> = others.iter().map(identity).collect();
        for rule in these.iter().filter(|rule| !known.contains(&identity(rule))) {
            let other =
                (!rule.adds_up).then(|| others.iter().find(|o| o.key == rule.key)).flatten();
            let widens = match (added, other) {
                // An empty list allows everything, so its first entry narrows.
                _ if is_secrets_limit(rule) && others.iter().all(|it| it.key != rule.key) => {
                    let hosts = rule.key.rsplit_once('.').map(|it| format!("{}.hosts", it.0));
                    !added && others.iter().any(|it| Some(&it.key) == hosts.as_ref())
                }
                (true, Some(old)) => !is_tighter(rule, old),
                (false, Some(_)) => false,
                (false, None) if may_protect(rule) => true,
                (_, None) => added != restricts(rule),
            };
            changes.push(Change { added, widens, rule: rule.clone() });
        }
    }
    changes.extend(overruled_exceptions(old, new));
    changes
}

/// The last pattern that matches decides, so an exception that moves to the end opens more.
fn overruled_exceptions(old: &[Rule], new: &[Rule]) -> Vec<Change> {
    let is_exception = |rule: &&Rule| is_pattern(rule) && !restricts(rule);
    let after = |rules: &[Rule], exception: &Rule| {
        let same = |rule: &Rule| rule.key == exception.key && rule.value == exception.value;
        let later = &rules[rules.iter().rposition(same)?..];
        let later = later.iter().filter(|rule| rule.key == exception.key && restricts(rule));
        Some(later.map(|rule| rule.value.to_string()).collect::<std::collections::HashSet<_>>())
    };
    let has_moved = |exception: &&Rule| {
        after(old, exception).zip(after(new, exception)).is_some_and(|(old, now)| {
            let mut overtaken = new
                .iter()
                .filter(|rule| rule.key == exception.key)
                .map(|rule| rule.value.to_string());
            overtaken.any(|pattern| old.contains(&pattern) && !now.contains(&pattern))
        })
    };
    let moved = new.iter().filter(is_exception).filter(has_moved);
    moved.map(|rule| Change { added: true, widens: true, rule: rule.clone() }).collect()
}

fn is_secrets_limit(rule: &Rule) -> bool {
    rule.key.starts_with("credentials.secrets.")
        && [".requests", ".headers"].iter().any(|end| rule.key.ends_with(end))
}

fn is_pattern(rule: &Rule) -> bool {
    ["files.protect", "files.hide"].contains(&&*rule.key)
}

fn restricts(rule: &Rule) -> bool {
    match &*rule.key {
        _ if is_pattern(rule) => !rule.value.as_str().is_some_and(|text| text.starts_with('!')),
        "files.private" | "network.deny" => true,
        "files.workspace" => rule.value == "read",
        "models.block_injections" => rule.value == true,
        "models.account_access" => rule.value == false,
        "limits.timeout" => amount(rule).is_some_and(|amount| amount > 0),
        key => amount(rule).is_some_and(|amount| amount <= default_amount(key)),
    }
}

/// Wiring can hide a key or turn a feature off, so losing it is as uncertain as gaining it.
fn may_protect(rule: &Rule) -> bool {
    let keys = ["command.", "env.set.", "env.folders.", "models.upstreams."];
    keys.iter().any(|start| rule.key.starts_with(start))
}

/// The default for memory is most of the machine's, so any figure counts as less.
fn default_amount(key: &str) -> u128 {
    match key {
        "limits.grace" => caps::DEFAULT_GRACE.as_nanos(),
        "limits.processes" => caps::DEFAULT_PROCESSES.into(),
        "limits.file_size" => caps::DEFAULT_FILE_SIZE.into(),
        "limits.open_files" => caps::DEFAULT_OPEN_FILES.into(),
        _ => u128::MAX,
    }
}

fn is_tighter(new: &Rule, old: &Rule) -> bool {
    match amount(new).zip(amount(old)) {
        Some((new_amount, old_amount)) if new.key == "limits.timeout" => {
            new_amount > 0 && (old_amount == 0 || new_amount <= old_amount)
        }
        Some((new, old)) => new <= old,
        None => restricts(new),
    }
}

fn amount(rule: &Rule) -> Option<u128> {
    let value = rule.value.clone();
    match rule.key.strip_prefix("limits.")? {
        "timeout" | "grace" | "cpu" => {
            Some(serde_json::from_value::<Span>(value).ok()?.0.as_nanos())
        }
        "memory" | "file_size" => Some(serde_json::from_value::<Bytes>(value).ok()?.0.into()),
        "max_tokens" | "tokens_per_day" => spend::tokens(value).ok()?.map(u128::from),
        "max_cost" | "cost_per_day" => {
            Some(serde_json::from_value::<Dollars>(value).ok()?.0.into())
        }
        _ => value.as_u64().map(u128::from),
    }
}
