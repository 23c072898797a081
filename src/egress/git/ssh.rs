//! Git over ssh. The supervisor runs the user's own ssh, with arguments of its own making: the
//! command's only pick one of the remotes and one of git's services.

use std::io;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::helper::{Frame, Replies};
use super::push::{FLUSH, Head, MAX_BYTES, Push, Unreadable};
use super::remote::{Address, SshAddress, repository};
use super::review::review;
use super::{Git, Remote, lfs};
use crate::base::text::shell_word;
use crate::egress::credentials::programs::{self, PATIENCE, Pipes, Running};
use crate::egress::gate::{Gate, Rejection};
use crate::egress::lock;
use crate::policy::network::Target;

/// No prompt, and nothing of the user's is lent to the server.
const OPTIONS: [&str; 6] = [
    "-oBatchMode=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oClearAllForwardings=yes",
    "-oRequestTTY=no",
    "-oSendEnv=GIT_PROTOCOL",
];
const CHUNK: usize = 64 << 10;

/// What git or git-lfs asks of ssh.
#[derive(Debug, PartialEq, Eq)]
pub struct Wish {
    pub destination: String,
    pub port: Option<u16>,
    pub service: String,
    pub path: String,
}

impl Wish {
    pub fn parse(arguments: &[String]) -> Option<Self> {
        let (mut words, mut port) = (arguments.iter().map(String::as_str), None);
        let destination = loop {
            match words.next()? {
                "-p" => port = Some(words.next()?.parse().ok()?),
                "-o" => _ = words.next(),
                option if option.starts_with('-') => {}
                destination => break destination.into(),
            }
        };
        let line = Vec::from_iter(words).join(" ");
        let (service, mut path) = line.split_once(' ')?;
        if service.starts_with("git-lfs-") {
            path = path.rsplit_once(' ')?.0;
        }
        Some(Self {
            destination,
            port,
            service: service.into(),
            path: path.trim_matches('\'').into(),
        })
    }

    fn names(&self, address: &SshAddress) -> bool {
        (&self.destination, self.port) == (&address.destination, address.port)
            && repository(&self.path) == repository(&address.path)
    }
}

fn ssh(git: &Git, address: &SshAddress, flags: &[&str]) -> Command {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let line = variable("GIT_SSH_COMMAND")
        .or_else(|| git.settings().get("core.sshcommand").map(str::to_owned))
        .or_else(|| variable("GIT_SSH").map(shell_word));
    let mut command = git.programs.shell(line.as_deref().unwrap_or("ssh"));
    command.args(flags).args(OPTIONS);
    command.args(address.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    command.arg(&address.destination);
    command
}

fn service(git: &Git, address: &SshAddress, name: &str) -> Command {
    let mut command = ssh(git, address, &[]);
    command.arg(format!("{name} '{}'", address.path));
    command
}

/// Where the user's settings lead, which an alias hides.
pub(super) fn server(git: &Git, address: &SshAddress) -> io::Result<Target> {
    let mut known = lock(&git.ssh_servers);
    if let Some((_, server)) = known.iter().find(|(it, _)| it == address) {
        return Ok(server.clone());
    }
    let output = ssh(git, address, &["-G"]).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
    let parse = || {
        Some(Target {
            host: field("hostname ")?.parse().ok()?,
            port: field("port ")?.parse().ok()?,
        })
    };
    let problem =
        || format!("`ssh -G` names no server: {}", String::from_utf8_lossy(&output.stderr).trim());
    let server = parse().ok_or_else(|| io::Error::other(problem()))?;
    known.push((address.clone(), server.clone()));
    Ok(server)
}

fn failed(error: impl std::fmt::Display) -> Rejection {
    Rejection { status: 502, message: format!("your ssh failed: {error}") }
}

pub(super) async fn authenticate_lfs(
    gate: &Gate,
    git: &Git,
    address: &SshAddress,
    operation: &str,
) -> Result<Value, Rejection> {
    gate.check_open(&server(git, address).map_err(failed)?)?;
    let mut command = ssh(git, address, &[]);
    command.arg(format!("git-lfs-authenticate {} {operation}", shell_word(&address.path)));
    let output = programs::output(command, b"").await.map_err(failed)?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| failed(String::from_utf8_lossy(&output.stderr).trim()))
}

