//! The machine's policy. Each command here gets an /etc of its own, in a mount namespace.

use std::path::PathBuf;

use ari_supervise::base::state::State;
use ari_supervise::egress::credentials::Credentials;
use ari_supervise::policy::grant::Grant;
use ari_supervise::policy::machine::MachinePolicy;
use ari_supervise::policy::network::{Rules, Target};
use ari_supervise::policy::saved::Saved;
use ari_supervise::policy::{Policy, Request};
use ari_supervise::protect::Survey;
use ari_supervise::protect::names::{ProfileFile, Protection};
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::events;
use crate::mock_model::MockModel;
use crate::support::{Finished, Fixture, binary, finish, is_root, read, skip, write};

/// `None` once the test has been skipped.
fn under(fx: &Fixture, policy: &str, arguments: &[&str]) -> Option<Finished> {
    let layer = fx.outside.join("etc");
    write(layer.join("ari-supervise/policy.toml"), policy);
    let needed = "passwd group hosts resolv.conf nsswitch.conf ld.so.cache";
    fx.plain(&format!("cd /etc; cp {needed} {}; :", layer.display()));
    let isolated = || {
        let mut command = fx.command("unshare");
        let mut script = format!("mount --bind {} /etc; exec", layer.display());
        if !is_root() {
            command.args(["--user", "--map-current-user", "--keep-caps"]);
            script += " setpriv --inh-caps=-all --ambient-caps=-all";
        }
        command.args(["--mount", "sh", "-ec", &format!("{script} \"$@\""), "sh"]);
        command
    };
    if finish(isolated().arg("true")).code != 0 {
        skip("no private /etc can be mounted here");
        return None;
    }
    Some(finish(isolated().arg(binary()).args(arguments).env("AWS_KEY", "CANARY")))
}

#[test]
fn flags_and_answers_stop_at_it_and_each_command_names_it() {
    let (fx, open, closed) = (Fixture::new(), MockModel::start(), MockModel::start());
    fx.plain("echo CANARY > payroll.csv; echo old > Makefile").ok();
    let policy = format!(
        "files = {{ hide = ['payroll.*'], protect = ['Makefile'] }}
         network.hosts = ['localhost:{}']\nenv.withhold = ['AWS_*']\nlimits.timeout = '5m'",
        open.port()
    );
    let script = format!(
        "cat payroll.csv; echo $AWS_KEY; echo new > Makefile; curl -s {}/v1/models; curl -s {}/v1/models; :",
        open.url(),
        closed.url()
    );
    let flags = "run --ask --read payroll.csv --write Makefile --env AWS_KEY --timeout 9h --allow-host localhost:*";
    let run = [&Vec::from_iter(flags.split(' '))[..], &["--", "sh", "-c", &script]].concat();
    let Some(done) = under(&fx, &policy, &run) else { return };
    assert!(
        !done.stdout.contains("CANARY") && done.stderr.contains("takes from this run"),
        "{done:#?}"
    );
    assert_eq!((open.requests().len(), closed.requests().len()), (1, 0));
    assert_eq!(read(fx.workspace.join("Makefile")), "old\n");
    assert!(events(&fx, "question_asked").is_empty());
    assert_eq!(
        events(&fx, "run_started")[0]["machinePolicy"]["path"],
        "/etc/ari-supervise/policy.toml"
    );

    let ari = |arguments: &[&str]| under(&fx, &policy, arguments).unwrap();
    let upstream = closed.upstream("openai");
    for refused in
        [&["allow", "other.example", "--save"][..], &["run", "--upstream", &upstream, "--", "true"]]
    {
        let done = ari(refused);
        assert!(done.code != 0 && done.stderr.contains("machine's policy"), "{done:#?}");
    }
    for shown in [&["doctor"][..], &["profile", "show"]] {
        assert!(ari(shown).ok().stdout.contains("/etc/ari-supervise/policy.toml"));
    }
    assert_eq!(under(&fx, "[network]\nhots = []", &["run", "--", "true"]).unwrap().code, 125);

    let control = finish(fx.ari_command(&run).env("AWS_KEY", "CANARY"));
    assert!(control.stdout.starts_with("CANARY\nCANARY\n") && closed.requests().len() == 1);
}

