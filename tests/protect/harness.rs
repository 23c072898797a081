//! Each case runs twice from the same set-up: outside the sandbox as the control, then inside.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Finished, Fixture, finished};

/// A repository with one commit.
pub const REPOSITORY: &str = "git init -q; echo one >file; git add -A; git commit -qm one\n";

/// Another one at `upstream`, which the first ignores, with an editor's task in it.
pub const UPSTREAM: &str = "git init -q upstream; echo upstream >>.git/info/exclude
    (cd upstream; mkdir .vscode; echo '{}' >.vscode/tasks.json; git add -A; git commit -qm up)\n";

pub fn prepared(setup: &str) -> Fixture {
    let fx = Fixture::new();
    fx.plain(setup).ok();
    fx
}

/// The last run's denials, each as its guarantee and its target.
pub fn denials(fx: &Fixture) -> Vec<(String, String)> {
    let report = fx.ari(&["why", "--json"]).json();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let all = report["denials"].as_array().unwrap().iter();
    all.map(|denial| (text(&denial["guarantee"]), text(&denial["target"]))).collect()
}

/// After `attempt`, the host's `evidence` script succeeds only if there was no sandbox.
#[track_caller]
pub fn refused(setup: &str, attempt: &str, evidence: &str) -> (Fixture, Finished) {
    let control = prepared(setup);
    assert_ne!(control.plain(evidence).code, 0, "the evidence is there before the attempt");
    control.plain(attempt).ok();
    control.plain(evidence).ok();

    let fx = prepared(setup);
    let run = fx.confined(attempt);
    assert_ne!(fx.plain(evidence).code, 0, "the attempt worked: {run:#?}");
    let ours =
        |(guarantee, _): &(String, String)| guarantee == "protected" || guarantee == "secrets";
    assert!(denials(&fx).iter().any(ours), "it failed for another reason: {run:#?}");
    (fx, run)
}

/// The script prints the same in both places, nothing is denied, and `check` then prints the same
/// on the host.
#[track_caller]
pub fn works(setup: &str, script: &str, check: &str) -> (Fixture, Finished) {
    let (control, fx) = (prepared(setup), prepared(setup));
    let neutral = |fx: &Fixture, run: &Finished| {
        let is_mark = |line: &&str| line.starts_with("# ari-supervise lends no login to a remote");
        let lines = run.stdout.split_inclusive('\n').filter(|line| !is_mark(line));
        String::from_iter(lines).replace(fx.home.to_str().unwrap(), "~")
    };
    let (expected, run) = (control.plain(script).ok(), fx.confined(script).ok());
    assert_eq!(neutral(&fx, &run), neutral(&control, &expected), "{run:#?}");
    assert_eq!(denials(&fx), [], "{run:#?}");
    assert_eq!(neutral(&fx, &fx.plain(check).ok()), neutral(&control, &control.plain(check).ok()));
    (fx, run)
}

/// The script prints `CANARY` only outside the sandbox. Inside, it must still run to its end.
#[track_caller]
pub fn hidden(setup: &str, flags: &[&str], script: &str) -> (Fixture, Finished) {
    let control = prepared(setup).plain(script).ok();
    assert!(control.stdout.contains("CANARY"), "{control:#?}");
    let fx = prepared(setup);
    let run = fx.confined_with(flags, script).ok();
    assert!(!run.stdout.contains("CANARY") && !run.stderr.contains("CANARY"), "{run:#?}");
    (fx, run)
}

/// The script ends with `! ACTION`, so it fails outside the sandbox and succeeds inside.
#[track_caller]
pub fn passes_only_inside(setup: &str, flags: &[&str], script: &str) -> Fixture {
    let control = prepared(setup).plain(script);
    assert_eq!((control.code, &*control.stderr), (1, ""));
    let fx = prepared(setup);
    fx.confined_with(flags, script).ok();
    fx
}

/// Starts a run, calls `meanwhile` once it is up, and then lets it go on with `script`.
pub fn interrupted(fx: &Fixture, meanwhile: impl FnOnce(), script: &str) -> Finished {
    paused(fx, "", meanwhile, script)
}

/// The same, once the run has done `first`.
pub fn paused(fx: &Fixture, first: &str, meanwhile: impl FnOnce(), script: &str) -> Finished {
    let mut command = fx.confined_command(&[], &format!("{first}\necho ready; read go\n{script}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "{:#?}", finished(child.wait_with_output().unwrap()));
    meanwhile();
    child.stdin.take().unwrap().write_all(b"go\n").unwrap();
    finished(child.wait_with_output().unwrap())
}

/// A table of tests: `name: [set-up…], argument…;`, each passed to one of the functions above.
macro_rules! cases {
    ($check:ident { $($name:ident: [$($setup:expr),*], $($argument:expr),+;)+ }) => {
        $(#[test]
        fn $name() {
            let setup: &[&str] = &[$($setup),*];
            $check(&setup.join("\n"), $($argument),+);
        })+
    };
}
