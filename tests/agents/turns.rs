//! Turns of real agents in a terminal, each with an edit and a shell command.

use serde_json::{Value, json};

use crate::mock_model::server::Server;
use crate::mock_model::{Script, dialects::Say};
use crate::support::{read, wait_until};
use crate::tmux::Tmux;
use crate::{Desk, KEY, offline};

/// The prompt `errand#N` gets an edit, then a command, then `finished-N`.
fn model(edit: impl Fn(char) -> Say + Send + Sync + 'static) -> Server {
    Server::start(move |seen, stream| {
        let request = seen.json();
        let text = [&request["messages"], &request["input"]].map(Value::to_string).concat();
        let offers_tools =
            request["tools"].to_string().len() > 4 || text.contains("additional_tools");
        let mut script = Script { forever: true, ..Script::default() };
        if let Some((_, rest)) = text.rsplit_once("errand#").filter(|_| offers_tools) {
            let turn = rest.chars().next().unwrap();
            match rest.matches("\"tool_result\"").count() + rest.matches("_call_output\"").count() {
                0 => return script.answer_with(seen, stream, Some(edit(turn))),
                1 => script.command = Some(format!("echo {turn} | tee -a README > shell-{turn}")),
                _ => script.text = Some(format!("finished-{turn}")),
            }
        }
        script.answer(seen, stream)
    })
}

fn take_back_the_third(desk: &Desk, tmux: &Tmux) {
    let fx = &desk.fx;
    let turn = |number: u32| {
        tmux.write(&format!("errand#{number}"));
        tmux.wait_for(&format!("errand#{number}"));
        // Codex takes an Enter that follows other keys at once for part of a paste.
        wait_until("the turn has begun", || {
            tmux.press("Enter");
            std::thread::sleep(std::time::Duration::from_millis(500));
            fx.workspace.join(format!("edit-{number}")).exists()
                || tmux.screen().contains("interrupt")
        });
        tmux.wait_for(&format!("finished-{number}"));
    };
    let tree = || fx.plain("grep '' README edit-* shell-*").ok().stdout;
    (1..=2).for_each(turn);
    let after_the_second = tree();
    turn(3);
    assert_eq!(read(fx.workspace.join("README")), "hello\n1\n2\n3\n");
    let shown = fx.ari(&["show"]).ok().stdout;
    let turns = fx.ari(&["show", "--json"]).ok().json()["turns"].take();
    for number in 1..=3 {
        let turn = &turns[number - 1];
        let paths: Value = turn["changes"]["listed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["path"].clone())
            .collect();
        assert_eq!(
            paths,
            json!(["README", format!("edit-{number}"), format!("shell-{number}")]),
            "{shown}"
        );
        assert!(turn["modelCalls"].as_u64() > Some(0), "{shown}");
        assert!(
            shown.contains(&format!("$ echo {number} | tee -a README > shell-{number}  (")),
            "{shown}"
        );
    }
    fx.ari(&["undo", "--turn", "last"]).ok();
    assert_eq!(tree(), after_the_second);
    turn(4);
    assert_eq!(read(fx.workspace.join("README")), "hello\n1\n2\n4\n");
    assert!(fx.workspace.join("edit-4").exists() && !fx.workspace.join("edit-3").exists());
    assert!(fx.ari(&["show"]).ok().stdout.contains("Turn 3  (undone)"));
    fx.ari(&["kill"]).ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain("git status --porcelain").ok().stdout, "");
}

