//! The flags that give a server the variables, folders and hosts that its entry names.

use std::path::{Path, PathBuf};

use super::document::Node;
use crate::base::text;
use crate::policy::network::Host;
use crate::tools::builtin::parse_url;
use crate::tools::mcp::start::is_script;

/// A database writes further files beside itself.
const DATABASES: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];
const LOGS: [&str; 2] = ["jsonl", "log"];
/// A folder in a variable whose name ends so holds programs or certificates, and is only read.
const PROGRAM_FOLDERS: [&str; 11] = [
    "PYTHONPATH",
    "NODE_PATH",
    "CLASSPATH",
    "LIBRARY_PATH",
    "GEM_PATH",
    "PERL5LIB",
    "GOROOT",
    "DOTNET_ROOT",
    "SSL_CERT_DIR",
    "_HOME",
    "VIRTUAL_ENV",
];
/// An editor puts the open project's path there.
const PROJECT: &str = "${workspaceFolder}";

pub struct Places {
    pub home: PathBuf,
    /// The folder whose `.vscode` or `.cursor` holds the list.
    pub project: PathBuf,
}

#[derive(Default)]
pub struct Grants {
    pub flags: Vec<String>,
    /// What the entry names and does not get.
    pub notes: Vec<String>,
    wants_workspace: bool,
}

impl Grants {
    pub fn of(entry: &Node, words: &[&str], places: &Places) -> Self {
        // A relative path needs the server to start where the client starts it.
        let is_relative = |word: &&str| {
            let is_rooted = word.starts_with(['/', '~', '$']);
            !is_rooted && (word.starts_with('.') || word.contains("=.") || is_script(word.as_ref()))
        };
        let wants_workspace = entry.get("cwd").is_none() && !words.iter().any(is_relative);
        let mut grants = Self { wants_workspace, ..Self::default() };
        for (before, word) in words.iter().zip(&words[1..]) {
            let value = word.split_once('=').filter(|_| word.starts_with('-'));
            // `uv --directory` and the like: the server's code, not what it works on.
            let flag = value.map_or(*before, |(flag, _)| flag);
            let is_code = ["--directory", "--project", "--prefix", "--from"].contains(&flag);
            grants.add_value(value.map_or(word, |(_, value)| value), is_code, true, places);
        }
        for (name, value) in entry.pairs_at("env") {
            grants.add("--env", name);
            if !["PATH", "HOME"].contains(&name) {
                let is_read = PROGRAM_FOLDERS.iter().any(|end| name.ends_with(end));
                grants.add_value(value, true, !is_read, places);
            }
        }
        for name in entry.get("env_vars").map(Node::items).unwrap_or_default() {
            name.as_text().or(name.text_at("name")).inspect(|name| grants.add("--env", name));
        }
        entry.text_at("envFile").inspect(|file| grants.add_variables_in(file, places));
        grants
    }

    fn add(&mut self, flag: &str, value: &str) {
        if !self.flags.windows(2).any(|pair| pair == [flag, value]) {
            self.flags.extend([flag.to_owned(), value.to_owned()]);
        }
    }

    fn add_variables_in(&mut self, file: &str, places: &Places) {
        let bytes = std::fs::read(places.project.join(places.expand(file))).ok();
        let Some(text) = bytes.as_deref().and_then(|bytes| text::decode(bytes).ok()) else {
            return self.notes.push(format!("cannot read {file}; add --env for each name in it"));
        };
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some((name, value)) = line.split_once('=') else { continue };
            let name = name.trim().trim_start_matches("export ").trim();
            if name.is_empty() || !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_') {
                continue;
            }
            self.add("--env", name);
            // A quoted value may go on for lines, and the last one of a key in base64 ends in `=`.
            let value = value.trim_start();
            let quote = value.chars().next().filter(|first| "\"'`".contains(*first));
            if let Some(quote) = quote.filter(|&quote| !value[1..].contains(quote)) {
                lines.find(|line| line.contains(quote));
            }
        }
    }

    /// The flag keeps the value's spelling, so that the client expands both alike.
    fn add_value(&mut self, value: &str, is_aside: bool, may_write: bool, places: &Places) {
        if let Some((origin, _)) = parse_url(value) {
            return match (&origin.target.host, origin.target.port) {
                (Host::Address(at), port) if at.is_loopback() => {
                    self.add("--allow-port", &port.to_string())
                }
                (Host::Name(name), port) if name == "localhost" => {
                    self.add("--allow-port", &port.to_string())
                }
                _ => self.add("--allow-host", &origin.target.to_string()),
            };
        }
        let path = places.expand(value);
        let is_too_wide = |folder: &Path| places.home.starts_with(folder);
        if !path.is_absolute() || is_script(path.as_ref()) {
        } else if value != PROJECT && is_too_wide(&path) {
            self.notes
                .push(format!("{value} is too wide to grant; name the folders in it instead"));
        } else if !may_write && path.exists() {
            self.add("--read", value);
        } else if path.is_dir() || value == PROJECT {
            // Undo covers the workspace, so the first folder becomes that.
            let is_first = !is_aside && std::mem::take(&mut self.wants_workspace);
            self.add(if is_first { "--workspace" } else { "--write" }, value);
        } else {
            let has_type =
                |types: &[&str]| types.iter().any(|it| path.extension() == Some(it.as_ref()));
            let folder = path.parent().filter(|folder| folder.is_dir() && !is_too_wide(folder));
            let spelled = folder.and(value.trim_end_matches('/').rsplit_once('/'));
            match (path.exists(), spelled) {
                (exists, Some((folder, _)))
                    if has_type(&DATABASES) || (!exists && has_type(&LOGS)) =>
                {
                    self.add("--write", folder);
                }
                (true, _) if has_type(&DATABASES) || has_type(&LOGS) => self.add("--write", value),
                (true, _) => self.add("--read", value),
                (false, _) => self.notes.push(format!("{value} is missing, so it is not granted")),
            }
        }
    }
}

impl Places {
    fn expand(&self, value: &str) -> PathBuf {
        let homes = ["~", "${userHome}", "${HOME}", "${env:HOME}", "$HOME"];
        let roots =
            homes.map(|name| (name, &self.home)).into_iter().chain([(PROJECT, &self.project)]);
        let mut below = roots
            .filter_map(|(name, root)| Some(root.join(Path::new(value).strip_prefix(name).ok()?)));
        below.next().unwrap_or_else(|| value.into())
    }
}
