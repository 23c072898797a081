//! What the closing summary says of a secret that was readable for a moment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::text::printable;

const MAX_NAMED: usize = 10;

#[derive(Debug, Default)]
pub struct Exposed(BTreeSet<PathBuf>);

impl Exposed {
    /// The line for this file, unless it has had one.
    pub fn notice(&mut self, path: &Path) -> Option<String> {
        let is_new = self.0.len() <= MAX_NAMED && self.0.insert(path.to_owned());
        let subject = if self.0.len() > MAX_NAMED {
            "more secret files".into()
        } else {
            printable(path).to_string()
        };
        is_new.then(|| format!("{subject} changed on the host during the run, and may have been read before being hidden"))
    }
}
