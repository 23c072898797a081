//! From the `[files]` table and the flags to real paths on this machine.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::environment::{Environment, expand};
use super::links::LinkGuard;
use super::profile::{Access, EnvRules, FileRules};
use super::wiring::{CommandRules, Login, LoginKind};
use super::{PolicyError, program};
use crate::base::files::{Files, moved_by_xdg};
use crate::base::paths::is_within;
use crate::base::pattern::{
    Home, covering, is_guarded_name, literal_pattern, paths_matching, split_at_wildcard,
};
use crate::protect::git;
use crate::protect::secrets::is_secret;

/// Fills [`Files`], one source of grants after another.
pub struct Grants<'a> {
    pub files: Files,
    pub links: LinkGuard<'a>,
    pub outside: &'a Environment,
}

impl Grants<'_> {
    pub fn add_profile(&mut self, rules: &FileRules) -> Result<(), PolicyError> {
        let workspace = self.files.workspace.clone();
        let related = git::related_grants(&workspace, &self.files.home);
        let changeable = match rules.workspace {
            Some(Access::Read) => &mut self.files.read,
            Some(Access::Write) | None => &mut self.files.write,
        };
        changeable.push(workspace);
        changeable.extend(related.write);
        self.files.read.extend(related.read);
        self.files.aliases.extend(related.aliases);
        self.files.git_conditions_on_home = related.conditions_on_home;

        for path in [self.paths(&rules.state), self.paths(&rules.config)].concat() {
            // A tool's first run must be able to keep its login. If this fails, the tool gets a
            // folder that lasts for the run.
            let _ = crate::base::state::make_private_folder(&self.links.resolve(&path)?);
        }
        self.files.tool_state = self.existing(&rules.state)?;
        let (config, write) = (self.existing(&rules.config)?, self.existing(&rules.write)?);
        let home = self.files.home.clone();
        let listed = Home::list(&home, &[]);
        // Before links in the tool's folder are distrusted: its settings often lead into dotfiles.
        let read = self.installed(&rules.read, &listed)?;
        self.files.read.extend(config.into_iter().chain(read));
        self.files.write.extend(self.files.tool_state.iter().cloned().chain(write));
        self.files.write.iter().for_each(|grant| self.links.distrust(grant, &self.files.home));
        for path in self.paths(&rules.private) {
            let real = self.links.resolve(&path)?;
            if self.files.tool_state.iter().any(|folder| real.starts_with(folder)) {
                crate::base::state::make_private_folder(&real)
                    .map_err(|source| PolicyError::Path { path, source })?;
                self.files.private.push(real);
            }
        }
        for (rule, fields) in &rules.harmless {
            for path in self.paths(std::slice::from_ref(rule)) {
                self.files
                    .harmless
                    .extend(self.in_real_folder(&path).map(|real| (real, fields.clone())));
            }
        }
        self.add_installed(rules, &listed)?;
        self.files.protect = self.patterns(&rules.protect);
        // For a host on which nothing can be mounted over them.
        self.files.protect.extend(self.files.private.iter().map(|path| literal_pattern(path)));
        self.files.hide = self.patterns(&rules.hide);
        for (rule, access) in &rules.named {
            for path in self.paths(std::slice::from_ref(rule)) {
                let real = self.links.resolve(&path)?;
                let is_there = real.exists() || is_within(&real, &self.files.write);
                if is_there
                    && !real.starts_with(&self.files.state)
                    && (is_guarded_name(&self.files, &real) || is_secret(&self.files, &real))
                {
                    self.add_named(&path, *access)?;
                }
            }
        }
        Ok(())
    }

    /// The paths of `rules` that may exist, and those that do not. Most of a toolchain's are missing
    /// on any one machine, which a few listings of the home folder show with no call for each.
    fn possible_and_missing(
        &self,
        rules: &[String],
        listed: &Home,
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let usual = self.usual_paths(rules).into_iter();
        usual.partition(|path| !listed.lacks_path(&self.files.on_host(path)))
    }

    fn installed(&mut self, rules: &[String], listed: &Home) -> Result<Vec<PathBuf>, PolicyError> {
        let paths = self.without_wildcards(self.possible_and_missing(rules, listed).0);
        paths.iter().filter_map(|path| self.if_present(path).transpose()).collect()
    }

    /// The keys that toolchains fill.
    fn add_installed(&mut self, rules: &FileRules, listed: &Home) -> Result<(), PolicyError> {
        let home = self.files.home.clone();
        self.files.tools = self.installed(&rules.tools, listed)?;
        self.files.public = self.installed(&rules.public, listed)?;
        self.files.devices = self.installed(&rules.devices, listed)?;

        let (settings, no_settings) = self.possible_and_missing(&rules.settings, listed);
        let (caches, no_caches) = self.possible_and_missing(&rules.cache, listed);
        self.files.settings = settings;
        self.files.missing = [no_settings, no_caches].concat();
        let is_for_macos = |path: &PathBuf| path.starts_with(home.join("Library"));
        self.files.missing.retain(|path| cfg!(target_os = "macos") || !is_for_macos(path));
        self.without_wildcards(caches).iter().try_for_each(|path| self.add_cache(path))
    }

    pub(super) fn add_cache(&mut self, path: &Path) -> Result<(), PolicyError> {
        let cache = self.if_present(path)?.unwrap_or_else(|| path.to_owned());
        // A private copy of a cache would take the state's files along.
        if self.files.state.starts_with(&cache) {
            return Err(PolicyError::StateInCache(cache));
        }
        // A tool's variable may name any folder.
        if !self.files.home.starts_with(&cache) && cache != Path::new("/tmp") {
            self.files.caches.push(cache);
        }
        Ok(())
    }

    pub(super) fn without_wildcards(&self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let expand = |path: PathBuf| match split_at_wildcard(&path) {
            Some((start, rest)) if !self.files.on_host(&path).exists() => {
                let found = paths_matching(&self.files.on_host(&start), &rest);
                found.iter().map(|below| start.join(below)).collect()
            }
            _ => vec![path],
        };
        paths.into_iter().flat_map(expand).collect()
    }

    /// Expands the wiring's paths, and gives its login files.
    pub fn add_wiring(&self, wiring: &mut CommandRules) -> Vec<(PathBuf, Login)> {
        let expanded =
            |rule: &String| expand(rule, &self.files.home, self.outside)?.into_string().ok();
        wiring.needless = wiring.needless.iter().filter_map(expanded).collect();
        let mut found = Vec::new();
        for login in &wiring.logins {
            for path in self.paths(login.file.as_slice()) {
                // The command can replace a subscription's file, so a link there is not the user's.
                let followed = path.canonicalize().ok().filter(|_| login.subscriptions.is_empty());
                if login.kind == LoginKind::Copy {
                    // The copy goes where the tool looks for it, not where a link leads.
                    found.push((path, login.clone()));
                    continue;
                }
                let real = followed.or_else(|| self.in_real_folder(&path));
                let in_state = real.as_ref().filter(|it| is_within(it, &self.files.tool_state));
                if let Some((path, text)) = in_state.zip(login.initial.as_ref()) {
                    // If this fails, the tool says so when it tries.
                    let mut new = fs::File::options();
                    let made = new.write(true).create_new(true).mode(0o600).open(path);
                    let _ = made.and_then(|mut file| file.write_all(text.as_bytes()));
                }
                found.extend(real.map(|real| (real, login.clone())));
            }
        }
        found
    }

    /// Shows a tool's moved folder at its usual place, where its files can have private copies.
    pub fn show_moved_folders(
        &mut self,
        logins: &mut [Login],
        rules: &EnvRules,
        inside: &mut Environment,
    ) {
        let Files { home, read, write, aliases, .. } = &mut self.files;
        // There is then no private home folder to show it in.
        if is_within(home, read) || is_within(home, write) {
            return;
        }
        for (name, usual) in &rules.folders {
            let is_moved = |login: &Login| login.moved_by.as_ref() == Some(name);
            let given = logins.iter().any(is_moved).then(|| inside.remove(OsStr::new(name)));
            let real = given.flatten().and_then(|given| self.links.resolve(given.as_ref()).ok());
            let Some((real, usual)) = real.zip(expand(usual, home, self.outside)) else { continue };
            for grant in write.iter().chain(read.iter()).filter(|_| real != usual) {
                let Ok(rest) = grant.strip_prefix(&real) else { continue };
                aliases.push((Path::new(&usual).join(rest).components().collect(), grant.clone()));
            }
            for login in logins.iter_mut().filter(|login| is_moved(login)) {
                login.moved_to = Some(real.clone());
            }
        }
    }

    /// The files that `rules` name, or that lie in a folder so named: as spelled, and as they are.
    pub fn startup_files(&self, rules: &[String]) -> Vec<(PathBuf, PathBuf)> {
        let mut spelled = Vec::new();
        for path in self.usual_paths(rules) {
            match path.read_dir() {
                Ok(entries) => spelled.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) if spelled.contains(&path) => {}
                Err(_) => spelled.push(path),
            }
        }
        let located = spelled.into_iter().filter(|path| path.is_file()).filter_map(|path| {
            let real = self.links.resolve(&path).ok()?;
            let is_users = !real.starts_with(&self.files.state) && !self.links.is_left_link(&path);
            let is_hidden =
                [&path, &real].iter().any(|it| covering(&self.files.hide, it).is_some())
                    && !self.files.named_read.contains(&real);
            (is_users && !is_hidden).then_some((path, real))
        });
        located.collect()
    }

    fn in_real_folder(&self, path: &Path) -> Option<PathBuf> {
        Some(self.links.resolve(path.parent()?).ok()?.join(path.file_name()?))
    }

    /// As the flag, but skipped if the path is gone or has become a link since it was saved. A yes
    /// to a write is no yes to reading the secrets there, so those stay hidden.
    pub fn add_saved(&mut self, path: &Path, access: Access) {
        if self.links.resolve(path).is_ok_and(|real| real == path) {
            let shown = self.files.named_read.len();
            let _ = self.add_named(path, access);
            if access == Access::Write {
                self.files.named_read.truncate(shown);
            }
        }
    }

    /// `--read` or `--write`.
    pub fn add_named(&mut self, path: &Path, access: Access) -> Result<(), PolicyError> {
        let real = self.real(path)?;
        if real.starts_with(&self.files.state) {
            return Err(PolicyError::StateGranted(real));
        }
        // A name inside a grant needs no grant of its own, and so may be missing.
        let covers = |grants: &[PathBuf]| grants.iter().any(|grant| real.starts_with(grant));
        if !covers(&self.files.write) {
            real.metadata()
                .map_err(|source| PolicyError::Path { path: path.to_owned(), source })?;
            match access {
                Access::Read => self.files.read.push(real.clone()),
                Access::Write => self.files.write.push(real.clone()),
            }
        }
        // An agent may have pointed the name at a hidden or protected file.
        if !self.links.is_left_link(path) {
            self.files.named_write.extend((access == Access::Write).then(|| real.clone()));
            self.files.named_read.push(real.clone());
        }
        if access == Access::Write {
            self.links.distrust(&real, &self.files.home);
        }
        Ok(())
    }

    /// The program and the folders on its search path. A link that an agent left grants nothing.
    pub fn add_program(&mut self, program: &Path, search_path: &OsStr) {
        // An environment's `python` is a link, so its real path says nothing about the packages.
        let own_folder = program.parent().filter(|folder| program::is_in_environment(folder));
        for folder in program::folders(search_path).chain(own_folder.map(Path::to_owned)) {
            let is_known = |path: &Path, files: &Files| is_within(path, &files.tools);
            let is_users = |path: &Path, files: &Files| path.starts_with(&files.home);
            if is_known(&folder, &self.files) && !is_users(&folder, &self.files) || !folder.exists()
            {
                continue;
            }
            let Ok(real) = self.real(&folder) else { continue };
            if !is_known(&real, &self.files) {
                self.add_tools(program::libraries(&folder, &self.files.home));
                self.files.tools.push(real.clone());
            } else if !is_users(&real, &self.files) {
                continue;
            }
            // Not for the system's folders, whose thousands of links would slow every launch.
            if !is_within(&real, &self.files.write) {
                let links = program::links_out_of(&real, &self.files.tools);
                links.iter().for_each(|link| self.add_installation(link));
            }
        }
        self.add_tool(program);
    }

    /// A program that the user named, with all that it needs in order to start.
    pub fn add_tool(&mut self, program: &Path) {
        let Ok(real) = self.real(program) else { return };
        let Files { tools, home, write, workspace, .. } = &self.files;
        let is_systems = is_within(&real, tools) && !real.starts_with(home);
        // What an agent may have written must not choose what is granted.
        let is_changeable = is_within(&real, write) || real.starts_with(workspace);
        self.add_real_installation(real.clone());
        if is_systems || is_changeable {
            return;
        }
        if let Some(interpreter) = program::interpreter(&real) {
            self.add_tools(program::libraries(
                interpreter.parent().unwrap_or(&interpreter),
                &self.files.home,
            ));
            self.add_installation(&interpreter);
        }
        // Told only by its shape, so it is searched for secret files.
        let bundle = program::bundle(&real)
            .filter(|it| !self.files.home.starts_with(it) && !is_within(it, &self.files.tools));
        self.files.read.extend(bundle.and_then(|bundle| self.links.resolve(&bundle).ok()));
    }

    fn add_installation(&mut self, program: &Path) {
        if let Ok(real) = self.real(program) {
            self.add_real_installation(real);
        }
    }

    fn add_real_installation(&mut self, real: PathBuf) {
        if is_within(&real, &self.files.tools) || !real.is_file() {
            return;
        }
        self.add_tools(program::libraries(real.parent().unwrap_or(&real), &self.files.home));
        self.add_tools(program::homebrew(&real, &self.files.home));
        let installation = program::installation(&real);
        let is_own_folder = !self.files.home.starts_with(installation);
        self.files.tools.push(if is_own_folder { installation.to_owned() } else { real });
    }

    pub(super) fn add_tools(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths.into_iter().filter(|path| path.exists()) {
            if let Ok(real) = self.real(&path) {
                self.files.tools.push(real);
            }
        }
    }

    /// The real path of a socket from `--allow-socket` or a profile.
    pub fn socket(&mut self, path: &Path) -> Result<PathBuf, PolicyError> {
        let expanded = path.to_str().and_then(|rule| expand(rule, &self.files.home, self.outside));
        let real = self.real(expanded.as_ref().map_or(path, Path::new))?;
        if real.starts_with(&self.files.state) {
            return Err(PolicyError::StateGranted(real));
        }
        let unusable = |source| PolicyError::Path { path: path.to_owned(), source };
        if !real.metadata().map_err(unusable)?.file_type().is_socket() {
            return Err(unusable(std::io::Error::from_raw_os_error(libc::ENOTSOCK)));
        }
        Ok(real)
    }

    /// Drops what lies in the state folder, and what another grant already covers.
    pub fn finish(self) -> Files {
        let mut files = self.files;
        leave_out_home(&mut files.tools, &files.home);
        let mut covered = vec![files.state.clone()];
        for list in [&mut files.write, &mut files.read, &mut files.tools] {
            keep_outermost(list, &files.workspace, &covered);
            covered.extend_from_slice(list);
        }
        let state_and_write = [std::slice::from_ref(&files.state), &files.write].concat();
        keep_outermost(&mut files.public, &files.workspace, &state_and_write);
        keep_outermost(&mut files.caches, &files.workspace, &state_and_write);
        // The supervisor reads these itself, and follows links.
        let leads_to_state = |path: &PathBuf| {
            let path = files.on_host(path);
            path.exists() && path.canonicalize().is_ok_and(|real| real.starts_with(&files.state))
        };
        files.settings = files.settings.iter().filter(|it| !leads_to_state(it)).cloned().collect();
        files
    }

    fn paths(&self, rules: &[String]) -> Vec<PathBuf> {
        let usual = self.usual_paths(rules).into_iter();
        usual.map(|path| self.files.on_host(&path)).collect()
    }

    /// Where the command looks for them.
    fn usual_paths(&self, rules: &[String]) -> Vec<PathBuf> {
        let expanded = rules.iter().filter_map(|rule| expand(rule, &self.files.home, self.outside));
        expanded.map(|path| self.files.workspace.join(path)).collect()
    }

    /// A profile serves many machines, so what is missing on this one is skipped.
    fn existing(&mut self, rules: &[String]) -> Result<Vec<PathBuf>, PolicyError> {
        self.usual_paths(rules)
            .iter()
            .filter_map(|path| self.if_present(path).transpose())
            .collect()
    }

    fn if_present(&mut self, usual: &Path) -> Result<Option<PathBuf>, PolicyError> {
        let moved = moved_by_xdg(usual, &self.files.home);
        let path = moved.as_deref().unwrap_or(usual);
        if !path.exists() {
            return Ok(None);
        }
        let real = self.real(path)?;
        if moved.is_some() && real != usual {
            self.files.aliases.push((usual.to_owned(), real.clone()));
        }
        Ok(Some(real))
    }

    pub(super) fn real(&mut self, path: &Path) -> Result<PathBuf, PolicyError> {
        let real = self.links.resolve(path)?;
        if path.is_absolute() && path != real && !path.iter().any(|name| name == "..") {
            self.files.aliases.push((path.to_owned(), real.clone()));
        }
        Ok(real)
    }

    fn patterns(&self, rules: &[String]) -> Vec<String> {
        let expand = |rule: &String| {
            let (sign, pattern) = rule.split_at(usize::from(rule.starts_with('!')));
            if let Some(path) = pattern.strip_prefix("//") {
                return Some(format!("{sign}/{path}"));
            }
            if !pattern.starts_with(['~', '$']) {
                return Some(rule.clone());
            }
            let (first, rest) = pattern.split_at(pattern.find('/').unwrap_or(pattern.len()));
            let start = PathBuf::from(expand(first, &self.files.home, self.outside)?);
            let start = if first == "~" { start } else { start.canonicalize().unwrap_or(start) };
            Some(format!("{sign}{}{rest}", literal_pattern(&start)))
        };
        // To anyone who knows gitignore files, `/secrets` is at the top of the project.
        let at_top = |rule: &String| {
            let (sign, pattern) = rule.split_at(usize::from(rule.starts_with('!')));
            let top = || literal_pattern(&self.files.workspace);
            let is_rooted = pattern.starts_with('/') && !pattern.starts_with("//");
            is_rooted.then(|| format!("{sign}{}{pattern}", top()))
        };
        let moved = |rule: &String| {
            let (sign, pattern) = rule.split_at(usize::from(rule.starts_with('!')));
            let (home, rest) = (&self.files.home, Path::new(pattern.strip_prefix("~/")?));
            let whole = moved_by_xdg(&home.join(rest), home)?;
            // Only the variable's part is literal.
            let own = rest.iter().count() - if rest.starts_with(".local") { 2 } else { 1 };
            let folder = whole.ancestors().nth(own)?;
            let rest = whole.strip_prefix(folder).ok()?.to_str()?;
            Some(format!("{sign}{}/{rest}", literal_pattern(&folder.canonicalize().ok()?)))
        };
        rules.iter().flat_map(|rule| [expand(rule), at_top(rule), moved(rule)]).flatten().collect()
    }
}

