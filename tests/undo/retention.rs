//! Which journals stay, and which run `undo` means.

use std::process::{Child, Stdio};

use crate::support::{Fixture, finish, read, wait_until, write};
use crate::{last_run, prepared};

fn with_settings(settings: &str, script: &str) -> Fixture {
    let fx = prepared(&format!("mkdir ../other; {script}"));
    write(fx.state().join("config.toml"), format!("[undo]\n{settings}\n"));
    fx
}

fn elsewhere(fx: &Fixture, script: &str) -> crate::support::Finished {
    finish(fx.confined_command(&[], script).current_dir(fx.home.join("other")))
}

/// The run and the limit of each eviction in the chain.
fn evictions(fx: &Fixture) -> Vec<(String, String)> {
    let lines = fx.plain("grep -h undo_pruned ~/.ari/audit/*.jsonl").stdout;
    let events = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let text =
        |event: &serde_json::Value, name: &str| event["details"][name].as_str().unwrap().to_owned();
    events.map(|event| (text(&event, "run"), text(&event, "limit"))).collect()
}

/// A run that does `first`, and `last` once its input is closed.
fn session(fx: &Fixture, first: &str, last: &str) -> Child {
    let mut command = fx.confined_command(&[], &format!("{first}\necho ready; cat; {last}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0; 6]).unwrap();
    child
}

fn end(mut session: Child) {
    drop(session.stdin.take());
    assert!(session.wait().unwrap().success());
}

#[test]
fn another_workspaces_runs_evict_only_their_own() {
    let fx = with_settings("keep_runs = 2", "echo text >thesis");
    fx.confined("rm thesis").ok();
    (0..5).for_each(|number| drop(elsewhere(&fx, &format!("echo >{number}")).ok()));
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join("thesis")), "text\n");
    assert_eq!(evictions(&fx).iter().filter(|(_, limit)| limit == "keep_runs").count(), 3);
}

#[test]
fn another_workspaces_bytes_evict_a_journal_only_once_it_is_old() {
    let files =
        "head -c 3000000 /dev/urandom >thesis; cd ../other; head -c 2000000 /dev/urandom >big
        for name in a b c; do head -c 600000 /dev/urandom >$name; done";
    let fx = with_settings("max_size = '4M'", files);
    fx.confined("rm thesis").ok();
    let ours = last_run(&fx);
    ["rm a", "rm b", "rm c"].into_iter().for_each(|script| drop(elsewhere(&fx, script).ok()));
    let refused = elsewhere(&fx, "rm big");
    assert!(refused.code != 0 && refused.stderr.contains("other workspaces"), "{refused:?}");
    assert!(fx.ari(&["diff"]).ok().stdout.contains("removed  thesis"));

    fx.plain(&format!("touch -d '8 days ago' ~/.ari/undo/{ours}/*")).ok();
    elsewhere(&fx, "rm big").ok();
    assert!(evictions(&fx).contains(&(ours, "max_size".into())));
    assert!(fx.ari(&["undo"]).stderr.contains("pruned"));
}

#[test]
fn a_workspace_that_fills_the_store_does_not_stop_another() {
    let files = "head -c 4100000 /dev/urandom >big; head -c 300000 /dev/urandom >../other/f";
    let fx = with_settings("max_size = '4M'", files);
    fx.confined("rm big").ok();
    elsewhere(&fx, "rm f").ok();
    assert_eq!(evictions(&fx), []);
}

#[test]
fn a_journals_age_counts_from_its_end() {
    let fx = with_settings("keep_runs = 2", "echo text >thesis");
    let long = session(&fx, "rm thesis", "");
    let id = last_run(&fx);
    fx.plain(&format!("touch -d '40 days ago' ~/.ari/undo/{id} ~/.ari/undo/{id}/*")).ok();
    ["echo >a", "echo >b"].into_iter().for_each(|script| drop(fx.confined(script).ok()));
    end(long);
    fx.confined("echo >c").ok();
    fx.ari(&["undo", &id]).ok();
    assert_eq!(read(fx.workspace.join("thesis")), "text\n");
}

#[test]
fn copies_of_unchanged_files_are_dropped_and_evict_nothing() {
    let files = "head -c 2500000 /dev/urandom >thesis; python3 -c \"import sqlite3
sqlite3.connect('db').executescript('pragma journal_mode = wal; create table t as select randomblob(3000000)')\"";
    let fx = with_settings("max_size = '4M'\nkeep_runs = 1", files);
    fx.confined("rm thesis").ok();
    let query = "python3 -c \"import sqlite3; db = sqlite3.connect('db'); db.execute('select 1 from t'); db.close()\"";
    fx.confined(query).ok();
    fx.ari(&["diff", &last_run(&fx), "thesis"]).ok();
    fx.confined(&format!("{query}; echo >log")).ok();
    assert_eq!(evictions(&fx).iter().filter(|(_, limit)| limit == "max_size").count(), 0);
    assert_eq!(crate::changes(&fx), ["created log"]);
    assert_eq!(fx.plain("find ~/.ari/undo -size +100k").ok().stdout, "");
}

#[test]
#[ignore = "slow: runs until one tidies up"]
fn the_record_of_a_run_outlasts_other_workspaces_runs() {
    let fx = with_settings("", "echo text >thesis");
    fx.confined("rm thesis").ok();
    elsewhere(&fx, "true").ok();
    let copies = "cd ~/.ari/runs; last=$(ls | tail -1)
        for number in $(seq 1100); do cp $last ${last%?????.jsonl}f$(printf %04x $number).jsonl; done";
    fx.plain(copies).ok();
    let count = || std::fs::read_dir(fx.state().join("runs")).unwrap().count();
    let mut most = count();
    while count() >= most {
        most = count();
        elsewhere(&fx, "true").ok();
    }
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join("thesis")), "text\n");
}

#[test]
fn with_no_name_it_is_the_last_run_that_changed_something() {
    let fx =
        prepared("git init -q; echo text >README.md; echo >app.py; git add -A; git commit -qm one");
    let sessions = [session(&fx, "", ""), session(&fx, "echo >notes", "")];
    wait_until("the clock has moved on", || {
        fx.plain("touch ../now; test ../now -nt notes").code == 0
    });
    fx.confined("rm README.md").ok();
    fx.plain("touch -d yesterday app.py").ok();
    fx.confined("git status; python3 -c 'import app'").ok();
    let listed = fx.ari(&["diff"]).ok();
    assert!(listed.stdout.contains("removed  README.md"), "{listed:#?}");
    let undone = fx.ari(&["undo"]).ok();
    assert!(undone.stderr.contains(&format!("changed something here is {}: sh", last_run(&fx))));
    assert_eq!(read(fx.workspace.join("README.md")), "text\n");
    sessions.into_iter().for_each(end);
}

#[test]
fn a_run_that_began_first_may_have_changed_something_last() {
    let fx = prepared("echo text >thesis");
    let long = session(&fx, "", "rm thesis");
    fx.confined("echo >short").ok();
    wait_until("the clock has moved on", || {
        fx.plain("touch ../now; test ../now -nt short").code == 0
    });
    end(long);
    assert_eq!(crate::changes(&fx), ["removed thesis"]);
}

#[test]
fn with_several_live_runs_at_work_it_asks() {
    let fx = Fixture::new();
    let sessions = [session(&fx, "echo >a", ""), session(&fx, "echo >b", "")];
    for command in ["diff", "undo"] {
        let asked = fx.ari(&[command]);
        assert!(asked.code == 2 && asked.stderr.contains("name one"), "{asked:?}");
    }
    sessions.into_iter().for_each(end);
}
