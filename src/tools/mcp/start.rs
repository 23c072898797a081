//! What a server's usual command line needs in order to start in the sandbox.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::memory_server;
use crate::base::state::{State, expand_tilde, make_private_folder};
use crate::base::text::tell;
use crate::policy::{Policy, PolicyError, Request};
use crate::tools::workspaces::folder_name;

const INTERPRETERS: [&str; 13] = [
    "python", "node", "bun", "deno", "tsx", "npx", "uv", "ruby", "perl", "php", "java", "sh",
    "bash",
];
const SCRIPT_TYPES: [&str; 12] =
    ["py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "jar", "sh", "pyz"];
const MANIFESTS: [&str; 3] = ["package.json", "pyproject.toml", "deno.json"];
/// How far above a script its manifest may be, as with `dist/server/index.js`.
const MAX_SCRIPT_DEPTH: usize = 3;

/// A program that fetches a package and runs it. It asks its registry even for one that it has.
struct Runner {
    programs: [&'static str; 2],
    /// What makes it do without the registry.
    offline: &'static str,
    has_cached: fn(&Path, &str) -> bool,
}

const RUNNERS: [Runner; 2] = [
    Runner { programs: ["npx", "npm"], offline: "NPM_CONFIG_OFFLINE", has_cached: npx_has },
    Runner { programs: ["uvx", "uv"], offline: "UV_OFFLINE", has_cached: uv_has },
];

pub struct Start {
    pub policy: Policy,
    /// To be said if the server fails.
    pub hint: Option<String>,
}

pub fn resolve(mut request: Request, name: &str, state: &State) -> Result<Start, PolicyError> {
    let home = std::env::home_dir().unwrap_or_default();
    let home = home.canonicalize().unwrap_or(home);
    let program = program_name(&request.command[0]);
    let here = std::env::current_dir().unwrap_or_default();
    // Desktop clients start their servers in `/` or the home folder.
    if request.workspace.is_none() && home.starts_with(&here) {
        let path = own_folder(&home, name);
        let made = make_private_folder(&path);
        made.map_err(|source| PolicyError::Path { path: path.clone(), source })?;
        tell(&format!("no --workspace is given, so the server works in {}", path.display()));
        request.workspace = Some(path);
    }
    if INTERPRETERS.contains(&program.as_str())
        && let Some(script) = request.command[1..].iter_mut().find(|word| is_script(word))
    {
        // A client has no shell to do this.
        *script = expand_tilde(PathBuf::from(&*script)).into();
        let (script, workspace) = (Path::new(script), request.workspace.as_ref().unwrap_or(&here));
        if script.is_absolute() && !script.starts_with(workspace) && script.is_file() {
            // As a profile's grant: `--read` would uncover a secret file that is among them.
            let paths = sources(script, &home).into_iter();
            let paths = paths.flat_map(|path| path.into_os_string().into_string());
            request.overrides.files.read.extend(paths);
        }
    }

    let mut policy = Policy::resolve(request.clone(), state)?;
    if request.command.iter().filter_map(|word| word.to_str()).any(memory_server::is_package)
        && !policy.environment.contains_key(OsStr::new(memory_server::VARIABLE))
    {
        keep_graph(&mut request, &home, name)?;
        policy = Policy::resolve(request, state)?;
    }
    let runner = RUNNERS.iter().find(|runner| runner.programs.contains(&program.as_str()));
    let hint = runner.and_then(|runner| runner.keep_offline(&mut policy));
    Ok(Start { policy, hint })
}

pub fn own_folder(home: &Path, name: &str) -> PathBuf {
    home.join("ari-mcp").join(folder_name(name))
}

fn keep_graph(request: &mut Request, home: &Path, name: &str) -> Result<(), PolicyError> {
    let path = memory_server::graph(home, name);
    let prepared = memory_server::prepare(home, &path);
    prepared.map_err(|source| PolicyError::Path { path: path.clone(), source })?;
    request.overrides.env.set.insert(memory_server::VARIABLE.into(), path.to_string_lossy().into());
    request.write.push(own_folder(home, name));
    Ok(())
}

/// Without its folder or version: `python` for `/usr/bin/python3.12`.
pub fn program_name(command: &OsStr) -> String {
    let name = Path::new(command).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.').to_owned()
}

pub fn is_script(word: &OsStr) -> bool {
    Path::new(word).extension().is_some_and(|kind| SCRIPT_TYPES.iter().any(|known| kind == *known))
}

/// The script's project, or else the code beside it. Its folder may well be `~/Downloads`.
fn sources(script: &Path, home: &Path) -> Vec<PathBuf> {
    let above = script.ancestors().skip(1).take(MAX_SCRIPT_DEPTH);
    let mut above = above.take_while(|folder| !home.starts_with(folder)).peekable();
    let Some(&folder) = above.peek() else { return vec![script.into()] };
    if let Some(packages) = script.ancestors().filter(|it| it.ends_with("node_modules")).last() {
        return vec![packages.into()];
    }
    if let Some(project) = above.find(|it| MANIFESTS.iter().any(|name| it.join(name).exists())) {
        return vec![project.into()];
    }
    let is_code = |path: &PathBuf| {
        let is_package = path.join("__init__.py").exists() || path.ends_with("node_modules");
        !path.is_symlink() && (path.extension() == script.extension() || is_package)
    };
    // Without namespaces, Python finds a module only in a folder that is granted whole.
    if entries(folder).all(|path| is_code(&path) || path.ends_with("__pycache__")) {
        return vec![folder.into()];
    }
    entries(folder).filter(is_code).chain([script.into()]).collect()
}

impl Runner {
    /// Unless the user decides, or has allowed hosts from which a missing package may come.
    fn keep_offline(&self, policy: &mut Policy) -> Option<String> {
        let is_set = policy.environment.keys().any(|name| name.eq_ignore_ascii_case(self.offline));
        let mut words = policy.command[1..].iter().filter_map(|word| word.to_str());
        let is_cached = |word| (self.has_cached)(&policy.files.home, package_name(word));
        if is_set || !(policy.network.hosts.is_empty() || words.any(is_cached)) {
            return None;
        }
        policy.environment.insert(self.offline.into(), OsString::from("true"));
        Some(format!(
            "{} ran offline. If the server is not in its cache, start it once outside the \
             sandbox, or pass --env {}=false and --allow-host for the registry",
            self.programs[0], self.offline
        ))
    }
}

/// Without a version or extras: `@scope/name` for `@scope/name@1.2`.
pub fn package_name(word: &str) -> &str {
    let end = word.char_indices().skip(1).find(|(_, it)| "@=<>[".contains(*it));
    &word[..end.map_or(word.len(), |(at, _)| at)]
}

fn npx_has(home: &Path, package: &str) -> bool {
    let has = |tree: PathBuf| tree.join(format!("node_modules/{package}/package.json")).exists();
    entries(&home.join(".npm/_npx")).any(has)
}

fn uv_has(home: &Path, package: &str) -> bool {
    let is_plain = !package.is_empty() && !package.contains(['/', '.']);
    let indexes = |bucket: PathBuf| entries(&bucket.join("index")).chain([bucket.join("pypi")]);
    is_plain
        && entries(&home.join(".cache/uv")).flat_map(indexes).any(|it| it.join(package).is_dir())
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
