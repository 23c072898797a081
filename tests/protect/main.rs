//! The `protected` and `secrets` guarantees, through the real binary.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod harness;

mod branches;
mod config_editor;
mod credentials;
mod denials;
mod dotenv;
mod git_config;
mod git_layout;
mod git_work;
mod hook_managers;
mod killed;
mod late_secrets;
mod names;
mod profiles;
mod race;
mod routes;
mod secret_kinds;
mod secrets;
mod submodules;
mod toolchains;
