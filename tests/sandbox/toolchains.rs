//! Everyday builds, with no flags. The host fetches real packages from a registry on loopback,
//! which is then shut down, so that the sandbox has only the host's caches.

use std::os::unix::fs::symlink;

use crate::support::{installed, skip};
use crate::*;

struct Project {
    fx: Fixture,
    registry: Option<Live>,
    origin: String,
}

impl Project {
    fn new() -> Option<Self> {
        let (fx, uv) = (Fixture::new(), installed("uv")?);
        let packages = uv.ancestors().nth(2)?.join("packages");
        let mut server = fx.command(PYTHON);
        let mut registry = Live::start(
            server.args(["-c", include_str!("../../scripts/toolchain_registry.py")]).arg(packages),
        );
        let origin = registry.line().trim_end().to_owned();
        let project = Self { fx, registry: Some(registry), origin };
        project.install(&uv, ".local/bin/uv");
        Some(project)
    }

    /// Copies a program into the home folder. In a child, since a program that any process of ours
    /// still has open for writing cannot be run.
    fn install(&self, program: &Path, name: &str) {
        self.fx.plain(&format!("install -D {program:?} ~/{name}")).ok();
    }

    fn write(&self, name: &str, content: &str) {
        write(self.fx.workspace.join(name), content.replace("ORIGIN", &self.origin));
    }

    fn finish(&self, mut command: Command) -> Finished {
        let home = text(&self.fx.home);
        let system = std::env::var("PATH").unwrap();
        finish(
            command
                .env("PATH", format!("{home}/.cargo/bin:{home}/.local/bin:/usr/bin:/bin:{system}")),
        )
    }

    #[track_caller]
    fn fetch(&mut self, script: &str) {
        let mut shell = self.fx.command("sh");
        shell.args(["-ec", script]);
        self.finish(shell).ok();
        self.registry = None;
    }

    /// The script succeeds with nothing denied, and leaves the host's cache as it was.
    #[track_caller]
    fn works(&self, cache: &str, script: &str) -> String {
        let describe = format!("find ~/{cache} -printf '%p %m %s %T@\\n' | sort");
        let before = self.fx.plain(&describe).ok().stdout;
        assert!(before.lines().count() > 3, "{cache} is empty");
        let done = self.finish(self.fx.confined_command(&[], script)).ok();
        assert!(!done.stderr.contains("ari-supervise: denied"), "{done:#?}");
        assert_eq!(self.fx.plain(&describe).ok().stdout, before);
        done.stdout
    }
}

#[test]
fn cargo_builds_with_rustup_in_the_home_folder() {
    let search_path = std::env::var_os("PATH").unwrap();
    let mut found = std::env::split_paths(&search_path).map(|folder| folder.join("rustup"));
    let Some(rustup) = found.find(|path| path.exists()) else {
        return skip("needs rustup on PATH");
    };
    let Some(mut project) = Project::new() else { return };
    let default = || std::env::home_dir().unwrap().join(".rustup");
    let toolchains = std::env::var_os("RUSTUP_HOME").map_or_else(default, PathBuf::from);
    symlink(toolchains, project.fx.home.join(".rustup")).unwrap();
    project.install(&rustup, ".cargo/bin/rustup");
    project.fx.plain("cd ~/.cargo/bin; ln -s rustup cargo; ln -s rustup rustc").ok();
    project.write(
        "../.cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'near'\n[source.near]\nregistry = 'sparse+ORIGIN/cargo/'\n",
    );
    project.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nitoa = '1'\n",
    );
    project.write("build.rs", "fn main() {}");
    project.write("src/main.rs", r#"fn main() { println!("{}", itoa::Buffer::new().format(42)) }"#);
    // Without the unpacked sources, cargo has to write to its cache.
    project.fetch("cargo fetch; rm -r ~/.cargo/registry/src");
    assert_eq!(project.works(".cargo", "cargo build; cargo run --quiet"), "42\n");
    assert_eq!(project.fx.plain("target/debug/app").ok().stdout, "42\n");
}

