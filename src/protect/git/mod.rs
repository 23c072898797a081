//! Facts about git repositories, read without running git.

pub mod config;
pub mod credentials;
pub mod edit;
pub(super) mod history;
pub(crate) mod index;
pub(super) mod layout;
mod plain;
pub(super) mod refs;
mod reftable;
mod related;
pub(super) mod settings;

pub use related::{Related, related_grants};
