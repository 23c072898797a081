//! Reads a run's denials out of the lines of `log stream --style ndjson`.

use std::path::Path;

use serde::Deserialize;

use super::{Evaluator, Object};
use crate::base::denial::{Denial, Guarantee};
use crate::sandbox::macos::plan::{OUTSIDE, Plan};

/// The frameworks look here in every process, and do without.
const HABITS: [&str; 5] = [
    "/Library/Preferences/",
    "/Library/Managed Preferences",
    "/.CFUserTextEncoding",
    "/dev/autofs_nowait",
    "/var/run/syslog",
];
/// Services that would run code outside, or hand over a secret. Others are asked for by habit.
const NOTABLE_SERVICES: [&str; 6] =
    ["launchservicesd", "appleevents", "pasteboard", "SecurityServer", "securityd", "trustd"];
const RESOLVER: &str = "/private/var/run/mDNSResponder";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    event_message: String,
    #[serde(rename = "processID")]
    process: u32,
}

/// The operation and its target, from `Sandbox: NAME(PID) deny(1) OPERATION TARGET`, a line break
/// and the tag. Any process can log, so only the kernel is believed.
fn parse(line: &str, tag: &str) -> Option<(String, String)> {
    let line = serde_json::from_str::<Line>(line).ok().filter(|line| line.process == 0)?;
    let report = line.event_message.strip_suffix(tag)?.strip_suffix('\n')?;
    let (_, denial) =
        report.split_once("Sandbox: ")?.1.split_once(") deny(")?.1.split_once(") ")?;
    let (operation, target) = denial.split_once(' ').unwrap_or((denial, ""));
    Some((operation.into(), target.into()))
}

pub fn read(line: &str, plan: &Plan, evaluator: &Evaluator) -> Option<Denial> {
    let (operation, target) = parse(line, &plan.tag)?;
    if HABITS.iter().any(|habit| target.contains(habit)) {
        return None;
    }
    let action = match &*operation {
        "file-read-data" => "read",
        "file-write-create" => "create",
        "file-write-unlink" => "remove",
        "file-link" => "link",
        other if other.starts_with("process-exec") => "run",
        other if other.starts_with("file-write") => "write",
        _ => return not_of_a_file(&operation, target),
    };
    let is_reading = matches!(action, "read" | "run");
    // The log does not say what was to be made. If no rule refuses a file, it was a folder or a link.
    let object = Object::at(Path::new(&target));
    let kinds = [object, Object { is_folder: true, ..object }, Object { is_link: true, ..object }];
    let rule = kinds.into_iter().find_map(|object| {
        evaluator.deciding(plan, &operation, object).filter(|rule| !rule.allows)
    });
    let reason = rule.map_or(OUTSIDE, |rule| rule.reason);
    // Tools list every folder above the project, in search of their settings.
    if rule.is_none() && is_reading && object.is_folder {
        return None;
    }
    let denial = Denial::new(reason.guarantee, action, &target, reason.text);
    let flag = if is_reading { "--read" } else { "--write" };
    Some(if reason.yields { denial.allowed_by(flag, &target) } else { denial })
}

