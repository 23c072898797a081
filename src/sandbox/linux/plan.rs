//! All that will be applied for one run, as plain data.

use std::path::{Path, PathBuf};

use super::gaps::{self, Gap, LANDLOCK_FLOOR};
use super::host::Host;
use super::layout::RedirectKind;
use super::syscalls::Intercepts;
use super::view::{Source, View};
use crate::base::files::Files;
use crate::base::run_id::RunId;
use crate::policy::Policy;
use crate::protect::secrets::Masks;
use crate::sandbox::caps::{Caps, DEFAULT_PROCESSES};
use crate::sandbox::store::Store;

/// Sinks, sources of random bytes, and the way to a terminal of one's own.
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

/// The gaps that the user has not accepted.
#[derive(Debug, thiserror::Error)]
#[error("this host cannot hold every guarantee:{}", .0.iter().map(|gap| format!("\n  {gap}")).collect::<String>())]
pub struct PlanError(pub Vec<Gap>);

/// What a Landlock rule allows beneath its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// See names, but not content.
    List,
    /// Read and run.
    Read,
    /// The command reads and runs; only the keeper writes.
    Change,
    Device,
    /// The host's terminals. The keeper opens those that are the run's own.
    KeepersDevice,
    /// The keeper removes the private folders' root from here, even if the supervisor was killed.
    KeepersTidying,
    /// Connect to a Unix socket of the host.
    Connect,
}

/// How the keeper treats a change beneath a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Judged, recorded for undo, then made.
    Supervised,
    /// Made. The host never sees it.
    Private,
    /// Refused, though `--write` would allow it.
    Closed,
    /// Refused whatever is granted.
    State,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub namespaces: bool,
    /// `None` only with the gaps accepted.
    pub landlock_abi: Option<i32>,
    /// All accepted by the user.
    pub gaps: Vec<Gap>,
    pub intercepts: Intercepts,
    /// The keeper holds a call that the user could allow.
    pub asks: bool,
    pub view: View,
    pub rules: Vec<(PathBuf, Right)>,
    /// The innermost one decides, and all else is closed.
    pub zones: Vec<(PathBuf, Zone)>,
    pub caps: Caps,
    /// What else `RLIMIT_NPROC` may count: without a user namespace, the user's other processes.
    pub other_tasks: u64,
    /// Root is exempt from `RLIMIT_NPROC`, so its PID namespace is made too small instead.
    pub by_pid_space: bool,
    /// The user's supplementary groups.
    pub groups: Vec<nix::unistd::Gid>,
}

