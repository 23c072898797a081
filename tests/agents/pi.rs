//! The real pi.

use serde_json::json;

use crate::mock_model::{MockModel, REPLY};
use crate::support::{finish, read, wait_until, write};
use crate::tmux::Tmux;
use crate::{ERRAND, KEY, offline, tells_only_the_cost};

#[test]
#[ignore = "slow"]
fn finishes_a_turn_with_each_stored_key_outside_and_continues_it() {
    offline(|desk| {
        let (mock, entry) = (MockModel::running(ERRAND), json!({"type": "api_key", "key": *KEY}));
        let keys = json!({"anthropic": entry, "google": entry});
        write(desk.fx.home.join(".pi/agent/auth.json"), keys.to_string());
        let server = json!({"providers": {"anthropic": {"baseUrl": mock.url()}}});
        write(desk.fx.home.join(".pi/agent/models.json"), server.to_string());
        let done = finish(&mut desk.run(&[], "pi --provider anthropic -p remember-the-walrus"));
        let done = desk.assert_answered(&mock, done);
        assert!(tells_only_the_cost(&done.stderr) && done.stderr.lines().count() == 1, "{done:#?}");
        desk.assert_errand_was_confined();

        let (mock, line) =
            (MockModel::start(), "pi --model google/gemini-2.5-pro --continue -p go");
        desk.assert_answered(&mock, desk.stored_turn(&mock, "gemini", line));
        assert!(mock.requests().pop().unwrap().json().to_string().contains("remember-the-walrus"));
        assert!(finish(&mut desk.run(&[], "pi list")).ok().stdout.contains("No packages"));
    });
}

#[test]
#[ignore = "slow"]
fn reaches_a_server_that_its_settings_add() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let server = json!({
            "baseUrl": mock.url() + "/v1", "api": "openai-completions", "apiKey": *KEY,
            "models": [{"id": "mock"}],
        });
        let models = json!({"providers": {"company": server}});
        write(desk.fx.home.join(".pi/agent/models.json"), models.to_string());
        desk.assert_answered(&mock, finish(&mut desk.run(&[], "pi --model company/mock -p go")));
        let shown = desk.fx.confined_with(&["--profile", "pi"], "cat ~/.pi/agent/models.json; env");
        assert!(shown.stdout.contains("\"mock\"") && !shown.stdout.contains(&*KEY), "{shown:#?}");
    });
}

#[test]
#[ignore = "slow"]
fn its_interface_works_in_an_empty_home_and_saves_a_model() {
    offline(|desk| {
        let mock = MockModel::running(ERRAND);
        let variables = [("PATH", &*desk.path), ("OPENAI_API_KEY", &*KEY)];
        let Some(tmux) = Tmux::start(&desk.fx, &variables) else { return };
        tmux.enter(&format!("$ari run --upstream {} -- pi go", mock.upstream("openai")));
        tmux.wait_for(REPLY);
        desk.assert_errand_was_confined();
        tmux.press("C-p");
        let settings = desk.fx.home.join(".pi/agent/settings.json");
        wait_until("the model is saved", || {
            settings.exists() && read(&settings).contains("defaultModel")
        });
        tmux.press("C-d");
        tmux.wait_for_prompt();
        assert!(tells_only_the_cost(&tmux.screen()), "{}", tmux.screen());
    });
}
