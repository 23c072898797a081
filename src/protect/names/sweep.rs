//! Seatbelt judges a path, and does not look into a folder that is moved. So the keeper on macOS
//! searches the write grants for what came in that way, and puts it in quarantine.
//!
//! A folder is *fixed* if neither it nor any folder above it can be moved by the command. A
//! protected name in a fixed folder can only be the host's work. Anywhere else there is no telling.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::checker::Checker;
use super::classify::{Class, Pointer, View};
use super::closing::Editor;
use super::notes::{Note, Notes};
use super::quarantine::{Content, Quarantine};
use super::repository::read_entry;
use super::{Outline, Places, dotenv, rebase, remotes};
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::{Copy, entry_at};
use crate::base::entry::Kind;
use crate::base::files::Files;
use crate::base::paths::{self, PathSet, fold, parent};
use crate::base::pattern::Pattern;
use crate::base::stamp::Stamp;
use crate::base::text::shell_word;
use crate::base::walk::list;
use crate::journal::tree::Folder;
use crate::protect::git::edit;
use crate::protect::secrets::Masks;
use crate::protect::survey::{Found, GIT_BULK};

/// Between sweeps of the top of each grant, where editors, shells and agents look first.
const TOP_PAUSE: Duration = Duration::from_millis(100);
/// Between whole sweeps: at least this, and so many times as long as the last one took.
const WHOLE_PAUSE: Duration = Duration::from_millis(500);
const REST_FACTOR: u32 = 19;

/// The rules and the state at launch. It is in the run's notes, so that a later command can finish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    run: String,
    state: OsString,
    workspace: OsString,
    grants: PathSet,
    named: PathSet,
    patterns: Vec<Pattern>,
    exact: PathSet,
    pinned: PathSet,
    git_dirs: PathSet,
    held: PathSet,
    takes_new_repositories: bool,
    /// What a sweep would have taken at launch, which is the user's.
    present: BTreeMap<OsString, [u8; 32]>,
    rebase_commands: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Top,
    Whole,
}

#[derive(Default)]
struct Seen {
    suspects: Vec<PathBuf>,
    /// Git configs that the command may have written, and that run nothing.
    configs: Vec<PathBuf>,
    rebases: Vec<PathBuf>,
    failures: Vec<(PathBuf, io::Error)>,
}

impl Sweep {
    /// Call this before the command starts.
    pub fn begin(files: &Files, outline: &Outline, notes: &Notes) -> io::Result<Self> {
        let places = &outline.found.places;
        let mut sweep = Self {
            run: notes.run().into(),
            state: (&files.state).into(),
            workspace: (&files.workspace).into(),
            grants: files.write.iter().collect(),
            named: files.named_write.iter().collect(),
            patterns: places.patterns.iter().cloned().collect(),
            exact: places.exact.clone(),
            pinned: places.pinned.clone(),
            git_dirs: places.git_dirs.clone(),
            held: outline.held.iter().collect(),
            takes_new_repositories: outline.takes_new_repositories,
            present: BTreeMap::new(),
            rebase_commands: Vec::new(),
        };
        let seen = sweep.search(&sweep.checker(), Reach::Whole);
        let paths = seen.suspects.into_iter().chain(seen.configs);
        sweep.present =
            paths.filter_map(|path| Some(((&path).into(), fingerprint(&path)?))).collect();
        sweep.rebase_commands =
            seen.rebases.iter().flat_map(|it| rebase::commands_in(it)).collect();
        notes.append(&Note::Sweep(Box::new(sweep.clone())))?;
        Ok(sweep)
    }

    /// Sweeps again and again, on a thread, until `work` returns.
    pub fn during<T>(&self, notes: &Notes, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let (working, done) = mpsc::channel::<()>();
        let repeat = move || {
            let (checker, mut whole_at) = (self.checker(), Instant::now() + WHOLE_PAUSE);
            let mut noted = BTreeSet::new();
            while done.recv_timeout(TOP_PAUSE) == Err(mpsc::RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let reach = if began < whole_at { Reach::Top } else { Reach::Whole };
                // What fails now is tried again, and reported at the end.
                let _ = note_remotes(&self.sweep(&checker, reach), notes, &mut noted);
                if reach == Reach::Whole {
                    whole_at = Instant::now() + WHOLE_PAUSE.max(began.elapsed() * REST_FACTOR);
                }
            }
        };
        std::thread::scope(|scope| {
            // Dropped before the scope waits, which ends the thread.
            let _working = working;
            std::thread::Builder::new().spawn_scoped(scope, repeat)?;
            work()
        })
    }