/// A home folder can lie in a toolchain's, such as /opt, or be named by a toolchain's variable.
/// Then all that is beside it is granted instead.
fn leave_out_home(tools: &mut Vec<PathBuf>, home: &Path) {
    // A service account's home folder may be /usr/sbin, and is then not its own.
    let is_own = || home.metadata().is_ok_and(|folder| folder.uid() == geteuid().as_raw());
    if !tools.iter().any(|tool| home.starts_with(tool)) || !is_own() {
        return;
    }
    let holders: Vec<PathBuf> = tools.extract_if(.., |tool| home.starts_with(tool)).collect();
    let is_held = |folder: &&Path| {
        holders.iter().any(|holder| holder.parent().is_some() && folder.starts_with(holder))
    };
    let beside = home.ancestors().skip(1).filter(is_held).flat_map(fs::read_dir).flatten();
    let paths = beside.flatten().map(|entry| entry.path());
    tools.extend(paths.filter(|path| !home.starts_with(path) && !path.is_symlink()));
}

/// Leaves each path that is below no other and not below `covered`, with `first`'s in front.
fn keep_outermost(paths: &mut Vec<PathBuf>, first: &Path, covered: &[PathBuf]) {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    let covered: std::collections::HashSet<&Path> = covered.iter().map(PathBuf::as_path).collect();
    paths.retain(|path| !path.ancestors().any(|above| covered.contains(above)));
    paths.sort_by_key(|path| !first.starts_with(path));
}
