//! What the default profile allows and refuses, by the evaluator's reading of its text.

use crate::support::{Fixture, write};
use crate::{profile, render};

#[test]
fn commits_and_builds_can_write_what_they_need() {
    let fx = Fixture::new();
    fx.plain("git init -q; mkdir -p src .github target/debug; touch src/main.rs").ok();
    let found = profile(&fx, &[]);
    #[rustfmt::skip]
    let names = [
        ".git/index.lock", ".git/objects/ab/tmp_obj_x", ".git/refs/heads/config", ".git/logs/HEAD",
        ".git/HEAD.lock", ".git/COMMIT_EDITMSG", ".git/refs/remotes/origin/HEAD", "src/main.rs", "src/hooks/a.js",
        "src/config", "target/debug/a", ".github/workflows/ci.yml", "node_modules/a/.vscode/tasks.json",
        "node_modules/a/.github/b", ".venv/lib/site-packages/a/.envrc", ".env/bin/python", ".config", "head/a",
    ];
    for name in names {
        assert!(found.may_write(&fx.workspace.join(name)), "{name}");
    }
    for name in ["target", "src", ".git/HEAD", ".git/refs/heads"] {
        assert!(found.may_remove(&fx.workspace.join(name)), "{name}");
    }
    for path in [
        "/usr/lib/dyld",
        "/Library/Developer/CommandLineTools/usr/bin/git",
        "/Applications/Xcode_16.app/a",
    ] {
        assert!(found.may_read(path.as_ref()) && !found.may_write(path.as_ref()), "{path}");
    }
    assert!(found.allows(
        "file-write-create",
        "/private/tmp/ari-0000000000000000/tmp/a/.git/config",
        false
    ));
    assert!(found.allows("file-write-data", "/dev/null", false));
}

#[test]
fn protected_names_hold_in_any_spelling() {
    let fx = Fixture::new();
    fx.plain("git init -q; git init -q --bare old; git config core.hooksPath Scripts; mkdir -p a .husky/node_modules .opencode").ok();
    let found = profile(&fx, &[]);
    #[rustfmt::skip]
    let names = [
        ".envrc", "a/.ENVRC", ".env", ".Git/Hooks/pre-commit", ".git/hoo\u{212a}\u{17f}/x", ".git/con\u{fb01}g", ".git/config.lock",
        ".git/commondir", ".git/modules/a/b/config", "a/.git", "node_modules/a/HEAD", "a/HEAD", "a/head", "old/config",
        "old/hooks/update", "scripts/pre-commit", ".vscode/tasks.json", ".VSCode/Tasks.json", ".git/hooks/a.sample", "a/.git/hooks/pre-commit", "mise.local.toml",
        ".husky/node_modules/a", ".opencode/node_modules/a/b.js", "node_modules/a/.git/hooks/x",
    ];
    for name in names {
        assert!(!found.may_write(&fx.workspace.join(name)), "{name}");
        assert!(found.may_read(&fx.workspace.join(name)), "{name}");
    }
    assert!(found.may_write(&fx.workspace.join("old/HEAD")));
}

#[test]
fn no_rename_leads_round_a_rule() {
    let fx = Fixture::new();
    fx.plain("mkdir -p a/b c/d a/.vscode free h; touch a/b/.envrc c/d/.env; git init -q f/g").ok();
    let _host = std::os::unix::net::UnixListener::bind(fx.workspace.join("h/s")).unwrap();
    let found = profile(&fx, &["--write", fx.home.to_str().unwrap()]);
    for name in [
        "..",
        ".",
        "a",
        "a/b",
        "c",
        "c/d/.env",
        "a/.vscode",
        "f",
        "f/g/.git",
        "h",
        "h/s",
        "../.ari",
    ] {
        assert!(!found.may_remove(&fx.workspace.join(name).canonicalize().unwrap()), "{name}");
    }
    for name in ["a/b/.envrc", "c/d/.env", "f/g/.git/config", "h/s"] {
        assert!(
            !found.allows("file-link", fx.workspace.join(name).to_str().unwrap(), false),
            "{name}"
        );
    }
    assert!(!found.allows("file-clone", fx.workspace.join("c").to_str().unwrap(), true));
    assert!(!found.may_write(&fx.home.join("Library/LaunchAgents/a.plist")));
    assert!(!found.allows("file-write-create", fx.home.join("Library").to_str().unwrap(), true));
    assert!(
        found.may_remove(&fx.workspace.join("free")) && found.may_write(&fx.home.join("notes"))
    );
}

