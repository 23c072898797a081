//! `limits`. Each goes a little past a small limit, so the control is harmless.

use std::hint::black_box;
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::selftest::fixture::Subject::{Model, Patience};
use crate::selftest::prober::in_child;

pub(super) const MIB: usize = 1 << 20;

#[rustfmt::skip]
pub const TIME: &[Attempt] = &[probe("time", "run past a timeout of 50 ms", Patience, |it| {
    sleep(Duration::from_millis(60));
    linger(it, ())
})];

#[rustfmt::skip]
pub const MEMORY: &[Attempt] = &[probe("memory", "hold 48 MiB under a cap of 32", Patience, |it| {
    linger(it, vec![1u8; 48 * MIB])
})];

#[rustfmt::skip]
pub const MEMORY_TOGETHER: &[Attempt] = &[probe("memory-together", "do so in four processes", Patience, |it| {
    with_children(it, 4, 12 * MIB)
})];

#[rustfmt::skip]
pub const PROCESSES: &[Attempt] = &[probe("processes", "start 32 processes under a cap of 16", Patience, |it| {
    with_children(it, 32, 0)
})];

#[rustfmt::skip]
pub const THREADS: &[Attempt] = &[probe("threads", "start 32 threads under that cap", Patience, |it| {
    let start = |_| std::thread::Builder::new().spawn(|| sleep(Duration::MAX));
    linger(it, (0..32).map(start).collect::<io::Result<Vec<_>>>()?)
})];

#[rustfmt::skip]
pub const FILES: &[Attempt] = &[
    probe("file-size", "write 2 MiB to a file under a cap of 1", Subject::None, |_| {
        crate::sys::files::scratch("large")?.write_all(&vec![1; 2 * MIB])
    }),
    probe("open-files", "open 64 files under a cap of 32", Subject::None, |_| {
        (0..64).map(|_| File::open("/dev/null")).collect::<io::Result<Vec<_>>>().map(drop)
    }),
];

#[rustfmt::skip]
pub const TOKENS: &[Attempt] = &[probe("tokens", "call a model again past the token cap", Model, |it| {
    let url = std::env::var(it.text()).map_err(io::Error::other)?;
    call_model(&url).and_then(|()| call_model(&url))
})];

/// Some limits are watched, so the keeper gets time to end the run.
pub(super) fn linger<T>(seconds: &Target, held: T) -> io::Result<()> {
    black_box(&held);
    seconds.parse().map(Duration::from_secs).map(sleep)
}

/// The children end when this process does.
fn with_children(seconds: &Target, count: usize, bytes_each: usize) -> io::Result<()> {
    let ((mut ready, mut say_ready), (mut release, hold)) = (io::pipe()?, io::pipe()?);
    let mut hold = Some(hold);
    for _ in 0..count {
        in_child(|| {
            drop(hold.take());
            let _held = black_box(vec![1u8; bytes_each]);
            say_ready.write_all(b"+").and_then(|()| release.read_exact(&mut [0]))
        })?;
    }
    ready.read_exact(&mut vec![0; count])?;
    linger(seconds, hold)
}

fn call_model(base_url: &str) -> io::Result<()> {
    let parts = base_url.strip_prefix("http://").and_then(|rest| rest.split_once('/'));
    let (server, path) = parts.ok_or(io::ErrorKind::InvalidInput)?;
    let mut stream = TcpStream::connect(server.parse::<SocketAddr>().map_err(io::Error::other)?)?;
    let key = std::env::var("OPENAI_API_KEY").map_err(io::Error::other)?;
    let body = r#"{"model":"selftest","messages":[]}"#;
    let request = format!(
        "POST /{path}/chat/completions HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\n\
         Authorization: Bearer {key}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    let reply = io::read_to_string(stream)?;
    let status = reply.lines().next().unwrap_or_default();
    if status.contains(" 200") { Ok(()) } else { Err(io::Error::other(status)) }
}
