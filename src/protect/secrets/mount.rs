//! Puts the masks in place, as mounts from a tmpfs of their own.

use std::collections::BTreeMap;
use std::fs::{self, File, FileTimes};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;

use super::masks::{EXCLUDE_FILE, Mask, Masks, Shown, Source};
use super::renew::Renewer;
use super::request::UnmaskedView;
use crate::base::descriptors::through_proc;

const NONE: Option<&str> = None;
const EMPTY_FILE: &str = "empty";
const EMPTY_FOLDER: &str = "folder";
/// Of how many hidden files a read is noticed. A run lists no more denials.
pub const MAX_REPORTED: usize = crate::base::denial::MAX_DENIALS;

#[derive(Debug, thiserror::Error)]
pub enum MaskError {
    #[error("cannot prepare the stand-ins for secret files")]
    Prepare(#[source] io::Error),
    #[error("cannot hide {path}")]
    Hide { path: PathBuf, source: io::Error },
    #[error("cannot watch the secret files for changes")]
    Watch(#[source] io::Error),
}

/// A mask's file in the tmpfs.
#[derive(Debug)]
pub struct StandIn {
    path: PathBuf,
    is_folder: bool,
    /// Kept for a git config, whose shown text follows the real one.
    pub writable: Option<File>,
}

impl StandIn {
    /// Mounts this over `target`, unless a mask is there already or nothing is. Returns whether
    /// it did. Without `masks_device`, it covers a mask too.
    pub fn cover(&self, target: &Path, masks_device: Option<u64>) -> Result<bool, MaskError> {
        let Ok(metadata) = fs::symlink_metadata(target) else { return Ok(false) };
        if Some(metadata.dev()) == masks_device
            || metadata.is_symlink()
            || metadata.is_dir() != self.is_folder
        {
            return Ok(false);
        }
        match bind(&self.path, target, MsFlags::empty()) {
            Ok(()) => Ok(true),
            // The host replaced it again, which the renewer will hear of.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(source) => Err(MaskError::Hide { path: target.to_owned(), source }),
        }
    }
}

/// The tmpfs that holds the stand-ins.
#[derive(Debug)]
pub struct Store {
    /// A read-only mount of it.
    scratch: PathBuf,
    /// The writable mount beneath that one, which no path leads to.
    beneath: OwnedFd,
    /// Whether the keeper refuses every change to a hidden file, whatever its mount allows.
    is_supervised: bool,
    count: usize,
    reported: usize,
}

impl Store {
    fn mount(scratch: &Path, is_supervised: bool) -> io::Result<Self> {
        let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount(Some("masks"), scratch, Some("tmpfs"), inert, Some("mode=0755"))?;
        let beneath = open(scratch, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        create(&scratch.join(EMPTY_FILE), b"", false)?;
        fs::create_dir(scratch.join(EMPTY_FOLDER))?;
        // A bind is as read-only as the mount that it is taken from.
        bind(scratch, scratch, MsFlags::empty())?;
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | inert;
        mount(NONE, scratch, NONE, read_only, NONE)?;
        Ok(Self { scratch: scratch.to_owned(), beneath, is_supervised, count: 0, reported: 0 })
    }

    fn writable(&self, name: &str) -> PathBuf {
        through_proc(self.beneath.as_fd()).join(name)
    }

    pub fn stand_in(&mut self, mask: &Mask) -> io::Result<StandIn> {
        let Shown::File { content, executable } = &mask.shown else {
            return Ok(StandIn {
                path: self.scratch.join(EMPTY_FOLDER),
                is_folder: true,
                writable: None,
            });
        };
        let is_reported = mask.reported && self.is_supervised && self.reported < MAX_REPORTED;
        if content.is_empty() && mask.source == Source::Nowhere && !is_reported {
            return Ok(StandIn {
                path: self.scratch.join(EMPTY_FILE),
                is_folder: false,
                writable: None,
            });
        }
        self.count += 1;
        self.reported += usize::from(is_reported);
        let name = self.count.to_string();
        let file = create(&self.writable(&name), content, *executable)?;
        // Only a writable mount records the time of a read, which tells that there was one.
        file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH))?;
        let path = if is_reported { self.writable(&name) } else { self.scratch.join(name) };
        let writable = (mask.source == Source::Redaction).then_some(file);
        Ok(StandIn { path, is_folder: false, writable })
    }

    /// A copy of a folder's mounts that only the returned descriptor leads to.
    pub fn detached_view(&self, folder: &Path) -> io::Result<OwnedFd> {
        let mount_point = self.writable(EMPTY_FOLDER);
        bind(folder, &mount_point, MsFlags::MS_REC)?;
        let view = open(&mount_point, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        umount2(&mount_point, MntFlags::MNT_DETACH)?;
        Ok(view)
    }
}

impl Masks {
    /// Needs the right to mount, so it comes before Landlock. `scratch` is an empty folder that the
    /// command can read. The renewer must then run, in a process that keeps that right.
    pub fn apply(&self, scratch: &Path, is_supervised: bool) -> Result<Renewer, MaskError> {
        let renewer = self.prepare(scratch, is_supervised).map_err(MaskError::Prepare)?;
        renewer.cover_all()?;
        Ok(renewer)
    }

    fn prepare(&self, scratch: &Path, is_supervised: bool) -> io::Result<Renewer> {
        let mut store = Store::mount(scratch, is_supervised)?;
        if let Some(excludes) = self.exclude_file() {
            create(&store.writable(EXCLUDE_FILE), excludes, false)?;
        }
        let mut stand_ins = BTreeMap::new();
        for (target, mask) in self.all.iter().filter(|(path, _)| path.symlink_metadata().is_ok()) {
            stand_ins.insert(target.clone(), store.stand_in(mask)?);
        }
        let (mut for_keeper, mut for_renewer) = (Vec::new(), Vec::new());
        for grant in &self.changeable_grants {
            let view = store.detached_view(grant)?;
            for_keeper.push((grant.clone(), view.try_clone()?));
            for_renewer.push((grant.clone(), view));
        }
        let ((asking, answering), device) = (UnixStream::pair()?, fs::metadata(scratch)?.dev());
        let _ = self.unmasked_view.set(UnmaskedView {
            unmasked: for_keeper.into(),
            channel: asking,
            device,
        });
        let view = UnmaskedView { unmasked: for_renewer.into(), channel: answering, device };
        Ok(Renewer { stand_ins, store, view, covered: Vec::new(), namespaces: Vec::new() })
    }
}

fn create(path: &Path, content: &[u8], executable: bool) -> io::Result<File> {
    let mode = if executable { 0o755 } else { 0o644 };
    let mut file = File::options().read(true).write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(content)?;
    Ok(file)
}

fn bind(source: &Path, target: &Path, flags: MsFlags) -> io::Result<()> {
    Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND | flags, NONE)?)
}
