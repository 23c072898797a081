//! Git's own folder, whose parts make sense only together.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::content::read_all;
use super::index;
use super::store::Store;
use crate::journal::history::History;
use crate::journal::log::Content;
use crate::journal::node::Time;
use crate::journal::position::is_position_name;
use crate::journal::tree;
use crate::journal::tree::Folder;

/// Where a path lies in a repository.
#[derive(Clone, Copy)]
pub struct Membership<'a> {
    /// The outermost git folder: worktrees and submodules go with it.
    pub repository: &'a Path,
    /// The run made the innermost one, so it goes whole or stays whole.
    pub is_new: bool,
    pub is_object: bool,
    /// A ref, `HEAD` or the index.
    pub is_position: bool,
    pub is_lock: bool,
}

pub struct Repositories<'a> {
    history: &'a History,
    known: HashMap<&'a Path, bool>,
}

impl<'a> Repositories<'a> {
    pub fn new(history: &'a History) -> Self {
        Self { history, known: HashMap::new() }
    }

    pub fn membership(&mut self, path: &'a Path) -> Option<Membership<'a>> {
        let folders: Vec<_> = path.ancestors().filter(|up| self.is_git_folder(up)).collect();
        let (innermost, repository) = (*folders.first()?, *folders.last()?);
        let inner = path.strip_prefix(innermost).ok()?;
        let is_lock = path.extension().is_some_and(|extension| extension == "lock");
        Some(Membership {
            repository,
            is_new: self.is_new(innermost),
            is_object: (inner.starts_with("objects") && !inner.starts_with("objects/info"))
                || inner.starts_with("lfs/objects")
                || path.file_stem().is_some_and(|stem| stem == "sharedindex"),
            is_position: is_position_name(inner) && !is_lock,
            is_lock,
        })
    }

    fn is_new(&self, folder: &Path) -> bool {
        self.history.knows(folder)
            && !self.history.before(folder).is_some_and(|before| before.node.is_folder())
    }

    fn is_git_folder(&mut self, folder: &'a Path) -> bool {
        if let Some(&known) = self.known.get(folder) {
            return known;
        }
        // What the run put in a folder of the user's does not make that a repository.
        let is_new = self.is_new(folder);
        let holds = |name| match folder.join(name) {
            path if is_new => self.history.after(&path).is_some(),
            path if self.history.knows(&path) => self.history.before(&path).is_some(),
            path => matches!(tree::node(&path), Ok(Some(_))),
        };
        let answer = folder.ends_with(".git") || ["HEAD", "objects", "refs"].into_iter().all(holds);
        self.known.insert(folder, answer);
        answer
    }
}

/// The index that goes with `path`, if that says or logs which commit is checked out.
pub fn index_for(path: &Path) -> Option<PathBuf> {
    let folder = path.parent()?;
    let checkout = if path.ends_with("reftable/tables.list") || path.ends_with("logs/HEAD") {
        folder.parent()
    } else {
        path.ends_with("HEAD").then_some(folder)
    };
    Some(checkout?.join("index"))
}

/// The folders that hold a `HEAD` and an index: the repository's own, and those of its worktrees
/// and of the submodules among `changed`.
pub fn checkouts<'a>(
    repository: &Path,
    changed: impl Iterator<Item = &'a Path>,
) -> BTreeSet<PathBuf> {
    let has_head = |folder: &&Path| matches!(tree::node(&folder.join("HEAD")), Ok(Some(_)));
    let above =
        changed.flat_map(|path| path.ancestors().take_while(|up| up.starts_with(repository)));
    let folders: BTreeSet<_> = above.collect();
    let mut checkouts = BTreeSet::new();
    for folder in folders.into_iter().filter(has_head) {
        let worktrees = folder.join("worktrees");
        let names = Folder::find(&worktrees).ok().flatten().and_then(|found| found.names().ok());
        checkouts.extend(names.into_iter().flatten().map(|name| worktrees.join(name)));
        checkouts.insert(folder.to_owned());
    }
    checkouts
}

/// Whether restoring gives this checkout a `HEAD`, branch and index that it once had together.
/// It does not if the host changed one of them after another had been put on record.
pub fn fits_together(store: &Store, checkout: &Path, is_restored: impl Fn(&Path) -> bool) -> bool {
    let history = &store.history;
    let files = position_files(store, checkout);
    let seen = |file: &PathBuf| {
        let recorded = file.ancestors().find_map(|up| history.seen.get(up.as_os_str()));
        recorded.copied().unwrap_or(Time::from(store.header.id.time()))
    };
    let Some(first) = files.iter().filter(|file| is_restored(file)).map(seen).min() else {
        return true;
    };
    files.iter().all(|file| {
        let now = tree::node(file).ok().flatten();
        let old = history.before(file);
        let goal = if is_restored(file) { old.map(|old| &old.node) } else { now.as_ref() };
        let is_refreshed = || {
            let kept = old.and_then(|old| history.kept.get(&old.id)).filter(|_| !is_restored(file));
            let stages_the_same = |kept: &Content| {
                index::stages_the_same(store.contents.read(*kept), tree::file(file))
            };
            old.is_some_and(|old| old.node.modified <= first) && kept.is_some_and(stages_the_same)
        };
        // A time that the host did not change may lie in the future, by a wrong clock.
        goal.is_none_or(|goal| goal.modified.min(goal.touched) <= first) || is_refreshed()
    })
}

/// The files that say what is checked out and staged, now and once `HEAD` is back.
fn position_files(store: &Store, checkout: &Path) -> Vec<PathBuf> {
    let head = checkout.join("HEAD");
    let kept = store.history.before(&head).and_then(|old| store.history.kept.get(&old.id));
    let heads = [
        tree::file(&head).ok().map(|file| file.take(u64::MAX)),
        kept.and_then(|kept| store.contents.read(*kept).ok()),
    ];
    let texts = heads.into_iter().flatten().filter_map(|file| read_all(file.take(4096)).ok());
    let branch =
        |text: Vec<u8>| Some(text.strip_prefix(b"ref:")?.trim().to_path().ok()?.to_owned());
    let mut names: Vec<PathBuf> = texts.filter_map(branch).collect();
    names.extend(["packed-refs", "reftable/tables.list"].map(PathBuf::from));
    let common = checkout.parent().filter(|up| up.ends_with("worktrees")).and_then(Path::parent);
    let folders = [Some(checkout), common].into_iter().flatten();
    let shared = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    shared.chain([head, checkout.join("index")]).collect()
}
