//! `trust`: shows a workspace's `.ari.toml`, or what a run changed in a profile file, and accepts it.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{FINDING, Outcome};
use crate::base::state::State;
use crate::base::text::{printable, tell};
use crate::base::toml_file::{parse_toml, read_text};
use crate::policy::links::LinkGuard;
use crate::policy::profile::Profile;
use crate::policy::project;
use crate::protect::names::ProfileFile;

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: this workspace's .ari.toml. Or a profile file that a run has changed or made
    file: Option<PathBuf>,
    /// Default: the current folder, or the nearest above it that has a .ari.toml
    #[arg(long, value_name = "DIR", conflicts_with = "file")]
    workspace: Option<PathBuf>,
    /// Accept it without being asked
    #[arg(long)]
    yes: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let state = State::open()?;
    super::enter_workspace(arguments.workspace.as_deref())?;
    let named = arguments.file.map_or_else(nearest_project_file, Ok)?;
    let path = LinkGuard::new(&state, Vec::new()).resolve(&named)?;
    if !path.is_file() {
        return Err(format!("{} is not a regular file", printable(&path)).into());
    }
    let (file, text) = (ProfileFile::new(&state, &path), read_text(&path)?);
    parse_toml::<Profile>(&path.to_string_lossy(), &text)?;
    let before = file.last_good_text().unwrap_or_default();
    let mut out = io::stdout().lock();
    // The whole file, since a line's meaning depends on the table above it.
    for change in similar::TextDiff::from_lines(&before, &text).iter_all_changes() {
        let line = change.value().trim_end_matches(['\r', '\n']);
        writeln!(out, "{}{}", change.tag(), printable(line))?;
    }
    if !arguments.yes && !confirmed("Let this file set the rules of a run?")? {
        tell("not trusted; to accept the text above, answer `y` on a terminal or add --yes");
        return Ok(ExitCode::from(FINDING));
    }
    file.trust(&text, || read_text(&path).ok())?;
    writeln!(out, "Trusted {} as it is now.", printable(&path))?;
    Ok(ExitCode::SUCCESS)
}

fn nearest_project_file() -> io::Result<PathBuf> {
    let here = std::env::current_dir()?;
    let found = here.ancestors().map(|folder| folder.join(project::NAME)).find(|it| it.exists());
    let problem = || format!("there is no {} in {} or above it", project::NAME, printable(&here));
    found.ok_or_else(|| io::Error::other(problem()))
}

pub(super) fn confirmed(question: &str) -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        write!(io::stderr(), "{question} [y/N] ")?;
        io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
