//! `$ARI_HOME/runs/ID.jsonl`: one run's record, locked by its supervisor while it lives.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::activity::{Command, EndedTurn, LeftOut, Programs};
use super::control::Request;
use crate::approvals::Decided;
use crate::base::denial::Denial;
use crate::base::run_id::RunId;
use crate::base::state::State;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot use the run record {path}")]
    Record { path: PathBuf, source: io::Error },
    #[error("no run is called {0}; `ari-supervise ps --all` lists them")]
    Unknown(String),
    #[error("nothing has run in {0}; name a run from `ari-supervise ps --all`")]
    NoneHere(PathBuf),
    #[error("several runs match, so name one: {}", .0.join(", "))]
    Several(Vec<String>),
    #[error("run {0} has already ended; `ari-supervise ps` lists the live ones")]
    Ended(RunId),
    #[error("run {run} does not answer; if it is suspended, bring it back with `fg`")]
    Unreachable { run: RunId, source: io::Error },
    #[error("{0}")]
    Refused(String),
}

/// What a run is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub run: RunId,
    /// For display: bytes that are not UTF-8 are replaced.
    pub workspace: String,
    pub profile: String,
    /// As it is given to the audit chain.
    pub command: Value,
    pub started_at: String,
    /// Its process id.
    pub supervisor: u32,
}

impl Start {
    /// For a terminal. An argument that was not stored shows as `…`.
    pub fn command_line(&self) -> String {
        Self::words_of(&self.command)
    }

    /// The same for the `command` of a start event.
    pub fn words_of(command: &Value) -> String {
        let words = command.as_array().into_iter().flatten();
        let shown =
            words.map(|word| word.as_str().map_or("…".into(), crate::base::text::shell_word));
        shown.collect::<Vec<_>>().join(" ")
    }
}

/// When a run began, by a clock that cannot be set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Moment {
    boot: Option<String>,
    uptime: Duration,
}

impl Moment {
    pub(super) fn now() -> Self {
        let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        Self { boot: crate::sys::boot::id(), uptime: uptime.unwrap_or_default() }
    }
}

/// The record's first line.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    #[serde(flatten)]
    pub start: Start,
    #[serde(flatten)]
    pub moment: Moment,
}

/// Each line after the first.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Denial(Denial),
    Flagged(String),
    Question(Decided),
    Hint(String),
    End(Value),
    /// The time of the lines that follow, in milliseconds since 1970.
    Clock(u64),
    Command(Command),
    LeftOut(Vec<LeftOut>),
    Mark(String),
    /// The lines since the last such line were this turn's.
    Turn(EndedTurn),
}

/// Of a whole record.
#[derive(Debug, Serialize)]
pub struct Digest {
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Debug, Default)]
pub struct History {
    pub denials: Vec<Denial>,
    /// Protected names that were allowed because the run made their folder.
    pub flagged: Vec<String>,
    pub questions: Vec<Decided>,
    /// What may explain a failure, though nothing was denied.
    pub hints: Vec<String>,
    /// Missing while the run lives, and if its supervisor was killed.
    pub report: Option<Value>,
}

impl History {
    pub fn exit_code(&self) -> Option<u64> {
        self.report.as_ref()?["exitCode"].as_u64()
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub start: Start,
    pub live: bool,
    pub(super) path: PathBuf,
    moment: Moment,
}

impl Run {
    /// The run that the user named, or else the last one in the current workspace.
    pub fn select(state: &State, name: Option<&str>) -> Result<Self, RunError> {
        match name {
            Some(name) => Self::find(state, name).ok_or_else(|| RunError::Unknown(name.to_owned())),
            None => Self::last_of(Self::here(state)?),
        }
    }

    /// The runs of the nearest workspace that holds the current folder, oldest first. Never empty.
    pub fn here(state: &State) -> Result<Vec<Self>, RunError> {
        let (mut runs, here) = (Self::all(state)?, std::env::current_dir().unwrap_or_default());
        let workspace = here
            .ancestors()
            .map(Path::to_string_lossy)
            .find(|folder| runs.iter().any(|run| run.start.workspace == *folder))
            .ok_or_else(|| RunError::NoneHere(here.clone()))?;
        runs.retain(|run| run.start.workspace == workspace);
        Ok(runs)
    }

    /// The one that is live, or else the last.
    pub fn last_of(runs: Vec<Self>) -> Result<Self, RunError> {
        let (mut live, mut ended): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.live);
        if live.len() > 1 {
            return Err(RunError::Several(
                live.iter().map(|run| run.start.run.to_string()).collect(),
            ));
        }
        let nothing = || RunError::NoneHere(std::env::current_dir().unwrap_or_default());
        live.pop().or(ended.pop()).ok_or_else(nothing)
    }

