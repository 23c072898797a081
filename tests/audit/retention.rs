//! `audit rotate` and `audit prune`.

use std::fs;

use crate::support::{read, write};
use crate::*;

fn audit(fx: &Fixture, line: &str) -> Finished {
    fx.ari(&["audit"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

#[test]
fn a_rotated_chain_is_linked_to_its_archive_and_an_export_goes_on() {
    let fx = with_events(2);
    write(fx.workspace.join("key"), audit(&fx, "key").ok().stdout);
    audit(&fx, "export -o out").ok();
    append(&fx, 2..4);
    let rotated = audit(&fx, "rotate --json").ok().json();
    fx.confined("true").ok();
    let archive = rotated["archive"].as_str().unwrap();
    for command in ["list", "export"] {
        assert!(audit(&fx, command).ok().stderr.contains(archive), "{command}");
        assert_eq!(audit(&fx, &format!("{command} {archive}")).ok().stderr, "");
    }
    let old = assert_valid(verify(&fx, &[archive, "--key", "key", "--whole"]), 5);
    let new = assert_valid(verify(&fx, &["--key", "key"]), 3);
    assert_eq!((&new["previousHash"], &rotated["hash"]), (&old["hash"], &old["hash"]));

    audit(&fx, "export -o out --sign").ok();
    assert_valid(verify(&fx, &["out", "--whole", "--key", "key"]), 9);
    audit(&fx, "rotate").ok();
    audit(&fx, "export -o out").ok();
    assert_valid(verify(&fx, &["out", "--whole"]), 11);

    write(fx.workspace.join("audit.jsonl"), audit(&fx, "export --sign").ok().stdout);
    assert_valid(verify(&fx, &["audit.jsonl", "--key", "key"]), 2);
    assert_eq!(verify(&fx, &["audit.jsonl", "--whole"]).code, 1);
}

#[test]
fn only_what_every_export_has_is_pruned() {
    let fx = with_events(2);
    audit(&fx, "export -o slow").ok();
    audit(&fx, "rotate").ok();
    audit(&fx, "export -o out").ok();
    let pruned =
        |line: &str| audit(&fx, &format!("prune --json {line}")).ok().json()["segments"].take();
    let archived = fx.state().join("audit-archive/0000000000000000.jsonl");
    assert_eq!([pruned("out slow"), pruned("out --until 1d"), pruned("out -n")], [0, 0, 1]);
    assert!(archived.exists());
    fx.plain("mv out shipped").ok();
    assert!(audit(&fx, "prune out").stderr.contains("is gone"));
    write(fx.workspace.join("out"), "");
    assert!(audit(&fx, "prune out").stderr.contains("cut short"));
    assert_eq!(pruned("out.cursor"), 1);
    fx.plain("mv shipped out").ok();
    assert!(!archived.exists());
    assert_valid(verify(&fx, &[]), 2);
    audit(&fx, "export -o out").ok();
    assert_valid(verify(&fx, &["out", "--whole"]), 5);
    let missed = audit(&fx, "export -o slow");
    assert!(missed.code == 2 && missed.stderr.contains("events 2 to 2 were pruned"), "{missed:#?}");

    let other = with_events(9);
    audit(&other, "export -o out").ok();
    let theirs = other.workspace.join("out");
    assert_eq!(audit(&fx, &format!("prune {}", theirs.display())).code, 1);
}

#[test]
fn a_segment_that_no_event_accounts_for_cannot_go() {
    let fx = with_events(1);
    audit(&fx, "rotate").ok();
    let filler = event(json!({"text": "x".repeat(3 << 20)}));
    (0..7).for_each(|_| chain(&fx).append(std::slice::from_ref(&filler)).unwrap());
    audit(&fx, "export -o out").ok();
    let first = fx.state().join("audit/0000000000000002.jsonl");
    let text = read(&first);
    fs::remove_file(&first).unwrap();
    assert_broken(verify(&fx, &[]), 0, "a segment was removed");
    assert_eq!(audit(&fx, "rotate").code, 1);
    write(&first, &text);
    assert_eq!(audit(&fx, "prune out --json").ok().json()["events"], 9);
    assert_valid(verify(&fx, &[]), 2);
    // As a kill between the event and the removal leaves it.
    write(&first, text);
    assert_valid(verify(&fx, &[]), 9);
}

#[test]
fn a_rotation_does_not_get_a_rolled_back_chain_past_its_checkpoint() {
    let fx = with_events(2);
    let state = fx.state().display().to_string();
    write(fx.workspace.join("early"), audit(&fx, "checkpoint").ok().stdout);
    fx.plain(&format!("cp -a {state} ~/saved")).ok();
    append(&fx, 2..3);
    write(fx.workspace.join("late"), audit(&fx, "checkpoint").ok().stdout);
    fx.plain(&format!("rm -r {state}; mv ~/saved {state}")).ok();
    append(&fx, 7..10);
    audit(&fx, "rotate").ok();
    audit(&fx, "verify --checkpoint early").ok();
    let found = audit(&fx, "verify --checkpoint late");
    assert!(found.code == 1 && found.stdout.contains("differs from what"), "{found:#?}");

    fs::remove_dir_all(fx.state().join("audit-archive")).unwrap();
    let gone = audit(&fx, "verify --checkpoint late");
    assert!(gone.code == 1 && gone.stdout.contains("a later checkpoint"), "{gone:#?}");
}
