//! The operator's page at `/ui`: the static files in `page/`, and the JSON that they ask for.
//!
//! Whatever an agent chose stays text twice over. Every reply passes [`shown`], which makes control
//! characters visible, and the page builds its elements one by one and never parses markup.

mod assets;
mod changes;
mod decisions;
mod events;
mod gist;
mod index;
mod manual;
mod markdown;
mod overview;
mod patch;
mod profiles;
mod rows;
mod runs;
mod series;
mod sessions;
mod summary;
mod switches;
mod timeline;
mod waiting;

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use hyper::Method;
use serde_json::Value;

pub use self::assets::{guard, is_visit};
use self::sessions::Sessions;
use self::summary::Summary;
use self::switches::Switches;
use super::blocking::Threads;
use super::{Access, Answer, Call, Failure, Gateway, Pace, Route, ServeError, json_reply};
use crate::base::state::State;
use crate::base::text::printable;
use crate::config::gateway::Settings;
use crate::tools::Caller;
use crate::tools::tokens::Tokens;

/// Keeps what a request has to catch up on small, also while nobody watches.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Ui {
    pub switches: Switches,
    pub sessions: Sessions,
    state: State,
    summary: Mutex<Summary>,
    standings: changes::Standings,
    /// Reading a journal locks it, which an undo would take for a run that still writes it.
    journals: RwLock<()>,
}

impl Ui {
    /// `None` unless the page is wanted. This reads the whole chain, once.
    pub fn open(
        state: &State,
        asked: bool,
        settings: &Settings,
        workspace: &Path,
    ) -> Result<Option<Self>, ServeError> {
        let wanted = asked.then_some(true).or(settings.ui);
        let Some(switches) = Switches::read(wanted).map_err(ServeError::Variable)? else {
            return Ok(None);
        };
        manual::check_roots(&switches.manual_roots, state, settings, workspace)
            .map_err(ServeError::Variable)?;
        let mut summary = Summary::new();
        summary.catch_up(state);
        let (state, summary) = (state.clone(), Mutex::new(summary));
        let (sessions, standings, journals) = Default::default();
        Ok(Some(Self { switches, sessions, state, summary, standings, journals }))
    }

    /// As of this moment. It reads files, so keep it off the runtime's threads.
    fn summary(&self) -> MutexGuard<'_, Summary> {
        let mut summary = self.summary.lock().unwrap_or_else(PoisonError::into_inner);
        summary.catch_up(&self.state);
        summary
    }

    /// The one tenant that `caller` may see, or `None` for all.
    fn tenant_of(&self, caller: &Caller) -> Option<String> {
        (!caller.is_operator() && !self.switches.skip_auth).then(|| caller.tenant.clone())
    }
}

pub fn owns(path: &str) -> bool {
    path == "/ui" || path.starts_with("/ui/")
}

/// Follows the chain from now on, and gives a terminal its sign-in link. A log never gets one.
pub fn start(gateway: &Gateway) -> io::Result<()> {
    let Some(ui) = gateway.ui.clone() else { return Ok(()) };
    if io::stdout().is_terminal() {
        let code = ui.sessions.make_link(Tokens::new(&ui.state).operators_digest())?;
        let link = format!("http://127.0.0.1:{}/ui#signin={code}", gateway.port);
        writeln!(io::stdout(), "sign in, once and within ten minutes, at\n{link}")?;
    }
    let follow = move || {
        loop {
            std::thread::sleep(FOLLOW_INTERVAL);
            drop(ui.summary());
        }
    };
    std::thread::Builder::new().name("summary".into()).spawn(follow).map(drop)
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let topics = [
        assets::routes,
        sessions::routes,
        overview::routes,
        runs::routes,
        changes::routes,
        timeline::routes,
        waiting::routes,
        events::routes,
        profiles::routes,
        manual::routes,
    ];
    topics.into_iter().flat_map(|routes| routes(ui)).collect()
}

/// An answer that may wait for the disk.
type Work = fn(&Ui, &Gateway, &Call) -> Answer;

fn view(ui: &Arc<Ui>, path: &'static str, summary: &str, work: Work) -> Route {
    blocking(ui, Method::GET, path, summary, work).access(Access::Viewer)
}

fn action(ui: &Arc<Ui>, path: &'static str, summary: &str, work: Work) -> Route {
    blocking(ui, Method::POST, path, summary, work).access(Access::Person)
}

fn blocking(ui: &Arc<Ui>, method: Method, path: &'static str, summary: &str, work: Work) -> Route {
    static READERS: Threads = Threads::new(4);
    static ACTIONS: Threads = Threads::new(8);
    let ui = ui.clone();
    let handler = move |gateway: Arc<Gateway>, call: Call| {
        let ui = ui.clone();
        async move {
            let threads = if call.head.method == Method::POST { &ACTIONS } else { &READERS };
            threads.run(move || work(&ui, &gateway, &call)).await?
        }
    };
    Route::new(method, path, summary, handler).pace(Pace::Viewing)
}

fn internal(error: impl Error) -> Failure {
    Failure::internal(&error)
}

/// Not a fault of ours, so the message is the caller's to act on.
fn refused(status: u16, code: &'static str, error: &dyn Error) -> Failure {
    Failure::new(status, code, lines_of(error).join("\n"))
}

/// A parser's message has several.
fn lines_of(error: &dyn Error) -> Vec<String> {
    let error = crate::base::text::with_causes(error);
    crate::base::redact::text(&error).lines().map(printable).collect()
}

/// The reply, with each text in it as a terminal would get it.
fn shown(mut value: Value) -> Answer {
    fn show(value: &mut Value) {
        match value {
            Value::String(text) => *text = printable(&*text),
            Value::Array(items) => items.iter_mut().for_each(show),
            Value::Object(fields) => {
                for (name, mut field) in std::mem::take(fields) {
                    show(&mut field);
                    fields.insert(printable(name), field);
                }
            }
            _ => {}
        }
    }
    show(&mut value);
    Ok(json_reply(&value))
}

/// At most `most` bytes of `text`, and a mark if there was more.
fn clipped(text: &str, most: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.to_owned() }
}
