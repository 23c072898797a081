//! Notices the files that the host writes in the grants during a run, and picks out the candidates.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::baseline::{Baseline, LateRules};
use super::names::Scope;
use super::renew::SHORT_RUN;
use crate::base::entry::Kind;
use crate::base::paths::{PathSet, bytes, parent};
use crate::base::walk::list;
use crate::protect::Survey;
use crate::protect::survey::GIT_BULK;

/// The least pause between two sweeps in a short run, and in a long one.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LATER_PAUSE: Duration = Duration::from_millis(50);
/// A pause is this many times as long as the sweep before it, which bounds the share of a core.
const PAUSE_PER_SWEEP: u32 = 20;
/// Events that come in a burst are taken together.
const BATCH: Duration = Duration::from_micros(500);
/// The user's editors and dev servers need watches too.
const SHARE_OF_WATCHES: usize = 4;
/// File times come from a clock that lags by a tick, and some file systems keep whole seconds only.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const COARSEST_TIME: Duration = Duration::from_secs(2);

/// What the watcher asks of the keeper. Each returns `None` once the run is over.
pub trait Examiner {
    fn examine(&self, path: &Path) -> Option<()>;
    /// The candidates that are readable now.
    fn visible(&self) -> Option<Vec<PathBuf>>;
}

pub struct Watcher {
    baseline: Arc<Baseline>,
    rules: LateRules,
    inotify: Option<Inotify>,
    /// Folders, and files that lie in none of them.
    watched: HashMap<WatchDescriptor, PathBuf>,
    max_watches: usize,
    /// The folders that have no watch, and when they were last looked at.
    swept: PathSet,
    swept_at: SystemTime,
}

impl Watcher {
    pub fn new(survey: &Survey) -> Self {
        Self::against(Arc::clone(&survey.baseline))
    }

    pub(super) fn against(baseline: Arc<Baseline>) -> Self {
        let (watched, swept, swept_at) = (HashMap::new(), PathSet::default(), baseline.taken);
        let rules = LateRules::new(&baseline);
        Self { baseline, rules, inotify: None, watched, max_watches: 0, swept, swept_at }
    }

