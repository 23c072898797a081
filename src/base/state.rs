//! The supervisor's own folder, `$ARI_HOME`.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("there is no home folder to keep state in; set HOME or ARI_HOME")]
    NoHome,
    #[error("cannot use {path} for state (set ARI_HOME to a folder that you can write)")]
    Unusable { path: PathBuf, source: io::Error },
    #[error("the state folder {0} belongs to another user; set ARI_HOME to a folder of your own")]
    OtherOwner(PathBuf),
}

#[derive(Clone, Debug)]
pub struct State {
    root: PathBuf,
}

impl State {
    /// Opens `$ARI_HOME`, or `~/.ari`.
    pub fn open() -> Result<Self, StateError> {
        Self::open_at(&Self::place().ok_or(StateError::NoHome)?)
    }

    /// For a command that keeps nothing, and so works where the folder cannot be made.
    pub fn open_to_read() -> Result<Self, StateError> {
        match Self::open() {
            Err(StateError::Unusable { path, .. }) if !path.exists() => Ok(Self { root: path }),
            opened => opened,
        }
    }

    /// For a command to which a missing folder is news.
    pub fn open_if_there() -> Result<Self, StateError> {
        let root = Self::place().ok_or(StateError::NoHome)?;
        if root.try_exists().unwrap_or(true) { Self::open_at(&root) } else { Ok(Self { root }) }
    }

    /// The state folder if it exists. Nothing is created.
    pub fn existing() -> Option<Self> {
        Some(Self { root: Self::place()?.canonicalize().ok()? })
    }

    fn place() -> Option<PathBuf> {
        let named = std::env::var_os("ARI_HOME").filter(|path| !path.is_empty());
        let default = || std::env::home_dir().map(|home| home.join(".ari"));
        named.map(|path| expand_tilde(path.into())).or_else(default)
    }

    /// Makes the folder if it is missing, and closes it to other users.
    pub fn open_at(path: &Path) -> Result<Self, StateError> {
        let unusable = |source| StateError::Unusable { path: path.to_owned(), source };
        make_private_folder(path).map_err(unusable)?;
        let root = path.canonicalize().map_err(unusable)?;
        let metadata = fs::metadata(&root).map_err(unusable)?;
        if metadata.uid() != nix::unistd::geteuid().as_raw() {
            return Err(StateError::OtherOwner(root));
        }
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(&root, Permissions::from_mode(0o700)).map_err(unusable)?;
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder below the root, made if it is missing.
    pub fn folder(&self, name: impl AsRef<Path>) -> Result<PathBuf, StateError> {
        let path = self.root.join(name);
        match make_private_folder(&path) {
            Ok(()) => Ok(path),
            Err(source) => Err(StateError::Unusable { path, source }),
        }
    }

    /// Where things are remembered for one workspace. It may not exist yet.
    pub fn workspace_path(&self, workspace: &Path) -> PathBuf {
        workspace_folder(&self.root, workspace)
    }
}

/// [`State::workspace_path`], for those who hold only the state's path.
pub fn workspace_folder(state: &Path, workspace: &Path) -> PathBuf {
    let digest = Sha256::digest(workspace.as_os_str().as_bytes());
    state.join("workspaces").join(hex::encode(&digest[..16]))
}

/// For a path that no shell has seen, as in a config file, a Dockerfile or an MCP client's settings.
pub fn expand_tilde(path: PathBuf) -> PathBuf {
    let expanded =
        path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or(path)
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
