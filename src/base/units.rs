//! Sizes and durations as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

/// Keeps every deadline far from overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const UNITS: [(&str, u64); 5] =
    [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];

/// In a profile a quantity is a string with its unit, or a bare number.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a quantity such as \"30s\" or \"2G\"")]
enum Written {
    Text(String),
    Number(u64),
}

impl Written {
    fn parse<T: FromStr>(self) -> Result<T, T::Err> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Number(number) => number.to_string().parse(),
        }
    }
}

/// `512M`, `1.5G`, `2GiB`. Every unit is a power of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let short =
            ["IB", "B", "I"].iter().find_map(|end| upper.strip_suffix(end)).unwrap_or(&upper);
        UNITS
            .iter()
            .find_map(|(unit, factor)| Some((short.strip_suffix(unit)?, *factor)))
            .and_then(|(number, factor)| Some(number.trim().parse::<f64>().ok()? * factor as f64))
            .filter(|bytes| (1.0..=(1u64 << 60) as f64).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("`{text}` is not a size above zero, such as 512M or 2G"))
    }
}

impl Bytes {
    /// No program runs in less than a megabyte, so such a bare number has lost its unit.
    pub fn of_memory(text: &str) -> Result<Self, String> {
        match (text.parse::<Self>()?, text.trim()) {
            (Self(..0x10_0000), bare) if bare.parse::<f64>().is_ok() => {
                Err(format!("`{bare}` would be bytes; give its unit, as in {bare}M or {bare}G"))
            }
            (size, _) => Ok(size),
        }
    }

    /// [`Self::of_memory`], for `deserialize_with`.
    pub fn memory<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Self>, D::Error> {
        let text: String = Written::deserialize(value)?.parse().unwrap_or_default();
        Self::of_memory(&text).map(Some).map_err(serde::de::Error::custom)
    }
}

impl TryFrom<Written> for Bytes {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        written.parse()
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) =
            UNITS.into_iter().find(|(_, factor)| self.0 >= *factor).unwrap_or(("", 1));
        write!(f, "{}{unit}", (self.0 as f64 / factor as f64 * 10.0).round() / 10.0)
    }
}

/// `30s`, `1h 30m`, `500ms`. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case, or `5M` would be five months.
        let lower = text.trim().to_ascii_lowercase();
        let span = match lower.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&lower).ok(),
        };
        span.filter(|span| *span <= LONGEST)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a time up to ten years, such as 30s, 5m or 2h"))
    }
}

impl TryFrom<Written> for Span {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        written.parse()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_however_they_are_spelled() {
        for text in ["2G", "2g", "2GB", "2 GiB", "2Gi", "2048M", " 2147483648 "] {
            assert_eq!(text.parse(), Ok(Bytes(2 << 30)), "{text}");
        }
        assert_eq!("1.5K".parse::<Bytes>().unwrap().to_string(), "1.5K");
        for text in ["", "G", "0", "-1G", "2X", "nan", "inf", "1e30T"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_however_they_are_spelled() {
        for text in ["300", "300s", "5m", "5M", "4m 60s", "300000ms"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_secs(300))), "{text}");
        }
        for text in ["", "soon", "-1", "inf", "1e300", "11years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
