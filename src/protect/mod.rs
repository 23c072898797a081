//! What the command may not change or read inside its grants: protected names, secret files, and
//! the parts of a git repository that run commands.

pub mod git;
pub mod names;
pub mod secrets;
mod survey;

pub use survey::{Survey, SurveyError};
