//! `/usr/bin/git`, `cc`, `make` and `python3` are stubs, which start the selected developer tools.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::paths::read_regular;
use crate::policy::Policy;

/// What `xcode-select` sets.
const SELECTIONS: [&str; 2] =
    ["/private/var/db/xcode_select_link", "/private/var/select/developer_dir"];
/// The stubs load this, so a folder without it is not Xcode, and is not opened.
const LIBRARY: &str = "usr/lib/libxcrun.dylib";
const MAX_DATABASE_BYTES: u64 = 8 << 20;

/// Wherever they are installed. Xcode's tools load frameworks from all over its bundle.
pub fn installations(policy: &Policy) -> Vec<PathBuf> {
    let named = policy.environment.get(OsStr::new("DEVELOPER_DIR")).map(Path::new);
    let installation = |selected: &Path| {
        let real = selected.canonicalize().ok()?;
        let bundle = real.ancestors().find(|it| it.extension().is_some_and(|it| it == "app"));
        let developer = bundle.map_or_else(|| real.clone(), |it| it.join("Contents/Developer"));
        developer.join(LIBRARY).is_file().then(|| bundle.unwrap_or(&real).to_owned())
    };
    let selected = named.into_iter().chain(SELECTIONS.map(Path::new));
    selected.filter_map(installation).filter(|it| !policy.files.home.starts_with(it)).collect()
}

/// Where the host's stubs last found each tool. Without it, each starts `xcodebuild` to ask.
pub fn lookup_cache() -> Option<Vec<u8>> {
    let path = std::env::temp_dir().join("xcrun_db");
    let is_users = path.symlink_metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
    read_regular(&path, MAX_DATABASE_BYTES).ok().filter(|_| is_users)
}
