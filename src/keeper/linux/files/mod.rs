//! The calls on files. Each is resolved as its caller would, and then made through [`Changes`].

mod keeper_entries;
mod metadata;
mod names;
mod open;
mod reads;
mod umask;

use nix::sys::stat::Mode;

pub use self::metadata::{Setting, Subject};
pub use self::open::{hand_over, open_existing, open_name};
use self::reads::Served;
use self::umask::Umask;
use super::caller::Caller;
use super::calls::Answer;
use super::changes::Changes;
use super::terminals::Terminals;
use crate::keeper::denials::Denials;
use crate::sandbox::linux::syscalls::Intercepts;

pub struct FileCalls {
    pub changes: Changes,
    terminals: Terminals,
    denials: Denials,
    umask: Umask,
    served: Served,
    opens_every_file: bool,
    has_devices: bool,
    is_root: bool,
}

impl FileCalls {
    pub fn new(
        changes: Changes,
        terminals: Terminals,
        denials: Denials,
        intercepts: Intercepts,
        umask: Mode,
        is_root: bool,
    ) -> Self {
        let (umask, served) = (Umask::new(umask), Served::default());
        let (opens_every_file, has_devices) = (intercepts.every_open, intercepts.devices);
        Self { changes, terminals, denials, umask, served, opens_every_file, has_devices, is_root }
    }

    pub fn set_umask(&mut self, caller: &Caller) -> Answer {
        self.umask.about_to_change(caller)
    }
}
