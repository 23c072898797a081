//! The record of each run, live or ended.

pub mod control;
mod denial;
mod live;
mod record;
mod recovery;

pub use denial::{Denial, DenialQuota, Guarantee, MAX_DENIALS};
pub use live::LiveRecord;
pub use record::{History, Run, RunError, RunId, Start};
pub use recovery::finish_killed_runs;
