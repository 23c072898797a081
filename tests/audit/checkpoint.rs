//! A checkpoint exposes what someone who holds the key can do.

use std::fs;

use crate::support::{read, write};
use crate::*;

const AGAINST: &[&str] = &["--checkpoint", "saved"];

fn save(fx: &Fixture) {
    write(fx.workspace.join("saved"), fx.ari(&["audit", "checkpoint"]).ok().stdout);
}

#[test]
fn a_chain_that_grew_still_meets_its_checkpoint() {
    let fx = with_events(3);
    save(&fx);
    assert_valid(verify(&fx, AGAINST), 3);
    append(&fx, 3..5);
    let saved = fx.workspace.join("saved");
    write(&saved, format!("\u{feff}{}\r\n", read(&saved)));
    assert_valid(verify(&fx, AGAINST), 5);
}

#[test]
fn a_state_folder_put_back_to_an_earlier_day_is_exposed() {
    let fx = with_events(2);
    fx.plain("cp -a ~/.ari earlier").ok();
    append(&fx, 2..4);
    save(&fx);
    fx.plain("rm -r ~/.ari; mv earlier ~/.ari").ok();
    assert_valid(verify(&fx, &[]), 2);
    assert_broken(verify(&fx, AGAINST), 2, "4 events that the checkpoint saw");
    append(&fx, 2..6);
    assert_broken(verify(&fx, AGAINST), 3, "differs from what the checkpoint saw");
}

#[test]
fn a_deleted_state_folder_is_exposed() {
    let fx = with_events(2);
    save(&fx);
    fs::remove_dir_all(fx.state()).unwrap();
    assert_broken(verify(&fx, AGAINST), 0, "removed");
}

#[test]
fn a_cut_off_export_is_exposed() {
    let fx = with_events(3);
    save(&fx);
    write(fx.workspace.join("export"), stored_lines(&fx)[..2].concat());
    assert_valid(verify(&fx, &["export"]), 2);
    assert_broken(verify(&fx, &[&["export"], AGAINST].concat()), 2, "removed");
}

#[test]
fn a_changed_checkpoint_is_refused() {
    let fx = with_events(3);
    save(&fx);
    let saved = read(fx.workspace.join("saved"));
    for (text, reason) in [
        (saved.replace(r#""events":3"#, r#""events":2"#), "signature"),
        (saved.replace(r#""format":1"#, r#""format":2"#), "later release"),
        (saved.repeat(2), "not one checkpoint"),
    ] {
        write(fx.workspace.join("saved"), text);
        let verified = verify(&fx, AGAINST);
        assert!(verified.code == 2 && verified.stderr.contains(reason), "{verified:#?}");
    }
}

#[test]
fn a_broken_or_empty_chain_gets_no_checkpoint() {
    let fx = Fixture::new();
    assert_eq!(fx.ari(&["audit", "checkpoint"]).code, 2);
    append(&fx, 0..3);
    write(segment(&fx), read(segment(&fx)).replacen("tester", "nobody", 1));
    let printed = fx.ari(&["audit", "checkpoint"]);
    assert_eq!((printed.code, &*printed.stdout), (1, ""));
}

#[test]
fn a_pinned_key_exposes_a_replaced_chain_that_brings_its_own_checkpoint() {
    let fx = with_events(2);
    let key = fx.ari(&["audit", "key"]).ok().stdout;
    write(fx.workspace.join("key"), format!("\u{feff}{}\r\n", key.to_uppercase()));
    assert_eq!(assert_valid(verify(&fx, &["--key", "key"]), 2)["publicKey"], key.trim());
    fs::remove_dir_all(fx.state()).unwrap();
    append(&fx, 0..2);
    save(&fx);
    let shown = fx.ari(&["audit", "verify", "--checkpoint", "saved"]).ok().stdout;
    assert!(shown.contains(fx.ari(&["audit", "key"]).ok().stdout.trim()), "{shown}");
    assert_broken(verify(&fx, &[&["--key", key.trim()], AGAINST].concat()), 0, "pinned");
    assert_eq!(verify(&fx, &["--key", "abc"]).code, 2);
}

#[test]
fn a_signed_export_needs_only_the_key() {
    let fx = with_events(3);
    write(fx.workspace.join("key"), fx.ari(&["audit", "key"]).ok().stdout);
    let check = |lines: &[String]| {
        write(fx.workspace.join("export"), lines.concat());
        verify(&fx, &["export", "--key", "key"])
    };
    let signed = fx.ari(&["audit", "export", "--sign"]).ok().stdout;
    assert_eq!(fx.ari(&["audit", "export", "--sign"]).ok().stdout, signed);
    let lines = stored_lines(&fx);
    assert_eq!(signed, lines.concat());
    assert_valid(check(&lines), 4);
    assert_valid(check(&lines[2..]), 2);
    assert_broken(check(&lines[..3]), 0, "not end in a signature");
    let mut forged = lines.clone();
    forged[1] = forged[1].replace("tester", "nobody");
    rehash(&mut forged);
    assert_broken(check(&forged), 0, "not end in a signature");
    let mut padded = lines.clone();
    padded[3] = padded[3].replace(r#""details":{"#, r#""details":{"approvedBy":"boss","#);
    rehash(&mut padded);
    assert_broken(check(&padded), 0, "not end in a signature");
    let other = with_events(3).ari(&["audit", "export", "--sign"]).ok().stdout;
    assert_broken(check(&[other]), 0, "pinned");
}
