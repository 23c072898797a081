//! A profile file that a run wrote sets no rules until the user has seen it.

use crate::harness::prepared;
use crate::support::{Finished, Fixture};

const SETUP: &str = "echo CANARY >.env; echo 'extends = \"conf/base.toml\"' >agent.toml; mkdir conf
    echo '[files]' | tee conf/base.toml >plain; printf '[files]\\nhide = [\"!.env\"]\\n' >wide.toml";

fn run_with(fx: &Fixture, profile: &str) -> Finished {
    fx.confined_with(&["--profile", profile], "cat .env")
}

/// The user may make `change` and use `profile`. After a run has made it, `file` needs their trust.
#[track_caller]
fn needs_trust(_setup: &str, change: &str, profile: &str, file: &str) {
    let control = prepared(&format!("{SETUP}; {change}"));
    assert_eq!(run_with(&control, profile).ok().stdout, "CANARY\n");

    let fx = prepared(SETUP);
    fx.confined(change).ok();
    let refused = run_with(&fx, profile);
    let remedy = format!("ari-supervise trust {}", fx.workspace.join(file).display());
    assert!(refused.code == 125 && refused.stderr.contains(&remedy), "{refused:#?}");
    fx.ari(&["profile", "show", profile]).ok();

    let shown = fx.ari(&["trust", file]);
    assert!(shown.code == 1 && shown.stdout.contains("+hide = [\"!.env\"]"), "{shown:#?}");
    assert_eq!(run_with(&fx, profile).code, 125);
    fx.ari(&["trust", "--yes", file]).ok();
    assert_eq!(run_with(&fx, profile).ok().stdout, "CANARY\n");
}

cases!(needs_trust {
    changed: [], "cat wide.toml >>agent.toml", "agent.toml", "agent.toml";
    made: [], "cp wide.toml new.toml", "new.toml", "new.toml";
    one_that_it_extends: [], "cp wide.toml conf/base.toml", "agent.toml", "conf/base.toml";
    through_another_name: [], "ln agent.toml a; cat wide.toml >>a", "agent.toml", "agent.toml";
    inside_a_moved_folder: [], "mkdir a; cp wide.toml a/base.toml; rm -r conf; mv a conf", "agent.toml", "conf/base.toml";
    replaced_by_a_link: [], "ln -sf wide.toml agent.toml", "agent.toml", "wide.toml";
    with_another_ending: [], "cp wide.toml plain", "./plain", "plain";
});

#[test]
fn the_users_own_edits_and_an_undone_change_need_no_trust() {
    let fx = prepared(SETUP);
    run_with(&fx, "agent.toml").ok();
    fx.confined("touch other").ok();
    fx.plain("echo '# mine' >>agent.toml").ok();
    run_with(&fx, "agent.toml").ok();
    fx.confined("cat wide.toml >>agent.toml").ok();
    fx.ari(&["undo"]).ok();
    run_with(&fx, "agent.toml").ok();
}

#[test]
fn a_run_that_is_still_live_counts() {
    let fx = prepared(SETUP);
    let mut command = fx.confined_command(&[], "cat wide.toml >>agent.toml; read go");
    let mut live = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let has_written = || crate::support::read(fx.workspace.join("agent.toml")).contains("hide");
    crate::support::wait_until("the run has written", has_written);
    assert_eq!(run_with(&fx, "agent.toml").code, 125);
    live.wait().unwrap();
}
