use serde_json::json;

use crate::client::{NO_RATE_LIMITS, Server};
use crate::support::{Fixture, finish, installed};

/// Takes a URL in place of `fetch_url`, and does nothing with it.
const LINK: &str = "[tools.fetch_url]\nenabled = false\n[tools.link]\ncommand = ['true']\n\
    tier = 'READ'\nschema.properties.url = { type = 'string', format = 'uri' }";

#[test]
#[ignore = "slow"]
fn schemathesis_finds_nothing() {
    let Some(python) = installed("python") else { return };
    let fx = Fixture::new();
    let config =
        format!("{NO_RATE_LIMITS}ui = true\napproval_timeout = '10ms'\nagent_refill = 1e6\n{LINK}");
    // No agent step may reach a real model.
    let decision = r#"{"actionType": "complete_run", "confidence": 1}"#;
    let variables = [("LLM_PROVIDER", "mock"), ("MOCK_LLM_RESPONSE", decision)];
    let server = Server::with_variables(&fx, &config, &variables);
    // With the kill switch on, no tool would be reached, so that route goes last. The page's stream
    // of events never ends.
    for (selection, examples) in [
        (["--exclude-path-regex", "^/ui|kill-switch"], "25"),
        (["--include-path-regex", "^/ui(?!/events)"], "5"),
        (["--include-path", "/api/kill-switch"], "25"),
    ] {
        let mut command = fx.command(&python);
        // The order of Python's sets steers the inputs too.
        command.env("PYTHONHASHSEED", "0");
        command.args(["-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]);
        command.arg(format!("http://127.0.0.1:{}/openapi.json", server.operator.port));
        command.args(["-H", &format!("Authorization: Bearer {}", server.operator.token)]);
        command.args(["--checks", "all", "--seed", "1", "--max-examples", examples]);
        command.args(["--suppress-health-check", "too_slow", "--request-timeout", "120"]);
        let done = finish(command.args(selection).current_dir(&fx.outside));
        assert!(done.code == 0 && done.stdout.contains("passed"), "{}{}", done.stdout, done.stderr);
    }
    assert_eq!(server.operator.get("/api/audit/verify").ok()["valid"], true);
}

#[test]
fn each_operation_has_a_name_and_each_callable_tool_its_schema() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "[gateway]\nui = true");
    let reader = server.client(&["--scope", "tools:read_file"]);
    let paths = reader.get("/openapi.json").ok()["paths"].take();
    let operations = paths.as_object().unwrap().values().flat_map(|it| it.as_object().unwrap());
    let names: Vec<_> = operations.map(|(_, it)| it["operationId"].as_str().unwrap()).collect();
    assert_eq!(names.len(), std::collections::BTreeSet::from_iter(&names).len());
    assert!(names.contains(&"call_read_file") && !names.contains(&"call_write_file"));
    let body = &paths["/api/tools/read_file"]["post"]["requestBody"]["content"]["application/json"];
    assert_eq!(body["schema"]["properties"]["arguments"]["required"], json!(["path"]));
}

#[test]
#[ignore = "slow"]
fn a_generated_client_has_named_methods_that_work() {
    let Some(generator) = installed("openapi-python-client") else { return };
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    crate::support::write(fx.outside.join("api.json"), server.operator.get("/openapi.json").text);
    crate::support::write(fx.outside.join("config.yml"), "post_hooks: []");
    let mut generate = fx.command(&generator);
    generate.args(["generate", "--path", "api.json", "--config", "config.yml", "--meta", "none"]);
    generate.args(["--output-path", "gateway", "--fail-on-warning"]);
    finish(generate.current_dir(&fx.outside)).ok();

    let mut client = fx.command(generator.canonicalize().unwrap().with_file_name("python"));
    client.args(["-c", include_str!("generated_client.py"), &server.operator.port.to_string()]);
    finish(client.arg(&server.operator.token).current_dir(&fx.outside)).ok();
    assert_eq!(crate::support::read(fx.workspace.join("note")), "hello");
}
