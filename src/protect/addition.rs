//! A folder that is added to a live run. The supervisor surveys it, since the sandbox's view lacks
//! some of the host's links, and hands the keeper what it found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::git::layout::Repository;
use super::git::settings::Settings;
use super::names::Places;
use super::secrets::Mask;
use super::survey::Found;
use super::{Survey, SurveyError};
use crate::base::files::Files;
use crate::base::paths::{PathSet, bytes};
use crate::base::pattern::{Home, Pattern};

/// What the surveys of a run have found so far.
#[derive(Clone)]
pub struct Surveyed(Arc<Found>);

#[derive(Serialize, Deserialize)]
pub struct Addition {
    pub path: PathBuf,
    /// Set if it is to be mounted.
    pub(super) masks: Option<Vec<(Vec<u8>, Mask)>>,
    /// Set if it is mounted, and is to be changed from now on.
    pub(super) writable: Option<Writable>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Writable {
    /// The read-only mount that is the folder, or holds it.
    pub mount: PathBuf,
    folders: PathSet,
    links: PathSet,
    repositories: Vec<Repository>,
    /// By the repository's common folder.
    hook_folders: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// These four are the [`Places`] of all grants together.
    pub patterns: Vec<Pattern>,
    pub exact: PathSet,
    pub pinned: PathSet,
    pub git_dirs: PathSet,
    pub secret_links: PathSet,
    pub secret_folders: PathSet,
}

impl Surveyed {
    pub fn at_launch(survey: &Survey) -> Self {
        Self(Arc::clone(&survey.found))
    }

    /// Walks only `path`, which the command cannot change yet. Without `mount` it is to be shown, and
    /// with it to be made writable.
    pub fn add(
        &mut self,
        files: &Files,
        path: &Path,
        mount: Option<&Path>,
    ) -> Result<Addition, SurveyError> {
        let mut alone = Files { read: Vec::new(), write: Vec::new(), ..files.clone() };
        if mount.is_some() { &mut alone.write } else { &mut alone.read }.push(path.to_owned());
        let Survey { masks, found, .. } = Survey::take(&alone)?;
        let writable = mount.map(|mount| {
            let hooks = found.settings.iter().map(|(at, it)| (at.clone(), it.hook_folders.clone()));
            let mut added = Writable {
                mount: mount.to_owned(),
                folders: found.folders.iter().collect(),
                links: found.links.iter().collect(),
                repositories: found.repositories.clone(),
                hook_folders: hooks.collect(),
                patterns: Vec::new(),
                exact: PathSet::default(),
                pinned: PathSet::default(),
                git_dirs: PathSet::default(),
                secret_links: PathSet::clone(&masks.links),
                secret_folders: PathSet::clone(&masks.folders),
            };
            let all = Arc::make_mut(&mut self.0);
            all.settings.extend(found.settings.clone());
            added.extend(all);
            // A link or a setting in an earlier grant may lead into this one.
            let wider = Files { write: [&files.write[..], &alone.write].concat(), ..files.clone() };
            let places = Places::locate(&wider, &Home::list(&wider.home, &wider.write), all);
            added.patterns.extend(places.patterns.iter().cloned());
            let Places { exact, pinned, git_dirs, .. } = places;
            Writable { exact, pinned, git_dirs, ..added }
        });
        let inside = masks.all.iter().filter(|(file, _)| file.starts_with(path));
        let inside = inside.map(|(file, mask)| (bytes(file).to_vec(), mask.clone()));
        let masks = mount.is_none().then(|| inside.collect());
        Ok(Addition { path: path.to_owned(), masks, writable })
    }
}

impl Addition {
    /// Whether it must be mounted.
    pub fn is_new(&self) -> bool {
        self.masks.is_some()
    }
}

impl Writable {
    /// Adds all but the places. Returns the repositories that are new to `found`.
    pub fn extend(&self, found: &mut Found) -> Vec<Repository> {
        found.folders.extend(self.folders.iter().map(Path::to_owned));
        found.links.extend(self.links.iter().map(Path::to_owned));
        for (common, hook_folders) in self.hook_folders.clone() {
            found
                .settings
                .entry(common)
                .or_insert(Settings { hook_folders, ..Settings::default() });
        }
        let mut new = self.repositories.clone();
        new.retain(|repository| !found.repositories.contains(repository));
        found.repositories.extend(new.clone());
        new
    }
}
