//! Tells the supervisor of each program that the command executes.
//!
//! The call always goes on, and its arguments can be swapped after they are read here. So this is
//! evidence, and no rule may rest on it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::fcntl::readlinkat;
use nix::unistd::{AccessFlags, Pid, access};

use super::caller::{Caller, read_text};
use crate::keeper::channel::{Channel, Executed, KeeperMessage};

/// With the program's path, this keeps a message within the channel's size.
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
/// Divides every page size.
const BLOCK: u64 = 4096;
/// The processes that have ended are forgotten whenever there are this many more.
const SWEEP_AFTER: u64 = 1 << 14;
const MAX_ANCESTORS: usize = 64;

pub struct Commands {
    channel: Arc<Channel>,
    keeper: Pid,
    /// The command's first process, and the name of its program.
    agent: (Pid, OsString),
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    count: u64,
    /// The count when the turn began.
    earlier: u64,
    /// For each process that has executed a program: its start time, which tells it from a later
    /// one with its id, and the command of the agent's to which it belongs.
    known: HashMap<Pid, (u64, u64)>,
}

impl Commands {
    pub fn new(channel: Arc<Channel>, command: Pid, program: &Path) -> Self {
        let agent = (command, program.file_stem().unwrap_or_default().to_owned());
        Self { channel, keeper: Pid::this(), agent, state: Mutex::default() }
    }

    /// Returns whether this was a call to execute a program, which then has gone on. Without
    /// namespaces an `execve` is left to [`super::lookups`], since its program may be a private one.
    pub fn intercept(&self, caller: &Caller) -> bool {
        let executes = [libc::SYS_execve, libc::SYS_execveat].contains(&caller.call.number);
        if executes {
            if let Some(executed) = self.describe(caller) {
                let _ = self.channel.send(&KeeperMessage::Executed(executed), &[]);
            }
            if caller.call.number == libc::SYS_execve && !caller.redirects.spellings.is_empty() {
                return false;
            }
            let _ = caller.listener.resume(caller.call.id);
        }
        executes
    }

    /// What lives on into the next turn, as an agent in a shell does, starts commands of its own.
    pub fn start_turn(&self) {
        let mut state = self.lock();
        state.earlier = state.count;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` for a program that is not there, as most are in a search of `PATH`.
    fn describe(&self, caller: &Caller) -> Option<Executed> {
        let first = usize::from(caller.call.number == libc::SYS_execveat);
        let folder = if first == 1 { caller.int(0) } else { libc::AT_FDCWD };
        let program = match program(caller, folder, first) {
            Err(Errno::EPERM | Errno::EACCES) => "(unreadable)".into(),
            program => program.ok()?,
        };
        let (mut arguments, mut memory) =
            (Vec::new(), Memory { caller, start: None, block: [0; _] });
        let is_cut = memory.arguments(caller.argument(first + 1), &mut arguments).is_none();
        let (number, under) = self.place(caller, program.file_stem().unwrap_or_default());
        Some(Executed { number, under, program: program.into(), arguments, is_cut })
    }

    /// The new command's number, and that of the agent's command which started it.
    fn place(&self, caller: &Caller, name: &OsStr) -> (u64, Option<u64>) {
        let mut state = self.lock();
        state.count += 1;
        if state.count.is_multiple_of(SWEEP_AFTER) {
            state.known.retain(|process, _| nix::unistd::getpgid(Some(*process)).is_ok());
        }
        let (number, thread) = (state.count, caller.call.thread);
        let look_at = |process: Pid| {
            let is_below_the_agent = process != self.agent.0 && process != self.keeper;
            is_below_the_agent.then(|| parent_and_start(caller, process)).flatten()
        };
        let Some(own) = look_at(thread) else { return (number, None) };
        let (mut next, mut under) = (Some((thread, own)), None);
        for _ in 0..MAX_ANCESTORS {
            let Some((process, (parent, started))) = next else { break };
            if let Some((_, top)) = state.known.get(&process).filter(|known| known.0 == started) {
                under = Some(*top).filter(|top| *top > state.earlier);
                break;
            }
            next = look_at(parent).map(|found| (parent, found));
        }
        // Many an agent is a script that starts the real program, under the same name.
        let is_agent = name == self.agent.1 && !name.as_encoded_bytes().ends_with(b"sh");
        if under.is_some() || !is_agent {
            state.known.insert(thread, (own.1, under.unwrap_or(number)));
        }
        (number, under)
    }
}

fn program(caller: &Caller, folder: i32, index: usize) -> nix::Result<PathBuf> {
    let named = PathBuf::from(caller.string(index)?);
    let own = |folder: &str, inside: &str| {
        let rest = named.strip_prefix(folder).ok()?;
        let link = Path::new(&caller.call.thread.to_string()).join(inside).join(rest);
        Some(readlinkat(caller.processes, &link).map_or_else(|_| named.clone(), PathBuf::from))
    };
    let aliases = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
    if let Some(path) = aliases.into_iter().find_map(|(folder, inside)| own(folder, inside)) {
        return Ok(path);
    }
    if named.as_os_str().is_empty() {
        return caller.hint(folder).map(PathBuf::from);
    }
    let path =
        if named.is_absolute() { named } else { Path::new(&caller.hint(folder)?).join(named) };
    match access(&path, AccessFlags::X_OK) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => Err(Errno::ENOENT),
        _ => Ok(path.components().collect()),
    }
}

fn parent_and_start(caller: &Caller, process: Pid) -> Option<(Pid, u64)> {
    let stat = read_text(caller.processes, &format!("{process}/stat")).ok()?;
    // These are fields 4 and 22. The second is the name, which may hold anything.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((Pid::from_raw(fields.nth(1)?.parse().ok()?), fields.nth(17)?.parse().ok()?))
}

/// The caller's memory, a block at a time, since arguments mostly lie side by side.
struct Memory<'a> {
    caller: &'a Caller<'a>,
    start: Option<u64>,
    block: [u8; BLOCK as usize],
}

impl Memory<'_> {
    /// From `address` to the end of its block.
    fn at(&mut self, address: u64) -> Option<&[u8]> {
        let start = address - address % BLOCK;
        if self.start.take() != Some(start) {
            self.caller.read_into(start, &mut self.block).ok()?;
        }
        self.start = Some(start);
        Some(&self.block[(address - start) as usize..])
    }

    /// `None` unless `arguments` gets all of them.
    fn arguments(&mut self, list: u64, arguments: &mut Vec<OsString>) -> Option<()> {
        let mut pointers = Vec::new();
        while list != 0 && pointers.len() < MAX_ARGUMENT_BYTES / 4 {
            let place = list.checked_add(8 * pointers.len() as u64)?;
            match u64::from_ne_bytes(*self.at(place)?.first_chunk()?) {
                0 => break,
                pointer => pointers.push(pointer),
            }
        }
        let mut room = MAX_ARGUMENT_BYTES;
        for pointer in pointers {
            let mut word = Vec::new();
            while word.len() < room {
                let rest = self.at(pointer.checked_add(word.len() as u64)?)?;
                let end = memchr::memchr(0, rest);
                word.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
                if end.is_some() {
                    break;
                }
            }
            let Some(left) = room.checked_sub(word.len() + 5) else {
                // At a space, since redaction would not know half a key.
                word.truncate(room);
                word.truncate(word.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
                arguments.push(OsString::from_vec(word));
                return None;
            };
            room = left;
            arguments.push(OsString::from_vec(word));
        }
        Some(())
    }
}
