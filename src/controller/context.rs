//! One call's view of its project's team: the trust gate on the project's own files, and the right to write them.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::agents::agent::{self, Agent};
use super::mode_file::ModeFile;
use super::project::{AGENTS, BASES, LOCK_FOLDER, MODE_FILE, TRACKER, sha256};
use super::tasks::team::{Team, Teams, WriteGuard};
use crate::plan::agents::{AgentDef, Format};
use crate::plan::targets::check_name;
use crate::plan::{self, Call, PlanContext, Trust};
use crate::run::{PI_HARNESS, Refusal, limits};
use crate::store::files;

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
        let writing = Writing { context: self, _guard: self.team.lock_for_writing(self.call.session()).await? };
        if let Ok(settings) = self.call.settings() {
            self.team.state().budget_usd = settings.split.max_budget_usd;
        }
        Ok(writing)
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

    /// For a file that the user has just had written: nobody is asked about it for as long as it stays as it is.
    pub fn vouch_for(&self, file: String) {
        let digest = self.digest_of(&file);
        self.team.state().own_files.extend(digest.map(|digest| (file, digest)));
    }

    fn digest_of(&self, file: &str) -> Option<String> {
        files::read_whole_text(&self.project().join(file), limits::AGENT_FILE_BYTES)
            .ok()
            .map(|text| sha256(text.as_bytes()))
    }

    /// A project that has none of the files passes.
    pub async fn ask_about(&self, mut files: Vec<String>) -> Result<(), Refusal> {
        if self.call.trust() == Trust::Undecided {
            let own = self.team.state().own_files.clone();
            files.retain(|file| own.get(file).is_none_or(|digest| Some(digest) != self.digest_of(file).as_ref()));
        }
        match files.is_empty() {
            true => Ok(()),
            false => self.call.pass_trust_gate(&files).await.map_err(Refusal::no_consent),
        }
    }

    /// One of the project's agent files. The error completes "The file is invalid:".
    pub fn read_agent(&self, name: &str) -> Result<Agent, String> {
        let agent = Agent::read(self.project(), name)?;
        let checked = agent.harness().map(|harness| self.check_harness(harness)).transpose();
        checked.map(|_| agent).map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())
    }

    pub fn check_harness(&self, name: &str) -> Result<(), Refusal> {
        check_name(&PlanContext::lenient(self.call), &name.trim().to_lowercase())
    }

    /// The project's own agent of that name, or else any in the catalog.
    pub async fn agent(&self, name: &str) -> Result<Agent, Refusal> {
        self.pass_trust_gate().await?;
        let own = |name: &str| self.read_agent(name).map_err(|fault| Refusal::invalid(agent::invalid(name, &fault)));
        let mut agent = match agent::name_of(self.project(), name) {
            Some(name) => own(&name)?,
            None => {
                let context = PlanContext::open(self.call)?;
                context.ask_trust_for(name).await;
                let (entry, def) = context.agents.find(name, &[PI_HARNESS.into()])?;
                match entry.format {
                    Format::Controller => own(&entry.name)?,
                    _ => Agent::of_catalog(AgentDef { name: context.agents.lasting_name(name, entry), ..def.clone() })?,
                }
            }
        };
        if agent.tier().is_none() {
            for choice in &mut agent.choices {
                choice.model = Some(self.exact_model(choice.model.as_deref(), &agent.def)?);
            }
        }
        Ok(agent)
    }

    /// Its definition, if it is one of the project's own agents. Any other name is only checked.
    pub async fn reviewer(&self, name: &str) -> Result<Option<AgentDef>, Refusal> {
        match agent::name_of(self.project(), name) {
            Some(name) => Ok(Some(self.agent(&name).await?.def)),
            None => plan::check_reviewer(self.call, name).await.map(|()| None),
        }
    }

    /// A pi process needs a `provider/id`. One that is given stays as it is, so that a task can wait for its key.
    pub fn exact_model(&self, name: Option<&str>, agent: &AgentDef) -> Result<String, Refusal> {
        let exact = name.filter(|name| name.contains('/')).map(String::from);
        exact.map_or_else(|| plan::model_on_pi(self.call, name, Some(agent), &mut Vec::new()), Ok)
    }

    /// Whether pi has this `provider/id`, and a key for it.
    pub fn can_call(&self, model: &str) -> bool {
        self.call.caller.models.iter().flat_map(|models| &models.available).any(|known| known.full_id() == model)
    }
}
