//! Content from a repository's index and branches. A command can write there, so every object is
//! checked against its name.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::ObjectId;
use gix::index::entry::{Flags, Mode, Stage};
use gix::objs::{CommitRefIter, Find, Kind, TreeRefIter};

use super::index;
use super::layout::Repository;
use super::plain::{is_plain, object_folders};
use super::refs::Tips;
use crate::base::paths;
use crate::base::paths::read_regular;

/// For one object, or the changes that it is stored as. Only settings files and trees are read.
const MAX_OBJECT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub content: Vec<u8>,
    pub executable: bool,
}

/// What one commit has at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tracked {
    Absent,
    File(Version),
    Folder,
    Link,
}

pub fn hash_kind(repository: &Repository) -> Option<gix::hash::Kind> {
    match repository.setting("extensions", "objectformat") {
        Some(format) => format.text().to_str().ok()?.parse().ok(),
        None => Some(gix::hash::Kind::Sha1),
    }
}

pub struct Objects {
    store: gix::odb::Handle,
    folders: Vec<PathBuf>,
    hash: gix::hash::Kind,
}

impl Objects {
    pub fn open(repository: &Repository) -> Option<Self> {
        let hash = hash_kind(repository)?;
        let folders = object_folders(repository.common.join("objects"))?;
        let alloc_limit_bytes = Some(MAX_OBJECT_BYTES);
        let options = gix::odb::store::init::Options { alloc_limit_bytes, ..Default::default() };
        let store = gix::odb::at_opts(&folders[0], hash, None, options).ok()?;
        Some(Self { store, folders, hash })
    }

    pub fn read(&self, id: ObjectId, kind: Kind) -> Option<Vec<u8>> {
        let name = id.to_string();
        let loose = |folder: &PathBuf| folder.join(&name[..2]).join(&name[2..]);
        if !self.folders.iter().all(|folder| is_plain(&loose(folder))) {
            return None;
        }
        let mut buffer = Vec::new();
        let data = self.store.try_find(&id, &mut buffer).ok()??.data;
        (gix::objs::compute_hash(self.hash, kind, data).ok()? == id).then(|| data.to_vec())
    }

    fn tracked(&self, commit: ObjectId, path: &Path) -> Option<Tracked> {
        let commit = self.read(commit, Kind::Commit)?;
        let mut id = CommitRefIter::from_bytes(&commit, self.hash).tree_id().ok()?;
        let mut mode = gix::objs::tree::EntryMode::from(gix::objs::tree::EntryKind::Tree);
        for name in paths::names(path) {
            let tree = if mode.is_tree() { self.read(id, Kind::Tree)? } else { Vec::new() };
            let mut entries = TreeRefIter::from_bytes(&tree, self.hash).map_while(Result::ok);
            let Some(entry) = entries.find(|entry| entry.filename == name) else {
                return Some(Tracked::Absent);
            };
            (id, mode) = (entry.oid.to_owned(), entry.mode);
        }
        if mode.is_tree() {
            return Some(Tracked::Folder);
        }
        let content = self.read(id, Kind::Blob)?;
        Some(if mode.is_link() {
            Tracked::Link
        } else {
            Tracked::File(Version { content, executable: mode.is_executable() })
        })
    }

    fn staged(&self, index: &gix::index::State, file: &Path) -> Option<Version> {
        let stages = &index.entries()[index.entry_range(paths::bytes(file).into())?];
        // In a conflict, the first is the merge base.
        let entry = stages.iter().find(|it| it.stage() == Stage::Ours).or(stages.first())?;
        // `git add -N` stages a name and no content.
        if entry.flags.contains(Flags::INTENT_TO_ADD) {
            return None;
        }
        let mut content = self.read(entry.id, Kind::Blob)?;
        // Git takes a file of another size to be changed, without reading it.
        let with_returns = with_carriage_returns(&content);
        if with_returns.len() == entry.stat.size as usize {
            content = with_returns;
        }
        Some(Version { content, executable: entry.mode == Mode::FILE_EXECUTABLE })
    }

    /// What the user changed at `path`. The parents of a stash are the commit that it was made on,
    /// the index, and with `-u` the untracked files. See git-stash(1).
    fn stashed(&self, stash: ObjectId, path: &Path) -> Option<Vec<Tracked>> {
        let commit = self.read(stash, Kind::Commit)?;
        let mut parents = CommitRefIter::from_bytes(&commit, self.hash).parent_ids();
        let at = |commit| self.tracked(commit, path);
        let base = at(parents.next()?)?;
        let edited = [stash, parents.next()?].into_iter().filter_map(at).filter(|it| *it != base);
        let untracked = parents.next().and_then(at).filter(|it| *it != Tracked::Absent);
        Some(edited.chain(untracked).collect())
    }
}

/// The different things that the user has at `path`, which starts at the top, and whether a branch
/// has a file there.
pub fn versions(repository: &Repository, tips: &Tips, path: &Path) -> (Vec<Tracked>, bool) {
    let Some(objects) = Objects::open(repository) else { return Default::default() };
    let mut versions = Vec::new();
    for version in tips.branches.iter().filter_map(|commit| objects.tracked(*commit, path)) {
        if !versions.contains(&version) {
            versions.push(version);
        }
    }
    let is_committed = versions.iter().any(|version| matches!(version, Tracked::File(_)));
    versions.extend(tips.latest_stash.and_then(|it| objects.stashed(it, path)).unwrap_or_default());
    (versions, is_committed)
}

/// For each of `files`, which start at the top: what a checkout of the index would write.
pub fn staged(repository: &Repository, files: &[&Path]) -> Vec<Option<Version>> {
    staged_at(repository, &repository.git_dir.join("index"), files)
}

/// As [`staged`], by the index in the file at `path`.
pub fn staged_at(repository: &Repository, path: &Path, files: &[&Path]) -> Vec<Option<Version>> {
    let look_up = || {
        let raw = read_regular(path, index::MAX_BYTES).ok().filter(|raw| may_hold(raw, files))?;
        let index = index::decode_whole(&raw, hash_kind(repository)?, &repository.git_dir)?;
        let objects = Objects::open(repository)?;
        Some(files.iter().map(|file| objects.staged(&index, file)).collect())
    };
    look_up().unwrap_or_else(|| vec![None; files.len()])
}

/// As a checkout writes a text file under `eol=crlf`.
pub fn with_carriage_returns(content: &[u8]) -> Vec<u8> {
    content.replace("\n", "\r\n")
}

/// False if the index plainly holds none of `files`: decoding a large one takes long.
fn may_hold(index: &[u8], files: &[&Path]) -> bool {
    let holds = |text: &[u8]| memchr::memmem::find(index, text).is_some();
    // Version 4 shortens paths, and a split index (its `link` extension) keeps them elsewhere.
    let spelled_out = index.get(7).is_some_and(|&version| version < 4) && !holds(b"link\0");
    let named = |file: &&Path| holds(&[paths::bytes(file), b"\0"].concat());
    !spelled_out || files.len() > 32 || files.iter().any(named)
}
