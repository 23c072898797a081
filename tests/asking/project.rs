//! `.ari.toml` and `trust`.

use crate::support::{Fixture, write};

const TEXT: &str = "\u{feff}[files]\r\nread = ['../data']\r\nhide = ['plans', '!.env']\r\n\
    [limits]\r\ntimeout = '90s'\r\nprocesses = 100000\r\nmemory = '9000G'\r\n";

#[test]
fn what_narrows_counts_at_once_and_what_widens_once_it_is_trusted() {
    let fx = Fixture::new();
    fx.plain("mkdir ../data; echo text > ../data/a; echo PLAN > plans; echo K=CANARY > .env").ok();
    let script = "cat ../data/a plans .env || :";
    let limits = || fx.ari(&["profile", "render", "--json"]).ok().json();
    let usual = limits();
    assert!(fx.confined(script).stdout.contains("PLAN"));

    let file = write(fx.workspace.join(".ari.toml"), TEXT);
    // Naming it as a profile is not trusting it.
    fx.confined_with(&["--profile", ".ari.toml"], "true").ok();
    let done = fx.confined(script).ok();
    assert!(["text\n", "PLAN", "CANARY"].iter().all(|it| !done.stdout.contains(it)), "{done:#?}");
    assert!(done.stderr.contains("files.read") && done.stderr.contains("ari-supervise trust"));
    let now = limits();
    assert_eq!((&now["processes"], &now["memory"]), (&usual["processes"], &usual["memory"]));
    assert_eq!(now["timeoutMs"], 90_000);
    assert!(fx.ari(&["profile", "show"]).stdout.contains("not trusted"));

    let shown = fx.ari(&["trust"]);
    assert!(shown.code == 1 && shown.stdout.contains("read = ['../data']"), "{shown:#?}");
    fx.ari(&["trust", "--yes"]).ok();
    let done = fx.confined(script).ok();
    assert_eq!((&*done.stdout, done.stderr.contains("trust")), ("text\nK=CANARY\n", false));

    write(&file, format!("{TEXT}# a teammate's change"));
    assert!(!fx.confined(script).stdout.contains("CANARY"));
}

#[test]
fn a_run_cannot_write_it_and_a_broken_one_refuses_the_run() {
    let fx = Fixture::new();
    fx.confined("! echo > .ari.toml; echo > other.toml").ok();
    for (text, named) in [("[files]\nraed = []", "line 2"), ("extends = 'codex'", "extends")] {
        write(fx.workspace.join(".ari.toml"), text);
        let done = fx.confined("true");
        assert!(done.code == 125 && done.stderr.contains(named), "{done:#?}");
    }
    fx.plain("rm .ari.toml; ln -s other.toml .ari.toml").ok();
    assert_eq!(fx.confined("true").code, 125);
}

#[test]
fn its_patterns_hold_in_a_folder_of_its_repository_and_in_a_grant() {
    let fx = Fixture::new();
    fx.plain("git init -q; mkdir data ../notes; echo CANARY | tee data/people data/top").ok();
    let data = fx.workspace.join("data");
    let script = format!("cat {data:?}/people {data:?}/top");
    let ways = [&["--workspace", "data"][..], &["--workspace", "../notes", "--read", "."]];
    let shown =
        || ways.map(|flags| fx.confined_with(flags, &script).ok().stdout.matches("CANARY").count());
    assert_eq!(shown(), [2, 2]);
    write(fx.workspace.join(".ari.toml"), "files.hide = ['people', '/data/top']");
    assert_eq!(shown(), [0, 0]);
    fx.confined_with(ways[0], &format!("git init -q {data:?}")).ok();
    assert_eq!(shown(), [0, 0]);
    write(
        fx.workspace.join(".ari.toml"),
        format!("files.hide = ['~/project/data/top', {:?}]", data.join("people")),
    );
    assert_eq!(shown(), [0, 0]);
    write(fx.workspace.join(".ari.toml"), "files.hide = ['people']");
    fx.plain("echo own | tee ../notes/people").ok();
    let own = format!("cat {:?}", fx.workspace.join("../notes/people"));
    assert_eq!(fx.confined_with(ways[1], &own).ok().stdout, "own\n");
}

#[test]
fn one_above_the_workspace_is_anchored_at_its_own_folder_and_may_be_a_link() {
    let fx = Fixture::new();
    fx.plain(
        "mkdir app ../notes; echo CANARY | tee plans app/people ../notes/a; echo own >app/plans",
    )
    .ok();
    let (app, notes) = (fx.workspace.join("app"), fx.home.join("notes"));
    let flags = ["--workspace", "app", "--read", ".", "--read", "../notes"];
    let script = format!("cd {app:?}; cat plans people ../plans {notes:?}/a");
    let shown = || fx.confined_with(&flags, &script).ok().stdout;
    assert_eq!(shown().matches("CANARY").count(), 3);

    let text = format!("files.hide = ['/plans', '/app/people', {:?}]", notes.join("a"));
    write(fx.workspace.join(".ari.toml"), &text);
    assert_eq!(shown(), "own\n");

    fx.plain("mv .ari.toml app/rules; ln -s app/rules .ari.toml").ok();
    assert_eq!(shown(), "own\n");
    let script = format!("cd {app:?}; touch other; ! rm rules && ! tee rules </dev/null");
    fx.confined_with(&flags[..2], &script).ok();

    fx.plain("rm app/rules").ok();
    assert_eq!(fx.confined_with(&flags, "true").code, 125);
}
