//! What a request for a harness is read against: the settings, the harnesses and the agents.

use std::sync::Arc;

use super::agents::Catalog;
use super::call::Call;
use crate::harness::Registry;
use crate::run::{PI_HARNESS, Refusal};
use crate::store::settings::{Settings, SettingsFile};

const DEFAULT_MODE: &str = "general";

pub struct PlanContext<'a> {
    pub call: &'a Call,
    pub settings: Arc<Settings>,
    pub agents: Catalog<'a>,
}

impl<'a> PlanContext<'a> {
    /// Asks nobody, so a project on which there is no decision counts as untrusted.
    pub fn new(call: &'a Call, settings: Arc<Settings>) -> Self {
        Self { call, settings, agents: Catalog::load(&call.engine.home, &call.caller, call.trust()) }
    }

    /// For what must work even while the settings are broken. A request then says so.
    pub fn lenient(call: &'a Call) -> Self {
        Self::new(call, call.settings().unwrap_or_default())
    }

    pub fn open(call: &'a Call) -> Result<Self, Refusal> {
        Ok(Self::new(call, call.settings()?))
    }

    /// Passes the trust gate if `name` is one of the project's agents. Gives a note if that agent is skipped.
    pub async fn ask_trust_for(&self, name: &str) -> Option<String> {
        let files = Some(self.agents.project_files(name)).filter(|files| !files.is_empty())?;
        self.call.pass_trust_gate(&files).await.map(|()| self.agents.trust_project()).err()
    }

    pub fn registry(&self) -> Registry<'_> {
        Registry { settings: &self.settings, env: &self.call.caller.env, home: &self.call.engine.home }
    }

    /// Those that `all` stands for.
    pub fn installed(&self) -> Vec<String> {
        let registry = self.registry();
        registry
            .names()
            .into_iter()
            .filter(|name| *name != PI_HARNESS && registry.is_present(name))
            .map(String::from)
            .collect()
    }

    pub fn default_harness(&self) -> String {
        let first = || self.installed().into_iter().next().unwrap_or(PI_HARNESS.into());
        self.settings.default_harness.as_ref().map_or_else(first, |name| name.to_lowercase())
    }

    pub fn default_mode(&self) -> &str {
        self.settings.default_mode.as_deref().unwrap_or(DEFAULT_MODE)
    }

    fn unknown_fallback_models(&self) -> Vec<String> {
        let Some(models) = self.call.caller.models.as_ref().filter(|models| !models.available.is_empty()) else {
            return Vec::new();
        };
        let names = self.settings.fallbacks.iter().flat_map(|(key, list)| [key].into_iter().chain(&list.0));
        let of_pi = names.filter(|name| name.split(':').next().is_some_and(|start| start.contains('/')));
        let unknown = of_pi.filter(|name| models.available.iter().all(|model| model.full_id() != **name));
        unknown
            .map(|name| format!("The setting delegate.fallbacks has {name:?}, which is no model that you can call."))
            .collect()
    }

    /// Whatever is wrong with the user's settings and templates.
    pub fn warnings(&self) -> Vec<String> {
        let (global, of_project) = (self.call.engine.home.settings(), self.call.caller.cwd.join(".pi/settings.json"));
        let is_misplaced =
            of_project != global && SettingsFile::load(&of_project).is_ok_and(|file| !file.raw().is_empty());
        let misplaced = is_misplaced.then(|| {
            format!(
                "The key delegate in the project's .pi/settings.json has no effect. Move it to {}.",
                global.display()
            )
        });
        let of_settings = self.settings.warnings.iter().cloned().chain(self.registry().warnings());
        let of_settings = of_settings.chain(self.unknown_fallback_models());
        misplaced.into_iter().chain(of_settings).chain(self.agents.faults()).collect()
    }
}
