//! `$ARI_HOME/undo/ID/`: one journal's header, log and kept content.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::content::{Contents, read_all};
use super::reserve::{Reserve, is_no_room};
use super::turns::Span;
use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::run_id::RunId;
use crate::base::state::{State, make_private_folder};
use crate::base::text::tell;
use crate::journal::history::History;
use crate::journal::log::{Log, Record};
use crate::journal::node::Time;
use crate::journal::scope::Scope;
use crate::journal::tree::Folder;
use crate::journal::write_ahead::WRITE_AHEAD;
use crate::records::Run;
use crate::sys::boot;
use crate::sys::files::start_writeback;

/// The one that is written comes first. Format 2 has checksums, which 0.1.0 would take for a torn log.
const FORMATS: [&[u8]; 2] = [b"ari-supervise undo 2\n", b"ari-supervise undo 1\n"];
pub const HEADER: &str = "header";
pub const LOG: &str = "log";
const BOOT: &str = "boot";
/// Beside the journals: the ids of those that are gone.
pub const PRUNED: &str = "pruned";

/// How long a wait for a journal's lock goes unmentioned.
const SILENT_WAIT: Duration = Duration::from_millis(500);

pub fn root(state: &State) -> PathBuf {
    state.root().join("undo")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub id: RunId,
    /// Set in the journal that an undo keeps of its own changes.
    pub undoes: Option<RunId>,
    pub scope: Scope,
}

impl Header {
    /// With the grants that were added during the run.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let bytes = read_all(File::open(folder.join(HEADER))?)?;
        let (mut header, mut rest): (Self, _) = Self::decode(&bytes)?;
        while let Ok((grant, after)) = postcard::take_from_bytes::<std::ffi::OsString>(rest) {
            header.scope.add_grant(grant.as_ref());
            rest = after;
        }
        Ok(header)
    }

    /// The header, or a tuple of its first fields, and what follows that.
    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
        let unknown = || io::Error::other("it is damaged, or a later release wrote it");
        let fields = FORMATS.iter().find_map(|format| bytes.strip_prefix(*format));
        let decoded = postcard::take_from_bytes(fields.ok_or_else(unknown)?);
        decoded.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Every readable journal, oldest first.
    pub fn all(state: &State) -> Vec<Self> {
        folders(&root(state)).iter().filter_map(|folder| Self::read(folder).ok()).collect()
    }
}

/// Names an undo's own journal, and the one that it undoes.
#[derive(Clone)]
pub struct UndoOf {
    pub undo: RunId,
    pub undoes: RunId,
}

impl UndoOf {
    /// Of every undo that has a readable journal, oldest first.
    pub fn all(state: &State) -> Vec<Self> {
        // A header's start never changes, and the web page asks several times for each run that it shows.
        static READ: LazyLock<Mutex<HashMap<OsString, Option<UndoOf>>>> =
            LazyLock::new(Mutex::default);
        let mut known = READ.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = std::mem::take(&mut *known);
        for entry in fs::read_dir(root(state)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let found = earlier.remove(&name).or_else(|| Self::read(&entry.path()).ok());
            known.extend(found.map(|found| (name, found)));
        }
        let mut all = Vec::from_iter(known.values().flatten().cloned());
        all.sort_unstable_by(|one, other| one.undo.cmp(&other.undo));
        all
    }

    /// `None` for a run's journal. The header's scope, which is nearly all of it, stays unread.
    fn read(folder: &Path) -> io::Result<Option<Self>> {
        let mut start = [0; 128];
        let length = File::open(folder.join(HEADER))?.read(&mut start)?;
        let (undo, undoes): (RunId, Option<RunId>) = Header::decode(&start[..length])?.0;
        Ok(undoes.map(|undoes| Self { undo, undoes }))
    }
}

/// Oldest first.
pub fn folders(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.retain(|folder| !folder.ends_with(PRUNED));
    folders.sort();
    folders
}

