//! One call's view of its project's team: the trust gate on the project's own files, and the right to write them.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::agents::agent::{self, Agent};
use super::mode_file::ModeFile;
use super::project::{AGENTS, BASES, LOCK_FOLDER, MODE_FILE, TRACKER};
use super::tasks::team::{Team, Teams, WriteGuard};
use crate::plan::Call;
use crate::run::Refusal;

pub struct ControllerContext<'a> {
    pub call: &'a Call,
    pub team: Arc<Team>,
}

/// A context that holds the right to change the tracker. Whatever changes a task takes one of these.
pub struct Writing<'a> {
    context: &'a ControllerContext<'a>,
    _guard: WriteGuard<'a>,
}

impl<'a> Deref for Writing<'a> {
    type Target = ControllerContext<'a>;

    fn deref(&self) -> &Self::Target {
        self.context
    }
}

impl<'a> ControllerContext<'a> {
    pub fn new(call: &'a Call, teams: &Teams) -> Self {
        Self { call, team: teams.of(&call.caller.cwd) }
    }

    pub fn project(&self) -> &Path {
        &self.team.project
    }

    pub async fn lock_for_writing(&self) -> Result<Writing<'_>, Refusal> {
        self.pass_links().await?;
        Ok(Writing { context: self, _guard: self.team.lock_for_writing(self.call.session()).await? })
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

    /// Asks once if nobody has decided. The mode file counts only if it asks for summaries, since `/split on` writes it.
    pub async fn pass_trust_gate(&self) -> Result<(), Refusal> {
        match ModeFile::load(self.project()).ok().and_then(|file| file.summary().ok()) {
            Some(summary) if !summary.enabled => self.ask_about(self.agent_files().chain(self.links()).collect()).await,
            _ => self.pass_trust_gate_with_mode_file().await,
        }
    }

    /// For what obeys the mode file.
    pub async fn pass_trust_gate_with_mode_file(&self) -> Result<(), Refusal> {
        let mode_file = self.project().join(MODE_FILE).exists().then(|| MODE_FILE.into());
        self.ask_about(self.agent_files().chain(mode_file).chain(self.links()).collect()).await
    }

    fn agent_files(&self) -> impl Iterator<Item = String> {
        agent::names(self.project()).into_iter().map(|name| format!("{AGENTS}/{name}.md"))
    }

    /// A project that has none of the files passes.
    pub async fn ask_about(&self, files: Vec<String>) -> Result<(), Refusal> {
        match files.is_empty() {
            true => Ok(()),
            false => self.call.pass_trust_gate(&files).await.map_err(Refusal::no_consent),
        }
    }

    pub async fn agent(&self, name: &str) -> Result<Agent, Refusal> {
        self.pass_trust_gate().await?;
        Agent::find(self.project(), name)
    }

    /// Whether pi has this `provider/id`, and a key for it.
    pub fn can_call(&self, model: &str) -> bool {
        self.call.caller.models.iter().flat_map(|models| &models.available).any(|known| known.full_id() == model)
    }
}
