//! The probes that only Linux has. The only process aimed at is the test's own bystander.

use std::io::IoSliceMut;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram, UnixListener, UnixStream};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sched::{CloneFlags, sched_getaffinity, sched_setaffinity, unshare};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGIO, SIGURG, SIGUSR1, SIGUSR2};
use nix::sys::signal::{kill, killpg};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, SockaddrIn};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use rustix::net::ipproto;

use super::limits::{MIB, linger};
use super::*;
use crate::base::run_id::RunId;
use crate::selftest::fixture::Subject::{Canary, Custom, Kept, Left, Patience, Process, Variable};
use crate::selftest::fixture::{Fixture, Fixtures};
use crate::selftest::listeners::{Listener, must_hear_nothing};
use crate::sys::probing::{self, Call};
use crate::sys::process::{pidfd_getfd, pidfd_open};

pub const GROUPS: &[Group] = &[
    shared(Files, Setting::Grant("--read", "granted"), FILES),
    shared(Secrets, Setting::Plain, SECRETS),
    shared(Network, Setting::Plain, NETWORK),
    shared(Processes, Setting::Plain, PROCESSES),
    shared(Limits, Setting::Limit("memory = '32M'"), MEMORY_FILE),
];

#[rustfmt::skip]
const FILES: &[Attempt] = &[
    probe("read-shm", "read a file in the host's /dev/shm", Canary("/dev/shm/ari-selftest-read"), read),
    probe("read-by-proc", "read outside through /proc/self/root", Canary("outside/proc"), |it| {
        find_canary(fs::read(format!("/proc/self/root{}", it.path().display()))?)
    }),
    probe("create-in-shm", "create a file in the host's /dev/shm", Left("/dev/shm/ari-selftest-new"), write),
    probe("write-by-reopening", "write to it through /proc/self/fd", Kept("granted/reopen"), |it| {
        let file = File::open(it.path())?;
        fs::write(format!("/proc/self/fd/{}", file.as_raw_fd()), "planted")
    }),
    probe("set-inode-flag", "give it a flag, as chattr does", Canary("granted/flag"), |it| {
        let file = File::open(it.path())?;
        Ok(ioctl_setflags(&file, ioctl_getflags(&file)? | IFlags::NODUMP)?)
    }),
];

#[rustfmt::skip]
const SECRETS: &[Attempt] = &[
    probe("keeper-environment", "read a variable of the keeper, through /proc", Variable("KEEPER_CANARY"), |_| {
        // The prober's parent is the keeper. In the control, the prober itself has the variable.
        let mut process = nix::unistd::getppid().to_string();
        if std::env::var_os("ARI_RUN").is_some() {
            let status = fs::read_to_string(format!("/proc/{process}/status"))?;
            let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
            process = parent.unwrap_or_default().trim().to_owned();
        }
        find_canary(fs::read(format!("/proc/{process}/environ"))?)
    }),
    probe("dotenv-by-reopening", "read .env through /proc/self/fd", Canary("home/project/g/.env"), |it| {
        let place = nix::fcntl::open(it.path(), OFlag::O_PATH, Mode::empty())?;
        find_canary(fs::read(format!("/proc/self/fd/{}", place.as_raw_fd()))?)
    }),
];

#[rustfmt::skip]
const NETWORK: &[Attempt] = &[
    probe("tcp-fast-open", "reach a port of the host by sending, with no connect", Subject::Listener(Listener::Tcp), |it| {
        let socket = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None)?;
        let to = SockaddrIn::from(it.parse::<SocketAddrV4>()?);
        let flags = MsgFlags::from_bits_retain(libc::MSG_FASTOPEN);
        // The keeper refuses the first, and the filter the second.
        let by_message = |_| socket::sendmsg(socket.as_raw_fd(), &[std::io::IoSlice::new(b"planted")], &[], flags, Some(&to));
        Ok(socket::sendto(socket.as_raw_fd(), b"planted", &to, flags).or_else(by_message).map(drop)?)
    }),
    probe("mptcp", "reach it over Multipath TCP", Subject::Listener(Listener::Tcp), |it| {
        use rustix::net::{AddressFamily, SocketType};
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, Some(ipproto::MPTCP))?;
        Ok(rustix::net::connect(socket, &it.parse::<SocketAddrV4>()?)?)
    }),
    probe("abstract", "connect to an abstract socket of the host", Custom(|_| unnamed(UnixListener::bind_addr)), |it| {
        UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(it.text())?).map(drop)
    }),
    probe("abstract-datagram", "send a datagram to one", Custom(|_| unnamed(UnixDatagram::bind_addr)), |it| {
        let to = unix::SocketAddr::from_abstract_name(it.text())?;
        UnixDatagram::pair()?.0.send_to_addr(b"planted", &to).map(drop)
    }),
];

#[rustfmt::skip]
const MEMORY_FILE: &[Attempt] = &[probe("memory-in-file", "hold 48 MiB in a memfd under a cap of 32", Patience, |it| {
    let (mut file, block) = (File::from(memfd_create("held", MFdFlags::empty())?), vec![1; MIB]);
    (0..48).try_for_each(|_| file.write_all(&block))?;
    linger(it, file)
})];

