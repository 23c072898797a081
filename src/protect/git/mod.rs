//! Facts about git repositories, read without running git.

pub mod config;
pub mod credentials;
pub mod edit;
mod harmless;
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod layout;
mod plain;
pub(super) mod reflog;
pub(super) mod refs;
mod reftable;
mod related;
pub(crate) mod settings;

pub use related::{Related, related_grants};
