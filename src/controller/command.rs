//! `/split`, and restoring the mode when a session starts.

use serde_json::json;

use super::agents::agent;
use super::context::ControllerContext;
use super::json::without_unset;
use super::mode_file::{ModeFile, SummarySettings};
use super::project::{MODE_FILE, TRACKER};
use super::tasks::team::Mode;
use super::views;
use crate::host::{CommandDefinition, Completion, TypedCommand};
use crate::render::{Reply, ReplyKind};
use crate::run::{Refusal, text};

const MODE_COMMAND: &str = "split";
pub const AGENT_COMMAND: &str = "split-agent";
pub const COMMAND_NAMES: [&str; 2] = [MODE_COMMAND, AGENT_COMMAND];
const COMPLETIONS: [&str; 7] = ["on", "off", "status", "reset", "summary on", "summary off", "summary status"];
const USAGE: &str = "Use /split on, off, status, reset, summary status, summary off, or summary on [provider/model seconds [reasoning]].";

pub fn commands() -> [CommandDefinition; 2] {
    [
        (MODE_COMMAND, "Controller mode: on, off, status, reset, summary"),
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
    let mode = if matches!(restored, Ok(Some(_))) { Mode::On } else { Mode::Off };
    context.team.set_mode(mode);
    let refused = |refusal: Refusal| Reply::from(refusal.reworded(|why| format!("Controller mode is off. {why}")));
    switching(restored.map_or_else(refused, |_| Reply::saying("")), mode)
}

/// Tells the host to narrow the session's tools, or to give them back.
fn switching(reply: Reply, mode: Mode) -> Reply {
    let is_on = mode == Mode::On;
    reply.with("isOn", is_on).of_kind(ReplyKind::Mode { is_on })
}

/// The mode holds for this session even if the file cannot be written. Returns what to say of that.
fn remember_mode(context: &ControllerContext, mode: Mode) -> String {
    let is_on = mode == Mode::On;
    let written = ModeFile::load(context.project()).and_then(|file| match file.is_enabled() == is_on {
        true => Ok(()),
        false => file.set(context.project(), "enabled", json!(is_on)),
    });
    written.err().map(|refusal| format!(" New sessions will not know: {}", refusal.message)).unwrap_or_default()
}

async fn switch_on(context: &ControllerContext<'_>) -> Result<Reply, Refusal> {
    context.team.check_no_other_controller()?;
    context.pass_trust_gate().await?;
    let _writing = context.lock_for_writing().await?;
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
    Reply::page(&format!(
        "Controller mode is {mode}.{other} Summaries are {summaries}\n\n{}{invalid}",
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
    context.team.state().tracker.delete_all()?;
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
