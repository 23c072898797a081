//! The data in `rules.txt`.

use std::path::Path;
use std::sync::LazyLock;

use super::content::Check;
use crate::base::pattern::{Pattern, Patterns};

pub static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::parse(include_str!("rules.txt")));

#[derive(Default)]
pub struct Rules {
    pub files: Checks,
    pub folders: Checks,
    pub top: Checks,
    pub system: Vec<&'static str>,
    pub credentials: Vec<&'static str>,
    pub credential_words: Vec<&'static str>,
}

/// Patterns, each with the check that it calls for.
#[derive(Default)]
pub struct Checks {
    patterns: Patterns,
    checks: Vec<Option<Check>>,
}

impl Checks {
    fn push(&mut self, text: &str, check: Option<Check>) {
        let pattern = Pattern::new(text);
        self.checks.push(check.filter(|_| !pattern.exception));
        self.patterns.push(pattern);
    }

    /// `Some(None)` if the last pattern that matches says to check nothing.
    pub fn of(&self, folder: &Path, name: &Path) -> Option<Option<Check>> {
        self.patterns.position_in(folder, name).map(|index| self.checks[index])
    }
}

impl Rules {
    fn parse(text: &'static str) -> Self {
        let (mut rules, mut section) = (Self::default(), "");
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            match line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                Some(name) => section = name,
                None => line.split_ascii_whitespace().for_each(|word| rules.add(section, word)),
            }
        }
        rules
    }

    fn add(&mut self, section: &str, word: &'static str) {
        let check = match section {
            "system" => return self.system.push(word),
            "credential" => return self.credentials.push(word),
            "credential word" => return self.credential_words.push(word),
            "top" => return self.top.push(word, Some(Check::Config)),
            "config" => Some(Check::Config),
            "private key" => Some(Check::PrivateKey),
            "bare key" => Some(Check::BareKey),
            "settings" => Some(Check::Settings),
            "whole" => Some(Check::Whole),
            "skip" => None,
            _ => unreachable!("rules.txt has an unknown section"),
        };
        if word.ends_with('/') { &mut self.folders } else { &mut self.files }.push(word, check);
    }
}
