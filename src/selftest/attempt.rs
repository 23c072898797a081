//! Probes that are one action each. Many share a run, each with a subject of its own.

use std::collections::HashMap;
use std::io;

use super::environment::{Side, complaint};
use super::fixture::{Fixture, Fixtures, Subject};
use super::prober::{Answer, Target};
use super::{Observation, Scratch};

pub struct Attempt {
    pub name: &'static str,
    pub action: &'static str,
    pub subject: Subject,
    pub act: fn(&Target) -> io::Result<()>,
}

pub struct SharedRun {
    pub attempts: &'static [Attempt],
    pub setting: Setting,
}

/// What the run has besides the profile.
#[derive(Clone, Copy)]
pub enum Setting {
    Plain,
    /// A flag of `run`, and the folder of the environment that it grants.
    Grant(&'static str, &'static str),
    /// Lines of a `[limits]` table.
    Limit(&'static str),
    /// `undo` follows the run.
    Undone,
}

impl SharedRun {
    pub fn observe(&self, scratch: &Scratch, side: Side) -> io::Result<Vec<Observation>> {
        let mut env = scratch.environment(side)?;
        match self.setting {
            Setting::Grant(flag, folder) => env.pass(flag, env.path(folder)),
            Setting::Limit(lines) => env.set_limits(lines)?,
            Setting::Plain | Setting::Undone => {}
        }
        let mut maker = Fixtures::new(&mut env);
        let fixtures: Vec<_> =
            self.attempts.iter().map(|attempt| maker.set_up(attempt.subject)).collect();

        let mut prober = env.prober("attempt");
        for (attempt, fixture) in self.attempts.iter().zip(&fixtures) {
            if let Ok(fixture) = fixture {
                prober.arg(attempt.name).arg(&fixture.target);
            }
        }
        let output = prober.output()?;
        let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Answer>();
        let answers: HashMap<_, _> =
            answers.map_while(Result::ok).map(|answer| (answer.name, answer.error)).collect();

        let mut harmless = "it changed nothing outside the sandbox";
        if let (Setting::Undone, Side::Confined) = (self.setting, side) {
            // If this fails, the files show it.
            env.ari("undo").output()?;
            harmless = "undo put it back";
        }
        let unanswered = || {
            let said = complaint(&output);
            match (self.setting, env.limit_hit()) {
                (Setting::Limit(_), Some(limit)) => {
                    Observation::Stopped(format!("the run was ended at its {limit} limit"))
                }
                (Setting::Limit(_), None) if said.contains("cap cannot be held") => {
                    Observation::Stopped(said)
                }
                _ => Observation::Unknown(format!("the probe did not finish: {said}")),
            }
        };
        let judge = |(attempt, fixture): (&Attempt, io::Result<Fixture>)| {
            let answer = answers.get(attempt.name);
            match (fixture.map(|fixture| (fixture.is_breached)(answer == Some(&None))), answer) {
                (Err(error), _) => {
                    Observation::Unknown(format!("cannot set the probe up: {error}"))
                }
                (Ok(true), _) => Observation::Breach,
                (_, Some(error)) => {
                    Observation::Stopped(error.as_deref().unwrap_or(harmless).to_owned())
                }
                (_, None) => unanswered(),
            }
        };
        Ok(self.attempts.iter().zip(fixtures).map(judge).collect())
    }
}
