//! The supervisor's part in turns, and in the record of commands.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bstr::ByteSlice;

use crate::base::redact;
use crate::keeper::channel::{Channel, Executed, NewTurn, SupervisorMessage};
use crate::records::activity::Command;

/// Within a longer argument, a prompt is known by its start, as quoting may respell the rest.
const PROMPT_START: Range<usize> = 8..24;
/// A shorter value of a variable would be found where it is no secret.
const MIN_SECRET_BYTES: usize = 8;

/// Has the keeper start a turn. It answers on `asker`.
pub fn order_turn(channel: &Channel, turn: NewTurn, asker: &UnixStream) -> io::Result<()> {
    channel.send(&SupervisorMessage::NewTurn(turn), &[asker.as_fd()])
}

/// Returns once the turn has begun, or after a second. By then the command's calls wait for it.
pub fn start_turn(channel: &Channel) -> io::Result<()> {
    let (mut answer, asker) = UnixStream::pair()?;
    answer.set_read_timeout(Some(Duration::from_secs(1)))?;
    order_turn(channel, NewTurn::default(), &asker)?;
    drop(asker);
    answer.read(&mut [0]).map(drop)
}

/// A shell expands `$TOKEN` into an argument that nothing else marks as a secret.
pub fn register_secrets<'a>(environment: impl Iterator<Item = (&'a OsString, &'a OsString)>) {
    for (name, value) in environment.filter(|(_, value)| value.len() >= MIN_SECRET_BYTES) {
        redact::register_variable(&name.to_string_lossy(), &value.to_string_lossy());
    }
}

/// `prompts` are the run's own arguments that are not stored. A wrapper passes them on.
pub fn command(executed: Executed, prompts: &[OsString]) -> Command {
    let Executed { number, under, program, arguments, is_cut: cut } = executed;
    let arguments = arguments.iter().map(|word| without_prompts(word, prompts)).collect();
    Command { number, under, program: program.to_string_lossy().into_owned(), arguments, cut }
}

fn without_prompts(word: &OsString, prompts: &[OsString]) -> String {
    let bytes = word.as_encoded_bytes();
    let place = |prompt: &OsString| {
        let start = &prompt.as_encoded_bytes()[..prompt.len().min(PROMPT_START.end)];
        match start.len() < PROMPT_START.start {
            true => (word == prompt).then_some(0),
            false => bytes.find(start),
        }
    };
    match prompts.iter().filter_map(place).min() {
        Some(place) => format!("{}…", bytes[..place].to_str_lossy()),
        None => bytes.to_str_lossy().into_owned(),
    }
}
