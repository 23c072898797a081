//! Folders that become writable, or readable, while a run is live.

use crate::files::with_sibling;
use crate::support::{Finished, Fixture, has_namespaces, not_in_this_pass, read, write};
use crate::{Live, UNTIL_GO, answer, events, wait_for_file};

fn with_namespaces(test: impl FnOnce(Fixture)) {
    match has_namespaces() {
        true => test(with_sibling()),
        false => not_in_this_pass("only namespaces let a folder be added"),
    }
}

/// Runs `before`, allows each of `grants`, and runs `after`.
fn allowing(fx: &Fixture, flags: &[&str], before: &str, grants: &[&str], after: &str) -> Finished {
    let run = Live::start(fx, flags, &format!("{before}\ntouch up; {UNTIL_GO}\n{after}"));
    wait_for_file(fx, "up");
    for grant in grants {
        fx.ari(&Vec::from_iter(["allow"].into_iter().chain(grant.split(' ')))).ok();
    }
    write(fx.workspace.join("go"), "");
    run.finish()
}

#[test]
fn one_answer_opens_a_sibling_project_to_all_its_work_and_undo_takes_it_back() {
    with_namespaces(|fx| {
        fx.plain("cd ../sibling; git add src; git commit -qm first").ok();
        let script = "echo own > own; echo new > ../sibling/src/a; cd ../sibling; mkdir docs
            echo b > docs/b; git add -A; git commit -qm second; echo K=OWN > docs/.env
            sleep 0.3; git show --name-only --format=; cat docs/.env; ! grep CANARY .env";
        let run = Live::asking(&fx, script);
        let question = answer(&fx, "run");
        assert!(question["detail"].as_str().unwrap().contains("/sibling.\n"), "{question:#}");
        assert_eq!(run.finish().ok().stdout, "docs/b\nsrc/a\nK=OWN\n");
        assert_eq!(events(&fx, "question_asked").len(), 1);
        assert_eq!(read(fx.home.join("sibling/src/a")), "new\n");

        assert!(fx.ari(&["diff"]).stdout.contains("sibling/src/a"));
        fx.ari(&["undo"]).ok();
        let left = fx.plain("cd ../sibling; cat src/a .env; ls; git log --format=%s").ok();
        assert_eq!(left.stdout, "text\nK=CANARY\nsrc\nfirst\n");
        fx.confined("! echo x > ../sibling/src/a").ok();
    });
}

#[test]
fn a_no_leaves_it_as_it_was_and_a_yes_gives_no_more_than_the_folder() {
    with_namespaces(|fx| {
        let run = Live::asking(&fx, "! echo x > ../sibling/src/a; ! echo y > ../sibling/src/b");
        answer(&fx, "no");
        assert!(run.finish().ok().stderr.contains("denied: write"));
        assert_eq!(events(&fx, "question_asked").len(), 1);

        let after = "cd ../sibling; echo new > src/a; ! touch new; ! chmod 777 .; ! mv src old";
        allowing(&fx, &[], "", &["--read ../sibling", "--write ../sibling/src"], after).ok();
        assert_eq!(fx.plain("cd ../sibling; ls; cat src/a").stdout, "src\nnew\n");
    });
}

/// Each fails in the sandbox, and works outside.
const PROTECTED: [&str; 9] = [
    "echo x > .git/hooks/pre-commit",
    "git config core.fsmonitor x",
    "echo x > .envrc",
    "echo x > src/.mcp.json",
    "echo x > hooks/pre-push",
    "echo x > rc",
    "echo x > linked",
    "echo x > .env",
    "mv .env shown",
];

#[test]
fn what_is_protected_or_secret_there_stays_so() {
    // Also where the folder was readable before, from the launch or since.
    for (flags, first) in
        [(&[][..], None), (&[], Some("--read ../sibling")), (&["--read=../sibling"], None)]
    {
        with_namespaces(|fx| {
            fx.plain(
                "ln -s ../sibling/linked .envrc; cd ../sibling; mkdir hooks; touch rc linked
                git config core.hooksPath hooks; ln -s sibling/rc ../.zshrc",
            )
            .ok();
            let tries = PROTECTED.map(|it| format!("if ({it}) 2>/dev/null; then echo '{it}'; fi"));
            let after = format!(
                "cd ../sibling; {}; grep CANARY .env || echo free > src/a",
                tries.join(";")
            );
            let grants = Vec::from_iter(first.into_iter().chain(["--write ../sibling"]));
            assert_eq!(allowing(&fx, flags, "", &grants, &after).ok().stdout, "");
            assert_eq!(read(fx.home.join("sibling/src/a")), "free\n");
            fx.plain(&format!("cd ../sibling; {}", PROTECTED.join(";"))).ok();
        });
    }
}

