//! Programs that ignore `HOME` and `TMPDIR`, or use what a namespace would make private. Each test
//! expects the same of every kind of host.

use crate::support::{has_namespaces, wait_until};
use crate::*;

/// A path in /tmp that the host does not have.
fn unused_in_tmp(fx: &Fixture) -> PathBuf {
    Path::new("/tmp").join(fx.home.parent().unwrap().file_name().unwrap())
}

/// The script prints the same inside as outside, with nothing denied, and leaves nothing at `top`.
#[track_caller]
fn works_in(fx: &Fixture, top: &Path, script: &str) {
    let script = format!("top={top:?}; {script}");
    let inside = fx.confined(&script).ok();
    assert!(!top.exists() && !inside.stderr.contains("denied"), "{inside:#?}");
    let outside = fx.plain(&script);
    fs::remove_dir_all(top).unwrap();
    assert_eq!(inside.stdout, outside.ok().stdout);
}

const EVERYDAY: &str = r##"
    mkdir -p $top/a/b; echo one > $top/a/file; test -f $top/a/file -a -w $top/a/file -a ! -x $top/a/file
    cp $top/a/file $top/a/b; cp -r $top/a $top/copy; mv $top/copy/file $top/moved; ln -s $top/a $top/link
    cat $top/link/b/file $top//./a/../moved; ls -lR $top/a 2>&1 | grep -v ^total | wc -l; stat -f $top/a > /dev/null
    (cd $top/a; echo two > b/relative; pwd); cat $top/a/b/relative; find $top -type f | sort
    printf '#!/bin/sh\necho "$@"' > $top/script; chmod +x $top/script; $top/script three
    cp /bin/sh $top/sh; printf "#!$top/sh -e\necho \$0 \$#" > $top/script; $top/script $(seq 100)
    PATH=$top:$PATH; script; ! test -e $top/missing; rm -r $top/copy; ls $top
    python3 -c "import os, shutil; print(os.path.realpath('$top/a/b')); shutil.rmtree('$top/a')"
"##;

#[test]
fn everyday_work_in_a_spelled_out_tmp() {
    let fx = Fixture::new();
    works_in(&fx, &unused_in_tmp(&fx), EVERYDAY);
}

#[test]
fn everyday_work_under_the_real_home_folders_path() {
    let fx = Fixture::new();
    works_in(&fx, &fx.home.join(".tool"), EVERYDAY);
    assert_eq!(fx.confined("cat ~/.tool/moved").ok().stdout, "one\n");
}

#[test]
fn a_cache_is_the_same_under_its_real_path() {
    let fx = Fixture::new();
    let hosts = write(fx.home.join(".m2/repository/a/old"), "host\n");
    let folder = text(hosts.parent().unwrap());
    let script = format!(
        "test ! -L {folder}; echo new > {folder}/new; echo run >> {folder}/old; test -f {folder}/new
         cat {folder}/new ~/.m2/repository/a/old; ls {folder}"
    );
    assert_eq!(fx.confined(&script).ok().stdout, "new\nhost\nrun\nnew\nold\n");
    assert_eq!(fx.plain(&format!("cat {folder}/*")).ok().stdout, "host\n");
}

#[test]
fn mkdir_finds_its_way_to_the_private_folders() {
    let script = "mkdir -p $TMPDIR/a/b ~/.x/y; touch $TMPDIR/a/b/c ~/.x/y/z; mkdir -p $PWD/d/e";
    for fx in [Fixture::new(), Fixture::under("/tmp")] {
        fx.confined(script).ok();
        assert!(fx.workspace.join("d/e").is_dir());
    }
}

#[test]
fn threads_enter_and_run_what_is_in_tmp_while_signals_arrive() {
    let program = "
import os, shutil, signal, subprocess, sys, threading
top = sys.argv[1]; os.mkdir(top); shutil.copy('/bin/true', top); done = []
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
def work():
    for _ in range(25):
        os.chdir(top); os.statvfs(top); subprocess.run([top + '/true'], cwd=top, check=True); done.append(1)
threads = [threading.Thread(target=work) for _ in range(3)]
[thread.start() for thread in threads]; work(); [thread.join() for thread in threads]
signal.setitimer(signal.ITIMER_REAL, 0); print(len(done))";
    let fx = Fixture::new();
    let done = fx.ari(&["run", "--", PYTHON, "-c", program, text(&unused_in_tmp(&fx))]);
    assert_eq!(done.ok().stdout, "100\n");
}

