//! Which model servers an adapter may reach: public ones over HTTPS, and those on the allowlist.

use std::net::SocketAddr;

use super::SetupError;
use crate::config::agent::{Settings, from_env};
use crate::policy::address::{Reach, reach};
use crate::policy::models::Origin;
use crate::policy::network::{Host, HostRule};

/// The test that each address of `origin` must pass when it is dialled.
pub fn addresses(
    settings: &Settings,
    origin: &Origin,
) -> Result<fn(SocketAddr) -> bool, SetupError> {
    let from_variable =
        || Some(from_env("LOCAL_LLM_ALLOWLIST")?.split(',').map(Into::into).collect());
    let entries: Vec<String> =
        settings.allowlist.clone().or_else(from_variable).unwrap_or_default();
    let mut listed = false;
    for entry in entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()) {
        // Local servers have odd ports, so a bare host stands for all of them.
        listed |= match entry.parse::<Host>() {
            Ok(host) => host == origin.target.host,
            Err(_) => entry.parse::<HostRule>()?.allows(&origin.target),
        };
    }
    let private = matches!(origin.target.host, Host::Address(ip) if reach(ip) != Reach::Public);
    if listed {
        Ok(|address| reach(address.ip()) != Reach::Metadata)
    } else if origin.tls && !private {
        Ok(|address| reach(address.ip()) == Reach::Public)
    } else {
        Err(SetupError::NotListed(origin.target.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `None` if the URL is refused outright; else whether it may resolve to `address`.
    fn reaches(list: &[&str], url: &str, address: &str) -> Option<bool> {
        let allowlist = Some(list.iter().map(|entry| entry.to_string()).collect());
        let settings = Settings { allowlist, ..Settings::default() };
        let allowed = addresses(&settings, &url.parse().unwrap()).ok()?;
        Some(allowed(SocketAddr::new(address.parse().unwrap(), 443)))
    }

    #[test]
    fn a_server_off_the_list_must_be_public_and_speak_https() {
        assert_eq!(reaches(&[], "https://models.example", "93.184.216.34"), Some(true));
        assert_eq!(reaches(&[], "http://models.example", "93.184.216.34"), None);
        assert_eq!(reaches(&[], "https://localhost", "127.0.0.1"), None);
        for private in ["127.0.0.1", "10.0.0.1", "100.64.0.1", "169.254.169.254", "fe80::1"] {
            assert_eq!(reaches(&[], "https://models.example", private), Some(false), "{private}");
        }
    }

    #[test]
    fn a_listed_server_may_be_private_but_never_a_metadata_service() {
        assert_eq!(reaches(&[" GPU.lan ", ""], "http://gpu.lan:8080", "10.0.0.1"), Some(true));
        assert_eq!(reaches(&["gpu.lan:8080"], "http://gpu.lan:8080", "10.0.0.1"), Some(true));
        assert_eq!(reaches(&["gpu.lan:8081"], "http://gpu.lan:8080", "10.0.0.1"), None);
        assert_eq!(reaches(&["gpu.lan"], "http://gpu.lan.example", "10.0.0.1"), None);
        assert_eq!(reaches(&["gpu.lan"], "http://gpu.lan", "169.254.169.254"), Some(false));
    }
}
