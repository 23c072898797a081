//! `profile learn`, and the commands that inspect a profile.

use serde_json::json;

use crate::support::{Fixture, finish, write};

fn save(fx: &Fixture, name: &str, text: &str) {
    fx.ari(&["profile", "list"]).ok();
    write(fx.state().join(format!("profiles/{name}.toml")), text);
}

#[test]
fn a_learned_profile_allows_what_was_denied() {
    let fx = Fixture::new();
    // No name may break out of its quotes.
    let odd = fx.outside.join("a\"b'] # \\");
    std::fs::create_dir(&odd).unwrap();
    let server = crate::mock_model::MockModel::start();
    let script = format!(
        "cd {}/a*; touch made || true; curl -s {}/v1/models || true",
        fx.outside.display(),
        server.url()
    );
    let flags = ["--read", fx.outside.to_str().unwrap()];
    fx.confined_with(&flags, &script).ok();
    assert!(!odd.join("made").exists() && server.requests().is_empty());

    save(&fx, "learned", &fx.ari(&["profile", "learn"]).ok().stdout);
    fx.ari(&["profile", "check", "learned"]).ok();
    fx.confined_with(&[&flags[..], &["--profile", "learned"]].concat(), &script).ok();
    assert!(odd.join("made").exists() && server.requests().len() == 1);
}

#[test]
fn learn_offers_no_secret_no_protected_name_and_nothing_wide() {
    let fx = Fixture::new();
    fx.plain(
        "git init -q; touch .env; cd; mkdir -p .ssh .config .cargo .local/bin; cd ../outside
         mkdir -p .git/hooks .vscode 'x\nfiles.write = [\"x\"]'; touch .env .envrc",
    )
    .ok();
    let script = "for f in .env .envrc .git/hooks/a ../a ../.ssh/a ../.config/a ../.cargo/a \
        ../.local/bin/a ../../a $O/.env $O/.envrc $O/.git/hooks/a $O/.vscode/a; do touch $f || true; done
        cd $O/x*; touch a || true";
    let (root, outside) =
        (fx.home.parent().unwrap().to_str().unwrap(), format!("O={}", fx.outside.display()));
    fx.confined_with(&["--read", root, "--env", &outside], script).ok();
    let mut lesson = fx.ari(&["profile", "learn", "--json"]).ok().json();
    assert_eq!(lesson["write"].take(), json!([]));
    assert!(lesson["leftOut"].as_object().unwrap().len() >= 12, "{lesson:#}");
    let text = fx.ari(&["profile", "learn"]).ok().stdout;
    let rules: Vec<_> =
        text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    assert_eq!(rules, ["extends = \"default\""]);
}

#[test]
fn learn_offers_a_refused_host_but_no_model_server() {
    let fx = Fixture::new();
    // The proxy refuses both by name, so nothing is looked up or dialled.
    fx.confined("for h in packages.example api.openai.com; do curl -s https://$h || true; done")
        .ok();
    assert_eq!(
        fx.ari(&["profile", "learn", "--json"]).ok().json()["hosts"],
        json!(["packages.example"])
    );
}

#[test]
fn list_and_show_say_where_things_came_from() {
    let fx = Fixture::new();
    save(&fx, "mine", "\u{feff}extends = 'read-only'\r\n[limits]\r\ntimeout = '1m'\r\n");
    let listed = fx.ari(&["profile", "list"]).ok().stdout;
    assert!(listed.contains("aider         shipped") && listed.contains("profiles/mine.toml"));
    let rules = fx.ari(&["profile", "show", "mine", "--json"]).ok().json();
    let of = |key| {
        rules.as_array().unwrap().iter().filter(|rule| rule["key"] == key).collect::<Vec<_>>()
    };
    assert_eq!(
        of("files.workspace"),
        [&json!({"key": "files.workspace", "value": "read", "from": "read-only"})]
    );
    assert!(of("limits.timeout")[0]["from"].as_str().unwrap().ends_with("mine.toml"));
    assert_eq!(fx.ari(&["profile", "show", "missing"]).code, 2);
}

