//! `mcp wrap` and `mcp unwrap`, on lists as each client writes them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use support::{read, write};

use crate::*;

const CLAUDE: &str = r#"{
  "theme": "dark",
  "mcpServers": {
    "files": {"command": "npx", "args": ["-y", "server-files", "HOME/notes", "HOME/more", "HOME"]},
    "bare": {
      "command": "bare-server",
      "env": {"API_TOKEN": "ghp_a1B2c3a1B2c3a1B2c3a1B2c3", "DB": "HOME/more/a.db", "API": "https://api.example.com/v2"}
    },
    "empty": {"command": "x", "args": []},
    "remote": {
      "type": "http",
      "url": "https://mcp.example.com/mcp",
      "headers": {"Authorization": "Bearer ${TOKEN}"}
    },
    "old": {"type": "sse", "url": "https://mcp.example.com/sse"},
    "boxed": {"command": "docker", "args": ["run", "-i", "image"]}
  },
  "projects": {"/p": {"mcpServers": {"own": {"command": "own", "args": [ "./data", "HOME/notes" ]}}}}
}
"#;

const VS_CODE: &str = r#"// Our servers.
{
	"servers": {
		"git": {
			"type": "stdio",
			"command": "uvx", // from the cache
			"args": [
				// The package.
				"mcp-server-git",
				"--repository", "${workspaceFolder}",
			],
			"envFile": "${workspaceFolder}/variables",
		},
	},
}
"#;

const GEMINI: &str = r#"{"mcpServers":{"r":{"httpUrl":"https://example.com/mcp","headers":{"X-Key":"k"},"timeout":5}}}"#;

const CODEX: &str = r#"model = "m"

[mcp_servers.notes] # mine
command = 'notes-server'
env_vars = ["NOTES_KEY"]

[mcp_servers.notes.env]
NOTES_DIR = "HOME/notes"

[mcp_servers.remote]
url = "https://example.com/mcp" # the team's
bearer_token_env_var = "TOKEN"
http_headers = { X-Team = "a" }

[mcp_servers.keyed]
url = "https://example.com/mcp"
env_http_headers = { X-Key = "KEY" }
"#;

#[test]
fn folders_of_code_are_not_the_workspace_and_libraries_are_only_read() {
    let list = r#"{"mcpServers": {"s": {"command": "uv", "args": ["--directory=HOME/notes", "run", "s"],
        "env": {"LD_LIBRARY_PATH": "HOME/more"}}}}"#;
    let (fx, path, _) = listed("list.json", list);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let wrapped = read(&path).replace(fx.home.to_str().unwrap(), "HOME");
    assert!(wrapped.contains(r#""--read", "HOME/more""#), "{wrapped}");
    assert!(!wrapped.contains("--workspace"), "{wrapped}");
}

fn listed(name: &str, text: &str) -> (Fixture, String, String) {
    let fx = Fixture::new();
    write(fx.home.join("notes/a"), "");
    write(fx.home.join("more/a"), "");
    write(fx.workspace.join("variables"), "# none\r\nexport FIRST=1\r\nSECOND = 2\r\n");
    let text = text.replace("HOME", fx.home.to_str().unwrap());
    let path = write(fx.workspace.join(name), &text);
    (fx, path.to_str().unwrap().into(), text)
}

#[test]
fn each_clients_list_is_wrapped_once_and_comes_back_byte_for_byte() {
    for (name, text, count) in [
        (".claude.json", CLAUDE, 5),
        (".vscode/mcp.json", VS_CODE, 1),
        ("settings.json", GEMINI, 1),
        ("config.toml", CODEX, 3),
    ] {
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let (fx, path, text) = listed(name, &text);
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
            let said = fx.ari(&["mcp", "wrap", &path, "--yes"]).ok().stdout;
            let wrapped = read(&path);
            assert_eq!(wrapped.matches("--wrapped=").count(), count, "{said}");
            assert!(fx.ari(&["mcp", "wrap", &path]).ok().stdout.contains("nothing to change"));
            fx.ari(&["mcp", "unwrap", &path, "--yes"]).ok();
            assert_eq!(read(&path), text, "{wrapped}");
            assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
        }
    }
}

