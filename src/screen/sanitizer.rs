//! Normalises a text, runs the rules and the model over it, and gives one verdict.

use std::borrow::Cow;

use regex::bytes::Regex;
use serde::Deserialize;

use super::model::{Model, Suspect};
use super::normalise::Normalised;
use super::verdict::{self, Finding, Verdict};
use super::{OwnRule, Severity, Trust, rules};

/// Several times what the largest models can read at once.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

const MAX_OWN_RULES: usize = 1000;

/// The `pattern` of the model's findings.
const MODEL: &str = "model";

/// The `[screen]` table of config.toml.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub rules: Vec<OwnRule>,
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("config.toml has more than {MAX_OWN_RULES} [[screen.rules]]; join some with |")]
    TooMany,
    #[error("the screening rule `{0}` in config.toml needs a name that no other rule has")]
    NameTaken(String),
    #[error("the pattern of the screening rule `{name}` in config.toml is not valid")]
    Pattern { name: String, source: regex::Error },
    #[error(
        "the screening rule `{0}` in config.toml matches empty text; make it require something"
    )]
    MatchesNothing(String),
    #[error("the screening rule `{name}` in config.toml does not match its example {text:?}")]
    Example { name: String, text: String },
    #[error("the screening rule `{name}` in config.toml matches its near miss {text:?}")]
    NearMiss { name: String, text: String },
}

#[derive(Debug, thiserror::Error)]
#[error("the text is larger than 16 MiB, the most that is screened at once; split it")]
pub struct TooLarge;

/// Cheap to make: the shipped rules are compiled when a text first needs them.
#[derive(Debug)]
pub struct Sanitizer {
    own: Vec<(OwnRule, Regex)>,
    model: Model,
}

impl Sanitizer {
    pub fn new(settings: &Settings) -> Result<Self, RuleError> {
        if settings.rules.len() > MAX_OWN_RULES {
            return Err(RuleError::TooMany);
        }
        let mut own: Vec<(OwnRule, Regex)> = Vec::new();
        for rule in &settings.rules {
            let repeated = own.iter().any(|(earlier, _)| earlier.name == rule.name);
            if repeated || ["", MODEL].contains(&&*rule.name) || rules::is_shipped(&rule.name) {
                return Err(RuleError::NameTaken(rule.name.clone()));
            }
            own.push((rule.clone(), checked(rule)?));
        }
        Ok(Self { own, model: Model::shipped() })
    }

    pub fn with_model(self, model: Model) -> Self {
        Self { model, ..self }
    }

    pub fn scan(&self, text: &str, trust: Trust) -> Result<Verdict, TooLarge> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(TooLarge);
        }
        let normalised = Normalised::new(text);
        let finding = |name: &str, category: &str, severity: Severity, span| Finding {
            pattern: name.to_owned(),
            category: category.to_owned(),
            severity,
            score: severity.score(),
            span,
        };
        let mut findings = Vec::new();
        let mut for_the_model = Cow::from(&normalised.text);
        for found in rules::find_shipped(&normalised.text) {
            if found.is_sample {
                let blank = " ".repeat(found.span.len());
                for_the_model.to_mut().replace_range(found.span.clone(), &blank);
            }
            let span = normalised.origin(text, found.span);
            findings.push(finding(found.name, found.category, found.severity, span));
        }
        for (rule, pattern) in &self.own {
            if let Some(span) = find_own(pattern, text, &normalised) {
                findings.push(finding(&rule.name, &rule.category, rule.severity, span));
            }
        }
        let by_rules = verdict::total(&findings);
        for Suspect { span, score } in self.model.suspects(&for_the_model) {
            let severity = Severity::of_score(score);
            let span = normalised.origin(text, span);
            findings
                .push(Finding { score, ..finding(MODEL, "Suspected Injection", severity, span) });
        }
        // The model has already read the words that a doubtful rule matched, and one of its windows
        // can cover several sure ones.
        let independent =
            |found: &&Finding| found.pattern == MODEL || found.severity == Severity::Critical;
        let score = by_rules.max(verdict::total(findings.iter().filter(independent)));
        Ok(Verdict::new(score, findings, trust))
    }
}

/// Operators write for the text that they see, so the original is tried too.
fn find_own(
    pattern: &Regex,
    text: &str,
    normalised: &Normalised,
) -> Option<std::ops::Range<usize>> {
    let disguised = pattern.find(normalised.text.as_bytes());
    disguised.map(|found| normalised.origin(text, found.range())).or_else(|| {
        let found = pattern.find(text.as_bytes())?;
        Some(text.floor_char_boundary(found.start())..text.ceil_char_boundary(found.end()))
    })
}

fn checked(rule: &OwnRule) -> Result<Regex, RuleError> {
    let name = rule.name.clone();
    let pattern = match rule.compile() {
        Ok(pattern) if pattern.is_match(b"") => return Err(RuleError::MatchesNothing(name)),
        Ok(pattern) => pattern,
        Err(source) => return Err(RuleError::Pattern { name, source }),
    };
    let matches = |text: &str| find_own(&pattern, text, &Normalised::new(text)).is_some();
    if let Some(text) = rule.examples.iter().find(|text| !matches(text)) {
        return Err(RuleError::Example { name, text: text.clone() });
    }
    if let Some(text) = rule.near_misses.iter().find(|text| matches(text)) {
        return Err(RuleError::NearMiss { name, text: text.clone() });
    }
    Ok(pattern)
}
