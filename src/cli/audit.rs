//! `ari-supervise audit`.

use std::error::Error;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, poll};

use super::{BAD_INPUT, FINDING, Outcome};
use crate::audit::{
    self, AuditError, Chain, Checkpoint, Expected, Export, Filter, Log, PublicKey, Removed,
};
use crate::base::state::State;
use crate::base::text;
use crate::base::text::printable;
use crate::base::units::Bytes;
use crate::timeline::{self, RecordState};

/// How many events a terminal gets unasked.
const RECENT_EVENTS: u64 = 10;
const MAX_TEXT_BYTES: u64 = 64 << 20;
const FOLLOW_INTERVAL_MS: u8 = 100;

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Check every event, and name the first bad one
    Verify(Verify),
    /// Show events, oldest first
    List(List),
    /// Verify the chain and print its signed head, to keep somewhere else
    Checkpoint {
        /// A checkpoint is always JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the public key that `verify --key` pins
    Key {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the length and hash under which the chain stores the text on stdin, such as a prompt
    Fingerprint {
        /// A fingerprint is always JSON
        #[arg(long)]
        json: bool,
    },
    /// Move the chain so far to audit-archive, and go on with events that are linked to it
    Rotate {
        /// Print the answer as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove the segments that have been exported
    Prune {
        /// The output file or the cursor of each export that must have had them
        #[arg(required = true, value_name = "EXPORT")]
        exports: Vec<PathBuf>,
        /// Keep every segment that has an event after this time, such as 90d or 2027-01-31
        #[arg(long, value_name = "TIME", value_parser = |text: &str| audit::parse_time(text, true))]
        until: Option<String>,
        /// Say what would be removed
        #[arg(short = 'n', long)]
        dry_run: bool,
        /// Print the answer as JSON
        #[arg(long)]
        json: bool,
    },
    /// Write verified events as JSON lines, OTLP or CSV
    Export {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        export: Export,
        /// End with an event that signs all before it, for `verify --key`
        #[arg(long, conflicts_with_all = ["file", "until"])]
        sign: bool,
        /// The same as --format jsonl
        #[arg(long, conflicts_with = "format")]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Source {
    /// An export, a segment, a copied state folder, or ARI's files [default: this host's chain]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
    /// Also check against what `audit checkpoint` printed earlier
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Fail unless this key signed every event: what `audit key` printed, or a file that holds it
    #[arg(long)]
    key: Option<PublicKey>,
    /// Fail unless the events start with their chain's first
    #[arg(long)]
    whole: bool,
    /// Also check a copy of a run's record, runs/ID.jsonl, against its digest in the events
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: Filter,
    /// Only the last N [default: 10 on a terminal or with --follow, else all]
    #[arg(short = 'n', long, value_name = "N", alias = "limit")]
    last: Option<u64>,
    /// Start at the event with this index; 0 shows all
    #[arg(long, value_name = "INDEX", conflicts_with = "last")]
    from: Option<u64>,
    /// Keep printing events as they are added
    #[arg(short, long, conflicts_with = "file")]
    follow: bool,
    /// Print the stored events: as an array, or with --follow one a line
    #[arg(long)]
    json: bool,
}

impl Audit {
    pub fn execute(self) -> Outcome {
        self.dispatch().or_else(|error| match error.downcast::<AuditError>().map(|error| *error) {
            Ok(
                broken @ (AuditError::Broken { .. }
                | AuditError::BrokenFile { .. }
                | AuditError::OtherChain { .. }),
            ) => {
                text::tell(&broken.to_string());
                Ok(ExitCode::from(FINDING))
            }
            Ok(AuditError::Export(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(error.into())
            }
            Ok(error) => Err(error.into()),
            Err(error) => Err(error),
        })
    }

    fn dispatch(self) -> Outcome {
        match self {
            Self::Verify(verify) => return verify.execute(),
            Self::List(list) => return list.execute(),
            Self::Checkpoint { .. } => {
                let checkpoint = Log::open(&State::open()?)?.checkpoint()?;
                writeln!(io::stdout(), "{}", serde_json::to_string(&checkpoint)?)?;
            }
            Self::Key { json } => {
                let log = Log::open(&State::open()?)?;
                log.check_tail()?;
                let key = log.public_key().ok_or(AuditError::Empty)?.to_string();
                let line =
                    if json { serde_json::json!({"publicKey": key}).to_string() } else { key };
                writeln!(io::stdout(), "{line}")?;
            }
            Self::Fingerprint { .. } => {
                let (log, mut text) = (Log::open(&State::open()?)?, Vec::new());
                io::stdin().take(MAX_TEXT_BYTES + 1).read_to_end(&mut text)?;
                if text.len() as u64 > MAX_TEXT_BYTES {
                    return Err("the text is larger than 64 MiB; give the prompt alone".into());
                }
                writeln!(io::stdout(), "{}", log.fingerprint(&text)?)?;
            }
            Self::Rotate { json } => {
                tell_removed("Archived", &Chain::open(&State::open()?)?.rotate()?, json)?
            }
            Self::Prune { exports, until, dry_run, json } => {
                let removed =
                    Chain::open(&State::open()?)?.prune(&exports, until.as_deref(), dry_run)?;
                tell_removed(if dry_run { "Would prune" } else { "Pruned" }, &removed, json)?;
            }
            Self::Export { source, export, sign, .. } => {
                let log =
                    if sign { Chain::open(&State::open()?)?.signed()? } else { source.open()? };
                if export.output.is_none() && export.cursor.is_none() {
                    source.tell_of_archive(&log, 0);
                }
                export.run(log, io::stdout().lock())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Source {
    fn open(&self) -> Result<Log, Box<dyn Error>> {
        Ok(match &self.file {
            Some(path) => Log::open_path(path)?,
            None => Log::open(&State::open()?)?,
        })
    }

    /// For a listing that starts at the event `first`.
    fn tell_of_archive(&self, log: &Log, first: u64) {
        if self.file.is_none()
            && let Some((events, archive)) = log.archived()
            && first <= events
        {
            let archive = text::shell_word(archive);
            text::tell(&format!(
                "the {events} events before the last rotation are left out; to read those, name {archive}"
            ));
        }
    }
}

fn tell_removed(verb: &str, removed: &Removed, json: bool) -> io::Result<()> {
    let Removed { from, events, bytes, archive, .. } = removed;
    let line = if json {
        text::printable_json(&serde_json::json!(removed))
    } else if removed.segments == 0 {
        "No whole segment is exported and old enough; `audit rotate` closes the current one.".into()
    } else {
        let place = archive.iter().map(|it| format!(" in {}", printable(it))).collect::<String>();
        format!("{verb} events {from} to {} ({}){place}.", events - 1, Bytes(*bytes))
    };
    writeln!(io::stdout(), "{line}")
}

impl Verify {
    /// The named copy, or else with this host's chain all of its records.
    fn check_records(&self, log: &Log) -> Result<Option<String>, Box<dyn Error>> {
        if let Some(path) = &self.record {
            return match timeline::check_copy(log, path)? {
                RecordState::Intact => Ok(None),
                RecordState::Changed => {
                    Ok(Some(format!("But {} was changed after its run.", path.display())))
                }
                _ => Ok(Some(format!(
                    "But it has no digest of a run's record like {}.",
                    path.display()
                ))),
            };
        }
        if self.source.file.is_some() {
            return Ok(None);
        }
        let changed = timeline::changed_records(&State::open()?, log)?;
        let names: Vec<_> =
            changed.iter().take(10).map(|run| format!("runs/{run}.jsonl")).collect();
        Ok((!names.is_empty()).then(|| {
            format!(
                "But these records were changed after their runs; restore or remove them: {}.",
                names.join(", ")
            )
        }))
    }

    fn execute(self) -> Outcome {
        let checkpoint = self.checkpoint.as_deref().map(Checkpoint::load).transpose()?;
        let (checkpoint, key) = (checkpoint.as_ref(), self.key.as_ref());
        // A mistyped ARI_HOME is not made.
        let mut log = match &self.source.file {
            Some(path) => Log::open_path(path)?,
            None => Log::open(&State::open_if_there()?)?,
        };
        if checkpoint.is_some_and(|checkpoint| checkpoint.is_before(&log)) {
            log.add_archive()?;
        }
        let mut verdict = log.verify_against(Expected { checkpoint, key, is_whole: self.whole })?;
        let nothing = (verdict.valid && verdict.events == 0)
            .then(|| AuditError::NothingToVerify(log.path().to_owned()));
        if let Some(error) = &nothing {
            (verdict.valid, verdict.details) = (false, error.to_string());
        }
        if verdict.valid
            && let Some(finding) = self.check_records(&log)?
        {
            (verdict.valid, verdict.details) = (false, format!("{} {finding}", verdict.details));
        }
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&verdict)?)?;
        } else if nothing.is_none() {
            for sentence in std::iter::once(&verdict.details).chain(&verdict.notes) {
                writeln!(out, "{}", printable(sentence))?;
            }
            if let Some(signer) = verdict.public_key.as_ref().filter(|_| verdict.valid) {
                let pinned = if key.is_some() { "the pinned one" } else { "which --key would pin" };
                writeln!(out, "Its key is {}, {pinned}.", printable(signer))?;
            }
        }
        match nothing {
            // The verdict is the one JSON answer.
            Some(error) => {
                text::tell(&error.to_string());
                Ok(ExitCode::from(BAD_INPUT))
            }
            None => Ok(if verdict.valid { ExitCode::SUCCESS } else { ExitCode::from(FINDING) }),
        }
    }
}

impl List {
    fn execute(&self) -> Outcome {
        let mut log = self.source.open()?;
        let mut filter = self.filter.clone();
        log.include_call(&mut filter, 0..u64::MAX)?;
        let is_open = filter.period.since.is_none();
        let recent =
            (is_open && (self.follow || io::stdout().is_terminal())).then_some(RECENT_EVENTS);
        let mut next = match (self.from, self.last.or(recent)) {
            (None, Some(count)) => log.start_of_last(&filter, count)?,
            (from, _) => from.unwrap_or(0),
        };
        if next > 0 && !self.follow && self.from.is_none() && self.last.is_none() {
            text::tell(&format!("the last {RECENT_EVENTS} events; --from 0 shows all"));
        }
        if self.last.is_none() {
            self.source.tell_of_archive(&log, next);
        }
        let mut all_readable = self.print(&log, &filter, next)?;
        log.check_tail()?;
        while self.follow && reader_stays()? {
            let seen = log.total()?;
            next = next.max(seen);
            log = self.source.open()?;
            log.check_tail()?;
            if log.total()? < seen {
                text::tell(
                    "the chain became shorter: it was replaced or put back to an earlier state",
                );
                return Ok(ExitCode::from(FINDING));
            } else if log.total()? > next {
                all_readable &= self.print(&log, &filter, next)?;
            }
        }
        Ok(if all_readable { ExitCode::SUCCESS } else { ExitCode::from(FINDING) })
    }

    /// Goes on past a line that is no event, and says whether there was none.
    fn print(&self, log: &Log, filter: &Filter, from: u64) -> Result<bool, Box<dyn Error>> {
        let (mut out, as_array) = (io::stdout().lock(), self.json && !self.follow);
        let (mut first, mut all_readable) = (true, true);
        // A pipe gets the bytes that were hashed.
        let on_terminal = out.is_terminal();
        let write = |text: &mut Vec<u8>, event: audit::Stored| {
            if !self.json {
                return audit::write_row(text, event).map_err(|fault| fault.to_string());
            }
            event.fields().map_err(|fault| fault.to_string())?;
            text.extend_from_slice(if as_array { b",\n" } else { b"" });
            match on_terminal {
                true => {
                    text.extend(text::escape_json(&String::from_utf8_lossy(event.line)).bytes())
                }
                false => text.extend_from_slice(event.line),
            }
            text.extend((!as_array).then_some(b'\n'));
            Ok(())
        };
        log.render(filter, from..u64::MAX, write, |rendered| -> Result<(), Box<dyn Error>> {
            rendered.failures.iter().for_each(|failure| text::tell(failure));
            all_readable &= rendered.failures.is_empty();
            let opens = as_array && !rendered.text.is_empty() && std::mem::take(&mut first);
            out.write_all(if opens { b"[" } else { b"" })?;
            Ok(out.write_all(&rendered.text[usize::from(opens)..])?)
        })?;
        if as_array {
            writeln!(out, "{}]", if first { "[" } else { "\n" })?;
        }
        out.flush()?;
        Ok(all_readable)
    }
}

/// Waits one interval. False once nobody reads stdout, so that `| head` ends on a quiet chain.
pub(super) fn reader_stays() -> io::Result<bool> {
    let stdout = io::stdout();
    match poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], FOLLOW_INTERVAL_MS) {
        Err(nix::Error::EINTR) => Ok(true),
        ready => Ok(ready? == 0),
    }
}
