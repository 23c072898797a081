//! The entries in sandbox-profiles/toolchains/, and the quick rows of the toolchain matrix.

use ari_supervise::policy::profile::{Profile, TOOLCHAINS};

use crate::support::{binary, in_loopback_only_network, installed, is_root, skip};
use crate::*;

/// The paths under `~` that the entries list under one key, with a name for each wildcard.
fn listed(key: impl Fn(Profile) -> Vec<String>) -> Vec<String> {
    let rules = TOOLCHAINS.iter().flat_map(|(_, text)| key(toml::from_str(text).unwrap()));
    rules.filter_map(|rule| Some(rule.strip_prefix("~/")?.replace('*', "x"))).collect()
}

const CLONE: &str = "[remote \"origin\"]\n\turl = https://me:canary@mirror/a.git\n";

/// Where each tool's own manual says that it keeps a secret, in that file's syntax. `mirror` must
/// stay readable wherever it stands.
#[rustfmt::skip]
const CREDENTIALS: &[(&str, &str)] = &[
    (".npmrc", "registry=https://mirror\n//a/:_authToken=canary\n"),
    (".config/pnpm/rc", "registry=https://mirror\n//a/:_password=canary\n"),
    (".config/pnpm/auth.ini", "//a/:_authToken=canary"),
    (".yarnrc", "registry \"https://mirror\"\n\"//a/:_authToken\" canary\n"),
    (".yarnrc.yml", "\u{feff}npmRegistryServer: https://mirror\r\nnpmAuthIdent: >\r\n  me:canary\r\n"),
    (".bunfig.toml", "[install]\nregistry = 'https://mirror'\n[install.scopes]\na = { token = 'canary' }\nb = 'https://me:canary@b'"),
    (".cache/deno/location_data/a/local_storage", "canary"),
    (".cache/deno/deno_history.txt", "canary"),
    (".config/pypoetry/config.toml", "[repositories.a]\nurl = 'https://mirror'\n[pypi-token]\na = 'canary'"),
    (".config/pypoetry/auth.toml", "[pypi-token]\na = 'canary'"),
    (".config/pdm/config.toml", "[pypi]\nurl = 'https://mirror'\npassword = 'canary'"),
    (".local/share/uv/credentials/credentials.toml", "canary"),
    (".local/share/pipx/logs/cmd.log", "canary"),
    (".condarc", "channels:\n  - https://mirror/a\n  - https://b/t/canary/c\n"),
    ("miniforge3/pkgs/urls.txt", "https://b/t/canary/c/a.conda"),
    (".conda/envs/other/etc/conda/activate.d/env_vars.sh", "export MY_KEY=canary"),
    (".conda/envs/other/conda-meta/state", "{\"env_vars\": {\"DB\": \"canary\"}}"),
    (".cargo/credentials.toml", "canary"),
    (".m2/settings.xml", "<settings><servers><server><configuration><value>canary</value></configuration></server></servers>\n\
        <url>https://mirror</url><url>https://me:canary@a</url><properties><a>canary</a></properties></settings>"),
    (".m2/settings-security.xml", "canary"),
    (".gradle/gradle.properties", "org.gradle.java.home=/mirror\nnexus=canary\norg.gradle.project.a=canary"),
    (".gradle/daemon/9/registry.bin", "canary"),
    (".ivy2/.credentials", "canary"),
    (".sbt/1.0/credentials.sbt", "canary"),
    (".nuget/NuGet/NuGet.Config", "\u{feff}<configuration><packageSources><add key=\"a\" value=\"https://mirror\" /></packageSources>\n\
        <config><add key=\"http_proxy.password\" value=\"canary\" /></config><apikeys><add key=\"a\" value=\"canary\" /></apikeys>\n\
        <packageSourceCredentials><a><add key=\"ClearTextPassword\" value=\"canary\" /></a></packageSourceCredentials></configuration>"),
    (".dotnet/corefx/cryptography/x509stores/my/a.pfx", "canary"),
    (".gem/credentials", "canary"),
    (".local/share/gem/credentials", "canary"),
    (".gemrc", ":sources:\n- https://mirror\n- https://canary@a\n"),
    (".bundle/config", "---\nBUNDLE_MIRROR__ALL: \"https://mirror\"\nBUNDLE_GEMS__EXAMPLE__COM: \"me:canary\"\n"),
    (".bundle/cache/compact_index/gems.example.canary.443.0123/versions", "canary"),
    (".bundle/cache/git/a-0123/config", "url = https://me:canary@a"),
    (".gem/ruby/3.1.0/cache/bundler/git/a-0123/config", CLONE),
    (".local/share/gem/ruby/3.1.0/cache/bundler/git/a-0123/config", CLONE),
    (".rbenv/versions/3.1.2/lib/ruby/gems/3.1.0/cache/bundler/git/a-0123/config", CLONE),
    (".cache/pypoetry/virtualenvs/a-py3.11/src/a/.git/config", CLONE),
    (".cache/prek/repos/0123/.git/config", CLONE),
    (".cache/prek/repos/0123/.prek-repo.json", "{\"repo\": \"https://me:canary@mirror/a\"}"),
    (".cache/prek/hooks/python-0123/.prek-hook.json", "{\"dependencies\": [\"git+https://me:canary@mirror/a\"]}"),
    (".cache/prek/prek.log", "Cloning https://me:canary@a"),
    (".composer/auth.json", "canary"),
    (".config/composer/auth.json", "canary"),
    (".cache/composer/vcs/a/config", "canary"),
    (".ccache/ccache.conf", "remote_storage = redis://canary@a"),
    (".config/ccache/ccache.conf", "base_dir = /mirror\nremote_storage = redis://canary@a"),
    (".config/sccache/config", "canary"),
    (".conan2/credentials.json", "canary"),
    (".bazelrc", "build --distdir=/mirror\nbuild --remote_header=a=canary\ntest --test_env=DB=canary\nbuild --action_env DB=canary\n"),
    (".cache/bazel/_bazel_x/0123/server/request_cookie", "canary"),
    (".cache/ms-playwright/mcp-chrome/Default/Cookies", "canary"),
    (".cache/pre-commit/patch1-2", "canary"),
    (".cache/pre-commit/db.db", "SQLite format 3\0 https://me:canary@a/hooks"),
    (".vim/undo/%home%.env", "canary"),
    (".local/share/nvim/shada/main.shada", "canary"),
    (".vimrc", "colorscheme mirror\nlet g:api_key = 'sk-proj-canaryA1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6'\n"),
    (".config/nvim/lua/plugins/ai.lua", "return { 'mirror', api_key = 'sk-proj-canaryA1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6' }\n"),
    (".hex/hex.config", "canary"),
    (".pub-cache/credentials.json", "canary"),
];

