//! Screening of untrusted text.

mod cues;
mod guardian;
mod mention;
pub mod model;
mod normalise;
mod rules;
mod sanitizer;
mod trust;
mod verdict;

pub use guardian::{Assessment, Guardian};
pub use rules::OwnRule;
pub use sanitizer::{MAX_TEXT_BYTES, RuleError, Sanitizer, Settings, TooLarge};
pub use trust::Trust;
pub use verdict::{BLOCKING_RISK, Finding, Severity, Verdict};
