//! Without namespaces, programs that ignore `HOME` and `TMPDIR` spell out the host's paths. This
//! table says which private path each of those stands for. It decides no access: the private path is
//! judged like any other.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::base::paths::{bytes, holds};

#[derive(Clone, Debug, Default)]
pub struct Spellings {
    /// The innermost folder decides. One without a counterpart is the real thing.
    folders: BTreeMap<PathBuf, Option<PathBuf>>,
    /// In this one, only dot-names have a counterpart.
    home: PathBuf,
}

impl Spellings {
    pub fn set_home(&mut self, home: &Path, private: &Path) {
        self.home = home.to_owned();
        self.redirect(home, private);
    }

    pub fn redirect(&mut self, folder: &Path, private: &Path) {
        self.folders.insert(folder.to_owned(), Some(private.to_owned()));
    }

    pub fn keep(&mut self, path: &Path) {
        self.folders.entry(path.to_owned()).or_default();
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    /// `path` is absolute, and has no `.` and no doubled slash. The way to the folder that holds the
    /// private home folder stays real, or `mkdir -p $HOME/.x` would walk into that home folder twice.
    pub fn private(&self, path: &Path) -> Option<PathBuf> {
        let (folder, private) = self.folders.iter().rfind(|(folder, _)| holds(folder, path))?;
        let (private, rest) = (private.as_ref()?, path.strip_prefix(folder).ok()?);
        let is_home = *folder == self.home;
        if is_home && (!bytes(rest).starts_with(b".") || holds(path, private)) {
            return None;
        }
        // With `..`, a path may leave the folder again.
        let (mut depth, floor) = (0, usize::from(is_home));
        for name in rest.components() {
            match name {
                Component::ParentDir if depth <= floor => return None,
                Component::ParentDir => depth -= 1,
                _ => depth += 1,
            }
        }
        Some(if depth == 0 && bytes(rest).is_empty() {
            private.clone()
        } else {
            private.join(rest)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_ground_has_a_counterpart() {
        let mut table = Spellings::default();
        table.set_home("/h".as_ref(), "/h/.local/ari/home".as_ref());
        table.redirect("/tmp".as_ref(), "/tmp/run/t".as_ref());
        table.redirect("/h/.tool/cache".as_ref(), "/mirror".as_ref());
        ["/tmp/run", "/h/.local/ari", "/h/.tool"].iter().for_each(|it| table.keep(it.as_ref()));
        for (path, private) in [
            ("/tmp", Some("/tmp/run/t")),
            ("/tmp/a/../b", Some("/tmp/run/t/a/../b")),
            ("/h/.local/share", Some("/h/.local/ari/home/.local/share")),
            ("/h/.tool/cache/x", Some("/mirror/x")),
            ("/tmp/run/t/a", None),
            ("/tmpfile", None),
            ("/tmp/../etc", None),
            ("/h", None),
            ("/h/notes", None),
            ("/h/.x/../notes", None),
            ("/h/.local", None),
            ("/h/.tool/bin", None),
        ] {
            assert_eq!(table.private(path.as_ref()), private.map(PathBuf::from), "{path}");
        }
    }
}
