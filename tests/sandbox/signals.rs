//! A signal interrupts a supervised call only where it would interrupt that call outside.

use crate::*;

/// Without namespaces, a secret file makes the keeper take every open too.
fn beside_a_secret() -> Fixture {
    let fx = Fixture::new();
    write(fx.workspace.join(".env"), "KEY=canary");
    fx
}

fn with_static_program() -> Fixture {
    let fx = beside_a_secret();
    write(fx.workspace.join("signals.c"), include_str!("signals.c"));
    fx.plain("gcc -static -pthread signals.c -o signals").ok();
    fx
}

const PYTHON_LOOP: &str = "
import itertools, os, signal, sys
caught, failed = [], 0
def call(function, *arguments):
    global failed
    while True:
        try: return function(*arguments)
        except InterruptedError: failed += 1
if sys.argv[1] == 'timer':
    signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
else:
    signal.signal(signal.SIGCHLD, lambda *_: caught.append(1))
for round in itertools.count():
    if round >= int(sys.argv[2]) and len(caught) >= 10: break
    if sys.argv[1] == 'child' and round % 10 == 0:
        if round: os.wait()
        os.posix_spawn('/bin/true', ['true'], {})
    call(os.mkdir, 'a'); call(os.rename, 'a', 'b'); call(os.rmdir, 'b')
    open('file', 'x').close(); call(os.unlink, 'file')
signal.setitimer(signal.ITIMER_REAL, 0)
print(failed, 'failed')";

const PERL_LOOP: &str = r#"
my ($source, $rounds, $caught, $failed) = (@ARGV, 0, 0);
$SIG{$source eq 'timer' ? 'ALRM' : 'CHLD'} = sub { $caught++ };
my $times = pack 'q4', 0, 10000, 0, 10000;
syscall(SETITIMER, 0, $times, 0) if $source eq 'timer';
sub call { until ($_[0]->()) { $!{EINTR} or die $!; $failed++ } }
for (my $round = 0; $round < $rounds || $caught < 10; $round++) {
    if ($source eq 'child' && $round % 10 == 0) { wait; fork or exit }
    call sub { mkdir 'a' }; call sub { rename 'a', 'b' }; call sub { rmdir 'b' };
    call sub { open my $file, '>', 'file' }; call sub { unlink 'file' };
}
alarm 0;
print "$failed failed\n""#;

fn interpreters_see_no_eintr(rounds: &str) {
    let perl = PERL_LOOP.replace("SETITIMER", &libc::SYS_setitimer.to_string());
    let mut outcomes = Vec::new();
    for program in [[PYTHON, "-c", PYTHON_LOOP], ["perl", "-e", &perl]] {
        for source in ["timer", "child"] {
            let command = [&["run", "--"], &program[..], &[source, rounds]].concat();
            outcomes.push((program[0], source, beside_a_secret().ari(&command).ok().stdout));
        }
    }
    assert!(outcomes.iter().all(|outcome| outcome.2 == "0 failed\n"), "{outcomes:#?}");
}

#[test]
fn python_and_perl_see_no_eintr() {
    interpreters_see_no_eintr("100");
}

#[test]
#[ignore = "slow"]
fn ten_thousand_rounds_give_no_eintr() {
    interpreters_see_no_eintr("10000");
}

#[test]
fn a_static_program_sees_none_in_any_thread_or_fork_from_any_source() {
    let fx = with_static_program();
    let sources = ["kill", "pidfd", "real-time", "posix-timer"];
    for how in ["timer", "earlier-thread", "later-thread", "fork"].into_iter().chain(sources) {
        let done = fx.confined(&format!("./signals {how}")).ok();
        assert_eq!(done.stdout, "0 failed\n", "{how}: {}", done.stderr);
    }
}

#[test]
fn nor_from_a_signal_that_the_supervisor_passes_on() {
    let fx = with_static_program();
    // A test that was started in the background has SIGINT ignored.
    let mut command = fx.command("env");
    command.arg("--default-signal").arg(support::binary());
    let mut run = Live::start(command.args(["run", "--", "./signals", "outside"]));
    support::wait_until("it has had enough signals", || {
        run.signal(Signal::SIGINT);
        run.child.try_wait().unwrap().is_some()
    });
    assert_eq!(run.wait().stdout, "0 failed\n");
}

#[test]
fn nor_from_ctrl_c() {
    let fx = with_static_program();
    let typist = "
import os, pty, select, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[1], sys.argv[1:])
shown = b''
while b' failed' not in shown:
    if b'ready' in shown: os.write(terminal, b'\\x03')
    if select.select([terminal], [], [], 0.002)[0]: shown += os.read(terminal, 4096)
print(shown.decode())";
    // The terminal would drop the program's output at the next key.
    let script = "stty noflsh; exec ./signals outside";
    let mut python = fx.command(PYTHON);
    python.args(["-c", typist, text(&support::binary()), "run", "--", "sh", "-c", script]);
    let shown = finish(&mut python).ok().stdout.replace("^C", "");
    assert!(shown.contains("\n0 failed"), "{shown}");
}

