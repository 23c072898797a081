//! Where real keys come from. They stay in the supervisor.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use secrecy::SecretString;

use super::provider::{Provider, from_env};
use crate::base::redact;
use crate::base::state::{State, expand_tilde};
use crate::egress::credentials::programs::Programs;
pub use crate::policy::credentials::KeySource;

/// Several times the longest signed token in use.
const MAX_KEY_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("cannot read {path}")]
    Read { path: PathBuf, source: io::Error },
    #[error("other users can read {0}; run `chmod 600` on it")]
    Exposed(PathBuf),
    #[error("the key's command is an empty list")]
    NoCommand,
    #[error("cannot run `{program}`; it must be on PATH, in a folder that the run cannot write")]
    Spawn { program: String, source: io::Error },
    #[error("`{program}` failed ({status})")]
    Failed { program: String, status: ExitStatus },
    #[error("a key is one word of printable ASCII, alone on the first line, and at most 16 KiB")]
    Malformed,
}

impl KeySource {
    /// Where a provider's key is when the configuration names no place.
    pub fn find(provider: &Provider) -> Option<Self> {
        let places = provider.key_places();
        let in_env = places.iter().find(|name| from_env(name).is_some()).cloned().map(Self::Env);
        let is_credential =
            |name: &String| credentials().is_some_and(|all| all.join(name).exists());
        in_env.or_else(|| places.into_iter().find(is_credential).map(Self::Credential))
    }

    pub fn file(&self, state: &State) -> Option<PathBuf> {
        match self {
            Self::File(path) => Some(state.root().join(expand_tilde(path.clone()))),
            Self::Credential(name) => Some(credentials()?.join(name)),
            Self::Env(_) | Self::Command(_) => None,
        }
    }

    pub fn fetch(&self, state: &State, programs: &Programs) -> Result<SecretString, VaultError> {
        let bytes = match (self, self.file(state)) {
            (Self::Env(name), _) => env::var_os(name)
                .ok_or_else(|| VaultError::Unset(name.clone()))?
                .into_encoded_bytes(),
            (Self::Command(words), _) => run(words, state, programs)?,
            // systemd grants a credential by an access list, which shows as group permission.
            (Self::Credential(_), Some(path)) => read(&path, 0o007)?,
            (Self::File(_), Some(path)) => read(&path, 0o077)?,
            (_, None) => return Err(VaultError::Unset("CREDENTIALS_DIRECTORY".to_owned())),
        };
        admit(&String::from_utf8_lossy(&bytes))
    }
}

/// Takes the first line, as password managers put notes below it, and has it redacted from now on.
pub fn admit(text: &str) -> Result<SecretString, VaultError> {
    let key = text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default().trim();
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.bytes().all(|b| b.is_ascii_graphic()) {
        return Err(VaultError::Malformed);
    }
    redact::register(key);
    Ok(key.into())
}

pub fn credentials() -> Option<PathBuf> {
    env::var_os("CREDENTIALS_DIRECTORY").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn read(path: &Path, forbidden_mode: u32) -> Result<Vec<u8>, VaultError> {
    let unreadable = |source| VaultError::Read { path: path.to_owned(), source };
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.mode() & forbidden_mode != 0 {
        return Err(VaultError::Exposed(path.to_owned()));
    }
    let mut bytes = Vec::new();
    file.take(2 * MAX_KEY_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// The program runs unconfined, so never in or from the workspace, and stdin is the agent's. It keeps
/// the other variables, as it may ask for a passphrase on the terminal.
fn run(words: &[String], state: &State, programs: &Programs) -> Result<Vec<u8>, VaultError> {
    let (program, arguments) = words.split_first().ok_or(VaultError::NoCommand)?;
    let output = Command::new(program)
        .args(arguments)
        .envs(programs.search_paths())
        .current_dir(state.root())
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|source| VaultError::Spawn { program: program.clone(), source })?;
    if !output.status.success() {
        return Err(VaultError::Failed { program: program.clone(), status: output.status });
    }
    Ok(output.stdout)
}
