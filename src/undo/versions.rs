//! What the host saved during a run, at a path that the run then changed again.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::content::SMALL;
use super::difference::is_in_git;
use super::store::Store;
use super::writer::{JournalWriter, room_for};
use super::{JournalError, Selection, index};
use crate::base::state::State;
use crate::base::text::printable;
use crate::journal::authors::AuthorsFile;
use crate::journal::history::History;
use crate::journal::log::{Content, FIRST_VERSION, FileId, Record, Version};
use crate::journal::node::{Inode, Node};
use crate::journal::tree;
use crate::journal::tree::Folder;

/// A log or a database that both sides keep writing would fill the store. Past this much for one
/// path, a new version takes the place of the latest.
const MAX_BYTES_PER_PATH: u64 = 256 << 20;

/// What the supervisor needs to know of versions while the run is live.
#[derive(Default)]
pub struct Versions {
    begun: u64,
    /// The versions whose bytes are being copied.
    unfinished: HashMap<Inode, Version>,
    unfinished_databases: HashSet<PathBuf>,
    /// The last index that the run wrote in each git folder. Git never writes one in place.
    indexes: HashMap<PathBuf, File>,
}

impl Versions {
    /// All that a new turn takes over is the count.
    pub fn begin_turn(&mut self) {
        *self = Self { begun: self.begun, ..Self::default() };
    }

    pub fn hold_index(&mut self, path: &Path) {
        if matches!(tree::node(&path.with_file_name("HEAD")), Ok(Some(_))) {
            self.indexes.extend(tree::file(path).map(|file| (path.to_owned(), file)));
        }
    }

    fn runs_index(&self, path: &Path) -> io::Result<&File> {
        let mut file = self.indexes.get(path).ok_or(io::ErrorKind::NotFound)?;
        file.rewind().map(|()| file)
    }
}

impl JournalWriter {
    /// Keeps what is at `path` if that is the host's work, and says whether it is.
    pub fn keep_version(&mut self, folder: &Folder, path: &Path, node: &Node) -> io::Result<bool> {
        let is_hosts = self.is_hosts(path, node)?;
        if is_hosts {
            self.add_version(folder, path, node)?;
        }
        Ok(is_hosts)
    }

    /// If the host has changed one of a database's files, keeps a version of each.
    pub fn keep_database_version(
        &mut self,
        folder: &Folder,
        main: &Path,
        members: &[(PathBuf, Option<Node>)],
    ) -> io::Result<()> {
        let present = || members.iter().filter_map(|(path, node)| Some((path, node.as_ref()?)));
        for (path, node) in present() {
            let is_hosts = self.is_hosts(path, node)? || self.is_new_beside(main, path, node);
            if is_hosts && self.version_of(path, node).is_none() {
                self.versions.unfinished_databases.insert(main.to_owned());
            }
        }
        if !self.versions.unfinished_databases.contains(main) {
            return Ok(());
        }
        present().try_for_each(|(path, node)| self.add_version(folder, path, node))?;
        self.versions.unfinished_databases.remove(main);
        let ids = present().map(|(path, _)| self.version_of(path, &tree::node(path).ok()??));
        let ids = ids.collect::<Option<_>>().unwrap_or_default();
        self.store.append(vec![Record::Database(main.into(), ids)])
    }

    /// Whether the host made this file during the run, beside a database that the run put there.
    fn is_new_beside(&self, main: &Path, path: &Path, node: &Node) -> bool {
        let history = &self.store.history;
        self.authors.is_some()
            && history.knows(main)
            && !history.knows(path)
            && node.touched > self.store.began()
    }

    fn is_hosts(&mut self, path: &Path, node: &Node) -> io::Result<bool> {
        let history = &self.store.history;
        let has_content = node.is_file() || node.target.is_some();
        let Some(authors) = self.authors.as_mut().filter(|_| has_content && history.knows(path))
        else {
            return Ok(false);
        };
        Ok(authors.catch_up()?.is_hosts(node, history) && !self.is_refreshed_index(path))
    }

    fn version_of(&self, path: &Path, node: &Node) -> Option<FileId> {
        latest(&self.store.history, path)
            .filter(|last| last.node.is_untouched(node))
            .map(|last| last.id)
    }

