//! Seatbelt's rules as data, and their text. Whatever a user wrote goes through [`quote`].

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::base::denial::Guarantee;
use crate::base::text::printable;

/// Seatbelt's reader takes no string of more than about a thousand bytes.
const MAX_STRING: usize = 900;

#[derive(Debug, thiserror::Error)]
#[error(
    "a macOS profile cannot name {}, which holds a control character or is not UTF-8; rename it",
    printable(.0)
)]
pub struct Unquotable(PathBuf);

#[derive(Clone, Debug)]
pub enum Filter {
    /// A path and all below it.
    Subpath(PathBuf),
    Literal(PathBuf),
    /// Searched for in the path.
    Regex(String),
    Folder,
    RegularFile,
    Link,
    /// Every user may read it.
    Public,
    /// A TCP port of this machine, at the `local` or the `remote` end. `None` is every port.
    Port(&'static str, Option<u16>),
    All(Vec<Self>),
    /// Never empty.
    Any(Vec<Self>),
    Not(Box<Self>),
}

impl Filter {
    pub fn regex(source: impl Into<String>) -> Self {
        Self::Regex(source.into())
    }

    /// `None` for no filter at all, which Seatbelt would read as "everything".
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut filters: Vec<_> = filters.into_iter().collect();
        if filters.len() > 1 { Some(Self::Any(filters)) } else { filters.pop() }
    }

    pub fn and(self, other: Self) -> Self {
        match self {
            Self::All(all) => Self::All(all.into_iter().chain([other]).collect()),
            one => Self::All(vec![one, other]),
        }
    }

    pub fn unless(self, other: impl Into<Option<Self>>) -> Self {
        match other.into() {
            Some(other) => self.and(Self::Not(other.into())),
            None => self,
        }
    }

    fn write(&self, depth: usize, text: &mut String) -> Result<(), Unquotable> {
        let (head, inner): (String, &[Self]) = match self {
            Self::Subpath(path) => (format!("subpath {}", quote(path.as_ref())?), &[]),
            Self::Literal(path) => (format!("literal {}", quote(path.as_ref())?), &[]),
            Self::Regex(source) => (format!("regex {}", quote(source.as_ref())?), &[]),
            Self::Folder => ("vnode-type DIRECTORY".into(), &[]),
            Self::RegularFile => ("vnode-type REGULAR-FILE".into(), &[]),
            Self::Link => ("vnode-type SYMLINK".into(), &[]),
            Self::Public => ("file-mode #o0004".into(), &[]),
            Self::Port(end, Some(port)) => (format!("{end} tcp \"localhost:{port}\""), &[]),
            Self::Port(end, None) => (format!("{end} tcp \"localhost:*\""), &[]),
            Self::All(all) => ("require-all".into(), all),
            Self::Any(any) => ("require-any".into(), any),
            Self::Not(filter) => ("require-not".into(), std::slice::from_ref(filter)),
        };
        *text += &format!("\n{}({head}", "  ".repeat(depth));
        inner.iter().try_for_each(|filter| filter.write(depth + 1, text))?;
        text.push(')');
        Ok(())
    }
}

/// Why a rule is there: its comment in the profile, and the answer of `profile explain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    pub guarantee: Guarantee,
    pub text: &'static str,
    /// Naming the path in `--read` or `--write` lifts the rule.
    pub yields: bool,
}

impl Reason {
    pub const fn new(guarantee: Guarantee, text: &'static str) -> Self {
        Self { guarantee, text, yields: false }
    }

    pub const fn yielding(self) -> Self {
        Self { yields: true, ..self }
    }
}

#[derive(Debug)]
pub struct Rule {
    pub allows: bool,
    /// With spaces between them.
    pub operations: &'static str,
    /// Any one of them. Never empty.
    pub filters: Vec<Filter>,
    pub reason: Reason,
}

/// The last rule that matches decides, except that Seatbelt lets a rule for one operation beat any
/// rule for its family, such as `file-write*`. So none but denials name a single way of writing,
/// and they come last: then both readings give the same verdict.
#[derive(Debug, Default)]
pub struct Rules(pub Vec<Rule>);

impl Rules {
    pub fn allow(
        &mut self,
        operations: &'static str,
        reason: Reason,
        filters: impl IntoIterator<Item = Filter>,
    ) {
        self.add(true, operations, reason, Vec::from_iter(filters));
    }

    pub fn deny(
        &mut self,
        operations: &'static str,
        reason: Reason,
        filters: impl IntoIterator<Item = Filter>,
    ) {
        self.add(false, operations, reason, Vec::from_iter(filters));
    }

    fn add(
        &mut self,
        allows: bool,
        operations: &'static str,
        reason: Reason,
        filters: Vec<Filter>,
    ) {
        // A rule without a filter would hold for everything.
        self.0.extend((!filters.is_empty()).then_some(Rule {
            allows,
            operations,
            filters,
            reason,
        }));
    }

    /// `tag` marks each denial in the system's log.
    pub fn to_text(&self, tag: &str) -> Result<String, Unquotable> {
        let mut text = String::new();
        for Rule { allows, operations, filters, reason } in &self.0 {
            text += &format!("\n; {}: {}\n", reason.guarantee, reason.text);
            text += &match allows {
                true => format!("(allow {operations}"),
                false => format!("(deny {operations} (with message {})", quote(tag.as_ref())?),
            };
            filters.iter().try_for_each(|filter| filter.write(1, &mut text))?;
            text += "\n)\n";
        }
        Ok(text)
    }
}

/// An expression whose value is exactly `text`.
pub fn quote(text: &OsStr) -> Result<String, Unquotable> {
    let plain = text.to_str().filter(|text| !text.contains(char::is_control));
    let mut rest = plain.ok_or_else(|| Unquotable(text.into()))?;
    let mut pieces = Vec::new();
    loop {
        let (piece, more) = rest.split_at(rest.floor_char_boundary(MAX_STRING));
        pieces.push(format!("\"{}\"", piece.replace('\\', r"\\").replace('"', "\\\"")));
        match (more, &pieces[..]) {
            ("", [only]) => return Ok(only.clone()),
            ("", _) => return Ok(format!("(string-append {})", pieces.join(" "))),
            _ => rest = more,
        }
    }
}
