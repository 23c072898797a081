//! What `doctor` finds on Linux.

use std::error::Error;

use serde::Serialize;

use super::{AUDIT_MEANS, Problem};
use crate::base::denial::Guarantee;
use crate::base::run_id::RunId;
use crate::base::text::{printable, with_causes};
use crate::policy::Policy;
use crate::protect::secrets::Masks;
use crate::run::platform::cgroup::Cgroup;
use crate::sandbox::Step;
use crate::sandbox::linux::host::Host;
use crate::sandbox::linux::namespaces;
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::store::Store;
use crate::selftest::Scratch;

/// What users run into. docs/concepts/hosts.md has the whole list.
const WITHOUT_NAMESPACES: &str = "  \
    - /tmp and the private home folder are found only by absolute paths, and not through links
  - there is no UDP, so programs built on musl look up no names, but for those that use the proxy
  - servers inside share the host's ports, and the host reaches them
  - a folder that you allow counts only from the next run
  - every open goes through the keeper, which slows work with many files
";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct System {
    kernel: String,
    /// 0 without Landlock.
    landlock_abi: i32,
    namespaces: bool,
    /// No guarantee depends on them, so this is advice and not a gap.
    why_no_namespaces: Option<Problem>,
    cgroup: bool,
    #[serde(skip)]
    is_root: bool,
    #[serde(skip)]
    plan: Plan,
}

impl System {
    pub fn examine(policy: &Policy, scratch: &Scratch) -> Result<Self, Box<dyn Error>> {
        let mut host = Host::probe(&policy.files).step("look at this host")?;
        let why_no_namespaces = namespaces::try_out()
            .err()
            .map(|error| Problem::new(with_causes(&error), remedy_for_namespaces()));
        if why_no_namespaces.is_some() {
            host = host.without_namespaces(&policy.files);
        }
        let run = RunId::new().step("make an id")?;
        let plan = Plan::new(
            policy,
            &host,
            &Masks::default(),
            &run,
            Store::at(scratch.state().root().into()),
        )?;
        Ok(Self {
            kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into_owned(),
            landlock_abi: host.landlock_abi,
            namespaces: plan.namespaces,
            why_no_namespaces,
            cgroup: Cgroup::create(&run, &plan.caps).is_some(),
            is_root: host.is_root,
            plan,
        })
    }

    pub fn gap(&self, name: Guarantee) -> Option<Problem> {
        let gap = self.plan.gaps.iter().find(|gap| gap.guarantee == name)?;
        Some(Problem::new(gap.cause, format!("{}, or pass --accept-gap {name}", gap.remedy)))
    }

    pub fn means(&self, guarantee: Guarantee) -> String {
        let Self { plan, is_root, cgroup, .. } = self;
        let (private, intercepts) = (plan.namespaces, &plan.intercepts);
        let either = |condition, yes, no| if condition { yes } else { no };
        let parts: &[&str] = match guarantee {
            Guarantee::Files => &[
                "Landlock",
                either(intercepts.supervises, "the keeper makes every change", "write rules"),
                either(private, "read-only mounts", "private HOME and TMPDIR"),
            ],
            Guarantee::Protected => &["the keeper judges every change"],
            Guarantee::Secrets => &[
                "a cleared environment",
                "placeholder keys",
                either(
                    private,
                    "mounts over secret files",
                    "the keeper opens files if one is secret",
                ),
            ],
            Guarantee::Network => &[
                either(private, "a network namespace", "seccomp refuses UDP"),
                either(
                    intercepts.connects,
                    "the keeper makes every connection",
                    "Landlock on sockets",
                ),
                "the proxy",
            ],
            Guarantee::Processes => &[
                "seccomp",
                "no capabilities",
                match (private, intercepts.signals) {
                    (true, _) => "a PID namespace",
                    (false, true) => "the keeper checks signals",
                    (false, false) => "Landlock on signals",
                },
            ],
            Guarantee::Cleanup => &[either(
                private,
                "a PID namespace",
                "the keeper and the supervisor are subreapers",
            )],
            Guarantee::Limits if *cgroup => {
                &["a cgroup for memory and processes", "resource limits"]
            }
            Guarantee::Limits => &[
                "the keeper watches memory",
                match (plan.by_pid_space, private && !is_root) {
                    (true, _) => "a small PID space",
                    (_, true) => "RLIMIT_NPROC",
                    _ => "it counts processes",
                },
                "resource limits",
            ],
            Guarantee::Undo => &["the keeper journals before each change"],
            Guarantee::Audit => &[AUDIT_MEANS],
        };
        parts.join("; ")
    }

    pub fn heading(&self) -> String {
        let landlock = match self.landlock_abi {
            0 => "no Landlock".into(),
            abi => format!("Landlock ABI {abi}"),
        };
        let with = if self.namespaces { "with" } else { "without" };
        format!("Linux {}, {landlock}, {with} namespaces", printable(&self.kernel))
    }

    /// What follows the table.
    pub fn advice(&self) -> String {
        let Some(Problem { cause, remedy }) = &self.why_no_namespaces else { return String::new() };
        format!(
            "\nNamespaces would add a private view, but: {}\nremedy: {remedy}\nWithout them:\n{WITHOUT_NAMESPACES}",
            printable(cause)
        )
    }
}

fn remedy_for_namespaces() -> &'static str {
    let is = |setting, value| {
        std::fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|it| it.trim() == value)
    };
    if crate::sys::seccomp::is_filtered() {
        "a container's or a service's filter forbids them, and can stay. To lift Docker's, at the \
         cost of that layer: docker run --security-opt seccomp=unconfined --security-opt \
         apparmor=unconfined --security-opt systempaths=unconfined"
    } else if is("user/max_user_namespaces", "0") {
        "sudo sysctl user.max_user_namespaces=15000"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "sudo sysctl kernel.unprivileged_userns_clone=1"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "sudo install -m 644 apparmor/ari-supervise /etc/apparmor.d/ && \
         sudo apparmor_parser -r /etc/apparmor.d/ari-supervise"
    } else {
        "run outside any chroot, with no mount that covers a part of /proc"
    }
}
