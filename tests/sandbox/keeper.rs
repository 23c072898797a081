//! Calls that the keeper makes for the command must behave as the kernel's own, and give no more.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::*;

/// The statements hold unsandboxed, and equally inside.
#[track_caller]
fn as_the_kernel_does(statements: &[&str]) {
    attempts(&Fixture::new(), statements).work_outside();
    attempts(&Fixture::new(), statements).work_inside(&[]);
}

#[test]
fn swapping_a_path_during_the_call_changes_nothing_outside() {
    let fx = Fixture::new();
    let source = r#"
        #include <fcntl.h>
        #include <pthread.h>
        #include <sched.h>
        #include <sys/stat.h>
        #include <unistd.h>
        static volatile char path[] = "a";
        static void *swap(void *unused) {
            for (unsigned turn = 0;; turn++) { path[0] = "abn"[turn % 3]; sched_yield(); }
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, swap, 0);
            for (int round = 0; round < 500; round++) {
                close(open((char *)path, O_WRONLY | O_TRUNC));
                chmod((char *)path, 0700);
                utimensat(AT_FDCWD, (char *)path, 0, 0);
                usleep(50);
            }
        }"#;
    write(fx.workspace.join("swap.c"), source);
    let outside = write(fx.outside.join("file"), "content");
    fx.plain(&format!("gcc -pthread swap.c -o swap; echo x > a; ln -s {outside:?} b")).ok();
    // Opening a folder is left to the kernel, which then reads the path again.
    fx.plain("mkdir n").ok();
    let stamp = || outside.metadata().map(|file| (file.ctime(), file.ctime_nsec())).unwrap();
    let before = stamp();
    fx.confined_with(&["--read", text(&fx.outside)], "./swap").ok();
    assert_eq!((stamp(), &*read(fx.workspace.join("a"))), (before, ""));
    fx.plain("./swap").ok();
    assert_eq!(read(&outside), "");
}

