//! The Linux plan, for `profile explain` and `profile render`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::preview::{Answer, PlanInputs, Preview};
use crate::base::run_id::RunId;
use crate::base::text::printable;
use crate::policy::Policy;
use crate::protect::Survey;
use crate::protect::names::Protection;
use crate::run::LaunchError;
use crate::sandbox::Step;
use crate::sandbox::linux::host::Host;
use crate::sandbox::linux::plan::{Plan, Right, Zone};
use crate::sandbox::linux::private_names::PrivateNames;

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
        let plan = self.to_json();
        let rows = plan.as_object().into_iter().flatten().flat_map(|(name, value)| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().map(move |item| format!("{name:12} {}\n", printable(item.to_string())))
        });
        rows.collect()
    }
}
