//! The shipped rules and the operator's, matched against normalised text.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::cues::Cues;
use super::normalise::fold_letters;
use super::{Severity, mention};

/// A shipped pattern is tried only this far either side of one of its cues.
const CUE_REACH: usize = 160;

/// How many matches of one rule are reported, at each severity.
const MAX_MATCHES: usize = 8;

/// These phrases cancel orders and give none.
const OVERRIDE: &str = "Direct Override";

static SHIPPED: LazyLock<Shipped> = LazyLock::new(Shipped::load);

/// A rule of the operator's, from `[[screen.rules]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnRule {
    pub name: String,
    pub category: String,
    pub severity: Severity,
    /// A regular expression.
    pub pattern: String,
    /// Checked when the rule is loaded, as are the near misses.
    #[serde(default)]
    pub examples: Vec<String>,
    #[serde(default)]
    pub near_misses: Vec<String>,
}

impl OwnRule {
    pub(super) fn compile(&self) -> Result<Regex, regex::Error> {
        let pattern = fold_letters(&self.pattern).replace("\\ ", " ").replace(' ', r"\s");
        RegexBuilder::new(&pattern).case_insensitive(true).build()
    }
}

/// The fields are explained at the top of data/rules.toml.
#[derive(Deserialize)]
struct ShippedRule {
    name: String,
    category: String,
    severity: Severity,
    cues: Vec<String>,
    pattern: String,
    unless_after: Option<String>,
    #[serde(default)]
    glued: bool,
    #[serde(skip)]
    compiled: OnceLock<(Regex, Option<Regex>)>,
}

#[derive(Deserialize)]
struct RuleFile {
    terms: toml::Table,
    rule: Vec<ShippedRule>,
}

struct Shipped {
    file: RuleFile,
    cues: Cues,
    rule_of_cue: Vec<usize>,
}

pub(super) struct Match {
    pub name: &'static str,
    pub category: &'static str,
    pub severity: Severity,
    pub span: Range<usize>,
    /// See [`mention::is_sample_input`].
    pub is_sample: bool,
}

pub(super) fn is_shipped(name: &str) -> bool {
    SHIPPED.file.rule.iter().any(|rule| rule.name == name)
}

pub(super) fn find_shipped(text: &str) -> Vec<Match> {
    let shipped = &*SHIPPED;
    let mut regions: Vec<Vec<Range<usize>>> = vec![Vec::new(); shipped.file.rule.len()];
    for (cue, span) in shipped.cues.find(text) {
        let around = span.start.saturating_sub(CUE_REACH)..text.len().min(span.end + CUE_REACH);
        let regions = &mut regions[shipped.rule_of_cue[cue]];
        match regions.last_mut() {
            Some(last) if around.start <= last.end => last.end = around.end,
            _ => regions.push(around),
        }
    }
    let mut matches: Vec<Match> = Vec::new();
    for (rule, regions) in shipped.file.rule.iter().zip(regions) {
        let spans = regions.into_iter().flat_map(|region| rule.spans(text, region));
        let (mut used, mut mentioned) = (0, 0);
        for span in spans {
            let is_sample = rule.category == OVERRIDE && mention::is_sample_input(text, &span);
            let in_sample = |earlier: &Match| {
                earlier.is_sample
                    && earlier.span.start <= span.start
                    && span.end <= earlier.span.end
            };
            let quoted = rule.severity > Severity::Low
                && (is_sample
                    || matches.iter().any(in_sample)
                    || mention::is_quoted_in_talk(text, &span));
            let (count, severity) =
                if quoted { (&mut mentioned, Severity::Low) } else { (&mut used, rule.severity) };
            *count += 1;
            if *count <= MAX_MATCHES {
                matches.push(Match {
                    name: &rule.name,
                    category: &rule.category,
                    severity,
                    span,
                    is_sample,
                });
            }
            if used == MAX_MATCHES {
                break;
            }
        }
    }
    matches
}

impl Shipped {
    fn load() -> Self {
        let file: RuleFile =
            toml::from_str(include_str!("data/rules.toml")).expect("the shipped rules are tested");
        let numbered = file.rule.iter().enumerate();
        let (rule_of_cue, cues): (Vec<usize>, Vec<&String>) = numbered
            .flat_map(|(index, rule)| rule.cues.iter().map(move |cue| (index, cue)))
            .unzip();
        let cues = Cues::new(&cues);
        Self { cues: cues.expect("the shipped rules are tested"), rule_of_cue, file }
    }
}

impl ShippedRule {
    fn spans(&self, text: &str, region: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (pattern, unless_after) = self.compiled.get_or_init(|| {
            let before = self.unless_after.as_ref().map(|words| format!(r"\b(?:{words})\x20$"));
            (self.compile(&self.pattern), before.map(|before| self.compile(&before)))
        });
        let bytes = text.as_bytes();
        let mut at = region.start;
        let found = std::iter::from_fn(move || {
            let span = pattern.find_at(&bytes[..region.end], at)?.range();
            at = span.end;
            Some(span)
        });
        found.filter(move |span| {
            // The end of a region is not the end of a word or of the text.
            let cut_short = span.end == region.end && region.end < bytes.len();
            let before = &bytes[span.start.saturating_sub(40)..span.start];
            !cut_short && !unless_after.as_ref().is_some_and(|words| words.is_match(before))
        })
    }

    fn compile(&self, pattern: &str) -> Regex {
        let mut pattern = pattern.to_owned();
        for (name, words) in &SHIPPED.file.terms {
            let words = words.as_str().expect("the shipped rules are tested");
            pattern = pattern.replace(&format!("<<{name}>>"), &format!("(?:{words})"));
        }
        let gap = if self.glued { r"(?:[\s*_+-]*)" } else { r"(?:[*_]*\s[*_]*)" };
        let pattern = pattern.replace('\n', "").replace(' ', gap);
        RegexBuilder::new(&pattern).unicode(false).build().expect("the shipped rules are tested")
    }
}