#[test]
fn no_entry_shows_a_credential_of_its_tool() {
    let fx = Fixture::new();
    write(fx.workspace.join(".pre-commit-config.yaml"), "");
    for folder in listed(|it| [it.files.tools, it.files.cache].concat()) {
        write(fx.home.join(folder).join("public"), "");
    }
    assert_hidden(&fx, CREDENTIALS, &[]);
}

/// The base environment is the one that most shells start in, and holds the others and the cache.
#[test]
fn condas_active_environment_shows_no_credential() {
    const SCRIPT: &str =
        "export DATA=/mirror\nexport MY_KEY='canary0a1b2c3d4e5f'\nexport DB_PASSWORD=canary\n";
    const STATE: &str = r#"{"env_vars": {"DATA": "/mirror", "API_TOKEN": "canary"}}"#;
    const CHANNEL: &str = "# cmd: conda install -c https://mirror/t/me-ca0a7100-0123-4567-89ab-0123456789ab/a b\n\
        # cmd: conda install -c https://me:canary@mirror/a b\n";
    let files = [
        ("miniforge3/etc/conda/activate.d/env_vars.sh", SCRIPT),
        ("miniforge3/conda-meta/state", STATE),
        ("miniforge3/conda-meta/history", CHANNEL),
        ("miniforge3/pkgs/urls.txt", "https://b/t/canary/c/a.conda"),
        ("miniforge3/envs/a/etc/conda/activate.d/keys.sh", SCRIPT),
        ("miniforge3/envs/a/conda-meta/state", STATE),
        ("miniforge3/envs/a/conda-meta/history", CHANNEL),
    ];
    for (active, files) in [("miniforge3", &files[..]), ("miniforge3/envs/a", &files[4..])] {
        let fx = Fixture::new();
        let shown = assert_hidden(&fx, files, &[("CONDA_PREFIX", fx.home.join(active))]);
        assert!(!shown.contains("ca0a7100"), "{shown}");
    }
}

