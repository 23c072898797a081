//! What a token may be used for. A scope only narrows: the token's trust must still suffice.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Scope {
    Metrics,
    Messages,
    Agent,
    /// Every tool.
    Tools,
    Tool(String),
    Audit,
    Approvals,
    KillSwitch,
    /// The web page's own routes.
    Ui,
}

const NAMED: [(&str, Scope); 8] = [
    ("metrics", Scope::Metrics),
    ("messages", Scope::Messages),
    ("agent", Scope::Agent),
    ("tools", Scope::Tools),
    ("audit", Scope::Audit),
    ("approvals", Scope::Approvals),
    ("kill-switch", Scope::KillSwitch),
    ("ui", Scope::Ui),
];

impl Scope {
    pub fn covers(&self, wanted: &Self) -> bool {
        self == wanted || matches!((self, wanted), (Self::Tools, Self::Tool(_)))
    }

    /// Whether every route in it needs an operator's trust.
    pub fn is_for_operators(&self) -> bool {
        matches!(self, Self::Audit | Self::Approvals | Self::KillSwitch)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Tool(name) = self {
            return write!(formatter, "tools:{name}");
        }
        let name = NAMED.into_iter().find(|(_, scope)| scope == self).map(|(name, _)| name);
        formatter.write_str(name.unwrap_or_default())
    }
}

impl std::str::FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scope = match text.trim().split_once(':') {
            Some((kind, name)) if kind.eq_ignore_ascii_case("tools") => {
                super::registry::is_tool_name(name).then(|| Self::Tool(name.into()))
            }
            _ => {
                let mut named = NAMED.into_iter();
                named.find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|(_, it)| it)
            }
        };
        let names = || NAMED.map(|(name, _)| name).join(", ");
        scope.ok_or_else(|| format!("a scope is one of {}, or tools:NAME", names()))
    }
}

impl TryFrom<String> for Scope {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}
