//! Tools, and the gate that every call of one passes. Nothing here needs `serve` to be running:
//! processes that share `$ARI_HOME` share the chain, the approvals and the kill switch.
//!
//! Call [`Launcher::start`] while the process has one thread, then [`Gate::open`], then start the
//! runtime.
//!
//! | To | Use |
//! |---|---|
//! | check a registered tool's call, for a dry run | [`Gate::check`] |
//! | check it, await approval, record it, launch it, cap and screen its output | [`Gate::call`] |
//! | gate a call that something else carries out | [`Gate::admit`], then [`Gate::screen_output`] |
//! | screen other text from a caller | [`Gate::screen`] |
//! | run any command in a fresh sandbox | [`Launcher::run`] |
//! | ask a person about something else | [`Gate::await_approval`] |
//! | put an event in the chain | [`Gate::recorder`] and [`Caller::event`] |
//!
//! The gate records each [`Refusal`] that it returns. Dropping a future withdraws its approval
//! and ends its tool.

pub mod approvals;
pub mod builtin;
mod call;
mod caller;
mod gate;
mod kill_switch;
pub mod launcher;
pub mod mcp;
mod output;
pub mod paths;
mod permissions;
mod recorder;
mod refusal;
pub mod registry;
mod scope;
mod template;
pub mod tokens;
mod totals;
mod workspaces;

pub use crate::audit::timestamp;
pub use call::Outcome;
pub use caller::Caller;
pub use gate::{Elsewhere, Gate, GateError, IfDropped, Rules, for_the_chain, gather_text};
pub use kill_switch::{KillSwitch, Position};
pub use launcher::{Job, Launcher};
pub use permissions::Permissions;
pub use recorder::{RecordError, Recorder};
pub use refusal::Refusal;
pub use scope::Scope;
pub use totals::Totals;

/// Twice `BYTES` hex digits.
pub fn random_hex<const BYTES: usize>() -> std::io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
    Ok(hex::encode(bytes))
}
