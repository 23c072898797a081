//! A stdio MCP server in the sandbox, with the gate between it and its client.
//!
//! ```text
//! client ── relay (gate, pins) ── pipes ── server, in the sandbox
//!             └─ a child of the supervisor, which is as in `run`: signals, status, clean-up
//! ```

mod calls;
mod catalogue;
mod from_client;
mod from_server;
mod message;
mod pins;
mod relay;
mod screening;

use std::error::Error;
use std::io;
use std::os::fd::AsFd;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use self::relay::Relay;
use super::{KillSwitch, Rules, Tier};
use crate::policy::Policy;
use crate::process::report::Report;
use crate::process::{Launch, REFUSED};
use crate::screen::Trust;
use crate::state::State;
use crate::sys::process::{exit_now, plain_fork};
use crate::text::{tell, with_causes};

#[derive(Clone, Debug)]
pub struct Options {
    /// Names the server in the chain and in approvals, and keeps its pins when its command changes.
    pub name: Option<String>,
    /// The client's.
    pub trust: Trust,
    pub output_trust: Trust,
    /// The only tools on offer. Empty offers all.
    pub tools: Vec<String>,
    /// By a tool's name, or `*`. They outrank what the server says of itself.
    pub tiers: Vec<(String, Tier)>,
}

/// Relays stdin and stdout until the server ends. This forks, so no other thread may be running.
pub fn serve(policy: Policy, state: &State, options: Options) -> Result<Report, Box<dyn Error>> {
    KillSwitch::new(state).check_runs()?;
    let (rules, supervisor) = (Rules::load(state)?, Pid::this());
    let ((its_input, to_server), (from_server, its_output)) = (io::pipe()?, io::pipe()?);
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let streams = [its_input.into(), its_output.into(), errors];
    let Some(relay) = plain_fork()? else {
        drop(streams);
        let relayed = Relay::new(state, rules, &policy, options, to_server)
            .and_then(|relay| relay.run(from_server, supervisor));
        exit_now(relayed.inspect_err(|error| tell(&with_causes(&**error))).is_err().into())
    };
    drop((to_server, from_server));
    let launched = Launch { policy, state, config: &rules.config, prompt: None, streams }.run();
    // The relay may still be handing over the server's last words.
    let ending = std::iter::repeat_with(|| waitpid(relay, None))
        .find(|waited| *waited != Err(nix::Error::EINTR));
    let mut report = launched?;
    if let Some(Ok(WaitStatus::Exited(_, 1..) | WaitStatus::Signaled(..))) = ending {
        report.exit_code = REFUSED;
    }
    Ok(report)
}
