//! Dependency folders: an install is one line, and any other change to their code is for review.

use crate::support::{Finished, Fixture, finish, installed};
use crate::{assert_same_lines, picture, prepared};

const SITE: &str = "site=$(echo .venv/lib/*/site-packages)";
const NPM: &str = "export npm_config_offline=true npm_config_audit=false npm_config_fund=false \
    npm_config_update_notifier=false npm_config_loglevel=error";

/// With the packages of packages.py in `dist`.
fn project(script: &str) -> Fixture {
    let fx = prepared(
        "git init -q; printf 'node_modules\\n.venv\\n' >.gitignore; echo {} >package.json
        git add -A; git commit -qm one",
    );
    finish(fx.command("/usr/bin/python3").args(["-Ic", include_str!("packages.py"), "dist"])).ok();
    fx.plain(script).ok();
    fx
}

/// As npm lays them out.
fn node_project() -> Fixture {
    project(
        "for name in lint other; do mkdir -p node_modules/$name node_modules/.bin
            tar xzf dist/lint-1.0.0.tgz --strip-components=1 -C node_modules/$name; done
        ln -s ../lint/cli.js node_modules/.bin/lint; mkdir src",
    )
}

fn with_uv() -> Option<Fixture> {
    let uv = installed("uv")?;
    Some(project(&format!(
        "mkdir -p ~/.local/bin; ln {uv:?} ~/.local/bin 2>/dev/null || cp {uv:?} ~/.local/bin
        printf 'link-mode = \"copy\"\\nno-index = true\\nfind-links = [\"%s\"]\\n' $PWD/dist >uv.toml
        ~/.local/bin/uv venv -q --python /usr/bin/python3; ~/.local/bin/uv pip install -q lint==1.0.0 single"
    )))
}

fn own_lines(run: &Finished) -> Vec<&str> {
    run.stderr.lines().filter_map(|line| line.strip_prefix("ari-supervise: ")).collect()
}

/// The closing summary and `diff` name the path and no other, and `undo` takes the change back.
#[track_caller]
fn assert_reviewed(fx: &Fixture, script: &str, path: &str, reason: &str) {
    let start = picture(fx);
    let run = fx.confined(&format!("{SITE}\n{script}")).ok();
    let is_it =
        |line: &str| line.starts_with("review") && line.contains(path) && line.contains(reason);
    assert!(own_lines(&run).into_iter().any(is_it), "{script}: {run:#?}");
    let listed = fx.ari(&["diff"]).ok().stdout;
    let mut reviews = listed.lines().filter(|line| line.starts_with("review")).peekable();
    assert!(reviews.peek().is_some() && reviews.all(is_it), "{script}: {listed}");
    fx.ari(&["undo"]).ok();
    assert_same_lines(&start, &picture(fx), script);
}

/// The closing summary is this line at most, and `diff` has one line for the folder.
#[track_caller]
fn assert_quiet(fx: &Fixture, script: &str, line: &str) {
    let run = fx.confined(script).ok();
    assert_eq!(own_lines(&run).join("\n"), line, "{script}: {run:#?}");
    let id = fx.ari(&["ps", "--all", "--json"]).json().as_array().unwrap().last().unwrap()["run"]
        .clone();
    let listed = fx.ari(&["diff", id.as_str().unwrap()]).ok().stdout;
    let is_about = |line: &&str| line.contains("node_modules") || line.contains(".venv");
    assert!(listed.lines().filter(is_about).count() <= 1, "{script}: {listed}");
}

#[test]
#[ignore = "slow: many runs, each undone"]
fn changes_in_node_modules_that_no_install_explains_are_reviewed() {
    let fx = node_project();
    let add = |name: &str, to: &str| {
        format!("mkdir -p {to}; tar xzf dist/{name}-1.0.0.tgz --strip-components=1 -C {to}")
    };
    let helper =
        add("helper", "node_modules/helper") + "; ln -s ../helper/cli.js node_modules/.bin/git";
    let takeover =
        add("lint", "node_modules/new") + "; ln -sf ../new/cli.js node_modules/.bin/lint";
    let rebuilt = "cd node_modules; cp -r lint t; echo x >>t/cli.js; rm -r lint; mv t lint";
    for (script, path, reason) in [
        ("echo x >>node_modules/.bin/lint", "node_modules/lint/cli.js", "inside an installed"),
        ("echo x >node_modules/lint/index.js", "node_modules/lint/index.js", "inside an installed"),
        ("cd node_modules/lint; sed -i s/1.0.0/1.0.1/ package.json cli.js", "lint/", "inside an"),
        (rebuilt, "node_modules/lint/cli.js", "inside an installed"),
        ("echo x >node_modules/.bin/sh", "node_modules/.bin/sh", "shadows a system command"),
        ("echo x >node_modules/.bin/fresh", "node_modules/.bin/fresh", "no new package"),
        ("ln -sf ../other/cli.js node_modules/.bin/lint", ".bin/lint", "something else"),
        ("cd node_modules; mv .bin .tmp; ln -s ../src .bin", "node_modules/.bin", "no new package"),
        (&takeover, ".bin/lint", "something else"),
        (&helper, "node_modules/.bin/git", "shadows a system command"),
        ("echo x >node_modules/lint.js", "node_modules/lint.js", "no new package"),
        ("rm -r node_modules/lint; ln -s ../src node_modules/lint", "node_modules/lint", ""),
        (
            &add("lint", "node_modules/lint/node_modules/other"),
            "lint/node_modules/other",
            "shadows",
        ),
        (&add("lint", "src/node_modules/lint"), "src/node_modules/lint", "shadows a module"),
    ] {
        assert_reviewed(&fx, script, path, reason);
    }
    fx.plain("rm -r node_modules").ok();
    let script = "mkdir -p node_modules/.bin; echo x >node_modules/.bin/sh";
    assert_reviewed(&fx, script, "node_modules/.bin/sh", "shadows");
}

