//! Keeping a job's output. A long one goes to a file while the job runs, and only a few are in
//! memory at once, so that no job waits to write and memory does not grow with the callers.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use tokio::io::{AsyncRead, AsyncReadExt};

const SHORT_BYTES: u64 = 16 << 10;

pub struct Captured {
    start: Vec<u8>,
    /// It has no name.
    rest: Option<File>,
    pub truncated: bool,
}

impl Captured {
    /// What passes `limit` is read and dropped, so that the command finishes its work.
    pub async fn read(
        stream: impl AsyncRead + Unpin,
        limit: u64,
        folder: &Path,
    ) -> io::Result<Self> {
        let (mut stream, mut start, mut rest) = (stream.take(limit), Vec::new(), None);
        (&mut stream).take(SHORT_BYTES).read_to_end(&mut start).await?;
        let mut chunk = Vec::new();
        while (&mut stream).take(SHORT_BYTES).read_to_end(&mut chunk).await? > 0 {
            let file = match &mut rest {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(folder)?),
            };
            file.write_all(&chunk)?;
            chunk.clear();
        }
        let dropped = tokio::io::copy(&mut stream.into_inner(), &mut tokio::io::sink()).await?;
        Ok(Self { start, rest, truncated: dropped > 0 })
    }

    pub fn is_long(&self) -> bool {
        self.rest.is_some()
    }

    pub fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        if let Some(mut rest) = self.rest {
            rest.rewind()?;
            rest.read_to_end(&mut self.start)?;
        }
        Ok(self.start)
    }
}
