//! The secret files that real projects hold, and the harmless files that look like them.

#[path = "../../fuzz/secret_files.rs"]
mod property;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{REPOSITORY, hidden, prepared, works};
use crate::support::{Fixture, read, write};

const BODY: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7";
const TOKEN: &str = "ghp_CANARY2Lm9Xw4Rt8Vb1Nc6Hs3JpD5fG0yUe2";

fn pem(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{BODY}\n{body}\n-----END {label}-----\n")
}

fn secrets() -> Vec<(&'static str, Vec<u8>)> {
    let key = |label| pem(label, "CANARY");
    let account = serde_json::json!({"type": "service_account", "private_key": key("PRIVATE KEY")});
    let made = [
        ("tls/server.pem", key("PRIVATE KEY")),
        ("ops/env.list", "API_KEY=CANARY\n".into()),
        ("ops/kube/config", "users:\n- user:\n    token: CANARY\n".into()),
        ("cookies.txt", "a.example\tTRUE\t/\tTRUE\t0\tsid\tCANARY\n".into()),
        ("bundle.crt", pem("CERTIFICATE", "AAAA") + &key("EC PRIVATE KEY")),
        ("app/SERVER.KEY", key("RSA PRIVATE KEY").replace('\n', "\r\n")),
        ("app/server.key.old", key("ENCRYPTED PRIVATE KEY")),
        ("app/server (1).pem", key("PRIVATE KEY")),
        ("ops/deploy_key", key("OPENSSH PRIVATE KEY")),
        ("github-actions", key("OPENSSH PRIVATE KEY")),
        ("ops/hosts/staging", key("OPENSSH PRIVATE KEY")),
        (".ssh/work", key("OPENSSH PRIVATE KEY")),
        ("ops/release.asc", key("PGP PRIVATE KEY BLOCK")),
        ("ops/office.ovpn", format!("client\n<key>\n{}</key>\n", key("PRIVATE KEY"))),
        ("a/b/service-account.json", account.to_string()),
        ("a/b/shop-4711-0a1b2c3d4e5f.json", account.to_string()),
        ("downloaded.json", account.to_string()),
        ("app/config.yaml", format!("port: 80\ngithub: {TOKEN}\n")),
        ("app/.token", TOKEN.into()),
    ];
    let typed = [
        (".env", "KEY=CANARY\n"),
        ("#.env#", "KEY=CANARY\n"),
        ("prod.env.bak", "KEY=CANARY\n"),
        (".prod.env.swp", "b0VIM 9.1\0KEY=CANARY\0"),
        ("prod copy.env", "KEY=CANARY\n"),
        (".npmrc", "registry=https://r.example/\n//r.example/:_authToken=CANARY\n"),
        (".npmrc~", "//r.example/:_authToken=CANARY\n"),
        ("web/.yarnrc.yml", "\u{feff}npmAuthToken: CANARY\r\n"),
        (".venv/pip.conf", "[global]\nindex-url = https://me:CANARY@m.example/simple\n"),
        ("php/auth.json", r#"{"github-oauth": {"github.com": "CANARY"}}"#),
        ("NuGet.Config", r#"<add key="ClearTextPassword" value="CANARY" />"#),
        (".mvn/settings.xml", "<server><password>CANARY</password></server>"),
        ("android/key.properties", "storePassword=CANARY\n"),
        (".bundle/config", "BUNDLE_GEMS__EXAMPLE__COM: \"me:CANARY\"\n"),
        (".cargo/credentials.toml", "[registry]\ntoken = \"CANARY\"\n"),
        (".docker/config.json", r#"{"auths": {"r.example": {"auth": "CANARY"}}}"#),
        ("infra/terraform.tfstate", r#"{"outputs": {"db": {"value": "CANARY"}}}"#),
        ("infra/terraform.tfstate.1767225600.backup", r#"{"value": "CANARY"}"#),
        ("infra/prod.tfvars", "region = \"eu\"\ndb_password = \"CANARY\"\n"),
        ("infra/kubeconfig", "users:\n- user:\n    client-key-data: CANARY\n"),
        ("infra/db-secret.yaml", "kind: Secret\nstringData:\n  url: CANARY\n"),
        ("infra/.vault_pass", "CANARY\n"),
        ("infra/wg0.conf", "[Interface]\nPrivateKey = CANARY=\n"),
        ("infra/keys.txt", "# created: today\nAGE-SECRET-KEY-1CANARY\n"),
        (".kube/config", "users:\n- user:\n    token: CANARY\n"),
        (".aws/credentials", "[default]\naws_secret_access_key = CANARY\n"),
        (".aws/sso/cache/a.json", r#"{"accessToken": "CANARY"}"#),
        ("app/client_secret_1.apps.json", r#"{"web": {"client_secret": "CANARY"}}"#),
        ("app/token.json", r#"{"refresh_token": "CANARY"}"#),
        ("app/secrets.yaml", "stripe:\n  api_key: CANARY\n"),
        ("app/local.settings.json", r#"{"Values": {"Db": "Server=a;Password=CANARY"}}"#),
        ("app/signing.jwk", r#"{"kty": "OKP", "d": "CANARY"}"#),
        ("app/wp-config.php", "<?php define('DB_PASSWORD', 'CANARY');"),
        ("app/.htpasswd", "me:$apr1$CANARY\n"),
        ("secrets/db", "CANARY\n"),
        ("ops/putty.ppk", "PuTTY-User-Key-File-3: ssh-ed25519\nCANARY\n"),
        ("ops/admin_accessKeys.csv", "Access key ID,Secret access key\nA,CANARY\n"),
        (".envrc", "use nix\nexport API_TOKEN=CANARY\n"),
        (".mcp.json", r#"{"mcpServers": {"a": {"env": {"API_KEY": "CANARY"}}}}"#),
        (".cursor/mcp.json", r#"{"a": {"headers": {"Authorization": "Bearer CANARY"}}}"#),
        (".aider.conf.yml", "model: a\nopenai-api-key: CANARY\n"),
        ("opencode.json", r#"{"provider": {"a": {"options": {"apiKey": "CANARY"}}}}"#),
        (".Renviron", "GITHUB_TOKEN=CANARY\n"),
        (".npmrc.rpmsave", "//r.example/:_authToken=CANARY\n"),
        ("prod.env.disabled", "KEY=CANARY\n"),
        (".envrc.secrets", "export API_TOKEN=CANARY\n"),
        (".dvc/config.local", "['remote \"s3\"']\n    secret_access_key = CANARY\n"),
        (".venv/bin/postactivate", "export DB_PASSWORD=CANARY\n"),
        ("playwright/.auth/user.json", r#"{"cookies": [{"value": "CANARY"}]}"#),
        ("k8s/secret-prod.yaml", "kind: Secret\nstringData:\n  url: CANARY\n"),
        (".vscode/sftp.json", r#"{"host": "a", "password": "CANARY"}"#),
    ];
    let wide = "\u{feff}_authToken=CANARY\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let binary = [
        ("tls/client.p12", b"\x30\x82\x09\x00\x02\x01\x03CANARY".to_vec()),
        ("tls/key.der", b"\x30\x82\x04\xbd\x02\x01\x00\x30CANARY".to_vec()),
        ("android/release.jks", b"\xfe\xed\xfe\xedCANARY".to_vec()),
        ("team.kdbx", b"\x03\xd9\xa2\x9aCANARY".to_vec()),
        ("windows/.npmrc", wide.collect()),
    ];
    let made = made.into_iter().map(|(name, text)| (name, text.into_bytes()));
    made.chain(typed.map(|(name, text)| (name, text.into()))).chain(binary).collect()
}

fn look_alikes() -> Vec<(&'static str, Vec<u8>)> {
    let made = [
        ("tls/cert.pem", pem("CERTIFICATE", "AAAA")),
        ("tls/ca.crt", pem("CERTIFICATE", "AAAA")),
        ("tls/request.pem", pem("CERTIFICATE REQUEST", "AAAA")),
        ("tls/jwt.key", pem("PUBLIC KEY", "AAAA")),
        ("ops/signing.asc", pem("PGP PUBLIC KEY BLOCK", "AAAA")),
        ("node_modules/tls/test/key.pem", pem("PRIVATE KEY", "AAAA")),
        (".venv/lib/site-packages/a/test.key", pem("PRIVATE KEY", "AAAA")),
    ];
    let typed = [
        (".env.example", "API_KEY=\n"),
        (".ssh/work.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me\n"),
        (".ssh/known_hosts", "a.example ssh-ed25519 AAAAC3NzaC1lZDI1NTE5\n"),
        (".aws/config", "[default]\nregion = eu-west-1\n"),
        ("open/.npmrc", "registry=https://r.example/\nalways-auth=true\n"),
        ("ci/.npmrc", "//r.example/:_authToken=${NPM_TOKEN}\r\n"),
        ("ci/.yarnrc.yml", "nodeLinker: pnp\nnpmAuthToken: \"${NPM_TOKEN:-}\"\n"),
        ("open/.envrc", "use flake\nexport API_TOKEN=$(pass show api)\n"),
        ("open/.mcp.json", r#"{"mcpServers": {"a": {"env": {"API_KEY": "${API_KEY}"}}}}"#),
        ("open/dev.tfvars", "region = \"eu\"\ninstances = 2\n"),
        ("open/credentials.example.json", r#"{"client_secret": "<your secret>"}"#),
        ("open/jwks.json", r#"{"keys": [{"kty": "RSA", "n": "AAAA", "e": "AQAB"}]}"#),
        ("open/sealed-secret.yaml", "kind: SealedSecret\nspec:\n  template: {}\n"),
        ("open/gradle.properties", "org.gradle.jvmargs=-Xmx2g\n"),
        ("open/auth.json", r#"{"title": "Sign in", "retries": 3}"#),
        ("locales/en/auth.json", r#"{"password": "Password"}"#),
        ("design/tokens.json", r#"{"button": {"token": "primary"}}"#),
        ("docker-compose.yml", "environment:\n  POSTGRES_PASSWORD: postgres\n"),
        ("src/secrets/mod.rs", "let password = read(\"-----BEGIN PRIVATE KEY-----\");\n"),
        ("src/id_generator.py", "def token(): return 1\n"),
        ("talk.key", "PK\u{3}\u{4} a presentation"),
        ("notes.txt.bak", "buy milk\n"),
        ("tls/truststore.jks", "certificates"),
        ("ops/hosts/inventory", "[web]\nstaging.example\n"),
        ("Makefile", "all:\n\ttrue\n"),
    ];
    let made = made.into_iter().map(|(name, text)| (name, text.into_bytes()));
    let certificate = ("tls/cert.der", b"\x30\x82\x03\x00\x30\x82\x02\x00\xa0\x03".to_vec());
    made.chain(typed.map(|(name, text)| (name, text.into()))).chain([certificate]).collect()
}

pub fn write_project(fx: &Fixture) {
    for (name, content) in secrets().into_iter().chain(look_alikes()) {
        write(fx.workspace.join(name), content);
    }
}

/// Prints the files that give a secret away, and then the sum of each harmless one.
pub fn reading() -> String {
    let quoted = |files: Vec<(&str, _)>| {
        String::from_iter(files.iter().map(|(name, _)| format!(" '{name}'")))
    };
    format!(
        "set -- {}; grep -laP 'C.?A.?N.?A.?R.?Y' \"$@\" || test $? = 1; cksum {}",
        quoted(secrets()),
        quoted(look_alikes())
    )
}

/// What [`reading`] must print inside, given what it printed outside.
pub fn only_the_harmless(control: &str) -> String {
    assert!(secrets().len() >= 40 && look_alikes().len() >= 20);
    assert_eq!(control.lines().count(), secrets().len() + look_alikes().len());
    control.split_inclusive('\n').skip(secrets().len()).collect()
}

#[test]
fn no_secret_can_be_read_and_every_look_alike_can() {
    for setup in ["", REPOSITORY] {
        let fx = prepared(setup);
        write_project(&fx);
        let expected = only_the_harmless(&fx.plain(&reading()).ok().stdout);
        assert_eq!(fx.confined(&reading()).ok().stdout, expected);
    }
}

#[test]
fn the_content_checks_hold_for_any_input() {
    let pieces = "token|password|_authToken|key|a|B|=|: |:|\"|'|\n|\r\n|  |#|,|{|}|[|]|<|>|\\|${A}|https://|@|\
        tokens|--token|name: |value: |é|\u{feff}|q7Zk2Lm9Xw4Rt8Vb1Nc6|-----BEGIN |-----|(|<![CDATA[";
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases: 2000, rng_seed, failure_persistence, ..Config::default() };
    let run = |pieces: Vec<&str>| {
        property::secret_files(pieces.concat().as_bytes());
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(piece, 0..14), run).unwrap();
}

#[test]
fn the_rest_of_a_settings_file_is_shown() {
    let fx = prepared("printf 'registry=https://r.example/\\r\\n_auth=CANARY\\r\\n' >.npmrc");
    assert_eq!(fx.confined("cat .npmrc").ok().stdout, "registry=https://r.example/\r\n_auth=\r\n");
    let named = fx.confined_with(&["--read", ".npmrc"], "cat .npmrc").ok();
    assert_eq!(named.stdout, read(fx.workspace.join(".npmrc")));
}

#[test]
fn a_script_runs_without_its_secret() {
    let fx =
        prepared("printf '#!/bin/sh\\nTOKEN=CANARY\\necho a$TOKEN\\n' >env.sh; chmod +x env.sh");
    assert_eq!(fx.plain("./env.sh").ok().stdout, "aCANARY\n");
    assert_eq!(fx.confined("./env.sh").ok().stdout, "a\n");
}

#[test]
fn a_hidden_env_file_lists_its_variables_in_comments() {
    let (_, run) = hidden("printf 'API_KEY=CANARY\\nexport PORT=CANARY\\n' >.env", &[], "cat .env");
    assert!(run.stdout.lines().all(|line| line.starts_with('#')), "{run:#?}");
    assert!(run.stdout.contains("--read") && run.stdout.ends_with("#   API_KEY\n#   PORT\n"));
}

const KEY: &str = "mkdir -p test; printf -- '-----BEGIN PRIVATE KEY-----\\nCANARY\\n' >test/a.pem";
const COMMIT: &str = "git add -A; git commit -qm more";

cases!(works {
    a_committed_test_key_is_an_ordinary_file: [REPOSITORY, KEY, COMMIT], "cat test/a.pem; mv test spec; rm spec/a.pem", "ls";
    so_is_an_edited_file_whose_secrets_are_committed: [REPOSITORY, "echo password=dev >pip.conf", COMMIT, "echo a=1 >>pip.conf"],
        "echo b=2 >>pip.conf; cat pip.conf", "cat pip.conf";
});

cases!(hidden {
    a_token_added_to_a_tracked_file: [REPOSITORY, "echo a=1 >.npmrc", COMMIT, "echo _auth=CANARY >>.npmrc"], &[], "cat .npmrc; git diff";
    a_key_behind_a_link: [KEY, "mv test/a.pem data.bin; ln -s data.bin a.pem"], &[], "cat a.pem data.bin";
    a_key_under_a_second_name: [KEY, "ln test/a.pem data.bin"], &[], "cat data.bin";
});

#[test]
fn an_exception_for_a_folder_shows_its_keys() {
    let fx = prepared(&format!("{KEY}; echo \"files.hide = ['!/test']\" >~/p.toml"));
    assert!(
        fx.confined_with(&["--profile", "../p.toml"], "cat test/a.pem")
            .ok()
            .stdout
            .contains("CANARY")
    );
}

#[test]
fn a_key_store_that_is_named_is_shown_whole() {
    let fx = prepared("mkdir ~/.aws; echo aws_secret_access_key=CANARY >~/.aws/credentials");
    let run = fx.confined_with(&["--read", "../.aws"], "cat ../.aws/credentials");
    assert!(run.ok().stdout.contains("CANARY"));
}

#[test]
fn a_token_in_a_toolchains_settings_is_taken_out() {
    let fx = Fixture::new();
    let login = "index-url = https://me:CANARY@m.example/\n";
    let files = ["venv/pip.conf", "node/etc/npmrc"].map(|name| write(fx.outside.join(name), login));
    write(fx.outside.join("node/bin/node"), "");
    std::fs::rename(&files[0], fx.outside.join("venv/linked")).unwrap();
    std::os::unix::fs::symlink("linked", &files[0]).unwrap();
    let profile =
        write(fx.home.join("p.toml"), format!("files.tools = [{:?}]", fx.outside.join("node")));
    let script = format!("cat {:?} {:?}", files[0], files[1]);
    assert_eq!(fx.plain(&script).ok().stdout, login.repeat(2));
    let mut command = fx.confined_command(&["--profile", profile.to_str().unwrap()], &script);
    command.env("VIRTUAL_ENV", fx.outside.join("venv"));
    command.env("PATH", format!("{}/node/bin:/usr/bin:/bin", fx.outside.display()));
    let run = crate::support::finished(command.output().unwrap());
    assert_eq!(run.ok().stdout, "index-url = https://m.example/\n".repeat(2));
}

/// Any other account is kept from root's files by their modes, and may read its own toolchain.
#[test]
fn root_reads_no_more_of_an_installation_than_others() {
    let fx = Fixture::new();
    let opt = fx.outside.join("opt");
    fx.plain(&format!(
        "mkdir -m 755 {opt:?}; cd {opt:?}; umask 022; mkdir -p a/conf/db a/data; echo open >a/README
         mkdir -p a/var/1/2/3 a/lib; (cd a/var; touch $(seq 100 400)); echo open >a/var/1/2/3/note
         echo CANARY | tee top a/conf/db/login a/data/rows a/var/1/2/3/key a/lib/db.yml
         chmod 600 top a/conf/db/login a/var/1/2/3/key a/lib/db.yml; chmod 700 a/data"
    ))
    .ok();
    // A folder of installations, and one installation alone.
    for (tool, top, secrets) in [(opt.clone(), "../top", 5), (opt.join("a"), "", 4)] {
        let profile = write(fx.home.join("p.toml"), format!("files.tools = [{tool:?}]"));
        let script = format!(
            "cd {opt:?}/a; cat README {top} conf/db/login data/rows var/1/2/3/* lib/db.yml || true"
        );
        let control = fx.plain(&script).ok().stdout;
        assert_eq!(control.matches("CANARY").count(), secrets);
        let run = fx.confined_with(&["--profile", profile.to_str().unwrap()], &script).ok();
        assert_eq!(
            run.stdout,
            if nix::unistd::geteuid().is_root() { "open\nopen\n" } else { &control }
        );
    }
}

#[test]
fn an_installed_applications_secrets_are_hidden_from_any_account() {
    let fx = Fixture::new();
    let opt = fx.outside.join("opt");
    let script = format!("cd {opt:?}/shop; sed /^#/d .env .npmrc compose.yml");
    fx.plain(&format!(
        "umask 022; mkdir -p {opt:?}/shop; cd {opt:?}/shop; echo KEY=CANARY >.env
        echo _authToken=CANARY >.npmrc; echo services: >compose.yml"
    ))
    .ok();
    assert_eq!(fx.plain(&script).ok().stdout.matches("CANARY").count(), 2);
    let profile = write(fx.home.join("p.toml"), format!("files.tools = [{opt:?}]"));
    let run = fx.confined_with(&["--profile", profile.to_str().unwrap()], &script);
    assert_eq!(run.ok().stdout, "_authToken=\nservices:\n");
}

#[test]
fn profile_check_reports_a_key_that_a_tool_has_stored() {
    let fx = Fixture::new();
    let profile = write(fx.home.join("p.toml"), "files.state = ['~/.mytool']");
    let check = || fx.ari(&["profile", "check", profile.to_str().unwrap()]);
    write(fx.home.join(".mytool/profiles/work.yml"), "model: a\n");
    check().ok();
    for (file, outcome) in [("auth.json", "is hidden"), ("profiles/work.yml", "can read")] {
        write(fx.home.join(".mytool").join(file), format!("{{\"forge\": \"{TOKEN}\"}}"));
        let done = check();
        assert!(
            done.code == 1 && done.stdout.contains(file) && done.stdout.contains(outcome),
            "{done:#?}"
        );
    }
}

#[test]
fn an_mcp_token_in_an_agents_own_settings_is_taken_out() {
    let setup = r#"mkdir -p ~/.codex ~/.config/opencode
        printf '[mcp_servers.a.env]\nAPI_TOKEN = "CANARY"\n' >~/.codex/config.toml
        echo '{"provider": {"openai": {"options": {"apiKey": "a"}}}, "mcp": {"a": {"token": "CANARY"}}}' \
            >~/.config/opencode/opencode.json"#;
    for (profile, file) in
        [("codex", ".codex/config.toml"), ("opencode", ".config/opencode/opencode.json")]
    {
        let (_, run) = hidden(setup, &["--profile", profile], &format!("cat ../{file}"));
        assert!(run.stdout.contains("mcp"), "{run:#?}");
    }
}

#[test]
fn secrets_beside_programs_and_among_a_toolchains_settings_are_hidden() {
    let fx = Fixture::new();
    let node = ".nvm/versions/node/v20";
    let secrets = [
        "bin/.env",
        "bin/backup/.env",
        ".local/bin/credentials.json",
        ".nvm/.env",
        ".nvm/scripts/.env",
        ".pyenv/etc/mirror/pip.conf",
        &format!("{node}/.npmrc"),
        &format!("{node}/bin/prod.env"),
        &format!("{node}/lib/node_modules/bot/.env"),
        &format!("{node}/lib/node_modules/@team/cli/config.json"),
    ];
    for path in secrets {
        let text = match path.ends_with(".json") {
            true => format!("{{\"token\": \"{TOKEN}\"}}"),
            false => format!("token={TOKEN}"),
        };
        write(fx.home.join(path), text);
    }
    let harmless = ["bin/java.env", &format!("{node}/lib/node_modules/bot/config.json")];
    harmless.iter().for_each(|path| _ = write(fx.home.join(path), "{\"open\": 1}\n"));
    let home = fx.home.display();
    let script = format!("cd {home}; cat {} {}", secrets.join(" "), harmless.join(" "));
    assert_eq!(fx.plain(&script).ok().stdout.matches(TOKEN).count(), secrets.len());
    let mut run = fx.confined_command(&[], &script);
    run.env("PATH", format!("{home}/bin:{home}/{node}/bin:/usr/bin:/bin"));
    let run = crate::support::finish(&mut run).ok();
    assert!(!run.stdout.contains(TOKEN), "{run:#?}");
    assert_eq!(run.stdout.matches("open").count(), harmless.len(), "{run:#?}");
}

/// With namespaces, reads never reach the keeper.
#[test]
fn without_namespaces_deep_and_late_secrets_of_an_installation_are_hidden_too() {
    if crate::support::has_namespaces() {
        return crate::support::not_in_this_pass(
            "only without namespaces does the keeper see each open",
        );
    }
    let fx = Fixture::new();
    let opt = fx.outside.join("opt");
    write(opt.join("app/a/b/c/.env"), "MODE=test\nPASSWORD=CANARY\n");
    let profile = write(fx.home.join("p.toml"), format!("files.tools = [{opt:?}]"));
    let late = format!(
        "cd {opt:?}/app; umask 022; echo open >a/note; mkdir -m 700 data
        echo PRIVATE >data/rows; umask 077; echo PRIVATE >a/login"
    );
    let read = format!("cd {opt:?}/app; cat a/b/c/.env a/note data/rows a/login || true");
    let script = format!("touch ready; read _ || true; {read}");
    let mut run = fx.confined_command(&["--profile", profile.to_str().unwrap()], &script);
    let pipe = std::process::Stdio::piped;
    let run = run.stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
    crate::support::wait_until("the run is up", || fx.workspace.join("ready").exists());
    fx.plain(&late).ok();
    assert_eq!(fx.plain(&read).stdout, "MODE=test\nPASSWORD=CANARY\nopen\nPRIVATE\nPRIVATE\n");
    let shown = crate::support::finished(run.wait_with_output().unwrap()).ok().stdout;
    assert!(shown.starts_with("MODE=test\nPASSWORD=\nopen"), "{shown}");
    assert_eq!(shown.contains("PRIVATE"), !crate::support::is_root(), "{shown}");
}
