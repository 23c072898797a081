//! The load generator of benches/bench_gateway.py: `gateway_load PORT CONNECTIONS REQUESTS`, with
//! the request on stdin. Prints requests a second, then the median and 99th percentile in ms.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<usize> =
        std::env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    let [port, connections, requests] = numbers[..] else {
        return Err("usage: gateway_load PORT CONNECTIONS REQUESTS".into());
    };
    let request = io::read_to_string(io::stdin())?;
    let (began, mut clients) = (Instant::now(), JoinSet::new());
    for _ in 0..connections {
        clients.spawn(client(port.try_into()?, request.clone(), requests / connections));
    }
    let waits: io::Result<Vec<_>> = clients.join_all().await.into_iter().collect();
    let (elapsed, mut waits) = (began.elapsed(), waits?.concat());
    waits.sort_unstable();
    let percentile = |rank: usize| waits[waits.len() * rank / 100].as_secs_f64() * 1000.0;
    println!(
        "{} {} {}",
        waits.len() as f64 / elapsed.as_secs_f64(),
        percentile(50),
        percentile(99)
    );
    Ok(())
}

async fn client(port: u16, request: String, count: usize) -> io::Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    let (mut waits, mut reply) = (Vec::with_capacity(count), Vec::with_capacity(4096));
    for _ in 0..count {
        let began = Instant::now();
        stream.write_all(request.as_bytes()).await?;
        reply.clear();
        while !reply.ends_with(b"}\n") && stream.read_buf(&mut reply).await? > 0 {}
        waits.push(began.elapsed());
        let failed = memchr::memmem::find(&reply, b"\"success\":false").is_some();
        if failed || !reply.starts_with(b"HTTP/1.1 200") {
            return Err(io::Error::other(String::from_utf8_lossy(&reply)));
        }
    }
    Ok(waits)
}
