//! Which system calls are refused, and which go to the keeper. All others that we know are allowed.

use libc::*;

/// `mseal`. A later call gets ENOSYS until someone has read what it does.
pub const LAST_KNOWN: i64 = 462;
/// Numbers that were skipped when the architectures were brought in step.
pub const UNASSIGNED: std::ops::Range<i64> = 335..424;
pub const SYS_FCHMODAT2: i64 = 452;
const SYS_STATMOUNT: i64 = 457;
const SYS_LISTMOUNT: i64 = 458;

/// A file that is judged by its content gets one of these numbers, so that the keeper sees its `close`
/// and no other. They lie just below the usual limit of 1024, where few programs come.
pub const DRAFTS: std::ops::Range<c_int> = 1008..1016;

/// The flags with which an open can change something.
pub const CHANGING_OPEN: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
const NEW_NAMESPACE: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

/// Type into a terminal, or change how it or the console is driven.
pub const TERMINAL_INJECTION: [u32; 4] =
    [TIOCSTI as u32, TIOCLINUX as u32, TIOCSETD as u32, TIOCCONS as u32];
/// File systems' own ioctls change attributes even through a read-only descriptor. These are the
/// families of the generic ones and ext4, XFS, btrfs, f2fs and FAT. The keeper sorts them.
pub const FILE_IOCTL_FAMILIES: [u8; 6] = [b'f', b'v', b'X', 0x94, 0xf5, b'r'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// Fail with this errno; 0 pretends success.
    Fail(c_int),
    /// Suspend the call for the keeper.
    Notify,
}

/// A test on the low 32 bits of the argument with this index. The kernel ignores the high ones of
/// every argument tested here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits under the mask have the value.
    Masked(u8, u32, u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Always(Action),
    /// `then` if all tests of any one list hold.
    When {
        any_of: Vec<Vec<Test>>,
        then: Action,
        otherwise: Action,
    },
}

impl Test {
    fn holds(self, arguments: &[u64; 6]) -> bool {
        let low = |index: u8| arguments[usize::from(index)] as u32;
        match self {
            Self::Is(index, value) => low(index) == value,
            Self::IsNot(index, value) => low(index) != value,
            Self::Masked(index, mask, value) => low(index) & mask == value,
        }
    }
}

/// What the filter that is compiled from `table` does with a call that it knows.
pub fn action_for(table: &[(i64, Rule)], number: i64, arguments: &[u64; 6]) -> Action {
    match table.iter().rfind(|(listed, _)| *listed == number) {
        None => Action::Allow,
        Some((_, Rule::Always(action))) => *action,
        Some((_, Rule::When { any_of, then, otherwise })) => {
            let all_hold = |tests: &Vec<Test>| tests.iter().all(|test| test.holds(arguments));
            if any_of.iter().any(all_hold) { *then } else { *otherwise }
        }
    }
}

#[rustfmt::skip]
const REFUSED: &[i64] = &[
    // Reading or steering another process. `table_for` lets a debugger have the first three.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp,
    SYS_process_madvise, SYS_process_mrelease, SYS_migrate_pages, SYS_move_pages, SYS_perf_event_open,
    // Large parts of the kernel that exploits favour.
    SYS_bpf, SYS_userfaultfd,
    // The user's keyrings are shared with the host.
    SYS_add_key, SYS_request_key, SYS_keyctl,
    // Changing the view, or getting round it.
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns, SYS_open_tree, SYS_move_mount,
    SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_open_by_handle_at,
    SYS_fanotify_init,
    // Running the machine. Without capabilities these fail anyway.
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load,
    SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_syslog, SYS_vhangup,
    #[cfg(target_arch = "x86_64")]
    SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    SYS_modify_ldt,
];

/// ENOSYS makes programs fall back to calls that the filter can judge.
#[rustfmt::skip]
const ABSENT: &[i64] = &[
    // Its operations never pass the filter.
    SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
    // Their flags are in memory, where the filter cannot see them.
    SYS_clone3, SYS_openat2,
    // Memory that the keeper can neither read nor count.
    SYS_memfd_secret,
    // /proc/self/mountinfo tells as much, with less of the kernel involved.
    SYS_STATMOUNT, SYS_LISTMOUNT,
];

