//! The resolver with no suspended call behind it, so that its answers can be held against the
//! kernel's. This thread stands in for the caller.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::sys::stat::FileStat;

use super::caller::Caller;
use super::redirects::Redirects;
use super::resolve::{PathArgument, Resolver, Target};
use crate::sys::seccomp::{Listener, Notification};

/// The real path that `path` leads to from `base`, and what is there. A removed file has no path,
/// and neither has the root, which is no folder's entry.
pub fn look_up(
    base: BorrowedFd<'_>,
    path: &OsStr,
    follow: bool,
) -> nix::Result<(Option<PathBuf>, Option<FileStat>)> {
    let open = |path| File::open(path).map(OwnedFd::from).map_err(super::errno);
    let (processes, listener) = (open("/proc")?, Listener::from(open("/dev/null")?));
    let caller = Caller {
        listener: &listener,
        processes: processes.as_fd(),
        redirects: &Redirects::default(),
        recent: &Default::default(),
        call: Notification { id: 0, thread: nix::unistd::gettid(), number: 0, arguments: [0; 6] },
    };
    let argument = PathArgument { base: base.as_raw_fd(), path: path.to_owned() };
    Ok(match Resolver::new(&caller).target(&argument, follow)? {
        Target::Named(entry) => (Some(entry.path().to_owned()), entry.stat),
        Target::Unnamed { stat, .. } => (None, Some(stat)),
    })
}
