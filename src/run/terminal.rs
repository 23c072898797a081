//! The relay between the user's terminal and the command's private one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::termios::{
    LocalFlags, OutputFlags, SetArg, SpecialCharacterIndices, tcdrain, tcgetattr, tcsetattr,
};
use nix::unistd::{Pid, tcgetpgrp};

use super::dialog::{Dialog, Size};
use super::keyboard::Keyboard;
use super::screen_modes::ScreenModes;
use crate::approvals::{Answer, Asked};
use crate::keeper::terminal::{CHUNK, Terminal};
use crate::sys::terminal::{set_window_size, window_size};

/// A shell sends no signal when `fg` brings back a job that is running, so we look this often.
const FOREGROUND_CHECK: Duration = Duration::from_millis(50);

/// Input that the command has not taken. Only while a question waits can it pile up.
const MAX_TYPED: usize = 16 << 20;

pub struct Relay {
    terminal: Terminal,
    /// The private terminal's outer end, until either side hangs up.
    outer_end: Option<File>,
    /// The command has asked for the keyboard, or is interactive.
    wants_keys: bool,
    has_keys: bool,
    /// The terminal's settings were read while the run was in the foreground.
    knows_settings: bool,
    /// Typed, and not yet taken by the private terminal.
    typed: Vec<u8>,
    modes: ScreenModes,
    /// Set if the run asks.
    dialog: Option<Dialog>,
    /// The rows that the dialog has taken from the private terminal.
    reserved_rows: u16,
    answer: Option<(String, Answer)>,
    keyboard: Keyboard,
    /// The job whose messages a model route sees. Its Enter may only answer its own question.
    routed_job: Option<Pid>,
}

