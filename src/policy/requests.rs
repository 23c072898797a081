//! Rules for HTTP requests, by method and path.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `GET /repos/me/*/issues/**`, `PUT,POST /notes` or `* /v1/**`. In the path, `*` is one segment and
/// a final `**` any number. `GET` covers `HEAD`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct RequestRule {
    methods: String,
    path: String,
}

impl RequestRule {
    /// `path` has no query. Servers differ in whether `%2F` ends a segment, so both readings must match.
    pub fn allows(&self, method: &str, path: &str) -> bool {
        let is_named = |it: &str| it == "*" || it == method || (it, method) == ("GET", "HEAD");
        self.methods.split(',').any(is_named)
            && is_plain(path)
            && matches(&self.path, path)
            && matches(&decoded(&self.path), &decoded(path))
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in pattern.split('/') {
        match (wanted, segments.next()) {
            ("**", _) => return true,
            ("*", Some(segment)) if !segment.is_empty() => {}
            (_, Some(segment)) if decoded(wanted) == decoded(segment) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

/// Whether no server would resolve `path` to another place than it spells.
pub fn is_plain(path: &str) -> bool {
    let path = decoded(path);
    path.starts_with('/')
        && !path.contains("//")
        && !path.contains(|it: char| it.is_control() || "\\;%?#".contains(it))
        && path.split('/').all(|segment| !matches!(segment.trim(), "." | ".."))
}

pub fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl FromStr for RequestRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |problem| format!("`{}` is not a request rule: {problem}", text.escape_debug());
        let (methods, path) = (text.trim().rsplit_once(char::is_whitespace))
            .ok_or_else(|| bad("write a method and a path, as in GET /v1/**"))?;
        let methods = methods.replace(char::is_whitespace, "").to_ascii_uppercase();
        let is_word = |it: &str| !it.is_empty() && it.bytes().all(|b| b.is_ascii_uppercase());
        if !methods.split(',').all(|method| method == "*" || is_word(method)) {
            return Err(bad("a method is a word such as GET, or *"));
        }
        if !is_plain(path) {
            return Err(bad("a path starts with /, and has no query, `..`, `;` or empty segment"));
        }
        let fixed = decoded(path.strip_suffix("/**").unwrap_or(path));
        if fixed.split('/').any(|segment| segment != "*" && segment.contains('*')) {
            return Err(bad("`*` stands for a whole segment, and `**` only at the end"));
        }
        Ok(Self { methods, path: path.into() })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.methods, self.path)
    }
}

impl TryFrom<String> for RequestRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<RequestRule> for String {
    fn from(rule: RequestRule) -> Self {
        rule.to_string()
    }
}
