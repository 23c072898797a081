//! Starting, accepting connections, reloading and draining.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::chain_health::{ChainHealth, Health};
use super::ui::{self, Ui};
use super::{Gateway, front, log, rate, routes};
use crate::audit::{AuditError, Event};
use crate::base::state::{State, StateError};
use crate::base::text::with_causes;
use crate::config::gateway::variable;
use crate::policy::{Policy, PolicyError, Request};
use crate::screen::Trust;
use crate::tools::launcher::LauncherError;
use crate::tools::tokens::{Keyring, TokenError};
use crate::tools::{Gate, GateError, Launcher, RecordError, Rules};

const DEFAULT_PORT: u16 = 3141;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// More would only contend for the chain.
const MAX_THREADS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(
        "{details} To keep it as evidence and start a new one, move `audit` and `audit-head` out \
         of {root}; or restore both from a backup"
    )]
    BrokenChain { details: String, root: PathBuf },
    #[error("cannot listen on 127.0.0.1:{port}; stop what uses that port, or give another --port")]
    Listen { port: u16, source: io::Error },
    #[error("{0}")]
    Variable(String),
    #[error("the workspace {0} lies inside another tenant's, who could read it; move it out")]
    NestedWorkspace(PathBuf),
    #[error("the process that launches tools was killed; start the gateway again")]
    LauncherLost,
    #[error("cannot start the gateway")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Launcher(#[from] LauncherError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Token(#[from] TokenError),
}

