//! A question on the user's terminal, which the command is drawing on too.
//!
//! While one waits, the command's terminal is a row shorter, and the last row names the question.
//! Only a chord opens it. Then the command's output is held back, so all that the user sees is
//! ours, and an answer is a digit and Enter, each pressed on its own.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use super::keyboard::{Input, Key, Keyboard, Position};
use super::screen_modes::ScreenModes;
use crate::approvals::{Answer, Asked};
use crate::base::text::printable;

/// Keys that come sooner after the chord were pressed before the question could be read.
const READING_TIME: Duration = Duration::from_millis(400);
/// The command may have drawn over the row. It is drawn again after this pause in the output.
const QUIET: Duration = Duration::from_millis(40);
/// And after this long in any case, even if that cuts a sequence of the command's.
const OVERDUE: Duration = Duration::from_millis(600);
/// A program redraws when its size changes, so it gets another for long enough to notice.
const REDRAW_TIME: Duration = Duration::from_millis(400);
const LINGER: Duration = Duration::from_secs(6);

/// Undoes what the command could have set to bend our text: an unfinished sequence, held updates,
/// margins, another alphabet, concealment.
const PLAIN: &str = "\x1b[?2026l\x1b[?6l\x1b(B\x0f\x1b[0m";
const CANCEL: &str = "\x18\x1b\\";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Default)]
pub struct Dialog {
    /// The oldest question, and how many wait behind it.
    waiting: Option<(Asked, usize)>,
    /// A line to show for a moment, such as why an answer failed.
    message: Option<(String, Instant)>,
    open: Option<Open>,
    keyboard: Keyboard,
    output: Position,
    is_in_character: bool,
    last_output: Option<Instant>,
    /// Since when the screen has not shown what it should.
    stale_since: Option<Instant>,
    must_ring: bool,
    /// The size at which the last row was taken.
    row: Option<Size>,
    /// What gives the whole screen back, while the open question covers it.
    uncover: Option<String>,
    redraw_until: Option<Instant>,
}

struct Open {
    since: Instant,
    selected: Option<Answer>,
    first_line: usize,
    page: usize,
}

impl Dialog {
    pub fn show(&mut self, waiting: Option<(&Asked, usize)>) {
        let shown = self.waiting.as_ref().map(|(asked, more)| (&asked.id, *more));
        let wanted = waiting.map(|(asked, more)| (&asked.id, more));
        if shown == wanted {
            return;
        }
        if shown.map(|(id, _)| id) != wanted.map(|(id, _)| id) {
            // Keys that were meant for one question must not answer the next.
            (self.open, self.must_ring) = (None, wanted.is_some());
        }
        self.waiting = waiting.map(|(asked, more)| (asked.clone(), more));
        self.invalidate();
    }

    pub fn tell(&mut self, message: String) {
        self.message = Some((message, Instant::now() + LINGER));
        self.invalidate();
    }

    pub fn invalidate(&mut self) {
        self.stale_since.get_or_insert_with(Instant::now);
    }

    /// While it is, the command's output must wait.
    pub fn is_open(&self) -> bool {
        self.open.is_some() || self.uncover.is_some()
    }

    /// Nothing of ours is on the screen, or due there.
    pub fn is_idle(&self) -> bool {
        !self.has_line() && !self.is_open() && self.row.is_none() && self.redraw_until.is_none()
    }

    /// How many rows the command must do without.
    pub fn reserved_rows(&self) -> u16 {
        if self.redraw_until.is_some() { 2 } else { u16::from(self.has_line()) }
    }

    fn has_line(&self) -> bool {
        self.waiting.is_some() || self.message.is_some()
    }

    pub fn follow(&mut self, output: &[u8]) {
        self.output = output.iter().fold(self.output, |position, byte| position.after(*byte));
        let tail = &output[output.len().saturating_sub(4)..];
        self.is_in_character = tail.utf8_chunks().last().is_some_and(|it| !it.invalid().is_empty());
        self.last_output = Some(Instant::now());
        if self.has_line() {
            self.invalidate();
        }
    }

