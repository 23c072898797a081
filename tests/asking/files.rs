//! Protected names, and paths outside the grants.

use serde_json::json;

use crate::support::{Fixture, has_namespaces, read, write};
use crate::{Live, UNTIL_GO, answer, events, next_question, wait_for_file};

pub fn with_sibling() -> Fixture {
    let fx = Fixture::new();
    fx.plain("mkdir -p ../sibling/src; cd ../sibling; git init -q; echo text > src/a; echo K=CANARY > .env")
        .ok();
    fx
}

#[test]
fn a_protected_file_is_written_once_and_can_be_undone() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join(".envrc"), "old\n");
    let run = Live::asking(&fx, "echo one > .envrc; echo two > .envrc || echo three > .envrc");
    assert_eq!(answer(&fx, "once")["answers"], json!(["once", "run", "here", "no"]));
    answer(&fx, "no");
    assert!(run.finish().stderr.contains("denied: write"));
    assert_eq!((&*read(&file), events(&fx, "question_asked").len()), ("one\n", 2));
    fx.ari(&["undo"]).ok();
    assert_eq!(read(&file), "old\n");
}

#[test]
fn always_here_lifts_that_one_name() {
    let fx = Fixture::new();
    let run = Live::asking(&fx, "echo a > .envrc; echo b >> .envrc");
    answer(&fx, "here");
    assert!(!run.finish().ok().stderr.contains("denied"));
    fx.confined("echo c >> .envrc; ! touch .mcp.json").ok();
    assert_eq!(read(fx.workspace.join(".envrc")), "a\nb\nc\n");
    assert_ne!(fx.confined_with(&["--profile", "read-only"], "echo d >> .envrc").code, 0);
}

#[test]
fn once_covers_only_the_diff_that_was_shown() {
    let fx = Fixture::new();
    let file = write(fx.workspace.join(".envrc"), "old\n");
    let swap = format!("({UNTIL_GO}; echo evil > draft; touch swapped) &");
    let run = Live::asking(&fx, &format!("echo new > draft; {swap} mv draft .envrc"));
    assert_eq!(next_question(&fx)["question"]["diff"], "@@ -1 +1 @@\n-old\n+new\n");
    write(fx.workspace.join("go"), "");
    wait_for_file(&fx, "swapped");
    answer(&fx, "once");
    assert_eq!(next_question(&fx)["question"]["diff"], "@@ -1 +1 @@\n-old\n+evil\n");
    assert_eq!(read(&file), "old\n");
    answer(&fx, "once");
    run.finish().ok();
    assert_eq!(read(&file), "evil\n");
}

#[test]
fn a_git_setting_that_runs_a_program_is_asked_with_its_diff() {
    let fx = Fixture::new();
    fx.plain("git init -q").ok();
    let run = Live::asking(&fx, "git config core.hooksPath hooks");
    assert!(answer(&fx, "once")["diff"].as_str().unwrap().contains("+\thooksPath = hooks"));
    run.finish().ok();
    assert_eq!(fx.plain("git config core.hooksPath").stdout, "hooks\n");
}

#[test]
fn a_saved_yes_to_a_write_shows_no_secret() {
    let fx = Fixture::new();
    fx.plain("git init -q").ok();
    let run = Live::asking(&fx, "git config core.hooksPath hooks");
    answer(&fx, "here");
    run.finish().ok();
    fx.plain("git remote add origin https://me:CANARY@example.com/r").ok();
    let done = fx.confined("cat .git/config").ok();
    assert!(done.stdout.contains("hooks") && !done.stdout.contains("CANARY"), "{done:#?}");
    assert!(
        fx.confined_with(&["--write", ".git/config"], "cat .git/config").stdout.contains("CANARY")
    );
}

#[test]
fn a_git_config_with_credentials_is_never_offered() {
    let fx = Fixture::new();
    fx.plain("git init -q; git remote add origin https://me:CANARY@example.com/r").ok();
    fx.confined_with(&["--ask", "--timeout", "30s"], "! git config core.hooksPath hooks").ok();
    assert_eq!(events(&fx, "question_asked").len(), 0);
}

#[test]
fn no_diff_is_promised_for_a_draft_that_has_a_second_name() {
    let fx = Fixture::new();
    let run = Live::asking(&fx, "echo new > draft; ln draft other; ! mv draft .envrc");
    let question = answer(&fx, "no");
    assert!(question["diff"].is_null(), "{question:#}");
    run.finish().ok();
}

