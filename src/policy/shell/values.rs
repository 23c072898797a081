//! How much of a value in a start-up file could be a secret.

use std::path::Path;

use super::words::{default_start, group_length, is_in_name, unquoted};

/// How many letters and digits `value` spells out, beside its paths, variables, commands, colours
/// and options.
pub fn literal_length(value: &str) -> usize {
    let plain = unquoted(value);
    let (mut count, mut rest) = (0, &*plain);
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
            _ => {
                count += usize::from(first.is_alphanumeric());
                first.len_utf8()
            }
        };
        let taken;
        (taken, rest) = rest.split_at(length);
        follows_variable = first == '$' && !taken.ends_with([' ', '-', '=']);
        starts_item =
            taken.ends_with([':', ' ', '\t', '\n', '(']) || default_start(taken).is_some();
    }
    count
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