#[test]
fn cargos_settings_above_the_project_are_shown_without_their_token() {
    let fx = Fixture::new();
    write(fx.home.join(".cargo/config.toml"), "[registry]\ntoken = 'canary'\n[build]\njobs = 2\n");
    let script = "cat ../.cargo/config.toml";
    assert!(fx.plain(script).ok().stdout.contains("canary"));
    assert_eq!(fx.confined(script).ok().stdout, "[registry]\n[build]\njobs = 2\n");
}

#[test]
fn npm_installs_from_the_hosts_cache_and_tests() {
    let Some(mut project) = Project::new() else { return };
    project.write("../.npmrc", "registry=ORIGIN/npm/\naudit=false\nupdate-notifier=false\n");
    project.write(
        "package.json",
        r#"{"scripts": {"test": "node --test"}, "dependencies": {"is-number": "7"}}"#,
    );
    project.write(
        "test.js",
        "require('node:test')('works', () => require('assert')(require('is-number')(4)))",
    );
    project.fetch("npm install");
    assert!(project.works(".npm", "npm test").contains("pass 1"));
    assert!(project.works(".npm", "rm -r node_modules; npm ci; npm test").contains("pass 1"));
}

const PYTEST: &str = "
import multiprocessing, six
def test_pool(tmp_path):
    with multiprocessing.Pool(2) as pool:
        (tmp_path / 'out').write_text(''.join(pool.map(six.ensure_str, [b'a', b'b'])))
    assert (tmp_path / 'out').read_text() == 'ab'
";

#[test]
fn pytest_runs_from_an_environment_that_pip_filled() {
    let Some(mut project) = Project::new() else { return };
    project.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url = ORIGIN/simple\ndisable-pip-version-check = 1\n",
    );
    project.write("test_pool.py", PYTEST);
    project
        .fetch(&format!("{PYTHON} -m venv .venv; .venv/bin/pip install --no-compile pytest six"));
    assert!(project.works("project/.venv/bin", ".venv/bin/pytest -q").contains("1 passed"));
}

