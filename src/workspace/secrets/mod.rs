//! Secret files inside a grant: finding them, and showing something else in their place.

pub mod content;
mod copies;
mod find;
mod keys;
mod masks;
#[cfg(target_os = "linux")]
mod mount;
mod names;
mod own;
#[cfg(target_os = "linux")]
mod renew;
mod request;
mod rules;
mod serve;
mod settings;
pub mod shapes;
mod stand_in;
mod system;
mod values;

pub use find::is_secret;
pub(super) use find::{Baseline, Finder, Sighting};
pub(super) use masks::Source;
pub use masks::{EXCLUDE_FILE, Masks, Shown};
#[cfg(target_os = "linux")]
pub use mount::MaskError;
pub(super) use names::{ENVIRONMENT_MARKERS, Names, Rule, Scope};
pub use own::{Stamp, remember_own_files};
#[cfg(target_os = "linux")]
pub use renew::Renewer;
pub(super) use request::Request;
pub use serve::StandIns;
