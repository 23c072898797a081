//! The small files that the keeper keeps without asking the supervisor.

use crate::live::take_turns;
use crate::support::read;
use crate::{assert_undone, prepared};

#[test]
fn they_come_back_among_files_that_the_supervisor_keeps() {
    let fx = prepared(
        "for size in 0 1 512 65535 65536 70000; do for how in rm write move; do
            head -c $size /dev/urandom >$how-$size
        done; done; chmod 640 rm-1; ln write-512 other-name",
    );
    let script = "for size in 1 0 70000 512 65536 65535; do
        rm rm-$size; echo new >write-$size; echo new >draft; mv draft move-$size
    done";
    assert_undone(&fx, script);
}

#[test]
fn more_of_them_than_one_allotment_holds_come_back() {
    let fx = prepared("for n in $(seq 80); do head -c 60000 /dev/urandom >$n; done");
    assert_undone(&fx, "rm *");
}

#[test]
fn the_hosts_save_at_a_name_that_the_supervisor_recorded_unasked_is_a_version() {
    let fx = prepared("echo old >a; ln a b");
    let ended = take_turns(&fx, &["run: rm a", "rm b; echo user >b", "run: rm b"]);
    assert!(ended.stderr.contains("what you saved"), "{ended:?}");
    fx.ari(&["undo"]).ok();
    assert_eq!(["a", "b"].map(|name| read(fx.workspace.join(name))), ["old\n", "user\n"]);
}

#[test]
fn one_that_the_host_removes_after_the_run_failed_to_stays_away() {
    let fx = prepared("mkdir d; echo old >d/a; chmod 555 d");
    take_turns(&fx, &["run: ! rm -f d/a; echo 1 >b", "chmod 755 d; rm d/a"]);
    fx.ari(&["undo"]);
    assert_eq!(fx.plain("find . -type f").stdout, "");
}
