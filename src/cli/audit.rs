//! `ari-supervise audit`.

use std::error::Error;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, poll};

use super::{FINDING, Outcome};
use crate::audit::{AuditError, Checkpoint, Export, Filter, Log, Stored};
use crate::base::state::State;
use crate::base::text;
use crate::base::text::printable;

/// How many events a terminal gets unasked.
const RECENT_EVENTS: u64 = 10;
const FOLLOW_INTERVAL_MS: u8 = 100;

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Check every event, and name the first bad one
    Verify {
        #[command(flatten)]
        source: Source,
        /// Also check against what `audit checkpoint` printed earlier
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// Print the verdict as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show events, oldest first
    List(List),
    /// Verify the chain and print its signed head, to keep somewhere else
    Checkpoint {
        /// A checkpoint is always JSON
        #[arg(long)]
        json: bool,
    },
    /// Write verified events as JSON lines, OTLP or CSV
    Export {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        export: Export,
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
            Ok(broken @ (AuditError::Broken { .. } | AuditError::BrokenFile { .. })) => {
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
            Self::Verify { source, checkpoint, json } => return verify(&source, checkpoint, json),
            Self::List(list) => return list.execute(),
            Self::Checkpoint { .. } => {
                let checkpoint = Log::open(&State::open()?)?.checkpoint()?;
                writeln!(io::stdout(), "{}", serde_json::to_string(&checkpoint)?)?;
            }
            Self::Export { source, export, .. } => {
                export.run(&source.open()?, io::stdout().lock())?;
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
}

fn verify(source: &Source, checkpoint: Option<PathBuf>, json: bool) -> Outcome {
    let checkpoint = checkpoint.as_deref().map(Checkpoint::load).transpose()?;
    let verdict = source.open()?.verify(checkpoint.as_ref())?;
    let mut out = io::stdout().lock();
    if json {
        writeln!(out, "{}", serde_json::to_string(&verdict)?)?;
    } else {
        for sentence in std::iter::once(&verdict.details).chain(&verdict.notes) {
            writeln!(out, "{}", printable(sentence))?;
        }
    }
    Ok(if verdict.valid { ExitCode::SUCCESS } else { ExitCode::from(FINDING) })
}

impl List {
    fn execute(&self) -> Outcome {
        let mut log = self.source.open()?;
        let recent = (self.follow || io::stdout().is_terminal()).then_some(RECENT_EVENTS);
        let mut next = match (self.from, self.last.or(recent)) {
            (None, Some(count)) => log.start_of_last(&self.filter, count)?,
            (from, _) => from.unwrap_or(0),
        };
        if next > 0 && !self.follow && self.from.is_none() && self.last.is_none() {
            text::tell(&format!("the last {RECENT_EVENTS} events; --from 0 shows all"));
        }
        let mut all_readable = self.print(&log, next)?;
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
                all_readable &= self.print(&log, next)?;
            }
        }
        Ok(if all_readable { ExitCode::SUCCESS } else { ExitCode::from(FINDING) })
    }

    /// Goes on past a line that is no event, and says whether there was none.
    fn print(&self, log: &Log, from: u64) -> Result<bool, Box<dyn Error>> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let as_array = self.json && !self.follow;
        let (mut matches, mut first, mut all_readable) =
            (log.search(&self.filter, from), true, true);
        // A pipe gets the bytes that were hashed.
        let on_terminal = io::stdout().is_terminal();
        let write_json = |out: &mut BufWriter<_>, line: &[u8]| match on_terminal {
            true => out.write_all(text::escape_json(&String::from_utf8_lossy(line)).as_bytes()),
            false => out.write_all(line),
        };
        while let Some(event) = matches.next_event()? {
            match event.fields() {
                Err(fault) => {
                    text::tell(&fault.to_string());
                    all_readable = false;
                }
                Ok(_) if as_array => {
                    out.write_all(if std::mem::take(&mut first) { b"[\n" } else { b",\n" })?;
                    write_json(&mut out, event.line)?;
                }
                Ok(_) if self.json => {
                    write_json(&mut out, event.line)?;
                    out.write_all(b"\n")?;
                }
                Ok(fields) => {
                    let (Stored { index, .. }, details) = (event, fields.details_text());
                    let (time, action, actor) = (fields.timestamp, fields.action, fields.actor);
                    let row = format!("{index:>6}  {time}  {action:<16}  {actor:<10}  {details}");
                    writeln!(out, "{}", printable(row.trim_end()))?;
                }
            }
        }
        if as_array {
            writeln!(out, "{}]", if first { "[" } else { "\n" })?;
        }
        out.flush()?;
        Ok(all_readable)
    }
}

/// Waits one interval. False once nobody reads stdout, so that `| head` ends on a quiet chain.
fn reader_stays() -> io::Result<bool> {
    let stdout = io::stdout();
    match poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], FOLLOW_INTERVAL_MS) {
        Err(nix::Error::EINTR) => Ok(true),
        ready => Ok(ready? == 0),
    }
}
