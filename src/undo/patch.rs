//! One path's change in git's patch format.

use std::fmt::{self, Write};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::content::read_all;
use super::difference::{Difference, Differences, is_in_git};
use crate::base::text::printable;
use crate::journal::log::{After, Before};
use crate::journal::node::Node;
use crate::journal::tree;
use crate::protect::secrets::{Names, Rule};

const MAX_TEXT_BYTES: u64 = 8 << 20;
/// After this, a file's patch is still right, only longer.
const PATIENCE: Duration = Duration::from_secs(2);

/// Why content is not shown.
#[derive(Debug, thiserror::Error)]
enum Unshown {
    #[error("it is a secret file")]
    Secret,
    #[error("it is binary")]
    Binary,
    #[error("it is larger than 8 MiB")]
    Large,
    #[error("it changed after the run")]
    ChangedSince,
    #[error("{0}")]
    Unreadable(#[from] io::Error),
}

pub struct Patcher<'a> {
    differences: &'a Differences<'a>,
    secrets: Names,
}

impl<'a> Patcher<'a> {
    pub fn new(differences: &'a Differences<'a>) -> Self {
        let scope = &differences.store.header.scope;
        let secrets = Names::of_patterns(&scope.hide, scope.workspace());
        Self { differences, secrets }
    }

    /// `None` where a patch has nothing to say: folders, times and git's own files.
    pub fn patch(&self, path: &Path, difference: &Difference) -> Option<String> {
        let has_content = |node: &Node| node.is_file() || node.target.is_some();
        let from = difference.came_from.unwrap_or(path);
        let before = self.differences.earlier(difference).filter(|old| has_content(&old.node));
        let after = difference.after.filter(|new| has_content(&new.node));
        if is_in_git(path) || is_in_git(from) {
            return None;
        }
        let replaced = difference
            .before
            .filter(|old| from != path && difference.went_to.is_none() && has_content(&old.node));
        let mut text = String::new();
        if replaced.is_some() {
            self.write(&mut text, (path, replaced), (path, None)).ok()?;
        }
        if before.zip(after).is_some_and(|(old, new)| old.node.kind() != new.node.kind()) {
            self.write(&mut text, (from, before), (from, None)).ok()?;
            self.write(&mut text, (path, None), (path, after)).ok()?;
        } else {
            self.write(&mut text, (from, before), (path, after)).ok()?;
        }
        (!text.is_empty()).then_some(text)
    }

    fn write(
        &self,
        out: &mut String,
        (from, before): (&Path, Option<&Before>),
        (to, after): (&Path, Option<&After>),
    ) -> fmt::Result {
        let scope = &self.differences.store.header.scope;
        let name = |prefix, path| quoted(prefix, scope.shorten(path));
        let mut head = String::new();
        match (before.map(|old| git_mode(&old.node)), after.map(|new| git_mode(&new.node))) {
            (None, None) => return Ok(()),
            (None, Some(new)) => writeln!(head, "new file mode {new}")?,
            (Some(old), None) => writeln!(head, "deleted file mode {old}")?,
            (Some(old), Some(new)) if old != new => {
                writeln!(head, "old mode {old}\nnew mode {new}")?
            }
            _ => {}
        }
        if from != to {
            writeln!(head, "rename from {}\nrename to {}", name("", from), name("", to))?;
        }
        let has_same_bytes = before.zip(after).is_some_and(|(old, new)| {
            old.node.is_file()
                && self.differences.kept(old).is_none()
                && old.node.inode == new.node.inode
        });
        let texts = if has_same_bytes {
            Ok(Default::default())
        } else {
            self.texts((from, before), (to, after))
        };
        match texts {
            Err(reason) => writeln!(head, "Content not shown: {reason}")?,
            Ok((old, new)) if old == new => {}
            Ok((old, new)) => {
                let side =
                    |present: bool, name| if present { name } else { "/dev/null".to_owned() };
                let old_name = side(before.is_some(), name("a/", from));
                let new_name = side(after.is_some(), name("b/", to));
                let (old, new): (Vec<_>, Vec<_>) =
                    (old.split_inclusive('\n').collect(), new.split_inclusive('\n').collect());
                let mut options = TextDiff::configure();
                let lines =
                    options.timeout(PATIENCE).newline_terminated(true).diff_slices(&old, &new);
                write!(head, "{}", lines.unified_diff().header(&old_name, &new_name))?;
            }
        }
        if !head.is_empty() {
            write!(out, "diff --git {} {}\n{head}", name("a/", from), name("b/", to))?;
        }
        Ok(())
    }

