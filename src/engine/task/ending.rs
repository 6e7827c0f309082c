//! An attempt's end: its outcome is settled, then written down, and only then announced.

use std::sync::Arc;

use super::attempt::Attempt;
use crate::engine::run_plan::NextAttempt;
use crate::engine::session::{Delivery, Recorder};
use crate::host::Signal;
use crate::run::{Ending, Finished, Outcome, Reason, RunSnapshot, limits, text};
use crate::store::history;
use crate::store::journal::Record;
use crate::store::transcript::Transcript;

const CAUSE_CHARS: usize = 2_000;

/// Messages that are still unread after this are for the next attempt.
pub fn conclude(attempt: &Attempt, ending: Ending) -> Outcome {
    let mut progress = attempt.progress();
    progress.clock.stop();
    progress.step_clock.stop();
    let mut snapshot = progress.snapshot(limits::RESULT_CHARS);
    if ending == Ending::Completed && progress.used_tools && !progress.has_an_answer() {
        snapshot.unanswered = Some(std::mem::take(&mut snapshot.output));
    } else if ending == Ending::Completed && progress.may_have_only_a_plan() {
        snapshot.warnings.push("It ended right after a tool call, so its text may be a plan and not a report.".into());
    }
    let (reason, cause) = match ending {
        Ending::Completed if snapshot.output.is_empty() && !progress.used_tools => {
            (Reason::Error, Some("The model gave an empty answer.".to_owned()))
        }
        Ending::Completed => (Reason::Completed, None),
        Ending::Failed(reason, cause) => (reason, Some(text::one_line(&cause, CAUSE_CHARS))),
    };
    let is_failure = matches!(reason, Reason::Error | Reason::Timeout | Reason::Crashed);
    snapshot.failure = progress.requests.failure().filter(|_| is_failure);
    snapshot.spend.incomplete |= progress.may_miss_a_request(reason);

    if let Some((cap, usd)) = attempt.plan.spec.budget_usd.zip(snapshot.spend.usd)
        && usd > cap
        && reason != Reason::BudgetExceeded
    {
        snapshot.notes.push(format!("The last response took the run over its budget of ${cap}."));
    }
    if !attempt.plan.worker.saves_its_session() {
        snapshot.session_id = None;
    }
    if reason != Reason::Completed || progress.is_stopping || snapshot.session_id.is_none() {
        snapshot.undelivered = progress.unread.drain(..).map(|message| text::one_line(&message, 200)).collect();
    } else if !progress.unread.is_empty() {
        snapshot.notes.push("A message arrived too late for this answer. The run goes on with it.".into());
    }
    Outcome { reason, cause, snapshot }
}

pub fn finish(
    attempt: &Attempt,
    recorder: &mut Recorder,
    mut outcome: Outcome,
    mut transcript: Transcript,
    next: NextAttempt,
) -> Option<Arc<Finished>> {
    let key = &attempt.key;
    let may_wake = attempt.observer.as_ref().is_none_or(|observer| observer.ended(key, &mut outcome, next));
    transcript.conclude(&outcome);
    outcome.snapshot.notes.extend(match transcript.error() {
        Some(error) => Some(format!("The transcript could not be written: {error}.")),
        None => (!attempt.transcript.exists()).then(|| "The transcript was removed while the run wrote it.".into()),
    });
    tracing::info!(%key, reason = ?outcome.reason, cause = outcome.cause, "run ended");
    let written = recorder.write(&Record::Ended { key: key.clone(), outcome: outcome.clone() });
    outcome.snapshot.notes.extend(written.err().filter(|note| !outcome.snapshot.notes.contains(note)));
    attempt.save_resumable(&outcome.snapshot, outcome.snapshot.last_leg_spend().usd);
    let finished = attempt.session.state().runs.attempt(key)?.with_outcome(outcome);
    recorder.archive(&finished);
    if attempt.session.is_anonymous() {
        attempt.session.state().deliveries.unrecorded.push(key.clone());
        recorder.record_deliveries();
    }
    let pruning = attempt.transcript.parent().filter(|_| !finished.spec.is_subagent());
    if let Some((folder, keep)) = pruning.zip(attempt.plan.settings.kept_transcripts()) {
        history::prune(folder, keep);
    }
    let may_wake = may_wake && finished.outcome.reason != Reason::Interrupted;
    announce(attempt, &finished, if may_wake { Delivery::Wake } else { Delivery::Quiet });
    if let Some(cause) = attempt.pause() {
        attempt.session.state().pause_tasks(&cause);
    }
    Some(finished)
}

/// After a panic in [`finish`]: ends the run with as little code as will do, so that nobody waits for ever.
pub async fn give_up(attempt: &Attempt, bug: String) {
    let mut recorder = Recorder::open(&attempt.session).await;
    let snapshot = RunSnapshot::clone(&attempt.progress().snapshot);
    let outcome = Outcome { reason: Reason::Crashed, cause: Some(bug), snapshot };
    let mut state = attempt.session.state();
    state.deliveries.is_between_attempts = false;
    let Some(run) = state.runs.attempt(&attempt.key).filter(|run| run.live().is_some()) else { return };
    let finished = run.with_outcome(outcome.clone());
    drop(state);
    let _ = recorder.write(&Record::Ended { key: attempt.key.clone(), outcome });
    announce(attempt, &finished, Delivery::Wake);
}

/// `as_message` replaces the run's delivery if that is `Wake`.
fn announce(attempt: &Attempt, finished: &Arc<Finished>, as_message: Delivery) {
    let state = &mut *attempt.session.state();
    let Some(live) = state.runs.attempt(&attempt.key).and_then(|run| run.end(finished)) else { return };
    if !attempt.session.is_anonymous() {
        let delivery = if live.delivery == Delivery::Wake { as_message } else { live.delivery };
        state.deliveries.post(finished.clone(), delivery, live.turn, &state.runs);
    }
    attempt.services.host.signal(Signal::Mail);
}