#[test]
fn check_passes_the_shipped_profiles_and_names_each_dangerous_grant() {
    let fx = Fixture::new();
    fx.plain("mkdir -p ~/.cargo/bin ~/.config/git ~/.aws; touch ~/.bashrc").ok();
    for name in ["default", "read-only", "codex", "gemini", "opencode", "aider", "llm"] {
        fx.ari(&["profile", "check", name]).ok();
    }
    let _server = std::os::unix::net::UnixListener::bind(fx.home.join("docker.sock")).unwrap();
    for (rule, named) in [
        ("files.write = ['~/.cargo/bin']", "runs programs"),
        ("files.write = ['~/.bashrc']", ".bashrc"),
        ("files.read = ['~']", "whole home"),
        ("files.read = ['~/.aws']", "secrets"),
        ("network.sockets = ['~/docker.sock']", "docker.sock"),
        ("network.hosts = ['*.github.io']", "anyone"),
        ("network.hosts = ['169.254.169.254']", "metadata"),
        ("env.pass = ['GH_TOKEN']", "GH_TOKEN"),
        ("extends = []", "protected"),
        // None of these paths exists.
        ("files.write = ['~/.zshrc']", ".zshrc"),
        ("files.write = ['~/go/bin']", "runs programs"),
        ("files.state = ['~/.local/bin']", "runs programs"),
        ("files.tools = ['~/.ssh']", "secrets"),
        ("files.cache = ['~/.kube']", "secrets"),
        ("files.state = ['$TOOL']\nenv.folders.TOOL = '~/.gnupg'", "secrets"),
        ("network.sockets = ['~/podman/podman.sock']", "outside the sandbox"),
        ("files.protect = ['!.envrc']", "lifts"),
        ("files.harmless.'~/.codex/config.toml' = ['mcp_servers']", "may run"),
        ("network.hosts = ['*.windows.net']", "anyone"),
        ("network.hosts = ['*.s3.eu-west-1.amazonaws.com']", "anyone"),
        ("network.hosts = ['storage.googleapis.com']", "bucket"),
        ("env.pass = ['OPEN*']", "real secret"),
        ("models.upstreams.openai = 'http://models.example'", "unencrypted"),
    ] {
        save(&fx, "risky", rule);
        let done = fx.ari(&["profile", "check", "risky"]);
        assert!(done.code == 1 && done.stdout.contains(named), "{rule}: {done:#?}");
    }
    assert!(!fx.home.join(".local/bin").exists() && !fx.home.join(".gnupg").exists());
}

#[test]
fn check_passes_ordinary_grants_from_any_folder_and_refuses_errors() {
    let fx = Fixture::new();
    let ordinary =
        "files = { write = ['build', '~/scratch'], state = ['~/.mytool'], read = ['~/data'] }
        network = { hosts = ['*.example.com', 'pages.github.io'], ports = [5432] }
        env.pass = ['MYTOOL_*']
        models.upstreams.openai = 'http://localhost:11434'";
    save(&fx, "mine", ordinary);
    for folder in [&fx.workspace, &fx.home] {
        finish(fx.ari_command(&["profile", "check", "mine"]).current_dir(folder)).ok();
    }
    for (wrong, named) in [
        ("\n[limits]\nmemroy = '1G'", "line 3"),
        ("network.sockets = ['~/missing.sock']", "missing.sock"),
        ("env.set.'A=B' = 'c'", "A=B"),
        ("models.providers = ['opnai']", "opnai"),
    ] {
        save(&fx, "wrong", wrong);
        let done = fx.ari(&["profile", "check", "wrong"]);
        assert!(done.code == 2 && done.stderr.contains(named), "{wrong}: {done:#?}");
    }
}

#[test]
fn explain_names_the_pattern_that_refuses() {
    let fx = Fixture::new();
    fx.plain("mkdir .husky; touch .env.local .env.example .husky/pre-commit").ok();
    let explain = |access, path| {
        let text = fx.ari(&["profile", "explain", access, path]).stdout;
        text.split_inclusive('\n').next().unwrap().to_owned()
    };
    assert!(explain("read", ".env.local").ends_with("(it matches files.hide .env.*)\n"));
    assert!(explain("write", ".husky/pre-commit").ends_with("(it matches files.protect .husky)\n"));
    assert_eq!(explain("read", ".env.example"), "yes: it is in the workspace\n");
}

