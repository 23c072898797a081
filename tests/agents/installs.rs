//! The tool that the user typed starts, however it was installed. Scripts stand in for the programs,
//! each in its installer's layout, and read the file that the real one would load.

use crate::shell::script;
use crate::support::{Fixture, finish, write};

/// `program` and `loaded` are in the home folder. The command on PATH is a link to the first.
fn assert_starts(fx: &Fixture, program: &str, loaded: &str) {
    let (loaded, other) = (fx.home.join(loaded), fx.home.join(".local/share/notes/private"));
    write(&other, "private");
    write(&loaded, "loaded\n");
    let text = format!("#!/bin/sh\ncat {}; cat {} || true", loaded.display(), other.display());
    let program = script(fx.home.join(program), &text);
    fx.plain(&format!("mkdir -p ~/.local/bin; ln -sf {} ~/.local/bin/codex", program.display()))
        .ok();
    assert_eq!(fx.plain("~/.local/bin/codex").stdout, "loaded\nprivate");
    assert_loads(fx, &program.to_string_lossy());
}

fn assert_loads(fx: &Fixture, layout: &str) {
    for command in [&["codex"][..], &["sh", "-c", "codex"]] {
        let mut run = fx.ari_command(&[&["run", "--profile", "codex", "--"], command].concat());
        let done =
            finish(run.env("PATH", format!("{}/.local/bin:/usr/bin:/bin", fx.home.display())));
        assert_eq!(done.stdout, "loaded\n", "{layout}: {done:#?}");
    }
}

#[test]
fn each_installers_layout_starts_and_opens_nothing_else() {
    for (program, loaded) in [
        (
            "prefix/lib/node_modules/@a/codex/bin/codex.js",
            "prefix/lib/node_modules/@a/native/codex",
        ),
        ("forge/envs/a/bin/codex", "forge/envs/a/conda-meta/history"),
        ("brew/Cellar/codex/1.0/bin/codex", "brew/opt/openssl/lib/libssl.so"),
        (".local/Cellar/codex/1.0/bin/codex", ".local/opt/openssl/lib/libssl.so"),
        ("brew/Caskroom/codex/1.0/codex", "brew/Cellar/ripgrep/14.1/bin/rg"),
        (".local/share/codex/versions/1.0/codex", ".local/share/codex/versions/1.0/index.js"),
        (".codex-install/releases/1.0/bin/codex", ".codex-install/releases/1.0/resources/rg"),
        ("apps/codex/codex", "apps/codex/package.json"),
        ("apps/pnpm/codex", "apps/pnpm/global/5/node_modules/codex/cli.js"),
    ] {
        assert_starts(&Fixture::new(), program, loaded);
    }
}

#[test]
fn a_script_brings_the_interpreter_that_it_names() {
    let fx = Fixture::new();
    let loaded = write(fx.home.join("forge/conda-meta/history"), "loaded\n");
    fx.plain("mkdir ~/forge/bin; cp /bin/sh ~/forge/bin/python").ok();
    let text = format!("#!{}/forge/bin/python\ncat {}", fx.home.display(), loaded.display());
    script(fx.home.join(".local/bin/codex"), &text);
    assert_loads(&fx, "an interpreter");

    // A script that a run can write chooses nothing.
    script(fx.workspace.join("own"), &text);
    assert_eq!(fx.plain("./own").stdout, "loaded\n");
    assert_eq!(fx.ari(&["run", "--", "./own"]).stdout, "");
}

#[test]
fn a_version_managers_toolchain_is_not_searched_for_secret_files() {
    let fx = Fixture::new();
    let sample = write(fx.home.join(".pyenv/versions/3.11/lib/test/.env"), "A=sample");
    let text = format!("#!/bin/sh\ncat {}", sample.display());
    let program = script(fx.home.join(".pyenv/versions/3.11/bin/python"), &text);
    assert_eq!(fx.ari(&["run", "--", program.to_str().unwrap()]).ok().stdout, "A=sample");
}
