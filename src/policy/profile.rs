//! A profile as the user wrote it, and how `extends` combines several.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::PolicyError;
use super::credentials::Credentials;
use super::limits::Limits;
use super::links::LinkGuard;
use super::models::Models;
use super::network::Network;
use super::wiring::CommandRules;
use crate::base::state::State;
use crate::base::toml_file::{parse_toml, read_text};
use crate::protect::names::ProfileFile;

macro_rules! shipped {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../sandbox-profiles/", $name, ".toml")))),*]
    };
}

/// The name and text of each profile that is compiled in.
pub const SHIPPED: &[(&str, &str)] = shipped!(
    "default",
    "read-only",
    "protected",
    "secret-files",
    "shell",
    "claude",
    "codex",
    "gemini",
    "opencode",
    "aider",
    "llm",
    "copilot",
    "crush",
    "qwen",
    "pi"
);

/// Profiles for one ecosystem each, which only serve as parts of others.
pub const TOOLCHAINS: &[(&str, &str)] = shipped!(
    "toolchains/javascript",
    "toolchains/python",
    "toolchains/rust",
    "toolchains/go",
    "toolchains/jvm",
    "toolchains/dotnet",
    "toolchains/ruby",
    "toolchains/php",
    "toolchains/c",
    "toolchains/bazel",
    "toolchains/browsers",
    "toolchains/git",
    "toolchains/terminal",
    "toolchains/others",
    "toolchains/gpu"
);

const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    extends: Option<Names>,
    pub files: FileRules,
    pub network: Network,
    pub credentials: Credentials,
    pub env: EnvRules,
    pub models: Models,
    pub limits: Limits,
    pub command: CommandRules,
    /// A file that this comes from, which a run has written and the user has not seen since.
    #[serde(skip)]
    pub unseen: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a name or a list of names")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// The `[files]` table. docs/reference/profiles.md describes each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileRules {
    pub workspace: Option<Access>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    pub protect: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    pub hide: Vec<String>,
    pub tools: Vec<String>,
    pub public: Vec<String>,
    pub cache: Vec<String>,
    pub settings: Vec<String>,
    pub devices: Vec<String>,
    pub state: Vec<String>,
    pub config: Vec<String>,
    pub private: Vec<String>,
    pub startup: Vec<String>,
    pub harmless: BTreeMap<String, Vec<String>>,
    /// Those of `read` and `write` that the user wrote. As in a flag, a hidden or protected name
    /// among them lifts that rule.
    #[serde(skip)]
    pub named: Vec<(String, Access)>,
}

/// A pattern that quietly matched nothing would leave its files open.
pub(super) fn patterns<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    let patterns = Vec::<String>::deserialize(list)?;
    for pattern in &patterns {
        let braced = pattern.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        let problem = match braced {
            Some((inside, _)) if inside.contains(',') => {
                "has alternatives; give a pattern for each"
            }
            _ if pattern.trim() != pattern => {
                "starts or ends with a space; to match one, write [ ]"
            }
            _ => continue,
        };
        return Err(serde::de::Error::custom(format!("the pattern `{pattern}` {problem}")));
    }
    Ok(patterns)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnvRules {
    /// Names to copy from the supervisor's environment. A final `*` matches any ending.
    pub pass: Vec<String>,
    /// Whole names to copy, but only while the value holds nothing that may be a credential.
    pub settings: Vec<String>,
    pub set: BTreeMap<String, String>,
    /// Variables that say where a tool keeps its files, each with the folder it means when unset.
    pub folders: BTreeMap<String, String>,
    /// Takes the place of an entry of `folders` on macOS.
    pub macos_folders: BTreeMap<String, String>,
}

impl Profile {
    pub fn has_parents(&self) -> bool {
        self.extends.is_some()
    }

    /// For a layer that is not one of ours.
    pub fn take_as_users(&mut self, takes_exceptions: bool) {
        let files = &mut self.files;
        for (rules, access) in [(&files.read, Access::Read), (&files.write, Access::Write)] {
            files.named.extend(rules.iter().map(|rule| (rule.clone(), access)));
        }
        self.keep_exceptions(takes_exceptions);
    }

    pub fn keep_exceptions(&mut self, takes_exceptions: bool) {
        for patterns in [&mut self.files.protect, &mut self.files.hide] {
            patterns.retain(|pattern| takes_exceptions || super::project::restricts(pattern));
        }
    }

