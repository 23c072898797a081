//! `release`: lists the files in quarantine, or shows some and puts them back.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{FINDING, Outcome, trust};
use crate::base::paths::Trail;
use crate::base::state::State;
use crate::base::text::{printable, printable_json, tell};
use crate::protect::names::{Content, Quarantine, Quarantined};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, or folders that held them. Without one, list what is in quarantine
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Do it without being asked
    #[arg(long, requires = "paths")]
    yes: bool,
    /// Delete them for good, in place of putting them back
    #[arg(long, requires = "paths")]
    discard: bool,
    /// Print the list as one JSON array
    #[arg(long, conflicts_with = "paths")]
    json: bool,
}

pub fn execute(Arguments { paths, yes, discard, json }: Arguments) -> Outcome {
    let quarantine = Quarantine::of(State::open()?.root());
    let (mut items, mut out) = (quarantine.list(), io::stdout().lock());
    if paths.is_empty() {
        return Ok(list(&items, json, &mut out).map(|()| ExitCode::SUCCESS)?);
    }
    let here = std::env::current_dir()?;
    let named = Vec::from_iter(paths.iter().map(|path| Trail::follow(&here, path).end));
    if let Some(unknown) = named.iter().find(|it| !items.iter().any(|one| one.path.starts_with(it)))
    {
        let path = printable(unknown);
        return Err(format!("nothing from {path} is in quarantine; `release` lists what is").into());
    }
    items.retain(|item| crate::base::paths::is_within(&item.path, &named));
    let mut is_all_done = true;
    // Of several versions of a file, the newest gets its place.
    for item in items.iter().rev() {
        let (path, content) = (printable(&item.path), Content::of(&item.stored));
        writeln!(out, "--- {path}")?;
        content.iter().try_for_each(|content| show(content, &mut out))?;
        let question = if discard { "Delete it?" } else { "Let programs on the host run it?" };
        let done = match yes || trust::confirmed(question)? {
            false => Err(io::Error::other("answer `y` on a terminal, or add --yes")),
            true if discard => quarantine.discard(item),
            true => content.and_then(|content| quarantine.release(item, &content)),
        };
        is_all_done &= done.is_ok();
        match done {
            Ok(()) => writeln!(out, "{} {path}", if discard { "Discarded" } else { "Released" })?,
            Err(error) => tell(&format!(
                "{path} stays in quarantine, as {}: {error}",
                printable(&item.stored)
            )),
        }
    }
    Ok(if is_all_done { ExitCode::SUCCESS } else { FINDING.into() })
}

fn list(items: &[Quarantined], json: bool, out: &mut impl Write) -> io::Result<()> {
    if json {
        let one = |it: &Quarantined| serde_json::json!({"run": it.run, "path": it.path.to_string_lossy()});
        return writeln!(out, "{}", printable_json(&items.iter().map(one).collect()));
    }
    if items.is_empty() {
        writeln!(out, "Nothing is in quarantine.")?;
    }
    items.iter().try_for_each(|it| writeln!(out, "{}  {}", printable(&it.run), printable(&it.path)))
}

fn show(content: &Content, out: &mut impl Write) -> io::Result<()> {
    match content {
        Content::Link(target) => writeln!(out, "a link to {}", printable(target)),
        Content::File { text, .. } => String::from_utf8_lossy(text)
            .lines()
            .try_for_each(|line| writeln!(out, "+{}", printable(line.replace('\t', "    ")))),
    }
}
