//! Pausing all of a project's work at once, and letting it go on.

use serde_json::Value;

use super::backlog::Pause;
use super::dispatch;
use super::start::Dispatched;
use super::team::Team;
use crate::controller::context::{ControllerContext, Writing};
use crate::engine::{Delivery, Engine};
use crate::run::Refusal;

/// Stops the runs of a backlog that has just been paused. `session` is its controller.
pub fn stop_runs(engine: &Engine, team: &Team, session: &str, pause: Pause) {
    let keys = team.state().live_keys();
    for session in keys.iter().map(|key| key.session.as_str()).chain([session]) {
        engine.sessions.pause_tasks(session, pause.cause());
    }
}

/// Returns the number of runs that it stopped, once their processes are gone. It does not wait for the right to
/// write, which a `complete` holds for as long as its check runs.
pub async fn pause_all(context: &ControllerContext<'_>) -> usize {
    let (engine, keys, pause) = {
        let mut state = context.team.state();
        let pause = *state.backlog.pause.get_or_insert(Pause::ByUser);
        (state.controller.is_attended, state.controller.retry) = (false, None);
        state.save_backlog();
        (&context.call.engine, state.live_keys(), pause)
    };
    stop_runs(engine, &context.team, context.call.session(), pause);
    for key in &keys {
        if let Ok(ended) = engine.stop(&key.session, &key.id.to_string(), pause.cause(), Delivery::Quiet).await {
            let _ = ended.await;
        }
    }
    keys.len()
}

pub fn check_controller_may_act(context: &Writing) -> Result<(), Refusal> {
    context.team.state().pause_for_controller().map_or(Ok(()), |pause| Err(Refusal::over_limit(pause.cause())))
}

pub fn lift(context: &Writing) -> Result<(), Refusal> {
    let mut state = context.team.state();
    state.backlog.pause = None;
    state.save_backlog();
    match state.backlog.pause {
        Some(pause) => {
            let spent = state.backlog.total();
            Err(Refusal::over_limit(format!("{} The backlog has cost {}.", pause.cause(), spent.cost_text())))
        }
        None => Ok(()),
    }
}

/// Resumes the paused tasks, and starts those that wait for nothing any more.
pub async fn continue_all(context: &Writing<'_>) -> Result<Vec<Result<Dispatched, Value>>, Refusal> {
    lift(context)?;
    let mut started = dispatch::resume_all(context).await;
    started.extend(dispatch::release_waiting(context).await);
    Ok(started)
}
