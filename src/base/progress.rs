//! A line on the terminal that says how far a long operation has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Most operations end sooner, and show nothing.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it clears the line.
pub struct Progress {
    label: &'static str,
    done: u64,
    total: Option<u64>,
    /// `None` where there is no terminal to draw on.
    due: Option<Instant>,
    shown: bool,
}

impl Progress {
    /// `label` says what is counted, as in "events verified".
    pub fn new(label: &'static str, total: Option<u64>) -> Self {
        let can_draw = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { label, done: 0, total, due: can_draw.then(|| Instant::now() + DELAY), shown: false }
    }

    /// For an operation that prints as it goes. On a terminal, that output is its progress.
    pub fn beside_output(label: &'static str, total: Option<u64>) -> Self {
        let mut progress = Self::new(label, total);
        progress.due.take_if(|_| io::stdout().is_terminal());
        progress
    }

    pub fn advance(&mut self, count: u64) {
        self.done += count;
        if self.due.is_some_and(|due| due <= Instant::now()) {
            let of = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
            draw(&format!("{}{of} {}", self.done, self.label));
            (self.due, self.shown) = (Some(Instant::now() + INTERVAL), true);
        }
    }

    /// Makes way for a message, until the next step.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.shown) {
            draw("");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn draw(line: &str) {
    let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
}
