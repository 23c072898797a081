//! The Linux plan, for `profile explain` and `profile render`.

use std::path::{Path, PathBuf};

use nix::sys::resource::Resource;
use serde_json::{Value, json};

use super::preview::{Answer, PlanInputs, Preview};
use crate::base::run_id::RunId;
use crate::base::text::printable;
use crate::base::units::{Bytes, Span};
use crate::policy::Policy;
use crate::protect::Survey;
use crate::protect::names::Protection;
use crate::run::LaunchError;
use crate::sandbox::Step;
use crate::sandbox::linux::host::Host;
use crate::sandbox::linux::plan::{Plan, Right, Zone};
use crate::sandbox::linux::private_names::PrivateNames;
use crate::sandbox::linux::view::Source;

struct Planned {
    policy: Policy,
    survey: Survey,
    plan: Plan,
}

/// As on this host, if it allows namespaces.
pub fn preview_linux(inputs: PlanInputs) -> Result<Box<dyn Preview>, LaunchError> {
    let PlanInputs { policy, survey, store } = inputs;
    let host = Host::probe(&policy.files).step("look at this host")?;
    let run = RunId::new().step("make an id for the run")?;
    let plan = Plan::new(&policy, &host, &survey.masks, &run, store)?;
    Ok(Box::new(Planned { policy, survey, plan }))
}

impl Planned {
    fn zone(&self, path: &Path) -> Option<&(PathBuf, Zone)> {
        let holding = self.plan.zones.iter().filter(|(root, _)| path.starts_with(root));
        holding.max_by_key(|(root, _)| root.as_os_str().len())
    }
}

impl Preview for Planned {
    fn may_read(&self, path: &Path) -> Answer {
        let files = &self.policy.files;
        if path.starts_with(&files.state) {
            return (false, "it belongs to the supervisor, and no grant opens it".into());
        }
        if self.survey.masks.shown(path).is_some() {
            return (false, "it is a hidden secret; naming it in --read shows it".into());
        }
        if files.settings.iter().any(|settings| settings == path) {
            return (true, "files.settings gives a copy without credentials".into());
        }
        if self.plan.view.is_private(path) {
            return (false, "the run has a private folder there, without the host's files".into());
        }
        let is_reading = |(above, right): &&(PathBuf, Right)| {
            path.starts_with(above) && matches!(right, Right::Read | Right::Change | Right::Device)
        };
        let lists = [
            ("files.write", &files.write),
            ("files.read", &files.read),
            ("files.cache", &files.caches),
            ("files.tools", &files.tools),
        ];
        let grant = lists.iter().find_map(|(key, grants)| {
            Some((*key, grants.iter().find(|grant| path.starts_with(grant))?))
        });
        match grant.or(self
            .plan
            .rules
            .iter()
            .find(is_reading)
            .map(|rule| ("the system's", &rule.0)))
        {
            Some((_, grant)) if *grant == files.workspace => {
                (true, "it is in the workspace".into())
            }
            Some((key, grant)) => (true, format!("it is in {key} {}", printable(grant))),
            None => (false, "it is outside the grants; add --read".into()),
        }
    }

    fn may_write(&self, path: &Path) -> Answer {
        let files = &self.policy.files;
        let is_device =
            |(device, right): &(PathBuf, Right)| *right == Right::Device && device == path;
        if self.plan.rules.iter().any(is_device) {
            return (true, "it is one of the run's devices".into());
        }
        match self.zone(path) {
            Some((_, Zone::State)) => {
                (false, "it belongs to the supervisor, and no grant opens it".into())
            }
            Some((_, Zone::Private)) => {
                let names = PrivateNames::new(&self.plan.view, files, Vec::new());
                let objection = names.objection("write", path);
                let private = || "a change there stays private to the sandbox".into();
                (false, objection.map_or_else(private, |it| format!("{}; add --write", it.reason)))
            }
            Some((_, Zone::Closed)) | None => {
                (false, "it is outside the write grants; add --write".into())
            }
            Some((grant, Zone::Supervised)) => {
                match Protection::new(files, &self.survey).objection(path) {
                    Some(reason) => (false, format!("{reason}; naming it in --write opens it")),
                    None if *grant == files.workspace => (true, "it is in the workspace".into()),
                    None => (true, format!("it is in files.write {}", printable(grant))),
                }
            }
        }
    }

