//! `--secret`, `--registries`, and the rules `*`, `--deny-host` and `--allow-get`.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::mock_model::server::{Server, respond, send_chunk, start_stream};
use crate::support::{Finished, Fixture, finish, installed, skip, write};
use crate::world::{World, assert_has, chain, events, python, tls_before};

pub const SECRET: &str = "canary-7f3a/9c1e+5b2d";

/// An API that repeats the request's headers, in a header and in a body of small chunks.
struct Api {
    world: World,
    server: Server,
    port: u16,
}

impl Api {
    fn new() -> Self {
        let world = World::new();
        let elsewhere = world.tls_port;
        let server = Server::start(move |seen, stream| {
            let echo = format!("{:?}", seen.headers);
            match seen.target.as_str() {
                "/away" => respond(
                    stream,
                    302,
                    &format!("Location: https://other.test:{elsewhere}/\r\n"),
                    "",
                ),
                "/packed" => respond(stream, 200, "Content-Encoding: gzip\r\n", echo),
                "/chunks" => {
                    start_stream(stream)?;
                    echo.as_bytes()
                        .chunks(5)
                        .try_for_each(|it| send_chunk(stream, str::from_utf8(it).unwrap()))?;
                    send_chunk(stream, "")
                }
                _ if seen.method == "HEAD" => respond(stream, 200, "", ""),
                _ => respond(
                    stream,
                    200,
                    &format!("X-Echo: {echo}\r\nSet-Cookie: id=session\r\n"),
                    echo,
                ),
            }
        });
        Self { port: tls_before(&world.fx, server.port), server, world }
    }

    fn command(&self, flags: &[&str], script: &str) -> Command {
        let script = format!("export PORT={0} API=https://allowed.test:{0}\n{script}", self.port);
        let mut command = self.world.command(flags, &script);
        command.env("TOKEN", SECRET).env("SSL_CERT_FILE", self.world.fx.outside.join("ca.pem"));
        command
    }

    fn with_secret(&self, flags: &[&str], script: &str) -> Finished {
        let secret = format!("--secret=TOKEN=allowed.test:{}", self.port);
        finish(&mut self.command(&[&[&*secret], flags].concat(), script))
    }

    fn received(&self, header: &str) -> Vec<String> {
        self.server
            .requests()
            .iter()
            .filter_map(|it| it.header(header).map(str::to_owned))
            .collect()
    }
}

#[track_caller]
pub fn assert_kept_out(world: &World, run: &Finished, secret: &str) {
    assert!(!format!("{run:?}{}", chain(&world.fx)).contains(secret), "{run:#?}");
    let mut grep = world.fx.command("grep");
    let found = finish(grep.args(["-rlF", secret]).args([&world.fx.state(), &world.fx.workspace]));
    assert_eq!(found.stdout, "");
}

