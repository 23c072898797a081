//! The logins in the user's own settings for npm, pip and cargo. Each becomes a secret that can
//! download from its registry and cannot publish. A project's settings are never read for this.

use std::env;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::secret::Secret;
use super::{CredentialError, Credentials};
use crate::base::document::Format;
use crate::base::files::Files;
use crate::base::paths::{is_within, read_regular};
use crate::base::text::decode;
use crate::egress::git::remote::without_login;
use crate::egress::model::vault;
use crate::policy::credentials::SecretRule;
use crate::policy::models::Origin;
use crate::policy::network::HostRule;

const MAX_BYTES: u64 = 1 << 20;
const PIP_FILES: [&str; 2] = [".pip/pip.conf", ".config/pip/pip.conf"];
const PIP_KEYS: [(&str, &str); 2] =
    [("index-url", "PIP_INDEX_URL"), ("extra-index-url", "PIP_EXTRA_INDEX_URL")];

#[derive(Debug, PartialEq, Eq)]
pub struct Login {
    /// It is for this URL and all below it.
    pub origin: Origin,
    pub value: String,
    pub sent: Sent,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sent {
    /// By the supervisor, under this scheme.
    Added(&'static str),
    /// By the client, which finds the placeholder in this variable.
    From(String),
}

pub fn add_logins(all: &mut Credentials, files: &Files) -> Result<(), CredentialError> {
    let read = |path: PathBuf| {
        let real = path.canonicalize().ok().filter(|real| !is_within(real, &files.write))?;
        Some(decode(&read_regular(&real, MAX_BYTES).ok()?).ok()?.into_owned())
    };
    let place =
        |variable, usual| env::var_os(variable).map_or(files.home.join(usual), PathBuf::from);
    let npmrc = read(place("NPM_CONFIG_USERCONFIG", ".npmrc")).unwrap_or_default();
    let mut logins = of_npm(&npmrc, |name| env::var(name).ok());

    let pip_files = PIP_FILES.map(|name| files.on_host(&files.home.join(name)));
    let pip_files = pip_files.into_iter().chain(env::var_os("PIP_CONFIG_FILE").map(PathBuf::from));
    let pip = Vec::from_iter(pip_files.filter_map(read)).join("\n");
    for (key, variable) in PIP_KEYS {
        let urls = env::var(variable).ok().or_else(|| ini_value(&pip, key)).unwrap_or_default();
        let found = Vec::from_iter(urls.split_whitespace().filter_map(of_url));
        // The command's copy of the file has no line with a login.
        if !found.is_empty() {
            let plain = Vec::from_iter(urls.split_whitespace().map(|url| without_login(url).0));
            all.settings.push((variable.into(), plain.join(" ")));
        }
        logins.extend(found);
    }

    let cargo = |name| read(place("CARGO_HOME", ".cargo").join(name)).unwrap_or_default();
    logins.extend(of_cargo(&cargo("config.toml"), &cargo("credentials.toml")));

    logins.retain(|login| login.origin.tls);
    if logins.is_empty() {
        let notice = "--registries found no login for an https registry in your settings for npm, \
                      pip or cargo";
        all.notices.push(notice.into());
    }
    // Of two on one host, the first that fits a request is used.
    logins.sort_by_key(|login| std::cmp::Reverse(login.origin.path.len()));
    logins.into_iter().try_for_each(|login| add(all, login))
}

fn add(all: &mut Credentials, Login { origin, value, sent }: Login) -> Result<(), CredentialError> {
    let name = origin.to_string();
    let below =
        ["GET {}/**", "POST {}/-/npm/v1/security/**"].map(|it| it.replace("{}", &origin.path));
    let unusable =
        |_| CredentialError::Secret { name: name.clone(), problem: "its path is not plain" };
    let requests =
        below.iter().map(|rule| rule.parse()).collect::<Result<_, _>>().map_err(unusable)?;
    let rule = SecretRule {
        hosts: vec![HostRule::exactly(&origin.target)],
        requests,
        ..Default::default()
    };
    // Cargo's token may start with its scheme.
    let (scheme, value) = value.rsplit_once(' ').unwrap_or(("", &value));
    let value = vault::admit(value);
    let value = value.map_err(|source| CredentialError::Fetch { name: name.clone(), source })?;
    let mut secret = Secret::new(&name, value, rule, &all.spellings)?;
    match sent {
        Sent::Added(scheme) => {
            // A server could repeat the password as well as its encoding.
            let login = BASE64_STANDARD.decode(secrecy::ExposeSecret::expose_secret(&secret.value));
            let login = String::from_utf8(login.unwrap_or_default()).unwrap_or_default();
            let parts = login.split_once(':').filter(|_| scheme == "Basic");
            parts.inspect(|(user, word)| {
                _ = all.spellings.add(if word.is_empty() { user } else { word })
            });
            secret.scheme = Some(scheme);
        }
        Sent::From(variable) => {
            let token = format!("{scheme} {}", secret.placeholder);
            // Cargo insists on being told where its token is, and the copy of its settings lacks that.
            let provider =
                variable.strip_suffix("TOKEN").map(|it| format!("{it}CREDENTIAL_PROVIDER"));
            all.settings.extend(provider.map(|name| (name, "cargo:token".into())));
            all.settings.push((variable, token.trim_start().into()));
        }
    }
    all.secrets.push(secret);
    Ok(())
}

/// Lines such as `//host/path/:_authToken=${TOKEN}`.
pub fn of_npm(text: &str, variable: impl Fn(&str) -> Option<String>) -> Vec<Login> {
    let expand = |value: &str| match value.strip_prefix("${").and_then(|it| it.strip_suffix('}')) {
        Some(name) => variable(name.trim_end_matches('?')),
        None => Some(value.to_owned()),
    };
    let fields = std::collections::BTreeMap::from_iter(text.lines().filter_map(|line| {
        let (key, value) = line.trim().strip_prefix("//")?.split_once('=')?;
        let value = expand(value.trim().trim_matches(['"', '\'']))?;
        Some((key.trim().rsplit_once(':')?, value)).filter(|(_, value)| !value.is_empty())
    }));
    let login = |((place, key), value): (&(&str, &str), &String)| {
        let (scheme, value) = match *key {
            "_authToken" => ("Bearer", value.clone()),
            _ if fields.contains_key(&(*place, "_authToken")) => return None,
            "_auth" => ("Basic", value.clone()),
            "_password" => {
                let user = fields.get(&(*place, "username"))?.as_bytes();
                let login = [user, &BASE64_STANDARD.decode(value).ok()?].join(&b':');
                ("Basic", BASE64_STANDARD.encode(login))
            }
            _ => return None,
        };
        Some(Login {
            origin: format!("https://{place}").parse().ok()?,
            value,
            sent: Sent::Added(scheme),
        })
    };
    fields.iter().filter_map(login).collect()
}

/// pip sends an index's login to the whole host, where the files are.
pub fn of_url(url: &str) -> Option<Login> {
    let (plain, login) = without_login(url);
    let (user, password) = login?;
    let value = BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()));
    let origin = Origin { path: String::new(), ..plain.parse().ok()? };
    Some(Login { origin, value, sent: Sent::Added("Basic") })
}

