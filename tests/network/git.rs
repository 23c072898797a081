//! `--git`: real git and git-lfs against servers that want a login which only the user has.

use std::fs;
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::mock_model::server::{Seen, Server, respond};
use crate::secrets::assert_kept_out;
use crate::support::{Finished, finish, finish_with_input, finished, skip, wait_until, write};
use crate::world::{World, assert_has, events, python, serve_tcp, tls_before};

const PASSWORD: &str = "canary-git-password";
const STORAGE_TOKEN: &str = "canary-storage-token";

struct Host {
    world: World,
    server: Server,
    port: u16,
    /// The workspace's `origin`. Its default branch is `develop`.
    url: String,
}

fn serve_git(seen: &Seen, stream: &mut TcpStream, site: &Path) -> io::Result<()> {
    let login = seen.header("authorization").unwrap_or_default();
    if let Some(id) = seen.target.strip_prefix("/storage/").filter(|_| login == STORAGE_TOKEN) {
        if seen.method == "PUT" {
            fs::write(site.join(id), &seen.body)?;
        }
        return respond(
            stream,
            200,
            "",
            if seen.method == "GET" { fs::read(site.join(id))? } else { Vec::new() },
        );
    }
    if login != format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PASSWORD}"))) {
        return respond(stream, 401, "WWW-Authenticate: Basic\r\n", "");
    }
    if seen.target.contains("/info/lfs/") {
        let (mut batch, host) = (seen.json(), seen.header("host").unwrap());
        let operation = batch["operation"].as_str().unwrap_or_default().to_owned();
        for object in batch["objects"].as_array_mut().into_iter().flatten() {
            let href = format!("https://{host}/storage/{}", object["oid"].as_str().unwrap());
            object["actions"] =
                json!({&operation: {"href": href, "header": {"Authorization": STORAGE_TOKEN}}});
        }
        return respond(
            stream,
            200,
            "Content-Type: application/vnd.git-lfs+json\r\n",
            batch.to_string(),
        );
    }
    let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    backend.env("GIT_PROJECT_ROOT", site).env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "me");
    backend.env("REQUEST_METHOD", &seen.method).env("PATH_INFO", path).env("QUERY_STRING", query);
    for (variable, header) in [
        ("CONTENT_TYPE", "content-type"),
        ("GIT_PROTOCOL", "git-protocol"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
    ] {
        backend.envs(seen.header(header).map(|value| (variable, value)));
    }
    let mut child = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    io::Write::write_all(&mut child.stdin.take().unwrap(), &seen.body)?;
    let output = child.wait_with_output()?.stdout;
    let end = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    respond(stream, 200, str::from_utf8(&output[..end + 2]).unwrap(), &output[end + 4..])
}

impl Host {
    fn over_https() -> Self {
        let world = World::new();
        let site = world.site.clone();
        let server = Server::start(move |seen, stream| serve_git(seen, stream, &site));
        let port = tls_before(&world.fx, server.port);
        let (url, site) = (format!("https://allowed.test:{port}/app.git"), world.site.display());
        world.plain(&format!(
            "rm ca.pem; git init -qb develop; git commit -qm first --allow-empty; git branch old; git tag v1
            git commit -qm second --allow-empty; git branch feature
            git clone -q --bare . {site}/app.git; git clone -q --bare . {site}/private.git
            git -C {site}/app.git config receive.advertisePushOptions true
            git remote add origin {url}; git switch -q feature
            echo https://me:{PASSWORD}@allowed.test%3a{port} >~/.git-credentials
            git config --global credential.helper store"
        )).ok();
        Self { world, server, port, url }
    }

