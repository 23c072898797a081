//! A timeline for a terminal.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Entry, RecordState, Timeline, Turn, What};
use crate::base::text::{printable, printable_json, shell_word};
use crate::policy::models::spend::Dollars;
use crate::records::activity::Command;

const MAX_LINE: usize = 140;
/// A turn that runs one program more often than this gets one line for it.
const MAX_REPEATS: usize = 25;
const MAX_PATHS: usize = 12;
const MAX_PROGRAMS: usize = 4;
/// Under the time.
const INDENT: &str = "            ";

/// A shell's script stands for the shell, without what an agent wraps around it.
pub fn line_of(command: &Command) -> String {
    let (name, more) = (name_of(&command.program), if command.cut { " …" } else { "" });
    let words = command.arguments.get(1..).unwrap_or_default();
    let takes_script =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let script = words.iter().find(|word| !word.starts_with('-'));
    match script.filter(|_| name.ends_with("sh") && name != "ssh" && words.iter().any(takes_script))
    {
        Some(script) => evaluated(script).unwrap_or_else(|| script.clone()) + more,
        None => {
            let word = |word: &String| if word == "…" { word.clone() } else { shell_word(word) };
            let words: Vec<_> =
                [shell_word(name)].into_iter().chain(words.iter().map(word)).collect();
            words.join(" ") + more
        }
    }
}

/// Claude Code runs `SETUP && eval 'COMMAND' < /dev/null && pwd -P >| FILE`.
fn evaluated(script: &str) -> Option<String> {
    let (_, rest) = script.split_once(" && eval ")?;
    let (mut word, mut quote, mut characters) = (String::new(), None, rest.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, ' ') => break,
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => word.extend(characters.next()),
            _ => word.push(character),
        }
    }
    // Anything but the wrapper's own ending is shown.
    let rest = characters.as_str().trim_start_matches("\\").trim_start_matches("< /dev/null ");
    let file = rest.strip_prefix("&& pwd -P >| ")?;
    (file.contains("/claude-") && !file.contains([' ', ';', '&', '|', '\n', '`', '$']))
        .then_some(word)
}

fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Prints a timeline, or as often as a live one is read, what is new in it.
pub struct Printer {
    /// Every command and path, and each in full.
    pub all: bool,
    /// With `follow`, a JSON line for each entry and turn.
    pub json: bool,
    pub follow: bool,
    printed: HashSet<String>,
}

impl Printer {
    pub fn new(all: bool, json: bool, follow: bool) -> Self {
        Self { all, json, follow, printed: HashSet::new() }
    }

    pub fn print(&mut self, out: &mut impl Write, timeline: &Timeline) -> io::Result<()> {
        if self.printed.insert("start".into()) {
            match self.json {
                true => {
                    line(out, "start", json!({"run": timeline.start, "started": timeline.started}))?
                }
                false => write_start(out, timeline)?,
            }
        }
        for turn in &timeline.turns {
            if !self.follow {
                writeln!(out, "\n{}", heading(turn, timeline.live))?;
            }
            self.write_entries(out, &turn.entries)?;
            let is_due = !self.follow || turn.ended_at.is_some() || !timeline.live;
            if is_due && self.printed.insert(format!("turn {:?}", turn.number)) {
                self.write_result(out, turn)?;
            }
        }
        if self.follow && timeline.live {
            return Ok(());
        }
        if !timeline.afterwards.is_empty() && !self.json {
            writeln!(out, "\nAfter the run")?;
        }
        self.write_entries(out, &timeline.afterwards)?;
        let Timeline { ended, record, notes, .. } = timeline;
        match self.json {
            true => line(out, "end", json!({"ended": ended, "record": record, "notes": notes})),
            false => write_end(out, timeline),
        }
    }

