//! What the keeper takes with it, and sets up inside the sandbox's network namespace.

use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::mount::{MsFlags, mount};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, setsockopt, socket, sockopt,
};
use nix::sys::stat::Mode;

use super::RESOLVER;
use super::connector::Connector;
use crate::keeper::hosts_file::HostsFile;

pub struct NetworkSetup {
    channel: Arc<OwnedFd>,
    /// On the host's loopback.
    published: Vec<TcpListener>,
    /// Without one, the keeper makes a resolver when it is first asked for.
    has_resolver: bool,
    /// The supervisor's /proc/sys, as the sandbox's own is read-only. Its `net` folder shows the
    /// namespace of whoever looks.
    settings: Option<File>,
}

impl NetworkSetup {
    pub fn new(channel: Arc<OwnedFd>, published: Vec<TcpListener>) -> Self {
        Self { channel, published, settings: File::open("/proc/sys").ok(), has_resolver: false }
    }

    /// Call inside the namespace, while the keeper has capabilities. The result is for `Egress::attach`.
    pub fn bind(&mut self) -> io::Result<Vec<OwnedFd>> {
        // Where this cannot be set, only servers on ports below 1024 fail, as they would outside.
        let _ = self.settings.take().map(open_low_ports);
        let resolver =
            socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        setsockopt(&resolver, sockopt::ReuseAddr, &true)?;
        bind(resolver.as_raw_fd(), &SockaddrStorage::from(RESOLVER))?;
        self.has_resolver = true;
        Ok(vec![resolver])
    }

    /// Covers the host's name files with our own, kept in `scratch`, so that every name comes to
    /// our resolver. A client that found an address itself could not be judged by its name.
    pub fn cover_name_files(&self, scratch: &Path) -> io::Result<()> {
        cover("resolv.conf", &format!("nameserver {}\n", RESOLVER.ip()), scratch)?;
        let hosts = HostsFile::read().without_outside_names();
        hosts.map_or(Ok(()), |hosts| cover("hosts", &hosts, scratch))
    }

    /// In place of [`NetworkSetup::bind`], without namespaces. The host reaches the command's servers
    /// directly, and their ports must be free for them.
    pub fn share_hosts_loopback(&mut self) {
        self.published.clear();
    }

    /// Call once the command has started, as a published port takes a thread.
    pub fn open(self) -> io::Result<Connector> {
        crate::sandbox::caps::allow_most_descriptors();
        let connector = Connector::new(self.channel, self.has_resolver);
        self.published.into_iter().try_for_each(|listener| connector.publish(listener))?;
        Ok(connector)
    }
}

fn open_low_ports(settings: File) -> nix::Result<usize> {
    let (name, flags) = ("net/ipv4/ip_unprivileged_port_start", OFlag::O_WRONLY | OFlag::O_CLOEXEC);
    nix::unistd::write(openat(settings, name, flags, Mode::empty())?, b"0")
}

fn cover(name: &str, content: &str, scratch: &Path) -> io::Result<()> {
    let (own, none) = (scratch.join(name), None::<&str>);
    fs::write(&own, content)?;
    match mount(Some(&own), &Path::new("/etc").join(name), none, MsFlags::MS_BIND, none) {
        Ok(()) | Err(Errno::ENOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
