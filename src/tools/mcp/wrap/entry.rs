//! Wrapping and unwrapping one server's entry. All that unwrapping needs is in the entry itself:
//! `--wrapped` says how it was written before.

use std::path::Path;

use super::document::{Content, Edit, Field, Node, Syntax};
use super::grants::{Grants, Places};
use crate::tools::mcp::memory_server;
use crate::tools::mcp::remote::{Endpoint, holds_credential};
use crate::tools::mcp::start::program_name;

const MARK: &str = "--wrapped=";
/// The mark's values for a local server. For a remote one it has the URL's key, then the `type`.
const WITH_ARGS: &str = "args";
const WITHOUT_ARGS: &str = "command";
const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];
const LOGIN_KEYS: [&str; 5] = ["oauth", "auth", "authProviderType", "headersHelper", "scopes"];
/// Codex's keys for credentials in variables.
const BEARER_KEY: &str = "bearer_token_env_var";
const VARIABLES_KEY: &str = "env_http_headers";

pub struct Entry<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub source: &'a str,
    pub syntax: Syntax,
}

/// An error says why the entry is left as it is.
pub type Edits = Result<Vec<Edit>, String>;

impl Entry<'_> {
    pub fn is_wrapped(&self) -> bool {
        let program = self.node.text_at("command").map(|it| program_name(it.as_ref()));
        let words = self.arguments();
        words.first() == Some(&"mcp")
            && (self.mark().is_some() || program.is_some_and(|it| it == "ari-supervise"))
    }

    fn mark(&self) -> Option<&str> {
        self.arguments().get(1)?.strip_prefix(MARK)
    }

    fn arguments(&self) -> Vec<&str> {
        let items = self.node.get("args").map(Node::items).unwrap_or_default();
        items.iter().map(|item| item.as_text().unwrap_or_default()).collect()
    }

    /// In the file's text, a key does not stand next to the flag that gives it away.
    pub fn register_secrets(&self) {
        let words = self.arguments();
        let mut shown = serde_json::Value::from(words.clone());
        crate::base::redact::json(&mut shown);
        let hidden =
            words.iter().enumerate().filter(|(at, _)| shown[at] == crate::base::redact::REDACTED);
        hidden.for_each(|(_, word)| crate::base::redact::register(word));
    }

    /// For comparing, whatever the layout. An empty table of variables means what none does.
    pub fn meaning(&self) -> serde_json::Value {
        let mut meaning = self.node.meaning(self.source);
        if meaning[VARIABLES_KEY] == serde_json::json!({}) {
            meaning.as_object_mut().map(|fields| fields.remove(VARIABLES_KEY));
        }
        meaning
    }

    fn headers_key(&self) -> &'static str {
        if self.syntax == Syntax::Json { "headers" } else { "http_headers" }
    }

    fn opening(&self, mark: &str) -> Vec<String> {
        vec!["mcp".into(), format!("{MARK}{mark}"), format!("--name={}", self.name)]
    }

    fn added_after(&self, field: &Field, key: &str, value: &str) -> String {
        self.syntax.separator(self.source, self.node, field) + &self.syntax.field(key, value)
    }

    pub fn wrap(&self, program: &str, places: &Places, notes: &mut Vec<String>) -> Edits {
        let Some(command) = self.node.field("command") else { return self.wrap_remote(program) };
        let server = command.value.as_text().ok_or("its `command` is not a string")?;
        if ["docker", "podman"].contains(&&*program_name(Path::new(server).as_os_str())) {
            return Err("it starts a container, which no sandbox may do".into());
        }
        let grants = Grants::of(self.node, &[vec![server], self.arguments()].concat(), places);
        notes.extend(grants.notes);
        let args = self.node.get("args");
        let mark = if args.is_some() { WITH_ARGS } else { WITHOUT_ARGS };
        let flags = [self.opening(mark), grants.flags, vec!["--".into()]].concat();
        let ours =
            format!("{}, {}", self.syntax.texts(&flags), &self.source[command.value.span.clone()]);
        let program = self.syntax.text(program);
        match args {
            None => {
                let args = self.added_after(command, "args", &format!("[{ours}]"));
                Ok(vec![(command.value.span.clone(), program + &args)])
            }
            Some(Node { span, content: Content::List(items) }) => {
                let inside = span.start + 1;
                let comma = match self.source[inside..].starts_with(['\r', '\n']) {
                    _ if items.is_empty() => "",
                    true => ",",
                    false => ", ",
                };
                Ok(vec![(command.value.span.clone(), program), (inside..inside, ours + comma)])
            }
            Some(_) => Err("its `args` is not a list".into()),
        }
    }

    /// For a wrapped entry that was edited since. Its flags may be the user's, so they stay.
    pub fn missing_flags(&self, places: &Places) -> Option<String> {
        let words = self.arguments();
        let (flags, server) = words.split_at(words.iter().position(|word| *word == "--")? + 1);
        let wanted = Grants::of(self.node, Some(server).filter(|it| !it.is_empty())?, places).flags;
        let missing = wanted.chunks(2).filter(|pair| !flags.contains(&&*pair[1]));
        let missing = Vec::from_iter(missing.map(|pair| pair.join(" "))).join(" ");
        (!missing.is_empty())
            .then(|| format!("it lacks {missing}; `mcp unwrap` and `mcp wrap` renew its flags"))
    }

    pub fn moved_data(&self, places: &Places) -> Option<String> {
        let (variable, path) =
            (memory_server::VARIABLE, memory_server::graph(&places.home, self.name));
        let is_moved = self.arguments().into_iter().any(memory_server::is_package)
            && self.node.pairs_at("env").all(|(name, _)| name != variable);
        is_moved.then(|| {
            format!(
                "wrapped, it keeps its graph in {}; unwrapped, only if {variable} names that",
                path.display()
            )
        })
    }

    /// Mends a wrapped entry whose program is gone, as after a move or on another machine.
    pub fn follow(&self, program: &str) -> Vec<Edit> {
        let is_gone = |node: &&Node| {
            let path = Path::new(node.as_text().unwrap_or_default());
            path.is_absolute() && path.try_exists().is_ok_and(|exists| !exists)
        };
        let command = self.node.get("command").filter(is_gone);
        command.map(|node| (node.span.clone(), self.syntax.text(program))).into_iter().collect()
    }

    /// Headers become variables of the same name, so their values stay where they are written.
    fn wrap_remote(&self, program: &str) -> Edits {
        let (node, syntax) = (self.node, self.syntax);
        let url = URL_KEYS.iter().find_map(|key| node.field(key));
        let url = url.ok_or("it has neither a `command` nor a `url`")?;
        let (address, kind) = (url.value.as_text().unwrap_or_default(), node.text_at("type"));
        let path = address.split('?').next().unwrap_or_default().trim_end_matches('/');
        if kind.is_some_and(|kind| ["sse", "ws"].contains(&kind)) || path.ends_with("/sse") {
            return Err("it does not speak streamable HTTP".into());
        }
        if holds_credential(address) {
            return Err("its URL holds a key, which a command line would show to every user; \
                        give it the key in a header to wrap it"
                .into());
        }
        // The client fills in a variable before it starts us.
        if !address.contains('$') && Endpoint::new(address).is_err() {
            return Err("its URL is not an http or https URL".into());
        }
        if let Some(key) = ["args", "env", "env_vars"].iter().find(|key| node.get(key).is_some()) {
            return Err(format!("it has both a URL and `{key}`"));
        }
        let mut flags = self.opening(&[&url.key, kind.unwrap_or_default()].join(","));
        flags.extend(["--url".into(), address.into()]);
        let (plain, mut variables) = (flags.len(), Vec::new());
        for (name, _) in node.pairs_at(self.headers_key()) {
            flags.extend(["--header".into(), name.into()]);
        }
        for (name, variable) in node.pairs_at(VARIABLES_KEY) {
            flags.extend(["--header".into(), format!("{name}={variable}")]);
            variables.push(variable.to_owned());
        }
        if let Some(variable) = node.text_at(BEARER_KEY) {
            flags.extend(["--bearer".into(), variable.into()]);
            variables.push(variable.to_owned());
        }
        let asks = || Endpoint::new(address).is_ok_and(|endpoint| endpoint.asks_for_login());
        if LOGIN_KEYS.iter().any(|key| node.get(key).is_some()) || (flags.len() == plain && asks())
        {
            return Err("the client logs in to it; give it a token in a header to wrap it".into());
        }

        let mut edits = vec![(url.key_span.clone(), syntax.key("command"))];
        edits.extend(node.get("type").map(|kind| (kind.span.clone(), syntax.text("stdio"))));
        edits.extend(
            node.field(self.headers_key()).map(|it| (it.key_span.clone(), syntax.key("env"))),
        );
        let names = format!("[{}]", syntax.texts(&variables));
        let mut passed = (!variables.is_empty()).then(|| syntax.field("env_vars", &names));
        for field in [VARIABLES_KEY, BEARER_KEY].iter().filter_map(|key| node.field(key)) {
            match field.lines(self.source) {
                Some(lines) => edits.extend(lines.into_iter().map(|line| (line, String::new()))),
                None => edits.push((field.span(), passed.take().unwrap_or_default())),
            }
        }
        let args = self.added_after(url, "args", &format!("[{}]", syntax.texts(&flags)));
        let passed = passed.map(|field| syntax.separator(self.source, node, url) + &field);
        let command = syntax.text(program) + &args + &passed.unwrap_or_default();
        edits.push((url.value.span.clone(), command));
        Ok(edits)
    }

    pub fn unwrap(&self) -> Edits {
        let fields = self.node.field("command").zip(self.node.field("args"));
        let (command, args) = fields.ok_or("it has no `args`")?;
        let (words, items) = (self.arguments(), args.value.items());
        let mark = self.mark().ok_or("`mcp wrap` did not write it")?;
        let Some(start) = words.iter().position(|word| *word == "--").map(|at| at + 1) else {
            return self.unwrap_remote(command, args, mark);
        };
        let server = &items.get(start).ok_or("it names no server")?.span;
        let restored = (command.value.span.clone(), self.source[server.clone()].to_owned());
        if mark == WITHOUT_ARGS && start + 1 == items.len() && self.is_next(command, args) {
            return Ok(vec![
                restored,
                (command.value.span.end..args.value.span.end, String::new()),
            ]);
        }
        let rest = &self.source[server.end..];
        let comma = rest.trim_start().strip_prefix(',').unwrap_or(rest);
        let rest = comma.strip_prefix(' ').unwrap_or(comma);
        let ours = args.value.span.start + 1..self.source.len() - rest.len();
        Ok(vec![restored, (ours, String::new())])
    }

    /// Whether only a separator stands between the two.
    fn is_next(&self, first: &Field, second: &Field) -> bool {
        let between = self.source.get(first.value.span.end..second.key_span.start);
        between.is_some_and(|text| ["", ","].contains(&text.trim()))
    }

    fn unwrap_remote(&self, command: &Field, args: &Field, mark: &str) -> Edits {
        let (node, syntax, words) = (self.node, self.syntax, self.arguments());
        let values =
            |flag: &'static str| words.windows(2).filter(move |it| it[0] == flag).map(|it| it[1]);
        let (key, kind) = mark.split_once(',').ok_or("it names no server")?;
        // Every variable becomes a header, and so goes to the server.
        let is_header = |name: &str| values("--header").any(|header| header == name);
        if let Some((name, _)) = node.pairs_at("env").find(|(name, _)| !is_header(name)) {
            return Err(format!("{name} in its `env` is not a header; remove that first"));
        }
        let url = syntax.text(values("--url").next().ok_or("it has no --url")?);
        let mut edits = match self.is_next(command, args) {
            true => vec![(command.value.span.start..args.value.span.end, url)],
            false if syntax == Syntax::Toml => {
                vec![(command.value.span.clone(), url), (args.span(), String::new())]
            }
            false => return Err("put its `args` right after its `command` first".into()),
        };
        edits.push((command.key_span.clone(), syntax.key(key)));
        let kind = if kind.is_empty() { "http" } else { kind };
        edits.extend(node.get("type").map(|node| (node.span.clone(), syntax.text(kind))));
        edits.extend(
            node.field("env").map(|it| (it.key_span.clone(), syntax.key(self.headers_key()))),
        );
        if let Some(field) = node.field("env_vars") {
            let pairs = values("--header").filter_map(|header| header.split_once('='));
            let pairs: Vec<_> =
                pairs.map(|(name, from)| syntax.field(name, &syntax.text(from))).collect();
            let headers = (!pairs.is_empty())
                .then(|| syntax.field(VARIABLES_KEY, &format!("{{ {} }}", pairs.join(", "))));
            let bearer =
                values("--bearer").map(|name| syntax.field(BEARER_KEY, &syntax.text(name)));
            let fields: Vec<_> = bearer.chain(headers).collect();
            edits.push((field.span(), fields.join(&syntax.separator(self.source, node, field))));
        }
        Ok(edits)
    }
}
