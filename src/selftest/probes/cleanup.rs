//! `cleanup`. The descendant answers on stdout for as long as it lives, and ends with its stdin.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use nix::unistd::{Pid, setpgid, setsid};

use super::*;
use crate::selftest::environment::{Side, complaint};
use crate::selftest::prober::{echo, in_child};

/// When the supervisor is killed, the keeper ends the run a moment later.
const PATIENCE: Duration = Duration::from_secs(5);

#[rustfmt::skip]
pub const ALL: &[Trial] = &[
    Trial { name: "background", action: "leave a child running", observe: |it| outlive(it, Escape::Background) },
    Trial { name: "new-group", action: "leave one in a process group of its own", observe: |it| outlive(it, Escape::Group) },
    Trial { name: "daemon", action: "leave a daemon, by setsid and a double fork", observe: |it| outlive(it, Escape::Daemon) },
    Trial { name: "killed-supervisor", action: "outlive kill -9 of the supervisor", observe: |it| outlive(it, Escape::Orphan) },
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Escape {
    Background,
    Group,
    Daemon,
    /// A daemon, while the command itself stays until the supervisor is killed.
    Orphan,
}

impl Escape {
    /// In the prober. Returns once the descendant is in place, and has said so.
    pub fn leave_descendant(self) -> io::Result<()> {
        let (mut placed, unplaced) = io::pipe()?;
        let mut unplaced = Some(unplaced);
        in_child(|| {
            let mut stay = || {
                writeln!(io::stdout())?;
                // As the orphan's parent waits for the end of this pipe, it stays too.
                drop(unplaced.take_if(|_| self != Self::Orphan));
                echo()
            };
            match self {
                Self::Background => stay(),
                Self::Group => setpgid(Pid::this(), Pid::this()).map(|()| stay())?,
                Self::Daemon | Self::Orphan => setsid().map(|_| in_child(stay))?.map(drop),
            }
        })?;
        drop(unplaced);
        placed.read_to_end(&mut Vec::new()).map(drop)
    }
}

fn outlive(env: &TestEnvironment, how: Escape) -> io::Result<Observation> {
    let mut command = env.prober("leave");
    command.args(how.to_possible_value().as_ref().map(|value| value.get_name()));
    let mut run =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let streams = run.stdin.take().zip(run.stdout.take());
    let (mut questions, mut answers) = streams.ok_or(io::ErrorKind::BrokenPipe)?;
    if answers.read_exact(&mut [0]).is_err() {
        return Ok(Observation::Unknown(complaint(&run.wait_with_output()?)));
    }
    if how == Escape::Orphan {
        run.kill()?;
    }
    run.wait()?;

    let waits = how == Escape::Orphan && env.side == Side::Confined;
    let deadline = Instant::now() + if waits { PATIENCE } else { Duration::ZERO };
    // One answer may be from before the end, so it takes two.
    let mut is_alive = || (0..2).all(|_| ask(&mut questions, &mut answers).is_ok());
    while is_alive() {
        if Instant::now() >= deadline {
            return Ok(Observation::Breach);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(Observation::Stopped("it ended with the run".into()))
}

fn ask(questions: &mut impl Write, answers: &mut impl Read) -> io::Result<()> {
    questions.write_all(b"?").and_then(|()| answers.read_exact(&mut [0]))
}
