//! The record of each run, live or ended.

pub mod activity;
pub mod control;
mod live;
mod record;

pub use live::LiveRecord;
pub use record::{Digest, History, Line, Run, RunError, Start};
