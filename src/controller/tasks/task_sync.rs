//! Keeps a task true to its run, whoever steers or stops it. Activity stays in memory; only a change of state is written.

use std::sync::Arc;

use super::task::{Activity, RunStatus, Steering, SteeringStatus, Task, TaskRun, TaskStatus};
use super::task_files::TaskFiles;
use super::team::{Mode, Team, TeamState};
use crate::controller::agents::history::History;
use crate::controller::project::now_ms;
use crate::controller::prompts::steering_mark;
use crate::engine::{NextAttempt, RunObserver, RunPlan};
use crate::run::{
    AgentMessage, Check, Event, InPlace, Outcome, Reason, Review, RunKey, RunSnapshot, Status, TaskEvent, TaskUpdate,
    limits, text,
};

const ACTIVITY_CHARS: usize = 240;
const RECENT_ACTIVITIES: usize = 5;
const THINKING: &str = "thinking";

#[derive(Debug)]
pub struct TaskSync {
    pub team: Arc<Team>,
    pub task: String,
    /// For an agent that is a pi process.
    pub history: Option<History>,
    /// For one on a harness: the folder in which its answer becomes an artifact.
    pub publishes_in: Option<String>,
    pub dispatcher: Dispatcher,
    pub is_read_only: bool,
}

/// Who asked for a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dispatcher {
    /// The result wakes the session only while that is the controller, and a repeat of finished work starts nothing.
    Controller,
    /// A message from another entry point, or `complete` sending work back after a conflict or a failed check.
    Other,
}

impl TaskRun {
    fn turn_to(&mut self, activity: &str) {
        if self.activity.as_deref() == Some(activity) {
            return;
        }
        let now = now_ms();
        if let Some((activity, since)) =
            self.activity.replace(activity.to_owned()).zip(self.activity_since.replace(now))
        {
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_ACTIVITIES - 1));
            self.recent.push(Activity { activity, duration_ms: now.saturating_sub(since) as i64 });
        }
    }

    /// Tells whether any was delivered.
    fn deliver(&mut self, is_meant: impl Fn(&Steering) -> bool) -> bool {
        let delivered = self.queued_steering().filter(|steering| is_meant(steering)).map(|steering| {
            (steering.status, steering.delivered_at) = (SteeringStatus::Delivered, Some(now_ms()));
            steering.revision
        });
        let Some(revision) = delivered.max() else { return false };
        // It goes on with the message, and can ask again.
        (self.revision, self.question) = (self.revision.max(revision), None);
        true
    }

    /// Tells whether the event changed its state.
    fn follow(&mut self, event: &Event) -> bool {
        match event {
            Event::Text(piece) if !piece.is_empty() => self.turn_to("writing"),
            Event::Thinking(_) | Event::ToolEnded { .. } => self.turn_to(THINKING),
            Event::ToolStarted { call, .. } => self.turn_to(&text::one_line(&call.to_string(), ACTIVITY_CHARS)),
            Event::Retry(cause) => self.turn_to(&text::one_line(&format!("retrying {cause}"), ACTIVITY_CHARS)),
            Event::PermissionRequested(request) => {
                self.turn_to(&text::one_line(&format!("asking to use {}", request.call), ACTIVITY_CHARS));
            }
            Event::SessionStarted { id, .. } => {
                self.turn_to(THINKING);
                return std::mem::replace(&mut self.session, id.clone()) != *id;
            }
            Event::SteeringDelivered(message) => {
                return self.deliver(|steering| message.contains(&steering_mark(steering)));
            }
            Event::Told(message) => {
                match message {
                    AgentMessage::Progress(said) => {
                        self.progress = Some(text::one_line(said, limits::AGENT_REPORT_CHARS))
                    }
                    AgentMessage::Question(said) => {
                        self.question = Some(text::one_line(said, limits::AGENT_REPORT_CHARS))
                    }
                    AgentMessage::Artifact(name) => self.artifacts.push(text::one_line(name, ACTIVITY_CHARS)),
                }
                return true;
            }
            _ => {}
        }
        false
    }
}

