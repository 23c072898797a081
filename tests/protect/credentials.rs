//! Credentials in git's config.

use crate::harness::{REPOSITORY, UPSTREAM, hidden, interrupted, prepared, refused, works};
use crate::support::read;

const LOGIN: &str = "git remote add origin https://me:CANARY@example.com/a.git
    git config http.https://example.com/.extraheader 'AUTHORIZATION: basic CANARY'";

const PLANTED: &str = "git init -q --bare planted; git config -f ~/notes a.name CANARY; git config -f ~/notes a.token x
    git -C planted config --add include.path ~/notes; git -C planted config --add include.path ../.pypirc";

/// Git logs the arguments of a pull as they were typed.
const PULLED: &str = "git clone -q . ~/up; git -C ~/up commit -qm two --allow-empty
    git -c url.$HOME/up.insteadOf=https://me:CANARY@example.com/a pull -q https://me:CANARY@example.com/a";

cases!(hidden {
    in_a_reflog: [REPOSITORY, PULLED], &[], "git commit -qm three --allow-empty; git reflog; git reflog main";
    in_the_reflog_of_a_repository_that_stays_as_it_is: [REPOSITORY, PULLED], &["--profile", "read-only"], "cat .git/logs/HEAD .git/logs/refs/heads/main";
    in_the_repository: [REPOSITORY, LOGIN], &[], "cat .git/config; git remote -v | grep https://.*example.com/a.git";
    in_a_nested_repository: [REPOSITORY, UPSTREAM, "cd upstream", LOGIN], &[], "cat upstream/.git/config";
    in_an_included_file: [REPOSITORY, "git config -f .git/extra http.extraheader CANARY; git config include.path extra"], &[], "git config --list";
    in_the_users_own_config: ["git config --global url.https://CANARY@example.com/.insteadOf https://example.com/"],
        &[], "cat ~/.gitconfig; git config user.name";
    in_the_users_linked_config: ["git config --global github.token CANARY; mkdir ~/dot; mv ~/.gitconfig ~/dot/git; ln -s dot/git ~/.gitconfig"],
        &[], "cat ~/.gitconfig; git config user.name";
    in_the_users_config_folder: ["mkdir -p ~/.config/git; cd ~/.config/git; git config -f config http.extraheader CANARY; echo CANARY >credentials"],
        &[], "cat ~/.config/git/*";
    in_a_file_that_the_users_config_includes: ["git config -f ~/.work github.token CANARY; git config --global include.path .work"], &[], "git config --list";
    in_a_secret_file_that_a_planted_config_includes: [PLANTED, "cp ~/notes .pypirc"], &[], "cat .pypirc";
    in_an_outside_file_that_a_planted_config_includes: [PLANTED, "touch .env; ln -s ~/notes link"], &[], "cat link || true";
    after_an_edit: [REPOSITORY, LOGIN], &[], "git remote rename origin up; git config user.name A; cat .git/config";
    through_an_open_for_writing: [REPOSITORY, LOGIN], &[], "touch .git/config.lock; perl -e 'open F, q(+<), q(.git/config); print <F>'; ln .git/config a && cat a; true";
});

cases!(works {
    harmless_changes_reach_the_real_file: [REPOSITORY, LOGIN],
        "git init -q --bare b; git remote add local b; git push -qu local main; git remote rename origin up; git remote",
        "cat .git/config";
});

cases!(refused {
    a_harmful_change: [REPOSITORY, LOGIN], "git config core.pager x", "git config core.pager";
    moving_the_config: [REPOSITORY, LOGIN], "mv .git/config plain", "test -e plain";
});

#[test]
fn they_stay_hidden_after_the_host_saves_the_config() {
    let fx = prepared(&[REPOSITORY, LOGIN].join("\n"));
    let save = || _ = fx.plain("git config user.name Host").ok();
    let script = "n=0; until grep -q Host .git/config && ! grep -q me: .git/config; do n=$((n + 1)); test $n -lt 3000; sleep 0.01; done
        git config pull.rebase true; cat .git/config";
    assert!(!interrupted(&fx, save, script).ok().stdout.contains("CANARY"));
    let real = read(fx.workspace.join(".git/config"));
    assert!(
        ["Host", "me:CANARY", "basic CANARY", "rebase"].iter().all(|text| real.contains(text)),
        "{real}"
    );
}

#[test]
fn undo_restores_the_real_config() {
    let fx = prepared(&[REPOSITORY, LOGIN].join("\n"));
    let before = read(fx.workspace.join(".git/config"));
    fx.confined("git config user.name A").ok();
    assert_ne!(read(fx.workspace.join(".git/config")), before);
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join(".git/config")), before);
}

#[test]
fn a_reflog_loses_only_its_login_and_the_user_is_told() {
    let fx = prepared(&format!(
        "{REPOSITORY}{PULLED}; git commit -qm 'see https://me@host/' --allow-empty"
    ));
    let log = || read(fx.workspace.join(".git/logs/HEAD"));
    let before = log();
    fx.confined_with(&["--profile", "read-only"], "true").ok();
    assert_eq!(log(), before);
    assert!(fx.confined("true").ok().stderr.contains(".git/logs/refs/heads/main"));
    assert_eq!(log(), before.replace("me:CANARY", "*********"));
    assert_eq!(fx.confined("true").ok().stderr, "");
}

#[test]
fn no_link_leads_the_change_of_a_reflog_outside() {
    for link in [
        "ln -s ~/logs/HEAD .git/logs",
        "ln ~/logs/HEAD .git/logs",
        "rm -r .git/logs; ln -s ~/logs .git",
    ] {
        let fx = prepared(&format!(
            "{REPOSITORY}{PULLED}; mkdir ~/logs; mv .git/logs/HEAD ~/logs; {link}"
        ));
        let run = fx.confined("cat .git/logs/HEAD || true").ok();
        assert!(!run.stdout.contains("CANARY"), "{link}");
        assert!(read(fx.home.join("logs/HEAD")).contains("me:CANARY@"), "{link}");
    }
}

#[test]
fn a_reflog_that_was_shown_once_is_not_forgotten() {
    let fx = prepared(&format!("{REPOSITORY}{PULLED}"));
    let (log, script) = (".git/logs/refs/heads/main", "cat .git/logs/refs/heads/main");
    assert!(fx.confined_with(&["--read", log], script).ok().stdout.contains("CANARY"));
    assert!(!fx.confined(script).ok().stdout.contains("CANARY"));
}

#[test]
fn without_namespaces_a_login_that_reaches_a_reflog_during_the_run_is_not_read() {
    if crate::support::has_namespaces() {
        return crate::support::not_in_this_pass("with namespaces, reads never reach the keeper");
    }
    let fx = prepared(REPOSITORY);
    let pull = || _ = fx.plain(&format!("{PULLED}; grep -q CANARY .git/logs/HEAD")).ok();
    let run = interrupted(&fx, pull, "git reflog main; git reflog").ok();
    assert!(run.stdout.contains("*****@") && !run.stdout.contains("CANARY"), "{run:#?}");
    assert!(run.stderr.contains("asterisks"), "{run:#?}");
}
