//! What ships beside the sandbox: the service files, completions, the manual and SECURITY.md.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod completions;
mod manual;
mod security_page;
mod service;
