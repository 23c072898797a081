//! Every route, a topic a file.

mod audit;
mod message;
mod operator;
mod status;
mod tools;

use std::sync::Arc;

use serde_json::Value;

use super::Route;
use super::ui::Ui;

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

pub fn closed(mut schema: Value) -> Value {
    schema["additionalProperties"] = false.into();
    schema
}
