//! Holds a process cap where the kernel does not: `RLIMIT_NPROC` spares root, and without a user
//! namespace it counts the user's other processes too.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::caller::{Status, read_text};
use super::calls::{Answer, Reply};
use super::tree::Tree;

/// By then a fork that left no trace is taken to have failed, or its child to have ended.
const LONGEST_FORK: Duration = Duration::from_secs(1);

pub struct Forks {
    cap: u64,
    /// No fewer than the run has. Only a count from /proc lowers it.
    most_tasks: u64,
    allowed: Vec<Allowed>,
}

/// A fork that was let through, whose child may not show in /proc yet.
struct Allowed {
    thread: Pid,
    offspring: Offspring,
    at: Instant,
}

/// A thread's children, and the number of threads in its process.
type Offspring = (String, u64);

impl Forks {
    pub fn new(cap: u32) -> Self {
        Self { cap: cap.into(), most_tasks: 1, allowed: Vec::new() }
    }

    pub fn admit(&mut self, tree: &Tree, thread: Pid) -> Answer {
        self.allowed.retain(|earlier| earlier.thread != thread);
        if self.most_tasks >= self.cap {
            // In this order, so that a child which appears in between is counted at least once.
            self.allowed.retain(|earlier| earlier.may_be_under_way(tree));
            let threads = |process| Status::of(tree.processes(), process)?.number("Threads", 10);
            let counted: u64 = tree.members().into_iter().flat_map(threads).sum();
            self.most_tasks = counted + self.allowed.len() as u64;
            if self.most_tasks >= self.cap {
                return Err(Errno::EAGAIN);
            }
        }
        let (offspring, _) = look_at(tree, thread)?;
        self.allowed.push(Allowed { thread, offspring, at: Instant::now() });
        self.most_tasks += 1;
        Ok(Reply::Continue)
    }
}

impl Allowed {
    fn may_be_under_way(&self, tree: &Tree) -> bool {
        self.at.elapsed() < LONGEST_FORK
            && look_at(tree, self.thread)
                .is_ok_and(|(now, is_busy)| is_busy && now == self.offspring)
    }
}

/// Also whether the thread is running or in an uninterruptible wait, as it is during a fork.
fn look_at(tree: &Tree, thread: Pid) -> nix::Result<(Offspring, bool)> {
    let status = Status::of(tree.processes(), thread)?;
    let children = read_text(tree.processes(), &format!("{thread}/task/{thread}/children"));
    let offspring = (children.unwrap_or_default(), status.number("Threads", 10)?);
    Ok((offspring, matches!(status.state(), Some('R' | 'D'))))
}