impl RunObserver for TaskSync {
    fn began(&self, plan: &RunPlan, prompt: &str) {
        let TeamState { tracker, live, .. } = &mut *self.team.state();
        let Some((run, live)) =
            tracker.get_mut(&self.task).and_then(|task| task.runs.last_mut()).zip(live.get_mut(&self.task))
        else {
            return;
        };
        run.turn_to("starting");
        (live.has_left_the_queue, live.is_on_stand_in) = (true, plan.is_stand_in);
        (live.waits_for, live.step) = (None, None);
        if plan.is_stand_in {
            run.session.clear();
        }
        live.prompted = run
            .queued_steering()
            .filter(|steering| prompt.contains(&steering_mark(steering)))
            .map(|steering| steering.id.clone())
            .collect();
    }

    fn heard(&self, events: &[Event]) {
        let TeamState { tracker, live, .. } = &mut *self.team.state();
        let Some((run, live)) =
            tracker.get_mut(&self.task).and_then(|task| task.runs.last_mut()).zip(live.get_mut(&self.task))
        else {
            return;
        };
        run.updated_at = Some(now_ms());
        let mut has_changed = false;
        // The agent's own harness could not resume a stand-in's session.
        let is_foreign = |event: &&Event| live.is_on_stand_in && matches!(event, Event::SessionStarted { .. });
        for event in events.iter().filter(|event| !is_foreign(event)).collect::<Vec<_>>() {
            let is_an_answer = match event {
                Event::Text(piece) => !piece.is_empty(),
                event => matches!(event, Event::Thinking(_) | Event::ToolStarted { .. }),
            };
            if is_an_answer && (!run.is_briefed() || !live.prompted.is_empty()) {
                let prompted = std::mem::take(&mut live.prompted);
                run.deliver(|steering| prompted.contains(&steering.id));
                run.session_file =
                    self.history.as_ref().and_then(History::file).map(|file| file.to_string_lossy().into_owned());
                (run.briefed, has_changed) = (Some(true), true);
            }
            has_changed |= run.follow(event);
        }
        if let Some(Err(refusal)) = has_changed.then(|| tracker.flush(&self.task)) {
            tracing::warn!(refusal.message, "cannot write a task's state");
        }
    }

    fn is_at_step(&self, step: &str) {
        let TeamState { tracker, live, .. } = &mut *self.team.state();
        if let Some((run, live)) =
            tracker.get_mut(&self.task).and_then(|task| task.runs.last_mut()).zip(live.get_mut(&self.task))
        {
            let step = step.split_once(": ").map_or(step, |(step, _)| step);
            run.turn_to(step);
            (live.has_left_the_queue, live.waits_for, live.step) = (true, None, Some(step.to_owned()));
        }
    }

    fn progressed(&self, key: &RunKey, snapshot: &RunSnapshot) {
        let mut state = self.team.state();
        if state.backlog.record(key, &self.task, snapshot) {
            state.save_backlog();
        }
    }

    fn pause(&self) -> Option<String> {
        self.team.state().backlog.pause.map(|pause| pause.cause().to_owned())
    }

    fn waits(&self, why: &str) {
        if let Some(live) = self.team.state().live.get_mut(&self.task) {
            (live.has_left_the_queue, live.waits_for) = (false, Some(why.to_owned()));
        }
    }

