//! The keeper's path resolver must give the kernel's own answer, in any tree and for any path.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ari_supervise::keeper::linux::look_up;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat};

/// The kernel marks the path of a removed file with the ending that the last of these has.
const NAMES: [&[u8]; 4] = [b"a", b"b", b"\xff\n", b"a (deleted)"];

/// Each step is an operation, a folder, a name or a length, and the pieces of a path. Changes are
/// made only by a plain name in a folder of the scratch tree, so none can follow a link out of it.
pub fn resolver(data: &[u8]) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap().join("top/root");
    fs::create_dir_all(&root).unwrap();
    let mut folders = vec![File::open(&root).unwrap()];
    let mut bytes = data.iter().map(|byte| usize::from(*byte)).take(400);
    while let Some(((operation, folder), choice)) = bytes.next().zip(bytes.next()).zip(bytes.next())
    {
        let folder = folders[folder % folders.len()].as_fd();
        let name = through_proc(folder).join(OsStr::from_bytes(NAMES[choice % NAMES.len()]));
        let mut path = || path_of(bytes.by_ref().take(1 + choice / NAMES.len() % 4), &root);
        match operation % 10 {
            0 | 1 => folders.extend(fs::create_dir(&name).and_then(|()| File::open(&name))),
            2 => drop(File::create_new(name)),
            3..=5 => drop(symlink(path(), name)),
            6 => drop(fs::remove_dir(&name).or_else(|_| fs::remove_file(&name))),
            _ => {
                let path = path();
                for follow in [false, true] {
                    compare(folder, &path, follow, &root);
                }
            }
        }
    }
}

fn path_of(pieces: impl Iterator<Item = usize>, root: &Path) -> PathBuf {
    let piece = |(index, piece): (usize, usize)| match piece % 32 {
        0..20 => NAMES[piece % NAMES.len()].to_vec(),
        20..24 => b"..".to_vec(),
        24..26 => b".".to_vec(),
        26..30 if index == 0 => root.as_os_str().as_bytes().to_vec(),
        26..30 => Vec::new(),
        // Around the longest name, and most of the longest path.
        30 => vec![b'n'; 255 + piece / 32 % 2],
        _ => b"./".repeat(2040),
    };
    OsStr::from_bytes(&pieces.enumerate().map(piece).collect::<Vec<_>>().join(&b'/')).into()
}

fn compare(base: BorrowedFd<'_>, path: &Path, follow: bool, root: &Path) {
    // The keeper refuses a longer one as it copies the argument.
    if path.as_os_str().len() >= 4096 {
        return;
    }
    let flags = if follow { OFlag::empty() } else { OFlag::O_NOFOLLOW };
    let open = |more| openat(base, path, flags | more, Mode::S_IRUSR);
    let kernels = || {
        let file = open(OFlag::O_PATH)?;
        let (stat, real) = (fstat(&file)?, fs::read_link(through_proc(file.as_fd())).unwrap());
        let is_named = stat.st_nlink > 0 && real.parent().is_some();
        Ok((is_named.then_some(real), stat.st_dev, stat.st_ino))
    };
    let found = look_up(base, path.as_os_str(), follow);
    let ours = found.clone().and_then(|(real, stat)| {
        stat.map(|stat| (real, stat.st_dev, stat.st_ino)).ok_or(Errno::ENOENT)
    });
    assert_eq!(ours, kernels(), "{path:?}, following: {follow}");

    // A free name must be the one that the kernel would create.
    if let Ok((Some(free), None)) = found
        && free.starts_with(root)
    {
        open(OFlag::O_CREAT).unwrap();
        assert_eq!(kernels().unwrap().0.as_ref(), Some(&free), "{path:?}, following: {follow}");
        fs::remove_file(free).unwrap();
    }
}

fn through_proc(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