const SYSTEM_V: &str = "import ctypes, os, sys
c = ctypes.CDLL(None, use_errno=True); c.shmat.restype = ctypes.c_long
record = ctypes.create_string_buffer(256); create, exclusive = 0o1600, 0o2000
";

#[test]
fn system_v_objects_work_by_key_and_id() {
    let program = "
key = os.getpid() + 0x41520000
memory = c.shmget(key, 4096, create | exclusive)
print(c.shmget(key, 4096, create | exclusive), c.shmget(key, 8192, 0), c.shmget(key, 1, 0) == memory)
if not os.fork():
    ctypes.memmove(c.shmat(memory, None, 0), b'shared', 6); os._exit(0)
os.wait(); print(ctypes.string_at(c.shmat(memory, None, 0)), c.shmctl(memory, 0, None), c.shmget(key, 1, 0))
lock = c.semget(key, 1, create); print(c.semop(lock, bytes([0, 0, 2, 0, 0, 0]), 1), c.semctl(lock, 0, 12), c.semctl(lock, 0, 0))
queue = c.msgget(0, create); c.msgsnd(queue, bytes([1] + [0] * 7) + b'note', 4, 0)
print(c.msgrcv(queue, record, 9, 0, 0), c.msgctl(queue, 0, None))";
    let (fx, program) = (Fixture::new(), format!("{SYSTEM_V}{program}"));
    let expected = "-1 -1 True\nb'shared' 0 -1\n0 2 0\n4 0\n";
    assert_eq!(finish(fx.command(PYTHON).args(["-c", &program])).ok().stdout, expected);
    assert_eq!(fx.ari(&["run", "--", PYTHON, "-c", &program]).ok().stdout, expected);
}

#[test]
fn the_hosts_system_v_memory_is_found_neither_by_key_nor_by_id() {
    let fx = Fixture::new();
    let owner = "key = os.getpid() + 0x41530000; memory = c.shmget(key, 4096, create | exclusive)
print('ready'); print(key, memory, flush=True); sys.stdin.read(); c.shmctl(memory, 0, None)";
    let mut owner = Live::start(fx.command(PYTHON).args(["-c", &format!("{SYSTEM_V}{owner}")]));
    let look = format!(
        "{SYSTEM_V}key, memory = map(int, '{}'.split()); by_index = 13
print([it >= 0 for it in [c.shmget(key, 0, 0), c.shmat(memory, None, 0), c.shmctl(memory, 2, record), c.shmctl(memory & 0x7fff, by_index, record)]])",
        owner.line().trim()
    );
    let outside = finish(fx.command(PYTHON).args(["-c", &look]));
    let inside = fx.ari(&["run", "--", PYTHON, "-c", &look]);
    owner.finish().ok();
    assert_eq!(outside.stdout, "[True, True, True, True]\n");
    assert_eq!(inside.stdout, "[False, False, False, False]\n");
}

#[test]
fn a_runs_system_v_memory_ends_with_it_whoever_is_killed() {
    let fx = Fixture::new();
    for (round, victim) in ["nobody", "supervisor", "keeper"].into_iter().enumerate() {
        // Its size tells it from those of other tests.
        let size = (std::process::id() as usize * 4 + round + 100_000).to_string();
        let exists = || {
            read("/proc/sysvipc/shm").lines().any(|it| it.split_whitespace().nth(3) == Some(&size))
        };
        let program = format!(
            "{SYSTEM_V}assert c.shmget(0, {size}, create) >= 0; print('ready', flush=True); sys.stdin.read()"
        );
        let run = Live::start(&mut fx.ari_command(&["run", "--", PYTHON, "-c", &program]));
        assert_eq!(exists(), !has_namespaces());
        let children = read(format!("/proc/{0}/task/{0}/children", run.pid()));
        let keeper = Pid::from_raw(children.split(' ').next().unwrap().parse().unwrap());
        match victim {
            "supervisor" => run.signal(Signal::SIGKILL),
            "keeper" => kill(keeper, Signal::SIGKILL).unwrap(),
            _ => {}
        }
        run.finish();
        wait_until("the segment is gone", || !exists());
    }
}

