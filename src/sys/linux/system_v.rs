//! System V shared memory, semaphores and message queues.

use std::collections::HashSet;
use std::ffi::c_int;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Family {
    Memory,
    Semaphores,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub family: Family,
    pub id: c_int,
}

impl Object {
    /// A new one that no key leads to. `size` counts bytes or semaphores.
    pub fn make(family: Family, size: u64, flags: c_int) -> nix::Result<Self> {
        // SAFETY: none of these takes a pointer.
        let id = unsafe {
            match family {
                Family::Memory => libc::shmget(libc::IPC_PRIVATE, size as usize, flags),
                Family::Semaphores => libc::semget(libc::IPC_PRIVATE, size as c_int, flags),
                Family::Queue => libc::msgget(libc::IPC_PRIVATE, flags),
            }
        };
        Errno::result(id).map(|id| Self { family, id })
    }

    pub fn exists(self) -> bool {
        !matches!(self.control(libc::IPC_STAT), Err(Errno::EINVAL | Errno::EIDRM))
    }

    /// It may be gone already.
    pub fn remove(self) {
        let _ = self.control(libc::IPC_RMID);
    }

    fn control(self, command: c_int) -> nix::Result<c_int> {
        let mut record = [0u64; 32];
        let into = record.as_mut_ptr();
        // SAFETY: the two commands above write at most one record, of 120 bytes or fewer.
        Errno::result(unsafe {
            match self.family {
                Family::Memory => libc::shmctl(self.id, command, into.cast()),
                Family::Semaphores => libc::semctl(self.id, 0, command, into),
                Family::Queue => libc::msgctl(self.id, command, into.cast()),
            }
        })
    }
}

/// Dropping this removes the objects.
#[derive(Default)]
pub struct Leftovers(HashSet<Object>);

impl Leftovers {
    pub fn note(&mut self, object: Object, exists: bool) {
        let _ = if exists { self.0.insert(object) } else { self.0.remove(&object) };
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.0.drain().for_each(Object::remove);
    }
}
