//! Takes the secrets out of shell code, and leaves code that still runs.
//!
//! A password can have any name and look like any word. So a variable's value stays only if it is
//! known to be harmless, and so does an argument, unless its program is known to mark its passwords.

use std::collections::BTreeSet;

use super::known::{is_wrapper, takes_no_password};
use super::values::{is_key, is_path, is_plain, is_short_and_plain, literal_length};
use super::words::{assignment, default_start, group_length, line_length, unquoted, word_length};
use crate::base::redact::passwords_in_commands;
use crate::base::text::quoted;
use crate::policy::environment::{is_named_by, passes};
use crate::policy::profile::EnvRules;
use crate::protect::secrets::content::Check;

/// Never empty, or `rm -r ./$BUILD` would remove the workspace.
const PLACEHOLDER: &str = "ari-placeholder";
const MAX_DEPTH: usize = 64;

/// The settings of the shells and of their prompts, beside those that the profile passes on.
const SHELL_SETTINGS: &str = "PS0 PS3 PS4 RPS1 PROMPT2 SPROMPT IFS TIMEFORMAT WORDCHARS COMPREPLY \
    HISTIGNORE HISTORY_IGNORE HIST_STAMPS FIGNORE GLOBIGNORE plugins precmd_functions \
    preexec_functions chpwd_functions ZSH_THEME_* ZSH_HIGHLIGHT_* ZSH_AUTOSUGGEST_* POWERLEVEL9K_*";
/// Words after which the command's name is yet to come.
const KEYWORDS: [&str; 12] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "time", "builtin", "command", "eval",
];
const DECLARERS: [&str; 6] = ["export", "declare", "typeset", "local", "readonly", "env"];

pub struct Redactor<'a> {
    rules: &'a EnvRules,
    settings: Vec<String>,
    /// Grows as code is read.
    pub exported: BTreeSet<String>,
    /// The variables whose values were taken out.
    pub removed: BTreeSet<String>,
    /// The programs whose arguments were.
    pub programs: BTreeSet<String>,
    /// The text at hand is a string or a list, whose first word need not be a program.
    is_prose: bool,
    /// `set -a` is in force.
    exports_all: bool,
    depth: usize,
}

/// What the words of a simple command have said so far.
#[derive(Default)]
struct Command {
    name: Option<String>,
    /// The name, or what a wrapper such as `sudo` starts.
    program: Option<String>,
    /// A plain argument may be a password.
    is_unknown: bool,
    exports: bool,
    /// How many words have followed `setenv` or `printf -v`: a name, then its value.
    after_setter: Option<usize>,
}

impl Command {
    /// `rest` is the text after `word`.
    fn note_program(&mut self, word: &str, rest: &str) {
        let plain = unquoted(word);
        // In `[[ a && b == c ]]`, what follows the `&&` is no command.
        self.is_unknown &= !["=", "==", "!=", "=~"].contains(&word);
        let is_option = word.starts_with('-') && self.name.as_deref().is_some_and(is_wrapper);
        let comes_before = self.name.is_none() || assignment(&plain).is_some() || is_option;
        if self.program.is_none() && !comes_before && !is_wrapper(&plain) {
            let feeds = ["echo", "printf"].contains(&&*plain) && is_piped(rest);
            self.is_unknown = feeds || !takes_no_password(&plain);
            self.program = Some(plain);
        }
    }

    /// If the argument `word` may hold a password, the flag with which it starts.
    fn password<'a>(&self, word: &'a str) -> Option<&'a str> {
        let flag_length = match word.as_bytes() {
            _ if !self.is_unknown => return None,
            [b'-', b'-', ..] => word.find('=')? + 1,
            [b'-', letter, ..] if letter.is_ascii_alphanumeric() => 2,
            _ => 0,
        };
        let (flag, value) = word.split_at(flag_length);
        let whole = if flag.contains(['"', '\'', '$', '`']) { ("", word) } else { (flag, value) };
        (!is_plain(whole.1)).then_some(whole.0)
    }
}

/// Whether the simple command that `rest` ends has its output piped.
fn is_piped(mut rest: &str) -> bool {
    loop {
        rest = &rest[gap_length(rest)..];
        match word_length(rest) {
            0 => return rest.starts_with('|') && !rest.starts_with("||"),
            length => rest = &rest[length..],
        }
    }
}