#[test]
fn interfaces_are_listed_through_a_udp_socket() {
    let statements = [
        "udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(('', 0))",
        // SIOCGIFADDR.
        "assert fcntl.ioctl(udp, 0x8915, b'lo'.ljust(40, b'\\0'))[20:24] == bytes([127, 0, 0, 1])",
        "assert 'lo' in dict(socket.if_nameindex()).values()",
    ];
    attempts(&Fixture::new(), statements).work_inside(&[]).work_outside();
}

#[test]
fn no_way_to_send_a_datagram_reaches_the_host() {
    let (fx, server) = (Fixture::new(), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let to = format!("('127.0.0.1', {})", server.local_addr().unwrap().port());
    let sends = [
        "udp.sendto(word, TO)",
        "udp.sendmsg([word], [], 0, TO)",
        "udp.sendto(word[:1], socket.MSG_MORE, TO); udp.send(word[1:])",
        // UDP_CORK, and then MSG_PROBE, which starts a datagram without making room for it.
        "udp.setsockopt(17, 1, 1); udp.sendto(b'', 0x10, TO); udp.sendto(word, TO); udp.setsockopt(17, 1, 0)",
        "udp.connect(TO); udp.send(word)",
        "syscall(CONNECT, udp.fileno(), bytes(16), 16); udp.sendto(word, TO)",
    ];
    let with_word = |word: &str| {
        let start = format!("udp = socket.socket(type=socket.SOCK_DGRAM); word = b'{word}'");
        let sends = sends
            .map(|it| it.replace("TO", &to).replace("CONNECT", &libc::SYS_connect.to_string()));
        attempts(&fx, sends.map(|send| format!("{start}; {send}")))
    };
    with_word("inner").confined(&[]);
    with_word("outer").work_outside();
    for _ in sends {
        let mut word = [0; 5];
        server.recv(&mut word).unwrap();
        assert_eq!(&word, b"outer");
    }
}

#[test]
fn a_datagram_that_namespaces_would_carry_is_explained() {
    let fx = Fixture::new();
    // Gives the summary, and what `why` says.
    let told = |statement: &str| {
        let script = format!(
            "{PYTHON} -c \"from socket import *; a, b = socket(2, 2), socket(2, 2); {statement}\""
        );
        fx.plain(&script).ok();
        let run = fx.confined(&script);
        [run.stderr, fx.ari(&["why"]).stdout].map(|text| text.contains("a run has no UDP"))
    };
    let lacks_udp = !crate::support::has_namespaces();
    let bind = "a.bind(('127.0.0.1', 0)); to = a.getsockname()";
    for send in ["b.sendto(b'x', to)", "b.connect(to); b.send(b'x')"] {
        assert_eq!(told(&format!("{bind}; {send}; a.recv(1)")), [lacks_udp; 2], "{send}");
    }
    assert_eq!(told(&format!("{bind}; b.sendmsg([b'x'], [], 0, to)")), [false, lacks_udp]);
    // As the C library does to sort addresses.
    let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    assert_eq!(told(&format!("b.connect(('127.0.0.1', {port}))")), [false; 2]);
}

/// `du` and `rm -r` start each `stat` from a descriptor, and the keeper is not asked.
#[test]
fn a_walk_finds_the_private_files_without_the_keeper() {
    use ari_supervise::sandbox::linux::syscalls::{Action, Intercepts, action_for, table_for};

    let script = "mkdir -p /tmp/walk/a; printf 123 > /tmp/walk/a/b; find /tmp/walk -type f -printf '%p %s\\n'
                  rm -r /tmp/walk; test ! -e /tmp/walk";
    assert_eq!(Fixture::new().confined(script).ok().stdout, "/tmp/walk/a/b 3\n");
    let stat = |every_stat, base: i32| {
        let intercepts =
            Intercepts { supervises: true, every_open: true, every_stat, ..Default::default() };
        action_for(&table_for(&intercepts), libc::SYS_newfstatat, &[base as u64, 0, 0, 0, 0, 0])
    };
    assert_eq!(stat(false, 3), Action::Allow);
    assert_eq!([stat(true, 3), stat(false, libc::AT_FDCWD)], [Action::Notify; 2]);
}
