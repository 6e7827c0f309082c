//! `/split`, and restoring the mode when a session starts.

use std::time::Duration;

use serde_json::json;

use super::agents::agent;
use super::context::{ControllerContext, Writing};
use super::json::without_unset;
use super::mode_file::{ModeFile, SummarySettings};
use super::project::{MODE_FILE, TRACKER};
use super::tasks::backlog::Backlog;
use super::tasks::task::{Task, TaskStatus};
use super::tasks::team::Mode;
use super::tasks::{creation, pausing};
use super::{report, views, wording};
use crate::host::{CommandDefinition, Completion, TypedCommand};
use crate::render::{Reply, ReplyKind};
use crate::run::{Reason, Refusal, text};

const MODE_COMMAND: &str = "split";
pub const AGENT_COMMAND: &str = "split-agent";
pub const COMMAND_NAMES: [&str; 2] = [MODE_COMMAND, AGENT_COMMAND];
const COMPLETIONS: [&str; 10] =
    ["on", "off", "status", "report", "pause", "continue", "reset", "summary on", "summary off", "summary status"];
const USAGE: &str = "Use /split on, off, status, report, pause, continue, reset, summary status, summary off, or summary on [provider/model seconds [reasoning]].";

pub fn commands() -> [CommandDefinition; 2] {
    [
        (MODE_COMMAND, "Controller mode: on, off, status, report, pause, continue, reset, summary"),
        (AGENT_COMMAND, "Create an agent for controller mode: <purpose> [--instructions <file.md>]"),
    ]
    .map(|(name, description)| CommandDefinition { name: name.into(), description: description.into() })
}

pub fn complete(TypedCommand { name, text }: &TypedCommand) -> Vec<Completion> {
    let fits = |words: &&str| name == MODE_COMMAND && words.starts_with(text) && words != text;
    let completion = |words: &str| Completion { value: words.into(), label: words.into(), description: String::new() };
    COMPLETIONS.into_iter().filter(fits).map(completion).collect()
}

pub async fn command(context: &ControllerContext<'_>, typed: &str) -> Result<Reply, Refusal> {
    let typed: Vec<_> = typed.split_whitespace().collect();
    let lower: Vec<_> = typed.iter().map(|word| word.to_lowercase()).collect();
    match lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["status"] => Ok(status(context)),
        ["on"] => switch_on(context).await,
        ["off"] => Ok(switch_off(context).await),
        ["report"] => Ok(report::report(&context.call.engine, &context.team, context.call.session())),
        ["pause"] => pause(context).await,
        ["continue" | "resume"] => go_on(context).await,
        ["reset"] => reset(context).await,
        ["summary"] | ["summary", "status"] => {
            let settings = ModeFile::load(context.project())?.summary().map_err(Refusal::invalid)?;
            Ok(Reply::saying(text::clean(&format!("{:#}", without_unset(json!(settings))))))
        }
        ["summary", "off"] => set_summaries(context, |saved| SummarySettings { enabled: false, ..saved }).await,
        ["summary", "on"] => set_summaries(context, |saved| SummarySettings { enabled: true, ..saved }).await,
        ["summary", "on", _, seconds, ref reasoning @ ..] if reasoning.len() <= 1 => {
            let parsed = typed[2].split_once('/').zip(seconds.trim_end_matches('s').parse().ok());
            let ((provider, model), seconds) = parsed.ok_or_else(|| Refusal::invalid(USAGE))?;
            let settings = SummarySettings {
                enabled: true,
                provider: Some(provider.into()),
                model: Some(model.into()),
                interval_seconds: Some(seconds),
                reasoning: reasoning.first().map(|level| level.to_string()),
            };
            set_summaries(context, |_| settings).await
        }
        _ => Err(Refusal::invalid(USAGE)),
    }
}

/// `saved` is what the session's own entries say, which wins over the project's file.
pub async fn restore(context: &ControllerContext<'_>, saved: Option<bool>) -> Reply {
    let restored = async {
        let is_wanted = saved.map_or_else(|| ModeFile::load(context.project()).map(|file| file.is_enabled()), Ok)?;
        if !is_wanted {
            return Ok(None);
        }
        // Before any dialog, so that a second pi is not asked in vain.
        context.team.check_no_other_controller()?;
        context.pass_trust_gate_with_mode_file().await?;
        context.lock_for_writing().await.map(Some)
    };
    let restored = restored.await;
    restored.iter().flatten().for_each(take_over_spend);
    let mode = if matches!(restored, Ok(Some(_))) { Mode::On } else { Mode::Off };
    context.team.set_mode(mode);
    let refused = |refusal: Refusal| Reply::from(refusal.reworded(|why| format!("Controller mode is off. {why}")));
    switching(restored.map_or_else(refused, |_| Reply::saying("")), mode)
}