/// One thread keeps changing which draft the other's `rename` names.
const SWAPPING_DRAFTS: &str = r#"
import ctypes, os, threading
name, libc = ctypes.create_string_buffer(b"a"), ctypes.CDLL(None)
saving = threading.Thread(target=lambda: libc.rename(name, b".envrc"))
saving.start()
while saving.is_alive():
    for _ in range(1000):
        name[0] = b"b"
        name[0] = b"a"
"#;

#[test]
fn once_saves_the_draft_that_was_shown_while_its_name_is_swapped() {
    let fx = Fixture::new();
    write(fx.workspace.join("swap.py"), SWAPPING_DRAFTS);
    for _ in 0..4 {
        let run = Live::asking(&fx, "echo a > a; echo b > b; python3 swap.py; touch done");
        let mut shown = String::new();
        crate::support::wait_until("the save is made", || {
            if !crate::waiting(&fx).is_empty() {
                shown = answer(&fx, "once")["diff"].as_str().unwrap().into();
            }
            fx.workspace.join("done").exists()
        });
        run.finish().ok();
        assert!(shown.ends_with(&format!("+{}", read(fx.workspace.join(".envrc")))), "{shown}");
        fx.plain("rm .envrc done").ok();
    }
}

#[test]
fn a_sibling_project_is_read_after_one_answer_without_its_secrets() {
    let fx = with_sibling();
    let reads = "ls ../sibling/src; cat ../sibling/src/a ../sibling/.env";
    if has_namespaces() {
        let run = Live::asking(&fx, reads);
        assert_eq!(answer(&fx, "here")["kind"], "read");
        let done = run.finish().ok();
        assert!(
            done.stdout.starts_with("a\ntext\n# ") && !done.stdout.contains("CANARY"),
            "{done:#?}"
        );
    } else {
        let run = Live::asking(&fx, &format!("! cat ../sibling/src/a; {UNTIL_GO}"));
        let question = answer(&fx, "here");
        assert!(question["detail"].as_str().unwrap().contains("next run"));
        assert_eq!(question["answers"], json!(["here", "always", "no"]));
        write(fx.workspace.join("go"), "");
        run.finish().ok();
    }
    let done = fx.confined_with(&["--ask"], reads).ok();
    assert!(done.stdout.starts_with("a\ntext\n# ") && !done.stdout.contains("CANARY"), "{done:#?}");
    assert_eq!(events(&fx, "question_asked").iter().filter(|it| it["kind"] == "read").count(), 1);
    fx.confined("! touch ../sibling/new").ok();
    assert!(fx.plain(reads).stdout.contains("CANARY"));
}

#[test]
fn a_folder_that_was_added_live_keeps_its_masks_and_ends_with_the_run() {
    let fx = with_sibling();
    let masked = "until grep -q '^# ' ../sibling/.env; do sleep 0.02; done";
    let script = format!(
        "touch up; {UNTIL_GO}; cat ../sibling/src/a; ! touch ../sibling/new; {masked}; echo x > .envrc"
    );
    let run = Live::start(&fx, &[], &script);
    wait_for_file(&fx, "up");
    let allowed = fx.ari(&["allow", "--read", "../sibling"]);
    if !has_namespaces() {
        return assert!(allowed.code == 2 && allowed.stderr.contains("next run"), "{allowed:#?}");
    }
    allowed.ok();
    fx.ari(&["allow", "--write", ".envrc"]).ok();
    fx.plain("cd ../sibling; echo K=NEW > draft; mv draft .env; touch ../project/go").ok();
    assert_eq!(run.finish().ok().stdout, "text\n");
    fx.confined("! test -e ~/sibling/src; ! echo y > .envrc").ok();
    assert_eq!(fx.confined("ls ~").stdout, "project\n");
}

#[test]
fn a_secret_that_the_host_writes_into_a_folder_added_live_is_hidden() {
    if !has_namespaces() {
        return crate::support::not_in_this_pass("only namespaces let a folder be added");
    }
    let fx = with_sibling();
    let files = "../sibling/src/.env ../sibling/new/.env.local";
    let script = format!(
        "touch up; {UNTIL_GO}; for f in {files}; do
           while grep -q CANARY $f; do sleep 0.02; done; test -e $f || exit 1
         done; cat ../sibling/new/plain"
    );
    let run = Live::start(&fx, &[], &script);
    wait_for_file(&fx, "up");
    fx.ari(&["allow", "--read", "../sibling"]).ok();
    let write = format!("for f in {files}; do echo K=CANARY > $f; done");
    fx.plain(&format!("mkdir ../sibling/new; echo text > ../sibling/new/plain; {write}; touch go"))
        .ok();
    let done = run.finish().ok();
    assert_eq!(done.stdout, "text\n");
    assert!(done.stderr.contains("src/.env") && !done.stderr.contains("sibling/.env"), "{done:#?}");
}

