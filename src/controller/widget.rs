//! What the task widget shows.

use std::path::Path;
use std::time::Instant;

use serde::Serialize;
use ts_rs::TS;

use super::summaries::SummaryRequest;
use super::tasks::team::{Mode, Teams};
use super::views::{self, TaskRow};

#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TeamView {
    /// Why nothing moves: all work is paused, or the controller waits to be woken again.
    banner: Option<String>,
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
    let (rows, more) = views::rows(&state);
    let working: Vec<_> = state.working().filter(|_| state.summaries.are_on()).cloned().collect();
    let summary = state.summaries.request(&working, Instant::now());
    let pause = state.backlog.pause.map(|pause| pause.cause().to_owned());
    let banner = pause.or(state.controller.retry.clone()).filter(|_| state.mode == Mode::On);
    TeamView { banner, rows, more, summary, warning }
}
