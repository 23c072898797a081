//! Carries the command's changes to a git config over to the real file, if they are harmless.
//!
//! None of the command's own text is installed. Its settings are spelled anew, so a file that our
//! parser and git's read differently gains it nothing.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use super::config::{Config, Heading, Line, Section, Setting};
use super::credentials::{visible, visible_heading};
use super::harmless::{HARMLESS, MERGE_OPTIONS};

/// What `git lfs install` sets. These start the host's own git-lfs, and no other value is accepted.
const LFS_FILTER: [(&str, &str); 6] = [
    ("clean", "git-lfs clean -- %f"),
    ("smudge", "git-lfs smudge -- %f"),
    ("smudge", "git-lfs smudge --skip -- %f"),
    ("process", "git-lfs filter-process"),
    ("process", "git-lfs filter-process --skip"),
    ("required", "true"),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("it is not a valid git config")]
    Syntax,
    #[error("`{0}` is not among the git settings that are known to run nothing")]
    Setting(String),
}

pub fn is_harmless(setting: &Setting) -> bool {
    let Setting { heading, key, .. } = setting;
    let listed = HARMLESS.iter().any(|(section, keys)| {
        let name = section.strip_suffix(".*");
        name.is_some() == heading.subsection.is_some()
            && name.unwrap_or(section) == heading.section
            && keys.split(' ').any(|known| known == "*" || known == key)
    });
    let value = setting.text();
    // This one names a program, unless it is off.
    let is_off = setting.is("core", "fsmonitor") && value == b"false";
    let is_lfs = heading.section == "filter"
        && heading.subsection.as_ref().is_some_and(|name| name == "lfs")
        && LFS_FILTER.iter().any(|known| (known.0, known.1.as_bytes()) == (key, value));
    (listed || is_off || is_lfs)
        && match key.as_str() {
            "url" | "pushurl" | "remote" | "pushremote" | "pushdefault" => is_plain_address(value),
            "update" => !value.trim_ascii_start().starts_with(b"!"),
            "mergeoptions" => value
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty())
                .all(|word| MERGE_OPTIONS.split(' ').any(|it| it.as_bytes() == word)),
            _ => true,
        }
}

/// Git runs a helper program for `NAME::…` and for a scheme that it does not know.
fn is_plain_address(address: &[u8]) -> bool {
    let schemes = ["http", "https", "ssh", "git", "file", "git+ssh", "ssh+git"];
    let in_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) = address.split_at(address.iter().take_while(in_scheme).count());
    let known = schemes.iter().any(|known| known.as_bytes() == scheme);
    !address.starts_with(b"-") && !rest.starts_with(b"::") && (known || !rest.starts_with(b"://"))
}

fn has_plain_spelling(setting: &Setting) -> bool {
    let subsection = setting.heading.subsection.as_ref().map_or(&b""[..], |name| name);
    setting.key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !subsection.iter().any(u8::is_ascii_control)
        && setting.text().iter().all(|byte| !byte.is_ascii_control() || b"\n\t".contains(byte))
}

/// The real file with the changes that `text` makes to it. With `masked`, the command started
/// from the text without credentials. `vouch` may accept more settings, given whether one is added.
pub fn apply(
    real: &[u8],
    text: &[u8],
    masked: bool,
    mut vouch: impl FnMut(&Setting, bool) -> bool,
) -> Result<Vec<u8>, Rejected> {
    let mut config = Config::parse(real).ok_or(Rejected::Syntax)?;
    let proposed = Config::parse(text).ok_or(Rejected::Syntax)?;
    let shown = |setting: &Setting| if masked { visible(setting) } else { Some(setting.clone()) };
    let mut check = |setting: &Setting, new: bool| {
        let accepted = has_plain_spelling(setting) && (is_harmless(setting) || vouch(setting, new));
        if accepted { Ok(()) } else { Err(Rejected::Setting(setting.name())) }
    };

    let mut unmatched: HashMap<&Setting, usize> = HashMap::new();
    proposed.settings().for_each(|setting| *unmatched.entry(setting).or_default() += 1);
    let mut take = |setting: &Setting| {
        unmatched.get_mut(setting).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    };

    // A new value goes where the old one was, and a renamed remote keeps its hidden login.
    let (mut vacated, mut logins) = (HashMap::new(), HashMap::new());
    let mut last_section = HashMap::new();
    for (index, section) in config.sections.iter_mut().enumerate() {
        last_section.insert(section.heading.clone(), index);
        for (position, line) in section.lines.iter_mut().enumerate() {
            let Some(setting) = line.setting.as_ref().and_then(shown).filter(|s| !take(s)) else {
                continue;
            };
            check(&setting, false)?;
            let old = std::mem::take(line).setting.and_then(|old| old.value);
            if position == 0 {
                line.text.push(b'\n');
            } else {
                vacated.insert((setting.heading, setting.key.clone()), (index, position));
            }
            logins.insert((setting.key, setting.value), old);
        }
    }

    // A section that is gone makes room for a new one, so that a renamed one keeps its place.
    let headings: HashSet<Heading> =
        proposed.sections.iter().map(|section| visible_heading(&section.heading)).collect();
    let is_gone = |section: &Section| {
        section.settings().next().is_none()
            && !headings.contains(&visible_heading(&section.heading))
    };
    let gone: Vec<usize> =
        (0..config.sections.len()).filter(|&i| is_gone(&config.sections[i])).collect();
    let mut gone = gone.into_iter();

    let is_new = |line: &&Line| line.setting.as_ref().is_some_and(&mut take);
    let mut added: Vec<&Line> = proposed.lines().rev().filter(is_new).collect();
    added.reverse();
    for line in added {
        let Some(mut setting) = line.setting.clone() else { continue };
        check(&setting, true)?;
        if let Some(value) = logins.remove(&(setting.key.clone(), setting.value.clone())) {
            setting.value = value;
        }
        let heading = setting.heading.clone();
        let place = vacated.remove(&(heading.clone(), setting.key.clone()));
        let line = Line::new(setting, line.key_spelling());
        match place {
            Some((index, position)) => config.sections[index].lines[position] = line,
            None => {
                let index = *last_section.entry(heading).or_insert_with_key(|heading| {
                    let mut section = Section::new(heading.clone());
                    let Some(index) = gone.next() else {
                        config.sections.push(section);
                        return config.sections.len() - 1;
                    };
                    section.lines = std::mem::take(&mut config.sections[index].lines);
                    config.sections[index] = section;
                    index
                });
                config.sections[index].lines.push(line);
            }
        }
    }

    config.sections.retain(|section| {
        section.lines.iter().any(|line| !line.text.trim().is_empty())
            || headings.contains(&visible_heading(&section.heading))
    });
    let result = config.to_bytes();
    // The user's last line may end in a backslash, and would then swallow a line added after it.
    if !Config::parse(&result).is_some_and(|reread| reread.settings().eq(config.settings())) {
        return Err(Rejected::Syntax);
    }
    Ok(if real.is_empty() && differs_only_in_comments(text, &result) {
        text.to_vec()
    } else {
        result
    })
}