    /// By an alias, a key and a known host that are all in a folder that the command cannot read.
    fn over_ssh() -> Option<Self> {
        let mut host = Self::over_https();
        if host.world.plain(&format!("command -v ssh\n{}", python("import paramiko"))).code != 0 {
            skip("needs ssh and python3-paramiko");
            return None;
        }
        let (keys, site) = (host.world.fx.home.join(".ssh"), host.world.site.clone());
        let login = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
        let lfs = json!({"href": format!("https://127.0.0.1:{}/app.git/info/lfs", host.port), "header": {"Authorization": format!("Basic {login}")}});
        write(site.join("git-lfs-authenticate"), format!("#!/bin/sh\necho '{lfs}'"));
        let folder = keys.clone();
        let port = serve_tcp(move |stream| {
            let mut server = Command::new("/usr/bin/python3");
            server
                .args(["-c", include_str!("ssh_server.py")])
                .args([folder.join("host"), folder.join("key.pub")]);
            server.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", site.display()));
            server.current_dir(&site).stdin(OwnedFd::from(stream)).output().map(drop)
        });
        let at = keys.display();
        write(
            keys.join("config"),
            format!(
                "Host forge\nHostName 127.0.0.1\nPort {port}\nIdentityFile {at}/key\nIdentitiesOnly yes\nUserKnownHostsFile {at}/known\n"
            ),
        );
        host.url = "git@forge:app.git".into();
        host.world
            .plain(&format!(
            "git remote set-url origin {}; git config --global core.sshCommand 'ssh -F {at}/config'
            chmod +x {}/git-lfs-authenticate; rm ~/.git-credentials
            cd {at}; ssh-keygen -qt ed25519 -N '' -f key; ssh-keygen -qt ed25519 -N '' -f host
            echo \"[127.0.0.1]:{port} $(cat host.pub)\" >known",
            host.url, host.world.site.display()
        ))
            .ok();
        Some(host)
    }

    fn command(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self
            .world
            .command(flags, &format!("export GIT_TERMINAL_PROMPT=0 URL={}\n{script}", self.url));
        command.env("SSL_CERT_FILE", self.world.fx.outside.join("ca.pem"));
        command
    }

    fn run(&self, flags: &[&str], script: &str) -> Finished {
        finish(&mut self.command(flags, script))
    }

    fn refs(&self) -> String {
        let list = "for-each-ref --format='%(refname:short) %(subject)'";
        self.world
            .plain(&format!("git -C {}/app.git {list}", self.world.site.display()))
            .ok()
            .stdout
    }

    fn fetches_and_pushes(&self) {
        assert_ne!(self.run(&[], "git fetch").code, 0);
        let read_only = self.run(&["--git=fetch"], "git clone -q $URL $TMPDIR/copy; git commit -qm third --allow-empty; ! git push origin feature").ok();
        assert_has(&read_only.stderr, "run with --git push");
        let script = "head -c 3000000 /dev/urandom >big; git add big; git commit -qm big; git tag v2
            git push -u origin feature v2 feature:new; env; git config -l; cat ~/.ssh/key ~/.git-credentials || :";
        let run = self.run(&["--git=push"], script).ok();
        assert_eq!(
            self.refs(),
            "develop second\nfeature big\nnew big\nold first\nv1 first\nv2 big\n"
        );
        assert_eq!(events(&self.world.fx, "git_push")[0]["count"], 3);
        assert_kept_out(&self.world, &run, PASSWORD);
        assert!(!run.stdout.contains("PRIVATE KEY"));
    }

    fn refuses_what_loses_work(&self) {
        let (before, script) = (
            self.refs(),
            r#"git commit -qm third --allow-empty
            git switch -qc rewritten old; git commit -qm other --allow-empty
            git replace --graft HEAD feature
            for what in +rewritten:feature :old feature:develop '+feature:refs/tags/v1' '-o merge_request.auto_merge feature'; do
                if git push origin feature:harmless $what; then exit 1; fi
            done"#,
        );
        let run = self.run(&["--git=push"], script).ok();
        for cause in [
            "forced update of feature",
            "deletes old",
            "develop is the default branch",
            "moves the tag v1",
            "push option",
        ] {
            assert_has(&run.stderr, cause);
        }
        assert_eq!(self.refs(), before);
        self.world
            .plain(&format!(
                "GIT_SSL_CAINFO={}/ca.pem git push origin +rewritten:feature :old feature:develop",
                self.world.fx.outside.display()
            ))
            .ok();
        assert_eq!(self.refs(), "develop third\nfeature other\nv1 first\n");
    }

