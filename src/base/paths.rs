//! Comparing and following paths.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

/// The kernel follows no more than this either.
pub const MAX_LINKS: usize = 40;

/// Folders that a package manager fills with other people's projects.
pub const DEPENDENCY_FOLDERS: [&str; 5] =
    ["node_modules", "site-packages", "dist-packages", "bower_components", "vendor"];

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The folder and the last name of a path that ends in the usual way. `Path`'s own methods parse
/// far more, which shows in every supervised call.
fn split_plain(path: &Path) -> Option<(&Path, &OsStr)> {
    let raw = bytes(path);
    let slash = raw.iter().rposition(|&byte| byte == b'/')?;
    let (folder, name) = (&raw[..slash], &raw[slash + 1..]);
    let is_plain = !matches!(name, b"" | b"." | b"..") && !matches!(folder.last()?, b'/' | b'.');
    is_plain.then(|| (from_bytes(folder), OsStr::from_bytes(name)))
}

pub fn parent(path: &Path) -> &Path {
    split_plain(path).map_or_else(|| path.parent().unwrap_or(path), |(folder, _)| folder)
}

/// `Path::file_name`, but quicker.
pub fn file_name(path: &Path) -> Option<&OsStr> {
    split_plain(path).map(|(_, name)| name).or_else(|| path.file_name())
}

pub fn names(path: &Path) -> Vec<&[u8]> {
    let mut names = Vec::with_capacity(16);
    names.extend(bytes(path).split(|&byte| byte == b'/').filter(|name| !name.is_empty()));
    names
}

/// Where `path` is once `from`, which holds it or is it, has become `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) if rest.as_os_str().is_empty() => to.to_owned(),
        Ok(rest) => to.join(rest),
        Err(_) => path.to_owned(),
    }
}

/// `Path::starts_with` for paths that are already normal, at a tenth of the cost.
pub fn holds(folder: &Path, path: &Path) -> bool {
    let rest = bytes(path).strip_prefix(bytes(folder));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')) || bytes(folder) == b"/")
}

pub fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Only names below the nearest grant count: a project may itself live in a `vendor` folder. Nor
/// do those in `.git`, where a submodule keeps its hooks under its own path.
pub fn in_dependency_folder(path: &Path, grants: &[PathBuf]) -> bool {
    let below = grants.iter().filter_map(|grant| path.strip_prefix(grant).ok());
    below.min_by_key(|rest| rest.as_os_str().len()).is_some_and(|rest| {
        rest.iter().take_while(|name| *name != ".git").any(is_dependency_folder)
    })
}

pub fn is_dependency_folder(name: &OsStr) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|known| name == *known)
}

/// One spelling for all the names that a file system without letter case takes to be the same.
pub fn fold(path: &Path) -> Cow<'_, Path> {
    let raw = bytes(path);
    let folded = if !raw.is_ascii() {
        raw.split(|&byte| byte == b'/').map(fold_name).collect::<Vec<_>>().join(&b'/')
    } else if raw.iter().any(u8::is_ascii_uppercase) {
        raw.to_ascii_lowercase()
    } else {
        return Cow::Borrowed(path);
    };
    Cow::Owned(OsString::from_vec(folded).into())
}

fn fold_name(name: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(name) else { return name.to_ascii_lowercase() };
    let ignored = |c: &char| {
        matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
    };
    // By way of upper case, so that ligatures and the long s become plain letters.
    let upper = text.nfd().filter(|c| !ignored(c)).flat_map(char::to_uppercase);
    let folded: String = upper.flat_map(char::to_lowercase).collect();
    if matches!(&*folded, "" | "." | "..") { name.to_vec() } else { folded.into_bytes() }
}

/// Absolute paths in normal form.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct PathSet(BTreeSet<Vec<u8>>);

impl PathSet {
    pub fn insert(&mut self, path: &Path) -> bool {
        self.0.insert(bytes(path).to_vec())
    }

    pub fn remove(&mut self, path: &Path) -> bool {
        self.0.remove(bytes(path))
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(bytes(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|path| from_bytes(path))
    }

    /// The deepest member that is `path` or holds it.
    pub fn covering<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if self.0.is_empty() {
            return None;
        }
        let raw = bytes(path);
        let ends = std::iter::once(raw.len()).chain(memchr::memrchr_iter(b'/', raw));
        ends.map(|end| &raw[..end]).find(|start| self.0.contains(*start)).map(from_bytes)
    }

    /// The members that are `path` or lie in it.
    pub fn within(&self, path: &Path) -> Vec<PathBuf> {
        self.members_within(path).map(Path::to_owned).collect()
    }

    pub fn has_within(&self, path: &Path) -> bool {
        self.members_within(path).next().is_some()
    }

