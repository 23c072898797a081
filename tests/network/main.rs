//! The `network` guarantee, model routes and token caps.
#![cfg(target_os = "linux")]

#[path = "../support/mock_model.rs"]
mod mock_model;
#[path = "../support/mod.rs"]
mod support;

mod caps;
mod clients;
mod forges;
mod git;
mod meter;
mod parsers;
mod ports;
mod providers;
mod proxy;
mod routes;
mod rules;
mod secrets;
mod sockets;
mod world;
