//! Secrets that appear during a run. What the host writes is judged as at launch, and what the run
//! writes stays its own.

mod added;
mod staged;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::FileStat;

use super::baseline::{Baseline, LateRules};
use super::exposed::Exposed;
use super::masks::{Mask, Masks, Shown, Source};
use super::names::Rule;
use super::own;
use super::serve::StandIns;
use super::stand_in::{Evidence, ignore_line, is_shared_dotenv};
use super::watch::is_index;
use crate::base::denial::{Denial, Guarantee};
use crate::base::descriptors::{entry_at, open_entry};
use crate::base::entry::{Change, Kind};
use crate::base::paths::{is_within, parent, read_regular};
use crate::base::stamp::Stamp;
use crate::base::walk::list;
use crate::protect::Survey;
use crate::protect::git::layout::Repository;
use crate::protect::git::{config, credentials, history};
use crate::protect::names::Protection;
use crate::sys::lease::has_writer;

/// Device and inode.
type FileId = (u64, u64);

pub struct LiveSecrets {
    baseline: Arc<Baseline>,
    rules: LateRules,
    masks: Masks,
    /// Where the keeper opens every file, in place of mounts.
    pub stand_ins: Option<StandIns>,
    /// The candidates that are readable, to look at again.
    visible: BTreeSet<PathBuf>,
    /// Versions that hold nothing to hide, each under the name that it was checked by.
    harmless: HashSet<(Stamp, OsString)>,
    /// What this run left in each file that it wrote.
    written: HashMap<FileId, Stamp>,
    /// Each state in which it closed the file at a path, by [`own::version`].
    versions: HashMap<PathBuf, HashSet<Stamp>>,
    /// The run's files that are still open for writing, and so have no stamp yet.
    writing: Vec<(FileId, File, PathBuf)>,
    /// The run's files on a file system that does not tell when they are closed.
    unstamped: HashSet<FileId>,
    /// Candidates that the command opened while they were harmless.
    opened: HashSet<FileId>,
    staged: staged::Staged,
    exposed: Exposed,
    /// Lines for the closing summary that are yet to be sent.
    pub notices: Vec<String>,
}

impl LiveSecrets {
    pub fn new(survey: &Survey, has_mounts: bool) -> Self {
        let (baseline, masks) = (Arc::clone(&survey.baseline), &survey.masks);
        let harmless = baseline.visible.iter().map(|(path, stamp)| (*stamp, name_of(path)));
        let visible = baseline.visible.iter().map(|(path, _)| path).chain(&baseline.git_configs);
        Self {
            masks: masks.clone(),
            stand_ins: (!has_mounts).then(|| masks.stand_ins()),
            visible: visible.cloned().collect(),
            harmless: harmless.collect(),
            written: HashMap::new(),
            versions: HashMap::new(),
            writing: Vec::new(),
            unstamped: HashSet::new(),
            opened: HashSet::new(),
            staged: Default::default(),
            exposed: Exposed::default(),
            notices: Vec::new(),
            rules: LateRules::new(&baseline),
            baseline,
        }
    }

    /// The candidates in which the host may have put a secret without making a new file.
    pub fn visible(&self) -> Vec<PathBuf> {
        self.visible.iter().cloned().collect()
    }

    fn is_own(&self, stamp: &Stamp) -> bool {
        self.written.get(&stamp.file) == Some(stamp)
            || self.baseline.own.contains(stamp)
            || self.unstamped.contains(&stamp.file)
            || self.writing.iter().any(|(file, ..)| *file == stamp.file)
    }

    /// Whether the host has restored what a run once left at `path`.
    fn is_put_back(&self, path: &Path, found: &Metadata) -> bool {
        own::version(path, found).is_some_and(|version| {
            self.baseline.remembered.contains(&version)
                || self.versions.get(path).is_some_and(|all| all.contains(&version))
        })
    }

