//! Grants that give away more than they seem to. `profile check` reports them, and `profile learn`
//! never offers one.

use std::path::{Path, PathBuf};

use crate::base::pattern::literal_pattern;
use crate::base::text::printable;
use crate::egress::model::provider::model_hosts;
use crate::policy::Policy;
use crate::policy::address::{Reach, reach};
use crate::policy::models::Origin;
use crate::policy::network::{Host, HostRule, Rules, Target};

const SYSTEMS_OWN: &str = "it is one of the system's folders, or lies in one";
/// What the system runs, or is configured by.
const SYSTEM: &str = "/bin /boot /dev /etc /lib /lib32 /lib64 /nix /opt /proc /run /sbin /sys /usr \
    /var/lib /var/spool /Applications /Library /System /private/etc /private/var/db";

/// Below each of these, anyone can have a name that receives data.
const SHARED_HOSTING: &str = "amazonaws.com appspot.com azurewebsites.net blob.core.windows.net \
    cloudapp.azure.com cloudfront.net cloudfunctions.net co.jp co.uk com.au com.br deno.dev \
    digitaloceanspaces.com duckdns.org firebaseapp.com firebaseio.com fly.dev github.io gitlab.io \
    googleapis.com herokuapp.com hf.space netlify.app ngrok-free.app ngrok.app ngrok.io nip.io \
    onrender.com pages.dev r2.cloudflarestorage.com r2.dev replit.app run.app sslip.io \
    storage.googleapis.com supabase.co trycloudflare.com up.railway.app vercel.app web.app \
    workers.dev";

/// Each takes uploads for anyone's bucket, named in the path.
const SHARED_STORES: [&str; 2] = ["s3.amazonaws.com", "storage.googleapis.com"];

/// Each shows or forwards what anyone posts to it.
const DROP_SITES: &str = "0x0.st catbox.moe dpaste.com dpaste.org file.io gist.github.com gofile.io \
    hastebin.com hooks.slack.com ix.io paste.ee paste.rs pastebin.com pipedream.net rentry.co \
    requestbin.com sprunge.us termbin.com tmpfiles.org transfer.sh api.telegram.org webhook.site";

/// What a wildcard in `env.pass` is tried against.
const SECRET_VARIABLES: &str = "ANTHROPIC_API_KEY ARI_API_KEY AWS_SECRET_ACCESS_KEY \
    AZURE_CLIENT_SECRET CARGO_REGISTRY_TOKEN CI_JOB_TOKEN GEMINI_API_KEY GH_TOKEN GITHUB_TOKEN \
    GITLAB_TOKEN GOOGLE_API_KEY HF_TOKEN NPM_TOKEN OPENAI_API_KEY VAULT_TOKEN";

/// Parts of the paths of sockets whose servers run commands, type keys or sign for the user.
const MIGHTY_SOCKETS: [&str; 15] = [
    "docker",
    "podman",
    "containerd",
    "crio",
    "libvirt",
    "lxd",
    "incus",
    "snapd",
    "systemd",
    "bus",
    "tmux",
    "X11",
    "wayland",
    "ssh",
    "gpg",
];

pub fn of_write(grant: &Path, policy: &Policy) -> Option<String> {
    let workspace = &policy.files.workspace;
    let is_wide = workspace.starts_with(grant) && workspace != grant;
    let is_top = grant.iter().count() <= 2;
    of_any_write(grant, policy)
        .or_else(|| is_top.then(|| SYSTEMS_OWN.into()))
        .or_else(|| is_wide.then(|| "it holds the workspace and all its neighbours".into()))
}

/// The risks that hold wherever the workspace is.
pub fn of_any_write(grant: &Path, policy: &Policy) -> Option<String> {
    let files = &policy.files;
    let overlaps = |other: &Path| other.starts_with(grant) || grant.starts_with(other);
    let search_path = policy.environment.get(std::ffi::OsStr::new("PATH")).cloned();
    let search_path: Vec<PathBuf> =
        std::env::split_paths(&search_path.unwrap_or_default()).collect();
    let mut programs = search_path.iter().chain(&files.tools).filter(|path| path.is_absolute());
    if let Some(risk) = of_read(grant, policy) {
        Some(risk)
    } else if SYSTEM.split(' ').any(|folder| overlaps(folder.as_ref())) {
        Some(SYSTEMS_OWN.into())
    } else if let Some(folder) = programs.find(|folder| overlaps(folder)) {
        Some(format!("the host runs programs from {}", printable(folder)))
    } else {
        let name = overlapping(&files.protect, grant)?;
        Some(format!("it reaches {}, which the host runs or obeys", printable(name)))
    }
}

pub fn of_read(grant: &Path, policy: &Policy) -> Option<String> {
    let files = &policy.files;
    if files.home.starts_with(grant) {
        Some("it holds the whole home folder".into())
    } else if files.state.starts_with(grant) || grant.starts_with(&files.state) {
        Some("it reaches the supervisor's state".into())
    } else {
        let name = overlapping(&files.hide, grant)?;
        Some(format!("it reaches {}, where secrets are kept", printable(name)))
    }
}

