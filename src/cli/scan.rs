//! `scan`: screens files, stdin or JSON lines.

use std::cell::LazyCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{BAD_INPUT, FINDING, Outcome};
use crate::base::progress::Progress;
use crate::base::state::State;
use crate::base::{redact, text};
use crate::config::Config;
use crate::screen::{MAX_TEXT_BYTES, Sanitizer, TooLarge, Trust, Verdict};

/// JSON may spell each byte of a text with six.
const MAX_LINE_BYTES: usize = 6 * MAX_TEXT_BYTES + 1024;
const EXCERPT_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// How far the text's sender is trusted
    #[arg(long, value_name = "LEVEL", default_value = "standard", ignore_case = true)]
    trust: Trust,
    /// Read {"text": …} lines, and print a line of JSON for each
    #[arg(long)]
    jsonl: bool,
    /// Print a line of JSON for each file
    #[arg(long)]
    json: bool,
    /// Stdin is read if there is none, and for -
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum InputError {
    #[error("cannot read it")]
    Read(#[from] io::Error),
    #[error(transparent)]
    Encoding(#[from] text::NotText),
    #[error(r#"expected a JSON object such as {{"text": "…"}}"#)]
    Json(#[source] serde_json::Error),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

#[derive(Deserialize)]
struct Row {
    text: String,
    id: Option<serde_json::Value>,
}

/// Says which input an answer is for.
#[derive(Serialize)]
struct Report<'a> {
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<serde_json::Value>,
}

struct Scan {
    sanitizer: Sanitizer,
    trust: Trust,
    json: bool,
    exit_code: u8,
    progress: Progress,
}

pub fn execute(arguments: Arguments) -> Outcome {
    let Arguments { trust, jsonl, json, mut files } = arguments;
    let sanitizer = Sanitizer::new(&Config::load(&State::open_to_read()?)?.screen)?;
    let total = (!jsonl).then_some(files.len().max(1) as u64);
    let progress = Progress::beside_output("texts scanned", total);
    let mut scan = Scan { sanitizer, trust, json: json || jsonl, exit_code: 0, progress };
    if files.is_empty() {
        files.push("-".into());
    }
    for path in &files {
        let name = if path == Path::new("-") { "stdin".into() } else { path.to_string_lossy() };
        match open(path) {
            Ok(input) if jsonl => scan.lines(&name, input)?,
            Ok(input) => scan.whole(&name, input)?,
            Err(error) => scan.refuse(Report::of(&name, None), &error.into())?,
        }
    }
    Ok(ExitCode::from(scan.exit_code))
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path)?)))
}

fn read_text(input: impl Read) -> Result<String, InputError> {
    let mut bytes = Vec::new();
    if input.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_TEXT_BYTES {
        return Err(TooLarge.into());
    }
    // UTF-8 keeps its byte order mark, so that spans count the file's own bytes.
    String::from_utf8(bytes).or_else(|error| Ok(text::decode(error.as_bytes())?.into_owned()))
}

impl<'a> Report<'a> {
    fn of(file: &'a str, line: Option<usize>) -> Self {
        Self { file, line, id: None }
    }

    fn print(&self, outcome: impl Serialize) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<A, B> {
            #[serde(flatten)]
            outcome: A,
            #[serde(flatten)]
            place: B,
        }
        let json = serde_json::to_string(&Line { outcome, place: self })?;
        writeln!(io::stdout(), "{}", text::escape_json(&json))
    }
}

impl Scan {
    fn screen(&mut self, text: &str) -> Result<Verdict, InputError> {
        let verdict = self.sanitizer.scan(text, self.trust)?;
        self.progress.advance(1);
        if verdict.blocked {
            self.exit_code = self.exit_code.max(FINDING);
        }
        Ok(verdict)
    }

    fn whole(&mut self, name: &str, input: impl Read) -> io::Result<()> {
        let report = Report::of(name, None);
        match read_text(input).and_then(|text| Ok((self.screen(&text)?, text))) {
            Ok((verdict, _)) if self.json => report.print(verdict),
            Ok((verdict, text)) => self.describe(name, &text, &verdict),
            Err(error) => self.refuse(report, &error),
        }
    }

    /// A bad line gets an answer too, so that answers stay in step with the input.
    fn lines(&mut self, name: &str, mut input: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        for number in 1.. {
            let mut report = Report::of(name, Some(number));
            line.clear();
            match input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(MAX_LINE_BYTES) => return self.refuse(report, &TooLarge.into()),
                Ok(_) => {}
                Err(error) => return self.refuse(report, &error.into()),
            }
            let json = match text::decode(&line) {
                Ok(json) => json,
                Err(error) => {
                    self.refuse(report, &error.into())?;
                    continue;
                }
            };
            if json.trim().is_empty() {
                continue;
            }
            let verdict =
                serde_json::from_str(&json).map_err(InputError::Json).and_then(|row: Row| {
                    report.id = row.id;
                    self.screen(&row.text)
                });
            match verdict {
                Ok(verdict) => report.print(verdict)?,
                Err(error) => self.refuse(report, &error)?,
            }
        }
        Ok(())
    }

    /// What could not be screened counts as blocked.
    fn refuse(&mut self, report: Report, error: &InputError) -> io::Result<()> {
        self.exit_code = BAD_INPUT;
        self.progress.clear();
        let cause = text::with_causes(error);
        let line = report.line.map(|number| format!(", line {number}")).unwrap_or_default();
        text::tell(&format!("cannot scan {}{line}: {cause}", report.file));
        if self.json {
            report.print(serde_json::json!({"blocked": true, "error": redact::text(&cause)}))?;
        }
        Ok(())
    }

    fn describe(&self, name: &str, text: &str, verdict: &Verdict) -> io::Result<()> {
        let (mut out, name) = (io::stdout().lock(), text::printable(name));
        let outcome = if verdict.blocked { "blocked" } else { "passed" };
        writeln!(out, "{name}: {outcome}, risk {:.2} at {} trust", verdict.risk_score, self.trust)?;
        let secrets = LazyCell::new(|| redact::Secrets::of(text));
        let (mut line, mut counted) = (1, 0);
        for finding in &verdict.findings {
            line += text.as_bytes()[counted..finding.span.start].find_iter("\n").count();
            counted = finding.span.start;
            let excerpt = secrets.hidden_in(finding.span.clone());
            let excerpt: String = excerpt.trim().chars().take(EXCERPT_CHARACTERS).collect();
            let kind = format!("{} ({})", finding.category, finding.pattern);
            let (kind, excerpt) = (text::printable(kind), text::printable(excerpt));
            writeln!(out, "  line {line}: {} {kind}: {excerpt}", finding.severity)?;
        }
        Ok(())
    }
}