impl Plan {
    pub fn new(
        policy: &Policy,
        host: &Host,
        masks: &Masks,
        run: &RunId,
        store: Store,
    ) -> Result<Self, PlanError> {
        let (gaps, refused): (Vec<_>, Vec<_>) = gaps::of(host)
            .into_iter()
            .partition(|gap| policy.accepted_gaps.contains(&gap.guarantee));
        if !refused.is_empty() {
            return Err(PlanError(refused));
        }
        let (files, caps) = (&policy.files, Caps::new(&policy.limits, host.memory));
        let view = match host.namespaces {
            true => View::new(policy, host, store, caps.memory),
            false => View::without_namespaces(policy, host, masks, run, store),
        };
        let mut zones = vec![(files.state.clone(), Zone::State)];
        zones.extend(files.write.iter().map(|grant| (grant.clone(), Zone::Supervised)));
        zones.extend(private_zones(&view));
        zones.extend(leading_to_grants(&view, files).map(|folder| (folder, Zone::Closed)));

        let mut rules = vec![("/proc".into(), Right::Read), ("/dev".into(), Right::List)];
        rules.extend(DEVICES.map(|device| (device.into(), Right::Device)));
        rules.extend(files.devices.iter().map(|device| (device.clone(), Right::Device)));
        rules.push((
            "/dev/pts".into(),
            if host.namespaces { Right::Device } else { Right::KeepersDevice },
        ));
        let above_root = view.root.as_deref().and_then(Path::parent);
        rules.extend(above_root.map(|folder| (folder.to_owned(), Right::KeepersTidying)));
        // What is mounted in a private folder is readable by that folder's rule.
        let in_private = |path: &Path| path.parent().is_some_and(|parent| view.is_private(parent));
        let readable =
            [&files.read, &files.tools, &host.public, &host.caches].into_iter().flatten();
        rules.extend(
            readable.filter(|path| !in_private(path)).map(|path| (path.clone(), Right::Read)),
        );
        rules.extend(files.public.iter().map(|path| (path.clone(), Right::List)));
        rules.extend(policy.network.sockets.iter().map(|path| (path.clone(), Right::Connect)));
        // On hosts with systemd-resolved the file lies outside /etc.
        rules.push(("/etc/resolv.conf".into(), Right::Read));
        let changeable = zones.iter().filter(|(path, zone)| {
            matches!(zone, Zone::Supervised | Zone::Private) && path != Path::new("/dev/pts")
        });
        rules.extend(changeable.map(|(path, _)| (path.clone(), Right::Change)));
        // Its rule is for what may be mounted in it later. Whoever writes there means the host's.
        let covering = zones.iter_mut().filter(|(path, _)| view.neighbours.as_ref() == Some(path));
        covering.for_each(|(_, zone)| *zone = Zone::Closed);

        let landlock_abi =
            Some(host.landlock_abi).filter(|abi| *abi >= LANDLOCK_FLOOR && !host.grants_on_9p);
        // The keeper covers for a Landlock that is left out, as it does for an old one.
        let abi = landlock_abi.unwrap_or(0);
        // Before 6.14, pid_max is the whole machine's.
        let by_pid_space = host.namespaces && host.is_root && host.kernel >= (6, 14);
        let kernel_holds_forks = by_pid_space || (host.namespaces && !host.is_root);
        let intercepts = Intercepts {
            supervises: host.supervises,
            shares_host: !host.namespaces,
            // Also with nothing to hide yet, since the host may write a secret during the run.
            every_open: !host.namespaces,
            reads: policy.watches_reads || policy.asks,
            stats: policy.watches_reads,
            // A draft beside a granted file is in the store, where only the keeper can find it.
            every_stat: !host.namespaces && (masks.needs_stat() || !host.file_grants.is_empty()),
            debuggers: landlock_abi.is_some(),
            devices: !files.devices.is_empty(),
            signals: !host.namespaces && abi < 6,
            connects: !host.namespaces || abi < 9 || !host.borrows_descriptors,
            makes_sockets: !host.borrows_descriptors,
            no_datagrams: abi < 9 || !host.borrows_descriptors,
            no_datagram_pairs: abi < 9,
            // The default only has to stop a runaway, which the keeper's watch does at no cost to a fork.
            forks: !kernel_holds_forks && caps.processes != DEFAULT_PROCESSES,
            groups: host.namespaces && !host.groups.is_empty(),
        };
        Ok(Self {
            namespaces: host.namespaces,
            landlock_abi,
            gaps,
            intercepts,
            asks: policy.asks,
            view,
            rules,
            zones,
            caps,
            // Twice, so that the user's other work can grow without starving the run.
            other_tasks: if host.namespaces { 0 } else { host.tasks * 2 },
            by_pid_space,
            groups: host.groups.clone(),
        })
    }
}

/// The private folders, and the parts of them that are not the command's to change.
fn private_zones(view: &View) -> Vec<(PathBuf, Zone)> {
    if let Some(root) = &view.root {
        let caches = view.redirects.iter().any(|redirect| redirect.kind == RedirectKind::Cache);
        let stored = view.stored.iter().map(|folder| folder.inside.clone());
        let folders = stored.chain([root.clone()]).chain(caches.then(|| view.mirrors()));
        return folders.map(|folder| (folder, Zone::Private)).collect();
    }
    let mounted = view.mounts.iter().filter_map(|(path, source)| match source {
        Source::Private | Source::Cache | Source::Stored => Some((path.clone(), Zone::Private)),
        Source::Host { writable: false } => Some((path.clone(), Zone::Closed)),
        Source::Host { writable: true } | Source::Blank => None,
    });
    mounted
        .chain([(view.scratch.clone(), Zone::State), ("/dev/pts".into(), Zone::Private)])
        .collect()
}

/// The folders in /tmp that are only there to hold a grant. Whoever writes in one means the host's.
fn leading_to_grants<'a>(view: &'a View, files: &'a Files) -> impl Iterator<Item = PathBuf> + 'a {
    let grants = files.write.iter().chain(&files.read).chain([&files.home]);
    let outermost = grants.filter(|_| view.is_in_memory(Path::new("/tmp"))).filter_map(|grant| {
        let folder = Path::new("/tmp").join(grant.strip_prefix("/tmp").ok()?.iter().next()?);
        (view.mounts.contains_key(grant) && !view.mounts.contains_key(&folder)).then_some(folder)
    });
    outermost.collect::<std::collections::BTreeSet<_>>().into_iter()
}