#[test]
fn codexs_headers_from_variables_are_wrapped_in_any_layout() {
    let parsed = |path: &str| read(path).parse::<toml::Table>().unwrap();
    for (rest, variables) in [
        ("\n[mcp_servers.k.env_http_headers]\nX-A = 'A' # mine\nX-B = 'B'\n", "A B"),
        ("bearer_token_env_var = 'T'\n[mcp_servers.k.env_http_headers] # mine\nX-A = 'A'\n", "A T"),
        ("env_http_headers.X-A = 'A' # mine\nenabled = true\nenv_http_headers.X-B = 'B'\n", "A B"),
        ("env_http_headers = {} # mine\nbearer_token_env_var = 'T'\n", "T"),
    ] {
        let text =
            format!("[mcp_servers.k]\nurl = 'http://127.0.0.1:1/mcp'\n{rest}[other]\na = 1\n");
        let (fx, path, _) = listed("config.toml", &text);
        let before = parsed(&path);
        let said = fx.ari(&["mcp", "wrap", &path, "--yes"]).stdout;
        let entry = &parsed(&path)["mcp_servers"]["k"];
        let passed = toml::Value::from(Vec::from_iter(variables.split(' ')));
        assert_eq!(entry.get("env_vars"), Some(&passed), "{said}");
        assert!(entry.get("env_http_headers").is_none() && read(&path).contains("# mine"));
        fx.ari(&["mcp", "unwrap", &path, "--yes"]).ok();
        assert!(parsed(&path) == before || rest.contains("{}"), "{}", read(&path));
    }
}

#[test]
fn a_server_gets_what_its_entry_names() {
    let (fx, path, text) = listed(".claude.json", CLAUDE);
    let shown = fx.ari(&["mcp", "wrap", &path]);
    assert_eq!((shown.code, read(&path)), (1, text));
    for part in ["--name=files", "too wide", "old: left as it is", "boxed: left as it is"] {
        assert!(shown.stdout.contains(part) && !shown.stdout.contains("ghp_"), "{shown:#?}");
    }

    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let list: Value =
        serde_json::from_str(&read(&path).replace(fx.home.to_str().unwrap(), "~")).unwrap();
    let flags = |entry: &Value| {
        let words = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        words.skip(3).take_while(|word| *word != "--").collect::<Vec<_>>().join(" ")
    };
    let servers = &list["mcpServers"];
    assert_eq!(flags(&servers["files"]), "--workspace ~/notes --write ~/more");
    assert_eq!(
        flags(&servers["bare"]),
        "--env API_TOKEN --env DB --write ~/more --env API --allow-host api.example.com:443"
    );
    assert_eq!(flags(&list["projects"]["/p"]["mcpServers"]["own"]), "--write ~/notes");
    assert_eq!(
        flags(&servers["remote"]),
        "--url https://mcp.example.com/mcp --header Authorization"
    );
    assert_eq!(servers["remote"]["env"], json!({"Authorization": "Bearer ${TOKEN}"}));

    let (fx, path, _) = listed(".vscode/mcp.json", VS_CODE);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let flags = r#""--workspace", "${workspaceFolder}", "--env", "FIRST", "--env", "SECOND", "--""#;
    assert!(read(&path).contains(flags), "{}", read(&path));
}

