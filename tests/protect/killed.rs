//! What the end of a run must do is done also after `kill -9`.

use std::fs::{self, DirEntry};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{REPOSITORY, denials, prepared};
use crate::support::{Fixture, read, wait_until};

const ARM: &str = "echo AIDER_LOAD=steps >.env; mkdir new; echo x >new/.envrc; echo >agent.toml
    GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~ >/dev/null 2>&1
    echo 'exec touch ran' >>.git/rebase-merge/git-rebase-todo; mkdir last; echo ready; read never";
const TODO: &str = ".git/rebase-merge/git-rebase-todo";
/// The `.env` is disarmed at once. The rebase's command has its guard, and is no comment yet.
const LIVE: [bool; 2] = [false, true];

fn is_armed(fx: &Fixture) -> [bool; 2] {
    let starts =
        |file: &str, text| read(fx.workspace.join(file)).lines().any(|line| line.starts_with(text));
    [starts(".env", "AIDER_LOAD"), starts(TODO, "exec")]
}

/// Each thread stops in its own time.
fn stop(process: Pid) {
    kill(process, Signal::SIGSTOP).unwrap();
    let threads = || fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let is_stopped = |thread: DirEntry| {
        fs::read_to_string(thread.path().join("status")).is_ok_and(|it| it.contains("(stopped)"))
    };
    wait_until("every thread has stopped", || threads().all(is_stopped));
}

fn killed(supervisor: bool, keeper: bool) -> Fixture {
    let fx = prepared(&format!("{REPOSITORY} echo two >file; git commit -qam two"));
    let mut command = fx.confined_command(&[], ARM);
    let mut run =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (_stdin, mut line) = (run.stdin.take(), String::new());
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!((&*line, is_armed(&fx)), ("ready\n", LIVE));

    let child = read(format!("/proc/{0}/task/{0}/children", run.id())).trim().parse().unwrap();
    let victims = [(keeper, child), (supervisor, run.id() as i32)];
    let victims = victims.iter().filter(|victim| victim.0).map(|victim| Pid::from_raw(victim.1));
    // Stopped first, so that neither outlives the other.
    victims.clone().for_each(stop);
    victims.for_each(|victim| _ = kill(victim, Signal::SIGKILL));
    run.wait().unwrap();
    fx
}

fn is_finished(fx: &Fixture) {
    let diff = fx.ari(&["diff", "--json"]).json();
    assert!(diff["flagged"].to_string().contains("new/.envrc"), "{diff}");
    assert_eq!(is_armed(fx), [false; 2]);
    assert_eq!(denials(fx).len(), 2);
    assert_eq!(fx.confined_with(&["--profile", "agent.toml"], "true").code, 125);
    assert_eq!(fs::read_dir(fx.state().join("unfinished")).unwrap().count(), 0);
}

#[test]
fn the_keeper_finishes_for_the_supervisor() {
    let fx = killed(true, false);
    wait_until("the keeper has disarmed both", || is_armed(&fx) == [false; 2]);
    is_finished(&fx);
}

#[test]
fn the_supervisor_finishes_for_the_keeper() {
    let fx = killed(false, true);
    assert_eq!(is_armed(&fx), [false; 2]);
    is_finished(&fx);
}

#[test]
fn the_next_command_finishes_for_both() {
    let fx = killed(true, true);
    assert_eq!(is_armed(&fx), LIVE);
    is_finished(&fx);
}

#[test]
fn the_next_run_finishes_for_both_and_says_so() {
    let fx = killed(true, true);
    let run = fx.confined("true").ok();
    assert!(run.stderr.contains("was killed") && run.stderr.contains("new/.envrc"), "{run:#?}");
    assert_eq!(is_armed(&fx), [false; 2]);
}

#[test]
fn undo_takes_a_disarmed_file_for_the_runs() {
    for (supervisor, keeper) in [(true, false), (false, true), (true, true)] {
        let fx = killed(supervisor, keeper);
        let undone = fx.ari(&["undo"]);
        let is_back = undone.code == 0 && !fx.workspace.join(".env").exists();
        assert!(is_back, "{supervisor} {keeper}: {undone:#?}");
    }
}

#[test]
fn undo_leaves_a_disarmed_file_that_the_user_has_edited() {
    let fx = killed(true, true);
    fx.plain(&format!("echo '# mine' >>{TODO}")).ok();
    fx.ari(&["undo"]);
    assert_eq!(
        read(fx.workspace.join(TODO)),
        "# exec touch ran
# mine
"
    );
}

#[test]
fn what_the_keeper_never_saw_is_disarmed_too() {
    let fx = prepared("");
    let script =
        "exec 3>.env; echo ready; read go; echo AIDER_LOAD=steps >&3; echo armed; read never";
    let mut command = fx.confined_command(&[], script);
    let mut run =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = run.stdin.take().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");

    let keeper = read(format!("/proc/{0}/task/{0}/children", run.id())).trim().parse().unwrap();
    stop(Pid::from_raw(keeper));
    writeln!(stdin).unwrap();
    assert_eq!(lines.next().unwrap(), "armed");
    assert_eq!(
        read(fx.workspace.join(".env")),
        "AIDER_LOAD=steps
"
    );

    kill(Pid::from_raw(keeper), Signal::SIGKILL).unwrap();
    run.wait().unwrap();
    assert!(read(fx.workspace.join(".env")).ends_with(
        "
DISABLED_AIDER_LOAD=steps
"
    ));
}