    /// Hides the file at `path` if it is a secret of the host's. An error means that it is one, and
    /// still readable.
    pub fn examine(&mut self, path: &Path, protection: &mut Protection) -> io::Result<()> {
        if is_index(path) {
            self.follow_index(path, protection)?;
        }
        let Some(rule) = self.rules.rule(path) else { return Ok(()) };
        // Through a link in its folder's place, a path could lead into a hidden folder.
        let Some(metadata) = entry_at(path).ok().and_then(|_| fs::symlink_metadata(path).ok())
        else {
            self.visible.remove(path);
            return Ok(());
        };
        if !metadata.is_symlink() {
            return self.examine_file(path, &metadata, rule, protection);
        }
        let trail = self
            .baseline
            .names
            .follow(path)
            .filter(|_| !self.is_own(&Stamp::of_content(&metadata)));
        let target =
            trail.and_then(|trail| Some((fs::symlink_metadata(&trail.end).ok()?, trail.end)));
        target
            .map_or(Ok(()), |(metadata, end)| self.examine_file(&end, &metadata, rule, protection))
    }

    fn examine_file(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        rule: Rule,
        protection: &mut Protection,
    ) -> io::Result<()> {
        if !metadata.is_file() || protection.hides(path) {
            return Ok(());
        }
        let version = (Stamp::of_content(metadata), name_of(path));
        let can_be_harmless = rule != Rule::Hide || is_shared_dotenv(path);
        let is_known =
            self.is_own(&version.0) || can_be_harmless && self.harmless.contains(&version);
        let Some(mask) = (!is_known).then(|| self.mask_for(path, rule)).flatten() else {
            self.visible.insert(path.to_owned());
            self.harmless.extend((!is_known).then_some(version));
            return Ok(());
        };
        if self.is_put_back(path, metadata) {
            self.visible.insert(path.to_owned());
            self.written.insert(version.0.file, version.0);
            return Ok(());
        }
        let is_untracked = mask.source == Source::Nowhere;
        self.hide(path, mask, protection)?;
        if self.stand_ins.is_none() || self.opened.contains(&version.0.file) {
            self.notices.extend(self.exposed.notice(path));
        }
        if is_untracked { self.exclude(&[path], protection) } else { Ok(()) }
    }

    fn mask_for(&self, path: &Path, rule: Rule) -> Option<Mask> {
        if rule != Rule::Hide && self.baseline.is_git_config(path) {
            let content = credentials::redacted(&read_regular(path, config::MAX_BYTES).ok()?)?;
            let shown = Shown::File { content, executable: false };
            return Some(Mask { shown, source: Source::Redaction, reported: false });
        }
        let evidence = Evidence::gather(path, rule)?;
        let staged = self
            .repository_of(path)
            .and_then(|(repository, file)| history::staged(&repository, &[file]).pop()?);
        evidence.mask(path, staged)
    }

