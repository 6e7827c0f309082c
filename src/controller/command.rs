//! `/split`, and restoring the mode when a session starts. A report's `isOn` tells the host to switch.

use serde_json::json;

use super::agents::agent;
use super::context::ControllerContext;
use super::json::without_unset;
use super::mode_file::{ModeFile, SummarySettings};
use super::project::{MODE_FILE, TRACKER};
use super::views;
use crate::engine::{CommandDefinition, Report};
use crate::run::command::{Completion, TypedCommand};
use crate::run::{Refusal, text};

pub const COMMAND_NAMES: [&str; 2] = ["split", "split-agent"];
const COMPLETIONS: [&str; 7] = ["on", "off", "status", "reset", "summary on", "summary off", "summary status"];
const USAGE: &str = "Use /split on, off, status, reset, summary status, summary off, or summary on [provider/model seconds [reasoning]].";

pub fn commands() -> [CommandDefinition; 2] {
    let [split, agent] = COMMAND_NAMES;
    [
        (split, "Controller mode: on, off, status, reset, summary"),
        (agent, "Create an agent for controller mode: <purpose> [--instructions <file.md>]"),
    ]
    .map(|(name, description)| CommandDefinition { name: name.into(), description: description.into() })
}

pub fn complete(TypedCommand { name, text }: &TypedCommand) -> Vec<Completion> {
    let fits = |words: &&str| name == COMMAND_NAMES[0] && words.starts_with(text) && words != text;
    let completion = |words: &str| Completion { value: words.into(), label: words.into(), description: String::new() };
    COMPLETIONS.into_iter().filter(fits).map(completion).collect()
}

fn saying(text: impl Into<String>) -> Report {
    Report::saying(text.into(), None)
}

