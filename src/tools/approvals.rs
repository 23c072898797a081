//! Tool calls that wait for a person, in the store that they share with runs' questions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Caller;
use crate::approvals::{Store, StoreError};
use crate::base::state::State;
use crate::config::tools::Tier;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub id: String,
    pub tool: String,
    pub tier: Tier,
    /// Exactly what will be used, unredacted.
    pub arguments: Value,
    pub caller: Caller,
    pub requested_at: String,
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub approved: bool,
    pub by: Caller,
    pub reason: Option<String>,
}

pub struct Approvals {
    pub store: Store,
}

impl Approvals {
    pub fn new(state: &State) -> Self {
        Self { store: Store::new(state) }
    }

    /// The calls that wait in any process, oldest first.
    pub async fn list(&self) -> Result<Vec<Pending>, StoreError> {
        let mut waiting: Vec<Pending> = self.store.list().await?;
        waiting.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(waiting)
    }

    /// Returns once the decision is in the chain.
    pub async fn decide(&self, id: &str, decision: &Decision) -> Result<Pending, StoreError> {
        let unknown = |_| StoreError::Unknown(id.to_owned());
        let (pending, mut call) = self.store.visit::<Pending>(id).await?;
        if pending.caller.is_same_party(&decision.by) {
            return Err(StoreError::OwnCall);
        }
        call.send(decision).await.map_err(unknown)?;
        call.receive::<bool>().await.map(|_| pending).map_err(unknown)
    }
}
