//! Real tools reach an allowed server, and are refused another that serves the same.

use std::os::fd::OwnedFd;
use std::process::Command;

use crate::support::{Fixture, skip, write};
use crate::world::{World, assert_has, chain, python, serve_tcp};

/// `script` fetches from `$SITE`, and prints "hello" if that works.
#[track_caller]
fn reaches_only_the_allowed_site(world: &World, script: &str) -> String {
    let at = |site: &str| {
        world.plain("rm -rf got").ok();
        format!("export SITE={site}\n{script}")
    };
    let reached = world.allowed(&at("allowed.test")).ok();
    assert_has(&reached.stdout, "hello");

    let refused = world.allowed(&at("other.test"));
    assert!(refused.code != 0 && !refused.stdout.contains("hello"), "{refused:#?}");
    assert_has(&chain(&world.fx), "other.test");
    assert!(!world.queries().contains(&"other.test".to_owned()));

    assert_has(&world.plain(&at("other.test")).ok().stdout, "hello");
    assert!(world.queries().contains(&"other.test".to_owned()));
    refused.stdout + &refused.stderr
}

fn publish_repository(world: &World) {
    let site = world.site.display();
    world
        .plain(&format!(
        "git init -q {site}/work; cd {site}/work; echo hello >file; git add file; git commit -qm one
        git clone -q --bare . ../repo.git; git -C ../repo.git update-server-info"
    ))
        .ok();
}

#[test]
fn curl_over_http() {
    let said = reaches_only_the_allowed_site(&World::new(), "curl -s --fail-with-body $SITE:$HTTP");
    assert_has(&said, "--allow-host other.test:");
}

#[test]
fn curl_over_https() {
    reaches_only_the_allowed_site(&World::new(), "curl -sS --cacert ca.pem https://$SITE:$TLS");
}

#[test]
fn curl_that_ignores_the_proxy() {
    let script = "curl -sS --noproxy '*' --cacert ca.pem https://$SITE:$TLS";
    reaches_only_the_allowed_site(&World::new(), script);
}

#[test]
fn git_over_https() {
    let world = World::new();
    publish_repository(&world);
    let script =
        "GIT_SSL_CAINFO=$PWD/ca.pem git clone -q https://$SITE:$TLS/repo.git got; cat got/file";
    reaches_only_the_allowed_site(&world, script);
}

#[test]
fn git_over_ssh() {
    let world = World::new();
    if world.plain(&format!("command -v ssh\n{}", python("import paramiko"))).code != 0 {
        return skip("needs ssh and python3-paramiko");
    }
    publish_repository(&world);
    let port = serve_tcp(|stream| {
        let mut server = Command::new("/usr/bin/python3");
        server.args(["-c", include_str!("ssh_server.py")]).current_dir("/");
        server.stdin(OwnedFd::from(stream)).output().map(drop)
    });
    let site = world.site.display();
    let script = format!(
        "export GIT_SSH_COMMAND='ssh -F none -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null'
        git clone -q ssh://git@$SITE:{port}{site}/repo.git got; cat got/file"
    );
    reaches_only_the_allowed_site(&world, &script);
}

pub fn publish_wheel(world: &World) {
    let wheel = "greeting-1-py3-none-any.whl";
    write(world.site.join("greeting/index.html"), format!("<a href='/{wheel}'>{wheel}</a>"));
    world.plain(&python(&format!(
        "import zipfile
with zipfile.ZipFile('{}/{wheel}', 'w') as wheel:
    wheel.writestr('greeting.py', '# hello')
    wheel.writestr('greeting-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: greeting\\nVersion: 1')
    wheel.writestr('greeting-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
    wheel.writestr('greeting-1.dist-info/RECORD', '')",
        world.site.display()
    ))).ok();
}

#[test]
fn pip() {
    let world = World::new();
    publish_wheel(&world);
    let script = "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install --retries 0 \
        --disable-pip-version-check --no-cache-dir --cert ca.pem --index-url https://$SITE:$TLS \
        --target got greeting; cat got/greeting.py";
    reaches_only_the_allowed_site(&world, script);
}

pub fn publish_tarball(world: &World, listed_at: &str) {
    write(world.site.join("package/package.json"), r#"{"name":"greeting","version":"1.0.0"}"#);
    write(world.site.join("package/index.js"), "// hello");
    world.plain(&format!("cd {}; tar czf greeting.tgz package", world.site.display())).ok();
    let tarball = format!("https://allowed.test:{}/greeting.tgz", world.tls_port);
    let version =
        serde_json::json!({"name": "greeting", "version": "1.0.0", "dist": {"tarball": tarball}});
    let listing = serde_json::json!({"name": "greeting", "versions": {"1.0.0": version}});
    write(world.site.join(listed_at), listing.to_string());
}

#[test]
fn npm() {
    let world = World::new();
    publish_tarball(&world, "greeting");
    let script = "npm install --prefix got --cache got/cache --cafile ca.pem --fetch-retries 0 \
        --no-audit --no-update-notifier --registry https://$SITE:$TLS greeting
        cat got/node_modules/greeting/index.js";
    reaches_only_the_allowed_site(&world, script);
}

#[test]
fn node_fetch() {
    let script = r#"NODE_EXTRA_CA_CERTS=ca.pem node -e '
        fetch(`https://${process.env.SITE}:${process.env.TLS}`).then(r => r.text()).then(console.log)'"#;
    reaches_only_the_allowed_site(&World::new(), script);
}

#[test]
fn the_hosts_name_server_is_replaced_and_its_loopback_names_stay() {
    let (fx, script) = (Fixture::new(), "grep ^127 /etc/hosts; cat /etc/resolv.conf");
    let expected = if crate::support::has_namespaces() {
        fx.plain("grep ^127 /etc/hosts; echo nameserver 127.0.0.53")
    } else {
        fx.plain(script)
    };
    for flags in [&[][..], &["--allow-host", "allowed.test"]] {
        assert_eq!(fx.confined_with(flags, script).ok().stdout, expected.stdout);
    }
}

#[test]
fn a_client_with_a_resolver_of_its_own() {
    let script = "node -e 'require(`dns`).resolve4(`allowed.test`, (e, found) => console.log(e ?? found[0]))'";
    let script = format!(
        "curl -sS --noproxy '*' --resolve allowed.test:$HTTP:$({script}) allowed.test:$HTTP"
    );
    assert_eq!(World::new().allowed(&script).ok().stdout, "hello");
}
