//! What must hold of the git config editor for any input.

use ari_supervise::protect::git::config::{Config, Setting};
use ari_supervise::protect::git::credentials::{redacted, visible};
use ari_supervise::protect::git::edit::{apply, is_harmless};

/// The input is the user's file, a form feed, and the text that a command wants in its place.
pub fn split(data: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = data.splitn(2, |byte| *byte == 0x0c);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// An accepted edit gives the settings that were asked for, and leaves all but harmless ones as they
/// were, in their order. Saving the text that was shown changes no setting.
pub fn git_config(data: &[u8]) {
    let (real, proposed) = split(data);
    let Some(before) = settings(real) else { return };
    let shown = redacted(real);
    let edit = |text: &[u8]| {
        let result = apply(real, text, shown.is_some(), |_, _| false).ok()?;
        Some(settings(&result).expect("the result does not parse"))
    };
    if let Some(saved) = edit(shown.as_deref().unwrap_or(real)) {
        assert_eq!(saved, before);
    }
    let Some(after) = edit(proposed) else { return };
    let guarded = |all: &[Setting]| {
        let is_guarded = |setting: &&Setting| match shown {
            Some(_) => visible(setting).is_none_or(|seen| !is_harmless(&seen)),
            None => !is_harmless(setting),
        };
        Vec::from_iter(all.iter().filter(is_guarded).cloned())
    };
    assert_eq!(guarded(&after), guarded(&before));
    if shown.is_none() {
        assert_eq!(sorted(after), sorted(settings(proposed).unwrap()));
    }
}

fn settings(text: &[u8]) -> Option<Vec<Setting>> {
    Some(Config::parse(text)?.settings().cloned().collect())
}

fn sorted(mut settings: Vec<Setting>) -> Vec<Setting> {
    settings.sort_by_cached_key(|setting| format!("{setting:?}"));
    settings
}
