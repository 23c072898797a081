//! `serve`, through the real binary and real sockets.
#![cfg(target_os = "linux")]

mod approvals;
mod client;
mod lifecycle;
mod memory;
mod messages;
mod openapi;
mod operating;
mod output;
mod readiness;
mod requests;
#[path = "../support/mod.rs"]
mod support;
mod tenants;
mod tokens;
mod tools;
mod walk_through;
