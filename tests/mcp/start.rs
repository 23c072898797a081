//! Servers as people start them, and what they are told of a slip.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use support::{finish, finish_with_input, write};

use crate::*;

#[test]
fn a_script_outside_the_workspace_starts_and_gets_only_the_code_beside_it() {
    let fx = Fixture::new();
    write(fx.home.join("servers/s.py"), "import helper");
    write(fx.home.join("servers/helper.py"), "raise SystemExit('started')");
    write(fx.home.join("mixed/s.py"), "raise SystemExit(open(__file__[:-4] + 'taxes.txt').read())");
    write(fx.home.join("mixed/taxes.txt"), "canary");
    assert!(fx.plain("python3 ~/mixed/s.py").stderr.contains("canary"));
    let said =
        |script| finish(fx.ari_command(&["mcp", "--", "python3", script]).current_dir("/")).stderr;
    let (alone, mixed) = (said("~/servers/s.py"), said("~/mixed/s.py"));
    assert!(alone.contains("started\n") && alone.contains("ari-mcp/python3"), "{alone}");
    assert!(mixed.contains("taxes.txt'") && !mixed.contains("canary"), "{mixed}");
}

#[test]
fn a_misspelled_tool_is_pointed_out() {
    let fx = fixture();
    let flags = ["mcp", "--tool", "lok", "--tool", "add", "--tier", "wpie=READ", "--"];
    let list = br#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
    let said = finish_with_input(&mut fx.ari_command(&[&flags[..], &SERVER].concat()), list).stderr;
    assert!(
        said.contains("--tool names `lok`, but the server's tools are: look, add, wipe"),
        "{said}"
    );
    assert!(said.contains("--tier names `wpie`") && !said.contains("`add`"), "{said}");
}

#[test]
fn a_large_pdf_passes_and_text_in_base64_is_screened() {
    let fx = fixture();
    let mut client = Client::start(&fx, &[]);
    let mut read = |kind: &str, bytes: &[u8]| {
        let resource = json!({"mimeType": kind, "blob": STANDARD.encode(bytes)});
        let result = json!({"content": [{"type": "resource", "resource": resource}]});
        client.replay(&fx, &format!(r#"{{"jsonrpc":"2.0","id":@ID@,"result":{result}}}"#));
        client.next()["result"] == result
    };
    assert!(read("application/pdf", &[&b"%PDF-1.7\n"[..], &vec![0xe2; 13 << 20]].concat()));
    assert!(read("text/plain", b"The meeting is at noon."));
    for kind in ["text/plain", "application/pdf", "application/octet-stream"] {
        assert!(!read(kind, INJECTION.as_bytes()), "{kind}");
    }
}
