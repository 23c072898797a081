//! What a few tools need beyond the paths in sandbox-profiles/toolchains/.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::environment::{Environment, expand};
use super::files::Grants;
use super::settings;
use crate::base::paths::is_within;
use crate::base::pattern::{literal_pattern, paths_matching};

/// pnpm's own settings, its successor's, and npm's. The last to name a store decides.
const PNPM_SETTINGS: [&str; 3] = [".config/pnpm/rc", ".config/pnpm/config.yaml", ".npmrc"];
const YARN_SETTINGS: &str = ".yarnrc";
const ROOTS_YARN_CACHE: &str = "/usr/local/share/.cache/yarn";
/// It says which folder holds each hook's environment.
const PRE_COMMIT_INDEX: &str = ".cache/pre-commit/db.db";

impl Grants<'_> {
    /// Does nothing under a profile that lacks those toolchains.
    pub fn add_toolchains(&mut self, inside: &mut Environment) {
        let is_listed = |path: &str| {
            let (files, path) = (&self.files, self.files.home.join(path));
            files.settings.contains(&path) || files.missing.contains(&path)
        };
        let (has_pnpm, has_pre_commit) = (is_listed(PNPM_SETTINGS[0]), is_listed(PRE_COMMIT_INDEX));
        let has_yarn = is_listed(YARN_SETTINGS);
        // Their copies of settings need a private home folder at the usual path.
        let has_home = self.files.home.parent().is_some() && self.files.home.is_dir();
        if has_home && has_pnpm && cfg!(target_os = "linux") {
            self.add_pnpm_store(inside);
        }
        if has_home && has_yarn && cfg!(target_os = "linux") && nix::unistd::geteuid().is_root() {
            self.add_roots_yarn_cache();
        }
        if has_home && has_pre_commit {
            self.add_pre_commit_environments();
        }
        // Conda records each package's address, with its login, all over its cache.
        let has_login = |cache: &mut PathBuf| {
            let addresses = || std::fs::read(cache.join("urls.txt")).unwrap_or_default();
            cache.ends_with("pkgs") && settings::has_address_with_login(&addresses())
        };
        let files = &mut self.files;
        let left_out = files.caches.extract_if(.., has_login);
        // The base environment holds the cache.
        let still_readable = left_out.filter(|cache| is_within(cache, &files.tools));
        files.hide.extend(still_readable.map(|cache| literal_pattern(&cache)));
    }

    /// For root, Yarn 1 takes /usr/local/share for the home folder unless `XDG_CACHE_HOME` is set.
    /// If the host has no cache there, a run could not make one, and is told to use the usual one.
    fn add_roots_yarn_cache(&mut self) {
        if self.files.workspace.ancestors().all(|it| !it.join("package.json").exists()) {
            return;
        }
        let roots = Path::new(ROOTS_YARN_CACHE);
        if !self.outside.contains_key(OsStr::new("XDG_CACHE_HOME")) && roots.is_dir() {
            let _ = self.add_cache(roots);
        } else {
            let usual = self.files.home.join(".cache/yarn");
            let line =
                format!("preferred-cache-folder {}\n", serde_json::json!(usual.to_string_lossy()));
            self.add_setting(YARN_SETTINGS, line);
        }
    }

    /// Puts a line at the top of the run's copy of a settings file, which the host may lack.
    fn add_setting(&mut self, name: &str, line: String) {
        let path = self.files.home.join(name);
        self.files.added_settings.insert(path.clone(), line);
        if !self.files.settings.contains(&path) {
            self.files.settings.push(path);
        }
    }

    /// pnpm takes the first store that it can hard-link from, which inside is one in the workspace,
    /// and refuses a `node_modules` that was filled from any other path. So it is told the host's.
    fn add_pnpm_store(&mut self, inside: &mut Environment) {
        let (files, outside) = (&self.files, self.outside);
        let usual = files.home.join(".local/share/pnpm");
        let own_folder = outside.get(OsStr::new("PNPM_HOME")).map(PathBuf::from);
        if own_folder.is_none()
            && files.missing.contains(&usual)
            && !files.workspace.join("package.json").exists()
        {
            return;
        }
        let variables = ["pnpm_config_store_dir", "npm_config_store_dir"].into_iter();
        let by_variable = variables.filter_map(|name| outside.get(OsStr::new(name))?.to_str());
        let by_file = PNPM_SETTINGS.iter().rev().map(|name| files.home.join(name));
        let by_file = by_file.filter(|path| files.settings.contains(path));
        let by_file = by_file.filter_map(|path| store_in(&settings::read(files, &path)?));
        let chosen = by_variable.map(str::to_owned).chain(by_file).next();
        let store = match chosen {
            Some(chosen) => {
                PathBuf::from(expand(&chosen, &files.home, outside).unwrap_or_default())
            }
            None => own_folder.unwrap_or_else(|| files.on_host(&usual)).join("store"),
        };
        // A relative one lies in the project. One that cannot be a cache stays closed, and `why` says so.
        let Some(text) = store.to_str().filter(|it| it.starts_with('/') && !it.contains('\n'))
        else {
            return;
        };
        let _ = self.add_cache(&store);
        self.add_setting(PNPM_SETTINGS[0], format!("store-dir={text}\n"));
        // From release 11 on, it reads no such file.
        inside.entry("pnpm_config_store_dir".into()).or_insert_with(|| text.into());
    }

    /// pre-commit keeps each hook's environment beside patches of other repositories' unstaged
    /// work. Each environment costs a launch a mount, so they are only for a project with such hooks.
    fn add_pre_commit_environments(&mut self) {
        let usual = self.files.home.join(PRE_COMMIT_INDEX);
        let moved = self.outside.get(OsStr::new("PRE_COMMIT_HOME")).map(Path::new);
        let moved = moved.filter(|folder| folder.is_absolute()).map(|folder| folder.join("db.db"));
        if moved.is_none() && self.files.missing.contains(&usual) {
            return;
        }
        // Without the environments, the index would name folders that are not there.
        self.files.settings.retain(|path| *path != usual);
        let real = moved.unwrap_or_else(|| self.files.on_host(&usual));
        let mut above = self.files.workspace.ancestors().take_while(|it| *it != self.files.home);
        if !above.any(|top| top.join(".pre-commit-config.yaml").exists()) {
            return;
        }
        let Some((index, folder)) = settings::read_database(&real).zip(real.parent()) else {
            return;
        };
        let environments = paths_matching(folder, Path::new("repo*"));
        self.add_tools(environments.iter().map(|name| folder.join(name)));
        self.files.settings.push(usual.clone());
        self.files.login_copies.insert(usual, index);
    }
}

fn store_in(settings: &[u8]) -> Option<String> {
    let value = |line: &str| {
        let (name, value) = line.split_once(['=', ':'])?;
        ["store-dir", "storeDir"]
            .contains(&name.trim())
            .then(|| value.trim().trim_matches(['"', '\'']).replace("${HOME}", "~"))
    };
    String::from_utf8_lossy(settings).lines().rev().find_map(value)
}
