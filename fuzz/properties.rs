//! What must hold of our parsers for any input. The fuzz targets and the property tests share it.

use ari_supervise::egress::model::body::Body;
use ari_supervise::egress::model::endpoint::Call;
use ari_supervise::egress::model::meter::Meter;
use ari_supervise::egress::model::scrub::Scrubber;
use ari_supervise::egress::proxy::inspect::{Inspector, Step};
use ari_supervise::policy::models::Origin;
use ari_supervise::policy::network::{Host, HostRule, Target};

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