/// A killed pi may have journaled a run's last spend, and not have added it to the backlog.
fn take_over_spend(context: &Writing) {
    let ended = context.call.engine.sessions.finished(context.call.session());
    let mut state = context.team.state();
    for run in ended.iter().filter(|run| run.outcome.reason == Reason::Interrupted) {
        if let Some(assignment) = run.spec.assignment.as_ref().filter(|it| state.backlog.tasks.contains_key(&it.task))
            && state.backlog.record(&run.key, &assignment.task, &run.outcome.snapshot)
        {
            state.save_backlog();
        }
    }
}

/// Tells the host to narrow the session's tools, or to give them back.
fn switching(reply: Reply, mode: Mode) -> Reply {
    let is_on = mode == Mode::On;
    reply.with("isOn", is_on).of_kind(ReplyKind::Mode { is_on })
}

/// The mode holds for this session even if the file cannot be written. Returns what to say of that.
fn remember_mode(context: &ControllerContext, mode: Mode) -> String {
    let (is_on, is_new) = (mode == Mode::On, context.project().join(MODE_FILE).symlink_metadata().is_err());
    let written = ModeFile::load(context.project()).and_then(|file| match file.is_enabled() == is_on {
        true => Ok(()),
        false => file.set(context.project(), "enabled", json!(is_on)),
    });
    if is_new {
        context.vouch_for(MODE_FILE.into());
    }
    written.err().map(|refusal| format!(" New sessions will not know: {}", refusal.message)).unwrap_or_default()
}

async fn switch_on(context: &ControllerContext<'_>) -> Result<Reply, Refusal> {
    context.team.check_no_other_controller()?;
    context.pass_trust_gate().await?;
    let writing = context.lock_for_writing().await?;
    creation::hide_from_git(&writing).await;
    context.team.set_mode(Mode::On);
    let hint = if agent::names(context.project()).is_empty() {
        " It has no agents yet; make one with /split-agent."
    } else {
        ""
    };
    let text = format!("Controller mode is on: this session now delegates.{hint}{}", remember_mode(context, Mode::On));
    Ok(switching(Reply::saying(text), Mode::On))
}

async fn switch_off(context: &ControllerContext<'_>) -> Reply {
    context.team.set_mode(Mode::Off);
    let going_on = match context.team.state().live.len() {
        0 => String::new(),
        count => format!(" Work goes on in {}.", text::count(count, "task")),
    };
    let may_write = context.team.other_controller().is_none() && context.pass_links().await.is_ok();
    let unsaved = if may_write { remember_mode(context, Mode::Off) } else { String::new() };
    switching(Reply::saying(format!("Controller mode is off.{going_on}{unsaved}")), Mode::Off)
}

async fn pause(context: &ControllerContext<'_>) -> Result<Reply, Refusal> {
    context.team.check_no_other_controller()?;
    let is_in_charge = {
        let state = context.team.state();
        state.mode == Mode::On || !state.live.is_empty()
    };
    if !is_in_charge {
        return Err(Refusal::unavailable(
            "Controller mode is off and no agent is at work, so there is nothing to pause.",
        ));
    }
    let stopped = match pausing::pause_all(context).await {
        0 => String::new(),
        count => format!(", and {} stopped", text::count(count, "run")),
    };
    Ok(Reply::saying(format!("All work is paused{stopped}. /split continue goes on with it.")))
}

