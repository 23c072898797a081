//! `profile`.

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::run::Sandbox;
use super::{FINDING, Outcome};
use crate::base::redact;
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::Config;
use crate::inspect::learn::LearnedGrants;
use crate::inspect::macos::preview_macos;
use crate::inspect::preview::{PlanInputs, Planner, Question};
use crate::inspect::{listing, preview_linux, review};
use crate::policy::{Policy, Request};
use crate::records::Run;

const SCHEMA: &str = include_str!("../../schema/profile.schema.json");

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the shipped profiles and your own
    List,
    /// Print every rule of a profile, with where it came from
    Show {
        /// A name or a file
        #[arg(default_value = "default")]
        profile: String,
    },
    /// Look for errors and dangerous grants; exit 1 if there is such a grant
    Check {
        /// A name or a file
        #[arg(default_value = "default")]
        profile: String,
    },
    /// Print the rules that differ; exit 1 if any widens the sandbox
    Diff {
        /// A name or a file
        old: String,
        /// The one that would replace it
        new: String,
    },
    /// Say whether a run with these flags may do something, and by which rule; exit 1 if not
    Explain {
        /// What the command would do
        access: Question,
        /// A path, or HOST[:PORT]
        target: String,
        /// Default: this host's system
        #[arg(long = "target", value_name = "SYSTEM", default_value = std::env::consts::OS, hide_default_value = true)]
        system: System,
        #[command(flatten)]
        sandbox: Sandbox,
    },
    /// Turn what a run was denied into a profile for you to review
    Learn {
        /// Default: the last run in this workspace
        run: Option<String>,
    },
    /// Print the JSON Schema of a profile, for an editor
    Schema,
    /// Print the plan that a run with these flags would apply
    Render {
        /// Default: this host's system
        #[arg(long = "target", value_name = "SYSTEM", default_value = std::env::consts::OS, hide_default_value = true)]
        system: System,
        #[command(flatten)]
        sandbox: Sandbox,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    Linux,
    Macos,
}

impl System {
    fn planner(self) -> Planner {
        match self {
            Self::Linux => preview_linux,
            Self::Macos => preview_macos,
        }
    }
}

/// The same answer in both forms.
struct Printout {
    json: Value,
    text: String,
    is_finding: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let Printout { mut json, text, is_finding } =
        arguments.action.answer(&State::open_to_read()?)?;
    redact::json(&mut json);
    let text = if arguments.json {
        crate::base::text::escape_json(&format!("{json:#}\n"))
    } else {
        redact::text(&text).into_owned()
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if is_finding { FINDING.into() } else { ExitCode::SUCCESS })
}

impl Action {
    fn answer(self, state: &State) -> Result<Printout, Box<dyn Error>> {
        let inputs = |sandbox: Sandbox| -> Result<PlanInputs, Box<dyn Error>> {
            let policy = Policy::resolve(sandbox.into_request(any_command()), state)?;
            Ok(PlanInputs::new(policy, state, &Config::load(state)?)?)
        };
        let (json, text, is_finding) = match self {
            Self::List => {
                let names = listing::names(state);
                let row = |(name, from)| format!("{:12}  {}", printable(name), printable(from));
                let rows = names.iter().map(|(name, from)| json!({"name": name, "from": from}));
                (rows.collect(), lines(names.iter().map(row)), false)
            }
            Self::Show { profile } => {
                let rules = listing::rules(&profile, state)?;
                (json!(rules), lines(&rules), false)
            }
            Self::Check { profile } => return check(&profile, state),
            Self::Diff { old, new } => {
                let changes =
                    listing::changes(&listing::rules(&old, state)?, &listing::rules(&new, state)?);
                let text = lines(changes.iter().map(|change| {
                    let verdict = if change.widens { "wider" } else { "" };
                    format!("{verdict:5} {} {}", if change.added { '+' } else { '-' }, change.rule)
                }));
                (json!(changes), text, changes.iter().any(|change| change.widens))
            }
            Self::Explain { access, target, system, sandbox } => {
                let (allowed, reason) = inputs(sandbox)?.explain(
                    system.planner(),
                    access,
                    &target,
                    Path::new(""),
                    state,
                )?;
                let text = format!("{}: {reason}\n", if allowed { "yes" } else { "no" });
                (json!({"allowed": allowed, "reason": reason}), text, !allowed)
            }
            Self::Schema => (serde_json::from_str(SCHEMA)?, SCHEMA.into(), false),
            Self::Learn { run } => {
                let run = Run::select(state, run.as_deref())?;
                let workspace = Some(run.start.workspace.clone().into());
                let profiles =
                    run.start.profile.split(crate::policy::STACKED).map(Into::into).collect();
                let request =
                    Request { command: any_command(), profiles, workspace, ..Request::default() };
                let learned =
                    LearnedGrants::new(&run.history().denials, &Policy::resolve(request, state)?);
                (json!(learned), learned.to_string(), false)
            }
            Self::Render { system, sandbox } => {
                let plan = system.planner()(inputs(sandbox)?)?;
                (plan.to_json(), plan.to_text(), false)
            }
        };
        Ok(Printout { json, text, is_finding })
    }
}

fn check(profile: &str, state: &State) -> Result<Printout, Box<dyn Error>> {
    let found = review::check(profile, state)?;
    let text = match found.len() {
        0 => "The profile is valid, and no grant in it is known to be dangerous.\n".into(),
        _ => lines(&found),
    };
    Ok(Printout { json: json!(found), text, is_finding: !found.is_empty() })
}

/// A policy is always for some program.
fn any_command() -> Vec<OsString> {
    vec!["/bin/sh".into()]
}

fn lines(all: impl IntoIterator<Item = impl Display>) -> String {
    all.into_iter().map(|line| format!("{line}\n")).collect()
}
