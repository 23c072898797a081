//! The private home folder: what lasts, what is refused, and what the user is told.

use std::os::unix::fs::symlink;

use crate::support::has_namespaces;
use crate::*;

/// With the workspace at `~/src/ws`, and another project beside it.
pub fn beside_another_project(mut fx: Fixture) -> Fixture {
    fx.workspace = fx.home.join("src/ws");
    fs::create_dir_all(&fx.workspace).unwrap();
    write(fx.home.join("src/other/f"), "theirs\n");
    fx
}

/// The script fails, and the flag that it was told of is returned.
#[track_caller]
fn refused(fx: &Fixture, flags: &[&str], script: &str) -> Vec<String> {
    let (done, report) = reported(fx, flags, script);
    assert!(![0, 125].contains(&done.code), "{script}: {done:#?}");
    let flag: Vec<String> = serde_json::from_value(report["denials"][0]["flag"].clone())
        .unwrap_or_else(|_| panic!("{script}: no denial in {done:#?}"));
    assert!(fx.ari(&["why", report["run"].as_str().unwrap()]).stdout.contains(&flag.join(" ")));
    flag
}

#[test]
fn a_tools_state_lasts_for_the_workspace_and_never_reaches_the_host() {
    let fx = Fixture::new();
    let save = "mkdir -p ~/.tool/logs ~/.config/other; echo one > ~/.tool/state
                echo two > ~/.config/other/c; echo three > ~/.rc.new; mv ~/.rc.new ~/.rc";
    let look = "cat ~/.tool/state ~/.config/other/c ~/.rc";
    let said = fx.confined(save).ok().stderr;
    assert!(said.ends_with("): ~/.config/other, ~/.rc, ~/.tool\n"), "{said}");
    let again = fx.confined(&format!("{look}; echo more > ~/.tool/logs/new")).ok();
    assert_eq!((&*again.stdout, &*again.stderr), ("one\ntwo\nthree\n", ""));
    assert_eq!(fx.plain(look).stdout, "");
    assert_eq!(fx.confined_with(&["--workspace", text(&fx.outside)], look).stdout, "");
    // A cache is listed, and so is not news.
    assert_eq!(fx.confined("mkdir -p ~/.cache/pip ~/go/pkg/sumdb").ok().stderr, "");
}

#[test]
fn the_users_ground_is_refused_with_a_flag_that_works() {
    for parent in ["/var/tmp", "/tmp"] {
        let fx = beside_another_project(Fixture::under(parent));
        fx.plain("git init -q; git commit -qm First --allow-empty").ok();
        for (script, grant) in [
            ("git worktree add -q --detach ../feat", "src/feat"),
            ("echo x > ../other/f", "src/other/f"),
            ("echo x > ~/src/other/new", "src/other"),
            ("rm ../other/new", "src/other"),
        ] {
            let flag = refused(&fx, &[], script);
            assert_eq!(flag, ["--write", text(&fx.home.join(grant))], "{script}");
            // As the denial says of a name that the host lacks.
            fx.plain(&format!("test -e {0} || mkdir {0}", flag[1])).ok();
            fx.confined_with(&[&flag[0], &flag[1]], script).ok();
        }
        for (script, name) in
            [("echo x > ~/report.md", "report.md"), ("echo x >> ~/.zshrc", ".zshrc")]
        {
            let (flag, path) = (refused(&fx, &[], script), write(fx.home.join(name), ""));
            assert_eq!(flag, ["--write", text(&path)]);
            fx.confined_with(&[&flag[0], &flag[1]], script).ok();
            assert_eq!(read(path), "x\n");
        }
        for script in
            ["mkdir ~/../new", "touch /new", "touch ~/.a; mv ~/.a ~/a", "mkdir -p ~/.claude/hooks"]
        {
            let spelled = script.replace("~/..", text(fx.home.parent().unwrap()));
            // No grant is advised at the top of the tree.
            assert_eq!(refused(&fx, &[], &spelled).is_empty(), script == "touch /new", "{script}");
        }
    }
}

#[test]
fn folders_in_tmp_that_only_lead_to_the_workspace_take_no_new_name() {
    let (fx, elsewhere) = (Fixture::new(), Fixture::under("/tmp"));
    let flags = ["--workspace", text(&elsewhere.workspace)];
    assert_eq!(
        refused(&fx, &flags, "mkdir ../feat"),
        ["--write", text(&elsewhere.home.join("feat"))]
    );
    elsewhere.plain("mkdir ../feat").ok();
}

#[test]
fn explain_tells_what_is_refused_from_what_is_kept() {
    let fx = Fixture::new();
    for (name, answer) in
        [("report.md", "add --write"), (".zshrc", "may run"), (".tool", "stays private")]
    {
        let said = fx.ari(&["profile", "explain", "write", text(&fx.home.join(name))]).stdout;
        assert!(said.contains(answer), "{name}: {said}");
    }
}

