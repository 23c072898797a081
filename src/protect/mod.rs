//! What the command may not change or read inside its grants: protected names, secret files, and
//! the parts of a git repository that run commands.

#[cfg(target_os = "linux")]
mod addition;
pub mod git;
pub mod names;
pub mod secrets;
mod survey;

#[cfg(target_os = "linux")]
pub use addition::{Addition, Surveyed};
pub use survey::{Survey, SurveyError};
