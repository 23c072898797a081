//! The providers: where each is, and what carries its key. The built-in ones are in providers.toml.

use std::collections::BTreeMap;
use std::env;
use std::sync::LazyLock;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::vault::KeySource;
use crate::policy::models::Origin;

static BUILT_IN: LazyLock<BTreeMap<String, Provider>> = LazyLock::new(|| {
    toml::from_str(include_str!("providers.toml")).expect("a test reads the built-in providers")
});

/// Where a subscription's models answer: Codex's, and Gemini CLI's with a Google login.
const SUBSCRIPTION_HOSTS: [&str; 2] = ["chatgpt.com", "cloudcode-pa.googleapis.com"];

/// A `[providers.NAME]` table of config.toml.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    pub url: Option<Origin>,
    pub key: Option<KeySource>,
    /// Default: the built-in provider's, else OpenAI's.
    pub api: Option<Api>,
    /// Send the key as `Authorization: Bearer`, whatever the API's own header is.
    pub bearer: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    #[serde(skip)]
    pub name: String,
    pub api: Api,
    /// The first whose `{VARIABLE}` is set.
    url: Vec<String>,
    /// More variables that hold the key outside, and the placeholder inside.
    keys: Vec<String>,
    /// Read outside, and never set inside.
    spare_keys: Vec<String>,
    /// The same as `keys`, for a credential that is sent as a bearer token.
    pub tokens: Vec<String>,
    /// More variables that name the server, each with what its SDK expects at the end.
    base_urls: BTreeMap<String, String>,
    /// Inside only: when the first variable is on, the SDK looks for this server in the second.
    pub base_url_when: BTreeMap<String, String>,
    /// Variables that hold no secret and that the SDK needs. They pass as they are.
    pub settings: Vec<String>,
    /// The server is usually the user's own: a bare host means this port, and calls cost nothing.
    pub local_port: Option<u16>,
    /// The provider's streams count their tokens without being asked.
    pub states_usage: bool,
    /// The provider's replies say what they cost, so a cost cap needs no price.
    pub states_cost: bool,
}

/// A family of wire formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    #[default]
    OpenAi,
    Anthropic,
    Gemini,
    Azure,
    Bedrock,
    Ollama,
}

/// `OPENAI_API_KEY`, from `openai` and `API_KEY`.
pub fn variable(provider: &str, suffix: &str) -> String {
    format!("{}_{suffix}", provider.to_ascii_uppercase().replace(['-', '.'], "_"))
}

/// A variable of the supervisor's, unless it is empty.
pub fn from_env(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.contains_key(name)
}

pub fn built_in_names() -> String {
    Vec::from_iter(BUILT_IN.keys().map(String::as_str)).join(", ")
}

/// Where models answer without passing a route, so that no meter sees the tokens.
pub fn model_hosts() -> impl Iterator<Item = &'static str> {
    let hosted = BUILT_IN.values().filter(|provider| provider.local_port.is_none());
    let hosts = hosted.flat_map(|provider| &provider.url).filter_map(|url| url.split('/').nth(2));
    SUBSCRIPTION_HOSTS.into_iter().chain(hosts.filter(|host| !host.contains('{')))
}

impl Provider {
    /// A name that is not built in is an OpenAI-compatible server.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..BUILT_IN.get(name).cloned().unwrap_or_default() }
    }

    pub fn key_variables(&self) -> Vec<String> {
        [variable(&self.name, "API_KEY")].into_iter().chain(self.keys.clone()).collect()
    }

    /// Where a key is looked for, in order.
    pub fn key_places(&self) -> Vec<String> {
        [self.key_variables(), self.spare_keys.clone(), self.tokens.clone()].concat()
    }

    /// Each with what goes after the route's address.
    pub fn base_url_variables(&self) -> BTreeMap<String, String> {
        let usual = (variable(&self.name, "BASE_URL"), self.api.base_path().to_owned());
        [usual].into_iter().chain(self.base_urls.clone()).collect()
    }

    /// The variable in the supervisor's environment that names a server, and its value.
    pub fn server_from_env(&self) -> Option<(String, String)> {
        let usual = ["BASE_URL", "API_BASE"].map(|suffix| variable(&self.name, suffix));
        let mut names = self.base_url_variables().into_keys().rev().chain(usual);
        let (name, url) = names.find_map(|name| from_env(&name).map(|url| (name, url)))?;
        let Some(port) = self.local_port.filter(|_| !url.contains("://")) else {
            return Some((name, url));
        };
        let (host, path) = url.split_once('/').unwrap_or((&url, ""));
        let host = if host.starts_with(':') { format!("127.0.0.1{host}") } else { host.to_owned() };
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = if has_port { String::new() } else { format!(":{port}") };
        Some((name, format!("http://{host}{port}/{path}")))
    }

    /// The provider's public server.
    pub fn default_origin(&self) -> Option<Origin> {
        self.origin_with(from_env)
    }

    /// The same, where `setting` gives the region or the like by its variable's name.
    pub fn origin_with(&self, setting: impl Fn(&str) -> Option<String>) -> Option<Origin> {
        self.url.iter().find_map(|url| {
            let Some((before, name, after)) = split_template(url) else { return url.parse().ok() };
            let is_label =
                |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
            let value = setting(name).filter(|value| is_label(value) && value != "global")?;
            format!("{before}{value}{after}").parse().ok()
        })
    }

    /// What to set when [`Provider::default_origin`] has no answer.
    pub fn server_variable(&self) -> String {
        let in_url = self.url.iter().find_map(|url| Some(split_template(url)?.1.to_owned()));
        let named = || self.base_urls.keys().next_back().cloned();
        in_url.or_else(named).unwrap_or_else(|| variable(&self.name, "BASE_URL"))
    }
}

fn split_template(url: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = url.split_once('{')?;
    rest.split_once('}').map(|(name, after)| (before, name, after))
}

impl Api {
    /// What the official SDK expects at the end of its base URL.
    pub fn base_path(self) -> &'static str {
        match self {
            Self::OpenAi | Self::Ollama => "/v1",
            Self::Azure => "/openai/v1",
            Self::Anthropic | Self::Gemini | Self::Bedrock => "",
        }
    }

    /// `None` for `Authorization: Bearer`.
    pub fn key_header(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("x-api-key"),
            Self::Gemini => Some("x-goog-api-key"),
            Self::Azure => Some("api-key"),
            Self::OpenAi | Self::Bedrock | Self::Ollama => None,
        }
    }

    /// An error as this provider's clients expect it.
    pub fn error_body(self, status: StatusCode, code: &str, message: &str) -> Value {
        let (kind, rpc_status) = match status.as_u16() {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "PERMISSION_DENIED"),
            500.. => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        match self {
            Self::OpenAi | Self::Azure => {
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
            Self::Gemini => {
                json!({"error": {"code": status.as_u16(), "message": message, "status": rpc_status}})
            }
            Self::Bedrock => json!({"message": message}),
            Self::Ollama => json!({"error": message}),
        }
    }
}

/// The `[providers]` table of config.toml.
pub type Providers = BTreeMap<String, ProviderConfig>;