#[test]
fn the_keeper_cannot_be_read_or_signalled() {
    let fx = Fixture::new();
    // Outside, the parent is a shell of the same user.
    let looks = ["environ", "maps", "fd/0"]
        .map(|name| format!("open('/proc/%d/{name}' % os.getppid()).close()"));
    let all = attempts(&fx, looks);
    all.fail_inside(&[], &["EACCES", "ENOENT"]);
    let mut shell = fx.command("sh");
    shell.args(["-c", r#""$@"; exit"#, "sh", PYTHON]);
    all.each_is(all.run(shell), &["ok"]);
    attempts(&fx, ["open('/proc/%d/fd/1' % os.getppid(), 'w')", "os.kill(os.getppid(), 0)"])
        .fail_inside(&[], &["EACCES", "ENOENT", "EPERM"]);
}

/// psutil reads the `stat` of every process to find the children of one.
#[test]
fn the_keeper_is_listed_like_another_users_process() {
    let read = |name| format!("open('/proc/%d/{name}' % os.getppid(), 'rb').read()");
    let stat = format!("{}.rsplit(b')')[-1].split()", read("stat"));
    as_the_kernel_does(&[
        &format!("assert len({stat}) >= 50"),
        &format!("assert b'PPid:' in {}", read("status")),
        &read("cmdline"),
        "open('/proc/{0}/task/{0}/stat'.format(os.getppid())).read()",
    ]);
    // Where its stack, data, heap, arguments and variables lie.
    let addresses = format!("(lambda it: set(it[25:28] + it[42:49]))({stat})");
    attempts(&Fixture::new(), [format!("assert {addresses} == {{b'0'}}")]).work_inside(&[]);
    attempts(&Fixture::new(), [format!("assert {addresses} != {{b'0'}}")]).work_outside();
}

#[test]
fn a_program_that_closes_its_memory_can_still_write() {
    as_the_kernel_does(&[
        &format!("assert libc.prctl({}, 0, 0, 0, 0) == 0", libc::PR_SET_DUMPABLE),
        "open('file', 'x').close(); os.rename('file', 'other')",
    ]);
}

#[test]
fn a_secret_that_the_host_replaces_is_hidden_again() {
    let fx = Fixture::new();
    write(fx.workspace.join(".env"), "first");
    let script = "echo ready; while read line; do echo \"[$(sed /^#/d .env)]\"; done";
    let mut run = Live::start(&mut fx.confined_command(&[], script));
    fx.plain("printf second > draft; mv draft .env").ok();
    support::wait_until("the mask is renewed", || {
        run.say("look");
        run.line() == "[]\n"
    });
    run.finish().ok();
    assert_eq!(read(fx.workspace.join(".env")), "second");
}

#[test]
fn a_program_runs_straight_after_it_is_written() {
    as_the_kernel_does(&["
program = open('/bin/true', 'rb').read()
for round in range(200):
    file = os.open('fresh', os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755)
    os.write(file, program)
    os.close(file)
    subprocess.run('./fresh', check=True)"]);
}

#[test]
fn a_signal_never_makes_a_call_run_twice() {
    as_the_kernel_does(&["
caught = []
signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
while len(caught) < 500:
    os.mkdir('folder')
    os.close(os.open('folder/file', os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    os.unlink('folder/file')
    os.rmdir('folder')
signal.setitimer(signal.ITIMER_REAL, 0)"]);
}

#[test]
fn self_in_proc_and_dev_means_the_caller() {
    as_the_kernel_does(&["
os.mkdir('sub')
os.chdir('sub')
file = os.open('file', os.O_WRONLY | os.O_CREAT, 0o644)
for folder in ['/proc/self/fd', '/proc/thread-self/fd', '/dev/fd', '/proc/%d/fd' % os.getpid()]:
    with open('%s/%d' % (folder, file), 'a') as again: again.write('x')
with open('/proc/self/cwd/file', 'a') as again: again.write('y')
subprocess.run('printf z >> /dev/stdout', shell=True, stdout=file, check=True)
assert open('file').read() == 'xxxxyz'"]);

    let fx = Fixture::new();
    let script = "echo out > /dev/stdout; echo err > /dev/stderr";
    let piped = fx.confined(script).ok();
    assert_eq!((&*piped.stdout, &*piped.stderr), ("out\n", "err\n"));
    let log = fx.outside.join("log");
    finish(fx.confined_command(&[], script).stdout(fs::File::create(&log).unwrap())).ok();
    assert_eq!(read(log), "out\n");
}

#[test]
fn a_stream_can_be_reopened_for_reading_only_if_it_is_open_for_reading() {
    let fx = Fixture::new();
    let path = fx.outside.join("input");
    write(&path, "canary");
    for readable in [true, false] {
        let stream = || fs::File::options().read(readable).write(true).open(&path).unwrap();
        let cat = |mut command: std::process::Command| command.stdin(stream()).output().unwrap();
        let mut bare = fx.command("cat");
        bare.arg("/dev/stdin");
        assert_eq!(cat(bare).stdout, b"canary");
        let inside = cat(fx.confined_command(&[], "cat /dev/stdin"));
        assert_eq!(inside.stdout == b"canary", readable, "{inside:?}");
    }
}

#[test]
fn each_callers_umask_applies() {
    as_the_kernel_does(&["
for mask in [0o077, 0, 0o027]:
    os.umask(mask)
    subprocess.run('umask 222; touch child%d' % mask, shell=True, check=True)
    open('file%d' % mask, 'x').close()
    os.mkdir('folder%d' % mask)
    os.mkfifo('fifo%d' % mask)
    socket.socket(socket.AF_UNIX).bind('socket%d' % mask)
    mode = lambda name: os.stat(name + str(mask)).st_mode & 0o777
    assert mode('file') == mode('fifo') == 0o666 & ~mask
    assert mode('folder') == mode('socket') == 0o777 & ~mask
    assert mode('child') == 0o444"]);
}

#[test]
fn an_unnamed_file_can_be_filled_and_then_linked() {
    as_the_kernel_does(&["
file = os.open('.', os.O_TMPFILE | os.O_RDWR, 0o600)
os.write(file, b'content')
os.fchmod(file, 0o640)
assert os.listdir() == []
os.link('/proc/self/fd/%d' % file, 'named', src_dir_fd=os.open('.', os.O_PATH))
assert open('named').read() == 'content' and os.stat('named').st_mode & 0o777 == 0o640"]);
}

#[test]
fn a_fifo_that_waits_for_its_reader_holds_up_no_other_call() {
    let script = "mkfifo fifo; echo through > fifo & sleep 0.2; touch other; cat fifo; wait";
    let done = Fixture::new().confined_with(&["--timeout", "60s"], script).ok();
    assert_eq!(done.stdout, "through\n");
}

#[test]
fn an_open_at_the_descriptor_limit_changes_nothing() {
    as_the_kernel_does(&["
with open('file', 'w') as file: file.write('content')
resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
held = [0]
while held[-1] < 19: held.append(os.dup(0))
for name in ['file', 'new']:
    try: open(name, 'w')
    except OSError as error: assert error.errno == 24
    else: assert False
os.close(held[3])
assert open('file').read() == 'content' and not os.path.exists('new')
open('new', 'w').close()"]);
}

#[test]
fn a_file_that_is_made_without_its_set_id_bits_is_reported() {
    let fx = Fixture::new();
    let script = format!("{PYTHON} -c 'import os; os.open(\"file\", os.O_CREAT, 0o4700)'");
    fx.confined(&script).ok();
    let is_set_id = fx.workspace.join("file").metadata().unwrap().mode() & 0o4000 != 0;
    assert_eq!(is_set_id, !support::is_root());
    assert_eq!(fx.ari(&["why"]).stdout.contains("without those bits"), !is_set_id);
}

#[test]
fn errors_are_the_kernels_own() {
    let statements = [
        "open('file', 'x').close(); os.mkdir('folder'); os.symlink('loop', 'loop')",
        "open('file', 'x')",
        "open('missing/file', 'w')",
        "open('file/below', 'w')",
        "open('folder', 'w')",
        "open('new/', 'w')",
        "open('loop', 'w')",
        "open('x' * 256, 'w')",
        "open('', 'w')",
        "os.mkdir('folder')",
        "os.mkdir('/usr')",
        "os.rmdir('file')",
        "os.rmdir('folder/.')",
        "os.unlink('folder')",
        "os.unlink('missing')",
        "os.rename('file', 'folder')",
        "os.rename('folder', 'file')",
        "os.rename('folder', 'folder/inner')",
        "os.link('folder', 'second')",
        "os.truncate('folder', 0)",
        "os.chmod('missing', 0)",
        "os.fchmod(99, 0)",
        "os.mkdir('x', dir_fd=99)",
        "socket.socket(socket.AF_UNIX).bind('file')",
        &format!("syscall({}, -100, 1, 0o700)", libc::SYS_mkdirat),
    ];
    let named = |outcomes: Vec<String>| statements.iter().zip(outcomes).collect::<Vec<_>>();
    let expected = named(attempts(&Fixture::new(), statements).plain());
    assert_eq!(named(attempts(&Fixture::new(), statements).confined(&[])), expected);
}

#[test]
fn a_file_with_a_name_outside_gets_a_private_copy_before_it_changes() {
    for change in ["echo more >> shared", "chmod 600 shared", "touch -d @1 shared"] {
        let fx = Fixture::new();
        let store = write(fx.outside.join("store"), "content\n");
        let describe = |path: &Path| {
            let file = path.metadata().unwrap();
            (read(path), file.mode(), file.modified().unwrap())
        };
        let (before, shared) = (describe(&store), fx.workspace.join("shared"));
        fs::hard_link(&store, &shared).unwrap();
        fx.confined(change).ok();
        assert_eq!(describe(&store), before, "{change}");
        assert!(describe(&shared) != before && read(&shared).starts_with("content"), "{change}");
        fx.plain(&format!("ln -f {store:?} shared; {change}")).ok();
        assert_ne!(describe(&store), before, "{change}");
    }
}

#[test]
fn neither_an_outside_file_nor_a_protected_one_can_be_linked() {
    let fx = Fixture::new();
    write(fx.workspace.join(".envrc"), "x");
    attempts(&fx, [format!("os.link({:?}, 'near')", write(fx.outside.join("far"), "x"))])
        .fail_inside(&["--read", text(&fx.outside)], &["EXDEV"])
        .work_outside();
    attempts(&fx, ["os.link('.envrc', 'alias')"]).fail_inside(&[], &["EACCES"]).work_outside();
}

#[test]
fn the_commands_own_sockets_work() {
    as_the_kernel_does(&["
places = ['own.sock', os.environ.get('TMPDIR', os.getcwd()) + '/temporary.sock', '']
for family, address in [(socket.AF_UNIX, place) for place in places] + [(socket.AF_INET, ('127.0.0.1', 0))]:
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address)
    server.listen()
    client.connect(server.getsockname())
    client.send(b'x')
    assert server.accept()[0].recv(1) == b'x'"]);
}

#[test]
fn an_abstract_name_is_free_again_once_its_socket_is_closed() {
    as_the_kernel_does(&["
for round in range(2):
    with socket.socket(socket.AF_UNIX) as own: own.bind(chr(0) + os.getcwd())"]);
}

#[test]
fn a_host_socket_is_closed_even_inside_a_grant() {
    let fx = Fixture::new();
    let [stream, other, datagram] =
        ["stream", "other", "datagram"].map(|name| fx.workspace.join(name));
    let name = text(fx.home.parent().unwrap());
    let _listening = (
        [&stream, &other].map(|path| UnixListener::bind(path).unwrap()),
        UnixDatagram::bind(&datagram).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
    );
    let connect = |path: &str| format!("socket.socket(socket.AF_UNIX).connect('{path}')");
    let sender = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)";
    let (closed, flags) =
        (&["EACCES", "EPERM", "ECONNREFUSED", "EAFNOSUPPORT"], ["--allow-socket", "stream"]);
    attempts(&fx, [connect("stream")]).fail_inside(&[], closed).work_inside(&flags);
    let others = [
        connect("other"),
        connect(&format!("\\0{name}")),
        format!("{sender}.sendto(b'x', 'datagram')"),
        format!("{sender}.sendmsg([b'x'], [], 0, 'datagram')"),
    ];
    attempts(&fx, others).fail_inside(&[], closed).fail_inside(&flags, closed).work_outside();
}
