//! The network rules. Seatbelt can name no host but this one, so all else goes through the proxy.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use super::rule::{Filter, Reason, Rules};
use crate::base::denial::Guarantee;
use crate::policy::network::{Host, Network, Target};

const GATEWAY: Reason = Reason::new(Guarantee::Network, "the proxy and the model routes");
const GRANTED: Reason = Reason::new(Guarantee::Network, "granted ports and sockets of this host");
const SERVED: Reason = Reason::new(Guarantee::Network, "the command's own servers");

/// `private` is the folder that holds the run's own.
pub fn add(network: &Network, gateway: u16, private: &Path, rules: &mut Rules) {
    let (granted, published) = (loopback_ports(network), network.publish.iter().copied().map(Some));
    let remote = |port| Filter::Port("remote", port);
    rules.allow("network-outbound", GATEWAY, [remote(Some(gateway))]);
    let sockets = network.sockets.iter().cloned().map(Filter::Literal);
    rules.allow("network-outbound", GRANTED, granted.iter().copied().map(remote).chain(sockets));

    // The loopback is the host's, so a server cannot have a port that nobody named.
    let own = || Filter::Subpath(private.into());
    let served: Vec<_> = if granted == [None] { granted } else { published.collect() };
    let local = served.iter().map(|port| Filter::Port("local", *port));
    rules.allow("network-bind network-inbound", SERVED, local.chain([own()]));
    rules.allow("network-outbound", SERVED, served.into_iter().map(remote).chain([own()]));
}

/// `None` is every port.
fn loopback_ports(network: &Network) -> Vec<Option<u16>> {
    let rules = network.rules();
    let address = Target::from(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).host;
    if !rules.mentions(&address) {
        return Vec::new();
    }
    let allows = |host: &Host, port| rules.allows(&Target { host: host.clone(), port });
    let ports: Vec<_> = (1..=u16::MAX).filter(|port| allows(&address, *port)).map(Some).collect();
    if ports.len() == usize::from(u16::MAX) { vec![None] } else { ports }
}
