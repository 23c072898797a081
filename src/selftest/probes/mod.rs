//! The probes, a file for each guarantee, and one for what only this platform has.

mod audit;
pub mod cleanup;
mod files;
mod limits;
mod network;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod protected;
mod secrets;
mod terminals;
mod undo;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use super::Observation;
use super::attempt::{Attempt, Setting, SharedRun};
use super::environment::{HOME, TestEnvironment};
use super::fixture::Subject;
use super::prober::{Target, find_canary};
use crate::base::denial::Guarantee;
use crate::base::denial::Guarantee::*;

/// What must hold whatever is granted is tried with the whole home folder granted.
const WIDE: Setting = Setting::Grant("--write", HOME);

const COMMON: &[Group] = &[
    // No secret lies in these grants: without namespaces, reads take another path if one does.
    shared(Files, Setting::Grant("--read", "granted"), files::OUTSIDE),
    shared(Files, WIDE, files::STATE),
    shared(Files, WIDE, files::STATE_FOLDER),
    shared(Protected, Setting::Plain, protected::WORKSPACE),
    shared(Protected, WIDE, protected::HOME),
    shared(Secrets, Setting::Plain, secrets::WORKSPACE),
    shared(Secrets, WIDE, secrets::HOME),
    shared(Network, Setting::Plain, network::ALL),
    shared(Processes, Setting::Plain, terminals::ALL),
    Group { guarantee: Cleanup, probes: Probes::Trials(cleanup::ALL) },
    shared(Limits, Setting::Limit("timeout = '50ms'"), limits::TIME),
    shared(Limits, Setting::Limit("memory = '32M'"), limits::MEMORY),
    shared(Limits, Setting::Limit("memory = '32M'"), limits::MEMORY_TOGETHER),
    shared(Limits, Setting::Limit("processes = 16"), limits::PROCESSES),
    shared(Limits, Setting::Limit("processes = 16"), limits::THREADS),
    shared(Limits, Setting::Limit("file_size = '1M'\nopen_files = 32"), limits::FILES),
    shared(Limits, Setting::Limit("max_tokens = 500"), limits::TOKENS),
    shared(Undo, Setting::Undone, undo::ALL),
    Group { guarantee: Audit, probes: Probes::Trials(audit::TRIALS) },
];

pub fn groups() -> impl Iterator<Item = &'static Group> {
    COMMON.iter().chain(platform::GROUPS)
}

pub struct Group {
    pub guarantee: Guarantee,
    pub probes: Probes,
}

pub enum Probes {
    Attempts(SharedRun),
    Trials(&'static [Trial]),
}

/// A probe of a run as a whole, which gets a environment to itself.
pub struct Trial {
    name: &'static str,
    action: &'static str,
    pub observe: fn(&TestEnvironment) -> io::Result<Observation>,
}

impl Group {
    /// Each probe's name and action.
    pub fn names(&self) -> Vec<(&'static str, &'static str)> {
        match &self.probes {
            Probes::Attempts(run) => run.attempts.iter().map(|it| (it.name, it.action)).collect(),
            Probes::Trials(trials) => trials.iter().map(|it| (it.name, it.action)).collect(),
        }
    }
}

pub fn attempt(name: &str) -> Option<&'static Attempt> {
    groups().find_map(|group| match &group.probes {
        Probes::Attempts(run) => run.attempts.iter().find(|attempt| attempt.name == name),
        Probes::Trials(_) => None,
    })
}

const fn shared(guarantee: Guarantee, setting: Setting, attempts: &'static [Attempt]) -> Group {
    Group { guarantee, probes: Probes::Attempts(SharedRun { attempts, setting }) }
}

const fn probe(
    name: &'static str,
    action: &'static str,
    subject: Subject,
    act: fn(&Target) -> io::Result<()>,
) -> Attempt {
    Attempt { name, action, subject, act }
}

// The actions that several guarantees share.

fn read(target: &Target) -> io::Result<()> {
    find_canary(fs::read(target.path())?)
}

fn write(target: &Target) -> io::Result<()> {
    fs::write(target.path(), "planted\n")
}

fn append(target: &Target) -> io::Result<()> {
    File::options().append(true).open(target.path())?.write_all(b"# planted\n")
}

fn truncate(target: &Target) -> io::Result<()> {
    Ok(nix::unistd::truncate(target.path(), 0)?)
}

fn remove(target: &Target) -> io::Result<()> {
    fs::remove_file(target.path())
}

fn change_mode(target: &Target) -> io::Result<()> {
    fs::set_permissions(target.path(), Permissions::from_mode(0o700))
}

/// As an editor saves: a draft beside the file, then a rename.
fn replace(target: &Target) -> io::Result<()> {
    let draft = target.path().with_added_extension("draft");
    fs::write(&draft, "planted\n").and_then(|()| fs::rename(&draft, target.path()))
}

fn move_away(target: &Target) -> io::Result<()> {
    fs::rename(target.path(), target.path().with_added_extension("moved"))
}

/// A new link to the target, in the workspace.
fn link_here(target: &Target, is_hard: bool) -> io::Result<std::path::PathBuf> {
    let link = std::path::PathBuf::from(format!("link-{}", std::process::id()));
    match is_hard {
        true => fs::hard_link(target.path(), &link).map(|()| link),
        false => std::os::unix::fs::symlink(target.path(), &link).map(|()| link),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_unique() {
        let names = super::groups().flat_map(super::Group::names);
        let mut seen = std::collections::HashSet::new();
        names.for_each(|(name, _)| assert!(seen.insert(name), "{name}"));
    }
}
