//! From a run's denials to a profile that the user reviews.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::approvals::{Answer, Outcome};
use crate::base::denial::{Denial, Guarantee};
use crate::base::pattern::is_guarded_name;
use crate::base::redact::REDACTED;
use crate::base::text::printable;
use crate::policy::Policy;
use crate::policy::grant::Grant;
use crate::policy::network::HostRule;
use crate::protect::secrets::is_secret;
use crate::records::History;
use crate::run::risks;

/// Below the home folder.
const AGENT_FOLDERS: [&str; 6] =
    [".claude", ".codex", ".gemini", ".aider", ".local/share/opencode", ".config/io.datasette.llm"];

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnedGrants {
    extends: String,
    read: BTreeSet<String>,
    write: BTreeSet<String>,
    hosts: BTreeSet<String>,
    ports: BTreeSet<u16>,
    publish: BTreeSet<u16>,
    /// What was denied and is not offered, with why.
    left_out: BTreeMap<String, String>,
}

impl LearnedGrants {
    /// `policy` is that of the run's profile, in the run's workspace.
    pub fn new(history: &History, policy: &Policy) -> Self {
        let mut learned = Self { extends: policy.profile.clone(), ..Self::default() };
        // What the user said yes to was never denied.
        for question in &history.questions {
            if let Outcome::Answered { answer, .. } = question.outcome
                && answer != Answer::No
            {
                learned.add(question.grant.iter().cloned());
            }
        }
        for denial in &history.denials {
            if let Err(why) = learned.take(denial, policy) {
                learned.left_out.insert(format!("{} {}", denial.action, denial.target), why);
            }
        }
        let (all, read) = (learned.write.clone(), learned.read.clone());
        let is_granted = |above: &Path| above.to_str().is_some_and(|above| all.contains(above));
        learned.write.retain(|path| !Path::new(path).ancestors().skip(1).any(is_granted));
        let is_granted = |above: &Path| {
            is_granted(above) || above.to_str().is_some_and(|above| read.contains(above))
        };
        learned.read.retain(|path| {
            !all.contains(path) && !Path::new(path).ancestors().skip(1).any(is_granted)
        });
        learned
    }

    fn add(&mut self, grants: impl Iterator<Item = Grant>) {
        for grant in grants {
            match grant {
                Grant::Host(rule) => _ = self.hosts.insert(rule.to_string()),
                Grant::Publish(port) => _ = self.publish.insert(port),
                Grant::Read(path) => _ = self.read.insert(path.to_string_lossy().into()),
                Grant::Write(path) => _ = self.write.insert(path.to_string_lossy().into()),
            }
        }
    }

    fn take(&mut self, denial: &Denial, policy: &Policy) -> Result<(), String> {
        let refuse = |risk: Option<String>| risk.map_or(Ok(()), Err);
        let [flag, value] = &denial.flag[..] else { return Err(denial.reason.clone()) };
        if printable(value) != *value || value.contains('\u{fffd}') || value.contains(REDACTED) {
            return Err("its name cannot be shown as it is".into());
        }
        match (denial.guarantee, flag.as_str()) {
            (Guarantee::Files, "--read") => {
                let grant = Path::new(value);
                if is_secret(&policy.files, grant)
                    || is_secret(&policy.files, denial.target.as_ref())
                {
                    return Err("it holds secrets".into());
                }
                if AGENT_FOLDERS.iter().any(|it| {
                    policy.files.home.join(it).starts_with(grant)
                        || grant.starts_with(policy.files.home.join(it))
                }) {
                    return Err("it is an agent's own folder, which only its profile guards".into());
                }
                if grant.canonicalize().ok().as_deref() != Some(grant) {
                    return Err("it is gone, or has become a link".into());
                }
                refuse(risks::of_read(grant, policy))?;
                self.read.insert(value.clone());
            }
            (Guarantee::Files, "--write") => {
                let grant = Path::new(value);
                if [grant, denial.target.as_ref()]
                    .iter()
                    .any(|path| is_guarded_name(&policy.files, path))
                {
                    return Err("it is a secret or protected name".into());
                }
                if AGENT_FOLDERS
                    .iter()
                    .any(|folder| grant.starts_with(policy.files.home.join(folder)))
                {
                    return Err("it is an agent's own folder, which only its profile guards".into());
                }
                if grant.canonicalize().ok().as_deref() != Some(grant) {
                    return Err("it is gone, or has become a link".into());
                }
                if grant.starts_with(&policy.files.workspace) {
                    return Err("the profile makes the workspace read-only".into());
                }
                refuse(risks::of_write(grant, policy))?;
                self.write.insert(value.clone());
            }
            (Guarantee::Network, "--allow-host") => {
                let rule = value.parse::<HostRule>().map_err(|error| error.to_string())?;
                let is_wide = value.contains(['*', '/']);
                refuse(risks::of_host(&rule).or(is_wide.then(|| "it names many hosts".into())))?;
                self.hosts.insert(rule.to_string());
            }
            (Guarantee::Network, "--allow-port") => {
                let port = value.parse::<u16>().map_err(|error| error.to_string())?;
                refuse(risks::of_port(port))?;
                self.ports.insert(port);
            }
            (Guarantee::Network, "--allow-socket") => {
                return Err("a socket's server acts outside the sandbox; add it yourself".into());
            }
            _ => return Err(denial.reason.clone()),
        }
        Ok(())
    }
}

/// As a profile. What the run chose is only ever a quoted value, or one line of a comment.
impl fmt::Display for LearnedGrants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# The run chose what to try, so review each line before you use this.")?;
        let extends = match Vec::from_iter(self.extends.split(crate::policy::STACKED)) {
            stacked if stacked.len() > 1 => toml::Value::from(stacked),
            _ => toml::Value::from(&*self.extends),
        };
        writeln!(f, "extends = {extends}")?;
        let texts =
            |all: &BTreeSet<String>| all.iter().map(|text| toml::Value::from(&**text)).collect();
        let numbers =
            |all: &BTreeSet<u16>| all.iter().map(|port| i64::from(*port).into()).collect();
        let lists: [(_, Vec<toml::Value>); 5] = [
            ("files.read", texts(&self.read)),
            ("files.write", texts(&self.write)),
            ("network.hosts", texts(&self.hosts)),
            ("network.ports", numbers(&self.ports)),
            ("network.publish", numbers(&self.publish)),
        ];
        for (key, values) in lists.iter().filter(|(_, values)| !values.is_empty()) {
            writeln!(f, "\n{key} = [")?;
            values.iter().try_for_each(|value| writeln!(f, "  {value},"))?;
            writeln!(f, "]")?;
        }
        if !self.left_out.is_empty() {
            writeln!(f, "\n# Denied, and not offered:")?;
        }
        let mut left_out = self.left_out.iter();
        left_out
            .try_for_each(|(what, why)| writeln!(f, "#   {}: {}", printable(what), printable(why)))
    }
}
