//! Agent files: `.pi/my-agents/<name>.md`, YAML front matter and a role. They are read afresh for each use.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::project::{self, AGENTS};
use crate::controller::tasks::task_files::REQUIREMENTS;
use crate::plan::agents::{Access, AgentDef, yaml};
use crate::run::{Permission, Refusal, limits, slips, text, thinking_level};
use crate::store::{files, front_matter};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub model: Option<String>,
    pub think: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrontMatter {
    pub description: Option<String>,
    pub model: Option<String>,
    pub think: Option<String>,
    pub models: Option<Vec<Choice>>,
    pub artifact: Option<String>,
    pub harness: Option<String>,
    pub permission: Option<String>,
    pub edit_markdown: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub def: AgentDef,
    pub written: FrontMatter,
    /// At least one; the first is the default. Only a harness's may leave out a value.
    pub choices: Vec<Choice>,
}

pub fn path(project: &Path, name: &str) -> PathBuf {
    project.join(AGENTS).join(format!("{name}.md"))
}

/// What their files are named, valid or not.
pub fn names(project: &Path) -> Vec<String> {
    let names = files::list(&project.join(AGENTS)).into_iter().map(|path| files::name(&path));
    let names = names.filter_map(|name| name.strip_suffix(".md").map(String::from));
    names.filter(|name| !name.starts_with('.') && !name.eq_ignore_ascii_case("readme")).collect()
}

/// The front matter and the body.
pub fn parts(file: &str) -> Result<(&str, &str), String> {
    front_matter::split(file).ok_or_else(|| "it needs front matter between two `---` lines".to_owned())
}

impl Choice {
    fn checked(self, access: &Access) -> Result<Self, String> {
        let model = self.model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty());
        let think = thinking_level(self.think.as_deref())
            .map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?;
        let is_exact = |model: &str| {
            model.split_once('/').is_some_and(|(provider, id)| !provider.is_empty() && !id.is_empty())
                && !model.starts_with('-')
                && !model.contains(char::is_control)
        };
        match &model {
            _ if *access != Access::Own => {}
            Some(model) if !is_exact(model) => {
                return Err(format!("the model {:?} is not `provider/id`", text::one_line(model, 80)));
            }
            Some(_) if think.is_some() => {}
            _ => return Err("it needs `model` and `think`, or `models` with both in each entry".into()),
        }
        Ok(Self { model, think })
    }

    fn describe(&self) -> String {
        format!(
            "{} with think {}",
            self.model.as_deref().unwrap_or("the default model"),
            self.think.as_deref().unwrap_or("unset")
        )
    }
}

impl Agent {
    /// The error completes "The file is invalid:".
    pub fn parse(name: &str, file: &str) -> Result<Self, String> {
        let (matter, role) = parts(file)?;
        let (mut written, keys): (FrontMatter, yaml::Keys) = (yaml::read(matter)?, yaml::read(matter)?);
        let def = yaml::define(name, &keys, role)?;
        let spelt_otherwise = || keys.iter().find(|(key, _)| slips::plain(key) == "editmarkdown")?.1.as_bool();
        written.edit_markdown = written.edit_markdown.or_else(spelt_otherwise);
        for value in [&mut written.description, &mut written.artifact] {
            *value = value.as_deref().map(str::trim).filter(|value| !value.is_empty()).map(String::from);
        }
        if written.description.is_none() {
            return Err("it needs a `description`".into());
        }
        if role.trim().is_empty() {
            return Err("it needs the agent's instructions after the front matter".into());
        }
        match written.artifact.as_deref() {
            Some(REQUIREMENTS) => {
                return Err(format!("`artifact` cannot be {REQUIREMENTS:?}, which is the tracker's own folder"));
            }
            Some(folder) => project::check_name("an artifact folder", folder)
                .map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?,
            None => {}
        }
        let listed = written
            .models
            .clone()
            .unwrap_or_else(|| vec![Choice { model: written.model.clone(), think: written.think.clone() }]);
        let choices: Vec<_> = listed.into_iter().map(|choice| choice.checked(&def.access)).collect::<Result<_, _>>()?;
        if !(1..=limits::AGENT_MODELS).contains(&choices.len()) {
            return Err(format!("`models` must have 1 to {} entries", limits::AGENT_MODELS));
        }
        if let Some((_, repeated)) =
            choices.iter().enumerate().find(|(index, choice)| choices[..*index].contains(choice))
        {
            return Err(format!("`models` lists {} twice", repeated.describe()));
        }
        let description = written.description.clone().unwrap_or_default();
        Ok(Self { def: AgentDef { description, ..def }, written, choices })
    }

    /// Absent for a pi process with pi's own permissions, as is [`Self::tier`].
    pub fn harness(&self) -> Option<&String> {
        self.def.harnesses.first()
    }

    pub fn tier(&self) -> Option<Permission> {
        if let Access::Tier(tier) = self.def.access { Some(tier) } else { None }
    }

    pub fn read(project: &Path, name: &str) -> Result<Self, String> {
        if !project::is_plain_name(name) {
            return Err("its name must be lower-case letters, digits and hyphens, starting with a letter".into());
        }
        let file = files::read_whole_text(&path(project, name), limits::AGENT_FILE_BYTES);
        Self::parse(name, &file.map_err(|error| format!("it cannot be read: {error}"))?)
    }

    pub fn find(project: &Path, name: &str) -> Result<Self, Refusal> {
        check_exists(project, name)?;
        Self::read(project, name).map_err(|fault| Refusal::invalid(invalid(name, &fault)))
    }

    /// The default, or the listed pair that was asked for.
    pub fn choose(&self, asked: Choice) -> Result<Choice, Refusal> {
        let asked = Choice { think: asked.think.map(|level| level.to_lowercase()), ..asked };
        let found = self.choices.iter().find(|choice| asked == Choice::default() || **choice == asked);
        found.cloned().ok_or_else(|| {
            let listed: Vec<_> = self.choices.iter().map(Choice::describe).collect();
            let asked = text::one_line(&asked.describe(), 200);
            Refusal::invalid(format!(
                "{} does not list {asked}. Give `model` and `think` as one of: {}.",
                self.def.name,
                listed.join("; ")
            ))
        })
    }

    pub fn facts(&self) -> Value {
        json!({
            "name": self.def.name, "description": self.written.description, "model": self.choices[0].model,
            "think": self.choices[0].think, "models": self.choices, "artifact": self.written.artifact,
            "harness": self.harness(), "permission": self.tier(), "editMarkdown": self.written.edit_markdown,
            "ignoredKeys": self.def.warnings,
        })
    }
}

pub fn invalid(name: &str, fault: &str) -> String {
    format!("The agent file {AGENTS}/{}.md is invalid: {fault}.", text::one_line(name, 100))
}

pub fn check_exists(project: &Path, name: &str) -> Result<(), Refusal> {
    let known = names(project);
    if known.iter().any(|known| known == name) {
        return Ok(());
    }
    let advice = match known.is_empty() {
        true => "This project has none; make one with `create_agent` or /split-agent.".to_owned(),
        false => format!("Name one of: {}.", text::listed(&known, known.len())),
    };
    Err(Refusal::invalid(format!("There is no agent {:?}. {advice}", text::one_line(name, 60))))
}

/// Each agent, and each invalid file with its reason.
pub fn list(project: &Path) -> Value {
    let facts = |name: String| match Agent::read(project, &name) {
        Ok(agent) => agent.facts(),
        Err(fault) => json!({"name": name, "invalid": invalid(&name, &fault)}),
    };
    names(project).into_iter().map(facts).collect()
}
