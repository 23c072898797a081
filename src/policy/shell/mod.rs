//! An interactive shell's start-up files, without their secrets.

mod known;
mod redact;
mod values;
mod words;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::redact::Redactor;
use super::environment::Environment;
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
    pub removed: BTreeSet<String>,
    /// Those of them that are exported.
    pub unset: BTreeSet<String>,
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
        let (startup, removed, unset) = Default::default();
        is_interactive.then_some(Self { dialect, is_login, startup, removed, unset })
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
            // A folder of start-up files may also hold a key that one of them reads.
            let is_key = !text.contains('=') && Check::BareKey.inspect(&bytes).is_some();
            (!is_key).then(|| String::from_iter(text.lines().flat_map(|line| [line, "\n"])))
        };
        let texts = Vec::from_iter(files.into_iter().map(|(path, real)| (path, read(&real))));
        let names = outside.keys().filter_map(|name| name.to_str().map(String::from));
        let mut redactor = Redactor::new(rules, names.chain(rules.set.keys().cloned()).collect());
        // A variable may be exported after it is set, and in another file.
        texts.iter().flat_map(|(_, text)| text).for_each(|text| _ = redactor.file(text));

        let mut notices = Vec::new();
        for (path, text) in texts {
            match text.and_then(|text| redactor.file(&text)) {
                Some(text) => self.startup.push((path, text)),
                None => notices.push(format!(
                    "the shell starts without {}, whose secrets cannot be told from the rest; move \
                     them to a file of their own",
                    printable(path)
                )),
            }
        }
        if !redactor.programs.is_empty() {
            notices.push(format!(
                "in the shell's start-up files, words given to {} may be passwords, and so are \
                 ari-placeholder; to keep one, put it in a variable that --env passes",
                Vec::from_iter(redactor.programs.iter().map(printable)).join(", ")
            ));
        }
        self.unset = &redactor.removed & &redactor.exported;
        self.removed = redactor.removed;
        notices
    }
}
