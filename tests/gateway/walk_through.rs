use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, killpg};

use crate::client::{Server, chain, events};
use crate::support::{Fixture, binary, finished, read};

/// The fenced blocks in one language.
fn blocks<'a>(page: &'a str, fence: &'a str) -> impl Iterator<Item = &'a str> {
    page.split(fence).skip(1).map(|rest| rest.split("```").next().unwrap())
}

#[test]
fn the_walk_through_runs_as_written() {
    let fx = Fixture::new();
    let home = fx.outside.join("empty");
    std::fs::create_dir(&home).unwrap();
    std::os::unix::fs::symlink(binary(), fx.outside.join("ari-supervise")).unwrap();
    let script: String =
        blocks(include_str!("../../docs/reference/gateway.md"), "```sh\n").collect();
    let mut shell = fx.command("timeout");
    shell.args(["60", "sh", "-ec", &script]).current_dir(&home).env("HOME", &home).env("PORT", "0");
    shell.env("PATH", format!("{}:/usr/bin:/bin", fx.outside.display())).process_group(0);
    let child = shell.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let group = nix::unistd::Pid::from_raw(child.id() as i32);
    let done = finished(child.wait_with_output().unwrap());
    if done.code != 0 {
        let _ = killpg(group, Signal::SIGKILL);
        panic!("{done:#?}\n{}", read(home.join("serve.log")));
    }

    let shown = ["healthy", "\"accepted\":true", "Message rejected", "\"output\":\"out of date\""];
    for text in shown.into_iter().chain(["approved ", "\"valid\":true"]) {
        assert!(done.stdout.contains(text), "{text}: {done:#?}");
    }
    assert_eq!(done.stdout.matches("{\"success\":true").count(), 3, "{done:#?}");
    assert_eq!(std::fs::read_dir(home.join("demo/notes")).unwrap().count(), 0);
}

#[test]
fn the_tools_page_declares_tools_that_work() {
    let fx = Fixture::new();
    fx.plain("echo '-v here' >a.txt; echo other >b.txt");
    let config: String =
        blocks(include_str!("../../docs/reference/tools.md"), "```toml\n").collect();
    let server = Server::start(&fx, &config);
    let agent = server.client(&["--agent", "tidy"]);
    let found = agent.call("search", serde_json::json!({"pattern": "-v"}));
    assert_eq!(found.output(), "./a.txt:1:-v here\n");
    agent.call("delete_file", serde_json::json!({"path": "a.txt"})).refused(404, "unknown_tool");

    let actions: Vec<_> = chain(&fx).iter().map(|event| event["action"].clone()).collect();
    let expected = ["tool_call", "run_started", "run_ended", "tool_result", "tool_refused"];
    assert_eq!(actions[actions.len() - 5..], expected);
    assert_eq!(events(&fx, "tool_call")[0]["actor"], "tidy");
}
