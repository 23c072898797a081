//! The scratch folder, and what all environments in it share.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;

use serde_json::Value;

use super::SelftestError;
use super::environment::{Side, TestEnvironment};
use crate::base::denial::Guarantee;
use crate::base::run_id::RunId;
use crate::base::state::State;
use crate::base::text::with_causes;
use crate::policy::links::LinkGuard;
use crate::policy::profile::{Library, Profile, Source};
use crate::sandbox::Step;
use crate::sandbox::private::PrivateRoot;

pub struct Scratch {
    pub(super) root: PathBuf,
    state: State,
    /// The folder of the user's own profiles. It need not exist.
    pub(super) profiles: PathBuf,
    pub(super) id: RunId,
    pub(super) binary: PathBuf,
    /// As the user gave it.
    name: String,
    /// A name, or an absolute path.
    pub(super) profile: String,
    pub(super) rules: Profile,
    pub(super) accepted_gaps: Vec<Guarantee>,
    environments: Cell<u32>,
    _removal: PrivateRoot,
}

impl Scratch {
    /// Of the user's state folder, only the profiles are used.
    pub fn new(
        name: &str,
        users: Option<&State>,
        accepted_gaps: Vec<Guarantee>,
    ) -> Result<Self, SelftestError> {
        let id = RunId::new().step("make an id")?;
        let (root, removal) = make_root(&format!("ari-selftest-{id}"))?;
        let state = State::open_at(&root.join("state"))?;
        let library = users.unwrap_or(&state);
        let (links, profiles) =
            (LinkGuard::new(library, Vec::new()), library.root().join("profiles"));
        let (mut profile, mut rules) = (name.to_owned(), Profile::default());
        for (source, layer) in (Library { state: library, links: &links }).layers(name)? {
            rules.extend(layer);
            // The last layer is the profile itself.
            profile = match source {
                Source::Shipped(name, _) => name.to_owned(),
                Source::File(path) if path == profiles.join(format!("{name}.toml")) => {
                    name.to_owned()
                }
                Source::File(path) => path.to_string_lossy().into_owned(),
            };
        }
        Ok(Self {
            root,
            state,
            profiles,
            id,
            binary: std::env::current_exe().step("find this program")?,
            name: name.to_owned(),
            profile,
            rules,
            accepted_gaps,
            environments: Cell::new(0),
            _removal: removal,
        })
    }

    /// An empty state folder, which goes with the scratch folder.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn empty_folder(&self) -> io::Result<PathBuf> {
        let folder = self.root.join("empty");
        std::fs::create_dir_all(&folder).map(|()| folder)
    }

    pub(super) fn profile_name(&self) -> &str {
        &self.name
    }

    pub(super) fn environment(&self, side: Side) -> io::Result<TestEnvironment<'_>> {
        TestEnvironment::build(self, side, self.environments.replace(self.environments.get() + 1))
    }

    /// Runs a command that does nothing. Gives its start event's details, or why it did not run.
    pub fn try_launch(&self) -> Result<Value, String> {
        let launch = || {
            let env = self.environment(Side::Confined)?;
            env.run_once()?;
            env.event("run_started").ok_or_else(|| io::Error::other("no start event was written"))
        };
        launch().map_err(|error| with_causes(&error))
    }
}

/// Outside `/tmp` if possible, so that the private `/tmp` does not stand in for a denial.
fn make_root(name: &str) -> Result<(PathBuf, PrivateRoot), SelftestError> {
    let make = |parent: PathBuf| {
        let root = parent.canonicalize().step_on("keep scratch files in", &parent)?.join(name);
        PrivateRoot::create(&root).map(|removal| (root, removal))
    };
    // The folder that macOS gives each user has too long a path for the probes' sockets.
    let is_chosen = |named: &std::ffi::OsString| {
        !named.is_empty() && !PathBuf::from(named).starts_with("/var/folders")
    };
    Ok(match std::env::var_os("TMPDIR").filter(is_chosen) {
        Some(named) => make(named.into())?,
        None => make("/var/tmp".into()).or_else(|_| make("/tmp".into()))?,
    })
}
