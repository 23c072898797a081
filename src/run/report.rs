//! How a run ended: for `--report`, for the chain, and for the closing summary.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;
use serde_json::Value;

use super::prompt::is_own_descriptor;
use super::{LaunchError, REFUSED, TIMED_OUT};
use crate::base::atomic::Durability;
use crate::base::denial::Denial;
use crate::base::state::State;
use crate::base::text::{printable, with_causes};
use crate::base::units::{Bytes, Span};
use crate::base::{atomic, redact};
use crate::egress;
use crate::keeper::channel::{Ending, Limit};
use crate::policy::Policy;
use crate::records::activity::{ChangedPaths, Programs};
use crate::records::{LiveRecord, Start};
use crate::sandbox::caps::Caps;
use crate::sys::files::{LOCATE, open_without_links};
use crate::undo;

/// How many denials and flagged files the closing summary names.
const IN_SUMMARY: usize = 5;
/// How many the end event names.
const IN_CHAIN: usize = 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(flatten)]
    pub start: Start,
    pub duration_ms: u128,
    /// What `run` exits with.
    pub exit_code: u8,
    pub signal: Option<i32>,
    pub killed: bool,
    pub limits_hit: Vec<Limit>,
    /// Why the supervisor failed, if it did.
    pub error: Option<String>,
    pub denials: Vec<Denial>,
    /// There were more denials than a run lists.
    pub more_denials: bool,
    /// Protected names that were allowed because the run made their folder.
    pub flagged: Vec<String>,
    pub notices: Vec<String>,
    pub changes: undo::Summary,
    /// What it executed and changed, by name.
    pub programs: Programs,
    pub paths: ChangedPaths,
    pub network: egress::Summary,
    /// On macOS nobody sees the changes, so every run counts.
    #[serde(skip)]
    pub(super) changed_store: bool,
    #[serde(skip)]
    pub(super) own_files: Vec<crate::base::stamp::Stamp>,
    #[serde(skip)]
    caps: Caps,
}

impl Report {
    pub(super) fn new(start: Start, caps: &Caps, notices: Vec<String>) -> Self {
        Self {
            start,
            duration_ms: 0,
            exit_code: REFUSED,
            signal: None,
            killed: false,
            limits_hit: Vec::new(),
            error: None,
            denials: Vec::new(),
            more_denials: false,
            flagged: Vec::new(),
            notices,
            changes: undo::Summary::default(),
            programs: Programs::default(),
            paths: ChangedPaths::default(),
            network: egress::Summary::default(),
            own_files: Vec::new(),
            changed_store: cfg!(target_os = "macos"),
            caps: caps.clone(),
        }
    }

    pub(super) fn ended(&mut self, ending: Ending) {
        self.exit_code = if ending.limits.contains(&Limit::Time) { TIMED_OUT } else { ending.code };
        (self.signal, self.killed, self.limits_hit) = (ending.signal, ending.killed, ending.limits);
    }

    pub(super) fn hit(&mut self, limit: Limit) {
        if !self.limits_hit.contains(&limit) {
            self.limits_hit.push(limit);
        }
    }

    pub(super) fn fail(&mut self, error: &LaunchError) {
        self.exit_code = REFUSED;
        self.error.get_or_insert_with(|| with_causes(error));
    }

    pub(super) fn close(&mut self, record: &LiveRecord, duration: Duration) {
        self.duration_ms = duration.as_millis();
        (self.denials, self.more_denials) = record.denials();
        (self.programs, self.paths) = (record.programs(), std::mem::take(&mut self.changes.paths));
        self.changes.last_turn.take().into_iter().for_each(|turn| record.end_turn(turn));
        self.flagged
            .extend(self.changes.review.findings.iter().map(|finding| finding.path.clone()));
    }

