//! The macOS profile, as `profile render` prints it on any host. No sandbox is started.

mod evaluator;
mod properties;
mod quarantine;
mod rules;
mod snapshots;
#[path = "../support/mod.rs"]
mod support;

use evaluator::Profile;
use support::{Finished, Fixture};

fn render(fx: &Fixture, flags: &[&str]) -> Finished {
    fx.ari(&[&["profile", "render", "--target", "macos"], flags].concat())
}

fn profile(fx: &Fixture, flags: &[&str]) -> Profile {
    let plan = render(fx, &[flags, &["--json"]].concat()).ok().json();
    Profile::parse(plan["seatbelt"].as_str().unwrap())
}
