//! Property tests of our own parsers, on inputs put together from the pieces of real ones.

#[path = "../../fuzz/properties.rs"]
mod properties;

use ari_supervise::egress::proxy::inspect::{Inspector, MAX_HEAD, Step};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// `pieces` is separated by `|`. The first byte of an input is a packet size, where one is wanted.
fn check(property: fn(&[u8]), sized: bool, pieces: &'static str, most: usize) {
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    let input = (0..12u8, prop::collection::vec(piece, 0..most));
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases: 2000, rng_seed, failure_persistence, ..Config::default() };
    let run = |(size, pieces): (u8, Vec<&str>)| {
        property(
            &sized.then_some(size).into_iter().chain(pieces.concat().bytes()).collect::<Vec<_>>(),
        );
        Ok(())
    };
    TestRunner::new(config).run(&input, run).unwrap();
}

#[test]
fn names_have_one_spelling() {
    let pieces = "a|B|.|*.|:|::|[|]|/8|/128|80|,443|*|0x|10.0.0.1|::ffff:|localhost|\0|é|http://";
    check(properties::names, false, pieces, 6);
}

#[test]
fn packet_boundaries_change_no_decision() {
    let pieces = "GET / HTTP/1.1\r\n|POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n|\
        Host: a\r\n|Content-Length: 3\r\n|Upgrade: x\r\n|\r\n|\r\n|\n|3\r\nabc\r\n|0\r\n|abc|\
        SSH-2.0|\x16\x03\x01| ";
    check(properties::client_bytes, true, pieces, 10);
}

#[test]
fn chunk_boundaries_change_no_count_and_leak_no_key() {
    let pieces = "\x0c|data: |data: {\"usage\":{\"input_tokens\":7}}\n|{\"stream\":true}|\n|\r\n|sk-|ab|s|\
        /v1/|/v1/models/|..|responses|%2f|[|]|{\"usageMetadata\":{\"totalTokenCount\":9}}";
    check(properties::model_traffic, true, pieces, 8);
}

#[test]
fn a_push_reads_the_same_in_any_packets_and_no_url_steers_ssh() {
    let pieces = "0000|0000|0001|0005a|PACK|0009a b c|\
        00631111111111111111111111111111111111111111 2222222222222222222222222222222222222222 refs/heads/a\n|\
        00701111111111111111111111111111111111111111 0000000000000000000000000000000000000000 refs/heads/a\0push-options\n";
    check(properties::git_traffic, false, pieces, 6);
    let pieces = "ssh://|https://|git@|host|:|:22|/|-o|'|%27|~|a.git|@|\x0c|-p| |tree |\n";
    check(properties::git_traffic, false, pieces, 7);
}

#[test]
fn no_path_or_mutation_gets_past_its_rule() {
    let pieces =
        "/a/|/a/x/b/|x|/b|/|..|%2e|%2f|%252e|;|\\|GET |*|/**|//h/:_authToken=|https://u:p@h";
    check(properties::api_requests, false, pieces, 5);
    let pieces = "mutation{f(input:$i){|mutation|a|{|}|}|}}|g(input:$j)|#|\"| ";
    check(properties::api_requests, false, pieces, 6);
}

#[test]
fn a_body_that_could_be_framed_in_two_ways_is_refused() {
    let step = |headers: &str| {
        Inspector::for_tunnel().next(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
    };
    assert!(matches!(step("Content-Length: 1"), Step::Request(_)));
    for headers in [
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: +1",
        "Transfer-Encoding: gzip",
        "Host: a\r\nHost: b",
        "Host : a",
        &format!("Cookie: {}", "a".repeat(MAX_HEAD)),
    ] {
        assert!(matches!(step(headers), Step::Malformed(_)), "{headers:.60}");
    }
    let chunked = |version: &str| {
        let head = format!("POST / HTTP/{version}\r\nTransfer-Encoding: chunked\r\n\r\n");
        Inspector::for_requests().next(head.as_bytes())
    };
    assert!(matches!(chunked("1.1"), Step::Request(_)));
    assert!(matches!(chunked("1.0"), Step::Malformed(_)));
}

#[test]
fn an_odd_start_does_not_pass_for_another_protocol() {
    let step = |text: &str| Inspector::for_tunnel().next(text.as_bytes());
    for method in ["X1", "M_SEARCH", &"LONG".repeat(20)] {
        let request = step(&format!("{method} / HTTP/1.1\r\nHost: a\r\n\r\n"));
        assert!(matches!(request, Step::Request(_)), "{method}");
    }
    for start in ["GET / HTTP/01.1\r\n", "\x15\x03\x01\x00\x02\x01\x5a"] {
        assert!(matches!(step(start), Step::Malformed(_)), "{start:?}");
    }
    for start in ["SSH-2.0-x\r\n", "*1\r\n", "PRI * HTTP/2.0\r\n", "\0\0\0\x08", "\x15\x03\0\0"] {
        assert_eq!(step(start), Step::Opaque, "{start:?}");
    }
}
