//! Secrets known by the program that takes them: `mysql -pSecret`, `sshpass -p Secret`.

use std::ops::Range;

use super::named::{Kind, could_be_secret};
use super::run_end;

/// How a flag carries its secret.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Joined to the flag or in the next word, as getopt reads it.
    Value,
    /// Only when joined to the flag. Alone, the flag makes the program ask.
    Joined,
    /// What follows this character in the value, as in `user%password`.
    After(char),
}

struct Rule {
    /// A trailing `*` stands for any ending.
    programs: &'static [&'static str],
    /// The flags mean something else until this word has been seen.
    subcommand: Option<&'static str>,
    flags: &'static [&'static str],
    form: Form,
}

const fn rule(programs: &'static [&str], flags: &'static [&str], form: Form) -> Rule {
    Rule { programs, subcommand: None, flags, form }
}

const LOGIN_TOOLS: &[&str] = &[
    "docker", "podman", "buildah", "skopeo", "nerdctl", "helm", "oras", "crane", "az", "cf", "oc",
];

/// Flags that name their secret, such as `--password`, need no rule.
const RULES: &[Rule] = &[
    // Databases and brokers.
    rule(&["mysql*", "mariadb*"], &["-p"], Form::Joined),
    rule(&["mycli", "mongo*", "cqlsh", "cypher-shell", "beeline"], &["-p"], Form::Value),
    rule(&["sqlcmd", "bcp", "tsql", "mosquitto_*", "ipmitool"], &["-P"], Form::Value),
    rule(&["redis-*", "valkey-*"], &["-a"], Form::Value),
    rule(&["ldap*"], &["-w"], Form::Value),
    // Remote shells, shares and HTTP. The programs that sshpass starts take a port with -p.
    rule(&["sshpass", "rdesktop", "twine"], &["-p"], Form::Value),
    rule(&["ssh", "scp", "sftp", "rsync"], &[], Form::Value),
    rule(&["plink", "pscp", "psftp"], &["-pw"], Form::Value),
    rule(&["xfreerdp*"], &["/p:"], Form::Joined),
    rule(&["smb*", "rpcclient"], &["-U", "--user"], Form::After('%')),
    rule(&["lftp"], &["-u"], Form::After(',')),
    rule(&["curl"], &["-u", "-U", "--user", "--proxy-user"], Form::After(':')),
    rule(&["http", "https", "xh"], &["-a"], Form::After(':')),
    rule(&["snmp*"], &["-c", "-A", "-X"], Form::Value),
    Rule { subcommand: Some("login"), ..rule(LOGIN_TOOLS, &["-p"], Form::Value) },
    Rule { subcommand: Some("secret"), ..rule(&["gh"], &["-b", "--body"], Form::Value) },
    // Archives and key stores.
    rule(&["zip", "unzip"], &["-P"], Form::Value),
    rule(&["7z*", "rar", "unrar"], &["-p", "-hp"], Form::Joined),
    rule(&["ssh-keygen"], &["-N", "-P"], Form::Value),
    rule(&["security"], &["-w", "-P"], Form::Value),
    Rule { subcommand: Some("enc"), ..rule(&["openssl"], &["-k", "-K"], Form::Value) },
    rule(
        &["keytool", "jarsigner"],
        &["-storepass", "-keypass", "-srcstorepass", "-deststorepass", "-new"],
        Form::Value,
    ),
];

/// Reads a command line word by word. The program may come late, as after `sudo` or `docker exec`.
#[derive(Default)]
pub(super) struct CommandLine {
    rule: Option<&'static Rule>,
    in_subcommand: bool,
    /// `config` or `configure` was seen, so a setting's name may be followed by its value.
    configures: bool,
    /// The last word was a flag or a setting that wants a secret.
    expected: Option<Form>,
}

