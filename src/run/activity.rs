//! The supervisor's part in turns, and in the record of commands.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bstr::ByteSlice;

use crate::keeper::channel::{Channel, Executed, NewTurn, SupervisorMessage};
use crate::records::activity::Command;

/// Enter as kitty's protocol spells it, also with Caps Lock or Num Lock on.
const KITTY_ENTER: [&str; 6] = ["[13u", "[13;1u", "[13;1:1u", "[13;65u", "[13;129u", "[13;193u"];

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

/// Whether one read of the keyboard holds Enter. A paste does not, nor does Alt-Enter.
pub fn holds_enter(keys: &[u8]) -> bool {
    let is_enter = |at: usize| b"\r\n".contains(&keys[at]) && !keys[..at].ends_with(b"\x1b");
    !keys.contains_str("\x1b[200~")
        && ((0..keys.len()).any(is_enter) || KITTY_ENTER.iter().any(|it| keys.ends_with_str(it)))
}

/// `prompts` are the run's own arguments that are not stored. A wrapper passes them on.
pub fn command(executed: Executed, prompts: &[OsString]) -> Command {
    let Executed { number, under, program, arguments, is_cut: cut } = executed;
    let last = arguments.len().saturating_sub(1);
    let word = |(place, word): (usize, &OsString)| {
        let is_start_of =
            |prompt: &OsString| prompt.as_encoded_bytes().starts_with(word.as_encoded_bytes());
        let is_prompt =
            prompts.contains(word) || (cut && place == last && prompts.iter().any(is_start_of));
        if is_prompt { "…".to_owned() } else { word.to_string_lossy().into_owned() }
    };
    let arguments = arguments.iter().enumerate().map(word).collect();
    Command { number, under, program: program.to_string_lossy().into_owned(), arguments, cut }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_pressed_enter_counts() {
        for keys in ["\r", "ls\r", "y\n", "\x1b[13u"] {
            assert!(super::holds_enter(keys.as_bytes()), "{keys:?}");
        }
        for keys in ["", "a", "\x1b\r", "\x1b[13;2u", "\x1b[200~a\rb\x1b[201~"] {
            assert!(!super::holds_enter(keys.as_bytes()), "{keys:?}");
        }
    }
}
