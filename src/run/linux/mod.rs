//! Linux's part of a launch: the plan for this host, and the keeper that applies it.

pub mod cgroup;
mod keeper;
mod widen;

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;

use self::cgroup::Cgroup;
use self::keeper::{Keeper, Setting};
use super::LaunchError;
use super::invocation::Places;
use super::launch::Prepared;
use crate::base::account;
use crate::base::files::Files;
use crate::egress::Egress;
use crate::keeper::Handover;
use crate::keeper::channel::{Channel, Limit};
use crate::protect::{Survey, Surveyed};
use crate::sandbox::Step;
use crate::sandbox::caps::Caps;
use crate::sandbox::linux::host::Host;
use crate::sandbox::linux::plan::Plan;
pub use crate::sandbox::linux::plan::PlanError;
use crate::sandbox::linux::{accounts, namespaces};
use crate::undo::Journal;

/// Dropping this ends the run.
pub(super) struct Sandbox {
    // First, since a cgroup can only be removed once it is empty.
    _keeper: Keeper,
    cgroup: Option<Cgroup>,
    plan: Plan,
    is_root: bool,
    surveyed: RefCell<Surveyed>,
}

impl Sandbox {
    /// `ours` is what the keeper must not hold.
    pub fn start(
        prepared: &Prepared,
        survey: &mut Survey,
        handover: Handover,
        ours: &mut Option<(Journal, Egress)>,
    ) -> Result<(Self, Channel), LaunchError> {
        let Prepared { policy, run, terminal, store, .. } = *prepared;
        let (files, mut handover) = (&policy.files, Some(handover));
        let mut host = Host::probe(files).step("look at this host")?;
        if host.is_root && files.write.contains(&files.workspace) {
            closed_to_root(&files.workspace).map_or(Ok(()), Err)?;
        }
        accounts::show_account(&mut survey.masks);
        if !host.is_root {
            accounts::show_ssh_includes(&mut survey.masks);
        }
        loop {
            if !host.namespaces {
                host.show_cargo_settings(files, &mut survey.masks);
                survey.masks.spell_out_home(files);
            }
            let mut plan = match Plan::new(policy, &host, &survey.masks, run, store.clone()) {
                // A refusal names all gaps, and there are more without namespaces.
                Err(_) if host.namespaces && namespaces::try_out().is_err() => {
                    host = host.without_namespaces(files);
                    continue;
                }
                plan => plan?,
            };
            #[cfg(feature = "weaken")]
            crate::weaken::linux::plan(&mut plan);
            let view = &mut plan.view;
            let prompt = prepared.prompt_file.map(|bytes| (view.prompt_file.clone(), bytes.into()));
            view.files.extend(prompt);
            let places = Places {
                home: &view.home,
                temporary: &view.temporary,
                scratch: &view.scratch,
                prompt_file: &view.prompt_file,
                variables: &view.variables,
            };
            let (_, egress) = ours.as_ref().ok_or(LaunchError::KeeperGone)?;
            let (mut invocation, own_files) = prepared.invocation(&places, survey, egress);
            view.files.extend(own_files.into_iter().map(|(path, text)| (path, text.into())));
            if view.root.is_some() {
                // There is no UDP on the host's own network, so the C library must look names up over TCP.
                // A name comes before the search domains, or each lookup would show as a refusal.
                invocation.environment.insert("RES_OPTIONS".into(), "use-vc ndots:0".into());
            }
            let cgroup = Cgroup::create(run, &plan.caps);
            let members = cgroup.as_ref().map(|cgroup| &cgroup.members);
            let setting = Setting { files, survey, terminal, cgroup: members };
            match Keeper::start(&plan, &invocation, &setting, &mut handover, ours)? {
                Some((_keeper, channel)) => {
                    let (is_root, surveyed) = (host.is_root, Surveyed::at_launch(survey).into());
                    return Ok((Self { _keeper, cgroup, plan, is_root, surveyed }, channel));
                }
                None => host = host.without_namespaces(files),
            }
        }
    }

    pub fn caps(&self) -> &Caps {
        &self.plan.caps
    }

    /// For the start event.
    pub fn describe(&self, details: &mut Value) {
        let plan = &self.plan;
        details["namespaces"] = plan.namespaces.into();
        details["acceptedGaps"] = plan.gaps.iter().map(|gap| gap.guarantee.to_string()).collect();
        details["recordsCommands"] = plan.intercepts.supervises.into();
        details["landlockAbi"] = plan.landlock_abi.into();
    }

    pub fn notices(&self, files: &Files) -> Option<String> {
        let mut grants = files.write.iter().filter(|_| self.is_root);
        grants.find_map(|grant| closed_to_root(grant)).map(|error| error.to_string())
    }

    /// The keeper reports every denial itself.
    pub fn denial_in(&self, _logged: &str) -> Option<crate::base::denial::Denial> {
        None
    }

    /// Limits that the cgroup enforced.
    pub fn limits_hit(&self) -> impl Iterator<Item = Limit> {
        self.cgroup.iter().flat_map(Cgroup::limits_hit)
    }
}

/// Root without capabilities is held to modes like anyone else, which surprises in a container.
fn closed_to_root(grant: &Path) -> Option<LaunchError> {
    let found = grant.metadata().ok()?;
    let (owner, group) = (found.uid(), found.gid());
    (owner != 0 && found.mode() & if account::is_member_of(group) { 0o020 } else { 0o002 } == 0)
        .then(|| LaunchError::ClosedToRoot { path: grant.to_owned(), owner, group })
}
