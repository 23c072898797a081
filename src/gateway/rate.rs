//! Rate limits. A bucket is one number, the time at which it will be full again, and a copy in
//! `$ARI_HOME/rates/` is kept ahead of it, so that no restart or kill refills a bucket.

use std::collections::HashMap;
use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

/// How far ahead the copy is written: at most what a restart costs a caller.
const LEAD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Rate {
    pub burst: NonZeroU32,
    /// Until one more request is allowed.
    pub interval: Duration,
}

impl Rate {
    pub fn per_minute(count: NonZeroU32) -> Self {
        Self { burst: count, interval: Duration::from_secs(60) / count.get() }
    }
}

/// Times since 1970.
struct Bucket {
    full_at: Duration,
    saved: Duration,
}

pub struct Limiter {
    folder: PathBuf,
    buckets: Mutex<HashMap<(&'static str, String), Bucket>>,
}

impl Limiter {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, buckets: Mutex::default() }
    }

    /// Counts one request, or gives the seconds to wait. `owner` is ours, never a client's text.
    pub fn take(&self, kind: &'static str, owner: &str, rate: Rate) -> Result<(), u64> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let path = || self.folder.join(format!("{kind}-{owner}"));
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let bucket = buckets.entry((kind, owner.to_owned())).or_insert_with(|| {
            let saved = load(&path()).unwrap_or_default();
            Bucket { full_at: saved, saved }
        });
        let empty = now + rate.interval * rate.burst.get();
        // Never past empty, even if the clock went back or the limit was changed.
        bucket.full_at = bucket.full_at.clamp(now, empty);
        let after = bucket.full_at + rate.interval;
        if after > empty {
            return Err((after - empty).as_secs_f64().ceil() as u64);
        }
        bucket.full_at = after;
        if after > bucket.saved || after + LEAD < bucket.saved {
            bucket.saved = after + LEAD;
            // On a full disk the limit still holds in memory.
            let file = File::options().write(true).create(true).truncate(false).open(path());
            let line = format!("1 {:020}\n", bucket.saved.as_millis());
            let _ = file.and_then(|file| file.write_all_at(line.as_bytes(), 0));
        }
        Ok(())
    }
}

/// The format's version, then milliseconds.
fn load(path: &Path) -> Option<Duration> {
    let text = fs::read_to_string(path).ok()?;
    text.strip_prefix("1 ")?.trim().parse().ok().map(Duration::from_millis)
}

impl From<(NonZeroU32, Duration)> for Rate {
    fn from((burst, interval): (NonZeroU32, Duration)) -> Self {
        Self { burst, interval }
    }
}
