//! Who may call a tool: the token's scopes, the agent allowlist, the trust level, then the tier.

use serde::Serialize;

use super::{Caller, Refusal, Scope};
use crate::config::tools::Tier;
use crate::screen::{BLOCKING_RISK, Trust};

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
