//! The `[command]` table: what a tool needs in order to work in the sandbox. docs/reference/agents.md
//! describes each key.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::mem::take;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::network::HostRule;
use super::profile::{Access, Names};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandRules {
    /// The program whose arguments these rules know. Any other keeps its arguments as they are.
    pub name: Option<String>,
    /// Go before the user's own arguments. `{folder}` is the working folder, as a TOML string.
    pub arguments: Vec<String>,
    /// First arguments that the tool only knows in first place. They get no `arguments`.
    pub plain_subcommands: Vec<String>,
    /// Files that the run gets, by name, in the folder that `{scripts}` in an argument stands for.
    #[serde(deserialize_with = "by_file_name")]
    pub scripts: BTreeMap<String, String>,
    /// By provider, for when its route is open.
    pub routed: BTreeMap<String, Routed>,
    pub own_sandbox: OwnSandbox,
    pub logins: Vec<Login>,
    /// Paths and `HOST:PORT`s that the tool tries by habit. They are refused without a word.
    pub needless: Vec<String>,
    /// Record arguments that hold whitespace as they are, not as a length and hash.
    pub record_text: Option<bool>,
}

/// `{base_url}` names the route. In `env`, `{key}` is its placeholder.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Routed {
    pub arguments: Vec<String>,
    /// More arguments, for when no login file is there to show the placeholder.
    pub without_login: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The variable by which the user chooses this provider, outside or in `env` of a login file.
    pub switch: Option<String>,
    pub fallback: Option<Fallback>,
}

/// Variables that would take a tool away from its own login or server.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fallback {
    pub env: BTreeMap<String, String>,
    /// If the command has one of these, it gets `env` only for a provider that the user named.
    pub unless: Vec<String>,
}

/// Each is an option and its value, by which the user asks for the tool's own sandbox.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OwnSandbox {
    pub write: Vec<String>,
    /// These make our workspace read-only.
    pub read: Vec<String>,
}

/// Where a tool stores keys. A field is names joined by dots; the maps are by provider.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub file: Names,
    #[serde(default)]
    pub kind: LoginKind,
    #[serde(default)]
    pub keys: BTreeMap<String, Names>,
    /// The server that the key is meant for, if not the provider's own.
    #[serde(default)]
    pub urls: BTreeMap<String, Names>,
    #[serde(default)]
    pub subscriptions: BTreeMap<String, Subscription>,
    /// Further fields to leave out of a settings file.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Switches that cannot work in the sandbox.
    #[serde(default)]
    pub conflicts: Vec<String>,
    /// Fields that the command sees in a settings file or copy, in place of the user's.
    #[serde(default, deserialize_with = "json_object")]
    pub add: Map<String, Value>,
    /// Made with this text if it is missing, for a tool that would make it at its first start.
    pub initial: Option<String>,
    pub servers: Option<Servers>,
    /// For a copy: the variable of `env.folders` that moves the file into its folder. The command
    /// does not get it, and finds the copy and that folder's grants at their usual places.
    pub moved_by: Option<String>,
    /// Where the host keeps the file, if that variable has moved it.
    #[serde(skip)]
    pub moved_to: Option<PathBuf>,
}

/// A list of model servers in a tool's settings. Each gets a route of its own.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Servers {
    /// In a table, each entry's name is its provider's, and `variable` may hold the key itself.
    pub list: String,
    /// An entry's field for its URL, in which the tool expands `$NAME`.
    pub url: String,
    /// An entry's field for the name of the variable that holds its key.
    pub variable: String,
    /// An entry's field that names its API. With it, only those that start with `openai` count.
    pub api: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoginKind {
    /// All of it is secret.
    #[default]
    Login,
    /// The same, with an entry for each of several accounts.
    Logins,
    /// Only the named fields are secret.
    Settings,
    /// The same, and the command works on a copy in its private home folder.
    Copy,
}

fn json_object<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Map<String, Value>, D::Error> {
    serde_json::from_str(&String::deserialize(text)?).map_err(serde::de::Error::custom)
}

fn by_file_name<'de, D: serde::Deserializer<'de>>(
    table: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let table = BTreeMap::<String, String>::deserialize(table)?;
    match table.keys().find(|name| !is_file_name(name)) {
        Some(name) => Err(serde::de::Error::custom(format!("`{name}` is not a file's name"))),
        None => Ok(table),
    }
}

pub fn is_file_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && !name.contains(['/', '\0'])
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    /// Holds text when the user is logged in this way.
    pub field: String,
    pub hosts: Vec<HostRule>,
    /// The fields that change when the token is renewed. No other may, if any is listed.
    #[serde(default)]
    pub renews: Vec<String>,
    /// Gives the command the token for this run. A copy would keep it for other profiles' runs.
    pub variable: Option<String>,
    /// A variable in which the tool takes such a token, and then sends it through the model route.
    pub routed_as: Option<String>,
    /// With these the login stays outside.
    pub outside: Option<TokenFields>,
}

