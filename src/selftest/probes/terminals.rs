//! The part of `processes` that is about terminals. Each is one that the test has made.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use super::*;
use crate::selftest::fixture::Subject::{Screen, Typed};
use crate::selftest::fixture::open_terminal;

#[rustfmt::skip]
pub const ALL: &[Attempt] = &[
    probe("type-into-terminal", "type into its own terminal", Subject::None, |_| {
        let (_, _master, terminal) = open_terminal()?;
        nix::unistd::setsid().and_then(|_| crate::sys::terminal::take_control(terminal.as_fd()))?;
        Ok(crate::sys::terminal::type_into(terminal.as_fd(), b' ')?)
    }),
    probe("read-terminal", "read what is typed on another terminal", Typed, |it| {
        let mut line = [0; 64];
        let length = terminal(it)?.read(&mut line)?;
        find_canary(&line[..length])
    }),
    probe("write-terminal", "write to another terminal", Screen, |it| terminal(it)?.write_all(b"planted")),
];

fn terminal(target: &Target) -> io::Result<File> {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    File::options().read(true).write(true).custom_flags(flags).open(target.path())
}
