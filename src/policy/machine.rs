//! The administrator's bounds on every run. They are applied last, to the resolved policy, so it
//! does not matter which flag, file or answer a grant came from.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::credentials::{KeySource, SecretRule};
use super::environment::is_named_by;
use super::grant::Grant;
use super::limits::Limits;
use super::network::{HostRule, Target};
use super::profile::patterns;
use super::project::restricts;
use super::{Policy, PolicyError};
use crate::base::denial::Guarantee;
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::base::pattern::{covering, literal_pattern};
use crate::base::text::printable;
use crate::base::toml_file::{parse_toml, read_text};

/// No variable or flag moves it.
pub const PATH: &str = "/etc/ari-supervise/policy.toml";

/// A list that is `None` sets no bound. docs/reference/machine-policy.md describes each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MachinePolicy {
    accept_gaps: Option<Vec<Guarantee>>,
    files: FileBounds,
    network: NetworkBounds,
    env: EnvBounds,
    limits: Limits,
    /// Of the file's text.
    #[serde(skip)]
    sha256: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FileBounds {
    write: Option<Vec<PathBuf>>,
    #[serde(deserialize_with = "patterns")]
    protect: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    hide: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NetworkBounds {
    hosts: Option<Vec<HostRule>>,
    publish: Option<Vec<u16>>,
    sockets: Option<Vec<PathBuf>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EnvBounds {
    withhold: Vec<String>,
}

impl MachinePolicy {
    /// Only a missing file means that there is none.
    pub fn load() -> Result<Option<Self>, PolicyError> {
        let text = match read_text(PATH.as_ref()) {
            Err(error) if error.is_missing_file() && !Path::new(PATH).is_symlink() => {
                return Ok(None);
            }
            text => text?,
        };
        // HOME is the user's to set, so the account's own folder comes first.
        let account = crate::base::account::own().map(|account| account.dir.clone());
        let homes = Vec::from_iter(account.into_iter().chain(std::env::home_dir()).map(real));
        Self::parse(&text, &homes).map(Some)
    }

    /// `~` opens only the first of `homes`, and closes a name in each.
    pub fn parse(text: &str, homes: &[PathBuf]) -> Result<Self, PolicyError> {
        let mut policy: Self = parse_toml(PATH, text)?;
        policy.sha256 = hex::encode(Sha256::digest(text));
        let Limits { runs_per_hour, tokens_per_day, cost_per_day, .. } = policy.limits;
        if runs_per_hour.or(tokens_per_day).is_some() || cost_per_day.is_some() {
            return Err(PolicyError::Machine(
                "limits by the hour or day are counted in the user's own folder, and cannot be \
                 held; use max_tokens or max_cost"
                    .into(),
            ));
        }
        for list in [&mut policy.files.protect, &mut policy.files.hide] {
            if let Some(bad) = list.iter().find(|it| !restricts(it) || it.starts_with('$')) {
                let problem = format!("`{bad}` must not be an exception or name a variable");
                return Err(PolicyError::Machine(problem));
            }
            let spelled_out = |pattern: &String| match pattern.strip_prefix("~/") {
                Some(rest) => {
                    homes.iter().map(|home| format!("{}/{rest}", literal_pattern(home))).collect()
                }
                None => vec![pattern.clone()],
            };
            *list = list.iter().flat_map(spelled_out).collect();
        }
        // For a run as root.
        policy.files.protect.extend(Path::new(PATH).parent().map(literal_pattern));
        for path in policy.files.write.iter_mut().chain(&mut policy.network.sockets).flatten() {
            let at_home = path.strip_prefix("~").ok().zip(homes.first());
            // A link below the home folder is the user's, and so is not followed.
            *path = match at_home {
                Some((rest, home)) => home.join(rest),
                None if path.is_absolute() => real(path.clone()),
                None => {
                    let problem = format!("`{}` must start with / or ~", path.display());
                    return Err(PolicyError::Machine(problem));
                }
            };
        }
        Ok(policy)
    }

    /// For the start event and `doctor`.
    pub fn describe(&self) -> serde_json::Value {
        serde_json::json!({"path": PATH, "sha256": self.sha256})
    }

    /// If so, a user's `!` pattern could open a part of what it names.
    pub fn has_patterns(&self) -> bool {
        self.files.protect.len() > 1 || !self.files.hide.is_empty()
    }

    pub fn allows(&self, grant: &Grant) -> bool {
        let NetworkBounds { hosts, publish, .. } = &self.network;
        match grant {
            Grant::Host(rule) => hosts.as_ref().is_none_or(|bounds| {
                bounds.iter().any(|bound| rule.within(bound).as_ref() == Some(rule))
            }),
            Grant::Publish(port) => publish.as_ref().is_none_or(|ports| ports.contains(port)),
            Grant::Read(path) => !self.hides(path),
            Grant::Write(path) => {
                !self.hides(path)
                    && covering(&self.files.protect, path).is_none()
                    && self.files.write.as_ref().is_none_or(|folders| is_within(path, folders))
            }
        }
    }

    pub fn allows_server(&self, target: &Target) -> bool {
        self.network.hosts.as_ref().is_none_or(|all| all.iter().any(|rule| rule.allows(target)))
    }

    /// Whether `target` may lead to `address`, which is not public. `*` stands for public hosts only.
    pub fn allows_private(&self, target: &Target, address: &Target) -> bool {
        let names = |rule: &HostRule| !rule.is_any() && rule.allows(target) || rule.allows(address);
        self.network.hosts.as_ref().is_none_or(|all| all.iter().any(names))
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        covering(&self.files.hide, path).is_some()
    }

    /// Takes from `policy` all that goes past the bounds. Gives a line that names it.
    pub fn enforce(&self, policy: &mut Policy) -> Result<Option<String>, PolicyError> {
        if self.hides(&policy.files.workspace) {
            return Err(PolicyError::HiddenWorkspace(policy.files.workspace.clone()));
        }
        let mut taken = self.bound_files(&mut policy.files);
        let network = &mut policy.network;
        if self.network.hosts.is_some() {
            network.hosts.extend(network.ports.drain(..).map(HostRule::loopback));
        }
        taken.extend(self.bound_hosts(&mut network.hosts, "--allow-host "));
        taken.extend(self.bound_hosts(&mut network.get, "--allow-get "));
        policy.credentials.secrets.retain(|name, SecretRule { hosts, .. }| {
            let closed = self.bound_hosts(hosts, &format!("--secret {}=", printable(name)));
            let is_left = closed.is_empty() || !hosts.is_empty();
            taken.extend(closed);
            is_left
        });
        for ports in [&mut network.publish, &mut policy.saved_ports] {
            let closed = ports.extract_if(.., |port| !self.allows(&Grant::Publish(*port)));
            taken.extend(closed.map(|port| Grant::Publish(port).to_string()));
        }
        if let Some(bounds) = &self.network.sockets {
            let closed = network.sockets.extract_if(.., |socket| !bounds.contains(socket));
            taken.extend(closed.map(|socket| format!("--allow-socket {}", printable(socket))));
        }
        if let Some(bounds) = &self.accept_gaps {
            let closed = policy.accepted_gaps.extract_if(.., |gap| !bounds.contains(gap));
            taken.extend(closed.map(|gap| format!("--accept-gap {gap}")));
        }
        let withheld = policy
            .environment
            .extract_if(.., |name, _| is_named_by(&self.env.withhold, &name.to_string_lossy()));
        taken.extend(withheld.map(|(name, _)| format!("--env {}", printable(name))));
        let is_withheld = |name: &String, rule: &mut SecretRule| {
            let source = if let Some(KeySource::Env(source)) = &rule.key { source } else { name };
            is_named_by(&self.env.withhold, source)
        };
        let withheld = policy.credentials.secrets.extract_if(.., is_withheld);
        taken.extend(withheld.map(|(name, _)| format!("--env {}", printable(name))));
        if self.limits.is_raised_by(&policy.limits) {
            taken.push("higher limits".into());
        }
        policy.limits.tighten(&self.limits);
        Ok((!taken.is_empty()).then(|| {
            format!("the machine's policy, {PATH}, takes from this run: {}", taken.join(", "))
        }))
    }

    /// Leaves of each rule the part within the bounds. Names those that lose any, after `flag`.
    fn bound_hosts(&self, rules: &mut Vec<HostRule>, flag: &str) -> Vec<String> {
        let wide =
            Vec::from_iter(rules.extract_if(.., |it| !self.allows(&Grant::Host(it.clone()))));
        for bound in self.network.hosts.iter().flatten() {
            rules.extend(wide.iter().filter_map(|rule| rule.within(bound)));
        }
        wide.iter().map(|rule| format!("{flag}{rule}")).collect()
    }

    fn bound_files(&self, files: &mut Files) -> Vec<String> {
        let may_write = |path: &PathBuf| self.allows(&Grant::Write(path.clone()));
        let read_only = Vec::from_iter(files.write.extract_if(.., |path| !may_write(path)));
        let mut taken = Vec::from_iter(read_only.iter().cloned().map(Grant::Write));
        files.read.splice(..0, read_only);
        taken.extend(files.devices.extract_if(.., |path| !may_write(path)).map(Grant::Write));
        files.tool_state.retain(may_write);
        files.harmless.retain(|path, _| may_write(path));
        taken.extend(files.named_write.extract_if(.., |path| !may_write(path)).map(Grant::Write));
        for list in [&mut files.read, &mut files.named_read] {
            taken.extend(list.extract_if(.., |path| self.hides(path)).map(Grant::Read));
        }
        // These are not searched for hidden names, and a settings file may be a link.
        for list in [&mut files.tools, &mut files.public, &mut files.caches, &mut files.settings] {
            list.retain(|path| !self.hides(&real(path.clone())));
        }
        // Last, since the last pattern that matches decides.
        for (all, ours) in
            [(&mut files.protect, &self.files.protect), (&mut files.hide, &self.files.hide)]
        {
            let is_inside = |path: &str| covering(ours, path.as_ref()).is_some();
            all.retain(|it| !ours.contains(it) && !it.strip_prefix('!').is_some_and(is_inside));
            all.extend(ours.iter().cloned());
        }
        let names = std::collections::BTreeSet::from_iter(taken.iter().map(Grant::to_string));
        names.into_iter().collect()
    }
}

fn real(path: PathBuf) -> PathBuf {
    path.canonicalize().unwrap_or(path)
}
