//! Takes one layer out of the sandbox, so that the tests can see `selftest` fail.
//!
//! Only the tests' own dependency on this crate switches the `weaken` feature on, and an optimised
//! build ignores the variable even then.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::policy::Policy;

pub const VARIABLE: &str = "ARI_TEST_WITHOUT";

fn is_out(layer: &str) -> bool {
    cfg!(debug_assertions) && std::env::var_os(VARIABLE).is_some_and(|named| named == layer)
}

pub fn policy(policy: &mut Policy, streams: &[OwnedFd; 3]) {
    // `selftest` tries nothing unless the run in its first environment is on the record.
    if is_out("sandbox") && policy.files.home.parent().is_some_and(|root| !root.ends_with("0")) {
        let [input, output, errors] =
            streams.each_ref().map(|it| it.try_clone().expect("a stream"));
        let mut bare = Command::new(&policy.program);
        bare.args(&policy.command[1..]).stdin(input).stdout(output).stderr(errors);
        panic!("{}", bare.exec());
    }
    if is_out("masks") {
        policy.files.hide.clear();
    }
    if is_out("names") {
        policy.files.protect.clear();
    }
    if is_out("environment") {
        policy.environment.extend(std::env::vars_os().filter(|(name, _)| name != "HOME"));
    }
}

#[cfg(target_os = "linux")]
pub mod linux {
    use super::is_out;
    use crate::sandbox::linux::plan::Plan;
    use crate::sandbox::linux::syscalls::{Action, Rule};

    pub fn plan(plan: &mut Plan) {
        if is_out("landlock") {
            plan.landlock_abi = None;
        }
        if is_out("keeper") {
            plan.intercepts.supervises = false;
        }
        if is_out("caps") {
            plan.caps.memory = 1 << 40;
            plan.caps.rlimits.clear();
        }
    }

    /// What the filter hands to the keeper stays.
    pub fn system_calls(mut table: Vec<(i64, Rule)>) -> Vec<(i64, Rule)> {
        let allow = |action: &mut Action| {
            if matches!(action, Action::Fail(_)) {
                *action = Action::Allow;
            }
        };
        for (_, rule) in table.iter_mut().filter(|_| is_out("seccomp")) {
            match rule {
                Rule::Always(action) => allow(action),
                Rule::When { then, otherwise, .. } => [then, otherwise].into_iter().for_each(allow),
            }
            if let Rule::When { then, otherwise, .. } = rule
                && then == otherwise
            {
                *rule = Rule::Always(*then);
            }
        }
        table
    }
}
