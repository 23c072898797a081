//! What a workspace's runs keep for each other, and the host never uses: the private home folder,
//! and the changes to package caches.
//!
//! ```text
//! folders/home   the private home folder
//! folders/HASH   the private counterpart of a folder elsewhere
//! caches/        laid out by each system in its own way
//! layout         which names in folders/ the sandbox put there
//! shadowed/      what runs had kept at a name that is now a grant's
//! size           as last measured
//! ```

mod layout;
mod size;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub use self::layout::{Item, Items, Session};
pub use self::size::{Settings, disk_usage};
use super::private::{cache_name, clear, subfolders};
use crate::base::state::State;
use crate::policy::Policy;

/// Holds a workspace's further stores.
const OTHERS: &str = "stores";

#[derive(Clone, Debug, Default)]
pub struct Store {
    folder: PathBuf,
    /// It was over its limit when last measured, so it takes nothing new.
    pub is_full: bool,
}

impl Store {
    /// State steers the runs that read it. So the gateway and each MCP server have a store of their
    /// own, and so do runs that may not change the workspace.
    pub fn of(state: &State, policy: &Policy) -> Self {
        let files = &policy.files;
        let writes = crate::base::paths::is_within(&files.workspace, &files.write);
        let parts =
            policy.store_owner.as_deref().into_iter().chain((!writes).then_some("read-only"));
        let (owner, shared) =
            (Vec::from_iter(parts).join("-"), state.workspace_path(&files.workspace));
        if owner.is_empty() {
            return Self::at(shared);
        }
        let label: String =
            owner.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(24).collect();
        Self::at(shared.join(OTHERS).join(format!("{label}.{}", cache_name(owner.as_ref()))))
    }

    pub fn at(folder: PathBuf) -> Self {
        Self { folder, is_full: false }
    }

    /// Every store in a folder from [`State::workspace_path`].
    pub fn all_in(workspace: &Path) -> Vec<Self> {
        let mut others = Vec::from_iter(subfolders(&workspace.join(OTHERS)));
        others.sort();
        let all = [workspace.to_owned()].into_iter().chain(others).map(Self::at);
        all.filter(|store| store.parts().iter().any(|part| part.exists())).collect()
    }

    /// `None` for the store that the workspace's ordinary runs share.
    pub fn owner(&self) -> Option<&str> {
        self.folder.parent().filter(|above| above.ends_with(OTHERS))?;
        self.folder.file_stem()?.to_str()
    }

    pub fn folders(&self) -> PathBuf {
        self.folder.join("folders")
    }

    pub fn home(&self) -> PathBuf {
        self.folders().join("home")
    }

    pub fn counterpart(&self, folder: &Path) -> PathBuf {
        self.folders().join(cache_name(folder))
    }

    pub fn caches(&self) -> PathBuf {
        self.folder.join("caches")
    }

    fn layout_file(&self) -> PathBuf {
        self.folder.join("layout")
    }

    fn shadowed(&self) -> PathBuf {
        self.folder.join("shadowed")
    }

    fn parts(&self) -> [PathBuf; 3] {
        [self.folders(), self.caches(), self.shadowed()]
    }

    /// The layout's file, locked. Whoever changes the layout, or asks if a run is live, holds this.
    fn lock_layout(&self) -> io::Result<File> {
        let path = self.layout_file();
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock().map(|()| file)
    }

    /// Empties the store. `false` if a live run uses it.
    pub fn clear(&self) -> io::Result<bool> {
        let layout = self.lock_layout()?;
        match File::open(self.folders()).map(|folders| folders.try_lock()) {
            Ok(Err(TryLockError::WouldBlock)) => return Ok(false),
            Ok(Err(TryLockError::Error(error))) => return Err(error),
            Ok(Ok(())) | Err(_) => {}
        }
        layout.set_len(0)?;
        let _ = fs::remove_file(self.size_file());
        for part in self.parts() {
            clear(&part);
            if part.exists() {
                fs::remove_dir_all(part)?;
            }
        }
        Ok(true)
    }
}

/// Whether many tools keep their state side by side in this folder, given from the home folder.
pub fn is_shared_folder(folder: &Path) -> bool {
    ["", ".cache", ".config", ".local", ".local/share", ".local/state"]
        .iter()
        .any(|shared| folder == Path::new(shared))
}