    fn ended(&self, key: &RunKey, outcome: &mut Outcome, next: NextAttempt) -> bool {
        let (mut state, goes_on) = (self.team.state(), next == NextAttempt::Follows);
        state.backlog.record(key, &self.task, &outcome.snapshot);
        state.save_backlog();
        let is_awaited = state.mode == Mode::On || self.dispatcher == Dispatcher::Other;
        let may_wake = !goes_on && is_awaited && state.backlog.pause.is_none();
        let TeamState { tracker, failures, .. } = &mut *state;
        if let Some(task) = tracker.get_mut(&self.task) {
            self.record_attempt(task, outcome, next);
            let (event, advice) = if goes_on {
                (TaskEvent::Continuing, None)
            } else {
                settle(task, outcome, failures.entry(self.task.clone()).or_default())
            };
            let run = task.runs.last().cloned().unwrap_or_default();
            let steering = run.steering().map(|steering| steering.status.to_string()).collect();
            let question = run.question.filter(|_| event == TaskEvent::Question);
            let task_update = TaskUpdate {
                event,
                task_status: Some(task.status),
                question,
                artifacts: run.artifacts,
                steering,
                advice,
            };
            outcome.snapshot.task_update = Some(Box::new(task_update));
            // The task update counts them, and the agent's next run gets them again.
            outcome.snapshot.undelivered.clear();
            outcome.snapshot.warnings.extend(tracker.flush(&self.task).err().map(|refusal| refusal.message));
        }
        if !goes_on {
            state.live.remove(&self.task);
            state.unlock_if_idle();
        }
        may_wake
    }
}

impl TaskSync {
    /// What the attempt said and spent.
    fn record_attempt(&self, task: &mut Task, outcome: &mut Outcome, next: NextAttempt) {
        // A check or an approval is for the work as it was.
        if !self.is_read_only && !outcome.snapshot.changed_nothing() {
            task.is_check_due |= task.check_passed.take().is_some();
        }
        record_work(task, &outcome.snapshot);
        let approval = outcome.snapshot.review.as_ref().map(|review| *review == Review::Approve);
        task.approved = approval.or(task.approved.filter(|_| self.is_read_only));
        let Some(run) = task.runs.last_mut() else { return };
        let said_nothing = outcome.snapshot.output.is_empty() && run.question.is_none() && run.artifacts.is_empty();
        if outcome.status() == Status::Done && said_nothing && next == NextAttempt::None {
            (outcome.reason, outcome.cause) = (Reason::Error, Some("The agent ended without a report.".into()));
        }
        let (is_done, snapshot) = (outcome.status() == Status::Done, &mut outcome.snapshot);
        if run.question.is_some() || !run.artifacts.is_empty() {
            snapshot.output += &snapshot.unanswered.take().unwrap_or_default();
        }
        // The harness was set to save no session, so there is none to resume.
        if self.history.is_none() && run.is_briefed() && snapshot.session_id.is_none() {
            run.session.clear();
        }
        run.tokens = Some(run.tokens.unwrap_or(0) + snapshot.spend.tokens.input + snapshot.spend.tokens.output);
        let whole = || match snapshot.output_is_cut {
            true => format!(
                "{}\n\n(Cut at {} characters. The run's transcript has the rest.)",
                snapshot.output,
                limits::RESULT_CHARS
            ),
            false => snapshot.output.clone(),
        };
        if let Some(folder) = self.publishes_in.as_ref().filter(|_| is_done && !snapshot.output.is_empty()) {
            match TaskFiles::of(&self.team.project, &self.task).append(folder, &(whole() + "\n")) {
                Ok((_, name)) => run.artifacts.push(name),
                Err(refusal) => snapshot.warnings.push(format!("Its answer is no artifact. {}", refusal.message)),
            }
        }
        let said = run.question.as_ref().filter(|_| is_done).or(outcome.cause.as_ref()).unwrap_or(&snapshot.output);
        let start = text::head(said, limits::OVERVIEW_CHARS);
        let cut = if start.len() < said.len() { "… (cut; the run's transcript has the rest)" } else { "" };
        run.overview = Some(format!("{start}{cut}"));
    }
}

/// What the task has changed by now, and how that has fared.
fn record_work(task: &mut Task, snapshot: &RunSnapshot) {
    task.has_changes = snapshot.changes.as_ref().map(|changes| changes.file_count > 0).or(task.has_changes);
    if let Some(files) = snapshot.in_place.as_ref().map(InPlace::all).filter(|files| !files.is_empty()) {
        task.changed_files = Some(files.and(&task.changed_files.take().unwrap_or_default()));
    }
    task.first_commit = snapshot.first_commit.clone().or(task.first_commit.take());
    if let Some(check) = snapshot.check.as_ref().filter(|check| !matches!(check, Check::Skipped { .. })) {
        task.note_check(check);
    }
}

