//! How much a run may keep, and the pruning of old journals.
//!
//! Nothing is evicted while a run lives, since only its end shows which copies it needs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::json;

use super::outcome::Outcome;
use super::store::{self, HEADER, Header, PRUNED, Store};
use crate::audit::{Chain, Event};
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::units::Bytes;
use crate::screen::Trust;

/// Other runs fill the store too, so it is measured again after this much growth.
const STRIDE: u64 = 64 << 20;
const SMALL_FOR_A_TURN: u64 = 1 << 20;
const MAX_ALLOTMENT: u64 = 4 << 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// For this long after its run, only its own workspace can evict a journal.
const RECENT: Duration = Duration::from_secs(7 * DAY.as_secs());
/// A workspace may always use this fraction of `max_size`, so that no other can stop its work.
const LEAST_SHARE: u64 = 10;
/// A run that keeps less than this fraction of it does not measure the store.
const UNMEASURED_SHARE: u64 = 500;
/// In a larger store runs take turns to prune, so that each reads this many journals on average.
const READ_PER_RUN: usize = 32;

/// The `[undo]` table of config.toml.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_size: Bytes,
    pub keep_days: u32,
    /// For each workspace.
    pub keep_runs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_size: Bytes(10 << 30), keep_days: 30, keep_runs: 200 }
    }
}

/// Which journals may go to make room.
#[derive(Clone, Copy, PartialEq)]
pub enum Evict {
    Oldest,
    Nothing,
}

pub struct Quota {
    settings: Settings,
    state: State,
    own: PathBuf,
    header: Header,
    /// Bytes that fit without another look.
    allowance: u64,
    /// What the allowance counts on, once the store has been measured.
    measured: Option<Evict>,
    /// What has gone to copies that only a turn needs.
    for_turns: u64,
}

/// A journal in the store.
struct Stored {
    folder: PathBuf,
    /// `None` if its header cannot be read.
    workspace: Option<PathBuf>,
    size: u64,
    /// Since its run ended.
    age: Duration,
    is_in_use: bool,
}

impl Quota {
    pub fn new(settings: Settings, own: &Store) -> Self {
        let allowance = settings.max_size.0 / UNMEASURED_SHARE;
        let (state, header) = (own.state.clone(), own.header.clone());
        Self {
            settings,
            state,
            own: own.folder.clone(),
            header,
            allowance,
            measured: None,
            for_turns: 0,
        }
    }

    /// Fails unless `bytes` more will fit once the run has ended and pruned.
    pub fn reserve(&mut self, bytes: u64, evict: Evict) -> io::Result<()> {
        let counts_on_more = evict == Evict::Nothing && self.measured == Some(Evict::Oldest);
        if bytes > self.allowance || counts_on_more {
            self.allowance = 0;
            self.allowance = self.room(bytes, evict)?.min(bytes.max(STRIDE));
        }
        self.allowance -= bytes;
        Ok(())
    }

    /// For a copy of the run's own work. Those must leave room for the user's files, and large ones
    /// for the small.
    pub fn reserve_for_turn(&mut self, bytes: u64) -> bool {
        let share = self.settings.max_size.0 / if bytes > SMALL_FOR_A_TURN { 4 } else { 2 };
        let fits = self.for_turns + bytes <= share && self.reserve(bytes, Evict::Oldest).is_ok();
        self.for_turns += if fits { bytes } else { 0 };
        fits
    }

    /// Reserves a little, which may never be used. Near the limit it is nothing, so that each file
    /// is then judged by its own size.
    pub fn allot(&mut self) -> u64 {
        let bytes = MAX_ALLOTMENT.min(self.settings.max_size.0 / UNMEASURED_SHARE / 4);
        self.reserve(bytes, Evict::Oldest).map_or(0, |()| bytes)
    }

    fn room(&mut self, bytes: u64, evict: Evict) -> io::Result<u64> {
        let (cap, mut all) = (self.settings.max_size.0, self.stored());
        // Runs that were killed have not pruned.
        if self.measured.replace(evict).is_none() && total(&all, |one| !one.is_in_use) > cap {
            self.prune();
            all = self.stored();
        }
        let foreign = total(&all, |one| !self.is_ours(one) && (one.is_in_use || one.age < RECENT));
        let room = match evict {
            Evict::Nothing => cap.saturating_sub(total(&all, |_| true)),
            Evict::Oldest => {
                let share = cap.saturating_sub(foreign).max(cap / LEAST_SHARE);
                share.saturating_sub(total(&all, |one| self.is_ours(one) && one.is_in_use))
            }
        };
        if room >= bytes {
            return Ok(room);
        }
        let held = match foreign >> 20 {
            0 => String::new(),
            held => format!(", and other workspaces' recent journals hold {held}M of it"),
        };
        let reason = format!(
            "the undo store is limited to {}{held}; raise max_size under [undo] in config.toml",
            self.settings.max_size
        );
        Err(io::Error::new(io::ErrorKind::StorageFull, reason))
    }

    /// Removes the journals that are too old, too many or too large.
    pub fn prune(&self) {
        let turns = store::folders(&store::root(&self.state)).len().div_ceil(READ_PER_RUN);
        if self.measured.is_none() && turns > 2 && !self.header.id.is_one_in(turns) {
            return;
        }
        let mut all = self.stored();
        if !self.surplus(&all).is_empty() {
            // A run that was killed has yet to drop needless copies, and to tell of its markers.
            let mut has_concluded = false;
            for one in all.iter().filter(|one| !one.is_in_use && !Outcome::is_known(&one.folder)) {
                has_concluded |= Outcome::in_folder(&self.state, &one.folder).is_some();
            }
            if has_concluded {
                all = self.stored();
            }
            self.evict(&self.surplus(&all));
        }
    }

