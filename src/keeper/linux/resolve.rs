//! Finds what a path means to the caller, as the kernel would.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::unistd::{AccessFlags, faccessat};

use super::caller::Caller;
use super::redirects::Purpose;
pub use crate::base::descriptors::{entry_at, through_proc};
use crate::base::entry::{Entry, Kind};
use crate::base::paths::{bytes, parent};
use crate::sys::files::open_without_links;

const MAX_LINKS: u32 = 40;
const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// An open folder and its real path.
type Folder = (Arc<OwnedFd>, PathBuf);

/// A path argument, and the descriptor that it is relative to.
pub struct PathArgument {
    pub base: RawFd,
    pub path: OsString,
}

impl PathArgument {
    pub fn ends_in_slash(&self) -> bool {
        self.path.as_bytes().ends_with(b"/")
    }

    /// Whether it ends in a name, and not in `.`, `..` or nothing.
    pub fn has_name(&self) -> bool {
        !matches!(split(&self.path).1.as_bytes(), b"" | b"." | b"..")
    }
}

pub enum Target {
    Named(Entry),
    /// A pipe, a socket, a removed file, or a file that the view does not show under its name.
    Unnamed {
        file: OwnedFd,
        stat: FileStat,
        hint: PathBuf,
    },
}

impl Target {
    /// `ENOENT` for a name that does not exist.
    pub fn path_and_stat(&self) -> nix::Result<(&Path, FileStat)> {
        match self {
            Self::Named(entry) => Ok((entry.path(), entry.stat.ok_or(Errno::ENOENT)?)),
            Self::Unnamed { stat, hint, .. } => Ok((hint, *stat)),
        }
    }
}

/// The folders of the last few calls, which are mostly those of the next. They are forgotten when the
/// command moves or changes a folder, and soon in any case, since the host may do so too.
#[derive(Default)]
pub struct RecentFolders(Mutex<Vec<(Folder, Instant)>>);

impl RecentFolders {
    const KEPT_FOR: Duration = Duration::from_millis(1);
    const MAX: usize = 4;

