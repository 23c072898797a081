//! Making a `.env` is everyday work, but agents on the host load it into their own environment
//! unasked. So variables in it that would steer such a tool are renamed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::checker::Checker;
use super::classify::Class;
use super::closing::Editor;
use super::disarming::{Disarmed, Rule, denial};
use super::notes::Note;
use super::rejection::Checked;
use super::repository::read_entry;
use crate::base::denial::Denial;
use crate::base::descriptors::entry_at;
use crate::base::entry::Kind;
use crate::base::paths;
use crate::base::paths::{fold, parent};

const DISABLED: &[u8] = b"DISABLED_";
/// The agent sees the file, and not the closing summary.
const EXPLANATION: &[u8] =
    b"# ari-supervise disabled variables below that would steer an agent on \
    the host. A run with --write .env may set them.\n";
const ACTION: &str = "leave settings in";

/// A line that one of these holds on a branch of the user's is the user's own.
const SOURCES: [&str; 5] = [".env", ".env.example", ".env.sample", ".env.template", ".env.dist"];

/// Patterns of names. Letter case is ignored.
#[rustfmt::skip]
const STEERING: &[&str] = &[
    // The agents' own options, which include commands to run.
    "AIDER_*", "CLAUDE_CODE_*", "CLAUDE_CONFIG_*", "CODEX_*", "GEMINI_CLI_*", "GEMINI_SANDBOX*",
    "GEMINI_SYSTEM_*", "GEMINI_WRITE_*", "SANDBOX", "SANDBOX_FLAGS", "SANDBOX_MOUNTS",
    "BUILD_SANDBOX", "OPENCODE_*", "LITELLM_*",
    // What tells a rebase's commands that they are in a run.
    "ARI_RUN",
    // Which programs they start, and where those find their settings.
    "PATH", "HOME", "XDG_*_HOME", "XDG_*_DIRS", "SHELL", "EDITOR", "VISUAL", "PAGER", "MANPAGER",
    "LESSOPEN", "LESSCLOSE", "BROWSER", "SSH_ASKPASS", "SUDO_ASKPASS", "SUDO_EDITOR",
    "PLAYWRIGHT_BROWSERS_PATH", "PLAYWRIGHT_NODEJS_PATH", "PLAYWRIGHT_*DOWNLOAD_HOST",
    // Git's programs, and its config, repository and transport. GIT_SHA and its kin are a project's.
    "GIT_*EDITOR", "GIT_PAGER", "GIT_ASKPASS", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_PROXY_COMMAND",
    "GIT_EXTERNAL_DIFF", "GIT_EXEC_PATH", "GIT_DIFFTOOL_*", "GIT_DIFF_TOOL", "GIT_MAN_VIEWER",
    "GIT_CONFIG", "GIT_CONFIG_*", "GIT_TEMPLATE_DIR", "GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE",
    "GIT_INDEX_FILE", "GIT_*OBJECT_DIRECTOR*", "GIT_ATTR_*", "GIT_ALLOW_PROTOCOL", "GIT_SSL_*",
    "GIT_PROXY_SSL_*", "GIT_TRACE*", "GIT_TEST_*", "GIT_PYTHON_GIT_EXECUTABLE",
    // Where packages come from, when an agent installs one for itself.
    "PIP_*INDEX*", "PIP_FIND_LINKS", "PIP_CONFIG_FILE", "PIP_TRUSTED_HOST", "PIP_PROXY", "PIP_CERT",
    "PIP_REQUIREMENT", "PIP_EDITABLE", "PIP_*CONSTRAINT", "PIP_PYTHON", "PIP_TARGET", "PIP_PREFIX",
    "PIP_ROOT", "PIP_LOG", "PIP_CACHE_DIR", "UV_*INDEX*", "UV_FIND_LINKS", "UV_CONFIG_FILE",
    "UV_INSECURE_HOST", "UV_*CONSTRAINT", "UV_OVERRIDE", "UV_PYTHON", "UV_*_MIRROR", "UV_*_DIR",
    "UV_ENV_FILE", "NPM_CONFIG_*",
    // Code that a loader, shell or interpreter runs first. PYTHONPATH and NODE_PATH are left alone:
    // of what a run can write, they reach only the project's source.
    "LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_*_OUTPUT", "DYLD_*", "GCONV_PATH",
    "OPENSSL_CONF*", "OPENSSL_ENGINES", "OPENSSL_MODULES", "BASH_ENV", "BASH_FUNC_*", "BASHOPTS",
    "SHELLOPTS", "PS4", "PROMPT_COMMAND", "ZDOTDIR", "PYTHONSTARTUP", "PYTHONHOME", "PYTHONUSERBASE",
    "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "PYTHONPYCACHEPREFIX", "PYTHONBREAKPOINT",
    "PYTHONWARNINGS", "NODE_OPTIONS", "PERL5OPT", "PERL5DB", "PERL5LIB", "PERLLIB", "RUBYOPT",
    "RUBYLIB", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS",
    // Who may read the user's real key on its way.
    "CODE_ASSIST_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "SSL_VERIFY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "NODE_TLS_*",
];