impl Relay {
    pub fn new(terminal: Terminal, outer_end: OwnedFd, asks: bool) -> io::Result<Self> {
        fcntl(&outer_end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let wants_keys = terminal.is_interactive;
        let mut relay = Self {
            terminal,
            outer_end: Some(outer_end.into()),
            wants_keys,
            has_keys: false,
            knows_settings: wants_keys,
            typed: Vec::new(),
            modes: ScreenModes::default(),
            dialog: asks.then(Dialog::default),
            reserved_rows: 0,
            answer: None,
            keyboard: Keyboard::default(),
            routed_job: None,
        };
        relay.resume();
        Ok(relay)
    }

    pub fn has_keys(&self) -> bool {
        self.has_keys
    }

    /// A route has seen a message of the user's, so it will tell the turns of the job in front.
    pub fn leave_turns_to_the_route(&mut self) {
        self.routed_job = self.job();
    }

    /// The private terminal's foreground process group.
    fn job(&self) -> Option<Pid> {
        tcgetpgrp(self.outer_end.as_ref()?).ok()
    }

    /// From the background this stops the supervisor, as it would any job, until `fg`.
    pub fn take_keys(&mut self) {
        self.wants_keys = true;
        if !self.knows_settings && self.learn_settings().is_err() {
            return;
        }
        self.typed.extend(self.terminal.typed_ahead());
        self.has_keys =
            tcsetattr(&*self.terminal.device, SetArg::TCSADRAIN, &self.terminal.raw()).is_ok();
    }

    /// A background job starts while the shell's line editor has the terminal set its own way.
    fn learn_settings(&mut self) -> nix::Result<()> {
        // This is the call that waits for `fg`.
        tcdrain(&*self.terminal.device)?;
        self.terminal.settings = tcgetattr(&*self.terminal.device)?;
        if let Some(outer_end) = &self.outer_end {
            tcsetattr(outer_end, SetArg::TCSANOW, &self.terminal.settings)?;
        }
        self.knows_settings = true;
        Ok(())
    }

    /// Whether a question can be answered here now.
    pub fn can_ask(&self) -> bool {
        self.has_keys && self.size().is_some()
    }

    /// Shows the question that waits, with how many are behind it, and what went wrong with answers.
    pub fn present(&mut self, waiting: Option<(&Asked, usize)>, failures: &mut Vec<String>) {
        let size = self
            .dialog
            .as_ref()
            .filter(|it| waiting.is_some() || !it.is_idle() || !failures.is_empty());
        let size = size.and_then(|_| self.size()).filter(|_| self.has_keys);
        let Some((dialog, size)) = self.dialog.as_mut().zip(size) else {
            return self.put_dialog_away();
        };
        dialog.show(waiting);
        failures.drain(..).for_each(|failure| dialog.tell(failure));
        let (text, rows) = (dialog.draw(size, &self.modes), dialog.reserved_rows());
        self.write_own(&text, rows);
    }

    fn put_dialog_away(&mut self) {
        if let Some(text) = self.dialog.as_mut().map(Dialog::put_away) {
            self.write_own(&text, 0);
        }
    }

    fn write_own(&mut self, text: &str, reserved_rows: u16) {
        if !text.is_empty() {
            self.save_undo();
            let _ = self.write_to_screen(text.as_bytes());
        }
        if std::mem::replace(&mut self.reserved_rows, reserved_rows) != reserved_rows {
            self.resize();
        }
    }

    pub fn is_showing_question(&self) -> bool {
        self.dialog.as_ref().is_some_and(Dialog::is_open)
    }

    /// The id of a question that the user has answered here, and the answer.
    pub fn take_answer(&mut self) -> Option<(String, Answer)> {
        self.answer.take()
    }

    /// `None` if there is no room for a question.
    fn size(&self) -> Option<Size> {
        let size = window_size(self.terminal.device.as_fd()).ok()?;
        let size = Size { rows: size.ws_row.into(), columns: size.ws_col.into() };
        (size.rows >= 10 && size.columns >= 30).then_some(size)
    }

    fn save_undo(&self) {
        let undo =
            self.dialog.iter().map(Dialog::undo).chain([self.modes.undo()]).collect::<String>();
        let file = &self.terminal.undo;
        let _ = file.write_all_at(undo.as_bytes(), 0).and(file.set_len(undo.len() as u64));
    }

    pub fn pause(&mut self) {
        self.put_dialog_away();
        self.show();
        if std::mem::take(&mut self.has_keys) {
            self.terminal.restore();
        }
    }

    pub fn resume(&mut self) {
        if self.wants_keys && self.terminal.is_ours() {
            self.take_keys();
        }
        self.resize();
    }

    pub fn resize(&mut self) {
        self.dialog.iter_mut().filter(|dialog| !dialog.is_idle()).for_each(Dialog::invalidate);
        if let (Some(outer_end), Ok(mut size)) =
            (&self.outer_end, window_size(self.terminal.device.as_fd()))
        {
            size.ws_row = size.ws_row.saturating_sub(self.reserved_rows);
            let _ = set_window_size(outer_end.as_fd(), &size);
        }
    }

    /// How long [`Relay::pump`] can wait when no source is ready.
    pub fn patience(&self) -> Option<Duration> {
        let draw_at = self.dialog.as_ref().and_then(Dialog::deadline);
        let until_drawing = draw_at.map(|at| at.saturating_duration_since(Instant::now()));
        self.awaits_foreground().then_some(FOREGROUND_CHECK).into_iter().chain(until_drawing).min()
    }

    fn awaits_foreground(&self) -> bool {
        self.wants_keys && !self.has_keys && self.outer_end.is_some()
    }

    /// The private terminal, then the keyboard if it should be read.
    pub fn sources(&self) -> Vec<PollFd<'_>> {
        let Some(outer_end) = &self.outer_end else { return Vec::new() };
        let mut wanted = PollFlags::empty();
        wanted.set(PollFlags::POLLIN, !self.is_showing_question());
        wanted.set(PollFlags::POLLOUT, !self.typed.is_empty());
        // A command that takes no keys must not keep the user from a question.
        let has_question = self.dialog.as_ref().is_some_and(|dialog| !dialog.is_idle());
        let reads_keys = self.has_keys && (self.typed.is_empty() || has_question);
        let keyboard = PollFd::new(self.terminal.device.as_fd(), PollFlags::POLLIN);
        [PollFd::new(outer_end.as_fd(), wanted)]
            .into_iter()
            .chain(reads_keys.then_some(keyboard))
            .collect()
    }

