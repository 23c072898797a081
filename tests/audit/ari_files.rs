//! Files without a head. samples/make.mjs wrote the samples, with JavaScript's hashes.

use crate::support::write;
use crate::*;

const ARRAY: &str = include_str!("samples/array.json");
const FIRST_HALF: &str = include_str!("samples/first-half.json");
pub const LINES: &str = include_str!("samples/lines.jsonl");

fn lines_from(first: usize) -> String {
    LINES.split_inclusive('\n').skip(first).collect()
}

fn verify_text(text: &str) -> Finished {
    let fx = Fixture::new();
    write(fx.workspace.join("copy"), text);
    verify(&fx, &["copy"])
}

#[test]
fn arrays_and_lines_verify_however_they_were_saved() {
    for text in [ARRAY, LINES] {
        let verdict = assert_valid(verify_text(text), 8);
        assert_eq!(verdict["signed"], false);
        assert!(LINES.ends_with(&format!("{}}}\n", verdict["hash"])));
        assert_valid(verify_text(text.trim_end()), 8);
        assert_valid(verify_text(&format!("\u{feff}\n{}\n\n", text.replace('\n', "\r\n"))), 8);
    }
}

#[test]
fn the_array_and_the_lines_beside_it_are_one_chain() {
    for first_line in [0, 2, 4] {
        let fx = Fixture::new();
        write(fx.workspace.join("audit.json"), FIRST_HALF);
        write(fx.workspace.join("audit.jsonl"), lines_from(first_line));
        for name in [".", "audit.json", "./audit.jsonl"] {
            assert_valid(verify(&fx, &[name]), 8);
        }
        assert_eq!(fx.ari(&["audit", "export", "."]).ok().stdout, LINES);
        assert!(fx.ari(&["audit", "list", ".", "-n", "1"]).ok().stdout.contains("7  2026-01-02"));
    }
}

#[test]
fn an_edit_does_not_hide_behind_an_id_that_the_array_holds() {
    let fx = Fixture::new();
    write(fx.workspace.join("audit.json"), FIRST_HALF);
    write(fx.workspace.join("audit.jsonl"), lines_from(2).replace("sample_3", "sample_9"));
    assert_broken(verify(&fx, &["."]), 4, "edited");
}

#[test]
fn damage_is_named() {
    for text in [ARRAY, LINES] {
        assert_broken(verify_text(&text.replace("-42", "-43")), 2, "edited");
        assert_broken(verify_text(&text.replace("two spaces", "twospaces")), 3, "edited");
        assert_broken(verify_text(&text.replace("ten", r"\u0074en")), 0, "rewritten");
        assert_broken(verify_text(&text.replace("-42", "-4 2")), 2, "not an audit event");
        assert_broken(
            verify_text(&text[..text.find("sample_5").unwrap()]),
            5,
            "not an audit event",
        );
    }
    let fx = Fixture::new();
    write(fx.workspace.join("audit.jsonl"), lines_from(1));
    assert_broken(verify(&fx, &["audit.jsonl"]), 0, "removed");
    assert_broken(verify_text(&format!("{ARRAY}[]")), 8, "not a JSON array");
}

#[test]
fn a_matching_hash_does_not_make_any_text_an_event() {
    for extra in [r#","extra":1"#, r#","actor":"twice""#, "garbage"] {
        for before in [r#","action""#, r#","details""#, r#","previousHash""#] {
            let mut lines: Vec<String> = LINES.split_inclusive('\n').map(String::from).collect();
            lines[1] = lines[1].replace(before, &format!("{extra}{before}"));
            rehash(&mut lines);
            assert_broken(verify_text(&lines.concat()), 1, "not an audit event");
        }
    }
}

#[test]
fn huge_and_deep_input_is_refused() {
    assert_broken(verify_text(&"x".repeat(6 << 20)), 0, "4 MiB");
    assert_broken(verify_text(&"{\"a\":".repeat(10_000)), 0, "not an audit event");
}

#[test]
fn what_is_no_chain_is_bad_input() {
    let fx = Fixture::new();
    for name in ["missing", ".", "/dev/null"] {
        let verified = verify(&fx, &[name]);
        assert!(verified.code == 2 && verified.stderr.contains(name), "{verified:#?}");
    }
}

#[test]
fn our_writer_spells_details_as_javascript_does() {
    let fx = Fixture::new();
    let details = |line: &str| {
        line[line.find(r#""details""#).unwrap()..line.find(r#","previousHash""#).unwrap()]
            .to_owned()
    };
    let values = [
        json!({ "zebra": 1, "apple": [true, false, null, [], {}], "10": "ten", "9": "nine", "09": "padded" }),
        json!({ "inner": { "b": 1, "4294967295": "not an index", "4294967294": "an index", "-1": "", "+1": "" } }),
        json!({ "numbers": [0, -0.0, 5.0, -42, 0.1, 0.1 + 0.2, 1e-6, 1.5e-7, 1e20, 1e21, -1.25e300, 1u64 << 53] }),
        json!({ "text": "a \"quote\", a \\ and a / in [brackets] {braces},  two spaces\\" }),
        json!({ "text": "\x08\t\n\x0c\r\0\x1b[2J\x7f\u{85}\u{2028} café 🦀" }),
        Value::Null,
    ];
    chain(&fx).append(&values.map(event)).unwrap();
    let mut ours = stored_lines(&fx);
    for (ours, theirs) in ours.iter().zip(LINES.lines()) {
        assert_eq!(details(ours), details(theirs));
    }
    rehash(&mut ours);
    assert_eq!(ours, stored_lines(&fx));
}

#[test]
fn ari_files_in_the_state_folder_are_left_alone() {
    let fx = Fixture::new();
    let theirs = write(fx.state().join("audit.jsonl"), LINES);
    append(&fx, 0..2);
    assert_valid(verify(&fx, &[]), 2);
    assert_valid(verify(&fx, &[theirs.to_str().unwrap()]), 8);
    assert_valid(verify(&fx, &[fx.state().to_str().unwrap()]), 2);
    assert_eq!(support::read(theirs), LINES);
}

#[test]
fn events_as_aris_security_page_documents_them_are_read() {
    let line = |agent| {
        format!(
            r#"{{"timestamp":"2026-02-16T00:00:00.000Z","action":"a","agent":"{agent}","details":{{}},"previousHash":""#
        )
    };
    let mut lines = ["SYSTEM", "guardian"].map(line);
    rehash(&mut lines);
    let fx = Fixture::new();
    write(fx.workspace.join("copy"), format!("[{}]", lines.join(",")));
    assert_valid(verify(&fx, &["copy"]), 2);
    assert!(fx.ari(&["audit", "list", "copy"]).ok().stdout.contains("guardian"));
    assert_broken(verify_text(&lines.concat().replace("guardian", "other")), 1, "edited");
}

#[test]
fn nothing_is_not_intact() {
    for text in ["", "\n", "[]"] {
        let verified = verify_text(text);
        assert!(verified.code == 2 && verified.stderr.contains("no audit events"), "{verified:#?}");
        assert_eq!(verified.json()["valid"], false);
    }
    let (fx, typo) = (with_events(1), "../.arj");
    let verified = support::finish(fx.ari_command(&["audit", "verify"]).env("ARI_HOME", typo));
    assert!(verified.code == 2 && verified.stderr.contains(typo), "{verified:#?}");
    assert!(verified.stdout.is_empty() && !fx.workspace.join(typo).exists());
}
