//! A mount falls off when the host saves the file by rename. The renewer puts it back, and
//! mounts those that the keeper asks for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MntFlags, umount2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::exposed::Exposed;
use super::masks::Mask;
use super::mount::{MaskError, StandIn, Store};
use super::request::{Request, UnmaskedView};
use crate::base::descriptors::open_entry;
use crate::base::paths::{from_bytes, overwrite, parent, read_open};
use crate::protect::git::{config, credentials};

/// How often all masks are checked when the host has no inotify watch to spare.
const SWEEP_MILLISECONDS: u8 = 20;

/// Closing an inotify descriptor holds up the end of a run by some 10 ms. So a few masks are first
/// checked every millisecond, and a short run never opens one.
pub(super) const SHORT_RUN: Duration = Duration::from_millis(200);
const FEW_MASKS: usize = 32;

#[derive(Debug)]
pub struct Renewer {
    pub(super) stand_ins: BTreeMap<PathBuf, StandIn>,
    pub(super) store: Store,
    pub(super) view: UnmaskedView,
    /// The host's folders that private ones cover.
    pub(super) covered: Vec<(PathBuf, OwnedFd)>,
    /// The mount namespaces in which the views of added grants lie.
    pub(super) namespaces: Vec<File>,
}

#[derive(Default)]
struct Watches {
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    incomplete: bool,
}

impl Renewer {
    /// Returns only if a secret can no longer be hidden, and then the run must end. `tell` gets
    /// the lines for the closing summary.
    pub fn run(mut self, tell: impl Fn(String)) -> Result<Infallible, MaskError> {
        let (start, mut exposed) = (Instant::now(), Exposed::default());
        let mut report = |renewed: Vec<PathBuf>| {
            renewed.iter().filter_map(|path| exposed.notice(path)).for_each(&tell)
        };
        while self.stand_ins.is_empty()
            || self.stand_ins.len() <= FEW_MASKS && start.elapsed() < SHORT_RUN
        {
            let sweep = (!self.stand_ins.is_empty()).then_some(1);
            report(self.serve(&mut Watches::default(), sweep)?);
        }
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let mut watches = Watches { incomplete: inotify.is_none(), inotify, ..Watches::default() };
        report(self.renew(Path::new("/"), &mut watches)?);
        loop {
            let sweep = watches.incomplete.then_some(SWEEP_MILLISECONDS);
            report(self.serve(&mut watches, sweep)?);
        }
    }

