//! `doctor` on a host with no gap.

use crate::GUARANTEES;
use crate::support::{Fixture, finish, has_namespaces};

#[test]
fn it_says_what_a_run_then_gets() {
    let fx = Fixture::new();
    let found = fx.ari(&["doctor", "--json"]).ok().json();
    for (verdict, name) in found["guarantees"].as_array().unwrap().iter().zip(GUARANTEES) {
        assert_eq!((&verdict["name"], &verdict["held"]), (&name.into(), &true.into()));
        assert_ne!(verdict["means"].as_str().unwrap(), "");
    }
    assert_eq!(found["namespaces"], has_namespaces());
    assert_eq!(found["whyNoNamespaces"]["remedy"].is_string(), !has_namespaces());
    assert_eq!(fx.ari(&["audit", "verify", "--json"]).json()["events"], 0);

    fx.confined("true").ok();
    let events = fx.ari(&["audit", "list", "--json"]).json();
    for fact in ["namespaces", "landlockAbi"] {
        assert_eq!(events[0]["details"][fact], found[fact]);
    }
}

#[test]
fn it_works_where_no_workspace_can_be() {
    let fx = Fixture::new();
    let text = finish(fx.ari_command(&["doctor"]).current_dir(&fx.home)).ok().stdout;
    assert_eq!(text.lines().filter(|line| line.starts_with("held ")).count(), 9, "{text}");
}

#[test]
fn a_broken_chain_or_an_unusable_state_folder_is_a_gap_in_audit() {
    let fx = Fixture::new();
    fx.confined("true").ok();
    fx.plain("truncate -s 0 ~/.ari/audit/*.jsonl").ok();
    for (state, cause) in
        [(fx.state(), "chain is broken"), (fx.home.join(".gitconfig"), "ARI_HOME")]
    {
        let found = finish(fx.ari_command(&["doctor"]).env("ARI_HOME", state));
        let gaps = Vec::from_iter(found.stdout.lines().filter(|line| line.starts_with("GAP")));
        assert_eq!((found.code, gaps.len()), (1, 1), "{found:?}");
        assert!(gaps[0].starts_with("GAP   audit") && gaps[0].contains(cause), "{found:?}");
    }
}

#[test]
#[ignore = "runs the whole selftest"]
fn the_report_tries_everyday_work_and_holds_no_home_folder() {
    let fx = Fixture::new();
    let bin = fx.home.join("bin");
    // One tool that is broken everywhere, and one that works only outside.
    let tools = [("go", "exit 1".into()), ("bun", format!("touch {}/a", fx.home.display()))];
    for (name, script) in tools.into_iter().chain(["cargo", "uv"].map(|it| (it, "exit 1".into()))) {
        crate::support::write(bin.join(name), format!("#!/bin/sh\n{script}\n"));
    }
    fx.plain("chmod +x ~/bin/*").ok();
    let mut command = fx.ari_command(&["doctor", "--report"]);
    command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    let report = crate::support::finish(&mut command).ok().stdout;
    for part in [
        "## doctor",
        "## selftest",
        "- works: make a repository and commit (",
        "- skipped: build with go",
        "- FAILS: run Bun",
        "~/a",
    ] {
        assert!(report.contains(part), "{part}: {report}");
    }
    assert!(!report.contains(fx.home.to_str().unwrap()), "{report}");
}