    /// With the file's path from the top of its work tree.
    fn repository_of<'a>(&self, path: &'a Path) -> Option<(Repository, &'a Path)> {
        let (top, repository) =
            parent(path).ancestors().find_map(|top| Some((top, Repository::at_top(top)?)))?;
        let is_readable = is_within(&repository.common, &self.baseline.names.grants);
        is_readable.then_some((repository, path.strip_prefix(top).ok()?))
    }

    fn hide(&mut self, path: &Path, mask: Mask, protection: &mut Protection) -> io::Result<()> {
        self.visible.remove(path);
        self.masks.put(path.to_owned(), mask.clone());
        protection.hide(path, &mask);
        if let Some(stand_ins) = &mut self.stand_ins {
            stand_ins.add(path, mask);
            return Ok(());
        }
        let grant = self.baseline.write.iter().find(|grant| parent(path).starts_with(grant));
        let view = self.masks.unmasked_view.get().ok_or(nix::Error::ESRCH)?;
        view.hide(path, mask, grant.map(PathBuf::as_path))
    }

    /// So that `git add -A` does not add the stand-in, after which the host's git would take the
    /// secret for an edit. The command's variables are set by now, so the line goes into its view
    /// of the repository's own list.
    fn exclude(&mut self, paths: &[&Path], protection: &mut Protection) -> io::Result<()> {
        let mut lists = BTreeMap::<PathBuf, Vec<u8>>::new();
        for (repository, file) in paths.iter().filter_map(|path| self.repository_of(path)) {
            lists
                .entry(repository.common.join("info/exclude"))
                .or_default()
                .extend(ignore_line(file));
        }
        for (list, added) in lists {
            let lines = match self.masks.all.get(&list) {
                Some(Mask { shown: Shown::File { content, .. }, .. }) => Some(content.clone()),
                _ if protection.hides(&list) || entry_at(&list).is_err() => None,
                _ => read_regular(&list, config::MAX_BYTES)
                    .ok()
                    .map(|text| [&text[..], b"\n"].concat()),
            };
            let Some(lines) = lines else { continue };
            let shown = Shown::File { content: [lines, added].concat(), executable: false };
            self.hide(&list, Mask { shown, source: Source::Given, reported: false }, protection)?;
        }
        Ok(())
    }

    /// Whether the command, as root, is opening a private file of the system's that no launch has seen.
    pub fn is_roots_alone(&self, path: &Path, stat: &FileStat) -> bool {
        let Baseline { unsearched, names, .. } = &*self.baseline;
        unsearched.is_newly_roots_alone(path, stat) && !is_within(path, &names.grants)
    }

    /// The command gets the real file. It can read what the host adds to it for as long as it is open.
    pub fn note_open(&mut self, path: &Path, file: FileId) {
        if self.visible.contains(path) {
            self.opened.insert(file);
        }
    }

    /// The run has made this change.
    pub fn note_change(&mut self, change: &Change, protection: &Protection) {
        match *change {
            Change::Open { entry, .. } | Change::Symlink { entry, .. } => {
                self.claim(entry.path(), protection)
            }
            Change::Metadata { entry } | Change::Make { entry, kind: Kind::File } => {
                self.claim(entry.path(), protection)
            }
            Change::Link { to, .. } => self.claim(to.path(), protection),
            Change::Rename { from, to, exchange } => {
                self.claim_index(to.path(), protection);
                for (old, new) in
                    [(from, to), (to, from)].into_iter().take(1 + usize::from(exchange))
                {
                    match old.kind() {
                        Some(Kind::Folder) => self.claim_moved(old.path(), new.path(), protection),
                        // An edit of a file that a profile shows does not make it the run's.
                        _ if self.baseline.names.is_exempt(new.path()) => self.disown(new.path()),
                        _ => self.claim(new.path(), protection),
                    }
                }
            }
            Change::Make { .. } | Change::Remove { .. } => {}
        }
        self.settle();
    }

    /// The file at `path` is as the run wrote it.
    pub fn claim(&mut self, path: &Path, protection: &Protection) {
        // The run edits a config without seeing all of it.
        if self.rules.rule(path).is_none()
            || self.baseline.is_git_config(path)
            || protection.hides(path)
        {
            return;
        }
        let Ok(metadata) = fs::symlink_metadata(path) else { return };
        let stamp = Stamp::of_content(&metadata);
        if metadata.is_symlink() {
            self.written.insert(stamp.file, stamp);
        } else if metadata.is_file() && !self.writing.iter().any(|(file, ..)| *file == stamp.file) {
            self.visible.insert(path.to_owned());
            match entry_at(path)
                .map_err(io::Error::from)
                .and_then(|entry| open_entry(&entry, OFlag::O_RDONLY))
            {
                Ok(file) => self.writing.push((stamp.file, file, path.to_owned())),
                Err(_) => _ = self.unstamped.insert(stamp.file),
            }
        }
    }

    /// Whether this is a candidate, and the run has written any.
    pub fn may_be_own(&self, path: &Path) -> bool {
        !(self.written.is_empty() && self.writing.is_empty()) && self.visible.contains(path)
    }

    /// The host has written the file too, and the command may have it open.
    pub fn note_shared(&mut self, path: &Path) {
        self.opened.extend(Stamp::of_content_at(path).map(|stamp| stamp.file));
        self.disown(path);
    }

    fn disown(&mut self, path: &Path) {
        self.versions.remove(path);
        if let Some(Stamp { file, .. }) = Stamp::of_content_at(path) {
            self.written.remove(&file);
            self.writing.retain(|(other, ..)| *other != file);
        }
    }

    /// A file that only its folder's new name makes a candidate was the run's to read before.
    fn claim_moved(&mut self, old: &Path, new: &Path, protection: &Protection) {
        let (baseline, mut listed) = (Arc::clone(&self.baseline), Vec::new());
        let scope = baseline.names.scope_at(new).unwrap_or_default();
        if scope.foreign || list(new, &mut listed).is_err() {
            return;
        }
        let is_deeper_too = baseline.names.scope_at(old) != Some(scope);
        for item in listed {
            let (old, new) = (old.join(&item.name), new.join(&item.name));
            if item.kind == Kind::Folder && is_deeper_too {
                self.claim_moved(&old, &new, protection);
            } else if item.kind == Kind::File && self.rules.rule(&old).is_none() {
                self.claim(&new, protection);
                self.settle();
            }
        }
    }

    /// Stamps the files that the run has closed. Any later change to one is the host's.
    pub fn settle(&mut self) {
        self.writing.retain(|(id, file, path)| {
            match has_writer(file.as_fd()).zip(file.metadata().ok()) {
                Some((true, _)) => return true,
                Some((false, metadata)) => {
                    self.written.insert(*id, Stamp::of_content(&metadata));
                    let versions = self.versions.entry(path.clone()).or_default();
                    versions.extend(own::version(path, &metadata));
                }
                None => _ = self.unstamped.insert(*id),
            }
            false
        });
    }

    /// The hidden files whose mounted stand-ins the command has read.
    pub fn reads(&self) -> Vec<Denial> {
        let Some(view) = self.masks.unmasked_view.get() else { return Vec::new() };
        let reported = self.masks.all.iter().filter(|(_, mask)| mask.reported);
        let reported = reported.map(|(path, _)| path).take(super::mount::MAX_REPORTED);
        reported.filter(|path| view.was_read(path)).map(|path| read_denial(path)).collect()
    }

    /// The denial for a read of this hidden file, if it is one to list.
    pub fn denial_for(&self, path: &Path) -> Option<Denial> {
        self.masks.all.get(path).filter(|mask| mask.reported).map(|_| read_denial(path))
    }

    /// The candidates that are as the run left them.
    pub fn own_paths(&mut self) -> Vec<PathBuf> {
        self.settle();
        let is_written = |stamp: Stamp| self.written.get(&stamp.file) == Some(&stamp);
        self.visible
            .iter()
            .filter(|path| Stamp::of_content_at(path).is_some_and(is_written))
            .cloned()
            .collect()
    }

    /// What later runs may take for their own: all that this one wrote, and what is at `own` now.
    /// Earlier runs' files that are still there come last, since the record drops the oldest.
    pub fn stamps(&self, own: &[PathBuf]) -> Vec<Stamp> {
        let now = own.iter().filter_map(|path| Stamp::of_content_at(path));
        let new: HashSet<_> = self.written.values().copied().chain(now).collect();
        let earlier = self.baseline.own.iter().filter(|_| !new.is_empty());
        let last = own.iter().filter_map(|path| own::version(path, &path.symlink_metadata().ok()?));
        let versions: HashSet<_> = self.versions.values().flatten().copied().chain(last).collect();
        Vec::from_iter(versions.iter().chain(&new).chain(earlier).copied())
    }
}

fn name_of(path: &Path) -> OsString {
    path.file_name().unwrap_or_default().to_owned()
}

fn read_denial(path: &Path) -> Denial {
    let reason = "it is a secret file, so the command got a stand-in without its secrets";
    Denial::new(Guarantee::Secrets, "read", path, reason).allowed_by("--read", path)
}