#[test]
fn a_file_that_is_no_list_is_left_alone() {
    for (name, text, cause) in
        [("a.json", "{\n\"a\": [", "line 2"), ("a.toml", "a = 1", "no server")]
    {
        let (fx, path, _) = listed(name, text);
        let refused = fx.ari(&["mcp", "wrap", &path, "--yes"]);
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{refused:#?}");
        assert_eq!(read(&path), text);
    }
}

#[test]
fn codex_reads_its_wrapped_list() {
    let codex = support::installed("codex").filter(|_| support::in_loopback_only_network());
    let Some(codex) = codex else { return };
    let (fx, path, _) = listed("../.codex/config.toml", CODEX);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let servers = support::finish(fx.command(codex).args(["mcp", "list", "--json"])).ok().json();
    let kinds = servers.as_array().unwrap().iter().map(|server| &server["transport"]["type"]);
    assert_eq!(kinds.collect::<Vec<_>>(), ["stdio"; 3]);
}

#[test]
fn no_key_moves_to_a_command_line() {
    // With a header, `wrap` sends nothing to the URL.
    for (url, is_wrapped) in [
        ("https://example.com/mcp?region=eu", true),
        ("${BASE_URL}/mcp", true),
        ("https://example.com/mcp?region=eu&searchApiKey=abc", false),
        ("https://example.com/${env:SEARCH_TOKEN}/mcp", false),
        ("https://me:plain7words@example.com/mcp", false),
        ("https://example.com/sse/?region=eu", false),
        ("example.com/mcp", false),
    ] {
        let list = json!({"servers": {"s": {"url": url, "headers": {"X-Team": "a"}}}});
        let (fx, path, text) = listed("list.json", &list.to_string());
        let said = fx.ari(&["mcp", "wrap", &path, "--yes"]).ok().stdout;
        assert_eq!(read(&path) != text, is_wrapped, "{url}: {said}");
        assert_eq!(said.contains("s: left as it is"), !is_wrapped, "{url}: {said}");
    }

    let (fx, path, _) = listed(".vscode/mcp.json", VS_CODE);
    let variables = "\u{feff}KEY=\"-----\r\nAAAA\r\nBBBB==\r\n-----\"\r\nLAST='a'\r\nEND=1";
    let utf16: Vec<u8> = variables.encode_utf16().flat_map(u16::to_le_bytes).collect();
    write(fx.workspace.join("variables"), utf16);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let flags = r#""--env", "KEY", "--env", "LAST", "--env", "END", "--""#;
    assert!(read(&path).contains(flags), "{}", read(&path));
}

#[test]
fn the_shown_change_holds_no_key() {
    let arguments = ["--api-key", "zq81Lmn0pQr7xx", "--region", "eu-west"];
    let entry = json!({"command": "cat", "args": arguments, "env": {"GH_PAT": "plainvalue123456"}});
    let (fx, path, _) = listed("list.json", &json!({"servers": {"s": entry}}).to_string());
    let said = fx.ari(&["mcp", "wrap", &path, "--yes"]).ok().stdout;
    assert!(
        said.contains("eu-west") && !said.contains("zq81") && !said.contains("plainv"),
        "{said}"
    );
    assert!(read(&path).contains("zq81Lmn0pQr7xx"));
}

#[test]
fn a_variable_that_was_added_later_does_not_become_a_header() {
    let (fx, path, _) = listed("settings.json", GEMINI);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let edited = read(&path).replace(r#""env":{"#, r#""env":{"HTTPS_PROXY":"p","#);
    write(&path, &edited);
    let said = fx.ari(&["mcp", "unwrap", &path, "--yes"]).ok().stdout;
    assert!(said.contains("HTTPS_PROXY in its `env` is not a header"), "{said}");
    assert_eq!(read(&path), edited);
}

#[test]
fn wrapping_again_follows_a_program_that_has_moved() {
    let (fx, path, _) = listed("settings.json", GEMINI);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let wrapped = read(&path);
    write(&path, wrapped.replace(r#""command":"/"#, r#""command":"/gone/"#));
    assert!(fx.ari(&["mcp", "wrap", &path, "--yes"]).ok().stdout.contains("restart the client"));
    assert_eq!(read(&path), wrapped);
}

#[test]
fn another_users_list_stays_theirs() {
    if !support::is_root() || !support::has_namespaces() {
        return support::not_in_this_pass("only root with its capabilities can give a file away");
    }
    let (fx, path, text) = listed("settings.json", GEMINI);
    std::os::unix::fs::chown(&path, Some(4321), Some(4322)).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    let file = std::fs::metadata(&path).unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (4321, 4322, 0o640));
    assert_ne!(read(&path), text);
}

#[test]
fn no_server_gets_to_write_where_keys_or_programs_are() {
    let list = r#"{"mcpServers": {"s": {"command": "s", "args": ["HOME/.ssh", "HOME/notes"],
        "env": {"BIN_DIR": "HOME/.local/bin", "STATE": "HOME/.ssh/a.db"}}}}"#;
    let (fx, path, _) = listed("list.json", list);
    fx.plain("mkdir -p ~/.ssh ~/.local/bin").ok();
    let environment = write(fx.home.join("notes/.venv/pyvenv.cfg"), "").with_file_name("bin");
    std::fs::create_dir(&environment).unwrap();
    let mut wrap = fx.command(support::binary());
    wrap.env("PATH", format!("{}:/usr/bin:/bin", environment.display()));
    let said = support::finish(wrap.args(["mcp", "wrap", &path, "--yes"])).ok().stdout;
    assert!(
        said.contains(".ssh is not granted") && said.contains("bin may only be read"),
        "{said}"
    );
    let wrapped = read(&path).replace(fx.home.to_str().unwrap(), "~");
    let flags = r#""--name=s", "--workspace", "~/notes", "--env", "BIN_DIR", "--read", "~/.local/bin", "--env", "STATE", "--""#;
    assert!(wrapped.contains(flags), "{wrapped}");
}