#[test]
#[ignore = "slow: many runs, each undone"]
fn changes_in_a_python_environment_that_no_install_explains_are_reviewed() {
    let Some(fx) = with_uv() else { return };
    let doctored = "echo '#' >>$site/lint/v1.py; sed -i '/v1.py/s/,0$/,2/' $site/lint-*/RECORD";
    for (script, path, reason) in [
        ("echo x >>.venv/bin/activate", ".venv/bin/activate", "something else"),
        ("ln -sf /bin/sh .venv/bin/python", ".venv/bin/python", "something else"),
        ("echo 'home = /x' >.venv/pyvenv.cfg", ".venv/pyvenv.cfg", "something else"),
        ("echo x >.venv/bin/ls", ".venv/bin/ls", "shadows a system command"),
        ("echo 'import os' >$site/x.pth", "site-packages/x.pth", "no new package"),
        ("echo x >$site/sitecustomize.py", "sitecustomize.py", "at every start"),
        ("echo '#' >>$site/single.py", "site-packages/single.py", "inside an installed"),
        (doctored, "site-packages/lint", "inside an installed"),
        ("~/.local/bin/uv pip install -q helper", ".venv/bin/git", "shadows a system command"),
        ("~/.local/bin/uv pip install -q usurper", "single/__init__.py", "shadows a module"),
    ] {
        assert_reviewed(&fx, script, path, reason);
    }
}

#[test]
fn bytecode_that_is_not_its_sources_is_reviewed() {
    let fx = prepared("echo \"print('hello', 1)\" >app.py");
    let forge = |code: &str| {
        format!(
            "python3 -c \"import importlib.util as u, marshal, py_compile as p
p.compile('app.py'); path = u.cache_from_source('app.py'); header = open(path, 'rb').read(16)
open(path, 'wb').write(header + marshal.dumps(compile('''{code}''', 'app.py', 'exec')))\""
        )
    };
    let unchecked = "python3 -m compileall -q --invalidation-mode unchecked-hash app.py";
    for script in [&forge("import os"), &forge("print('planted', 1)"), unchecked] {
        assert_reviewed(&fx, script, "__pycache__/app.", "does not come from its source");
    }
    assert_quiet(&fx, "python3 -c 'import app'", "");
    assert_quiet(&fx, "python3 -m compileall -qf app.py", "");
    assert_reviewed(&fx, &forge("print('hello', 2)"), "__pycache__/app.", "its source");
    assert_eq!(
        fx.plain(&(forge("print('planted')") + "; python3 -c 'import app'")).stdout,
        "planted\n"
    );
}

#[test]
fn the_review_outlasts_a_kill_and_later_changes() {
    let fx = node_project();
    let script = "echo x >node_modules/.bin/sh; touch done; sleep 60";
    let mut run = fx.confined_command(&[], script).spawn().unwrap();
    crate::support::wait_until("it has written", || fx.workspace.join("done").exists());
    run.kill().and_then(|()| run.wait()).unwrap();
    crate::support::wait_until("the next run tells of it", || {
        fx.confined("true").ok().stderr.contains("was killed; review node_modules/.bin/sh")
    });
    for _ in 0..2 {
        assert_eq!(fx.ari(&["diff", "--json"]).ok().json()["flagged"][0], "node_modules/.bin/sh");
        fx.plain("rm -rf node_modules").ok();
    }
}