#[rustfmt::skip]
const SUPERVISED: &[i64] = &[
    // Names.
    SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_truncate,
    // Modes, owners, times and attributes, which Landlock does not cover.
    SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    // Only so that the keeper knows when to look at it again.
    SYS_umask,
    // A Unix socket is a new name, and a destination may lie outside.
    SYS_bind, SYS_connect,
];

/// Older forms of the supervised calls.
#[cfg(target_arch = "x86_64")]
const SUPERVISED_LEGACY: &[i64] = &[
    SYS_creat,
    SYS_mkdir,
    SYS_mknod,
    SYS_symlink,
    SYS_link,
    SYS_unlink,
    SYS_rmdir,
    SYS_rename,
    SYS_chmod,
    SYS_chown,
    SYS_lchown,
    SYS_utime,
    SYS_utimes,
    SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const SUPERVISED_LEGACY: &[i64] = &[];

/// Calls that act on the process in their first argument, or on the caller if that is 0.
pub const ON_A_PROCESS: [i64; 5] = [
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setparam,
    SYS_sched_setscheduler,
    SYS_sched_setattr,
];

/// What the keeper takes on besides file changes, where the kernel leaves it to us.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intercepts {
    /// Whether calls can be handed to the keeper at all. If not, the user has accepted the gaps.
    pub supervises: bool,
    /// The network, the terminals, /tmp and System V IPC are the host's own.
    pub shares_host: bool,
    /// Files are hidden, and private folders put in the host's place, without mounts.
    pub every_open: bool,
    /// Also a `stat` that starts from a descriptor, since it may meet a hidden file or a draft.
    pub every_stat: bool,
    /// Calls that open or enter a path, so that one outside the grants can be asked about.
    pub reads: bool,
    /// `stat` as well. Programs make too many for a run that people work in.
    pub stats: bool,
    /// Landlock keeps a debugger to the command's own processes, so tracing is allowed.
    pub debuggers: bool,
    /// Devices are granted.
    pub devices: bool,
    /// Neither a PID namespace nor Landlock keeps signals inside the run, so the keeper judges each.
    pub signals: bool,
    /// No `connect` is continued.
    pub connects: bool,
    /// The keeper cannot borrow the command's sockets, so it makes them and keeps a copy.
    pub makes_sockets: bool,
    /// A Unix datagram names its destination in memory, and Landlock would not judge it.
    pub no_datagrams: bool,
    /// The same for one end of a pair, which can send to other addresses too.
    pub no_datagram_pairs: bool,
    /// The kernel does not hold the process cap, so the keeper counts before each fork.
    pub forks: bool,
    /// The user namespace hides the user's secondary groups.
    pub groups: bool,
}

pub const FORKING: &[i64] = &[
    SYS_clone,
    #[cfg(target_arch = "x86_64")]
    SYS_fork,
    #[cfg(target_arch = "x86_64")]
    SYS_vfork,
];

