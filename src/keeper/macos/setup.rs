//! The keeper on macOS, from the fork on, in order. It stays outside the sandbox, which could not
//! be nested, and takes no request from the command.

use std::error::Error;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::command::{self, Start};
use super::log::Log;
use super::members::Confined;
use crate::base::files::Files;
use crate::base::text::with_causes;
use crate::keeper::Handover;
use crate::keeper::channel::{Channel, Ending, KeeperMessage};
use crate::keeper::invocation::Invocation;
use crate::keeper::pty::Pty;
use crate::keeper::terminal::Terminal;
use crate::keeper::watch::Watch;
use crate::protect::names::Sweep;
use crate::sandbox::caps::Caps;
use crate::sandbox::macos::plan::Plan;
use crate::sandbox::{Step, private};
use crate::sys::process::exit_now;

/// All that the keeper takes with it from the supervisor, besides the plan.
pub struct KeeperConfig<'a> {
    pub profile: String,
    pub files: &'a Files,
    pub invocation: Invocation,
    pub caps: Caps,
    pub terminal: Option<&'a Terminal>,
    pub may_lack_undo: bool,
    pub handover: Handover,
}

pub fn run(plan: Plan, config: KeeperConfig<'_>, channel: Channel) -> ! {
    let channel = Arc::new(channel);
    let last_message = match run_command(&plan, config, &channel) {
        Ok(ending) => KeeperMessage::Ended(ending),
        Err(error) => KeeperMessage::Failed(with_causes(&*error)),
    };
    // The supervisor does the same, but may have been killed.
    Confined::new(None, &plan.tag).end_all();
    private::clear(&plan.layout.root);
    let _ = channel.send(&last_message, &[]);
    exit_now(0)
}

fn run_command(
    plan: &Plan,
    config: KeeperConfig<'_>,
    channel: &Arc<Channel>,
) -> Result<Ending, Box<dyn Error>> {
    let Handover { mut recorder, notes, network, mut streams } = config.handover;
    let signal_mask = crate::keeper::start::detach()?;
    let mut log = Log::open(&plan.tag);
    let pty = config.terminal.map(|terminal| Pty::open(terminal, &mut streams)).transpose()?;
    let (pty, master) = pty.unzip();
    channel
        .send(&KeeperMessage::Ready, master.as_ref().map(AsFd::as_fd).as_slice())
        .step("reach the supervisor")?;
    drop(master);

    crate::keeper::start::wait_for_go(channel)?;
    match recorder.keep_everything() {
        Err(_) if config.may_lack_undo => {}
        kept => {
            kept.step("keep the workspace for undo (to run without, pass --accept-gap undo)")?
        }
    }
    let sweep =
        Sweep::begin(config.files, &plan.outline, &notes).step("note the protected files")?;
    log.iter().for_each(Log::wait_until_listening);
    let start =
        Start { profile: &config.profile, caps: &config.caps, pty: pty.as_ref(), signal_mask };
    let command = command::start(config.invocation, streams, &start)?;

    let members = Arc::new(Confined::new(Some(command), &plan.tag));
    let (callers, gateway) = (Arc::clone(&members), network.address());
    let watch =
        Watch { caps: &config.caps, members: &*members, channel, command, pty: pty.as_ref() };
    log.iter_mut().for_each(|log| log.follow(Arc::clone(channel)));
    let ending = network
        .open(move |from| callers.hold_connection(from, gateway))
        .and_then(|()| sweep.during(&notes, || watch.until_the_end()));
    members.end_all();
    sweep.finish(&notes).step("note what the last sweep found")?;
    drop(recorder);
    Ok(ending.step("watch the run")?)
}
