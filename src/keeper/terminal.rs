//! The user's terminal, which whoever survives a run puts back in order.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};

/// The most that is read from a terminal at once.
pub const CHUNK: usize = 16 << 10;

#[derive(Clone)]
pub struct Terminal {
    /// The first stream that is a terminal.
    pub device: Arc<File>,
    /// The same terminal, through a stream that is open for writing.
    pub screen: Arc<File>,
    /// What would undo the command's screen modes. It is a file, so that the keeper has it too.
    pub undo: Arc<File>,
    /// As they were at launch.
    pub settings: Termios,
    /// Which of stdin, stdout and stderr are terminals.
    pub streams: [bool; 3],
    /// The run is a foreground job of its own, not part of a pipeline.
    pub is_interactive: bool,
}

impl Terminal {
    pub fn among(streams: &[OwnedFd; 3]) -> io::Result<Option<Self>> {
        let are_terminals = streams.each_ref().map(IsTerminal::is_terminal);
        let first_of = |order: [usize; 3]| order.into_iter().find(|index| are_terminals[*index]);
        let Some((device, screen)) = first_of([0, 1, 2]).zip(first_of([1, 2, 0])) else {
            return Ok(None);
        };
        let copy = |index: usize| streams[index].try_clone().map(|fd| Arc::new(File::from(fd)));
        let (device, screen) = (copy(device)?, copy(screen)?);
        let settings = tcgetattr(&*device)?;
        let undo = Arc::new(crate::sys::files::scratch("screen-modes")?);
        let mut terminal =
            Self { device, screen, undo, settings, streams: are_terminals, is_interactive: false };
        // Output that can be sought goes to a file, not to a pager that wants the keyboard.
        let is_alone = are_terminals[1]
            || nix::unistd::lseek(&streams[1], 0, nix::unistd::Whence::SeekCur).is_ok();
        terminal.is_interactive = are_terminals[0] && is_alone && terminal.is_ours();
        Ok(Some(terminal))
    }

    /// Not while another job is in the foreground. A terminal that does not control us has no jobs.
    pub fn is_ours(&self) -> bool {
        tcgetpgrp(&*self.device).map_or(true, |group| group == getpgrp())
    }

    /// Every key goes to the private terminal, which does the echo and makes the signals.
    pub fn raw(&self) -> Termios {
        let mut raw = self.settings.clone();
        cfmakeraw(&mut raw);
        // The rest of the pipeline writes here too, and counts on its newlines.
        if !self.streams[1] {
            raw.output_flags = self.settings.output_flags;
        }
        raw
    }

    /// The lines typed before the run. Raw mode would turn a Ctrl-D among them into a NUL.
    pub fn typed_ahead(&self) -> Vec<u8> {
        let is_cooked = |now: Termios| now.local_flags.contains(LocalFlags::ICANON);
        let (mut typed, mut line) = (Vec::new(), [0; CHUNK]);
        let mut source = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        while self.is_ours()
            && tcgetattr(&*self.device).is_ok_and(is_cooked)
            && poll(&mut source, PollTimeout::ZERO) == Ok(1)
            && source[0].revents() == Some(PollFlags::POLLIN)
            && typed.len() < CHUNK
            && let Ok(length) = (&*self.device).read(&mut line)
        {
            typed.extend_from_slice(&line[..length]);
            if !line[..length].ends_with(b"\n") {
                typed.push(self.settings.control_chars[SpecialCharacterIndices::VEOF as usize]);
            }
        }
        typed
    }

    /// Once the command has ended.
    pub fn leave_screen_modes(&self) {
        let mut undo = [0; 512];
        let length = self.undo.read_at(&mut undo, 0).unwrap_or(0);
        let _ = (&*self.screen).write_all(&undo[..length]).and(self.undo.set_len(0));
    }

    /// Does nothing if someone else has set the terminal since. Unread input is dropped: it may be
    /// the terminal's answer to a query of the command's, and the shell would take it as typed.
    pub fn restore(&self) {
        let modes = |settings: &Termios| {
            (settings.input_flags, settings.output_flags, settings.local_flags)
        };
        if self.is_ours()
            && tcgetattr(&*self.device).is_ok_and(|now| modes(&now) == modes(&self.raw()))
        {
            let _ = tcsetattr(&*self.device, SetArg::TCSAFLUSH, &self.settings);
        }
    }
}
