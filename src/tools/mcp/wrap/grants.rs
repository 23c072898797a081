//! The flags that give a server the variables, folders and hosts that its entry names.

use std::path::{Path, PathBuf};

use super::document::Node;
use crate::base::text;
use crate::policy::Policy;
use crate::policy::network::Host;
use crate::run::risks;
use crate::tools::builtin::parse_url;
use crate::tools::mcp::memory_server;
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
    /// The default profile's, which knows where this machine keeps its programs and secrets.
    pub policy: Policy,
}

/// What a value is to the server, by where it stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// What it works on.
    Subject,
    Aside,
    Programs,
    Database,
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
            let role = if is_code { Role::Aside } else { Role::Subject };
            grants.add_value(value.map_or(word, |(_, value)| value), role, places);
        }
        for (name, value) in entry.pairs_at("env") {
            grants.add("--env", name);
            let role = match name {
                "PATH" | "HOME" => continue,
                memory_server::VARIABLE => Role::Database,
                _ if PROGRAM_FOLDERS.iter().any(|end| name.ends_with(end)) => Role::Programs,
                _ => Role::Aside,
            };
            grants.add_value(value, role, places);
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
    fn add_value(&mut self, value: &str, role: Role, places: &Places) {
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
        if path.is_absolute() && !is_script(path.as_ref()) {
            self.add_path(value, &path, role, places);
        } else if role == Role::Subject && path.to_string_lossy().starts_with("${") {
            self.notes
                .push(format!("{value} has no value here; if it is a path, add --write for it"));
        } else if let Some((scheme, _)) = value.split_once("://")
            && scheme.bytes().all(|it| it.is_ascii_lowercase() || it == b'+')
        {
            self.notes.push(format!("its {scheme} server needs --allow-port, or --allow-host"));
        }
    }

    fn add_path(&mut self, value: &str, path: &Path, role: Role, places: &Places) {
        let is_too_wide = |folder: &Path| places.home.starts_with(folder);
        let has_type =
            |types: &[&str]| types.iter().any(|it| path.extension() == Some(it.as_ref()));
        let is_database = role == Role::Database || has_type(&DATABASES);
        let folder = path.parent().filter(|folder| folder.is_dir() && !is_too_wide(folder));
        let spelled = value.trim_end_matches('/').rsplit_once('/').map(|(folder, _)| folder);
        // A variable may stand for the whole path.
        let folder = folder
            .and_then(|it| Some((it, spelled.filter(|_| !value.ends_with('}')).or(it.to_str())?)));
        let may_be_workspace = role == Role::Subject && (value == PROJECT || path.is_dir());
        let (flag, value, path) = match folder {
            _ if value == PROJECT && role != Role::Programs => ("--write", value, path),
            _ if is_too_wide(path) => {
                let note = format!("{value} is too wide to grant; name the folders in it instead");
                return self.notes.push(note);
            }
            _ if role == Role::Programs && path.exists() => ("--read", value, path),
            _ if path.is_dir() => ("--write", value, path),
            Some((folder, spelled)) if is_database || !path.exists() && has_type(&LOGS) => {
                ("--write", spelled, folder)
            }
            _ if !path.exists() => {
                return self.notes.push(format!("{value} is missing, so it is not granted"));
            }
            _ if is_database || has_type(&LOGS) => ("--write", value, path),
            _ => ("--read", value, path),
        };
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let is_judged = flag == "--write" && value != PROJECT;
        let risk = is_judged.then(|| risks::of_any_write(&real, &places.policy)).flatten();
        match risk {
            Some(risk) if risks::of_read(&real, &places.policy).is_some() => {
                self.notes.push(format!("{value} is not granted: {risk}"));
            }
            Some(risk) => {
                self.notes.push(format!("{value} may only be read: {risk}"));
                self.add("--read", value);
            }
            // Undo covers the workspace, so the first folder becomes that.
            None if may_be_workspace && std::mem::take(&mut self.wants_workspace) => {
                self.add("--workspace", value)
            }
            None => self.add(flag, value),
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
        below.next().or_else(|| with_variable(value)).unwrap_or_else(|| value.into())
    }
}

/// A value that starts with `${NAME}`, `${env:NAME}` or `${NAME:-DEFAULT}`, as the client would fill it in here.
fn with_variable(value: &str) -> Option<PathBuf> {
    let (inner, rest) = value.strip_prefix("${")?.split_once('}')?;
    let (name, default) = inner.split_once(":-").map_or((inner, None), |it| (it.0, Some(it.1)));
    let name = name.strip_prefix("env:").unwrap_or(name);
    let mut path = std::env::var_os(name).filter(|it| !it.is_empty()).or(default.map(Into::into))?;
    path.push(rest);
    Some(path.into())
}
