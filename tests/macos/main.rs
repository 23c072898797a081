//! The real binary under the real Seatbelt. Each denial has a control outside the sandbox.
#![cfg(target_os = "macos")]

#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use support::{Fixture, finish, read, wait_until, write};

/// `script` works outside, and fails inside for the sandbox's reason.
#[track_caller]
fn refused(set_up: &str, script: &str) {
    let [control, confined] = [(); 2].map(|()| Fixture::new());
    [&control, &confined].into_iter().for_each(|fx| _ = fx.plain(set_up).ok());
    control.plain(script).ok();
    let done = confined.confined(script);
    assert!(![0, 125].contains(&done.code), "{script}: {done:#?}");
    assert!(done.stderr.contains("Operation not permitted"), "{script}: {done:#?}");
}

/// A run that has printed its first line, with that line.
fn started(fx: &Fixture, flags: &[&str], script: &str) -> (Child, String) {
    let mut run = fx
        .confined_command(flags, script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (run, line.trim().to_owned())
}

/// Answers every request with `hello`.
fn server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(
                b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello",
            );
        }
    });
    port
}

#[test]
fn statuses_and_streams_pass_through() {
    let fx = Fixture::new();
    let done = fx.confined("echo out; echo err >&2; exit 7");
    assert_eq!((done.code, &*done.stdout), (7, "out\n"));
    assert!(done.stderr.starts_with("err\n"), "{done:#?}");
    assert_eq!(fx.confined("kill -TERM $$").code, 143);
    assert_eq!(fx.confined_with(&["--timeout", "200ms"], "sleep 60").code, 124);
    assert_eq!(fx.ari(&["audit", "verify", "--json"]).ok().json()["valid"], true);
}

#[test]
fn a_commit_and_a_build_work_with_no_flags() {
    let fx = Fixture::new();
    fx.plain("git init -q; echo 'int main(void) { return 0; }' > a.c; echo A=1 > .env").ok();
    fx.confined("cc a.c -o $TMPDIR/a; $TMPDIR/a; git add -A; git commit -qm first").ok();
    assert_eq!(fx.plain("git ls-files").ok().stdout, "a.c\n");
}

#[test]
fn files_outside_the_grants_are_closed() {
    refused("echo a > ../notes", "cat ../notes");
    refused("true", "echo a > ../new");
    refused("echo a > ../notes", "chmod 600 ../notes");
    refused("mkdir -p ../.ari; echo a > ../.ari/token", "cat ../.ari/token");
}

#[test]
fn protected_names_hold_in_any_case_and_against_renames() {
    refused("true", "echo a > .ENVRC");
    refused("git init -q", "echo a > .GIT/Hooks/pre-commit");
    refused("git init -q", "git config core.fsmonitor a");
    refused("mkdir a .vscode", "rmdir .vscode");
    refused("mkdir a", "ln -s a .vscode");
    refused("mkdir a; touch a/.envrc", "mv a b");
    refused("touch .envrc", "ln .envrc other");
}

#[test]
fn a_protected_file_that_comes_in_with_a_folder_is_quarantined() {
    let fx = Fixture::new();
    let script =
        "mkdir $TMPDIR/a; touch $TMPDIR/a/.envrc; chflags uchg $TMPDIR/a/.envrc; mv $TMPDIR/a .";
    let done = fx.confined(script).ok();
    assert!(done.stderr.contains("quarantine") && done.stderr.contains("a/.envrc"), "{done:#?}");
    assert!(!fx.workspace.join("a/.envrc").exists());
}

#[test]
fn a_new_repository_a_workflow_and_a_temporary_folder_need_no_flags() {
    let fx = Fixture::new();
    let script =
        "git init -q; mkdir -p .github/workflows; mktemp -d > .github/workflows/a; git add -A";
    fx.confined(script).ok();
    assert_eq!(fx.plain("git ls-files").ok().stdout, ".github/workflows/a\n");
    assert_eq!(fx.ari(&["release", "--json"]).ok().stdout, "[]\n");
}

#[test]
fn secrets_are_closed_and_why_names_the_flag() {
    refused("echo a > .env", "cat .ENV");
    refused("mkdir a; echo a > a/.env", "mv a b");
    let fx = Fixture::new();
    fx.plain("echo walrus > .env").ok();
    // The system's log may drop a line.
    wait_until("the log shows the denial", || {
        assert_eq!(fx.confined("cat .env").stdout, "");
        fx.ari(&["why"]).stdout.contains("--read")
    });
    assert_eq!(fx.confined_with(&["--read", ".env"], "cat .env").ok().stdout, "walrus\n");
}

