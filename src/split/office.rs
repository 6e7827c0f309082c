//! What one call to this front door has before it, and the trust gate on the project's own files.

use std::path::Path;
use std::sync::Arc;

use super::agent::{self, Agent};
use super::project::{AGENTS, BASES, MODE_FILE, SEAT, TRACKER};
use super::team::{Sitting, Team};
use crate::engine::{Caller, Engine};
use crate::run::Refusal;

pub struct Office<'a> {
    pub engine: &'a Arc<Engine>,
    pub caller: &'a Caller,
    pub team: Arc<Team>,
}

impl<'a> Office<'a> {
    pub fn new(engine: &'a Arc<Engine>, caller: &'a Caller) -> Self {
        Self { engine, caller, team: Team::of(&caller.cwd) }
    }

    pub fn project(&self) -> &Path {
        &self.team.project
    }

    pub async fn sit(&self) -> Result<Sitting<'_>, Refusal> {
        // Through a link, a repository could have us write and delete elsewhere.
        let places = [".pi", TRACKER, BASES, SEAT, &format!("{SEAT}/lock")].map(String::from);
        let links: Vec<_> = places.into_iter().filter(|place| self.project().join(place).is_symlink()).collect();
        if !links.is_empty() {
            self.engine.pass_trust_gate(self.caller, &links).await.map_err(Refusal::no_consent)?;
        }
        self.team.sit(self.caller.session.as_deref()).await
    }

    /// Asks once if nobody has decided. A project that has none of these files passes.
    pub async fn pass_trust_gate(&self) -> Result<(), Refusal> {
        let agents = agent::names(self.project()).into_iter().map(|name| format!("{AGENTS}/{name}.md"));
        let files: Vec<_> = agents.chain(self.project().join(MODE_FILE).exists().then(|| MODE_FILE.into())).collect();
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