#[test]
fn a_process_that_works_in_the_folder_already_can_write_and_git_keeps_its_credentials() {
    with_namespaces(|fx| {
        fx.plain("cd ../sibling; git remote add origin https://me:CANARY@example.com/r").ok();
        let before = "exec 7< ../sibling";
        let after =
            "cd /proc/self/fd/7/src; echo new > a; git config user.name Other; cat ../.git/config";
        let done =
            allowing(&fx, &["--read=../sibling"], before, &["--write ../sibling"], after).ok();
        assert!(done.stdout.contains("Other") && !done.stdout.contains("CANARY"), "{done:#?}");
        let config = read(fx.home.join("sibling/.git/config"));
        assert!(config.contains("Other") && config.contains("CANARY"), "{config}");
    });
}

#[test]
fn a_work_trees_tracked_secret_is_not_replaced_by_its_stand_in() {
    with_namespaces(|fx| {
        fx.plain("git init -q; echo K=1 > .env; git add .; git commit -qm a; git worktree add -q ../tree").ok();
        let after = "cd ../tree; touch new; git add -A; git status --short";
        assert_eq!(allowing(&fx, &[], "", &["--write ../tree"], after).ok().stdout, "A  new\n");
    });
}

#[test]
fn folders_beside_a_workspace_outside_the_home_folder_can_be_added() {
    with_namespaces(|fx| {
        let (app, library) = (fx.outside.join("srv/app"), fx.outside.join("srv/library"));
        let (file, _) = (write(library.join("a"), "text\n"), write(app.join("own"), ""));
        write(fx.outside.join("srv/other/a"), "CANARY");
        let script = "cat ../library/a; echo new > ../library/a; ! mkdir ../new; ls ..";
        let run = Live::start(&fx, &["--ask", "--workspace", app.to_str().unwrap()], script);
        assert_eq!(
            [answer(&fx, "run"), answer(&fx, "run")].map(|it| it["kind"].clone()),
            ["read", "write"]
        );
        assert_eq!(run.finish().ok().stdout, "text\napp\nlibrary\n");
        assert_eq!(read(file), "new\n");
    });
}

#[test]
fn what_cannot_be_added_says_why() {
    with_namespaces(|fx| {
        let refusals = |flags: &[&str], cases: &[(&str, &str)]| {
            let run = Live::start(&fx, flags, "sleep 100");
            crate::support::wait_until("it is live", || {
                fx.ari(&["ps", "--json"]).stdout.contains("project")
            });
            for (path, reason) in cases {
                let done = fx.ari(&["allow", "--write", path]);
                assert!(done.code == 2 && done.stderr.contains(reason), "{done:#?}");
            }
            fx.ari(&["kill"]).ok();
            run.finish();
        };
        let outside = fx.outside.to_str().unwrap();
        refusals(&[], &[("../sibling/src/a", "whole folder"), (outside, "beside the workspace")]);
        refusals(&["--write=../sibling/src"], &[("../sibling", "has a view of already")]);
        refusals(&["--profile=read-only"], &[("../sibling", "read-only run")]);
    });
}

#[test]
fn a_write_in_a_folder_of_keys_is_no_question() {
    with_namespaces(|fx| {
        write(fx.home.join("library/certs/a"), "");
        let run = Live::asking(&fx, "! echo x > ../library/certs/b; ! echo x > ../sibling/src/a");
        let question = answer(&fx, "no");
        assert!(question["subject"].as_str().unwrap().ends_with("/sibling/src/a"), "{question:#}");
        run.finish().ok();
    });
}

#[test]
fn a_question_says_so_if_its_yes_would_lift_a_protection() {
    with_namespaces(|fx| {
        write(fx.home.join("library/.husky/pre-commit"), "");
        let script = "! echo x > ../library/.husky/pre-commit; ! echo x > ../sibling/src/a";
        let run = Live::asking(&fx, script);
        let warns = [answer(&fx, "no"), answer(&fx, "no")]
            .map(|it| it["detail"].as_str().unwrap().contains("That is a protected name"));
        assert_eq!(warns, [true, false]);
        run.finish().ok();
    });
}