/// A name that starts with one of these and ends in `_API_BASE` or `_BASE_URL` says where that model
/// provider's key is sent.
const PROVIDERS: &str = "AI21 ANTHROPIC ANYSCALE AZURE_AI AZURE_API AZURE_OPENAI BASETEN CEREBRAS \
    CLOUDFLARE CODESTRAL COHERE DASHSCOPE DATABRICKS DEEPINFRA DEEPSEEK FIREWORKS GEMINI \
    GITHUB_API_BASE GOOGLE_GEMINI GOOGLE_VERTEX GROQ HF HOSTED_VLLM HUGGINGFACE LM_STUDIO MISTRAL MOONSHOT \
    NEBIUS NOVITA NVIDIA_NIM OLLAMA OPENAI OPENROUTER PERPLEXITY REPLICATE SAMBANOVA TOGETHER \
    TOGETHERAI VERTEXAI WATSONX XAI";

/// Options of Node's that load nothing and open nothing.
const HARMLESS_NODE_OPTIONS: &str = "--max-old-space-size --max-semi-space-size --stack-trace-limit \
    --max-http-header-size --enable-source-maps --no-warnings --no-deprecation --trace-warnings \
    --openssl-legacy-provider --experimental-vm-modules";

/// Common lines that match the above and steer nothing.
const HARMLESS: [&str; 3] = ["BROWSER=none", "PYTHONWARNINGS=ignore", "PYTHONBREAKPOINT=0"];

pub fn is_dotenv(path: &Path) -> bool {
    let name = paths::bytes(path).rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.eq_ignore_ascii_case(b".env") || !name.is_ascii() && fold(path).ends_with(".env")
}

/// The `.env` files that the run has touched, each with what it held before, until it is in the notes.
pub type Dotenvs = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// Hashes of the user's own versions of a file, and of their lines that steer a tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsersText {
    files: HashSet<[u8; 32]>,
    lines: HashSet<[u8; 32]>,
}

fn hash(text: &[u8]) -> [u8; 32] {
    Sha256::digest(text).into()
}

impl Checker {
    /// Whether this is a `.env` in one of the user's folders, and not named in `--write`.
    pub fn is_users_dotenv(&self, path: &Path) -> bool {
        is_dotenv(path)
            && self.class_in(parent(path)) == Class::Named
            && !self.is_lifted(path, paths::names(path).len())
    }

    /// A `.env` that `--read` or an exception shows can be changed like any other file.
    pub fn before_dotenv_change(&mut self, path: &Path) -> Checked {
        if !is_dotenv(path) || self.hidden.covering(path).is_some() {
            return Ok(());
        }
        let before = || Some(read_entry(&entry_at(path).ok()?).ok()?.content);
        self.dotenvs.entry(path.to_owned()).or_insert_with(|| Some(before().unwrap_or_default()));
        self.note_dotenv(path)
    }

    /// A link can make the folder of an earlier one the user's.
    pub fn note_dotenvs(&mut self) -> Checked {
        let paths: Vec<PathBuf> = self.dotenvs.keys().cloned().collect();
        paths.iter().try_for_each(|path| self.note_dotenv(path))
    }

    fn note_dotenv(&mut self, path: &Path) -> Checked {
        if !self.is_users_dotenv(path) || self.hidden.covering(path).is_some() {
            return Ok(());
        }
        self.disarming.expect(path);
        let Some(before) = self.dotenvs.get(path).cloned().flatten() else { return Ok(()) };
        let sources = SOURCES.map(|name| self.checkouts.contents(&path.with_file_name(name)));
        let known = sources.iter().flatten().chain([&before]).map(Vec::as_slice);
        let steering = known.clone().flat_map(lines).filter(|line| steering_name(line).is_some());
        let lines = steering.map(|line| hash(line.trim_ascii())).collect();
        let users = UsersText { files: known.map(hash).collect(), lines };
        self.notes.append(Note::Dotenv(path.into(), users.clone()))?;
        self.disarming.add(path, || Rule::Dotenv(users));
        self.dotenvs.insert(path.to_owned(), None);
        Ok(())
    }
}

pub fn disarm_at_end(path: &Path, users: &UsersText, editor: &mut Editor) -> Option<Denial> {
    let entry = entry_at(path).ok().filter(|entry| entry.kind() == Some(Kind::File))?;
    let Ok(mut copy) = read_entry(&entry) else { return Some(editor.remove_unchecked(&entry)) };
    let Disarmed { content, denial } = disarmed(path, &copy.content, users)?;
    copy.content = content;
    editor
        .replace(&entry, &copy)
        .map_or_else(|why| Some(why.late_denial(ACTION, path)), |()| denial)
}