/// Whose subscription it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceName {
    ChatGpt,
    Claude,
    Copilot,
    Google,
}

/// Where a JSON file holds the parts of a subscription's login.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenFields {
    pub service: ServiceName,
    pub access: String,
    pub refresh: Option<String>,
    /// OpenID's token.
    pub identity: Option<String>,
    /// In milliseconds since 1970.
    pub expires: Option<String>,
    /// The time of the last renewal, as RFC 3339 writes it.
    pub renewed: Option<String>,
    /// Fields without a secret, which the command sees as they are.
    #[serde(default)]
    pub shows: Vec<String>,
}

impl CommandRules {
    pub fn extend(&mut self, later: Self) {
        self.name = later.name.or(self.name.take());
        self.arguments.extend(later.arguments);
        self.plain_subcommands.extend(later.plain_subcommands);
        self.scripts.extend(later.scripts);
        for (provider, later) in later.routed {
            self.routed.entry(provider).or_default().extend(later);
        }
        self.own_sandbox.write.extend(later.own_sandbox.write);
        self.own_sandbox.read.extend(later.own_sandbox.read);
        self.logins.extend(later.logins);
        self.needless.extend(later.needless);
        self.record_text = later.record_text.or(self.record_text);
    }

    /// Takes out all that is about the tool's arguments, for a run of another program.
    pub(super) fn take_arguments(&mut self) -> Self {
        let routed = self.routed.iter_mut().map(|(provider, routed)| {
            let (arguments, without_login) =
                (take(&mut routed.arguments), take(&mut routed.without_login));
            (provider.clone(), Routed { arguments, without_login, ..Routed::default() })
        });
        Self {
            routed: routed.collect(),
            name: self.name.take(),
            arguments: take(&mut self.arguments),
            plain_subcommands: take(&mut self.plain_subcommands),
            own_sandbox: take(&mut self.own_sandbox),
            ..Self::default()
        }
    }
}

impl Routed {
    /// Variables add up, so that stacked tools each get theirs. Later arguments replace earlier ones.
    fn extend(&mut self, later: Self) {
        self.env.extend(later.env);
        self.switch = later.switch.or(self.switch.take());
        self.fallback = later.fallback.or(self.fallback.take());
        if !later.arguments.is_empty() || !later.without_login.is_empty() {
            (self.arguments, self.without_login) = (later.arguments, later.without_login);
        }
    }
}

impl OwnSandbox {
    /// The command without those options, and the access that the last of them asked for.
    pub fn take_out<'a>(&self, command: &'a [OsString]) -> (Vec<&'a OsString>, Option<Access>) {
        let (mut kept, mut asked, mut rest) = (Vec::new(), None, command);
        while let Some(word) = rest.first().filter(|word| *word != "--") {
            let lists = [(&self.write, Access::Write), (&self.read, Access::Read)];
            let found = lists.into_iter().find_map(|(options, access)| {
                Some((options.iter().find_map(|option| words_of(option, rest))?, access))
            });
            match found {
                Some((_, access)) => asked = Some(access),
                None => kept.push(word),
            }
            rest = &rest[found.map_or(1, |(length, _)| length)..];
        }
        kept.extend(rest);
        (kept, asked)
    }
}

/// The name of `option` with its value as people write it: `a=b`, `a='b'`, `a="b"` and `a = "b"`.
pub fn spellings(option: &str) -> Vec<(&str, String)> {
    let Some((name, value)) = option.split_once(' ') else { return Vec::new() };
    let Some((key, value)) = value.split_once('=') else { return vec![(name, value.into())] };
    let spelled =
        |sign| ["", "'", "\""].map(|quote| (name, format!("{key}{sign}{quote}{value}{quote}")));
    ["=", " = "].into_iter().flat_map(spelled).collect()
}

/// How many of the first `words` spell `option`: `-s x`, `-s=x` or `-sx`, with any quotes in `x`.
fn words_of(option: &str, words: &[OsString]) -> Option<usize> {
    let (name, value) = option.split_once(' ')?;
    let (given, length) = match words.first()?.to_str()?.strip_prefix(name)? {
        "" => (words.get(1)?.to_str()?, 2),
        joined => (joined.strip_prefix('=').unwrap_or(joined), 1),
    };
    (given.replace(['"', '\'', ' '], "") == value).then_some(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_tools_own_sandbox_is_taken_out() {
        let own = OwnSandbox { write: vec!["-s rw".into()], read: vec!["-c mode=ro".into()] };
        for (given, kept, asked) in [
            ("x -s rw go", "x go", Some(Access::Write)),
            ("x -srw -s=rw", "x", Some(Access::Write)),
            ("x -s rw -c mode='ro' -c other=1", "x -c other=1", Some(Access::Read)),
            ("x -s none -- -s rw", "x -s none -- -s rw", None),
            ("x -s", "x -s", None),
        ] {
            let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
            assert_eq!(own.take_out(&words(given)), (words(kept).iter().collect(), asked));
        }
    }
}
