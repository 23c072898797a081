//! Every route, a topic a file.

mod audit;
mod message;
mod operator;
mod status;
mod tools;

use std::sync::Arc;

use serde_json::{Map, Value};

use super::ui::Ui;
use super::{Failure, Route};

pub use audit::verifying;
pub use tools::CALL_TOOL;

pub fn all(ui: Option<&Arc<Ui>>) -> Vec<Route> {
    let mut routes = vec![message::route(), super::run_once::route()];
    routes.extend(status::routes());
    routes.extend(tools::routes());
    routes.extend(audit::routes());
    routes.extend(operator::routes());
    routes.extend(ui.map(super::ui::routes).unwrap_or_default());
    routes
}

/// A misspelled `dryRun` must not become a real run.
pub fn only(body: &Map<String, Value>, known: &[&str]) -> Result<(), Failure> {
    if body.keys().all(|key| known.contains(&key.as_str())) {
        return Ok(());
    }
    Err(Failure::invalid("", format!("the body has no keys but {}", known.join(", "))))
}

pub fn closed(mut schema: Value) -> Value {
    schema["additionalProperties"] = false.into();
    schema
}
