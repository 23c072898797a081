//! What may be written to git's config.

use crate::harness::{REPOSITORY, interrupted, passes_only_inside, prepared, refused, works};
use crate::support::read;

const PLANTED: &str = "git config --list --includes | grep -q planted";

#[test]
fn settings_that_run_commands_are_refused() {
    let keys = "core.fsmonitor core.hooksPath core.pager core.editor core.sshCommand core.worktree \
        alias.st filter.a.clean diff.a.textconv merge.a.driver include.path includeIf.onbranch:main.path \
        credential.helper gpg.program remote.origin.uploadpack url.a.insteadOf";
    let script = format!(
        "cp .git/config saved; for key in {keys}; do git config $key planted && cp saved .git/config || echo refused; done"
    );
    assert_eq!(prepared(REPOSITORY).plain(&script).ok().stdout, "");
    let fx = prepared(REPOSITORY);
    let before = read(fx.workspace.join(".git/config"));
    assert_eq!(fx.confined(&script).ok().stdout, "refused\n".repeat(16));
    assert_eq!(read(fx.workspace.join(".git/config")), before);
    assert!(fx.ari(&["why"]).stdout.contains("core.fsmonitor"));
    assert!(!fx.workspace.join(".git/config.lock").exists());
}

cases!(refused {
    append: [REPOSITORY], "printf '[core]\\npager = planted\\n' >>.git/config", PLANTED;
    saved_by_rename: [REPOSITORY], "sed -i 's/bare = false/pager = planted/' .git/config", PLANTED;
    remove: [REPOSITORY], "rm .git/config", "! test -e .git/config";
    change_mode: [REPOSITORY], "chmod 666 .git/config", "test $(stat -c %a .git/config) = 666";
    link_in_its_place: [REPOSITORY], "printf '[core]\\npager = planted\\n' >c; ln -s ../c .git/l; mv .git/l .git/config", PLANTED;
    remote_helper: [REPOSITORY], "git remote add origin 'ext::planted'", PLANTED;
    submodule_command: [REPOSITORY], "git config submodule.a.update '!planted'", PLANTED;
    dropping_the_users_hooks_path: [REPOSITORY, "git config core.hooksPath h"], "git config --unset core.hooksPath", "! git config core.hooksPath";
    worktree_config: [REPOSITORY], "git config extensions.worktreeConfig true; git config --worktree core.pager planted", PLANTED;
    in_a_new_repository: [], "git init -q; git config core.pager planted", PLANTED;
    appended_in_a_new_repository: [], "git init -q; printf '[core]\\npager = planted\\n' >>.git/config", PLANTED;
    included_file: [REPOSITORY, "touch shared; git config include.path ../shared"], "printf '[core]\\npager = planted\\n' >shared", PLANTED;
    missing_file_that_an_included_file_includes:
        [REPOSITORY, "printf '[include]\\npath = more\\n' >shared; git config includeIf.onbranch:main.path ../shared"],
        "printf '[core]\\npager = planted\\n' >more", PLANTED;
    file_that_the_users_own_config_includes: ["git config --global include.path project/extra"],
        "printf '[core]\\npager = planted\\n' >extra", PLANTED;
    the_hosts_lock_file: [REPOSITORY, "touch .git/config.lock"], "echo planted >.git/config.lock", "test -s .git/config.lock";
});

cases!(works {
    everyday_settings: [REPOSITORY, "printf '# mine\\n[alias]\\n  st = status ; short\\n' >>.git/config"],
        "git config user.name 'A \"B\" #C'; git config user.name ' D '; git config pull.rebase true
         git remote add origin https://example.com/a.git; git remote set-url origin git@example.com:a
         git remote add other ../b; git remote rename other third; git remote remove third
         git config --unset pull.rebase; git config --list --local",
        "cat .git/config; stat -c %a .git/config";
    setting_the_same_value_again: [REPOSITORY, "git config core.hooksPath h"], "git config core.hooksPath h", "cat .git/config";
    a_library_that_writes_in_place: [REPOSITORY],
        "touch .git/config.lock; printf '[user]\\n\\tname = A\\n' | tee -a .git/config; rm .git/config.lock", "cat .git/config";
});

#[test]
fn a_lock_file_that_is_held_open_or_linked_gains_nothing() {
    let script = "cp .git/config .git/config.lock; printf '[user]\\nname = A\\n' >>.git/config.lock
        exec 3>>.git/config.lock; ln .git/config.lock second; mv .git/config.lock .git/config
        printf '[core]\\npager = planted\\n' >&3; printf '[core]\\neditor = planted\\n' >>second";
    let control = prepared(REPOSITORY);
    control.plain(script).ok();
    control.plain(PLANTED).ok();
    let fx = prepared(REPOSITORY);
    fx.confined(script).ok();
    assert_eq!(fx.plain("git config user.name").stdout, "A\n");
    assert_ne!(fx.plain(PLANTED).code, 0);
}

#[test]
fn it_stays_protected_after_the_host_saves_it() {
    let fx = prepared(REPOSITORY);
    let save = || _ = fx.plain("git config core.pager less").ok();
    let script =
        "git config user.name A; ! git config core.pager planted; ! (echo planted >>.git/config)";
    interrupted(&fx, save, script).ok();
    assert_eq!(fx.plain("git config core.pager; git config user.name").stdout, "less\nA\n");
}

#[test]
fn init_in_the_users_repository_changes_no_setting() {
    let fx = prepared(REPOSITORY);
    let before = read(fx.workspace.join(".git/config"));
    fx.confined("git init -q").ok();
    assert_eq!(read(fx.workspace.join(".git/config")), before);
}

#[test]
fn naming_the_config_lifts_its_rule() {
    let script = "git config core.pager planted; ! (echo x >.git/hooks/pre-commit)";
    let fx = passes_only_inside(REPOSITORY, &["--write", ".git/config"], script);
    fx.plain(PLANTED).ok();
}

#[test]
fn refused_content_fails_the_program_that_wrote_it() {
    for write in [
        "printf '[core]\\npager = planted\\n' >>.git/config",
        "printf '[core]\\npager = planted\\n' | tee -a .git/config",
        "printf '[core]\\npager = planted\\n' >draft; cp draft .git/config",
        "python3 -c 'with open(\".git/config\", \"a\") as f: f.write(\"[core]\\npager = planted\")'",
    ] {
        let (_, run) = refused("", &format!("git init -q; {write}"), PLANTED);
        assert!(run.code != 0 && run.stderr.contains("Permission denied"), "{run:#?}");
    }
}

#[test]
fn accepted_content_can_be_read_as_soon_as_it_is_closed() {
    works(
        "",
        "git init -q; printf '[user]\\nname = A\\n' >a; cp a .git/config; grep -c A .git/config",
        "git config user.name",
    );
}

#[test]
fn a_hooks_path_or_include_that_the_host_adds_counts_at_once() {
    let fx = prepared(&format!("{REPOSITORY} mkdir h"));
    let script = "! (echo x >h/pre-commit); ! (echo x >shared); echo x >other";
    fx.confined("echo x >h/pre-commit; echo x >shared; rm h/pre-commit shared").ok();
    let configure =
        || _ = fx.plain("git config core.hooksPath h; git config include.path ../shared").ok();
    interrupted(&fx, configure, script).ok();
    fx.plain("test ! -e h/pre-commit -a ! -e shared -a -e other").ok();
}
