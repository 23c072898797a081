//! A chain as it stood at one moment: which files hold it, and what its head says.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::error::cannot;
use super::event::{fingerprint, keyed};
use super::head::{Damage, Head, Key, Position};
use super::store::{self, Access, HEAD_FOLDER, LOG_FOLDER, Store};
use super::tail::{self, Tail};
use super::{AuditError, Fault, Problem};
use crate::base::state::State;

/// In the order in which they make one chain.
const ARI_FILES: [&str; 2] = ["audit.json", "audit.jsonl"];

/// Holds no lock: writers go on, and what they add is seen by the next `Log`.
pub struct Log {
    pub(super) path: PathBuf,
    pub(super) parts: Vec<Part>,
    /// The index of the first event that is there, where a segment's name tells it.
    pub(super) start: u64,
    /// It is one file that does not say where in its chain it starts.
    pub(super) may_be_stretch: bool,
    /// `None` for files that come without a head.
    pub(super) seal: Option<Result<Seal, Fault>>,
}

pub(super) struct Part {
    pub path: PathBuf,
    /// Known for a segment.
    pub first_event: Option<u64>,
    pub length: u64,
}

/// A head that agrees with the end of the log.
pub(super) struct Seal {
    pub tail: Tail,
    /// `None` until the first event.
    pub key: Option<Key>,
}

/// Where a reader left off in this host's chain.
#[derive(Clone, Copy, PartialEq)]
pub struct Bookmark(pub(super) Position);

impl Bookmark {
    pub const START: Self = Self(Position::START);

    /// How many events come before it.
    pub fn events(&self) -> u64 {
        self.0.events
    }
}

impl Log {
    /// This host's chain.
    pub fn open(state: &State) -> Result<Self, AuditError> {
        Self::in_store(&Store::at(state.root()))
    }

    /// An export, a segment, a copy of a state folder or of its `audit` folder, or ARI's files:
    /// their folder or either of them.
    pub fn open_path(path: &Path) -> Result<Self, AuditError> {
        let metadata = fs::metadata(path).map_err(cannot("open", path))?;
        let mut may_be_stretch = false;
        let parts = if metadata.is_dir() {
            if let Some(root) = state_root(path)? {
                return Self::in_store(&Store::at(&root));
            }
            let ours = segments(path)?;
            if ours.is_empty() { ari_files(path)? } else { ours }
        } else if !metadata.is_file() {
            Vec::new()
        } else if ARI_FILES.iter().any(|name| path.ends_with(name)) {
            ari_files(path.parent().unwrap_or(path))?
        } else {
            let first_event = store::segment_number(path);
            may_be_stretch = first_event.is_none();
            vec![Part::at(path.to_owned(), first_event)?]
        };
        if parts.is_empty() {
            return Err(AuditError::NoChain(path.to_owned()));
        }
        let (path, start) = (path.to_owned(), start_of(&parts));
        let mut log = Self { path, start, may_be_stretch, parts, seal: None };
        // An export may be named like ARI's file, which must start its chain and is never signed.
        log.may_be_stretch |= log.path.ends_with(ARI_FILES[1])
            && log.parts.len() == 1
            && log.last_signature().is_ok_and(|it| it.is_some());
        Ok(log)
    }

    pub(super) fn in_store(store: &Store) -> Result<Self, AuditError> {
        let log = |parts: Vec<Part>, seal| {
            let (path, start) = (store.root.clone(), start_of(&parts));
            Self { path, parts, start, may_be_stretch: false, seal: Some(seal) }
        };
        if store.is_unused()? {
            let tail = Tail { end: Position::START, damage: Damage::default() };
            return Ok(log(Vec::new(), Ok(Seal { tail, key: None })));
        }
        let lock = store.lock(Access::Read)?;
        let mut parts = segments(&store.log_folder())?;
        let seal = match &lock {
            Err(problem) => Err(problem.clone().at(0)),
            Ok(lock) => match lock.read()? {
                Err(problem) => Err(problem.at(0)),
                Ok(head) => {
                    end_of(store, &head, &parts)?.map(|tail| Seal { tail, key: Some(lock.key) })
                }
            },
        };
        if let (Ok(seal), Some(last)) = (&seal, parts.last_mut())
            && last.first_event == Some(seal.tail.end.segment)
        {
            last.length = seal.tail.end.offset;
        }
        Ok(log(parts, seal))
    }

    /// What this chain stores in place of a prompt.
    pub fn fingerprint(&self, text: &[u8]) -> Result<serde_json::Value, AuditError> {
        self.check_tail()?;
        let key = self.seal.iter().flatten().find_map(|seal| seal.key.as_ref());
        Ok(keyed(fingerprint(text), key.ok_or(AuditError::Empty)?))
    }

