//! Agent files: `.pi/my-agents/<name>.md`, YAML front matter and a role. They are read afresh for each use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::other_keys::OtherKeys;
use crate::controller::project::{self, AGENTS};
use crate::controller::tasks::task_files::REQUIREMENTS;
use crate::engine::thinking_level;
use crate::run::{PI_HARNESS, Permission, Refusal, limits, text};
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub name: String,
    pub written: FrontMatter,
    /// At least one; the first is the default. Only a harness's may leave out a value.
    pub choices: Vec<Choice>,
    /// Absent for a pi process with pi's own permissions.
    pub tier: Option<(String, Permission)>,
    pub role: String,
    pub other_keys: OtherKeys,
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

/// The front matter, without its two `---` lines, and the body.
pub fn parts(file: &str) -> Result<(&str, &str), String> {
    let fault = || "it needs front matter between two `---` lines".to_owned();
    let (_, rest) =
        file.trim_start().split_once('\n').filter(|(first, _)| first.trim_end() == "---").ok_or_else(fault)?;
    let mut at = 0;
    for line in rest.split_inclusive('\n') {
        if line.trim_end() == "---" {
            return Ok((&rest[..at], &rest[at + line.len()..]));
        }
        at += line.len();
    }
    Err(fault())
}

fn yaml<T: serde::de::DeserializeOwned>(matter: &str) -> Result<T, String> {
    // The blank line stands for the opening `---`, so that line numbers are the file's.
    let matter = format!("\n{matter}");
    // Text from a web page can have no-break spaces, which YAML does not take for spaces.
    serde_saphyr::from_str(&matter).or_else(|_| serde_saphyr::from_str(&matter.replace('\u{a0}', " "))).map_err(
        |error| format!("its front matter is not valid: {}", text::one_line(&error.without_snippet().to_string(), 300)),
    )
}

impl Choice {
    fn checked(self, is_for_pi: bool) -> Result<Self, String> {
        let model = self.model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty());
        let think = thinking_level(self.think.as_deref())
            .map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?;
        let is_exact = |model: &str| {
            model.split_once('/').is_some_and(|(provider, id)| !provider.is_empty() && !id.is_empty())
                && !model.starts_with('-')
                && !model.contains(char::is_control)
        };
        match &model {
            _ if !is_for_pi => {}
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
        let mut written: FrontMatter = yaml(matter)?;
        let other_keys = OtherKeys::read(yaml::<BTreeMap<String, Value>>(matter)?)?;
        written.edit_markdown = written.edit_markdown.or(other_keys.edits_markdown);
        for value in [&mut written.description, &mut written.artifact, &mut written.harness] {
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
        let permission = written.permission.as_deref().map(|word| word.trim().parse::<Permission>()).transpose()?;
        let permission = other_keys.narrowed(permission, written.harness.is_some());
        let tier = match (written.harness.as_deref().map(str::to_lowercase), permission) {
            (None, None) => None,
            (Some(several), _) if several == "all" || several.contains(',') => {
                return Err("`harness` must name one harness".into());
            }
            (harness, permission) => {
                Some((harness.unwrap_or(PI_HARNESS.into()), permission.unwrap_or(Permission::Readonly)))
            }
        };
        let listed = written
            .models
            .clone()
            .unwrap_or_else(|| vec![Choice { model: written.model.clone(), think: written.think.clone() }]);
        let choices: Vec<_> =
            listed.into_iter().map(|choice| choice.checked(tier.is_none())).collect::<Result<_, _>>()?;
        if !(1..=limits::AGENT_MODELS).contains(&choices.len()) {
            return Err(format!("`models` must have 1 to {} entries", limits::AGENT_MODELS));
        }
        if let Some((_, repeated)) =
            choices.iter().enumerate().find(|(index, choice)| choices[..*index].contains(choice))
        {
            return Err(format!("`models` lists {} twice", repeated.describe()));
        }
        Ok(Self { name: name.to_owned(), written, choices, tier, role: role.trim().to_owned(), other_keys })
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
                self.name,
                listed.join("; ")
            ))
        })
    }

    pub fn facts(&self) -> Value {
        let (harness, permission) = self.tier.clone().unzip();
        json!({
            "name": self.name, "description": self.written.description, "model": self.choices[0].model,
            "think": self.choices[0].think, "models": self.choices, "artifact": self.written.artifact,
            "harness": harness, "permission": permission, "editMarkdown": self.written.edit_markdown,
            "ignoredKeys": self.other_keys.ignored,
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
