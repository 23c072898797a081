//! The disk loses its power while a run is changing files.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::live::Live;
use crate::support::disk::{Cut, Disk};
use crate::support::{Fixture, read, write};

const FILES: &str = "echo notes >notes; seq 100000 >thesis; ln -s notes link
    for d in 1 2 3 4 5 6; do
        mkdir -p tree/$d/inner; chmod 750 tree/$d; ln -s 1 tree/$d/link; seq $d 70000 >tree/$d/large
        for f in $(seq 40); do seq $d $f 999 >tree/$d/$f; echo $d $f >tree/$d/inner/$f; done
    done; sync -f .";

fn content(fx: &Fixture) -> String {
    let names = "find notes thesis link tree -printf '%p %y %m %l\\n'";
    fx.plain(&format!("({names}; find notes thesis tree -type f -exec cksum {{}} +) | sort")).stdout
}

/// Runs `script`, and cuts the power once it has printed a line.
fn cut_during(fx: &Fixture, disk: &Disk, cut: Cut, script: &str) {
    let mut run = fx.confined_command(&[], &format!("{script}; read _"));
    let pipes = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut run = pipes.spawn().unwrap();
    let mut output = BufReader::new(run.stdout.take().unwrap());
    assert_ne!(output.read_line(&mut String::new()).unwrap(), 0, "{script}");
    disk.cut(cut);
    run.wait().unwrap();
    disk.restart();
}

/// With the state on a disk of its own, every change outlasts the cut and no unsynced record does.
#[track_caller]
fn assert_nothing_is_lost(script: &str) {
    for shares_the_disk in [false, true] {
        let fx = Fixture::new();
        let (place, cut) = match shares_the_disk {
            true => (fx.home.clone(), Cut::AfterCommit),
            false => (fx.state(), Cut::BeforeCommit),
        };
        let Some(disk) = Disk::on(&fx, &place) else { return };
        std::fs::create_dir_all(&fx.workspace).unwrap();
        fx.plain(FILES).ok();
        let start = content(&fx);
        cut_during(&fx, &disk, cut, script);
        assert_ne!(content(&fx), start, "nothing changed");
        let undone = disk.ari(&["undo", "--force"]);
        crate::assert_same_lines(&start, &content(&fx), &format!("{cut:?} {undone:?}"));
    }
}

#[test]
fn a_copy_that_nobody_synced_is_lost() {
    let fx = Fixture::new();
    let Some(disk) = Disk::on(&fx, &fx.workspace) else { return };
    fx.plain("echo notes >notes; sync -f .; cp notes copy; rm notes").ok();
    disk.cut(Cut::AfterCommit);
    disk.restart();
    assert_eq!(fx.plain("cat notes copy").stdout, "");
}

#[test]
fn a_few_changes() {
    assert_nothing_is_lost("echo x >notes; rm thesis link; echo");
}

#[test]
fn a_removed_tree() {
    assert_nothing_is_lost("rm -r tree; echo");
}

#[test]
fn a_cut_in_the_middle_of_the_work() {
    assert_nothing_is_lost("rm -r tree/2; (for f in tree/*/inner/*; do /bin/rm $f; done) & echo");
}

#[test]
fn files_that_are_replaced_or_written_in_place() {
    assert_nothing_is_lost("sed -i 1d tree/[123]/?; for f in tree/*/inner/*; do : >$f; done; echo");
}

#[test]
fn a_tree_that_was_moved_first() {
    assert_nothing_is_lost("mv tree old; rm -r old; echo");
}

#[test]
fn a_file_that_was_copied_for_a_change_that_destroyed_nothing() {
    for (setup, host, script) in [
        ("echo mine >a; ln a linked", "", "chmod +x a; echo x >a"),
        ("echo old >a", "echo mine >a", "chmod +x a; echo x >a"),
        ("echo old >a", "echo mine >a", "mv a b; rm b"),
    ] {
        let fx = Fixture::new();
        let Some(disk) = Disk::on(&fx, &fx.state()) else { return };
        fx.plain(setup).ok();
        let mut live = Live::start(&fx);
        live.run(if host.is_empty() { ":" } else { "echo run >a" });
        fx.plain(host).ok();
        live.run(script);
        disk.cut(Cut::BeforeCommit);
        live.end();
        disk.restart();
        let kept = disk.ari(&["diff", "--kept", "1"]).stdout;
        disk.ari(&["undo", "--force"]);
        assert!(kept == "mine\n" || read(fx.workspace.join("a")) == "mine\n", "{script}");
    }
}

#[test]
fn a_kill_is_no_power_cut_and_the_neighbours_stay_the_users() {
    let fx =
        crate::prepared("mkdir junk; for n in $(seq 9); do echo $n >junk/$n; done; echo 1 >notes");
    let mut live = Live::start(&fx);
    live.run("rm junk/*");
    live.kill_both();
    fx.plain("rm notes").ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls; ls junk | wc -l").stdout, "junk\n9\n");
}

#[test]
fn what_a_forced_undo_replaces() {
    let fx = Fixture::new();
    let Some(disk) = Disk::on(&fx, &fx.state()) else { return };
    fx.plain("echo old >notes").ok();
    fx.confined("echo run >notes").ok();
    write(fx.workspace.join("notes"), "mine\n");
    let undone = fx.ari(&["undo", "--force", "--json"]).ok().json();
    disk.cut(Cut::BeforeCommit);
    disk.restart();
    disk.ari(&["undo", "--force", undone["undo"].as_str().unwrap()]).ok();
    assert_eq!(read(fx.workspace.join("notes")), "mine\n");
}

#[test]
fn the_end_of_a_run_and_its_record() {
    let fx = Fixture::new();
    let Some(disk) = Disk::on(&fx, &fx.state()) else { return };
    assert_eq!(fx.confined("/bin/true; exit 7").code, 7);
    disk.cut(Cut::BeforeCommit);
    disk.restart();
    disk.ari(&["audit", "verify"]).ok();
    assert!(disk.ari(&["audit", "list"]).ok().stdout.contains("run_ended"));
    let shown = disk.ari(&["show"]).ok().stdout;
    assert!(shown.contains("$ true") && shown.contains("record matches"), "{shown}");
}

#[test]
fn a_variable_that_the_run_left_in_force_is_still_disarmed() {
    let fx = Fixture::new();
    let Some(disk) = Disk::on(&fx, &fx.state()) else { return };
    let script = "exec 3>.env; echo GIT_SSH_COMMAND=planted >&3; echo; read _";
    let mut run = fx.confined_command(&[], script);
    let mut run =
        run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    disk.cut(Cut::BeforeCommit);
    run.wait().unwrap();
    disk.restart();
    // The run's processes outlived the disk, which they would not after a real cut.
    write(fx.workspace.join(".env"), "GIT_SSH_COMMAND=planted\n");
    disk.ari(&["diff"]);
    assert!(!read(fx.workspace.join(".env")).starts_with("GIT_SSH_COMMAND="));
}
