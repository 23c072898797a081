//! Git's settings as they were before the command could change any.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bstr::ByteSlice;

use crate::base::paths::read_open;
use crate::egress::credentials::programs::Programs;
use crate::protect::git::config::{self, Config};

/// Each name, as `git config --list` spells it, with its value.
#[derive(Default)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    /// Asks git, which knows the conditions of includes. Without `folder`, no repository counts.
    pub fn from_git(programs: &Programs, folder: Option<&Path>) -> io::Result<Self> {
        let mut git = programs.command("git");
        git.args(folder.iter().flat_map(|folder| [Path::new("-C"), folder]));
        let output = git.args(["config", "--list", "--null", "--show-scope"]).output()?;
        if !output.status.success() {
            return Err(io::Error::other(output.stderr.trim().to_str_lossy()));
        }
        let text = output.stdout.to_str_lossy();
        let fields = Vec::from_iter(text.split('\0'));
        let entries = fields.chunks_exact(2).filter_map(|entry| {
            let (name, value) = entry[1].split_once('\n').unwrap_or((entry[1], "true"));
            // An earlier run may have set these. It can set none of the others that are used here.
            let is_own = matches!(entry[0], "local" | "worktree");
            (!is_own || !matches!(name, "user.name" | "user.email"))
                .then(|| (name.to_owned(), value.to_owned()))
        });
        Ok(Self(entries.collect()))
    }

    /// Starts no program, and follows no include.
    pub fn from_files(files: &[impl AsRef<Path>]) -> Self {
        let configs = Vec::from_iter(files.iter().filter_map(|file| read(file.as_ref())));
        let all = configs.iter().flat_map(Config::settings);
        Self(all.map(|setting| (setting.name(), setting.text().to_str_lossy().into())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let last = self.0.iter().rfind(|(key, _)| key == name);
        last.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    /// Each `section.SUBSECTION.key`, as its subsection and value.
    pub fn each<'a>(
        &'a self,
        section: &'a str,
        key: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(name, value)| {
            let middle = name.strip_prefix(section)?.strip_prefix('.')?.strip_suffix(key)?;
            Some((if middle.is_empty() { middle } else { middle.strip_suffix('.')? }, &**value))
        })
    }

    /// `key` is `insteadof` or `pushinsteadof`. The longest match wins.
    pub fn rewritten(&self, url: &str, key: &str) -> Option<String> {
        let matching = self.each("url", key).filter(|(_, start)| url.starts_with(start));
        let (base, start) = matching.min_by_key(|(_, start)| std::cmp::Reverse(start.len()))?;
        Some(format!("{base}{}", &url[start.len()..]))
    }
}

pub fn read(file: &Path) -> Option<Config> {
    Config::parse(&text(file)?)
}

pub fn text(file: &Path) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file).ok()?;
    read_open(&file, config::MAX_BYTES).ok()
}
