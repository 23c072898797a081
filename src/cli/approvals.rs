//! `approvals`, `approve`, `deny` and `kill-switch`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use crate::audit::Chain;
use crate::base::state::State;
use crate::base::text::{printable, printable_json};
use crate::tools::approvals::{Approvals, Decision, Pending};
use crate::tools::{Caller, KillSwitch, Position, Recorder};

#[derive(clap::Args)]
pub struct List {
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Decide {
    /// From `approvals`
    id: String,
    /// For the chain; the caller is told why it was denied
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Switch {
    /// Default: only show it
    #[arg(value_parser = ["on", "off"], ignore_case = true)]
    position: Option<String>,
    /// With `on`: also end every live run, and refuse new ones
    #[arg(long, requires = "position")]
    runs: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn list(arguments: List) -> Outcome {
    let waiting = wait(Approvals::new(&State::open()?).list())??;
    print(match &waiting[..] {
        _ if arguments.json => printable_json(&json!(waiting)),
        [] => "nothing waits for approval".into(),
        _ => waiting.iter().map(describe).collect::<Vec<_>>().join("\n"),
    })
}

pub fn decide(Decide { id, reason, json }: Decide, approved: bool) -> Outcome {
    let decision = Decision { approved, by: Caller::command_line(), reason };
    let pending = wait(Approvals::new(&State::open()?).decide(&id, &decision))??;
    print(match approved {
        _ if json => printable_json(&json!(pending)),
        true => format!("approved {}", describe(&pending)),
        false => format!("denied {}", describe(&pending)),
    })
}

pub fn switch(arguments: Switch) -> Outcome {
    let state = State::open()?;
    let switch = KillSwitch::new(&state);
    if let Some(position) = arguments.position {
        let recorder = Recorder::start(Chain::open(&state)?)?;
        let wanted = Position { on: position.eq_ignore_ascii_case("on"), runs: arguments.runs };
        wait(switch.set(wanted, &Caller::command_line(), &recorder))??;
    }
    print(match switch.position() {
        position if arguments.json => json!(position).to_string(),
        Position { runs: true, .. } => {
            "the kill switch is on: tool calls, MCP calls, agent steps and runs are refused".into()
        }
        Position { on: true, .. } => "the kill switch is on: new tool calls, MCP calls and agent \
            steps are refused. Runs go on; `ari-supervise kill-switch on --runs` stops them too"
            .into(),
        _ => "the kill switch is off".into(),
    })
}

fn describe(pending: &Pending) -> String {
    let Pending { id, tool, caller, expires_at, .. } = pending;
    let Caller { tenant, agent, trust, .. } = caller;
    let heading = format!("{id}  {tool}  for {agent} ({tenant}, {trust})  until {expires_at}");
    format!("{}\n  {}", printable(heading), printable_json(&pending.arguments))
}

fn wait<T>(future: impl Future<Output = T>) -> io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}

fn print(text: String) -> Outcome {
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}