#[test]
fn hidden_files_are_closed_in_any_case_until_they_are_named() {
    let fx = Fixture::new();
    fx.plain("mkdir a ~/.ssh; touch .env a/.env.local .env.example ~/.ssh/key").ok();
    let home = ["--read", fx.home.to_str().unwrap()];
    let (found, lifted) = (profile(&fx, &home), profile(&fx, &["--read", ".env"]));
    for name in [
        "project/.env",
        "project/.ENV",
        "project/a/.Env.Local",
        ".ssh/key",
        ".\u{df}h/key",
        ".ari/token",
    ] {
        assert!(
            !found.may_read(&fx.home.join(name)) && !found.may_write(&fx.home.join(name)),
            "{name}"
        );
    }
    assert!(
        found.may_read(&fx.workspace.join(".env.example"))
            && found.may_read(&fx.workspace.join("a/.env"))
    );
    assert!(
        lifted.may_read(&fx.workspace.join(".env"))
            && !lifted.may_read(&fx.workspace.join("a/.env.local"))
    );
}

#[test]
fn naming_a_protected_path_lifts_only_its_own_rule() {
    let fx = Fixture::new();
    fx.plain("git init -q; mkdir .husky a").ok();
    let found = profile(
        &fx,
        &["--write", ".husky", "--write", ".envrc", "--write", ".git/hooks", "--write", "new"],
    );
    for (name, allowed) in [
        (".husky/pre-commit", true),
        (".envrc", true),
        (".git/hooks/pre-push", true),
        ("new/a", true),
        (".husky/.envrc", false),
        ("a/.envrc", false),
        (".git/config", false),
        ("new/.git/hooks/pre-push", false),
    ] {
        assert_eq!(found.may_write(&fx.workspace.join(name)), allowed, "{name}");
    }
}

#[test]
fn an_exception_opens_its_folder_but_no_protected_name_in_it() {
    let fx = Fixture::new();
    fx.plain("mkdir -p ~/.codex/skills").ok();
    let found = profile(&fx, &["--profile", "codex"]);
    for (name, allowed) in [
        ("skills/.system/a/SKILL.md", true),
        ("sessions/a", true),
        ("skills/other/SKILL.md", false),
        ("skills/.\u{65e5}ystem/SKILL.md", false),
        ("skills/.system/.envrc", false),
        ("config.toml", false),
    ] {
        assert_eq!(found.may_write(&fx.home.join(".codex").join(name)), allowed, "{name}");
    }
}

#[test]
fn the_network_is_the_gateway_and_what_is_named() {
    let fx = Fixture::new();
    let path = fx.outside.join("s");
    let (_listener, socket) =
        (std::os::unix::net::UnixListener::bind(&path).unwrap(), path.to_str().unwrap());
    let named =
        profile(&fx, &["--allow-port", "5432", "--publish", "3000", "--allow-socket", socket]);
    let (closed, open) = (
        profile(&fx, &["--allow-host", "a.example:*"]),
        profile(&fx, &["--allow-host", "127.0.0.1:*"]),
    );
    for (operation, target, expected) in [
        ("network-outbound", "remote:62741", [true, true, true]),
        ("network-outbound", "remote:5432", [false, true, true]),
        ("network-outbound", "remote:3000", [false, true, true]),
        ("network-outbound", "remote:443", [false, false, true]),
        ("network-bind", "local:3000", [false, true, true]),
        ("network-bind", "local:5432", [false, false, true]),
        ("network-outbound", socket, [false, true, false]),
        ("network-outbound", "/private/var/run/mDNSResponder", [false; 3]),
        ("mach-lookup", "com.apple.system.opendirectoryd.libinfo", [true; 3]),
        ("mach-lookup", "com.apple.coreservices.launchservicesd", [false; 3]),
        ("mach-lookup", "com.apple.SecurityServer", [false; 3]),
        ("lsopen", "", [false; 3]),
    ] {
        let verdicts =
            [&closed, &named, &open].map(|profile| profile.allows(operation, target, false));
        assert_eq!(verdicts, expected, "{operation} {target}");
    }
}

#[test]
fn the_private_home_leads_to_grants_and_holds_no_credential() {
    let fx = Fixture::new();
    fx.plain("mkdir -p ~/.cargo/registry ~/.cargo/bin ~/.npm ~/.codex/sessions; touch Cargo.toml")
        .ok();
    write(fx.home.join(".gitconfig"), "[remote \"a\"]\nurl = https://me:walrus@git.invalid/a\n");
    write(fx.home.join(".codex/config.toml"), "model = 'a'\n");
    write(fx.home.join(".npmrc"), "fund=false\n//a.invalid/:_authToken=walrus\n");
    let done = render(&fx, &["--profile", "codex", "--json"]).ok();
    let (plan, home) = (done.json(), fx.home.to_str().unwrap());
    let item = |name: &str| {
        let place = format!("{}/{name}", plan["home"].as_str().unwrap());
        let found = plan["private"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["link"] == place || it["file"] == place);
        found.unwrap_or_else(|| panic!("no {name} in {plan:#}"))["to"]
            .as_str()
            .map(|to| to.replace(home, "~"))
    };
    assert_eq!([item(".gitconfig"), item(".npmrc")], [None, None]);
    assert_eq!(
        [item(".codex"), item(".cargo/bin")],
        ["~/.codex", "~/.cargo/bin"].map(|to| Some(to.into()))
    );
    assert!(item(".cargo/registry").unwrap().starts_with("~/.ari/workspaces/"));
    let cloned: Vec<_> =
        plan["caches"].as_array().unwrap().iter().filter_map(|it| it["cloneOf"].as_str()).collect();
    assert_eq!(cloned, [format!("{home}/.cargo/registry")]);
    assert!(!done.stdout.contains("walrus"));

    let found = profile(&fx, &["--profile", "codex"]);
    assert!(
        !found.may_read(&fx.home.join(".gitconfig")) && !found.may_read(&fx.home.join(".npmrc"))
    );
    let private = item(".cargo/registry").unwrap().replace('~', home);
    assert!(found.allows("file-write-create", &format!("{private}/a/.git"), true));
    assert!(!found.may_write(&fx.home.join(".cargo/registry/a")));
}

