//! Which rule holds for a path.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::checker::Checker;
use crate::base::entry::Kind;
use crate::base::paths;
use crate::base::paths::{fold, in_dependency_folder, moved, parent};
use crate::base::pattern::first_names;

/// The first three are in order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Free,
    /// A protected name in a folder that the run made: allowed, and reported.
    Flagged,
    /// A protected name among the user's files.
    Named,
    Hook,
    /// Runs nothing, but becomes a hook or the config when the host renames it: a sample, the
    /// config's lock file, the hooks folder. The command may make its own, and not touch another's.
    Staging,
    Config,
    Pointer(Pointer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pointer {
    /// A `.git` file, which leads from a work tree to its git folder.
    DotGit,
    /// `commondir`, which leads from a linked worktree's git folder to the shared one.
    Common,
    /// `gitdir`, which leads back to the work tree.
    Back,
}

impl Class {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Free | Self::Flagged)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Free | Self::Flagged => "a link there would redirect a protected file",
            Self::Named => "a program on the host may run what it says without asking",
            Self::Hook => "git on the host runs hooks without asking",
            Self::Staging => "it can become a git hook or git's config",
            Self::Config => {
                "git's config can name programs to run; `git config` may change harmless settings"
            }
            Self::Pointer(_) => "it tells git where to find its config and hooks",
        }
    }
}

/// The tree as it is, or as it will be after a rename.
#[derive(Clone, Copy, Default)]
pub struct View<'a> {
    pub rename: Option<(&'a Path, &'a Path)>,
    pub exchange: bool,
}

impl View<'_> {
    /// Where the thing that will be at `path` is now.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match self.rename {
            Some((from, to)) if path.starts_with(to) => moved(path, to, from),
            Some((from, to)) if self.exchange => moved(path, from, to),
            _ => path.to_owned(),
        }
    }

    pub fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(self.locate(path)).ok()
    }

    /// What cannot be looked up may be there.
    fn may_hold(&self, folder: &Path, name: &str) -> bool {
        match fs::symlink_metadata(self.locate(&folder.join(name))) {
            Ok(metadata) => name != "HEAD" || !metadata.is_dir(),
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

/// Whether the arrival of this folded name can make its folder a repository.
pub fn marks_repository(name: &[u8]) -> bool {
    matches!(name, b"head" | b"objects" | b"refs" | b"commondir" | b"worktrees")
}

impl Checker {
    pub fn classify(&self, path: &Path, kind: Kind, view: View) -> Class {
        let folded = fold(path);
        let names = paths::names(&folded);
        let by_name = self.by_name(path, &folded, &names);
        if by_name == Class::Named {
            return by_name;
        }
        match self.by_repository(path, &names, kind, view) {
            Some((class, depth)) if !self.is_lifted(path, depth) => class,
            _ => by_name,
        }
    }

    fn by_name(&self, path: &Path, folded: &Path, names: &[&[u8]]) -> Class {
        let exact = self.places.exact.covering(folded).map(|node| paths::names(node).len());
        let mut class = Class::Free;
        // The deepest rule decides, so that an exception can open part of a protected folder.
        for end in (1..=names.len()).rev() {
            let matched = self.places.patterns.matching(&names[..end]);
            let here = match matched {
                Some((pattern, _)) if pattern.exception => break,
                _ if exact == Some(end) => Class::Named,
                Some((_, start)) => self.class_of_name(path, &names[..end], start),
                None => continue,
            };
            match here {
                _ if self.is_lifted(path, end) => {}
                Class::Named => return here,
                Class::Flagged => class = here,
                _ => {}
            }
        }
        class
    }

    /// The strictest class that any pattern which matches `names`, the start of `path`, gives it.
    fn class_of_name(&self, path: &Path, names: &[&[u8]], start: usize) -> Class {
        let (folder, name) = names.split_at(names.len() - 1);
        let longer = self.places.patterns.leading_through(folder).into_iter();
        let starts = longer.filter(|(_, rest)| rest.covers(name)).map(|(start, _)| start);
        let classes = starts.chain([start]).map(|start| {
            // Tools look for a project's files in its `.config` folder too.
            let in_config = start > 0 && names[start - 1] == b".config";
            let above = in_config.then(|| self.class_in(first_names(path, start - 1)));
            self.class_in(first_names(path, start)).max(above.unwrap_or(Class::Free))
        });
        classes.max().unwrap_or(Class::Free)
    }

    /// The class of a protected name in this folder.
    pub fn class_in(&self, folder: &Path) -> Class {
        if self.ownership.users_folders().contains(&fold(folder)) {
            Class::Named
        } else if in_dependency_folder(folder, &self.files.write) {
            Class::Free
        } else if self.ownership.is_in_made_folder(folder) {
            Class::Flagged
        } else {
            Class::Named
        }
    }

    /// The rule that matched the first `depth` names of `path` is lifted by naming that much or more.
    pub fn is_lifted(&self, path: &Path, depth: usize) -> bool {
        let mut named = self.files.named_write.iter().chain([&self.files.workspace]);
        named.any(|named| path.starts_with(named) && named.starts_with(first_names(path, depth)))
    }

    /// With the number of names that the rule matched.
    fn by_repository(
        &self,
        path: &Path,
        names: &[&[u8]],
        kind: Kind,
        view: View,
    ) -> Option<(Class, usize)> {
        let (&last, depth) = (names.last()?, names.len());
        for (index, &name) in names.iter().enumerate() {
            if name == b"hooks" && self.is_repository(first_names(path, index), None, view) {
                let inert = match depth - index {
                    1 => kind == Kind::Folder,
                    2 => kind == Kind::File && last.ends_with(b".sample"),
                    _ => false,
                };
                return Some((if inert { Class::Staging } else { Class::Hook }, index + 1));
            }
        }
        let class = match last {
            b".git" if kind != Kind::Folder => {
                return Some((Class::Pointer(Pointer::DotGit), depth));
            }
            b"config" | b"config.worktree" => Class::Config,
            b"config.lock" | b"config.worktree.lock" => Class::Staging,
            b"commondir" => Class::Pointer(Pointer::Common),
            b"gitdir" => Class::Pointer(Pointer::Back),
            _ => return None,
        };
        // Git cannot read a folder as its config, but the user's repository would be broken by one.
        let harmless = kind == Kind::Folder && !self.places.git_dirs.contains(&fold(parent(path)));
        (!harmless && self.is_repository(parent(path), path.file_name(), view))
            .then_some((class, depth))
    }

    /// Whether git could take this folder for a repository, once `arriving` is in it.
    pub fn is_repository(&self, folder: &Path, arriving: Option<&OsStr>, view: View) -> bool {
        let folded = fold(folder);
        if folded.ends_with(".git") || self.places.git_dirs.contains(&folded) {
            return true;
        }
        let arrives =
            |name: &str| arriving.is_some_and(|new| fold(new.as_ref()) == fold(name.as_ref()));
        let holds = |name: &str| arrives(name) || view.may_hold(folder, name);
        let head = arriving.is_some_and(|name| name == "HEAD") || view.may_hold(folder, "HEAD");
        // `refs/remotes/origin` holds a `HEAD` too, beside branches that may be called `config`.
        head && !folded.iter().any(|name| name == "refs")
            || (head || arrives("HEAD")) && holds("commondir")
            // A linked worktree uses this folder's config even if it has no `HEAD`.
            || holds("objects") && holds("refs") && (head || arrives("HEAD") || holds("worktrees"))
    }
}
