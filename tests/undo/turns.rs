//! Turns: `mark`, and `diff` and `undo` with `--turn`, on live runs and on ended ones.

use std::time::Duration;

use serde_json::{Value, json};

use crate::live::Live;
use crate::random::{built, seeds};
use crate::support::{Fixture, read, wait_until, write};
use crate::{CALLS, assert_same_lines, picture, prepared, unlock};

/// Each script is a turn, but for one that begins with `host:`.
fn play(fx: &Fixture, live: &mut Live, scripts: &[&str]) {
    live.run(":");
    for script in scripts {
        match script.strip_prefix("host:") {
            Some(script) => _ = fx.plain(script).ok(),
            None => {
                fx.ari(&["mark"]).ok();
                live.run(script);
            }
        }
    }
}

fn played(fx: &Fixture, scripts: &[&str]) -> Live {
    let mut live = Live::start(fx);
    play(fx, &mut live, scripts);
    live
}

fn files(fx: &Fixture) -> String {
    let listed = fx.plain("grep -r --exclude-dir=.git '' . | sort | cut -c3-").stdout;
    listed.lines().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn undo(fx: &Fixture, line: &str) -> Value {
    fx.ari(&["undo", "--json"].into_iter().chain(line.split_whitespace()).collect::<Vec<_>>())
        .ok()
        .json()
}

fn changed(fx: &Fixture, flags: &[&str]) -> Vec<String> {
    let report = fx.ari(&[&["diff", "--json"], flags].concat()).ok().json();
    let items = report["changes"].as_array().unwrap().iter();
    items
        .map(|it| format!("{} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap()))
        .collect()
}

#[test]
fn the_last_turn_goes_back_while_the_run_goes_on() {
    let fx = prepared("echo 0 | tee a b c");
    let start = picture(&fx);
    let mut live = played(&fx, &["echo 1 >a; mv c d", "cat a", "echo 2 >a; rm b"]);
    let before_the_third = picture(&fx);
    play(&fx, &mut live, &["echo 3 | tee a d new"]);
    assert_eq!(changed(&fx, &["--turn", "2"]), ["changed a", "removed b"]);
    assert!(fx.ari(&["diff", "--turn", "2", "-p"]).ok().stdout.contains("-1\n+2\n"));
    assert_eq!(undo(&fx, "--turn last -n")["restored"], json!(["a", "d", "new"]));
    assert_eq!(fx.ari(&["undo"]).code, 2);
    assert_eq!(undo(&fx, "--turn last")["turns"], json!([3]));
    assert_same_lines(&before_the_third, &picture(&fx), "");
    assert_eq!(changed(&fx, &[]), ["changed a", "removed b", "removed c", "created d"]);

    live.run("test $(cat a) = 2 && echo 4 >e");
    assert_eq!(changed(&fx, &["--turn", "last"]), ["created e"]);
    assert_eq!(undo(&fx, "--turn 3")["turns"], json!([4]));
    assert_eq!(undo(&fx, "--turn last")["turns"], json!([2]));
    assert_eq!(files(&fx), "a:1 b:0 d:0");
    let missing = fx.ari(&["undo", "--turn", "9"]);
    assert!(missing.code == 2 && missing.stderr.contains("4 changed files"), "{missing:#?}");
    live.run("echo 5 >b");
    live.end().ok();
    undo(&fx, "");
    assert_same_lines(&start, &picture(&fx), "");
}

#[test]
fn one_turn_or_path_can_go_back_alone_and_an_undo_can_be_reversed() {
    let fx = prepared("echo 0 | tee a b");
    let mut live = played(&fx, &["echo 1 >a", "echo 2 | tee b c", "echo 3 >d"]);
    undo(&fx, "--turn 1 --only");
    assert_eq!(files(&fx), "a:0 b:2 c:2 d:3");
    undo(&fx, "--turn 2 c");
    assert_eq!(files(&fx), "a:0 b:2 d:3");
    let last = undo(&fx, "--turn last");
    undo(&fx, last["undo"].as_str().unwrap());
    assert_eq!(changed(&fx, &["--turn", "last"]), ["created d"]);
    live.run("echo 4 >>d");
    live.end().ok();
    undo(&fx, "");
    assert_eq!(files(&fx), "a:0 b:0");
}

#[test]
fn what_the_host_saved_between_turns_survives_every_undo() {
    for step in ["echo 2 | tee a d/notes", "mv a b; mv d e", "chmod 600 a d/notes", "rm -r a d"] {
        let fx = prepared("echo 0 >a");
        let mut live = played(&fx, &["echo 1 >a; mkdir d"]);
        fx.ari(&["mark"]).ok();
        play(&fx, &mut live, &["host:echo mine | tee a d/notes", step]);
        let undone = undo(&fx, "--turn last");
        assert_eq!(files(&fx), "a:mine d/notes:mine", "{step}");
        if step.starts_with("mv") {
            undo(&fx, undone["undo"].as_str().unwrap());
        }
        live.end().ok();
        fx.ari(&["undo"]);
        assert_eq!(files(&fx), "a:mine d/notes:mine", "{step}");
    }
    let fx = prepared("echo 0 >a");
    played(&fx, &["echo 1 >a", ":", "host:echo mine >a", "echo 2 >a"]).end().ok();
    assert_eq!(fx.ari(&["diff", "--kept", "1"]).ok().stdout, "mine\n");
    undo(&fx, "");
    assert_eq!(files(&fx), "a:mine");
    undo(&fx, "--force");
    assert_eq!(files(&fx), "a:0");
}

#[test]
fn a_later_edit_of_the_hosts_stays_and_keeps_its_turn_the_last() {
    let fx = prepared("echo 0 | tee a b");
    let live = played(&fx, &["echo 1 >b", "echo 2 | tee a c", "host:echo mine >a"]);
    assert_eq!(fx.ari(&["undo", "--turn", "last"]).code, 1);
    assert_eq!(files(&fx), "a:mine b:1");
    assert_eq!(undo(&fx, "--turn last --force")["turns"], json!([2]));
    assert_eq!(files(&fx), "a:0 b:1");
    live.end().ok();
}

#[test]
fn a_file_that_stays_open_has_a_state_in_each_turn() {
    let fx = prepared("echo 0 >log");
    let mut live = played(&fx, &["exec 3>>log; echo 1 >&3", ":", "echo 2 >&3", "echo 3 >&3"]);
    assert!(fx.ari(&["diff", "--turn", "2", "-p"]).ok().stdout.contains(" 1\n+2\n"));
    let held = fx.ari(&["undo", "--turn", "last"]);
    assert!(held.code == 1 && held.stdout.contains("open for writing"), "{held:#?}");
    live.run("exec 3>&-");
    undo(&fx, "--turn last");
    assert_eq!(files(&fx), "log:0 log:1 log:2");
    live.end().ok();
    undo(&fx, "--turn 2");
    assert_eq!(files(&fx), "log:0 log:1");
    undo(&fx, "");
    assert_eq!(files(&fx), "log:0");
}

#[test]
fn an_open_file_that_was_forced_back_is_not_taken_for_the_hosts() {
    let fx = prepared("echo 0 >log");
    let mut live = played(&fx, &["exec 3>>log; echo 1 >&3", "echo 2 >&3"]);
    undo(&fx, "--turn last --force");
    live.run("echo 3 >>log");
    undo(&fx, "--turn last");
    assert_eq!(files(&fx), "log:0 log:1");
    live.end().ok();
    undo(&fx, "");
    assert_eq!(files(&fx), "log:0");
}

#[test]
fn a_file_that_one_turn_only_opened_or_moved_comes_back_from_a_later_turns_copy() {
    let fx = prepared("seq 30000 | tee opened moved restamped >/dev/null");
    let start = picture(&fx);
    let first = ": >>opened; mv moved b; chmod 600 restamped";
    played(&fx, &[first, "echo x >other", "echo x | tee opened b restamped"]).end().ok();
    undo(&fx, "");
    assert_same_lines(&start, &picture(&fx), "");
}

#[test]
fn git_goes_back_by_turns_and_the_hosts_commit_stays() {
    let fx = prepared(
        "git init -q; git config maintenance.auto false; echo 0 >a; git add a; git commit -qm 0",
    );
    let commit = |n: &str| format!("echo {n} >f{n}; git add .; git commit -qm {n}");
    let state =
        || fx.plain("git log --format=%s; git status --porcelain").ok().stdout.replace('\n', " ");
    let refresh = "touch -c -r a a; git status";
    let mut live =
        played(&fx, &[&commit("1"), "git status", "host:git status", &commit("2"), &commit("3")]);
    fx.plain(refresh).ok();
    assert_eq!(undo(&fx, "--turn last")["turns"], json!([3]));
    assert_eq!(state(), "2 1 0 ");
    play(&fx, &mut live, &[&commit("4")]);
    undo(&fx, "--turn 2");
    assert_eq!(state(), "1 0 ");
    play(&fx, &mut live, &[&format!("host:{}", commit("mine")), &commit("5")]);
    live.end().ok();
    fx.ari(&["undo"]);
    assert!(state().starts_with("mine 1 0 "), "{}", state());
    fx.plain("git diff --cached --quiet; test -e fmine; ! test -e f5").ok();
}

#[test]
fn a_marker_from_an_earlier_turn_never_counts() {
    let fx = prepared("git init -q; mkdir notes; echo mine >notes/draft");
    let plant = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >notes/CACHEDIR.TAG; echo '*' >notes/.gitignore";
    played(&fx, &[plant, "rm notes/draft"]).end().ok();
    undo(&fx, "--turn last");
    assert_eq!(read(fx.workspace.join("notes/draft")), "mine\n");
}

#[test]
fn a_full_store_costs_a_turn_its_copy_and_refuses_no_call() {
    let fx = prepared("echo 0 >a");
    write(fx.state().join("config.toml"), "[undo]\nmax_size = \"1M\"\n");
    played(&fx, &["seq 200000 >big", "echo 2 | tee a big"]).end().ok();
    let undone = fx.ari(&["undo", "--turn", "2", "--json"]).json();
    assert_eq!(
        (&undone["restored"], &undone["left"][0]["hold"]),
        (&json!(["a"]), &json!("not_kept"))
    );
    undo(&fx, "");
    assert_eq!(files(&fx), "a:0");
}

#[test]
fn the_command_stands_still_while_files_go_back() {
    let fx = prepared("echo 0 >a");
    let mut live = played(&fx, &["echo 1 >a"]);
    let name = format!("9{:09}", std::process::id());
    live.run(&format!("sleep {name} &"));
    let find = format!(
        "grep -lx '{name}' -z /proc/[0-9]*/cmdline 2>/dev/null | sed s/cmdline/status/ | xargs -r grep State"
    );
    let is_stopped = || fx.plain(&find).stdout.contains("stopped");
    wait_until("it sleeps", || fx.plain(&find).stdout.contains("sleeping"));
    for is_killed in [true, false] {
        fx.ari(&["mark"]).ok();
        // The undo waits here, for its first event.
        let head = std::fs::File::open(fx.state().join("audit-head/head")).unwrap();
        head.lock().unwrap();
        let mut command = fx.ari_command(&["undo", "--turn", "last"]);
        let mut undo = command.stdout(std::process::Stdio::null()).spawn().unwrap();
        wait_until("the command is stopped", is_stopped);
        if is_killed {
            undo.kill().unwrap();
            undo.wait().unwrap();
        }
        head.unlock().unwrap();
        assert_eq!(undo.wait().unwrap().success(), !is_killed);
        wait_until("the command goes on", || !is_stopped());
    }
    live.run("test $(cat a) = 0");
    live.end().ok();
}

#[test]
fn a_turn_of_a_suspended_run_is_undone() {
    let fx = prepared("echo 0 >a");
    let mut live = played(&fx, &["echo 1 >a", "echo 2 >a"]);
    let supervisor = fx.ari(&["ps", "--json"]).ok().json()[0]["supervisor"].clone();
    let is_stopped = || read(format!("/proc/{supervisor}/status")).contains("(stopped)");
    fx.plain(&format!("kill -TSTP {supervisor}")).ok();
    wait_until("it is suspended", is_stopped);
    undo(&fx, "--turn last");
    wait_until("it is suspended again", is_stopped);
    fx.plain(&format!("kill -CONT {supervisor}")).ok();
    live.run("test $(cat a) = 1");
    live.end().ok();
}

#[test]
fn random_runs_go_back_to_every_turn() {
    for (round, seed) in seeds().enumerate().filter(|(round, _)| round % 3 != 2) {
        let fx = built(&seed);
        let script = write(fx.outside.join("calls.py"), CALLS);
        let mut live = Live::with(&fx, &["--read", script.to_str().unwrap()]);
        // The tree before each turn that has not been undone.
        let (mut trees, mut count, start) = (Vec::new(), 0, picture(&fx));
        let mut add_turns = |live: &mut Live, trees: &mut Vec<_>, more| {
            for _ in 0..more {
                count += 1;
                trees.push((count, picture(&fx)));
                let calls =
                    format!("/usr/bin/python3 -IS {} shared {seed}-{count}", script.display());
                play(&fx, live, &[&format!("echo >>turn; {calls}")]);
                // The picture lends itself rights, which within a turn would count as the host's change.
                fx.ari(&["mark"]).ok();
            }
        };
        let go_back = |trees: &mut Vec<(u32, String)>, steps: usize| {
            let (turn, tree) = trees.drain(trees.len() - steps..).next().unwrap();
            let undone = fx.ari(&["undo", "--turn", &turn.to_string()]);
            assert_eq!(undone.code, 0, "seed {seed}, turn {turn}: {undone:?}");
            assert_same_lines(&tree, &picture(&fx), &format!("seed {seed}, turn {turn}"));
        };
        add_turns(&mut live, &mut trees, 3);
        go_back(&mut trees, 1 + round % 2);
        add_turns(&mut live, &mut trees, 2);
        live.end().ok();
        if round % 3 == 0 {
            (0..trees.len()).for_each(|_| go_back(&mut trees, 1));
        } else {
            fx.ari(&["diff", "--patch"]).ok();
            let undone = fx.ari(&["undo"]);
            assert_eq!(undone.code, 0, "seed {seed}: {undone:?}");
        }
        assert_same_lines(&start, &picture(&fx), &format!("seed {seed}"));
        unlock(&fx);
    }
}

#[test]
fn a_kill_amid_turns_is_undone_to_the_starting_tree() {
    for (round, seed) in seeds().enumerate() {
        let fx = prepared("mkdir d; echo 1 | tee a b d/a; seq 30000 >d/b");
        let start = picture(&fx);
        let mut live = Live::start(&fx);
        live.run("exec 3>>b");
        live.begin("while :; do echo >&3; done & while :; do mv d e; echo x >>e/b; mv e/a c; mv e d; cp a d/a; rm c; done");
        std::thread::scope(|scope| {
            scope.spawn(|| while fx.ari(&["mark"]).code == 0 {});
            // This picks the moment, and waits for nothing.
            std::thread::sleep(Duration::from_millis(60 + round as u64 % 12 * 13));
            if round % 2 == 0 { live.kill_supervisor() } else { live.kill_keeper() }
        });
        let undone = fx.ari(&["undo"]);
        assert_eq!(undone.code, 0, "seed {seed}: {undone:?}");
        assert_same_lines(&start, &picture(&fx), &format!("seed {seed}"));
    }
}

#[test]
fn a_turn_whose_every_change_the_host_wrote_over_is_still_the_last() {
    for (turn, host) in [
        ("echo 2 >a", "echo mine >a"),
        ("sed -i s/0/2/ a", "sed -i s/2/mine/ a"),
        ("rm a", "echo 0 >a"),
        ("echo 2 >new", "rm new"),
    ] {
        let fx = prepared("echo 0 | tee a b");
        let live = played(&fx, &["echo 1 >b", turn, &format!("host:{host}")]);
        let left = files(&fx);
        let undone = fx.ari(&["undo", "--turn", "last", "--json"]).json();
        assert_eq!((&undone["turns"], files(&fx)), (&json!([2]), left), "{turn}");
        live.end().ok();
    }
    // Only opening a file makes no turn. At the next call, the keeper sees that it is closed.
    let fx = prepared("echo 0 | tee a b");
    let live = played(&fx, &["echo 1 >b", ": >>a; : >x; rm x", "host:echo mine >c; mv c a"]);
    assert_eq!(fx.ari(&["undo", "--turn", "last", "--json"]).json()["turns"], json!([1]));
    live.end().ok();
}

#[test]
fn an_attribute_goes_from_a_folder_that_an_undo_brought_back() {
    let fx = prepared("mkdir d");
    let start = picture(&fx);
    let set = r#"python3 -c 'import os; os.setxattr("d", "user.note", b"b")'"#;
    played(&fx, &[set, "rmdir d"]).end().ok();
    undo(&fx, "--turn 2");
    undo(&fx, "--turn 1");
    assert_same_lines(&start, &picture(&fx), "");
}

#[test]
fn the_last_turn_is_not_an_earlier_runs_while_a_later_run_is_open() {
    let fx = prepared("");
    fx.confined("echo good >yesterday").ok();
    let earlier = crate::last_run(&fx);
    let live = played(&fx, &["true"]);
    fx.confined("true").ok();
    let refused = fx.ari(&["undo", "--turn", "last"]);
    assert!(refused.code == 2 && refused.stderr.contains("has changed nothing"), "{refused:#?}");
    assert!(fx.workspace.join("yesterday").exists());
    fx.ari(&["undo", &earlier, "--turn", "last"]).ok();
    assert!(!fx.workspace.join("yesterday").exists());
    live.end().ok();
}