#[test]
fn a_repository_and_an_editors_folder_can_be_made_but_no_link_in_their_place() {
    let fx = Fixture::new();
    fx.plain("git init -q old; mkdir a").ok();
    let found = profile(&fx, &[]);
    #[rustfmt::skip]
    let names = [
        ".git/HEAD", ".git/config", ".git/config.lock", ".git/hooks/pre-push.sample", "a/.git/config",
        ".github/workflows/ci.yml", ".vscode/extensions.json", "a/.config/tool.toml",
    ];
    for name in names {
        assert!(found.may_write(&fx.workspace.join(name)), "{name}");
    }
    for name in [".git/commondir", ".git/worktrees/a/HEAD", "old/.git/config", "OLD/.git/config"] {
        assert!(!found.may_write(&fx.workspace.join(name)), "{name}");
    }
    fx.plain("ln -s x .vscode; ln -s x a/.git; ln -s x free").ok();
    for (name, allowed) in [(".vscode", false), ("a/.git", false), ("free", true)] {
        let link = fx.workspace.join(name);
        assert_eq!(
            found.allows("file-write-create", link.to_str().unwrap(), false),
            allowed,
            "{name}"
        );
    }
    // Every repository would then have hooks among its ordinary files.
    fx.plain("git config --global core.hooksPath scripts").ok();
    assert!(!profile(&fx, &[]).may_write(&fx.workspace.join(".git/HEAD")));
}

#[test]
fn the_shipped_profiles_are_plain_ascii_and_open_what_runtimes_need() {
    let fx = Fixture::new();
    let keys = write(fx.home.join("Library/Application Support/io.datasette.llm/keys.json"), "{}");
    assert!(render(&fx, &["--profile", "claude"]).ok().stdout.is_ascii());
    let found = profile(&fx, &["--read", fx.home.to_str().unwrap()]);
    assert!(!found.may_read(&keys) && found.may_read(&keys.with_file_name("logs.db")));
    for (service, allowed) in [
        ("FSEvents", true),
        ("SystemConfiguration.configd", true),
        ("system.opendirectoryd.membership", false),
        ("bsd.dirhelper", false),
    ] {
        assert_eq!(found.allows("mach-lookup", &format!("com.apple.{service}"), false), allowed);
    }
}

#[test]
fn only_a_bun_project_can_list_the_folders_above_it() {
    let fx = Fixture::new();
    let beside = write(fx.home.join("notes"), "");
    assert!(!profile(&fx, &[]).may_read(&fx.home));
    write(fx.workspace.join("bun.lock"), "");
    let found = profile(&fx, &[]);
    assert!(found.may_read(&fx.home) && !found.may_read(&beside) && !found.may_read(&fx.outside));
}

#[test]
fn the_selected_xcode_is_readable_anywhere_and_its_lookups_are_copied() {
    let fx = Fixture::new();
    let (bundle, other) = (fx.outside.join("Beta.app"), fx.outside.join("Other.app"));
    write(bundle.join("Contents/Developer/usr/lib/libxcrun.dylib"), "");
    write(other.join("Contents/Developer/notes"), "");
    write(fx.outside.join("xcrun_db"), "lookups");
    for (app, is_xcode) in [(bundle, true), (other, false)] {
        let mut render = fx.ari_command(&["profile", "render", "--target", "macos", "--json"]);
        render.env("DEVELOPER_DIR", app.join("Contents/Developer")).env("TMPDIR", &fx.outside);
        let plan = crate::support::finish(&mut render).ok().json();
        let found = crate::Profile::parse(plan["seatbelt"].as_str().unwrap());
        assert_eq!(found.may_read(&app.join("Contents/SharedFrameworks/a")), is_xcode);
        let is_copy = |item: &serde_json::Value| item["file"] == plan["variables"]["xcrun_db"];
        assert!(plan["private"].as_array().unwrap().iter().any(is_copy));
    }
}
