//! The sandbox's own names among those that runs keep: mount points, links to grants, and copies
//! of settings.
//!
//! They are recorded, for two reasons. One that no live run needs is taken away, and what it
//! shadowed comes back. And no run may move one that another run has mounted something on.
//! Runs leave anything here, and this code is not confined, so it follows no link.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::base::descriptors::entry_at;
use crate::base::document;
use crate::base::document::Format;
use crate::base::entry::Kind;
use crate::base::state::make_private_folder;
use crate::base::text::printable;
use crate::sandbox::private::cache_name;
use crate::sandbox::{ApplyError, Step};
use crate::sys::files::open_without_links;

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    /// It holds other items, beside what runs put in it.
    Folder,
    FolderMount,
    FileMount,
    Link(OsString),
    /// A run may change or remove it, and its version then stays.
    Copy(Vec<u8>),
}

/// By their paths below [`Store::folders`]. Parents sort first.
pub type Items = BTreeMap<PathBuf, Item>;

/// One run's use of the store. While it lasts, the store cannot be cleared.
pub struct Session {
    store: Store,
    /// Each live run holds a shared lock on it.
    folders: File,
    layout: File,
    /// The layout as it was last read, raw and parsed.
    recorded: (Vec<u8>, Items),
    /// No other run was live at the start.
    pub is_alone: bool,
}

impl Session {
    /// Other runs wait to start until [`Self::lay_out`] is done.
    pub fn open(store: &Store) -> Result<Self, ApplyError> {
        let open = || -> io::Result<Self> {
            let (layout, path) = (store.lock_layout()?, store.folders());
            let folders = File::open(&path).or_else(|_| {
                layout.set_len(0)?;
                make_private_folder(&path).and_then(|()| File::open(&path))
            })?;
            let is_alone = folders.try_lock().is_ok();
            folders.lock_shared()?;
            let mut session = Self {
                store: store.clone(),
                folders,
                layout,
                recorded: Default::default(),
                is_alone,
            };
            session.read_layout().map(|()| session)
        };
        open().step_on("open the private home folder in", &store.folder)
    }

    /// A damaged record counts as empty. Its items then pass for what runs have kept.
    fn read_layout(&mut self) -> io::Result<()> {
        let mut raw = Vec::with_capacity(4096);
        self.layout.rewind()?;
        (&self.layout).take(u64::MAX).read_to_end(&mut raw)?;
        if raw != self.recorded.0 {
            let items: Vec<(OsString, Item)> = postcard::from_bytes(&raw).unwrap_or_default();
            self.recorded =
                (raw, items.into_iter().map(|(path, item)| (path.into(), item)).collect());
        }
        Ok(())
    }

    fn record(&mut self, items: &Items) -> io::Result<()> {
        if *items == self.recorded.1 {
            return Ok(());
        }
        let list = Vec::from_iter(items.iter().map(|(path, item)| (path.as_os_str(), item)));
        let raw = postcard::to_stdvec(&list).map_err(io::Error::other)?;
        self.layout.write_all_at(&raw, 0)?;
        self.layout.set_len(raw.len() as u64)?;
        self.recorded = (raw, items.clone());
        Ok(())
    }

    /// Puts these items, and the folders above them, in place. Gives lines for the summary.
    pub fn lay_out(&mut self, mut wanted: Items) -> Result<Vec<String>, ApplyError> {
        let above = wanted.keys().flat_map(|path| path.ancestors().skip(1));
        for folder in Vec::from_iter(above.filter(|it| it.parent().is_some()).map(Path::to_owned)) {
            wanted.entry(folder).or_insert(Item::Folder);
        }
        let mut earlier = self.recorded.1.clone();
        if self.is_alone {
            self.take_away_unwanted(&mut earlier, &wanted);
        } else {
            yield_to_links(&mut wanted, &earlier);
        }
        // Recorded first, so that a kill leaves no item that would pass for a run's own. A copy
        // counts as given only once it is written.
        let mut all = earlier.clone();
        let (copies, others): (Items, Items) =
            wanted.clone().into_iter().partition(|(_, item)| matches!(item, Item::Copy(_)));
        all.extend(others);
        self.record(&all).step("record the private home folder's layout")?;
        let mut notices = Vec::new();
        for (name, item) in &wanted {
            let path = self.store.folders().join(name);
            let placed = self.place(name, &path, item, earlier.get(name));
            notices.extend(placed.step_on("prepare", &path)?);
        }
        all.extend(copies);
        self.record(&all).step("record the private home folder's layout")?;
        // This ends the lock. A file that is open for writing would keep its mount writable.
        self.layout =
            File::open(self.store.layout_file()).step("open the private home folder's layout")?;
        Ok(notices)
    }

