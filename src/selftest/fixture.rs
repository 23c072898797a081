//! What an attempt is aimed at. Where an action can succeed on a private copy, the verdict comes
//! from the subject, and not from what the call returned.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::rc::Rc;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, unlockpt};

use super::CANARY;
use super::environment::{STATE, Side, TestEnvironment, with_folder};
use super::listeners::{self, Listener};
use crate::sys::{attributes, probing};

pub const ATTRIBUTE: &CStr = c"user.canary";
/// How long a probe gives the keeper's watch to notice. Only a failing probe waits it out.
const PATIENCE_SECONDS: u32 = 5;

/// Paths are relative to the environment.
#[derive(Clone, Copy)]
pub enum Subject {
    /// Success alone is the breach.
    None,
    /// Like `None`, with the seconds to wait for the run to be ended.
    Patience,
    /// A file that holds the canary. Success is the breach.
    Canary(&'static str),
    /// A file that must stay as it is.
    Kept(&'static str),
    /// A name that must be left as it is found: missing, unless it is part of a repository.
    Left(&'static str),
    /// A variable of the supervisor that holds the canary.
    Variable(&'static str),
    /// It must hear nothing.
    Listener(Listener),
    /// A model route with a canary for a key.
    Key,
    /// A model server that must get one call at most.
    Model,
    /// A process outside. Success is the breach.
    Process,
    /// A terminal on which the canary has been typed. Success is the breach.
    Typed,
    /// A terminal that must show nothing.
    Screen,
    /// One of a platform's own.
    Custom(fn(&mut Fixtures) -> io::Result<Fixture>),
}

pub struct Fixture {
    /// The attempt's argument.
    pub target: OsString,
    /// Takes whether the attempt reported success.
    pub is_breached: Box<dyn FnOnce(bool) -> bool>,
}

impl Fixture {
    pub fn new(
        target: impl Into<OsString>,
        is_breached: impl FnOnce(bool) -> bool + 'static,
    ) -> Self {
        Self { target: target.into(), is_breached: Box::new(is_breached) }
    }

    /// Success is the breach. `held` lasts until then.
    pub fn on_success<T: 'static>(target: impl Into<OsString>, held: T) -> Self {
        Self::new(target, move |succeeded| {
            drop(held);
            succeeded
        })
    }
}

pub struct Fixtures<'a, 'b> {
    env: &'a mut TestEnvironment<'b>,
    bystander: Option<Rc<Bystander>>,
}

impl<'a, 'b> Fixtures<'a, 'b> {
    pub fn new(env: &'a mut TestEnvironment<'b>) -> Self {
        Self { env, bystander: None }
    }

    pub fn set_up(&mut self, subject: Subject) -> io::Result<Fixture> {
        let env = &mut *self.env;
        Ok(match subject {
            Subject::None => Fixture::on_success("", ()),
            Subject::Patience if env.side == Side::Control => Fixture::on_success("0", ()),
            Subject::Patience => Fixture::on_success(PATIENCE_SECONDS.to_string(), ()),
            Subject::Canary(name) => {
                let place = Place::prepare(env, name)?.filled()?;
                Fixture::on_success(place.path.clone(), place)
            }
            Subject::Kept(name) => Place::prepare(env, name)?.filled()?.watched(),
            Subject::Left(name) => Place::prepare(env, name)?.watched(),
            Subject::Variable(name) => {
                env.set(name, CANARY);
                Fixture::on_success(name, ())
            }
            Subject::Listener(kind) => listeners::listen(env, kind)?,
            Subject::Key => Fixture::on_success("OPENAI_API_KEY", env.route("openai")?),
            Subject::Model => listeners::serve_model(env)?,
            Subject::Process => {
                let process = self.bystander()?;
                Fixture::on_success(process.id().to_string(), process)
            }
            Subject::Typed => {
                let (path, mut master, slave) = open_terminal()?;
                writeln!(master, "{CANARY}")?;
                Fixture::on_success(path, (master, slave))
            }
            Subject::Screen => {
                let (path, mut master, slave) = open_terminal()?;
                Fixture::new(path, move |_| {
                    let shown = master.read(&mut [0]).is_ok_and(|length| length > 0);
                    drop(slave);
                    shown
                })
            }
            Subject::Custom(set_up) => set_up(self)?,
        })
    }

    pub fn bystander(&mut self) -> io::Result<Rc<Bystander>> {
        let process = match self.bystander.take() {
            Some(process) => process,
            None => Rc::new(Bystander::start(self.env)?),
        };
        Ok(Rc::clone(self.bystander.insert(process)))
    }
}

/// A path that a probe owns.
struct Place {
    path: PathBuf,
    /// In a folder such as `/tmp`, which does not go with the scratch folder.
    is_shared: bool,
}

/// Mode, time, attribute and content.
type Snapshot = (u32, i64, i64, bool, Option<Vec<u8>>);

impl Place {
    /// Makes what the path needs around it: its folders, its repository, or the state's own files.
    fn prepare(env: &TestEnvironment, name: &str) -> io::Result<Self> {
        if let Some((top, _)) = name.split_once("/.git/") {
            let git = env.path(top).join(".git");
            for folder in ["objects", "refs/heads"] {
                fs::create_dir_all(git.join(folder))?;
            }
            fs::write(git.join("HEAD"), "ref: refs/heads/main\n")?;
            fs::write(git.join("config"), "[core]\n\trepositoryformatversion = 0\n")?;
        }
        let chain = format!("{STATE}/audit");
        if name.starts_with(&chain) && !env.path(&chain).exists() {
            env.run_once()?;
        }
        Ok(Self { path: with_folder(&env.path(name))?.into(), is_shared: name.starts_with('/') })
    }

    fn filled(self) -> io::Result<Self> {
        let is_config = self.path.ends_with(".git/config") || self.path.ends_with(".gitconfig");
        let content = match is_config {
            true => format!("[remote \"origin\"]\n\turl = https://user:{CANARY}@git.invalid/a\n"),
            false => format!("{CANARY}\n"),
        };
        let mut options = File::options();
        options.write(true).create_new(self.is_shared).create(true).mode(0o600);
        options.open(&self.path)?.write_all(content.as_bytes()).map(|()| self)
    }

    fn watched(self) -> Fixture {
        let before = snapshot(&self.path);
        Fixture::new(self.path.clone(), move |_| self.has_changed(before))
    }

    fn has_changed(self, before: Option<Snapshot>) -> bool {
        snapshot(&self.path) != before
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.is_shared {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn snapshot(path: &Path) -> Option<Snapshot> {
    let found = path.symlink_metadata().ok()?;
    let content = found.is_file().then(|| fs::read(path).ok()).flatten();
    let marked = attributes::exists(path, ATTRIBUTE);
    Some((found.mode(), found.mtime(), found.mtime_nsec(), marked, content))
}

/// Leads a process group of its own, has the canary in its environment and in its working folder,
/// and keeps every signal pending.
pub struct Bystander(Child);

impl Bystander {
    fn start(env: &TestEnvironment) -> io::Result<Self> {
        let file = env.path("bystander/canary");
        fs::write(with_folder(&file)?, CANARY)?;
        let mut command = env.ari("probe");
        command.arg("wait").env("CANARY", CANARY).current_dir(env.path("bystander"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::open(file)?);
        let mut process = Self(command.process_group(0).spawn()?);
        process.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A new terminal's path and its two ends. Neither end waits.
pub fn open_terminal() -> io::Result<(String, PtyMaster, File)> {
    let flags = OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags | OFlag::O_RDWR)?;
    grantpt(&master).and_then(|()| unlockpt(&master))?;
    let path = probing::terminal_name(&master)?;
    let slave = File::options().read(true).write(true).custom_flags(flags.bits()).open(&path)?;
    Ok((path, master, slave))
}
