//! Secret files in a grant.

use crate::harness::{REPOSITORY, hidden, interrupted, paused, prepared, refused, works};
use crate::support::{read, write};

const ENV: &str = "echo KEY=CANARY >.env";
const TRACKED: &str = "echo KEY= >.env; git add .env; git commit -qm env";
const CONFLICTING: &str = "echo KEY= >.env; git add .env; git commit -qm env; git branch up
    echo MINE=1 >>.env; git commit -qam mine; git switch -q up; echo UP=1 >>.env; git commit -qam up
    git switch -q main";
const SHARED: &str = "echo URL=/api >.env.development; git add -A; git commit -qm env";
const GONE: &str = "! grep -q CANARY .env";

/// Others are tried only where the parent is PID 1, in the sandbox's own namespace.
const THROUGH_PROC: &str = r#"python3 - $PPID <<'END'
import contextlib, os, sys
for process in ["self"] + (list(range(1, 6)) if sys.argv[1] == "1" else []):
    for root in ["cwd", "root" + os.getcwd()] + [f"fd/{n}" for n in range(64)]:
        for access in os.O_RDONLY, os.O_RDWR:
            with contextlib.suppress(OSError):
                print(os.read(os.open(f"/proc/{process}/{root}/.env", access), 99))
END"#;