    /// Call once no process of the command is left.
    pub fn finish(&self, notes: &Notes) -> io::Result<()> {
        let mut seen = self.sweep(&self.checker(), Reach::Whole);
        note_remotes(&seen, notes, &mut BTreeSet::new())?;
        for config in seen.configs {
            seen.failures.extend(respell(&config).err().map(|error| (config, error)));
        }
        let (editor, users) = (&mut Editor::Survivor(&|_| {}), &self.rebase_commands);
        let rebases = seen.rebases.iter().flat_map(|it| rebase::disarm(it, users, editor));
        let failures = seen.failures.iter().map(|(path, error)| {
            let reason = format!(
                "it could not be checked or put in quarantine ({error}); look at it before you run \
                 git or open its folder"
            );
            Denial::new(Guarantee::Protected, "leave", path, reason)
        });
        notes.append(&Note::Disarmed(failures.chain(rebases).collect()))
    }

    /// What the user is told of the files that this run's sweeps took.
    pub(super) fn denials(&self) -> Vec<Denial> {
        let denial = |path: PathBuf| {
            let reason = format!(
                "it appeared during the run, and the host could run it unasked, so it is in \
                 quarantine; `ari-supervise release {}` shows it and puts it back",
                shell_word(&path)
            );
            Denial::new(Guarantee::Protected, "bring in", &path, reason)
        };
        self.quarantine().from_run(&self.run).into_iter().map(denial).collect()
    }

    fn quarantine(&self) -> Quarantine {
        Quarantine::of(self.state.as_ref())
    }

    /// It knows only the rules of the launch, so nothing that has come in since can change them.
    fn checker(&self) -> Checker {
        let owned = |set: &PathSet| set.iter().map(Path::to_owned).collect();
        let files = Files {
            workspace: (&self.workspace).into(),
            write: owned(&self.grants),
            named_write: owned(&self.named),
            ..Files::default()
        };
        let (exact, git_dirs) = (self.exact.clone(), self.git_dirs.clone());
        let patterns = self.patterns.iter().cloned().collect();
        let places = Places { patterns, exact, git_dirs, ..Places::default() };
        let found = Found { places, ..Found::default() };
        Checker::new(Arc::new(files), Arc::new(found), Masks::default(), None)
    }

    fn sweep(&self, checker: &Checker, reach: Reach) -> Seen {
        let (mut seen, quarantine) = (self.search(checker, reach), self.quarantine());
        for path in std::mem::take(&mut seen.suspects) {
            if !(is_alone(&path) && quarantine.was_released(&path))
                && let Err(error) = quarantine.take(&self.run, &path)
                && error.kind() != ErrorKind::NotFound
            {
                seen.failures.push((path, error));
            }
        }
        seen
    }

    fn search(&self, checker: &Checker, reach: Reach) -> Seen {
        let is_outermost = |grant: &&Path| self.grants.covering(parent(grant)).is_none();
        let roots = self.grants.iter().filter(is_outermost);
        let mut waiting = Vec::from_iter(roots.map(|root| (root.to_owned(), true, 0)));
        let mut seen = Seen::default();
        while let Some((folder, is_fixed, depth)) = waiting.pop() {
            let names = names_in(&folder).unwrap_or_else(|error| {
                // No program can name a path that long.
                use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
                if !matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) {
                    seen.failures.push((folder.clone(), error));
                }
                Vec::new()
            });
            for (name, kind) in names {
                let path = folder.join(&name);
                let class = checker.classify(&path, kind, View::default());
                seen.rebases.extend(rebase::is_state_folder(&name).then(|| path.clone()));
                let is_hosts = is_fixed && self.seatbelt_refuses(&path, class);
                if kind != Kind::Folder {
                    if !is_hosts {
                        self.judge(checker, (path, kind, class), is_fixed, &mut seen);
                    }
                    continue;
                }
                let is_bulk = folder.ends_with(".git") && GIT_BULK.iter().any(|it| name == *it);
                let stays = is_hosts || is_fixed && self.cannot_move(&path);
                let is_in_reach = reach == Reach::Whole
                    || match depth {
                        0 => !stays && (name == ".git" || checker.leads_to_protected(&path)),
                        1 => !class.is_open(),
                        _ => false,
                    };
                if is_in_reach && !is_bulk && path != self.state {
                    waiting.push((path, stays, depth + 1));
                }
            }
        }
        seen
    }

    /// Whether the profile keeps the command from making this name. It knows git's folders only by
    /// their name, or from the launch.
    fn seatbelt_refuses(&self, path: &Path, class: Class) -> bool {
        match class {
            Class::Free | Class::Flagged => false,
            Class::Named | Class::Pointer(Pointer::DotGit) => true,
            _ => {
                path.iter().any(|name| name == ".git")
                    || self.git_dirs.covering(&fold(path)).is_some()
            }
        }
    }

    fn cannot_move(&self, folder: &Path) -> bool {
        let is_gits = |it: &Path| it.ends_with(".git/modules") || it.ends_with(".git/worktrees");
        self.held.contains(folder)
            || self.pinned.contains(&fold(folder))
            || is_gits(folder)
            || is_gits(parent(folder))
    }

    /// For all but a folder.
    fn judge(
        &self,
        checker: &Checker,
        (path, kind, class): (PathBuf, Kind, Class),
        is_in_fixed_folder: bool,
        seen: &mut Seen,
    ) {
        let is_redirection = kind == Kind::Link && checker.leads_to_protected(&path);
        let is_brought = || {
            checker.is_users_dotenv(&path)
                || !self.takes_new_repositories && fold(&path).ends_with(".git/head")
        };
        if class.is_open() && !is_redirection && (is_in_fixed_folder || !is_brought())
            || class == Class::Staging && kind == Kind::File
            || self.present.get(path.as_os_str()).is_some_and(|it| fingerprint(&path) == Some(*it))
        {
            return;
        }
        let text = match Content::of(&path) {
            Ok(Content::File { text, .. }) => Some(text),
            _ => None,
        };
        match (class, text) {
            (Class::Config, Some(text)) if harmless_config(&text).is_ok() => {
                seen.configs.push(path)
            }
            // Some tools leave an empty one, to stop git from looking further up.
            (Class::Pointer(Pointer::DotGit), Some(text)) if text.is_empty() && is_alone(&path) => {
            }
            (Class::Free, Some(text))
                if dotenv::is_dotenv(&path) && !dotenv::steers(&text) && is_alone(&path) => {}
            _ => seen.suspects.push(path),
        }
    }
}