#[test]
fn a_call_that_waits_is_interrupted_as_outside() {
    let prepare = "
signal.signal(signal.SIGALRM, lambda *_: None)
os.mkfifo('fifo')
server = socket.socket(socket.AF_UNIX); server.bind('socket'); server.listen(0)
first, second = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
first.connect('socket')
address = struct.pack('H', socket.AF_UNIX) + b'socket'
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)";
    let open = |flags| format!("syscall({}, -100, b'fifo', {flags}, 0)", libc::SYS_openat);
    let statements = [
        prepare.into(),
        open("os.O_WRONLY"),
        open("os.O_RDONLY"),
        open("os.O_RDONLY | os.O_CREAT"),
        format!("syscall({}, second.fileno(), address, len(address))", libc::SYS_connect),
        format!("syscall({}, os.pipe()[0], address, 1)", libc::SYS_read),
        "signal.setitimer(signal.ITIMER_REAL, 0)".into(),
    ];
    let expected = ["ok", "EINTR", "EINTR", "EINTR", "EINTR", "EINTR", "ok"];
    assert_eq!(attempts(&beside_a_secret(), &statements).plain(), expected);
    assert_eq!(attempts(&beside_a_secret(), &statements).confined(&["--timeout", "60s"]), expected);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_signal_that_a_traced_process_ignores_cuts_no_call_short() {
    let prepare = "
import select
signal.signal(signal.SIGALRM, lambda *_: None)
def beside(script, stdin=-1):
    wait = 'for n in 1 2 3; do until grep -q \"^State:.S\" /proc/$PPID/status; do :; done; kill -CHLD $PPID; done; '
    return subprocess.Popen(wait + script, shell=True, stdin=stdin, stdout=-1, bufsize=0)";
    let write = "
content = os.urandom(1 << 20)
child = beside('cat > copy')
assert child.stdin.write(content) == len(content)
child.communicate()
assert open('copy', 'rb').read() == content";
    let writev = "
parts = [content[:100], b'', content[100:500000], b'', content[500000:900000], content[900000:]]
child = beside('cat > copy')
assert os.writev(child.stdin.fileno(), parts) == len(content)
child.communicate()
assert open('copy', 'rb').read() == content";
    let sendmsg = "
ours, theirs = socket.socketpair()
child = beside('cat > copy', theirs)
assert ours.sendmsg(parts) == len(content)
ours.close(); child.wait()
assert open('copy', 'rb').read() == content";
    let wait = format!(
        "
child, events = beside('echo'), select.epoll()
events.register(child.stdout)
assert syscall({}, events.fileno(), ctypes.create_string_buffer(16), 1, -1) == 1",
        libc::SYS_epoll_wait
    );
    attempts(&Fixture::new(), [prepare, write, writev, sendmsg, &wait])
        .work_outside()
        .work_inside(&[]);
}

/// Python ignores the SIGPIPE that the write raises.
#[test]
fn a_traced_write_ends_when_its_reader_leaves() {
    let statements =
        ["os.write(pipe, content)", "os.writev(pipe, [content, content])"].map(|write| {
            format!(
                "
signal.signal(signal.SIGALRM, lambda *_: None)
child = subprocess.Popen(['head', '-c1'], stdin=-1, stdout=subprocess.DEVNULL)
pipe, content = child.stdin.fileno(), bytes(1 << 21)
assert 0 < {write} < len(content)"
            )
        });
    attempts(&Fixture::new(), statements).work_outside().work_inside(&["--timeout", "60s"]);
}

#[test]
fn a_traced_process_stops_continues_and_ends_as_its_parent_expects() {
    let statements = ["
signal.signal(signal.SIGALRM, lambda *_: None)
child = os.fork()
while not child: time.sleep(60)
os.setpgid(child, child)
for stop in [signal.SIGTSTP, signal.SIGSTOP]:
    os.kill(child, stop)
    assert os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]) == stop
    os.kill(child, signal.SIGCONT)
    assert os.WIFCONTINUED(os.waitpid(child, os.WCONTINUED)[1])
os.kill(child, signal.SIGRTMAX)
assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGRTMAX"];
    attempts(&Fixture::new(), statements).work_outside().work_inside(&["--timeout", "60s"]);
}

#[test]
fn only_a_process_at_risk_is_traced_and_only_until_it_executes_another_program() {
    let program = "
import os, signal
def show(): print(open('/proc/self/status').read().split('TracerPid:')[1].split()[0] != '0', flush=True)
show()
signal.signal(signal.SIGALRM, lambda *_: None)
show()
os.execv('/bin/grep', ['grep', 'TracerPid', '/proc/self/status'])";
    let done = Fixture::new().ari(&["run", "--", PYTHON, "-c", program]).ok();
    assert_eq!(done.stdout, "False\nTrue\nTracerPid:\t0\n");
}