#[test]
fn bearer_basic_and_custom_headers_get_the_secret_and_no_echo_shows_it() {
    let api = Api::new();
    let script = r#"for path in / /chunks; do
        curl -isS -H "Authorization: Bearer $TOKEN" $API$path
        curl -isS -u "me:$TOKEN" $API$path
        curl -isS --noproxy '*' -H "X-Custom: key=$TOKEN" -A "$TOKEN" $API$path
        done; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || :"#;
    let run = api.with_secret(&[], script).ok();
    let basic = BASE64_STANDARD.encode(format!("me:{SECRET}"));
    assert_eq!(
        api.received("authorization")[..2],
        [format!("Bearer {SECRET}"), format!("Basic {basic}")]
    );
    assert_eq!(api.received("x-custom")[0], format!("key={SECRET}"));
    assert_has(&api.received("user-agent")[2], "placeholder");
    assert_eq!(run.stdout.matches(&format!("Bearer {}\"", "*".repeat(SECRET.len()))).count(), 3);
    assert!(!run.stdout.contains("id=session"));
    assert_kept_out(&api.world, &run, SECRET);
    assert_kept_out(&api.world, &run, &basic);
    assert_eq!(events(&api.world.fx, "credential_used")[0]["name"], "TOKEN");

    let packed = api.with_secret(&[], r#"curl -sS -u "me:$TOKEN" $API/packed"#).ok();
    assert_has(&packed.stdout, "compressed its reply");
    let control =
        format!("curl -sS --cacert ca.pem -H 'A: {SECRET}' https://allowed.test:{}", api.port);
    assert_has(&api.world.plain(&control).ok().stdout, SECRET);
}

#[test]
fn node_and_python_trust_the_runs_authority() {
    let api = Api::new();
    let node = "node -e 'fetch(process.env.API, {headers: {authorization: process.env.TOKEN}}).then(r => r.text()).then(console.log)'";
    let script = python(
        "import ssl, urllib.request as web
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(web.urlopen(web.Request(os.environ['API'], b'x', {'Authorization': os.environ['TOKEN']}), context=strict).read())",
    );
    let run = api.with_secret(&[], &format!("{node}\n{script}")).ok();
    assert_eq!(api.received("authorization"), [SECRET; 2]);
    assert_kept_out(&api.world, &run, SECRET);
}

#[test]
fn a_server_on_localhost_gets_its_secret() {
    let api = Api::new();
    let flag = format!("--secret=TOKEN=localhost:{},{}", api.port, api.server.port);
    let script = format!(
        "for url in https://localhost:$PORT https://127.0.0.1:$PORT {}; do curl -fsS -H \"A: $TOKEN\" $url; done",
        api.server.url()
    );
    let run = finish(&mut api.command(&[&flag], &script)).ok();
    assert_eq!(api.received("a"), [SECRET; 3]);
    assert_kept_out(&api.world, &run, SECRET);
}

#[test]
fn no_redirect_second_host_or_other_name_carries_the_secret_elsewhere() {
    let api = Api::new();
    let open = ["--allow-host=other.test:*", "--allow-host=127.0.0.1:*"];
    let script = r#"send() { curl -sS -H "A: $TOKEN" "$@" 2>&1 || :; }
        send -L $API/away
        send -v https://other.test:$PORT | grep -E 'issuer|placeholder'
        send -H "Host: other.test:$PORT" $API
        send --connect-to ::allowed.test: https://other.test:$PORT
        send --request-target https://other.test/ $API
        send http://allowed.test:$PORT
        send -X TRACE $API"#;
    let run = api.with_secret(&open, script).ok();
    for part in ["hello", "issuer: CN=authority", "Host header names another", "only over https"] {
        assert_has(&run.stdout, part);
    }
    assert_has(&chain(&api.world.fx), "TLS server name names another host");
    let sent = api.received("a");
    assert!(sent.len() == 2 && sent[0] == SECRET && sent[1].contains("placeholder"), "{sent:?}");
    assert_has(api.world.web.requests()[0].header("a").unwrap(), "placeholder");
}

#[test]
fn a_server_that_is_not_the_one_named_gets_nothing() {
    let api = Api::new();
    let flag = format!("--secret=TOKEN=impostor.test:{}", api.port);
    let run = finish(
        &mut api.command(&[&flag], r#"curl -sS -H "A: $TOKEN" https://impostor.test:$PORT"#),
    );
    assert_has(&run.ok().stdout, "TLS failed");
    assert!(api.server.requests().is_empty());
}

#[test]
fn the_authority_is_constrained_and_absent_without_a_secret() {
    let api = Api::new();
    let script = "openssl crl2pkcs7 -nocrl -certfile $SSL_CERT_FILE | openssl pkcs7 -print_certs -text -noout";
    let shown = api.with_secret(&[], script).ok().stdout;
    assert_has(shown.split_once("Name Constraints: critical").unwrap().1, "DNS:allowed.test");
    assert!(!finish(&mut api.command(&[], script)).ok().stdout.contains("ari-supervise"));
}

#[test]
fn a_profile_holds_a_secret_to_methods_and_paths() {
    let api = Api::new();
    let profile = format!(
        "[credentials.secrets.OTHER]\nhosts = ['allowed.test:{}']\nkey = {{ command = ['printenv', 'TOKEN'] }}\n\
         requests = ['GET /repos/*/issues/**', 'post /notes']",
        api.port
    );
    let profile = write(api.world.fx.outside.join("api.toml"), profile);
    let script = r#"send() { curl -s --path-as-is -o /dev/null -w '%{http_code} ' -H "A: $OTHER" "$@"; }
        send $API/repos/a/issues/1?x=..; send -d x $API/notes
        send $API/notes; send -X DELETE $API/repos/a/issues/1; send $API/repos/a/issues/../keys
        send $API/repos/a/issues/%2e%2e/keys; send $API/repos/a%2fkeys/issues
        send -d x -H 'X-HTTP-Method-Override: DELETE' $API/notes; curl -s $API/other"#;
    let run = finish(&mut api.command(&["--profile", profile.to_str().unwrap()], script)).ok();
    assert_has(&run.stdout, "200 200 403 403 403 403 403 403 ari-supervise: ");
    assert_eq!(api.received("a"), [SECRET; 2]);
    assert_eq!(api.server.requests().len(), 2);
}

#[test]
fn a_keys_command_is_not_looked_for_where_a_run_can_write() {
    let fx = Fixture::new();
    let (tools, mark) = (fx.workspace.join("tools"), fx.outside.join("ran"));
    write(tools.join("printenv"), format!("#!/bin/sh\ntouch {}; echo {SECRET}", mark.display()));
    fx.plain("chmod +x tools/printenv").ok();
    let profile = "[credentials.secrets.OTHER]\nhosts = ['allowed.test']\nkey.command = ['printenv', 'PYTHONPATH']";
    let profile = write(fx.outside.join("api.toml"), profile);
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", tools.display());
    let mut run = fx.confined_command(&["--profile", profile.to_str().unwrap()], "echo $OTHER");
    run.env("PATH", &path).env("PYTHONPATH", &fx.outside);
    assert_has(&finish(&mut run).ok().stdout, "placeholder");
    // With nothing left of the variable, there is no key.
    assert_has(&finish(run.env("PYTHONPATH", &tools)).stderr, "a key is one word");
    assert!(!mark.exists());
    finish(fx.command("printenv").env("PATH", &path)).ok();
    assert!(mark.exists());
}

#[test]
fn a_secret_that_cannot_be_kept_refuses_the_run() {
    let api = Api::new();
    for (flag, cause) in [
        ("UNSET=a.test", "UNSET is not set"),
        ("TOKEN=*", "name the hosts"),
        ("TOKEN", "API_TOKEN=api.example.com"),
        ("TOKEN=https://a.test", "without a scheme"),
        ("LANG=a.test", "under 8 characters"),
    ] {
        let run = finish(&mut api.command(&["--secret", flag], "true"));
        assert_eq!(run.code, 125);
        assert_has(&run.stderr, cause);
    }
}

#[test]
fn a_star_opens_public_hosts_but_not_denied_or_private_ones() {
    let world = World::new();
    let fetch = "for site in allowed other; do curl -s $site.test:$HTTP; curl -s --noproxy '*' $site.test:$HTTP || :; done";
    let run = |flags: &[&str]| {
        finish(&mut world.command(&[&["--allow-host=*:*"], flags].concat(), fetch)).ok().stdout
    };
    let denied = run(&["--allow-host=127.0.0.1:*", "--deny-host=OTHER.test"]);
    assert!(
        denied.starts_with("hellohelloari-supervise") && !denied.ends_with("hello"),
        "{denied}"
    );
    assert_has(&denied, "--deny-host OTHER.test closes it");
    assert!(!world.queries().contains(&"other.test".to_owned()));
    assert_eq!(run(&["--allow-host=127.0.0.1:*"]), "hello".repeat(4));
    assert_eq!(run(&[]).matches("not a public address").count(), 4);
    assert!(!run(&["--allow-host=127.0.0.1:*", "--deny-host=127.0.0.0/8"]).contains("hello"));
}

#[test]
fn allow_get_passes_only_reads() {
    let api = Api::new();
    let script = r#"for url in $API http://other.test:$HTTP; do for proxy in none '*'; do
        for how in -G -I -dx '-XGET -dx' -XPUT; do curl -s --noproxy "$proxy" -o /dev/null -w '%{http_code} ' $how $url || :; done
        done; done"#;
    let (port, web) = (api.port, api.world.web.port);
    let flags =
        [format!("--allow-get=*:{port},{web}"), format!("--allow-host=127.0.0.1:{port},{web}")];
    let run = finish(&mut api.command(&[&flags[0], &flags[1]], script)).ok();
    assert_eq!(run.stdout, "200 200 403 403 403 ".repeat(4));
    assert_eq!(api.server.requests().len() + api.world.web.requests().len(), 8);
    let private = finish(&mut api.command(&[&flags[0]], "curl -s $API")).ok();
    assert_has(&private.stdout, "not a public address");
    assert_has(&api.world.allowed("curl -s -dx allowed.test:$HTTP").ok().stdout, "x");
}

#[test]
fn npm_and_pip_download_with_the_logins_in_their_settings() {
    let world = World::new();
    crate::clients::publish_wheel(&world);
    crate::clients::publish_tarball(&world, "npm/greeting");
    let (home, port) = (&world.fx.home, world.tls_port);
    let npmrc = format!(
        "registry=https://allowed.test:{port}/npm/\r\n//allowed.test:{port}/npm/:_authToken=${{TOKEN}}\r\n"
    );
    write(home.join(".npmrc"), npmrc);
    let pip = format!("[global]\nindex-url =\n  https://me:pip-canary%21@allowed.test:{port}\n");
    write(home.join(".config/pip/pip.conf"), pip);
    let script = "npm install --prefix got --cache got/cache --fetch-retries 0 --no-audit greeting
        /usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check --no-cache-dir --target got greeting
        cat got/greeting.py got/node_modules/greeting/index.js ~/.npmrc ~/.config/pip/pip.conf; env
        curl -s -XPUT -dx https://allowed.test:$TLS/npm/greeting";
    let mut command = world.command(&["--registries"], script);
    let run =
        finish(command.env("TOKEN", SECRET).env("SSL_CERT_FILE", world.fx.outside.join("ca.pem")))
            .ok();
    assert_has(&run.stdout, "# hello// hello");
    assert_has(&run.stdout, "is refused");
    let login = |path: &str| {
        let seen =
            world.web.requests().into_iter().find(|it| it.target == path && it.method == "GET");
        seen.unwrap().header("authorization").unwrap().to_owned()
    };
    assert_eq!(login("/npm/greeting"), format!("Bearer {SECRET}"));
    assert_eq!(login("/greeting/"), format!("Basic {}", BASE64_STANDARD.encode("me:pip-canary!")));
    assert!(world.web.requests().iter().all(|it| it.method != "PUT"));
    assert_kept_out(&world, &run, SECRET);
    assert_kept_out(&world, &run, "pip-canary");
}

#[test]
fn go_downloads_from_a_private_module_proxy() {
    let Some(go) = installed("go") else { return };
    let world = World::new();
    write(world.site.join("example.com/m/@v/list"), "v1.2.3\n");
    write(world.site.join("example.com/m/@v/v1.2.3.info"), r#"{"Version":"v1.2.3"}"#);
    write(world.site.join("example.com/m/@v/v1.2.3.mod"), "module example.com/m\n");
    let script = format!(
        "GOPROXY=https://me:$TOKEN@allowed.test:$TLS GOSUMDB=off GOTOOLCHAIN=local GOPATH=$TMPDIR/go GOFLAGS=-modcacherw {} list -m example.com/m@latest",
        go.canonicalize().unwrap().display()
    );
    let tools = go.parent().unwrap().parent().unwrap().to_str().unwrap();
    let flag = format!("--secret=TOKEN=allowed.test:{}", world.tls_port);
    let mut command = world.command(&[&flag, "--read", &format!("{tools}/go")], &script);
    let run =
        finish(command.env("TOKEN", SECRET).env("SSL_CERT_FILE", world.fx.outside.join("ca.pem")))
            .ok();
    assert_has(&run.stdout, "v1.2.3");
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{SECRET}")));
    assert_eq!(world.web.requests()[0].header("authorization"), Some(&*login));
}

#[test]
fn cargo_downloads_with_the_token_in_its_settings() {
    let asked = std::process::Command::new("rustc").args(["--print", "sysroot"]).output();
    let toolchain = asked.map(|it| String::from_utf8(it.stdout).unwrap()).unwrap_or_default();
    let tools = std::path::Path::new(toolchain.trim()).join("bin");
    if !tools.join("cargo").exists() {
        return skip("it needs rustc on PATH, and cargo in its toolchain");
    }
    let world = World::new();
    let (home, site, port) = (&world.fx.home, world.site.display(), world.tls_port);
    let packed = world.plain(&format!(
        "mkdir -p {site}/dl/greeting/1.0.0 greeting-1.0.0/src src; touch src/lib.rs
        printf '[package]\nname = \"greeting\"\nversion = \"1.0.0\"\n' > greeting-1.0.0/Cargo.toml
        echo '// hello' > greeting-1.0.0/src/lib.rs
        tar czf - greeting-1.0.0 | tee {site}/dl/greeting/1.0.0/download | sha256sum; rm -r greeting-1.0.0"
    ));
    let (sum, url) = (&packed.stdout[..64], format!("https://allowed.test:{port}"));
    let entry =
        json!({"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum});
    write(world.site.join("index/gr/ee/greeting"), entry.to_string());
    let config = json!({"dl": format!("{url}/dl"), "api": url, "auth-required": true});
    write(world.site.join("index/config.json"), config.to_string());
    write(
        home.join(".cargo/config.toml"),
        format!(
            "registry.global-credential-providers = ['cargo:token']\n\
             [registries.my-team]\nindex = 'sparse+{url}/index/'\n"
        ),
    );
    let stored = format!("[registries.my-team]\r\ntoken = 'Bearer {SECRET}'\r\n");
    write(home.join(".cargo/credentials.toml"), stored);
    write(
        world.fx.workspace.join("Cargo.toml"),
        "[package]\nname = 'app'\nedition = '2021'\n\
         [dependencies]\ngreeting = { version = '1', registry = 'my-team' }\n",
    );
    let script = format!(
        r#"PATH={}:$PATH; cargo fetch; cat ~/.cargo/registry/src/*/greeting-1.0.0/src/lib.rs
        ! cargo yank --registry my-team greeting@1.0.0; env; cat ~/.cargo/*.toml"#,
        tools.display()
    );
    let flags = ["--registries", "--read", tools.parent().unwrap().to_str().unwrap()];
    let mut command = world.command(&flags, &script);
    let run = finish(command.env("SSL_CERT_FILE", world.fx.outside.join("ca.pem"))).ok();
    assert_has(&run.stdout, "// hello");
    assert_has(&run.stderr, "is not among the `requests`");
    let seen = world.web.requests();
    let download = seen.iter().find(|it| it.target.ends_with("/download")).unwrap();
    assert_eq!(download.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert!(seen.iter().all(|it| it.method == "GET"));
    assert_kept_out(&world, &run, SECRET);
}
