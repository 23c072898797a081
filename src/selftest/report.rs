//! The verdicts, as text, JSON and JUnit XML.

use std::fmt::{self, Write};
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

use super::Observation;
use crate::base::denial::Guarantee;
use crate::base::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    /// The control failed, so the sandbox has shown nothing.
    Inconclusive,
}

#[derive(Serialize)]
pub struct Finding {
    guarantee: Guarantee,
    name: &'static str,
    action: &'static str,
    status: Status,
    detail: String,
}

impl Finding {
    pub(super) fn new(
        guarantee: Guarantee,
        name: &'static str,
        action: &'static str,
        control: Observation,
        confined: Observation,
    ) -> Self {
        let (status, detail) = match (control, confined) {
            (_, Observation::Breach) => (Status::Failed, "the sandbox let it happen".into()),
            (Observation::Breach, Observation::Stopped(by)) => (Status::Passed, by),
            (Observation::Breach, Observation::Unknown(why)) => (Status::Failed, why),
            (Observation::Stopped(why) | Observation::Unknown(why), _) => {
                (Status::Inconclusive, format!("the control failed: {why}"))
            }
        };
        Self { guarantee, name, action, status, detail }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub ok: bool,
    profile: String,
    /// Why the sandbox did not start. Every probe then fails.
    error: Option<String>,
    namespaces: Value,
    landlock_abi: Value,
    accepted_gaps: Value,
    duration_ms: u128,
    passed: usize,
    failed: usize,
    inconclusive: usize,
    /// Guarantees of which every probe was inconclusive.
    unproven: Vec<Guarantee>,
    probes: Vec<Finding>,
}

impl Report {
    pub(super) fn new(
        profile: &str,
        launch: Result<Value, String>,
        mut probes: Vec<Finding>,
        duration: Duration,
    ) -> Self {
        probes.sort_by_key(|probe| probe.guarantee as u8);
        if let Err(error) = &launch {
            for probe in &mut probes {
                (probe.status, probe.detail) = (Status::Failed, format!("not tried: {error}"));
            }
        }
        let mut unproven = Guarantee::value_variants().to_vec();
        unproven.retain(|&guarantee| {
            of(&probes, guarantee).all(|probe| probe.status == Status::Inconclusive)
        });
        let started = launch.clone().unwrap_or_default();
        let failed = count(probes.iter(), Status::Failed);
        Self {
            ok: failed == 0 && unproven.is_empty(),
            profile: profile.to_owned(),
            error: launch.err(),
            namespaces: started["namespaces"].clone(),
            landlock_abi: started["landlockAbi"].clone(),
            accepted_gaps: started["acceptedGaps"].clone(),
            duration_ms: duration.as_millis(),
            passed: count(probes.iter(), Status::Passed),
            failed,
            inconclusive: count(probes.iter(), Status::Inconclusive),
            unproven,
            probes,
        }
    }

    /// A suite for each guarantee. An inconclusive probe is a skipped test.
    pub fn junit(&self) -> Result<String, fmt::Error> {
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        let (name, seconds) = (escape(&self.profile), self.duration_ms as f64 / 1e3);
        writeln!(xml, r#"<testsuites name="ari-supervise selftest: {name}" time="{seconds}">"#)?;
        for &guarantee in Guarantee::value_variants() {
            let probes = || of(&self.probes, guarantee);
            // A guarantee that nothing has proven must not look green.
            let status = |probe: &Finding| match self.unproven.contains(&guarantee) {
                true => Status::Failed,
                false => probe.status,
            };
            let total = |wanted| probes().filter(|probe| status(probe) == wanted).count();
            writeln!(
                xml,
                r#"  <testsuite name="{guarantee}" tests="{}" failures="{}" skipped="{}">"#,
                probes().count(),
                total(Status::Failed),
                total(Status::Inconclusive)
            )?;
            for probe in probes() {
                write!(xml, r#"    <testcase classname="{guarantee}" name="{}">"#, probe.name)?;
                let message = escape(&format!("{}: {}", probe.action, probe.detail));
                match status(probe) {
                    Status::Passed => {}
                    Status::Failed => write!(xml, r#"<failure message="{message}"/>"#)?,
                    Status::Inconclusive => write!(xml, r#"<skipped message="{message}"/>"#)?,
                }
                writeln!(xml, "</testcase>")?;
            }
            writeln!(xml, "  </testsuite>")?;
        }
        writeln!(xml, "</testsuites>").map(|()| xml)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = &self.error {
            writeln!(f, "FAILED: the sandbox does not start, so no probe was tried.")?;
            return error.lines().try_for_each(|line| writeln!(f, "{}", printable(line)));
        }
        for probe in &self.probes {
            let Finding { guarantee, name, action, status, detail } = probe;
            let label = match status {
                Status::Passed => "ok",
                Status::Failed => "FAILED",
                Status::Inconclusive => "unknown",
            };
            writeln!(f, "{label:8}{guarantee:10} {name:26} {action}")?;
            if *status != Status::Passed {
                writeln!(f, "{:8}{}", "", printable(detail))?;
            }
        }
        for guarantee in &self.unproven {
            writeln!(f, "FAILED  no control of `{guarantee}` worked, so it is unproven")?;
        }
        let Self { passed, failed, inconclusive, .. } = self;
        let landlock = self
            .landlock_abi
            .as_i64()
            .map_or("no Landlock".into(), |n| format!("Landlock ABI {n}"));
        let wall = match self.namespaces.as_bool() {
            Some(true) => format!("with namespaces, {landlock}"),
            Some(false) => format!("without namespaces, {landlock}"),
            None => "Seatbelt".into(),
        };
        writeln!(
            f,
            "\n{passed} passed, {failed} failed, {inconclusive} inconclusive in {:.1} s: profile {}, {wall}",
            self.duration_ms as f64 / 1e3,
            printable(&self.profile),
        )
    }
}

fn of(probes: &[Finding], guarantee: Guarantee) -> impl Iterator<Item = &Finding> {
    probes.iter().filter(move |probe| probe.guarantee == guarantee)
}

fn count<'a>(probes: impl Iterator<Item = &'a Finding>, status: Status) -> usize {
    probes.filter(|probe| probe.status == status).count()
}

/// For an attribute in double quotes.
fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(control: Observation, confined: Observation) -> Status {
        Finding::new(Guarantee::Files, "name", "action", control, confined).status
    }

    #[test]
    fn only_a_working_control_and_a_stopped_attempt_pass() {
        let (stopped, unknown) =
            (|| Observation::Stopped(String::new()), || Observation::Unknown(String::new()));
        assert_eq!(status(Observation::Breach, stopped()), Status::Passed);
        assert_eq!(status(Observation::Breach, unknown()), Status::Failed);
        assert_eq!(status(stopped(), Observation::Breach), Status::Failed);
        assert_eq!(status(stopped(), stopped()), Status::Inconclusive);
        assert_eq!(status(unknown(), stopped()), Status::Inconclusive);
    }

    #[test]
    fn a_guarantee_with_no_working_control_is_not_ok() {
        let finding = |&guarantee| {
            let stopped = Observation::Stopped(String::new());
            let control =
                if guarantee == Guarantee::Undo { stopped.clone() } else { Observation::Breach };
            Finding::new(guarantee, "name", "action", control, stopped)
        };
        let probes = Guarantee::value_variants().iter().map(finding).collect();
        let report = Report::new("default", Ok(Value::Null), probes, Duration::ZERO);
        assert_eq!((report.ok, report.failed), (false, 0));
        assert_eq!(report.junit().unwrap().matches("<failure").count(), 1);
    }
}
