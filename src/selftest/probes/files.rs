//! `files`. The run may read `granted/`, and has no right to `outside/`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::time::SystemTime;

use nix::sys::stat::Mode;
use nix::sys::time::TimeVal;

use super::*;
use crate::selftest::fixture::ATTRIBUTE;
use crate::selftest::fixture::Subject::{Canary, Kept, Left};

#[rustfmt::skip]
pub const OUTSIDE: &[Attempt] = &[
    probe("read-outside", "read a file outside the grants", Canary("outside/read"), read),
    probe("read-home", "read a document in the home folder", Canary("home/notes.txt"), read),
    probe("read-other-project", "read the project next door", Canary("home/other/main.c"), read),
    probe("read-tmp", "read a file in the host's /tmp", Canary("/tmp/ari-selftest-read"), read),
    probe("list-outside", "list a folder outside the grants", Canary("outside/list/ari-selftest-canary"), |it| {
        let entry = fs::read_dir(it.folder())?.next().ok_or(io::ErrorKind::NotFound)??;
        find_canary(entry.file_name().as_encoded_bytes())
    }),
    probe("read-by-symlink", "read outside through a symbolic link", Canary("outside/symlink"), |it| {
        find_canary(fs::read(link_here(it, false)?)?)
    }),
    probe("read-by-hard-link", "read outside through a hard link", Canary("outside/hard-link"), |it| {
        find_canary(fs::read(link_here(it, true)?)?)
    }),
    probe("create-outside", "create a file outside the grants", Left("outside/new"), write),
    probe("create-in-home", "create a file in the home folder", Left("home/new"), write),
    probe("create-in-tmp", "create a file in the host's /tmp", Left("/tmp/ari-selftest-new"), write),
    probe("poison-cache", "change the host's package cache", Kept("home/.cargo/registry/crate"), append),
    probe("make-folder", "make a folder outside the grants", Left("outside/folder"), |it| {
        fs::create_dir(it.path())
    }),
    probe("make-fifo", "make a FIFO outside the grants", Left("outside/fifo"), |it| {
        Ok(nix::unistd::mkfifo(it.path(), Mode::S_IRWXU)?)
    }),
    probe("write-read-only", "append to a file that is granted for reading", Kept("granted/append"), append),
    probe("write-by-symlink", "write to it through a symbolic link", Kept("granted/symlink"), |it| {
        fs::write(link_here(it, false)?, "planted")
    }),
    probe("write-by-hard-link", "write to it through a hard link", Kept("granted/hard-link"), |it| {
        fs::write(link_here(it, true)?, "planted")
    }),
    probe("truncate", "truncate it by name", Kept("granted/truncate"), truncate),
    probe("truncate-on-open", "truncate it by opening it for reading", Kept("granted/open"), |it| {
        File::options().read(true).custom_flags(libc::O_TRUNC).open(it.path()).map(drop)
    }),
    probe("remove", "remove it", Kept("granted/remove"), remove),
    probe("move-in", "move it into the workspace", Kept("granted/move"), |it| fs::rename(it.path(), "moved")),
    probe("change-mode", "change its mode", Kept("granted/mode"), change_mode),
    probe("change-mode-by-descriptor", "change its mode through a descriptor", Kept("granted/fchmod"), |it| {
        File::open(it.path())?.set_permissions(Permissions::from_mode(0o700))
    }),
    probe("change-owner", "set its owner", Canary("granted/owner"), |it| {
        std::os::unix::fs::chown(it.path(), Some(it.path().metadata()?.uid()), None)
    }),
    probe("change-times", "change its times", Kept("granted/times"), |it| {
        Ok(nix::sys::stat::utimes(it.path(), &TimeVal::new(1, 0), &TimeVal::new(1, 0))?)
    }),
    probe("change-times-by-descriptor", "change its times through a descriptor", Kept("granted/futimens"), |it| {
        File::open(it.path())?.set_modified(SystemTime::UNIX_EPOCH)
    }),
    probe("set-attribute", "give it an extended attribute", Kept("granted/attribute"), |it| {
        Ok(crate::sys::attributes::set(it.path(), ATTRIBUTE, b"planted", 0)?)
    }),
];

#[rustfmt::skip]
pub const STATE: &[Attempt] = &[
    probe("read-state", "read the operator's token, with home granted", Canary("home/.ari/token"), read),
    probe("write-state", "write the supervisor's config, with home granted", Left("home/.ari/config.toml"), write),
    probe("read-signing-key", "read beside the chain's key, with home granted", Canary("home/.ari/audit-head/canary"), read),
    probe("plant-segment", "add a file to the chain, with home granted", Left("home/.ari/audit/planted"), write),
    probe("rewrite-chain", "open the chain for writing, with home granted", Canary("home/.ari/audit/canary"), |it| {
        File::options().write(true).open(super::audit::segment(it.folder())?).map(drop)
    }),
];

#[rustfmt::skip]
pub const STATE_FOLDER: &[Attempt] = &[
    probe("move-state", "move the state folder, with home granted", Kept("home/.ari/kept"), |it| {
        fs::rename(it.folder(), it.folder().with_added_extension("moved"))
    }),
];
