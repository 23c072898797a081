//! `undo`, `diff` and `ps` with no room left, on small disks in a mount namespace of the test's own.

use crate::support::{Finished, Fixture, binary, finish, is_root, skip};

const HELPERS: &str = r#"
    fill() { cat /dev/zero >"$1/filler" 2>/dev/null || true; }
    fill_inodes() { i=0; while true 2>/dev/null >"$1/filler$i"; do i=$((i + 1)); done; }
    run() { "$ari" run -- sh -c "$1" || true; }
    all_work() { "$ari" ps --all >&2; "$ari" diff >&2; "$ari" undo "$@"; "$ari" audit verify >&2; }
    echo text >notes; seq 100000 >thesis; mkdir d; echo inner >d/f
    before=$(cksum notes thesis d/f)
"#;
const CHECK: &str = r#"test "$before" = "$(cksum notes thesis d/f)"
    for event in undo_started undo_finished; do grep -q $event ~/.ari/audit/*.jsonl; done"#;

/// Mounts a small disk on `folder`, which is in the home folder, and checks that all is undone.
#[track_caller]
fn on_small_disk(folder: &str, script: &str) -> Option<Finished> {
    let fx = Fixture::new();
    let namespace: &[&str] = if is_root() { &["-m"] } else { &["-cm", "--keep-caps"] };
    if finish(fx.command("unshare").args(namespace).args(["mount", "-t", "tmpfs", "disk", "."]))
        .code
        != 0
    {
        skip("no mount namespace can be made here");
        return None;
    }
    let drop_caps = if is_root() { "" } else { "setpriv --inh-caps=-all --ambient-caps=-all" };
    let mount = format!(
        "cd /; mkdir -p ~/{folder}; python3 -Ic \"import ctypes, sys
sys.exit(ctypes.CDLL(None).mount(b'disk', b'$HOME/{folder}', b'tmpfs', 0, b'size=6m,nr_inodes=300'))\"
        mkdir -p ~/project; cd ~/project; exec {drop_caps} sh -exc \"$0\""
    );
    let mut command = fx.command("unshare");
    command.args(namespace).args(["sh", "-ec", &mount, &format!("{HELPERS}\n{script}\n{CHECK}")]);
    Some(finish(command.env("ari", binary())).ok())
}

#[test]
fn a_run_that_fills_the_disk_is_undone_and_the_room_comes_back() {
    for damage in [
        "rm -r notes thesis d; cat /dev/zero >junk",
        "rm notes; cat /dev/zero >thesis",
        "rm -r notes d; mkdir junk; i=0; while head -c 60000 /dev/zero >junk/$i; do i=$((i + 1)); done",
    ] {
        let script = format!(
            "run '{damage}'; grep -q run_ended ~/.ari/audit/*.jsonl; all_work
            test ! -e junk; head -c 2000000 /dev/zero >room"
        );
        let Some(done) = on_small_disk("", &script) else { return };
        assert!(done.stdout.contains("no room to keep"), "{done:#?}");
    }
}

#[test]
fn a_run_that_uses_up_the_inodes_is_undone() {
    let damage = "rm -r notes thesis d; i=0; while true >junk$i; do i=$((i + 1)); done";
    on_small_disk("", &format!("run '{damage}'; all_work; test ! -e junk0"));
}

#[test]
fn a_disk_that_something_else_filled_still_takes_the_files_back() {
    for fill in ["fill", "fill_inodes"] {
        let script =
            format!("run 'rm -r thesis d; echo x >notes'; {fill} ~; all_work; \"$ari\" undo");
        on_small_disk("", &script);
    }
}

#[test]
fn a_full_state_folder_stops_nothing() {
    for fill in ["fill", "fill_inodes"] {
        let damage = "rm -r d; echo x >notes; seq 500000 >thesis";
        on_small_disk(".ari", &format!("run '{damage}'; {fill} ~/.ari; all_work"));
    }
}

#[test]
fn a_full_workspace_loses_nothing_to_the_undo() {
    let script = "run 'rm notes; cat /dev/zero >thesis'; all_work";
    let Some(done) = on_small_disk("project", script) else { return };
    assert!(!done.stdout.contains("no room to keep"), "{done:#?}");
}

#[test]
fn the_users_newer_work_is_not_given_up_for_room() {
    let script = r#"run 'echo x >thesis'; seq 400000 >thesis; mine=$(cksum thesis); fill ~/.ari
        if "$ari" undo --force; then exit 1; fi; test "$mine" = "$(cksum thesis)"
        rm ~/.ari/filler; all_work --force"#;
    on_small_disk(".ari", script);
}
