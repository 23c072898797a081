//! The official servers and the official Python client.

use crate::*;

#[test]
fn the_official_server_works_with_the_official_client() {
    let installed = support::installed("python").zip(support::installed("mcp-server-filesystem"));
    let Some((python, server)) = installed.filter(|_| support::in_loopback_only_network()) else {
        return;
    };
    for mode in ["auto", "legacy"] {
        let fx = Fixture::new();
        let mut client = fx.command(&python);
        client.args(["-c", include_str!("official_client.py"), mode]).arg(support::binary());
        client.arg(&server).arg(support::write(fx.outside.join("note"), "canary"));
        let tools: u32 = support::finish(&mut client).ok().stdout.trim().parse().unwrap();
        assert!(tools > 10);
        assert_eq!(events(&fx, "tool_call").len(), 5);
        fx.ari(&["audit", "verify"]).ok();
    }
}

#[test]
#[ignore = "slow"]
fn the_official_client_drives_a_wrapped_list_of_npx_uvx_and_http_servers() {
    let installed = support::installed("python").zip(support::installed("../packages/mcp-home"));
    let Some((python, caches)) = installed.filter(|_| support::in_loopback_only_network()) else {
        return;
    };
    let fx = Fixture::new();
    let memory = fx.home.join("memory/graph.jsonl");
    fx.plain(&format!("cp -R {}/. ~ && mkdir ~/memory && git init -q", caches.display())).ok();
    fx.plain("git commit -q --allow-empty -m first").ok();
    // Any start of uvx on the host leaves this.
    fx.plain("mkdir -p ~/.local/share/uv/tools; touch ~/.local/share/uv/tools/.lock").ok();

    let mut http = fx.command(&python);
    http.args(["-c", include_str!("http_server.py"), "plain7words4here"]);
    let http = Client::of(http);
    let npx = |name| format!("@modelcontextprotocol/server-{name}@2026.8.31");
    let list = json!({"mcpServers": {
        "files": {"command": "npx", "args": ["-y", npx("filesystem"), fx.workspace]},
        "memory": {"command": "npx", "args": ["-y", npx("memory")], "env": {"MEMORY_FILE_PATH": memory}},
        "everything": {"command": "npx", "args": ["-y", npx("everything")]},
        "git": {
            "command": python.with_file_name("uvx"),
            "args": ["mcp-server-git@2026.10.19", "--repository", fx.workspace],
        },
        "weather": {
            "type": "http",
            "url": format!("http://127.0.0.1:{}/mcp", http.line()),
            "headers": {"Authorization": "Bearer plain7words4here"},
        },
    }});
    let list = support::write(fx.home.join("servers.json"), format!("{list:#}"));
    fx.ari(&["mcp", "wrap", list.to_str().unwrap(), "--yes"]).ok();
    // `wrap` names the program that ran, which is not the one that stands in for another host.
    let mut wrapped: Value = serde_json::from_str(&support::read(&list)).unwrap();
    for entry in wrapped["mcpServers"].as_object_mut().unwrap().values_mut() {
        assert!(entry["command"].as_str().unwrap().ends_with("/ari-supervise"));
        entry["command"] = json!(support::binary());
    }
    support::write(&list, wrapped.to_string());

    let mut client = fx.command(&python);
    client.args(["-c", include_str!("wrapped_client.py")]).args([&list, &fx.workspace]);
    let spoken = support::finish(&mut client).ok().stdout;
    assert!(spoken.contains("weather auto 2026-07-28") && spoken.contains("weather legacy 2025"));
    assert!(support::read(memory).contains("legacy"));
    assert_eq!(fx.plain("git log --format=%s").stdout, "Add legacy\nAdd auto\nfirst\n");
    assert_eq!(events(&fx, "tool_call").len(), 18);
}