/// Why a run that has ended by itself is not ready.
fn stuck_on(outcome: &Outcome) -> Option<String> {
    let RunSnapshot { rounds, check, changes, .. } = &outcome.snapshot;
    let unresolved = changes.as_ref().map(|changes| &changes.unresolved).filter(|files| !files.is_empty());
    let after = text::count(rounds.len(), "round");
    match (check.as_ref().filter(|check| check.has_failed()), outcome.missing_approval()) {
        _ if outcome.status() != Status::Done => None,
        _ if unresolved.is_some() => unresolved.map(|files| format!("It left conflicts unresolved in {files}.")),
        _ if rounds.is_empty() => None,
        (Some(check), _) => Some(format!("Its check {check} after {after}: {}", check.gist().join(" "))),
        (None, Some(Review::Revise { findings })) => Some(format!("It was not approved after {after}: {findings}")),
        (None, Some(Review::Unreviewed { why })) => Some(format!("It is unreviewed: {why}.")),
        _ => None,
    }
    .map(|why| text::one_line(&why, ACTIVITY_CHARS))
}

/// Closes the task's run. Returns the event, and advice for the controller.
fn settle(task: &mut Task, outcome: &Outcome, failures: &mut u32) -> (TaskEvent, Option<String>) {
    let Some(run) = task.runs.last_mut() else { return (TaskEvent::Failed, None) };
    let stuck_on = stuck_on(outcome).filter(|_| run.question.is_none());
    let (reason, has_started) = (stuck_on.clone().or(outcome.cause.clone()), outcome.snapshot.session_id.is_some());
    let is_behind = run.revision < task.revision;
    let (run_status, event, status, advice) = match outcome.status() {
        Status::Done if run.question.is_some() => (
            RunStatus::Done,
            TaskEvent::Question,
            TaskStatus::Blocked,
            Some("Answer it by dispatching the same agent with `guidance`."),
        ),
        Status::Done if stuck_on.is_some() => (
            RunStatus::Failed,
            TaskEvent::Failed,
            TaskStatus::Failed,
            Some("It is stuck. `continue` it with `guidance` or another `reviewer`, or `archive` it."),
        ),
        Status::Done if is_behind => (
            RunStatus::Done,
            TaskEvent::Completed,
            TaskStatus::Stale,
            Some("The agent never got the latest requirement. Dispatch it again."),
        ),
        Status::Done => (RunStatus::Done, TaskEvent::Completed, TaskStatus::Review, None),
        Status::Failed if has_started || run.is_briefed() => {
            (RunStatus::Failed, TaskEvent::Failed, TaskStatus::Failed, None)
        }
        Status::Failed => (
            RunStatus::Paused,
            TaskEvent::Paused,
            TaskStatus::Paused,
            Some("The agent did not start. Mend the cause, then `continue`."),
        ),
        _ => (RunStatus::Paused, TaskEvent::Paused, TaskStatus::Paused, None),
    };
    // A harness that cannot resume a session would fail at it for ever.
    if run.harness.is_some() && !has_started && matches!(outcome.reason, Reason::Error | Reason::Crashed) {
        run.session.clear();
    }
    run.close(run_status, Some(now_ms()));
    (task.status, task.reason) = (status, reason.clone());
    match outcome.status() {
        Status::Done if stuck_on.is_none() => *failures = 0,
        Status::Done | Status::Failed => *failures += 1,
        _ => {}
    }
    if *failures >= limits::FAILURES_IN_A_ROW {
        task.pause(&format!("It failed {failures} times in a row. The last time: {}", reason.unwrap_or_default()));
        return (
            TaskEvent::Failed,
            Some(format!(
                "That is {failures} failures in a row, so the task is paused until the user speaks. Tell the user."
            )),
        );
    }
    (event, advice.map(String::from))
}