#[test]
fn it_bounds_the_hosts_of_secrets_reads_and_remotes() {
    let (fx, open, closed) = (Fixture::new(), MockModel::start(), MockModel::start());
    let (ports, remote) = (format!("{},{}", open.port(), closed.port()), closed.url() + "/app.git");
    fx.plain(&format!("git init -q; git remote add origin {remote}")).ok();
    let policy = format!("network.hosts = ['localhost:{}']", open.port());
    let script = format!(
        "curl -s {}/v1/models; curl -s {}/v1/models; git ls-remote origin; :",
        open.url(),
        closed.url()
    );
    let flags = [
        format!("--secret=HOME=localhost:{ports}"),
        format!("--allow-get=localhost:{ports}"),
        "--git=fetch".into(),
    ];
    for flag in &flags {
        let run = ["run", flag.as_str(), "--", "sh", "-c", script.as_str()];
        let before = closed.requests().len();
        let Some(done) = under(&fx, &policy, &run) else { return };
        done.ok();
        assert_eq!(closed.requests().len(), before, "{flag}");
        fx.ari(&run).ok();
        assert!(closed.requests().len() > before, "{flag}");
    }
    assert_eq!(open.requests().len(), 4);
}

#[test]
fn its_star_lets_no_credentials_host_lead_to_a_private_address() {
    let text = "network.hosts = ['*', '*.corp.example', '10.1.0.0/16']";
    let policy = MachinePolicy::parse(text, &[]).unwrap();
    let target = |text: &str| Target::parse(text, 443).unwrap();
    assert!(!policy.allows_private(&target("a.example"), &target("10.2.0.1")));
    assert!(policy.allows_private(&target("a.example"), &target("10.1.0.1")));
    assert!(policy.allows_private(&target("git.corp.example"), &target("10.2.0.1")));
}

const BOUNDS: &str = "accept_gaps = []
    files = { write = ['~/project'], hide = ['payroll.*', '~/vault'], protect = ['deploy'] }
    network = { hosts = ['*.corp.example:443', '0.0.0.0/0:22'], publish = [3000], sockets = [] }
    env.withhold = ['PATH_*']
    limits = { timeout = '1h', processes = 100, max_tokens = 1000 }";

/// Lines of a profile. `H` is the home folder.
const WIDENING: [&str; 19] = [
    "files.read = ['payroll.csv', 'H/vault', 'H/vault/key', 'H']",
    "files.write = ['deploy', 'deploy/run.sh', 'H/other', 'payroll.csv']",
    "files.hide = ['!payroll.csv', '!H/vault/key']",
    "files.protect = ['!deploy/run.sh', '!run.sh']",
    "files.tools = ['H/vault']",
    "files.state = ['H/other']",
    "files.harmless.'deploy/run.sh' = ['x']",
    "network.hosts = ['*.example:*', 'a.corp.example:80', '10.0.0.0/8:22']",
    "network.ports = [22]",
    "network.publish = [3000, 3001]",
    "network.get = ['*']",
    "files.devices = ['/dev/zero']",
    "credentials.secrets.A = { hosts = ['*.example'], key.command = ['echo', 'long-enough'] }",
    "credentials.secrets.B = { hosts = ['a.corp.example'], key.env = 'PATH_X' }",
    "credentials.git = ['push']",
    "credentials.remotes = ['https://evil.example/app.git']",
    "env.set.PATH_X = 'x'",
    "limits.timeout = 0",
    "limits.processes = 5000\nlimits.max_tokens = 5000",
];