#[test]
fn diff_fails_only_when_something_widens() {
    const SECRET: &str = "[credentials.secrets.T]\nhosts = ['a.example']\n";
    let fx = Fixture::new();
    for (old, new) in [
        ("", "network.hosts = ['a.example']"),
        ("files.hide = ['*.key']", ""),
        ("", "files.protect = ['!.envrc']"),
        ("files.hide = ['!a.key', '*.key']", "files.hide = ['*.key', '!a.key']"),
        ("extends = 'read-only'", ""),
        ("limits.memory = '900M'", "limits.memory = '1G'"),
        ("limits.timeout = '1m'", "limits.timeout = 0"),
        ("limits.max_tokens = 5", ""),
        ("limits.memory = '1G'", ""),
        ("limits.processes = 64", ""),
        ("", "limits.processes = 100_000"),
        ("limits.file_size = '1G'", ""),
        ("network.deny = ['a.example']", ""),
        (&format!("{SECRET}requests = ['GET /**']"), SECRET),
        (&format!("{SECRET}headers = ['X-Key']"), SECRET),
        (&format!("{SECRET}headers = ['A']"), &format!("{SECRET}headers = ['A', 'B']")),
        ("", &format!("{SECRET}requests = ['GET /**']")),
    ] {
        save(&fx, "old", old);
        save(&fx, "new", new);
        assert_eq!(fx.ari(&["profile", "diff", "old", "new"]).code, 1, "{old} to {new}");
        assert_eq!(fx.ari(&["profile", "diff", "new", "old"]).code, 0, "{new} to {old}");
    }
    // Without this entry, the key in that file is no longer hidden.
    save(&fx, "old", "[[command.logins]]\nfile = '~/.tool/login.json'");
    assert_eq!(fx.ari(&["profile", "diff", "old", "default"]).code, 1);
}

#[test]
fn check_reports_a_secret_that_is_read_from_a_key_store() {
    let fx = Fixture::new();
    for (file, code) in [("~/.ssh/id_x", 1), ("~/tokens/shop", 0)] {
        let secret =
            format!("credentials.secrets.T = {{ hosts = ['a.example'], key.file = '{file}' }}");
        save(&fx, "p", &secret);
        assert_eq!(fx.ari(&["profile", "check", "p"]).code, code, "{file}");
    }
}

#[test]
fn explain_agrees_with_a_real_run() {
    let fx = Fixture::new();
    fx.plain("git init -q; mkdir ../data ../other").ok();
    let paths =
        ["plain", ".env", ".envrc", ".git/hooks/x", "../data/a", "../other/a", "../../outside/a"];
    let flags = ["--read", "../data"];
    for path in paths {
        let file = write(fx.workspace.join(path), "real");
        let says = |access| {
            fx.ari(&[&["profile", "explain", access, path], &flags[..]].concat()).code == 0
        };
        let (may_read, may_write) = (says("read"), says("write"));
        let done = fx.confined_with(&flags, &format!("cat {path} || true; echo new > {path}"));
        assert_eq!(may_read, done.stdout == "real", "{path}");
        assert_eq!(may_write, crate::support::read(file) != "real", "{path}");
    }
    let connect =
        |host| fx.ari(&["profile", "explain", "connect", host, "--allow-host", "*.a.example"]);
    assert!(connect("x.a.example").ok().stdout.contains("*.a.example"));
    assert_eq!(connect("x.a.example:22").code, 1);
}

#[test]
fn render_prints_the_plan_and_no_secret() {
    let fx = Fixture::new();
    let secret = write(fx.workspace.join(".env"), "A=walrus");
    let done =
        fx.ari(&["profile", "render", "--target", "linux", "--env", "B=walrus", "--json"]).ok();
    assert!(done.json()["landlock"].as_array().unwrap().contains(&json!(["Change", fx.workspace])));
    assert_eq!(done.json()["masks"], json!([secret]));
    assert!(!done.stdout.contains("walrus"));
}
