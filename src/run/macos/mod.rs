//! The macOS part of a launch: the private folders, and a keeper that starts `sandbox-exec`.

use std::fs::File;
use std::path::Path;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use serde_json::Value;

use super::LaunchError;
use super::grants::GrantError;
use super::invocation::Places;
use super::launch::Prepared;
use super::seatbelt::{Evaluator, denials};
use crate::base::denial::{Denial, Guarantee};
use crate::base::files::Files;
use crate::base::paths::is_within;
use crate::base::text::shell_word;
use crate::egress::Egress;
use crate::keeper::Handover;
use crate::keeper::channel::{Channel, Limit};
use crate::keeper::macos::{self as keeper, Confined, KeeperConfig, SANDBOX_EXEC};
use crate::policy::grant::Grant;
use crate::protect::Survey;
use crate::sandbox::Step;
use crate::sandbox::caps::Caps;
use crate::sandbox::macos::caches;
use crate::sandbox::macos::layout::Item;
use crate::sandbox::macos::plan::Plan;
use crate::sandbox::private::PrivateRoot;
use crate::sandbox::store::Session;
use crate::sys;
use crate::undo::Journal;

const FIXED: &str = "on macOS, a run's files and ports are fixed at its start";

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(
        "this process is in a sandbox already, and macOS allows none inside another; run outside it"
    )]
    Nested,
    #[error(
        "there is no {SANDBOX_EXEC}, without which nothing can be confined; it is part of macOS"
    )]
    NoSeatbelt,
    #[error("a plan for Linux depends on the kernel that applies it; ask on a Linux host")]
    ForLinux,
}

pub fn check_host() -> Result<(), PlanError> {
    if sys::seatbelt::is_confined(Pid::this().as_raw()) {
        return Err(PlanError::Nested);
    }
    if Path::new(SANDBOX_EXEC).exists() { Ok(()) } else { Err(PlanError::NoSeatbelt) }
}

/// Dropping this ends the run.
pub(super) struct Sandbox {
    keeper: Pid,
    plan: Plan,
    evaluator: Evaluator,
    caps: Caps,
    may_lack_undo: bool,
    unreadable_config: Option<String>,
    notices: Vec<String>,
    _held: (PrivateRoot, File, Session),
}

impl Sandbox {
    /// `ours` is what the keeper must not hold.
    pub fn start(
        prepared: &Prepared,
        survey: &mut Survey,
        handover: Handover,
        ours: &mut Option<(Journal, Egress)>,
    ) -> Result<(Self, Channel), LaunchError> {
        check_host()?;
        let Prepared { policy, run, terminal, store, .. } = *prepared;
        let is_home_granted = [&policy.files.read, &policy.files.write]
            .iter()
            .any(|grants| is_within(&policy.files.home, grants));
        // A stand-in can only be shown in the private home folder.
        let is_at_home = |file: &std::path::PathBuf| {
            file.canonicalize().is_ok_and(|real| real.starts_with(&policy.files.home))
        };
        if !is_home_granted && policy.files.git_conditions_on_home.iter().all(is_at_home) {
            survey.masks.spell_out_home(&policy.files);
        }
        let mut plan = Plan::new(policy, survey, run, store, handover.network.address().port());
        let (profile, layout) = (plan.profile()?, &mut plan.layout);
        let prompt = prepared
            .prompt_file
            .map(|bytes| (layout.prompt_file.clone(), Item::File(bytes.into())));
        layout.items.extend(prompt);
        let places = Places {
            home: &layout.home,
            temporary: &layout.temporary,
            scratch: &layout.root,
            prompt_file: &layout.prompt_file,
            variables: &layout.variables,
        };
        let (_, egress) = ours.as_ref().ok_or(LaunchError::KeeperGone)?;
        let (invocation, own_files) = prepared.invocation(&places, survey, egress);
        layout.items.extend(own_files.into_iter().map(|(at, text)| (at, Item::File(text.into()))));
        let caps = Caps::new(&policy.limits, sys::memory::total().step("look at this host")?);
        let lock =
            caches::prepare(&layout.caches, &store.caches()).step("prepare the private caches")?;
        // A signal between making the folder and the fork would leave nobody to remove it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).step("block signals")?;
        let root = PrivateRoot::create(&layout.root)?;
        let (session, notices) = layout.build()?;

        let (files, may_lack_undo) =
            (&policy.files, policy.accepted_gaps.contains(&Guarantee::Undo));
        let (channel, keepers_end) = Channel::pair().step("make the keeper's channel")?;
        let forked = sys::process::plain_fork();
        let _ = mask.thread_set_mask();
        let Some(keeper) = forked.step("start the keeper")? else {
            drop((channel, ours.take()));
            crate::run::forget_keys();
            let config = KeeperConfig {
                profile,
                files,
                invocation,
                caps,
                terminal,
                may_lack_undo,
                handover,
            };
            keeper::run(plan, config, keepers_end)
        };
        sys::wipe::on_free(false);
        let mut configs = plan.outline.git_dirs.iter().map(|folder| folder.join("config"));
        let unreadable_config =
            configs.find(|config| survey.masks.shown(config).is_some()).map(shell_word);
        Ok((
            Self {
                keeper,
                plan,
                evaluator: Evaluator::default(),
                caps,
                may_lack_undo,
                unreadable_config,
                notices,
                _held: (root, lock, session),
            },
            channel,
        ))
    }

    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    pub fn obstacle(&self, _: &Grant, _: &Files) -> Option<&'static str> {
        Some(FIXED)
    }

    pub fn widen(&self, _: &Grant, _: &mut Files, _: &Channel) -> Result<(), GrantError> {
        Err(GrantError::NextRun(FIXED))
    }

    /// For the start event.
    pub fn describe(&self, details: &mut Value) {
        details["seatbelt"] = true.into();
        details["acceptedGaps"] =
            self.may_lack_undo.then(|| Guarantee::Undo.to_string()).into_iter().collect();
    }

    pub fn notices(&self, _: &Files) -> Vec<String> {
        let unreadable = self.unreadable_config.as_ref().map(|config| {
            format!(
                "git cannot work with {config}, which holds a credential and is hidden whole on macOS; \
                 move the credential to a helper, or add --read {config}"
            )
        });
        self.notices.iter().cloned().chain(unreadable).collect()
    }

    pub fn denial_in(&self, logged: &str) -> Option<Denial> {
        denials::read(logged, &self.plan, &self.evaluator)
    }

    /// The keeper reports every limit itself.
    pub fn limits_hit(&self) -> impl Iterator<Item = Limit> {
        std::iter::empty()
    }
}

impl Drop for Sandbox {
    /// The keeper has done all this, unless it was killed.
    fn drop(&mut self) {
        let _ = (kill(self.keeper, Signal::SIGKILL), killpg(self.keeper, Signal::SIGKILL));
        while waitpid(self.keeper, None) == Err(nix::Error::EINTR) {}
        Confined::new(None, &self.plan.tag).end_all();
    }
}
