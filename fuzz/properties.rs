//! What must hold of our parsers for any input. The fuzz targets and the property tests share it.

use ari_supervise::egress::credentials::graphql::Operation;
use ari_supervise::egress::credentials::registries;
use ari_supervise::egress::git::push::{Head, Push, Unreadable};
use ari_supervise::egress::git::remote::{Address, without_login};
use ari_supervise::egress::git::{sign, ssh};
use ari_supervise::egress::model::body::Body;
use ari_supervise::egress::model::endpoint::Call;
use ari_supervise::egress::model::meter::Meter;
use ari_supervise::egress::model::scrub::Scrubber;
use ari_supervise::egress::proxy::inspect::{Inspector, Step};
use ari_supervise::policy::credentials::SecretFlag;
use ari_supervise::policy::models::Origin;
use ari_supervise::policy::network::{Host, HostRule, Target};
use ari_supervise::policy::requests::{RequestRule, decoded};

/// Whatever parses has one spelling, and the flag that a refusal offers does allow it.
pub fn names(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(rule) = text.parse::<HostRule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    if let Ok(origin) = text.parse::<Origin>() {
        assert_eq!(origin.to_string().parse::<Origin>().unwrap().target, origin.target);
    }
    let Ok(target) = Target::parse(&text, 443) else { return };
    assert_eq!(Target::parse(&target.to_string(), 1).as_ref(), Ok(&target));
    if let Host::Name(name) = &target.host {
        assert!(name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
    }
    let flag = target.flag();
    let prefix = if flag[0] == "--allow-port" { "localhost:" } else { "" };
    assert!(format!("{prefix}{}", flag[1]).parse::<HostRule>().unwrap().allows(&target));
}

/// The first byte says how the rest is cut into packets, which must change no decision.
pub fn client_bytes(data: &[u8]) {
    let Some((&size, bytes)) = data.split_first() else { return };
    for start in [Inspector::for_tunnel, Inspector::for_requests] {
        let cut = decisions(start(), bytes, usize::from(size) + 1);
        assert_eq!(cut, decisions(start(), bytes, bytes.len()));
    }
}

fn decisions(mut inspector: Inspector, bytes: &[u8], packet: usize) -> Vec<Step> {
    let (mut steps, mut done, mut arrived) = (Vec::new(), 0, 0);
    while done <= bytes.len() {
        arrived = arrived.max(done);
        let step = inspector.next(&bytes[done..arrived]);
        done = match &step {
            Step::Hold | Step::Undecided if arrived == bytes.len() => break,
            Step::Hold | Step::Undecided => {
                arrived = bytes.len().min(arrived + packet);
                continue;
            }
            Step::Request(request) => {
                assert_eq!(&bytes[done..][request.target_at.clone()], request.target.as_bytes());
                done + request.length
            }
            Step::Pass(length) => done.saturating_add(*length as usize),
            Step::Hello(_) | Step::Opaque | Step::Malformed(_) => usize::MAX,
        };
        steps.push(step);
    }
    steps
}

pub const KEY: &str = "sk-sk-ab";

/// A path that passes is plain. A reply counts the same and loses the key, however it is cut.
pub fn model_traffic(data: &[u8]) {
    let Some((&size, bytes)) = data.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    for method in ["GET", "POST", "DELETE"] {
        if Call::of(&method.parse().unwrap(), &text).is_some() {
            let path = text.replace("%2F", "/").replace("%2f", "/");
            assert!(
                !["/.", "//", "%2e", "%25", "\\", "?", "#"].iter().any(|odd| path.contains(odd))
            );
        }
    }
    if let Ok(body) = Body::parse(bytes) {
        let sent = body.metered(true).unwrap();
        assert_eq!(Body::parse(&sent).unwrap().metered(true).unwrap(), sent);
    }
    let (mut whole, mut cut) = (Meter::default(), Meter::default());
    let (mut scrubber, mut scrubbed) = (Scrubber::new(KEY, "<>"), Vec::new());
    whole.feed(bytes);
    for chunk in bytes.chunks(usize::from(size) + 1) {
        cut.feed(chunk);
        scrubbed.extend(scrubber.feed(chunk.to_vec().into()));
    }
    scrubbed.extend(scrubber.finish());
    assert_eq!(whole.finish(10, true, true), cut.finish(10, true, true));
    assert_eq!(String::from_utf8_lossy(&scrubbed), text.replace(KEY, "<>"));
}

/// A push is judged the same whenever its last byte comes, and no URL can steer ssh or a shell.
pub fn git_traffic(data: &[u8]) {
    let whole = Push::parse(data);
    for end in (0..data.len()).step_by(data.len() / 16 + 1) {
        let early = Push::parse(&data[..end]);
        assert!(early == Err(Unreadable::Incomplete) || early == whole);
    }
    if let Ok(push) = whole {
        assert!(push.updates.iter().all(|it| !it.name.contains([' ', '\n', '\0'])));
        assert!(push.refusal("no").ends_with(b"0000"));
    }
    let _ = Head::parse(data);
    if sign::kind_of(data).is_some() {
        assert!(data.starts_with(b"tree ") || data.starts_with(b"object "));
    }
    let text = String::from_utf8_lossy(data);
    let _ = ssh::Wish::parse(&Vec::from_iter(text.split('\x0c').map(String::from)));
    match Address::parse(&text) {
        Some(Address::Ssh(it)) => {
            assert!(it.destination.split('@').all(|part| !part.starts_with('-')));
            assert!(!it.path.starts_with('-') && !it.destination.contains([' ', '/', '%']));
            assert!(!(it.destination + &it.path).contains(['\'', '\\', '$', '`', '\n', ';']));
        }
        Some(Address::Web(origin)) => assert_eq!(without_login(&origin.to_string()).1, None),
        None => {}
    }
}

/// No path leaves the folder that a rule names, and a mutation that is read has one field.
pub fn api_requests(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(rule) = text.parse::<RequestRule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    if "GET /a/*/b/**".parse::<RequestRule>().unwrap().allows("GET", &text) {
        let path = decoded(&text);
        let segments = Vec::from_iter(path.split(['/', '\\']));
        assert!(matches!(segments[..], ["", "a", _, "b", ..]) && !segments.contains(&".."));
    }
    match Operation::of(&text) {
        Operation::Query => assert!(!text.contains("mutation")),
        Operation::Mutation { field, .. } => {
            let (mut depth, mut outer) = (0, String::new());
            for mark in text.chars() {
                depth += i32::from(mark == '{') - i32::from(mark == '}');
                outer.extend((depth == 1 && !"{}, \t\r\n".contains(mark)).then_some(mark));
            }
            let arguments = outer.strip_prefix(field).unwrap();
            assert!(arguments.starts_with("(input:$") && arguments.ends_with(')'));
        }
        Operation::Unknown => {}
    }
    let _ = (text.parse::<SecretFlag>(), registries::ini_value(&text, "index-url"));
    let logins = registries::of_npm(&text, |_| None).into_iter().chain(registries::of_url(&text));
    logins.for_each(|login| assert!(!login.origin.authority.contains('@')));
}