    /// Lists add up; of two single values the later one wins.
    pub fn extend(&mut self, later: Self) {
        let (files, more) = (&mut self.files, later.files);
        files.workspace = more.workspace.or(files.workspace);
        files.read.extend(more.read);
        files.write.extend(more.write);
        files.named.extend(more.named);
        files.protect.extend(more.protect);
        files.hide.extend(more.hide);
        files.tools.extend(more.tools);
        files.public.extend(more.public);
        files.cache.extend(more.cache);
        files.settings.extend(more.settings);
        files.devices.extend(more.devices);
        files.state.extend(more.state);
        files.config.extend(more.config);
        files.private.extend(more.private);
        files.startup.extend(more.startup);
        for (file, fields) in more.harmless {
            files.harmless.entry(file).or_default().extend(fields);
        }
        self.network.extend(later.network);
        self.credentials.extend(later.credentials);
        self.env.pass.extend(later.env.pass);
        self.env.settings.extend(later.env.settings);
        self.env.set.extend(later.env.set);
        self.env.folders.extend(later.env.folders);
        if cfg!(target_os = "macos") {
            self.env.folders.extend(later.env.macos_folders);
        }
        self.models.extend(later.models);
        self.limits.extend(later.limits);
        self.command.extend(later.command);
        self.unseen = self.unseen.take().or(later.unseen);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Shipped(&'static str, &'static str),
    File(PathBuf),
}

/// Finds profiles by name or path.
pub struct Library<'a> {
    pub state: &'a State,
    pub links: &'a LinkGuard<'a>,
}

impl Library<'_> {
    /// The user's profile of that name, else ours. `except` lets a user's `codex` extend our `codex`.
    fn by_name(&self, name: &str, except: Option<&Source>) -> Option<Source> {
        let own = self.state.root().join("profiles").join(format!("{name}.toml"));
        // A dangling link counts, so that it is an error rather than a silent change of profile.
        let own = own.symlink_metadata().is_ok().then_some(Source::File(own));
        own.filter(|own| Some(own) != except).or_else(|| {
            let (name, text) = SHIPPED.iter().find(|(shipped, _)| *shipped == name)?;
            Some(Source::Shipped(name, text))
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name(name, None).is_some()
    }

    fn find(&self, name: &str, from: Option<&Source>) -> Result<Source, PolicyError> {
        if let Some((name, text)) = TOOLCHAINS.iter().find(|(shipped, _)| *shipped == name) {
            return Ok(Source::Shipped(name, text));
        }
        if !name.contains('/') && !name.to_ascii_lowercase().ends_with(".toml") {
            return self
                .by_name(name, from)
                .ok_or_else(|| PolicyError::UnknownProfile(name.to_owned()));
        }
        let folder = match from {
            Some(Source::File(path)) => path.parent().unwrap_or(path),
            _ => Path::new(""),
        };
        Ok(Source::File(self.links.resolve(&folder.join(name))?))
    }

    /// `name` and all that it extends: each once, parents first.
    pub fn layers(&self, name: &str) -> Result<Vec<(Source, Profile)>, PolicyError> {
        let mut layers = Vec::new();
        self.add_layers(name, &mut Vec::new(), &mut layers)?;
        Ok(layers)
    }

    /// The layers that each of `names` adds to those before it.
    pub fn stack(&self, names: &[String]) -> Result<Vec<Vec<(Source, Profile)>>, PolicyError> {
        let (mut layers, mut starts) = (Vec::new(), Vec::new());
        for name in names {
            starts.push(layers.len());
            self.add_layers(name, &mut Vec::new(), &mut layers)?;
        }
        let mut stack = Vec::from_iter(starts.iter().rev().map(|start| layers.split_off(*start)));
        stack.reverse();
        Ok(stack)
    }

    /// Whether the profile called `tool` wires that program.
    pub fn wires(&self, tool: &str) -> bool {
        let names_it = |(_, layer): &(Source, Profile)| layer.command.name.as_deref() == Some(tool);
        self.has(tool) && self.layers(tool).is_ok_and(|layers| layers.iter().any(names_it))
    }

    fn add_layers(
        &self,
        name: &str,
        children: &mut Vec<Source>,
        layers: &mut Vec<(Source, Profile)>,
    ) -> Result<(), PolicyError> {
        let source = self.find(name, children.last())?;
        if children.contains(&source) || children.len() >= MAX_DEPTH {
            return Err(PolicyError::ExtendsLoop(name.to_owned()));
        }
        if layers.iter().any(|(seen, _)| *seen == source) {
            return Ok(());
        }
        let mut profile: Profile = match &source {
            Source::Shipped(name, text) => parse_toml(name, text)?,
            // An agent may have left a FIFO, on which the open would wait for ever.
            Source::File(path) if path.exists() && !path.is_file() => {
                let source = std::io::Error::other("a profile must be a regular file");
                return Err(PolicyError::Path { path: path.clone(), source });
            }
            Source::File(path) => {
                let text = read_text(path)?;
                let unseen =
                    (!ProfileFile::new(self.state, path).admits(&text)).then(|| path.clone());
                Profile { unseen, ..parse_toml(&path.to_string_lossy(), &text)? }
            }
        };
        let parents = match profile.extends.take() {
            Some(parents) => parents.as_slice().to_vec(),
            // Leaving the key out must not drop the protected names.
            None if matches!(source, Source::File(_)) => vec!["default".to_owned()],
            None => Vec::new(),
        };
        children.push(source.clone());
        for parent in parents {
            self.add_layers(&parent, children, layers)?;
        }
        children.pop();
        layers.push((source, profile));
        Ok(())
    }
}