#[test]
fn a_protected_name_inside_a_tools_own_checkout_is_state() {
    let script =
        "mkdir -p ~/.tool/repo/.vscode; touch ~/.tool/repo/.envrc ~/.tool/repo/.vscode/tasks.json";
    Fixture::new().confined(script).ok();
}

#[test]
fn links_into_private_folders_are_reported_and_work_in_the_next_run() {
    let fx = Fixture::new();
    let build = "mkdir -p ~/.cache/builder/out; echo built > ~/.cache/builder/out/app
                 ln -s ~/.cache/builder/out draft; mv draft out; ln -s $TMPDIR scratch
                 ln -s /usr/bin system; ln -s ~/project/out/.. gone; rm gone";
    let said = fx.confined(build).ok().stderr;
    let line = |start: &str| {
        said.lines().find(|line| line.contains(start)).unwrap_or_else(|| panic!("{said}"))
    };
    assert!(line("links into the private home").ends_with(": out"), "{said}");
    assert!(line("links into the run's temporary").ends_with(": scratch"), "{said}");
    assert_eq!(line("links into the private home").contains("cannot follow"), has_namespaces());
    assert_eq!(fx.confined("cat out/app").ok().stdout, "built\n");
}

#[test]
fn two_runs_at_once_share_the_home_folder_and_lose_nothing_in_a_cache() {
    let fx = Fixture::new();
    for name in ["spare", "both/host"] {
        write(fx.home.join(".npm").join(name), "host\n");
    }
    let script = "echo 1 > ~/.first; echo 1 > ~/.npm/both/first; echo ready; cat; cat ~/.second";
    let first = Live::start(&mut fx.confined_command(&[], script));
    let second = "cat ~/.first ~/.npm/both/first; echo 2 > ~/.second; echo 2 > ~/.npm/both/second; rm ~/.npm/spare";
    assert_eq!(fx.confined(second).ok().stdout, "1\n1\n");
    let look = "cat ~/.npm/both/*; ls ~/.npm";
    assert_eq!(fx.confined(look).ok().stdout, "1\nhost\n2\nboth\n");
    assert_eq!(first.finish().ok().stdout, "2\n");
    assert_eq!(fx.confined(look).ok().stdout, "1\nhost\n2\nboth\n");
}

#[test]
fn a_run_cannot_move_what_leads_to_another_runs_grant() {
    let fx = Fixture::new();
    let granted = write(fx.home.join(".tool/data/file"), "host\n");
    let script = "echo ready; cat; cat ~/.tool/data/file";
    let first = Live::start(
        &mut fx.confined_command(&["--write", text(granted.parent().unwrap())], script),
    );
    let moves = ["os.rename(os.path.expanduser('~/.tool'), os.path.expanduser('~/.moved'))"];
    attempts(&fx, moves).fail_inside(&[], &["EBUSY"]);
    assert_eq!(first.finish().ok().stdout, "host\n");
    assert_eq!(fx.confined("ls -A ~").ok().stdout, ".gitconfig\nproject\n");
    attempts(&fx, moves).work_outside();
}

#[test]
fn state_survives_a_kill() {
    let fx = Fixture::new();
    write(fx.home.join(".npm/package"), "host\n");
    let script = "echo 1 > ~/.state; echo 2 > ~/.npm/new; echo ready; cat";
    let run = Live::start(&mut fx.confined_command(&[], script));
    run.signal(Signal::SIGKILL);
    assert_eq!(run.wait().code, 137);
    assert_eq!(fx.confined("cat ~/.state ~/.npm/new").ok().stdout, "1\n2\n");
}

#[test]
fn a_later_grant_shadows_state_until_it_is_withdrawn() {
    let fx = Fixture::new();
    fx.confined("mkdir ~/.a ~/.b; echo run | tee ~/.a/f ~/.b/f ~/.c ~/.d").ok();
    let hosts = [".a/f", ".b", ".c", ".d/f"].map(|name| write(fx.home.join(name), "host\n"));
    let grants =
        [".a", ".b", ".c", ".d"].map(|name| format!("--write={}", text(&fx.home.join(name))));
    let done = fx
        .confined_with(&grants.each_ref().map(String::as_str), "cat ~/.a/f ~/.b ~/.c ~/.d/f")
        .ok();
    assert_eq!(done.stdout, "host\n".repeat(4));
    assert_eq!(done.stderr.matches("is the host's in this run").count(), 4, "{done:#?}");
    assert_eq!(fx.confined("cat ~/.a/f ~/.b/f ~/.c ~/.d").ok().stdout, "run\n".repeat(4));
    assert_eq!(hosts.map(read), ["host\n"; 4]);
}

