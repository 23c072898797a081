//! `approvals`, `approve`, `deny` and `kill-switch`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use crate::approvals::{Answer, Asked, StoreError};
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
pub struct Approve {
    #[command(flatten)]
    decide: Decide,
    /// For a run's question. Default: the narrowest that it offers
    #[arg(long, ignore_case = true)]
    answer: Option<Answer>,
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
    let approvals = Approvals::new(&State::open()?);
    let (calls, questions) = (wait(approvals.list())??, wait(approvals.store.questions())??);
    let all = calls.iter().map(|call| (json!(call), describe(call)));
    let all = all.chain(questions.iter().map(|asked| (json!(asked), describe_question(asked))));
    let (objects, texts): (Vec<_>, Vec<_>) = all.unzip();
    print(match texts.len() {
        _ if arguments.json => printable_json(&objects.into()),
        0 => "nothing waits for approval".into(),
        _ => texts.join("\n"),
    })
}

pub fn approve(Approve { decide: arguments, answer }: Approve) -> Outcome {
    decide(arguments, answer)
}

pub fn deny(arguments: Decide) -> Outcome {
    decide(arguments, Some(Answer::No))
}

fn decide(Decide { id, reason, json }: Decide, answer: Option<Answer>) -> Outcome {
    let state = State::open()?;
    let (approvals, by) = (Approvals::new(&state), Caller::command_line());
    let approved = answer != Some(Answer::No);
    match wait(approvals.store.answer(&id, answer, &by.agent, reason.clone()))? {
        Ok((asked, _)) if json => return print(printable_json(&json!(asked))),
        Ok((asked, answer)) => return print(format!("{}: {answer}", asked.question)),
        // It may be a tool call.
        Err(StoreError::Unknown(_)) if matches!(answer, None | Some(Answer::Once | Answer::No)) => {
        }
        Err(error) => return Err(error.into()),
    }
    let pending = wait(approvals.decide(&id, &Decision { approved, by, reason }))??;
    print(match approved {
        _ if json => printable_json(&json!(pending)),
        true if KillSwitch::new(&state).position().on => format!(
            "approved {}\nbut the kill switch is on, so the call is refused. After \
             `ari-supervise kill-switch off`, it can be made again",
            describe(&pending)
        ),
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

fn describe_question(asked: &Asked) -> String {
    let Asked { id, run, question, expires_at, .. } = asked;
    let yeses = question.answers.iter().filter_map(clap::ValueEnum::to_possible_value);
    let yeses = Vec::from_iter(yeses.map(|answer| answer.get_name().to_owned())).join("|");
    let mut text = format!("{id}  {question}?  from run {run}  until {expires_at}");
    let diff = question.diff.iter().flat_map(|diff| diff.split_terminator('\n'));
    text.extend(question.detail.lines().chain(diff).map(|line| format!("\n  {}", printable(line))));
    text + &format!("\n  ari-supervise approve {id} --answer {yeses}, or deny {id}")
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
