//! Notices a run that goes wrong quietly: one that says nothing, or keeps making one call.

use std::time::Duration;

use tokio::time::Instant;

use super::attempt::Attempt;
use crate::engine::session::Delivery;
use crate::host::Signal;
use crate::run::{FailureKind, limits, text};
use crate::supervisor::suspension;

/// A run that times out after so long a silence, or a quarter of its time if that is less, got no answer.
const UNANSWERED_AFTER: Duration = Duration::from_secs(120);

/// When to alert the parent that the run is silent. `None` if it has been alerted already.
pub fn too_quiet_at(attempt: &Attempt) -> Option<Instant> {
    let patience = attempt.plan.settings.silence_notice_ms.map_or(limits::SILENCE_NOTICE, Duration::from_millis);
    let progress = attempt.progress();
    suspension::now().checked_add(patience.saturating_sub(progress.silence())).filter(|_| !progress.has_alerted)
}

pub fn tell_of_silence(attempt: &Attempt) {
    let progress = attempt.progress();
    let (silence, busy_with) = (text::duration(progress.silence().as_millis() as u64), progress.busy_with());
    drop(progress);
    alert(attempt, &format!("has been silent for {silence} ({})", busy_with.as_deref().unwrap_or("no call is open")));
}

pub fn tell_of_repeats(attempt: &Attempt) {
    let repeated = attempt.progress().repeated_call();
    if let Some(call) = repeated {
        alert(attempt, &format!("has made the same call {} times in a row ({call})", limits::REPEATED_CALLS));
    }
}

/// Tells the parent's model, or the user if the result is not for that model to act on. Only the first alert goes out.
fn alert(attempt: &Attempt, news: &str) {
    if std::mem::replace(&mut attempt.progress().has_alerted, true) {
        return;
    }
    let (text, mut state) = (format!("{} {news}. It is still running.", attempt.name()), attempt.session.state());
    if state.runs.attempt(&attempt.key).and_then(|run| run.live()).is_some_and(|live| live.delivery == Delivery::Wake) {
        state.deliveries.alert(attempt.key.clone(), text);
        attempt.services.host.signal(Signal::Mail);
    } else {
        attempt.services.host.signal(Signal::Notice { text });
    }
}

/// Says what the run was doing when its time ran out, and records if that was waiting for its model.
pub fn timeout_cause(attempt: &Attempt) -> String {
    let (spec, mut progress) = (&attempt.plan.spec, attempt.progress());
    let (limit, silence) = (spec.timeout_ms.unwrap_or_default(), progress.silence());
    let state = match progress.busy_with() {
        Some(under_way) => format!(" ({under_way})"),
        None if silence >= UNANSWERED_AFTER.min(Duration::from_millis(limit / 4)) => {
            progress.requests.failed(Some(FailureKind::NoAnswer.into()));
            format!(", the last {} in silence", text::duration(silence.as_millis() as u64))
        }
        None => String::new(),
    };
    let setting = match spec.is_subagent() {
        _ if spec.asked.timeout_sec.is_some() => "the run's timeout",
        true => "delegate.subagents.timeoutMs",
        false => "delegate.timeoutMs",
    };
    format!("Timed out after {}{state}. Continue the session, or raise {setting}.", text::duration(limit))
}
