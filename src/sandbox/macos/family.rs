//! Which processes are a run's. macOS hands orphans to launchd, so parentage alone loses a daemon.
//! It is found again by its sandbox, which no process can leave or change.

use std::collections::{HashMap, HashSet};

use crate::sys::process::Process;

pub struct Family {
    command: i32,
    /// Whether each process that has been judged is a member, by its id and start.
    judged: HashMap<(i32, u64), bool>,
    is_first_look: bool,
}

impl Family {
    /// The command leads a process group, and must not be reaped before the first look.
    pub fn new(command: i32) -> Self {
        Self { command, judged: HashMap::new(), is_first_look: true }
    }

    /// The members among `table`, which is every live process. `is_marked` asks the kernel about
    /// one's sandbox.
    pub fn members(&mut self, table: &[Process], is_marked: impl Fn(i32) -> bool) -> Vec<i32> {
        let key = |process: &Process| (process.id, process.started);
        let is_first_look = std::mem::take(&mut self.is_first_look);
        let mut members = HashSet::new();
        for process in table {
            let is_command = is_first_look && process.id == self.command;
            if self
                .judged
                .get(&key(process))
                .copied()
                .unwrap_or_else(|| is_command || is_marked(process.id))
            {
                members.insert(process.id);
            }
        }
        // The question is not a documented one, so a member's children and group count as well.
        // The id of a group is not given out again while the group has a member.
        let has_group = table.iter().any(|it| it.group == self.command && members.contains(&it.id));
        loop {
            let (count, known) = (members.len(), members.clone());
            let is_kin =
                |it: &&Process| known.contains(&it.parent) || has_group && it.group == self.command;
            members.extend(table.iter().filter(is_kin).map(|process| process.id));
            if members.len() == count {
                break;
            }
        }
        self.judged =
            table.iter().map(|process| (key(process), members.contains(&process.id))).collect();
        table.iter().map(|process| process.id).filter(|id| members.contains(id)).collect()
    }
}

/// `process` and those above it, as far as the table has them.
pub fn lineage(table: &[Process], process: i32) -> impl Iterator<Item = i32> {
    let parent = move |id: &i32| Some(table.iter().find(|process| process.id == *id)?.parent);
    // The table is not read in one instant, so it could hold a loop.
    std::iter::successors(Some(process), parent).take(table.len() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rows: &[(i32, i32, i32, u64)]) -> Vec<Process> {
        rows.iter()
            .map(|&(id, parent, group, started)| Process { id, parent, group, started })
            .collect()
    }

    #[test]
    fn children_and_the_group_are_followed_and_a_reused_id_is_not() {
        let (mut family, unmarked) = (Family::new(10), |_| false);
        let rows =
            [(12, 11, 12, 3), (11, 10, 10, 2), (10, 9, 10, 1), (13, 1, 10, 2), (20, 9, 20, 1)];
        assert_eq!(family.members(&table(&rows), unmarked), [12, 11, 10, 13]);
        // 12 is an orphan now, and strangers have the ids 10 and 11.
        let rows =
            [(12, 1, 12, 3), (14, 12, 12, 9), (10, 1, 10, 8), (11, 10, 10, 8), (20, 9, 20, 1)];
        assert_eq!(family.members(&table(&rows), unmarked), [12, 14]);
    }

    #[test]
    fn a_daemon_that_was_never_seen_with_its_parent_is_found_by_its_mark() {
        let rows = table(&[(30, 1, 29, 5), (31, 30, 29, 6), (40, 1, 40, 5)]);
        assert_eq!(Family::new(10).members(&rows, |_| false), [0; 0]);
        assert_eq!(Family::new(10).members(&rows, |id| id == 30), [30, 31]);
    }

    #[test]
    fn a_lineage_ends_even_in_a_loop() {
        let rows = table(&[(3, 2, 0, 0), (2, 1, 0, 0), (7, 8, 0, 0), (8, 7, 0, 0)]);
        assert_eq!(Vec::from_iter(lineage(&rows, 3)), [3, 2, 1]);
        assert_eq!(lineage(&rows, 7).count(), 5);
    }
}
