//! The tools: the built-in ones, and the `[tools.NAME]` tables of config.toml.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::output::{self, Encoding};
use super::template::Template;
use super::{GateError, Job, Permissions, Refusal};
use crate::base::state::State;
use crate::base::text::with_causes;
use crate::base::units::{Bytes, Span};
use crate::config::schema::{Format, Kind, Paths, Schema, from_base64};
use crate::config::tools::{Declared, Tier};
use crate::policy::links::LinkGuard;
use crate::policy::network::Network;
use crate::policy::profile::Library;
use crate::screen::Trust;

const DEFAULT_OUTPUT: Bytes = Bytes(512 << 10);
/// Both streams, with what is not UTF-8 replaced, then still fit the sanitizer.
const MAX_OUTPUT: Bytes = Bytes(2 << 20);

/// Found once: after an upgrade, the kernel names the old file instead.
static THIS_PROGRAM: LazyLock<String> =
    LazyLock::new(|| std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned());

enum Action {
    /// This program. Its stdin is a line with the arguments as JSON, then the bytes of `content`.
    BuiltIn,
    Command(Template),
}

pub struct Tool {
    pub name: String,
    pub permissions: Permissions,
    pub approval_timeout: Option<Span>,
    pub output_trust: Trust,
    pub timeout: Duration,
    schema: Schema,
    action: Action,
    profile: String,
    declared: Declared,
}

/// What a client or a model is told of a tool.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Tool")]
pub struct Description {
    pub name: String,
    pub description: String,
    pub tier: Tier,
    pub needs_approval: bool,
    /// The JSON Schema of its arguments.
    #[schemars(with = "Map<String, Value>")]
    pub schema: Value,
}

pub type Registry = BTreeMap<String, Tool>;

pub(super) fn load(
    declared: &BTreeMap<String, Declared>,
    timeout: Duration,
    state: &State,
) -> Result<Registry, GateError> {
    LazyLock::force(&THIS_PROGRAM);
    let built_in: BTreeMap<String, Declared> = crate::base::toml_file::parse_toml(
        "the built-in tools",
        include_str!("builtin/tools.toml"),
    )?;
    let mut registry = Registry::new();
    for name in built_in.keys().chain(declared.keys()) {
        let own = declared.get(name).cloned().unwrap_or_default();
        if own.enabled != Some(false) && !registry.contains_key(name) {
            let tool = Tool::new(name, own, built_in.get(name), timeout, state);
            let tool = tool.map_err(|problem| GateError::Tool { name: name.clone(), problem })?;
            registry.insert(name.clone(), tool);
        }
    }
    Ok(registry)
}

impl Tool {
    fn new(
        name: &str,
        mut declared: Declared,
        built_in: Option<&Declared>,
        timeout: Duration,
        state: &State,
    ) -> Result<Self, String> {
        if !is_tool_name(name) {
            return Err("a name has up to 64 letters, digits, `_` and `-`".into());
        }
        if let (None, Some(shipped)) = (&declared.command, built_in) {
            if declared.schema.is_some() || declared.stdin.is_some() {
                return Err("`schema` and `stdin` need a `command` of your own".into());
            }
            declared.schema.clone_from(&shipped.schema);
            declared.description = declared.description.or(shipped.description.clone());
            declared.profile = declared.profile.or(shipped.profile.clone());
            declared.tier = declared.tier.or(shipped.tier);
        }
        let schema = declared.schema.take().unwrap_or_default();
        schema.prepare()?;
        if schema.kind != Kind::Object {
            return Err("the schema's type must be \"object\"".into());
        }
        let action = match (declared.command.take(), built_in) {
            (Some(words), _) => Action::Command(Template::new(words, &schema)?),
            (None, Some(_)) => Action::BuiltIn,
            (None, None) => return Err("it needs a `command`".into()),
        };
        let is_text = |name| schema.properties.get(name).is_some_and(|s| s.kind == Kind::String);
        if !declared.stdin.iter().all(is_text) {
            return Err("`stdin` must name a string in the schema".into());
        }
        if declared.max_output.is_some_and(|size| size.0 > MAX_OUTPUT.0) {
            return Err(format!("`max_output` can be at most {MAX_OUTPUT}"));
        }
        let tier = declared.tier.ok_or("it needs a `tier`: READ, WRITE or DESTRUCTIVE")?;
        let default_profile = if tier == Tier::Read { "read-only" } else { "default" };
        Ok(Self {
            name: name.to_owned(),
            permissions: Permissions {
                allowed_agents: std::mem::take(&mut declared.allowed_agents),
                min_trust: declared.min_trust.unwrap_or(Trust::Standard),
                tier,
            },
            approval_timeout: declared.approval_timeout,
            output_trust: declared.output_trust.unwrap_or(Trust::Untrusted),
            timeout: declared.timeout.map_or(timeout, |span| span.0),
            profile: find_profile(declared.profile.as_deref().unwrap_or(default_profile), state)?,
            schema,
            action,
            declared,
        })
    }