pub struct Store {
    pub state: State,
    pub folder: PathBuf,
    pub header: Header,
    pub history: History,
    pub contents: Contents,
    pub log: Log,
    /// The header file. Whoever writes the journal locks it, and its time is their sign of life.
    lock: File,
    /// Another process is writing this journal.
    pub busy: bool,
    /// Set once the command is gone, so that it cannot use up the room that this frees.
    pub reserve: Option<Reserve>,
    pub span: Option<Span>,
    /// How many copies this process has put on record.
    pub copies_made: usize,
    /// Whether its [entry points](Self::entry_points) are on the disk.
    is_findable: bool,
}

impl Store {
    pub fn create(state: &State, header: Header) -> io::Result<Self> {
        let folder = root(state).join(header.id.as_str());
        make_private_folder(&root(state))?;
        DirBuilder::new().mode(0o700).create(&folder)?;
        let create = |name| {
            let mut options = OpenOptions::new();
            options.read(true).append(true).create_new(true).mode(0o600).open(folder.join(name))
        };
        let made = create(LOG).and_then(|log| {
            let mut lock = create(HEADER)?;
            lock.lock()?;
            let bytes =
                postcard::to_extend(&header, FORMATS[0].to_vec()).map_err(io::Error::other)?;
            lock.write_all(&bytes)?;
            Self::assemble(state, header, log, lock)
        });
        made.inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    pub fn open(state: &State, id: &RunId) -> io::Result<Self> {
        Self::open_within(state, id, Duration::ZERO)
    }

    /// Waits that long for the lock, which a reader such as `diff` or the web page also takes.
    pub fn open_within(state: &State, id: &RunId, patience: Duration) -> io::Result<Self> {
        let folder = root(state).join(id.as_str());
        let lock = File::open(folder.join(HEADER))?;
        let busy = stays_locked(&lock, patience.min(SILENT_WAIT))?
            && (patience <= SILENT_WAIT || {
                tell(&format!("waiting for another command to finish with the journal of {id}"));
                stays_locked(&lock, patience - SILENT_WAIT)?
            });
        let header = Header::read(&folder)?;
        let log = OpenOptions::new().read(true).append(true).open(folder.join(LOG))?;
        let mut store = Self { busy, ..Self::assemble(state, header, log, lock)? };
        store.reserve = Some(Reserve::of(state));
        store.catch_up()?;
        if !busy && store.history.sealed.is_none() {
            store.log.drop_torn_tail()?;
        }
        Ok(store)
    }

    fn assemble(state: &State, header: Header, log: File, lock: File) -> io::Result<Self> {
        let (state, folder) = (state.clone(), root(state).join(header.id.as_str()));
        let contents = Contents::open(Folder(File::open(&folder)?.into()))?;
        let (history, log) = (History::default(), Log::new(log));
        Ok(Self {
            state,
            folder,
            header,
            history,
            contents,
            log,
            lock,
            busy: false,
            reserve: None,
            span: None,
            copies_made: 0,
            is_findable: false,
        })
    }

    /// It goes after the header, so that no reader meets half of a new one.
    pub fn add_grant(&mut self, grant: &Path) -> io::Result<()> {
        let bytes = postcard::to_stdvec(grant.as_os_str()).map_err(io::Error::other)?;
        let length = self.lock.metadata()?.len();
        self.lock.write_all(&bytes).inspect_err(|_| drop(self.lock.set_len(length)))?;
        self.header.scope.add_grant(grant);
        self.is_findable = false;
        Ok(())
    }

    /// Returns once all that the journal holds is on the disk.
    pub fn sync(&mut self) -> io::Result<()> {
        let entry_points = if self.is_findable { Vec::new() } else { self.entry_points()? };
        // Once all are under way, one commit of the file system serves them.
        entry_points.iter().chain([&self.log.file]).for_each(start_writeback);
        self.contents.sync()?;
        self.log.file.sync_data()?;
        entry_points.iter().try_for_each(File::sync_all)?;
        self.is_findable = true;
        Ok(())
    }

    /// The files and folders by which `undo` finds the journal.
    fn entry_points(&self) -> io::Result<Vec<File>> {
        let header = self.folder.join(HEADER);
        let record = Run::path_of(&self.state, self.header.id.as_str());
        // An undo has no record.
        let record = record.ancestors().take(if record.exists() { 2 } else { 0 });
        header.ancestors().take(4).chain(record).map(File::open).collect()
    }

    /// For the keeper, which must not read what is there.
    pub fn open_write_ahead(&self) -> io::Result<File> {
        fs::write(self.folder.join(BOOT), boot::id().unwrap_or_default())?;
        let mut options = OpenOptions::new();
        let log =
            options.append(true).create(true).mode(0o600).open(self.folder.join(WRITE_AHEAD))?;
        File::open(&self.folder)?.sync_all().map(|()| log)
    }

    /// Whether the machine may have gone down since the write-ahead log was begun.
    pub fn has_restarted(&self) -> bool {
        boot::id().is_none_or(|now| fs::read(self.folder.join(BOOT)).ok() != Some(now.into()))
    }

    /// Syncs the journal, which makes the write-ahead log needless.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        match OpenOptions::new().write(true).open(self.folder.join(WRITE_AHEAD)) {
            Ok(log) if log.metadata()?.len() > 0 => self.sync().and_then(|()| log.set_len(0)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads what the keeper has appended.
    pub fn catch_up(&mut self) -> io::Result<()> {
        self.log.catch_up(|record| self.history.apply(record))
    }

    /// A journal that another process is writing takes the records in memory only.
    pub fn append(&mut self, records: Vec<Record>) -> io::Result<()> {
        if !self.busy {
            match self.reserve.as_ref().map(|reserve| reserve.retry(|| self.log.append(&records))) {
                // What the run left can be surveyed again, once there is room.
                Some(Err(error)) if is_no_room(&error) && is_seal(&records) => self.busy = true,
                Some(result) => result?,
                None => self.log.append(&records)?,
            }
            self.log.skip_to_end()?;
        }
        let is_copy = |record: &&Record| matches!(record, Record::Kept(..) | Record::Version(_));
        self.copies_made += records.iter().filter(is_copy).count();
        records.into_iter().for_each(|record| self.history.apply(record));
        Ok(())
    }

    /// For a sealed journal that is being read. The history in memory stays as it is.
    pub fn add_to_log(&self, record: Record) -> io::Result<()> {
        Log::new(self.log.file.try_clone()?).append(&[record])
    }

    /// Replaces all the records in one step.
    pub fn rewrite(&mut self, records: Vec<Record>) -> io::Result<()> {
        if !self.busy {
            let fill = |draft: &File| Log::new(draft.try_clone()?).append(&records);
            let folder = File::open(&self.folder)?;
            let log = atomic::replace_at(folder.as_fd(), LOG.as_ref(), Durability::OldOrNew, fill)?;
            self.log = Log::new(log);
            self.log.skip_to_end()?;
        }
        self.history = History::default();
        records.into_iter().for_each(|record| self.history.apply(record));
        Ok(())
    }

    /// When the run began, or the first of the turns that the history stands for.
    pub fn began(&self) -> Time {
        self.history.began.unwrap_or(self.header.id.time().into())
    }

    pub fn mark_alive(&self) {
        // Missing one only makes `undo` more careful.
        let _ = self.lock.set_modified(SystemTime::now());
    }

    pub fn last_alive(&self) -> io::Result<SystemTime> {
        // A keeper can append to a run's log after its supervisor has died.
        let sign = if self.header.undoes.is_some() { &self.log.file } else { &self.lock };
        sign.metadata()?.modified()
    }
}

/// Reads a journal without its lock.
pub fn history_in(folder: &Path) -> io::Result<History> {
    let mut history = History::default();
    Log::new(File::open(folder.join(LOG))?).catch_up(|record| history.apply(record))?;
    Ok(history)
}

fn is_seal(records: &[Record]) -> bool {
    matches!(records.last(), Some(Record::Sealed(_)))
}

/// When the journal's run ended, or last showed that it lives.
pub fn last_written(folder: &Path) -> Option<SystemTime> {
    let header = fs::metadata(folder.join(HEADER)).or_else(|_| fs::metadata(folder));
    header.and_then(|header| header.modified()).ok()
}

/// Takes the lock if it is free.
pub fn is_locked(header: &File) -> io::Result<bool> {
    match header.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The same, trying for that long.
fn stays_locked(header: &File, patience: Duration) -> io::Result<bool> {
    let began = Instant::now();
    while is_locked(header)? {
        if began.elapsed() >= patience {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(false)
}
