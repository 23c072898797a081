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
    Show(Named),
    /// Look for errors and dangerous grants; exit 1 if there is such a grant
    Check(Named),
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
    /// Turn what a run needed into a profile for you to review
    Learn {
        /// Default: the last run in this workspace
        #[arg(conflicts_with = "command")]
        run: Option<String>,
        /// Make a trial run of this, which also watches reads. Its output goes to stderr
        #[arg(last = true)]
        command: Vec<OsString>,
        #[command(flatten)]
        sandbox: Sandbox,
    },
    /// Print the JSON Schema of a profile, for an editor
    Schema,
    /// Print the plan that a run with these flags would apply
    Render {
        /// The same as --profile
        #[arg(value_name = "PROFILE")]
        name: Option<String>,
        /// Default: this host's system
        #[arg(long = "target", value_name = "SYSTEM", default_value = std::env::consts::OS, hide_default_value = true)]
        system: System,
        #[command(flatten)]
        sandbox: Sandbox,
    },
}

#[derive(clap::Args)]
struct Named {
    /// A name or a file. Default: `default`
    #[arg(value_name = "PROFILE")]
    name: Option<String>,
    /// The same, as the other commands take it
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "name")]
    profile: Option<String>,
}

impl Named {
    fn name(self) -> String {
        self.name.or(self.profile).unwrap_or("default".into())
    }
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
    // The schema holds nothing of the user's, and its keys have names such as `credentials`.
    let is_schema = matches!(arguments.action, Action::Schema);
    let Printout { mut json, text, is_finding } =
        arguments.action.answer(&State::open_to_read()?)?;
    if !is_schema {
        redact::json(&mut json);
    }
    let text = if arguments.json {
        crate::base::text::escape_json(&format!("{json:#}\n"))
    } else if is_schema {
        text
    } else {
        redact::text(&text).into_owned()
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if is_finding { FINDING.into() } else { ExitCode::SUCCESS })
}

impl Action {
    fn answer(self, state: &State) -> Result<Printout, Box<dyn Error>> {
        let inputs =
            |sandbox: Sandbox, name: Option<String>| -> Result<PlanInputs, Box<dyn Error>> {
                let mut request = sandbox.into_request(any_command());
                request.profiles.extend(name);
                let policy = Policy::resolve(request, state)?;
                Ok(PlanInputs::new(policy, state, &Config::load(state)?)?)
            };
        let (json, text, is_finding) = match self {
            Self::List => {
                let names = listing::names(state);
                let row = |(name, from)| format!("{:12}  {}", printable(name), printable(from));
                let rows = names.iter().map(|(name, from)| json!({"name": name, "from": from}));
                (rows.collect(), lines(names.iter().map(row)), false)
            }
            Self::Show(named) => {
                let mut rules = listing::rules(&named.name(), state)?;
                rules.extend(listing::surrounding_rules(
                    &std::env::current_dir().unwrap_or_default(),
                    state,
                )?);
                (json!(rules), lines(&rules), false)
            }
            Self::Check(named) => return check(&named.name(), state),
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
                let ((allowed, reason), target) = inputs(sandbox, None)?.explain(
                    system.planner(),
                    access,
                    &target,
                    Path::new(""),
                    state,
                )?;
                let text =
                    format!("{}: {reason}\njudged: {target}\n", if allowed { "yes" } else { "no" });
                (json!({"allowed": allowed, "reason": reason, "target": target}), text, !allowed)
            }
            Self::Schema => (serde_json::from_str(SCHEMA)?, SCHEMA.into(), false),
            Self::Learn { run, command, sandbox } => {
                let request = sandbox.into_request(command);
                let run = if request.command.is_empty() {
                    super::enter_workspace(request.workspace.as_deref())?;
                    run
                } else {
                    Some(super::run::trial(request)?.to_string())
                };
                let run = Run::select(state, run.as_deref())?;
                let workspace = Some(run.start.workspace.clone().into());
                let profiles =
                    run.start.profile.split(crate::policy::STACKED).map(Into::into).collect();
                let request =
                    Request { command: any_command(), profiles, workspace, ..Request::default() };
                let learned = LearnedGrants::new(&run.history(), &Policy::resolve(request, state)?);
                (json!(learned), learned.to_string(), false)
            }
            Self::Render { name, system, sandbox } => {
                let plan = system.planner()(inputs(sandbox, name)?)?;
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