    /// Each with the setting that it exceeds.
    fn surplus<'a>(&self, all: &'a [Stored]) -> Vec<(&'a Stored, &'static str)> {
        let Settings { max_size: Bytes(cap), keep_days, keep_runs } = self.settings;
        let (mut surplus, mut kept, mut counts) = (Vec::new(), Vec::new(), HashMap::new());
        let is_crowded = all.iter().filter(|one| self.is_ours(one)).count() > keep_runs;
        // Another live run's copies do not count before its end.
        for one in all.iter().filter(|one| !one.is_in_use || one.folder == self.own) {
            // Runs that changed nothing, as `git status` does, displace only each other.
            let is_too_many = is_crowded && self.is_ours(one) && {
                let count = counts.entry(Outcome::is_idle(&one.folder)).or_insert(0);
                *count += 1;
                *count > keep_runs
            };
            match one {
                _ if one.is_in_use => kept.push(one),
                _ if one.age > DAY * keep_days => surplus.push((one, "keep_days")),
                _ if is_too_many => surplus.push((one, "keep_runs")),
                _ => kept.push(one),
            }
        }
        let mut size = total(kept.iter().copied(), |_| true);
        let mut ours = total(kept.iter().copied(), |one| self.is_ours(one));
        for one in kept.into_iter().rev().filter(|one| !one.is_in_use) {
            let may_go =
                if self.is_ours(one) { ours > cap / LEAST_SHARE } else { one.age >= RECENT };
            if size > cap && may_go {
                size -= one.size;
                ours -= if self.is_ours(one) { one.size } else { 0 };
                surplus.push((one, "max_size"));
            }
        }
        surplus
    }

    /// No journal goes without its event.
    fn evict(&self, surplus: &[(&Stored, &str)]) {
        for batch in surplus.chunks(READ_PER_RUN) {
            // With the lock, nobody opens the journal or evicts it as well.
            let locked = batch.iter().filter_map(|&(one, limit)| {
                let header = File::open(one.folder.join(HEADER)).ok();
                let is_free =
                    header.as_ref().is_none_or(|it| matches!(store::is_locked(it), Ok(false)));
                (is_free && one.folder.exists()).then_some((one, limit, header))
            });
            let locked: Vec<_> = locked.collect();
            let events = locked.iter().map(|(one, limit, _)| {
                let details = json!({
                    "run": one.id(),
                    "workspace": one.workspace.as_deref().map(Path::to_string_lossy),
                    "bytes": one.size,
                    "limit": limit,
                    "by": self.header.id,
                });
                Event::new("undo_pruned", "supervisor", Trust::System, details)
            });
            let events: Vec<_> = events.collect();
            if Chain::open(&self.state).and_then(|chain| chain.append(&events)).is_ok() {
                for (one, ..) in locked {
                    let _ = note_pruned(one).and_then(|()| discard(&one.folder));
                }
            }
        }
    }

    fn is_ours(&self, one: &Stored) -> bool {
        one.workspace.as_deref() == Some(self.header.scope.workspace())
    }

    /// The latest to end comes first.
    fn stored(&self) -> Vec<Stored> {
        let (folders, now) = (store::folders(&store::root(&self.state)), SystemTime::now());
        let mut all: Vec<_> = folders.into_iter().rev().map(|it| Stored::read(it, now)).collect();
        all.iter_mut().for_each(|one| one.is_in_use |= one.folder == self.own);
        all.sort_by_key(|one| one.age);
        all
    }
}

impl Stored {
    fn read(folder: PathBuf, now: SystemTime) -> Self {
        let age = store::last_written(&folder).and_then(|end| now.duration_since(end).ok());
        let age = age.unwrap_or_default();
        let header = Header::read(&folder).ok();
        // Asking for the lock would make a journal seem busy to `undo` for that moment.
        let is_in_use = match header {
            // It is being made at this moment, unless a crash left it so.
            None => age < Duration::from_secs(60),
            Some(_) if Outcome::is_known(&folder) => false,
            Some(_) => {
                File::open(folder.join(HEADER)).and_then(|it| store::is_locked(&it)).unwrap_or(true)
            }
        };
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        let size =
            files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum();
        let workspace = header.map(|header| header.scope.workspace().to_owned());
        Self { folder, workspace, size, age, is_in_use }
    }

    fn id(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn total<'a>(all: impl IntoIterator<Item = &'a Stored>, counts: impl Fn(&Stored) -> bool) -> u64 {
    all.into_iter().filter(|one| counts(one)).map(|one| one.size).sum()
}

/// Without this list, a run whose journal is gone would seem to have changed nothing.
fn note_pruned(one: &Stored) -> io::Result<()> {
    if Outcome::is_idle(&one.folder) {
        return Ok(());
    }
    let path = one.folder.with_file_name(PRUNED);
    let mut list = File::options().append(true).create(true).mode(0o600).open(path)?;
    list.write_all(format!("{}\n", one.id()).as_bytes())
}

/// The ids of the journals that are gone, a line each.
pub fn pruned(state: &State) -> String {
    fs::read_to_string(store::root(state).join(PRUNED)).unwrap_or_default()
}

pub fn was_pruned(state: &State, id: &RunId) -> bool {
    pruned(state).lines().any(|line| line == id.as_str())
}

/// The header goes first, so that half a journal is never read.
pub fn discard(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_file(folder.join(HEADER));
    fs::remove_dir_all(folder)
}
