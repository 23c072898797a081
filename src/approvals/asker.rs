//! The way for any thread of a supervisor to put a question to the user.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use super::Question;

/// After this many questions that were refused or ignored, a run asks no more.
const MAX_UNWANTED: usize = 20;

#[derive(Clone)]
pub struct Asker(Arc<Shared>);

/// The supervisor's loop takes the questions from here. It is readable when there is one.
pub struct Inbox {
    pub asker: Asker,
    woken: UnixStream,
}

struct Shared {
    wake: UnixStream,
    /// Subjects that a profile calls needless, with all below them.
    needless: Vec<String>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    new: Vec<(Question, oneshot::Sender<bool>)>,
    refused: HashSet<String>,
    is_closed: bool,
}

impl Asker {
    /// Waits for the answer. Whatever it grants is in force, saved and in the chain by then.
    /// Like questions share one answer, and one that cannot be asked is a no.
    pub async fn allows(&self, question: Question) -> bool {
        if !self.may_ask(&question) {
            return false;
        }
        let (sender, answer) = oneshot::channel();
        match &mut *self.queue() {
            Queue { is_closed: true, .. } => return false,
            queue => queue.new.push((question, sender)),
        }
        // If the socket is full, the loop is about to wake anyway.
        let _ = (&self.0.wake).write(&[0]);
        answer.await.unwrap_or(false)
    }

    pub fn may_ask(&self, question: &Question) -> bool {
        let queue = self.queue();
        !self.0.needless.iter().any(|subject| Path::new(&question.subject).starts_with(subject))
            && queue.refused.len() < MAX_UNWANTED
            && !queue.refused.contains(&question.topic())
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inbox {
    pub fn new(needless: &[String]) -> io::Result<Self> {
        let (wake, woken) = UnixStream::pair()?;
        wake.set_nonblocking(true).and(woken.set_nonblocking(true))?;
        let shared = Shared { wake, needless: needless.to_vec(), queue: Mutex::default() };
        Ok(Self { asker: Asker(Arc::new(shared)), woken })
    }

    pub fn take(&self) -> Vec<(Question, oneshot::Sender<bool>)> {
        let _ = (&self.woken).read(&mut [0; 1024]);
        std::mem::take(&mut self.asker.queue().new)
    }

    /// Its topic is not asked about again.
    pub fn refuse(&self, question: &Question) {
        self.asker.queue().refused.insert(question.topic());
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.woken.as_fd()
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        *self.asker.queue() = Queue { is_closed: true, ..Queue::default() };
    }
}
