//! The run's certificate authority. Its key lives in the supervisor's memory, and it can vouch only
//! for the hosts whose TLS the run opens.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::egress::{lock, trusted_certificates};
use crate::policy::address::is_localhost;
use crate::policy::network::{Host, HostRule};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A `*` rule allows names without end.
const MAX_CACHED: usize = 1000;
const LOCALHOST: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What the command trusts, as PEM: this authority, and all that it would trust without it.
    pub bundle: String,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    /// `others` are the user's own files of authorities.
    pub fn new(hosts: &[&HostRule], others: BTreeSet<&Path>) -> Result<Self, rcgen::Error> {
        let mut params = parameters("ari-supervise, for one run", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = (!hosts.iter().any(|it| it.is_any())).then(|| constraints(hosts));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let others = others.into_iter().flat_map(CertificateDer::pem_file_iter).flatten().flatten();
        let all = trusted_certificates().into_iter().chain(others).chain([issuer.der().clone()]);
        let bundle = BTreeSet::from_iter(all.map(|certificate| pem(&certificate)));
        Ok(Self { issuer, bundle: bundle.into_iter().collect(), servers: Mutex::default() })
    }

    pub fn server_for(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        if servers.len() == MAX_CACHED {
            servers.clear();
        }
        let server = Arc::new(self.certify(host).map_err(io::Error::other)?);
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn certify(
        &self,
        host: &Host,
    ) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let names = match host {
            Host::Address(address) if is_localhost(*address) => LOCALHOST.map(String::from).into(),
            Host::Address(address) => vec![address.to_string()],
            Host::Name(name) => vec![name.clone()],
        };
        let (mut params, key) = (parameters("ari-supervise proxy", names)?, KeyPair::generate()?);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config =
            ServerConfig::builder_with_provider(crate::egress::model::client::crypto())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(DAY);
    let mut params = CertificateParams::new(names)?;
    (params.not_before, params.not_after) = (now - DAY, now + 365 * DAY);
    params.distinguished_name.push(DnType::CommonName, subject);
    Ok(params)
}

/// A kind of name that has no entry would be free, so each kind gets one that leads nowhere.
fn constraints(hosts: &[&HostRule]) -> NameConstraints {
    let range =
        |first, length| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(first, length));
    let mut permitted =
        vec![GeneralSubtree::DnsName("invalid".into()), range(IpAddr::from([0; 4]), 32)];
    for rule in hosts {
        permitted.extend(rule.domain().map(|name| GeneralSubtree::DnsName(name.into())));
        permitted.extend(rule.range().map(|it| range(it.addr(), it.prefix_len())));
        if rule.range().is_some_and(|it| it.addr().is_loopback()) {
            permitted.extend(LOCALHOST.map(|name| match name.parse::<IpAddr>() {
                Ok(address) => range(address, if address.is_ipv4() { 32 } else { 128 }),
                Err(_) => GeneralSubtree::DnsName(name.into()),
            }));
        }
    }
    NameConstraints { permitted_subtrees: permitted, excluded_subtrees: Vec::new() }
}

fn pem(certificate: &[u8]) -> String {
    let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", String::from_iter(lines))
}
