//! How much of a value in a start-up file could be a secret.

use std::path::Path;

use super::known::is_common;
use super::words::{default_start, group_length, is_in_name, unquoted};

/// A variable that is not exported may spell out this much: `false`, `main`, `1000`.
const MAX_SHORT_LENGTH: usize = 5;
/// So few letters and digits make no password.
const MAX_UNKNOWN_LENGTH: usize = 3;

pub fn literal_length(value: &str) -> usize {
    literal(value).chars().filter(|c| *c != ' ').count()
}

/// Whether `value` spells out next to nothing but common words.
pub fn is_plain(value: &str) -> bool {
    let literal = literal(value);
    let unknown = literal.split_whitespace().filter(|run| !is_common(run));
    unknown.flat_map(str::chars).nth(MAX_UNKNOWN_LENGTH).is_none()
}

pub fn is_short_and_plain(value: &str) -> bool {
    literal_length(value) <= MAX_SHORT_LENGTH && is_plain(value)
}

/// The runs of letters and digits that `value` spells out, beside its paths, variables, commands,
/// colours and options.
fn literal(value: &str) -> String {
    let plain = unquoted(value);
    let (mut runs, mut rest) = (String::new(), &*plain);
    let (mut starts_item, mut follows_variable) = (true, false);
    while let Some(first) = rest.chars().next() {
        let until = |ends: fn(char) -> bool| {
            rest.char_indices().skip(1).find(|(_, c)| ends(*c)).map_or(rest.len(), |(at, _)| at)
        };
        let past = |ends: fn(char) -> bool| rest.len().min(until(ends) + 1);
        let starts = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
        let is_echo = starts(&["$(echo "]) && !starts(&["$(echo $", "$(echo \"$"]);
        let length = match first {
            _ if starts_item && is_path(rest) || follows_variable && first == '/' => {
                until(|c| c == ':' || c.is_whitespace())
            }
            '-' if starts_item && starts(&["--"]) => until(|c| c != '-' && !is_in_name(c)),
            '$' if is_echo => "$(echo ".len(),
            '$' if starts(&["$(", "${"]) => {
                default_start(rest).unwrap_or_else(|| group_length(rest))
            }
            '$' if !value.starts_with('\'') => until(|c| !is_in_name(c) && !"[]".contains(c)),
            '`' => past(|c| c == '`'),
            '%' if starts(&["%{", "%F{", "%K{"]) => past(|c| c == '}'),
            _ if starts(&["\\e[", "\\E[", "\\033[", "\\x1b[", "\x1b["]) => past(|c| c == 'm'),
            _ => first.len_utf8(),
        };
        runs.push(if first.is_alphanumeric() { first } else { ' ' });
        let taken;
        (taken, rest) = rest.split_at(length);
        follows_variable = first == '$' && !taken.ends_with([' ', '-', '=']);
        starts_item =
            taken.ends_with([':', ' ', '\t', '\n', '(']) || default_start(taken).is_some();
    }
    runs
}

/// A key may start with a slash too, but not with a folder of this machine.
pub fn is_path(text: &str) -> bool {
    let top = text.strip_prefix('/').and_then(|rest| rest.split(['/', ':', ' ']).next());
    ["~/", "./", "../"].iter().any(|start| text.starts_with(start))
        || top.is_some_and(|top| !top.is_empty() && Path::new("/").join(top).exists())
}

/// Whether letters and digits alternate in `run` as in a generated key, and in no name.
pub fn is_key(run: &str) -> bool {
    let pairs = run.as_bytes().windows(2);
    run.len() >= 12
        && pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count() >= 3
}