    fn write_entries(&mut self, out: &mut impl Write, entries: &[Entry]) -> io::Result<()> {
        let mut alike = HashMap::<_, Vec<&What>>::new();
        let new: Vec<_> = entries.iter().filter(|it| self.printed.insert(it.id.clone())).collect();
        new.iter().for_each(|it| alike.entry(first_word(&it.what)).or_default().push(&it.what));
        for entry in new {
            if self.json {
                writeln!(out, "{}", printable_json(&json!(entry)))?;
                continue;
            }
            let (time, word) =
                (printable(entry.at.get(11..19).unwrap_or_default()), first_word(&entry.what));
            let mut group = &alike[&word][..];
            let own = [&entry.what];
            if self.all || word.is_none() || group.len() <= most_repeats(group) {
                group = &own;
            } else if !std::ptr::eq(group[0], own[0]) {
                continue;
            }
            writeln!(out, "  {time}  {}", self.describe(group))?;
            if let What::Command { started, .. } = &entry.what {
                for command in started.iter().filter(|_| self.all) {
                    writeln!(out, "{INDENT}  $ {}", printable(line_of(command)))?;
                }
            }
        }
        Ok(())
    }

    /// The first speaks for the rest.
    fn describe(&self, group: &[&What]) -> String {
        match group[0] {
            What::Command { line, .. } => {
                let mut programs = BTreeMap::<&str, u64>::new();
                let mut unlisted = 0;
                for what in group {
                    let What::Command { started, left_out, .. } = what else { continue };
                    let named =
                        started.iter().map(|command| (&command.program, &1)).chain(left_out);
                    named
                        .for_each(|(it, count)| *programs.entry(name_of(it)).or_default() += count);
                    unlisted += left_out.values().sum::<u64>();
                }
                let notes = [
                    (group.len() > 1).then(|| format!("and {} more like it", group.len() - 1)),
                    (!programs.is_empty()).then(|| format!("started {}", counted(programs))),
                    (unlisted > 0).then(|| format!("{unlisted} of them only counted")),
                ];
                let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
                let notes = if notes.is_empty() { notes } else { format!("  ({notes})") };
                format!("$ {}{notes}", self.clipped(line))
            }
            What::Host { target } => format!("reached  {}", printable(target)),
            What::Denial(denial) => format!("denied   {denial}"),
            What::Mark { label } => format!("mark     {}", printable(label)),
            What::Event { action, actor, details } => {
                let fields = details.as_object().into_iter().flatten().filter(|it| it.0 != "run");
                let plain =
                    |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
                let fields: Vec<_> =
                    fields.map(|(name, it)| format!("{name}={}", plain(it))).collect();
                self.clipped(&format!(
                    "{} ({actor})  {}",
                    action.replace('_', " "),
                    fields.join(" ")
                ))
            }
        }
    }

    fn clipped(&self, text: &str) -> String {
        let text = printable(text.trim());
        match text.char_indices().nth(MAX_LINE).filter(|_| !self.all) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }

    fn write_result(&self, out: &mut impl Write, turn: &Turn) -> io::Result<()> {
        if self.json {
            let mut fields = json!(turn);
            fields.as_object_mut().and_then(|fields| fields.shift_remove("entries"));
            return line(out, "turn", fields);
        }
        if self.follow && turn.number.is_some() {
            writeln!(out, "{} has ended", heading(turn, false))?;
        }
        if !turn.left_out.is_empty() {
            let mut programs = BTreeMap::<&str, u64>::new();
            turn.left_out
                .iter()
                .for_each(|(it, count)| *programs.entry(name_of(it)).or_default() += count);
            writeln!(
                out,
                "{INDENT}left out {}  (the record is full, and only counts them)",
                counted(programs)
            )?;
        }
        let shown = &turn.changes.listed
            [..turn.changes.listed.len().min(if self.all { usize::MAX } else { MAX_PATHS })];
        for one in shown {
            let from = one.from.iter().map(|from| printable(from) + " -> ").collect::<String>();
            let note = if one.outside { "  (last changed from outside the sandbox)" } else { "" };
            writeln!(
                out,
                "{INDENT}{:<8} {from}{}{note}",
                printable(&one.change),
                printable(&one.path)
            )?;
        }
        if let Some(number) = turn.number.filter(|_| turn.changes.total > shown.len()) {
            let more = turn.changes.total - shown.len();
            writeln!(
                out,
                "{INDENT}and {more} more; `ari-supervise diff --turn {number}` lists them"
            )?;
        }
        if turn.changes.git > 0 {
            writeln!(out, "{INDENT}git      {} of its own files", turn.changes.git)?;
        }
        if turn.model_calls > 0 {
            let least = if turn.unpriced_calls > 0 { "at least " } else { "" };
            let cost = match turn.unpriced_calls == turn.model_calls {
                true => "no price known".to_owned(),
                false => format!("{least}{}", Dollars::new(turn.cost_usd)),
            };
            let calls = if turn.model_calls == 1 { "call" } else { "calls" };
            writeln!(
                out,
                "{INDENT}model    {} {calls}, {} tokens, {cost}",
                turn.model_calls, turn.tokens
            )?;
        }
        Ok(())
    }
}

