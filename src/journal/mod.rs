//! The keeper's half of the `undo` guarantee, and the formats that it shares with [`crate::undo`].
//!
//! The [`Recorder`] sees every change before it is made. It writes down new names and keeps small
//! files itself, and asks the supervisor to keep other content. A journal holds states, never
//! operations, so a call that fails, or a crash at any point, leaves it true. Nothing is destroyed
//! before its copy is on the disk: see [`write_ahead`].

pub mod authors;
pub mod build_output;
pub mod cache_links;
pub mod frame;
pub mod history;
pub mod log;
mod neighbours;
pub mod node;
mod open_files;
pub mod packer;
pub mod position;
mod recorder;
pub mod scope;
pub mod sqlite;
mod tracker;
pub mod tree;
pub mod wire;
pub mod write_ahead;

pub(crate) use recorder::errno_of;
pub use recorder::{Recorder, Refusal};
