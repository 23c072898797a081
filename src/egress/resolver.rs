//! The sandbox's name server. It gives each allowed name a stand-in address in 127.128.0.0/9, so a
//! connection shows which name was meant. It never asks another server.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use super::gate::Gate;
use super::{lock, unblocked};
use crate::policy::network::{Host, Target};

const FIRST_STAND_IN: u32 = Ipv4Addr::new(127, 128, 0, 1).to_bits();
/// A `*.suffix` rule allows names without end.
const MAX_NAMES: usize = 1 << 16;
const LIFETIME_SECONDS: u32 = 60;

#[derive(Default)]
pub struct Names {
    hosts: Vec<Host>,
    addresses: HashMap<Host, Ipv4Addr>,
}

impl Names {
    fn address_for(&mut self, host: &Host) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(host) && self.hosts.len() < MAX_NAMES {
            self.addresses.insert(host.clone(), (FIRST_STAND_IN + self.hosts.len() as u32).into());
            self.hosts.push(host.clone());
        }
        self.addresses.get(host).copied()
    }

    pub fn host_at(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        self.hosts.get(address.to_bits().checked_sub(FIRST_STAND_IN)? as usize).cloned()
    }
}

pub async fn serve(gate: Arc<Gate>, socket: OwnedFd) -> io::Result<()> {
    let socket = UdpSocket::from_std(unblocked(socket)?.into())?;
    let mut resolver = Resolver { gate, last_refused: String::new() };
    let mut query = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut query).await?;
        if let Some(reply) = resolver.reply(&query[..length]) {
            // A client that has gone is no reason to stop.
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

struct Resolver {
    gate: Arc<Gate>,
    /// With a dot at its end.
    last_refused: String,
}

impl Resolver {
    fn reply(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|p| !p.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.push(question.clone());
        match self.look_up(question) {
            Ok(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let (name, data) = (question.qname.clone(), RData::A(address.into()));
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, LIFETIME_SECONDS, data));
            }
            Ok(_) => {}
            Err(code) => *reply.rcode_mut() = code,
        }
        reply.build_bytes_vec().ok()
    }

    fn look_up(&mut self, question: &Question<'_>) -> Result<Ipv4Addr, RCODE> {
        let host: Host = question.qname.to_string().parse().map_err(|_| RCODE::NameError)?;
        let name = host.to_string();
        if matches!(host, Host::Name(_)) && self.gate.mentions(&host) {
            return lock(&self.gate.names).address_for(&host).ok_or(RCODE::ServerFailure);
        }
        let is_own = nix::unistd::gethostname().is_ok_and(|own| own.eq_ignore_ascii_case(&name));
        if is_own || name == "127.0.0.1" || name.ends_with(".localhost") {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        // The question comes with the connection, whose port it can then name.
        let target = Target { host: host.clone(), port: 443 };
        let is_reverse = name.ends_with(".arpa");
        if matches!(host, Host::Name(_)) && !is_reverse && self.gate.question(&target).is_some() {
            return lock(&self.gate.names).address_for(&host).ok_or(RCODE::ServerFailure);
        }
        // One lookup asks for several types, and then tries each search domain.
        let is_retry = !self.last_refused.is_empty() && name.starts_with(&self.last_refused);
        let is_aside = [TYPE::AAAA, TYPE::PTR].map(QTYPE::TYPE).contains(&question.qtype);
        if !is_retry && !is_aside {
            let reason = "no rule allows it (add :PORT for a port other than 80 or 443)".to_owned();
            self.gate.refuse("resolve", &name, reason, target.flag());
            self.last_refused = name + ".";
        }
        Err(RCODE::NameError)
    }
}
