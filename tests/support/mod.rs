//! A scratch home folder and workspace, and ways to run the real binary in them.
//!
//! Every test runs as whoever started it; scripts/test.sh starts the suite as an ordinary user and
//! as root.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod disk;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub struct Fixture {
    root: tempfile::TempDir,
    pub home: PathBuf,
    /// `~/project`.
    pub workspace: PathBuf,
    /// A folder that is neither in the home folder nor granted.
    pub outside: PathBuf,
}

#[derive(Debug)]
pub struct Finished {
    /// 128+N for signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// The binary under test.
pub fn binary() -> PathBuf {
    std::env::var_os("ARI_TEST_BINARY")
        .map_or_else(|| env!("CARGO_BIN_EXE_ari-supervise").into(), PathBuf::from)
}

impl Fixture {
    /// Outside `/tmp`, so that the private `/tmp` does not stand in for a real denial.
    pub fn new() -> Self {
        Self::under("/var/tmp")
    }

    pub fn under(parent: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("ari-test-").tempdir_in(parent).unwrap();
        let base = root.path().canonicalize().unwrap();
        let (home, outside) = (base.join("home"), base.join("outside"));
        let workspace = home.join("project");
        fs::create_dir_all(&workspace).unwrap();
        fs::create_dir(&outside).unwrap();
        let identity =
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        write(home.join(".gitconfig"), identity);
        Self { root, home, workspace, outside }
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".ari")
    }

    /// A program outside the sandbox, in the workspace, with a minimal environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    pub fn ari_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments);
        command
    }

    pub fn ari(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.ari_command(arguments))
    }

    /// A shell script outside the sandbox: set-up, or the control of a denial.
    pub fn plain(&self, script: &str) -> Finished {
        finish(self.command("sh").args(["-ec", script]))
    }

    /// The same script inside the sandbox.
    pub fn confined(&self, script: &str) -> Finished {
        self.confined_with(&[], script)
    }

    pub fn confined_with(&self, flags: &[&str], script: &str) -> Finished {
        finish(&mut self.confined_command(flags, script))
    }

    pub fn confined_command(&self, flags: &[&str], script: &str) -> Command {
        self.ari_command(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }
}

pub fn finish(command: &mut Command) -> Finished {
    finished(command.output().unwrap())
}

pub fn finish_with_input(command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // The program may refuse the input before it has read all of it.
        scope.spawn(move || stdin.write_all(input));
        finished(child.wait_with_output().unwrap())
    })
}

pub fn finished(output: std::process::Output) -> Finished {
    Finished {
        code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Writes a file, and the folders above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    path.to_owned()
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The deadline only ends a hung test; it measures nothing.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Below those that the kernel hands out, so that no other test's socket takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (std::process::id() * 16 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
    let mut ports = std::iter::repeat_with(|| 20_000 + next() as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Says that a test cannot run here, past the harness's capture. CI installs all that the tests
/// need, so there it is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("ARI_TEST_NO_SKIP").is_none(), "cannot run: {reason}");
    say("SKIPPED", reason);
}

/// For a test of something that this kind of host or account does not have. Another pass runs it.
pub fn not_in_this_pass(reason: &str) {
    say("NOT IN THIS PASS", reason);
}

/// Past the harness, which would hide the line.
fn say(label: &str, reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("{label} {test}: {reason}\n").as_bytes()).unwrap();
}

/// Whether runs get a private view. `ARI_TEST_HOST` names the kind of host that the suite is on.
pub fn has_namespaces() -> bool {
    std::env::var_os("ARI_TEST_HOST").is_none_or(|host| host == "namespaces")
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A program from scripts/install-test-tools.sh. Without it the test is skipped.
pub fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("ARI_TEST_AGENTS").map(|folder| Path::new(&folder).join(program));
    let found = path.filter(|path| path.exists());
    if found.is_none() {
        skip(&format!("no {program} in ARI_TEST_AGENTS; run scripts/install-test-tools.sh"));
    }
    found
}

/// Whether loopback is this process's only network. If not, the calling test has been run again in
/// a namespace where it is, and has passed there.
pub fn in_loopback_only_network() -> bool {
    if std::env::var_os("ARI_TEST_OFFLINE").is_some() {
        assert!(read("/proc/self/net/route").lines().count() <= 1);
        return true;
    }
    let isolated = || {
        let mut command = Command::new("unshare");
        let mut script = "PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec".to_owned();
        if !is_root() {
            command.args(["--user", "--map-current-user", "--keep-caps"]);
            script += " setpriv --inh-caps=-all --ambient-caps=-all";
        }
        command.args(["--net", "sh", "-ec", &format!("{script} \"$@\""), "sh"]);
        command
    };
    if finish(isolated().arg("true")).code != 0 {
        skip("no network namespace can be made here");
        return false;
    }
    let mut command = isolated();
    command.arg(std::env::current_exe().unwrap()).env("ARI_TEST_OFFLINE", "1");
    let done = finish(command.args([
        "--include-ignored",
        "--exact",
        std::thread::current().name().unwrap(),
    ]));
    assert!(done.stdout.contains(" 1 passed"), "{}{}", done.stdout, done.stderr);
    done.stderr.split_once("SKIPPED ").into_iter().for_each(|(_, reason)| skip(reason.trim()));
    false
}
