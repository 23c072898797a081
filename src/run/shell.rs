//! What shells read in place of the user's start-up files.

use std::collections::btree_map::Entry;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::invocation::OwnFiles;
use crate::base::text::quoted;
use crate::keeper::invocation::Invocation;
use crate::policy::Policy;
use crate::policy::environment::Environment;
use crate::policy::shell::{Dialect, Shell};
use crate::sandbox::private::{LAUNCHERS, STARTUP_COPIES};

/// Debian's /etc/profile resets `PATH`, and counts on the user's files to add to it again. Codex and
/// others run each command in a login shell, which reads `BASH_ENV` after that file.
pub fn keep_search_path(folder: &Path, environment: &mut Environment) -> Option<(PathBuf, String)> {
    let path = quoted(environment.get(OsStr::new("PATH"))?);
    let file = folder.join("bash-env");
    let Entry::Vacant(unset) = environment.entry("BASH_ENV".into()) else { return None };
    unset.insert(file.clone().into());
    // Every bash script reads this, so it leaves no trace under `-x`, and sets no `$_`.
    let restore = format!("case :$PATH: in *:{path}:*) ;; *) PATH={path}:$PATH ;; esac");
    Some((file, format!("case ${{BASHOPTS-}} in *login_shell*) {restore} ;; esac 2> /dev/null\n")))
}

/// Changes `invocation`, and gives the files that it then needs in `folder`.
pub fn start_with_copies(
    shell: &Shell,
    policy: &Policy,
    folder: &Path,
    invocation: &mut Invocation,
) -> OwnFiles {
    let copy_of =
        |path: &Path| folder.join(STARTUP_COPIES).join(path.strip_prefix("/").unwrap_or(path));
    let redirects = redirects(shell, &policy.files.home, copy_of);
    let copies =
        shell.startup.iter().map(|(path, text)| (copy_of(path), adapted(text, &redirects)));
    let mut files = Vec::from_iter(copies);
    let source_first = |names: &[&str]| {
        let find = |name: &&str| shell.startup.iter().find(|(path, _)| path.ends_with(name));
        let found = names.iter().find_map(find);
        found.map(|(path, _)| format!(". {}\n", quoted(copy_of(path)))).unwrap_or_default()
    };
    let restore = restore(shell, policy, folder, invocation);
    match shell.dialect {
        Dialect::Bash => {
            let mut names = [".bashrc", ".bash_profile", ".bash_login", ".profile"];
            names.rotate_left(shell.is_login.into());
            let file = folder.join("bashrc");
            // A login shell would pass over --rcfile.
            invocation.arguments.truncate(1);
            invocation.arguments.extend(["--rcfile".into(), OsString::from(&file), "-i".into()]);
            files.push((file, source_first(&names) + &restore));
        }
        Dialect::Zsh => {
            let own = folder.join("zsh");
            for name in [".zshenv", ".zprofile", ".zshrc"] {
                let stay = format!("ZDOTDIR={}\n", quoted(&own));
                files.push((own.join(name), source_first(&[name]) + &restore + &stay));
            }
            invocation.environment.insert("ZDOTDIR".into(), own.into());
        }
    }
    files
}

/// Commands that put back what the start-up files may have changed of the run's wiring.
fn restore(shell: &Shell, policy: &Policy, folder: &Path, invocation: &Invocation) -> String {
    let mut commands = String::new();
    commands.extend(shell.unset.iter().map(|name| format!("unset {name} 2> /dev/null\n")));
    for (name, value) in &invocation.environment {
        let Some(text) = name.to_str().filter(|name| !["PATH", "PWD"].contains(name)) else {
            continue;
        };
        if policy.environment.get(name) != Some(value) || shell.unset.contains(text) {
            commands += &format!("export {}={}\n", quoted(name), quoted(value));
        }
    }
    if !policy.tools.is_empty() {
        commands += &format!("PATH={}:$PATH\n", quoted(folder.join(LAUNCHERS)));
    }
    commands
}

/// Each way to spell a start-up file, or a folder of them, with the path of its copy.
fn redirects(
    shell: &Shell,
    home: &Path,
    copy_of: impl Fn(&Path) -> PathBuf,
) -> Vec<(String, String)> {
    let folders = shell.startup.iter().filter_map(|(path, _)| path.parent());
    let folders = folders.filter(|folder| folder.extension().is_some_and(|it| it == "d"));
    let mut redirects = Vec::new();
    for path in shell.startup.iter().map(|(path, _)| &**path).chain(folders) {
        let Ok(rest) = path.strip_prefix(home) else { continue };
        for start in ["~", "$HOME", "${HOME}", "\"$HOME\"", &home.to_string_lossy()] {
            let spelled = format!("{start}/{}", rest.display());
            redirects.push((spelled, copy_of(path).to_string_lossy().into_owned()));
        }
    }
    redirects
}

/// One start-up file finds the copy of another, and passes over a file that is not in the sandbox.
fn adapted(text: &str, redirects: &[(String, String)]) -> String {
    let mut adapted = String::new();
    for mut line in text.lines().map(str::to_owned) {
        // An alias that opens the file in an editor means the user's own.
        let is_alias = line.trim_start().starts_with("alias ");
        for (spelled, copy) in redirects.iter().filter(|_| !is_alias) {
            let is_whole = |(at, _): &(usize, &str)| {
                let goes_on = |c: char| c.is_alphanumeric() || "._-".contains(c);
                !line[..*at].ends_with(goes_on) && !line[at + spelled.len()..].starts_with(goes_on)
            };
            let places =
                Vec::from_iter(line.rmatch_indices(spelled).filter(is_whole).map(|it| it.0));
            places.into_iter().for_each(|at| line.replace_range(at..at + spelled.len(), copy));
        }
        adapted += &match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["." | "source", file] if !file.contains(['(', ';', '\\']) && file.contains('/') => {
                format!("if [ -r {file} ]; then . {file}; fi\n")
            }
            _ => format!("{line}\n"),
        };
    }
    adapted
}
