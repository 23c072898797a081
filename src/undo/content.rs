//! Kept bytes: small files side by side in one pack, large ones in a file each.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, Whence, faccessat, linkat, lseek};

use crate::base::atomic::{Draft, Durability};
use crate::journal::log::{Content, FileId};
pub use crate::journal::packer::SMALL;
use crate::journal::tree::Folder;

pub const PACK: &str = "pack";
/// A folder of its own, so that the clones, which take no space, do not count against the quota.
pub const SNAPSHOT: &str = "snapshot";
/// A copy that is cancelled stops within this much.
const STRIDE: u64 = 8 << 20;

pub struct Contents {
    folder: Folder,
    pack: File,
}

impl Contents {
    pub fn open(folder: Folder) -> io::Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_CLOEXEC;
        let pack = openat(&folder.0, PACK, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into();
        Ok(Self { folder, pack })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { folder: Folder(self.folder.0.try_clone()?), pack: self.pack.try_clone()? })
    }

    /// For the keeper, which must not read what is there.
    pub fn open_pack_to_append(&self) -> io::Result<File> {
        let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CLOEXEC;
        Ok(openat(&self.folder.0, PACK, flags, Mode::empty())?.into())
    }

    /// Packs at most `limit` bytes.
    pub fn pack(&mut self, file: impl Read, limit: u64) -> io::Result<Content> {
        let mut bytes = Vec::with_capacity(limit as usize);
        file.take(limit).read_to_end(&mut bytes)?;
        let offset = self.pack.seek(SeekFrom::End(0))?;
        self.pack.write_all_at(&bytes, offset)?;
        Ok(Content::in_pack(offset, &bytes))
    }

    /// Puts the pack on the disk, and the names of the other copies.
    pub fn sync(&self) -> io::Result<()> {
        self.pack.sync_data()?;
        Ok(nix::unistd::fsync(&self.folder.0)?)
    }

    /// Whether a power cut has taken this copy, or a part of it.
    pub fn has_lost(&self, content: Content) -> bool {
        use io::ErrorKind::{InvalidData, NotFound};
        let read = match content {
            Content::Alone(_) => self.read(content).map(drop),
            _ => self.unpack(content).map(drop),
        };
        read.is_err_and(|error| matches!(error.kind(), InvalidData | NotFound))
    }

    /// Also replaces what [`Self::adopt`] linked.
    pub fn copy(&self, id: FileId, file: &File) -> io::Result<Content> {
        self.copy_unless(id, file, &AtomicBool::new(false))
    }

    pub fn copy_unless(
        &self,
        id: FileId,
        file: &File,
        cancelled: &AtomicBool,
    ) -> io::Result<Content> {
        let (draft, copy) = Draft::create(self.folder.0.as_fd(), OFlag::empty())?;
        copy_data(file, &copy, cancelled)?;
        // So a copy that has its name is whole.
        draft.commit(&copy, id.to_string().as_ref(), Durability::OldOrNew)?;
        Ok(Content::Alone(id))
    }

    /// For a copy that no record names.
    pub fn remove(&self, id: FileId) {
        let _ = self.folder.unlink(&*id.to_string());
    }

    /// Gives the room back. No record may name this content any more.
    pub fn release(&self, content: Content) {
        match content {
            Content::Alone(id) => self.remove(id),
            #[cfg(target_os = "linux")]
            Content::Packed { offset, length } | Content::InPack { offset, length, .. } => {
                use nix::fcntl::{FallocateFlags, fallocate};
                let hole =
                    FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                let _ = fallocate(&self.pack, hole, offset as _, length as _);
            }
            _ => {}
        }
    }

    /// Gives the store's own file a name in the workspace, where there is no room for a copy.
    pub fn link_to(&self, id: FileId, folder: &Folder, name: &OsStr) -> io::Result<()> {
        let (store, id) = (&self.folder.0, id.to_string());
        Ok(folder.call(|folder| linkat(store, &*id, folder, name, AtFlags::empty()))?)
    }

    /// Keeps a file that is about to lose its only name, by giving it one here.
    pub fn adopt(&self, id: FileId, from: &Folder, name: &OsStr) -> io::Result<Content> {
        // Otherwise the removal is about to fail, and the extra link would show.
        faccessat(&from.0, ".", AccessFlags::W_OK, AtFlags::empty())?;
        linkat(&from.0, name, &self.folder.0, &*id.to_string(), AtFlags::empty())?;
        Ok(Content::Alone(id))
    }

    /// Makes a real copy of an adopted file that did not lose its name after all.
    pub fn detach(&self, id: FileId) -> io::Result<()> {
        let file = self.read(Content::Alone(id))?.into_inner();
        if file.metadata()?.nlink() > 1 {
            self.copy(id, &file)?;
        }
        Ok(())
    }

    pub fn read(&self, content: Content) -> io::Result<Take<File>> {
        match content {
            Content::Alone(id) => match self.folder.file(id.to_string().as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Err(io::Error::new(error.kind(), "the journal has no copy of it"))
                }
                file => Ok(file?.take(u64::MAX)),
            },
            Content::Missing => Err(io::Error::other("the journal has no copy of it")),
            Content::Cloned(id) => {
                let snapshot = Folder(self.folder.handle(SNAPSHOT.as_ref())?);
                Ok(snapshot.file(id.to_string().as_ref())?.take(u64::MAX))
            }
            Content::Packed { offset, length } | Content::InPack { offset, length, .. } => {
                let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
                let mut pack = File::from(openat(&self.folder.0, PACK, flags, Mode::empty())?);
                if pack.metadata()?.len() < offset.saturating_add(length) {
                    return Err(io::Error::other("the kept copy is cut short"));
                }
                pack.seek(SeekFrom::Start(offset))?;
                Ok(pack.take(length))
            }
        }
    }

    pub fn write_to(&self, content: Content, mut target: &File) -> io::Result<()> {
        match (self.unpack(content)?, content) {
            (Some(bytes), _) => target.write_all(&bytes),
            (_, Content::Packed { .. }) => {
                io::copy(&mut self.read(content)?, &mut target).map(drop)
            }
            _ => copy_with_holes(self.read(content)?.get_ref(), target),
        }
    }

    /// The bytes of a copy that has a checksum.
    fn unpack(&self, content: Content) -> io::Result<Option<Vec<u8>>> {
        let Content::InPack { offset, length, .. } = content else { return Ok(None) };
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the kept copy is damaged");
        if length > SMALL && length > self.pack.metadata()?.len() {
            return Err(damaged());
        }
        let mut bytes = vec![0; length as usize];
        match self.pack.read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            Ok(()) if Content::in_pack(offset, &bytes) == content => Ok(Some(bytes)),
            _ => Err(damaged()),
        }
    }
}

/// The kernel does the copying, and shares blocks where the file system can.
pub fn copy_with_holes(source: &File, target: &File) -> io::Result<()> {
    copy_data(source, target, &AtomicBool::new(false))
}

fn copy_data(mut source: &File, mut target: &File, cancelled: &AtomicBool) -> io::Result<()> {
    let length = source.metadata()?.len();
    let mut end = 0;
    while end < length {
        let start = match lseek(source, end as _, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start? as u64,
        };
        end = lseek(source, start as _, Whence::SeekHole)? as u64;
        source.seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        for offset in (start..end).step_by(STRIDE as usize) {
            if cancelled.load(Ordering::Relaxed) {
                return Err(io::Error::other("the run has ended"));
            }
            io::copy(&mut source.take(STRIDE.min(end - offset)), &mut target)?;
        }
    }
    target.set_len(length)
}

pub fn same_bytes(one: impl Read, other: impl Read) -> io::Result<bool> {
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (ours, theirs) = (one.fill_buf()?, other.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

pub fn read_all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}
