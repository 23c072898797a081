//! Whether a file that its name makes a candidate really holds a secret.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::{keys, settings, values};

/// Far above any key or settings file. Of a larger one only this much is looked at.
pub const MAX_BYTES: usize = 1 << 20;
/// A file of any name is a candidate for the weaker checks, and may be a large program or data set.
const MAX_GUESSED_BYTES: usize = 64 << 10;
/// A file with no extension is mostly a program. A key that is all of one starts within this.
const MAX_KEY_BYTES: usize = 4 << 10;

/// `rules.txt` says what each means, and which names get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Whole,
    PrivateKey,
    KeyAlone,
    BareKey,
    Settings,
    Config,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Finding {
    /// The file without its secrets, if they can be taken out.
    pub shown: Option<Vec<u8>>,
    /// What was taken out.
    pub values: Vec<String>,
}

/// The start of a file, as far as `check` looks, and a byte more if there is one.
pub fn read(path: &Path, check: Check) -> io::Result<Vec<u8>> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(check.limit() as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Check {
    fn limit(self) -> usize {
        match self {
            Self::KeyAlone => MAX_KEY_BYTES,
            Self::PrivateKey | Self::Config => MAX_GUESSED_BYTES,
            Self::Whole | Self::BareKey | Self::Settings => MAX_BYTES,
        }
    }

    /// `None` if the content is harmless.
    pub fn inspect(self, bytes: &[u8]) -> Option<Finding> {
        let (is_cut, whole) = (bytes.len() > self.limit(), || Some(Finding::default()));
        if self == Self::Whole || self == Self::Settings && is_cut {
            return whole();
        }
        let (text, encoding, _) = UTF_8.decode(&bytes[..bytes.len().min(self.limit())]);
        if keys::holds_private_key(bytes, &text) {
            return whole();
        }
        let any_value = match self {
            Self::Settings => true,
            Self::Config => false,
            Self::BareKey if keys::is_raw_key(bytes) || values::is_bare_key(&text) => {
                return whole();
            }
            _ => return None,
        };
        let redacted = settings::redact(&text, any_value)?;
        // Taking one value out may bring another to light.
        let is_clean = |shown: &String| {
            !is_cut
                && settings::redact(shown, any_value).is_none()
                && !keys::holds_private_key(shown.as_bytes(), shown)
        };
        let Some(shown) = redacted.text.filter(is_clean) else { return whole() };
        let units = || "\u{feff}".encode_utf16().chain(shown.encode_utf16());
        let shown = match encoding {
            _ if encoding == UTF_16LE => units().flat_map(u16::to_le_bytes).collect(),
            _ if encoding == UTF_16BE => units().flat_map(u16::to_be_bytes).collect(),
            _ => shown.into_bytes(),
        };
        Some(Finding { shown: Some(shown), values: redacted.values })
    }
}

/// The names of the variables that a `.env` file sets. No part of a value may pass for one.
pub fn variable_names(bytes: &[u8]) -> Vec<String> {
    let (text, mut names, mut closer) = (UTF_8.decode(bytes).0, Vec::new(), None);
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
        let closes =
            |text: &str, closer: &str| text.replace(&format!("\\{closer}"), "").contains(closer);
        if let Some(awaited) = closer {
            closer = closer.filter(|_| !closes(line, awaited));
            continue;
        }
        let (name, value) = line.split_once('=').unwrap_or(("", line));
        let (name, value) = (name.strip_prefix("export ").unwrap_or(name).trim(), value.trim());
        let is_open =
            |quote: &&str| value.strip_prefix(quote).is_some_and(|rest| !closes(rest, quote));
        closer = ["\"", "'", "`"].into_iter().find(is_open).filter(|_| !line.starts_with('#'));
        if value.contains("-----BEGIN") && !value.contains("-----END") {
            closer = closer.or(Some("-----END"));
        }
        let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.len() <= 64
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        // The last line of wrapped base64 ends in its padding.
        let is_padding = matches!(value, "" | "=") && name != name.to_ascii_uppercase();
        if is_name && !is_padding && !values::is_random(name) {
            names.push(name.to_owned());
        }
    }
    names
}

#[cfg(test)]
mod tests;
