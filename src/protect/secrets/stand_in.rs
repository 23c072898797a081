//! Decides what one secret file shows in place of its content.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;

use super::content::{self, Check, Finding};
use super::masks::{Mask, Shown, Source};
use super::names::Rule;
use crate::base::paths;
use crate::base::paths::fold;
use crate::base::text::shell_word;
use crate::protect::git::history::Version;

const NOTICE: &str =
    "# ari-supervise hides this file, because it holds secrets. This text stands in for it.\n";
const MAX_NOTICE_BYTES: u64 = 64 << 10;

/// Why a file is taken for a secret.
#[derive(Debug)]
pub enum Evidence {
    Name,
    Content { real: Vec<u8>, finding: Finding },
}

impl Evidence {
    /// `None` if the regular file at `path` is harmless.
    pub fn gather(path: &Path, rule: Rule) -> Option<Self> {
        let Rule::Inspect(check) = rule else { return Some(Self::Name) };
        match content::read(path, check) {
            Ok(real) => check.inspect(&real).map(|finding| Self::Content { real, finding }),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            // Tests leave such files, and no key is of use to someone who may not read it.
            Err(_) if check == Check::KeyAlone => None,
            // The command could change the mode of a file that is closed now.
            Err(_) => Some(Self::Name),
        }
    }

    /// `staged` is what git's index has for the file. `None` if that gives away as much: a test key
    /// in the history needs no mask.
    pub fn mask(self, path: &Path, staged: Option<Version>) -> Option<Mask> {
        let real = || content::read(path, Check::Whole).unwrap_or_default();
        let Some(Version { content, executable }) = staged else {
            // A script that is shown without its secret still runs.
            let executable = matches!(&self, Self::Content { finding, .. } if finding.shown.is_some())
                && path.symlink_metadata().is_ok_and(|real| real.mode() & 0o100 != 0);
            let content = match self {
                Self::Content { finding, .. } => finding.shown.unwrap_or_else(|| notice(path, &[])),
                Self::Name if is_dotenv(path) => notice(path, &content::variable_names(&real())),
                Self::Name => Vec::new(),
            };
            let shown = Shown::File { content, executable };
            return Some(Mask { shown, source: Source::Nowhere, reported: true });
        };
        let differs = match self {
            Self::Name if is_shared_dotenv(path) => (real() != content).then_some(true)?,
            Self::Name => real() != content,
            Self::Content { real, finding: Finding { values, .. } } => {
                let is_staged = |value: &String| content.contains_str(value);
                let is_known = !values.is_empty() && values.iter().all(is_staged);
                (!is_known && !content.starts_with(&real)).then_some(true)?
            }
        };
        let shown = Shown::File { content, executable };
        Some(Mask { shown, source: Source::Index, reported: differs })
    }
}

/// A copy's name counts too, but not an editor's binary file.
pub fn is_dotenv(path: &Path) -> bool {
    let name = fold(Path::new(path.file_name().unwrap_or_default()));
    let name = paths::bytes(&name);
    [".env", ".dev.vars"].iter().any(|mark| name.contains_str(mark))
        && super::copies::edited(name).is_none()
}

/// Frameworks have projects commit `.env.development` and its kin, and keep each person's secrets
/// in `.env` or a `.local` one.
pub fn is_shared_dotenv(path: &Path) -> bool {
    let name = fold(Path::new(path.file_name().unwrap_or_default()));
    paths::bytes(&name).strip_prefix(b".env.").is_some_and(|mode| !mode.ends_with(b"local"))
}

/// Nothing but comments, so a program that loads it sets nothing.
fn notice(path: &Path, variables: &[String]) -> Vec<u8> {
    let mut text = format!(
        "{NOTICE}# The user can show it with: --read {}\n",
        shell_word(path).replace(['\n', '\r'], "?")
    );
    if !variables.is_empty() {
        text += "# It sets these variables:\n";
        variables.iter().for_each(|name| text.extend(["#   ", name, "\n"]));
    }
    text.into_bytes()
}

/// Whether the file at `path` is a copy of a [`notice`], with nothing but comments to any loader.
pub fn is_copied_notice(path: &Path) -> bool {
    let may_end_line = |it: char| it.is_control() || matches!(it, '\u{2028}' | '\u{2029}');
    let is_comment = |line: &str| line.starts_with('#') && !line.contains(may_end_line);
    let is_notice =
        |text: &str| text.starts_with(NOTICE) && text.split_terminator('\n').all(is_comment);
    is_dotenv(path)
        && paths::read_regular(path, MAX_NOTICE_BYTES)
            .is_ok_and(|it| it.to_str().is_ok_and(is_notice))
}

/// A line of an ignore file that matches just `file`, which starts at the top of the work tree.
pub fn ignore_line(file: &Path) -> Vec<u8> {
    let mut line = vec![b'/'];
    for &byte in paths::bytes(file) {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    line
}