    /// Takes out of `typed` what is not for the command. Gives the question's id and its answer.
    pub fn take_keys(&mut self, typed: &mut Vec<u8>) -> Option<(String, Answer)> {
        let now = Instant::now();
        let input = self.keyboard.sort(typed, now);
        let (asked, _) = self.waiting.as_ref()?;
        let Some(open) = &mut self.open else {
            if let Input::Key(Key::Chord, place) = input {
                typed.drain(place);
                self.open = Some(Open { since: now, selected: None, first_line: 0, page: 1 });
                self.invalidate();
            }
            return None;
        };
        let key = match input {
            // The command may be waiting for them.
            Input::Reports => return None,
            Input::Key(key, place) => {
                typed.drain(place);
                key
            }
            Input::Text => {
                typed.clear();
                Key::Other
            }
        };
        let mut given = None;
        match key {
            Key::Chord | Key::Interrupt => self.open = None,
            _ if now - open.since < READING_TIME => {}
            Key::Digit(digit) => {
                let mut offered = asked.question.answers.iter().copied();
                open.selected = offered.find(|answer| digit_of(*answer) == digit);
            }
            Key::Enter => given = open.selected.map(|answer| (asked.id.clone(), answer)),
            Key::Scroll(lines) => {
                let lines = lines.clamp(-(open.page as isize), open.page as isize);
                open.first_line = open.first_line.saturating_add_signed(lines);
            }
            Key::Other => open.selected = None,
        }
        self.open.take_if(|_| given.is_some());
        self.invalidate();
        given
    }