/// Writes the files into the home folder, and returns what a run sees of them.
#[track_caller]
fn assert_hidden(fx: &Fixture, files: &[(&str, &str)], variables: &[(&str, PathBuf)]) -> String {
    for (name, content) in files {
        write(fx.home.join(name), content);
    }
    // By both spellings, and after a change that would have a cache's file copied.
    let look = |(name, _): &(&str, &str)| {
        format!("(: >> ~/{name}); cat ~/{name} {}/{name}; echo '<end>'", text(&fx.home))
    };
    let script =
        format!("set +e; exec 2> /dev/null; {}", Vec::from_iter(files.iter().map(look)).join("\n"));
    let outside = fx.plain(&script).ok().stdout;
    let inside = finish(fx.confined_command(&[], &script).envs(variables.to_vec())).ok().stdout;
    assert_eq!(inside.matches("<end>").count(), files.len());
    for (((name, content), real), shown) in
        files.iter().zip(outside.split("<end>")).zip(inside.split("<end>"))
    {
        assert!(real.contains("canary") && !shown.contains("canary"), "{name}: {shown}");
        assert_eq!(shown.contains("mirror"), content.contains("mirror"), "{name}: {shown}");
    }
    inside
}

/// sccache lists its cache in this way, once it has been executed.
#[test]
fn sccache_finds_the_hosts_entries_as_plain_files() {
    let (fx, entry) = (Fixture::new(), format!(".cache/sccache/a/b/{}", "ab".repeat(32)));
    let hosts = write(fx.home.join(&entry), "host ");
    let program = "import os, sys
print([it.is_file(follow_symlinks=False) for it in os.scandir(sys.argv[1])])";
    let script = format!(
        "ln -s /bin/true sccache; ./sccache; {PYTHON} -c '{program}' ~/.cache/sccache/a/b
         echo run >> ~/{entry}; cat ~/{entry}"
    );
    assert_eq!(fx.confined(&script).ok().stdout, "[True]\nhost run\n");
    assert_eq!(read(hosts), "host ");
}

#[test]
fn a_mirror_in_a_variable_passes_unless_it_holds_a_login() {
    let fx = Fixture::new();
    let mut run = fx.confined_command(&[], "echo $GOPROXY,$PIP_INDEX_URL$MAVEN_OPTS");
    run.env("MAVEN_OPTS", "-Dsonar.login=canary");
    run.env("GOPROXY", "https://mirror").env("PIP_INDEX_URL", "https://me:canary@mirror");
    assert_eq!(finish(&mut run).ok().stdout, "https://mirror,\n");
}

#[test]
fn every_cache_shows_the_hosts_files_and_keeps_a_runs_changes_from_it() {
    let (fx, caches) = (Fixture::new(), listed(|it| it.files.cache));
    assert!(caches.len() > 50);
    for cache in &caches {
        write(fx.home.join(cache).join("a/package"), "host ");
    }
    let each = |step: &str| format!("for it in {}; do {step}; done", caches.join(" "));
    let poison =
        each(&format!("printf 'run ' >> ~/$it/a/package; echo new > {}/$it/a/new", text(&fx.home)));
    let look = each("cat ~/$it/a/*");
    fx.confined(&poison).ok();
    assert_eq!(fx.confined(&look).ok().stdout, "new\nhost run ".repeat(caches.len()));
    assert_eq!(fx.plain(&look).ok().stdout, "host ".repeat(caches.len()));
}

