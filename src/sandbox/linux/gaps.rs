//! What a host cannot hold. Each gap refuses the run until the user accepts it by name.

use std::fmt;

use super::host::Host;
use crate::base::denial::Guarantee;

/// Renames between folders need it.
pub const LANDLOCK_FLOOR: i32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub guarantee: Guarantee,
    pub cause: &'static str,
    pub remedy: &'static str,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { guarantee, cause, remedy } = self;
        write!(
            f,
            "`{guarantee}` cannot be held: {cause}; {remedy}, or pass --accept-gap {guarantee}"
        )
    }
}

/// At most one gap for each guarantee.
pub fn of(host: &Host) -> Vec<Gap> {
    use Guarantee::{Files, Network, Processes, Protected, Secrets, Undo};
    let mut gaps = Vec::new();
    let mut add = |lost: &[(Guarantee, bool)], cause, remedy| {
        for &(guarantee, _) in lost.iter().filter(|(_, is_lost)| *is_lost) {
            if !gaps.iter().any(|gap: &Gap| gap.guarantee == guarantee) {
                gaps.push(Gap { guarantee, cause, remedy });
            }
        }
    };
    let without_landlock = [Files, Protected, Secrets, Undo, Processes].map(|lost| (lost, true));
    let shared = !host.namespaces;
    if host.landlock_abi < LANDLOCK_FLOOR {
        add(
            &without_landlock,
            "this kernel has no Landlock, or only its first version",
            "boot Linux 5.19 or later with landlock in its lsm= list",
        );
    }
    if !host.supervises {
        let network = shared || host.landlock_abi < 9 || host.grants_on_9p;
        add(
            &[
                (Files, shared),
                (Protected, true),
                (Secrets, shared),
                (Undo, true),
                (Network, network),
                (Processes, shared),
            ],
            "the keeper cannot be handed the command's calls, since another sandbox already takes \
             them, Yama's ptrace_scope is above 1, or the kernel is older than 5.19",
            "run outside the other sandbox, or set kernel.yama.ptrace_scope=1",
        );
    }
    if host.grants_on_9p {
        add(
            &without_landlock,
            "a grant is on a 9P file system, such as a Windows drive under WSL, where Landlock's rules do not hold",
            "move it to a Linux file system",
        );
    }
    gaps
}