#[test]
fn claude_codes_third_turn_goes_back_and_its_fourth_works() {
    offline(|desk| {
        let workspace = desk.fx.workspace.clone();
        let model = model(move |turn| {
            let arguments =
                json!({"file_path": workspace.join(format!("edit-{turn}")), "content": "x\n"});
            Say::Call { name: "Write".into(), arguments }
        });
        let variables = [("PATH", &*desk.path), ("ANTHROPIC_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        let url = model.url();
        tmux.enter(&format!(
            "$ari run --no-ask --upstream anthropic={url} -- claude --dangerously-skip-permissions"
        ));
        tmux.wait_for("bypass permissions on");
        take_back_the_third(desk, &tmux);
    });
}

#[test]
fn codexs_third_turn_goes_back_and_its_fourth_works() {
    offline(|desk| {
        let model = model(|turn| {
            let patch = format!("*** Begin Patch\n*** Add File: edit-{turn}\n+x\n*** End Patch");
            Say::Code(format!("text(await tools.apply_patch({}))", json!(patch)))
        });
        let variables = [("PATH", &*desk.path), ("OPENAI_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        tmux.enter(&format!(
            "$ari run --upstream openai={} -- codex -m gpt-6.2-sol hello",
            model.url()
        ));
        tmux.wait_for(crate::mock_model::REPLY);
        take_back_the_third(desk, &tmux);
    });
}

#[test]
fn with_no_terminal_a_new_message_on_a_route_starts_a_turn() {
    let (fx, mock) = (crate::support::Fixture::new(), crate::mock_model::MockModel::start());
    let script = r#"say() { curl -fs $OPENAI_BASE_URL/chat/completions -d "{\"messages\": [$1]}"; }
        say '{"role": "user", "content": "one"}'; touch a
        say '{"role": "tool", "content": "done"}'; touch b
        say '{"role": "user", "content": "two"}'; touch c"#;
    fx.confined_with(&["--upstream", &mock.upstream("openai")], script).ok();
    let restored = || fx.ari(&["undo", "--turn", "last", "--json"]).ok().json()["restored"].take();
    assert_eq!([restored(), restored()], [json!(["c"]), json!(["a", "b"])]);
}

#[test]
fn an_answer_to_claude_codes_own_question_starts_no_turn_and_a_message_after_a_no_does() {
    offline(|desk| {
        let (fx, workspace) = (&desk.fx, desk.fx.workspace.clone());
        let model = model(move |turn| {
            let arguments =
                json!({"file_path": workspace.join(format!("edit-{turn}")), "content": "x\n"});
            Say::Call { name: "Write".into(), arguments }
        });
        let variables = [("PATH", &*desk.path), ("ANTHROPIC_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(fx, &variables) else { return };
        let url = model.url();
        tmux.enter(&format!(
            "$ari run --no-ask --upstream anthropic={url} -- claude --permission-mode default errand#1"
        ));
        let answer = |question: &str, key| {
            tmux.wait_for(question);
            wait_until("it is answered", || {
                tmux.press(key);
                std::thread::sleep(std::time::Duration::from_millis(300));
                !tmux.ask(&["capture-pane", "-p"]).contains(question)
            });
        };
        answer("want to create edit-1", "Enter");
        answer("want to proceed", "Escape");
        tmux.write("errand#2");
        tmux.wait_for("errand#2");
        wait_until("it is sent", || {
            tmux.press("Enter");
            std::thread::sleep(std::time::Duration::from_millis(300));
            fx.workspace.join("shell-2").exists()
        });
        tmux.wait_for("finished-2");
        let undone = fx.ari(&["undo", "--turn", "last", "--json"]).ok().json();
        assert_eq!(undone["restored"], json!(["README", "edit-2", "shell-2"]));
        fx.ari(&["kill"]).ok();
    });
}

#[test]
fn enter_starts_a_turn_except_in_the_job_whose_messages_a_route_sees() {
    let (fx, mock) = (crate::support::Fixture::new(), crate::mock_model::MockModel::start());
    let Some(tmux) = Tmux::start(&fx, &[]) else { return };
    let agent = r#"curl -fso /dev/null $OPENAI_BASE_URL/chat/completions \
            -d '{"messages": [{"role": "user", "content": "one"}]}'
        touch a; echo may I; read answer; touch b"#;
    crate::support::write(fx.workspace.join("agent"), agent);
    let upstream = mock.upstream("openai");
    tmux.enter(&format!("$ari run --upstream {upstream} -- env 'PS1=in''side>' bash --norc"));
    tmux.wait_for("inside>");
    tmux.enter("sh agent; echo left$?");
    tmux.wait_for("may I");
    tmux.enter("yes");
    tmux.wait_for("left0");
    tmux.enter("touch c; echo made$?");
    tmux.wait_for("made0");
    let restored = || fx.ari(&["undo", "--turn", "last", "--json"]).ok().json()["restored"].take();
    assert_eq!([restored(), restored()], [json!(["c"]), json!(["a", "b"])]);
    fx.ari(&["kill"]).ok();
}

#[test]
fn a_command_that_stops_itself_can_do_so_again_after_an_undo() {
    let fx = crate::support::Fixture::new();
    let Some(tmux) = Tmux::start(&fx, &[]) else { return };
    tmux.enter("$ari run -- sh -c 'touch a; kill -STOP $$; kill -STOP $$'; echo first$?");
    tmux.wait_for("first1");
    fx.ari(&["undo", "--turn", "last"]).ok();
    // The supervisor that served the undo stops again.
    let supervisor = fx.ari(&["ps", "--json"]).ok().json()[0]["supervisor"].take();
    wait_until("it is stopped", || read(format!("/proc/{supervisor}/status")).contains("stopped"));
    tmux.enter("fg; echo second$?");
    tmux.wait_for("second1");
    tmux.enter("fg; echo third$?");
    tmux.wait_for("third0");
}
