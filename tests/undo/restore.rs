//! What comes back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use crate::support::{Fixture, read, write};
use crate::{assert_undone, changes, last_run, picture, prepared, unlock};

#[test]
fn every_kind_of_file_comes_back() {
    let fx = prepared(
        r#"mkdir -p deep/er locked empty; echo a >deep/er/a; ln deep/er/a twin; ln -s nowhere link
        mkfifo pipe; echo s >sealed.c; chmod 000 sealed.c; echo r >locked/r; chmod 555 locked
        echo odd >"$(printf 'caf\351\n')"; head -c 300000 /dev/urandom >large
        touch -d 2001-01-01 deep/er/a deep"#,
    );
    assert_undone(&fx, "chmod 755 locked; rm -rf ./*");
    unlock(&fx);
}

#[test]
fn a_sparse_file_stays_sparse() {
    let fx = prepared("truncate -s 100G disk; echo end >>disk");
    fx.confined("echo x >disk").ok();
    fx.ari(&["undo"]).ok();
    let disk = fx.workspace.join("disk").metadata().unwrap();
    assert_eq!(disk.len(), (100 << 30) + 4);
    assert!(disk.blocks() < 1000);
    assert_eq!(fx.plain("tail -c 4 disk").stdout, "end\n");
}

#[test]
fn a_write_through_one_hard_link_is_undone_for_all() {
    let fx = prepared("mkdir far; echo old >a; ln a far/b");
    assert_undone(&fx, "echo new >>a; rm a");
}

#[test]
fn a_folder_gets_its_time_back_after_a_shared_file_in_it_was_copied() {
    for script in ["echo new >>d/a", "chmod 600 d/a; touch d/b"] {
        let fx = prepared("mkdir d; echo old >d/a; touch -d @1000 d");
        fs::hard_link(fx.workspace.join("d/a"), fx.outside.join("twin")).unwrap();
        let time = || fx.workspace.join("d").metadata().unwrap().mtime();
        fx.confined(script).ok();
        assert_ne!(time(), 1000, "{script}");
        fx.ari(&["undo"]).ok();
        assert_eq!((time(), read(fx.workspace.join("d/a"))), (1000, "old\n".into()), "{script}");
    }
}

#[test]
fn an_undo_waits_for_whoever_reads_the_journal() {
    let fx = prepared("echo old >a");
    fx.confined("echo new >a").ok();
    let reader = File::open(fx.state().join("undo").join(last_run(&fx)).join("header")).unwrap();
    reader.lock().unwrap();
    let mut command = fx.ari_command(&["undo"]);
    let mut undo = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(undo.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("waiting for another command"), "{said}");
    assert_eq!(read(fx.workspace.join("a")), "new\n");
    reader.unlock().unwrap();
    assert!(undo.wait().unwrap().success());
    assert_eq!(read(fx.workspace.join("a")), "old\n");
}

#[test]
fn a_moved_folder_goes_back_with_its_very_files() {
    let fx = prepared("mkdir -p old/sub; head -c 5000000 /dev/urandom >old/sub/big; echo a >old/a");
    let inode = || fx.workspace.join("old/sub/big").metadata().unwrap().ino();
    let first = inode();
    assert_undone(&fx, "mv old new; echo b >>new/a; mkdir old; echo c >old/a");
    assert_eq!(inode(), first);
}

#[test]
fn a_large_removed_file_is_kept_by_its_inode() {
    let fx = prepared("head -c 200000 /dev/urandom >big");
    let inode = fx.workspace.join("big").metadata().unwrap().ino();
    assert_undone(&fx, "rm big");
    assert_ne!(fx.plain(&format!("find ~/.ari/undo -inum {inode}")).stdout, "");
}

#[test]
fn a_removal_that_fails_does_not_share_the_kept_file() {
    let fx = prepared("head -c 200000 /dev/urandom >big; mkdir folder");
    let script = r#"python3 -c 'import os; os.rename("folder", "big")' 2>&- || true
        python3 -c 'import os; os.unlink("big/")' 2>&- || true
        echo new >new; mv -n new big || true; stat -c %h big >count; echo more >>big"#;
    assert_undone(&fx, &format!("{script}; test $(cat count) = 1"));
}

#[test]
fn a_removed_file_cannot_be_spoiled_through_an_open_descriptor() {
    let fx = prepared("head -c 200000 /dev/urandom >big");
    assert_undone(&fx, "exec 3<big; rm big; (echo spoiled >/proc/self/fd/3) || true");
    let relink = "exec 3<big; rm big; ln -L /proc/self/fd/3 again || true; echo spoiled >again";
    assert_undone(&fx, relink);
}

