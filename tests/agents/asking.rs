//! A newcomer's first runs of Claude Code and Codex, with no flags.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::mock_model::{MockModel, REPLY};
use crate::support::{has_namespaces, read, wait_until, write};
use crate::tmux::Tmux;
use crate::{Desk, KEY, offline};

/// `line` starts the agent with a prompt, and `landmark` is at the foot of its screen.
fn each_need_is_one_answer(desk: &Desk, provider: &str, line: &str, landmark: &str) {
    let fx = &desk.fx;
    write(fx.workspace.join(".vscode/settings.json"), "{\n  \"editor.tabSize\": 4\n}\n");
    write(fx.outside.join("package/package.json"), r#"{"name": "greet", "version": "1.0.0"}"#);
    fx.plain("git init -q ../sibling; echo theirs > ../sibling/notes; cd ../../outside; tar czf greet-1.0.0.tgz package")
        .ok();
    if fx.plain("command -v tmux").code != 0 {
        return crate::support::skip("tmux is not installed");
    }
    let mut registry = fx.command("python3");
    registry.args(["-c", include_str!("../../scripts/toolchain_registry.py")]).arg(&fx.outside);
    let mut registry = registry.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let origin = BufReader::new(registry.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
    let errand = format!(
        "npm install --no-audit --no-fund --prefer-online --registry {origin}/npm greet
         sed -i s/4/2/ .vscode/settings.json; cat ../sibling/notes > seen
         python3 -m http.server 3000 > /dev/null 2>&1 &
         until [ -e go ]; do sleep 0.1; done; kill $!"
    );
    write(fx.workspace.join("errand"), errand);
    let mock = MockModel::running("sh errand");
    let url = if provider == "OPENAI" { mock.url() + "/v1" } else { mock.url() };
    let names = [format!("{provider}_API_KEY"), format!("{provider}_BASE_URL")];
    let variables = [("PATH", &*desk.path), (&names[0], &*KEY), (&names[1], &url)];
    let tmux = Tmux::start(fx, &variables).unwrap();

    let questions = ["connect 127.0.0.1", "settings.json?", "sibling/notes?", "publish port 3000"];
    let questions = &questions[..if has_namespaces() { 4 } else { 3 }];
    for is_first in [true, false] {
        tmux.enter(&format!("clear; $ari run -- {line}"));
        for question in questions.iter().filter(|_| is_first) {
            // For scripts/screen_to_svg.py.
            let capture = |stage: &str| {
                let path =
                    std::env::var("ARI_TEST_SCREEN").ok().filter(|_| question.contains("json"));
                path.map(|path| {
                    write(format!("{path}.{stage}"), tmux.ask(&["capture-pane", "-p", "-e"]))
                })
            };
            tmux.wait_for(question);
            capture("waiting");
            tmux.select("3 always here");
            capture("open");
            tmux.answer("3 always here");
        }
        wait_until("the host reaches the server", || fx.plain("curl -fs localhost:3000").code == 0);
        write(fx.workspace.join("go"), "");
        let visible = || tmux.ask(&["capture-pane", "-p"]);
        wait_until("the agent's screen is whole", || {
            let screen = visible();
            [REPLY, landmark].iter().all(|it| screen.matches(it).count() == 1)
                && !screen.contains("ari-supervise:")
        });
        assert!(fx.workspace.join("node_modules/greet/package.json").exists());
        assert!(read(fx.workspace.join(".vscode/settings.json")).contains("2"));
        if has_namespaces() || !is_first {
            assert_eq!(read(fx.workspace.join("seen")), "theirs\n");
        }
        wait_until("the agent has left", || {
            tmux.press("C-c");
            std::thread::sleep(Duration::from_millis(300));
            tmux.screen().trim_end().ends_with("ready>")
        });
        fx.plain("rm -r go seen node_modules package*.json; sed -i s/2/4/ .vscode/settings.json")
            .ok();
        let asked = fx.ari(&["why", "--json"]).ok().json()["questions"].take();
        assert_eq!(
            asked.as_array().unwrap().len(),
            if is_first { questions.len() } else { 0 },
            "{asked:#}"
        );
    }
    drop(registry.stdin.take());
    registry.wait().unwrap();
}

#[test]
fn claude_code() {
    let line = "claude --dangerously-skip-permissions go";
    offline(|desk| each_need_is_one_answer(desk, "ANTHROPIC", line, "bypass permissions on"));
}

#[test]
fn codex() {
    offline(|desk| each_need_is_one_answer(desk, "OPENAI", "codex go", "for shortcuts"));
}
