//! Creating, inspecting and editing agent files. An edit touches only the keys that it changes.

use std::path::Path;

use serde_json::{Value, json};

use super::agent::{self, Agent, Choice, FrontMatter};
use crate::controller::json::without_unset;
use crate::controller::project::{self, sha256, unwritable};
use crate::plan::agents::yaml;
use crate::run::{Refusal, limits};
use crate::store::files;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// What `create_agent` or `edit_agent` sets.
#[derive(Debug)]
pub struct AgentEdit {
    pub name: String,
    pub keys: FrontMatter,
    pub clears_artifact: bool,
    pub body: Option<String>,
}

/// The keys that are set. A null removes its key.
fn changes(AgentEdit { keys, clears_artifact, .. }: &AgentEdit) -> Result<Vec<(String, Value)>, Refusal> {
    let (has_pair, has_list) = (keys.model.is_some() || keys.think.is_some(), keys.models.is_some());
    if has_pair && has_list {
        return Err(Refusal::invalid("Give either `model` and `think`, or `models`, and not both."));
    }
    if keys.artifact.is_some() && *clears_artifact {
        return Err(Refusal::invalid("Give either `artifact` or `clearArtifact`, and not both."));
    }
    let removed = [("models", has_pair), ("model", has_list), ("think", has_list), ("artifact", *clears_artifact)];
    let set = without_unset(json!(keys));
    let removed = removed.into_iter().filter(|(_, goes)| *goes).map(|(key, _)| (key.to_owned(), Value::Null));
    Ok(set.as_object().cloned().into_iter().flatten().chain(removed).collect())
}

/// `matter` with the changed keys at its end, as JSON, which is YAML too.
fn edited(matter: &str, changes: &[(String, Value)]) -> String {
    let mut is_dropped = false;
    let kept = matter.split_inclusive('\n').filter(|line| {
        if line.starts_with('#') {
            return true;
        }
        if !line.starts_with([' ', '\u{a0}', '\t', '\n', '-', ']', '}']) {
            let key = line.split(':').next().unwrap_or_default().trim().trim_matches(['"', '\'']);
            is_dropped = changes.iter().any(|(changed, _)| changed == key);
        }
        !is_dropped
    });
    let added = changes.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| format!("{key}: {value}\n"));
    kept.map(String::from).chain(added).collect()
}

fn checked(name: &str, file: &str) -> Result<Agent, Refusal> {
    if file.len() > limits::AGENT_FILE_BYTES {
        let limit = limits::AGENT_FILE_BYTES / 1000;
        return Err(Refusal::over_limit(format!(
            "The agent's file would be over the limit of {limit} kB. Shorten `body`."
        )));
    }
    Agent::parse(name, file)
        .map_err(|fault| Refusal::invalid(format!("Nothing was written, because the file would be invalid: {fault}.")))
}

pub fn create(project: &Path, edit: &AgentEdit) -> Result<Value, Refusal> {
    let name = &edit.name;
    project::check_name("an agent", name)?;
    let file = format!("---\n{}---\n{}\n", edited("", &changes(edit)?), edit.body.as_deref().unwrap_or_default());
    let (agent, path) = (checked(name, &file)?, agent::path(project, name));
    files::write_once(&path, file.as_bytes()).map_err(|error| match path.symlink_metadata() {
        Ok(_) => {
            Refusal::invalid(format!("The agent {name} exists. Choose another name, or change it with `edit_agent`."))
        }
        Err(_) => unwritable(&path, error),
    })?;
    Ok(json!({"created": name, "models": agent.choices, "artifact": agent.written.artifact}))
}

/// Its bytes, and its text.
fn read(project: &Path, name: &str) -> Result<(Vec<u8>, String), Refusal> {
    agent::check_exists(project, name)?;
    let path = agent::path(project, name);
    let both =
        files::read_whole_text(&path, limits::AGENT_FILE_BYTES).and_then(|text| Ok((std::fs::read(&path)?, text)));
    both.map_err(|error| Refusal::unavailable(format!("Cannot read {}: {error}.", path.display())))
}

/// An invalid file is shown too, so that it can be mended.
pub fn inspect(project: &Path, name: &str) -> Result<Value, Refusal> {
    let (bytes, file) = read(project, name)?;
    let (matter, body) = yaml::parts(&file).unwrap_or(("", &file));
    let invalid = Agent::parse(name, &file).err().map(|fault| agent::invalid(name, &fault));
    Ok(
        json!({"name": name, "revision": sha256(&bytes), "frontmatter": matter.trim(), "body": body.trim(), "invalid": invalid}),
    )
}

pub fn edit(project: &Path, edit: &AgentEdit, expected_revision: &str) -> Result<Value, Refusal> {
    let name = &edit.name;
    let ((bytes, file), path) = (read(project, name)?, agent::path(project, name));
    if path.is_symlink() {
        return Err(Refusal::invalid(format!("{} is a link. Edit the file that it leads to by hand.", path.display())));
    }
    if sha256(&bytes) != expected_revision {
        return Err(Refusal::invalid(format!("{name} has changed since that revision. Call `inspect_agent` again.")));
    }
    let changes = changes(edit)?;
    if changes.is_empty() && edit.body.is_none() {
        return Err(Refusal::invalid("The edit is empty. Give at least one field to change."));
    }
    let (matter, body) = yaml::parts(&file).map_err(|fault| Refusal::invalid(agent::invalid(name, &fault)))?;
    let body = edit.body.as_ref().map_or(body.to_owned(), |body| format!("{}\n", body.replace("\r\n", "\n")));
    let mut new = format!("---\n{}---\n{body}", edited(matter, &changes));
    let choices: Vec<Choice> = checked(name, &new)?.choices;
    let has_list = edited(matter, &[("models".into(), Value::Null)]) != matter;
    if has_list && edit.keys.think.is_some() && edit.keys.model.is_none() {
        return Err(Refusal::invalid(format!(
            "{name} has a list of models. Give `models` anew, or `model` with `think`."
        )));
    }
    if bytes.windows(2).any(|pair| pair == b"\r\n") {
        new = new.replace('\n', "\r\n");
    }
    if bytes.starts_with(BYTE_ORDER_MARK.as_bytes()) {
        new.insert_str(0, BYTE_ORDER_MARK);
    }
    files::replace(&path, new.as_bytes()).map_err(|error| unwritable(&path, error))?;
    let set = changes.iter().filter(|(key, value)| !value.is_null() || key == "artifact").map(|(key, _)| key.as_str());
    let changed: Vec<_> = set.chain(edit.body.as_ref().map(|_| "body")).collect();
    let note = "It applies from the agent's next run. Live runs and published bases are as they were.";
    Ok(json!({"name": name, "revision": sha256(new.as_bytes()), "changed": changed, "models": choices, "note": note}))
}
