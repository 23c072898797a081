//! The ioctls that the filter hands over. The request is in a register, and cannot be swapped.

use nix::errno::Errno;

use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::files::{FileCalls, Setting, Subject};
use crate::base::denial::{Denial, Guarantee};
use crate::keeper::denials::Denials;
use crate::sandbox::linux::syscalls::TERMINAL_INJECTION;

const SET_FLAGS: u32 = libc::FS_IOC_SETFLAGS as u32;
const HARMLESS: [u32; 6] = [
    // These only read: flags, version, project attributes, extents.
    libc::FS_IOC_GETFLAGS as u32,
    libc::FS_IOC_GETVERSION as u32,
    0x801c_581f,
    0xc020_660b,
    // `cp --reflink` needs a descriptor that is open for writing, as `write` does.
    libc::FICLONE as u32,
    libc::FICLONERANGE as u32,
];

pub fn answer(caller: &Caller, files: &mut FileCalls, denials: &Denials) -> Answer {
    match caller.int(1) as u32 {
        request if HARMLESS.contains(&request) => Ok(Reply::Continue),
        SET_FLAGS => {
            let mut flags = [0; 4];
            caller.read_into(caller.argument(2), &mut flags)?;
            let subject = Subject::descriptor(caller.int(0))?;
            files.set_metadata(caller, &subject, &Setting::Flags(i32::from_ne_bytes(flags)))
        }
        request if TERMINAL_INJECTION.contains(&request) => {
            let reason = format!("ioctl {request:#x} could type into your shell");
            denials.record(Denial::new(Guarantee::Processes, "steer", "the terminal", reason));
            Err(Errno::EPERM)
        }
        // As on a file system that lacks the feature.
        _ => Err(Errno::ENOTTY),
    }
}
