//! A long reply waits for its reader in a nameless file, so that slow clients hold no memory.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, SizeHint};

use super::Reply;

/// Also the most that a reply in a file has in memory.
const SHORT: u64 = 64 << 10;

pub async fn move_to_file(reply: Reply, folder: &Path) -> Reply {
    // A stream has no exact size.
    if reply.body().size_hint().exact().is_none_or(|length| length <= SHORT) {
        return reply;
    }
    let (head, body) = reply.into_parts();
    let Ok(bytes) = body.collect().await.map(|all| all.to_bytes());
    let body = match FileBody::of(&bytes, folder) {
        Ok(file) => file.boxed_unsync(),
        // On a full disk the operator must still get an answer.
        Err(_) => Full::new(bytes).boxed_unsync(),
    };
    Reply::from_parts(head, body)
}

struct FileBody {
    file: File,
    sent: u64,
    length: u64,
}

impl FileBody {
    fn of(bytes: &[u8], folder: &Path) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(bytes)?;
        Ok(Self { file, sent: 0, length: bytes.len() as u64 })
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = Infallible;

    /// After a failed read the body falls short of its length, which ends the connection.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut chunk = vec![0; (self.length - self.sent).min(SHORT) as usize];
        let is_read = !chunk.is_empty() && self.file.read_exact_at(&mut chunk, self.sent).is_ok();
        self.sent += chunk.len() as u64;
        Poll::Ready(is_read.then(|| Ok(Frame::data(chunk.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length - self.sent)
    }
}
