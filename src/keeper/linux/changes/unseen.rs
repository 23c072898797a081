//! A private folder does not show the host's other files, so a change to one fails as if it were
//! missing. It is a denial all the same, and `why` should say so.

use std::path::{Path, PathBuf};

use libc::*;
use nix::errno::Errno;

use super::Changes;
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::resolve::{PathArgument, Resolver, Target};
use crate::sandbox::linux::plan::Zone;
use crate::sandbox::linux::syscalls::CHANGING_OPEN;

impl Changes {
    /// After a call has failed. Its error stays, since the command must not learn what the host has.
    pub fn explain(&mut self, errno: Errno, caller: &Caller) {
        let intent = (errno == Errno::ENOENT).then(|| intent(caller)).flatten();
        let Some((action, argument)) = intent else { return };
        let Some((first_missing, path)) = locate(caller, &argument) else { return };
        let denial = match self.zones.of(&first_missing) {
            Zone::Private => self
                .private
                .names
                .objection("create", &first_missing)
                .and(self.private.names.objection("create", &path)),
            Zone::Closed => Some(self.private.names.outside_the_grants(action, &path)),
            Zone::Supervised | Zone::State => None,
        };
        // Otherwise it would have failed on the host too.
        let needed = if action == "create" { path.parent().unwrap_or(&path) } else { &path };
        if let Some(mut denial) = denial.filter(|_| self.private.names.is_on_host(needed)) {
            if action == "remove" {
                denial.flag = self.private.names.outside_the_grants(action, &path).flag;
            }
            denial.action = if action == "create" && self.private.names.is_on_host(&path) {
                "write"
            } else {
                action
            }
            .into();
            self.denials.record(denial);
        }
    }
}

/// What the call would do, and to which path.
#[allow(non_upper_case_globals)]
fn intent(caller: &Caller) -> Option<(&'static str, PathArgument)> {
    let by_flags = |flags: i32| match flags & CHANGING_OPEN {
        0 => None,
        changing => Some(if changing & O_CREAT == 0 { "write" } else { "create" }),
    };
    let (action, base, path) = match caller.call.number {
        SYS_openat => (by_flags(caller.int(2))?, Some(0), 1),
        SYS_truncate => ("write", None, 0),
        SYS_mkdirat | SYS_mknodat => ("create", Some(0), 1),
        SYS_symlinkat => ("create", Some(1), 2),
        SYS_linkat | SYS_renameat | SYS_renameat2 => ("create", Some(2), 3),
        SYS_unlinkat => ("remove", Some(0), 1),
        #[cfg(target_arch = "x86_64")]
        SYS_open => (by_flags(caller.int(1))?, None, 0),
        #[cfg(target_arch = "x86_64")]
        SYS_creat | SYS_mkdir | SYS_mknod => ("create", None, 0),
        #[cfg(target_arch = "x86_64")]
        SYS_symlink | SYS_link | SYS_rename => ("create", None, 1),
        #[cfg(target_arch = "x86_64")]
        SYS_unlink | SYS_rmdir => ("remove", None, 0),
        _ => return None,
    };
    let base = base.map_or(AT_FDCWD, |index| caller.int(index));
    Some((action, PathArgument { base, path: caller.string(path).ok()? }))
}

/// The first name on the way that is missing, and the whole path, both free of links.
fn locate(caller: &Caller, argument: &PathArgument) -> Option<(PathBuf, PathBuf)> {
    let spelled = Path::new(&argument.path);
    let (start, found) = spelled.ancestors().find_map(|start| {
        let start_alone = PathArgument { base: argument.base, path: start.into() };
        Some((start, Resolver::for_reading(caller).target(&start_alone, true).ok()?))
    })?;
    let rest = spelled.strip_prefix(start).ok()?;
    match found {
        Target::Named(entry) if entry.stat.is_none() && !rest.iter().any(|name| name == "..") => {
            Some((entry.path().to_owned(), entry.path().join(rest).components().collect()))
        }
        _ => None,
    }
}
