//! What the task widget shows, and what the host tells of it.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::summaries::SummaryRequest;
use super::tasks::team::{TeamState, Teams};
use super::views::{self, TaskRow};
use crate::run::limits;

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum TeamNews {
    UserSpoke,
    Summarized {
        reply: String,
    },
    SummaryFailed {
        cause: String,
    },
    /// The summaries' model is not available, or lacks the reasoning level.
    SummaryImpossible {
        cause: String,
    },
}

#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TeamView {
    rows: Vec<TaskRow>,
    /// Counts the tasks that got no row.
    more: Option<String>,
    /// A request that is due now.
    summary: Option<SummaryRequest>,
    warning: Option<String>,
}

/// The caller makes the summary request if there is one.
pub fn view(teams: &Teams, project: &Path) -> TeamView {
    let team = teams.of(project);
    let mut state = team.current_state();
    let warning = state.summaries.reload(project);
    let (rows, hidden) = views::rows(&state);
    let working: Vec<_> = state.working().filter(|_| state.summaries.are_on()).cloned().collect();
    let summary = state.summaries.request(&working, Instant::now());
    TeamView { rows, more: (hidden > 0).then(|| format!("+ {hidden} more · /split status")), summary, warning }
}

/// Returns a warning for the user.
pub fn hear(teams: &Teams, project: &Path, news: TeamNews) -> Option<String> {
    let team = teams.of(project);
    let TeamState { tracker, failures, summaries, .. } = &mut *team.state();
    match news {
        TeamNews::UserSpoke => {
            failures.retain(|_, count| *count < limits::FAILURES_IN_A_ROW);
            None
        }
        TeamNews::Summarized { reply } => summaries.take_reply(tracker, Ok(reply), Instant::now()),
        TeamNews::SummaryFailed { cause } => summaries.take_reply(tracker, Err(cause), Instant::now()),
        TeamNews::SummaryImpossible { cause } => Some(summaries.give_up(&cause)),
    }
}
