//! An agent of the user's launchd.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{
    Manager, ServiceError, Setup, Status, call, cannot_change, field, has_own_file, home,
    replace_line, text, write_file,
};
use crate::base::text::shell_word;

const LABEL: &str = "local.ari-supervise";
const PLIST: &str = include_str!("../../launchd/local.ari-supervise.plist");
/// A little more than the plist's `ExitTimeOut`.
const LONGEST_EXIT: Duration = Duration::from_secs(45);

pub struct Launchd;

fn file() -> Result<PathBuf, ServiceError> {
    Ok(home()?.join(format!("Library/LaunchAgents/{LABEL}.plist")))
}

fn log_file() -> Result<PathBuf, ServiceError> {
    Ok(home()?.join("Library/Logs/ari-supervise.log"))
}

fn domain() -> String {
    format!("gui/{}", nix::unistd::getuid())
}

fn target() -> String {
    format!("{}/{LABEL}", domain())
}

/// What launchd says of the agent, if it is loaded.
fn description() -> Result<Option<String>, ServiceError> {
    match call("launchctl", &["print", &target()]) {
        Err(ServiceError::Failed { .. }) => Ok(None),
        listing => listing.map(Some),
    }
}

/// `bootout` can return while the agent still drains, and until then it cannot be loaded again.
fn unload() -> Result<(), ServiceError> {
    if description()?.is_none() {
        return Ok(());
    }
    let (asked, began) = (call("launchctl", &["bootout", &target()]), Instant::now());
    while description()?.is_some() {
        if began.elapsed() > LONGEST_EXIT {
            let (command, said) = ("launchctl bootout".into(), "the agent is still loaded".into());
            return asked.and(Err(ServiceError::Failed { command, said }));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

impl Manager for Launchd {
    fn definition(&self, setup: &Setup) -> Result<String, ServiceError> {
        let words = [setup.program.clone()].into_iter().chain(setup.arguments());
        let variables = setup.variables.iter();
        let variables =
            variables.map(|(name, value)| format!("<key>{name}</key>{}", string(value)));
        let lines = [
            format!("  <array>{}</array>", words.map(|word| string(&word)).collect::<String>()),
            "  <key>EnvironmentVariables</key>".into(),
            format!("  <dict>{}</dict>", variables.collect::<String>()),
            "  <key>StandardErrorPath</key>".into(),
            format!("  {}", string(&text(log_file()?)?)),
        ];
        Ok(replace_line(PLIST, "  <array>", &lines))
    }

    fn install(&self, setup: &Setup) -> Result<(), ServiceError> {
        let (file, definition) = (file()?, self.definition(setup)?);
        has_own_file(&file)?;
        call("launchctl", &["print", &domain()]).map_err(|error| {
            error.advise("an agent needs its user to be logged in at the desktop")
        })?;
        unload()?;
        write_file(&file, &definition)?;
        call("launchctl", &["enable", &target()])?;
        call("launchctl", &["bootstrap", &domain(), &text(file)?]).map(drop)
    }

    fn uninstall(&self) -> Result<(), ServiceError> {
        let file = file()?;
        let has_file = has_own_file(&file)?;
        unload()?;
        if has_file { std::fs::remove_file(&file).map_err(cannot_change(&file)) } else { Ok(()) }
    }

    fn status(&self) -> Result<Status, ServiceError> {
        let (file, listing) = (file()?, description()?);
        let value = |name| field(listing.as_deref()?, name);
        Ok(Status {
            installed: file.exists() || listing.is_some(),
            running: value("state") == Some("running"),
            state: value("state").unwrap_or("not loaded").to_owned(),
            pid: value("pid").and_then(|pid| pid.parse().ok()),
            file: file.exists().then(|| file.to_string_lossy().into_owned()),
            log: format!("tail {}", shell_word(log_file()?)),
        })
    }
}

fn string(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<string>{escaped}</string>")
}
