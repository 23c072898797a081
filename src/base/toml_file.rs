//! Reads the TOML files that people write.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

/// Far above a profile with 10,000 rules.
const MAX_TOML_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TomlError {
    #[error("cannot read {path}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{0} is larger than 8 MiB")]
    TooLarge(PathBuf),
    #[error("{name} is not valid")]
    Invalid { name: String, source: Box<toml::de::Error> },
}

impl TomlError {
    pub fn is_missing_file(&self) -> bool {
        matches!(self, Self::Read { source, .. } if matches!(source.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
    }
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, TomlError> {
    parse_toml(&path.to_string_lossy(), &read_text(path)?)
}

pub fn read_text(path: &Path) -> Result<String, TomlError> {
    let unreadable = |source| TomlError::Read { path: path.to_owned(), source };
    let mut bytes = Vec::new();
    let length = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_TOML_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if length as u64 > MAX_TOML_BYTES {
        return Err(TomlError::TooLarge(path.to_owned()));
    }
    let text = crate::base::text::decode(&bytes).map_err(io::Error::other).map_err(unreadable)?;
    Ok(text.into_owned())
}

pub fn parse_toml<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, TomlError> {
    toml::from_str(text)
        .map_err(|error| TomlError::Invalid { name: name.to_owned(), source: Box::new(error) })
}