    /// Waits for an event or a request. With `sweep`, waits no longer, and checks every mask.
    /// Returns the paths whose masks had fallen off.
    fn serve(
        &mut self,
        watches: &mut Watches,
        sweep: Option<u8>,
    ) -> Result<Vec<PathBuf>, MaskError> {
        let sources = [self.view.channel.as_fd()].into_iter();
        let sources = sources.chain(watches.inotify.as_ref().map(AsFd::as_fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, PollTimeout::from(sweep)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(MaskError::Watch(error.into())),
        }
        let (asked, mut renewed) = (sources[0].any() == Some(true), Vec::new());
        for path in watches.changed() {
            renewed.extend(self.renew(&path, watches)?);
        }
        if sweep.is_some() {
            renewed.extend(self.cover_all()?);
        }
        if asked {
            let outcome = match self.view.next_request().map_err(MaskError::Watch)? {
                Request::Rewrite { path, content } => {
                    self.rewrite(from_bytes(&path), &content).map(|()| None)
                }
                Request::Remove { path } => self.remove(from_bytes(&path)).map(|()| None),
                Request::Show { path, masks } => {
                    let shown = self.show(from_bytes(&path), masks);
                    renewed.extend(self.renew(from_bytes(&path), watches)?);
                    shown.map(|()| None)
                }
                Request::Open { mount, grant } => {
                    self.open(from_bytes(&mount), from_bytes(&grant)).map(Some)
                }
                Request::Hide { path, mask, grant } => Ok(self.hide(
                    from_bytes(&path),
                    &mask,
                    grant.as_deref().map(from_bytes),
                    watches,
                )?),
            };
            self.view.answer(outcome).map_err(MaskError::Watch)?;
        }
        Ok(renewed)
    }

    pub(super) fn cover_all(&self) -> Result<Vec<PathBuf>, MaskError> {
        let mut covered = Vec::new();
        for (path, stand_in) in &self.stand_ins {
            if stand_in.cover(path, Some(self.view.device))? {
                self.refresh(path, stand_in);
                covered.push(path.clone());
            }
        }
        Ok(covered)
    }

    /// Returns a view of `grant` for the keeper.
    fn hide(
        &mut self,
        path: &Path,
        mask: &Mask,
        grant: Option<&Path>,
        watches: &mut Watches,
    ) -> Result<Option<OwnedFd>, MaskError> {
        let share = |grant: &Path| {
            let view = self.store.detached_view(grant)?;
            self.view.views().push((grant.to_owned(), view.try_clone()?));
            Ok(view)
        };
        let view = grant.map(share).transpose().map_err(MaskError::Prepare)?;
        let stand_in = self.store.stand_in(mask).map_err(MaskError::Prepare)?;
        parent(path).ancestors().for_each(|folder| watches.add(folder));
        stand_in.cover(path, None)?;
        self.stand_ins.insert(path.to_owned(), stand_in);
        Ok(view)
    }

    fn refresh(&self, path: &Path, stand_in: &StandIn) {
        if let Some(shown) = &stand_in.writable {
            // On failure the earlier text stays, which hides no less.
            let _ = self.follow_real_config(path, shown);
        }
    }

    /// Sees to every mask at or in `changed`.
    fn renew(&self, changed: &Path, watches: &mut Watches) -> Result<Vec<PathBuf>, MaskError> {
        let later = self.stand_ins.range(changed.to_owned()..);
        let affected: Vec<_> = later.take_while(|(path, _)| path.starts_with(changed)).collect();
        // Watch first, so that nothing falls between a look and its watch. The folders above count
        // too, since the host may replace any of them.
        let above = affected.iter().flat_map(|(path, _)| parent(path).ancestors());
        let folders: BTreeSet<&Path> = above.filter(|folder| folder.starts_with(changed)).collect();
        folders.into_iter().for_each(|folder| watches.add(folder));
        let mut covered = Vec::new();
        for (path, stand_in) in affected {
            covered.extend(stand_in.cover(path, Some(self.view.device))?.then(|| path.clone()));
            self.refresh(path, stand_in);
        }
        Ok(covered)
    }

    fn follow_real_config(&self, path: &Path, shown: &File) -> io::Result<()> {
        let real = open_entry(&self.view.real(path)?, OFlag::O_RDONLY)?;
        let text = read_open(&real, config::MAX_BYTES)?;
        overwrite(shown, &credentials::redacted(&text).unwrap_or(text))
    }

    fn rewrite(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let shown = self.stand_ins.get(path).and_then(|stand_in| stand_in.writable.as_ref());
        let shown = shown.ok_or(Errno::EPERM)?;
        overwrite(&open_entry(&self.view.real(path)?, OFlag::O_RDWR)?, content)?;
        self.follow_real_config(path, shown)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.dev() != self.view.device {
            return Err(Errno::EPERM.into());
        }
        // Lifted only in a namespace of one thread's own, the mask holds to the last.
        let device = self.view.device;
        in_own_namespace(|| unmask(path, device).and_then(|()| fs::remove_file(path)))?;
        self.stand_ins.remove(path);
        Ok(())
    }
}

/// One mask may lie on another.
pub(super) fn unmask(path: &Path, masks_device: u64) -> io::Result<()> {
    while fs::symlink_metadata(path).is_ok_and(|found| found.dev() == masks_device) {
        umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW)?;
    }
    Ok(())
}

/// Does `work` on a thread that has a copy of the mounts, which the command never sees.
pub(super) fn in_own_namespace<T: Send>(
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let apart = || unshare(CloneFlags::CLONE_NEWNS).map_err(io::Error::from).and_then(|()| work());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, apart)?;
        thread.join().unwrap_or_else(|_| Err(Errno::EIO.into()))
    })
}

impl Watches {
    fn add(&mut self, folder: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let events =
            AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CLOSE_WRITE;
        match inotify.add_watch(folder, events | AddWatchFlags::IN_ONLYDIR) {
            Ok(watch) => _ = self.folders.insert(watch, folder.to_owned()),
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            Err(_) => self.incomplete = true,
        }
    }

    fn changed(&mut self) -> BTreeSet<PathBuf> {
        let events = self.inotify.as_ref().and_then(|inotify| inotify.read_events().ok());
        let paths = events.into_iter().flatten().filter_map(|event| {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                return Some("/".into());
            }
            Some(self.folders.get(&event.wd)?.join(event.name?))
        });
        paths.collect()
    }
}
