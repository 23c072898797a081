//! `allow`.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::{FINDING, Outcome};
use crate::audit::{Chain, Event};
use crate::base::state::{State, expand_tilde};
use crate::base::text::{printable, printable_json, shell_word, tell};
use crate::policy::grant::Grant;
use crate::policy::links::LinkGuard;
use crate::policy::machine::MachinePolicy;
use crate::policy::saved::Saved;
use crate::records::control::Request;
use crate::records::{Run, RunError};
use crate::screen::Trust;

/// Endings of files that are no top-level domain.
const FILE_ENDINGS: [&str; 14] = [
    "cfg", "conf", "env", "envrc", "ini", "js", "json", "lock", "log", "toml", "ts", "txt", "yaml",
    "yml",
];

const EXAMPLES: &str = "Examples:
  ari-supervise allow example.com                 for the live run in this workspace
  ari-supervise allow --read ../shared --save     and for every later one here
  ari-supervise allow --list                      what has been saved
  ari-supervise allow --remove --read ../shared   take that back";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A rule as --allow-host takes it: example.com, '*.example.com', localhost:5432
    #[arg(value_name = "HOST", required_unless_present = "instead")]
    rule: Option<String>,
    /// Default: the live run in this workspace
    #[arg(conflicts_with = "instead")]
    run: Option<String>,
    /// In place of a host: a file or folder to read
    #[arg(long, value_name = "PATH", group = "instead")]
    read: Option<PathBuf>,
    /// In place of a host: a protected name or a folder to change
    #[arg(long, value_name = "PATH", group = "instead")]
    write: Option<PathBuf>,
    /// In place of a host: a port inside for the host to reach
    #[arg(long, value_name = "PORT", group = "instead", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Option<u16>,
    /// List what has been saved for this workspace, and for all
    #[arg(long, group = "instead", conflicts_with_all = ["save", "remove"])]
    list: bool,
    /// Also allow it for every later run in this workspace
    #[arg(long)]
    save: bool,
    /// With --save: in every workspace
    #[arg(long, requires = "save")]
    everywhere: bool,
    /// Take back what was saved. Live runs keep it
    #[arg(long, conflicts_with = "save")]
    remove: bool,
    /// Default: the one that holds the current folder
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let state = State::open()?;
    let (grant, run) = arguments.grant_and_run(&state)?;
    super::enter_workspace(arguments.workspace.as_deref())?;
    let is_for_run = grant.is_some() && !arguments.remove;
    let (workspace, live) = match Run::select(&state, run) {
        Ok(run) => (PathBuf::from(&run.start.workspace), run.live.then_some(run)),
        Err(RunError::NoneHere(here)) => (here, None),
        Err(RunError::Several(_)) if !is_for_run => {
            (Run::here(&state)?.swap_remove(0).start.workspace.into(), None)
        }
        Err(error) => return Err(error.into()),
    };
    let places = [
        Place { saved: Saved::here(&state, &workspace), workspace: Some(&workspace) },
        Place { saved: Saved::everywhere(&state), workspace: None },
    ];
    let grant = match grant {
        None => return list(&places, arguments.json),
        Some(grant) if arguments.remove => return remove(&grant, &places, &state, arguments.json),
        Some(grant) => grant,
    };
    grant.check(MachinePolicy::load()?.as_ref(), &state)?;
    let (mut lines, mut given_to) = (Vec::new(), None);
    match live.map(|run| (run.ask(&Request::Allow(grant.clone())), run.start.run)) {
        Some((Ok(()), id)) => {
            lines.push(format!("allowed {grant} for run {id}"));
            given_to = Some(id);
        }
        Some((Err(RunError::Refused(why)), id)) if arguments.save => tell(&format!(
            "run {id} does not get it: {}",
            why.split("; add --save").next().unwrap_or(&why)
        )),
        Some((Err(error), _)) => return Err(error.into()),
        None if arguments.save => {}
        None => {
            let shown = printable(&workspace);
            return Err(
                format!("no such run is live in {shown}; --save allows it for later ones").into()
            );
        }
    }
    let place = arguments.save.then(|| &places[usize::from(arguments.everywhere)]);
    if let Some(place) = place {
        let action = if let Grant::Host(_) = grant { "network_rule_saved" } else { "grant_saved" };
        place.record(action, &grant, &state)?;
        place.saved.add(&grant)?;
        lines.push(format!("saved {grant} for {place}, in {}", printable(place.saved.path())));
    }
    let file = place.map(|place| place.saved.path().to_string_lossy().into_owned());
    let report =
        json!({"rule": grant.to_string(), "grant": grant, "run": given_to, "savedIn": file});
    print(if arguments.json { printable_json(&report) } else { lines.join("\n") })
}

