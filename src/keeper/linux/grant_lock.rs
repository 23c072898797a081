//! Keeps the keepers of runs with overlapping grants from coming between each other's check and change.
//!
//! They share one file, in which each path stands for a range of bytes that holds the ranges of all
//! paths below it. A keeper locks its grant's range around the change, and never while it waits for
//! the journal, so a suspended run holds up no other. The file's content says who changed anything
//! last: only if that was another keeper must the change be judged again.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

const FILE: &str = "grants.lock";
/// Far longer than any one call takes. Past it, the other keeper is stopped or its disk is gone.
const PATIENCE: Duration = Duration::from_secs(10);
/// Each of a path's first names picks one of 64 parts. Paths that come out alike only share a lock.
const BITS_PER_NAME: usize = 6;
const MAX_NAMES: usize = 10;

pub struct GrantLock {
    file: Arc<File>,
    run: String,
}

/// Unlocks when it is dropped.
pub struct Held {
    file: Arc<File>,
    /// No other keeper has changed anything since this one's last change in this grant.
    pub is_undisturbed: bool,
}

impl GrantLock {
    /// Call this before the fork. Only the keeper may keep it open, so that its lock ends with it.
    pub fn open(state: &Path, run: &str) -> io::Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(state.join(FILE))?;
        Ok(Self { file: Arc::new(file), run: run.to_owned() })
    }

    /// Fails with `EAGAIN` if another keeper does not let go.
    pub fn hold(&self, grant: &Path) -> nix::Result<Held> {
        let (start, length) = range(grant);
        let began = Instant::now();
        while let Err(errno) = set_lock(&self.file, libc::F_WRLCK, start, length) {
            let waited = began.elapsed();
            if errno != Errno::EAGAIN || waited > PATIENCE {
                return Err(errno);
            }
            std::thread::sleep((waited / 4).min(Duration::from_millis(5)));
        }
        let mut held = Held { file: Arc::clone(&self.file), is_undisturbed: false };
        let ours = [self.run.as_bytes(), &start.to_le_bytes(), &length.to_le_bytes()].concat();
        let mut last = vec![0; ours.len()];
        let is_empty = self.file.read_at(&mut last, 0).map_err(super::errno)? == 0;
        held.is_undisturbed = last == ours;
        // A file that a full disk leaves empty makes every keeper judge again, which is safe.
        if !held.is_undisturbed
            && let Err(error) = self.file.write_all_at(&ours, 0)
            && !is_empty
        {
            return Err(super::errno(error));
        }
        Ok(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // A length of 0 means all of the file, and unlocking that cannot fail.
        let _ = set_lock(&self.file, libc::F_UNLCK, 0, 0);
    }
}

fn set_lock(file: &File, kind: libc::c_int, l_start: i64, l_len: i64) -> nix::Result<()> {
    let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
    let lock = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).map(drop)
}

/// The start and the length.
fn range(path: &Path) -> (i64, i64) {
    const PARTS: i64 = 1 << BITS_PER_NAME;
    let part = |name: &[u8]| name.iter().fold(0, |sum, byte| (sum * 31 + i64::from(*byte)) % PARTS);
    let all = (0, 1 << (BITS_PER_NAME * MAX_NAMES));
    path.iter().skip(1).take(MAX_NAMES).fold(all, |(start, length), name| {
        (start + part(name.as_bytes()) * (length / PARTS), length / PARTS)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_excludes_those_above_and_below_it_and_not_its_neighbour() {
        let state = tempfile::tempdir().unwrap();
        let [one, other] = ["1", "2"].map(|run| GrantLock::open(state.path(), run).unwrap());
        let is_free = |path: &str| {
            let (start, length) = range(Path::new(path));
            let taken = set_lock(&other.file, libc::F_WRLCK, start, length);
            set_lock(&other.file, libc::F_UNLCK, 0, 0).unwrap();
            taken.is_ok()
        };
        let held = one.hold(Path::new("/src/a")).unwrap();
        let paths = ["/", "/src", "/src/a", "/src/a/1/2/3/4/5/6/7/8/9/10", "/src/b"];
        assert_eq!(paths.map(is_free), [false, false, false, false, true]);
        drop(held);
        assert!(is_free("/src/a"));

        let holds = [(&one, "/src/a"), (&other, "/src"), (&one, "/src/a"), (&one, "/src/b")];
        let undisturbed =
            holds.map(|(lock, path)| lock.hold(path.as_ref()).unwrap().is_undisturbed);
        assert_eq!(undisturbed, [true, false, false, false]);
    }
}