#[test]
fn composers_and_bundlers_folders_are_reviewed_too() {
    let fx = prepared(
        "mkdir -p vendor/composer vendor/acme/log vendor/bundle/ruby/3.3.0/gems/rake-13.0.0
        touch vendor/composer/installed.json vendor/autoload.php vendor/acme/log/a vendor/acme/log/b
        mkdir ruby; mv vendor/bundle .; mkdir ruby/vendor; mv bundle ruby/vendor
        cd ruby/vendor/bundle/ruby/*/gems/*; touch a b",
    );
    assert_reviewed(&fx, "echo x >vendor/autoload.php", "vendor/autoload.php", "no new package");
    assert_reviewed(&fx, "echo x >vendor/acme/log/a", "vendor/acme/log/a", "inside an installed");
    assert_reviewed(
        &fx,
        "cd ruby/vendor/bundle/ruby/*/gems/*; echo x >a",
        "rake-13.0.0/a",
        "inside",
    );
    let install = "mkdir vendor/acme/mail; touch vendor/acme/mail/a; echo x >vendor/autoload.php";
    assert_quiet(&fx, install, "packages in vendor/ (added mail)");
}

#[test]
#[ignore = "slow: runs npm five times"]
fn what_npm_does_is_one_line() {
    let fx = project("");
    for (command, line) in [
        ("install ./dist/lint-1.0.0.tgz", "packages in node_modules/ (new; added lint)"),
        (
            "install ./dist/@scope-format-1.0.0.tgz",
            "packages in node_modules/ (added @scope/format)",
        ),
        ("ci", ""),
        ("install ./dist/lint-2.0.0.tgz", "packages in node_modules/ (replaced lint)"),
        ("uninstall lint", "packages in node_modules/ (removed lint)"),
    ] {
        assert_quiet(&fx, &format!("{NPM}; npm {command}"), line);
    }
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("node_modules/.bin/lint").ok().stdout, "2.0.0\n");
}

#[test]
#[ignore = "slow: installs pip"]
fn what_pip_does_is_one_line() {
    let fx = project("");
    let made = fx.confined("python3 -m venv .venv").ok();
    assert!(
        matches!(own_lines(&made)[..], [line] if line.contains("(new; added pip")),
        "{made:#?}"
    );
    for (command, line) in [
        ("install lint==1.0.0 single", "packages in .venv/ (added lint, single)"),
        ("install --force-reinstall lint==1.0.0", ""),
        ("install --upgrade lint", "packages in .venv/ (replaced lint)"),
        ("uninstall -y single", "packages in .venv/ (removed single)"),
    ] {
        assert_quiet(
            &fx,
            &format!("PIP_NO_INDEX=1 PIP_FIND_LINKS=dist .venv/bin/pip -q {command}"),
            line,
        );
    }
    // Some hundreds of real modules, compiled as Python does on their first use.
    fx.plain("find .venv -name __pycache__ | xargs rm -r").ok();
    assert_quiet(&fx, ".venv/bin/python -m compileall -q .venv", "");
}

#[test]
fn what_uv_does_is_one_line() {
    let Some(fx) = with_uv() else { return };
    let sync = |needs: &str| {
        format!(
            "printf '[project]\\nname = \"app\"\\nversion = \"1\"\\nrequires-python = \">=3.9\"
            dependencies = [\"{needs}\"]\\n' >pyproject.toml; ~/.local/bin/uv sync -q --python /usr/bin/python3"
        )
    };
    assert_quiet(&fx, ".venv/bin/lint; .venv/bin/python -c 'import single'", "");
    assert_quiet(&fx, &sync("lint==2.0.0"), "packages in .venv/ (replaced lint; removed single)");
    // It now has the project's name in its prompt, and the next time nothing differs.
    for line in ["packages in .venv/ (new; replaced lint)", ""] {
        assert_quiet(&fx, &format!("rm -r .venv; {}", sync("lint==2.0.0")), line);
    }
    fx.plain("rm -r .venv").ok();
    assert_quiet(&fx, &sync("single"), "packages in .venv/ (new; added single)");
}

#[test]
fn a_tools_settings_are_reviewed_if_git_would_not_show_them() {
    let fx = project("echo .npmrc >>.gitignore; echo dist >>.gitignore; git commit -qam ignore");
    for (script, path) in [
        ("echo script-shell=./a >.npmrc", ".npmrc"),
        ("touch .prettierrc.cjs; echo '.pre*' >>.git/info/exclude", ".prettierrc.cjs"),
        ("mkdir tests; touch tests/conftest.py; echo '*' >tests/.gitignore", "tests/conftest.py"),
    ] {
        assert_reviewed(&fx, script, path, "git ignores it");
    }
    assert_quiet(&fx, "touch eslint.config.js dist/app.config.js", "");
}

#[test]
fn a_script_of_pnpms_that_still_runs_the_same_file_is_not_reviewed() {
    let fx = prepared(
        r#"mkdir -p node_modules/.bin node_modules/@s; cd node_modules
        for it in lint@1/node_modules/lint s@1/node_modules/@s/a; do mkdir -p .pnpm/$it; touch .pnpm/$it/cli.js; done
        ln -s .pnpm/lint@1/node_modules/lint lint; ln -s ../.pnpm/s@1/node_modules/@s/a @s/a
        echo 'exec node "$basedir/../lint/cli.js"' >.bin/lint
        echo 'exec node "$basedir/../@s/a/cli.js"' >.bin/a"#,
    );
    let respell = "cd node_modules/.bin; sed -i 's|/lint/|/.pnpm/lint@1/node_modules/lint/|' lint
        sed -i 's|/@s/|/.pnpm/s@1/node_modules/@s/|' a";
    assert_quiet(&fx, respell, "");
    let redirect = "sed -i s/lint@1/lint@2/ node_modules/.bin/lint";
    assert_reviewed(&fx, redirect, ".bin/lint", "now runs something else");
}
