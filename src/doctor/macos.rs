//! What `doctor` finds on macOS.

use std::error::Error;

use serde::Serialize;

use super::{AUDIT_MEANS, Problem};
use crate::base::denial::Guarantee;
use crate::base::text::printable;
use crate::policy::Policy;
use crate::run::platform::check_host;
use crate::selftest::Scratch;

/// No flag is needed for these, and none closes them.
const LIMITS: [&str; 9] = [
    "memory and process caps are watched, not held by the kernel, so a burst can pass them briefly",
    "a descendant that detaches stays confined, but outlives the run if the system will not name its sandbox, \
     or if the supervisor and the keeper are both killed",
    "a protected file or a repository's config that comes in with a moved folder can be run until a sweep puts it \
     in quarantine, and so is one that you make in such a folder during the run; `release` lists them",
    "a server of the command's can be reached from the host, and from the network if it listens there",
    "a socket that the host makes in a write grant during the run can be moved to where the command may use it",
    "content is not judged, so `.env` and the config of an existing repository cannot be written at all",
    "a hidden file cannot be opened, where on Linux it reads as empty",
    "the loopback is the host's: a server needs --publish, and only programs that use HTTPS_PROXY reach other hosts",
    "undo compares the workspace with a snapshot, so it also takes back what you changed during the run",
];

#[derive(Serialize)]
pub(super) struct System {
    kernel: String,
    seatbelt: bool,
    limits: &'static [&'static str],
    #[serde(skip)]
    problem: Option<Problem>,
}

impl System {
    pub fn examine(_: &Policy, _: &Scratch) -> Result<Self, Box<dyn Error>> {
        let problem = check_host().err().map(|error| {
            let message = error.to_string();
            let (cause, remedy) = message.split_once("; ").unwrap_or((&message, ""));
            Problem::new(cause, remedy)
        });
        let kernel = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
        Ok(Self { kernel, seatbelt: problem.is_none(), limits: &LIMITS, problem })
    }

    /// Without Seatbelt nothing starts.
    pub fn gap(&self, _: Guarantee) -> Option<Problem> {
        self.problem.clone()
    }

    pub fn means(&self, guarantee: Guarantee) -> String {
        match guarantee {
            Guarantee::Files => "Seatbelt; private HOME and TMPDIR",
            Guarantee::Protected => "Seatbelt, by name in any letter case; quarantine",
            Guarantee::Secrets => {
                "a cleared environment; placeholder keys; Seatbelt on secret files"
            }
            Guarantee::Network => "Seatbelt; the proxy, which serves only the run's own processes",
            Guarantee::Processes => "Seatbelt; a private terminal",
            Guarantee::Cleanup => "the keeper finds descendants by their sandbox",
            Guarantee::Limits => "the keeper watches memory and counts processes; resource limits",
            Guarantee::Undo => "a clone of each file before the start",
            Guarantee::Audit => AUDIT_MEANS,
        }
        .into()
    }

    pub fn heading(&self) -> String {
        format!(
            "macOS (Darwin {}), {} Seatbelt",
            printable(&self.kernel),
            if self.seatbelt { "with" } else { "without" }
        )
    }

    /// What follows the table.
    pub fn advice(&self) -> String {
        let lines: String = self.limits.iter().map(|limit| format!("- {limit}\n")).collect();
        format!("\nWhat macOS cannot hold:\n{lines}")
    }
}
