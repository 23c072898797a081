//! Copies verified events out, and remembers where it stopped.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::cannot;
use super::verify::Mark;
use super::{AuditError, Format, Log, store};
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
}

impl Export {
    /// Writes nothing unless all that it would write verifies. `stdout` is used if there is no
    /// output file. Returns the number of events written.
    pub fn run(&self, log: &Log, stdout: impl Write) -> Result<u64, AuditError> {
        let is_special = |path: &&PathBuf| path.exists() && !path.is_file();
        if let Some(path) = self.output.iter().chain(&self.cursor).find(is_special) {
            return Err(AuditError::NotAFile(path.clone()));
        }
        let beside_output = || self.output.as_ref().map(|path| path.with_added_extension("cursor"));
        let cursor_path = self.cursor.clone().or_else(beside_output);
        let _lock = cursor_path.as_deref().map(lock_cursor).transpose()?;
        let mut cursor = self.load_cursor(cursor_path.as_deref())?;
        let save = |cursor: &Cursor| cursor_path.as_ref().map_or(Ok(()), |path| cursor.save(path));

        let from = cursor.events.max(log.start);
        let mark = Mark { events: cursor.events, hash: &cursor.hash, seen_by: "export's cursor" };
        let scanned = log.scan(cursor.events.saturating_sub(1).max(log.start), Some(mark))?;
        if let Some(fault) = scanned.fault {
            return Err(log.broken(fault));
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
            self.write(log, from, cursor.output_bytes == 0, &mut resumed)?;
            resumed.finish().map_err(AuditError::Export)?;
            store::sync_folder(folder_of(path))?;
            cursor.output_bytes = length()?;
        } else {
            self.write(log, from, cursor.events == 0, stdout)?;
        }
        save(&Cursor { events: scanned.events, hash: scanned.hash(), ..cursor })?;
        Ok(scanned.events - from)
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

    fn write(&self, log: &Log, from: u64, header: bool, out: impl Write) -> Result<(), AuditError> {
        let mut out = BufWriter::with_capacity(256 << 10, out);
        if header {
            out.write_all(self.format.header().as_bytes()).map_err(AuditError::Export)?;
        }
        let start = if self.output.is_some() { Progress::new } else { Progress::beside_output };
        let mut progress = start("events exported", log.known_count(from));
        let mut reader = log.read_from(from);
        while let Some(event) = reader.next_event()? {
            self.format.write(&mut out, event).map_err(AuditError::Export)?;
            progress.advance(1);
        }
        out.flush().map_err(AuditError::Export)
    }
}

impl Cursor {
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
