//! Listing and calling tools.

use std::sync::Arc;

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::check_budget;
use crate::gateway::{Answer, Call, Failure, Gateway, Route, json_reply};
use crate::screen::Trust;
use crate::tools::Outcome;
use crate::tools::registry::Description;

pub const CALL_TOOL: &str = "/api/tools/{name}";

#[derive(Serialize, JsonSchema)]
struct Tools {
    tools: Vec<Description>,
}

// No other key is accepted: a misspelled `dryRun` must not become a real run.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ToolCall {
    #[serde(default = "no_arguments")]
    arguments: Value,
    /// Lowers the token's trust for this call.
    source: Option<Trust>,
    /// Make every check but approval, and run nothing.
    #[serde(default)]
    dry_run: bool,
}

fn no_arguments() -> Value {
    Map::new().into()
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Called {
    Ran(Outcome),
    Checked(Checked),
}

/// A dry run that passed.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Checked {
    success: bool,
    skipped: bool,
    needs_approval: bool,
}

/// The gate checks each tool's own scope.
pub fn routes() -> [Route; 2] {
    [
        Route::new(Method::GET, "/api/tools", "The tools that this token may call", list)
            .named("list_tools")
            .gives_type::<Tools>(),
        Route::new(Method::POST, CALL_TOOL, "Call a tool in a fresh sandbox", call)
            .large()
            .takes_type::<ToolCall>()
            .gives_type::<Called>(),
    ]
    .map(|route| route.scope(None))
}

async fn list(gateway: Arc<Gateway>, call: Call) -> Answer {
    let tools = gateway.gate.rules().tools_for(&call.caller).map(|it| it.describe()).collect();
    Ok(json_reply(&Tools { tools }))
}

async fn call(gateway: Arc<Gateway>, call: Call) -> Answer {
    let ToolCall { arguments, source, dry_run } = call.parse()?;
    let trust = source.unwrap_or(call.caller.trust);
    let (gate, caller, name) = (&gateway.gate, &call.caller.lowered_to(trust), &call.parameter);
    let limits = gate.rules().config.agent.limits(&caller.tenant);
    let within_budget = check_budget(&gate.state, &caller.tenant, limits);
    within_budget.map_err(|error| Failure::of_run(&error.into()))?;
    if dry_run {
        let needs_approval = gate.check(caller, name, arguments).await?.needs_approval();
        let checked = Checked { success: true, skipped: true, needs_approval };
        return Ok(json_reply(&Called::Checked(checked)));
    }
    let outcome = gate.call(&gateway.launcher, caller, name, arguments).await?;
    Ok(json_reply(&Called::Ran(outcome)))
}
