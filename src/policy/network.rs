//! Host rules: which names, addresses and ports a run may reach.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::{self, Reach};
use crate::base::text::printable;

const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// The `[network]` table.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub hosts: Vec<HostRule>,
    /// Closed, whatever allows them.
    pub deny: Vec<DeniedHost>,
    /// These take only GET and HEAD.
    pub get: Vec<HostRule>,
    /// Ports of the host's loopback that the command may reach.
    pub ports: Vec<u16>,
    /// Ports inside that the host may reach.
    pub publish: Vec<u16>,
    /// Unix sockets of the host that the command may reach.
    pub sockets: Vec<PathBuf>,
}

impl Network {
    pub fn extend(&mut self, later: Self) {
        self.hosts.extend(later.hosts);
        self.deny.extend(later.deny);
        self.get.extend(later.get);
        self.ports.extend(later.ports);
        self.publish.extend(later.publish);
        self.sockets.extend(later.sockets);
    }

    pub fn rules(&self) -> Rules {
        let ports = self.ports.iter().map(|&port| HostRule::loopback(port));
        Rules(self.hosts.iter().cloned().chain(ports).collect())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not a host: {problem}", printable(.text))]
pub struct HostError {
    text: String,
    problem: &'static str,
}

impl HostError {
    fn new(text: &str, problem: &'static str) -> Self {
        Self { text: text.chars().take(MAX_NAME).collect(), problem }
    }
}

/// A name or an address, in the one spelling that is both judged and dialled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let bad = |problem| Err(HostError::new(text, problem));
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.is_ascii() {
            return bad("write an international name in its xn-- form");
        }
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return bad("a name has only letters, digits, `-`, `_` and dots");
        }
        if name.len() > MAX_NAME || name.split('.').any(|l| !(1..=MAX_LABEL).contains(&l.len())) {
            return bad("a name has at most 253 characters, and 1 to 63 between dots");
        }
        if name == "localhost" {
            return Ok(Self::Address(Ipv4Addr::LOCALHOST.into()));
        }
        // Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, so none is a name.
        let last = name.rsplit('.').next().unwrap_or_default();
        let numeric = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        match name.parse::<Ipv4Addr>() {
            Ok(address) => Ok(Self::Address(address.into())),
            Err(_) if numeric => bad("write an IPv4 address as four decimal numbers"),
            Err(_) => Ok(Self::Name(name)),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Where one connection goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Reads `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, HostError> {
        let (host, port) = split_port(text);
        let port = port.map_or(Ok(default_port), |port| parse_port(text, port))?;
        Ok(Self { host: host.parse()?, port })
    }

    /// The arguments to `run` that allow it.
    pub fn flag(&self) -> Vec<String> {
        let (flag, value) = match &self.host {
            Host::Address(address) if address::is_localhost(*address) => {
                ("--allow-port", self.port.to_string())
            }
            Host::Name(name) if WEB_PORTS.contains(&self.port) => ("--allow-host", name.clone()),
            _ => ("--allow-host", self.to_string()),
        };
        vec![flag.to_owned(), value]
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The colons of an IPv6 address without brackets start no port.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

fn parse_port(whole: &str, port: &str) -> Result<u16, HostError> {
    let number = port.parse().ok().filter(|&number| number != 0 && !port.starts_with('+'));
    number.ok_or_else(|| HostError::new(whole, "a port is a number from 1 to 65535"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    /// Every name that the internet could know, and every public address.
    Any,
    Name(String),
    /// Kept with its leading dot.
    Suffix(String),
    Range(IpNet),
}

fn is_internet_name(name: &str) -> bool {
    name.contains('.') && !name.ends_with(".localhost")
}

impl Pattern {
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, Self::Name(name) | Self::Suffix(name)) => is_internet_name(name),
            (Self::Any, Self::Range(range)) => address::reach(range.addr()) == Reach::Public,
            (Self::Suffix(suffix), Self::Name(end) | Self::Suffix(end)) => end.ends_with(suffix),
            (Self::Range(range), Self::Range(inner)) if range != inner => {
                let is_one = inner.prefix_len() == inner.max_prefix_len();
                address::named_by(inner.addr(), range) && (is_one || range.contains(inner))
            }
            _ => self == other,
        }
    }
}

/// `example.com`, `*.example.com`, `192.0.2.7`, `10.1.0.0/16` or `*`, then `:PORT[,PORT...]` or `:*`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    pattern: Pattern,
    /// `None` is every port.
    ports: Option<Vec<u16>>,
}

impl HostRule {
    pub fn loopback(port: u16) -> Self {
        let range = IpAddr::from(Ipv4Addr::LOCALHOST).into();
        Self { pattern: Pattern::Range(range), ports: Some(vec![port]) }
    }

    pub fn exactly(target: &Target) -> Self {
        let pattern = match &target.host {
            Host::Name(name) => Pattern::Name(name.clone()),
            Host::Address(address) => Pattern::Range((*address).into()),
        };
        Self { pattern, ports: Some(vec![target.port]) }
    }

    pub fn is_any(&self) -> bool {
        self.pattern == Pattern::Any
    }

    /// The name that this rule is for, or below which all of its names lie.
    pub fn domain(&self) -> Option<&str> {
        match &self.pattern {
            Pattern::Name(name) | Pattern::Suffix(name) => Some(name.trim_start_matches('.')),
            Pattern::Any | Pattern::Range(_) => None,
        }
    }

    /// `None` for a rule about names.
    pub fn range(&self) -> Option<IpNet> {
        if let Pattern::Range(range) = self.pattern { Some(range) } else { None }
    }

    fn has_port(&self, port: u16) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    fn has_host(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (Pattern::Any, Host::Name(name)) => is_internet_name(name),
            (Pattern::Any, Host::Address(address)) => address::reach(*address) == Reach::Public,
            (Pattern::Name(allowed), Host::Name(name)) => allowed == name,
            (Pattern::Suffix(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Pattern::Range(range), Host::Address(address)) => address::named_by(*address, range),
            _ => false,
        }
    }

    /// The part of this rule that `bound` allows too.
    pub fn within(&self, bound: &Self) -> Option<Self> {
        let pattern = match (&self.pattern, &bound.pattern) {
            (own, wide) if wide.covers(own) => own.clone(),
            (own, narrow) if own.covers(narrow) => narrow.clone(),
            _ => return None,
        };
        let ports = match &self.ports {
            Some(own) => Some(own.iter().copied().filter(|port| bound.has_port(*port)).collect()),
            None => bound.ports.clone(),
        };
        ports.as_ref().is_none_or(|ports| !ports.is_empty()).then_some(Self { pattern, ports })
    }

    pub fn allows(&self, target: &Target) -> bool {
        self.has_port(target.port) && self.has_host(&target.host)
    }
}

impl FromStr for HostRule {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let text = text.trim();
        if text.contains("://") {
            return Err(HostError::new(text, "give the host alone, without a scheme or a path"));
        }
        let (host, ports) = split_port(text);
        let ports = match ports {
            None => Some(WEB_PORTS.to_vec()),
            Some("*") => None,
            Some(list) => Some(
                list.split(',')
                    .map(|port| parse_port(text, port.trim()))
                    .collect::<Result<_, _>>()?,
            ),
        };
        let pattern = parse_pattern(host).map_err(|error| HostError::new(text, error.problem))?;
        Ok(Self { pattern, ports })
    }
}

fn parse_pattern(text: &str) -> Result<Pattern, HostError> {
    let bad = |problem| Err(HostError::new(text, problem));
    if text == "*" {
        return Ok(Pattern::Any);
    }
    if let Some((first, length)) = text.trim_matches(['[', ']']).split_once('/') {
        let range = first.parse().ok().zip(length.parse().ok());
        return match range.and_then(|(first, length)| IpNet::new(first, length).ok()) {
            Some(range) if range.addr().to_canonical() != range.addr() => {
                bad("write an IPv4 range in IPv4 form")
            }
            Some(range) => Ok(Pattern::Range(range.trunc())),
            None => bad("a range looks like 10.1.0.0/16, and a name has no path"),
        };
    }
    let suffix = text.strip_prefix("*.");
    if suffix.unwrap_or(text).contains('*') {
        return bad("`*` stands alone, or at the start of a name, as in *.example.com");
    }
    match (suffix.unwrap_or(text).parse()?, suffix) {
        (Host::Name(name), Some(_)) => Ok(Pattern::Suffix(format!(".{name}"))),
        (Host::Name(name), None) => Ok(Pattern::Name(name)),
        (Host::Address(_), Some(_)) => bad("`*.` goes before a name, not an address"),
        (Host::Address(address), None) => Ok(Pattern::Range(address.into())),
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Any => f.write_str("*"),
            Pattern::Name(name) => f.write_str(name),
            Pattern::Suffix(suffix) => write!(f, "*{suffix}"),
            Pattern::Range(one) if one.prefix_len() == one.max_prefix_len() => {
                Host::Address(one.addr()).fmt(f)
            }
            Pattern::Range(IpNet::V4(range)) => range.fmt(f),
            Pattern::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
        }?;
        match &self.ports {
            None => f.write_str(":*"),
            Some(ports) if *ports == WEB_PORTS => Ok(()),
            Some(ports) => {
                write!(f, ":{}", ports.iter().map(u16::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl TryFrom<String> for HostRule {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

/// Written as a [`HostRule`]. Without a port it means every port, and a range means all of itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct DeniedHost {
    rule: HostRule,
    text: String,
}

impl DeniedHost {
    pub fn denies(&self, target: &Target) -> bool {
        let is_in_range = match (self.rule.range(), &target.host) {
            (Some(range), Host::Address(address)) => range.contains(address),
            _ => false,
        };
        self.rule.has_port(target.port) && (is_in_range || self.rule.has_host(&target.host))
    }
}

impl FromStr for DeniedHost {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let (HostRule { pattern, ports }, text) = (text.parse()?, text.trim());
        let ports = ports.filter(|_| split_port(text).1.is_some());
        Ok(Self { rule: HostRule { pattern, ports }, text: text.into() })
    }
}

impl fmt::Display for DeniedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for DeniedHost {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

impl From<DeniedHost> for String {
    fn from(denied: DeniedHost) -> Self {
        denied.text
    }
}

/// Every rule of a run. With none, nothing is allowed.
#[derive(Clone, Debug, Default)]
pub struct Rules(pub Vec<HostRule>);

impl Rules {
    /// Judges what the command asked for, before any lookup.
    pub fn allows(&self, target: &Target) -> bool {
        self.0.iter().any(|rule| rule.allows(target))
    }

    /// Whether any port of `host` is allowed.
    pub fn mentions(&self, host: &Host) -> bool {
        self.0.iter().any(|rule| rule.has_host(host))
    }

    /// Judges an address that an allowed name resolved to.
    pub fn allows_resolved(&self, address: SocketAddr) -> bool {
        address::reach(address.ip()) == Reach::Public || self.allows(&address.into())
    }
}