#[test]
fn uv_runs_in_the_hosts_environment_and_makes_a_new_one_from_its_cache() {
    let Some(mut project) = Project::new() else { return };
    project.write(
        "../.config/uv/uv.toml",
        "index-url = 'ORIGIN/simple'\npython-downloads = 'never'\n",
    );
    // Linux only, since the registry lacks what pytest needs on Windows.
    let manifest = r#"
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["pytest", "six"]
        [tool.uv]
        environments = ["sys_platform == 'linux'"]
    "#;
    project.write("pyproject.toml", manifest);
    project.write("test_pool.py", PYTEST);
    project.fetch(&format!("uv sync --python {PYTHON}"));
    // uv has linked these files to its cache.
    let edit = "uv run pytest -q; echo '# edited' >> $(echo .venv/lib/*/site-packages/six.py)";
    assert!(project.works(".cache/uv", edit).contains("1 passed"));
    assert!(project.works(".cache/uv", "rm -r .venv; uv run pytest -q").contains("1 passed"));
    // The host's packages must still install once the cache holds one of the run's.
    let add = "uv init -q --lib --no-workspace extra; uv build -q --wheel extra
        uv pip install -q extra/dist/*.whl; rm -r .venv extra; uv run pytest -q";
    assert!(project.works(".cache/uv", add).contains("1 passed"));
}

#[test]
fn uv_does_without_its_index_when_its_cached_pages_are_stale() {
    let Some(mut project) = Project::new() else { return };
    let index = "[[index]]\ndefault = true\nurl = 'ORIGIN/simple'\ncache-control.api = 'max-age=0'";
    project.write("../.config/uv/uv.toml", index);
    project.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['six']",
    );
    project.fetch(&format!("uv sync --python {PYTHON}; rm uv.lock"));
    let uv = |flags: &[&str], program: &str| {
        let words = [&["run", "--env", "UV_HTTP_RETRIES=0"], flags, &["--", "uv", "run", "python"]];
        let mut command = project.fx.ari_command(&words.concat());
        command.args(["-c", program]);
        project.finish(command)
    };
    assert_ne!(uv(&["--env", "UV_OFFLINE=0"], "").code, 0);
    assert_ne!(uv(&["--allow-host", "allowed.test"], "").code, 0);
    // What uv starts may yet be allowed a host.
    uv(&[], "import os, six; assert 'UV_OFFLINE' not in os.environ").ok();
    project.fx.plain("sed -i s/six/absent/ pyproject.toml").ok();
    assert!(uv(&[], "").stderr.contains("uv ran offline"));
}

#[test]
fn a_denied_registry_comes_with_the_way_to_do_without_it() {
    let Some(project) = Project::new() else { return };
    let script = "echo six | UV_HTTP_RETRIES=0 uv pip compile --default-index https://index.test -";
    let told = project.finish(project.fx.confined_command(&[], script)).stderr;
    assert!(told.contains("--allow-host index.test") && told.contains("UV_OFFLINE=1"), "{told}");
    let told = project.finish(project.fx.confined_command(&[], "uv --version; false")).stderr;
    assert_eq!(told, "");
}

#[test]
fn make_builds_with_gcc_in_parallel() {
    let fx = Fixture::new();
    let rules = "app: main.o libroot.a\n\tgcc -o $@ $^ -lm\nlibroot.a: root.o\n\tar rcs $@ $^\n";
    write(fx.workspace.join("Makefile"), rules);
    write(fx.workspace.join("root.c"), "#include <math.h>\nint root(int x) { return sqrt(x); }");
    write(fx.workspace.join("main.c"), "int root(int); int main(void) { return root(49) - 7; }");
    let done = fx.confined("make -sj4; ./app; make -q").ok();
    assert_eq!(done.stderr, "");
    fx.plain("./app; make -q").ok();
}

#[test]
fn git_commits_under_the_users_name() {
    let fx = Fixture::new();
    fx.plain("git init -q; echo one > file; git add .; git commit -qm First").ok();
    let script = "git switch -qc topic; echo two >> file; git stash -q; git stash pop -q
                  git commit -qam Second; git gc -q";
    assert_eq!(fx.confined(script).ok().stderr, "");
    let log = fx.plain("git fsck --no-dangling; git status --porcelain; git log --format='%an %s'");
    assert_eq!(log.ok().stdout, "Test Second\nTest First\n");
}

#[test]
fn what_a_run_adds_to_a_cache_stays_with_its_workspace() {
    let fx = Fixture::new();
    let hosts = write(fx.home.join(".npm/package"), "host\n");
    write(fx.home.join(".npm/spare"), "spare\n");
    // The host has no pip cache at all.
    let change = "echo run > ~/.npm/package; rm ~/.npm/spare; mkdir -p ~/.cache/pip
                  echo new > ~/.cache/pip/wheel";
    let look = "cat ~/.npm/package ~/.npm/spare ~/.cache/pip/wheel 2> /dev/null || true";
    fx.confined(change).ok();
    assert_eq!(fx.confined(look).ok().stdout, "run\nnew\n");
    let elsewhere = fx.confined_with(&["--workspace", text(&fx.outside)], look).ok();
    assert_eq!(elsewhere.stdout, "host\nspare\n");
    assert_eq!(fx.plain(look).ok().stdout, "host\nspare\n");

    write(hosts.with_file_name("later"), "fetched later\n");
    assert_eq!(fx.confined("cat ~/.npm/later").ok().stdout, "fetched later\n");
}

#[test]
fn two_runs_in_one_workspace_can_both_use_a_cache() {
    let fx = Fixture::new();
    write(fx.home.join(".npm/package"), "host\n");
    let first = Live::idle(&fx, &[]);
    let second = fx.confined("echo added > ~/.npm/new; cat ~/.npm/package ~/.npm/new").ok();
    assert_eq!(second.stdout, "host\nadded\n");
    first.finish().ok();
    assert!(!fx.home.join(".npm/new").exists());
}

#[test]
fn a_cache_shows_nothing_else_of_the_home_folder() {
    let fx = Fixture::new();
    write(fx.home.join(".cargo/registry/package"), "host\n");
    write(fx.home.join(".cargo/credentials.toml"), "canary\n");
    write(fx.home.join(".npm/package"), "host\n");
    let look = "cd -P ~/.cargo/registry; cat package ../credentials.toml
                cd -P ~/.npm; cat package ../.cargo/credentials.toml";
    let look = format!("set +e; exec 2> /dev/null; {look}; true");
    assert_eq!(fx.plain(&look).ok().stdout, "host\ncanary\nhost\ncanary\n");
    assert_eq!(fx.confined(&look).ok().stdout, "host\nhost\n");
    let roots = fx.confined("grep ' - overlay cache ' /proc/self/mountinfo | cut -d' ' -f4").ok();
    let expected = if crate::support::has_namespaces() { "/.cargo/registry\n/.npm\n" } else { "" };
    assert_eq!(roots.stdout, expected);
}

#[test]
fn caches_work_in_a_home_folder_that_holds_a_mount() {
    let fx = Fixture::new();
    write(fx.home.join(".npm/package"), "host\n");
    let run = format!("{} run -- sh -ec", crate::support::binary().display());
    let script = format!(
        "mkdir ~/disk; unshare -rm sh -ec \"mount -t tmpfs disk ~/disk
         {run} 'echo run >> ~/.npm/package'; {run} 'cat ~/.npm/package'\"; cat ~/.npm/package"
    );
    assert_eq!(fx.plain(&script).ok().stdout, "host\nrun\nhost\n");
}

#[test]
fn a_cache_that_holds_the_state_folder_is_refused() {
    let fx = Fixture::new();
    write(fx.home.join(".cache/package"), "host\n");
    let profile = write(fx.outside.join("wide.toml"), "files.cache = ['~/.cache']");
    let mut run = fx.confined_command(&["--profile", text(&profile)], "cat ~/.cache/package");
    assert_eq!(crate::support::finish(&mut run).ok().stdout, "host\n");
    let refused = crate::support::finish(run.env("ARI_HOME", fx.home.join(".cache/ari")));
    assert_eq!(refused.code, 125);
    assert!(refused.stderr.contains("holds the supervisor's state folder"), "{refused:#?}");
}

#[test]
fn a_settings_file_cannot_lead_into_the_state_folder() {
    let fx = Fixture::new();
    fx.confined("true").ok();
    for (folder, shown) in [(&fx.outside, "canary\n"), (&fx.state(), "")] {
        let note = write(folder.join("note"), "canary\n");
        fx.plain(&format!("ln -sf {note:?} ~/.tool-versions")).ok();
        assert_eq!(fx.confined("cat ~/.tool-versions || true").ok().stdout, shown);
    }
}

#[test]
fn a_gopath_elsewhere_is_passed_with_its_cache() {
    let fx = Fixture::new();
    for place in [fx.home.join("code/go"), fx.outside.join("go")] {
        write(place.join("pkg/mod/module"), "host\n");
        let script = "mkdir $GOPATH/pkg/sumdb; echo run > $GOPATH/pkg/sumdb/latest
                      cat $GOPATH/pkg/mod/module $GOPATH/pkg/sumdb/latest";
        let done = crate::support::finish(fx.confined_command(&[], script).env("GOPATH", &place));
        assert_eq!(done.ok().stdout, "host\nrun\n");
        assert!(!place.join("pkg/sumdb").exists());
    }
}
