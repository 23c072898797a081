//! `profile check`. It judges the rules as they are written, so a grant counts even where its path
//! is missing: a profile is often signed off on one machine and used on others.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::listing::{self, Rule};
use crate::base::pattern::is_guarded_name;
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::Config;
use crate::egress::EgressError;
use crate::egress::model::provider::is_built_in;
use crate::policy::environment::{Environment, expand, settle_folders};
use crate::policy::links::LinkGuard;
use crate::policy::profile::EnvRules;
use crate::policy::{Policy, PolicyError, Request};
use crate::protect::secrets::{is_secret, stored_keys};
use crate::run::risks;

#[derive(Debug, Serialize)]
pub struct Finding {
    /// The rule's key and value.
    pub grant: String,
    pub risk: String,
    pub from: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [grant, risk, from] = [&self.grant, &self.risk, &self.from].map(printable);
        write!(f, "{grant}: {risk}  # {from}")
    }
}

/// The dangerous grants that `profile` adds to the shipped ones.
pub fn check(profile: &str, state: &State) -> Result<Vec<Finding>, Box<dyn Error>> {
    let rules = listing::rules(profile, state)?;
    let machine = Machine::new(&rules, state)?;
    let mut found = Vec::new();
    for rule in rules.iter().filter(|rule| !rule.is_shipped()) {
        let (grant, from) = (format!("{} {}", rule.key, rule.value), rule.from.clone());
        found.extend(machine.risk_of(rule).map(|risk| Finding { grant, risk, from }));
    }
    for key in ["files.protect", "files.hide"] {
        if !rules.iter().any(|rule| rule.key == key && rule.is_shipped()) {
            let risk = "the shipped names are missing; extend `protected`".into();
            found.push(Finding { grant: key.into(), risk, from: profile.into() });
        }
    }
    // Last, because it makes a tool's folders.
    if found.is_empty() {
        let (policy, config) = (resolve(profile, state)?, Config::load(state)?);
        for rule in rules.iter().filter(|rule| !rule.is_shipped()) {
            let (grant, from) = (format!("{} {}", rule.key, rule.value), rule.from.clone());
            found.extend(machine.stored_key(rule, &policy).map(|risk| Finding {
                grant,
                risk,
                from,
            }));
        }
        let models = policy.models;
        let is_unknown =
            |name: &&String| !is_built_in(name) && !config.providers.contains_key(*name);
        if let Some(name) = models.providers.iter().chain(models.upstreams.keys()).find(is_unknown)
        {
            return Err(EgressError::UnknownProvider(name.clone()).into());
        }
    }
    Ok(found)
}

/// For the current folder, or for a project in the home folder if this cannot be a workspace.
pub fn resolve(profile: &str, state: &State) -> Result<Policy, PolicyError> {
    let (command, profiles) = (vec!["/bin/sh".into()], vec![profile.to_owned()]);
    let request = Request { command, profiles, ..Request::default() };
    match Policy::resolve(request.clone(), state) {
        Err(PolicyError::WideWorkspace(_) | PolicyError::StateGranted(_)) => {
            let stand_in = Request { workspace: Some("/usr/share".into()), ..request };
            let mut policy = Policy::resolve(stand_in, state)?;
            policy.files.workspace = policy.files.home.join("project");
            Ok(policy)
        }
        policy => policy,
    }
}

/// Where this machine keeps its programs and secrets, by the `default` profile.
struct Machine<'a> {
    policy: Policy,
    variables: Environment,
    links: LinkGuard<'a>,
}

impl<'a> Machine<'a> {
    fn new(rules: &[Rule], state: &'a State) -> Result<Self, PolicyError> {
        let (policy, mut variables) = (resolve("default", state)?, std::env::vars_os().collect());
        let folder = |rule: &Rule| {
            Some((rule.key.strip_prefix("env.folders.")?.to_owned(), parsed(&rule.value)?))
        };
        let env =
            EnvRules { folders: rules.iter().filter_map(folder).collect(), ..EnvRules::default() };
        settle_folders(&env, &policy.files.home, &mut Environment::new(), &mut variables);
        let mut machine = Self { policy, variables, links: LinkGuard::new(state, Vec::new()) };
        let toolchains = rules.iter().filter(|rule| rule.key == "files.tools" && rule.is_shipped());
        let toolchains: Vec<_> = toolchains.filter_map(|rule| machine.path(&rule.value)).collect();
        machine.policy.files.tools.extend(toolchains);
        Ok(machine)
    }

