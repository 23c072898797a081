//! The files that say where a git repository stands.

use std::path::Path;

use crate::base::paths::bytes;

const POSITIONS: [&str; 5] = ["HEAD", "index", "packed-refs", "refs", "reftable"];

/// By the name alone, which is all that is known while the run is live.
pub fn is_position_name(path: &Path) -> bool {
    let mut names = bytes(path).split(|&byte| byte == b'/');
    names.any(|name| POSITIONS.iter().any(|part| name == part.as_bytes()))
}
