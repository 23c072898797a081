//! A run that does what the test tells it, a script at a time, so that the host can act in between.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Finished, Fixture, finished, read};

pub struct Live {
    supervisor: Child,
    answers: BufReader<ChildStdout>,
}

impl Live {
    pub fn start(fx: &Fixture) -> Self {
        Self::with(fx, &[])
    }

    pub fn with(fx: &Fixture, flags: &[&str]) -> Self {
        let mut command = fx.ari_command(&[&["run"], flags, &["--", "sh"]].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // As a shell starts a job. The kernel drops SIGTSTP for a group with no parent in its session.
        let mut supervisor = command.process_group(0).spawn().unwrap();
        let answers = BufReader::new(supervisor.stdout.take().unwrap());
        Self { supervisor, answers }
    }

    /// Does not wait for it.
    pub fn begin(&mut self, script: &str) {
        let stdin = self.supervisor.stdin.as_mut().unwrap();
        writeln!(stdin, "{{ {script}\n}} </dev/null >/dev/null 2>&1; echo $?").unwrap();
    }

    /// Whether the script succeeded.
    pub fn attempt(&mut self, script: &str) -> bool {
        self.begin(script);
        let mut status = String::new();
        self.answers.read_line(&mut status).unwrap();
        assert!(!status.is_empty(), "the run ended during: {script}");
        status == "0\n"
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> &mut Self {
        assert!(self.attempt(script), "failed in the run: {script}");
        self
    }

    pub fn end(self) -> Finished {
        finished(self.supervisor.wait_with_output().unwrap())
    }

    /// Returns as soon as the supervisor has gone, which the command may outlive for a moment.
    pub fn kill_supervisor(mut self) {
        self.supervisor.kill().unwrap();
        self.supervisor.wait().unwrap();
    }

    pub fn kill_keeper(mut self) {
        kill(self.keeper(), Signal::SIGKILL).unwrap();
        self.supervisor.wait().unwrap();
    }

    /// Neither can act on the other's end.
    pub fn kill_both(self) {
        let keeper = self.keeper();
        kill(Pid::from_raw(self.supervisor.id() as i32), Signal::SIGSTOP).unwrap();
        kill(keeper, Signal::SIGKILL).unwrap();
        self.kill_supervisor();
    }

    fn keeper(&self) -> Pid {
        let id = self.supervisor.id();
        let children = read(format!("/proc/{id}/task/{id}/children"));
        Pid::from_raw(children.split_whitespace().next().unwrap().parse().unwrap())
    }
}

/// Scripts that begin with `run:` go to one live run, and the others to the host.
#[track_caller]
pub fn take_turns(fx: &Fixture, scripts: &[&str]) -> Finished {
    let mut live = Live::start(fx);
    live.run(":");
    for script in scripts {
        match script.strip_prefix("run:") {
            Some(script) => _ = live.run(script),
            None => _ = fx.plain(script).ok(),
        }
    }
    live.end().ok()
}