/// Serves a call from [`super::helper`].
pub(super) async fn serve(
    gate: &Arc<Gate>,
    git: &Git,
    (arguments, wants_version_2): (&[String], bool),
    client: impl AsyncRead + Unpin,
    replies: &mut Replies,
) -> Result<(), Rejection> {
    let wish = Wish::parse(arguments);
    let named = git.remotes.iter().filter_map(|remote| match (&remote.address, &wish) {
        (Address::Ssh(address), Some(wish)) if wish.names(address) => Some((remote, address, wish)),
        _ => None,
    });
    let Some((remote, address, wish)) = named.max_by_key(|(remote, ..)| remote.takes_pushes) else {
        let notice = "ari-supervise: your ssh keys serve only the remotes that the workspace had at \
                      launch; name another with --git-remote\n";
        return replies.send(Frame::Declined, notice.as_bytes()).await.map_err(failed);
    };
    // On another thread, as the user's settings may run programs.
    let (shared, own) = (gate.clone(), address.clone());
    let look_up = move || shared.credentials.git.as_ref().map(|git| server(git, &own));
    let server = tokio::task::spawn_blocking(look_up).await.ok().flatten();
    let server = server.ok_or_else(|| failed("the run is ending"))?.map_err(failed)?;
    // The user has given the command a way of its own.
    if !git.fetches() && gate.allows(&server) {
        return replies.send(Frame::Declined, b"").await.map_err(failed);
    }
    gate.check_open(&server)?;
    match wish.service.as_str() {
        "git-upload-pack" => remote.allow_fetch(gate).await?,
        "git-receive-pack" => remote.allow_to_start_push(gate)?,
        "git-lfs-authenticate" => {
            let href = format!(
                "http://{}{}{}",
                gate.address,
                remote.route(),
                lfs::API.trim_end_matches('/')
            );
            replies
                .send(Frame::Output, json!({"href": href}).to_string().as_bytes())
                .await
                .map_err(failed)?;
            return replies.send(Frame::Exit, &[0]).await.map_err(failed);
        }
        // git-lfs tries this first, and goes on to the other.
        "git-lfs-transfer" => return replies.send(Frame::Exit, &[127]).await.map_err(failed),
        _ => {
            let reason = "only git's own fetch and push are carried".into();
            return Err(gate.refuse("call", &remote.address, reason, Vec::new()));
        }
    }
    gate.tally.connected(&server);
    gate.tally.credential_used("ssh", &server);
    let (mut command, is_push) =
        (service(git, address, &wish.service), wish.service == "git-receive-pack");
    if wants_version_2 && !is_push {
        command.env("GIT_PROTOCOL", "version=2");
    }
    let pushed_to = is_push.then_some((remote, address));
    relay(gate, git, command, pushed_to, client, replies).await.map_err(failed)
}

async fn relay(
    gate: &Gate,
    git: &Git,
    command: Command,
    pushed_to: Option<(&Remote, &SshAddress)>,
    mut client: impl AsyncRead + Unpin,
    replies: &mut Replies,
) -> io::Result<()> {
    let (running, Pipes { mut input, mut output, errors }) = Running::start(command)?;
    replies.send(Frame::Output, b"").await?;
    let mut refusal = None;
    let upward = async {
        let mut start = Vec::new();
        if let Some((remote, address)) = pushed_to {
            refusal = match read_until(&mut client, &mut start, Push::parse).await {
                Ok(push) if push.updates.is_empty() => return input.write_all(FLUSH).await,
                Ok(push) => {
                    let head = timeout(PATIENCE, head(git, address)).await.ok().flatten();
                    review(gate, git, remote, push, head)
                        .await
                        .err()
                        .map(|report| (Frame::Output, report))
                }
                Err(Unreadable::Incomplete) => return input.write_all(FLUSH).await,
                Err(error) => {
                    let message =
                        gate.refuse("push", &remote.address, error.to_string(), Vec::new()).message;
                    Some((Frame::Errors, format!("ari-supervise: {message}\n").into()))
                }
            };
            if refusal.is_some() {
                return input.write_all(FLUSH).await;
            }
        }
        let mut rest =
            tokio::io::BufReader::with_capacity(CHUNK, start.as_slice().chain(&mut client));
        let copied = tokio::io::copy_buf(&mut rest, &mut input).await;
        drop(input);
        copied.map(drop)
    };
    let downward = async {
        let mut chunk = vec![0; CHUNK];
        while let count @ 1.. = output.read(&mut chunk).await? {
            replies.send(Frame::Output, &chunk[..count]).await?;
        }
        Ok(())
    };
    // The server ends the exchange, also when it has stopped reading.
    let both = async {
        let upward = async { (upward.await, std::future::pending::<io::Result<()>>().await).1 };
        tokio::select! { never = upward => never, result = downward => result }
    };
    let (status, said) = running.finish(errors, both).await?;
    replies.send(Frame::Errors, &said).await?;
    let mut code = status.code().unwrap_or(255) as u8;
    match refusal {
        // Git reads the report only when it has sent its pack.
        Some((Frame::Output, report)) => {
            replies.send(Frame::Output, &report).await?;
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
        }
        Some((frame, message)) => code = replies.send(frame, &message).await.map(|()| 1)?,
        None => {}
    }
    replies.send(Frame::Exit, &[code]).await
}

async fn head(git: &Git, address: &SshAddress) -> Option<Head> {
    let (_running, mut pipes) = Running::start(service(git, address, "git-upload-pack")).ok()?;
    read_until(&mut pipes.output, &mut Vec::new(), Head::parse).await.ok()
}

async fn read_until<T>(
    from: &mut (impl AsyncRead + Unpin),
    bytes: &mut Vec<u8>,
    parse: fn(&[u8]) -> Result<T, Unreadable>,
) -> Result<T, Unreadable> {
    loop {
        match parse(bytes) {
            Err(Unreadable::Incomplete) if bytes.len() < MAX_BYTES => bytes.reserve(CHUNK),
            parsed => return parsed,
        }
        from.read_buf(bytes).await.ok().filter(|count| *count > 0).ok_or(Unreadable::Incomplete)?;
    }
}
