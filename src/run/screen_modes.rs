//! The modes that a full-screen program switches on by escape sequences. One that is killed leaves
//! them on, and the user's shell then has no cursor, or fills with mouse reports.

use std::collections::BTreeSet;

const ESCAPE: u8 = 0x1b;
/// Longer than any sequence that matters here.
const MAX_SEQUENCE: usize = 64;
/// Terminals keep no more keyboard modes than this.
const MAX_PUSHED: u32 = 16;

/// Line wrapping and the cursor.
const USUALLY_ON: [u32; 2] = [7, 25];
/// Cursor keys, the alternate screen, the mouse, and reports of focus, pastes, colours and size.
const USUALLY_OFF: [u32; 16] =
    [1, 47, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 1047, 1049, 2004, 2026, 2031, 2048];

#[derive(Default)]
pub struct ScreenModes {
    /// After the escape character, while a sequence is unfinished.
    sequence: Option<Vec<u8>>,
    changed: BTreeSet<u32>,
    /// Levels of the kitty keyboard protocol.
    pushed: u32,
    modifies_keys: bool,
}

impl ScreenModes {
    /// Returns whether a mode was set or reset.
    pub fn follow(&mut self, mut output: &[u8]) -> bool {
        let mut any = false;
        loop {
            let Some(mut sequence) = self.sequence.take() else {
                let Some(start) = memchr::memchr(ESCAPE, output) else { return any };
                (self.sequence, output) = (Some(Vec::new()), &output[start + 1..]);
                continue;
            };
            let next = output.split_off_first();
            match (next, &sequence[..]) {
                (None, _) => {
                    self.sequence = Some(sequence);
                    return any;
                }
                (Some(&ESCAPE), _) => self.sequence = Some(Vec::new()),
                (Some(&last @ b'@'..=b'~'), [b'[', kind, numbers @ ..]) => {
                    any |= self.apply(*kind, numbers, last)
                }
                (Some(&byte @ b'['), []) | (Some(&byte @ b'0'..=b'?'), [b'[', ..]) => {
                    sequence.push(byte);
                    self.sequence = (sequence.len() < MAX_SEQUENCE).then_some(sequence);
                }
                _ => {}
            }
        }
    }

    fn apply(&mut self, kind: u8, numbers: &[u8], last: u8) -> bool {
        let numbers = numbers.split(|byte| *byte == b';');
        let mut numbers = numbers.filter_map(|text| str::from_utf8(text).ok()?.parse::<u32>().ok());
        match (kind, last) {
            (b'?', b'h' | b'l') => {
                let unusual: &[u32] = if last == b'h' { &USUALLY_OFF } else { &USUALLY_ON };
                for mode in numbers {
                    self.changed.remove(&mode);
                    self.changed.extend(unusual.contains(&mode).then_some(mode));
                }
            }
            (b'>', b'u') => self.pushed = MAX_PUSHED.min(self.pushed + 1),
            (b'<', b'u') => self.pushed = self.pushed.saturating_sub(numbers.next().unwrap_or(1)),
            (b'>', b'm') if numbers.next() == Some(4) => {
                self.modifies_keys = numbers.next().is_some_and(|level| level > 0)
            }
            _ => return false,
        }
        true
    }

    pub fn is_on_alternate_screen(&self) -> bool {
        [47, 1047, 1049].iter().any(|mode| self.changed.contains(mode))
    }

    /// Whether the kitty protocol may have changed what plain keys send.
    pub fn encodes_keys(&self) -> bool {
        self.pushed > 0
    }

    /// What to write in order to leave them all. Empty after a program that tidied up.
    pub fn undo(&self) -> String {
        // Each screen has keyboard modes of its own, so these come first.
        let mut text = "\x1b[<u".repeat(self.pushed as usize);
        text.extend(self.modifies_keys.then_some("\x1b[>4m"));
        for mode in &self.changed {
            text += &format!("\x1b[?{mode}{}", if USUALLY_ON.contains(mode) { 'h' } else { 'l' });
        }
        text
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_left_on_is_undone_however_the_output_is_cut() {
        let output = b"a\x1b[?1049h\x1b[1m\x1b[?25l\x1b\x1b[?1000;2004;3h\x1b[>1u\x1b[>1u\x1b[<u\
                       \x1b[>4;2m\x1b[?2004l[?7l";
        for size in 1..=output.len() {
            let mut modes = super::ScreenModes::default();
            output.chunks(size).for_each(|chunk| _ = modes.follow(chunk));
            assert_eq!(modes.undo(), "\x1b[<u\x1b[>4m\x1b[?25h\x1b[?1000l\x1b[?1049l");
        }
    }
}
