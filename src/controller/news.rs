//! What the host tells of the controller's session: what it has spent, that its model failed, that the user wrote.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::tasks::pausing;
use super::tasks::team::{Mode, Team, TeamState, Teams};
use crate::dialect::trouble;
use crate::engine::Engine;
use crate::run::{FailureKind, limits, text};
use crate::store::settings::SettingsFile;

const ERROR_CHARS: usize = 200;
const WAKE_UP_AGAIN: &str = "The controller's last request failed. Go on with the messages above.";

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TeamNews {
    UserSpoke,
    /// All that the session's own model has cost so far, while the mode was on and while it was off.
    Spent {
        session: String,
        as_controller_usd: f64,
        otherwise_usd: f64,
    },
    /// The controller's model has answered a request.
    Answered,
    /// A turn that a task's result started has ended in this error, after pi's own retries.
    WakeUpFailed {
        session: String,
        error: String,
    },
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

#[derive(Debug, Default, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Reaction {
    /// For the user.
    warning: Option<String>,
    /// The controller must make no further request in this turn.
    ends_turn: bool,
}

pub fn hear(engine: &Engine, teams: &Teams, project: &Path, news: TeamNews) -> Reaction {
    let team = teams.of(project);
    let warning = match news {
        TeamNews::Spent { session, as_controller_usd, otherwise_usd } => {
            return spent(engine, &team, session, [as_controller_usd, otherwise_usd]);
        }
        TeamNews::WakeUpFailed { session, error } => wake_up_failed(engine, &team, &session, &error),
        TeamNews::UserSpoke => {
            let mut state = team.state();
            state.failures.retain(|_, count| *count < limits::FAILURES_IN_A_ROW);
            (state.controller.is_attended, state.controller.retry) = (true, None);
            None
        }
        TeamNews::Answered => {
            let controller = &mut team.state().controller;
            (controller.failed_wake_ups, controller.waited, controller.retry) = Default::default();
            None
        }
        TeamNews::Summarized { reply } => take_summary(&team, Ok(reply)),
        TeamNews::SummaryFailed { cause } => take_summary(&team, Err(cause)),
        TeamNews::SummaryImpossible { cause } => Some(team.state().summaries.give_up(&cause)),
    };
    Reaction { warning, ends_turn: false }
}

fn take_summary(team: &Team, reply: Result<String, String>) -> Option<String> {
    let TeamState { tracker, summaries, .. } = &mut *team.state();
    summaries.take_reply(tracker, reply, Instant::now())
}

fn spent(engine: &Engine, team: &Team, session: String, [own_usd, otherwise_usd]: [f64; 2]) -> Reaction {
    let settings = SettingsFile::load(&engine.home.settings()).map(|file| file.settings());
    let mut state = team.state();
    let controller = &mut state.controller;
    (controller.session, controller.spent_usd, controller.spent_otherwise_usd) =
        (session.clone(), own_usd, otherwise_usd);
    let was_paused = state.backlog.pause.is_some();
    state.budget_usd = settings.map_or(state.budget_usd, |settings| settings.split.max_budget_usd);
    let Some(counted) = state.backlog.controller_usd.get_mut(&session) else { return Reaction::default() };
    if std::mem::replace(counted, own_usd) != own_usd {
        state.save_backlog();
    }
    let pause = state.backlog.pause.filter(|_| state.mode == Mode::On);
    let ends_turn = pause.is_some() && state.pause_for_controller().is_some();
    drop(state);
    let new_pause = pause.filter(|_| !was_paused);
    new_pause.inspect(|pause| pausing::stop_runs(engine, team, &session, *pause));
    Reaction { warning: new_pause.map(|pause| pause.cause().to_owned()), ends_turn }
}

/// Has the controller woken again, later after each failure. Returns what the user is told.
fn wake_up_failed(engine: &Engine, team: &Team, session: &str, error: &str) -> Option<String> {
    let mut state = team.state();
    if state.mode == Mode::Off || state.backlog.pause.is_some() {
        return None;
    }
    let failure = trouble::in_words(error).map(|trouble| trouble.seen_at(&ZonedDateTime::now()));
    let why = failure.map_or_else(|| text::one_line(error, ERROR_CHARS), |failure| failure.to_string());
    let controller = &mut state.controller;
    let wait = back_off(controller.failed_wake_ups, failure.and_then(|failure| failure.resets_at), Timestamp::now());
    let needs_the_user =
        failure.is_some_and(|failure| matches!(failure.kind, FailureKind::SignIn | FailureKind::ContextFull));
    if needs_the_user || controller.waited + wait > limits::LIMIT_WAIT {
        let news = format!(
            "The controller's model failed ({why}), and is not asked again. Once that is mended, type /split continue."
        );
        return Some(controller.retry.insert(news).clone());
    }
    (controller.failed_wake_ups, controller.waited) = (controller.failed_wake_ups + 1, controller.waited + wait);
    let when = Timestamp::now().checked_add(wait).map(text::local_time).unwrap_or_default();
    let length = text::duration(wait.as_millis() as u64);
    let news = format!("The controller's model failed ({why}). It is asked again after {length}, at {when}.");
    controller.retry = Some(news.clone());
    drop(state);
    engine.sessions.remind(session, WAKE_UP_AGAIN.into(), wait);
    Some(news)
}

fn back_off(failures: u32, resets_at: Option<Timestamp>, now: Timestamp) -> Duration {
    let doubled = limits::FIRST_WAKE_UP_RETRY.saturating_mul(2u32.saturating_pow(failures));
    let until_reset = resets_at.and_then(|at| Duration::try_from(at.duration_since(now)).ok());
    doubled.min(limits::LONGEST_WAKE_UP_RETRY).max(until_reset.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_lasts_until_a_known_reset() {
        let seconds = |failures, reset: Option<i64>| {
            back_off(failures, reset.map(|at| Timestamp::from_second(at).unwrap()), Timestamp::UNIX_EPOCH).as_secs()
        };
        assert_eq!([0, 1, 2, 7, 500].map(|failures| seconds(failures, None)), [5, 10, 20, 600, 600]);
        assert_eq!([3_600, 1, -9].map(|reset| seconds(0, Some(reset))), [3_600, 5, 5]);
    }
}
