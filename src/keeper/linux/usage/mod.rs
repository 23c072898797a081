//! How much the whole tree uses, read from /proc.

mod system_v;
mod tmpfs;

use std::collections::HashSet;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use nix::sys::signal::{Signal, raise};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::Pid;

use super::caller::{Status, number_in, read_text};
use super::tracer::Tracer;
use super::tree::{Tree, ids_in};
use crate::keeper::channel::{Verdict, Widening};
use crate::keeper::watch::{Members, Usage};
use crate::sys::tracing::{Waited, poll_children_and_tracees};

const STOPS_AT_ONCE: usize = 256;

pub struct Watched<'a> {
    pub tree: Tree,
    pub tracer: Tracer,
    /// The tmpfs behind the private folders.
    pub private: Option<BorrowedFd<'a>>,
    /// Without namespaces, the folder that holds them.
    pub root: Option<&'a Path>,
    pub handlers: &'a super::handlers::Shared,
    pub turns: super::turns::Turns,
}

impl Members for Watched<'_> {
    /// A call in progress does the same, and must not hold up the deadline.
    fn tick(&self) {
        if let Ok(mut handlers) = self.handlers.try_lock() {
            handlers.iter_mut().for_each(|handlers| handlers.changes().tick());
        }
    }

    fn widen(&self, widening: Widening, needed: Option<OwnedFd>) -> std::io::Result<()> {
        let mut handlers = self.handlers.lock().map_err(|_| nix::Error::EIO)?;
        handlers.as_mut().ok_or(nix::Error::ESRCH)?.widen(widening, needed, self.handlers)
    }

    fn hear(&self, call: u64, verdict: Verdict) {
        if let Ok(mut handlers) = self.handlers.lock() {
            handlers.iter_mut().for_each(|handlers| handlers.hear(call, verdict));
        }
    }

    fn start_turn(&self, turn: crate::keeper::channel::NewTurn, asker: std::os::fd::OwnedFd) {
        self.turns.start(turn, asker);
    }

    fn was_paused(&self) -> bool {
        self.turns.has_paused.swap(false, std::sync::atomic::Ordering::SeqCst)
    }

    fn are_gone(&self) -> bool {
        self.tree.members().is_empty()
    }

    /// Every orphan becomes the keeper's child.
    fn remain(&self, has_children: bool) -> bool {
        has_children
    }

    fn poll(&self) -> nix::Result<Option<(Pid, ExitStatus)>> {
        // Tracees that keep stopping must not keep the watch from the deadline.
        for _ in 0..STOPS_AT_ONCE {
            match poll_children_and_tracees()? {
                None => return Ok(None),
                Some(Waited::Child(child, status)) => return Ok(Some((child, status))),
                Some(Waited::Tracee(stop)) if self.tracer.stopped(stop) => {
                    return Ok(Some((
                        stop.thread,
                        ExitStatus::from_raw(libc::W_STOPCODE(stop.signal)),
                    )));
                }
                Some(Waited::Tracee(_)) => {}
            }
        }
        raise(Signal::SIGCHLD).map(|()| None)
    }

    fn before_signal(&self, signal: Signal, group: Option<Pid>) {
        super::restarts::before_sending(&self.tracer, &self.tree, signal as i32, group);
    }

    fn signal(&self, signal: Signal) {
        self.tree.signal(signal);
    }

    fn fault(&self, changed: Pid) -> Option<&'static str> {
        (Some(changed) == self.tree.renewer).then_some("secret files can no longer be kept hidden")
    }

    /// Shared pages count once for each process that maps them, unless that would pass `cap`: then
    /// the slower, exact figure is taken.
    fn usage(&self, cap: u64) -> Usage {
        let (tree, private) = (&self.tree, self.private);
        let (members, mut usage) = (tree.members(), Usage::default());
        let mut threads = Vec::new();
        for &process in &members {
            let Some((thread, status)) = live_thread(tree, process) else {
                usage.tasks += 1;
                continue;
            };
            let field = |name| status.number(name, 10).unwrap_or(0);
            usage.tasks += field("Threads");
            let rough = (field("RssAnon") + field("RssShmem") + field("VmSwap")) << 10;
            usage.memory += rough;
            threads.push((thread, rough));
        }
        let on_hosts_tmpfs = self.root.map_or(0, tmpfs::at_most);
        let removed_from = self.root.filter(|_| on_hosts_tmpfs > 0);
        let objects = system_v::usage(tree);
        let mut files = private.map_or(0, in_private_folders)
            + in_unnamed_files(&threads, removed_from)
            + objects.segments;
        usage.memory += files + on_hosts_tmpfs + objects.in_kernel;
        if usage.memory > cap {
            files += self.root.map_or(0, tmpfs::exactly);
            let (mut anonymous, mut shared) = (0, 0);
            for (thread, rough) in threads {
                let text = read_text(tree.processes(), &format!("{thread}/smaps_rollup"));
                let field = |name| {
                    number_in(text.as_deref().ok()?, name, 10).map(|kilobytes| kilobytes << 10)
                };
                let unreadable = if text == Err(nix::Error::EACCES) { rough } else { 0 };
                anonymous +=
                    field("Pss_Anon").unwrap_or(unreadable) + field("SwapPss").unwrap_or(0);
                shared += field("Pss_Shmem").unwrap_or(0);
            }
            // Mapped shared memory is mostly those same files.
            usage.memory = anonymous + files.max(shared) + objects.in_kernel;
        }
        usage
    }
}

/// A process whose main thread has exited shows its memory only under its other threads.
fn live_thread(tree: &Tree, process: Pid) -> Option<(Pid, Status)> {
    let with_memory = |thread| {
        let status = Status::of(tree.processes(), thread).ok()?;
        status.number("RssAnon", 10).is_ok().then_some((thread, status))
    };
    with_memory(process)
        .or_else(|| ids_in(&format!("/proc/{process}/task")).into_iter().find_map(with_memory))
}

fn in_private_folders(private: BorrowedFd<'_>) -> u64 {
    fstatvfs(private)
        .map_or(0, |space| (space.blocks() - space.blocks_free()) * space.fragment_size())
}

/// Open memfds, and open files that have been removed from `root`.
fn in_unnamed_files(threads: &[(Pid, u64)], root: Option<&Path>) -> u64 {
    let is_in_memory = |file: PathBuf| {
        file.as_os_str().as_bytes().starts_with(b"/memfd:")
            || root.is_some_and(|root| file.starts_with(root))
    };
    let mut seen = HashSet::new();
    let folders = threads
        .iter()
        .filter_map(|(thread, _)| std::fs::read_dir(format!("/proc/{thread}/fd")).ok());
    folders
        .flatten()
        .filter_map(|descriptor| Some(descriptor.ok()?.path()))
        .filter(|path| path.read_link().is_ok_and(is_in_memory))
        .filter_map(|path| path.metadata().ok())
        .filter(|file| file.nlink() == 0 && seen.insert((file.dev(), file.ino())))
        .map(|file| file.blocks() * 512)
        .sum()
}