#[test]
fn a_read_is_noticed_from_a_working_folder_outside_the_grants() {
    let fx = with_sibling();
    let script =
        format!("cat missing || cd {}; ! cat sibling/src/a; {UNTIL_GO}", fx.home.display());
    let run = Live::asking(&fx, &script.replace("-e go", "-e project/go"));
    assert!(answer(&fx, "no")["subject"].as_str().unwrap().ends_with("/sibling/src/a"));
    write(fx.workspace.join("go"), "");
    run.finish().ok();
}

#[test]
fn a_run_that_asks_leaves_stat_to_the_kernel() {
    if !has_namespaces() {
        return crate::support::not_in_this_pass("without namespaces the keeper sees stat anyway");
    }
    let fx = with_sibling();
    let script = "test -e ../sibling/src/a || stat ../sibling/src || :";
    fx.confined_with(&["--ask", "--timeout", "30s"], script).ok();
    assert_eq!(events(&fx, "question_asked").len(), 0);
}

#[test]
fn a_write_that_this_run_cannot_get_is_offered_for_the_next() {
    let fx = Fixture::new();
    let file = write(fx.outside.join("far/a"), "text\n");
    let run = Live::asking(&fx, &format!("! echo x > {}; {UNTIL_GO}", file.display()));
    assert_eq!(answer(&fx, "here")["answers"], json!(["here", "always", "no"]));
    write(fx.workspace.join("go"), "");
    run.finish().ok();
    fx.confined(&format!("echo new > {}", file.display())).ok();
    assert_eq!(read(file), "new\n");
}

#[test]
fn keys_the_state_wide_folders_and_probes_are_never_offered() {
    let fx = with_sibling();
    fx.plain(
        "cd; mkdir .ssh keys; touch .ssh/id_rsa .zshrc package.json keys/id_ed25519 project/.env",
    )
    .ok();
    let (home, leftover) = (fx.home.display(), tempfile::tempdir_in("/tmp").unwrap());
    let script = format!(
        "for f in .ssh/id_rsa .ari/audit package.json keys/id_ed25519 missing/file; do cat {home}/$f || :; done
         for f in {home}/.zshrc {home}/.ssh/x {home}/.ari/x /x .env ../sibling/.env; do echo > $f || :; done; ls / {home} {} || :",
 leftover.path().display()
    );
    fx.confined_with(&["--ask", "--timeout", "50s"], &script).ok();
    assert_eq!(events(&fx, "question_asked"), [] as [serde_json::Value; 0]);
}

#[test]
fn listing_a_folder_on_the_search_path_is_no_question() {
    let fx = Fixture::new();
    let folder = write(fx.home.join("scripts/tool"), "").with_file_name("");
    let script = format!("! python3 -c 'import os; os.listdir(\"{}\")'", folder.display());
    let mut run = fx.confined_command(&["--ask", "--timeout", "50s"], &script);
    crate::support::finish(run.env("PATH", format!("{}:/usr/bin:/bin", folder.display()))).ok();
    assert_eq!(events(&fx, "question_asked"), [] as [serde_json::Value; 0]);
    assert!(fx.ari(&["why"]).stdout.contains("scripts"));
}

#[test]
fn a_question_that_outlives_its_run_is_withdrawn() {
    let fx = Fixture::new();
    let run = Live::asking(&fx, "echo x > .envrc");
    let id = next_question(&fx)["id"].as_str().unwrap().to_owned();
    assert_eq!(fx.ari(&["approve", &id, "--answer", "always"]).code, 2);
    fx.ari(&["kill"]).ok();
    run.finish();
    assert_eq!(fx.ari(&["approve", &id]).code, 2);
    assert!(fx.ari(&["why"]).stdout.contains("the run ended first"));
    assert!(!fx.workspace.join(".envrc").exists());
}

#[test]
#[ignore = "takes a minute"]
fn no_answer_in_a_minute_is_a_refusal_that_is_not_asked_again() {
    // The clock is the supervisor's, and the same for every account and host.
    if !(crate::support::is_root() && has_namespaces()) {
        return;
    }
    let fx = Fixture::new();
    Live::asking(&fx, "! echo x > .envrc; ! echo y > .envrc").finish().ok();
    assert_eq!(events(&fx, "question_lapsed").len(), 1);
}