    fn path(&self, value: &Value) -> Option<PathBuf> {
        let files = &self.policy.files;
        let path = files.workspace.join(expand(value.as_str()?, &files.home, &self.variables)?);
        Some(self.links.resolve(&path).unwrap_or(path))
    }

    /// A key in a granted folder that the profile does not know as a login.
    fn stored_key(&self, rule: &Rule, policy: &Policy) -> Option<String> {
        let is_tools_own = matches!(&*rule.key, "files.state" | "files.config");
        let is_grant = is_tools_own || matches!(&*rule.key, "files.read" | "files.write");
        let grant = self
            .path(&rule.value)
            .filter(|it| is_grant && !it.starts_with(&policy.files.workspace))?;
        let mut unknown = stored_keys(&grant);
        unknown.retain(|file| !policy.logins.iter().any(|(login, _)| login == file));
        let (file, outcome) = match unknown.iter().find(|file| !is_secret(&policy.files, file)) {
            Some(file) => (file, "every command can read"),
            None => {
                (unknown.first().filter(|_| is_tools_own)?, "is hidden, so the tool will miss it")
            }
        };
        Some(format!(
            "{} holds a key, which {outcome}; name it in [[command.logins]] to keep the key outside",
            file.display()
        ))
    }

    fn is_guarded_in_workspace(&self, value: &Value) -> bool {
        let files = &self.policy.files;
        let path = self.path(value).filter(|path| path.starts_with(&files.workspace));
        path.is_some_and(|path| path != files.workspace && is_guarded_name(files, &path))
    }

    fn risk_of(&self, Rule { key, value, .. }: &Rule) -> Option<String> {
        let grant = || self.path(value).filter(|it| !it.starts_with(&self.policy.files.workspace));
        match key.split_once('.')? {
            ("files", "read" | "write") if self.is_guarded_in_workspace(value) => {
                Some("it lifts the rule for a hidden or protected name".into())
            }
            ("files", "write" | "state") => risks::of_write(&grant()?, &self.policy),
            ("files", "read" | "config" | "tools" | "public" | "cache") => {
                risks::of_read(&grant()?, &self.policy)
            }
            ("files", "protect" | "hide") => {
                value.as_str()?.starts_with('!').then(|| "it lifts the rule for those names".into())
            }
            ("files", name) if name.starts_with("harmless.") => risks::of_field(value.as_str()?),
            ("credentials", "forge") => {
                (value == "all").then(|| "it can merge, delete and change settings as you".into())
            }
            ("credentials", name) if name.ends_with(".key.command") => {
                Some("it runs a program outside the sandbox".into())
            }
            ("credentials", name) if name.ends_with(".key.file") => {
                let file = grant().filter(|it| !it.starts_with(&self.policy.files.state))?;
                risks::of_read(&file, &self.policy)
                    .map(|risk| format!("{risk}, and sends that file"))
            }
            ("credentials", name) if name.ends_with(".hosts") => risks::of_host(&parsed(value)?),
            ("network", "hosts" | "get") => risks::of_host(&parsed(value)?),
            ("network", "ports") => risks::of_port(parsed(value)?),
            // By the name that it is given, and by where that leads.
            ("network", "sockets") => risks::of_socket(value.as_str()?.as_ref())
                .or_else(|| risks::of_socket(&self.path(value)?)),
            ("env", "pass") => risks::of_variable(value.as_str()?),
            ("env", name) => risks::of_value(name.strip_prefix("set.")?, value.as_str()?),
            ("models", "account_access") => (value == true)
                .then(|| "it can read and remove the account's files, and start batches".into()),
            ("models", name) if name.starts_with("upstreams.") => {
                risks::of_upstream(&parsed(value)?)
            }
            _ => None,
        }
    }
}

/// The profile has been parsed as a whole, so each value has its key's type.
fn parsed<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}
