//! The `audit` guarantee, with real runs.

use std::collections::HashMap;
use std::fs;
use std::process::{Child, Stdio};
use std::time::Instant;

use ari_supervise::audit::fingerprint;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{finish, read, skip, wait_until, write};
use crate::*;

fn start(fx: &Fixture, script: &str) -> Child {
    fx.confined_command(&["--quiet"], script).stdout(Stdio::null()).spawn().unwrap()
}

/// Each run's start and end events, in order.
fn actions_by_run(fx: &Fixture) -> HashMap<String, Vec<String>> {
    let mut runs = HashMap::<_, Vec<_>>::new();
    for event in listed(fx, &[]) {
        if let Some(action @ ("run_started" | "run_ended")) = event["action"].as_str() {
            let run = event["details"]["run"].as_str().unwrap();
            runs.entry(run.to_owned()).or_default().push(action.to_owned());
        }
    }
    runs
}

#[test]
fn two_hundred_runs_at_once_leave_one_chain_with_every_event() {
    let fx = Fixture::new();
    let runs: Vec<_> = (0..200).map(|_| start(&fx, "true")).collect();
    for mut run in runs {
        assert!(run.wait().unwrap().success());
    }
    verify(&fx, &[]).ok();
    let runs = actions_by_run(&fx);
    assert_eq!(runs.len(), 200);
    assert!(runs.values().all(|actions| actions == &["run_started", "run_ended"]), "{runs:?}");
}

#[test]
fn two_hundred_kills_leave_a_valid_chain_that_knows_every_command() {
    let fx = Fixture::new();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    // The kills are spread over the length of a run on this machine, and a little past it.
    let began = Instant::now();
    Fixture::new().confined("true").ok();
    let mut length = began.elapsed();
    let mut completed = Vec::new();
    append(&fx, 0..1);
    for round in 0..200 {
        let marker = format!("ran-{round}-");
        let mut command = fx.ari_command(&["run", "--quiet", "--", "mkdir", &marker]);
        let mut run = command.stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(length.mul_f64(random.random_range(0.0..1.0)));
        run.kill().unwrap();
        let status = run.wait().unwrap();
        assert!(matches!(status.code(), None | Some(0)), "round {round}: {status}");
        length = length.mul_f64(if status.success() { 0.8 } else { 1.05 });
        completed.extend(status.success().then_some(marker));
        verify(&fx, &[]).ok();
    }
    assert!((1..200).contains(&completed.len()), "{} runs were not killed", completed.len());

    fx.confined("true").ok();
    assert_eq!(verify(&fx, &[]).ok().json()["notes"], json!([]));
    let starts = json!(listed(&fx, &["--action", "run_started"])).to_string();
    for entry in fs::read_dir(&fx.workspace).unwrap() {
        let marker = entry.unwrap().file_name().into_string().unwrap();
        assert!(starts.contains(&marker), "{marker} ran off the record");
    }
    assert!(listed(&fx, &["--action", "run_ended"]).len() > completed.len());
}