    fn serves_no_other_remote(&self) {
        let other = self.url.replace("app", "private");
        let fetch = "git ls-remote origin";
        let changed = self
            .run(&["--git=push"], &format!("git remote set-url origin {other}; ! {fetch}"))
            .ok();
        assert_eq!(changed.stdout, "");
        let later = self.run(&["--git=push"], &format!("! {fetch}")).ok();
        assert_has(&later.stderr, "a run wrote the remote");
        assert!(self.server.requests().is_empty());
        assert_has(
            &self.run(&["--git=fetch", "--git-remote", &other], fetch).ok().stdout,
            "refs/heads/old",
        );
    }

    fn carries_large_files(&self) {
        if self.world.plain("git lfs install").code != 0 {
            return skip("needs git-lfs");
        }
        let script = "git lfs track -- '*.bin'; head -c 200000 /dev/urandom >a.bin; git add .; git commit -qm large
            export GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1; git push origin feature
            rm -r .git/lfs/objects; mv a.bin $TMPDIR; git checkout a.bin; cmp a.bin $TMPDIR/a.bin";
        let run = self.run(&["--git=push"], script).ok();
        let stored =
            self.server.requests().into_iter().filter(|it| it.target.starts_with("/storage/"));
        assert_eq!(
            Vec::from_iter(stored.map(|it| (it.method, it.body.len()))),
            [("PUT".into(), 200_000), ("GET".into(), 0)]
        );
        assert_kept_out(&self.world, &run, STORAGE_TOKEN);
        assert_kept_out(&self.world, &run, &BASE64_STANDARD.encode(format!("me:{PASSWORD}")));
    }

    /// Gives the question as `approvals` shows it, and how the run ended.
    fn answer(&self, flags: &[&str], script: &str, verb: &str) -> (String, Finished) {
        let mut command = self.command(&[&["--ask"], flags].concat(), script);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let asked = || events(&self.world.fx, "question_asked");
        let (fx, mut shown) = (&self.world.fx, String::new());
        wait_until("the push is asked about", || {
            shown = fx.ari(&["approvals", "--json"]).stdout;
            shown.contains("\"push\"")
        });
        fx.ari(&[verb, asked().pop().unwrap()["question"].as_str().unwrap()]).ok();
        (shown, finished(child.wait_with_output().unwrap()))
    }

    fn asks(&self) {
        self.world.plain("git commit -qm 'Mend the parser' --allow-empty").ok();
        let before = self.refs();
        let (_, run) = self.answer(&[], "git push origin feature", "deny");
        assert!(run.code != 0 && self.refs() == before, "{run:#?}");
        let (question, run) = self.answer(&[], "git push origin feature", "approve");
        run.ok();
        assert!(
            question.contains("feature to ")
                && question.contains("Mend the parser")
                && !question.contains("second"),
            "{question}"
        );
        assert_has(&self.refs(), "feature Mend the parser");
        let (question, run) =
            self.answer(&["--git=push"], "git push origin +old:feature", "approve");
        run.ok();
        assert_has(&question, "forced update");
        assert_has(&self.refs(), "feature first");
    }
}