    fn texts(
        &self,
        (from, before): (&Path, Option<&Before>),
        (to, after): (&Path, Option<&After>),
    ) -> Result<(String, String), Unshown> {
        let rules = [from, to].map(|path| self.secrets.rule_at(path));
        if rules.contains(&Some(Rule::Hide)) {
            return Err(Unshown::Secret);
        }
        let (old, new) = (self.old_text(before)?, self.new_text(to, after)?);
        let holds_secret = |rule: &Rule| {
            matches!(rule, Rule::Inspect(check)
                if [&old, &new].iter().any(|text| check.inspect(text.as_bytes()).is_some()))
        };
        if rules.iter().flatten().any(holds_secret) { Err(Unshown::Secret) } else { Ok((old, new)) }
    }

    fn old_text(&self, before: Option<&Before>) -> Result<String, Unshown> {
        text_of(before.map(|before| &before.node), || {
            let kept = before.and_then(|before| self.differences.kept(before));
            Ok(self.differences.store.contents.read(kept.ok_or(Unshown::ChangedSince)?)?)
        })
    }

    fn new_text(&self, path: &Path, after: Option<&After>) -> Result<String, Unshown> {
        text_of(after.map(|after| &after.node), || match after {
            Some(After { copy: Some(copy), .. }) => {
                Ok(self.differences.store.contents.read(*copy)?)
            }
            Some(after) if tree::node(path)?.is_some_and(|now| after.node.looks_like(&now)) => {
                Ok(tree::file(path)?.take(after.node.size))
            }
            _ => Err(Unshown::ChangedSince),
        })
    }
}

fn text_of<R: Read>(
    node: Option<&Node>,
    open: impl FnOnce() -> Result<R, Unshown>,
) -> Result<String, Unshown> {
    let bytes = match node {
        None => Vec::new(),
        Some(Node { target: Some(target), .. }) => target.as_bytes().to_vec(),
        Some(node) if node.size > MAX_TEXT_BYTES => return Err(Unshown::Large),
        Some(_) => read_all(open()?.take(MAX_TEXT_BYTES))?,
    };
    if bytes.contains(&0) {
        Err(Unshown::Binary)
    } else {
        Ok(crate::journal::scope::escape_invalid(&bytes))
    }
}

fn git_mode(node: &Node) -> &'static str {
    match node.target {
        Some(_) => "120000",
        None if node.mode & 0o100 != 0 => "100755",
        None => "100644",
    }
}

/// A name as git writes it: in quotes, with octal escapes, unless it is plain.
fn quoted(prefix: &str, path: &Path) -> String {
    let path = path.strip_prefix("/").unwrap_or(path);
    let shown = printable(path);
    if Some(shown.as_str()) == path.to_str() && !shown.contains(['"', '\\']) {
        return format!("{prefix}{shown}");
    }
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
}

/// Keeps tabs and line ends, and escapes whatever else would steer a terminal.
pub fn write_printable(out: &mut impl Write, patch: &str) -> fmt::Result {
    for line in patch.split_inclusive('\n') {
        let body = line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line);
        let columns: Vec<_> = body.split('\t').map(printable).collect();
        write!(out, "{}{}", columns.join("\t"), &line[body.len()..])?;
    }
    Ok(())
}