impl<'a> Redactor<'a> {
    pub fn new(rules: &'a EnvRules, exported: BTreeSet<String>) -> Self {
        let settings = SHELL_SETTINGS.split_whitespace().map(String::from).collect();
        let (removed, programs, is_prose, exports_all, depth) = Default::default();
        Self { rules, settings, exported, removed, programs, is_prose, exports_all, depth }
    }

    /// `None` if the secrets cannot be told from the rest.
    pub fn file(&mut self, text: &str) -> Option<String> {
        (self.depth, self.is_prose) = (0, false);
        self.code(text, false)
    }

    /// A string may be code too, as for `eval`. There a `#` may be text.
    fn code(&mut self, text: &str, is_string: bool) -> Option<String> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth < MAX_DEPTH)?;
        let (mut shown, mut rest, mut here_ends) = (String::new(), text, Vec::new());
        while let Some(first) = rest.chars().next() {
            let arithmetic = rest.starts_with("((").then(|| &rest[..group_length(rest)]);
            if let Some(sum) = arithmetic.filter(|sum| sum.ends_with("))")) {
                shown += sum;
                rest = &rest[sum.len()..];
            } else if first == '#' && !is_string && !shown.ends_with(['(', ')', '|']) {
                // A comment may hold a key that is no longer in use.
                rest = &rest[line_length(rest)..];
            } else if "\n;&|()".contains(first) {
                shown.push(first);
                rest = &rest[1..];
                if first == '\n' {
                    here_ends.drain(..).for_each(|end| shown += &here_document(&mut rest, end));
                }
            } else {
                shown += &self.command(&mut rest, is_string, &mut here_ends)?;
            }
        }
        self.depth -= 1;
        Some(shown)
    }

    /// Reads the simple command at the start of `rest`.
    fn command(
        &mut self,
        rest: &mut &str,
        is_string: bool,
        here_ends: &mut Vec<String>,
    ) -> Option<String> {
        let (mut shown, mut command) = (String::new(), Command::default());
        loop {
            let (gap, after) = rest.split_at(gap_length(rest));
            shown += gap;
            *rest = after;
            let word = &after[..word_length(after)];
            if word.is_empty() || word.starts_with('#') && !is_string && !gap.is_empty() {
                break;
            }
            *rest = &after[word.len()..];
            command.after_setter = command.after_setter.map(|count| count + 1);
            let is_value = gap.contains("<<<") || command.after_setter > Some(1);
            if is_value && !is_short_and_plain(word) {
                shown += PLACEHOLDER;
            } else if gap.contains("<<") && !gap.contains("<<<") {
                here_ends.push(unquoted(word));
                shown += word;
            } else if let Some(kept) = command.password(word).filter(|_| !gap.contains(['<', '>']))
            {
                self.programs.extend(command.program.clone());
                shown.extend([kept, PLACEHOLDER]);
            } else {
                shown += &self.word(word, &mut command, is_string)?;
                if !self.is_prose {
                    command.note_program(word, rest);
                }
            }
        }
        // A string is searched with the command around it, and an alias has been already.
        let is_searched = is_string || command.name.as_deref() == Some("alias");
        if is_searched { Some(shown) } else { without_credentials(shown) }
    }

    fn word(&mut self, word: &str, command: &mut Command, is_string: bool) -> Option<String> {
        let plain = unquoted(word);
        let program = command.name.as_deref();
        if let Some((name, body)) = plain.split_once('=').filter(|_| program == Some("alias")) {
            let shown = self.code(body, false)?;
            return Some(if shown == body {
                word.into()
            } else {
                quoted(format!("{name}={shown}"))
            });
        }
        if let Some((name, length)) = assignment(&plain) {
            if command.exports || self.exports_all && program.is_none() {
                self.exported.insert(name.into());
            }
            // `dd status=progress` sets no variable, while `docker run -e NAME=…` does.
            let sets_variable = program.is_none_or(|program| DECLARERS.contains(&program))
                || !name.contains(char::is_lowercase);
            let (head, value) = plain.split_at(length);
            if sets_variable {
                // As in `export "NAME=a b"`, the quotes may be around the name too.
                let whole = || format!("\"{}\"", value.replace('"', "\\\""));
                let value = word.strip_prefix(head).map_or_else(whole, String::from);
                let shown = self.value(name, &value, is_string)?;
                return Some(if shown == value { word.into() } else { format!("{head}{shown}") });
            } else if !plain.contains([' ', '(', '`']) {
                let shown = without_keys(&plain);
                return Some(if shown == plain { word.into() } else { quoted(shown) });
            }
        }
        self.note(plain, command);
        self.inside(word, is_string)
    }

    /// Follows what `word`, which is no assignment, exports.
    fn note(&mut self, word: String, command: &mut Command) {
        let has_option = |letter| word.starts_with(['-', '+']) && word.contains(letter);
        let is_all_export = word.replace('_', "").eq_ignore_ascii_case("allexport");
        if word == "setenv" || word == "-v" && command.name.as_deref() == Some("printf") {
            command.after_setter = Some(0);
        }
        match command.name.as_deref() {
            _ if word == "{" => *command = Command::default(),
            None if KEYWORDS.contains(&&*word) => {}
            None => (command.exports, command.name) = (word == "export", Some(word)),
            Some("set") if has_option('a') => self.exports_all = word.starts_with('-'),
            Some("set") if word == "+o" => command.name = Some("unsetopt".into()),
            Some(name @ ("set" | "setopt" | "unsetopt")) if is_all_export => {
                self.exports_all = name != "unsetopt";
            }
            Some(name) if DECLARERS.contains(&name) && has_option('x') => command.exports = true,
            _ if command.exports => _ = self.exported.insert(word),
            _ => {}
        }
    }

    /// What the variable `name` is set to inside.
    fn value(&mut self, name: &str, value: &str, is_string: bool) -> Option<String> {
        let is_credential = Check::Settings.inspect(format!("{name}={value}").as_bytes()).is_some();
        if passes(self.rules, name) {
            return Some(if is_credential { format!("\"${name}\"") } else { value.into() });
        }
        let plain = unquoted(value);
        let base = plain.strip_prefix('$').and_then(|rest| Some(rest.split_once('/')?.0));
        let is_harmless = match self.exported.contains(name) {
            _ if is_named_by(&self.settings, name) => true,
            // What looks like a path may be the rest of a secret URL.
            _ if base.is_some_and(|it| self.removed.contains(it.trim_matches(['{', '}']))) => false,
            // A command would ask a key store, which is closed.
            true => literal_length(value) == 0 && !value.contains("$(") && !value.contains('`'),
            false => is_short_and_plain(value),
        };
        if is_harmless && !is_credential {
            return self.inside(value, is_string);
        }
        self.removed.insert(name.into());
        Some(match default_start(&plain) {
            Some(length) => format!("{}{PLACEHOLDER}}}", &plain[..length]),
            // zsh takes a table only in pairs.
            None if value.starts_with('(') => format!("({PLACEHOLDER} {PLACEHOLDER})"),
            None => PLACEHOLDER.into(),
        })
    }

    /// Sees to the code that `word` may hold.
    fn inside(&mut self, word: &str, is_string: bool) -> Option<String> {
        let plain = unquoted(word);
        if plain != word {
            let shown = self.nested(&plain, true, true)?;
            let expands =
                word.strip_prefix('"').and_then(|it| it.strip_suffix('"')) == Some(&plain);
            return Some(match shown {
                _ if shown == plain => word.into(),
                _ if expands && plain.starts_with("$(") && group_length(&plain) == plain.len() => {
                    format!("\"{shown}\"")
                }
                _ => quoted(shown),
            });
        }
        let default = default_start(word).filter(|length| word[..*length].ends_with('='));
        if let Some(length) = default.filter(|_| !is_short_and_plain(word)) {
            return Some(format!("{}{PLACEHOLDER}}}", &word[..length]));
        }
        if word.contains('`') {
            let parts = word.split('`').map(|part| self.nested(part, is_string, false));
            return Some(parts.collect::<Option<Vec<_>>>()?.join("`"));
        }
        let (before, group) = word.split_at(word.find('(').unwrap_or(word.len()));
        Some(without_keys(before) + &self.nested(group, is_string, !before.ends_with('$'))?)
    }

    fn nested(&mut self, text: &str, is_string: bool, is_prose: bool) -> Option<String> {
        let around = std::mem::replace(&mut self.is_prose, is_prose);
        let shown = self.code(text, is_string);
        self.is_prose = around;
        shown
    }
}

