//! The `limits` guarantee.

use serde_json::json;

use crate::*;

/// The run names the limit in its summary and its report.
#[track_caller]
fn assert_hits(flags: &[&str], script: &str, limit: &str, remedy: &str) -> Finished {
    let fx = Fixture::new();
    let flags = match flags {
        [table] => vec!["--profile".into(), profile(&fx, &format!("[limits]\n{table}"))],
        _ => flags.iter().map(|flag| flag.to_string()).collect(),
    };
    let (done, report) =
        reported(&fx, &flags.iter().map(|flag| &**flag).collect::<Vec<_>>(), script);
    assert_eq!(report["limitsHit"], json!([limit]), "{done:#?}");
    assert!(done.code != 0 && done.stderr.contains(remedy), "{done:#?}");
    done
}

fn python(program: &str) -> String {
    format!("exec {PYTHON} -c \"{program}\"")
}

#[test]
fn a_timeout_sends_sigterm_to_every_descendant_and_waits_for_them() {
    let script = r#"
        polite='trap "sleep 0.2; echo $0; exit" TERM; while :; do sleep 0.05; done'
        sh -c "$polite" child &
        (setsid sh -c "$polite" orphan &)
        sleep 600
    "#;
    // With so long a grace, the test ends only if the run returns once all have left.
    let done = assert_hits(&["--timeout", "3s", "--grace", "1h"], script, "time", "--timeout");
    let mut lines: Vec<_> = done.stdout.lines().collect();
    lines.sort();
    assert_eq!((done.code, lines), (124, vec!["child", "orphan"]));
}

#[test]
fn sigkill_follows_the_grace() {
    let script = "trap 'echo ignored' TERM; while :; do sleep 0.05 || :; done";
    let done = assert_hits(&["--timeout", "2s", "--grace", "1s"], script, "time", "after 2s");
    assert_eq!((done.code, &*done.stdout), (124, "ignored\n"));
}

#[test]
fn a_command_that_exits_cleanly_on_a_timeout_still_gives_124() {
    let script = "trap 'exit 0' TERM; kill -STOP $$; sleep 600";
    let done = assert_hits(&["--timeout", "1s", "--grace", "1h"], script, "time", "--timeout");
    assert_eq!(done.code, 124);
}

#[test]
fn a_run_inside_its_limits_hits_none() {
    let flags = ["--timeout", "1h", "--memory", "256M", "--processes", "20"];
    let (done, report) = reported(&Fixture::new(), &flags, "sleep 0.1 | sleep 0.1 | cat");
    assert_eq!((&*done.ok().stderr, &report["limitsHit"]), ("", &json!([])));
}

#[test]
fn memory_is_counted_over_the_whole_tree() {
    let holder = |seconds| {
        format!("{PYTHON} -c 'import time; x = b\"x\" * (60 << 20); time.sleep({seconds})'")
    };
    let four = |seconds| format!("for each in 1 2 3 4; do setsid {} & done; wait", holder(seconds));
    Fixture::new().confined_with(&["--memory", "150M"], &holder(1)).ok();
    Fixture::new().confined_with(&["--memory", "1G"], &four(1)).ok();
    assert_eq!(assert_hits(&["--memory", "150M"], &four(60), "memory", "--memory").code, 137);
}

#[test]
fn memory_outside_the_heap_counts_too() {
    for fill in [
        "m = mmap.mmap(-1, 200 << 20); [m.write(block) for _ in range(200)]",
        "f = os.memfd_create('x'); [os.write(f, block) for _ in range(200)]",
    ] {
        let holder = |seconds| {
            python(&format!(
                "import mmap, os, time; block = b'x' * 2**20; {fill}; time.sleep({seconds})"
            ))
        };
        Fixture::new().confined(&holder(0)).ok();
        assert_hits(&["--memory", "100M"], &holder(60), "memory", "of 100M");
    }
}

/// Each round takes 1M or 2M, and no process has any of it mapped.
#[test]
fn system_v_objects_count_too() {
    for fill in [
        "at = c.c_void_p(libc.shmat(libc.shmget(0, 2 << 20, 0o600), None, 0)); c.memset(at, 1, 2 << 20); libc.shmdt(at)",
        "assert libc.semget(0, 32000, 0o600) >= 0",
        "[libc.msgsnd(queue, b'x' * 7 + bytes(8193), 8192, 0) for _ in range(64) for queue in [libc.msgget(0, 0o600)] * 2]",
    ] {
        let holder = |rounds, seconds| {
            python(&format!(
                "import ctypes as c, time; libc = c.CDLL(None); libc.shmat.restype = c.c_long
for _ in range({rounds}): {fill}
time.sleep({seconds})"
            ))
        };
        Fixture::new().confined_with(&["--memory", "30M"], &holder(1, 0.1)).ok();
        assert_hits(&["--memory", "30M"], &holder(40, 60.0), "memory", "of 30M");
    }
}

