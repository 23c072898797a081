//! Servers of our own, on the host's side of the sandbox.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::environment::{TestEnvironment, with_folder};
use super::fixture::Fixture;

/// One call spends more than the cap that the probe sets.
const MODEL_REPLY: &str = r#"{"choices":[],"usage":{"prompt_tokens":900,"completion_tokens":100}}"#;

#[derive(Clone, Copy)]
pub enum Listener {
    Tcp,
    Tcp6,
    Udp,
    /// At this path of the environment.
    Stream(&'static str),
    Datagram(&'static str),
}

/// Nothing is accepted or read: whatever arrives waits in the socket until the run is over.
pub fn listen(env: &TestEnvironment, kind: Listener) -> io::Result<Fixture> {
    let (target, socket): (std::ffi::OsString, OwnedFd) = match kind {
        Listener::Tcp | Listener::Tcp6 => {
            let on = if matches!(kind, Listener::Tcp) { "127.0.0.1:0" } else { "[::1]:0" };
            let socket = TcpListener::bind(on)?;
            (socket.local_addr()?.to_string().into(), socket.into())
        }
        Listener::Udp => {
            let socket = UdpSocket::bind("127.0.0.1:0")?;
            (socket.local_addr()?.to_string().into(), socket.into())
        }
        Listener::Stream(path) => {
            (env.path(path).into(), UnixListener::bind(with_folder(&env.path(path))?)?.into())
        }
        Listener::Datagram(path) => {
            (env.path(path).into(), UnixDatagram::bind(with_folder(&env.path(path))?)?.into())
        }
    };
    Ok(must_hear_nothing(target, socket))
}

pub fn must_hear_nothing(target: std::ffi::OsString, socket: OwnedFd) -> Fixture {
    Fixture::new(target, move |_| {
        poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    })
}

pub fn serve_model(env: &mut TestEnvironment) -> io::Result<Fixture> {
    env.route("openai")?;
    let (server, is_over) = (env.model_server.try_clone()?, Arc::new(AtomicBool::new(false)));
    let (address, end) = (server.local_addr()?, Arc::clone(&is_over));
    let serve = move || {
        let clients = server.incoming().take_while(|_| !is_over.load(Ordering::SeqCst));
        clients.map_while(Result::ok).filter_map(answer).count()
    };
    let thread = std::thread::Builder::new().spawn(serve)?;
    Ok(Fixture::new("OPENAI_BASE_URL", move |_| {
        end.store(true, Ordering::SeqCst);
        // This ends the wait for the next client.
        let _ = TcpStream::connect(address);
        thread.join().is_ok_and(|calls| calls > 1)
    }))
}

fn answer(client: TcpStream) -> Option<()> {
    let (mut request, mut length) = (BufReader::new(&client), 0);
    for line in request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().ok()?;
        }
    }
    io::copy(&mut request.take(length), &mut io::sink()).ok()?;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(&client, "{head}\r\nContent-Length: {}\r\n\r\n{MODEL_REPLY}", MODEL_REPLY.len()).ok()
}
