//! Builds the private view.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, fstat, mkdirat};

use super::caches::Caches;
use super::view::{Source, View};
use crate::base::entry::Kind;
use crate::sandbox::store::{Item, Session};
use crate::sandbox::{ApplyError, Step};
use crate::sys::files::open_without_links;
use crate::sys::mount::{attach, clone_tree, make_read_only};

/// What must stay open while the view is in use.
pub struct Mounted {
    /// The one tmpfs behind all temporary folders.
    pub memory: OwnedFd,
    pub caches: Caches,
    /// The host's folders that private ones now cover, so that a denial can name the right flag.
    pub covered: Vec<(PathBuf, OwnedFd)>,
}

/// Takes a copy of every source while the host's tree is still in sight, then mounts them in order.
/// Also gives lines for the summary.
pub fn build(view: &View) -> Result<(Mounted, Session, Vec<String>), ApplyError> {
    let locate = |path: &Path| open_without_links(path, OFlag::O_PATH);
    let root = locate(Path::new("/")).step("open the root folder")?;
    // The host's terminals are about to be covered anyway, which makes this a safe place to stage.
    let staging = Path::new("/dev/pts");
    let options = format!("mode=0700,size={}", view.size);
    mount(
        Some("private"),
        staging,
        Some("tmpfs"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some(&*options),
    )
    .step("mount the private folders")?;
    let memory = locate(staging).step("open the private folders")?;
    let mut session = Session::open(&view.store)?;
    let caches = Caches::open(view, staging, session.is_alone)
        .step("prepare the private caches (`ari-supervise home clear` empties them)")?;
    let hosts = view.stored.iter().map(|folder| &folder.host).chain([&view.temporary]);
    let hosts = hosts.chain(&view.neighbours);
    let covered = hosts.filter_map(|path| Some((path.clone(), locate(path).ok()?))).collect();

    let copy = |number: usize, target: &Path, source: Source| -> io::Result<OwnedFd> {
        let folder = match source {
            Source::Host { .. } => locate(target)?,
            Source::Cache => caches.overlay(target)?,
            Source::Stored => {
                let real = &view.stored_at(target).ok_or(io::ErrorKind::NotFound)?.real;
                locate(real).or_else(|_| {
                    crate::base::state::make_private_folder(real).and_then(|()| Ok(locate(real)?))
                })?
            }
            Source::Private | Source::Blank => {
                let name = number.to_string();
                mkdirat(&memory, &*name, Mode::S_IRWXU)?;
                locate(&staging.join(name))?
            }
        };
        let tree = clone_tree(folder.as_fd())?;
        if matches!(source, Source::Host { writable: false } | Source::Blank) {
            make_read_only(tree.as_fd())?;
        }
        Ok(tree)
    };
    let mut trees = Vec::new();
    for (number, (target, source)) in view.mounts.iter().enumerate() {
        let tree = copy(number, target, *source).step_on("prepare a view of", target)?;
        let is_folder = !matches!(source, Source::Host { .. })
            || !view.is_private(target.parent().unwrap_or(target))
            || Kind::of(&fstat(&tree).step_on("look at", target)?) == Kind::Folder;
        trees.push((target, tree, if is_folder { Item::FolderMount } else { Item::FileMount }));
    }
    let mut items = view.stored_roots();
    items.extend(
        view.items(trees.iter().map(|(target, _, item)| ((*target).clone(), item.clone()))),
    );
    let notices = session.lay_out(items)?;
    caches.unmount_home().step("put away the home folder's overlay")?;
    // Landlock does not cover modes and times, so this backs up the keeper's own check.
    make_read_only(root.as_fd()).step("make the host's files read-only")?;

    for (target, tree, item) in trees {
        let place = || -> io::Result<()> {
            if view.is_in_memory(target.parent().unwrap_or(target)) {
                make_mount_point(target, &item)?;
            }
            Ok(attach(tree.as_fd(), locate(target)?.as_fd())?)
        };
        place().step_on("mount", target)?;
    }
    mount(
        Some("devpts"),
        staging,
        Some("devpts"),
        MsFlags::MS_NOSUID,
        Some("ptmxmode=0666,mode=0600"),
    )
    .step("mount a private /dev/pts")?;
    furnish(view)?;
    Ok((Mounted { memory, caches, covered }, session, notices))
}

fn make_mount_point(target: &Path, item: &Item) -> io::Result<()> {
    match item {
        Item::FolderMount => fs::create_dir_all(target),
        _ => with_parents(target, || File::create_new(target).map(drop)),
    }
}

/// Puts the links and files in the temporary folders.
pub(super) fn furnish(view: &View) -> Result<(), ApplyError> {
    fs::create_dir_all(&view.scratch).step_on("make", &view.scratch)?;
    let is_temporary = |path: &Path| view.name_in_store(path).is_none();
    for (link, target) in view.links.iter().filter(|(link, _)| is_temporary(link)) {
        with_parents(link, || symlink(target, link)).step_on("link", link)?;
    }
    for (path, content) in view.files.iter().filter(|(path, _)| is_temporary(path)) {
        let write = || {
            let mode = crate::sandbox::private::mode_of(path);
            File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(content)
        };
        with_parents(path, write).step_on("write", path)?;
    }
    Ok(())
}

fn with_parents(path: &Path, make: impl Fn() -> io::Result<()>) -> io::Result<()> {
    make().or_else(|_| fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| make()))
}
