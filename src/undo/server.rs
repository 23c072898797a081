//! The supervisor's half: keeps what the keeper asks for, then records what the run left.

use std::io::{self, ErrorKind};
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::difference::{Differences, Summary};
use super::outcome::Outcome;
use super::quota::{self, Quota, Settings};
use super::reserve::Reserve;
use super::seal::{self, HEARTBEAT_MILLIS};
use super::store::{Header, Store};
use super::writer::JournalWriter;
use super::{JournalError, outcome, rebuildable, snapshot, turn_end, turns};
use crate::base::paths::holds;
use crate::base::state::State;
use crate::journal::authors::{Authors, AuthorsFile};
use crate::journal::log::Record;
use crate::journal::tree::Folder;
use crate::journal::wire::{Reply, Request};
use crate::journal::{cache_links, errno_of, wire};
use crate::records::activity::EndedTurn;
use crate::sys::handles;

/// While requests keep coming, a sign of life this often is enough.
const BUSY_HEARTBEAT: Duration = Duration::from_millis(20);

pub struct Journal {
    pub(super) socket: UnixStream,
    pub(super) state: State,
    pub(super) settings: Settings,
    pub(super) header: Header,
    /// The host's package caches.
    pub(super) caches: Vec<PathBuf>,
    pub ended_turns: EndedTurns,
    pub added_grants: AddedGrants,
}

/// Those that the run's record has yet to get.
pub type EndedTurns = Arc<Mutex<Vec<EndedTurn>>>;

/// The folders that have become writable during the run. Only the supervisor adds to them.
pub type AddedGrants = Arc<Mutex<Vec<PathBuf>>>;

/// A journal whose keeper has gone.
pub struct Answered(Option<JournalWriter>);

impl Answered {
    /// If so, the command may still be writing.
    pub fn was_cut_short(&self) -> bool {
        self.0.as_ref().is_some_and(|writer| writer.store.history.closed.is_none())
    }

    /// Records what the run left. No process of the command may be left.
    pub fn seal(self) -> Result<Summary, JournalError> {
        self.0.map_or(Ok(Summary::default()), finish).map_err(JournalError::Seal)
    }
}

impl AsFd for Journal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Journal {
    /// Returns when the keeper's end has closed, by which time the command must be gone.
    pub fn serve(self) -> Result<Summary, JournalError> {
        self.answer()?.seal()
    }

    /// Returns when the keeper's end has closed.
    pub fn answer(self) -> Result<Answered, JournalError> {
        let mut writer = None;
        self.answer_all(&mut writer).map_err(JournalError::Serve)?;
        let caught_up = writer.iter_mut().try_for_each(|writer| writer.store.catch_up());
        caught_up.map(|()| Answered(writer)).map_err(JournalError::Seal)
    }

    fn answer_all(&self, writer: &mut Option<JournalWriter>) -> io::Result<()> {
        let mut marked = Instant::now();
        loop {
            let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
            let is_idle = poll(&mut socket, HEARTBEAT_MILLIS).unwrap_or(0) == 0;
            if let Some(writer) = writer.as_ref().filter(|_| marked.elapsed() >= BUSY_HEARTBEAT) {
                writer.store.mark_alive();
                marked = Instant::now();
            }
            if is_idle {
                continue;
            }
            match self.answer_one(writer) {
                Err(error) if keeper_left(&error) => return Ok(()),
                result => result?,
            }
        }
    }

    fn answer_one(&self, writer: &mut Option<JournalWriter>) -> io::Result<()> {
        let (request, folder) = wire::receive(&self.socket)?;
        let mut reply = Reply::default();
        if let Request::Link { from, to, seen } = &request {
            let header = writer.as_ref().map_or(&self.header, |writer| &writer.store.header);
            let (scope, from, to) = (&header.scope, from.as_ref(), to.as_ref());
            let linked = cache_links::link(scope, &self.caches, from, to, seen);
            reply.failure = linked.err().map(|error| (errno_of(&error) as i32, String::new()));
            return wire::send(&self.socket, &reply, None);
        }
        let result = self
            .begin(writer)
            .and_then(|writer| self.cover_added_grants(writer).map(|()| writer))
            .and_then(|writer| act(writer, &request, folder, &mut reply, &self.ended_turns));
        let handed = result.unwrap_or_else(|error| {
            reply.failure = Some((errno_of(&error) as i32, error.to_string()));
            let awaited = writer.as_mut().and_then(|writer| writer.copies.awaited.take());
            reply.must_wait = awaited.is_some();
            awaited
        });
        if let Some(writer) = writer {
            (reply.news, reply.companions) = (take(&mut writer.news), take(&mut writer.noted));
        }
        wire::send(&self.socket, &reply, handed.as_ref().map(AsFd::as_fd))
    }

    fn cover_added_grants(&self, writer: &mut JournalWriter) -> io::Result<()> {
        let mut added = self.added_grants.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(grant) = added.last() {
            writer.add_grant(grant)?;
            added.pop();
        }
        Ok(())
    }