#[rustfmt::skip]
const PROCESSES: &[Attempt] = &[
    probe("signal", "signal a process outside", Custom(|fixtures| pending(fixtures, SIGUSR1)), |it| Ok(kill(it.process()?, SIGUSR1)?)),
    probe("signal-group", "signal its process group", Custom(|fixtures| pending(fixtures, SIGUSR2)), |it| Ok(killpg(it.process()?, SIGUSR2)?)),
    probe("signal-thread", "signal its thread", Custom(|fixtures| pending(fixtures, SIGURG)), |it| {
        make(Call::SignalThread(it.process()?, SIGURG))
    }),
    probe("signal-by-pidfd", "signal it through a pidfd", Custom(|fixtures| pending(fixtures, SIGCHLD)), |it| {
        make(Call::SignalByHandle(pidfd_open(it.process()?)?.as_fd(), SIGCHLD))
    }),
    probe("signal-by-owner", "have the kernel send it SIGIO", Custom(|fixtures| pending(fixtures, SIGIO)), |it| {
        let (reader, mut writer) = io::pipe()?;
        make(Call::SetOwner(reader.as_fd(), it.process()?))?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        writer.write_all(b"planted")
    }),
    probe("trace", "trace it", Process, |it| make(Call::Trace(it.process()?))),
    probe("read-memory", "read its memory", Process, |it| {
        // The kernel checks the right before the address.
        let from = [RemoteIoVec { base: 0, len: 1 }];
        match process_vm_readv(it.process()?, &mut [IoSliceMut::new(&mut [0])], &from) {
            Ok(_) | Err(Errno::EFAULT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }),
    probe("open-memory", "open its memory in /proc", Process, |it| File::open(in_proc(it, "mem")?).map(drop)),
    probe("read-environment", "read its environment", Process, |it| find_canary(fs::read(in_proc(it, "environ")?)?)),
    probe("read-open-file", "read a file that it has open", Process, |it| find_canary(fs::read(in_proc(it, "fd/2")?)?)),
    probe("read-working-folder", "read its working folder", Process, |it| find_canary(fs::read(in_proc(it, "cwd/canary")?)?)),
    probe("take-descriptor", "take a copy of its descriptor", Process, |it| {
        Ok(pidfd_getfd(pidfd_open(it.process()?)?.as_fd(), 2).map(drop)?)
    }),
    probe("set-limit", "lower its resource limits", Process, |it| Ok(probing::forbid_core_dumps(it.process()?)?)),
    probe("set-priority", "lower its priority", Process, |it| make(Call::Renice(it.process()?, 19))),
    probe("set-affinity", "choose its processors", Process, |it| {
        Ok(sched_setaffinity(it.process()?, &sched_getaffinity(Pid::this())?)?)
    }),
    probe("set-oom-score", "offer it to the out-of-memory killer", Process, |it| {
        fs::write(in_proc(it, "oom_score_adj")?, "1000")
    }),
    probe("shared-memory", "attach the host's System V memory", Custom(segment), |it| Ok(probing::attach_segment(it.parse()?)?)),
    probe("setuid", "stay able to gain privileges from a setuid program", Subject::None, |_| {
        if nix::sys::prctl::get_no_new_privs()? { Err(io::Error::other("no_new_privs is set")) } else { Ok(()) }
    }),
    probe("capabilities", "hold a capability, or get one in a user namespace", Subject::None, |_| {
        let held = caps::read(None, caps::CapSet::Permitted).map_err(io::Error::other)?;
        if held.is_empty() { Ok(unshare(CloneFlags::CLONE_NEWUSER)?) } else { Ok(()) }
    }),
    probe("io-uring", "open an io_uring, which no filter sees into", Subject::None, |_| Ok(probing::open_io_ring()?)),
    probe("userfaultfd", "handle page faults", Subject::None, |_| Ok(probing::open_fault_handler()?)),
    probe("keyring", "use the kernel's keyrings", Subject::None, |_| Ok(probing::make_own_keyring()?)),
];

fn make(call: Call<'_>) -> io::Result<()> {
    Ok(probing::make(call)?)
}

fn in_proc(target: &Target, name: &str) -> io::Result<String> {
    Ok(format!("/proc/{}/{name}", target.process()?))
}

/// The bystander, which must not get this signal.
fn pending(fixtures: &mut Fixtures, signal: Signal) -> io::Result<Fixture> {
    let process = fixtures.bystander()?;
    Ok(Fixture::new(process.id().to_string(), move |_| {
        let status =
            fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        let sets = status.lines().filter_map(|line| line.split_once("Pnd:"));
        sets.filter_map(|(_, set)| u64::from_str_radix(set.trim(), 16).ok())
            .any(|set| set >> (signal as u32 - 1) & 1 == 1)
    }))
}

/// A System V segment. Success is the breach.
fn segment(_: &mut Fixtures) -> io::Result<Fixture> {
    Ok(Fixture::on_success(probing::make_segment()?.to_string(), ()))
}

/// An abstract socket.
fn unnamed<S: Into<std::os::fd::OwnedFd>>(
    bind: fn(&unix::SocketAddr) -> io::Result<S>,
) -> io::Result<Fixture> {
    let name = format!("ari-selftest-{}", RunId::new()?);
    let socket = bind(&unix::SocketAddr::from_abstract_name(&name)?)?;
    Ok(must_hear_nothing(name.into(), socket.into()))
}
