//! What the chain and `show` say that a run did.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::{finish, read, wait_until, write};
use crate::*;

fn details(fx: &Fixture, action: &str) -> Value {
    listed(fx, &["--action", action]).pop().unwrap()["details"].take()
}

fn names(list: &Value, field: &str) -> Vec<String> {
    let name = |item: &Value| item[field].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    list.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn an_export_and_a_key_tell_another_account_who_ran_changed_and_reached_what() {
    let fx = Fixture::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        assert!(client.read(&mut [0; 4096]).unwrap() > 0);
        client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi").unwrap();
    });
    fx.plain("echo 0 | tee edited gone").ok();
    let script = format!(
        "python3 -c 'open(\"edited\", \"w\").write(\"1\")'; rm gone; curl -so made 127.0.0.1:{port}; :"
    );
    fx.confined_with(&["--allow-port", &port], &script).ok();
    let (export, key) = (fx.outside.join("export"), fx.ari(&["audit", "key"]).ok().stdout);
    write(&export, fx.ari(&["audit", "export", "--sign"]).ok().stdout);
    let record = fx
        .state()
        .join(format!("runs/{}.jsonl", details(&fx, "run_ended")["run"].as_str().unwrap()));
    let copy = write(fx.outside.join("record"), read(&record));

    // Root can be somebody else. Any other account can only do without its state folder.
    std::fs::set_permissions(
        fx.outside.parent().unwrap(),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let auditor = |flags: &[&str]| {
        let mut command = fx.command("setpriv");
        command.args(
            ["--reuid=65534", "--regid=65534", "--clear-groups"]
                .iter()
                .filter(|_| support::is_root()),
        );
        command.arg(support::binary()).arg("audit").args(flags).arg(&export).arg("--json");
        finish(command.env("HOME", "/nonexistent").current_dir("/"))
    };
    let verify = ["verify", "--key", key.trim(), "--record", copy.to_str().unwrap()];
    auditor(&verify).ok();
    let of = |action| auditor(&["list", "--action", action]).ok().json()[0]["details"].take();
    let (start, end) = (of("run_started"), of("run_ended"));
    assert_eq!(start["user"]["name"], fx.plain("id -un").ok().stdout.trim());
    assert_eq!(start["hostname"], fx.plain("uname -n").ok().stdout.trim());
    assert_eq!(names(&end["programs"]["listed"], "program"), ["python3", "rm", "curl"]);
    assert_eq!(names(&end["paths"]["listed"], "path"), ["edited", "gone", "made"]);
    assert_eq!(names(&end["paths"]["listed"], "change"), ["changed", "removed", "created"]);
    assert!(of("network_connect")["target"].as_str().unwrap().ends_with(&port));

    let shown = fx.ari(&["show"]).ok().stdout;
    for text in
        ["Turn 1", "$ rm gone", "created  made", "reached", "exited with 0", "matches the digest"]
    {
        assert!(shown.contains(text), "{text}: {shown}");
    }
    for file in [&record, &copy] {
        write(file, read(file).replace("curl", "true"));
    }
    for caught in [auditor(&verify), fx.ari(&["audit", "verify"]), fx.ari(&["show"])] {
        assert!(
            caught.code == 1 && caught.stdout.to_lowercase().contains(" changed after"),
            "{caught:#?}"
        );
    }
}

#[test]
fn the_start_event_has_the_policy_and_no_value_of_a_variable() {
    let fx = Fixture::new();
    let start = |timeout, script| {
        let flags = ["--env", "AWS_SECRET_ACCESS_KEY", "--timeout", timeout, "--max-tokens", "900"];
        let flags = [&flags[..], &["--upstream", "openai=http://127.0.0.1:1"]].concat();
        finish(fx.confined_command(&flags, script).env("AWS_SECRET_ACCESS_KEY", "walrus")).ok();
        details(&fx, "run_started")
    };
    let first = start("5m", "true");
    assert!(
        first["environment"].as_array().unwrap().contains(&json!("AWS_SECRET_ACCESS_KEY")),
        "{first}"
    );
    assert_eq!(
        (&first["limits"]["timeoutMs"], &first["limits"]["maxTokens"]),
        (&json!(300_000), &json!(900))
    );
    assert_eq!(first["models"]["upstreams"]["openai"], "http://127.0.0.1:1");
    assert_eq!(first["policy"], start("5m", ":")["policy"]);
    assert_ne!(first["policy"], start("6m", "true")["policy"]);
    assert!(!read(segment(&fx)).contains("walrus"));
}

#[test]
fn a_builds_commands_are_folded_under_the_one_that_started_them() {
    let fx = Fixture::new();
    write(fx.workspace.join("build"), "for n in $(seq 40); do (env true $n); done; :");
    fx.confined("sh build; ./missing || :; for n in $(seq 30); do /bin/echo $n; done; :").ok();
    let entries = fx.ari(&["show", "--json"]).ok().json()["turns"][0]["entries"].take();
    assert_eq!((&entries[0]["line"], entries.as_array().unwrap().len()), (&json!("sh build"), 32));
    assert_eq!(entries[0]["started"][80]["arguments"], json!(["true", "40"]));
    let shown = fx.ari(&["show"]).ok().stdout;
    assert!(shown.contains("$ sh build  (started env ×40, true ×40, seq)"), "{shown}");
    assert!(
        shown.contains("$ echo 1  (and 29 more like it)") && !shown.contains("missing"),
        "{shown}"
    );
    assert!(fx.ari(&["show", "--all"]).ok().stdout.contains("$ true 17\n"));
}