/// `None` if the text steers nothing, or is the user's.
pub fn disarmed(path: &Path, text: &[u8], users: &UsersText) -> Option<Disarmed> {
    if users.files.contains(&hash(text)) {
        return None;
    }
    let (mut content, mut first, mut rest) = (Vec::new(), None, text);
    for line in lines(text) {
        rest = &rest[line.len()..];
        let is_users = || users.lines.contains(&hash(line.trim_ascii()));
        let stays = || (is_harmless(line) || is_users()) && stands_alone(line, rest);
        match steering_name(line).filter(|_| !stays()) {
            Some((start, name)) => {
                first.get_or_insert_with(|| name.to_str_lossy().into_owned());
                content.extend([&line[..start], DISABLED, &line[start..]].concat());
            }
            None => content.extend(line),
        }
    }
    let reason = format!(
        "an agent on the host would obey variables such as {}, so their names now start with \
         DISABLED_",
        first?
    );
    if !content.contains_str(EXPLANATION) {
        let top =
            content.len() - content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).len();
        content.splice(top..top, EXPLANATION.iter().copied());
    }
    Some(Disarmed {
        content,
        denial: Some(denial(ACTION, path, reason).allowed_by("--write", path)),
    })
}

/// Whether an agent on the host would obey any variable in this text.
pub fn steers(text: &[u8]) -> bool {
    let mut rest = text;
    lines(text).any(|line| {
        rest = &rest[line.len()..];
        steering_name(line).is_some() && !(is_harmless(line) && stands_alone(line, rest))
    })
}

/// A variable that can steer, with a value that does not.
fn is_harmless(line: &[u8]) -> bool {
    let Ok(line) = line.trim_ascii().to_str() else { return false };
    let is_plain = |option: &str| {
        let (name, number) = option.split_once('=').unwrap_or((option, ""));
        HARMLESS_NODE_OPTIONS.split(' ').any(|known| known == name.replace('_', "-"))
            && number.bytes().all(|byte| byte.is_ascii_digit())
    };
    let options = line.strip_prefix("NODE_OPTIONS=").map(|value| value.trim_matches(['"', '\'']));
    HARMLESS.contains(&line) || options.is_some_and(|options| options.split(' ').all(is_plain))
}

/// Cut wherever any loader may start a line: JavaScript also does so after U+2028 and U+2029.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut before = [0; 2];
    text.split_inclusive(move |&byte| {
        let ends = matches!((before, byte), (_, b'\n' | b'\r') | ([0xe2, 0x80], 0xa8 | 0xa9));
        before = [before[1], byte];
        ends
    })
}

/// Whether no other line can change this one's value. `rest` is the text after it.
fn stands_alone(line: &[u8], rest: &[u8]) -> bool {
    let Some((_, value)) = line.split_once_str("=") else { return false };
    match value.trim_ascii() {
        value if value.contains(&b'$') || value.ends_with(b"\\") => false,
        // Node's dotenv takes a quoted value from a later line.
        [] => (rest.trim_ascii_start().first())
            .is_none_or(|next| next.is_ascii_alphanumeric() || b"_#".contains(next)),
        [quote @ (b'"' | b'\'' | b'`'), text @ ..] => {
            text.contains(quote) && !text.contains_str([b'\\', *quote])
        }
        _ => true,
    }
}

/// The line's variable and where it starts, if it steers a tool. Loaders differ on quotes and
/// spaces, so whatever comes before the first word is passed over.
fn steering_name(line: &[u8]) -> Option<(usize, &[u8])> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut end = 0;
    let (start, name) = loop {
        let start = end + line[end..].iter().position(|byte| in_word(byte) || *byte == b'#')?;
        end = start + line[start..].iter().take_while(|byte| in_word(byte)).count();
        if &line[start..end] != b"export" {
            break (start, &line[start..end]);
        }
    };
    let matches = |pattern: &&str| {
        let mode = gix::glob::wildmatch::Mode::IGNORE_CASE;
        gix::glob::wildmatch((*pattern).into(), name.into(), mode)
    };
    let upper = name.to_ascii_uppercase();
    let is_provider = |provider: &str| {
        upper.strip_prefix(provider.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'_', ..]))
    };
    let redirects_key = (upper.ends_with(b"_API_BASE") || upper.ends_with(b"_BASE_URL"))
        && PROVIDERS.split(' ').any(is_provider);
    let steers = redirects_key || !name.ends_with(b"_API_KEY") && STEERING.iter().any(matches);
    steers.then_some((start, name))
}