fn not_of_a_file(operation: &str, target: String) -> Option<Denial> {
    use Guarantee::{Network, Processes};
    let port = target.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let (guarantee, action, reason, flag): (_, _, _, &[&str]) = match (operation, port) {
        ("network-outbound", _) if target == RESOLVER => (
            Network,
            "look up names at",
            "only programs that use HTTPS_PROXY reach other hosts",
            &[],
        ),
        ("network-outbound", _) if target.starts_with('/') => {
            (Network, "connect", "the host's sockets are closed", &["--allow-socket", &target])
        }
        // The log leaves the address out.
        ("network-outbound", Some(_)) => (
            Network,
            "connect",
            "a port of this host needs --allow-port, and another host HTTPS_PROXY and --allow-host",
            &[],
        ),
        ("network-bind" | "network-inbound", Some(0)) => (
            Network,
            "listen",
            "on macOS the loopback is the host's",
            &["--allow-host", "127.0.0.1:*"],
        ),
        ("network-bind" | "network-inbound", Some(port)) => (
            Network,
            "listen",
            "on macOS the loopback is the host's",
            &["--publish", &port.to_string()],
        ),
        ("network-bind", None) => (Network, "listen", "a socket must lie in TMPDIR or HOME", &[]),
        ("signal", _) => (Processes, "signal", "that process is outside the sandbox", &[]),
        ("mach-priv-task-port", _) => (Processes, "trace", "debuggers do not work on macOS", &[]),
        ("lsopen" | "appleevent-send" | "job-creation" | "forbidden-exec-sugid", _) => (
            Processes,
            operation,
            "it would run a program outside the sandbox, or with privileges",
            &[],
        ),
        ("mach-lookup", _) if NOTABLE_SERVICES.iter().any(|name| target.contains(name)) => {
            (Processes, "use", "this system service acts outside the sandbox", &[])
        }
        _ => return None,
    };
    let flag = flag.iter().map(|word| (*word).to_owned()).collect();
    Some(Denial { guarantee, action: action.into(), target, reason: reason.into(), flag })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::base::files::Files;
    use crate::base::run_id::RunId;
    use crate::policy::Policy;
    use crate::protect::Survey;

    #[test]
    fn the_kernels_lines_become_denials_with_the_flag_that_lifts_each() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let workspace = top.join("my (1) project");
        fs::create_dir(&workspace).unwrap();
        fs::write(workspace.join(".env"), "").unwrap();
        let files = Files {
            write: vec![workspace.clone()],
            protect: vec![".envrc".into(), ".vscode/tasks.json".into()],
            hide: vec![".env".into()],
            home: top.join("home"),
            state: top.join("state"),
            workspace: workspace.clone(),
            ..Files::default()
        };
        let survey = Survey::take(&files).unwrap();
        let plan = Plan::new(
            &Policy { files, ..Policy::default() },
            &survey,
            &RunId::example(),
            &crate::sandbox::store::Store::at(top.clone()),
            1,
        );
        let told = |process: u32, report: &str, tag: &str| {
            let report = report.replace('~', workspace.to_str().unwrap());
            let message =
                format!("2 duplicate reports for Sandbox: a (b)(71) deny(1) {report}\n{tag}");
            let line = serde_json::json!({"eventMessage": message, "processID": process});
            let denial = read(&line.to_string(), &plan, &Evaluator::default())?;
            let told = format!("{} {} {}", denial.guarantee, denial.action, denial.flag.join(" "));
            Some(told.replace(workspace.to_str().unwrap(), "~"))
        };
        for (report, expected) in [
            ("file-read-data ~/.env", Some("secrets read --read ~/.env")),
            ("file-write-create ~/a/.ENVRC", Some("protected create --write ~/a/.ENVRC")),
            ("file-write-create ~/.vscode", Some("protected create ")),
            ("file-write-mode /elsewhere/a b", Some("files write --write /elsewhere/a b")),
            ("network-bind local:*:8080", Some("network listen --publish 8080")),
            ("network-outbound /run/a:1", Some("network connect --allow-socket /run/a:1")),
            ("network-outbound remote:*:443", Some("network connect ")),
            ("mach-lookup com.apple.pasteboard.1", Some("processes use ")),
            ("mach-priv-task-port others [a(7)]", Some("processes trace ")),
            ("lsopen", Some("processes lsopen ")),
            ("mach-lookup com.apple.diagnosticd", None),
            ("sysctl-read kern.bootargs", None),
            ("file-read-data /Library/Preferences/a.plist", None),
        ] {
            assert_eq!(told(0, report, &plan.tag).as_deref(), expected, "{report}");
        }
        assert_eq!(told(71, "lsopen", &plan.tag), None, "a process can log what it likes");
        assert_eq!(told(0, &format!("lsopen\n{}", plan.tag), "another run"), None);
        assert_eq!(read("Filtering the log data using", &plan, &Evaluator::default()), None);
    }
}