#[test]
fn each_way_to_execute_is_recorded_and_a_script_with_no_first_line_still_starts() {
    let fx = Fixture::new();
    let by_descriptor =
        "import os; os.execve(os.open('/bin/echo', os.O_RDONLY), ['x', 'by-descriptor'], {})";
    let script =
        format!("cd sub; ./tool relative; python3 -c \"{by_descriptor}\"; /proc/self/exe -c :; :");
    write(fx.workspace.join("plain"), script);
    fx.plain("mkdir sub; cp /bin/true sub/tool; chmod +x plain").ok();
    assert_eq!(fx.ari(&["run", "--", "./plain"]).ok().stdout, "by-descriptor\n");
    let programs = details(&fx, "run_ended")["programs"]["listed"].take();
    assert_eq!(programs[0]["program"], fx.workspace.join("sub/tool").to_str().unwrap());
    assert_eq!(names(&programs, "program"), ["tool", "python3", "echo", "dash"]);
}

#[test]
fn command_lines_hold_no_secret_no_prompt_and_nothing_that_steers_a_terminal() {
    let fx = Fixture::new();
    let key = format!("sk-proj-{}", "Ab3x".repeat(12));
    let script = format!(
        "env true \"$1\" \"--ask=$1 now\" x$DB_PASSWORD; env true mysql -pHunter2x {key}; env true \"$(printf '\\033[2J')\"
        env true \"$(seq -s ' ' 3480) $(printf {key}%.0s $(seq 99))\"; :"
    );
    let line =
        ["run", "--env", "DB_PASSWORD", "--", "sh", "-c", &script, "sh", "rename the walrus"];
    finish(fx.ari_command(&line).env("DB_PASSWORD", "walrus-tusk-7")).ok();
    assert_eq!(fx.plain("grep -rl mysql ~/.ari/runs | wc -l").ok().stdout, "1\n");
    assert_eq!(fx.plain("grep -rl -e Hunter2x -e walrus -e Ab3x ~/.ari || true").ok().stdout, "");
    let shown = fx.ari(&["show", "--all"]).ok().stdout;
    assert!(
        shown.contains("[2J") && !shown.contains('\x1b') && shown.contains("3480' …"),
        "{shown}"
    );
}

#[test]
fn a_flood_of_commands_leaves_a_bounded_record_that_says_what_it_left_out() {
    let fx = Fixture::new();
    write(
        fx.workspace.join("flood"),
        "w=$(printf %015000d 0); for n in $(seq 400); do /bin/true $w; done; :",
    );
    fx.confined("sh flood; /bin/echo last; :").ok();
    let end = details(&fx, "run_ended");
    assert_eq!(end["programs"]["total"], 403);
    assert!(end["record"]["bytes"].as_u64().unwrap() < 5 << 20);
    let shown = fx.ari(&["show"]).ok().stdout;
    let told =
        format!("started true ×400, seq; {} of them only counted", end["programs"]["leftOut"]);
    assert!(shown.contains(&told) && shown.contains("$ echo last"), "{shown}");
}

#[test]
fn follow_prints_as_the_run_goes_and_a_killed_run_gets_into_the_chain() {
    let fx = Fixture::new();
    let mut run = fx.ari_command(&["run", "--", "sh"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = run.stdin.take().unwrap();
    writeln!(stdin, "touch one").unwrap();
    wait_until("it has run", || fx.workspace.join("one").exists());
    let mut follower =
        fx.ari_command(&["show", "-f", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut lines = lines.map(|line| line.unwrap().parse::<Value>().unwrap());
    assert_eq!(lines.next().unwrap()["kind"], "start");
    assert_eq!(lines.next().unwrap()["line"], "touch one");
    fx.ari(&["mark", "second try"]).ok();
    writeln!(stdin, "mkdir two").unwrap();
    assert_eq!(lines.next().unwrap()["changes"]["listed"][0]["path"], "one");
    assert_eq!(lines.next().unwrap()["label"], "second try");
    assert_eq!(lines.next().unwrap()["line"], "mkdir two");
    wait_until("it has run", || fx.workspace.join("two").exists());
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(lines.last().unwrap()["kind"], "end");
    assert!(follower.wait().unwrap().success());

    wait_until("the run is closed", || !listed(&fx, &["--action", "run_lost"]).is_empty());
    let lost = details(&fx, "run_lost");
    assert_eq!(names(&lost["programs"]["listed"], "program"), ["touch", "mkdir"]);
    assert_eq!(names(&lost["paths"]["listed"], "path"), ["one", "two"]);
    let shown = fx.ari(&["show"]).ok().stdout;
    assert!(
        shown.contains("Turn 2: second try") && shown.contains("matches the digest"),
        "{shown}"
    );
    assert_eq!(fx.ari(&["mark"]).code, 2);
}
