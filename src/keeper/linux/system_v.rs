//! System V memory, semaphores and queues without an IPC namespace. The keeper makes each object
//! with no key, so keys are the run's own, and continues a call only for an id that it has made.
//! The id is in a register, and cannot be swapped.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libc::*;
use nix::errno::Errno;

use super::caller::Caller;
use super::calls::{Answer, Reply};
use crate::keeper::channel::KeeperMessage;
use crate::keeper::denials::Denials;
use crate::sys::system_v::{Family, Object};

/// Old C libraries add this to a command.
const IPC_64: c_int = 0x100;

/// Each with its key, and its size or number of semaphores.
type Objects = HashMap<Object, (key_t, u64)>;

/// What this keeper has made. The watch of the memory cap must not wait for the handlers' lock.
pub fn own_objects() -> MutexGuard<'static, Objects> {
    static OWN: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct SystemV {
    denials: Denials,
}

impl SystemV {
    pub fn new(denials: Denials) -> Self {
        Self { denials }
    }

    #[allow(non_upper_case_globals)]
    pub fn answer(&mut self, caller: &Caller) -> Answer {
        let (int, long) = (|index| caller.int(index), |index| caller.argument(index));
        let (family, command) = match caller.call.number {
            SYS_shmget => return self.get(Family::Memory, int(0), long(1), int(2)),
            SYS_semget => return self.get(Family::Semaphores, int(0), int(1) as u64, int(2)),
            SYS_msgget => return self.get(Family::Queue, int(0), 0, int(1)),
            SYS_shmctl => (Family::Memory, Some(int(1))),
            SYS_semctl => (Family::Semaphores, Some(int(2))),
            SYS_msgctl => (Family::Queue, Some(int(1))),
            SYS_shmat => (Family::Memory, None),
            SYS_semop | SYS_semtimedop => (Family::Semaphores, None),
            _ => (Family::Queue, None),
        };
        let mut own = own_objects();
        let (key, _) = own.get_mut(&Object { family, id: int(0) }).ok_or(Errno::EINVAL)?;
        match (family, command.map(|command| command & !IPC_64)) {
            // A removed segment can still be attached by its id.
            (_, Some(IPC_RMID)) => *key = IPC_PRIVATE,
            (_, None | Some(IPC_SET | IPC_STAT))
            | (Family::Memory, Some(SHM_LOCK | SHM_UNLOCK)) => {}
            (Family::Semaphores, Some(GETPID..=SETALL)) => {}
            // The others take an index into the host's table in place of an id.
            _ => return Err(Errno::EINVAL),
        }
        Ok(Reply::Continue)
    }

    fn get(&mut self, family: Family, key: key_t, size: u64, flags: c_int) -> Answer {
        let mut own = own_objects();
        if key != IPC_PRIVATE {
            let mut named = own.iter().filter(|(it, own)| (it.family, own.0) == (family, key));
            match named.find(|(object, _)| object.exists()) {
                Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => {
                    return Err(Errno::EEXIST);
                }
                Some((_, own)) if size > own.1 => return Err(Errno::EINVAL),
                Some((object, _)) => return Ok(Reply::Value(object.id.into())),
                None if flags & IPC_CREAT == 0 => return Err(Errno::ENOENT),
                None => {}
            }
        }
        // Long before the kernel gives the id of a removed object to another, which may be the host's.
        if own.len() == own.capacity() {
            for (object, _) in own.extract_if(|object, _| !object.exists()) {
                self.denials.tell(&KeeperMessage::SystemV { object, exists: false });
            }
            let count = own.len();
            own.reserve(count);
        }
        let object = Object::make(family, size, flags)?;
        self.denials.tell(&KeeperMessage::SystemV { object, exists: true });
        own.insert(object, (key, size));
        Ok(Reply::Value(object.id.into()))
    }

    /// Once no process of the command is left. If the keeper is killed, the supervisor does this.
    pub fn finish(self) {
        for (object, _) in own_objects().drain() {
            object.remove();
            self.denials.tell(&KeeperMessage::SystemV { object, exists: false });
        }
    }
}
