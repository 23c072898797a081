//! `serve`, and the hidden command with which it runs a built-in tool.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::base::text::{tell, with_causes};
use crate::gateway::{self, ServeError};

#[derive(clap::Args)]
pub struct Arguments {
    /// On 127.0.0.1; 0 picks a free one. Default: $PORT, else 3141
    #[arg(long, short)]
    port: Option<u16>,
    /// The folder that tools work in. Default: the current one, or ~/ari-workspace
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Also serve the operator's web page at /ui, and print a sign-in link
    #[arg(long)]
    ui: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    match gateway::serve(&State::open()?, arguments.port, arguments.workspace, arguments.ui) {
        Err(error @ ServeError::BrokenChain { .. }) => {
            tell(&error.to_string());
            Ok(FINDING.into())
        }
        served => Ok(served.map(|()| ExitCode::SUCCESS)?),
    }
}

pub fn built_in(name: &str) -> Outcome {
    let done = crate::tools::builtin::run(name);
    std::io::stdout().flush()?;
    Ok(done.inspect_err(|error| tell(&with_causes(&**error))).map_or(FINDING, |()| 0).into())
}