impl CommandLine {
    /// The secret part of the next word.
    pub(super) fn next(&mut self, word: &str) -> Option<Range<usize>> {
        if let Some(form) = self.expected.take().filter(|_| !word.starts_with("--")) {
            return secret_in(word, 0, form);
        }
        if let Some(rule) = self.rule {
            self.in_subcommand |= rule.subcommand.is_none_or(|name| name == word);
            let flags = if self.in_subcommand { rule.flags } else { &[] };
            match flags.iter().find_map(|flag| value_start(word, flag)) {
                Some(start) if start < word.len() => return secret_in(word, start, rule.form),
                Some(_) => self.expected = Some(rule.form).filter(|form| *form != Form::Joined),
                None => {}
            }
        }
        if word.starts_with('-') {
            return None;
        }
        if self.configures && word.contains(['_', '-', '.']) && Kind::of(word).is_some() {
            self.expected = Some(Form::Value);
        }
        self.configures |= matches!(word, "config" | "configure");
        // An image or a host may be named like a program: `docker login mysql.example.com -p …`.
        if let Some(rule) = rule_for(word).filter(|_| !self.holds_its_rule()) {
            (self.rule, self.in_subcommand) = (Some(rule), false);
        }
        // OpenSSL's spelling, in -pass, -passin and -passout.
        word.starts_with("pass:").then(|| secret_in(word, "pass:".len(), Form::Value))?
    }

    /// Only sshpass and the programs that have yet to reach their subcommand start another.
    fn holds_its_rule(&self) -> bool {
        let starts_another = |rule: &Rule| rule.flags.is_empty() || rule.programs[0] == "sshpass";
        self.in_subcommand && !self.rule.is_some_and(starts_another)
    }
}

fn rule_for(word: &str) -> Option<&'static Rule> {
    let name = word.rsplit('/').next()?;
    let is_named = |program: &&str| match program.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == *program,
    };
    RULES.iter().find(|rule| rule.programs.iter().any(is_named))
}

/// Where the value of `flag` starts in a word that begins with it.
fn value_start(word: &str, flag: &str) -> Option<usize> {
    let rest = word.strip_prefix(flag)?;
    match rest.strip_prefix('=') {
        Some(_) => Some(flag.len() + 1),
        None => (rest.is_empty() || flag.len() <= 3).then_some(flag.len()),
    }
}

fn secret_in(word: &str, value: usize, form: Form) -> Option<Range<usize>> {
    let start = match form {
        Form::After(mark) => value + word[value..].find(mark)? + 1,
        Form::Value | Form::Joined => value,
    };
    could_be_secret(word[start..].trim_matches(['"', '\''])).then_some(start..word.len())
}

/// Finds secret arguments in a script or a log. A command ends at a line break or an operator.
pub(super) fn find(text: &str, secrets: &mut Vec<Range<usize>>) {
    // Most text has no flag, and is not worth splitting.
    if !text.contains(" -") && !text.contains("config") {
        return;
    }
    let (mut line, mut at) = (CommandLine::default(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        let end = word_end(text, at, line.expected.is_some());
        if end > at {
            let secret = line.next(&text[at..end]);
            secrets.extend(secret.map(|secret| at + secret.start..at + secret.end));
        } else if b";|&\n".contains(&byte) {
            line = CommandLine::default();
        }
        at = end.max(at + 1);
    }
}

/// Quotes hold a flag's value together. Any others may hold a script, so they only end a word.
fn word_end(text: &str, start: usize, is_value: bool) -> usize {
    let end = run_end(text, start, |byte| byte > b' ' && !b";|&\"'".contains(&byte));
    match text.as_bytes().get(end) {
        Some(&quote @ (b'"' | b'\'')) if is_value || text[start..end].starts_with('-') => {
            let close = run_end(text, end + 1, |byte| byte != quote && byte != b'\n');
            if text.as_bytes().get(close) == Some(&quote) { close + 1 } else { end }
        }
        _ => end,
    }
}