    /// Returns when the run is over. As in the renewer, a short run only sweeps.
    pub fn run(mut self, keeper: &impl Examiner) -> Option<Infallible> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        sleep(pause);
        self.swept.extend(&self.baseline.folders);
        while start.elapsed() + pause < SHORT_RUN {
            pause = self.sweep(keeper)?.max(FIRST_PAUSE);
            sleep(pause.min(SHORT_RUN.saturating_sub(start.elapsed())));
        }
        self.start_watching(keeper)?;
        let mut next_sweep = Instant::now();
        loop {
            let is_complete = self.inotify.is_some() && self.swept.iter().next().is_none();
            if !is_complete && Instant::now() >= next_sweep {
                next_sweep = Instant::now() + self.sweep(keeper)?.max(LATER_PAUSE);
            }
            for event in self.wait((!is_complete).then_some(LATER_PAUSE)) {
                self.handle(event, keeper)?;
            }
            sleep(BATCH);
        }
    }

    fn start_watching(&mut self, keeper: &impl Examiner) -> Option<()> {
        self.inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        self.max_watches = limit.trim().parse().unwrap_or(8192) / SHARE_OF_WATCHES;
        // The workspace first, and shallow folders before deep ones, in case the watches run out.
        let mut folders: Vec<PathBuf> =
            std::mem::take(&mut self.swept).iter().map(Path::to_owned).collect();
        let names = &self.baseline.names;
        folders
            .sort_by_cached_key(|path| (!path.starts_with(&names.workspace), path.iter().count()));
        folders.iter().for_each(|folder| self.watch(folder));
        if let Some(inotify) = &self.inotify {
            for file in
                keeper.visible()?.into_iter().filter(|file| is_granted_alone(&self.baseline, file))
            {
                let watch = inotify.add_watch(&file, AddWatchFlags::IN_CLOSE_WRITE);
                self.watched.extend(watch.map(|watch| (watch, file)));
            }
        }
        // After the watches are set, so that nothing falls between a look and its watch.
        self.look_again(folders, keeper)
    }

    fn watch(&mut self, folder: &Path) {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        let inotify = self.inotify.as_ref().filter(|_| self.watched.len() < self.max_watches);
        match inotify.and_then(|inotify| inotify.add_watch(folder, events).ok()) {
            Some(watch) => _ = self.watched.insert(watch, folder.to_owned()),
            None => _ = self.swept.insert(folder),
        }
    }

    fn wait(&self, limit: Option<Duration>) -> Vec<InotifyEvent> {
        let Some(inotify) = &self.inotify else {
            sleep(LATER_PAUSE);
            return Vec::new();
        };
        let timeout = PollTimeout::from(limit.map(|limit| limit.as_millis() as u16));
        let _ = poll(&mut [PollFd::new(inotify.as_fd(), PollFlags::POLLIN)], timeout);
        // Each read gives a few dozen.
        std::iter::from_fn(|| inotify.read_events().ok()).take(256).flatten().collect()
    }

    fn handle(&mut self, event: InotifyEvent, keeper: &impl Examiner) -> Option<()> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            let baseline = Arc::clone(&self.baseline);
            return baseline.names.grants.iter().try_for_each(|grant| self.search(grant, keeper));
        }
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.watched.remove(&event.wd);
        }
        let Some(watched) = self.watched.get(&event.wd) else { return Some(()) };
        let path = event.name.map_or_else(|| watched.clone(), |name| watched.join(name));
        if event.mask.contains(AddWatchFlags::IN_ISDIR) {
            return self.search(&path, keeper);
        }
        let matters = self.rules.rule(&path).is_some() || is_index(&path);
        if matters { keeper.examine(&path) } else { Some(()) }
    }

    /// Returns how long to pause.
    fn sweep(&mut self, keeper: &impl Examiner) -> Option<Duration> {
        let start = Instant::now();
        self.look_again(self.swept.iter().map(Path::to_owned).collect(), keeper)?;
        Some(start.elapsed() * PAUSE_PER_SWEEP)
    }

    /// Searches those of `folders` that have changed since the last look, and examines every
    /// readable candidate.
    fn look_again(&mut self, folders: Vec<PathBuf>, keeper: &impl Examiner) -> Option<()> {
        let since = std::mem::replace(&mut self.swept_at, SystemTime::now());
        let mut searched = PathSet::default();
        for folder in folders {
            if searched.covering(&folder).is_some() {
                continue;
            }
            match fs::symlink_metadata(&folder).ok().filter(fs::Metadata::is_dir) {
                None => _ = self.swept.remove(&folder),
                Some(metadata) if changed_since(&metadata, since) => {
                    self.search(&folder, keeper)?;
                    searched.insert(&folder);
                }
                Some(_) => {}
            }
        }
        keeper.visible()?.iter().try_for_each(|path| keeper.examine(path))
    }

    /// Watches a folder and all in it, and examines their candidates.
    fn search(&mut self, top: &Path, keeper: &impl Examiner) -> Option<()> {
        let (baseline, mut listed) = (Arc::clone(&self.baseline), Vec::new());
        let mut waiting: Vec<(PathBuf, Scope)> =
            Vec::from_iter(baseline.names.scope_at(top).map(|scope| (top.to_owned(), scope)));
        while let Some((folder, mut scope)) = waiting.pop() {
            let is_bulk = scope.in_git && GIT_BULK.iter().any(|name| folder.ends_with(name));
            if scope.foreign || is_bulk || baseline.is_unwalked(&folder) {
                continue;
            }
            if !self.swept.contains(&folder) {
                self.watch(&folder);
            }
            if list(&folder, &mut listed).is_err() {
                continue;
            }
            scope = scope.holding(&listed);
            for item in &listed {
                if item.kind == Kind::Folder {
                    let inner = baseline.names.folder_scope(&folder, &item.name, scope);
                    waiting.push((folder.join(&item.name), inner));
                } else if scope.in_git
                    || baseline.names.file_rule(&folder, &item.name, scope).is_some()
                {
                    keeper.examine(&folder.join(&item.name))?;
                }
            }
        }
        Some(())
    }
}

/// Whether a file lies in no watched folder, as `~/.gitconfig` does.
fn is_granted_alone(baseline: &Baseline, file: &Path) -> bool {
    baseline.names.scope_at(parent(file)).is_none()
}

/// Whether a file is named as git's index is.
pub(super) fn is_index(path: &Path) -> bool {
    bytes(path).ends_with(b"/index")
}

pub(super) fn changed_since(metadata: &fs::Metadata, since: SystemTime) -> bool {
    let changed =
        UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    changed + if metadata.ctime_nsec() == 0 { COARSEST_TIME } else { CLOCK_TICK } >= since
}
