//! Starting the keeper: with namespaces if this host really allows them, and otherwise without.

use std::fs::File;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use crate::base::files::Files;
use crate::keeper::Handover;
use crate::keeper::channel::{Channel, KeeperMessage};
use crate::keeper::invocation::Invocation;
use crate::keeper::linux::{self as keeper, GrantLock, KeeperConfig};
use crate::keeper::terminal::Terminal;
use crate::protect::Survey;
use crate::run::LaunchError;
use crate::sandbox::Step;
use crate::sandbox::linux::namespaces;
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::private::PrivateRoot;

/// What stays the same from one attempt to the next.
pub struct Setting<'a> {
    pub files: &'a Files,
    pub survey: &'a Survey,
    pub terminal: Option<&'a Terminal>,
    pub cgroup: Option<&'a File>,
}

/// The keeper's process. Dropping this ends the run.
pub struct Keeper {
    process: Pid,
    /// Without namespaces: our children from before, and the private folders.
    shared: Option<(Vec<Pid>, PrivateRoot)>,
}

impl Keeper {
    /// `None` if the plan's namespaces turn out to be unusable; `handover` is then untouched.
    /// `ours` is what the keeper must not hold.
    pub fn start<T>(
        plan: &Plan,
        invocation: &Invocation,
        setting: &Setting,
        handover: &mut Option<Handover>,
        ours: &mut Option<T>,
    ) -> Result<Option<(Self, Channel)>, LaunchError> {
        let run = handover.as_ref().map_or("", |handover| handover.notes.run());
        let grant_lock =
            GrantLock::open(&setting.files.state, run).step("open the lock on the grants")?;
        // A signal between making the folder and the fork would leave nobody to remove it.
        let block = |_| SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let mask = plan.view.root.as_ref().map(block).transpose().step("block signals")?;
        let root = plan.view.root.as_deref().map(PrivateRoot::create).transpose()?;
        let shared = root.map(|root| (keeper::children(Pid::this()), root));
        if shared.is_some() {
            nix::sys::prctl::set_child_subreaper(true).step("become a subreaper")?;
        }
        let (channel, keepers_end) = Channel::pair().step("make the keeper's channel")?;
        let user = (geteuid(), getegid());
        let flags = if plan.namespaces { namespaces::AT_CLONE } else { CloneFlags::empty() };
        let forked = crate::sys::process::fork(flags);
        mask.iter().for_each(|mask| _ = mask.thread_set_mask());
        let process = match forked {
            Ok(Some(process)) => process,
            Ok(None) => {
                drop((channel, ours.take()));
                crate::run::forget_keys();
                let Some(Handover { recorder, notes, network, streams }) = handover.take() else {
                    crate::sys::process::exit_now(1)
                };
                let Setting { files, survey, terminal, cgroup } = *setting;
                let config = KeeperConfig {
                    plan,
                    files,
                    survey,
                    invocation,
                    network,
                    terminal,
                    cgroup,
                    user,
                    recorder,
                    notes,
                    grant_lock,
                    streams,
                };
                keeper::run(config, keepers_end)
            }
            Err(errno) if plan.namespaces && errno != nix::Error::EBUSY => return Ok(None),
            Err(errno) => return Err(errno).step("start the keeper").map_err(Into::into),
        };
        let keeper = Self { process, shared };
        drop((keepers_end, grant_lock));
        if plan.namespaces
            && !matches!(
                channel.receive().step("hear from the keeper")?,
                Some((KeeperMessage::Isolated, _))
            )
        {
            return Ok(None);
        }
        *handover = None;
        crate::sys::wipe::on_free(false);
        Ok(Some((keeper, channel)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = kill(self.process, Signal::SIGKILL);
        while waitpid(self.process, None) == Err(nix::Error::EINTR) {}
        if let Some((spared, _)) = &self.shared {
            keeper::end_orphans(spared);
        }
    }
}
