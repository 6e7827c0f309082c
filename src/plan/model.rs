//! Which model a name means on a harness. A size such as `economy` never leads to another provider.

use super::agents::AgentDef;
use super::call::Call;
use crate::harness::{Harness, kind_named};
use crate::host::{Caller, Models};
use crate::run::{ModelSize, PI_HARNESS, Refusal, text};
use crate::store::settings::HarnessSettings;

const MODEL_CHARS: usize = 200;

/// For a subagent or a controller's pi agent, as `provider/id`.
pub fn on_pi(
    call: &Call,
    asked: Option<&str>,
    agent: Option<&AgentDef>,
    notes: &mut Vec<String>,
) -> Result<String, Refusal> {
    let mut settings = call.settings()?.for_harness(&[PI_HARNESS]);
    // That setting is for harnesses. These runs have their parent's model.
    settings.model = None;
    let choice = ModelChoice {
        caller: &call.caller,
        name: PI_HARNESS,
        kind: kind_named(PI_HARNESS),
        settings: &settings,
        notes,
    };
    choice.choose(asked, agent).map(Option::unwrap_or_default)
}

pub struct ModelChoice<'a> {
    pub caller: &'a Caller,
    pub name: &'a str,
    pub kind: &'a Harness,
    pub settings: &'a HarnessSettings,
    /// For the result.
    pub notes: &'a mut Vec<String>,
}

impl ModelChoice<'_> {
    /// `None` is the CLI's own default.
    pub fn choose(mut self, asked: Option<&str>, agent: Option<&AgentDef>) -> Result<Option<String>, Refusal> {
        let model = match (asked, agent.and_then(|agent| Some((agent, agent.model.as_deref()?)))) {
            (Some(name), _) => self.named(name)?,
            (None, Some((agent, name))) if agent.format.is_foreign() => self.of_foreign_file(agent, name)?,
            (None, Some((_, name))) => self.named(name)?,
            (None, None) => self.configured()?,
        };
        match model {
            Some(model) if model.starts_with('-') || model.len() > MODEL_CHARS || model.contains(char::is_control) => {
                Err(Refusal::invalid(format!("{:?} is not a model name.", text::one_line(&model, 60))))
            }
            None if self.name == PI_HARNESS => self.pi_models().resolve(None).map(Some),
            model => Ok(model),
        }
    }

    fn pi_models(&self) -> Models {
        self.caller.models.clone().unwrap_or_default()
    }

    fn configured(&mut self) -> Result<Option<String>, Refusal> {
        self.settings.model.as_deref().map_or(Ok(None), |name| self.named(name))
    }

    fn named(&mut self, name: &str) -> Result<Option<String>, Refusal> {
        let name = self.settings.model_aliases.get(name).map_or(name, String::as_str);
        match ModelSize::named(name) {
            Some(_) if self.kind.knows_claude_names && ModelSize::claude_family(name).is_some() => {
                Ok(Some(name.into()))
            }
            Some(size) => Ok(self.of_size(size, name)),
            None if self.name == PI_HARNESS => self.pi_models().resolve(Some(name)).map(Some),
            None => Ok(Some(name.into())),
        }
    }

    fn of_size(&mut self, size: ModelSize, name: &str) -> Option<String> {
        let harness = self.name;
        let model = match harness {
            PI_HARNESS => self.pi_models().of_size(size, name),
            _ => (self.kind.model_of_size)(size, &self.caller.env),
        };
        self.notes.extend(match &model {
            None => Some(format!(
                "{harness} has no model {name:?} with your provider, so it used its default. Define one in delegate.harnesses.{harness}.modelAliases."
            )),
            Some(model) => ModelSize::claude_family(name)
                .filter(|family| !model.to_lowercase().contains(family))
                .map(|_| format!("Your provider has no {name:?}, so the run had {model}.")),
        });
        model
    }

    /// Such a file was written for one vendor, so elsewhere its model is only a wish.
    fn of_foreign_file(&mut self, agent: &AgentDef, name: &str) -> Result<Option<String>, Refusal> {
        let is_at_home = self.name != PI_HARNESS && agent.format.to_string() == self.name && !name.contains(' ');
        if is_at_home || self.settings.model_aliases.contains_key(name) {
            return self.named(name);
        }
        if let Some(model) = self.pi_models().exactly(name).filter(|_| self.name == PI_HARNESS) {
            return Ok(Some(model));
        }
        let word = ModelSize::claude_family(name).unwrap_or(name);
        if let Some(size) = ModelSize::named(word) {
            return self.of_size(size, word).map_or_else(|| self.configured(), |model| Ok(Some(model)));
        }
        let (name, harness) = (text::one_line(name, 60), self.name);
        self.notes.push(format!("The agent's model {name:?} is not one of {harness}'s, so it used its default."));
        self.configured()
    }
}