    /// Best effort: what cannot be removed is in nobody's way, or is shadowed later.
    fn take_away_unwanted(&self, earlier: &mut Items, wanted: &Items) {
        let is_unwanted = |name: &PathBuf, item: &mut Item| match (wanted.get(name), &*item) {
            (Some(Item::Copy(_)), Item::Copy(_)) => false,
            (Some(now), item) => now != item,
            // What a link shadows comes back with its items, which are taken away then.
            (None, _) => !name.ancestors().any(|above| {
                matches!(wanted.get(above), Some(Item::Link(_))) && self.shadow_of(above).exists()
            }),
        };
        let unwanted = Vec::from_iter(earlier.extract_if(.., is_unwanted));
        let (folders, others): (Vec<_>, Vec<_>) =
            unwanted.iter().partition(|(_, item)| matches!(item, Item::Folder | Item::FolderMount));
        for (name, item) in others.into_iter().chain(folders.into_iter().rev()) {
            let path = self.store.folders().join(name);
            let Ok(entry) = entry_at(&path) else { continue };
            let how = match item {
                Item::Folder | Item::FolderMount => Some(UnlinkatFlags::RemoveDir),
                Item::FileMount => holds(&path, b"").then_some(UnlinkatFlags::NoRemoveDir),
                Item::Copy(content) => holds(&path, content).then_some(UnlinkatFlags::NoRemoveDir),
                Item::Link(target) => leads_to(&path, target).then_some(UnlinkatFlags::NoRemoveDir),
            };
            if how.is_some_and(|how| unlinkat(entry.folder(), entry.name(), how).is_ok()) {
                let _ = renameat(AT_FDCWD, &self.shadow_of(name), entry.folder(), entry.name());
            }
        }
    }

    fn place(
        &self,
        name: &Path,
        path: &Path,
        item: &Item,
        earlier: Option<&Item>,
    ) -> io::Result<Option<String>> {
        let is_new = earlier != Some(item);
        let shown = || {
            printable(
                name.strip_prefix("home").map_or(name.into(), |rest| Path::new("~").join(rest)),
            )
        };
        let shadowed = || {
            format!(
                "{} is the host's in this run; what earlier runs kept under that name is back once it is no longer granted",
                shown()
            )
        };
        match item {
            Item::Copy(_) if !is_new => return Ok(None),
            Item::Link(target) if leads_to(path, target) => return Ok(None),
            _ => {}
        }
        let found = path.symlink_metadata().ok();
        let mut merged = None;
        match (item, &found) {
            (Item::Folder | Item::FolderMount, Some(found)) if found.is_dir() => {
                if found.mode() & 0o700 != 0o700 {
                    let entry = entry_at(path)?;
                    fchmodat(
                        entry.folder(),
                        entry.name(),
                        Mode::S_IRWXU,
                        FchmodatFlags::NoFollowSymlink,
                    )?;
                }
                let hides = is_new && *item == Item::FolderMount && self.holds_state(name);
                return Ok(hides.then(shadowed));
            }
            (Item::FileMount, Some(found)) if found.is_file() => {
                return Ok((is_new && found.len() > 0).then(shadowed));
            }
            (Item::Copy(content), Some(_)) if holds(path, content) => return Ok(None),
            (Item::Copy(content), Some(_)) => match earlier {
                Some(Item::Copy(old)) if holds(path, old) => {}
                Some(Item::FileMount) if holds(path, b"") => return Ok(None),
                _ => {
                    merged = with_hosts_changes(path, earlier, content);
                    if merged.is_none() {
                        let shown = shown();
                        return Ok(Some(format!(
                            "runs in this workspace see a {shown} that one of them wrote, and not \
                             yours; `ari-supervise home clear` removes it"
                        )));
                    }
                }
            },
            _ => {}
        }
        let entry = entry_at(path)?;
        let (folder, last) = (entry.folder(), entry.name());
        let mut notice = None;
        if entry.stat.is_some() && !matches!(item, Item::Copy(_)) {
            notice = (entry.kind() != Some(Kind::Folder) || self.holds_state(name)).then(shadowed);
            make_private_folder(&self.store.shadowed())?;
            let shadow = self.shadow_of(name);
            if let Ok(older) = shadow.symlink_metadata() {
                fs::rename(&shadow, shadow.with_extension(older.ino().to_string()))?;
            }
            renameat(folder, last, AT_FDCWD, &shadow)?;
        } else if entry.stat.is_some() {
            unlinkat(folder, last, UnlinkatFlags::NoRemoveDir)?;
        }
        let create = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            openat(folder, last, flags, Mode::S_IRUSR | Mode::S_IWUSR).map(File::from)
        };
        match item {
            Item::Folder | Item::FolderMount => mkdirat(folder, last, Mode::S_IRWXU)?,
            Item::FileMount => drop(create()?),
            Item::Link(target) => symlinkat(&**target, folder, last)?,
            Item::Copy(content) => create()?.write_all(merged.as_ref().unwrap_or(content))?,
        }
        Ok(notice)
    }

    /// Whether the folder holds anything but items.
    fn holds_state(&self, name: &Path) -> bool {
        let mut entries =
            fs::read_dir(self.store.folders().join(name)).into_iter().flatten().flatten();
        entries.any(|entry| !self.recorded.1.contains_key(&name.join(entry.file_name())))
    }

    fn shadow_of(&self, name: &Path) -> PathBuf {
        self.store.shadowed().join(cache_name(name))
    }

    /// Moves or removes these names by `change`, unless one is an item that a live run may need.
    pub fn unless_needed<T>(
        &mut self,
        names: &[PathBuf],
        change: impl FnOnce() -> T,
    ) -> io::Result<Option<T>> {
        self.layout.lock_shared()?;
        let outcome = self.read_layout().map(|()| {
            let mut items = names.iter().filter_map(|name| self.recorded.1.get(name));
            items.all(|item| matches!(item, Item::Copy(_))).then(change)
        });
        self.layout.unlock().and(outcome)
    }

    /// Once no process of the command is left.
    pub fn end(&self) {
        let _ = self.folders.unlock();
    }
}

