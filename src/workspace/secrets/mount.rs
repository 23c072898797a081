//! Puts the masks in place, as read-only mounts from a tmpfs of their own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;

use super::masks::{EXCLUDE_FILE, Masks, Shown, Source};
use super::renew::Renewer;
use super::request::UnmaskedView;

const NONE: Option<&str> = None;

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
    /// it did.
    pub fn cover(&self, target: &Path, masks_device: u64) -> Result<bool, MaskError> {
        let Ok(metadata) = fs::symlink_metadata(target) else { return Ok(false) };
        if metadata.dev() == masks_device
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

impl Masks {
    /// Needs the right to mount, so it comes before Landlock. `scratch` is an empty folder that the
    /// command can read. The renewer must then run, in a process that keeps that right.
    pub fn apply(&self, scratch: &Path) -> Result<Option<Renewer>, MaskError> {
        let visible: Vec<&Path> =
            self.paths().filter(|path| path.symlink_metadata().is_ok()).collect();
        if visible.is_empty() {
            return Ok(None);
        }
        let renewer = self.prepare(scratch, &visible).map_err(MaskError::Prepare)?;
        renewer.cover_all()?;
        Ok(Some(renewer))
    }

    fn prepare(&self, scratch: &Path, visible: &[&Path]) -> io::Result<Renewer> {
        let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount(Some("masks"), scratch, Some("tmpfs"), inert, Some("mode=0755"))?;
        let (empty_file, empty_folder) = (scratch.join("empty"), scratch.join("folder"));
        create(&empty_file, b"", false)?;
        fs::create_dir(&empty_folder)?;
        if let Some(excludes) = self.exclude_file() {
            create(&scratch.join(EXCLUDE_FILE), excludes, false)?;
        }

        let mut stand_ins = BTreeMap::new();
        for (number, &target) in visible.iter().enumerate() {
            let mask = &self.all[target];
            let (path, writable) = match &mask.shown {
                Shown::EmptyFolder => (empty_folder.clone(), None),
                Shown::File { content, .. }
                    if content.is_empty() && mask.source == Source::Nowhere =>
                {
                    (empty_file.clone(), None)
                }
                Shown::File { content, executable } => {
                    let path = scratch.join(number.to_string());
                    let file = create(&path, content, *executable)?;
                    (path, (mask.source == Source::Redaction).then_some(file))
                }
            };
            let is_folder = mask.shown == Shown::EmptyFolder;
            stand_ins.insert(target.to_owned(), StandIn { path, is_folder, writable });
        }

        let (mut for_keeper, mut for_renewer) = (Vec::new(), Vec::new());
        for grant in &self.changeable_grants {
            let view = detached_view(grant, &empty_folder)?;
            for_keeper.push((grant.clone(), view.try_clone()?));
            for_renewer.push((grant.clone(), view));
        }
        let (asking, answering) = UnixStream::pair()?;
        let _ = self.backstage.set(UnmaskedView { unmasked: for_keeper, channel: asking });

        // A bind is as read-only as the mount that it is taken from.
        bind(scratch, scratch, MsFlags::empty())?;
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | inert;
        mount(NONE, scratch, NONE, read_only, NONE)?;
        let backstage = UnmaskedView { unmasked: for_renewer, channel: answering };
        Ok(Renewer { stand_ins, device: fs::metadata(scratch)?.dev(), backstage })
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

/// A copy of a mount that only the returned descriptor leads to.
fn detached_view(folder: &Path, mount_point: &Path) -> io::Result<OwnedFd> {
    bind(folder, mount_point, MsFlags::MS_REC)?;
    let view = open(mount_point, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    umount2(mount_point, MntFlags::MNT_DETACH)?;
    Ok(view)
}
