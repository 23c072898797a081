//! Copies verified events out, and remembers where it stopped.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::cannot;
use super::verify::Mark;
use super::{AuditError, Filter, Format, Log, Period, Problem, store};
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::progress::Progress;

const CURSOR_FORMAT: u32 = 1;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Export {
    /// The form of each event
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Append to this file in place of printing; each event gets there exactly once
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Go on from where the last export with this cursor stopped [default with --output: FILE.cursor]
    #[arg(long, value_name = "FILE")]
    pub cursor: Option<PathBuf>,
    /// Start again at this chain's first event, after you replaced the chain that the cursor knew
    #[arg(long)]
    pub new_chain: bool,
    #[command(flatten)]
    pub period: Period,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cursor {
    format: u32,
    exported_as: Format,
    events: u64,
    hash: String,
    /// The length of the output file after those events.
    output_bytes: u64,
    /// The index of the first event that it exported.
    #[serde(default)]
    first: u64,
}

impl Export {
    /// Writes nothing unless all that it would write verifies. `stdout` is used if there is no
    /// output file. Returns the number of events written.
    pub fn run(&self, mut log: Log, stdout: impl Write) -> Result<u64, AuditError> {
        let is_special = |path: &&PathBuf| path.exists() && !path.is_file();
        if let Some(path) = self.output.iter().chain(&self.cursor).find(is_special) {
            return Err(AuditError::NotAFile(path.clone()));
        }
        let beside_output = || self.output.as_ref().map(|path| path.with_added_extension("cursor"));
        let cursor_path = self.cursor.clone().or_else(beside_output);
        let _lock = cursor_path.as_deref().map(lock_cursor).transpose()?;
        let mut cursor = self.load_cursor(cursor_path.as_deref())?;
        let save = |cursor: &Cursor| cursor_path.as_ref().map_or(Ok(()), |path| cursor.save(path));

        let needs_header = cursor.events == 0;
        if self.new_chain {
            (cursor.events, cursor.hash) = Default::default();
        }
        if cursor_path.is_some() && cursor.events < log.start {
            log.add_archive()?;
        }
        let log = &log;
        let (total, last_hash) = cursor.check(log, cursor_path.as_deref().unwrap_or(&log.path))?;
        let mut range = cursor.events.max(log.start)..total;
        // A cursor that has begun leaves nothing out.
        let since = self.period.since.clone().filter(|_| cursor.events == 0);
        let period = Period { since, ..self.period.clone() };
        if period != Period::default() {
            let chosen = period.stretch(log, range.start)?;
            range = if period.since.is_some() { chosen.start } else { range.start }..chosen.end;
        }
        if cursor_path.is_some() {
            log.sync()?;
        }

        if let Some(path) = &self.output {
            let file = store::private_file().read(true).append(true).open(path);
            let file = file.map_err(cannot("open", path))?;
            let length =
                || Ok::<_, AuditError>(file.metadata().map_err(cannot("read", path))?.len());
            if length()? < cursor.output_bytes {
                // The file was rotated.
                cursor.output_bytes = 0;
                save(&cursor)?;
            }
            let mut resumed =
                Resumed::at(&file, cursor.output_bytes).map_err(cannot("read", path))?;
            self.write(log, range.clone(), cursor.output_bytes == 0, &mut resumed)?;
            resumed.finish().map_err(AuditError::Export)?;
            store::sync_folder(folder_of(path))?;
            cursor.output_bytes = length()?;
        } else {
            self.write(log, range.clone(), needs_header, stdout)?;
        }
        if !range.is_empty() {
            cursor.first = if cursor.events == 0 { range.start } else { cursor.first };
            cursor.hash = if range.end == total { last_hash } else { hash_of(log, range.end - 1)? };
            cursor.events = range.end;
        }
        save(&cursor).map(|()| range.end - range.start)
    }

    fn load_cursor(&self, path: Option<&Path>) -> Result<Cursor, AuditError> {
        let Some(path) = path.filter(|path| path.exists()) else {
            return Ok(Cursor {
                format: CURSOR_FORMAT,
                exported_as: self.format,
                ..Cursor::default()
            });
        };
        let cursor: Cursor = store::read_json(path, "an export's cursor", CURSOR_FORMAT)?;
        if cursor.exported_as != self.format {
            return Err(AuditError::OtherFormat(path.to_owned()));
        }
        Ok(cursor)
    }

    fn write(
        &self,
        log: &Log,
        range: Range<u64>,
        header: bool,
        mut out: impl Write,
    ) -> Result<(), AuditError> {
        if header {
            out.write_all(self.format.header().as_bytes()).map_err(AuditError::Export)?;
        }
        let start = if self.output.is_some() { Progress::new } else { Progress::beside_output };
        let mut progress = start("events exported", Some(range.end - range.start));
        log.render(
            &Filter::default(),
            range,
            |text, event| self.format.write(text, event).map_err(|error| error.to_string()),
            |rendered| {
                progress.advance(rendered.events);
                let failure = rendered.failures.first().map(|it| io::Error::other(it.clone()));
                failure
                    .map_or_else(|| out.write_all(&rendered.text), Err)
                    .map_err(AuditError::Export)
            },
        )?;
        out.flush().map_err(AuditError::Export)
    }
}

fn hash_of(log: &Log, index: u64) -> Result<String, AuditError> {
    let mut reader = log.read_from(index);
    let event = reader.next_event()?.ok_or_else(|| log.broken(Problem::CutOff.at(index)))?;
    event.fields().map(|fields| fields.hash.to_owned()).map_err(|fault| log.broken(fault))
}

/// How many of the log's events an export has had. `path` is its cursor, or its output file.
pub(super) fn exported_by(path: &Path, log: &Log) -> Result<u64, AuditError> {
    let beside = path.with_added_extension("cursor");
    let (output, path) = if beside.exists() { (Some(path), &*beside) } else { (None, path) };
    let cursor: Cursor = store::read_json(path, "an export's cursor", CURSOR_FORMAT)?;
    let is_short =
        |output: &&Path| !output.metadata().is_ok_and(|it| it.len() >= cursor.output_bytes);
    if let Some(output) = output.filter(is_short) {
        return Err(AuditError::ExportGone { output: output.into(), cursor: path.into() });
    }
    if cursor.first > log.start {
        return Err(AuditError::PartialExport(path.to_owned()));
    }
    // A break must not be pruned out of sight.
    log.checkpoint()?;
    cursor.check(log, path).map(|_| cursor.events)
}

impl Cursor {
    /// Verifies the log from here on. Returns how many events it has, and its last hash.
    fn check(&self, log: &Log, path: &Path) -> Result<(u64, String), AuditError> {
        let cursor = path.to_owned();
        if (1..log.start).contains(&self.events) {
            return Err(AuditError::Missed { cursor, from: self.events, to: log.start - 1 });
        }
        let mark = Mark { events: self.events, hash: &self.hash, seen_by: "export's cursor" };
        let scanned = log.scan(self.events.saturating_sub(1).max(log.start), Some(mark))?;
        match scanned.fault.clone() {
            None => Ok((scanned.events, scanned.hash())),
            Some(fault) => Err(match fault.problem {
                Problem::DiffersFrom(_) | Problem::ShorterThan(..) => {
                    AuditError::OtherChain { cursor, fault }
                }
                _ => log.broken(fault),
            }),
        }
    }

    fn save(&self, path: &Path) -> Result<(), AuditError> {
        let line = format!("{}\n", serde_json::json!(self));
        atomic::write(path, line, Durability::OldOrNew).map_err(cannot("write", path))
    }
}

/// The cursor itself is replaced on every save, so it cannot carry the lock.
fn lock_cursor(cursor: &Path) -> Result<File, AuditError> {
    let path = cursor.with_added_extension("lock");
    let file = store::private_file().open(&path).map_err(cannot("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(AuditError::ExportRunning(cursor.to_owned())),
        Err(TryLockError::Error(error)) => Err(cannot("lock", &path)(error)),
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Appends to a file, passing over what an interrupted export already put there. It never
/// overwrites: other content is an error.
struct Resumed<'a> {
    file: &'a File,
    already_written: io::Take<BufReader<&'a File>>,
    /// Stays set, so that no later write lands behind foreign content.
    differs: bool,
}

impl<'a> Resumed<'a> {
    fn at(mut file: &'a File, offset: u64) -> io::Result<Self> {
        file.seek(SeekFrom::Start(offset))?;
        let extra = file.metadata()?.len().saturating_sub(offset);
        Ok(Self { file, already_written: BufReader::new(file).take(extra), differs: false })
    }

    fn finish(self) -> io::Result<()> {
        if self.already_written.limit() > 0 {
            Err(foreign_content())
        } else {
            self.file.sync_data()
        }
    }
}

fn foreign_content() -> io::Error {
    io::Error::other("the output file holds something other than this export; name a new file")
}

impl Write for Resumed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut found = vec![0; self.already_written.limit().min(bytes.len() as u64) as usize];
        self.already_written.read_exact(&mut found)?;
        self.differs |= !bytes.starts_with(&found);
        match found.len() {
            _ if self.differs => Err(foreign_content()),
            0 => self.file.write(bytes),
            length => Ok(length),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
