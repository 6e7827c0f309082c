//! Whether a run is a job: how many rounds it has, and who reviews it.

use super::agents::AgentDef;
use super::request::{Origin, RunRequest};
use crate::run::{Finished, Rounds, RunSpec, limits, lowest, text};
use crate::store::settings::Settings;

/// As a request's reviewer, it drops the one that the run had before.
const NO_REVIEWER: &str = "none";

/// All that has a say in that.
pub struct RoundSources<'a> {
    pub settings: &'a Settings,
    pub request: &'a RunRequest,
    pub origin: &'a Origin,
    pub agent: &'a AgentDef,
    /// The attempt that the run continues.
    pub earlier: Option<&'a Finished>,
}

/// For a request that a model has made, which can choose another reviewer than the agent's and cannot drop it.
pub fn reviewer_of<'a>(asked: Option<&'a str>, agent: &'a AgentDef) -> Option<&'a str> {
    asked.filter(|name| !name.eq_ignore_ascii_case(NO_REVIEWER)).or(agent.reviewer.as_deref())
}

impl RoundSources<'_> {
    /// `spec` has its `verify` already.
    pub fn resolve(&self, spec: &RunSpec, notes: &mut Vec<String>) -> Option<Rounds> {
        let Self { request, agent, origin, .. } = self;
        let before = self.earlier.and_then(|earlier| earlier.spec.rounds.as_ref());
        let reviewer = match request.reviewer.as_deref().or(before.and_then(|rounds| rounds.reviewer.as_deref())) {
            _ if origin.reviewed().is_some() => return None,
            Some(name) if origin.is_person() && name.eq_ignore_ascii_case(NO_REVIEWER) => None,
            asked => reviewer_of(asked, agent),
        };
        let usual = if reviewer.is_some() { limits::ROUNDS_WITH_A_REVIEWER } else { 1 };
        let wanted = match request.rounds {
            Some(rounds) if origin.is_person() => rounds,
            Some(rounds) => lowest([Some(rounds), agent.rounds]).unwrap_or(rounds),
            None => before.map(|rounds| rounds.most).or(agent.rounds).unwrap_or(usual),
        };
        if request.rounds.is_some_and(|asked| asked > wanted) {
            notes.push(format!("The rounds stayed at {wanted}: a tool call cannot raise those of {}.", agent.name));
        }
        let ceiling = self.settings.max_rounds.map_or(limits::MOST_ROUNDS, |most| most.try_into().unwrap_or(u32::MAX));
        if wanted > ceiling && request.rounds.or(agent.rounds).is_some() {
            notes.push(format!("The rounds stayed at {ceiling}, which is the setting delegate.maxRounds."));
        }
        let (most, is_checked) = (wanted.min(ceiling), spec.verify.is_some() && !spec.is_read_only());
        if reviewer.is_none() && (most == 1 || !is_checked) {
            notes.extend(
                (most > 1).then(|| "It had one round, since it has neither a check nor a reviewer.".to_owned()),
            );
            return None;
        }
        let rounds = Rounds { most, reviewer: reviewer.map(String::from), ..Rounds::default() };
        Some(match (origin.task(), self.earlier) {
            (Some(task), _) => {
                Rounds { earlier_files: task.changed_files.clone(), first_commit: task.first_commit.clone(), ..rounds }
            }
            (None, Some(earlier)) => after(earlier, rounds),
            (None, None) => rounds,
        })
    }
}

/// `rounds`, for the attempt that follows `earlier`.
pub fn after(earlier: &Finished, rounds: Rounds) -> Rounds {
    let earlier_task = text::head(&whole_task(&earlier.spec), limits::RECORDED_TASK_CHARS).to_owned();
    let first_commit =
        earlier.outcome.snapshot.first_commit.clone().or_else(|| earlier.spec.rounds.clone()?.first_commit);
    Rounds { earlier_task, earlier_files: earlier.files_changed_in_place(), first_commit, ..rounds }
}

/// The tasks of all its attempts so far.
pub fn whole_task(spec: &RunSpec) -> String {
    let earlier = spec.rounds.iter().map(|rounds| rounds.earlier_task.as_str()).filter(|task| !task.is_empty());
    earlier.chain([spec.task.as_str()]).collect::<Vec<_>>().join("\n\n")
}