impl Checker {
    /// Whether a protected name can lie below this one, as in `.vscode`.
    pub(super) fn leads_to_protected(&self, path: &Path) -> bool {
        let folded = fold(path);
        let below = self.places.patterns.leading_through(&paths::names(&folded));
        !below.is_empty() && self.class_in(parent(path)) == Class::Named
    }
}

/// So that `--git` lends no login to a remote of a repository that the run made.
fn note_remotes(seen: &Seen, notes: &Notes, noted: &mut BTreeSet<String>) -> io::Result<()> {
    for config in &seen.configs {
        let Ok(Content::File { text, .. }) = Content::of(config) else { continue };
        for note in remotes::added(config, b"", &text) {
            if matches!(&note, Note::Remote(digest) if noted.insert(digest.clone())) {
                notes.append(&note)?;
            }
        }
    }
    Ok(())
}

/// A folder that the command has locked is opened for as long as that takes.
fn names_in(path: &Path) -> io::Result<Vec<(OsString, Kind)>> {
    let mut listed = Vec::new();
    match list(path, &mut listed) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        done => return done.map(|()| listed.into_iter().map(|it| (it.name, it.kind)).collect()),
    }
    let folder = Folder::find(path)?.ok_or(ErrorKind::NotFound)?;
    let kind = |name: &OsStr| {
        folder.glance(name).map(|node| match node {
            Some(node) if node.is_folder() => Kind::Folder,
            Some(node) if node.target.is_some() => Kind::Link,
            _ => Kind::File,
        })
    };
    folder.names()?.into_iter().map(|name| kind(&name).map(|kind| (name, kind))).collect()
}

/// By content where there is some, since git on the host writes a submodule's `.git` file anew.
fn fingerprint(path: &Path) -> Option<[u8; 32]> {
    let found = path.symlink_metadata().ok()?;
    let content = match Content::of(path) {
        Ok(Content::File { text, .. }) => text,
        Ok(Content::Link(target)) => paths::bytes(&target).into(),
        Err(_) => format!("{:?}", Stamp::of_status(&found)).into(),
    };
    let digest = Sha256::new_with_prefix(format!("{} {} ", found.mode(), found.nlink()));
    Some(digest.chain_update(content).finalize().into())
}

/// A later run could write a file through its other name.
fn is_alone(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.nlink() == 1)
}

fn harmless_config(text: &[u8]) -> Result<Vec<u8>, edit::Rejected> {
    edit::apply(b"", text, false, |_, _| false)
}

/// Leaves no text that git and we could read differently, and no other name for the file.
fn respell(config: &Path) -> io::Result<()> {
    let entry = entry_at(config)?;
    let copy = read_entry(&entry)?;
    let content = harmless_config(&copy.content).map_err(io::Error::other)?;
    if content == copy.content && is_alone(config) {
        return Ok(());
    }
    Copy { content, ..copy }.install(&entry)
}
