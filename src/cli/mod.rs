//! The command line: a file for each subcommand, and no logic.

mod allow;
mod approvals;
mod audit;
pub mod completions;
mod diff;
mod doctor;
mod git_helper;
mod home;
mod kill;
mod mark;
mod mcp;
mod profile;
mod ps;
mod release;
mod run;
mod scan;
mod selftest;
mod serve;
mod service;
mod show;
mod token;
mod trust;
mod undo;
mod why;

use std::error::Error;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::base::text;

/// A check found something: a broken chain, blocked text, a conflict.
pub const FINDING: u8 = 1;
const BAD_INPUT: u8 = 2;

/// scripts/package.sh refuses a binary that holds these words.
#[cfg(feature = "weaken")]
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (built for the tests)");
#[cfg(not(feature = "weaken"))]
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An `Err` is printed with its causes.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Run AI agents in a sandbox, on the record.
#[derive(Parser)]
#[command(name = "ari-supervise", version = VERSION)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a launch does not pay for the flags of every other subcommand.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command in the sandbox
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Arguments>),
    /// Put an MCP server behind the gate, or wrap those in a client's list
    Mcp(Box<mcp::Arguments>),
    /// List live runs
    Ps(ps::Arguments),
    /// End a run: SIGTERM, the grace, then SIGKILL
    Kill(kill::Arguments),
    /// List what a run was denied, and the flag that would allow each
    Why(why::Arguments),
    /// Allow a live run a host, a path or a port; save, list and take back such grants
    Allow(allow::Arguments),
    /// Verify, read and export the audit chain
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Show what a run did: its turns, commands, changes, hosts and cost
    Show(show::Arguments),
    /// Start a turn of a live run, to which `undo --turn` can go back
    Mark(mark::Arguments),
    /// Show what a run created, changed, moved and removed
    Diff(diff::Arguments),
    /// Put back what a run changed
    Undo(undo::Arguments),
    /// List the files that runs on macOS put in quarantine, or show one and put it back
    Release(release::Arguments),
    /// Show or clear what runs keep in the private home folder and the package caches
    #[command(subcommand)]
    Home(home::Home),
    /// List, inspect and compare profiles, or learn one from a run
    Profile(Box<profile::Arguments>),
    /// Show this workspace's .ari.toml or another profile file, and accept it as it is now
    Trust(trust::Arguments),
    /// Screen text for prompt injection
    Scan(scan::Arguments),
    /// Serve the gateway on 127.0.0.1
    Serve(serve::Arguments),
    /// Create, list and revoke the gateway's tokens
    Token(token::Arguments),
    /// List the tool calls and runs' questions that wait for a person
    Approvals(approvals::List),
    /// Let a waiting call run, or say yes to a question
    Approve(approvals::Approve),
    /// Refuse a waiting call, or say no to a question
    Deny(approvals::Decide),
    /// Stop or allow new tool calls and agent steps
    KillSwitch(approvals::Switch),
    /// Say which guarantees this host holds, by what means, and how to close a gap
    Doctor(doctor::Arguments),
    /// Try forbidden actions under a profile, each with a control outside the sandbox
    Selftest(selftest::Arguments),
    /// Run the gateway as a service of systemd or launchd
    Service(service::Arguments),
    /// Print a script that completes these commands in a shell
    Completions(completions::Arguments),
    #[command(hide = true, subcommand)]
    Probe(crate::selftest::prober::Role),
    #[command(hide = true)]
    BuiltIn { name: String },
    #[command(hide = true)]
    GitHelper(git_helper::Arguments),
}

impl Command {
    fn execute(self) -> Outcome {
        match self {
            Self::Run(arguments) => Ok(run::execute(*arguments)),
            Self::Mcp(arguments) => mcp::execute(*arguments),
            Self::Ps(arguments) => ps::execute(arguments),
            Self::Kill(arguments) => kill::execute(arguments),
            Self::Why(arguments) => why::execute(arguments),
            Self::Allow(arguments) => allow::execute(arguments),
            Self::Audit(command) => command.execute(),
            Self::Home(command) => command.execute(),
            Self::Show(arguments) => show::execute(arguments),
            Self::Mark(arguments) => mark::execute(arguments),
            Self::Diff(arguments) => diff::execute(arguments),
            Self::Undo(arguments) => undo::execute(arguments),
            Self::Release(arguments) => release::execute(arguments),
            Self::Profile(arguments) => profile::execute(*arguments),
            Self::Trust(arguments) => trust::execute(arguments),
            Self::Scan(arguments) => scan::execute(arguments),
            Self::Doctor(arguments) => doctor::execute(arguments),
            Self::Selftest(arguments) => selftest::execute(arguments),
            Self::Probe(role) => selftest::probe(role),
            Self::Serve(arguments) => serve::execute(arguments),
            Self::Token(arguments) => token::execute(arguments),
            Self::Approvals(arguments) => approvals::list(arguments),
            Self::Approve(arguments) => approvals::approve(arguments),
            Self::Deny(arguments) => approvals::deny(arguments),
            Self::KillSwitch(arguments) => approvals::switch(arguments),
            Self::Service(arguments) => service::execute(arguments),
            Self::Completions(arguments) => completions::execute(arguments),
            Self::GitHelper(arguments) => git_helper::execute(arguments),
            Self::BuiltIn { name } => serve::built_in(&name),
        }
    }
}

/// The commands that a user may type, for completions and man pages.
pub fn public() -> clap::Command {
    let all = Cli::command();
    clap::Command::new("ari-supervise")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// `--workspace`, for a command that looks at runs. As with `git -C`, paths then start there.
fn enter_workspace(folder: Option<&std::path::Path>) -> io::Result<()> {
    let Some(folder) = folder else { return Ok(()) };
    std::env::set_current_dir(crate::base::state::expand_tilde(folder.into())).map_err(|error| {
        io::Error::other(format!("cannot use the workspace {}: {error}", text::printable(folder)))
    })
}

/// A program that asked for JSON gets that, whatever happens.
fn print_json_error(message: &str) {
    if std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") {
        let error = serde_json::json!({"error": crate::base::redact::text(message)});
        let _ = io::Write::write_all(
            &mut io::stdout(),
            (text::printable_json(&error) + "\n").as_bytes(),
        );
    }
}

pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        // A script must be able to tell our refusal from the command's own status 2.
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|name| name == "run") =>
        {
            let _ = error.print();
            return ExitCode::from(crate::run::REFUSED);
        }
        Err(error) => {
            if error.use_stderr() {
                print_json_error(error.render().to_string().trim_start_matches("error: ").trim());
            }
            error.exit()
        }
    };
    // A launch does this itself, and the sandbox cannot.
    if !matches!(command, Command::Run(_) | Command::Mcp(_) | Command::GitHelper(_)) {
        crate::base::state::State::existing().inspect(crate::run::finish_killed_runs);
    }
    command.execute().unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        let reader_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        if !error.downcast_ref().is_some_and(reader_left) {
            let message = text::with_causes(&*error);
            text::tell(&message);
            print_json_error(&message);
        }
        ExitCode::from(BAD_INPUT)
    })
}