/// An absolute pattern that lies in the grant, or around it.
fn overlapping<'a>(patterns: &'a [String], grant: &Path) -> Option<&'a str> {
    let grant = PathBuf::from(literal_pattern(grant));
    let overlaps = |pattern: &&String| {
        pattern.starts_with('/')
            && (Path::new(pattern).starts_with(&grant) || grant.starts_with(pattern))
    };
    patterns.iter().find(overlaps).map(String::as_str)
}

pub fn of_host(rule: &HostRule) -> Option<String> {
    if rule.is_any() {
        return Some("any server can be sent the workspace, even in a URL".into());
    }
    let text = rule.to_string();
    let allows = |name: &&str| rule.allows(&Target { host: Host::Name((*name).into()), port: 443 });
    if let Some(suffix) = text.strip_prefix("*.").and_then(|rest| rest.split(':').next())
        && is_shared(suffix)
    {
        return Some(format!("anyone can get a name under {suffix}, and be sent the workspace"));
    }
    if let Some(name) = SHARED_STORES.iter().find(|name| allows(name)) {
        return Some(format!("anyone can get a bucket at {name}, and be sent the workspace"));
    }
    let is_open = |name: &&str| Rules(vec![rule.clone()]).mentions(&Host::Name((*name).into()));
    if let Some(name) = DROP_SITES.split(' ').find(is_open) {
        return Some(format!("anyone can read what is posted to {name}, such as the workspace"));
    }
    if let Some(name) = model_hosts().find(|name| allows(name)) {
        return Some(format!("calls to {name} would go past the model route and its meter"));
    }
    let range = rule.range()?;
    if reach(range.addr()) == Reach::Metadata {
        Some("a cloud's metadata service hands out the machine's credentials".into())
    } else {
        (range.prefix_len() < 8).then(|| "it covers much of the internet".into())
    }
}

pub fn of_network_grant(grant: &crate::policy::grant::Grant) -> Option<String> {
    let crate::policy::grant::Grant::Host(rule) = grant else { return None };
    let on_loopback =
        rule.to_string().strip_prefix("127.0.0.1:").and_then(|port| port.parse().ok());
    on_loopback.map_or_else(|| of_host(rule), of_port)
}

fn is_shared(suffix: &str) -> bool {
    let holds = |shared: &str| shared == suffix || shared.ends_with(&format!(".{suffix}"));
    // Amazon hands out names below each region and each service.
    !suffix.contains('.')
        || suffix.ends_with(".amazonaws.com")
        || SHARED_HOSTING.split(' ').any(holds)
}

pub fn of_port(port: u16) -> Option<String> {
    let server = match port {
        22 => "ssh",
        2375 | 2376 => "Docker",
        3141 => "the supervisor's gateway",
        4226 => "sccache's server",
        6000 => "X11",
        9222 | 9229 => "a debugger",
        _ => return None,
    };
    Some(format!("it is the usual port of {server}, which can act outside the sandbox"))
}

pub fn of_socket(socket: &Path) -> Option<String> {
    let path = socket.to_string_lossy();
    let is_mighty = MIGHTY_SOCKETS.iter().any(|part| path.contains(part));
    is_mighty.then(|| "its server acts outside the sandbox, with your rights or more".into())
}

pub fn of_variable(rule: &str) -> Option<String> {
    let words = "APIKEY AUTH COOKIE CREDENTIAL CREDENTIALS DSN KEY PASS PASSPHRASE PASSWD PASSWORD PAT \
        PGPASSWORD SECRET TOKEN WEBHOOK";
    // The address of a database or a queue usually holds its password.
    let servers = "AMQP BROKER CONNECTION DATABASE DB MONGO MONGODB MYSQL POSTGRES REDIS";
    let has = |list: &str| {
        let name = rule.trim_end_matches('*').to_ascii_uppercase();
        name.split('_').any(|word| list.split(' ').any(|listed| listed == word))
    };
    let covers_a_secret = rule
        .strip_suffix('*')
        .is_some_and(|start| SECRET_VARIABLES.split(' ').any(|name| name.starts_with(start)));
    (covers_a_secret || has(words) || has(servers) && has("STRING URI URL"))
        .then(|| "it may put a real secret in the command's environment".into())
}

/// A variable that a profile sets itself.
pub fn of_value(name: &str, value: &str) -> Option<String> {
    let line = format!("{name}={value}");
    (crate::base::redact::text(&line) != line).then(|| {
        "its value looks like a secret, which the command and whoever reads this file get".into()
    })
}

pub fn of_upstream(origin: &Origin) -> Option<String> {
    let is_local = match &origin.target.host {
        Host::Name(name) => name == "localhost",
        Host::Address(address) => address.is_loopback(),
    };
    let how = if origin.tls { "" } else { ", unencrypted" };
    (!is_local).then(|| format!("the provider's real key is sent to {}{how}", origin.authority))
}

/// A field of a protected settings file that a profile lets the command change.
pub fn of_field(field: &str) -> Option<String> {
    let words = ["command", "hook", "mcp", "plugin", "notify", "exec", "shell", "env", "trust"];
    let field = field.to_ascii_lowercase();
    words.iter().any(|word| field.contains(word)).then(|| "the host may run what it names".into())
}