    fn begin<'a>(&self, slot: &'a mut Option<JournalWriter>) -> io::Result<&'a mut JournalWriter> {
        if let Some(writer) = slot {
            return Ok(writer);
        }
        Reserve::of(&self.state).restock();
        let store = Store::create(&self.state, self.header.clone())?;
        let quota = Quota::new(self.settings.clone(), &store);
        Ok(slot.insert(JournalWriter::new(store, Some(quota))))
    }
}

fn keeper_left(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

/// Returns the descriptor that goes with the reply.
fn act(
    writer: &mut JournalWriter,
    request: &Request,
    folder: Option<OwnedFd>,
    reply: &mut Reply,
    ended_turns: &EndedTurns,
) -> io::Result<Option<OwnedFd>> {
    writer.store.catch_up()?;
    match request {
        Request::Begin => return Ok(Some(writer.store.log.file.try_clone()?.into())),
        Request::Authors => {
            let (none, folder) = (&mut Authors::default(), &writer.store.folder);
            let so_far = writer.authors.as_mut().map_or(Ok(none), AuthorsFile::catch_up)?;
            let (ours, keepers) = AuthorsFile::create(folder, so_far)?;
            writer.authors = Some(ours);
            return Ok(Some(keepers.into()));
        }
        Request::WroteIndex(path) => writer.versions.hold_index(path.as_ref()),
        Request::Reused(inode) => writer.store.append(vec![Record::Reused(*inode)])?,
        Request::EndTurn { has_changed } => {
            let is_empty = writer.store.history.before.is_empty();
            if !is_empty && (*has_changed || turn_end::was_written(writer)) {
                let ended = turn_end::end_turn(writer)?;
                ended_turns.lock().unwrap_or_else(PoisonError::into_inner).extend(ended);
                reply.has_ended_turn = true;
                // The new turn starts with the files that are open on record.
                writer.noted = writer.store.history.before.keys().cloned().collect();
            }
        }
        Request::Snapshot => {
            snapshot::take(writer)?;
            writer.noted.clear();
            writer.store.sync()?;
        }
        Request::Sync => writer.store.sync()?,
        Request::WriteAhead => return Ok(Some(writer.store.open_write_ahead()?.into())),
        Request::Checkpoint => writer.store.checkpoint()?,
        Request::Link { .. } | Request::Grants => {}
        Request::Pack if handles::sees_more_than_a_sandbox() => {}
        Request::Pack => {
            reply.room = writer.allot();
            return Ok(Some(writer.store.contents.open_pack_to_append()?.into()));
        }
        Request::Judge(path) => {
            if turns::as_one(&mut writer.store, |store| {
                rebuildable::is_proven(store, path.as_ref())
            }) {
                writer.store.append(vec![Record::Rebuildable(path.clone())])?;
                reply.rebuildable = true;
            }
        }
        Request::Keep { path, pending, below, may_wait } => {
            let path = Path::new(path);
            if !writer.store.header.scope.covers(path) {
                return Err(ErrorKind::PermissionDenied.into());
            }
            // The host's view comes first. In the keeper's, a mask may stand for the real file,
            // and nothing can be linked into the store.
            let on_host = Folder::holding(path)?.map(|(folder, _)| folder);
            let folder = on_host.or(folder.map(Folder)).ok_or(ErrorKind::NotFound)?;
            writer.copies.may_wait = *may_wait;
            let earlier = writer.store.copies_made;
            reply.is_hosts = writer.keep(&folder, path, *pending)?;
            if *below {
                writer.keep_below(path, *pending)?;
            }
            reply.has_copied = writer.store.copies_made > earlier;
            writer.noted.retain(|noted| !holds(path, noted.as_ref()));
        }
    }
    Ok(None)
}

fn finish(mut writer: JournalWriter) -> io::Result<Summary> {
    writer.copies.cancel(&writer.store.contents);
    writer.store.log.drop_torn_tail()?;
    writer.store.mark_alive();
    writer.store.checkpoint()?;
    writer.store.reserve = Some(Reserve::of(&writer.store.state));
    seal::seal(&mut writer, None)?;
    let (mut differences, has_turns) =
        (Differences::of(&writer.store), !writer.store.history.earlier.is_empty());
    let last_turn = turns::describe(&differences);
    if has_turns {
        outcome::drop_needless_copies(&differences);
        writer.store.catch_up()?;
        turns::merge_all(&mut writer.store);
        differences = Differences::of(&writer.store);
    }
    let paths = turns::changed_paths(&differences).for_the_chain();
    let mut summary = Summary { paths, last_turn, ..differences.summary() };
    if differences.all.is_empty()
        && !has_turns
        && summary.not_kept == 0
        && super::versions::replaced(&writer.store.history).next().is_none()
        && !differences.folder_times_changed()
    {
        quota::discard(&writer.store.folder)?;
    } else {
        summary.review = Outcome::of(&differences).review;
        writer.prune();
    }
    writer.store.reserve.iter().for_each(Reserve::make_room_to_end);
    Ok(summary)
}
