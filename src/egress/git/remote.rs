//! A remote's URL, read as git reads it.

use crate::policy::models::Origin;
use crate::policy::network::Host;
use crate::policy::requests::{decoded, is_plain};

/// A user name, and a password.
pub type Login = (String, Option<String>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Web(Origin),
    Ssh(SshAddress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshAddress {
    /// `[user@]host`, which cannot pass for an option.
    pub destination: String,
    pub port: Option<u16>,
    /// It holds nothing that a shell would read between single quotes.
    pub path: String,
}

impl Address {
    /// `None` for a local path, and for a transport that would show a login on the wire.
    pub fn parse(url: &str) -> Option<Self> {
        let (place, port, path) = match url.split_once("://") {
            Some(("https" | "http", _)) => {
                let origin: Origin = without_login(url).0.parse().ok()?;
                let is_local = matches!(origin.target.host, Host::Address(it) if it.is_loopback());
                let is_usable = (origin.tls || is_local) && is_plain(&format!("{}/", origin.path));
                return is_usable.then_some(Self::Web(origin));
            }
            Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                let path = decoded(if path.starts_with("/~") { &path[1..] } else { path });
                match authority.split_once(':') {
                    Some((place, "")) => (place, None, path),
                    Some((place, port)) => (place, Some(port.parse().ok()?), path),
                    None => (authority, None, path),
                }
            }
            Some(_) => return None,
            None => url.split_once(':').map(|(place, path)| (place, None, path.to_owned()))?,
        };
        let is_made_of = |text: &str, marks: &str| {
            !text.starts_with(['-', ':'])
                && !text.is_empty()
                && text.chars().all(|it| it.is_alphanumeric() || marks.contains(it))
        };
        let is_usable = place.splitn(2, '@').all(|part| is_made_of(part, "-_.+"))
            && is_made_of(&path, "-_.+/~@:, ");
        is_usable.then(|| Self::Ssh(SshAddress { destination: place.into(), port, path }))
    }

    /// Such as `team/app`.
    pub fn repository(&self) -> &str {
        repository(match self {
            Self::Web(origin) => &origin.path,
            Self::Ssh(ssh) => &ssh.path,
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Web(origin) => origin.fmt(f),
            Self::Ssh(SshAddress { destination, port: None, path }) => {
                write!(f, "{destination}:{path}")
            }
            Self::Ssh(SshAddress { destination, port: Some(port), path }) => {
                let slash = if path.starts_with('/') { "" } else { "/" };
                write!(f, "ssh://{destination}:{port}{slash}{path}")
            }
        }
    }
}

pub fn repository(path: &str) -> &str {
    let path = path.trim_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}

/// An HTTP URL without its `user:password@`, and that login.
pub fn without_login(url: &str) -> (String, Option<Login>) {
    let split = || {
        let (scheme, rest) = url.split_once("://").filter(|(it, _)| it.starts_with("http"))?;
        let at = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@')?;
        let login = match rest[..at].split_once(':') {
            Some((user, password)) => (decoded(user), Some(decoded(password))),
            None => (decoded(&rest[..at]), None),
        };
        Some((format!("{scheme}://{}", &rest[at + 1..]), Some(login)))
    };
    split().unwrap_or_else(|| (url.to_owned(), None))
}