/// Serves until SIGTERM or SIGINT. This forks, so no other thread may be running.
pub fn serve(
    state: &State,
    port: Option<u16>,
    named: Option<PathBuf>,
    with_ui: bool,
) -> Result<(), ServeError> {
    let rules = Rules::load(state)?;
    let port = match port {
        Some(port) => port,
        None => variable("PORT").map_err(ServeError::Variable)?.unwrap_or(DEFAULT_PORT),
    };
    let named = named.or(rules.config.gateway.workspace.clone());
    let named = named.or(variable("FILE_WORKSPACE_ROOT").map_err(ServeError::Variable)?);
    let workspace = choose_workspace(named, state)?;
    keep_apart(&rules, &workspace)?;
    let launcher = Launcher::start(state)?;

    let verdict = Health::of(state)?;
    if !verdict.valid {
        return Err(ServeError::BrokenChain {
            details: verdict.details,
            root: state.root().into(),
        });
    }
    let ui = Ui::open(state, with_ui, &rules.config.gateway, &workspace)?.map(Arc::new);
    // After the fork, so that tools keep the usual limit.
    crate::sandbox::caps::allow_most_descriptors();
    crate::sys::process::return_freed_memory();
    // One core is left to the audit writer and the tools.
    let threads =
        std::thread::available_parallelism()?.get().saturating_sub(1).clamp(1, MAX_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let served = runtime.block_on(async {
        let listener = listen(port).map_err(|source| ServeError::Listen { port, source })?;
        let gateway = Arc::new(Gateway {
            tokens: Keyring::open(state)?,
            gate: Gate::open(state, rules, &workspace)?,
            launcher,
            port: listener.local_addr()?.port(),
            agent: Default::default(),
            started: Instant::now(),
            routes: routes::all(ui.as_ref()),
            rates: rate::Limiter::new(state.folder("rates")?),
            bodies: Default::default(),
            connections: Default::default(),
            metrics: Default::default(),
            chain_health: ChainHealth::new(verdict),
            ui,
        });
        let about = json!({
            "port": gateway.port,
            "version": env!("CARGO_PKG_VERSION"),
            "workspace": workspace.to_string_lossy(),
        });
        run(gateway, listener, about).await
    });
    runtime.shutdown_background();
    served
}

/// As `run` would choose, but a start in the home folder or in `/` gets `~/ari-workspace`.
fn choose_workspace(workspace: Option<PathBuf>, state: &State) -> Result<PathBuf, ServeError> {
    let resolve = |workspace| {
        let request = Request { command: vec!["/bin/sh".into()], workspace, ..Request::default() };
        Policy::resolve(request, state).map(|policy| policy.files.workspace)
    };
    match (resolve(workspace.clone()), workspace, std::env::home_dir()) {
        (Err(PolicyError::WideWorkspace(_) | PolicyError::StateGranted(_)), None, Some(home)) => {
            let path = home.join("ari-workspace");
            std::fs::create_dir_all(&path)
                .map_err(|source| PolicyError::Path { path: path.clone(), source })?;
            Ok(resolve(Some(path))?)
        }
        (resolved, ..) => Ok(resolved?),
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(4096)
}

async fn run(gateway: Arc<Gateway>, listener: TcpListener, about: Value) -> Result<(), ServeError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    gateway.gate.recorder.record(own_event("gateway_started", about.clone())).await?;
    writeln!(io::stdout(), "listening on 127.0.0.1:{}", gateway.port)?;
    log::info("gateway_started", about);
    ui::start(&gateway)?;

    let (draining, mut connections) = (watch::Sender::new(()), JoinSet::new());
    let mut lost = std::pin::pin!(gateway.launcher.lost());
    let mut alive = std::pin::pin!(crate::service::notify::while_serving(gateway.port));
    let ended = loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => admit(&gateway, stream, peer, &draining, &mut connections),
                Err(error) => {
                    log::error("accept_failed", json!({"error": error.to_string()}));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            _ = hang_up.recv() => reload(&gateway).await,
            _ = terminate.recv() => break Ok(()),
            _ = interrupt.recv() => break Ok(()),
            never = &mut alive => match never {},
            _ = &mut lost => break Err(ServeError::LauncherLost),
        }
    };

    crate::service::notify::stopping();
    drop((listener, draining));
    gateway.gate.close();
    log::info("gateway_draining", json!({"connections": connections.len()}));
    tokio::select! {
        () = async { while connections.join_next().await.is_some() {} } => {}
        () = tokio::time::sleep(gateway.gate.rules().config.gateway.drain_timeout.0) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let about = json!({"cutOff": connections.len()});
    connections.shutdown().await;
    gateway.gate.recorder.record(own_event("gateway_stopped", about.clone())).await?;
    log::info("gateway_stopped", about);
    ended
}

/// `shared` is the default tenant's workspace.
fn keep_apart(rules: &Rules, shared: &Path) -> Result<(), ServeError> {
    let all = || rules.config.gateway.workspaces.values().map(PathBuf::as_path).chain([shared]);
    let nested = all().find(|inner| all().any(|outer| *inner != outer && inner.starts_with(outer)));
    nested.map_or(Ok(()), |inner| Err(ServeError::NestedWorkspace(inner.to_owned())))
}

fn own_event(action: &str, details: Value) -> Event {
    Event::new(action, "gateway", Trust::System, details)
}

/// A config that is not valid changes nothing.
async fn reload(gateway: &Gateway) {
    let reloaded = async {
        let rules = Rules::load(&gateway.gate.state)?;
        keep_apart(&rules, &gateway.gate.workspace)?;
        let about = json!({"tools": rules.tools.keys().collect::<Vec<_>>()});
        gateway.gate.recorder.record(own_event("config_reloaded", about.clone())).await?;
        gateway.launcher.reload()?;
        gateway.gate.replace_rules(rules);
        Ok::<_, ServeError>(about)
    };
    match reloaded.await {
        Ok(about) => log::info("config_reloaded", about),
        Err(error) => {
            let about = json!({"error": with_causes(&error)});
            gateway.gate.recorder.record_later(own_event("config_refused", about.clone()));
            log::error("config_refused", about);
        }
    }
}

fn admit(
    gateway: &Arc<Gateway>,
    stream: TcpStream,
    peer: SocketAddr,
    draining: &watch::Sender<()>,
    connections: &mut JoinSet<()>,
) {
    let rules = gateway.gate.rules();
    let settings = &rules.config.gateway;
    while connections.try_join_next().is_some() {}
    let limit = settings.max_connections.get() as usize;
    let place = Arc::new(gateway.connections.open(peer, limit));
    let patience = settings.client_timeout.0;
    let _ = stream.set_nodelay(true);
    // Ends a client that stops reading its replies.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::socket::setsockopt(
        &stream,
        nix::sys::socket::sockopt::TcpUserTimeout,
        &(patience.as_millis() as u32),
    );

    let (gateway, mut draining) = (gateway.clone(), draining.subscribe());
    let served = place.clone();
    let service = service_fn(move |request| {
        let reply = front::answer(gateway.clone(), request, served.clone());
        async { Ok::<_, Infallible>(reply.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connections.spawn(async move {
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = place.evicted() => return,
            _ = draining.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    });
}