    /// The file or the state folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The index of the first event that is there.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Changes when one of the files is written, replaced or removed.
    pub fn stamp(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for file in self.parts.iter().map(|part| fs::metadata(&part.path).ok()) {
            file.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).hash(&mut hasher);
        }
        self.end().map(|end| end.events()).hash(&mut hasher);
        hasher.finish()
    }

    /// Without what was added after `end`.
    pub(super) fn ending_at(mut self, end: Position) -> Self {
        if let Some(Ok(seal)) = &mut self.seal {
            seal.tail = Tail { end, damage: Damage::default() };
            self.parts.retain(|part| part.first_event <= Some(end.segment));
            self.parts.last_mut().into_iter().for_each(|last| last.length = end.offset);
        }
        self
    }

    /// How many events come before this log's, and the folder to which a rotation moved them.
    pub fn archived(&self) -> Option<(u64, PathBuf)> {
        let archive = self.path.join(store::ARCHIVE_FOLDER);
        (self.start > 0 && !segments(&archive).ok()?.is_empty()).then_some((self.start, archive))
    }

    /// Puts the segments that were rotated out before the others.
    pub fn add_archive(&mut self) -> Result<(), AuditError> {
        if self.seal.is_some() {
            let mut archived = segments(&self.path.join(store::ARCHIVE_FOLDER))?;
            archived.retain(|part| part.first_event < Some(self.start));
            self.parts.splice(..0, archived);
            self.start = start_of(&self.parts);
        }
        Ok(())
    }

    /// One past the index of the last event. Only files without a head have to be read for it.
    pub fn total(&self) -> Result<u64, AuditError> {
        if let Some(Ok(seal)) = &self.seal {
            return Ok(seal.tail.end.events);
        }
        let mut total = self.parts.last().and_then(|part| part.first_event).unwrap_or(0);
        let mut reader = self.read_from(total);
        while let Some(event) = reader.next_event()? {
            total = event.index + 1;
        }
        Ok(total)
    }

    /// The number of events from `from` on, where the head tells it.
    pub(super) fn known_count(&self, from: u64) -> Option<u64> {
        Some(self.end()?.events().saturating_sub(from))
    }

    /// `None` unless a head vouches for the end.
    pub fn end(&self) -> Option<Bookmark> {
        Some(Bookmark(self.seal.as_ref()?.as_ref().ok()?.tail.end))
    }

    /// False if the chain was replaced, or put back to an earlier state, since `bookmark`.
    pub fn holds(&self, Bookmark(place): &Bookmark) -> bool {
        let ending = [&place.hash()[..], b"\"}\n"].concat();
        let Some(offset) = place.offset.checked_sub(ending.len() as u64) else {
            return self.total().is_ok_and(|total| total >= place.events);
        };
        let mut found = vec![0; ending.len()];
        let part = self.parts.iter().find(|part| part.first_event == Some(place.segment));
        let file = part.and_then(|part| File::open(&part.path).ok());
        file.is_some_and(|file| file.read_exact_at(&mut found, offset).is_ok()) && found == ending
    }

    /// The quick check that every append makes: the end of the log against the head.
    pub fn check_tail(&self) -> Result<(), AuditError> {
        match &self.seal {
            Some(Err(fault)) => Err(self.broken(fault.clone())),
            _ => Ok(()),
        }
    }

    pub(super) fn broken(&self, fault: Fault) -> AuditError {
        match self.seal {
            Some(_) => AuditError::Broken { fault, root: self.path.clone() },
            None => AuditError::BrokenFile { fault, path: self.path.clone() },
        }
    }

    /// Called before anything outside relies on the last events, which a power cut could take.
    pub(super) fn sync(&self) -> Result<(), AuditError> {
        let Some(last) = self.parts.last().filter(|_| self.seal.is_some()) else { return Ok(()) };
        File::open(&last.path).and_then(|file| file.sync_data()).map_err(cannot("sync", &last.path))
    }
}

impl Part {
    fn at(path: PathBuf, first_event: Option<u64>) -> Result<Self, AuditError> {
        let length = fs::metadata(&path).map_err(cannot("open", &path))?.len();
        Ok(Self { path, first_event, length })
    }
}

fn start_of(parts: &[Part]) -> u64 {
    parts.first().and_then(|part| part.first_event).unwrap_or(0)
}

/// The state folder that `folder` is, or whose log it is.
fn state_root(folder: &Path) -> Result<Option<PathBuf>, AuditError> {
    let mut folder = folder.canonicalize().map_err(cannot("open", folder))?;
    let is_root = folder.join(HEAD_FOLDER).is_dir()
        || !store::segments_in(&folder.join(LOG_FOLDER))?.is_empty();
    let is_log = || folder.ends_with(LOG_FOLDER) && folder.with_file_name(HEAD_FOLDER).is_dir();
    Ok((is_root || (is_log() && folder.pop())).then_some(folder))
}

fn segments(folder: &Path) -> Result<Vec<Part>, AuditError> {
    let part = |first| Part::at(folder.join(store::segment_name(first)), Some(first));
    store::segments_in(folder)?.into_iter().map(part).collect()
}

fn ari_files(folder: &Path) -> Result<Vec<Part>, AuditError> {
    let present = ARI_FILES.iter().map(|name| folder.join(name)).filter(|path| path.is_file());
    present.map(|path| Part::at(path, None)).collect()
}

fn end_of(store: &Store, head: &Head, parts: &[Part]) -> Result<Result<Tail, Fault>, AuditError> {
    let end = head.written;
    if parts.last().is_some_and(|last| last.first_event > Some(end.segment)) {
        return Ok(Err(Problem::Unsigned.at(end.events)));
    }
    let path = store.segment(end.segment);
    match store::open_existing(&path, Access::Read)? {
        Some(file) => {
            tail::examine(&file, head, store.boot.as_deref()).map_err(cannot("read", &path))
        }
        None if end.offset == 0 => Ok(Ok(Tail { end, damage: Damage::default() })),
        None => Ok(Err(Problem::Missing(store::segment_name(end.segment)).at(end.segment))),
    }
}