#[test]
fn a_link_that_a_run_left_never_leads_a_launch_to_the_host() {
    let fx = Fixture::new();
    let bait = write(fx.outside.join("bait/pip/pip.conf"), "canary\n");
    let folder = fx.outside.join("bait");
    fx.confined(&format!(
        "ln -s {folder:?} ~/.config; ln -s {bait:?} ~/.npmrc; ln -s {folder:?} ~/.cache"
    ))
    .ok();
    for name in [".config/pip/pip.conf", ".config/git/ignore", ".npmrc", ".cache/uv/package"] {
        write(fx.home.join(name), "host\n");
    }
    let look = || fx.plain(&format!("find {folder:?} -printf '%p %s %m\\n'")).ok().stdout;
    let before = look();
    let done =
        fx.confined("cat ~/.config/pip/pip.conf ~/.config/git/ignore ~/.cache/uv/package ~/.npmrc");
    assert_eq!(done.stdout, "host\n".repeat(3));
    assert!(done.stderr.contains("~/.npmrc that one of them wrote"), "{done:#?}");
    fx.ari(&["home", "clear"]).ok();
    assert_eq!(look(), before);
}

#[test]
fn a_copy_of_settings_follows_the_hosts_until_a_run_changes_it() {
    let fx = Fixture::new();
    for mirror in ["one", "two"] {
        write(fx.home.join(".npmrc"), format!("registry={mirror}\n"));
        assert_eq!(fx.confined("cat ~/.npmrc").ok().stdout, format!("registry={mirror}\n"));
    }
    fx.confined("sed -i s/two/own/ ~/.npmrc").ok();
    assert_eq!(fx.confined("cat ~/.npmrc").ok().stdout, "registry=own\n");
    assert_eq!(read(fx.home.join(".npmrc")), "registry=two\n");
}

#[test]
fn a_run_that_may_not_change_the_workspace_steers_none_that_may() {
    let fx = Fixture::new();
    write(fx.home.join(".npm/package"), "host\n");
    let (reading, look) = (["--profile", "read-only"], "cat ~/.npm/package ~/.toolrc");
    fx.confined_with(&reading, "echo planted | tee ~/.npm/package ~/.toolrc").ok();
    assert_eq!(fx.confined_with(&reading, look).ok().stdout, "planted\nplanted\n");
    assert_eq!(fx.confined(look).stdout, "host\n");
}

#[test]
fn an_mcp_server_keeps_its_state_to_itself() {
    let fx = Fixture::new();
    let serve = |name, script| fx.ari(&["mcp", "--name", name, "--", "sh", "-ec", script]);
    serve("memory", "echo noted > ~/.memory").ok();
    let look = "cat ~/.memory >&2";
    assert!(serve("memory", look).ok().stderr.contains("noted"));
    for other in [serve("other", look), fx.confined(look)] {
        assert!(other.stderr.contains("No such file"), "{other:#?}");
    }
    let said = serve("memory", "echo noted > ~/memory.json").stderr;
    assert!(said.contains("denied: create") && said.contains("--write"), "{said}");
}

#[test]
fn a_store_over_its_limit_takes_nothing_new_until_it_is_cleared() {
    let fx = Fixture::new();
    write(fx.state().join("config.toml"), "[home]\nmax_size = '1M'\n");
    let filled = fx.confined("head -c 2000000 /dev/urandom > ~/.big").ok();
    assert!(filled.stderr.contains("hold more than 1M"), "{filled:#?}");
    let full = fx.confined("touch file $TMPDIR/file; echo fine; touch ~/.more");
    assert!(full.stdout == "fine\n" && full.stderr.contains("No space left"), "{full:#?}");
    assert!(full.stderr.contains("home clear"), "{full:#?}");
    let kept = &fx.ari(&["home", "show", "--json"]).ok().json()[0]["kept"];
    assert!(kept.as_array().unwrap().len() == 1 && kept[0]["path"] == "~/.big", "{kept}");

    let live = Live::idle(&fx, &[]);
    assert_eq!(fx.ari(&["home", "clear"]).code, 1);
    live.finish().ok();
    fx.confined("test -e ~/.big").ok();
    assert!(
        fx.ari(&["home", "clear", "--json"]).ok().json()["freedBytes"].as_u64() > Some(2_000_000)
    );
    fx.confined("test ! -e ~/.big; touch ~/.more").ok();
}