fn line(out: &mut impl Write, kind: &str, mut fields: Value) -> io::Result<()> {
    fields["kind"] = kind.into();
    writeln!(out, "{}", printable_json(&fields))
}

fn first_word(what: &What) -> Option<(&str, &str)> {
    let What::Command { command, line, .. } = what else { return None };
    Some((&command.program, line.split_whitespace().next()?))
}

/// Agents call git for themselves all the time, with more options than a line can show.
fn most_repeats(group: &[&What]) -> usize {
    let is_long = |what: &&What| {
        matches!(what, What::Command { command, line, .. }
            if line.len() > MAX_LINE && !command.program.ends_with("sh"))
    };
    if group.first().is_some_and(is_long) && group.last().is_some_and(is_long) {
        1
    } else {
        MAX_REPEATS
    }
}

/// The most frequent first.
fn counted(programs: BTreeMap<&str, u64>) -> String {
    let mut all = Vec::from_iter(programs);
    all.sort_by_key(|(_, count)| u64::MAX - count);
    let rest: u64 = all.iter().skip(MAX_PROGRAMS).map(|(_, count)| count).sum();
    let named = all.iter().take(MAX_PROGRAMS).map(|(name, count)| match count {
        1 => printable(name),
        _ => format!("{} ×{count}", printable(name)),
    });
    named.chain((rest > 0).then(|| format!("{rest} more"))).collect::<Vec<_>>().join(", ")
}

pub fn heading(turn: &Turn, is_live: bool) -> String {
    let Some(number) = turn.number else { return "No change to files".to_owned() };
    let label =
        turn.label.iter().map(|label| format!(": {}", printable(label))).collect::<String>();
    let state = match turn.ended_at {
        _ if turn.undone => "  (undone)",
        None if is_live => "  (so far)",
        _ => "",
    };
    format!("Turn {number}{label}{state}")
}

fn write_start(out: &mut impl Write, timeline: &Timeline) -> io::Result<()> {
    let (start, details) = (&timeline.start, timeline.started.as_ref().unwrap_or(&Value::Null));
    writeln!(out, "Run {}: {}", printable(start.run.as_str()), start.command_line())?;
    let uid = || Some(format!("user {}", details["user"]["uid"].as_u64()?));
    let user = details["user"]["name"].as_str().map(str::to_owned).or_else(uid);
    let who =
        user.zip(details["hostname"].as_str()).map(|(user, host)| format!(", by {user} on {host}"));
    let time = start.started_at.get(..19).unwrap_or_default().replace('T', " ");
    let (who, place, profile) = (who.unwrap_or_default(), &start.workspace, &start.profile);
    writeln!(
        out,
        "{}",
        printable(format!("{time} UTC{who}, in {place}, with the profile {profile}"))
    )
}

fn write_end(out: &mut impl Write, timeline: &Timeline) -> io::Result<()> {
    let state = match &timeline.ended {
        _ if timeline.live => "It is still running.".to_owned(),
        None => "Its supervisor was killed.".to_owned(),
        Some(report) => {
            let millis = report["durationMs"].as_u64().unwrap_or(0);
            let rounded = if millis < 10_000 { millis } else { millis / 1000 * 1000 };
            let took = humantime::format_duration(Duration::from_millis(rounded));
            format!("It exited with {} after {took}.", printable_json(&report["exitCode"]))
        }
    };
    let record = match timeline.record {
        RecordState::Intact => " Its record matches the digest in the chain.",
        RecordState::Changed => {
            " ITS RECORD WAS CHANGED after the run: it differs from the digest in the chain."
        }
        RecordState::Open | RecordState::Unchecked => "",
    };
    writeln!(out, "\n{state}{record}")?;
    timeline.notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
}