    fn add_version(&mut self, folder: &Folder, path: &Path, node: &Node) -> io::Result<()> {
        let mut version = match self.versions.unfinished.remove(&node.inode) {
            Some(version) => version,
            None if self.version_of(path, node).is_some() => return Ok(()),
            None => {
                let (id, seen) = (self.version_id(path, node), SystemTime::now().into());
                let authors = self.authors.as_mut().map(AuthorsFile::catch_up).transpose()?;
                let is_doubtful = authors.is_some_and(|authors| authors.is_doubtful(node));
                Version {
                    id,
                    path: path.into(),
                    node: node.clone(),
                    content: None,
                    seen,
                    is_doubtful,
                }
            }
        };
        if node.is_file() {
            let file = folder.file(path.file_name().unwrap_or_default())?;
            if !self.copies.is_begun(version.id) {
                self.reserve(room_for(&file)?)?;
            }
            match self.copy(version.id, file) {
                Ok(content) => version.content = Some(content),
                Err(error) if self.copies.is_begun(version.id) => {
                    self.versions.unfinished.insert(node.inode, version);
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        self.store.append(vec![Record::Version(version)])
    }

    fn version_id(&mut self, path: &Path, node: &Node) -> FileId {
        let history = &self.store.history;
        let earlier = history.versions.iter().filter(|version| version.path == path.as_os_str());
        let is_full = earlier.map(|version| version.node.size).sum::<u64>() > MAX_BYTES_PER_PATH;
        let replaced = latest(history, path).filter(|last| {
            is_full && last.node.inode == node.inode && last.node.size.min(node.size) > SMALL
        });
        replaced.map(|last| last.id).unwrap_or_else(|| {
            self.versions.begun += 1;
            FIRST_VERSION + self.versions.begun
        })
    }

    /// Editors and shell prompts call `git status` all the time, which rewrites the index without
    /// changing what is staged.
    pub fn is_refreshed_index(&self, path: &Path) -> bool {
        path.ends_with("index")
            && match self.versions.runs_index(path) {
                Ok(runs) => index::stages_the_same(Ok(runs), tree::file(path)),
                Err(_) => index::stages_the_same(self.hosts_index(path), tree::file(path)),
            }
    }

    /// Whether this is an index in which the run has staged nothing since the host last did.
    pub fn is_hosts_index(&self, path: &Path) -> bool {
        let runs = self.versions.runs_index(path);
        runs.is_ok() && index::stages_the_same(runs, self.hosts_index(path))
    }

    fn hosts_index(&self, path: &Path) -> io::Result<impl io::Read> {
        let history = &self.store.history;
        let at_start = || history.kept.get(&history.before(path)?.id).copied();
        let content: Option<Content> =
            latest(history, path).map_or_else(at_start, |last| last.content);
        self.store.contents.read(content.ok_or(io::ErrorKind::NotFound)?)
    }
}

fn latest<'a>(history: &'a History, path: &Path) -> Option<&'a Version> {
    history.versions.iter().rfind(|version| version.path == path.as_os_str())
}

/// Each with its number, but for those that the run only opened and that are still in place.
pub fn replaced(history: &History) -> impl Iterator<Item = (usize, &Version)> {
    (1..).zip(&history.versions).filter(|(_, version)| {
        !history.after(version.path.as_ref()).is_some_and(|at| version.node.is_untouched(&at.node))
    })
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptVersion {
    pub path: String,
    pub number: usize,
    pub saved_at: String,
    /// It lies in a `.git` folder.
    pub git: bool,
    /// The command and another program had it open, and either may have written it.
    pub doubtful: bool,
    /// Prints its bytes.
    pub command: String,
}

impl KeptVersion {
    /// The versions at or below `paths`, or all if there are no paths.
    pub(super) fn list(store: &Store, paths: &[PathBuf]) -> Vec<Self> {
        let is_chosen = |(_, version): &(usize, &Version)| {
            paths.is_empty() || paths.iter().any(|top| Path::new(&version.path).starts_with(top))
        };
        let describe = |(number, version): (usize, &Version)| {
            let seconds = version.node.touched.seconds.clamp(0, u32::MAX.into()) as u64;
            let saved_at = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            Self {
                path: store.header.scope.show(version.path.as_ref()),
                number,
                saved_at: humantime::format_rfc3339_seconds(saved_at).to_string(),
                git: is_in_git(version.path.as_ref()),
                doubtful: version.is_doubtful,
                command: format!("ari-supervise diff {} --kept {number}", store.header.id),
            }
        };
        let as_in_the_run = |(number, version): (usize, _)| {
            let Some(span) = &store.span else { return Some((number, version)) };
            let Version { id, path, .. }: &Version = version;
            Some((
                1 + span.versions.iter().position(|it| it.id == *id && it.path == *path)?,
                version,
            ))
        };
        replaced(&store.history).filter_map(as_in_the_run).filter(is_chosen).map(describe).collect()
    }
}

impl fmt::Display for KeptVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, command) = (printable(&self.path), &self.command);
        let whose = if self.doubtful { "perhaps your" } else { "your" };
        writeln!(
            f,
            "kept     {path}  ({whose} version, which the run changed; `{command}` prints it)"
        )
    }
}

/// Writes a version's bytes, or a symbolic link's target.
pub fn write_version(
    state: &State,
    selection: &Selection,
    number: usize,
    out: &mut impl Write,
) -> Result<(), JournalError> {
    let id = || selection.id.clone();
    let Some(store) = selection.open(state)? else {
        selection.without_journal(state)?;
        return Err(JournalError::NoVersion { id: id(), number });
    };
    let store = match store.history.earlier.is_empty() {
        true => store,
        false => Selection { turn: None, ..selection.clone() }.complete(store)?,
    };
    let version = number.checked_sub(1).and_then(|index| store.history.versions.get(index));
    let version = version.ok_or_else(|| JournalError::NoVersion { id: id(), number })?;
    let written = match version.content {
        Some(content) => {
            store.contents.read(content).and_then(|mut bytes| io::copy(&mut bytes, out)).map(drop)
        }
        None => out.write_all(version.node.target.as_deref().unwrap_or_default().as_bytes()),
    };
    written.and_then(|()| out.flush()).map_err(|source| JournalError::Read { id: id(), source })
}
