//! The sweep of the keeper on macOS, driven by hand. A plain shell makes the changes that Seatbelt
//! would let the command, or the host, make.

use ari_supervise::base::files::Files;
use ari_supervise::base::run_id::RunId;
use ari_supervise::base::state::State;
use ari_supervise::protect::Survey;
use ari_supervise::protect::git::config::Config;
use ari_supervise::protect::names::{Notes, Outline, Sweep, WrittenRemotes, is_remote_url};

use crate::support::{Fixture, read, wait_until};

struct Launched {
    fx: Fixture,
    sweep: Sweep,
    notes: Notes,
}

fn launch_as(fx: Fixture, run: &RunId) -> Launched {
    let state = State::open_at(&fx.state()).unwrap();
    let files = Files {
        write: vec![fx.workspace.clone()],
        protect: [".envrc", ".vscode/tasks.json", ".husky", ".github/hooks"].map(Into::into).into(),
        home: fx.home.clone(),
        state: state.root().into(),
        workspace: fx.workspace.clone(),
        ..Files::default()
    };
    let outline = Outline::new(&files, &Survey::take(&files).unwrap());
    let notes = Notes::create(&state, run, &fx.workspace).unwrap();
    Launched { sweep: Sweep::begin(&files, &outline, &notes).unwrap(), fx, notes }
}

fn launch(set_up: &str) -> Launched {
    let fx = Fixture::new();
    fx.plain(set_up).ok();
    launch_as(fx, &RunId::example())
}

fn quarantined(fx: &Fixture) -> Vec<String> {
    let listed = fx.ari(&["release", "--json"]).ok().json();
    let start = format!("{}/", fx.workspace.display());
    let paths = listed.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
    paths.map(|path| path.replace(&start, "")).collect()
}

impl Launched {
    /// What is in quarantine once `script` has run and the run has ended.
    fn after(&self, script: &str) -> Vec<String> {
        self.fx.plain(script).ok();
        self.sweep.finish(&self.notes).unwrap();
        quarantined(&self.fx)
    }
}

#[test]
fn what_comes_in_with_a_folder_is_taken_and_the_rest_stays() {
    let run = launch("mkdir old");
    let taken = run.after(
        "mkdir -p a/.husky a/.vscode b/x .vscode node_modules/p locked; echo A=1 > b/.env
         echo NODE_OPTIONS=--require=./a > a/.env; ln -s x b/.vscode; ln -s x b/y; mkfifo b/.envrc
         touch a/.ENVRC a/notes a/.husky/pre-commit a/.vscode/tasks.json a/.vscode/other
         touch .vscode/tasks.json old/.envrc node_modules/p/.envrc locked/.envrc; chmod 0 locked",
    );
    #[rustfmt::skip]
    let expected = [
        ".vscode/tasks.json", "a/.ENVRC", "a/.env", "a/.husky/pre-commit", "a/.vscode/tasks.json",
        "b/.envrc", "b/.vscode", "locked/.envrc", "old/.envrc",
    ];
    assert_eq!(taken, expected);
    let left = run.fx.plain("chmod 700 locked; find . ! -type d | LC_ALL=C sort").ok().stdout;
    assert_eq!(left, "./a/.vscode/other\n./a/notes\n./b/.env\n./b/y\n./node_modules/p/.envrc\n");
}

#[test]
fn git_on_the_host_obeys_nothing_in_a_repository_that_came_in() {
    let run = launch("true");
    let status = "git -C node_modules/a status; git -C b commit -q --allow-empty -m a";
    let script = "git init -q node_modules/a; git -C node_modules/a config core.fsmonitor 'touch ~/ran #'
         git init -q b; printf '#!/bin/sh\\ntouch ~/hooked' > b/.git/hooks/pre-commit
         chmod +x b/.git/hooks/pre-commit; git init -q --bare vendor/c; git -C vendor/c config core.pager a
         mkdir d e; echo 'gitdir: ../b/.git' > d/.git; touch e/.git";
    run.fx.plain(&format!("{script}; {status}; rm ~/ran ~/hooked")).ok();
    let expected =
        ["b/.git/hooks/pre-commit", "d/.git", "node_modules/a/.git/config", "vendor/c/config"];
    assert_eq!(run.after("true"), expected);
    run.fx.plain(&format!("{status}; test ! -e ~/ran; test ! -e ~/hooked")).ok();
}

#[test]
fn a_new_repository_with_harmless_settings_stays_and_has_no_second_name() {
    let run = launch("true");
    let script = "git init -q; git config user.name A; git remote add o https://git.invalid/a
                  git commit -q --allow-empty -m a; git branch config; ln .git/config twin";
    assert_eq!(run.after(script), [""; 0]);
    assert_eq!(read(run.fx.workspace.join(".git/config")), read(run.fx.workspace.join("twin")));
    run.fx
        .plain("echo '[core] pager = a' >> twin; test -z \"$(git config --local core.pager)\"")
        .ok();
    let path = run.fx.workspace.join(".git/config");
    let text = read(&path).into_bytes();
    let config = Config::parse(&text).unwrap();
    let written = WrittenRemotes::read(&State::open_at(&run.fx.state()).unwrap());
    let url = config.settings().find(|it| is_remote_url(it)).unwrap();
    assert!(written.contains(&path, &text, url) && !written.contains(&run.fx.outside, b"", url));

    let run = launch("git config --global core.hooksPath scripts");
    assert_eq!(run.after("git init -q a"), ["a/.git/HEAD"]);
}