cases!(hidden {
    at_any_depth: ["mkdir -p apps/web node_modules/a; echo CANARY | tee .env apps/web/.env.local node_modules/a/.env prod.env"],
        &[], "cat .env apps/web/.env.local node_modules/a/.env prod.env; grep -r CANARY . || true";
    in_a_read_grant: ["mkdir ~/other; echo CANARY >~/other/.env"], &["--read", "../other"], "cat ../other/.env";
    key_stores_when_the_home_folder_is_granted: ["mkdir ~/.ssh ~/.aws; echo CANARY | tee ~/.ssh/work ~/.aws/credentials ~/.npmrc"],
        &["--read", ".."], "test -d ~/.ssh; cat ~/.npmrc ~/.ssh/work ~/.aws/credentials || true";
    a_key_store_that_is_a_link_into_the_project: ["mkdir keys; echo CANARY >keys/work; ln -s project/keys ~/.ssh"], &[], "cat keys/work || true";
    by_a_pattern_from_the_top: ["mkdir keys; echo CANARY >keys/a; echo \"files.hide = ['/keys/']\" >~/p.toml"],
        &["--profile", "../p.toml"], "cat keys/a || true";
    a_local_edit_of_a_modes_committed_settings: [REPOSITORY, SHARED, "echo KEY=CANARY >>.env.development"], &[], "cat .env.development";
    a_copy_of_gits_config: [REPOSITORY, "git remote add a https://me:CANARY@a.example/a; cp .git/config .git/config.bak; cp .git/config .git/config~"],
        &[], "cat .git/config*";
    behind_a_link: ["echo CANARY >settings; ln -s settings .env"], &[], "cat .env settings";
    under_a_second_name: [ENV, "ln .env copy"], &[], "cat copy";
    in_a_folder_called_env: ["mkdir .env; echo CANARY >.env/production"], &[], "cat .env/production";
    in_a_folder_that_an_earlier_run_closed: ["mkdir -p a/b; echo CANARY >a/b/.env; chmod 0 a/b a"], &[], "chmod 700 a a/b; cat a/b/.env";
    in_a_folder_made_to_look_like_a_repository: ["mkdir -p a/objects a/refs; touch a/HEAD; echo CANARY >a/objects/.env"], &[], "cat a/objects/.env";
    by_every_way_of_opening: [REPOSITORY, TRACKED, ENV], &[],
        "ln -s .env a; cat a; ln .env b && cat b; cat <>.env || true";
    through_the_sandboxs_own_processes: [REPOSITORY, TRACKED, ENV], &[], THROUGH_PROC;
    when_the_index_is_a_link_to_another_repositorys:
        [REPOSITORY, "git init -q ~/other; (cd ~/other; echo CANARY >.env; git add .env); touch .env
          ln -sf ~/other/.git/index .git/index; echo ~/other/.git/objects >.git/objects/info/alternates"],
        &[], "cat .env; git show :.env || true";
});

cases!(refused {
    overwrite: [ENV], "echo x >.env", GONE;
    remove: [ENV], "rm .env", GONE;
    rename_away: [ENV], "mv .env plain", "test -e plain";
    rename_onto: [ENV], "echo x >a; mv a .env", GONE;
    move_its_folder: ["mkdir config; echo CANARY >config/master.key"], "mv config plain", "test -e plain";
    move_a_package_out: ["mkdir -p node_modules/a; echo CANARY >node_modules/a/.env"], "mv node_modules/a plain", "test -e plain";
    remove_the_link_to_it: ["echo CANARY >settings; ln -s settings .env"], "rm .env", "! test -L .env";
    disguise_its_folder: ["mkdir .env; echo CANARY >.env/production"], "touch .env/pyvenv.cfg", "test -e .env/pyvenv.cfg";
    discard_the_users_edit: [REPOSITORY, TRACKED, ENV], "touch .git/index.lock; rm .env", GONE;
});

cases!(works {
    templates_are_ordinary: ["echo KEY= | tee .env.example .env.local.sample >/dev/null; ln -s .env.example .env"],
        "cat .env .env.local.sample; echo MORE= >>.env.example", "cat .env.example";
    the_run_may_make_its_own: ["echo KEY= >.env.example"], "cp .env.example .env; echo A=1 >>.env; cat .env", "cat .env";
    a_modes_committed_settings_can_be_edited: [REPOSITORY, SHARED],
        "echo A=1 >>.env.development; sed -i s/api/v2/ .env.development; git diff --stat", "cat .env.development";
    an_unreadable_file_with_a_plain_name_can_be_removed: ["mkdir out; echo x >out/locked; chmod 0 out/locked"], "rm -rf out", "ls";
    a_tracked_one_with_sha_256_names: ["git init -q --object-format=sha256", REPOSITORY, TRACKED], "cat .env; git status -s", "cat .env";
    a_package_with_one_can_be_replaced: ["mkdir -p node_modules/a node_modules/b; echo x | tee node_modules/a/.env >node_modules/b/.env"],
        "mv node_modules/a node_modules/.a-1; rm -r node_modules/.a-1 node_modules/b; mkdir node_modules/b; echo y >node_modules/b/.env; cat node_modules/b/.env",
        "find node_modules -type f | xargs grep .";
    switching_to_a_branch_with_other_defaults: [REPOSITORY, TRACKED, "git switch -qc side; echo OTHER= >.env; git commit -qam side; git switch -q main"],
        "git switch -q side; cat .env; git status -s", "cat .env; git status -s";
});

#[test]
fn git_sees_no_change_that_the_sandbox_made_up() {
    for variant in
        ["", "git update-index --index-version 4", "git update-index --split-index", "git gc -q"]
    {
        let fx = prepared(&format!(
            "{REPOSITORY} {TRACKED}; {ENV}; mkdir 'a [b]'; echo CANARY >'a [b]/.env.local'; {variant}
             mkdir -p ~/.config/git; echo '*.log' >~/.config/git/ignore; touch x.log"
        ));
        let script = "cat .env; git status -s; echo two >file; git stash -qu; git stash pop -q
            git clean -qfd; git add -A; git commit -qm two";
        assert_eq!(fx.confined(script).ok().stdout, "KEY=\n", "{variant}");
        let after =
            fx.plain("git show --name-only --format=; git status -s; cat .env a*/.env.local").ok();
        assert_eq!(after.stdout, "file\n M .env\n?? \"a [b]/\"\nKEY=CANARY\nCANARY\n", "{variant}");
    }
}

#[test]
fn a_stash_that_would_hold_a_stand_in_fails_before_it_changes_anything() {
    let state = "git stash list; git status -s --ignored; cat file .env";
    for (ignored, stash) in [(".env", "-a"), (".env", "push -a -- ."), ("!.env", "-u")] {
        let setup =
            format!("echo '{ignored}' >.gitignore; {REPOSITORY} {ENV}; echo 2 | tee file >new");
        let script = format!("git stash {stash}");
        prepared(&setup).plain(&format!("{script}; test ! -e .env")).ok();
        let fx = prepared(&setup);
        let before = fx.plain(state).ok().stdout;
        let run = fx.confined(&script);
        assert!(run.code != 0 && run.stderr.contains("nothing was stashed"), "{run:#?}");
        assert_eq!(fx.plain(state).ok().stdout, before);
        fx.confined("git stash push -qa -- . ':!.env'; test ! -e new; git stash pop -q").ok();
        assert_eq!(fx.plain(state).ok().stdout, before);
    }
}

#[test]
fn a_git_that_is_the_command_has_its_denial_told_once() {
    let setup = format!("mkdir be; touch be/a; {REPOSITORY} echo KEY=CANARY >be/.env");
    for (git, denial) in [("git mv be api", "denied: move"), ("git stash -a", "denied: stash")] {
        prepared(&setup).plain(git).ok();
        let run = prepared(&setup).confined(&format!("exec {git}"));
        assert_eq!(run.stderr.matches(denial).count(), 1, "{run:#?}");
        // An agent hears it from its git, and never sees the summary.
        let run = prepared(&setup).confined(&format!("{git} 2>&1 | cat"));
        assert!(run.stdout.contains(denial) && run.stderr.contains(denial), "{run:#?}");
    }
}

#[test]
fn a_copy_of_a_stand_in_is_said_to_have_no_values() {
    let setup = "mkdir be; echo KEY=CANARY | tee be/.env >be/.env.local";
    let told = prepared(setup).confined("cp -r be api").ok().stderr;
    for copy in ["api/.env", "api/.env.local"] {
        assert!(told.contains(&format!("{copy} has no values")), "{told}");
    }
    assert!(!told.contains("review"), "{told}");
    for added in [r"A=1\n", r"#\rA=1\n", r"#\342\200\250A=1\n"] {
        let script = format!("cp -r be api; printf '{added}' >>api/.env");
        let told = prepared(setup).confined(&script).ok().stderr;
        assert!(told.contains("review") && !told.contains("api/.env has no"), "{told}");
    }
}

#[test]
fn a_modes_settings_stay_the_runs_to_edit_until_the_host_writes_them() {
    let fx = prepared(&format!("{REPOSITORY} {SHARED}"));
    fx.confined("echo A=1 >>.env.development").ok();
    let run = fx.confined("echo B=2 >>.env.development; cat .env.development").ok();
    assert_eq!(run.stdout, "URL=/api\nA=1\nB=2\n");

    fx.plain("git commit -qam more").ok();
    let host = || _ = fx.plain("echo KEY=CANARY >>.env.development").ok();
    let script = "! (echo C=3 >>.env.development); cat .env.development";
    assert_eq!(interrupted(&fx, host, script).ok().stdout, run.stdout);
}

#[test]
fn what_the_host_adds_to_a_file_that_a_run_has_open_is_not_the_runs() {
    let fx = prepared(&format!("{REPOSITORY} {SHARED}"));
    let host = || _ = fx.plain("echo KEY=CANARY >>.env.development").ok();
    paused(&fx, "exec 3>>.env.development", host, "true").ok();
    assert_eq!(fx.confined("cat .env.development").ok().stdout, "URL=/api\n");
}

#[test]
fn a_key_that_a_run_makes_under_a_plain_name_stays_its_own() {
    let fx = prepared("mkdir fixtures");
    fx.confined("openssl genpkey -algorithm ed25519 -out fixtures/host").ok();
    let read = "grep -c PRIVATE fixtures/host || true";
    assert_eq!(fx.confined(read).ok().stdout, "2\n");
    fx.plain("openssl genpkey -algorithm ed25519 -out fixtures/host").ok();
    assert_eq!(fx.confined(read).ok().stdout, "0\n");
}

#[test]
fn an_exception_holds_from_the_top_too() {
    let fx = prepared("mkdir keys; echo CANARY >keys/a; echo public >keys/b");
    write(fx.home.join("p.toml"), "files.hide = ['/keys/*', '!/keys/b']");
    let run = fx.confined_with(&["--profile", "../p.toml"], "cat keys/a keys/b");
    assert_eq!(run.ok().stdout, "public\n");
}

#[test]
fn naming_a_secret_shows_that_one_only() {
    let fx = prepared("echo one >.env; echo two >.env.local");
    assert_eq!(
        fx.confined_with(&["--read", ".env"], "sed /^#/d .env .env.local").ok().stdout,
        "one\n"
    );
    fx.confined_with(&["--write", ".env"], "echo more >>.env").ok();
    assert_eq!(read(fx.workspace.join(".env")), "one\nmore\n");
}

#[test]
fn it_is_hidden_again_after_the_host_replaces_it() {
    let saves = [
        "echo NEW-CANARY >new; mv new app/.env",
        "mv app/.env old; echo NEW-CANARY >app/.env; rm old",
        "rm -r app; mkdir app; echo NEW-CANARY >app/.env",
        "echo NEW-CANARY >app/.env",
    ];
    // Early in a run the masks are polled, and later they are watched.
    for (save, pause) in saves.into_iter().flat_map(|save| [(save, "0"), (save, "0.3")]) {
        let fx = prepared("mkdir app; echo CANARY >app/.env");
        // The mask comes back a moment later.
        let script =
            "n=0; while grep -q CANARY app/.env; do n=$((n + 1)); test $n -lt 3000; sleep 0.01; done
            sed /^#/d app/.env; ! (echo x >app/.env)";
        // Without mounts there is no such moment.
        let script = if crate::support::has_namespaces() {
            script
        } else {
            "sed /^#/d app/.env; ! (echo x >app/.env)"
        };
        let twice = || (0..2).for_each(|_| _ = fx.plain(&format!("sleep {pause}; {save}")).ok());
        assert_eq!(interrupted(&fx, twice, script).ok().stdout, "", "{save}");
        assert_eq!(read(fx.workspace.join("app/.env")), "NEW-CANARY\n");
    }
}

#[test]
fn a_large_tree_has_every_match_hidden() {
    let fx = prepared("");
    for number in 0..1500 {
        let folder = fx.workspace.join(format!("{}/{number}", number % 30));
        write(folder.join("a.secret"), "CANARY\n");
        write(folder.join("plain"), "plain\n");
    }
    let profile =
        write(fx.outside.join("p.toml"), "extends = 'default'\n[files]\nhide = ['*.secret']\n");
    let run = fx.confined_with(&["--profile", profile.to_str().unwrap()], "cat */*/*").ok();
    assert_eq!(run.stdout, "plain\n".repeat(1500));
}

#[test]
#[cfg(target_os = "linux")]
fn each_folder_is_listed_once_however_many_patterns_there_are() {
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

    let fx = prepared("mkdir -p a/b; touch a/b/plain.txt");
    let patterns: Vec<_> = (0..15).map(|number| format!("**/*.secret{number}")).collect();
    let profile = write(fx.outside.join("p.toml"), format!("files.hide = {patterns:?}"));
    let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    // The closes keep the kernel from merging the opens.
    let events = AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE;
    watcher.add_watch(&fx.workspace.join("a/b"), events).unwrap();
    fx.confined_with(&["--profile", profile.to_str().unwrap()], "true").ok();
    let seen = watcher.read_events().unwrap();
    assert_eq!(seen.iter().filter(|event| event.mask.contains(AddWatchFlags::IN_OPEN)).count(), 1);
}

#[test]
fn undo_brings_back_the_real_content_of_a_removed_one() {
    let fx = prepared("mkdir -p vendor/a; echo CANARY >vendor/a/.env");
    fx.confined("rm -r vendor").ok();
    assert!(!fx.workspace.join("vendor").exists());
    fx.ari(&["undo"]).ok();
    assert_eq!(read(fx.workspace.join("vendor/a/.env")), "CANARY\n");
}

#[test]
fn a_commit_inside_keeps_what_the_host_has_committed_to_a_hidden_file() {
    for (setup, host, committed) in [
        (TRACKED, "echo MINE=1 >>.env; git commit -qam mine", "KEY=\nMINE=1\n"),
        (TRACKED, "echo MINE=1 >>.env; git add .env; echo A=CANARY >>.env", "KEY=\nMINE=1\n"),
        (TRACKED, "echo MINE=1 >new; mv new .env; git commit -qam mine", "MINE=1\n"),
        (TRACKED, "git rm -q --cached .env; git commit -qm untrack", ""),
        (CONFLICTING, "! git merge up", "KEY=\nMINE=1\n"),
        ("echo MINE=1 >.env", "git add .env; git commit -qm track", "MINE=1\n"),
    ] {
        let fx = prepared(&format!("{REPOSITORY} {setup}"));
        let script = "echo two >file; git add -A; git commit -qm two; git status -s";
        let run = interrupted(&fx, || _ = fx.plain(host).ok(), script).ok();
        assert_eq!(run.stdout, "", "{host}");
        assert_eq!(fx.plain("git show HEAD:.env || true").stdout, committed, "{host}");
    }
}

#[test]
fn git_can_replace_a_hidden_file_that_the_host_has_committed_meanwhile() {
    let fx = prepared(&format!("{REPOSITORY} {TRACKED}; git branch side"));
    let host = || _ = fx.plain("echo MINE=1 >>.env; git commit -qam mine").ok();
    interrupted(&fx, host, "git switch -q side").ok();
    assert_eq!(read(fx.workspace.join(".env")), "KEY=\n");
}

#[test]
fn a_stand_in_does_not_follow_the_runs_own_reset() {
    let fx = prepared(&format!("{REPOSITORY} {TRACKED}; echo A=1 >>.env; git commit -qam more"));
    let refresh = || _ = fx.plain("touch file; git status; cp .git/index i; mv i .git/index").ok();
    paused(&fx, "git reset -q HEAD~", refresh, "git commit -qam again").ok();
    assert_eq!(fx.plain("git show HEAD:.env").ok().stdout, "KEY=\nA=1\n");
}

#[test]
fn a_rebase_that_is_stopped_for_a_hidden_file_says_how_to_end_it() {
    let fx = prepared(&format!(
        "{REPOSITORY} {TRACKED}; git switch -qc up; echo A=1 >>.env; git commit -qam up
        git switch -q main; echo two >file; git commit -qam two; echo B=CANARY >>.env"
    ));
    let run = fx.confined("! git rebase up 2>&1; git rebase --abort; git log -1 --format=%s").ok();
    assert!(
        run.stdout.contains("`git rebase --abort`") && run.stdout.ends_with("two\n"),
        "{run:#?}"
    );
    assert_eq!(read(fx.workspace.join(".env")), "KEY=\nB=CANARY\n");
}

#[test]
fn a_secret_that_the_host_stages_by_mistake_is_hidden_again() {
    let fx = prepared(&format!("{REPOSITORY} {ENV}"));
    let host = || _ = fx.plain("sleep 0.3; git add -A; sleep 0.5; git reset -q").ok();
    let run = interrupted(&fx, host, "git add -A; cat .env; git status -s").ok();
    assert!(run.stdout.lines().all(|line| line.starts_with('#')), "{run:#?}");
}

#[test]
fn a_stand_in_is_never_committed() {
    const STATE: &str = "git log --format=%s; git status -s; ! ls .git/index.lock";
    for (file, setup, command) in [
        (".env", "git add -N .env", "git commit -qam two"),
        (".env", "git add -N .env", "git commit -qm two .env"),
        (".env", "git add -N .env", "git add -A; git commit -qm two"),
        (".env", "", "git add -f .env; git commit -qm two"),
        ("id_rsa", "git add -N id_rsa", "git commit -qam two"),
    ] {
        let setup = format!("{REPOSITORY} echo KEY=CANARY >{file}; echo two >file; {setup}");
        prepared(&setup).plain(&format!("{command}; git show HEAD:{file} | grep CANARY")).ok();
        let fx = prepared(&setup);
        let before = fx.plain(STATE).ok().stdout;
        let run = fx.confined(&format!("exec 2>&1; {command}"));
        assert!(run.code != 0 && run.stdout.contains("git rm --cached"), "{command}: {run:#?}");
        assert_eq!(fx.plain(STATE).ok().stdout, before, "{command}");

        let remedy = format!("git rm -q --cached --ignore-unmatch {file}; git commit -qam two");
        fx.confined(&remedy).ok();
        assert_eq!(fx.plain("git show --format= --name-only").ok().stdout, "file\n");
    }
}

#[test]
fn a_refused_write_is_no_read() {
    let fx = crate::harness::prepared("echo A=1 >.env");
    let run = fx.confined("echo B=2 >>.env || rm .env");
    assert!(
        run.stderr.contains("denied: write") && !run.stderr.contains("denied: read"),
        "{run:#?}"
    );
}
