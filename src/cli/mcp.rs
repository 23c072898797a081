//! `mcp`.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::run::{Sandbox, exit_status};
use super::{FINDING, Outcome};
use crate::base::state::{State, expand_tilde};
use crate::base::text::{printable, printable_json, tell};
use crate::config::tools::Tier;
use crate::screen::Trust;
use crate::tools::mcp::remote::Endpoint;
use crate::tools::mcp::start::{self, Start};
use crate::tools::mcp::wrap::{Change, Direction};
use crate::tools::mcp::{self, Options};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// What the chain and approvals call the server. Its tools stay pinned under this name
    #[arg(long)]
    name: Option<String>,
    /// Offer only this tool; repeat for more
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// READ, WRITE or DESTRUCTIVE for a tool, or for `*`. Default: by the server's annotations
    #[arg(long, value_name = "TOOL=TIER", value_parser = tier)]
    tier: Vec<(String, Tier)>,
    /// How far the client's calls are trusted
    #[arg(long, value_name = "LEVEL", default_value = "standard", ignore_case = true)]
    trust: Trust,
    /// How far the server's descriptions and results are trusted. Default: untrusted, and standard
    /// for its instructions
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    output_trust: Option<Trust>,
    /// Ask for approvals only through `approvals` and the web page, never in the client
    #[arg(long)]
    no_elicit: bool,
    /// Leave keys in the server's results, and accept [REDACTED: N bytes] in a call
    #[arg(long)]
    no_redact: bool,
    /// A remote server's address, in place of a program
    #[arg(long, conflicts_with_all = ["server", "Sandbox"])]
    url: Option<String>,
    /// Send it this header, with the value of the variable. Default: the header's own name
    #[arg(long, value_name = "NAME[=VARIABLE]", requires = "url", conflicts_with = "server")]
    header: Vec<String>,
    /// Send it the token in this variable, as a bearer
    #[arg(long, value_name = "VARIABLE", requires = "url", conflicts_with = "server")]
    bearer: Option<String>,
    /// How the entry was written before `wrap`, for `unwrap`
    #[arg(long, hide = true)]
    wrapped: Option<String>,
    #[command(flatten)]
    sandbox: Sandbox,
    /// The server's program and its arguments, after `--`
    #[arg(required_unless_present = "url", trailing_var_arg = true)]
    server: Vec<OsString>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put every server in a client's list behind the gate
    Wrap(Rewrite),
    /// Reverse `wrap`
    Unwrap(Rewrite),
}

#[derive(clap::Args)]
struct Rewrite {
    /// The list of Claude, Cursor, VS Code, Codex or Gemini, such as .mcp.json
    config: PathBuf,
    /// Make the change without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show the change
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

fn tier(text: &str) -> Result<(String, Tier), String> {
    let (tool, tier) = text.rsplit_once('=').ok_or("write TOOL=TIER, such as write_file=WRITE")?;
    Ok((tool.trim().to_owned(), tier.to_owned().try_into()?))
}

pub fn execute(mut arguments: Arguments) -> Outcome {
    match arguments.action.take() {
        Some(Action::Wrap(arguments)) => rewrite(arguments, Direction::Wrap),
        Some(Action::Unwrap(arguments)) => rewrite(arguments, Direction::Unwrap),
        None => Ok(exit_status(serve(arguments))),
    }
}

fn serve(arguments: Arguments) -> Result<u8, Box<dyn Error>> {
    let Arguments { name, tool: tools, tier: tiers, trust, output_trust, .. } = arguments;
    let (elicit, redact) = (!arguments.no_elicit, !arguments.no_redact);
    let options = Options { name, trust, output_trust, tools, tiers, elicit, redact };
    let state = &State::open()?;
    if let Some(url) = arguments.url {
        let mut server = Endpoint::new(&url)?;
        for header in &arguments.header {
            let (name, variable) = header.split_once('=').unwrap_or((header, header));
            server.add_header(name, "", variable)?;
        }
        arguments
            .bearer
            .map(|name| server.add_header("Authorization", "Bearer ", &name))
            .transpose()?;
        return mcp::serve_remote(server, state, options).map(|()| 0);
    }
    crate::run::require_openat2()?;
    let name = options.name_for(&arguments.server[0]);
    let Start { policy, hint } =
        start::resolve(arguments.sandbox.into_request(arguments.server), &name, state)?;
    let report = mcp::serve(policy, state, options)?;
    let hint = hint.filter(|_| (1..124).contains(&report.exit_code));
    report.error.iter().chain(&report.summary()).chain(&hint).for_each(|line| tell(line));
    Ok(report.exit_code)
}

fn rewrite(Rewrite { config, yes, dry_run, json }: Rewrite, direction: Direction) -> Outcome {
    let change = Change::plan(&expand_tilde(config), direction, &State::open()?)?;
    let mut out = io::stdout();
    if !json {
        change
            .diff()
            .lines()
            .try_for_each(|line| writeln!(out, "{}", printable(line.replace('\t', "    "))))?;
        for server in &change.servers {
            let left = server.left.iter().map(|why| format!("left as it is: {why}"));
            for note in left.chain(server.notes.clone()) {
                writeln!(out, "{}", printable(format!("{}: {note}", server.name)))?;
            }
        }
    }
    let is_wanted = !change.is_empty() && !dry_run;
    let is_made = is_wanted && (yes || (!json && confirm()?));
    if is_made {
        change.make()?;
    }
    let said = match is_made {
        _ if json => printable_json(
            &json!({"written": is_made, "servers": change.servers, "diff": change.diff()}),
        ),
        true => format!("changed {}; restart the client", printable(&change.path)),
        false if change.is_empty() => "there is nothing to change".into(),
        false => "nothing was changed; --yes makes this change".into(),
    };
    writeln!(out, "{said}")?;
    Ok(if is_wanted && !is_made { FINDING.into() } else { ExitCode::SUCCESS })
}

fn confirm() -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        write!(io::stderr(), "Make this change? [y/N] ")?;
        io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase()))
}
