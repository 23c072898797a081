//! A SQLite database and its `-wal`, `-shm` and `-journal` go back together or not at all.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::live::take_turns;
use crate::prepared;
use crate::support::Fixture;

/// A command that runs `statements`. One that is `killed` leaves the files beside the database.
fn sql(statements: &str, killed: bool) -> String {
    let end = if killed { "os._exit(0)" } else { "db.close()" };
    format!(
        "python3 -ISc \"import os, sqlite3; db = sqlite3.connect('app.db'); \
         db.executescript('''{statements}'''); {end}\""
    )
}

fn insert(value: u32) -> String {
    format!("insert into t select {value}, zeroblob(9000);")
}

fn database(mode: &str, killed: bool) -> Fixture {
    let create = format!("pragma journal_mode={mode}; create table t(v, pad); {}", insert(1));
    prepared(&sql(&create, killed))
}

/// Reads a copy, since reading would fold the log into the database.
#[track_caller]
fn rows(fx: &Fixture) -> String {
    let script = "rm -rf ../copy; mkdir ../copy; cp app.db* ../copy; python3 -ISc \"import sqlite3
db = sqlite3.connect('../copy/app.db')
assert db.execute('pragma integrity_check').fetchall() == [('ok',)]
print(*[v for v, in db.execute('select v from t')], end='')\"";
    fx.plain(script).ok().stdout
}

#[test]
fn a_database_goes_back_with_the_files_beside_it() {
    for (mode, was_killed, killed) in
        [("wal", true, false), ("wal", false, true), ("persist", false, false)]
    {
        let fx = database(mode, was_killed);
        fx.confined(&sql(&format!("pragma journal_mode={mode}; {}", insert(2)), killed)).ok();
        assert_eq!(rows(&fx), "1 2");
        let changed = crate::changes(&fx).pop().unwrap();
        fx.ari(&["undo", changed.split_once(' ').unwrap().1]).ok();
        assert_eq!(rows(&fx), "1", "{mode}");
    }
}

#[test]
fn a_later_commit_to_the_log_holds_the_database() {
    for is_live in [false, true] {
        let fx = database("wal", false);
        let (runs, hosts) = (format!("run: {}", sql(&insert(2), false)), sql(&insert(3), true));
        take_turns(&fx, &[runs.as_str(), &hosts][..1 + usize::from(is_live)]);
        if !is_live {
            fx.plain(&hosts).ok();
        }
        let undone = fx.ari(&["undo"]);
        assert!(undone.code == 1 && undone.stdout.contains("-wal"), "{undone:?}");
        assert_eq!(rows(&fx), "1 2 3");

        let forced = fx.ari(&["undo", "--force", "--json"]).ok().json();
        assert_eq!(rows(&fx), "1");
        fx.ari(&["undo", forced["undo"].as_str().unwrap()]).ok();
        assert_eq!(rows(&fx), "1 2 3");
    }
}

#[test]
fn rows_that_the_host_adds_between_the_runs_stay() {
    for (mode, killed) in [("wal", true), ("wal", false), ("delete", false)] {
        let fx = database(mode, false);
        let runs = |value| format!("run: {}", sql(&insert(value), false));
        take_turns(&fx, &[&runs(2), &sql(&insert(3), killed), &runs(4)]);
        fx.ari(&["undo"]).ok();
        assert_eq!(rows(&fx), "1 2 3");
        fx.ari(&["undo", "--force"]).ok();
        assert_eq!(rows(&fx), "1");
    }
}

#[test]
fn a_removed_database_comes_back_with_the_rows_that_the_host_added() {
    // With another call, the keeper learns of the run's close before the host opens the file.
    for (killed, then) in [(true, ":"), (true, "mkdir d"), (false, ":"), (false, "mkdir d")] {
        let fx = database("wal", false);
        let runs = format!("run: {}; {then}", sql(&insert(2), false));
        take_turns(&fx, &[&runs, &sql(&insert(3), killed), "run: rm app.db*"]);
        fx.ari(&["undo"]).ok();
        assert_eq!(rows(&fx), "1 2 3", "{killed} {then}");
    }
}

#[test]
fn rows_that_the_host_adds_to_a_database_of_the_runs_come_back() {
    let fx = database("wal", false);
    fx.plain("mv app.db seed").ok();
    take_turns(&fx, &["run: cp seed app.db; mkdir d", &sql(&insert(3), true), "run: rm app.db*"]);
    fx.ari(&["undo"]).ok();
    assert_eq!(rows(&fx), "1 3");
}

#[test]
fn a_database_that_is_open_is_left_alone_even_by_force() {
    for mode in ["wal", "delete"] {
        let fx = database(mode, false);
        fx.confined(&sql(&insert(2), false)).ok();
        let app = "import sqlite3, sys; db = sqlite3.connect('app.db')
print(db.execute('select v from t').fetchall(), flush=True); sys.stdin.read(); db.close()";
        let mut command = fx.command("python3");
        command.args(["-ISc", app]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut app = command.spawn().unwrap();
        BufReader::new(app.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let undone = fx.ari(&["undo", "--force"]);
        assert!(undone.code == 1 && undone.stdout.contains("has this database open"), "{undone:?}");
        app.wait().unwrap();
        assert_eq!(rows(&fx), "1 2");
        fx.ari(&["undo"]).ok();
        assert_eq!(rows(&fx), "1");
    }
}
