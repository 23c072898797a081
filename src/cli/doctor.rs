//! `doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use super::{FINDING, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also run `selftest` and try everyday work, and print it all for a bug report
    #[arg(long, conflicts_with = "json")]
    report: bool,
}

pub fn execute(Arguments { json, report }: Arguments) -> Outcome {
    if report {
        crate::base::text::tell("this takes a few minutes, and sends nothing anywhere");
        io::stdout().write_all(crate::doctor::report::gather()?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let found = crate::doctor::examine()?;
    let text = if json { serde_json::to_string_pretty(&found)? + "\n" } else { found.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if found.ok { ExitCode::SUCCESS } else { FINDING.into() })
}