    /// Redacted.
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        redact::json(&mut json);
        json
    }

    /// Without what the start event holds already, and with the long lists cut short.
    pub(super) fn for_the_chain(&self) -> Value {
        let mut json = self.to_json();
        let Some(fields) = json.as_object_mut() else { return json };
        fields.retain(|name, _| {
            !["workspace", "profile", "command", "startedAt", "supervisor", "notices"]
                .contains(&&**name)
        });
        fields
            .values_mut()
            .filter_map(Value::as_array_mut)
            .for_each(|list| list.truncate(IN_CHAIN));
        fields.insert("denied".into(), self.denials.len().into());
        json
    }

    /// What the user should know, a line each. Most runs have nothing.
    pub fn summary(&self) -> Vec<String> {
        let mut lines: Vec<String> =
            self.limits_hit.iter().map(|limit| self.explain(*limit)).collect();
        lines.extend(self.killed.then(|| "the run was ended by `ari-supervise kill`".into()));
        lines.extend(self.network.error.clone());
        lines
            .extend(self.denials.iter().take(IN_SUMMARY).map(|denial| format!("denied: {denial}")));
        if self.denials.len() > IN_SUMMARY {
            let (more, run) = (self.denials.len() - IN_SUMMARY, &self.start.run);
            lines.push(format!("{more} more denied; `ari-supervise why {run}` lists them"));
        }
        lines.extend(self.changes.review.line());
        let review = |path: &String| match self.changes.review.reason_for(path) {
            Some(reason) => format!("review {}: {reason}", printable(path)),
            None => format!(
                "review before you open its folder, as it can run commands: {}",
                printable(path)
            ),
        };
        lines.extend(self.flagged.iter().take(IN_SUMMARY).map(review));
        if self.flagged.len() > IN_SUMMARY {
            lines.push(format!(
                "{} more to review; `ari-supervise diff` lists them",
                self.flagged.len() - IN_SUMMARY
            ));
        }
        if self.changes.kept > 0 {
            let run = &self.start.run;
            lines.push(format!(
                "the run changed what you saved meanwhile; `ari-supervise diff {run}` has your versions"
            ));
        }
        lines.extend(self.notices.iter().cloned());
        lines
    }

    fn explain(&self, limit: Limit) -> String {
        let caps = &self.caps;
        match limit {
            Limit::Time => format!(
                "timed out after {}; raise --timeout for more",
                Span(caps.timeout.unwrap_or_default())
            ),
            Limit::Memory => {
                format!("hit the memory limit of {}; raise it with --memory", Bytes(caps.memory))
            }
            Limit::Processes => format!(
                "hit the limit of {} processes and threads; raise it with --processes",
                caps.processes
            ),
            Limit::Cpu => "hit the CPU time limit; raise `cpu` in the profile's [limits]".into(),
            Limit::FileSize => {
                "hit the file size limit; raise `file_size` in the profile's [limits]".into()
            }
        }
    }
}

/// Where `--report` goes. It is settled before the run, and no link is followed after it.
pub enum ReportFile {
    Stream(File),
    Path(PathBuf),
}

impl ReportFile {
    pub fn reserve(path: &Path, policy: &Policy, state: &State) -> Result<Self, LaunchError> {
        let unwritable = |source| LaunchError::Report { path: path.to_owned(), source };
        if is_own_descriptor(path) {
            return File::options().append(true).open(path).map(Self::Stream).map_err(unwritable);
        }
        let real = policy.resolve_output(state, path)?;
        let folder = real.parent().filter(|_| !real.is_dir()).ok_or(nix::Error::EISDIR);
        folder
            .and_then(|folder| access(folder, AccessFlags::W_OK))
            .map_err(io::Error::from)
            .map_err(unwritable)?;
        Ok(Self::Path(real))
    }

    pub fn write(self, report: &Report) -> Result<(), LaunchError> {
        let text = format!("{:#}\n", report.to_json());
        let (result, path) = match self {
            Self::Stream(mut stream) => (stream.write_all(text.as_bytes()), "to its stream".into()),
            Self::Path(path) => (replace(&path, &text), path),
        };
        result.map_err(|source| LaunchError::Report { path, source })
    }
}

/// By rename, so that a link which the command left under this name is replaced, not written to.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(nix::Error::EISDIR)?;
    let folder = open_without_links(folder, LOCATE | OFlag::O_DIRECTORY)?;
    let fill = |mut draft: &File| draft.write_all(text.as_bytes());
    atomic::replace_at(folder.as_fd(), name, Durability::Kill, fill).map(drop)
}
