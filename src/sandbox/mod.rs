//! From a policy to a plan for this host, and from the plan to the kernel.

pub mod caps;
#[cfg(target_os = "linux")]
pub mod linux;
// Nothing in it calls macOS, so that any host can render and test a profile.
pub mod macos;
pub mod private;
pub mod store;

use std::io;
use std::path::Path;

/// A step of the set-up failed, so the command does not start.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}")]
pub struct ApplyError {
    step: String,
    source: io::Error,
}

/// Names the step that a result belongs to.
pub trait Step<T>: Sized {
    fn step_with(self, step: impl FnOnce() -> String) -> Result<T, ApplyError>;

    fn step(self, step: &str) -> Result<T, ApplyError> {
        self.step_with(|| step.to_owned())
    }

    fn step_on(self, step: &str, path: &Path) -> Result<T, ApplyError> {
        self.step_with(|| format!("{step} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step_with(self, step: impl FnOnce() -> String) -> Result<T, ApplyError> {
        self.map_err(|error| ApplyError { step: step(), source: error.into() })
    }
}
