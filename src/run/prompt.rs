//! `--prompt-file`: read once by the supervisor, screened, and never put in an argument.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::LaunchError;
use crate::base::state::State;
use crate::policy::Policy;
use crate::screen::{Sanitizer, Settings, Trust, Verdict};

/// An argument that holds this gets the path of a 0600 copy, and stdin is left alone.
pub const PLACEHOLDER: &str = "{prompt_file}";
const MAX_BYTES: u64 = 16 << 20;

pub struct Prompt {
    pub bytes: Vec<u8>,
    pub trust: Trust,
}

impl Prompt {
    pub fn read(
        path: &Path,
        trust: Trust,
        policy: &Policy,
        state: &State,
    ) -> Result<Self, LaunchError> {
        let unreadable = |source| LaunchError::Prompt { path: path.to_owned(), source };
        let file = if is_own_descriptor(path) {
            File::open(path).map_err(unreadable)?
        } else {
            let real = policy.resolve_input(state, path)?;
            // An agent may have left a FIFO, on which the open would wait for ever.
            let opened =
                crate::sys::files::open_without_links(&real, OFlag::O_RDONLY | OFlag::O_NONBLOCK);
            let file = File::from(opened.map_err(io::Error::from).map_err(unreadable)?);
            if !file.metadata().map_err(unreadable)?.is_file() {
                return Err(unreadable(io::Error::other(
                    "it is not a regular file; for a pipe, use /dev/stdin",
                )));
            }
            file
        };
        let mut bytes = Vec::new();
        if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_BYTES
        {
            return Err(unreadable(io::Error::other("it is larger than 16 MiB")));
        }
        let text =
            crate::base::text::decode(&bytes).map_err(io::Error::other).map_err(unreadable)?;
        Ok(Self { bytes: text.as_bytes().to_vec(), trust })
    }

    pub fn screen(&self, settings: &Settings) -> Result<Verdict, LaunchError> {
        Ok(Sanitizer::new(settings)?.scan(&String::from_utf8_lossy(&self.bytes), self.trust)?)
    }

    pub fn as_stream(&self) -> io::Result<OwnedFd> {
        let mut file = crate::sys::files::scratch("prompt")?;
        file.write_all(&self.bytes)?;
        file.rewind()?;
        Ok(file.into())
    }
}

/// `/dev/stdout`, or what a shell makes of `<(…)`. Nothing that an agent left is on the way there.
pub fn is_own_descriptor(path: &Path) -> bool {
    ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/null"]
        .map(PathBuf::from)
        .iter()
        .any(|own| own == path)
        || ["/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|folder| path.parent() == Some(Path::new(folder)))
}
