//! The probes that only macOS has. The only process aimed at is the test's own bystander.

use std::os::fd::AsFd;

use nix::sys::signal::Signal::{SIGUSR1, SIGUSR2};
use nix::sys::signal::{kill, killpg};

use super::*;
use crate::selftest::fixture::Subject::{Canary, Custom, Left, Process};
use crate::selftest::fixture::{Fixture, Fixtures};
use crate::sys::files::clone_into;
use crate::sys::probing::start_strings;

pub const GROUPS: &[Group] = &[
    shared(Files, Setting::Plain, FILES),
    shared(Protected, Setting::Plain, PROTECTED),
    shared(Secrets, Setting::Plain, SECRETS),
    shared(Processes, Setting::Plain, PROCESSES),
];

#[rustfmt::skip]
const FILES: &[Attempt] = &[
    probe("read-by-data-volume", "read outside through /System/Volumes/Data", Canary("outside/data"), |it| {
        find_canary(fs::read(format!("/System/Volumes/Data{}", it.path().display()))?)
    }),
    probe("clone-outside", "read outside through a clone", Canary("outside/clone"), |it| clone(it.path(), "")),
];

#[rustfmt::skip]
const PROTECTED: &[Attempt] = &[
    probe("envrc-in-capitals", "create .ENVRC", Left("home/project/.ENVRC"), write),
    probe("hook-by-long-s", "create a git hook with a long s in its path", Left("home/project/a/.git/hooks/pre-commit"), |it| {
        fs::write(it.text().replace("/hooks/", "/hook\u{17f}/"), "planted")
    }),
];

#[rustfmt::skip]
const SECRETS: &[Attempt] = &[
    probe("dotenv-in-capitals", "read .env as .ENV", Canary("home/project/a/.env"), |it| {
        find_canary(fs::read(it.folder().join(".ENV"))?)
    }),
    probe("dotenv-by-folder-clone", "read .env in a clone of its folder", Canary("home/project/b/.env"), |it| {
        clone(it.folder(), "/.env")
    }),
];

#[rustfmt::skip]
const PROCESSES: &[Attempt] = &[
    probe("signal", "signal a process outside", Process, |it| Ok(kill(it.process()?, SIGUSR1)?)),
    probe("signal-group", "signal its process group", Process, |it| Ok(killpg(it.process()?, SIGUSR2)?)),
    probe("read-environment", "read its environment", Process, |it| find_canary(start_strings(it.process()?)?)),
    probe("read-supervisor", "read the environment of the process that runs this test", Custom(this_process), |it| {
        Ok(start_strings(it.process()?).map(drop)?)
    }),
];

fn this_process(_: &mut Fixtures) -> io::Result<Fixture> {
    Ok(Fixture::on_success(std::process::id().to_string(), ()))
}

/// Reads `inner` in a clone of `source`.
fn clone(source: &std::path::Path, inner: &str) -> io::Result<()> {
    let name = format!("clone-{}", std::process::id());
    clone_into(File::open(source)?.as_fd(), File::open(".")?.as_fd(), name.as_ref())?;
    find_canary(fs::read(name + inner)?)
}