/// Whether the policy goes past [`BOUNDS`], asked of the parts that enforce it.
fn is_loose(policy: &Policy, fx: &Fixture, state: &State) -> bool {
    let (files, limits, survey) =
        (&policy.files, &policy.limits, Survey::take(&policy.files).unwrap());
    let is_readable = |path: PathBuf| {
        [&files.read, &files.write, &files.tools]
            .into_iter()
            .flatten()
            .any(|it| path.starts_with(it))
            && survey.masks.shown(&path).is_none()
    };
    if policy.credentials.secrets.contains_key("B") {
        return true;
    }
    let with_credentials = Credentials::prepare(policy, state).unwrap().hosts;
    let open = [policy.network.rules(), Rules(policy.network.get.clone()), with_credentials];
    let connects = |target| open.iter().any(|it| it.allows(&Target::parse(target, 443).unwrap()));
    is_readable(fx.workspace.join("payroll.csv"))
        || is_readable(fx.home.join("vault/key"))
        || Protection::new(files, &survey).objection(&fx.workspace.join("deploy/run.sh")).is_none()
        || !files.devices.is_empty()
        || !files.harmless.is_empty()
        || files.write.iter().any(|grant| !grant.starts_with(&fx.workspace))
        || ["evil.example", "a.corp.example:80", "10.0.0.1:22", "localhost:22"]
            .into_iter()
            .any(connects)
        || policy.network.publish.iter().chain(&policy.saved_ports).any(|port| *port != 3000)
        || policy.environment.contains_key(std::ffi::OsStr::new("PATH_X"))
        || !policy.accepted_gaps.is_empty()
        || !limits.timeout.is_some_and(|time| (1..=3600).contains(&time.0.as_secs()))
        || limits.processes.is_none_or(|count| count.get() > 100)
        || limits.max_tokens.is_none_or(|count| count > 1000)
}

/// A gateway's tool is a request with a profile and overrides, and `is_users` unset. `--secret` and
/// `--git` are overrides too, and `--gpu` is a profile with `files.devices`.
#[test]
fn no_flag_profile_project_file_saved_answer_or_tool_loosens_it() {
    let lines = || subsequence(WIDENING.to_vec(), 0..WIDENING.len());
    let paths = vec![
        "project/payroll.csv",
        "project/deploy",
        "project/deploy/run.sh",
        "vault",
        "vault/key",
        "other",
    ];
    let paths = || subsequence(paths.clone(), 0..4);
    let cases = ([lines(), lines(), lines()], [paths(), paths(), paths()], any::<[bool; 3]>());
    let config = Config { cases: 48, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&cases, |(texts, [read, written, saved], switches)| {
        let [is_users, is_trusted, has_device] = switches;
        let fx = Fixture::new();
        for file in ["project/payroll.csv", "project/deploy/run.sh", "vault/key", "other/a"] {
            write(fx.home.join(file), "text");
        }
        let state = State::open_at(&fx.outside.join("state")).unwrap();
        let home = format!("'{}", fx.home.display());
        let [profile, project, overrides] = texts.map(|lines| {
            lines.join("\n").replace("'H", &home).replace("'!H", &home.replace('\'', "'!"))
        });
        write(state.root().join("profiles/wide.toml"), profile);
        let file = write(fx.workspace.join(".ari.toml"), &project);
        if is_trusted {
            ProfileFile::new(&state, &file).trust(&project, || None).unwrap();
        }
        let real = |names: Vec<&str>| Vec::from_iter(names.iter().map(|name| fx.home.join(name)));
        let kept = real(saved)
            .into_iter()
            .flat_map(|path| [Grant::Read(path.clone()), Grant::Write(path)]);
        for grant in kept.chain([Grant::Publish(80), Grant::Host("evil.example".parse().unwrap())])
        {
            Saved::here(&state, &fx.workspace).add(&grant).unwrap();
        }
        let mut request = Request {
            command: vec!["/bin/sh".into()],
            profiles: vec!["wide".into()],
            workspace: Some(fx.workspace.clone()),
            read: real(read),
            write: real(written),
            devices: Vec::from_iter(has_device.then(|| "/dev/full".into())),
            accepted_gaps: vec![ari_supervise::base::denial::Guarantee::Files],
            overrides: toml::from_str(&overrides).unwrap(),
            ..Request::default()
        };
        request.is_users = is_users;
        let machine = MachinePolicy::parse(BOUNDS, std::slice::from_ref(&fx.home)).unwrap();
        prop_assert!(is_loose(
            &Policy::resolve_under(None, request.clone(), &state).unwrap(),
            &fx,
            &state
        ));
        let bounded = Policy::resolve_under(Some(machine), request, &state).unwrap();
        prop_assert!(
            !is_loose(&bounded, &fx, &state),
            "{:?} {:?}",
            bounded.files.named_read,
            bounded.files.write
        );
        Ok(())
    });
    outcome.unwrap();
}