#[test]
fn files_in_memory_count_too() {
    let temporary = tempfile::tempdir_in("/dev/shm").unwrap();
    // What the host keeps on the same tmpfs is not the run's.
    write(temporary.path().join("hosts"), vec![1; 50 << 20]);
    let run = |script: &str| {
        let fx = Fixture::new();
        finish(fx.confined_command(&["--memory", "40M"], script).env("TMPDIR", temporary.path()))
    };
    run("head -c 10M /dev/zero > $TMPDIR/file; sleep 0.2").ok();
    for fill in [
        "head -c 60M /dev/zero > $TMPDIR/file",
        "head -c 60M /dev/zero > /dev/shm/file",
        "exec 3> $TMPDIR/file; rm $TMPDIR/file; head -c 60M /dev/zero >&3",
    ] {
        // The private tmpfs may fill up first.
        let done = run(&format!("{fill} || :; sleep 20"));
        assert!(done.code == 137 && done.stderr.contains("of 40M"), "{fill}: {done:#?}");
    }
}

#[test]
fn forks_from_all_sides_stay_inside_the_cap() {
    // Each process leaves a mark once it has forked all it can, and the first counts them.
    let program = python(
        "
import os, time
first, (marks, mark) = os.getpid(), os.pipe()
for generation in range(7):
    try: os.fork()
    except OSError: pass
os.write(mark, b'x')
os.close(mark)
if os.getpid() != first: time.sleep(600)
print(len(open(marks).read()))",
    );
    assert_eq!(Fixture::new().confined(&program).ok().stdout, "128\n");
    let done = Fixture::new().confined_with(&["--processes", "50"], &program).ok();
    assert!((25..=50).contains(&done.stdout.trim().parse().unwrap()), "{done:#?}");
}

#[test]
fn pages_that_are_shared_or_only_mapped_do_not_count() {
    let program = "
import mmap, os, time
reserved = mmap.mmap(-1, 2 << 40, flags=mmap.MAP_PRIVATE, prot=0)
shared = b'x' * (80 << 20)
os.fork(); os.fork()
time.sleep(1)";
    Fixture::new().confined_with(&["--memory", "200M"], &python(program)).ok();
}

#[test]
fn processes_and_threads_are_capped() {
    for start in ["os.fork() or (time.sleep(60), os._exit(0))", "thread(time.sleep, (60,))"] {
        let program = python(&format!(
            "
import os, time
from _thread import start_new_thread as thread
for count in range(1, 61):
    try: {start}
    except (OSError, RuntimeError): break
print(count, flush=True)
time.sleep(1)
os._exit(count < 60)"
        ));
        assert_eq!(Fixture::new().confined(&program).ok().stdout, "60\n");
        let done = assert_hits(&["--processes", "20"], &program, "processes", "--processes");
        assert_eq!(done.stdout, "20\n");
    }
}

#[test]
fn the_process_cap_is_on_how_many_live_at_once() {
    let script = "for round in $(seq 400); do /bin/true; done";
    Fixture::new().confined_with(&["--processes", "10"], script).ok();
}

#[test]
fn cpu_time_is_capped() {
    let done = assert_hits(&["cpu = '1s'"], "while :; do :; done", "cpu", "raise `cpu`");
    assert_eq!(done.code, 128 + libc::SIGXCPU);
}

#[test]
fn file_size_is_capped() {
    let script = "trap 'wc -c < big' EXIT; head -c 3000000 /dev/zero > big";
    assert_eq!(Fixture::new().confined(script).ok().stdout, "3000000\n");
    let done = assert_hits(&["file_size = '1M'"], script, "file_size", "raise `file_size`");
    assert_eq!(done.stdout, "1048576\n");

    let fx = Fixture::new();
    attempts(&fx, ["open('file', 'w').close(); os.truncate('file', 2 << 20)"])
        .fail_inside(&["--profile", &profile(&fx, "limits.file_size = '1M'")], &["EFBIG"])
        .work_outside();
}

#[test]
fn open_files_are_capped_for_good() {
    let fx = Fixture::new();
    let flags = ["--profile", &profile(&fx, "limits.open_files = 64")];
    for mode in ["r", "w"] {
        write(fx.workspace.join("file"), "");
        attempts(&fx, [format!("[open('file', '{mode}') for _ in range(100)]")])
            .fail_inside(&flags, &["EMFILE"])
            .work_inside(&[]);
    }
    assert_ne!(fx.confined_with(&flags, "ulimit -n 100").code, 0);
    fx.plain("ulimit -n 100").ok();
}

#[test]
fn there_are_no_core_dumps_and_no_cap_on_address_space() {
    let done = Fixture::new().confined("ulimit -Hc; ulimit -v").ok();
    assert_eq!(done.stdout, "0\nunlimited\n");
}

#[test]
fn a_limit_that_makes_no_sense_is_refused() {
    let fx = Fixture::new();
    for flags in
        [["--memory", "lots"], ["--memory", "0"], ["--timeout", "soon"], ["--processes", "0"]]
    {
        assert_run_refused(&fx.confined_with(&flags, "echo ran"), flags[0]);
    }
}