    pub fn forget(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn open(&self, path: &Path) -> nix::Result<Arc<OwnedFd>> {
        let (mut recent, now) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        recent.retain(|(_, until)| now < *until);
        if let Some(((folder, _), _)) = recent.iter().find(|((_, it), _)| bytes(it) == bytes(path))
        {
            return Ok(Arc::clone(folder));
        }
        let folder = Arc::new(open_without_links(path, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
        recent.truncate(Self::MAX - 1);
        recent.insert(0, ((Arc::clone(&folder), path.to_owned()), now + Self::KEPT_FOR));
        Ok(folder)
    }
}

pub struct Resolver<'a> {
    caller: &'a Caller<'a>,
    links: u32,
    purpose: Purpose,
}

impl<'a> Resolver<'a> {
    /// For a call that changes what it finds.
    pub fn new(caller: &'a Caller<'a>) -> Self {
        Self { caller, links: 0, purpose: Purpose::Content }
    }

    pub fn for_reading(caller: &'a Caller<'a>) -> Self {
        Self { caller, links: 0, purpose: Purpose::Read }
    }

    /// The last name itself, even if it is a link. The argument must have a name.
    pub fn entry(&mut self, argument: &PathArgument) -> nix::Result<Entry> {
        let redirects = self.caller.redirects;
        let private = redirects.respell(self.caller, argument).map(|(_, private)| private);
        redirects.apply(self.real_entry(private.as_ref().unwrap_or(argument))?, Purpose::Name)
    }

    /// What the argument leads to. It may be a name that does not exist.
    pub fn target(&mut self, argument: &PathArgument, follow: bool) -> nix::Result<Target> {
        let redirects = self.caller.redirects;
        let private = redirects.respell(self.caller, argument).map(|(_, private)| private);
        match self.real_target(private.as_ref().unwrap_or(argument), follow)? {
            Target::Named(entry) => redirects.apply(entry, self.purpose).map(Target::Named),
            unnamed => Ok(unnamed),
        }
    }

    fn real_entry(&mut self, argument: &PathArgument) -> nix::Result<Entry> {
        let (parent, name) = split(&argument.path);
        let is_absolute = Path::new(parent).is_absolute();
        let found = match self.plain_folder(argument.base, parent) {
            None | Some(Err(Errno::ELOOP)) if is_absolute => Some(self.folder_on_root(parent)),
            found => found,
        };
        let (folder, mut path) = match found {
            Some(Ok(found)) => found,
            // Compilers and interpreters search many folders that do not exist.
            Some(Err(Errno::ENOENT)) if is_absolute => return Err(Errno::ENOENT),
            _ => {
                let folder = self.walk(self.start(argument)?, parent)?;
                let path = self.folder_path(&folder)?;
                (folder.into(), path)
            }
        };
        path.push(name);
        Entry::look_up(folder, path)
    }

    fn real_target(&mut self, argument: &PathArgument, follow: bool) -> nix::Result<Target> {
        if argument.path.is_empty() {
            return Err(Errno::ENOENT);
        }
        if !argument.has_name() || argument.ends_in_slash() {
            let found = self.walk(self.start(argument)?, &argument.path)?;
            return self
                .name(openat(&found, ".", LOCATE, Mode::empty()).or_else(|error| {
                    if error == Errno::EACCES { Ok(found) } else { Err(error) }
                })?);
        }
        let mut entry = self.real_entry(argument)?;
        while follow && entry.kind() == Some(Kind::Link) {
            let text = match self.follow(entry.folder(), entry.name())? {
                Followed::Jump(file) => return self.name(file),
                Followed::Text(text) => text,
            };
            let path = entry.path().with_file_name(text).into_os_string();
            let next = PathArgument { base: libc::AT_FDCWD, path };
            if !next.has_name() || next.ends_in_slash() {
                return self.real_target(&next, true);
            }
            entry = self.real_entry(&next)?;
        }
        Ok(Target::Named(entry))
    }

    /// What one of the caller's descriptors leads to.
    pub fn descriptor(&self, descriptor: RawFd) -> nix::Result<Target> {
        // Only a standard stream can come from outside the view, where its path means another file.
        if descriptor > libc::STDERR_FILENO
            && let Some(path) = self.plain_hint(descriptor)
            && bytes(&path) != b"/"
            && let Ok(folder) = self.caller.recent.open(parent(&path))
            && let Ok(entry @ Entry { stat: Some(_), .. }) = Entry::look_up(folder, path)
        {
            return Ok(Target::Named(entry));
        }
        self.name(self.caller.locate(descriptor)?)
    }

    /// A descriptor's path, unless it has none or has lost it.
    fn plain_hint(&self, descriptor: RawFd) -> Option<PathBuf> {
        let hint = self.caller.hint(descriptor).ok()?;
        (hint.as_bytes().starts_with(b"/") && !hint.as_bytes().ends_with(b" (deleted)"))
            .then(|| hint.into())
    }

    /// The usual case: with no link and no `..` on the way, the path as spelled is the real one.
    fn plain_folder(&self, base: RawFd, parent: &OsStr) -> Option<nix::Result<Folder>> {
        let is_absolute = parent.as_bytes().starts_with(b"/");
        let mut path = if is_absolute { PathBuf::from("/") } else { self.plain_hint(base)? };
        // With room for the last name.
        path.reserve(parent.len() + 64);
        for name in parent.as_bytes().split(|byte| *byte == b'/') {
            match name {
                b".." => return None,
                b"" | b"." => {}
                _ => path.push(OsStr::from_bytes(name)),
            }
        }
        Some(self.caller.recent.open(&path).map(|folder| (folder, path)))
    }

    /// The kernel follows the links of an absolute path for us, as from /lib to /usr/lib. It must
    /// stay on the root's mount, and so out of /proc, where a link means one thing to the keeper and
    /// another to the caller.
    fn folder_on_root(&self, path: &OsStr) -> nix::Result<Folder> {
        let how = OpenHow::new()
            .flags(LOCATE | OFlag::O_DIRECTORY)
            .resolve(ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let folder = openat2(AT_FDCWD, path, how)?;
        let real = self.hint(folder.as_fd())?;
        Ok((folder.into(), real))
    }

    fn start(&self, argument: &PathArgument) -> nix::Result<OwnedFd> {
        if Path::new(&argument.path).is_absolute() {
            root()
        } else {
            self.caller.locate(argument.base)
        }
    }

    /// Goes down `path` one name at a time, following every link.
    fn walk(&mut self, start: OwnedFd, path: &OsStr) -> nix::Result<OwnedFd> {
        let mut here = if Path::new(path).is_absolute() { root()? } else { start };
        for name in path.as_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            let name = OsStr::from_bytes(name);
            let next = openat(&here, name, LOCATE | OFlag::O_NOFOLLOW, Mode::empty())?;
            here = match Kind::of(&fstat(&next)?) {
                Kind::Link => match self.follow(here.as_fd(), name)? {
                    Followed::Jump(file) => file,
                    Followed::Text(text) => self.walk(here, &text)?,
                },
                _ => next,
            };
        }
        Ok(here)
    }

    /// In /proc, `self` must mean the caller, and the keeper's own links must lead nowhere.
    fn follow(&mut self, folder: BorrowedFd<'_>, name: &OsStr) -> nix::Result<Followed> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::ELOOP);
        }
        if nix::sys::statfs::fstatfs(folder)?.filesystem_type()
            != nix::sys::statfs::PROC_SUPER_MAGIC
        {
            return readlinkat(folder, name).map(Followed::Text);
        }
        let path = self.hint(folder)?;
        let owner = path.strip_prefix("/proc").map_err(|_| Errno::EACCES)?.iter().next();
        match (owner, name.as_bytes()) {
            (None, b"self") => Ok(Followed::Text(self.caller.process()?.to_string().into())),
            (None, b"thread-self") => Ok(Followed::Text(
                format!("{}/task/{}", self.caller.process()?, self.caller.call.thread).into(),
            )),
            (None, _) => readlinkat(folder, name).map(Followed::Text),
            (Some(owner), _) if is_keeper(self.caller.processes, owner) => Err(Errno::EACCES),
            (Some(_), _) => openat(folder, name, LOCATE, Mode::empty()).map(Followed::Jump),
        }
    }

    fn hint(&self, file: BorrowedFd<'_>) -> nix::Result<PathBuf> {
        readlinkat(self.caller.processes, &*format!("self/fd/{}", file.as_raw_fd()))
            .map(PathBuf::from)
    }

    fn folder_path(&self, folder: &OwnedFd) -> nix::Result<PathBuf> {
        let (stat, path) = (fstat(folder)?, self.hint(folder.as_fd())?);
        if Kind::of(&stat) != Kind::Folder {
            return Err(Errno::ENOTDIR);
        }
        // A removed folder has no path, and one from outside the view has a misleading one.
        let shown = open_without_links(&path, OFlag::O_PATH).map_err(|errno| match errno {
            Errno::ELOOP | Errno::ENOTDIR => Errno::ENOENT,
            errno => errno,
        });
        let shown = fstat(shown?)?;
        same_file(&stat, &shown).then_some(path).ok_or(Errno::ENOENT)
    }

    fn name(&self, file: OwnedFd) -> nix::Result<Target> {
        let (stat, hint) = (fstat(&file)?, self.hint(file.as_fd())?);
        let named = entry_at(&hint)
            .ok()
            .filter(|entry| entry.stat.is_some_and(|shown| same_file(&shown, &stat)));
        Ok(named.map_or(Target::Unnamed { file, stat, hint }, Target::Named))
    }
}

enum Followed {
    Text(OsString),
    /// A link in /proc that leads straight to an open file.
    Jump(OwnedFd),
}

/// Whether this id is one of the keeper's own threads.
pub fn is_keeper(processes: BorrowedFd<'_>, id: &OsStr) -> bool {
    let thread = Path::new("self/task").join(id);
    faccessat(processes, &thread, AccessFlags::F_OK, nix::fcntl::AtFlags::empty())
        != Err(Errno::ENOENT)
}

pub fn same_file(one: &FileStat, other: &FileStat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

fn root() -> nix::Result<OwnedFd> {
    nix::fcntl::open("/", LOCATE, Mode::empty())
}

/// The part before the last name, and that name. Slashes at the end belong to neither.
fn split(path: &OsStr) -> (&OsStr, &OsStr) {
    let bytes = path.as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1);
    let start = memchr::memrchr(b'/', &bytes[..end]).map_or(0, |slash| slash + 1);
    (OsStr::from_bytes(&bytes[..start]), OsStr::from_bytes(&bytes[start..end]))
}
