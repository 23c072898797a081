//! Runs in the last hour, tokens and cost in the last day and failures in a row, for one profile or
//! tenant. Every process that names the same account shares the counts, through `$ARI_HOME/usage/`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::claims::{Claim, Claims};
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::state::{State, make_private_folder};
use crate::base::text::shell_word;
use crate::policy::models::spend::{Dollars, Spend};

const VERSION: u32 = 1;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
/// Tokens are booked at the next whole minute.
const CLOCK_SLACK: u64 = 120;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("cannot keep the usage counts in {path}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "the usage counts of {account} are damaged ({problem}); to start them afresh, run: rm {}",
        shell_word(.path)
    )]
    Damaged { account: String, path: PathBuf, problem: String },
    #[error("{0} was written by a later release of ari-supervise")]
    Later(PathBuf),
    #[error(
        "{account} has had its {limit} runs in the last hour; wait {}, or raise `runs_per_hour`",
        humantime::format_duration(*.wait)
    )]
    TooManyRuns { account: String, limit: u64, wait: Duration },
}

/// Amounts by the second, since 1970, at which they began to count.
type Counts = BTreeMap<u64, u64>;

#[derive(Clone, Default, Deserialize, Serialize)]
struct Page {
    version: u32,
    account: String,
    /// The runs that release 0.1 counted here. Later ones are in the `.runs` file.
    runs: Counts,
    tokens: Counts,
    #[serde(default)]
    nanodollars: Counts,
    #[serde(default)]
    failures: Failures,
    /// Reading it moved counts that lay in the future, so it should be stored again.
    #[serde(skip)]
    redated: bool,
}

/// The runs that have failed since the last one that succeeded.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Failures {
    pub count: u64,
    pub latest: Option<SystemTime>,
}

pub struct Ledger {
    account: String,
    path: PathBuf,
}

/// A call under way. Its estimate counts already, so that a supervisor that is killed loses nothing.
pub struct Advance {
    at: u64,
    spend: Spend,
    _claim: Claim,
}

pub enum Admission {
    Granted(Advance),
    /// The calls under way, in any run, may yet use all that is left.
    Held,
    UsedUp,
}

impl Ledger {
    pub fn new(state: &State, account: &str) -> Self {
        let name = hex::encode(&Sha256::digest(account)[..16]);
        Self { account: account.to_owned(), path: state.root().join("usage").join(name + ".json") }
    }

    pub fn account(&self) -> &str {
        &self.account
    }

    /// A launch waits for no disk, so runs have a file of their own, which a power cut may empty.
    pub fn start_run(&self, limit: u64) -> Result<(), LedgerError> {
        let (_lock, now, path) = (self.lock()?, now(), self.path.with_extension("runs"));
        let (mut runs, admitted) = (self.own_runs(now)?, self.check_runs(limit));
        add(&mut runs, now, u64::from(admitted.is_ok()));
        store(&path, &runs, Durability::Kill).and(admitted)
    }

    /// Fails if one more run would pass `limit`. Counts nothing.
    pub fn check_runs(&self, limit: u64) -> Result<(), LedgerError> {
        let account = self.account.clone();
        let wait = wait(&self.runs(now())?, limit, HOUR);
        wait.map_or(Ok(()), |wait| Err(LedgerError::TooManyRuns { account, limit, wait }))
    }

    pub fn runs_this_hour(&self) -> Result<u64, LedgerError> {
        Ok(total(&self.runs(now())?))
    }

    pub fn spent_today(&self) -> Result<Spend, LedgerError> {
        Ok(self.read(now())?.spent())
    }

    /// How long until the day's tokens, and its cost, are below `limit`, if they have reached it.
    pub fn waits(&self, limit: Spend) -> Result<(Option<Duration>, Option<Duration>), LedgerError> {
        let page = self.read(now())?;
        if page.redated {
            self.update(|_| ())?;
        }
        Ok((wait(&page.tokens, limit.tokens, DAY), wait(&page.nanodollars, limit.cost.0, DAY)))
    }

    pub fn failures(&self) -> Result<Failures, LedgerError> {
        Ok(self.read(now())?.failures)
    }

    pub fn set_failures(&self, failures: Failures) -> Result<(), LedgerError> {
        self.update(|page| page.failures = failures)
    }

    /// Books `spend` for a call that may cost `most`.
    pub fn admit(&self, spend: Spend, most: Spend, limit: Spend) -> Result<Admission, LedgerError> {
        let (_lock, now) = (self.lock()?, now());
        let mut page = self.read(now)?;
        if page.spent().reaches(limit) {
            return Ok(Admission::UsedUp);
        }
        let claims = Claims(self.path.with_extension("calls"));
        if claims.total().map_err(failed(&claims.0))?.plus(page.spent()).reaches(limit) {
            return Ok(Admission::Held);
        }
        let _claim = claims.add(most).map_err(failed(&claims.0))?;
        // By the minute, so that the file stays small.
        let at = now.next_multiple_of(60);
        page.book(at, Spend::default(), spend);
        store(&self.path, &page, Durability::OldOrNew)?;
        Ok(Admission::Granted(Advance { at, spend, _claim }))
    }