impl ControllerContext<'_> {
    pub async fn command(&self, typed: &str) -> Result<Report, Refusal> {
        let typed: Vec<_> = typed.split_whitespace().collect();
        let lower: Vec<_> = typed.iter().map(|word| word.to_lowercase()).collect();
        match lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["status"] => Ok(self.status()),
            ["on"] => self.switch_on().await,
            ["off"] => Ok(self.switch_off().await),
            ["reset"] => self.reset().await,
            ["summary"] | ["summary", "status"] => {
                let settings = ModeFile::load(self.project())?.summary().map_err(Refusal::invalid)?;
                Ok(saying(text::clean(&format!("{:#}", without_unset(json!(settings))))))
            }
            ["summary", "off"] => self.set_summaries(|saved| SummarySettings { enabled: false, ..saved }).await,
            ["summary", "on"] => self.set_summaries(|saved| SummarySettings { enabled: true, ..saved }).await,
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
                self.set_summaries(|_| settings).await
            }
            _ => Err(Refusal::invalid(USAGE)),
        }
    }

    /// `saved` is what the session's own entries say, which wins over the project's file.
    pub async fn restore(&self, saved: Option<bool>) -> Report {
        let restored = async {
            let is_wanted = saved.map_or_else(|| ModeFile::load(self.project()).map(|file| file.is_enabled()), Ok)?;
            if !is_wanted {
                return Ok(None);
            }
            // Before any dialog, so that a second pi is not asked in vain.
            self.team.other_controller().map_or(Ok(()), |other| Err(super::tasks::lock::taken_by(&other)))?;
            self.pass_trust_gate_with(true).await?;
            self.lock_for_writing().await.map(Some)
        };
        let restored = restored.await;
        let is_on = matches!(restored, Ok(Some(_)));
        self.team.set_mode(is_on);
        let report = |refusal: Refusal| {
            Report::from(Refusal { message: format!("Controller mode is off. {}", refusal.message), ..refusal })
        };
        restored.map_or_else(report, |_| saying("")).with("isOn", is_on)
    }

    /// The mode holds for this session even if the file cannot be written. Returns what to say of that.
    fn remember_mode(&self, is_on: bool) -> String {
        let written = ModeFile::load(self.project()).and_then(|file| match file.is_enabled() == is_on {
            true => Ok(()),
            false => file.set(self.project(), "enabled", json!(is_on)),
        });
        written.err().map(|refusal| format!(" New sessions will not know: {}", refusal.message)).unwrap_or_default()
    }

    async fn switch_on(&self) -> Result<Report, Refusal> {
        self.team.other_controller().map_or(Ok(()), |other| Err(super::tasks::lock::taken_by(&other)))?;
        self.pass_trust_gate().await?;
        let _writing = self.lock_for_writing().await?;
        self.team.set_mode(true);
        let hint = if agent::names(self.project()).is_empty() {
            " It has no agents yet; make one with /split-agent."
        } else {
            ""
        };
        let text = format!("Controller mode is on: this session now delegates.{hint}{}", self.remember_mode(true));
        Ok(saying(text).with("isOn", true))
    }

    async fn switch_off(&self) -> Report {
        self.team.set_mode(false);
        let going_on = match self.team.state().live.len() {
            0 => String::new(),
            count => format!(" Work goes on in {}.", text::count(count, "task")),
        };
        let may_write = self.team.other_controller().is_none() && self.pass_links().await.is_ok();
        let unsaved = if may_write { self.remember_mode(false) } else { String::new() };
        saying(format!("Controller mode is off.{going_on}{unsaved}")).with("isOn", false)
    }

    fn status(&self) -> Report {
        let other = self
            .team
            .other_controller()
            .map(|other| format!(" The project's controller is {other}."))
            .unwrap_or_default();
        let summaries = match ModeFile::load(self.project())
            .map_err(|refusal| refusal.message)
            .and_then(|file| file.summary()?.checked())
        {
            Ok(settings) if settings.enabled => {
                format!("on, by {} every {} s.", settings.full_model(), settings.interval_seconds.unwrap_or_default())
            }
            Ok(_) => "off.".to_owned(),
            Err(fault) => format!("off. {fault}"),
        };
        let is_invalid = |name: String| {
            agent::Agent::read(self.project(), &name)
                .err()
                .map(|fault| format!("\n\n{}", agent::invalid(&name, &fault)))
        };
        let invalid: String = agent::names(self.project()).into_iter().filter_map(is_invalid).collect();
        let state = self.team.current_state();
        let mode = if state.is_on { "on" } else { "off" };
        Report::page(&format!(
            "Controller mode is {mode}.{other} Summaries are {summaries}\n\n{}{invalid}",
            views::overview(&state)
        ))
    }

    async fn reset(&self) -> Result<Report, Refusal> {
        if !self.engine.host.has_ui() {
            return Err(Refusal::no_consent(format!(
                "/split reset needs a confirmation, and nobody can be asked. Delete {TRACKER} by hand."
            )));
        }
        let _writing = self.lock_for_writing().await?;
        let (running, open, archived) = {
            let state = self.team.state();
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
        if !self.engine.host.confirm("Delete the tracker?", &body).await {
            return Ok(saying("Nothing was deleted."));
        }
        self.team.state().tracker.delete_all()?;
        Ok(saying("The tracker is deleted."))
    }

    async fn set_summaries(&self, change: impl FnOnce(SummarySettings) -> SummarySettings) -> Result<Report, Refusal> {
        self.pass_links().await?;
        let file = ModeFile::load(self.project())?;
        let mut settings = change(file.summary().unwrap_or_default());
        if settings.enabled {
            self.pass_trust_gate_with(true).await?;
            settings = settings.checked().map_err(Refusal::invalid)?;
            if !self.can_call(&settings.full_model()) {
                let model = text::one_line(&settings.full_model(), 100);
                return Err(Refusal::invalid(format!(
                    "The model {model} is not available. Name one from /model, as provider/id."
                )));
            }
        }
        file.set(self.project(), "summary", without_unset(json!(settings)))?;
        self.team.state().summaries.try_again();
        Ok(saying(format!(
            "Summaries are {}. Their settings are in {MODE_FILE}.",
            if settings.enabled { "on" } else { "off" }
        )))
    }
}
