//! What a run may do with files, resolved to paths on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::pattern::literal_pattern;

/// Every path is absolute and free of links, and exists unless its field says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The folder that the command works in. Also the first of `write`, or else of `read`.
    pub workspace: PathBuf,
    /// Read grants that the user gave, and which may therefore hold secret files.
    pub read: Vec<PathBuf>,
    /// The workspace and the other write grants.
    pub write: Vec<PathBuf>,
    /// The write grants that hold a tool's own login, settings and history.
    pub tool_state: Vec<PathBuf>,
    /// Folders in `tool_state` that are empty at the start, and whose content the host never sees.
    pub private: Vec<PathBuf>,
    /// Protected settings files, each with the fields that may change. They need not exist.
    pub harmless: BTreeMap<PathBuf, Vec<String>>,
    /// Programs and libraries: readable, and not searched for secret files.
    pub tools: Vec<PathBuf>,
    /// System settings: readable as far as every user may read them.
    pub public: Vec<PathBuf>,
    /// Package caches, whose changes stay private. They need not exist.
    pub caches: Vec<PathBuf>,
    /// Files of which the private home folder gets a copy without credentials. They need not exist,
    /// and may be links.
    pub settings: Vec<PathBuf>,
    /// Those of `caches` and `settings` that are known to be missing, and so are in neither list.
    /// A run may still make them in its private home folder.
    pub missing: Vec<PathBuf>,
    /// Lines that go in front of the copy, for some of `settings`.
    pub added_settings: BTreeMap<PathBuf, String>,
    /// Character devices to read, write and control.
    pub devices: Vec<PathBuf>,
    /// What the copy holds, for those of `settings` that are a tool's login file.
    pub login_copies: BTreeMap<PathBuf, Vec<u8>>,
    /// Other spellings of the paths above, each with the real path that it leads to.
    pub aliases: Vec<(PathBuf, PathBuf)>,
    /// Patterns of names that cannot be changed. `~` and variables are already expanded. One that
    /// starts with `/` is absolute; any other applies at every depth of a grant.
    pub protect: Vec<String>,
    /// Patterns of secret files, in the same form. `!PATTERN` is an exception.
    pub hide: Vec<String>,
    /// Paths that the user named in `--read` or `--write`: such a file is not hidden.
    pub named_read: Vec<PathBuf>,
    /// Paths that the user named in `--write`: such a file is not protected. It need not exist.
    pub named_write: Vec<PathBuf>,
    /// The user's git config files in which a condition names the home folder.
    pub git_conditions_on_home: Vec<PathBuf>,
    /// It need not exist.
    pub home: PathBuf,
    /// `$ARI_HOME`, which no grant reaches.
    pub state: PathBuf,
}

impl Files {
    /// Where the host keeps what the command looks for at `path`.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        moved_by_xdg(path, &self.home).unwrap_or_else(|| path.to_owned())
    }

    /// Whether a variable that names `folder` leads its tool to a cache.
    pub fn has_cache_in(&self, folder: &Path) -> bool {
        folder != self.home
            && self.caches.iter().chain(&self.missing).any(|cache| cache.parent() == Some(folder))
    }

    pub fn keep_secret(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let pattern = literal_pattern(&path.canonicalize().unwrap_or(path));
            self.hide.push(pattern.clone());
            self.protect.push(pattern);
        }
    }
}

/// Where the user keeps `path` if a variable has moved its folder. The command does not get these
/// variables, and finds what is granted at the usual place.
pub fn moved_by_xdg(path: &Path, home: &Path) -> Option<PathBuf> {
    const FOLDERS: [(&str, &str); 4] = [
        (".config", "XDG_CONFIG_HOME"),
        (".cache", "XDG_CACHE_HOME"),
        (".local/share", "XDG_DATA_HOME"),
        (".local/state", "XDG_STATE_HOME"),
    ];
    // A launch asks about hundreds of paths, and most users set none of these.
    static MOVED: LazyLock<Vec<(&str, PathBuf)>> = LazyLock::new(|| {
        let moved = |(usual, variable)| Some((usual, PathBuf::from(std::env::var_os(variable)?)));
        FOLDERS.into_iter().filter_map(moved).filter(|(_, folder)| folder.is_absolute()).collect()
    });
    MOVED.iter().find_map(|(usual, folder)| {
        let rest = path.strip_prefix(home).ok()?.strip_prefix(usual).ok()?;
        (rest.iter().next().is_some() && *folder != home.join(usual)).then(|| folder.join(rest))
    })
}
