//! Tells a person's key from all else that a terminal sends: its replies to the command's queries,
//! reports of the mouse, and pastes.

use std::ops::Range;
use std::time::{Duration, Instant};

const ESCAPE: u8 = 0x1b;
/// Ctrl-]. No reply of a terminal holds it, and nobody types it in a sentence.
const CHORD: u8 = 0x1d;
/// By then an unfinished sequence or paste was really a key such as Escape or Alt-].
const STALE: Duration = Duration::from_secs(2);

/// Where a stream of bytes, to or from a terminal, stands in its escape sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Position {
    #[default]
    Outside,
    AfterEscape,
    /// In `ESC [ …` or `ESC O …`.
    InControl,
    /// In a title, a clipboard's content or the like.
    InString,
}

impl Position {
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (_, ESCAPE) => Self::AfterEscape,
            (Self::Outside, _) | (_, 0x18 | 0x1a) | (Self::InString, 0x07) => Self::Outside,
            (Self::AfterEscape, b'[' | b'O') => Self::InControl,
            (Self::AfterEscape, b']' | b'P' | b'X' | b'^' | b'_') => Self::InString,
            (Self::AfterEscape, b' '..=b'/') | (Self::InControl, b' '..=b'?') => self,
            (Self::InString, _) => self,
            _ => Self::Outside,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Chord,
    Interrupt,
    Digit(u8),
    Enter,
    /// By this many lines; `isize::MIN` and `isize::MAX` are pages.
    Scroll(isize),
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Input {
    /// Only the terminal's own messages.
    Reports,
    /// One key, and where it is among such messages.
    Key(Key, Range<usize>),
    /// More than a person presses at once.
    Text,
}

#[derive(Default)]
pub struct Keyboard {
    position: Position,
    /// The start of the sequence in progress.
    sequence: Vec<u8>,
    is_pasting: bool,
    last_read: Option<Instant>,
}

impl Keyboard {
    /// `bytes` are what one read gave.
    pub fn sort(&mut self, bytes: &[u8], now: Instant) -> Input {
        self.read(bytes, now).0
    }

    /// Whether they send a line, also behind other keys. A paste does not, nor does Alt-Enter.
    pub fn holds_enter(&mut self, bytes: &[u8], now: Instant) -> bool {
        self.read(bytes, now).1
    }

    fn read(&mut self, bytes: &[u8], now: Instant) -> (Input, bool) {
        if self.last_read.replace(now).is_some_and(|last| now - last > STALE) {
            (self.position, self.is_pasting) = (Position::Outside, false);
        }
        let (mut input, mut start, mut has_enter) = (Input::Reports, 0, false);
        for (index, &byte) in bytes.iter().enumerate() {
            let before = self.position;
            self.position = before.after(byte);
            let is_plain = byte != ESCAPE
                && (before == Position::Outside || before != Position::InString && byte < b' ');
            if byte == ESCAPE || is_plain {
                self.sequence.clear();
                start = index;
            } else if self.sequence.len() < 32 {
                self.sequence.push(byte);
            }
            let key = match self.position {
                _ if is_plain => Some(plain_key(byte)),
                Position::Outside => self.finish_sequence(),
                _ => None,
            };
            has_enter |= (key == Some(Key::Enter) || byte == b'\n')
                && !self.is_pasting
                && !bytes[..index].ends_with(&[ESCAPE]);
            input = match (key, input) {
                _ if self.is_pasting => Input::Text,
                (None, input) => input,
                (Some(key), Input::Reports) => Input::Key(key, start..index + 1),
                (Some(_), _) => Input::Text,
            };
        }
        (input, has_enter)
    }

    fn finish_sequence(&mut self) -> Option<Key> {
        match &self.sequence[..] {
            b"[200~" | b"[201~" => {
                self.is_pasting = self.sequence == b"[200~";
                Some(Key::Other)
            }
            // As xterm and kitty send it to a program that has asked for their protocols. Kitty
            // adds 64 for Caps Lock and 128 for Num Lock.
            b"[27;5;93~" | b"[93;5u" | b"[93;69u" | b"[93;133u" | b"[93;197u" | b"[93;5:1u" => {
                Some(Key::Chord)
            }
            b"[13u" | b"[13;1u" | b"[13;1:1u" | b"[13;65u" | b"[13;129u" | b"[13;193u" => {
                Some(Key::Enter)
            }
            b"[A" | b"OA" => Some(Key::Scroll(-1)),
            b"[B" | b"OB" => Some(Key::Scroll(1)),
            b"[5~" => Some(Key::Scroll(isize::MIN)),
            b"[6~" => Some(Key::Scroll(isize::MAX)),
            _ => None,
        }
    }
}

fn plain_key(byte: u8) -> Key {
    match byte {
        CHORD => Key::Chord,
        0x03 => Key::Interrupt,
        b'0'..=b'9' => Key::Digit(byte - b'0'),
        b'\r' => Key::Enter,
        b' ' => Key::Scroll(isize::MAX),
        _ => Key::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(stream: &[u8], size: usize) -> Vec<Key> {
        let (mut keyboard, now) = (Keyboard::default(), Instant::now());
        let key = |chunk| match keyboard.sort(chunk, now) {
            Input::Key(key, _) if key != Key::Other => Some(key),
            _ => None,
        };
        stream.chunks(size).filter_map(key).collect()
    }

    #[test]
    fn no_reply_or_paste_is_a_key_however_it_is_cut() {
        let stream = b"\x1b[0n\x1b[?62;4c\x1b[12;3R\x1b[?2026;2$y\x1b]l\x1d2\r\x1b\\\x1bP1$r2\r\x1b\\\
                       \x1b]11;rgb:1/2/3\x07\x1b[?5u\x1b[<0;3;4M\x1b[200~\x1d2\r\x1b[93;5u\x1b[201~";
        for size in 1..=stream.len() {
            assert_eq!(keys(stream, size), [], "in reads of {size}");
        }
    }

    #[test]
    fn only_a_pressed_enter_sends_a_line() {
        let sends = |reads: &str| {
            let (mut keyboard, now) = (Keyboard::default(), Instant::now());
            reads.split('|').any(|keys| keyboard.holds_enter(keys.as_bytes(), now))
        };
        for reads in ["\r", "ls\r", "y\n", "\x1b[13u", "\x1b|\r", "\x1b[200~a\x1b[201~\r"] {
            assert!(sends(reads), "{reads:?}");
        }
        for reads in ["", "a", "\x1b\r", "\x1b[13;2u", "\x1b[200~a|\rb|\x1b[201~"] {
            assert!(!sends(reads), "{reads:?}");
        }
    }

    #[test]
    fn a_key_counts_among_replies_and_not_among_other_keys() {
        assert_eq!(keys(b"\x1d2\r", 1), [Key::Chord, Key::Digit(2), Key::Enter]);
        assert_eq!(keys(b"\x1d2\r", 3), []);
        assert_eq!(keys(b"\x1b\x1d", 1), [Key::Chord]);
        let found = Keyboard::default().sort(b"\x1b[0n\x1b[93;5u\x1b[0n", Instant::now());
        assert_eq!(found, Input::Key(Key::Chord, 4..11));
    }
}
