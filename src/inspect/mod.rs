//! Reports on profiles: what one allows, what is risky in it, and what a run's denials would add.

pub mod learn;
#[cfg(target_os = "linux")]
mod linux;
pub mod listing;
pub mod macos;
pub mod preview;
pub mod review;

#[cfg(target_os = "linux")]
pub use self::linux::{preview_linux, preview_linux as preview_here};
#[cfg(target_os = "macos")]
pub use self::macos::preview_macos as preview_here;

#[cfg(target_os = "macos")]
pub fn preview_linux(
    _: preview::PlanInputs,
) -> Result<Box<dyn preview::Preview>, crate::run::LaunchError> {
    Err(crate::run::platform::PlanError::ForLinux.into())
}