    /// Every recorded run, oldest first.
    pub fn all(state: &State) -> Result<Vec<Self>, RunError> {
        let mut runs: Vec<_> =
            Self::paths(state)?.iter().filter_map(|path| Self::read(path)).collect();
        // An id follows the wall clock, which may have been put back since this boot.
        let boot = crate::sys::boot::id();
        runs.sort_by_key(|run| {
            (boot.is_some() && run.moment.boot == boot).then_some(run.moment.uptime)
        });
        Ok(runs)
    }

    /// For a process that asks often. A run that has ended stays so, and its record is not read again.
    pub fn all_live(state: &State) -> Result<Vec<Self>, RunError> {
        static ENDED: Mutex<BTreeSet<OsString>> = Mutex::new(BTreeSet::new());
        let paths = Self::paths(state)?;
        let mut ended = ENDED.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, mut live) = (std::mem::take(&mut *ended), Vec::new());
        for path in paths {
            match (!known.contains(path.as_os_str())).then(|| Self::read(&path)) {
                Some(None) => {}
                Some(Some(run)) if run.live => live.push(run),
                _ => _ = ended.insert(path.into()),
            }
        }
        Ok(live)
    }

    /// Reads that record alone.
    pub fn find(state: &State, id: &str) -> Option<Self> {
        hex::decode(id).ok()?;
        Self::read(&Self::path_of(state, id))
    }

    pub fn path_of(state: &State, id: &str) -> PathBuf {
        state.root().join("runs").join(format!("{id}.jsonl"))
    }

    pub fn history(&self) -> History {
        let mut history = History::default();
        let is_bulk = |line: &[u8]| {
            [&b"{\"command\""[..], b"{\"turn\""].iter().any(|it| line.starts_with(it))
        };
        for line in self.lines_where(|line| !is_bulk(line)) {
            match line {
                Line::Denial(denial) => history.denials.push(denial),
                Line::Flagged(path) => history.flagged.push(path),
                Line::Question(decided) => history.questions.push(decided),
                Line::Hint(hint) => history.hints.push(hint),
                Line::End(report) => history.report = Some(report),
                _ => {}
            }
        }
        history
    }

    pub fn lines(&self) -> Vec<Line> {
        self.lines_where(|_| true)
    }

    fn lines_where(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Line> {
        let text = fs::read(&self.path).unwrap_or_default();
        // The last line may be half written.
        let lines = bstr::ByteSlice::lines(&text[..]).skip(1).filter(|line| is_wanted(line));
        lines.flat_map(serde_json::from_slice).collect()
    }

    pub fn digest(&self) -> io::Result<Digest> {
        let text = fs::read(&self.path)?;
        Ok(Digest { bytes: text.len() as u64, sha256: hex::encode(Sha256::digest(text)) })
    }

    /// As far as the record has them.
    pub fn programs(&self) -> Programs {
        let mut programs = Programs::default();
        for line in self.lines() {
            match line {
                Line::Command(command) => programs.add(&command.program, 1),
                Line::LeftOut(all) => all.iter().for_each(|LeftOut { count: it, .. }| {
                    programs.left_out += it.count;
                    programs.add(&it.program, it.count)
                }),
                _ => {}
            }
        }
        programs
    }

    /// Ends the runs as a timeout would, and waits until they have ended.
    pub fn kill(runs: &[Self]) -> Result<(), RunError> {
        let asked: Vec<_> = runs.iter().map(|run| run.ask(&Request::Kill)).collect();
        let mut outcome = Ok(());
        for (run, asked) in runs.iter().zip(asked) {
            match asked {
                Ok(()) => _ = File::open(&run.path).and_then(|record| record.lock_shared()),
                Err(_) if !Self::read(&run.path).is_some_and(|now| now.live) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    pub(super) fn paths(state: &State) -> Result<Vec<PathBuf>, RunError> {
        let folder = state.root().join("runs");
        let entries = match fs::read_dir(&folder) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(source) => return Err(RunError::Record { path: folder, source }),
        };
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        Ok(paths)
    }

    /// Adds what was found after the supervisor was killed.
    pub fn add_findings(&self, mut denials: Vec<Denial>, flagged: Vec<String>) -> io::Result<()> {
        let mut record = File::options().append(true).open(&self.path)?;
        let flagged = flagged.into_iter().map(Line::Flagged);
        let known = self.history().denials;
        denials.retain(|denial| !known.contains(denial));
        for line in denials.into_iter().map(Line::Denial).chain(flagged) {
            let mut json = serde_json::to_value(line)?;
            crate::base::redact::json(&mut json);
            // The supervisor may have died in the middle of a line.
            record.write_all(format!("\n{json}\n").as_bytes())?;
        }
        Ok(())
    }

    /// `None` for a record that is being made or pruned at this moment.
    pub fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let first = BufReader::new(&file).lines().next()?.ok()?;
        // Second, as the lock comes before that line: a run that is starting never counts as ended.
        let live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let Opening { start, moment } = serde_json::from_str(&first).ok()?;
        Some(Self { start, live, path: path.to_owned(), moment })
    }
}
