//! What a run did: the commands that it executed, and the paths that each turn changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How many programs, and how many paths, an event names.
const IN_CHAIN: usize = 200;
/// Command lines get this much of a record, and those that they start as much again.
const MAX_COMMAND_BYTES: usize = 4 << 20;
/// How many counts of commands that were left out wait to be written.
const MAX_PENDING_COUNTS: usize = 1000;
/// Stands for the programs that a count has no room to name.
pub const OTHERS: &str = "(others)";

/// Evidence, and no more: a program can swap its arguments after the keeper has read them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// From 1, in the order of their starts.
    pub number: u64,
    /// The command of the agent's that started this one, directly or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<u64>,
    pub program: String,
    pub arguments: Vec<String>,
    /// There were more arguments than these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Count {
    pub program: String,
    pub count: u64,
}

/// Commands for whose lines the record had no room.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftOut {
    pub under: Option<u64>,
    #[serde(flatten)]
    pub count: Count,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPath {
    /// `created`, `changed`, `moved` or `removed`.
    pub change: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Its last change came from outside the sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outside: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPaths {
    /// Listed or not, but for those in `.git` folders.
    pub total: usize,
    pub git: usize,
    pub listed: Vec<ChangedPath>,
}

impl ChangedPaths {
    pub fn for_the_chain(&self) -> Self {
        let listed = self.listed.iter().take(IN_CHAIN).cloned().collect();
        Self { total: self.total, git: self.git, listed }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndedTurn {
    pub number: u32,
    pub changes: ChangedPaths,
}

/// How often each program was executed, for the chain.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Programs {
    pub total: u64,
    /// How many of them the record only counts.
    pub left_out: u64,
    pub listed: Vec<Count>,
}

impl Programs {
    pub fn add(&mut self, program: &str, count: u64) {
        self.total += count;
        let place = |name: &str| self.listed.iter().position(|one| one.program == name);
        let is_named = self.listed.len() < IN_CHAIN || place(program).is_some();
        let program = if is_named { program } else { OTHERS };
        match place(program) {
            Some(place) => self.listed[place].count += count,
            None => self.listed.push(Count { program: program.to_owned(), count }),
        }
    }
}

/// Bounds a record's command lines. Those of a build cannot crowd out the agent's own.
#[derive(Default)]
pub(super) struct CommandQuota {
    pub programs: Programs,
    /// By the agent's commands, and by those under them.
    used: [usize; 2],
    last_listed: u64,
    pending: BTreeMap<(Option<u64>, String), u64>,
}

impl CommandQuota {
    /// Whether to write this one's line.
    pub fn admit(&mut self, command: &Command) -> bool {
        self.programs.add(&command.program, 1);
        let under = command.under.filter(|under| *under <= self.last_listed);
        let used = &mut self.used[usize::from(command.under.is_some())];
        if *used < MAX_COMMAND_BYTES && under == command.under {
            // About what the line takes, with its time.
            *used += 100 + command.program.len();
            *used += command.arguments.iter().map(|word| word.len() + 3).sum::<usize>();
            self.last_listed = if under.is_none() { command.number } else { self.last_listed };
            return true;
        }
        self.programs.left_out += 1;
        let key = (under, command.program.clone());
        let has_room = self.pending.len() < MAX_PENDING_COUNTS || self.pending.contains_key(&key);
        *self.pending.entry(if has_room { key } else { (None, OTHERS.into()) }).or_default() += 1;
        false
    }

    pub fn take_left_out(&mut self) -> Vec<LeftOut> {
        let count = |((under, program), count)| LeftOut { under, count: Count { program, count } };
        std::mem::take(&mut self.pending).into_iter().map(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_commands_are_all_counted_and_a_late_one_of_the_agents_is_still_listed() {
        let (mut quota, mut listed) = (CommandQuota::default(), 0);
        let mut command =
            Command { number: 1, under: None, program: "cc".into(), arguments: vec![], cut: false };
        for number in 1..=1_000_000 {
            (command.number, command.under) = (number, (number > 1).then_some(1));
            if number > 995_000 {
                command.program = format!("p{number}");
            }
            listed += u64::from(quota.admit(&command));
        }
        let left_out = quota.take_left_out();
        assert!(listed < 50_000 && left_out.len() <= MAX_PENDING_COUNTS + 1);
        assert_eq!(listed + left_out.iter().map(|it| it.count.count).sum::<u64>(), 1_000_000);
        assert_eq!(quota.programs.left_out, 1_000_000 - listed);
        assert_eq!(quota.programs.listed.len(), IN_CHAIN + 1);
        assert!(quota.admit(&Command { number: 1_000_001, under: None, ..command }));
    }
}
