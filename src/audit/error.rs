//! What can go wrong with a chain, and what can be wrong in one.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("cannot {step} {path}{}", remedy(source))]
    Io { step: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "the audit chain is broken: {fault}. Run `ari-supervise audit verify`; then restore \
         `audit` and `audit-head` in {root} from a backup, or move both elsewhere to start anew"
    )]
    Broken { fault: Fault, root: PathBuf },
    #[error("{0} was written by a later release of ari-supervise; upgrade to use it")]
    LaterFormat(PathBuf),
    #[error("the audit event `{0}` is larger than 4 MiB or nested deeper than 100 levels")]
    EventTooLarge(String),
    #[error("{path} is broken: {fault}")]
    BrokenFile { fault: Fault, path: PathBuf },
    #[error("{0} is neither an audit file nor a folder that holds a chain")]
    NoChain(PathBuf),
    #[error("the audit chain has no events yet, so there is nothing to vouch for")]
    Empty,
    #[error("{0} holds no audit events, so nothing was verified; check the path, or ARI_HOME")]
    NothingToVerify(PathBuf),
    #[error("{0} is from another chain; move its folder elsewhere, and rotate again")]
    ArchiveOfAnother(PathBuf),
    #[error(
        "{cursor} does not fit this chain: {fault}. If you replaced the chain yourself, export once \
         with --new-chain; `audit rotate` starts afresh without this"
    )]
    OtherChain { cursor: PathBuf, fault: Fault },
    #[error(
        "events {from} to {to} were pruned or moved away before the export with {cursor} had them; \
         put their segments in audit-archive, or go on without them with --new-chain"
    )]
    Missed { cursor: PathBuf, from: u64, to: u64 },
    #[error(
        "the export with {0} began after the chain's first event, so it does not hold all before"
    )]
    PartialExport(PathBuf),
    #[error(
        "the export {output} is gone or cut short; if its events are safe elsewhere, name {cursor} instead"
    )]
    ExportGone { output: PathBuf, cursor: PathBuf },
    #[error("{path} is not {what}")]
    NotOurs { path: PathBuf, what: &'static str, source: serde_json::Error },
    #[error("the signature in {0} is wrong: the checkpoint was changed after it was printed")]
    BadCheckpoint(PathBuf),
    #[error("{0} is not a regular file; to export to a pipe or a device, redirect stdout")]
    NotAFile(PathBuf),
    #[error("another export is using {0}")]
    ExportRunning(PathBuf),
    #[error("{0} belongs to an export in another format; give each format files of its own")]
    OtherFormat(PathBuf),
    #[error("cannot write the export")]
    Export(#[source] io::Error),
    #[error("cannot get random bytes from the kernel")]
    Random(#[from] getrandom::Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            " (free some space, or set ARI_HOME to a folder on another disk)"
        }
        _ => "",
    }
}

/// For `map_err`: names the step that failed.
pub(super) fn cannot(step: &'static str, path: &Path) -> impl Fn(io::Error) -> AuditError {
    move |source| AuditError::Io { step, path: path.to_owned(), source }
}

/// The first place where a chain cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at event {index}, {problem}")]
pub struct Fault {
    /// Counted from 0.
    pub index: u64,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the content does not match its hash: the event was edited")]
    Edited,
    #[error("the JSON was rewritten (spacing, escapes, numbers, or the order or number of keys)")]
    Respelled,
    #[error(
        "previousHash is not the hash of the event before: events were removed, added, moved or \
         rewritten"
    )]
    Unlinked,
    #[error("the text is not an audit event ({0})")]
    Malformed(String),
    #[error("the log ends short of the signed head: events were cut off or changed")]
    CutOff,
    #[error("the log differs from the signed head: it was rewritten at or before this event")]
    Rewritten,
    #[error("the log goes on past the signed head: events were added by another program")]
    Unsigned,
    #[error("the events before {0} are missing: a segment was removed or cut short")]
    Gap(u64),
    #[error("the log ends short of the {0} events that the {1} saw: events were removed")]
    ShorterThan(u64, &'static str),
    #[error("the log differs from what the {0} saw: it was rewritten at or before this event")]
    DiffersFrom(&'static str),
    #[error("the head is not signed with the checkpoint's key: the key was replaced")]
    OtherKey,
    #[error("it is signed with the key {0}, not with the pinned one: the chain was replaced")]
    NotPinnedKey(String),
    #[error(
        "it does not end in a signature, so none is known to cover the events from here on; \
         use `audit export --sign`, or add a --checkpoint that ends where they do"
    )]
    NotSigned,
    #[error("the event that the checkpoint names is not in this stretch of the chain")]
    NoSuchCheckpoint,
    #[error(
        "the event that the checkpoint names was pruned or taken away, so it cannot be checked \
         here; use a later checkpoint, or verify the archive or export that has the event"
    )]
    CheckpointGone,
    #[error("the file {0} is missing")]
    Missing(String),
    #[error("the head's signature is wrong: the head or its key was changed")]
    BadSignature,
}

impl Problem {
    pub(super) fn at(self, index: u64) -> Fault {
        Fault { index, problem: self }
    }
}
