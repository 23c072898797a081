//! Which paths a journal covers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::files::Files;
use crate::base::paths::{bytes, from_bytes, holds};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    workspace: OsString,
    grants: Vec<OsString>,
    /// The grants that the user named, rather than a profile.
    named: Vec<OsString>,
    home: OsString,
    state: OsString,
    /// Patterns of secret files.
    pub hide: Vec<String>,
}

impl Scope {
    pub fn of(files: &Files) -> Self {
        let list = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        Self {
            workspace: (&files.workspace).into(),
            grants: list(&files.write),
            named: list(&files.named_write),
            home: (&files.home).into(),
            state: (&files.state).into(),
            hide: files.hide.clone(),
        }
    }

    /// For a folder that the user has named during the run.
    pub fn add_grant(&mut self, path: &Path) {
        self.grants.push(path.into());
        self.named.push(path.into());
    }

    pub fn workspace(&self) -> &Path {
        self.workspace.as_ref()
    }

    pub fn grants(&self) -> impl Iterator<Item = &Path> {
        self.grants.iter().map(Path::new)
    }

    /// Tools keep logins, history and caches in the home folder's hidden names.
    pub fn is_tool_state(&self, path: &Path) -> bool {
        !holds(self.workspace(), path)
            && path.strip_prefix(&self.home).is_ok_and(|rest| {
                bytes(rest).starts_with(b".")
                    || cfg!(target_os = "macos") && rest.starts_with("Library/Application Support")
            })
    }

    /// Tool state that a profile grants is left out: copying a login or a large database at every
    /// launch would serve nobody.
    pub fn covers(&self, path: &Path) -> bool {
        let within = |roots: &[OsString]| roots.iter().any(|root| holds(root.as_ref(), path));
        let mut names = bytes(path).split(|&byte| byte == b'/').skip(1);
        within(&self.grants)
            && !holds(self.state.as_ref(), path)
            && (!self.is_tool_state(path) || within(&self.named))
            && names.all(|name| !matches!(name, b"" | b"." | b".."))
    }

    /// Whether something that the user named lies below this path.
    pub fn leads_on(&self, path: &Path) -> bool {
        self.named.iter().any(|named| holds(path, named.as_ref()))
    }

    /// For reports.
    pub fn show(&self, path: &Path) -> String {
        escape_invalid(self.shorten(path).as_os_str().as_encoded_bytes())
    }

    /// From the workspace if it is inside, and else absolute.
    pub fn shorten<'a>(&self, path: &'a Path) -> &'a Path {
        if let Some([b'/', rest @ ..]) = bytes(path).strip_prefix(bytes(self.workspace()))
            && !matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..])
        {
            return from_bytes(rest);
        }
        match path.strip_prefix(&self.workspace) {
            Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
            Ok(rest) => rest,
            Err(_) => path,
        }
    }
}

/// Text in which the bytes that are not UTF-8 are written `\xNN`.
pub fn escape_invalid(bytes: &[u8]) -> String {
    let pieces = bytes.utf8_chunks();
    pieces.map(|piece| format!("{}{}", piece.valid(), piece.invalid().escape_ascii())).collect()
}
