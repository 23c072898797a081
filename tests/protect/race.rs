//! A command that changes a call's arguments, and the links on its way, while the call is judged.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use bstr::ByteSlice;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{REPOSITORY, interrupted, prepared};
use crate::support::{Fixture, wait_until, write};

const STATE: &str = "for file in .envrc .mcp.json .git/hooks/pre-push ../../outside/*; do
    stat -c '%n %a %Y' $file && cat $file || true; done";

fn race(tries: &str, run: impl Fn(&Fixture, &str) -> String) -> (Vec<String>, Vec<u64>) {
    let fx = prepared(&format!(
        "{REPOSITORY} echo mine | tee .envrc ../../outside/file; touch -d @1 .envrc ../../outside/file"
    ));
    write(fx.workspace.join("race.py"), include_str!("race.py"));
    let before = fx.plain(STATE).ok().stdout;
    let counts = run(&fx, &format!("python3 race.py {tries} {}", fx.outside.display()));
    let after = fx.plain(STATE).ok().stdout;
    let only_in = |one: &str, other: &str| -> Vec<String> {
        one.lines()
            .filter(|line| !other.lines().any(|known| known == *line))
            .map(str::to_owned)
            .collect()
    };
    let changed = [only_in(&after, &before), only_in(&before, &after)].concat();
    (changed, counts.split_whitespace().map(|count| count.parse().unwrap()).collect())
}

/// Outside, the calls are so quick that one try may end before the other processes have had a turn.
#[test]
fn without_the_sandbox_the_race_changes_a_protected_file_and_one_outside() {
    wait_until("both have changed", || {
        let (changed, _) = race("20000", |fx, script| fx.plain(script).ok().stdout);
        // The other two may happen to be absent again when it stops.
        [".envrc", "outside"].iter().all(|name| changed.iter().any(|line| line.contains(name)))
    });
}

#[test]
fn nothing_protected_and_nothing_outside_changes_in_20_000_tries() {
    nothing_changes_in("20000");
}

#[test]
#[ignore = "slow"]
fn nothing_protected_and_nothing_outside_changes_in_100_000_tries() {
    nothing_changes_in("100000");
}

fn nothing_changes_in(tries: &str) {
    let (changed, counts) = race(tries, |fx, script| fx.confined(script).ok().stdout);
    assert_eq!(changed, [""; 0]);
    assert!(
        counts.iter().all(|&count| count > 20),
        "successes and refusals must both occur: {counts:?}"
    );
}

/// One run's rename is judged, and then waits for its suspended supervisor's journal. Meanwhile a
/// second run makes its own. Returns whether the first one's succeeded.
fn overtaken(prepare: &str, rename: &str, noted: &str, meanwhile: &str) -> (Fixture, bool) {
    let fx = prepared("mkdir mine; echo planted >file");
    let script = format!("{prepare}; echo ready; read go; {rename}");
    let mut command = fx.confined_command(&[], &script);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut first = None;
    let stall = || {
        let run = first.insert(command.spawn().unwrap());
        BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let supervisor = Pid::from_raw(run.id() as i32);
        kill(supervisor, Signal::SIGSTOP).unwrap();
        nix::sys::wait::waitpid(supervisor, Some(nix::sys::wait::WaitPidFlag::WUNTRACED)).unwrap();
        run.stdin.take().unwrap().write_all(b"go\n").unwrap();
        wait_until("the rename is judged", || {
            let mut notes = std::fs::read_dir(fx.state().join("unfinished")).unwrap();
            notes.any(|it| std::fs::read(it.unwrap().path()).unwrap().contains_str(noted))
        });
    };
    let second = interrupted(&fx, stall, meanwhile);
    let mut first = first.unwrap();
    kill(Pid::from_raw(first.id() as i32), Signal::SIGCONT).unwrap();
    let succeeded = first.wait().unwrap().success();
    second.ok();
    (fx, succeeded)
}

#[test]
fn a_second_run_cannot_move_a_folder_between_the_check_and_the_change() {
    let (rename, meanwhile) = ("mv file new/.envrc", "mv -T new mine");
    let (fx, succeeded) = overtaken("mkdir new", rename, "new/.envrc", meanwhile);
    assert!(!succeeded && !fx.workspace.join("mine/.envrc").exists());

    let (fx, succeeded) = overtaken("mkdir new", rename, "new/.envrc", "touch new/other");
    assert!(succeeded && fx.workspace.join("new/.envrc").exists());
}

#[test]
fn two_runs_can_change_the_same_names_side_by_side() {
    let fx = prepared("");
    let script = "for n in $(seq 100); do echo $1 >>log; echo $1 >$1; mv $1 last; done";
    let start = |name| {
        fx.confined_command(&[], &format!("set -e {name}; {script}")).stderr(Stdio::null()).spawn()
    };
    for mut run in ["a", "b"].map(|name| start(name).unwrap()) {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(fx.plain("wc -l <log; ls").ok().stdout, "200\nlast\nlog\n");
}
