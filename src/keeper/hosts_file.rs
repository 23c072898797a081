//! The host's /etc/hosts. A client that finds an address there never asks our resolver, and could
//! not be judged by the name that it meant.

use std::net::IpAddr;

use crate::policy::network::Host;

pub struct HostsFile(String);

impl HostsFile {
    pub fn read() -> Self {
        Self(String::from_utf8_lossy(&std::fs::read("/etc/hosts").unwrap_or_default()).into_owned())
    }

    /// The file without the names that lead out of the sandbox. `None` if it has none.
    #[cfg(any(target_os = "linux", test))]
    pub fn without_outside_names(&self) -> Option<String> {
        let stays = |line: &&str| !entry(line).is_some_and(|(address, _)| leads_out(address));
        let kept = || self.0.split_inclusive('\n').filter(stays).collect();
        (!self.0.lines().all(|line| stays(&line))).then(kept)
    }

    pub fn names_of(&self, address: IpAddr) -> impl Iterator<Item = Host> {
        let entries = self.0.lines().filter_map(entry);
        let lines = entries.filter(move |(listed, _)| *listed == address && leads_out(address));
        lines.flat_map(|(_, names)| names.split_whitespace().flat_map(str::parse))
    }
}

fn entry(line: &str) -> Option<(IpAddr, &str)> {
    let (address, names) = line.split('#').next()?.trim().split_once([' ', '\t'])?;
    Some((address.parse::<IpAddr>().ok()?.to_canonical(), names))
}

/// Most systems list `fe00::` and some multicast groups, where no server is.
fn leads_out(address: IpAddr) -> bool {
    let is_convention = matches!(address, IpAddr::V6(address) if address.segments()[0] >= 0xfe00);
    !(address.is_loopback() || address.is_unspecified() || is_convention)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = "127.0.0.1 localhost app.test\n::1\tlocalhost\nff02::1 ip6-allnodes\n";

    #[test]
    fn only_names_that_lead_out_are_taken_away() {
        assert_eq!(HostsFile(LOCAL.into()).without_outside_names(), None);
        let file = HostsFile(format!("192.0.2.7 a.test\n{LOCAL} 2001:db8::1\tb.test\r\n"));
        assert_eq!(file.without_outside_names().as_deref(), Some(LOCAL));
    }

    #[test]
    fn an_outside_address_is_known_by_its_names() {
        let file = HostsFile(format!("{LOCAL}192.0.2.7\tA.test b.test # c.test\n"));
        let names = |address: &str| -> Vec<_> {
            file.names_of(address.parse().unwrap()).map(|name| name.to_string()).collect()
        };
        assert_eq!(names("192.0.2.7"), ["a.test", "b.test"]);
        assert!(names("192.0.2.8").is_empty() && names("127.0.0.1").is_empty());
    }
}
