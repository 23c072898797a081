//! The SHA-256 audit chain: JSON lines in `audit/`, and a signed head in `audit-head/`.
//!
//! [`Chain`] appends. [`Log`] reads, verifies and exports, our files and ARI's alike.

mod array;
mod ascii;
mod canonical;
mod chain;
mod checkpoint;
#[cfg(test)]
mod crash_tests;
mod error;
mod event;
mod export;
mod fields;
mod format;
mod head;
mod line;
mod log;
mod members;
mod newest;
mod otlp;
mod period;
mod query;
mod reader;
mod render;
mod retention;
mod store;
mod tail;
mod verify;

pub use chain::Chain;
pub use checkpoint::{Checkpoint, PublicKey};
pub use error::{AuditError, Fault, Problem};
pub use event::{Event, arguments, fingerprint, set_origin};
pub use export::Export;
pub use fields::Fields;
pub use format::{Format, write_row};
pub use line::{random_uuid, timestamp};
pub use log::{Bookmark, Log};
pub use period::{Period, parse as parse_time};
pub use query::{Filter, Matches};
pub use reader::{Reader, Stored};
pub use render::Rendered;
pub use retention::Removed;
pub use verify::{Expected, Verification};