    /// When [`Self::draw`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let message_until = self.message.as_ref().map(|(_, until)| *until);
        [self.draw_at(), message_until, self.redraw_until].into_iter().flatten().min()
    }

    fn draw_at(&self) -> Option<Instant> {
        self.stale_since.map(|since| {
            let is_between = self.output == Position::Outside && !self.is_in_character;
            match self.last_output {
                _ if self.is_open() => since,
                Some(last) if is_between => (last + QUIET).min(since + OVERDUE),
                Some(_) => since + OVERDUE,
                None => since,
            }
        })
    }

    /// What to write to the screen now.
    pub fn draw(&mut self, size: Size, modes: &ScreenModes) -> String {
        let (now, mut text) = (Instant::now(), String::new());
        self.redraw_until.take_if(|until| now >= *until);
        if self.message.take_if(|(_, until)| now >= *until).is_some() {
            self.invalidate();
        }
        if self.draw_at().is_none_or(|at| now < at) {
            return text;
        }
        self.stale_since = None;
        if self.open.is_none() && (self.uncover.is_some() || self.row.is_some() && !self.has_line())
        {
            text = self.clear();
            self.redraw_until = Some(now + REDRAW_TIME);
        }
        if self.has_line() && std::mem::take(&mut self.output) != Position::Outside {
            text += CANCEL;
        }
        if self.open.is_some() {
            if self.uncover.is_none() {
                text += &self.clear();
                text += &self.cover(modes);
            }
            self.draw_question(size, &mut text);
        } else if self.has_line() {
            self.draw_row(size, &mut text);
        }
        text
    }

    /// What gives the screen back to the command.
    pub fn undo(&self) -> String {
        let row =
            self.row.map(|size| format!("\x1b7\x1b[r\x1b[{};1H\x1b[0m\x1b[2K\x1b8", size.rows));
        self.uncover.iter().cloned().chain(row).collect()
    }

    /// For when the keyboard is no longer ours.
    pub fn put_away(&mut self) -> String {
        (self.waiting, self.message, self.open) = (None, None, None);
        (self.stale_since, self.redraw_until) = (None, None);
        self.clear()
    }

    fn clear(&mut self) -> String {
        let text = self.undo();
        (self.uncover, self.row) = (None, None);
        text
    }

    /// The terminal keeps the main screen for us. The alternate one the command must draw again.
    fn cover(&mut self, modes: &ScreenModes) -> String {
        let (enter, leave) = match modes.is_on_alternate_screen() {
            true => ("\x1b7", "\x1b[0m\x1b[2J\x1b8"),
            false => ("\x1b[?1049h", "\x1b[?1049l"),
        };
        let (push, pop) = if modes.encodes_keys() { ("\x1b[>0u", "\x1b[<u") } else { ("", "") };
        self.uncover = Some(format!("{pop}{leave}"));
        format!("{enter}{push}\x1b[?69l\x1b[r")
    }

    fn draw_row(&mut self, size: Size, text: &mut String) {
        let (about, help) = match (&self.message, &self.waiting) {
            (Some((message, _)), _) => (printable(message), String::new()),
            (_, Some((asked, 0))) => (format!("{}?", asked.question), " Ctrl-] to answer ".into()),
            (_, Some((asked, more))) => {
                (format!("{}?", asked.question), format!(" {more} more; Ctrl-] to answer "))
            }
            (None, None) => return,
        };
        if self.row.replace(size) != Some(size) {
            // Scrolls by a line if the cursor is on the last row.
            *text += "\x1bD\x1b[A";
        }
        text.extend(std::mem::take(&mut self.must_ring).then_some('\x07'));
        let room = size.columns.saturating_sub(help.len() + 1).max(2);
        let about = wrap(&format!(" ari-supervise: {about}"), room).swap_remove(0);
        let (rows, gap) = (size.rows, room.saturating_sub(about.chars().map(width).sum()));
        let _ = write!(
            text,
            "\x1b7{PLAIN}\x1b[1;{}r\x1b[{rows};1H\x1b[2K\x1b[7m{about}{:gap$}{help}\x1b8",
            rows - 1,
            ""
        );
    }

    fn draw_question(&mut self, size: Size, text: &mut String) {
        let (Some((asked, _)), Some(open)) = (&self.waiting, &mut self.open) else { return };
        let question = &asked.question;
        let styled = |style: &'static str, line: &str| {
            let rows = wrap(&printable(line.replace('\t', "    ")), size.columns - 2);
            rows.into_iter().map(move |row| (style, row))
        };
        let mut body = Vec::from_iter(styled("1", &format!("ari-supervise: {question}?")));
        body.extend(styled("2", &format!("run {} in {}", asked.run, asked.workspace)));
        body.extend([""].into_iter().chain(question.detail.lines()).flat_map(|it| styled("", it)));
        for line in question.diff.iter().flat_map(|diff| [""].into_iter().chain(diff.split('\n'))) {
            let colours = [('+', "32"), ('-', "31"), ('@', "36")];
            let colour = colours.iter().find(|(sign, _)| line.starts_with(*sign));
            body.extend(styled(colour.map_or("", |(_, colour)| colour), line));
        }

        let mut foot = Vec::new();
        for &answer in &question.answers {
            let (style, mark) = if open.selected == Some(answer) { ("7", '>') } else { ("", ' ') };
            foot.extend(styled(style, &format!("{mark} {} {answer:12}", digit_of(answer))));
        }
        foot.extend(styled("2", "Press a number, then Enter. Ctrl-] goes back without an answer."));
        open.page = size.rows.saturating_sub(foot.len() + 1).max(1);
        open.first_line = open.first_line.min(body.len().saturating_sub(open.page));
        let below = body.len().saturating_sub(open.first_line + open.page);
        let more = match below {
            0 => ("", String::new()),
            _ => ("33", format!("{below} more lines: Space or the arrows scroll")),
        };
        let shown = body.into_iter().skip(open.first_line).take(open.page);
        let _ = write!(text, "{PLAIN}\x1b[2J");
        for (number, (style, line)) in shown.chain([more]).chain(foot).take(size.rows).enumerate() {
            let _ = write!(text, "\x1b[{};2H\x1b[{style}m{line}\x1b[0m", number + 1);
        }
    }
}

/// The same for every question, so that a habit never picks a wider answer.
fn digit_of(answer: Answer) -> u8 {
    answer as u8 + 1
}

/// At most: a row must never run over.
fn width(character: char) -> usize {
    if character < '\u{1100}' { 1 } else { 2 }
}

/// Never empty. It breaks at a space where that costs little of the row.
fn wrap(line: &str, columns: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for character in line.chars() {
        if used + width(character) > columns && !row.is_empty() {
            let space = row.rfind(' ').filter(|space| row.len() - space < columns / 4);
            let rest = space.map(|space| row.split_off(space + 1)).unwrap_or_default();
            rows.push(std::mem::replace(&mut row, rest));
            used = row.chars().map(width).sum();
        }
        row.push(character);
        used += width(character);
    }
    rows.push(row);
    rows
}