#[test]
fn the_users_files_stay_and_so_does_what_only_the_host_could_have_written() {
    let run = launch(
        "git init -q; git commit -q --allow-empty -m a; mkdir -p a .vscode .github vendor/s c; touch a/.envrc
         git init -q vendor/r; git -C vendor/r config core.pager a; echo 'gitdir: ../r/.git' > vendor/s/.git
         ln -s ../a c/.vscode",
    );
    let script = "echo more >> a/.envrc; echo PATH=a > .env; mkdir -p .husky/_ .github/hooks .git/hooks
         touch .envrc .vscode/tasks.json .husky/_/h .github/hooks/a .git/hooks/pre-push
         git config core.pager a; git -C vendor/r config core.editor a; git worktree add -q ../beside
         cp vendor/s/.git ../pointer; mv ../pointer vendor/s/.git";
    assert_eq!(run.after(script), [""; 0]);
}

#[test]
fn an_unfinished_rebase_keeps_only_the_users_commands() {
    let list = ".git/rebase-merge/git-rebase-todo";
    let run = launch(&format!("git init -q; mkdir .git/rebase-merge; echo exec mine > {list}"));
    run.after(&format!("echo exec other >> {list}"));
    assert_eq!(read(run.fx.workspace.join(list)), "exec mine\n# exec other\n");
}

#[test]
fn a_live_run_takes_a_file_when_it_sees_it_and_leaves_it_once_released() {
    let Launched { fx, sweep, notes } = &launch("true");
    let (top, deep) = (fx.workspace.join(".vscode/tasks.json"), fx.workspace.join("a/b/.envrc"));
    let work = || {
        fx.plain(
            "mkdir -p ../v ../a/b; echo {} > ../v/tasks.json; printf 'x\\033[2J' > ../a/b/.envrc
             chmod 750 ../a/b/.envrc; mv ../v .vscode; mv ../a a",
        )
        .ok();
        wait_until("both are taken", || !top.exists() && !deep.exists());
        Ok(())
    };
    sweep.during(notes, work).unwrap();

    let unasked = fx.ari(&["release", "a"]);
    assert!(unasked.code == 1 && unasked.stderr.contains("--yes") && !deep.exists(), "{unasked:?}");
    assert!(unasked.stdout.contains("+x") && !unasked.stdout.contains('\x1b'), "{unasked:?}");
    assert_eq!(fx.ari(&["release", "--yes", "other"]).code, 2);
    // Neither a link in the way nor a newer file is written through.
    fx.plain("mv a/b a/c; ln -s c a/b; echo mine > .vscode/tasks.json").ok();
    assert_eq!(fx.ari(&["release", "--yes", "."]).code, 1);
    fx.plain(
        "test -z \"$(ls -A a/c)\"; grep mine .vscode/tasks.json; rm a/b .vscode/*; mv a/c a/b",
    )
    .ok();

    fx.ari(&["release", "--yes", "a/b/.envrc"]).ok();
    fx.ari(&["release", "--yes", "--discard", ".vscode"]).ok();
    sweep.finish(notes).unwrap();
    assert_eq!((quarantined(fx), read(&deep), top.exists()), (vec![], "x\x1b[2J".into(), false));
    fx.plain("test -x a/b/.envrc; echo more >> a/b/.envrc").ok();
    sweep.finish(notes).unwrap();
    assert_eq!(quarantined(fx), ["a/b/.envrc"]);
}

#[test]
fn after_a_kill_the_next_command_sweeps_and_diff_and_why_show_it() {
    let fx = Fixture::new();
    let id = fx.confined("echo a > a; printf $ARI_RUN").ok().stdout;
    let Launched { fx, notes, .. } = launch_as(fx, &serde_json::from_value(id.into()).unwrap());
    fx.plain("mkdir b; touch b/.envrc").ok();
    assert_eq!(quarantined(&fx), [""; 0], "the run is still live");
    drop(notes);
    // Another test's child may hold the lock for a moment.
    let mut told = String::new();
    wait_until("a command has swept", || {
        told = fx.ari(&["ps"]).ok().stderr;
        !fx.workspace.join("b/.envrc").exists()
    });
    for text in [told, fx.ari(&["diff"]).ok().stdout, fx.ari(&["why"]).stdout] {
        assert!(text.contains("b/.envrc") && text.contains("quarantine"), "{text}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn files_and_links_go_to_a_state_folder_on_another_volume_and_come_back() {
    let (fx, volume) = (Fixture::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    std::os::unix::fs::symlink(volume.path(), fx.state()).unwrap();
    if fx.plain("test $(stat -c %d .) = $(stat -Lc %d ~/.ari)").code == 0 {
        return crate::support::skip("/dev/shm is on the same volume as the workspace");
    }
    let run = launch_as(fx, &RunId::example());
    let script = "mkdir a; echo text > a/.envrc; chmod 750 a/.envrc; ln -s x a/.vscode";
    assert_eq!(run.after(script), ["a/.envrc", "a/.vscode"]);
    assert_eq!(run.fx.plain("ls -A a").ok().stdout, "");
    run.fx.ari(&["release", "--yes", "a"]).ok();
    let back = run.fx.plain("cat a/.envrc; stat -c %a a/.envrc; readlink a/.vscode").ok();
    assert_eq!(back.stdout, "text\n750\nx\n");
}
