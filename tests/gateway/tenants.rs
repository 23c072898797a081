//! Whose files a tenant's tools see.

use serde_json::json;

use crate::client::{Client, Server};
use crate::support::{Fixture, read, write};

fn name_seen_by(client: &Client) -> String {
    client.call("read_file", json!({"path": "name"})).ok()["output"].as_str().unwrap().into()
}

#[test]
fn tenants_share_no_files_by_default() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "");
    let tenants = ["default", "acme", "Acme", "../project"];
    let clients = tenants.map(|tenant| server.client(&["--tenant", tenant]));
    for (tenant, client) in tenants.iter().zip(&clients) {
        assert_eq!(name_seen_by(client), "");
        client.call("write_file", json!({"path": "name", "content": tenant})).output();
    }
    assert_eq!(clients.each_ref().map(name_seen_by), tenants);
    assert_eq!(read(fx.workspace.join("name")), "default");
    assert_eq!(read(fx.home.join("ari-tenants/acme/name")), "acme");
    let sideways = json!({"path": "../acme/name"});
    clients[2].call("read_file", sideways).refused(403, "outside_workspace");
}

#[test]
fn the_operator_says_who_shares() {
    let fx = Fixture::new();
    write(fx.home.join("acme/name"), "acme's");
    write(fx.workspace.join("name"), "shared");
    let server = Server::start(&fx, "[gateway.workspaces]\nacme = '~/acme'\n'*' = '~/project'");
    for (tenant, content) in [("acme", "acme's"), ("other", "shared"), ("default", "shared")] {
        assert_eq!(name_seen_by(&server.client(&["--tenant", tenant])), content);
    }
}

#[test]
fn the_tenant_of_ernest_agents_key_works_in_the_gateways_workspace() {
    let fx = Fixture::new();
    write(fx.workspace.join("name"), "here");
    let server = Server::with_variables(&fx, "", &[("API_KEY", "tenant-acme")]);
    assert_eq!(name_seen_by(&server.operator.with_token("tenant-acme")), "here");
}

#[test]
fn no_workspace_is_made_inside_another() {
    let fx = Fixture::new();
    let server = Server::start(&fx, "[gateway]\ntenants_folder = '~/project/tenants'");
    server.client(&["--tenant", "acme"]).call("list_dir", json!({})).refused(500, "no_workspace");
    assert!(!fx.workspace.join("tenants").exists());
}
