//! Keeps the keepers of runs with overlapping grants from coming between each other's check and change.
//!
//! They share one file, in which each path stands for a range of bytes that holds the ranges of all
//! paths below it. A keeper locks its grant's range around the change, and never while it waits for
//! the journal, so a suspended run holds up no other. The file's content says who changed anything
//! last: only if that was another keeper must the change be judged again. After that come
//! the [`SharedPins`]: their count, the time of the last, and a ring of times and hashes.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use sha2::{Digest, Sha256};

use crate::protect::names::SharedPins;

const FILE: &str = "grants.lock";
/// Far longer than any one call takes. Past it, the other keeper is stopped or its disk is gone.
const PATIENCE: Duration = Duration::from_secs(10);
/// Each of a path's first names picks one of 64 parts. Paths that come out alike only share a lock.
const BITS_PER_NAME: usize = 6;
const MAX_NAMES: usize = 10;
/// In pairs of numbers from the file's start: where the pins' count is. The ring follows.
const COUNT_AT: usize = 8;
const PAIR_BYTES: usize = 16;
const RING_LENGTH: u64 = 1 << 15;
/// An older pin's file is in place, so the walk at launch finds it.
const PIN_MARGIN_SECONDS: u64 = 60;

pub struct GrantLock {
    file: Arc<File>,
    run: String,
    /// Pins from this time on count.
    since: u64,
    pins: Mutex<Pins>,
}

#[derive(Default)]
struct Pins {
    /// How many the file had when it was last read.
    count: u64,
    hashes: HashSet<u64>,
    /// Some were overwritten unread, so any path may be one.
    is_overrun: bool,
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
        let since = now().saturating_sub(PIN_MARGIN_SECONDS);
        Ok(Self { file: Arc::new(file), run: run.to_owned(), since, pins: Mutex::default() })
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
        let mut head = [0; (COUNT_AT + 1) * PAIR_BYTES];
        let is_empty = self.file.read_at(&mut head, 0).map_err(super::errno)? == 0;
        held.is_undisturbed = head.starts_with(&ours);
        self.read_pins(pair(&head[COUNT_AT * PAIR_BYTES..])).map_err(super::errno)?;
        // A file that a full disk leaves empty makes every keeper judge again, which is safe.
        if !held.is_undisturbed
            && let Err(error) = self.file.write_all_at(&ours, 0)
            && !is_empty
        {
            return Err(super::errno(error));
        }
        Ok(held)
    }

    fn pins(&self) -> MutexGuard<'_, Pins> {
        self.pins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_pins(&self, [count, last_time]: [u64; 2]) -> io::Result<()> {
        let mut pins = self.pins();
        if count != pins.count && last_time >= self.since {
            let mut ring = vec![0; count.min(RING_LENGTH) as usize * PAIR_BYTES];
            self.file.read_at(&mut ring, ((COUNT_AT + 1) * PAIR_BYTES) as u64)?;
            let recent = ring.chunks(PAIR_BYTES).map(pair).filter(|[time, _]| *time >= self.since);
            let recent = Vec::from_iter(recent.map(|[_, hash]| hash));
            pins.is_overrun |=
                recent.len() as u64 == RING_LENGTH && count.wrapping_sub(pins.count) > RING_LENGTH;
            pins.hashes.extend(recent);
        }
        pins.count = count;
        Ok(())
    }

    fn write_pair(&self, index: u64, pair: [u64; 2]) -> nix::Result<()> {
        let bytes = pair.map(u64::to_le_bytes);
        self.file
            .write_all_at(bytes.as_flattened(), index * PAIR_BYTES as u64)
            .map_err(super::errno)
    }
}

/// A link is made under the lock, after the pins were read. So it is either there before
/// [`Self::add`] returns, or refused.
impl SharedPins for GrantLock {
    fn add(&self, steps: &[PathBuf]) -> nix::Result<()> {
        let _held = self.hold(Path::new("/"))?;
        let (mut count, time) = (self.pins().count, now());
        for step in steps {
            self.write_pair(COUNT_AT as u64 + 1 + count % RING_LENGTH, [time, hash(step)])?;
            count = count.wrapping_add(1);
        }
        self.write_pair(COUNT_AT as u64, [count, time])
    }

    fn contains(&self, folded: &Path) -> bool {
        let pins = self.pins();
        pins.is_overrun || !pins.hashes.is_empty() && pins.hashes.contains(&hash(folded))
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn pair(bytes: &[u8]) -> [u64; 2] {
    let (numbers, _) = bytes.as_chunks();
    [numbers[0], numbers[1]].map(u64::from_le_bytes)
}

fn hash(path: &Path) -> u64 {
    pair(&Sha256::digest(path.as_os_str().as_bytes()))[0]
}

impl Drop for Held {
    fn drop(&mut self) {
        // Beside the lock's own and this one, a third is an outer hold's, which goes on.
        if Arc::strong_count(&self.file) <= 2 {
            // A length of 0 means all of the file, and unlocking that cannot fail.
            let _ = set_lock(&self.file, libc::F_UNLCK, 0, 0);
        }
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

    #[test]
    fn pins_reach_another_keeper_with_its_next_hold_and_lost_ones_close_every_path() {
        let state = tempfile::tempdir().unwrap();
        let [one, other] = ["1", "2"].map(|run| GrantLock::open(state.path(), run).unwrap());
        let known = || {
            other.hold(Path::new("/src")).unwrap();
            ["/src/a", "/src/b"].map(|path| other.contains(Path::new(path)))
        };
        let held = one.hold(Path::new("/src")).unwrap();
        one.add(&["/src/a".into()]).unwrap();
        let (start, length) = range(Path::new("/src"));
        assert_eq!(set_lock(&other.file, libc::F_WRLCK, start, length), Err(Errno::EAGAIN));
        drop(held);
        assert_eq!(known(), [true, false]);
        one.add(&vec!["/src/c".into(); RING_LENGTH as usize + 1]).unwrap();
        assert_eq!(known(), [true, true]);
    }
}
