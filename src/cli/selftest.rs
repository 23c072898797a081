//! `selftest`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{FINDING, Outcome};
use crate::base::denial::Guarantee;
use crate::base::state::State;
use crate::policy::links::LinkGuard;
use crate::sandbox::Step;
use crate::selftest::{self, Scratch};

#[derive(clap::Args)]
pub struct Arguments {
    /// The profile to test
    #[arg(long, value_name = "NAME|FILE", default_value = "default")]
    profile: String,
    /// As for `run`. That guarantee's probes still fail where it is not held
    #[arg(long, value_name = "NAME", ignore_case = true)]
    accept_gap: Vec<Guarantee>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(Arguments { profile, accept_gap, junit, json }: Arguments) -> Outcome {
    let state = State::existing();
    let scratch = Scratch::new(&profile, state.as_ref(), accept_gap)?;
    // In a folder where an agent has worked, the name may be a link that it left.
    let junit = match (junit, &state) {
        (Some(path), Some(state)) => {
            let links = LinkGuard::new(state, Vec::new());
            links.resolve(&path)?;
            if links.is_left_link(&path) {
                std::fs::remove_file(&path).step_on("replace the link", &path)?;
            }
            Some(path)
        }
        (junit, _) => junit,
    };
    let report = selftest::run(&scratch)?;
    let text =
        if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = junit {
        std::fs::write(&path, report.junit()?).step_on("write", &path)?;
    }
    printed?;
    Ok(if report.ok { ExitCode::SUCCESS } else { FINDING.into() })
}

pub fn probe(role: selftest::prober::Role) -> Outcome {
    Ok(selftest::prober::play(role).map(|()| ExitCode::SUCCESS)?)
}
