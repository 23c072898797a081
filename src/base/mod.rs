//! What every layer shares: paths, patterns, ids, denials, messages and atomic writes.

pub mod account;
pub mod atomic;
pub mod denial;
pub mod descriptors;
pub mod document;
pub mod entry;
pub mod files;
pub mod paths;
pub mod pattern;
pub mod progress;
pub mod redact;
pub mod run_id;
#[cfg(target_os = "linux")]
pub mod sock_diag;
pub mod stamp;
pub mod state;
pub mod strict_json;
pub mod text;
pub mod toml_file;
pub mod units;
pub mod walk;
