//! What the plan needs to know about this machine.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor, stat};
use nix::sys::statfs::{FsType, statfs};
use nix::unistd::{AccessFlags, Pid, access};

use super::{filter, public};
use crate::base::files::Files;
use crate::policy::settings;
use crate::protect::secrets::Masks;
use crate::sys::process::{pidfd_getfd, pidfd_open};
use crate::sys::seccomp::{self, Listener};

const PLAN_9: FsType = FsType(0x0102_1997);

#[derive(Clone, Debug)]
pub struct Host {
    /// Assumed, until the keeper has tried them and failed.
    pub namespaces: bool,
    /// 0 without Landlock.
    pub landlock_abi: i32,
    /// Whether the keeper can be handed the command's calls, and read their arguments.
    pub supervises: bool,
    /// Whether it can take a copy of the command's sockets. Docker's filter says no.
    pub borrows_descriptors: bool,
    pub grants_on_9p: bool,
    /// Major and minor.
    pub kernel: (u32, u32),
    pub is_root: bool,
    pub groups: Vec<nix::unistd::Gid>,
    pub memory: u64,
    /// Of the whole machine.
    pub tasks: u64,
    pub has_home: bool,
    /// Where the private folders go without namespaces.
    pub temporary: PathBuf,
    /// The policy's caches that exist on this host.
    pub caches: Vec<PathBuf>,
    /// The write grants that are single files.
    pub file_grants: Vec<PathBuf>,
    /// The policy's settings files that exist, without their credentials.
    pub settings: Vec<(PathBuf, Vec<u8>)>,
    /// The parts of the policy's public folders that may be read whole.
    pub public: Vec<PathBuf>,
}

impl Host {
    pub fn probe(files: &Files) -> nix::Result<Self> {
        let is_root = nix::unistd::geteuid().is_root();
        let (system, load) = (nix::sys::utsname::uname()?, nix::sys::sysinfo::sysinfo()?);
        let release = system.release().to_string_lossy();
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
        let kernel = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        // Only a filter that is already on this process can stand in the way of either.
        let is_filtered = seccomp::is_filtered();
        Ok(Self {
            namespaces: true,
            landlock_abi: seccomp::landlock_abi(),
            supervises: yama_allows() && ((!is_filtered && kernel >= (5, 19)) || can_listen()),
            borrows_descriptors: !is_filtered || can_borrow(),
            grants_on_9p: files.write.iter().chain([&files.workspace]).any(|grant| is_on_9p(grant)),
            kernel,
            is_root,
            groups: nix::unistd::getgroups()?,
            memory: load.ram_total(),
            tasks: load.process_count().into(),
            has_home: files.home.parent().is_some() && files.home.is_dir(),
            temporary: PathBuf::new(),
            caches: files.caches.iter().filter(|cache| cache.is_dir()).cloned().collect(),
            file_grants: files.write.iter().filter(|grant| grant.is_file()).cloned().collect(),
            settings: files
                .settings
                .iter()
                .filter_map(|path| Some((path.clone(), settings::read(files, path)?)))
                .collect(),
            // Anyone else is kept from the private parts by their modes.
            public: if is_root { public::parts(&files.public) } else { files.public.clone() },
        })
    }

    /// Cargo looks for its settings in every folder above the project, and stops at a file that it
    /// cannot read. With no private home folder in the way it finds the real one, so that must be
    /// readable, and show what the private copy does.
    pub fn show_cargo_settings(&mut self, files: &Files, masks: &mut Masks) {
        let is_found = |path: &Path| {
            files.workspace.ancestors().any(|above| above.join(".cargo/config.toml") == path)
        };
        for (path, shown) in self.settings.iter().filter(|(path, _)| is_found(path)) {
            let Ok(real) = path.canonicalize() else { continue };
            if !std::fs::read(&real).is_ok_and(|content| content == *shown) {
                masks.add(real.clone(), shown.clone());
            }
            self.public.push(real);
        }
    }

    /// The same host, now known to allow no namespaces.
    pub fn without_namespaces(self, files: &Files) -> Self {
        let is_usable = |folder: &PathBuf| {
            !files.write.iter().chain([&files.workspace]).any(|grant| folder.starts_with(grant))
                && access(folder, AccessFlags::W_OK | AccessFlags::X_OK).is_ok()
        };
        let candidates = [std::env::temp_dir(), "/tmp".into()];
        let temporary =
            candidates.iter().filter_map(|folder| folder.canonicalize().ok()).find(is_usable);
        Self {
            namespaces: false,
            temporary: temporary.unwrap_or_else(|| files.state.clone()),
            ..self
        }
    }
}

/// `statfs` gives whatever type the server claims, and QEMU's claims that of the host's disk. So the
/// table of mounts is asked too, for a file system with no device behind it.
fn is_on_9p(path: &Path) -> bool {
    let is_listed = |number| {
        let (table, device) = (std::fs::read("/proc/self/mountinfo"), format!("0:{number}"));
        String::from_utf8_lossy(&table.unwrap_or_default())
            .lines()
            .any(|mount| mount.contains(" - 9p ") && mount.split(' ').nth(2) == Some(&device))
    };
    statfs(path).is_ok_and(|found| found.filesystem_type() == PLAN_9)
        || stat(path).is_ok_and(|found| major(found.st_dev) == 0 && is_listed(minor(found.st_dev)))
}

/// At 1 the keeper may read its descendants, which is all it needs.
fn yama_allows() -> bool {
    let scope = std::fs::read(Path::new("/proc/sys/kernel/yama/ptrace_scope")).unwrap_or_default();
    !matches!(scope.first(), Some(b'2' | b'3'))
}

/// Tried on a thread, since a filter cannot be taken off again.
fn can_listen() -> bool {
    let attempt = || {
        let (original, mut copy) = ([0u8], [0]);
        let from = [nix::sys::uio::RemoteIoVec { base: original.as_ptr().addr(), len: 1 }];
        nix::sys::uio::process_vm_readv(
            Pid::this(),
            &mut [std::io::IoSliceMut::new(&mut copy)],
            &from,
        )?;
        nix::sys::prctl::set_no_new_privs()?;
        Listener::install(&[filter::finish(super::syscalls::Action::Allow)]).map(drop)
    };
    std::thread::Builder::new()
        .spawn(attempt)
        .is_ok_and(|thread| thread.join().is_ok_and(|tried| tried.is_ok()))
}

fn can_borrow() -> bool {
    pidfd_open(Pid::this()).and_then(|own| pidfd_getfd(own.as_fd(), libc::STDERR_FILENO)).is_ok()
}
