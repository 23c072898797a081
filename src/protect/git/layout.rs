//! Where a repository keeps its parts.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::config::{self, Config, Setting};
use crate::base::paths::{Trail, from_bytes, parent, read_regular};

pub const MAX_POINTER_BYTES: u64 = 8192;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Repository {
    /// The folder with `HEAD` and the index.
    pub git_dir: PathBuf,
    /// The folder with the config, hooks, refs and objects. A linked worktree shares it.
    pub common: PathBuf,
    /// The top of the work tree, where one is known.
    pub top: Option<PathBuf>,
}

impl Repository {
    /// Believes the pointer files, as git does.
    pub fn at_top(top: &Path) -> Option<Self> {
        let dot_git = Trail::follow(top, Path::new(".git")).end;
        let git_dir = if fs::metadata(&dot_git).ok()?.is_dir() {
            dot_git
        } else {
            Trail::follow(top, &read_pointer(&dot_git, "gitdir: ")?).end
        };
        Some(Self { top: Some(top.to_owned()), ..Self::at_git_dir(git_dir) })
    }

    pub fn at_git_dir(git_dir: PathBuf) -> Self {
        let common = read_pointer(&git_dir.join("commondir"), "")
            .map_or_else(|| git_dir.clone(), |path| Trail::follow(&git_dir, &path).end);
        let top = git_dir.ends_with(".git").then(|| parent(&git_dir).to_owned());
        Self { git_dir, common, top }
    }

    /// The last value in the repository's own config file.
    pub fn setting(&self, section: &str, key: &str) -> Option<Setting> {
        let text = read_regular(&self.common.join("config"), config::MAX_BYTES).ok()?;
        Config::parse(&text)?.settings().filter(|setting| setting.is(section, key)).last().cloned()
    }
}

pub fn read_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    pointer(&read_regular(file, MAX_POINTER_BYTES).ok()?, prefix).map(Path::to_owned)
}

/// The path in a `.git`, `commondir` or `gitdir` file.
pub fn pointer<'a>(content: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let path = content.strip_prefix(prefix.as_bytes())?.trim_end_with(|c| c == '\n' || c == '\r');
    (!path.is_empty() && !path.iter().any(u8::is_ascii_control)).then(|| from_bytes(path))
}
