//! Gives a stopped thread's call another path. The text goes on the thread's stack, below all that
//! is in use. Landlock then judges the call as it stands, and the filter has no rule about a path.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::sys::tracing::{Registers, poke};

/// A function may use this much below its stack pointer.
const RED_ZONE: u64 = 128;
/// What is free on any stack, even on one of Go's.
const ALWAYS_FREE: u64 = 448;

pub struct Rewrite {
    /// Of the argument that holds the path.
    pub index: usize,
    pub path: OsString,
    /// For `execve`: if there are any, the program's arguments become these, and then `rest`.
    pub words: Vec<OsString>,
    /// Addresses in the thread's memory, ending in 0.
    pub rest: Vec<u64>,
}

impl Rewrite {
    /// For a thread that is stopped at the start of the call.
    pub fn apply(&self, thread: Pid, mut registers: Registers) -> nix::Result<()> {
        let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
        for text in [&self.path].into_iter().chain(&self.words) {
            offsets.push(bytes.len() as u64);
            bytes.extend(text.as_bytes().iter().chain(&[0]));
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let length = (bytes.len() + 8 * (self.words.len() + self.rest.len())) as u64;
        let start = registers.stack_pointer().wrapping_sub(RED_ZONE + length) & !7;
        if length > ALWAYS_FREE && !is_on_main_stack(thread, registers.stack_pointer()) {
            return Err(Errno::E2BIG);
        }
        let text = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let list = offsets[1..].iter().map(|offset| start.wrapping_add(*offset));
        for (index, word) in text.chain(list).chain(self.rest.iter().copied()).enumerate() {
            poke(thread, start.wrapping_add(8 * index as u64), word)?;
        }
        let mut arguments = registers.arguments();
        arguments[self.index] = start;
        if !self.words.is_empty() {
            arguments[1] = start.wrapping_add(bytes.len() as u64);
        }
        registers.set_arguments(arguments);
        registers.put_in(thread)
    }
}

/// That one grows as needed.
fn is_on_main_stack(thread: Pid, address: u64) -> bool {
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|number| u64::from_str_radix(number, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let maps = std::fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().any(|line| line.ends_with("[stack]") && holds(line) == Some(true))
}