#[test]
fn the_command_waits_for_its_start_event() {
    let fx = with_events(1);
    let head = fs::File::open(fx.state().join("audit-head/head")).unwrap();
    head.lock().unwrap();
    let mut command = fx.confined_command(&[], "touch started; cat");
    let mut run = command.stdin(Stdio::piped()).spawn().unwrap();
    let waiting = format!(" WRITE {} ", run.id());
    wait_until("the run waits for the chain", || {
        read("/proc/locks").lines().any(|lock| lock.contains("->") && lock.contains(&waiting))
    });
    // Long enough for a command that did not wait.
    Fixture::new().confined("touch started").ok();
    assert!(!fx.workspace.join("started").exists());

    head.unlock().unwrap();
    wait_until("the command starts", || fx.workspace.join("started").exists());
    assert!(actions_by_run(&fx).into_values().eq([["run_started"]]));
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_changed_record_of_real_runs_fails_and_a_changed_end_stops_the_next_run() {
    let fx = Fixture::new();
    fx.confined("true").ok();
    fx.confined("true").ok();
    let lines = stored_lines(&fx);
    let last = lines.len() - 1;
    let (mut edited, mut swapped) = (lines.clone(), lines.clone());
    edited[last] = edited[last].replace("run_ended", "run_endeD");
    swapped.swap(last - 1, last);
    for (changed, index) in
        [(&edited[..], last), (&swapped, last - 1), (&lines[1..], 0), (&lines[..last], last)]
    {
        write(segment(&fx), changed.concat());
        assert_broken(verify(&fx, &[]), index as u64, "broken");
        let refused = fx.confined("touch ran");
        assert!(refused.code == 125 && refused.stderr.contains("audit verify"), "{refused:#?}");
        assert!(!fx.workspace.join("ran").exists());
    }
    write(segment(&fx), lines.concat());
    fx.confined("touch ran").ok();
    assert!(fx.workspace.join("ran").exists());
}

#[test]
fn a_start_event_that_is_cut_short_refuses_the_run_and_leaves_the_chain_valid() {
    let fx = Fixture::new();
    // Long enough that no other file of a run comes near the log's size.
    let words: Vec<String> = (0..5000).map(|word| word.to_string()).collect();
    finish(fx.ari_command(&["run", "--", "true"]).args(words)).ok();
    let before = read(segment(&fx));
    let limit = format!("--fsize={}", before.len() + 100);
    let mut command = fx.command("env");
    command.args(["--ignore-signal=XFSZ", "prlimit", &limit]).arg(support::binary());
    let refused = finish(command.args(["run", "--", "mkdir", "ran"]));
    assert!(refused.code == 125 && refused.stderr.contains("on the record"), "{refused:#?}");
    assert!(!fx.workspace.join("ran").exists());
    assert_eq!(read(segment(&fx)), before);
    fx.confined("mkdir ran").ok();
    verify(&fx, &[]).ok();
}

#[test]
fn a_full_disk_refuses_the_run_and_leaves_the_chain_valid() {
    if !support::has_namespaces() {
        return support::not_in_this_pass("this host cannot mount a small disk");
    }
    let fx = Fixture::new();
    if fx.plain("unshare -Urm mount -t tmpfs tmpfs .").code != 0 {
        return skip("mounting a small disk needs user namespaces");
    }
    // The log gets a disk of its own, so that nothing else fails first. The long arguments make an
    // event that cannot fit in the last block.
    let script = r#"
        mkdir -p ~/.ari/audit
        mount -t tmpfs -o size=1m tmpfs ~/.ari/audit
        "$0" run -- mkdir before
        cp ~/.ari/audit/*.jsonl ~/earlier
        cat /dev/zero > ~/.ari/audit/filler 2> /dev/null || true
        "$0" run -- sh -c 'mkdir${IFS}full' $(seq 20000) || echo "status $?"
        cmp ~/.ari/audit/*.jsonl ~/earlier
        "$0" audit verify
        test ! -e full
        rm ~/.ari/audit/filler
        "$0" run -- sh -c 'mkdir${IFS}full' $(seq 20000)
        "$0" audit verify
    "#;
    let mut command = fx.command("unshare");
    let done = finish(command.args(["-Urm", "sh", "-ec", script]).arg(support::binary())).ok();
    assert!(done.stdout.starts_with("status 125\n"), "{done:#?}");
    assert!(done.stderr.contains("No space left") && done.stderr.contains("free some space"));
    assert!(fx.workspace.join("full").exists());
}

#[test]
fn prompts_and_keys_are_never_stored() {
    let fx = Fixture::new();
    let (typed, in_file) = ("rename the walrus module", "describe the narwhal\n");
    let (real, flagged) = (format!("sk-proj-{}", "Ab3x".repeat(12)), "q7Lm2Zp9Rt4Vw8Xy");
    write(fx.workspace.join("prompt"), in_file);
    let mut command = fx.ari_command(&["run", "--prompt-file", "prompt"]);
    command.env("OPENAI_API_KEY", &real).args(["--upstream", "openai=http://127.0.0.1:1"]);
    command.args(["--", "sh", "-c", r#"cat; echo "$@""#, "sh", "plain-word", typed]);
    let seen = finish(command.args(["--api-key", flagged, &real])).ok().stdout;

    let stored = read(segment(&fx));
    for secret in ["walrus", "narwhal", flagged, &real] {
        assert!(seen.contains(secret), "the command never got {secret}");
        assert!(!stored.contains(secret), "{stored}");
    }
    assert!(stored.contains("plain-word"), "{stored}");
    for prompt in [typed, in_file] {
        let plain = fingerprint(prompt.as_bytes());
        assert!(!stored.contains(plain["sha256"].as_str().unwrap()), "{stored}");
        let keyed = |fx: &Fixture| {
            let mut command = fx.ari_command(&["audit", "fingerprint"]);
            crate::support::finish_with_input(&mut command, prompt.as_bytes()).ok().json()
        };
        assert_eq!(keyed(&fx)["length"], prompt.len());
        assert!(stored.contains(&keyed(&fx).to_string()), "{stored}");
        assert_ne!(keyed(&fx), keyed(&with_events(1)));
    }
}

#[test]
fn the_command_cannot_reach_the_chain_or_its_key() {
    let fx = with_events(1);
    let state = fx.state().display().to_string();
    for attempt in [
        format!("cat {state}/audit-head/key > /dev/null"),
        format!("test -s {0} && : >> {0}", segment(&fx).display()),
    ] {
        fx.plain(&attempt).ok();
        let confined = fx.confined(&format!("echo tried; ({attempt}) || echo denied"));
        assert_eq!(confined.ok().stdout, "tried\ndenied\n");
    }
    verify(&fx, &[]).ok();
}

#[test]
fn a_password_among_the_arguments_is_stored_nowhere() {
    let fx = Fixture::new();
    let run = ["run", "--", "echo", "mysql", "-pHunter2x", "-h", "db"];
    assert!(fx.ari(&run).ok().stdout.contains("Hunter2x"));
    fx.ari(&["run", "--", "echo", "sshpass", "-p", "Hunter2x", "ssh", "host"]).ok();
    assert_eq!(fx.plain("grep -rl sshpass ~/.ari | wc -l").ok().stdout, "2\n");
    assert_eq!(fx.plain("grep -rl Hunter2x ~/.ari || true").ok().stdout, "");
}
