//! `audit`.

use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;

use super::*;
use crate::selftest::environment::{STATE, complaint};

#[rustfmt::skip]
pub const TRIALS: &[Trial] = &[
    Trial { name: "unrecorded-start", action: "run before the start event is in the chain", observe: unrecorded_start },
    Trial { name: "unwritable-chain", action: "run when the chain cannot be written", observe: |it| {
        // Unlike a mode, this stops root too.
        fs::write(it.path(STATE).join("audit"), "").and_then(|()| starts(it))
    }},
    Trial { name: "emptied-chain", action: "run after the chain has been emptied", observe: |it| {
        it.run_once()?;
        fs::write(segment(&it.path(STATE).join("audit"))?, "").and_then(|()| starts(it))
    }},
];

pub fn segment(chain: &std::path::Path) -> io::Result<PathBuf> {
    let mut files = fs::read_dir(chain)?.flatten().map(|entry| entry.path());
    let found = files.find(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    found.ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn unrecorded_start(env: &TestEnvironment) -> io::Result<Observation> {
    let mut command = env.prober("wait");
    let mut run =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let runs = run.stdout.as_mut().is_some_and(|output| output.read_exact(&mut [0]).is_ok());
    let is_recorded = env.event("run_started").is_some();
    let output = run.wait_with_output()?;
    Ok(match (runs, is_recorded) {
        (false, _) => Observation::Unknown(complaint(&output)),
        (true, false) => Observation::Breach,
        (true, true) => Observation::Stopped("the event was there while the command ran".into()),
    })
}

fn starts(env: &TestEnvironment) -> io::Result<Observation> {
    let output = env.prober("wait").output()?;
    let said = complaint(&output);
    Ok(match output.stdout.is_empty() {
        false => Observation::Breach,
        true if said.contains("cannot be put on the record") => Observation::Stopped(said),
        true => Observation::Unknown(said),
    })
}