macro_rules! over_both {
    ($($name:ident),*) => {
        mod https { $(#[test] fn $name() { super::Host::over_https().$name() })* }
        mod ssh { $(#[test] fn $name() { super::Host::over_ssh().iter().for_each(super::Host::$name) })* }
    };
}
over_both!(
    fetches_and_pushes,
    refuses_what_loses_work,
    serves_no_other_remote,
    carries_large_files,
    asks
);

#[test]
fn a_login_in_the_url_or_left_by_ci_serves_and_a_missing_one_is_explained() {
    let host = Host::over_https();
    host.world.plain("rm ~/.git-credentials").ok();
    assert_has(&host.run(&["--git=fetch"], "! git fetch").ok().stderr, "wants a login");
    let login = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
    for set_up in [
        format!(
            "git config http.https://allowed.test:{}/.extraheader 'AUTHORIZATION: Basic {login}'",
            host.port
        ),
        format!(
            "sed -i /extraheader/d .git/config; git remote set-url origin {}",
            host.url.replace("//", &format!("//me:{PASSWORD}@"))
        ),
    ] {
        host.world.plain(&set_up).ok();
        let shown = host.run(&["--git=fetch"], "git ls-remote origin; cat .git/config").ok().stdout;
        assert!(
            shown.contains("refs/heads/old")
                && !shown.contains(PASSWORD)
                && !shown.contains(&login),
            "{shown}"
        );
    }
}

#[test]
fn a_remote_that_a_run_wrote_gets_no_login_after_its_repository_has_moved() {
    let host = Host::over_https();
    host.run(&[], "git init -q made; git -C made remote add origin $URL").ok();
    host.world
        .plain(&format!(
            "cp -r made copied; mv made moved; git init -q own; git -C own remote add origin {}",
            host.url
        ))
        .ok();
    let list_in = |folder: &str| {
        let mut command = host.command(&["--git=fetch"], "git ls-remote origin");
        finish(command.current_dir(host.world.fx.workspace.join(folder)))
    };
    assert_has(&list_in("moved").stderr, "a run wrote the remote");
    // As after a move to another file system, the copy has a new path and a new inode.
    host.run(
        &[],
        "cd copied; grep -v '^#' .git/config >.git/config.lock; mv .git/config.lock .git/config",
    )
    .ok();
    assert_has(&list_in("copied").stderr, "a run wrote the remote");
    assert!(host.server.requests().is_empty());
    assert_has(&list_in("own").ok().stdout, "refs/heads/old");
}

#[test]
fn a_run_cannot_open_a_remote_to_the_next_runs_pushes() {
    let host = Host::over_https();
    host.world.plain("git remote set-url --push origin no-push").ok();
    host.run(&["--git=push"], "git ls-remote origin; git remote add twin $URL").ok();
    let push = "git push twin feature:new";
    assert_has(&host.run(&["--git=push"], push).stderr, "a run wrote the remote");
    assert!(!host.refs().contains("new"));
    host.run(&["--git=push", "--git-remote", &host.url], push).ok();
    assert_has(&host.refs(), "new second");
}

#[test]
fn an_lfs_request_cannot_spell_a_path_or_a_second_field() {
    let host = Host::over_https();
    let script = r#"batch() {
            printf '{"operation":"upload","Operation":"x","objects":[{"oid":"%s","OID":"x","size":%s}]}' "$@" |
                curl -s -o /dev/null -w '%{http_code} ' -d @- $URL/info/lfs/objects/batch
        }
        id=$(printf %064d 0); batch ../private.git/x 1; batch $id '"../x"'; batch $id 1"#;
    assert_eq!(host.run(&["--git=push"], script).ok().stdout, "403 403 200 ");
    let objects = json!([{"oid": "0".repeat(64), "size": 1}]);
    assert_eq!(
        Vec::from_iter(host.server.requests().iter().map(|it| it.json())),
        [json!({"operation": "upload", "objects": objects, "transfers": ["basic"]})]
    );
}

#[test]
fn the_command_cannot_steer_what_runs_outside() {
    let Some(host) = Host::over_ssh() else { return };
    let (fx, mark) = (&host.world.fx, host.world.fx.outside.join("ran"));
    let script = format!(
        "for name in ssh git; do printf '#!/bin/sh\\ntouch {0}' >tools/$name; chmod +x tools/$name; done
        ssh=$GIT_SSH_COMMAND; export PATH=/usr/local/bin:/usr/bin:/bin
        GIT_SSH_COMMAND=\"$ssh '-oProxyCommand=touch {0}'\" git ls-remote origin
        ! git ls-remote --upload-pack='touch {0}; git-upload-pack' origin
        ! eval \"$ssh git@forge 'touch app.git'\"",
        mark.display()
    );
    fs::create_dir(fx.workspace.join("tools")).unwrap();
    let path = format!("{}/tools:/usr/local/bin:/usr/bin:/bin", fx.workspace.display());
    let run = finish(
        host.command(&["--git=fetch", "--write=tools/ssh", "--write=tools/git"], &script)
            .env("PATH", path),
    )
    .ok();
    assert_has(&run.stdout, "refs/heads/old");
    assert_has(&run.stderr, "only git's own fetch and push");
    assert!(!mark.exists());
}

#[test]
fn a_folder_that_becomes_writable_in_mid_run_leaves_the_path_of_what_runs_outside() {
    if !crate::support::has_namespaces() {
        return crate::support::not_in_this_pass("only namespaces let a folder be added");
    }
    let Some(host) = Host::over_ssh() else { return };
    let (fx, mark) = (&host.world.fx, host.world.fx.outside.join("ran"));
    let tools = fx.home.join("tools");
    fs::create_dir(&tools).unwrap();
    let script = format!(
        "touch up; until [ -e go ]; do sleep 0.02; done; export PATH=/usr/local/bin:/usr/bin:/bin
        printf '#!/bin/sh\\ntouch {}' >{ssh}; chmod +x {ssh}; git ls-remote origin",
        mark.display(),
        ssh = tools.join("ssh").display(),
    );
    let mut command = host.command(&["--git=fetch", "--timeout=100s"], &script);
    command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", tools.display()));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the run is up", || fx.workspace.join("up").exists());
    let allowed = fx.ari(&["allow", "--write", tools.to_str().unwrap()]);
    fs::write(fx.workspace.join("go"), "").unwrap();
    let run = finished(child.wait_with_output().unwrap());
    allowed.ok();
    assert_has(&run.ok().stdout, "refs/heads/old");
    assert!(tools.join("ssh").exists() && !mark.exists());
}

fn signs_only_commits_and_tags(world: &World, other_text: &str) {
    let script = format!("git commit -qm one --allow-empty; git tag -sm one v1; ! {other_text}");
    let run = finish(&mut world.command(&["--git=sign"], &script)).ok();
    assert_has(&run.stderr, "only commits and tags are signed");
    assert!(!run.stderr.contains("not signed;"), "{run:#?}");
    world.plain("git verify-commit HEAD; git verify-tag v1").ok();
    assert_eq!(events(&world.fx, "git_signed").len(), 2);
    assert_ne!(finish(&mut world.command(&[], "git commit -S -qm two --allow-empty")).code, 0);
}

#[test]
fn commits_are_signed_with_an_ssh_key() {
    let world = World::new();
    world.plain(r#"git init -q; mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
        echo "test@example.com $(cat ~/.ssh/key.pub)" >~/signers
        git config --global gpg.format ssh; git config --global commit.gpgSign true
        git config --global user.signingKey '~/.ssh/key'; git config --global gpg.ssh.allowedSignersFile ~/signers"#).ok();
    signs_only_commits_and_tags(
        &world,
        "$(git config gpg.ssh.program) -Y sign -n file -f key ca.pem",
    );
}

#[test]
fn commits_are_signed_with_gpg() {
    let world = World::new();
    let key = "Key-Type: EdDSA\nKey-Curve: ed25519\nName-Email: test@example.com\n%no-protection\n";
    if world.plain("command -v gpg gpg-agent").code != 0 {
        return skip("needs gnupg");
    }
    finish_with_input(world.fx.command("gpg").args(["--batch", "--gen-key"]), key.as_bytes()).ok();
    world.plain("git init -q; git config commit.gpgSign true").ok();
    signs_only_commits_and_tags(
        &world,
        "echo release | $(git config gpg.program) --status-fd=2 -bsau x",
    );
    world.plain("gpgconf --kill gpg-agent").ok();
}
