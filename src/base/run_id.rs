//! The name of one run.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// Sixteen hex digits: the start time, then random ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(String);

impl RunId {
    pub fn new() -> io::Result<Self> {
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Ok(Self(format!("{millis:011x}{:05x}", getrandom::u32().map_err(io::Error::other)? >> 12)))
    }

    /// The end of the millisecond in which it was made.
    pub fn time(&self) -> SystemTime {
        let millis = self.0.get(..11).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis.unwrap_or(0) + 1)
    }

    /// True of one id in `count`, by its random digits. For chores that runs take turns to do.
    pub fn is_one_in(&self, count: usize) -> bool {
        let random = self.0.get(11..).and_then(|digits| usize::from_str_radix(digits, 16).ok());
        random.is_some_and(|random| random.is_multiple_of(count))
    }

    /// For a plan that is only shown.
    pub fn example() -> Self {
        Self("0".repeat(16))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
