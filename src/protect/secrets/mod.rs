//! Secret files inside a grant: finding them, and showing something else in their place.

mod baseline;
pub mod content;
mod copies;
#[cfg(target_os = "linux")]
mod exposed;
mod find;
mod installations;
mod keys;
#[cfg(target_os = "linux")]
mod live;
mod masks;
#[cfg(target_os = "linux")]
mod mount;
mod names;
mod own;
#[cfg(target_os = "linux")]
mod renew;
mod request;
mod rules;
#[cfg(target_os = "linux")]
mod serve;
mod settings;
#[cfg(target_os = "linux")]
mod show;
mod stand_in;
mod stored;
mod system;
mod unsearched;
mod values;
#[cfg(target_os = "linux")]
mod watch;

pub(super) use baseline::Baseline;
pub(super) use find::{Finder, Hit};
pub use find::{is_checked_for_secrets, is_masked, is_secret};
#[cfg(target_os = "linux")]
pub use live::LiveSecrets;
#[cfg(target_os = "linux")]
pub(super) use masks::Mask;
pub(super) use masks::Source;
pub use masks::{EXCLUDE_FILE, Masks, Shown};
#[cfg(target_os = "linux")]
pub use mount::MaskError;
pub(crate) use names::{ENVIRONMENT_MARKERS, Names, Rule, Scope};
pub use own::remember_own_files;
#[cfg(target_os = "linux")]
pub use renew::Renewer;
pub(super) use request::Request;
#[cfg(target_os = "linux")]
pub use serve::StandIns;
pub use stand_in::is_copied_notice;
pub use stored::stored_keys;
#[cfg(target_os = "linux")]
pub use watch::{Examiner, Watcher};