/// How long the blanks, redirection signs and line continuations are with which `text` starts.
fn gap_length(text: &str) -> usize {
    let mut rest = text;
    let gaps = ["<<-", " ", "\t", "<", ">", "\\\n"];
    while let Some(after) = gaps.iter().find_map(|gap| rest.strip_prefix(gap)) {
        rest = after;
    }
    text.len() - rest.len()
}

/// Passes over the lines up to `end`, and gives what takes their place.
fn here_document(rest: &mut &str, end: String) -> String {
    let mut length = 0;
    for line in rest.split_inclusive('\n') {
        length += line.len();
        if line.trim() == end {
            *rest = &rest[length..];
            return format!("{PLACEHOLDER}\n{end}\n");
        }
    }
    String::new()
}

/// A path may hold a digest, as those in Nix's store do.
fn without_keys(word: &str) -> String {
    let mut shown = String::new();
    for item in word.split_inclusive([':', '=']) {
        for piece in item.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
            let run = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            shown += if is_key(run) && !is_path(item) { PLACEHOLDER } else { run };
            shown += &piece[run.len()..];
        }
    }
    shown
}

/// Those that a flag, a header or their own shape gives away.
fn without_credentials(mut command: String) -> Option<String> {
    for span in passwords_in_commands(&command).into_iter().rev() {
        let quotes = ['"', '\''];
        let start = span.end - command[span.clone()].trim_start_matches(quotes).len();
        let length = command[start..span.end].trim_end_matches(quotes).len();
        if !command[start..].starts_with(['$', '`']) {
            command.replace_range(start..start + length, PLACEHOLDER);
        }
    }
    let Some(finding) = Check::Settings.inspect(command.as_bytes()) else { return Some(command) };
    String::from_utf8(finding.shown?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(text: &str) -> Option<String> {
        let rules =
            EnvRules { pass: vec!["PS1".into(), "PASSED_TOKEN".into()], ..EnvRules::default() };
        let mut redactor = Redactor::new(&rules, BTreeSet::new());
        redactor.file(text);
        redactor.file(text)
    }

    #[test]
    fn secrets_go_and_the_syntax_stays() {
        let cases = [
            ("export A=x B='y z'; fi\n", "export A=@ B=@; fi\n"),
            ("A=\"x \\\" é\"\nexport A\nb=1\n", "A=@\nexport A\nb=1\n"),
            ("declare -x A=\"$(pass \"a b\")\" && c", "declare -x A=@ && c"),
            ("typeset -gxU a=1 b", "typeset -gxU a=@ b"),
            ("export A='x\n#y' \\\n  B=z\nc=1", "export A=@ \\\n  B=@\nc=1"),
            ("export \"A=b c\" 'B=d e' \"C\"=f D+=g", "export A=@ B=@ C=@ D+=@"),
            ("export A=$'x\\' y' B=x\\ y", "export A=@ B=@"),
            ("set -a; a=1; set +a; b=1", "set -a; a=@; set +a; b=1"),
            (
                "set -o allexport\na=1\nset +o allexport\nb=1",
                "set -o allexport\na=@\nset +o allexport\nb=1",
            ),
            ("db=swordfish; m[k]=swordfish", "db=@; m[k]=@"),
            ("f() { local a=1 b=swordfish; }", "f() { local a=1 b=@; }"),
            ("function f { b=swordfish; }", "function f { b=@; }"),
            ("a=(sword # it's\n fish)\nb=1", "a=(@ @)\nb=1"),
            ("if x; then token=ab; fi", "if x; then token=@; fi"),
            ("export A=${A:-x} B='$x' C=\"${D}x\"", "export A=${A:-@} B=@ C=@"),
            ("export A=/xK3/sword B=~fish C=$D://u:p@h", "export A=@ B=@ C=@"),
            (": ${A:=swordfish}; a=$(echo swordfish)", ": ${A:=@}; a=@"),
            ("export A=x # was swordfish\nb", "export A=@ \nb"),
            (
                "read a <<-'E'\n\tit's\n\tE\nread b <<< swordfish",
                "read a <<-'E'\n@\nE\nread b <<< @",
            ),
            ("eval \"export A='b c'\"", "eval 'export A=@'"),
            ("x=$(A=swordfish b); y=`A=swordfish`", "x=$(A=@ b); y=`A=@`"),
            ("alias a='export A=x'; alias b='c'", "alias 'a=export A=@'; alias b='c'"),
            ("alias a=\"export A=\\\"b c\\\"\"", "alias 'a=export A=@'"),
            ("alias a='docker run -e B=swordfish c'", "alias 'a=docker run -e B=@ c'"),
            ("alias a='mysql -u root -pswordfish'", "alias 'a=mysql -u root -p@'"),
            ("f() { curl -u \"me:swordfish\" $1; }", "f() { curl -u \"me:@\" $1; }"),
            ("alias a='b 3f9a1c77e2b04d58'", "alias 'a=b @'"),
            ("export PASSED_TOKEN=swordfish", "export PASSED_TOKEN=\"$PASSED_TOKEN\""),
            ("a=https://host; export B=$a/swordfish", "a=@; export B=@"),
            (
                "printf -v a %s swordfish; tmux setenv B swordfish",
                "printf -v a %s @; tmux setenv B @",
            ),
            ("pin=4711; db=hunt2; n=1000; b=main", "pin=@; db=@; n=1000; b=main"),
            ("alias v='vault login swordfish'", "alias 'v=vault login @'"),
            (
                "sudo -E A=1 vpn up 'sword fish' -kswordfish --pw=sword >log",
                "sudo -E A=1 vpn up @ -k@ --pw=@ >log",
            ),
            ("f() { echo swordfish | sudo -S $1; }", "f() { echo @ | sudo -S $1; }"),
            ("eval \"$(op signin swordfish)\"", "eval \"$(op @ @)\""),
            ("export A=x\\", "export A=@"),
        ];
        let shown = |given: &str| redacted(given).unwrap_or_default().replace(PLACEHOLDER, "@");
        let results = cases.iter().map(|(given, wanted)| (shown(given), *wanted));
        assert_eq!(Vec::from_iter(results.filter(|(shown, wanted)| shown != wanted)), []);
    }

    #[test]
    fn what_makes_a_shell_the_users_own_stays() {
        let lines = [
            "export A=~/a B=\"$HOME/b\" C=/usr/c:$C",
            "PS1='\\u@\\h\n# '; color_prompt=yes; plugins=(git docker)",
            "RED='\\[\\033[01;31m\\]' blue=$'\\e[38;5;33m' c='%F{yellow}' d=$fg[yellow]",
            "alias ll='ls --color=auto' d='dd status=progress' e=\"docker ps -f 'status=exited'\"",
            "f() { token=$1; local branch=$(git branch | sed 's/x/y/') o=--verbose; }",
            "for ((i=length; i < 1 << 4; i++)); do n=$((total=count+1)); done",
            "case $x in (#i)a=*) echo \"don't # enter a password here\" ;; esac",
            "plugins=(z autojump kubectl); eval \"$(acme init zsh --no-aliases)\"; echo welcome back",
            "[[ -n $a && $TERM == xterm-kitty ]] && sudo apt install ripgrep; acme -la ~/notes $1",
            "git commit -m 'fix password reset'; mysql -p\"$1\"",
            ". /usr/store/3f9a1c77e2b04d58-x/init; echo $POWERLEVEL9K_MODE ${#x} ${EDITOR:-emacsclient}",
        ];
        let results = lines.iter().map(|line| (*line, redacted(line)));
        assert_eq!(Vec::from_iter(results.filter(|(line, it)| it.as_deref() != Some(line))), []);
    }

    #[test]
    fn any_text_is_read_to_its_end() {
        let pieces = [
            "a=", "'", "\"", "\\", "$", "(", ")", "{", "}", "`", "#", " ", "\n", "<<", "é",
            "alias ", ":=", "%{", "\\e[", "mysql -p",
        ];
        let mut seed = 1_u64;
        for _ in 0..3000 {
            let text = String::from_iter((0..10).map(|_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                pieces[(seed >> 33) as usize % pieces.len()]
            }));
            let shown = redacted(&format!("export A=swordfish\n{text}")).unwrap_or_default();
            assert!(!shown.contains("swordfish"), "{text}");
        }
        assert_eq!(redacted(&"$(".repeat(1000)), None);
    }
}