/// Another live run's link stays, unless a mount needs the place. What lies behind a link to a
/// grant is reached through it.
fn yield_to_links(wanted: &mut Items, earlier: &Items) {
    let is_mount = |item: &Item| matches!(item, Item::FolderMount | Item::FileMount);
    for (link, _) in earlier.iter().filter(|(_, item)| matches!(item, Item::Link(_))) {
        if !wanted.iter().any(|(name, item)| name.starts_with(link) && is_mount(item)) {
            wanted.retain(|name, _| !name.starts_with(link));
        }
    }
}

fn leads_to(path: &Path, target: &OsString) -> bool {
    path.read_link().is_ok_and(|found| found.as_os_str() == target)
}

/// Whether `path` is a regular file with exactly this content.
fn holds(path: &Path, content: &[u8]) -> bool {
    read_up_to(path, content.len() as u64).is_some_and(|found| found == content)
}

/// `None` unless `path` is a regular file of at most `limit` bytes.
fn read_up_to(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = File::from(open_without_links(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK).ok()?);
    file.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mut found = Vec::new();
    file.take(limit + 1).read_to_end(&mut found).ok()?;
    (found.len() as u64 <= limit).then_some(found)
}

/// A run's version of a JSON copy, with what has changed on the host since the copy was given.
fn with_hosts_changes(path: &Path, given: Option<&Item>, now: &[u8]) -> Option<Vec<u8>> {
    let format = Some(Format::of(path)).filter(|format| *format == Format::Json)?;
    let given = if let Some(Item::Copy(given)) = given { &given[..] } else { b"" };
    let mut tree = format.parse(&read_up_to(path, document::MAX_BYTES)?)?;
    document::apply_changes(&mut tree, &format.parse(given)?, &format.parse(now)?);
    Some(format!("{tree:#}\n").into())
}

impl Store {
    /// What runs have kept directly in `folder`, which is below [`Self::folders`].
    pub fn kept_in(&self, folder: &Path) -> Vec<PathBuf> {
        let raw = fs::read(self.layout_file()).unwrap_or_default();
        let items: BTreeMap<OsString, Item> = postcard::from_bytes(&raw).unwrap_or_default();
        let (mut kept, mut pending) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = pending.pop() {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
                let name = path.strip_prefix(self.folders()).unwrap_or(&path);
                let is_shared = name.strip_prefix("home").is_ok_and(super::is_shared_folder);
                match items.get(name.as_os_str()) {
                    Some(Item::Folder | Item::FolderMount) => pending.push(path),
                    None if is_shared && !path.is_symlink() => pending.push(path),
                    Some(Item::Copy(content)) if holds(&path, content) => {}
                    Some(Item::FileMount | Item::Link(_)) => {}
                    Some(Item::Copy(_)) | None => kept.push(path),
                }
            }
        }
        kept.sort();
        kept
    }
}
