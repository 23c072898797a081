//! The stand-in for ssh and gpg that git runs inside the sandbox, and the supervisor's end of its
//! connection. The stand-in is trusted with nothing: it passes a call on, and prints the reply.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{sign, ssh};
use crate::base::text::printable;
use crate::egress::LINGER;
use crate::egress::gate::Gate;

/// After a request for this path, the connection carries a [`Call`] and then the stand-in's input.
pub const PATH: &str = "/.git-helper";
const MAX_CALL_BYTES: usize = 4 << 20;

/// The programs that serve calls are outside the run's limits, so further calls wait their turn.
static CALLS: Semaphore = Semaphore::const_new(16);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    Ssh,
    Sign,
}

#[derive(Serialize, Deserialize)]
enum Call {
    Ssh { arguments: Vec<String>, wants_version_2: bool },
    Sign { as_ssh: bool, object: Vec<u8> },
}

/// A reply is frames, each a kind, a length and bytes.
#[derive(Clone, Copy)]
pub(super) enum Frame {
    Output,
    Errors,
    Exit,
    /// The real program is to run inside. Comes first, if at all.
    Declined,
}

pub(super) struct Replies(OwnedWriteHalf);

impl Replies {
    pub async fn send(&mut self, frame: Frame, bytes: &[u8]) -> io::Result<()> {
        self.0
            .write_all(&[&[frame as u8][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat())
            .await
    }
}

pub(in crate::egress) async fn serve(
    gate: Arc<Gate>,
    stream: TcpStream,
    already_read: Vec<u8>,
) -> io::Result<()> {
    let git = gate.credentials.git.as_ref().ok_or(io::ErrorKind::Unsupported)?;
    let (_turn, _busy) = (CALLS.acquire().await, gate.busy());
    stream.set_nodelay(true)?;
    let (reader, writer) = stream.into_split();
    let (mut client, mut replies) =
        (AsyncReadExt::chain(already_read.as_slice(), reader), Replies(writer));
    let length = client.read_u32().await? as usize;
    let mut call =
        vec![0; Some(length).filter(|it| *it <= MAX_CALL_BYTES).ok_or(io::ErrorKind::InvalidData)?];
    client.read_exact(&mut call).await?;
    let served = match postcard::from_bytes(&call).map_err(io::Error::other)? {
        Call::Ssh { arguments, wants_version_2 } => {
            ssh::serve(&gate, git, (&arguments, wants_version_2), &mut client, &mut replies).await
        }
        Call::Sign { as_ssh, object } => {
            sign::serve(&gate, git, as_ssh, &object, &mut replies).await
        }
    };
    if let Err(rejection) = served {
        let message = format!("ari-supervise: {}\n", printable(&rejection.message));
        replies.send(Frame::Errors, message.as_bytes()).await?;
        replies.send(Frame::Exit, &[255]).await?;
    }
    // Closing with input unread would reset the connection and lose the reply.
    timeout(30 * LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}

/// The stand-in. Gives the status to exit with.
pub fn stand_in(role: Role, gateway: SocketAddr, arguments: &[OsString]) -> io::Result<u8> {
    let words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
    let real = |program| Err(Command::new(program).args(arguments).exec());
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match (role, &Vec::from_iter(words.iter().map(String::as_str))[..]) {
        (Role::Ssh, _) => {
            let wants_version_2 =
                std::env::var_os("GIT_PROTOCOL").is_some_and(|it| it == "version=2");
            let call = Call::Ssh { arguments: words.clone(), wants_version_2 };
            exchange(gateway, &call, &mut output)?.map_or_else(|| real("ssh"), Ok)
        }
        (Role::Sign, ["-Y", "sign", .., file]) => {
            let (call, mut signature) =
                (Call::Sign { as_ssh: true, object: fs::read(file)? }, Vec::new());
            let status = exchange(gateway, &call, &mut signature)?.unwrap_or(1);
            fs::write(format!("{file}.sig"), signature).map(|()| status)
        }
        (Role::Sign, [_, "-bsau", _]) => {
            let mut object = Vec::new();
            io::stdin().read_to_end(&mut object)?;
            Ok(exchange(gateway, &Call::Sign { as_ssh: false, object }, &mut output)?.unwrap_or(1))
        }
        // Checking a signature takes no secret.
        (Role::Sign, ["-Y", ..]) => real("ssh-keygen"),
        (Role::Sign, _) => real("gpg"),
    }
}

/// `None` if the supervisor declines.
fn exchange(gateway: SocketAddr, call: &Call, output: &mut impl Write) -> io::Result<Option<u8>> {
    let bytes = postcard::to_stdvec(call).map_err(io::Error::other)?;
    if bytes.len() > MAX_CALL_BYTES {
        return Err(io::Error::other("an object to sign may take 4 MiB; shorten its message"));
    }
    let mut stream = std::net::TcpStream::connect(gateway)?;
    stream.set_nodelay(true)?;
    let head = format!("GET {PATH} HTTP/1.1\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &(bytes.len() as u32).to_be_bytes(), &bytes].concat())?;
    let mut upward = matches!(call, Call::Ssh { .. }).then(|| stream.try_clone()).transpose()?;
    let mut replies = BufReader::new(stream);
    loop {
        let mut head = [0; 5];
        replies.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        replies.read_exact(&mut bytes)?;
        match [Frame::Output, Frame::Errors, Frame::Exit, Frame::Declined].get(usize::from(kind)) {
            Some(Frame::Output) => output.write_all(&bytes)?,
            Some(Frame::Errors) => io::stderr().write_all(&bytes)?,
            Some(Frame::Declined) => return io::stderr().write_all(&bytes).map(|()| None),
            Some(Frame::Exit) | None => return Ok(Some(bytes.first().copied().unwrap_or(255))),
        }
        // Only now, since the real ssh would need all of the input.
        if let Some(mut stream) = upward.take() {
            std::thread::spawn(move || {
                let mut chunk = vec![0; 64 << 10];
                while let Ok(count @ 1..) = io::stdin().read(&mut chunk)
                    && stream.write_all(&chunk[..count]).is_ok()
                {}
                stream.shutdown(Shutdown::Write)
            });
        }
    }
}
