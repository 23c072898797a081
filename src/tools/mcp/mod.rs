//! An MCP server, in the sandbox or over HTTP, with the gate between it and its client.
//!
//! ```text
//! client ── relay (gate, pins) ── pipes ── server, in the sandbox
//!             └─ a child of the supervisor, which is as in `run`: signals, status, clean-up
//! ```

mod calls;
mod catalogue;
mod elicitation;
mod from_client;
mod from_server;
mod memory_server;
mod message;
mod pins;
mod redaction;
mod relay;
pub mod remote;
mod rounds;
mod screening;
pub mod start;
pub mod wrap;

use std::error::Error;
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use self::pins::Pins;
use self::relay::Relay;
use self::remote::Endpoint;
use super::{Gate, KillSwitch, Rules};
use crate::base::state::State;
use crate::base::text::{tell, with_causes};
use crate::config::tools::Tier;
use crate::policy::Policy;
use crate::run::report::Report;
use crate::run::{Launch, REFUSED};
use crate::screen::Trust;
use crate::sys::process::{exit_now, plain_fork};

#[derive(Clone, Debug)]
pub struct Options {
    /// Names the server in the chain and in approvals, and keeps its pins when its command changes.
    pub name: Option<String>,
    /// The client's.
    pub trust: Trust,
    /// `None` leaves it to the kind of text.
    pub output_trust: Option<Trust>,
    /// The only tools on offer. Empty offers all.
    pub tools: Vec<String>,
    /// By a tool's name, or `*`. They outrank what the server says of itself.
    pub tiers: Vec<(String, Tier)>,
    /// Whether the client may ask its user for an approval.
    pub elicit: bool,
    /// Whether keys are hidden in what the server sends.
    pub redact: bool,
}

impl Options {
    /// What the chain and approvals call the server that `command` starts.
    pub fn name_for(&self, command: &OsStr) -> String {
        let program = || Path::new(command).file_name()?.to_str();
        self.name.as_deref().or_else(program).unwrap_or("server").to_owned()
    }
}

/// Relays stdin and stdout until the server ends. This forks, so no other thread may be running.
pub fn serve(
    mut policy: Policy,
    state: &State,
    options: Options,
) -> Result<Report, Box<dyn Error>> {
    KillSwitch::new(state).check_runs()?;
    let command = || policy.command.join(" ".as_ref()).to_string_lossy().into_owned();
    policy.store_owner = Some(format!("mcp-{}", options.name.clone().unwrap_or_else(command)));
    let (rules, supervisor) = (Rules::load(state)?, Pid::this());
    let ((its_input, to_server), (from_server, its_output)) = (io::pipe()?, io::pipe()?);
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let streams = [its_input.into(), its_output.into(), errors];
    let Some(relay) = plain_fork()? else {
        drop(streams);
        crate::run::forget_keys();
        let relay = || {
            // These end the server, through the supervisor, and the server's end is ours.
            SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
            let place = [policy.files.workspace.clone().into_os_string()];
            let unnamed = [&place[..], &policy.command].concat().join("\0".as_ref());
            let pins = Pins::open(state, options.name.as_ref().map_or(&unnamed, AsRef::as_ref))?;
            let (name, gate) = (
                options.name_for(&policy.command[0]),
                Gate::open(state, rules, &policy.files.workspace)?,
            );
            Relay::new(gate, &name, pins, options, redaction::secrets_of(&policy), to_server)?
                .run(from_server, Some(supervisor))
        };
        let relayed = relay();
        exit_now(relayed.inspect_err(|error| tell(&with_causes(&**error))).is_err().into())
    };
    drop((to_server, from_server));
    let launched =
        Launch { policy, state, config: rules.config.for_launch(), prompt: None, streams }.run();
    // The relay may still be handing over the server's last words.
    let ending = std::iter::repeat_with(|| waitpid(relay, None))
        .find(|waited| *waited != Err(nix::Error::EINTR));
    let mut report = launched?;
    if let Some(Ok(WaitStatus::Exited(_, 1..) | WaitStatus::Signaled(..))) = ending {
        report.exit_code = REFUSED;
    }
    Ok(report)
}

/// Relays stdin and stdout until the client leaves. Nothing runs here, so there is no sandbox.
pub fn serve_remote(
    server: Endpoint,
    state: &State,
    options: Options,
) -> Result<(), Box<dyn Error>> {
    let gate = Gate::open(state, Rules::load(state)?, Path::new("/"))?;
    let url = format!("{}{}", server.origin, server.path);
    let pins = Pins::open(state, options.name.as_ref().unwrap_or(&url).as_ref())?;
    let name = options.name_for(server.origin.authority.as_ref());
    let ((its_input, to_server), (from_server, its_output)) = (io::pipe()?, io::pipe()?);
    let relay = Relay::new(gate, &name, pins, options, Vec::new(), to_server)?;
    relay.note("mcp_connected", serde_json::json!({"origin": server.origin}));
    let bridge = move || remote::bridge(server, its_input, its_output);
    let bridge = std::thread::Builder::new().spawn(bridge)?;
    relay.run(from_server, None)?;
    Ok(bridge.join().map_err(|_| "the connection to the server failed")??)
}
