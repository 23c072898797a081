//! Every change to the files fails `verify`, at the right event.

use std::fs;

use ari_supervise::audit::Log;

use crate::support::write;
use crate::*;

#[track_caller]
fn assert_caught(change: impl FnOnce(&mut Vec<String>), index: u64, reason: &str) {
    let fx = with_events(6);
    assert_valid(verify(&fx, &[]), 6);
    let mut lines = stored_lines(&fx);
    change(&mut lines);
    write(segment(&fx), lines.concat());
    assert_broken(verify(&fx, &[]), index, reason);
}

#[test]
fn an_unused_state_folder_is_an_empty_chain_and_does_not_pass() {
    let fx = Fixture::new();
    assert!(listed(&fx, &[]).is_empty());
    assert_eq!(verify(&fx, &[]).code, 2);
}

#[test]
fn an_edited_event_is_named() {
    for at in [0, 3, 5] {
        assert_caught(
            |lines| lines[at] = lines[at].replace("tester", "nobody"),
            at as u64,
            "edited",
        );
    }
    assert_caught(|lines| lines[2] = "not JSON\n".into(), 2, "line 3): the text is not an audit");
}

#[test]
fn the_same_event_in_other_json_does_not_pass() {
    for (from, to) in [
        (r#""actor":"#, r#""actor":"nobody","actor":"#),
        (r#""actor":"#, r#""approved":true,"actor":"#),
        (r#"{"n":"#, r#"{"n":99,"n":"#),
        (r#"{"n":2"#, r#"{"n":2.0"#),
        (r#"{"n":2"#, r#"{"n": 2"#),
        ("tester", r"\u0074ester"),
        (r#""action":"test","actor":"tester""#, r#""actor":"tester","action":"test""#),
        ("\"}\n", "\",\"note\":1}\n"),
        ("\n", "\r\n"),
    ] {
        assert_caught(|lines| lines[2] = lines[2].replace(from, to), 2, "rewritten");
    }
}

#[test]
fn removed_moved_and_repeated_events_are_named() {
    assert_caught(|lines| drop(lines.remove(0)), 0, "removed");
    assert_caught(|lines| drop(lines.remove(3)), 3, "removed");
    assert_caught(|lines| lines.swap(1, 2), 1, "moved");
    assert_caught(|lines| lines.insert(4, lines[3].clone()), 4, "added");
    assert_caught(|lines| lines.insert(4, "\n".into()), 4, "not an audit event");
}

#[test]
fn a_cut_off_end_is_named() {
    assert_caught(|lines| lines.truncate(5), 5, "cut off");
    assert_caught(|lines| lines.truncate(2), 2, "cut off");
    assert_caught(Vec::clear, 0, "cut off");
    assert_caught(|lines| lines[5].truncate(40), 5, "cut off");
    assert_caught(|lines| lines[5] = lines[5].trim_end().into(), 5, "cut off");
}

#[test]
fn a_chain_with_recomputed_hashes_fails_against_the_head() {
    for actor in ["x", "nobody", "somebody else"] {
        let rewrite = |lines: &mut Vec<String>| {
            lines[1] = lines[1].replace("tester", actor);
            rehash(lines);
        };
        assert_caught(rewrite, 5, "differs from the signed head");
    }
    let extend = |lines: &mut Vec<String>| {
        lines.push(lines[5].clone());
        rehash(lines);
    };
    assert_caught(extend, 6, "past the signed head");
}

#[test]
fn nothing_can_be_deleted_and_no_write_hides_that() {
    for name in ["audit-head", "audit-head/head", "audit-head/key", "audit"] {
        let fx = with_events(3);
        fs::rename(fx.state().join(name), fx.outside.join("gone")).unwrap();
        assert_broken(verify(&fx, &[]), 0, "is missing");
        let refusal = chain(&fx).append(&[event(json!({}))]).unwrap_err().to_string();
        assert!(refusal.contains("is missing") && refusal.contains("backup"), "{refusal}");
        assert_broken(verify(&fx, &[]), 0, "is missing");
        fs::rename(fx.outside.join("gone"), fx.state().join(name)).unwrap();
        assert_valid(verify(&fx, &[]), 3);
    }
}

#[test]
fn every_byte_of_every_file_counts() {
    let fx = with_events(3);
    let valid = || Log::open_path(&fx.state()).unwrap().verify(None).unwrap().valid;
    for path in
        [segment(&fx), fx.state().join("audit-head/head"), fx.state().join("audit-head/key")]
    {
        let original = fs::read(&path).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        let put = |byte, at| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], at).unwrap();
        for (at, &byte) in (0..).zip(&original) {
            put(byte ^ 0x20, at);
            assert!(!valid(), "byte {at} of {}", path.display());
            put(byte, at);
        }
        assert!(valid());
    }
}

#[test]
fn a_long_chain_names_the_first_bad_event_wherever_it_is() {
    let fx = with_events(1200);
    let lines = stored_lines(&fx);
    // Two threads share the work, and meet in the middle.
    for at in [1, 598, 599, 600, 601, 1100] {
        let mut changed = lines.clone();
        changed[1150] = changed[1150].replace("tester", "nobody");
        changed.remove(at);
        write(segment(&fx), changed.concat());
        assert_broken(verify(&fx, &[]), at as u64, "removed");
    }
}
