//! Agent files: `.pi/my-agents/<name>.md`, YAML front matter and a role. They are read afresh for each use.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::project::{self, AGENTS};
use crate::controller::tasks::task_files::REQUIREMENTS;
use crate::harness::kind_named;
use crate::plan::agents::{self, Access, AgentDef, Format, yaml};
use crate::run::{PI_HARNESS, Permission, Refusal, limits, slips, text, thinking_level};
use crate::store::files;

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
    /// This and `rounds` are only serialized, for `create_agent` and `edit_agent`. Read them from `Agent::def`.
    #[serde(skip_deserializing)]
    pub reviewer: Option<String>,
    #[serde(skip_deserializing)]
    pub rounds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub def: AgentDef,
    pub written: FrontMatter,
    /// At least one; the first is the default. A value that is absent is left to pi or the harness.
    pub choices: Vec<Choice>,
    /// Its file pins no model, or is not the controller's, so a dispatch may name any.
    pub takes_any_model: bool,
}

/// Each file's path, by the name of its agent, valid or not.
fn all_files(project: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    files::list(&project.join(AGENTS))
        .into_iter()
        .filter_map(|path| Some((agents::stem(Format::Controller, &path)?, path)))
}

pub fn names(project: &Path) -> Vec<String> {
    all_files(project).map(|(name, _)| name).collect()
}

/// As its file spells it. `code-reviewer` finds `Code_Reviewer.md`.
pub fn name_of(project: &Path, wanted: &str) -> Option<String> {
    names(project)
        .into_iter()
        .filter(|name| slips::plain(name) == slips::plain(wanted))
        .min_by_key(|name| name != wanted)
}

/// Where its file is, or would be made.
pub fn path(project: &Path, name: &str) -> PathBuf {
    let name = name_of(project, name).unwrap_or(name.into());
    all_files(project)
        .find(|(own, _)| *own == name)
        .map_or_else(|| project.join(AGENTS).join(format!("{name}.md")), |(_, path)| path)
}

impl Choice {
    fn checked(self) -> Result<Self, String> {
        let model = self.model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty());
        let think = thinking_level(self.think.as_deref())
            .map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?;
        if let Some(model) = model.as_ref().filter(|model| model.starts_with('-') || model.contains(char::is_control)) {
            return Err(format!("{:?} is not a model name", text::one_line(model, 80)));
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
        let (def, matter) = (yaml::parse(name, file)?, yaml::parts(file)?.0);
        let (mut written, keys): (FrontMatter, yaml::Keys) = (yaml::read(matter)?, yaml::read(matter)?);
        let spelt_otherwise = || keys.iter().find(|(key, _)| slips::plain(key) == "editmarkdown")?.1.as_bool();
        written.edit_markdown = written.edit_markdown.or_else(spelt_otherwise);
        written.description = Some(def.description.clone());
        let folder =
            written.artifact.as_deref().map(|folder| folder.trim().trim_start_matches("./").trim_end_matches('/'));
        written.artifact = folder.filter(|folder| !folder.is_empty()).map(String::from);
        match written.artifact.as_deref() {
            Some(REQUIREMENTS) => {
                return Err(format!("`artifact` cannot be {REQUIREMENTS:?}, which is the tracker's own folder"));
            }
            Some(folder) => project::check_name("an artifact folder", folder)
                .map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?,
            None => {}
        }
        let listed = written.models.clone().unwrap_or_else(|| {
            vec![Choice { model: def.model.clone(), think: written.think.clone().or(def.thinking.clone()) }]
        });
        let choices: Vec<_> = listed.into_iter().map(|choice| choice.checked()).collect::<Result<_, _>>()?;
        if !(1..=limits::AGENT_MODELS).contains(&choices.len()) {
            return Err(format!("`models` must have 1 to {} entries", limits::AGENT_MODELS));
        }
        if let Some((_, repeated)) =
            choices.iter().enumerate().find(|(index, choice)| choices[..*index].contains(choice))
        {
            return Err(format!("`models` lists {} twice", repeated.describe()));
        }
        Ok(Self { def, written, takes_any_model: choices[0].model.is_none(), choices })
    }

    /// For any other agent of the catalog. One that has a tier or a list of tools runs on a harness, where those hold.
    pub fn of_catalog(mut def: AgentDef) -> Result<Self, Refusal> {
        if def.access != Access::Own || def.tools.is_some() || !def.harnesses.is_empty() {
            let harness = def.harnesses.first().cloned().unwrap_or(PI_HARNESS.into());
            let unknown = || Refusal::invalid(format!("The permission of {} is no tier on {harness}.", def.name));
            def.access = Access::Tier(def.tier_on(kind_named(&harness)).ok_or_else(unknown)?.0);
            def.harnesses = vec![harness];
        }
        let written = FrontMatter { edit_markdown: Some(true), ..FrontMatter::default() };
        let choices = vec![Choice { model: None, think: def.thinking.clone() }];
        Ok(Self { def, written, choices, takes_any_model: true })
    }

    /// Absent for a pi process with pi's own permissions, as is [`Self::tier`].
    pub fn harness(&self) -> Option<&String> {
        self.def.harnesses.first()
    }

    pub fn tier(&self) -> Option<Permission> {
        if let Access::Tier(tier) = self.def.access { Some(tier) } else { None }
    }

    pub fn read(project: &Path, name: &str) -> Result<Self, String> {
        let file = files::read_whole_text(&path(project, name), limits::AGENT_FILE_BYTES);
        Self::parse(name, &file.map_err(|error| format!("it cannot be read: {error}"))?)
    }

    /// The default, or the listed pair that was asked for.
    pub fn choose(&self, asked: Choice) -> Result<Choice, Refusal> {
        let asked = Choice { think: asked.think.map(|level| level.to_lowercase()), ..asked };
        if self.takes_any_model {
            let Choice { model, think } = self.choices[0].clone();
            return Ok(Choice { model: asked.model.or(model), think: asked.think.or(think) });
        }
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

    /// It changes with anything in the file that bears on a run.
    pub fn digest(&self) -> String {
        text::head(&project::sha256(format!("{self:?}").as_bytes()), 16).to_owned()
    }

    pub fn facts(&self) -> Value {
        json!({
            "name": self.def.name, "description": self.written.description, "model": self.choices[0].model,
            "think": self.choices[0].think, "models": self.choices, "artifact": self.written.artifact,
            "harness": self.harness(), "permission": self.tier(), "editMarkdown": self.written.edit_markdown,
            "reviewer": self.def.reviewer, "rounds": self.def.rounds, "host": self.def.host, "ignoredKeys": self.def.ignored,
        })
    }
}

pub fn invalid(name: &str, fault: &str) -> String {
    format!("The agent file {AGENTS}/{}.md is invalid: {fault}.", text::one_line(name, 100))
}

pub fn check_exists(project: &Path, name: &str) -> Result<(), Refusal> {
    let known = names(project);
    if name_of(project, name).is_some() {
        return Ok(());
    }
    let advice = match known.is_empty() {
        true => "This project has none; make one with `create_agent` or /split-agent.".to_owned(),
        false => format!("Name one of: {}.", text::listed(&known, known.len())),
    };
    Err(Refusal::invalid(format!("There is no agent {:?}. {advice}", text::one_line(name, 60))))
}