    /// `ready` says which of [`Relay::sources`] are. `announce` is called before a key is passed
    /// on that makes a signal, and `on_enter` before an Enter is that starts a turn.
    pub fn pump(&mut self, ready: &[bool], announce: impl FnMut(Signal), on_enter: impl FnOnce()) {
        if ready.get(1) == Some(&true) {
            let mut keys = [0; CHUNK];
            match (&*self.terminal.device).read(&mut keys) {
                Ok(length @ 1..) => {
                    let mut keys = keys[..length].to_vec();
                    self.answer = self.dialog.as_mut().and_then(|it| it.take_keys(&mut keys));
                    let is_entered = self.keyboard.holds_enter(&keys, Instant::now());
                    if is_entered && self.routed_job.is_none_or(|job| self.job() != Some(job)) {
                        on_enter();
                    }
                    self.typed.extend(keys.iter().take(MAX_TYPED.saturating_sub(self.typed.len())));
                }
                Err(error) if is_passing(&error) => {}
                // The user's terminal has hung up, so the private one does too.
                _ => self.outer_end = None,
            }
        }
        if let Some(outer_end) = self.outer_end.as_mut().filter(|_| !self.typed.is_empty()) {
            signals_in(&self.typed, outer_end).for_each(announce);
            let taken = outer_end.write(&self.typed).unwrap_or(0);
            self.typed.drain(..taken);
        }
        if ready.first() == Some(&true) && !self.is_showing_question() {
            self.show_some();
        }
        if self.awaits_foreground() {
            self.resume();
        }
    }

    /// Shows what the private terminal holds now, which is far less than this many chunks.
    fn show(&mut self) {
        let _ = (0..64).all(|_| self.show_some());
    }

    fn show_some(&mut self) -> bool {
        let Some(outer_end) = &mut self.outer_end else { return false };
        let mut output = [0; CHUNK];
        let shown = match outer_end.read(&mut output) {
            Ok(length @ 1..) => {
                if self.modes.follow(&output[..length]) {
                    self.save_undo();
                }
                self.dialog.iter_mut().for_each(|dialog| dialog.follow(&output[..length]));
                self.write_to_screen(&output[..length])
            }
            Err(error) if is_passing(&error) => return false,
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        };
        if shown.is_err() {
            self.outer_end = None;
        }
        shown.is_ok()
    }

    fn write_to_screen(&self, output: &[u8]) -> io::Result<()> {
        let adds_returns =
            self.terminal.settings.output_flags.contains(OutputFlags::OPOST | OutputFlags::ONLCR)
                && !(self.has_keys && self.terminal.streams[1]);
        let plain = adds_returns.then(|| output.replace("\r\n", "\n"));
        let (mut rest, mut screen) = (plain.as_deref().unwrap_or(output), &*self.terminal.screen);
        while !rest.is_empty() {
            match screen.write(rest) {
                Ok(length) => rest = &rest[length..],
                // Another program may have made the terminal non-blocking.
                Err(error) if is_passing(&error) => {
                    _ = poll(
                        &mut [PollFd::new(screen.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    )
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.put_dialog_away();
        self.show();
        self.terminal.leave_screen_modes();
        self.pause();
    }
}

/// What Ctrl-C and Ctrl-\ among `keys` will make, as `terminal` is set now.
fn signals_in(keys: &[u8], terminal: &File) -> impl Iterator<Item = Signal> + use<> {
    let settings =
        tcgetattr(terminal).ok().filter(|now| now.local_flags.contains(LocalFlags::ISIG));
    let made = |(key, signal): (SpecialCharacterIndices, Signal)| {
        keys.contains(&settings.as_ref()?.control_chars[key as usize]).then_some(signal)
    };
    [
        (SpecialCharacterIndices::VINTR, Signal::SIGINT),
        (SpecialCharacterIndices::VQUIT, Signal::SIGQUIT),
    ]
    .map(made)
    .into_iter()
    .flatten()
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
