//! Totals by the minute and by the quarter hour, for the charts. Old ones fall away.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

const MINUTE: u64 = 60;
/// Every time zone's hours and days begin on one of these.
const QUARTER: u64 = 15 * MINUTE;
/// Each step in seconds, and how many are kept.
const SCALES: [(u64, usize); 2] = [(MINUTE, 61), (QUARTER, 31 * 24 * 4)];

/// What model calls used. The names are those of a run's report.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub tokens: u64,
    pub cost_usd: f64,
    pub model_calls: u64,
    pub unpriced_calls: u64,
    pub estimated_calls: u64,
}

impl Spent {
    pub fn add(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        self.cost_usd += more.cost_usd;
        self.model_calls += more.model_calls;
        self.unpriced_calls += more.unpriced_calls;
        self.estimated_calls += more.estimated_calls;
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub spent: Spent,
    pub runs: u64,
    pub blocks: u64,
}

impl Totals {
    pub fn add(&mut self, more: Self) {
        self.spent.add(more.spent);
        self.runs += more.runs;
        self.blocks = self.blocks.saturating_add(more.blocks);
    }
}

/// For each scale, by the second since 1970 at which a step begins.
#[derive(Default)]
pub struct Series([BTreeMap<u64, Totals>; 2]);

impl Series {
    pub fn add(&mut self, second: u64, totals: Totals) {
        for (steps, (step, kept)) in self.0.iter_mut().zip(SCALES) {
            steps.entry(second - second % step).or_default().add(totals);
            if steps.len() > kept {
                steps.pop_first();
            }
        }
    }

    /// By the coarser scale if that has steps at both ends.
    pub fn sum(&self, Range { start, end }: Range<u64>) -> Totals {
        let is_coarse = start.is_multiple_of(QUARTER) && end.is_multiple_of(QUARTER);
        let mut sum = Totals::default();
        self.0[usize::from(is_coarse)].range(start..end.max(start)).for_each(|it| sum.add(*it.1));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_of_events_leaves_a_month_of_quarters_and_an_hour_of_minutes() {
        let (mut series, year) = (Series::default(), 365 * 96 * QUARTER);
        for second in (0..year).step_by(5 * MINUTE as usize) {
            series.add(second, Totals { runs: 1, ..Totals::default() });
        }
        let runs = |span| series.sum(span).runs;
        assert_eq!((runs(0..year), runs(MINUTE..year)), (31 * 96 * 3, 61));
        assert_eq!((runs(year - QUARTER..year), runs(year - 5 * MINUTE..year)), (3, 1));
    }
}
