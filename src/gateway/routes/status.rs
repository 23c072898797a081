//! What the gateway says about itself.

use std::sync::Arc;
use std::time::SystemTime;

use hyper::Method;
use schemars::JsonSchema;
use serde::Serialize;

use crate::gateway::http::reply;
use crate::gateway::route::typed;
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Pace, Route, json_reply};
use crate::gateway::{metrics, openapi};
use crate::tools::{Caller, Scope, timestamp};

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
    timestamp: String,
    /// In seconds.
    uptime: f64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Status {
    version: &'static str,
    gateway: Address,
    /// No setting turns any of these off.
    security: std::collections::BTreeMap<&'static str, bool>,
    kill_switch: bool,
    caller: Caller,
}

#[derive(Serialize, JsonSchema)]
struct Address {
    host: &'static str,
    port: u16,
}

pub fn routes() -> [Route; 4] {
    [
        Route::new(Method::GET, "/health", "Whether the gateway is up", health)
            .access(Access::Public)
            .pace(Pace::Unlimited)
            .gives_type::<Health>(),
        Route::new(Method::GET, "/status", "The version, the switches, and who is asking", status)
            .scope(None)
            .gives_type::<Status>(),
        Route::new(Method::GET, "/metrics", "Counts for Prometheus", scrape)
            .scope(Scope::Metrics)
            .gives_as("text/plain", typed("string")),
        Route::new(Method::GET, "/openapi.json", "This description", describe)
            .scope(None)
            .gives(typed("object")),
    ]
}

async fn health(gateway: Arc<Gateway>, _: Call) -> Answer {
    Ok(json_reply(&Health {
        status: "healthy",
        timestamp: timestamp(SystemTime::now()),
        uptime: gateway.started.elapsed().as_millis() as f64 / 1000.0,
    }))
}

async fn status(gateway: Arc<Gateway>, call: Call) -> Answer {
    let defences = ["loopbackOnly", "auditEnabled", "injectionDetection", "apiKeyAuth"];
    Ok(json_reply(&Status {
        version: env!("CARGO_PKG_VERSION"),
        gateway: Address { host: "127.0.0.1", port: gateway.port },
        security: defences.map(|name| (name, true)).into(),
        kill_switch: gateway.gate.kill_switch.is_on(),
        caller: call.caller,
    }))
}

async fn scrape(gateway: Arc<Gateway>, _: Call) -> Answer {
    let waiting =
        gateway.gate.approvals.store.count().map_err(|error| Failure::internal(&error))?;
    let (chain, mut text) = (gateway.chain_health.check(&gateway.gate.state).await, String::new());
    let rendered = metrics::render(&gateway, waiting, chain, &mut text);
    rendered.map_err(|error| Failure::internal(&error))?;
    Ok(reply("text/plain; version=0.0.4", text))
}

async fn describe(gateway: Arc<Gateway>, call: Call) -> Answer {
    Ok(json_reply(&openapi::describe(&gateway, &call.caller)))
}