/// A copied or unpacked repository keeps its config byte for byte, where that leaves no doubt.
fn differs_only_in_comments(text: &[u8], respelled: &[u8]) -> bool {
    fn meaningful(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        let lines = text.lines().map(<[u8]>::trim_ascii);
        lines.filter(|line| line.first().is_some_and(|first| !b"#;".contains(first)))
    }
    let plain = |byte: &u8| *byte != b'\\' && (!byte.is_ascii_control() || b"\n\t".contains(byte));
    text.iter().all(plain) && meaningful(text).eq(meaningful(respelled))
}

#[cfg(test)]
mod tests {
    use super::super::credentials::redacted;
    use super::*;

    fn edit(real: &str, change: impl Fn(String) -> String) -> Result<String, Rejected> {
        let shown = redacted(real.as_bytes());
        let start = shown.clone().map_or(real.to_owned(), |text| text.to_str_lossy().into());
        let result =
            apply(real.as_bytes(), change(start).as_bytes(), shown.is_some(), |_, _| false)?;
        Ok(String::from_utf8(result).unwrap())
    }

    #[test]
    fn the_rest_of_the_file_keeps_its_text() {
        let real =
            "# mine\r\n[core]\r\n  pager = less ; why\r\n\r\n[user]\n\tname = A\n\temail = e\n";
        assert_eq!(edit(real, |text| text).unwrap(), real);
        assert_eq!(
            edit(real, |text| text.replace("= A", "= B")).unwrap(),
            real.replace("= A", "= B")
        );
    }

    #[test]
    fn a_setting_that_runs_something_cannot_be_added_or_dropped() {
        for addition in [
            "[core]\nfsmonitor = x",
            "[CORE] HooksPath = x",
            "[core \"x\"]\nbare = true",
            "[remote \"o\"]\nurl = ext::sh -c x",
            "[remote.o]\nurl = helper://x",
            "[submodule \"s\"]\nupdate = !x",
            "[rebase]\ninstructionFormat = %s%nexec x",
            "[diff \"x\"]\ntextconv = x",
            "[branch \"b\"]\nmergeOptions = --no-ff -s x",
            "[delta]\npager = x",
            "[includeIf \"gitdir:/\"]\npath = x",
            "[user]\nname = \"a\0b\"",
        ] {
            assert!(edit("", |_| addition.into()).is_err(), "{addition}");
        }
        let dropped = edit("[core]\nhooksPath = x\n", |_| String::new());
        assert_eq!(dropped, Err(Rejected::Setting("core.hookspath".into())));
    }

    #[test]
    fn a_value_cannot_break_out_of_its_line() {
        let written = edit("", |_| "[user]\nname = \"a\\n[core]\\npager = x \\\\\"\n".into());
        assert_eq!(written.unwrap(), "[user]\n\tname = a\\n[core]\\npager = x \\\\\n");
    }

    #[test]
    fn hidden_credentials_survive_an_edit() {
        let real = "[http]\n\textraheader = K\n[remote \"a\"]\n\turl = https://K@example.com/r\n";
        let renamed = edit(real, |text| text.replace("\"a\"", "\"b\""));
        assert_eq!(renamed.unwrap(), real.replace("\"a\"", "\"b\""));
        let elsewhere = edit(real, |text| text.replace("example.com", "example.org")).unwrap();
        assert!(elsewhere.contains("https://example.org/r"), "{elsewhere}");
    }
}