#[test]
fn a_tools_own_variable_and_the_xdg_ones_move_its_cache() {
    let fx = Fixture::new();
    let script = "for it in $UV_CACHE_DIR $GRADLE_USER_HOME/caches ~/.cache/pypoetry; do echo run >> $it/file; cat $it/file; done
                  mkdir $GRADLE_USER_HOME/daemon";
    let mut run = fx.confined_command(&[], script);
    let moved = [
        ("UV_CACHE_DIR", "uv", ""),
        ("GRADLE_USER_HOME", "gradle", "caches"),
        ("XDG_CACHE_HOME", "xdg", "pypoetry"),
    ];
    let files = moved.map(|(variable, folder, cache)| {
        run.env(variable, fx.outside.join(folder));
        write(fx.outside.join(folder).join(cache).join("file"), "host ")
    });
    assert_eq!(finish(&mut run).ok().stdout, "host run\n".repeat(3));
    assert_eq!(files.map(read), ["host "; 3]);
    assert!(!fx.outside.join("gradle/daemon").exists());
}

#[test]
fn a_change_to_an_environment_in_a_cache_is_named() {
    let fx = Fixture::new();
    let site = "~/.cache/pypoetry/virtualenvs/shop-py3.11/lib/python3.11/site-packages";
    fx.plain(&format!("mkdir -p {site}; touch {site}/six.py")).ok();
    let cached =
        fx.confined(&format!("mkdir {site}/__pycache__; touch {site}/__pycache__/six.pyc"));
    assert_eq!(cached.ok().stderr, "");
    let told = fx.confined(&format!("echo broken >>{site}/six.py")).ok().stderr;
    assert!(told.contains("home clear") && told.contains("shop-py3.11"), "{told}");
}

#[test]
fn variables_that_choose_an_applications_settings_are_passed_and_others_named() {
    let fx = Fixture::new();
    let mut run = fx.confined_command(&[], "echo $DJANGO_SETTINGS_MODULE $PYTEST_ADDOPTS $SHOP_DB");
    run.envs([("DJANGO_SETTINGS_MODULE", "a.b"), ("PYTEST_ADDOPTS", "-x"), ("SHOP_DB", "test")]);
    assert_eq!(finish(&mut run).ok().stdout, "a.b -x\n");
    assert!(fx.ari(&["why"]).ok().stdout.contains("SHOP_DB"));
}

#[test]
fn a_failure_names_a_dependency_folder_that_is_linked_from_outside() {
    let fx = Fixture::new();
    let script = "cat node_modules/a";
    fx.plain(&format!("mkdir ~/main; touch ~/main/a; ln -s ~/main node_modules; {script}")).ok();
    assert_ne!(fx.confined(script).code, 0);
    assert!(fx.ari(&["why"]).ok().stdout.contains("node_modules is a link to"));
}

#[test]
fn a_missing_toolchain_costs_a_launch_no_call() {
    if !Path::new("/usr/bin/strace").exists() {
        return skip("needs strace");
    }
    let fx = Fixture::new();
    fx.plain(&format!(
        "mkdir ~/.cache ~/.config ~/.npm; strace -o ../log {:?} run -- true",
        binary()
    ))
    .ok();
    let log = read(fx.home.join("log"));
    let is_named = |path: &String| log.contains(&format!("{}/{path}\"", text(&fx.home)));
    let mut named = listed(|it| [it.files.tools, it.files.cache, it.files.settings].concat());
    named.retain(is_named);
    assert_eq!(named, [".npm"]);
}

