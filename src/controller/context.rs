//! What one call to this entry point has before it, and the trust gate on the project's own files.

use std::path::Path;
use std::sync::Arc;

use super::agents::agent::{self, Agent};
use super::mode_file::ModeFile;
use super::project::{AGENTS, BASES, LOCK_FOLDER, MODE_FILE, TRACKER};
use super::tasks::team::{Team, WriteGuard};
use crate::engine::{Caller, Engine};
use crate::run::Refusal;

pub struct ControllerContext<'a> {
    pub engine: &'a Arc<Engine>,
    pub caller: &'a Caller,
    pub team: Arc<Team>,
}

impl<'a> ControllerContext<'a> {
    pub fn new(engine: &'a Arc<Engine>, caller: &'a Caller) -> Self {
        Self { engine, caller, team: Team::of(&caller.cwd) }
    }

    pub fn project(&self) -> &Path {
        &self.team.project
    }

    pub async fn lock_for_writing(&self) -> Result<WriteGuard<'_>, Refusal> {
        self.pass_links().await?;
        self.team.lock_for_writing(self.caller.session.as_deref()).await
    }

    /// Before any write in the project.
    pub async fn pass_links(&self) -> Result<(), Refusal> {
        self.ask_about(self.links().collect()).await
    }

    /// Through a link, a repository could have us write and delete elsewhere.
    fn links(&self) -> impl Iterator<Item = String> {
        let places = [".pi", TRACKER, AGENTS, BASES, LOCK_FOLDER, &format!("{LOCK_FOLDER}/lock")].map(String::from);
        places.into_iter().filter(|place| self.project().join(place).is_symlink())
    }

    /// Asks once if nobody has decided. The mode file counts only if it asks for summaries: `/split on` writes it.
    pub async fn pass_trust_gate(&self) -> Result<(), Refusal> {
        let summary = ModeFile::load(self.project()).ok().and_then(|file| file.summary().ok());
        self.pass_trust_gate_with(summary.is_none_or(|summary| summary.enabled)).await
    }

    /// A project that has none of these files passes.
    pub async fn pass_trust_gate_with(&self, uses_mode_file: bool) -> Result<(), Refusal> {
        let agents = agent::names(self.project()).into_iter().map(|name| format!("{AGENTS}/{name}.md"));
        let mode_file = (uses_mode_file && self.project().join(MODE_FILE).exists()).then(|| MODE_FILE.into());
        self.ask_about(agents.chain(mode_file).chain(self.links()).collect()).await
    }

    pub async fn ask_about(&self, files: Vec<String>) -> Result<(), Refusal> {
        match files.is_empty() {
            true => Ok(()),
            false => self.engine.pass_trust_gate(self.caller, &files).await.map_err(Refusal::no_consent),
        }
    }

    pub async fn agent(&self, name: &str) -> Result<Agent, Refusal> {
        self.pass_trust_gate().await?;
        Agent::find(self.project(), name)
    }

    /// Whether pi has this `provider/id`, and a key for it.
    pub fn can_call(&self, model: &str) -> bool {
        self.caller.models.iter().flat_map(|models| &models.available).any(|known| known.full_id() == model)
    }
}
