//! What the run's System V objects take, though no process need have them mapped.

use crate::keeper::linux::caller::read_text;
use crate::keeper::linux::system_v::own_objects;
use crate::keeper::linux::tree::Tree;
use crate::sys::system_v::{Family, Object};

/// The kernel gives each semaphore a cache line, and each message a header that fits in one.
const BYTES_PER_ITEM: u64 = 64;

#[derive(Default)]
pub struct Objects {
    /// Resident and swapped.
    pub segments: u64,
    /// Semaphores and queued messages.
    pub in_kernel: u64,
}

pub fn usage(tree: &Tree) -> Objects {
    let is_private = tree.has_namespace();
    if !is_private && own_objects().is_empty() {
        return Objects::default();
    }
    // A row starts with its key, id and mode.
    let sum = |family, name: &str, bytes: fn(&[u64]) -> Option<u64>| {
        let table = read_text(tree.processes(), name).unwrap_or_default();
        let own = own_objects();
        let of_row = |row: &str| {
            let row = Vec::from_iter(row.split_whitespace().map(|it| it.parse().unwrap_or(0)));
            let id = i32::try_from(*row.get(1)?).ok()?;
            (is_private || own.contains_key(&Object { family, id })).then(|| bytes(&row))?
        };
        table.lines().skip(1).filter_map(of_row).sum::<u64>()
    };
    let semaphores =
        sum(Family::Semaphores, "sysvipc/sem", |row| Some(row.get(3)? * BYTES_PER_ITEM));
    let messages =
        sum(Family::Queue, "sysvipc/msg", |row| Some(row.get(3)? + row.get(4)? * BYTES_PER_ITEM));
    Objects {
        segments: sum(Family::Memory, "sysvipc/shm", |row| {
            Some(row.last_chunk::<2>()?.iter().sum())
        }),
        in_kernel: semaphores + messages,
    }
}
