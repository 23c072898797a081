//! Who may call a tool: the token's scopes, the agent allowlist, the trust level, then the tier.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Refusal, Scope};
use crate::screen::{BLOCKING_RISK, Trust};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE", try_from = "String")]
#[schemars(!try_from)]
pub enum Tier {
    Read,
    Write,
    Destructive,
    Admin,
}

impl TryFrom<String> for Tier {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_ascii_uppercase().as_str() {
            "READ" | "READ_ONLY" => Ok(Self::Read),
            "WRITE" | "WRITE_SAFE" => Ok(Self::Write),
            "DESTRUCTIVE" | "WRITE_DESTRUCTIVE" => Ok(Self::Destructive),
            "ADMIN" => Ok(Self::Admin),
            _ => Err(format!("`{name}` is not a tier; use READ, WRITE, DESTRUCTIVE or ADMIN")),
        }
    }
}

impl Tier {
    pub fn needs_approval(self) -> bool {
        self >= Self::Destructive
    }

    fn risk(self) -> f64 {
        match self {
            Self::Read => 0.1,
            Self::Write => 0.3,
            Self::Destructive => 0.6,
            Self::Admin => 0.9,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Permissions {
    /// Empty allows every agent.
    pub allowed_agents: Vec<String>,
    pub min_trust: Trust,
    pub tier: Tier,
}

impl Permissions {
    pub fn check(&self, caller: &Caller, tool: &str) -> Result<(), Refusal> {
        caller.require(&Scope::Tool(tool.into()))?;
        let Caller { agent, trust, .. } = caller;
        if !self.allowed_agents.is_empty() && !self.allowed_agents.contains(agent) {
            return Err(Refusal::Agent { tool: tool.into(), agent: agent.clone() });
        }
        if *trust < self.min_trust {
            return Err(Refusal::Trust { tool: tool.into(), has: *trust, needs: self.min_trust });
        }
        if self.tier.risk() * trust.multiplier() >= BLOCKING_RISK {
            return Err(Refusal::Tier { tool: tool.into(), has: *trust });
        }
        Ok(())
    }
}
