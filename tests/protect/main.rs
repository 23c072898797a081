//! The `protected` and `secrets` guarantees, through the real binary.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod harness;

mod branches;
mod config_editor;
mod credentials;
mod dotenv;
mod git_config;
mod git_layout;
mod git_work;
mod names;
mod race;
mod routes;
mod secret_kinds;
mod secrets;
