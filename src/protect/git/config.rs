//! One git config file, held so that it can be edited without disturbing the rest of its text.

use bstr::{BString, ByteSlice};
use gix::config::parse::{EventRef, Events};

/// Far above a config with 10,000 branches.
pub const MAX_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Heading {
    /// In lower case.
    pub section: String,
    pub subsection: Option<BString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    pub heading: Heading,
    /// In lower case.
    pub key: String,
    /// A key on its own means true.
    pub value: Option<BString>,
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub text: Vec<u8>,
    /// None for a comment or a blank line.
    pub setting: Option<Setting>,
}

#[derive(Clone, Debug, Default)]
pub struct Section {
    pub heading: Heading,
    pub heading_text: Vec<u8>,
    /// The first is what follows the heading on its line.
    pub lines: Vec<Line>,
}

/// The first section has no heading: it holds the comments at the top.
#[derive(Clone, Debug)]
pub struct Config {
    pub sections: Vec<Section>,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.heading.section == section && self.key == key
    }

    pub fn text(&self) -> &[u8] {
        self.value.as_ref().map_or(b"", |value| value)
    }

    pub fn is_true(&self) -> bool {
        let word = self.text().to_ascii_lowercase();
        self.value.is_none() || !matches!(&word[..], b"" | b"false" | b"no" | b"off" | b"0")
    }

    /// As `git config` spells it.
    pub fn name(&self) -> String {
        match &self.heading.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.heading.section, self.key),
            None => format!("{}.{}", self.heading.section, self.key),
        }
    }
}

impl Line {
    /// A spelling that every parser reads the same way.
    pub fn new(setting: Setting, key_spelling: &[u8]) -> Self {
        let mut text = [b"\t", key_spelling].concat();
        if let Some(value) = &setting.value {
            let padded = value.first() == Some(&b' ') || value.last() == Some(&b' ');
            let quote: &[u8] =
                if padded || value.find_byteset(b"#;\r").is_some() { b"\"" } else { b"" };
            let escaped = escape(value).replace("\n", "\\n").replace("\t", "\\t");
            text.extend([b" = ", quote, &escaped, quote].concat());
        }
        text.push(b'\n');
        Self { text, setting: Some(setting) }
    }

    /// The key in the letter case that its writer chose.
    pub fn key_spelling(&self) -> &[u8] {
        let length = self.setting.as_ref().map_or(0, |setting| setting.key.len());
        self.text.trim_ascii_start().get(..length).unwrap_or_default()
    }
}

fn escape(text: &[u8]) -> Vec<u8> {
    text.replace("\\", "\\\\").replace("\"", "\\\"")
}

impl Section {
    pub fn new(heading: Heading) -> Self {
        let name = heading.section.as_bytes();
        let heading_text = match &heading.subsection {
            Some(subsection) => [b"[", name, b" \"", &escape(subsection), b"\"]"].concat(),
            None => [b"[", name, b"]"].concat(),
        };
        Self { heading, heading_text, lines: vec![Line { text: b"\n".into(), setting: None }] }
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.lines.iter().filter_map(|line| line.setting.as_ref())
    }
}

impl Config {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut sections = Vec::new();
        let (mut section, mut line) = (Section::default(), Line::default());
        let mut value = Vec::new();
        for event in Events::from_bytes(text, None).ok()?.iter() {
            match event {
                EventRef::SectionHeader { name, separator, subsection_name } => {
                    section.lines.push(std::mem::take(&mut line));
                    sections.push(std::mem::take(&mut section));
                    // Git lowers the old form, `[section.subsection]`, as a whole.
                    let dotted = separator.is_some_and(|separator| separator == ".");
                    let spell =
                        |s: &bstr::BStr| if dotted { s.to_ascii_lowercase() } else { s.to_vec() };
                    section.heading = Heading {
                        section: name.to_string().to_ascii_lowercase(),
                        subsection: subsection_name.map(|name| spell(name).into()),
                    };
                    event.write_to(&mut section.heading_text).ok()?;
                    continue;
                }
                EventRef::SectionValueName(key) => {
                    if line.setting.is_some() {
                        return None;
                    }
                    let key = key.to_string().to_ascii_lowercase();
                    line.setting =
                        Some(Setting { heading: section.heading.clone(), key, value: None });
                }
                EventRef::KeyValueSeparator => {
                    line.setting.as_mut()?.value = Some(BString::default())
                }
                EventRef::ValueNotDone(part) => value.push(part),
                EventRef::Value(part) | EventRef::ValueDone(part) => {
                    value.push(part);
                    let whole = bstr::concat(value.drain(..));
                    if let Some(slot) = &mut line.setting.as_mut()?.value {
                        *slot = gix::config::value::normalize(whole.as_bstr()).into_owned();
                    }
                }
                EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
            }
            if let EventRef::Newline(breaks) = event
                && value.is_empty()
            {
                for text in breaks.lines_with_terminator() {
                    line.text.extend(text);
                    section.lines.push(std::mem::take(&mut line));
                }
            } else {
                event.write_to(&mut line.text).ok()?;
            }
        }
        if !line.text.is_empty() || section.lines.is_empty() && !sections.is_empty() {
            line.text.push(b'\n');
            section.lines.push(line);
        }
        sections.push(section);
        Some(Self { sections })
    }

    pub fn lines(&self) -> impl DoubleEndedIterator<Item = &Line> {
        self.sections.iter().flat_map(|section| &section.lines)
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.sections.iter().flat_map(Section::settings)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for section in &self.sections {
            text.extend(&section.heading_text);
            section.lines.iter().for_each(|line| text.extend(&line.text));
        }
        text
    }
}