    fn members_within(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let raw = bytes(path);
        let from = self.0.range::<[u8], _>((Bound::Included(raw), Bound::Unbounded));
        // Longer names such as `a-b` sort between `a` and `a/b`.
        let is_near = move |member: &&Vec<u8>| {
            member.strip_prefix(raw).is_some_and(|rest| rest.first() <= Some(&b'/'))
        };
        let is_within = move |member: &&Vec<u8>| matches!(member.get(raw.len()), None | Some(b'/'));
        from.take_while(is_near).filter(is_within).map(|member| from_bytes(member))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Follows a rename.
    pub fn rename(&mut self, from: &Path, to: &Path, exchange: bool) {
        let (leaving, replaced) = (self.within(from), self.within(to));
        for path in leaving.iter().chain(&replaced) {
            self.remove(path);
        }
        self.extend(leaving.iter().map(|path| moved(path, from, to)));
        if exchange {
            self.extend(replaced.iter().map(|path| moved(path, to, from)));
        }
    }
}

impl<P: AsRef<Path>> Extend<P> for PathSet {
    fn extend<I: IntoIterator<Item = P>>(&mut self, paths: I) {
        self.0.extend(paths.into_iter().map(|path| bytes(path.as_ref()).to_vec()));
    }
}

impl<P: AsRef<Path>> FromIterator<P> for PathSet {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        Self(paths.into_iter().map(|path| bytes(path.as_ref()).to_vec()).collect())
    }
}

type ReadLink<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

/// Where a path leads, whether or not anything is there yet.
#[derive(Debug, Default)]
pub struct Trail {
    pub end: PathBuf,
    /// Every name that was looked up. A link put at any of them would change `end`.
    pub steps: Vec<PathBuf>,
    /// The steps that are links now.
    pub links: Vec<PathBuf>,
    /// A link was not followed, as the kernel would have failed with `ELOOP`.
    pub is_loop: bool,
}

impl Trail {
    /// Follows `path` from `start`, which is free of links.
    pub fn follow(start: &Path, path: &Path) -> Self {
        Self::follow_with(start, path, &|step| fs::read_link(step).ok())
    }

    /// Follows `path` in a tree that is about to change, whose links `read_link` gives.
    pub fn follow_with(start: &Path, path: &Path, read_link: ReadLink) -> Self {
        let mut trail = Self { end: start.to_owned(), ..Self::default() };
        trail.advance(path, read_link);
        trail
    }

    pub fn of(path: &Path) -> Self {
        Self::follow(Path::new("/"), path)
    }

    fn advance(&mut self, path: &Path, read_link: ReadLink) {
        for component in path.components() {
            match component {
                Component::RootDir => self.end = "/".into(),
                Component::ParentDir => _ = self.end.pop(),
                Component::Normal(name) => {
                    self.end.push(name);
                    self.steps.push(self.end.clone());
                    let Some(target) = read_link(&self.end) else { continue };
                    self.is_loop |= self.links.len() == MAX_LINKS;
                    if !self.is_loop {
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.advance(&target, read_link);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }
}

/// Reads a file that a command may have replaced with a link, a FIFO or something huge.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    read_open(&fs::File::options().read(true).custom_flags(flags).open(path)?, limit)
}

pub fn read_open(file: &fs::File, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit).read_to_end(&mut content)?;
    Ok(content)
}

/// In place, for a file that is mounted, or mounted on: a new one would not be.
pub fn overwrite(file: &fs::File, content: &[u8]) -> io::Result<()> {
    // Blank lines cover the old end, so that a reader never meets half of an old line.
    let mut padded = content.to_vec();
    padded.resize(content.len().max(file.metadata()?.len() as usize), b'\n');
    std::os::unix::fs::FileExt::write_all_at(file, &padded, 0)?;
    file.set_len(content.len() as u64)
}

/// A socket's path may be about a hundred bytes long, and `$ARI_HOME` alone can be longer.
pub fn by_short_path<T>(
    path: &Path,
    action: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    match path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() >= 100) {
        Some((folder, name)) => {
            crate::sys::files::by_short_name(folder, |folder| action(folder.join(name)))
        }
        None => action(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_joins_the_spellings_of_a_name() {
        for (spelling, plain) in [
            (".ENVRC", ".envrc"),
            ("con\u{fb01}g", "config"),
            ("hoo\u{212a}\u{17f}", "hooks"),
            (".g\u{200c}it", ".git"),
        ] {
            assert_eq!(fold(Path::new(spelling)), Path::new(plain));
        }
    }

    #[test]
    fn a_path_splits_as_the_standard_library_splits_it() {
        for text in
            ["/", "/a", "/a/b", "/a/b/", "/a//b", "/a/./b", "/a./b", "/a/..", "a", "./a", "a/."]
        {
            let path = Path::new(text);
            assert_eq!(bytes(parent(path)), bytes(path.parent().unwrap_or(path)), "{text}");
            assert_eq!(file_name(path), path.file_name(), "{text}");
        }
    }

    #[test]
    fn a_set_tells_a_folder_from_a_longer_name() {
        let mut set: PathSet = ["/a/b", "/a/b/c", "/a/b-c", "/a/bc"].into_iter().collect();
        assert_eq!(set.within(Path::new("/a/b")), ["/a/b", "/a/b/c"].map(PathBuf::from));
        assert_eq!(set.covering(Path::new("/a/b/x/y")), Some(Path::new("/a/b")));
        assert_eq!(set.covering(Path::new("/a/bx")), None);
        set.rename(Path::new("/a/b"), Path::new("/a/bc"), true);
        let expected = ["/a/b", "/a/b-c", "/a/bc", "/a/bc/c"].map(Path::new);
        assert_eq!(set.iter().collect::<Vec<_>>(), expected);
    }
}
