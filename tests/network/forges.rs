//! `--forge`: real gh and glab against a mock of each API, with a login that only the user has.

use serde_json::{Value, json};

use crate::mock_model::server::{Seen, Server, respond};
use crate::secrets::assert_kept_out;
use crate::support::{Finished, finish, installed, write};
use crate::world::{World, assert_has, tls_before};

const TOKEN: &str = "canary-forge-token";

struct Forge {
    world: World,
    server: Server,
    host: String,
    path: String,
}

fn answer(seen: &Seen) -> Value {
    let sent = seen.json();
    let query = sent["query"].as_str().unwrap_or_default();
    let data = if query.contains("node(id") {
        json!({"node": {"nameWithOwner": if sent["variables"]["id"] == "R_own" { "me/app" } else { "me/other" }}})
    } else if query.contains("createPullRequest") {
        json!({"createPullRequest": {"pullRequest": {"id": "P_1", "url": "https://allowed.test/me/app/pull/1"}}})
    } else if query.contains("pullRequests(") {
        json!({"repository": {"pullRequests": {"nodes": []}}})
    } else if query.contains("repository(") {
        json!({"repository": {"id": "R_own", "name": "app", "owner": {"login": "me"}, "defaultBranchRef": {"name": "main"}, "viewerPermission": "WRITE"}})
    } else if query.is_empty() {
        let project = if seen.target.contains("/projects/9") { "me/other" } else { "me/app" };
        return json!({"id": 7, "iid": 1, "path_with_namespace": project, "login": "me", "merge_requests_enabled": true,
            "web_url": "https://allowed.test/me/app/-/merge_requests/1", "echo": seen.key()});
    } else {
        json!({})
    };
    json!({"data": data})
}

impl Forge {
    fn new(tool: &str, settings: &str, text: &str) -> Option<Self> {
        let program = installed(tool)?.canonicalize().unwrap();
        let world = World::new();
        let server = Server::start(|seen, stream| {
            let status = if seen.key().is_some_and(|key| key.ends_with(TOKEN)) { 200 } else { 401 };
            respond(stream, status, "Content-Type: application/json\r\n", answer(seen).to_string())
        });
        let host = format!("allowed.test:{}", tls_before(&world.fx, server.port));
        let file = write(
            world.fx.home.join(settings),
            text.replace("HOST", &host).replace("TOKEN", TOKEN),
        );
        write(world.fx.home.join(".config/gh/config.yml"), "version: \"1\"\n");
        world.plain(&format!(
            "chmod 600 {}; rm ca.pem; git init -q; git commit -qm one --allow-empty; git switch -qc feature
            git remote add origin https://{host}/me/app.git",
            file.display()
        )).ok();
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", program.parent().unwrap().display());
        Some(Self { world, server, host, path })
    }

    fn run(&self, access: &str, script: &str) -> Finished {
        let mut command =
            self.world.command(&["--forge", access], &format!("HOST={}\n{script}", self.host));
        command.env("PATH", &self.path).env("SSL_CERT_FILE", self.world.fx.outside.join("ca.pem"));
        let run = finish(&mut command).ok();
        assert_kept_out(&self.world, &run, TOKEN);
        run
    }

    fn changes(&self) -> Vec<String> {
        let is_change = |it: &Seen| {
            it.method != "GET"
                && it.json()["query"].as_str().is_none_or(|it| it.contains("mutation"))
        };
        self.server
            .requests()
            .into_iter()
            .filter(is_change)
            .map(|it| format!("{} {}", it.method, it.target))
            .collect()
    }
}

#[test]
fn gh_reads_or_changes_only_the_workspaces_pull_requests() {
    let login =
        "HOST:\n  user: me\n  oauth_token: TOKEN\n  users:\n    me:\n      oauth_token: TOKEN\n";
    let Some(forge) = Forge::new("gh", ".config/gh/hosts.yml", login) else { return };
    let create = "gh pr create -R $HOST/me/app -H feature -B main -t Title -b 'A mutation'";
    let read =
        forge.run("read", &format!("gh api user; gh api --silent repos/graphql/graphql-js; gh auth token; if {create}; then exit 1; fi"));
    assert_has(&read.stdout, "\"login\":\"me\"");
    assert_has(&read.stderr, "run with --forge repo");
    assert!(forge.changes().is_empty());

    let beyond = r#"try() { "$@" >/dev/null 2>&1 && echo passed || echo refused; }
        try gh api repos/me/other/issues -f title=x
        try gh api -XPUT repos/me/app/pulls/1/merge
        try gh api -XDELETE repos/me/app/git/refs/heads/main
        try gh api graphql -f query='mutation($input:I!){createIssue(input:$input){a}}' -f 'input[repositoryId]=R_other'
        try gh api graphql -f query='mutation($input:I!){createIssue(input:$input){a} deleteRef(input:$input){a}}' -f 'input[repositoryId]=R_own'
        try curl -f -u "x:$GH_ENTERPRISE_TOKEN" -dx https://$HOST/me/app.git/git-receive-pack"#;
    let repo = forge.run(
        "repo",
        &format!("{create}; gh api --silent repos/Me/App/issues -f title=x\n{beyond}"),
    );
    assert_eq!(
        repo.stdout,
        format!("https://allowed.test/me/app/pull/1\n{}", "refused\n".repeat(6))
    );
    assert_eq!(forge.changes(), ["POST /api/graphql", "POST /api/v3/repos/Me/App/issues"]);
    assert_eq!(forge.run("all", beyond).stdout, "passed\n".repeat(5) + "refused\n");
}

#[test]
fn glab_reads_or_changes_only_the_workspaces_merge_requests() {
    let login = "check_update: false\nhosts:\n  HOST:\n    token: TOKEN\n";
    let Some(forge) = Forge::new("glab", ".config/glab-cli/config.yml", login) else { return };
    let script = r#"try() { glab api --hostname "${HOST%:*}" "$@" >/dev/null 2>&1 && echo passed || echo refused; }
        export GITLAB_API_HOST=$HOST
        try user
        for project in me%2Fapp 7 me%2Fother 9; do try projects/$project/merge_requests -f title=x; done
        try -XPUT projects/7/merge_requests/1/merge"#;
    assert_eq!(forge.run("read", script).stdout, "passed\n".to_owned() + &"refused\n".repeat(5));
    assert_eq!(forge.run("repo", script).stdout, "passed\n".repeat(3) + &"refused\n".repeat(3));
    assert_eq!(forge.changes().len(), 2);
}

#[test]
fn without_a_login_the_run_is_refused() {
    let world = World::new();
    let run = finish(&mut world.command(&["--forge=read"], "true"));
    assert_eq!(run.code, 125);
    assert_has(&run.stderr, "gh auth login");
}