/// Calls whose first argument is the process or thread to signal.
pub const SIGNALLING: [i64; 5] =
    [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
pub const F_SETSIG: c_int = 10;
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`: `F_SETOWN` with the process named in memory.
const SET_OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];
const SOCKET_KIND: u32 = 0xf;

/// Which argument is the signal, if this call sends one.
pub fn signal_argument(number: i64) -> Option<u8> {
    let sends = SIGNALLING.contains(&number) || number == SYS_pidfd_send_signal;
    sends.then(|| 1 + u8::from([SYS_tgkill, SYS_rt_tgsigqueueinfo].contains(&number)))
}

/// The signals that arrive only when a process or a key sends them, or in answer to the thread's own
/// act. That leaves out the timers', job control's and those that language runtimes keep for themselves.
fn sent_signals(index: u8) -> Vec<Vec<Test>> {
    let block = |first: u32, count: u32| Test::Masked(index, !(count - 1), first);
    let but = [0, SIGKILL, SIGALRM].map(|signal| Test::IsNot(index, signal as u32));
    vec![[&[block(0, 16)], &but[..]].concat(), vec![block(40, 8)], vec![block(48, 16)]]
}

pub fn is_sent(signal: c_int) -> bool {
    sent_signals(0).iter().any(|tests| tests.iter().all(|test| test.holds(&[signal as u64; 6])))
}

/// Calls after which a signal could interrupt a supervised one. The keeper only takes note.
fn leading_to_signals() -> Vec<(i64, Rule)> {
    let (notify, allow) = (Action::Notify, Action::Allow);
    let when = |any_of, then, otherwise| Rule::When { any_of, then, otherwise };
    let only_reads = vec![vec![Test::Is(1, 0)]];
    let mut table = vec![
        (SYS_rt_sigaction, when([only_reads, sent_signals(0)].concat(), allow, notify)),
        (SYS_timer_create, Rule::Always(notify)),
        (SYS_fcntl, when(vec![vec![Test::Is(1, F_SETSIG as u32)]], notify, allow)),
    ];
    for number in SIGNALLING.into_iter().chain([SYS_pidfd_send_signal]) {
        table.extend(
            signal_argument(number).map(|at| (number, when(sent_signals(at), notify, allow))),
        );
    }
    table
}

/// For the record of commands. The keeper cannot answer until the command has started, so that one
/// `execve` shows a random `pass` in two arguments that the kernel ignores.
pub fn executing(pass: u64) -> [(i64, Rule); 2] {
    let any_of = vec![vec![Test::Is(3, pass as u32), Test::Is(4, (pass >> 32) as u32)]];
    [
        (SYS_execve, Rule::When { any_of, then: Action::Allow, otherwise: Action::Notify }),
        (SYS_execveat, Rule::Always(Action::Notify)),
    ]
}

/// These send a socket's packets by way of another host, or put off its `connect` until after the
/// keeper has judged it. Joining a group sends a report to the host's network.
const REDIRECTING_OPTIONS: [(c_int, c_int); 12] = [
    (IPPROTO_IP, IP_ADD_MEMBERSHIP),
    (IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP),
    (IPPROTO_IP, MCAST_JOIN_GROUP),
    (IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP),
    (IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP),
    (IPPROTO_IPV6, IPV6_JOIN_ANYCAST),
    (IPPROTO_IPV6, MCAST_JOIN_GROUP),
    (IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP),
    (IPPROTO_IP, IP_OPTIONS),
    (IPPROTO_IPV6, IPV6_RTHDR),
    (IPPROTO_IPV6, IPV6_2292PKTOPTIONS),
    (IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
];

/// System V objects have no path for Landlock to judge, and ids can be guessed.
#[rustfmt::skip]
pub const SYSTEM_V: &[i64] = &[
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
];

/// Calls that only look at the path in their first argument, each with whether it follows a link.
pub const LOOKING_UP: [(i64, bool); 5] = [
    (SYS_statfs, true),
    (SYS_getxattr, true),
    (SYS_lgetxattr, false),
    (SYS_listxattr, true),
    (SYS_llistxattr, false),
];

/// The others that must find a private file under the host's path, `stat` and `execve` aside.
#[rustfmt::skip]
const FINDING: &[i64] = &[
    SYS_openat, SYS_chdir, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
    SYS_inotify_add_watch,
    #[cfg(target_arch = "x86_64")]
    SYS_open,
    #[cfg(target_arch = "x86_64")]
    SYS_access,
    #[cfg(target_arch = "x86_64")]
    SYS_readlink,
];

/// The requests that make a tracer. On Arm also the one that sets registers: see the keeper's side.
#[allow(clippy::unnecessary_cast)] // Their type differs between C libraries.
const JUDGED_TRACING: &[u32] = &[
    PTRACE_TRACEME as u32,
    PTRACE_ATTACH as u32,
    PTRACE_SEIZE as u32,
    #[cfg(target_arch = "aarch64")]
    {
        PTRACE_SETREGSET as u32
    },
];

/// [`table`], adjusted to a host. Of two rules for one call, the later holds.
pub fn table_for(intercepts: &Intercepts) -> Vec<(i64, Rule)> {
    let mut table = table();
    let when = |tests: Vec<Test>, then| Rule::When {
        any_of: tests.into_iter().map(|test| vec![test]).collect(),
        then,
        otherwise: Action::Allow,
    };
    let always = |numbers: &[i64], action| {
        Vec::from_iter(numbers.iter().map(|number| (*number, Rule::Always(action))))
    };
    if !intercepts.supervises {
        let is_handed_over = |rule: &Rule| match rule {
            Rule::Always(action) => *action == Action::Notify,
            Rule::When { then, otherwise, .. } => [then, otherwise].contains(&&Action::Notify),
        };
        table.retain(|(_, rule)| !is_handed_over(rule));
        table.push((
            SYS_ioctl,
            when(
                TERMINAL_INJECTION.map(|request| Test::Is(1, request)).into(),
                Action::Fail(EPERM),
            ),
        ));
        return table;
    }
    if intercepts.reads && !intercepts.shares_host {
        // Calls that start from a descriptor stay in the kernel: they are most of a walk through a tree.
        let by_path = || Test::Is(0, AT_FDCWD as u32);
        let changing =
            [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC].map(|it| Test::Masked(2, it as u32, it as u32));
        table.push((SYS_openat, when([&[by_path()][..], &changing].concat(), Action::Notify)));
        let probes = [SYS_faccessat, SYS_faccessat2];
        table.extend(probes.map(|number| (number, when(vec![by_path()], Action::Notify))));
        table.push((SYS_chdir, Rule::Always(Action::Notify)));
        #[cfg(target_arch = "x86_64")]
        table.extend(always(&[SYS_open, SYS_access], Action::Notify));
        // A private folder lacks the host's files, so a program gives up at its first look.
        let without = |flag: u32| Rule::When {
            any_of: vec![vec![by_path(), Test::Masked(3, flag, 0)]],
            then: Action::Notify,
            otherwise: Action::Allow,
        };
        if intercepts.stats {
            table.push((SYS_newfstatat, without(AT_SYMLINK_NOFOLLOW as u32)));
            table.push((SYS_statx, when(vec![by_path()], Action::Notify)));
            #[cfg(target_arch = "x86_64")]
            table.push((SYS_stat, Rule::Always(Action::Notify)));
        } else {
            // `ls` names the fields that it needs, and language runtimes ask for all of them.
            table.push((SYS_statx, without(STATX_ATIME)));
        }
    }
    if intercepts.every_open {
        // A walk through a tree starts each call from a descriptor, which is the private folder's already.
        let by_path = (!intercepts.every_stat).then_some(Test::Is(0, AT_FDCWD as u32));
        let by_name = |index| {
            let has_name = Test::Masked(index, AT_EMPTY_PATH as u32, 0);
            let any_of = vec![by_path.into_iter().chain([has_name]).collect()];
            Rule::When { any_of, then: Action::Notify, otherwise: Action::Allow }
        };
        table.extend([(SYS_newfstatat, by_name(3)), (SYS_statx, by_name(2))]);
        #[cfg(target_arch = "x86_64")]
        table.extend(always(&[SYS_stat, SYS_lstat], Action::Notify));
        table.extend(always(FINDING, Action::Notify));
        table.extend(always(&LOOKING_UP.map(|(number, _)| number), Action::Notify));
    }
    if intercepts.debuggers {
        let requests = JUDGED_TRACING.iter().map(|request| Test::Is(0, *request));
        table.push((SYS_ptrace, when(requests.collect(), Action::Notify)));
        table.extend(always(&[SYS_process_vm_readv, SYS_process_vm_writev], Action::Allow));
    }
    if intercepts.forks {
        table.extend(always(FORKING, Action::Notify));
        let any_of = vec![vec![Test::Masked(0, NEW_NAMESPACE as u32, 0)]];
        table.push((
            SYS_clone,
            Rule::When { any_of, then: Action::Notify, otherwise: Action::Fail(EPERM) },
        ));
    }
    if intercepts.groups {
        table.push((SYS_getgroups, Rule::Always(Action::Notify)));
    }
    if intercepts.signals {
        table.extend(always(&SIGNALLING, Action::Notify));
        // Its descriptor could be swapped. Programs fall back to `kill`.
        table.push((SYS_pidfd_send_signal, Rule::Always(Action::Fail(ENOSYS))));
        table.push((
            SYS_fcntl,
            when(
                [F_SETOWN as u32, F_SETOWN_EX, F_SETSIG as u32]
                    .map(|command| Test::Is(1, command))
                    .into(),
                Action::Notify,
            ),
        ));
        let any_of = supervised_ioctls()
            .into_iter()
            .chain(SET_OWNER_IOCTLS.map(|request| vec![Test::Is(1, request)]));
        table.push((
            SYS_ioctl,
            Rule::When { any_of: any_of.collect(), then: Action::Notify, otherwise: Action::Allow },
        ));
    }
    if intercepts.connects {
        let then = if intercepts.makes_sockets || intercepts.shares_host {
            Action::Notify
        } else {
            Action::Allow
        };
        table.push((
            SYS_socket,
            Rule::When {
                any_of: judged_sockets(intercepts),
                then,
                otherwise: Action::Fail(EAFNOSUPPORT),
            },
        ));
        table.push((SYS_listen, Rule::Always(Action::Notify)));
    }
    if intercepts.no_datagram_pairs {
        let kinds = [SOCK_STREAM, SOCK_SEQPACKET].map(|kind| {
            vec![Test::Is(0, AF_UNIX as u32), Test::Masked(1, SOCKET_KIND, kind as u32)]
        });
        table.push((
            SYS_socketpair,
            Rule::When { any_of: kinds.into(), then: Action::Allow, otherwise: Action::Notify },
        ));
    }
    if intercepts.shares_host {
        table.extend(always(SYSTEM_V, Action::Notify));
        // A queue's name is in memory, and has no path either.
        table.extend(always(&[SYS_mq_open, SYS_mq_unlink], Action::Fail(ENOSYS)));
        // With this flag a send connects.
        let fast_open = |index| vec![Test::Masked(index, MSG_FASTOPEN as u32, MSG_FASTOPEN as u32)];
        // The keeper refuses that one too, and explains why a datagram to an address goes nowhere.
        let lengths =
            [size_of::<sockaddr_in>(), size_of::<sockaddr_in6>(), size_of::<sockaddr_storage>()];
        let addressed = lengths.map(|length| vec![Test::Is(5, length as u32)]);
        let any_of = addressed.into_iter().chain([fast_open(3)]).collect();
        table.extend([
            (SYS_sendto, Rule::When { any_of, then: Action::Notify, otherwise: Action::Allow }),
            (SYS_sendmsg, when(fast_open(2), Action::Fail(EOPNOTSUPP))),
            (SYS_sendmmsg, when(fast_open(3), Action::Fail(EOPNOTSUPP))),
        ]);
        let any_of = REDIRECTING_OPTIONS
            .map(|(level, name)| vec![Test::Is(1, level as u32), Test::Is(2, name as u32)]);
        let (then, otherwise) = (Action::Fail(ENOPROTOOPT), Action::Allow);
        table.push((SYS_setsockopt, Rule::When { any_of: any_of.into(), then, otherwise }));
    }
    table
}

/// The usual sockets, less those that can send to an address without a `connect`. On the host's
/// network the keeper makes each UDP socket, as one that cannot send.
fn judged_sockets(intercepts: &Intercepts) -> Vec<Vec<Test>> {
    let kind = |kind: c_int| Test::Masked(1, SOCKET_KIND, kind as u32);
    let narrow = |tests: Vec<Test>| {
        let kinds: &[c_int] = match tests[0] {
            Test::Is(_, family) if family == AF_UNIX as u32 && intercepts.no_datagrams => {
                &[SOCK_STREAM, SOCK_SEQPACKET]
            }
            Test::Masked(..) if intercepts.shares_host => &[SOCK_STREAM, SOCK_DGRAM],
            _ => return vec![tests],
        };
        kinds.iter().map(|wanted| [&tests[..], &[kind(*wanted)]].concat()).collect()
    };
    usual_sockets().into_iter().flat_map(narrow).collect()
}

/// The table for a host with namespaces and Landlock ABI 9.
pub fn table() -> Vec<(i64, Rule)> {
    let when = |any_of, then| Rule::When { any_of, then, otherwise: Action::Allow };
    let unless_clear = |index, bits: c_int, action| Rule::When {
        any_of: vec![vec![Test::Masked(index, bits as u32, 0)]],
        then: Action::Allow,
        otherwise: action,
    };
    let mut table = vec![
        (SYS_openat, unless_clear(2, CHANGING_OPEN, Action::Notify)),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, unless_clear(1, CHANGING_OPEN, Action::Notify)),
        (SYS_clone, unless_clear(0, NEW_NAMESPACE, Action::Fail(EPERM))),
        (SYS_unshare, unless_clear(0, NEW_NAMESPACE | CLONE_NEWTIME, Action::Fail(EPERM))),
        (SYS_ioctl, when(supervised_ioctls(), Action::Notify)),
        (
            SYS_socket,
            Rule::When {
                any_of: usual_sockets(),
                then: Action::Allow,
                otherwise: Action::Fail(EAFNOSUPPORT),
            },
        ),
        (
            SYS_socketpair,
            when(vec![vec![Test::IsNot(0, AF_UNIX as u32)]], Action::Fail(EOPNOTSUPP)),
        ),
        // The keeper could no longer read the caller's paths. ssh-agent and gpg ask for this.
        (
            SYS_prctl,
            when(vec![vec![Test::Is(0, PR_SET_DUMPABLE as u32), Test::Is(1, 0)]], Action::Fail(0)),
        ),
        (SYS_close, when(vec![vec![Test::Masked(0, !7, DRAFTS.start as u32)]], Action::Notify)),
        (SYS_setpriority, Rule::Always(Action::Notify)),
        (SYS_ioprio_set, Rule::Always(Action::Notify)),
    ];
    table.extend(leading_to_signals());
    table.extend(ON_A_PROCESS.map(|number| (number, unless_clear(0, !0, Action::Notify))));
    for (numbers, action) in [
        (REFUSED, Action::Fail(EPERM)),
        (ABSENT, Action::Fail(ENOSYS)),
        (SUPERVISED, Action::Notify),
        (SUPERVISED_LEGACY, Action::Notify),
    ] {
        table.extend(numbers.iter().map(|number| (*number, Rule::Always(action))));
    }
    table
}

fn supervised_ioctls() -> Vec<Vec<Test>> {
    let terminal = TERMINAL_INJECTION.map(|request| Test::Is(1, request));
    let files = FILE_IOCTL_FAMILIES.map(|family| Test::Masked(1, 0xff00, u32::from(family) << 8));
    terminal.into_iter().chain(files).map(|test| vec![test]).collect()
}

fn usual_sockets() -> Vec<Vec<Test>> {
    // AF_INET is 2 and AF_INET6 is 10.
    let internet = Test::Masked(0, !(AF_INET ^ AF_INET6) as u32, AF_INET as u32);
    let protocols =
        [0, IPPROTO_TCP, IPPROTO_UDP].map(|protocol| vec![internet, Test::Is(2, protocol as u32)]);
    // The C library asks for the interfaces' addresses before it looks up a name.
    let interfaces = vec![Test::Is(0, AF_NETLINK as u32), Test::Is(2, NETLINK_ROUTE as u32)];
    protocols.into_iter().chain([vec![Test::Is(0, AF_UNIX as u32)], interfaces]).collect()
}