    fn to_json(&self) -> Value {
        fn each<'a, T: std::fmt::Debug + 'a>(
            all: impl Iterator<Item = (&'a PathBuf, &'a T)>,
        ) -> Value {
            all.map(|(path, what)| json!([format!("{what:?}"), path.to_string_lossy()])).collect()
        }
        let (plan, caps) = (&self.plan, &self.plan.caps);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        json!({
            "profile": self.policy.profile,
            "landlockAbi": plan.landlock_abi,
            "acceptedGaps": plan.gaps.iter().map(ToString::to_string).collect::<Value>(),
            "mounts": each(plan.view.mounts.iter()),
            "links": plan.view.links.iter().map(|(link, to)| json!([text(link), text(to)])).collect::<Value>(),
            "landlock": each(plan.rules.iter().map(|(path, right)| (path, right))),
            "zones": each(plan.zones.iter().map(|(path, zone)| (path, zone))),
            "masks": self.survey.masks.paths().map(text).collect::<Value>(),
            "hosts": self.policy.network.rules().0,
            "publish": self.policy.network.publish,
            "variables": self.policy.environment.keys().map(|name| name.to_string_lossy()).collect::<Value>(),
            "timeoutMs": caps.timeout.map(|time| time.as_millis()),
            "memory": caps.memory,
            "processes": caps.processes,
            "rlimits": caps.rlimits.iter().map(|(name, bound)| json!([format!("{name:?}"), bound])).collect::<Value>(),
        })
    }

    fn to_text(&self) -> String {
        let (plan, policy, caps) = (&self.plan, &self.policy, &self.plan.caps);
        let mut text = format!(
            "Profile {} in {}\n",
            printable(&policy.profile),
            printable(&policy.files.workspace)
        );
        let mut section = |title: &str, rows: Vec<String>| {
            text += &format!("\n{title}{}\n", if rows.is_empty() { ": none" } else { "" });
            text.extend(rows.iter().map(|row| format!("  {row}\n")));
        };
        let row = |what: &str, path: &Path| format!("{what:24}{}", printable(path));
        let mounts = plan.view.mounts.iter().map(|(path, source)| row(of_mount(*source), path));
        section("Mounts over the host's tree, which is read-only", mounts.collect());
        let link =
            |(link, to): &(PathBuf, PathBuf)| format!("{} -> {}", printable(link), printable(to));
        section("Links", plan.view.links.iter().map(link).collect());
        let abi = plan.landlock_abi.map_or("not in use".into(), |abi| format!("ABI {abi}"));
        let rules = plan.rules.iter().map(|(path, right)| row(of_right(*right), path));
        section(&format!("Landlock ({abi}) refuses all but"), rules.collect());
        let zones = plan.zones.iter().map(|(path, zone)| row(of_zone(*zone), path));
        section("Changes, by the innermost path; all others are refused", zones.collect());
        section("Hidden files", self.survey.masks.paths().map(printable).collect());
        section("Hosts", policy.network.rules().0.iter().map(ToString::to_string).collect());
        let ports = policy.network.publish.iter().chain(&policy.saved_ports);
        section("Published ports", ports.map(ToString::to_string).collect());
        section("Variables", policy.environment.keys().map(printable).collect());
        let mut limits = vec![
            format!(
                "{:24}{}",
                "timeout",
                caps.timeout.map_or("none".into(), |it| Span(it).to_string())
            ),
            format!("{:24}{}", "memory", Bytes(caps.memory)),
            format!("{:24}{}", "processes and threads", caps.processes),
        ];
        limits.extend(caps.rlimits.iter().map(|&(resource, bound)| {
            let (name, bound) = match resource {
                Resource::RLIMIT_CORE => ("core dumps", Bytes(bound).to_string()),
                Resource::RLIMIT_FSIZE => ("size of a file", Bytes(bound).to_string()),
                Resource::RLIMIT_CPU => ("seconds of CPU each", bound.to_string()),
                _ => ("open files each", bound.to_string()),
            };
            format!("{name:24}{bound}")
        }));
        section("Limits", limits);
        section("Accepted gaps", plan.gaps.iter().map(ToString::to_string).collect());
        text
    }
}

fn of_mount(source: Source) -> &'static str {
    match source {
        Source::Private => "private, in memory",
        Source::Host { writable: true } => "the host's, writable",
        Source::Host { writable: false } => "the host's, read-only",
        Source::Cache => "cache, changes private",
        Source::Stored => "private, kept",
        Source::Blank => "empty",
    }
}

fn of_right(right: Right) -> &'static str {
    match right {
        Right::List => "list",
        Right::Read => "read and run",
        Right::Change => "read; the keeper writes",
        Right::Device => "use the device",
        Right::KeepersDevice => "the keeper's device",
        Right::KeepersTidying => "the keeper tidies up",
        Right::Connect => "connect",
    }
}

fn of_zone(zone: Zone) -> &'static str {
    match zone {
        Zone::Supervised => "judged, kept for undo",
        Zone::Private => "private",
        Zone::Closed => "refused",
        Zone::State => "refused, with any flag",
    }
}
