//! Host rules as pure functions. Private and metadata addresses are only ever judged, not dialled.

use std::net::SocketAddr;

use ari_supervise::policy::network::{DeniedHost, Host, HostRule, Rules, Target};

fn rules(texts: &[&str]) -> Rules {
    Rules(texts.iter().map(|text| text.parse().unwrap()).collect())
}

fn allows(rule: &str, target: &str) -> bool {
    rules(&[rule]).allows(&Target::parse(target, 443).unwrap())
}

fn at(address: &str) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), 443)
}

#[test]
fn a_rule_allows_its_hosts_and_ports_only() {
    for (rule, allowed, refused) in [
        ("example.com", "EXAMPLE.com.:80", "www.example.com"),
        (" Example.COM. ", "example.com", "example.com:22"),
        ("*.example.com", "a.b.example.com", "example.com"),
        ("*.example.com", "a.example.com", "badexample.com"),
        ("example.com:22, 8443", "example.com:8443", "example.com:443"),
        ("example.com:*", "example.com:5432", "example.com.evil.test"),
        ("192.0.2.7", "[::ffff:192.0.2.7]", "192.0.2.8"),
        ("10.1.0.0/16:5432", "10.1.9.9:5432", "10.2.0.1:5432"),
        ("[fd12::/16]:22", "[fd12::1]:22", "[fd13::1]:22"),
        ("2001:db8::1", "[2001:DB8:0::1]:80", "[2001:db8::2]"),
        ("localhost:3000", "[::1]:3000", "127.0.0.2:3000"),
    ] {
        assert!(allows(rule, allowed), "{rule} should allow {allowed}");
        assert!(!allows(rule, refused), "{rule} should refuse {refused}");
    }
    assert!(!rules(&[]).allows(&Target::parse("example.com", 443).unwrap()));
}

#[test]
fn a_bad_rule_says_what_is_wrong() {
    for (rule, problem) in [
        ("", "1 to 63"),
        ("**", "*.example.com"),
        ("a.*.com", "*.example.com"),
        ("https://example.com", "without a scheme"),
        ("example.com/path", "no path"),
        ("example.com:0", "1 to 65535"),
        ("example.com:70000", "1 to 65535"),
        ("10.0.0.0/33", "10.1.0.0/16"),
        ("bücher.example", "xn--"),
        ("a\0.example.com", "only letters"),
    ] {
        let error = rule.parse::<HostRule>().unwrap_err().to_string();
        assert!(error.contains(problem) && !error.contains('\0'), "{rule:?}: {error}");
    }
}

#[test]
fn other_spellings_of_an_address_are_not_names() {
    for text in ["2130706433", "0x7f000001", "0x7f.1", "0177.0.0.1", "127.1", "fe80::1%eth0"] {
        assert!(text.parse::<Host>().is_err(), "{text}");
    }
}

#[test]
fn an_address_that_is_not_public_needs_a_rule_that_names_it() {
    let wide = rules(&["example.com", "0.0.0.0/0", "::/0"]);
    let not_public = "0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 127.9.9.9 169.254.1.1 172.31.0.1 \
        192.168.0.1 224.0.0.1 255.255.255.255 169.254.169.254 168.63.129.16 :: ::1 ::10.0.0.1 \
        ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 ::ffff:169.254.169.254 64:ff9b::10.0.0.1 64:ff9b:1::1 \
        2002:a00:1:: 2001::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    for address in not_public.split_whitespace() {
        assert!(!wide.allows_resolved(at(address)), "{address}");
        assert!(rules(&[address]).allows_resolved(at(address)), "{address}");
    }
    for address in ["198.51.100.1", "172.32.0.1", "2001:db8::1", "64:ff9b::198.51.100.1"] {
        assert!(rules(&[]).allows_resolved(at(address)), "{address}");
    }
}

#[test]
fn no_range_names_a_metadata_service() {
    let link_local = rules(&["169.254.0.0/16"]);
    assert!(link_local.allows_resolved(at("169.254.1.1")));
    assert!(!link_local.allows_resolved(at("169.254.169.254")));
}

#[test]
fn a_star_names_no_private_or_metadata_address_and_a_denial_covers_every_port() {
    let (star, target) = (rules(&["*"]), |text| Target::parse(text, 443).unwrap());
    for public in ["example.com", "a.b.example:80", "192.0.2.7", "[2001:db8::1]"] {
        assert!(star.allows(&target(public)), "{public}");
    }
    for closed in
        ["10.0.0.1", "169.254.169.254", "168.63.129.16", "[::ffff:127.0.0.1]", "[fd00:ec2::254]"]
    {
        let Host::Address(address) = target(closed).host else { panic!("{closed}") };
        assert!(!star.allows(&target(closed)) && !star.allows_resolved((address, 443).into()));
    }
    assert!(
        ["localhost", "a.localhost", "example.com:22"].iter().all(|it| !star.allows(&target(it)))
    );

    let denies = |rule: &str, text| rule.parse::<DeniedHost>().unwrap().denies(&target(text));
    assert!(denies("Example.com.", "example.com:22") && denies("0.0.0.0/0", "10.0.0.1:5"));
    assert!(denies("example.com:80", "example.com:80") && !denies("example.com:80", "example.com"));
}
