//! What the user and the agent are told, and what the commands that explain take as input.

use serde_json::json;

use crate::support::{Fixture, finish, write};

#[test]
fn search_paths_pass_as_far_as_they_are_granted_and_why_names_the_rest() {
    let fx = Fixture::new();
    write(fx.workspace.join("src/helper.py"), "");
    let path = format!("src:{}:/usr/lib", fx.outside.display());
    let mut run = fx.confined_command(&[], "python3 -c 'import helper'; echo $PYTHONPATH; exit 1");
    assert_eq!(
        finish(run.env("PYTHONPATH", path).env("APP_MODE", "walrus")).stdout,
        "src:/usr/lib\n"
    );
    let why = fx.ari(&["why"]).ok().stdout;
    assert!(why.contains("APP_MODE, PYTHONPATH.") && !why.contains("walrus"), "{why}");
}

#[test]
fn why_explains_programs_that_cannot_work_and_a_linked_git_folder() {
    let fx = Fixture::new();
    fx.plain("git init -q; mv .git ../repo.git; ln -s ../repo.git .git; git status").ok();
    crate::support::write(fx.workspace.join("build"), "unshare --user true || git status");
    assert_ne!(fx.confined("echo docker; sh build").code, 0);
    let why = fx.ari(&["why"]).ok().stdout;
    let flag = format!("--write {}/repo.git", fx.home.display());
    assert!(why.contains("unshare needs new namespaces") && why.contains(&flag), "{why}");
    assert!(!why.contains("needs a daemon"), "{why}");
    fx.confined_with(&["--write", &flag["--write ".len()..]], "git status").ok();
}

#[test]
fn no_advice_is_one_that_check_would_report() {
    let fx = Fixture::new();
    let socket = fx.outside.join("docker.sock");
    let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let script = format!(
        "! touch /_tmp_1 /usr/bin/x; ! touch {}/x; ! curl -s --unix-socket {} http://d/",
        fx.outside.display(),
        socket.display()
    );
    fx.confined(&script).ok();
    let denials = fx.ari(&["why", "--json"]).json()["denials"].take();
    let flags = Vec::from_iter(denials.as_array().unwrap().iter().map(|it| it["flag"].clone()));
    assert_eq!(
        flags,
        [json!([]), json!([]), json!(["--write", fx.outside]), json!([])],
        "{denials:#}"
    );
}

#[test]
fn a_name_in_the_users_own_profile_lifts_its_rule_as_the_flag_does() {
    let fx = Fixture::new();
    fx.plain("echo K=one > .env; echo K=two > .env.local").ok();
    write(fx.home.join("p.toml"), "files = { read = ['.env', '.'], write = ['.envrc'] }");
    let done =
        fx.confined_with(&["--profile", "../p.toml"], "cat .env .env.local; echo > .envrc").ok();
    assert!(done.stdout.contains("one") && !done.stdout.contains("two"), "{done:#?}");
    assert_eq!(fx.ari(&["profile", "check", "--profile", "../p.toml"]).stdout.lines().count(), 2);
}

#[test]
fn explain_takes_what_people_paste_and_says_what_it_judged() {
    let fx = Fixture::new();
    let key = write(fx.home.join(".ssh/id_rsa"), "key");
    let explain = |access, target| fx.ari(&["profile", "explain", access, target, "--json"]).json();
    for spelled in
        ["$HOME/.ssh/id_rsa", "${HOME}/.ssh/id_rsa", " \"~/.ssh/id_rsa\" ", "'../.ssh/id_rsa'"]
    {
        let answer = explain("read", spelled);
        assert_eq!(
            (&answer["allowed"], &answer["target"]),
            (&json!(false), &json!(key)),
            "{spelled}"
        );
    }
    assert!(explain("read", "$UNSET/x")["error"].is_string());
    assert_eq!(explain("write", "/dev/null")["allowed"], true);
    assert_eq!(explain("connect", "https://a.example/path")["target"], "a.example:443");
}

#[test]
fn render_is_in_words_and_check_knows_more_leaks() {
    let fx = Fixture::new();
    let plan = fx.ari(&["profile", "render", "read-only"]).ok().stdout;
    assert!(plan.contains("the host's, read-only") && !plan.contains(['{', '[']), "{plan}");
    let token = format!("env.set.X = 'ghp_{}'", "a1B2c3D4e5F6".repeat(3));
    for (rule, code) in [
        ("env.pass = ['DATABASE_URL']", 1),
        ("env.pass = ['GH_PAT']", 1),
        ("network.hosts = ['pastebin.com']", 1),
        (&token, 1),
        ("env = { pass = ['BASE_URL', 'PATTERN'], set.MODE = 'test' }", 0),
    ] {
        write(fx.home.join("p.toml"), rule);
        let done = fx.ari(&["profile", "check", "../p.toml"]);
        assert!(done.code == code && !done.stdout.contains("a1B2c3D4e5F6"), "{rule}: {done:#?}");
    }
}

#[test]
fn one_trial_teaches_the_reads_too() {
    let fx = Fixture::new();
    fx.plain("cd; mkdir data .ssh; echo a > data/a; echo b > .toolrc; touch .ssh/id_rsa").ok();
    let script = "cat ../data/a ../.toolrc ../.ssh/id_rsa ../missing; true";
    let learned = fx.ari(&["profile", "learn", "--", "sh", "-c", script]).ok().stdout;
    write(fx.home.join("learned.toml"), &learned);
    let done = fx.confined_with(
        &["--profile", "../learned.toml"],
        "cat ../data/a ../.toolrc; ! cat ../.ssh/id_rsa",
    );
    assert_eq!(done.ok().stdout, "a\nb\n", "{learned}");
    fx.ari(&["profile", "check", "../learned.toml"]).ok();
}

#[test]
fn quantities_are_read_as_meant_and_doctor_reads_the_config() {
    let fx = Fixture::new();
    fx.confined_with(&["--memory", "2Gi"], "true").ok();
    let bare = fx.confined_with(&["--memory", "2048"], "true");
    assert!(bare.code == 125 && bare.stderr.contains("2048M"), "{bare:#?}");
    write(fx.state().join("config.toml"), "[tools.read_file]\nmin_trust = 'Standard'");
    fx.ari(&["doctor"]).ok();
    write(fx.state().join("config.toml"), "[undo");
    let done = fx.ari(&["doctor"]);
    assert!(done.code == 1 && done.stdout.contains("config.toml"), "{done:#?}");
}

#[test]
fn commands_share_their_conventions() {
    let fx = Fixture::new();
    fx.confined("touch made").ok();
    for command in ["why", "diff", "undo"] {
        let arguments = [command, "--json", "--workspace", fx.workspace.to_str().unwrap()];
        assert!(finish(fx.ari_command(&arguments).current_dir("/")).ok().json()["run"].is_string());
        let lost = finish(fx.ari_command(&[command, "--json"]).current_dir("/"));
        assert!(lost.code == 2 && lost.json()["error"].is_string(), "{lost:#?}");
    }
    assert!(!fx.workspace.join("made").exists());
    let help = fx.ari(&["run", "--help"]).ok().stdout;
    assert!(
        help.starts_with("Run a command in the sandbox") && help.contains("Examples:"),
        "{help}"
    );
}
