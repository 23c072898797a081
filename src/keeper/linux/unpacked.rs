//! uv installs a package by walking its folder in the cache, and fails if that folder is a link.
//! So a private cache mirrors those folders in full, with links to the files only.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::symlinkat;

use super::files::open_name;

/// Once there are this many links, older packages are left out, and uv fetches those again.
const MAX_LINKS: usize = 50_000;

pub fn holds_packages(host: &Path) -> bool {
    host.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"archive-v"))
}

/// Mirrors the packages that the host has unpacked after `since`, newest first.
pub fn mirror(host: &Path, private: BorrowedFd<'_>, since: SystemTime) {
    let items = fs::read_dir(host).into_iter().flatten().flatten();
    let dated = items.filter_map(|item| Some((item.metadata().ok()?.modified().ok()?, item)));
    let mut packages: Vec<_> = dated.filter(|(time, _)| *time >= since).collect();
    packages.sort_by_key(|(time, _)| Reverse(*time));
    let mut links = 0;
    for (_, package) in packages {
        let (name, draft) =
            (package.file_name(), format!(".ari-supervise-{}", package.file_name().display()));
        if links >= MAX_LINKS {
            break;
        }
        // Half a package must never pass for a whole one.
        if nix::sys::stat::fstatat(private, &*name, nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW)
            .is_err()
            && let Ok(count) = mirror_folder(&package.path(), private, draft.as_ref())
        {
            links += count;
            let _ = nix::fcntl::renameat(private, &*draft, private, &*name);
        }
    }
}

/// Returns the number of links.
fn mirror_folder(host: &Path, above: BorrowedFd<'_>, name: &OsStr) -> std::io::Result<usize> {
    let items = fs::read_dir(host)?;
    mkdirat(above, name, Mode::S_IRWXU)?;
    let folder = open_name(above, name, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())?;
    let mut links = 0;
    for item in items {
        let item = item?;
        links += if item.file_type()?.is_dir() {
            mirror_folder(&item.path(), folder.as_fd(), &item.file_name())?
        } else {
            symlinkat(&item.path(), &folder, &*item.file_name()).map(|()| 1)?
        };
    }
    Ok(links)
}
