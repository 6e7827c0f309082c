//! What one call to this entry point has before it: the settings, the harnesses and the modes, each read once.

use std::sync::Arc;

use super::modes::Modes;
use crate::engine::{Caller, Engine};
use crate::harness::Registry;
use crate::run::{PI_HARNESS, Refusal};
use crate::store::settings::{Settings, SettingsFile};

const DEFAULT_MODE: &str = "general";

pub struct PlanContext<'a> {
    pub engine: &'a Arc<Engine>,
    pub caller: &'a Caller,
    pub settings: Settings,
    pub modes: Modes,
    /// Names the project's templates, if they were skipped.
    skipped: Option<String>,
}

impl<'a> PlanContext<'a> {
    /// Asks nobody, so a project on which there is no decision counts as untrusted.
    pub fn new(engine: &'a Arc<Engine>, caller: &'a Caller, settings: Settings) -> Self {
        let modes = Modes::load(&engine.home, &caller.cwd, engine.trust_decision(caller) == Some(true));
        Self { engine, caller, settings, modes, skipped: None }
    }

    /// For what must work even while the settings are broken. A request then says so.
    pub fn lenient(engine: &'a Arc<Engine>, caller: &'a Caller) -> Self {
        Self::new(engine, caller, engine.settings().unwrap_or_default())
    }

    /// Passes the trust gate first, if the project has templates.
    pub async fn open(engine: &'a Arc<Engine>, caller: &'a Caller) -> Result<Self, Refusal> {
        let (settings, files) = (engine.settings()?, Modes::project_files(&caller.cwd));
        let skipped = if files.is_empty() { None } else { engine.pass_trust_gate(caller, &files).await.err() };
        Ok(Self { skipped, ..Self::new(engine, caller, settings) })
    }

    pub fn registry(&self) -> Registry<'_> {
        Registry { settings: &self.settings, env: &self.caller.env, home: &self.engine.home }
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

    /// Whatever is wrong with the user's files.
    pub fn warnings(&self) -> Vec<String> {
        let of_settings = self.settings.warnings.iter().cloned().chain(self.registry().warnings());
        let of_project =
            SettingsFile::load(&self.caller.cwd.join(".pi/settings.json")).ok().filter(|file| !file.raw().is_empty());
        let misplaced =
            of_project.filter(|_| self.caller.cwd.join(".pi/settings.json") != self.engine.home.settings()).map(|_| {
                format!(
                    "The key delegate in the project's .pi/settings.json has no effect. Move it to {}.",
                    self.engine.home.settings().display()
                )
            });
        self.skipped.clone().into_iter().chain(misplaced).chain(of_settings).chain(self.modes.faults()).collect()
    }
}
