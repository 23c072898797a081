//! `serve`: the HTTP side of the gate in [`crate::tools`].
//!
//! To add a route, write an `async fn(Arc<Gateway>, Call) -> Answer`, describe it with
//! [`Route::new`], and list it in `routes::all`. By the time it runs, the request has passed the
//! Host and Origin checks, its token, scope and rate limit, and [`Call::caller`] says who sent it.
//! It is dropped if the client hangs up. `?` turns a [`crate::tools::Refusal`] into the reply.
//! The route's description is its part of `/openapi.json`.

mod blocking;
mod body;
mod chain_health;
mod connections;
mod front;
mod http;
pub mod log;
mod long_reply;
mod metrics;
mod openapi;
#[cfg_attr(target_os = "linux", path = "peer/linux.rs")]
#[cfg_attr(target_os = "macos", path = "peer/macos.rs")]
mod peer;
mod rate;
pub mod route;
mod routes;
mod run_once;
mod server;
mod ui;

use std::sync::Arc;
use std::time::Instant;

pub use http::{Answer, Call, Failure, Reply, json_reply};
pub use route::{Access, Pace, Route};
pub use server::{ServeError, serve};

use crate::tools::{Gate, Launcher};

pub struct Gateway {
    pub gate: Gate,
    pub launcher: Launcher,
    pub port: u16,
    agent: crate::agent::Agent,
    started: Instant,
    routes: Vec<Route>,
    tokens: crate::tools::tokens::Keyring,
    rates: rate::Limiter,
    bodies: body::Bodies,
    connections: connections::Connections,
    metrics: metrics::Metrics,
    chain_health: chain_health::ChainHealth,
    /// `None` while the page is off.
    ui: Option<Arc<ui::Ui>>,
}