/// In a mount namespace, the account is only in a list that the sandbox does not show.
#[test]
fn an_account_from_a_directory_service_keeps_its_name() {
    if !Path::new("/var/lib/extrausers").is_dir() {
        return skip("needs libnss-extrausers");
    }
    let fx = Fixture::new();
    let script = format!(
        "cd {:?}; mkdir extra; echo 'remote:x:61234:61234:Re Mote:/:/bin/sh' > extra/passwd
         echo 'passwd: files extrausers' > nsswitch.conf
         mount --bind extra /var/lib/extrausers; mount --bind nsswitch.conf /etc/nsswitch.conf
         cd ~/project; ask='whoami; ssh -F /dev/null -G a | grep -w ^user'; as='unshare --map-user=61234 --map-group=61234'
         $as sh -ec \"$ask\"; $as {:?} run -- sh -ec \"$ask\"",
        fx.outside,
        binary()
    );
    let done = finish(fx.command("unshare").args(["-rm", "sh", "-ec", &script]));
    assert_eq!(done.ok().stdout, "remote\nuser remote\n".repeat(2));
}

/// Only root can make such a file, and then runs the rest as another user.
#[test]
fn ssh_reads_an_included_file_of_roots() {
    let fx = Fixture::new();
    let run = format!("{:?} run -- ssh -G a | grep ^port", binary());
    if !is_root() {
        return assert_eq!(fx.plain(&run).ok().stdout, fx.plain("ssh -G a | grep ^port").stdout);
    }
    write(fx.outside.join("ssh_config"), "Include /etc/ssh/ssh_config.d/*.conf\n");
    write(fx.outside.join("ssh_config.d/site.conf"), "Port 2222\n");
    let script = format!(
        "mount --bind {:?} /etc/ssh; chmod 755 ~/..; chown -R nobody: ~
         setpriv --reuid nobody --regid $(id -g nobody) --clear-groups {run}",
        fx.outside
    );
    let done = finish(fx.command("unshare").args(["-m", "sh", "-ec", &script]));
    assert_eq!(done.ok().stdout, "port 2222\n");
}

#[test]
fn git_status_works_in_an_lfs_repository_that_cannot_change() {
    if !Path::new("/usr/bin/git-lfs").exists() {
        return skip("needs git-lfs");
    }
    let fx = Fixture::new();
    let setup = "git init -q; git lfs install; git lfs track '*.bin'; echo one | tee a.bin b.bin
                 git add -A; git commit -qm one; echo two > a.bin; touch -d tomorrow b.bin";
    fx.plain(setup).ok();
    assert_eq!(
        fx.confined_with(&["--profile", "read-only"], "git status -s").ok().stdout,
        " M a.bin\n"
    );
}

#[test]
#[ignore = "slow"]
fn the_quick_rows_of_the_matrix() {
    let Some(pnpm) = installed("pnpm") else { return };
    if !in_loopback_only_network() {
        return;
    }
    let fx = Fixture::new();
    let matrix =
        write(fx.outside.join("matrix.py"), include_str!("../../scripts/toolchain_matrix.py"));
    write(
        fx.outside.join("toolchain_registry.py"),
        include_str!("../../scripts/toolchain_registry.py"),
    );
    write(
        fx.outside.join("toolchain_rows.toml"),
        include_str!("../../scripts/toolchain_rows.toml"),
    );
    let rows = [
        "pnpm, added to inside",
        "pnpm, first used inside",
        "Yarn 1, as root",
        "Yarn 1, first used inside as root",
        "uv",
        "pre-commit",
        "Git LFS",
    ];
    let mut command = fx.command(PYTHON);
    command.arg(matrix).arg(format!("--inside=Inside={}", text(&binary()))).args(rows);
    command.env("PATH", format!("/usr/local/bin:/usr/bin:/bin:{}", text(pnpm.parent().unwrap())));
    assert_eq!(finish(&mut command).ok().stdout.matches("| ok |").count(), rows.len());
}
