//! The `[credentials]` table: which of the user's logins a run may use without holding them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::network::HostRule;
use super::requests::RequestRule;

/// docs/reference/credentials.md describes each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// By the variable that holds the placeholder.
    pub secrets: BTreeMap<String, SecretRule>,
    pub git: Vec<GitRight>,
    /// URLs that count as remotes, besides the workspace's own.
    pub remotes: Vec<String>,
    pub forge: Option<ForgeAccess>,
    pub registries: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretRule {
    pub hosts: Vec<HostRule>,
    /// Default: the supervisor's variable of the same name.
    pub key: Option<KeySource>,
    /// With none, any request may carry the secret.
    pub requests: Vec<RequestRule>,
    /// With none, any header that could be meant for a credential may.
    pub headers: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeySource {
    Env(String),
    /// Absolute, below `~`, or relative to the state folder.
    File(PathBuf),
    /// A name given to systemd's `LoadCredential=`.
    Credential(String),
    /// A program and its arguments. No shell reads them.
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GitRight {
    /// Fetch from the workspace's remotes
    Fetch,
    /// Also push to them, but not by force, to delete, or to the default branch
    Push,
    /// Sign commits and tags
    Sign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ForgeAccess {
    /// Change nothing
    Read,
    /// Also open and edit the pull requests and issues of the workspace's repository
    Repo,
    /// All that the login may do
    All,
}

impl Credentials {
    pub fn extend(&mut self, later: Self) {
        later.secrets.into_iter().for_each(|(name, rule)| self.add_secret(name, rule));
        self.git.extend(later.git);
        self.remotes.extend(later.remotes);
        self.forge = later.forge.or(self.forge);
        self.registries = later.registries.or(self.registries);
    }

    pub fn add_secret(&mut self, name: String, later: SecretRule) {
        let rule = self.secrets.entry(name).or_default();
        rule.hosts.extend(later.hosts);
        rule.key = later.key.or(rule.key.take());
        rule.requests.extend(later.requests);
        rule.headers.extend(later.headers);
    }

    pub fn signs(&self) -> bool {
        self.git.contains(&GitRight::Sign)
    }

    /// For the start event. It names no source and no value.
    pub fn describe(&self) -> serde_json::Value {
        // No `..`: the start event and its hash must have every field.
        let Self { secrets, git, remotes, forge, registries } = self;
        let secret = |(name, rule): (&String, &SecretRule)| {
            // Where the key comes from grants nothing, and a command that prints it may hold it.
            let SecretRule { hosts, requests, headers, key: _ } = rule;
            serde_json::json!({"name": name, "hosts": hosts, "requests": requests, "headers": headers})
        };
        serde_json::json!({
            "variables": Vec::from_iter(secrets.iter().map(secret)),
            "git": git,
            "remotes": remotes,
            "forge": forge,
            "registries": *registries == Some(true),
        })
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// `NAME=HOST[,HOST]`.
#[derive(Clone, Debug)]
pub struct SecretFlag {
    pub name: String,
    pub rule: SecretRule,
}

impl FromStr for SecretFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = text.split_once('=').filter(|(name, _)| is_variable_name(name.trim()));
        let (name, list) = named
            .ok_or("write a variable's name and its hosts, as in API_TOKEN=api.example.com")?;
        // A comma also separates the ports of one host.
        let mut hosts = Vec::<String>::new();
        for part in list.split(',').map(str::trim) {
            match hosts.last_mut().filter(|_| part.parse::<u16>().is_ok()) {
                Some(host) => host.extend([",", part]),
                None => hosts.push(part.into()),
            }
        }
        let hosts = hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>();
        let hosts = hosts.map_err(|error: super::network::HostError| error.to_string())?;
        Ok(Self { name: name.trim().into(), rule: SecretRule { hosts, ..SecretRule::default() } })
    }
}