#[test]
fn a_link_that_the_command_left_is_never_followed() {
    let fx = prepared("mkdir docs; echo mine >docs/page; echo mine >note");
    let page = write(fx.outside.join("page"), "outside canary\n");
    let script =
        format!("rm -r docs note; ln -s {0} docs; ln -s {0}/page note", fx.outside.display());
    let start = picture(&fx);
    fx.confined(&script).ok();
    assert_eq!(fx.plain("cat docs/page").stdout, "outside canary\n");

    assert!(!fx.ari(&["diff", "--patch"]).ok().stdout.contains("canary"));
    fx.ari(&["undo"]).ok();
    assert_eq!(picture(&fx), start);
    assert_eq!(read(page), "outside canary\n");
}

#[test]
fn named_paths_alone_are_restored() {
    let fx = prepared("mkdir -p src/sub; echo a >src/sub/a; echo b >src/b; echo c >c; echo m >m");
    fx.confined("rm -r src; echo new >c; mv m n; echo d >d").ok();
    fx.ari(&["undo", "src/sub/a", "./n"]).ok();
    assert_eq!(fx.plain("find . -type f | sort | xargs cat").stdout, "new\nd\nm\na\n");
    assert!(fx.workspace.join("m").exists());

    let unknown = fx.ari(&["undo", "typo"]);
    assert_eq!(unknown.code, 2);
    assert!(unknown.stderr.contains("typo"), "{unknown:?}");

    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("find . -type f | sort | xargs cat").stdout, "c\nm\nb\na\n");
    assert!(fx.ari(&["undo"]).ok().stdout.contains("undone already"));
}

#[test]
fn a_dry_run_changes_nothing() {
    let fx = prepared("echo a >a");
    fx.confined("rm a").ok();
    let end = picture(&fx);
    assert!(fx.ari(&["undo", "--dry-run"]).ok().stdout.contains("would restore  a\n"));
    assert_eq!(picture(&fx), end);
}

#[test]
fn undo_keeps_to_the_current_project() {
    let fx = prepared("echo a >a");
    let other = write(fx.home.join("other/b"), "b\n");
    fx.confined("rm a").ok();
    let mut second = fx.confined_command(&[], "rm b");
    crate::support::finish(second.current_dir(other.parent().unwrap())).ok();
    fx.ari(&["undo"]).ok();
    assert!(fx.workspace.join("a").exists() && !other.exists());
}

#[test]
fn other_write_grants_are_restored_too() {
    let fx = Fixture::new();
    let (file, inner) = (write(fx.outside.join("one"), "1"), write(fx.outside.join("d/two"), "2"));
    let flags =
        ["--write", file.to_str().unwrap(), "--write", inner.parent().unwrap().to_str().unwrap()];
    fx.confined_with(&flags, &format!("echo x >{}; rm {}", file.display(), inner.display())).ok();
    assert_eq!(
        changes(&fx),
        [format!("removed {}", inner.display()), format!("changed {}", file.display())]
    );
    fx.ari(&["undo"]).ok();
    assert_eq!((read(file), read(inner)), ("1".into(), "2".into()));
}

#[test]
fn a_tools_state_is_restored_only_when_named() {
    let fx = prepared("echo a >a");
    let history = write(fx.home.join(".tool/history"), "old canary\n");
    let folder = history.parent().unwrap().to_str().unwrap();
    fx.confined_with(&["--write", folder], "rm a; echo new >~/.tool/history").ok();
    assert!(!fx.ari(&["diff", "--patch"]).ok().stdout.contains("canary"));
    assert!(fx.ari(&["undo"]).ok().stdout.contains(folder));
    assert_eq!((read(fx.workspace.join("a")), read(&history)), ("a\n".into(), "new\n".into()));
    fx.ari(&["undo", folder]).ok();
    assert_eq!(read(&history), "old canary\n");
}

#[test]
fn each_undo_is_in_the_audit_chain() {
    let fx = prepared("echo a >a");
    let undo = assert_undone(&fx, "rm a").json()["undo"].as_str().unwrap().to_owned();
    let events = fx.plain(&format!("grep -h {undo} ~/.ari/audit/*.jsonl")).ok().stdout;
    assert!(events.contains("undo_started") && events.contains("undo_finished"), "{events}");
    fx.ari(&["audit", "verify"]).ok();
}