async fn go_on(context: &ControllerContext<'_>) -> Result<Reply, Refusal> {
    context.team.check_no_other_controller()?;
    if context.team.state().mode == Mode::Off {
        return Err(Refusal::unavailable("Controller mode is off. Turn it on with /split on first."));
    }
    let (writing, session) = (context.lock_for_writing().await?, context.call.session());
    {
        let mut state = context.team.state();
        state.failures.clear();
        state.join_backlog(session);
    }
    let (mut resumed, mut errors) = (0, String::new());
    for started in pausing::continue_all(&writing).await? {
        match started {
            Ok(dispatched) => resumed += usize::from(dispatched.key.is_some()),
            Err(facts) => errors += &format!("\n{}", wording::for_person(&context.team.state(), &facts)),
        }
    }
    let mut state = context.team.state();
    (state.controller.failed_wake_ups, state.controller.waited, state.controller.retry) = Default::default();
    if state.tracker.tasks().next().is_none() {
        return Ok(Reply::saying("No task is open, so there is nothing to continue."));
    }
    let is_its_turn = |task: &&Task| !matches!(task.status, TaskStatus::Running | TaskStatus::Waiting);
    let due: Vec<_> = state.tracker.tasks().filter(is_its_turn).map(views::what_it_needs).collect();
    let at_work = text::count(state.live.len(), "task");
    drop(state);
    let need = if due.is_empty() {
        "None needs the controller now.".into()
    } else {
        format!("These need the controller:\n{}", due.join("\n"))
    };
    let message = format!("The user has typed /split continue. Agents are at work on {at_work}. {need}");
    context.call.engine.sessions.remind(session, message, Duration::ZERO);
    let resumed = if resumed == 0 { String::new() } else { format!(", with {} resumed", text::count(resumed, "task")) };
    Ok(Reply::saying(format!("Work goes on{resumed}.{errors}")).of_kind(ReplyKind::WakeUp))
}

fn status(context: &ControllerContext) -> Reply {
    let other = context
        .team
        .other_controller()
        .map(|other| format!(" The project's controller is {other}."))
        .unwrap_or_default();
    let summaries = match ModeFile::load(context.project())
        .map_err(|refusal| refusal.message)
        .and_then(|file| file.summary()?.checked())
    {
        Ok(settings) if settings.enabled => {
            format!("on, by {} every {} s.", settings.full_model(), settings.interval_seconds.unwrap_or_default())
        }
        Ok(_) => "off.".to_owned(),
        Err(fault) => format!("off. {fault}"),
    };
    let is_invalid =
        |name: String| context.read_agent(&name).err().map(|fault| format!("\n\n{}", agent::invalid(&name, &fault)));
    let invalid: String = agent::names(context.project()).into_iter().filter_map(is_invalid).collect();
    let state = context.team.current_state();
    let mode = if state.mode == Mode::On { "on" } else { "off" };
    let pause = state.current_backlog().pause.map(|pause| format!(" {}", pause.cause())).unwrap_or_default();
    Reply::page(&format!(
        "Controller mode is {mode}.{other}{pause} Summaries are {summaries}\n\n{}{invalid}",
        views::overview(&state)
    ))
}

async fn reset(context: &ControllerContext<'_>) -> Result<Reply, Refusal> {
    if !context.call.engine.host.has_ui() {
        return Err(Refusal::no_consent(format!(
            "/split reset needs a confirmation, and nobody can be asked. Delete {TRACKER} by hand."
        )));
    }
    let _writing = context.lock_for_writing().await?;
    let (running, open, archived) = {
        let state = context.team.state();
        (state.live.len(), state.tracker.tasks().count(), state.tracker.archived_count())
    };
    if running > 0 {
        return Err(Refusal::unavailable(format!(
            "Agents are at work on {}. Have them paused first.",
            text::count(running, "task")
        )));
    }
    let body = format!(
        "This deletes {TRACKER}: {open} open and {archived} archived tasks, with their artifacts. Agents, bases, saved sessions and worktrees stay."
    );
    if !context.call.engine.host.confirm("Delete the tracker?", &body).await {
        return Ok(Reply::saying("Nothing was deleted."));
    }
    let mut state = context.team.state();
    state.tracker.delete_all()?;
    state.backlog = Backlog::default();
    state.save_backlog();
    Ok(Reply::saying("The tracker is deleted."))
}

async fn set_summaries(
    context: &ControllerContext<'_>,
    change: impl FnOnce(SummarySettings) -> SummarySettings,
) -> Result<Reply, Refusal> {
    context.pass_links().await?;
    let file = ModeFile::load(context.project())?;
    let mut settings = change(file.summary().unwrap_or_default());
    if settings.enabled {
        context.pass_trust_gate_with_mode_file().await?;
        settings = settings.checked().map_err(Refusal::invalid)?;
        if !context.can_call(&settings.full_model()) {
            let model = text::one_line(&settings.full_model(), 100);
            return Err(Refusal::invalid(format!(
                "The model {model} is not available. Name one from /model, as provider/id."
            )));
        }
    }
    file.set(context.project(), "summary", without_unset(json!(settings)))?;
    context.team.state().summaries.try_again();
    Ok(Reply::saying(format!(
        "Summaries are {}. Their settings are in {MODE_FILE}.",
        if settings.enabled { "on" } else { "off" }
    )))
}
