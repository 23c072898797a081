//! An interactive shell's start-up files, without the secrets that they export.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::{Environment, passes};
use super::profile::EnvRules;
use crate::base::text::{decode, printable};
use crate::protect::secrets::content::{self, Check};

/// The profile that an interactive shell gets beside the others.
pub const PROFILE: &str = "shell";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    Zsh,
}

#[derive(Clone, Debug)]
pub struct Shell {
    pub dialect: Dialect,
    pub is_login: bool,
    /// Each start-up file by the path at which the shell looks for it, with what it may hold inside.
    pub startup: Vec<(PathBuf, String)>,
    /// The variables whose values were taken out.
    pub blanked: BTreeSet<String>,
}

impl Shell {
    /// `None` unless `command` is a shell that will read its start-up files and show a prompt.
    pub fn of(command: &[OsString], on_terminal: bool) -> Option<Self> {
        let (program, options) = command.split_first()?;
        let dialect = match Path::new(program).file_name()?.to_str()? {
            "bash" => Dialect::Bash,
            "zsh" => Dialect::Zsh,
            _ => return None,
        };
        let (mut is_login, mut is_interactive) = (false, on_terminal);
        for option in options {
            match option.to_str()? {
                "-i" => is_interactive = true,
                "-l" | "--login" => is_login = true,
                "-il" | "-li" => (is_login, is_interactive) = (true, true),
                _ => return None,
            }
        }
        let (startup, blanked) = Default::default();
        is_interactive.then_some(Self { dialect, is_login, startup, blanked })
    }

    /// `files` are each as spelled, with its real path. Gives a notice for each that is left out.
    pub fn read_startup(
        &mut self,
        files: Vec<(PathBuf, PathBuf)>,
        rules: &EnvRules,
        outside: &Environment,
    ) -> Vec<String> {
        let read = |real: &Path| {
            let bytes = content::read(real, Check::Settings).ok()?;
            let text = decode(&bytes).ok().filter(|_| bytes.len() <= content::MAX_BYTES)?;
            // A comment may hold a key that is no longer in use.
            let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            Some(code.flat_map(|line| [line, "\n"]).collect::<String>())
        };
        let texts = Vec::from_iter(files.into_iter().map(|(path, real)| (path, read(&real))));
        let mut exported = BTreeSet::from_iter(outside.keys().filter_map(|name| name.to_str()));
        exported.extend(texts.iter().flat_map(|(_, text)| text).flat_map(|text| exports(text)));
        exported.retain(|name| !passes(rules, name));

        let mut notices = Vec::new();
        for (path, text) in &texts {
            let blanked = text.as_ref().map(|text| blank(text, &exported, &mut self.blanked));
            match blanked.and_then(without_tokens) {
                Some(text) => self.startup.push((path.clone(), text)),
                None => notices.push(format!(
                    "the shell starts without {}, whose secrets cannot be told from the rest; move \
                     them to a file of their own",
                    printable(path)
                )),
            }
        }
        notices
    }
}

/// Such as one in an alias, or in a variable that is not exported.
fn without_tokens(text: String) -> Option<String> {
    let Some(finding) = Check::Settings.inspect(text.as_bytes()) else { return Some(text) };
    String::from_utf8(finding.shown?).ok()
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The names that follow `export` or `declare -x` in a command.
fn exports(text: &str) -> Vec<&str> {
    let keywords = ["export ", "export\t", " -x ", " -gx ", " -xg ", " -rx "];
    let mut names = Vec::new();
    for (at, keyword) in keywords.iter().flat_map(|keyword| text.match_indices(keyword)) {
        let mut rest = &text[at + keyword.len()..];
        loop {
            rest = rest.trim_start_matches([' ', '\t']);
            let length = if rest.starts_with("\\\n") { 2 } else { word_length(rest) };
            if length == 0 {
                break;
            }
            names.extend(rest[..length].trim_start_matches(['"', '\'']).split('=').next());
            rest = &rest[length..];
        }
    }
    names
}

/// Empties each assignment to one of `names`, unless its value is a path or another variable.
fn blank(text: &str, names: &BTreeSet<&str>, blanked: &mut BTreeSet<String>) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('=') {
        shown.extend([before, "="]);
        let lead = before.trim_end_matches(is_in_name);
        let name = &before[lead.len()..];
        let starts_word = lead.chars().last().is_none_or(|c| " \t\n;&|(\"'".contains(c));
        rest = after;
        if name.is_empty() || !starts_word || !names.contains(name) {
            continue;
        }
        let (value, after) = after.split_at(word_length(after));
        let start = value.trim_start_matches(['"', '\'']);
        let variable = start.strip_prefix('$').filter(|_| !value.contains(":-"));
        let is_variable = variable.is_some_and(|it| it.starts_with(|c| c == '{' || is_in_name(c)));
        if !start.starts_with(['/', '~']) && (!is_variable || value.starts_with('\'')) {
            blanked.insert(name.to_owned());
            rest = after;
        }
    }
    shown + rest
}

/// How long the shell word is with which `text` starts.
fn word_length(text: &str) -> usize {
    let (bytes, mut open, mut at) = (text.as_bytes(), Vec::new(), 0);
    while let Some(&byte) = bytes.get(at) {
        match (open.last().copied(), byte) {
            (Some(end), _) if end == byte => _ = open.pop(),
            (Some(b'\''), _) => {}
            (_, b'\\') => at += 1,
            (Some(b'"'), b'(') if bytes[at - 1] != b'$' => {}
            (_, b'(') => open.push(b')'),
            (Some(b'"'), _) => {}
            (None, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b')') => break,
            // In `alias a='export A=b'`, the last quote is the alias's.
            (None, b'"' | b'\'') if at > 0 && !line_has(&bytes[at + 1..], byte) => break,
            (_, b'"' | b'\'' | b'`') => open.push(byte),
            _ => {}
        }
        at += 1;
    }
    at.min(text.len())
}

fn line_has(text: &[u8], wanted: u8) -> bool {
    text.iter().find(|byte| [b'\n', wanted].contains(byte)) == Some(&wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exported_values_go_and_the_syntax_stays() {
        for (given, shown) in [
            ("export A=x B='y z'; fi\n", "export A= B=; fi\n"),
            ("A=\"x \\\" é\"\nexport A\nb=1\n", "A=\nexport A\nb=1\n"),
            ("declare -x A=\"$(pass \"a b\")\" && c", "declare -x A= && c"),
            ("export A='x\ny' \\\n  B=z\nc=1", "export A= \\\n  B=\nc=1"),
            ("alias a='export A=x'\nalias b='c'", "alias a='export A='\nalias b='c'"),
            ("export A=${A:-x} B='$x'", "export A= B="),
            ("export A=~/a B=\"$HOME/b\" C=/c", "export A=~/a B=\"$HOME/b\" C=/c"),
            ("export A=x\\", "export A="),
        ] {
            assert_eq!(
                blank(given, &BTreeSet::from_iter(exports(given)), &mut BTreeSet::new()),
                shown
            );
        }
    }
}
