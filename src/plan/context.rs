//! What a request for a harness is read against: the settings, the harnesses and the modes.

use std::sync::Arc;

use super::agents::modes::Modes;
use super::call::Call;
use crate::harness::Registry;
use crate::run::{PI_HARNESS, Refusal};
use crate::store::settings::{Settings, SettingsFile};

const DEFAULT_MODE: &str = "general";

pub struct PlanContext<'a> {
    pub call: &'a Call,
    pub settings: Arc<Settings>,
    pub modes: Modes,
    /// Names the project's templates, if they were skipped.
    skipped: Option<String>,
}

impl<'a> PlanContext<'a> {
    /// Asks nobody, so a project on which there is no decision counts as untrusted.
    pub fn new(call: &'a Call, settings: Arc<Settings>) -> Self {
        Self { call, settings, modes: Modes::load(&call.engine.home, &call.caller.cwd, call.trust()), skipped: None }
    }

    /// For what must work even while the settings are broken. A request then says so.
    pub fn lenient(call: &'a Call) -> Self {
        Self::new(call, call.settings().unwrap_or_default())
    }

    /// Passes the trust gate first, if the project has templates.
    pub async fn open(call: &'a Call) -> Result<Self, Refusal> {
        let (settings, files) = (call.settings()?, Modes::project_files(&call.caller.cwd));
        let skipped = if files.is_empty() { None } else { call.pass_trust_gate(&files).await.err() };
        Ok(Self { skipped, ..Self::new(call, settings) })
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
        self.skipped.clone().into_iter().chain(misplaced).chain(of_settings).chain(self.modes.faults()).collect()
    }

    /// Those of the warnings that are about templates.
    pub fn template_warnings(&self) -> Vec<String> {
        self.skipped.clone().into_iter().chain(self.modes.faults()).collect()
    }
}
