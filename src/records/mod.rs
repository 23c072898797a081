//! The record of each run, live or ended.

pub mod control;
mod live;
mod record;

pub use live::LiveRecord;
pub use record::{History, Run, RunError, Start};
