//! What a config file, and those that it includes, mean for the sandbox.

mod conditions;

use std::io;
use std::path::{Path, PathBuf};

use super::config::{self, Config};
use super::credentials;
use crate::base::files::moved_by_xdg;
use crate::base::paths::{Trail, from_bytes, parent, read_regular};

/// Git stops at this depth too.
const MAX_INCLUDE_DEPTH: usize = 10;

/// Every include counts, whatever its condition: the command can switch branches and add remotes.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Included files as they were named, present or not.
    pub includes: Vec<PathBuf>,
    /// Each file that holds a credential, and the text to show in its place.
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    /// Values of `core.hooksPath`. A relative one starts at the top of the work tree.
    pub hook_folders: Vec<PathBuf>,
    pub excludes_file: Option<PathBuf>,
    /// Other files and folders that git reads: attributes, templates, a mailmap.
    pub others: Vec<PathBuf>,
    /// The files with an `includeIf "gitdir:~/..."`.
    pub conditions_on_home: Vec<PathBuf>,
    pub signs: bool,
}

impl Settings {
    pub fn of_user(home: &Path) -> Self {
        let mut settings = Self::read(&Self::user_files(home), home);
        let ignored = || moved_by_xdg(&home.join(".config/git/ignore"), home);
        settings.excludes_file = settings.excludes_file.or_else(ignored);
        settings
    }

    pub fn user_files(home: &Path) -> Vec<PathBuf> {
        let usual = home.join(".config/git/config");
        let moved = moved_by_xdg(&usual, home);
        ["/etc/gitconfig".into(), usual]
            .into_iter()
            .chain(moved)
            .chain([home.join(".gitconfig")])
            .collect()
    }

    pub fn read(files: &[PathBuf], home: &Path) -> Self {
        let mut settings = Self::default();
        files.iter().for_each(|file| settings.add(file, home, 0));
        settings
    }

    fn add(&mut self, file: &Path, home: &Path, depth: usize) {
        let text = read_regular(file, config::MAX_BYTES).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Err(error),
            _ => read_regular(&Trail::of(file).end, config::MAX_BYTES),
        });
        let Ok(text) = text else { return };
        let Some(config) = Config::parse(&text) else {
            self.redacted.extend(credentials::redacted(&text).map(|text| (file.to_owned(), text)));
            return;
        };
        self.redacted.extend(credentials::redacted_config(&config).map(|t| (file.to_owned(), t)));
        if config.sections.iter().any(|it| conditions::around_home(&it.heading).is_some()) {
            self.conditions_on_home.push(file.to_owned());
        }
        for setting in config.settings() {
            let path = || {
                let path = from_bytes(setting.text());
                path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest))
            };
            match (setting.heading.section.as_str(), setting.key.as_str()) {
                ("commit" | "tag", "gpgsign") => self.signs |= setting.is_true(),
                _ if setting.text().is_empty() => {}
                ("core", "hookspath") => self.hook_folders.push(path()),
                ("core", "excludesfile") => self.excludes_file = Some(path()),
                ("core", "attributesfile")
                | ("commit", "template")
                | ("init", "templatedir")
                | ("mailmap", "file")
                | ("blame", "ignorerevsfile")
                | ("diff", "orderfile")
                | ("gpg", "allowedsignersfile") => self.others.push(path()),
                ("include" | "includeif", "path") => {
                    let included = parent(file).join(path());
                    if depth < MAX_INCLUDE_DEPTH && !self.includes.contains(&included) {
                        self.includes.push(included.clone());
                        self.add(&included, home, depth + 1);
                    }
                }
                _ => {}
            }
        }
    }
}