#[test]
fn a_port_of_the_host_needs_its_flag() {
    let (fx, port) = (Fixture::new(), server().to_string());
    for way in ["", "--noproxy '' --proxytunnel"] {
        let script = format!("curl -sSf {way} http://127.0.0.1:{port}/");
        assert_eq!(fx.plain(&script).ok().stdout, "hello");
        assert_eq!(fx.confined(&script).stdout, "");
        assert_eq!(fx.confined_with(&["--allow-port", &port], &script).ok().stdout, "hello");
    }
}

#[test]
fn the_gateway_serves_the_run_and_no_other_process() {
    let (fx, port) = (Fixture::new(), server());
    let upstream = format!("openai=http://127.0.0.1:{port}");
    let script = "echo $HTTP_PROXY; read line || true; curl -sS $OPENAI_BASE_URL/models > answer";
    let (mut run, proxy) = started(&fx, &["--upstream", &upstream], script);
    let mut stranger = TcpStream::connect(proxy.trim_start_matches("http://")).unwrap();
    let _ = stranger
        .write_all(b"GET /openai/v1/models HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    assert!(!stranger.read(&mut [0]).is_ok_and(|length| length > 0));
    assert!(run.wait().unwrap().success());
    assert_eq!(read(fx.workspace.join("answer")), "hello");
}

#[test]
fn a_process_outside_cannot_be_signalled() {
    refused("true", &format!("kill -0 {}", std::process::id()));
}

#[test]
fn a_daemon_ends_with_the_run_even_if_the_supervisor_is_killed() {
    // It has a session of its own, and no parent in the run.
    let daemon = r#"perl -MPOSIX -e 'fork && exit; setsid; fork && exit; $| = 1; print "$$\n"; sleep 120'; read line || true"#;
    let id = |line: String| Pid::from_raw(line.parse().unwrap());
    let fx = Fixture::new();
    let mut control = fx.command("sh").args(["-c", daemon]).stdout(Stdio::piped()).spawn().unwrap();
    let survivor =
        id(BufReader::new(control.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    control.wait().unwrap();
    kill(survivor, nix::sys::signal::Signal::SIGKILL).expect("the control's daemon lives on");
    for is_killed in [false, true] {
        let (mut run, line) = started(&fx, &[], daemon);
        is_killed.then(|| run.kill().unwrap());
        run.wait().unwrap();
        let daemon = id(line);
        wait_until("the daemon has ended", || kill(daemon, None).is_err());
    }
}

#[test]
fn a_run_past_its_memory_cap_is_ended() {
    let (fx, hold) = (Fixture::new(), r#"perl -e '$a = "a" x 300e6; sleep shift'"#);
    fx.confined(&format!("{hold} 0")).ok();
    let done = fx.confined_with(&["--memory", "100M"], &format!("{hold} 60"));
    assert!(done.code == 137 && done.stderr.contains("memory limit"), "{done:#?}");
}

#[test]
fn undo_puts_back_what_the_run_changed() {
    let fx = Fixture::new();
    fx.plain("mkdir a; echo 1 > a/one; echo 2 > two").ok();
    fx.confined("rm -r a; echo changed > two; echo new > new").ok();
    assert!(fx.ari(&["diff"]).ok().stdout.contains("two"));
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("ls; cat a/one two").ok().stdout, "a\ntwo\n1\n2\n");
}

#[test]
fn ps_and_kill_reach_a_live_run() {
    let fx = Fixture::new();
    let (mut run, id) = started(&fx, &[], "echo $ARI_RUN; sleep 120");
    assert!(fx.ari(&["ps"]).ok().stdout.contains(&id));
    fx.ari(&["kill", &id]).ok();
    assert_eq!(run.wait().unwrap().code(), Some(143));
}

#[test]
fn a_prompt_file_arrives_and_the_environment_is_cleared() {
    let fx = Fixture::new();
    let prompt = write(fx.outside.join("prompt"), "Fix the tests.");
    let mut run = fx.confined_command(
        &["--prompt-file", prompt.to_str().unwrap()],
        "cat; echo \" ${TOKEN:-none}\"",
    );
    assert_eq!(finish(run.env("TOKEN", "walrus")).ok().stdout, "Fix the tests. none\n");
}

#[test]
fn doctor_states_the_limits_and_selftest_passes() {
    let fx = Fixture::new();
    assert!(fx.ari(&["doctor"]).ok().stdout.contains("What macOS cannot hold"));
    fx.ari(&["selftest"]).ok();
}
