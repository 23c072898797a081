//! The wall is Landlock and seccomp. Namespaces add a private view.

pub mod accounts;
mod caches;
pub mod filter;
pub mod gaps;
pub mod host;
pub mod landlock;
pub mod layout;
pub mod mounts;
pub mod namespaces;
pub mod plan;
pub mod private_names;
pub mod privileges;
mod public;
pub mod spellings;
pub mod syscalls;
pub mod view;
