//! A mount falls off when the host saves the file by rename. The renewer puts it back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MntFlags, umount2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::mount::{MaskError, StandIn};
use super::request::{Request, UnmaskedView};
use crate::workspace::git::{config, credentials};
use crate::workspace::paths::{from_bytes, parent, read_open};
use crate::workspace::plumbing::open_entry;

/// How often all masks are checked when the host has no inotify watch to spare.
const SWEEP_MILLISECONDS: u8 = 20;

/// Closing an inotify descriptor holds up the end of a run by some 10 ms. So a few masks are first
/// checked every millisecond, and a short run never opens one.
const SHORT_RUN: Duration = Duration::from_millis(200);
const FEW_MASKS: usize = 32;

#[derive(Debug)]
pub struct Renewer {
    pub(super) stand_ins: BTreeMap<PathBuf, StandIn>,
    /// The device of the masks' tmpfs.
    pub(super) device: u64,
    pub(super) backstage: UnmaskedView,
}

#[derive(Default)]
struct Watches {
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    incomplete: bool,
}

impl Renewer {
    /// Returns only if a secret can no longer be hidden, and then the run must end.
    pub fn run(mut self) -> Result<Infallible, MaskError> {
        let start = Instant::now();
        while self.stand_ins.len() <= FEW_MASKS && start.elapsed() < SHORT_RUN {
            self.serve(&mut Watches::default(), Some(1))?;
        }
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let mut watches = Watches { incomplete: inotify.is_none(), inotify, ..Watches::default() };
        self.renew(Path::new("/"), &mut watches)?;
        loop {
            let sweep = watches.incomplete.then_some(SWEEP_MILLISECONDS);
            self.serve(&mut watches, sweep)?;
        }
    }

    /// Waits for an event or a request. With `sweep`, waits no longer, and checks every mask.
    fn serve(&mut self, watches: &mut Watches, sweep: Option<u8>) -> Result<(), MaskError> {
        let sources = [self.backstage.channel.as_fd()].into_iter();
        let sources = sources.chain(watches.inotify.as_ref().map(AsFd::as_fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, PollTimeout::from(sweep)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(MaskError::Watch(error.into())),
        }
        let asked = sources[0].any() == Some(true);
        for path in watches.changed() {
            self.renew(&path, watches)?;
        }
        if sweep.is_some() {
            self.cover_all()?;
        }
        if asked {
            let mut removed = None;
            self.backstage
                .answer(|request| self.act(request, &mut removed))
                .map_err(MaskError::Watch)?;
            removed.map(|path| self.stand_ins.remove(&path));
        }
        Ok(())
    }

    pub(super) fn cover_all(&self) -> Result<(), MaskError> {
        for (path, stand_in) in &self.stand_ins {
            if stand_in.cover(path, self.device)? {
                self.refresh(path, stand_in);
            }
        }
        Ok(())
    }

    fn refresh(&self, path: &Path, stand_in: &StandIn) {
        if let Some(shown) = &stand_in.writable {
            // On failure the earlier text stays, which hides no less.
            let _ = self.follow_real_config(path, shown);
        }
    }

    /// Sees to every mask at or in `changed`.
    fn renew(&self, changed: &Path, watches: &mut Watches) -> Result<(), MaskError> {
        let later = self.stand_ins.range(changed.to_owned()..);
        let affected: Vec<_> = later.take_while(|(path, _)| path.starts_with(changed)).collect();
        // Watch first, so that nothing falls between a look and its watch. The folders above count
        // too, since the host may replace any of them.
        let above = affected.iter().flat_map(|(path, _)| parent(path).ancestors());
        let folders: BTreeSet<&Path> = above.filter(|folder| folder.starts_with(changed)).collect();
        folders.into_iter().for_each(|folder| watches.add(folder));
        for (path, stand_in) in affected {
            stand_in.cover(path, self.device)?;
            self.refresh(path, stand_in);
        }
        Ok(())
    }

    fn follow_real_config(&self, path: &Path, shown: &File) -> io::Result<()> {
        let real = open_entry(&self.backstage.real(path)?, OFlag::O_RDONLY)?;
        let text = read_open(&real, config::MAX_BYTES)?;
        overwrite(shown, &credentials::redacted(&text).unwrap_or(text))
    }

    fn act(&self, request: Request, removed: &mut Option<PathBuf>) -> io::Result<()> {
        match request {
            Request::Rewrite { path, content } => {
                let path = from_bytes(&path);
                let shown =
                    self.stand_ins.get(path).and_then(|stand_in| stand_in.writable.as_ref());
                let shown = shown.ok_or(Errno::EPERM)?;
                overwrite(&open_entry(&self.backstage.real(path)?, OFlag::O_RDWR)?, &content)?;
                self.follow_real_config(path, shown)
            }
            Request::Remove { path } => {
                let path = from_bytes(&path);
                if fs::symlink_metadata(path)?.dev() != self.device {
                    return Err(Errno::EPERM.into());
                }
                // Lifted only in a namespace of one thread's own, the mask holds to the last.
                let remove = || {
                    unshare(CloneFlags::CLONE_NEWNS)?;
                    umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW)?;
                    fs::remove_file(path)
                };
                std::thread::scope(|scope| {
                    let thread = std::thread::Builder::new().spawn_scoped(scope, remove)?;
                    thread.join().unwrap_or_else(|_| Err(Errno::EIO.into()))
                })?;
                *removed = Some(path.to_owned());
                Ok(())
            }
        }
    }
}

/// In place, since a new file would not be the one that is mounted, or mounted on.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    // Blank lines cover the old end, so that a reader never meets half of an old line.
    let mut padded = content.to_vec();
    padded.resize(content.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)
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