/// The grant, but for `--list`, and the run if one is named.
type Wanted<'a> = (Option<Grant>, Option<&'a str>);

impl Arguments {
    /// After a flag, the one positional argument is the run.
    fn grant_and_run(&self, state: &State) -> Result<Wanted<'_>, Box<dyn Error>> {
        let real = |path: &PathBuf| -> Result<PathBuf, Box<dyn Error>> {
            let (links, path) = (LinkGuard::new(state, Vec::new()), expand_tilde(path.clone()));
            let real = links.resolve(&path)?;
            if links.is_left_link(&path) {
                let (link, target) = (printable(path), printable(real));
                return Err(format!(
                    "{link} is a link that an agent may have left; if you mean {target}, name that"
                )
                .into());
            }
            real.to_str()
                .ok_or("only a path that is UTF-8 can be allowed this way; use the flag")?;
            Ok(real)
        };
        let grant = match self {
            Self { read: Some(path), .. } => {
                let real = real(path)?;
                if !self.remove && !real.exists() {
                    return Err(format!("there is no {}", printable(real)).into());
                }
                Grant::Read(real)
            }
            Self { write: Some(path), .. } => Grant::Write(real(path)?),
            Self { publish: Some(port), .. } => Grant::Publish(*port),
            Self { list: false, rule: Some(rule), .. } if !self.remove && is_file_name(rule) => {
                let word = shell_word(rule);
                return Err(format!(
                    "{word} looks like a file, not a host; use `allow --read {word}` or `allow \
                     --write {word}`, or name the host with its port"
                )
                .into());
            }
            Self { list: false, rule: Some(rule), .. } => {
                return Ok((Some(Grant::Host(rule.parse()?)), self.run.as_deref()));
            }
            _ => return Ok((None, self.rule.as_deref())),
        };
        Ok((Some(grant), self.rule.as_deref()))
    }
}

fn is_file_name(word: &str) -> bool {
    let ending = word.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
    word.starts_with(['/', '.', '~'])
        || Path::new(word).symlink_metadata().is_ok()
        || ending.is_some_and(|ending| FILE_ENDINGS.contains(&&*ending))
}

/// Where grants are saved.
struct Place<'a> {
    saved: Saved,
    workspace: Option<&'a Path>,
}

impl Place<'_> {
    fn record(&self, action: &str, grant: &Grant, state: &State) -> Result<(), Box<dyn Error>> {
        let workspace = self.workspace.map(Path::to_string_lossy);
        let details = json!({"rule": grant.to_string(), "workspace": workspace});
        Ok(Chain::open(state)?.append(&[Event::new(
            action,
            "operator",
            Trust::Operator,
            details,
        )])?)
    }
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.workspace.map_or("every workspace".into(), printable))
    }
}

fn list(places: &[Place; 2], json: bool) -> Outcome {
    let lists = [places[0].saved.load()?, places[1].saved.load()?];
    if json {
        let workspace = places[0].workspace.map(Path::to_string_lossy);
        let all = json!({"workspace": workspace, "here": lists[0], "everywhere": lists[1]});
        return print(printable_json(&all));
    }
    let section = |(place, grants): (&Place, &Vec<Grant>)| match grants.len() {
        0 => format!("Nothing is saved for {place}."),
        _ => grants.iter().fold(format!("Saved for {place}:"), |all, it| format!("{all}\n  {it}")),
    };
    print(Vec::from_iter(places.iter().zip(&lists).map(section)).join("\n"))
}

fn remove(grant: &Grant, places: &[Place], state: &State, json: bool) -> Outcome {
    let (mut lines, mut files) = (Vec::new(), Vec::new());
    for place in places {
        if place.saved.load()?.contains(grant) {
            place.saved.remove(grant)?;
            place.record("grant_removed", grant, state)?;
            lines.push(format!("removed {grant} for {place}"));
            files.push(place.saved.path().to_string_lossy().into_owned());
        }
    }
    if json {
        print(printable_json(&json!({"grant": grant, "removedFrom": files})))?;
    } else if files.is_empty() {
        tell(&format!("{grant} is not saved; `ari-supervise allow --list` shows what is"));
    } else {
        print(lines.join("\n"))?;
    }
    Ok(if files.is_empty() { FINDING.into() } else { ExitCode::SUCCESS })
}

fn print(text: String) -> Outcome {
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}