    pub fn settle(&self, advance: &Advance, spent: Spend) -> Result<(), LedgerError> {
        self.update(|page| page.book(advance.at, advance.spend, spent))
    }

    fn update(&self, change: impl FnOnce(&mut Page)) -> Result<(), LedgerError> {
        let _lock = self.lock()?;
        let mut page = self.read(now())?;
        change(&mut page);
        store(&self.path, &page, Durability::OldOrNew)
    }

    fn lock(&self) -> Result<File, LedgerError> {
        make_private_folder(&self.path.with_file_name("")).map_err(failed(&self.path))?;
        let file = File::create(self.path.with_extension("lock"));
        file.and_then(|file| file.lock().map(|()| file)).map_err(failed(&self.path))
    }

    fn runs(&self, now: u64) -> Result<Counts, LedgerError> {
        let mut runs = self.own_runs(now)?;
        self.read(now)?.runs.into_iter().for_each(|(at, count)| add(&mut runs, at, count));
        Ok(runs)
    }

    fn own_runs(&self, now: u64) -> Result<Counts, LedgerError> {
        let text = load(&self.path.with_extension("runs"))?.unwrap_or_default();
        let mut runs = serde_json::from_slice(&text).unwrap_or_default();
        keep_recent(&mut runs, now, HOUR);
        Ok(runs)
    }

    fn read(&self, now: u64) -> Result<Page, LedgerError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let (account, path) = (self.account.clone(), self.path.clone());
        let Some(text) = load(&path)? else {
            return Ok(Page { version: VERSION, account, ..Page::default() });
        };
        if serde_json::from_slice(&text).is_ok_and(|Versioned { version }| version > VERSION) {
            return Err(LedgerError::Later(path));
        }
        let mut page: Page = serde_json::from_slice(&text).map_err(|error| {
            let problem =
                if text.is_empty() { "the file is empty".into() } else { error.to_string() };
            LedgerError::Damaged { account, path, problem }
        })?;
        page.redated = keep_recent(&mut page.runs, now, HOUR)
            | keep_recent(&mut page.tokens, now, DAY)
            | keep_recent(&mut page.nanodollars, now, DAY);
        Ok(page)
    }
}

impl Page {
    fn spent(&self) -> Spend {
        Spend { tokens: total(&self.tokens), cost: Dollars(total(&self.nanodollars)) }
    }

    fn book(&mut self, at: u64, before: Spend, after: Spend) {
        for (counts, before, after) in [
            (&mut self.tokens, before.tokens, after.tokens),
            (&mut self.nanodollars, before.cost.0, after.cost.0),
        ] {
            let count = counts.entry(at).or_default();
            *count = count.saturating_sub(before).saturating_add(after);
        }
    }
}

fn load(path: &Path) -> Result<Option<Vec<u8>>, LedgerError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(failed(path)),
    }
}

fn store(path: &Path, counts: &impl Serialize, durability: Durability) -> Result<(), LedgerError> {
    let text = serde_json::to_vec(counts).map_err(io::Error::from);
    text.and_then(|text| atomic::write(path, text, durability)).map_err(failed(path))
}

fn failed(path: &Path) -> impl Fn(io::Error) -> LedgerError {
    move |source| LedgerError::Io { path: path.to_owned(), source }
}

/// A clock that was put back must not hold a budget until it has caught up, so counts from the
/// future move to now. Returns whether any did.
fn keep_recent(counts: &mut Counts, now: u64, window: u64) -> bool {
    let ahead = counts.split_off(&(now + CLOCK_SLACK));
    ahead.values().for_each(|amount| add(counts, now, *amount));
    counts.retain(|at, amount| *amount > 0 && now.saturating_sub(*at) < window);
    !ahead.is_empty()
}

/// How long until the counts are below `limit`, if they have reached it.
fn wait(counts: &Counts, limit: u64, window: u64) -> Option<Duration> {
    let (now, mut newer) = (now(), 0_u64);
    let reached = counts.iter().rev().chain([(&now, &0)]).find(|count| {
        newer = newer.saturating_add(*count.1);
        newer >= limit && limit != u64::MAX
    });
    reached.map(|(at, _)| Duration::from_secs((at + window).saturating_sub(now)))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn add(counts: &mut Counts, at: u64, amount: u64) {
    let count = counts.entry(at).or_default();
    *count = count.saturating_add(amount);
}

fn total(counts: &Counts) -> u64 {
    counts.values().copied().fold(0, u64::saturating_add)
}
