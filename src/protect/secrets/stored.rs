//! For `profile check`: keys that a tool has saved in a granted folder, under names of its own.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::content::{self, Check};
use crate::base::entry::Kind;
use crate::base::paths::is_dependency_folder;
use crate::base::walk::list;

const SETTINGS_EXTENSIONS: [&str; 10] =
    ["json", "jsonc", "yaml", "yml", "toml", "ini", "conf", "cfg", "env", "txt"];
/// Settings lie near the top, and histories below may be large.
const MAX_FILES: usize = 2000;

/// The files at or in `grant` that hold a key, the shallowest first.
pub fn stored_keys(grant: &Path) -> Vec<PathBuf> {
    let (mut waiting, mut listed) = (VecDeque::from([grant.to_owned()]), Vec::new());
    let mut files = Vec::from_iter(grant.is_file().then(|| grant.to_owned()));
    while let Some(folder) = waiting.pop_front().filter(|_| files.len() < MAX_FILES) {
        let _ = list(&folder, &mut listed);
        for item in
            listed.iter().filter(|item| item.name != ".git" && !is_dependency_folder(&item.name))
        {
            let path = folder.join(&item.name);
            let is_known = |extension| SETTINGS_EXTENSIONS.iter().any(|known| extension == *known);
            match item.kind {
                Kind::Folder => waiting.push_back(path),
                Kind::File if path.extension().is_none_or(is_known) => files.push(path),
                _ => {}
            }
        }
    }
    let holds_key = |path: &PathBuf| {
        content::read(path, Check::Config)
            .is_ok_and(|bytes| Check::Config.inspect(&bytes).is_some())
    };
    files.into_iter().take(MAX_FILES).filter(holds_key).collect()
}