#[test]
fn a_file_granted_alone_is_saved_by_rename_and_its_neighbours_stay_closed() {
    let fx = Fixture::new();
    for folder in [fx.home.join("notes"), fx.home.clone(), fx.outside.join("data")] {
        let (file, other) =
            (write(folder.join("s.json"), "old\n"), write(folder.join("other"), ""));
        let flags = ["--write", text(&file)];
        let save = format!(
            "cd {folder:?}; echo new > s.json.tmp; test -s s.json.tmp; mv s.json.tmp s.json"
        );
        assert_eq!(fx.confined_with(&flags, &save).ok().stderr, "");
        assert_eq!(read(&file), "new\n");
        let left = fx.confined_with(&flags, &format!("echo left > {file:?}.bak")).ok();
        assert!(
            left.stderr.contains("not on the host") && left.stderr.contains("s.json.bak"),
            "{left:#?}"
        );
        assert_eq!(fx.confined_with(&flags, &format!("cat {file:?}.bak")).ok().stdout, "left\n");
        assert_eq!(refused(&fx, &flags, &format!("echo x > {other:?}")), ["--write", text(&other)]);
    }
}

#[test]
fn git_finds_all_that_its_config_names_in_the_home_folder() {
    let fx = beside_another_project(Fixture::new());
    write(fx.home.join("dotfiles/work"), "[user]\nemail = work@example.com\n");
    symlink("dotfiles/work", fx.home.join(".gitconfig-work")).unwrap();
    write(fx.home.join(".attributes"), "*.txt colour=red\n");
    write_program(fx.home.join(".hooks/commit-msg"), "#!/bin/sh\necho Hooked >> \"$1\"\n");
    let config = "[core]\nattributesFile = ~/.attributes\nhooksPath = ~/.hooks\n\
                  [includeIf \"gitdir:~/src/\"]\npath = ~/.gitconfig-work\n\
                  [includeIf \"gitdir:~/elsewhere/\"]\npath = ~/.missing\n";
    write(fx.home.join(".gitconfig"), read(fx.home.join(".gitconfig")) + config);
    fx.plain("git init -q").ok();
    let script = "git commit -qm Made --allow-empty; git log -1 --format='%ae %s'; git check-attr colour a.txt";
    let expected = "work@example.com Made Hooked\na.txt: colour: red\n";
    assert_eq!(fx.plain(script).ok().stdout, expected);
    assert_eq!(fx.confined(script).ok().stdout, expected);
}

#[test]
fn moved_xdg_folders_are_found_and_their_secrets_stay_hidden() {
    let fx = Fixture::new();
    fs::remove_file(fx.home.join(".gitconfig")).unwrap();
    for top in [fx.home.join("xdg"), fx.outside.clone()] {
        write(top.join("config/git/config"), "[user]\nname = Moved\n[github]\ntoken = canary\n");
        write(top.join("config/git/credentials"), "canary\n");
        write(top.join("config/pip/pip.conf"), "[global]\npassword = canary\n");
        write(top.join("cache/pip/wheel"), "wheel\n");
        let script = format!(
            "git config user.name; cat ~/.config/pip/pip.conf ~/.cache/pip/wheel; echo run > ~/.cache/pip/wheel
             cat {top:?}/config/*/* | grep -c canary || true; echo wheel > ~/.cache/pip/wheel"
        );
        let mut run = fx.confined_command(&[], &script);
        run.env("XDG_CONFIG_HOME", top.join("config")).env("XDG_CACHE_HOME", top.join("cache"));
        assert_eq!(finish(&mut run).ok().stdout, "Moved\n[global]\nwheel\n0\n");
    }
}

#[test]
fn a_toolchain_on_the_search_path_is_the_same_program_as_outside() {
    let fx = Fixture::new();
    let program = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../PART\"\n";
    for (prefix, name, part) in [
        ("conda/env", "date", "go/version"),
        ("apps/node", "id", "lib/version"),
        ("apps/zig", "uname", "share/version"),
    ] {
        write_program(fx.home.join(prefix).join("bin").join(name), &program.replace("PART", part));
        write(fx.home.join(prefix).join(part), format!("own {name}\n"));
    }
    write(fx.home.join("conda/env/conda-meta/history"), "");
    write(fx.home.join("apps/node/notes"), "canary\n");
    fx.plain("mkdir -p ~/.local/bin; ln -s ~/apps/zig/bin/uname ~/.local/bin").ok();
    let path =
        "~/conda/env/bin:~/apps/node/bin:~/.local/bin:/usr/bin:/bin".replace('~', text(&fx.home));
    let script = "date; id; uname; cat ~/apps/node/notes || true";
    let outside = finish(fx.command("sh").args(["-ec", script]).env("PATH", &path));
    assert_eq!(outside.ok().stdout, "own date\nown id\nown uname\ncanary\n");
    let inside = finish(fx.confined_command(&[], script).env("PATH", &path));
    assert_eq!(inside.ok().stdout, "own date\nown id\nown uname\n");
}