/// The last value of `key`, with the indented lines that continue it.
pub fn ini_value(text: &str, key: &str) -> Option<String> {
    let (mut value, mut is_open) = (None::<String>, false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let named =
            line.split_once(['=', ':']).filter(|(name, _)| !name.trim().starts_with("http"));
        match (named, &mut value) {
            (None, Some(value)) if is_open && line.starts_with([' ', '\t']) => value.push_str(line),
            _ => {
                is_open = named.is_some_and(|(name, _)| {
                    name.trim().replace('_', "-").eq_ignore_ascii_case(key)
                });
                value = named.filter(|_| is_open).map(|(_, first)| first.to_owned()).or(value);
            }
        }
    }
    value
}

fn of_cargo(config: &str, credentials: &str) -> Vec<Login> {
    let parse = |text: &str| Format::Toml.parse(text.as_bytes()).unwrap_or_default();
    let (config, credentials) = (parse(config), parse(credentials));
    let login = |(name, registry): (&String, &serde_json::Value)| {
        let variable = format!("CARGO_REGISTRIES_{}_TOKEN", name.to_uppercase().replace('-', "_"));
        let stored =
            credentials["registries"][name]["token"].as_str().or(registry["token"].as_str());
        let value = env::var(&variable).ok().or(stored.map(str::to_owned))?;
        let index = registry["index"].as_str()?.strip_prefix("sparse+")?;
        let origin = Origin { path: String::new(), ..index.parse().ok()? };
        Some(Login { origin, value, sent: Sent::From(variable) })
    };
    config["registries"].as_object().into_iter().flatten().filter_map(login).collect()
}
