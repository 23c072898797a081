//! `includeIf "gitdir:~/work/"` means the user's home folder. Where `HOME` names a private one,
//! the condition would never hold, and commits would carry another address.

use crate::base::files::Files;
use crate::base::paths::{Trail, read_regular};
use crate::base::pattern::literal_pattern;
use crate::protect::git::config;
use crate::protect::git::config::{Config, Heading, Section};
use crate::protect::secrets::{Masks, Shown};

/// What comes before and after the `~` of such a condition.
pub(super) fn around_home(heading: &Heading) -> Option<(&'static str, &[u8])> {
    let condition = heading.subsection.as_ref().filter(|_| heading.section == "includeif")?;
    ["gitdir:", "gitdir/i:"].into_iter().find_map(|kind| {
        let rest = condition.strip_prefix(kind.as_bytes())?.strip_prefix(b"~")?;
        matches!(rest.first(), None | Some(b'/')).then_some((kind, rest))
    })
}

impl Masks {
    /// Shows the user's config files with the home folder spelled out in their conditions.
    pub fn spell_out_home(&mut self, files: &Files) {
        let home = literal_pattern(&files.home);
        for file in &files.git_conditions_on_home {
            let real = Trail::of(file).end;
            let text = match self.shown(&real) {
                Some(Shown::File { content, .. }) => Some(content.clone()),
                Some(_) => None,
                None => read_regular(&real, config::MAX_BYTES).ok(),
            };
            // A stand-in must not be saved over a file that the run may change.
            let text = text.filter(|_| !crate::base::paths::is_within(&real, &files.write));
            let Some(mut config) = text.as_deref().and_then(Config::parse) else { continue };
            for section in &mut config.sections {
                let Some((kind, rest)) = around_home(&section.heading) else { continue };
                let subsection = Some([kind.as_bytes(), home.as_bytes(), rest].concat().into());
                section.heading_text =
                    Section::new(Heading { subsection, ..section.heading.clone() }).heading_text;
            }
            self.add(real, config.to_bytes());
        }
    }
}