#[test]
fn a_folder_that_a_variable_names_is_granted_or_told_of() {
    let list = r#"{"settings": {"mcp": {"servers": {"s": {"command": "s",
        "args": ["${UNSET:-HOME/notes}", "${env:DATA}/more", "${input:dir}", "redis://localhost:1"]}}}}}"#;
    let (fx, path, _) = listed("a.code-workspace", list);
    let mut wrap = fx.command(support::binary());
    let said = support::finish(wrap.args(["mcp", "wrap", &path, "--yes"]).env("DATA", &fx.home))
        .ok()
        .stdout;
    assert!(
        said.contains("${input:dir} has no value") && said.contains("its redis server"),
        "{said}"
    );
    let wrapped = read(&path).replace(fx.home.to_str().unwrap(), "~");
    assert!(
        wrapped
            .contains(r#""--workspace", "${UNSET:-~/notes}", "--write", "${env:DATA}/more", "--""#),
        "{wrapped}"
    );
}

#[test]
fn wrapping_again_names_what_an_edited_entry_lacks() {
    let list = r#"{"mcpServers": {"s": {"command": "s", "args": ["HOME/notes"]}}}"#;
    let (fx, path, _) = listed("list.json", list);
    fx.ari(&["mcp", "wrap", &path, "--yes"]).ok();
    assert!(!fx.ari(&["mcp", "wrap", &path]).ok().stdout.contains("lacks"));
    write(&path, read(&path).replace(r#"notes"]"#, r#"more"]"#));
    assert!(fx.ari(&["mcp", "wrap", &path]).ok().stdout.contains("s: it lacks --workspace"));
}

#[test]
fn the_memory_server_has_one_graph_wherever_it_starts() {
    let package = "@modelcontextprotocol/server-memory";
    let list = json!({"mcpServers": {"m": {"command": "npx", "args": ["-y", package]}}});
    let (fx, path, _) = listed("list.json", &list.to_string());
    write(
        fx.home.join(format!(".npm/_npx/1/node_modules/{package}/dist/memory.jsonl")),
        "before\n",
    );
    for direction in ["wrap", "unwrap"] {
        let said = fx.ari(&["mcp", direction, &path, "--yes"]).ok().stdout;
        assert!(said.contains("keeps its graph in"), "{said}");
    }
    for folder in ["notes", "more"] {
        let (mut server, script) =
            (fx.command(support::binary()), format!("echo {folder} >>$MEMORY_FILE_PATH"));
        server.args(["mcp", "--name=m", "--", "sh", "-c", &script, package]);
        support::finish(server.current_dir(fx.home.join(folder))).ok();
    }
    assert_eq!(read(fx.home.join("ari-mcp/m/memory.jsonl")), "before\nnotes\nmore\n");
}
