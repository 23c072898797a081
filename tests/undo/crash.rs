//! `kill -9` of the supervisor, and of `undo`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Fixture, finish, read, skip, wait_until, write};
use crate::{assert_same_lines, confined_calls, picture, prepared, unlock};

fn kill_supervisor_after(fx: &Fixture, script: &str) {
    let script = format!("{script}; touch ready; sleep 60");
    let mut run = fx.confined_command(&[], &script).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the script has run", || fx.workspace.join("ready").exists());
    run.kill().unwrap();
    // The pipe closes when the last process of the run has gone.
    run.wait_with_output().unwrap();
}

#[test]
fn a_run_whose_supervisor_was_killed_is_undone() {
    let fx = prepared("mkdir d; echo a >d/a; echo b >b; echo c >c");
    let start = picture(&fx);
    kill_supervisor_after(
        &fx,
        "mv d e; echo x >>e/a; rm b; echo y >c; mkdir -p n/m; echo z >n/m/z",
    );
    fx.ari(&["undo"]).ok();
    assert_same_lines(&start, &picture(&fx), "");
}

#[test]
fn work_done_after_the_kill_stays() {
    let fx = prepared("echo a >a; echo b >b");
    kill_supervisor_after(&fx, "echo run | tee a b");
    // Longer than the gap between two of the supervisor's signs of life.
    std::thread::sleep(Duration::from_millis(400));
    write(fx.workspace.join("a"), "user\n");
    assert_eq!(fx.ari(&["undo"]).code, 1);
    assert_eq!(read(fx.workspace.join("a")) + &read(fx.workspace.join("b")), "user\nb\n");
}

/// Kills an undo once its own log has reached a size. False if it finished first.
fn interrupt_undo(fx: &Fixture, log_size: u64) -> bool {
    let journals = || {
        let entries = fx.state().join("undo").read_dir().unwrap();
        let mut folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        folders.sort();
        folders
    };
    let mut undo = fx.ari_command(&["undo"]).stdout(Stdio::null()).spawn().unwrap();
    while undo.try_wait().unwrap().is_none() {
        let log = journals().get(1).and_then(|own| own.join("log").metadata().ok());
        if log.is_some_and(|log| log.len() >= log_size) {
            undo.kill().unwrap();
            break;
        }
    }
    undo.wait().unwrap().code().is_none()
}

#[test]
fn an_undo_that_was_killed_goes_on_where_it_stopped() {
    let mut interrupted = 0;
    let seeds: Vec<_> = crate::random::seeds().collect();
    // An undo may finish before the kill, so the seeds repeat until one has not.
    for (round, seed) in seeds.iter().cycle().enumerate().take(seeds.len() + 100) {
        if round >= seeds.len() && interrupted > 0 {
            break;
        }
        let fx = crate::random::built(seed);
        let start = picture(&fx);
        confined_calls(&fx, &["apart", seed]);
        interrupted += usize::from(interrupt_undo(&fx, 1000 + 700 * (round as u64 % 12)));
        let undone = fx.ari(&["undo"]);
        assert_eq!(undone.code, 0, "seed {seed}: {undone:?}");
        assert_same_lines(&start, &picture(&fx), &format!("seed {seed}"));
        unlock(&fx);
    }
    assert!(interrupted > 0, "every undo finished before it could be killed");
}

/// Prints how many pages of the files in a folder still wait in memory, by cachestat(2).
const DIRTY_PAGES: &str = r#"
import ctypes, os, sys
total = 0
for top, _, names in os.walk(sys.argv[1]):
    # That one is worked out again if it is lost.
    for name in set(names) - {"outcome.json"}:
        whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
        if ctypes.CDLL(None).syscall(451, os.open(f"{top}/{name}", os.O_RDONLY), whole, counts, 0):
            sys.exit(1)
        total += counts[1]
print(total)
"#;

#[test]
fn kept_content_does_not_wait_in_memory_for_a_power_cut() {
    let fx = prepared("echo small >a; head -c 300000 /dev/urandom >b");
    let dirty = |folder: &Path| {
        let mut python = fx.command("/usr/bin/python3");
        finish(python.args(["-ISc", DIRTY_PAGES]).arg(folder)).stdout.trim().parse::<u64>().ok()
    };
    // The control. Another program's `sync` can come in between, so it has several tries.
    let counts_pages = (0..5).any(|_| {
        write(fx.outside.join("fresh"), "x");
        dirty(&fx.outside) > Some(0)
    });
    if !counts_pages {
        return skip("it needs cachestat, of Linux 6.5, and a disk below /var/tmp");
    }
    let (journals, script) = (fx.state().join("undo"), "rm a; echo x >b; touch ready; read _");
    let mut run = fx.confined_command(&[], script).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the script has run", || fx.workspace.join("ready").exists());
    // The kernel by itself would take 30 seconds.
    let is_sent = (0..150).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        dirty(&journals) == Some(0)
    });
    run.wait().unwrap();
    assert!(is_sent, "a live run's journal stayed in memory");

    fx.confined("echo y >b").ok();
    assert_eq!(dirty(&journals), Some(0), "an ended run's journal stayed in memory");
}

/// Most of the time that such a removal takes lies between the file's link into the store and its end.
#[test]
fn a_kill_leaves_no_file_linked_into_the_store() {
    for _ in 0..3 {
        let fx = prepared("for n in $(seq 100); do head -c 300000 /dev/zero >f$n; done");
        let mut live = crate::live::Live::start(&fx);
        live.run(":").begin("rm f*");
        wait_until("the removals have begun", || !fx.workspace.join("f10").exists());
        live.kill_supervisor();
        fx.ari(&["undo"]).ok();
        assert_eq!(fx.plain("find . -type f -links 1 | wc -l").stdout, "100\n");
    }
}
