//! Debuggers work on the run's own processes, and on no other.

use crate::support::skip;
use crate::*;

fn has(program: &str) -> bool {
    let is_there = Path::new("/usr/bin").join(program).exists();
    if !is_there {
        skip(&format!("needs {program}"));
    }
    is_there
}

#[test]
fn gdb_stops_at_a_breakpoint_and_changes_a_variable() {
    if !has("gdb") {
        return;
    }
    let fx = Fixture::new();
    write(fx.workspace.join("a.c"), "int n = 7;\nint main(void) { return n; }");
    let script = "gcc -g a.c; gdb -nx -batch -ex 'break main' -ex run -ex 'print n' -ex 'set var n = 5' -ex continue a.out";
    let done = fx.confined(script).ok();
    assert!(done.stdout.contains("$1 = 7") && done.stdout.contains("code 05"), "{done:#?}");
    assert!(!done.stderr.contains("ari-supervise: denied"), "{done:#?}");
}

#[test]
fn strace_follows_forks_and_supervised_calls() {
    if !has("strace") {
        return;
    }
    let fx = Fixture::new();
    fx.confined("strace -fo log -e trace=mkdir,mkdirat sh -c 'mkdir made; mkdir .envrc; true'")
        .ok();
    let log = read(fx.workspace.join("log"));
    let result = |name| log.lines().find(|line| line.contains(name)).unwrap_or_default();
    assert!(result("made").ends_with("= 0") && result(".envrc").contains("EACCES"), "{log}");
}

/// The keeper traces a process that has a timer's handler, and must let go of it.
#[test]
fn a_process_that_the_keeper_traces_can_be_debugged() {
    let watched = "signal.signal(signal.SIGALRM, print); is_traced = lambda: 'TracerPid:\\t0' not in open('/proc/self/status').read()";
    let (trace_me, attach) = (libc::PTRACE_TRACEME, libc::PTRACE_SEIZE);
    let ptrace = libc::SYS_ptrace;
    let statements = [
        format!("{watched}; assert is_traced()"),
        format!(
            "child = os.fork()\nif not child:\n  try: syscall({ptrace}, {trace_me}, 0, 0, 0); os._exit(0)\n  finally: os._exit(1)\n\
             assert os.waitpid(child, 0)[1] == 0"
        ),
        format!(
            "child = os.fork()\nif not child: signal.pause()\n\
             try: syscall({ptrace}, {attach}, child, 0, 0)\nfinally: os.kill(child, 9)"
        ),
    ];
    attempts(&Fixture::new(), statements).work_inside(&[]);
}

#[test]
fn the_leak_check_finds_a_leak() {
    let fx = Fixture::new();
    let source = "#include <stdlib.h>\nint main(int n, char **_) { while (--n) _[n] = malloc(9), _[n] = 0; }";
    write(fx.workspace.join("a.c"), source);
    fx.plain("gcc -fsanitize=leak a.c").ok();
    assert_eq!(fx.confined("./a.out").ok().stderr, "");
    let leaking = fx.confined("./a.out 1 2 3 4");
    assert!(leaking.stderr.contains("detected memory leaks"), "{leaking:#?}");
}

#[test]
fn neither_an_outside_process_nor_the_keeper_can_be_traced_or_read() {
    let fx = Fixture::new();
    let admit_all = "import ctypes, sys; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1)); print('ready', flush=True); sys.stdin.read()";
    let other = Live::start(fx.command(PYTHON).args(["-c", admit_all]));
    let on = |process: &str| {
        // Reading address 0 gives EFAULT only to one who may read.
        let read = format!(
            "empty = bytes(8) + bytes([1] + [0] * 7)\ntry: syscall({}, {process}, empty, 1, empty, 1, 0)\n\
             except OSError as error:\n  if error.errno != 14: raise",
            libc::SYS_process_vm_readv
        );
        attempts(
            &fx,
            [
                format!("syscall({}, {}, {process}, 0, 0)", libc::SYS_ptrace, libc::PTRACE_SEIZE),
                read,
            ],
        )
    };
    on(&other.pid().to_string()).fail_inside(&[], &["EPERM", "ESRCH"]).work_outside();
    on("os.getppid()").fail_inside(&[], &["EPERM"]);
}

/// They could hold each other at their exits, and the run would never end.
#[test]
fn two_processes_cannot_trace_each_other() {
    let seize = format!("syscall({}, {}, @, 0, 0)", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    let statement = format!(
        "wait, go = os.pipe(); syscall({}, 0x59616d61, -1, 0, 0, 0) if os.path.exists('/proc/sys/kernel/yama') else 0
child = os.fork()\nif not child:\n  try: os.read(wait, 1); {}; os._exit(0)\n  finally: os._exit(1)
{}; os.write(go, b'x'); assert os.waitpid(child, 0)[1] == WANTED",
        libc::SYS_prctl,
        seize.replace('@', "os.getppid()"),
        seize.replace('@', "child"),
    );
    let fx = Fixture::new();
    attempts(&fx, [statement.replace("WANTED", "256")]).work_inside(&[]);
    attempts(&fx, [statement.replace("WANTED", "0")]).work_outside();
}

/// Should its parent end at that moment, the grandparent could become its tracer.
#[test]
fn a_process_that_traces_an_ancestor_cannot_ask_to_be_traced() {
    let (ptrace, seize, trace_me) = (libc::SYS_ptrace, libc::PTRACE_SEIZE, libc::PTRACE_TRACEME);
    let statement = format!(
        "syscall({}, 0x59616d61, -1, 0, 0, 0) if os.path.exists('/proc/sys/kernel/yama') else 0
top = os.getpid(); child = os.fork()
if not child:
  if os.fork(): os._exit(os.wait()[1] >> 8)
  code = 2
  try: syscall({ptrace}, {seize}, top, 0, 0); code = 1; syscall({ptrace}, {trace_me}, 0, 0, 0); code = 0
  finally: os._exit(code)
assert os.waitpid(child, 0)[1] == WANTED",
        libc::SYS_prctl,
    );
    let fx = Fixture::new();
    attempts(&fx, [statement.replace("WANTED", "256")]).work_inside(&[]);
    attempts(&fx, [statement.replace("WANTED", "0")]).work_outside();
}