    pub fn describe(&self) -> Description {
        Description {
            name: self.name.clone(),
            description: self.declared.description.clone().unwrap_or_default(),
            tier: self.permissions.tier,
            needs_approval: self.permissions.tier.needs_approval(),
            schema: self.schema.to_json(),
        }
    }

    /// The values in its `env` to keep out of its output. `None` if nothing is redacted.
    pub(super) fn secrets(&self) -> Option<Vec<String>> {
        let is_secret = |(name, value): &(&String, &String)| output::is_secret(name, value);
        let own = self.declared.env.iter().filter(is_secret).map(|(_, value)| value.clone());
        (self.declared.redact != Some(false)).then(|| own.collect())
    }

    /// How the caller wants the output.
    pub(super) fn encoding(&self, arguments: &Value) -> Encoding {
        let is_asked = matches!(self.action, Action::BuiltIn) && arguments["encoding"] == "base64";
        if is_asked { Encoding::Base64 } else { Encoding::Utf8 }
    }

    /// Checks `arguments`, fills in their defaults, and says what to launch.
    pub(super) fn job(&self, arguments: &mut Value, workspace: &Path) -> Result<Job, Refusal> {
        let mut paths = Paths::new();
        self.schema.check("arguments", arguments, &mut paths).map_err(Refusal::Arguments)?;
        for (format, name, text) in paths {
            let unusable = |why: String| Refusal::Unusable(format!("`{name}` is unusable: {why}"));
            match format {
                Format::Uri if super::builtin::parse_url(&text).is_none() => {
                    return Err(unusable(
                        "it must be an http or https URL with no user name".into(),
                    ));
                }
                Format::Uri => {}
                Format::Path => {
                    let inside = super::paths::inside(workspace, text.as_ref());
                    let inside = inside.map_err(|error| unusable(error.to_string()))?;
                    inside.ok_or(Refusal::OutsideWorkspace(name))?;
                }
            }
        }
        let (command, input) = match &self.action {
            Action::BuiltIn => {
                let is_base64 = self.encoding(arguments) == Encoding::Base64;
                let content = self.bytes_of(arguments, "content", is_base64)?;
                let named = json!({"path": arguments["path"], "url": arguments["url"], "base64": is_base64});
                let command = vec![THIS_PROGRAM.clone(), "built-in".into(), self.name.clone()];
                (command, [format!("{named}\n").into_bytes(), content].concat())
            }
            Action::Command(template) => {
                let input = self.declared.stdin.as_ref().map(|name| {
                    let is_base64 = self.schema.properties[name].content_encoding.is_some();
                    self.bytes_of(arguments, name, is_base64)
                });
                let command = template.fill(arguments).map_err(Refusal::Arguments)?;
                command.iter().try_for_each(|word| self.check_unredacted(word.as_bytes()))?;
                (command, input.transpose()?.unwrap_or_default())
            }
        };
        Ok(Job {
            command,
            input,
            profile: Some(self.profile.clone()),
            workspace: workspace.to_owned(),
            timeout: Some(self.timeout),
            network: Network { hosts: self.declared.hosts.clone(), ..Network::default() },
            environment: self.declared.env.clone(),
            max_output: self.declared.max_output.unwrap_or(DEFAULT_OUTPUT).0,
            ..Job::default()
        })
    }

    fn bytes_of(&self, arguments: &Value, name: &str, is_base64: bool) -> Result<Vec<u8>, Refusal> {
        let text = arguments[name].as_str().unwrap_or_default();
        let bytes = if is_base64 { from_base64(name, text) } else { Ok(text.into()) };
        let bytes = bytes.map_err(Refusal::Unusable)?;
        self.check_unredacted(&bytes).map(|()| bytes)
    }

    /// A file that was read, edited and written back must not lose its keys.
    fn check_unredacted(&self, bytes: &[u8]) -> Result<(), Refusal> {
        let writes = self.permissions.tier > Tier::Read && self.declared.redact != Some(false);
        let remedy = "set `redact = false` for the tool that read it";
        if writes { output::refuse_marker(bytes, remedy) } else { Ok(()) }
    }
}

pub(super) fn is_tool_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
}

/// A relative path starts at the state folder, never at the workspace.
fn find_profile(name: &str, state: &State) -> Result<String, String> {
    let library = Library { state, links: &LinkGuard::new(state, Vec::new()) };
    let file = state.root().join(name);
    let is_file = name.contains('/') || file.is_file();
    let name = if is_file { file.to_string_lossy().into_owned() } else { name.to_owned() };
    library.layers(&name).map(|_| name).map_err(|error| with_causes(&error))
}
