//! sccache finds its entries by listing its cache, and passes over links. Without a mount no folder
//! lists the host's files beside the run's, so the private cache gets copies of the newest.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::redirects::{Purpose, Redirects};
use super::resolve::entry_at;

/// What is older stays a link, and is compiled again.
const MAX_BYTES: u64 = 512 << 20;

/// Call before `program` is executed, so that only a run which uses sccache pays.
pub fn copy_entries_for(program: &Path, redirects: &Redirects) {
    if !program.ends_with("sccache") {
        return;
    }
    redirects.copied_for_sccache.get_or_init(|| {
        let mut all = Vec::from_iter(redirects.caches().flat_map(|cache| entries(&cache.from)));
        all.sort_by_key(|(used, ..)| Reverse(*used));
        let mut bytes = 0;
        for (_, size, path) in all {
            bytes += size;
            if bytes > MAX_BYTES {
                break;
            }
            // An entry that is missing only costs a compilation.
            let _ = entry_at(&path).and_then(|entry| redirects.apply(entry, Purpose::Content));
        }
    });
}

/// The files at `a/b/abHASH`, each with its last use and its size. `SCCACHE_DIR` may name any
/// folder, so this layout is what tells sccache's cache from others.
fn entries(cache: &Path) -> Vec<(SystemTime, u64, PathBuf)> {
    let named = |folder: &Path, length: usize| {
        let items = fs::read_dir(folder).into_iter().flatten().flatten();
        Vec::from_iter(items.filter(|item| item.file_name().len() == length))
    };
    let folders = named(cache, 1).into_iter().flat_map(|outer| named(&outer.path(), 1));
    let described = |item: fs::DirEntry| {
        let file = item.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((file.modified().ok()?, file.len(), item.path()))
    };
    folders.flat_map(|folder| named(&folder.path(), 64)).filter_map(described).collect()
}
