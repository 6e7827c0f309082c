//! One agent of the catalog: where its file is, and what that file came to.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::definition::{Access, AgentDef};
use super::places::{self, Format, Place, Source};
use super::{foreign, template, yaml};
use crate::harness;
use crate::run::{limits, slips, text};
use crate::store::files;

pub struct Entry {
    pub name: String,
    pub source: Source,
    pub format: Format,
    /// For a template that serves only one.
    pub harness: Option<String>,
    pub path: PathBuf,
    pub agent: Result<AgentDef, String>,
    /// Its other names.
    aliases: Vec<String>,
}

pub(super) fn read(path: &Path) -> Result<String, String> {
    files::read_whole_text(path, limits::AGENT_FILE_BYTES).map_err(|error| format!("since it cannot be read: {error}"))
}

fn agents_in_settings(path: &Path) -> Map<String, Value> {
    harness::read_json_config(path)
        .ok()
        .and_then(|settings| settings.get("agent")?.as_object().cloned())
        .unwrap_or_default()
}

impl Entry {
    /// A broken file stands for the name that it seems to have, and for its file's, so that no other agent runs in its place.
    fn new(source: Source, format: Format, path: PathBuf, stem: &str, agent: Result<AgentDef, String>) -> Self {
        let (name, aliases) = match &agent {
            Ok(agent) => (agent.name.clone(), agent.aliases.clone()),
            Err(_) => {
                let intended = files::read_text(&path, 4096).ok().and_then(|start| template::intended_name(&start));
                (intended.unwrap_or_else(|| text::one_line(stem, 100)), vec![stem.to_owned()])
            }
        };
        Self { name, source, format, harness: None, path, agent, aliases }
    }

    pub(super) fn of_template(
        source: Source,
        harness: Option<String>,
        path: PathBuf,
        file: Result<String, String>,
    ) -> Self {
        let stem = places::stem(Format::Template, &path).unwrap_or_default();
        Self {
            harness,
            ..Self::new(source, Format::Template, path, &stem, file.and_then(|file| template::parse(&file)))
        }
    }

    pub(super) fn all_at(places: &[Place]) -> Vec<Self> {
        let mut entries: Vec<_> = places.iter().flat_map(Self::all_in).collect();
        for (name, keys) in
            places.iter().filter(|place| place.path.is_file()).flat_map(|place| agents_in_settings(&place.path))
        {
            let limits = foreign::of_keys(Format::OpenCode, &name, keys.as_object().cloned().unwrap_or_default());
            let is_meant = |entry: &Self| entry.format == Format::OpenCode && entry.name == name;
            entries.retain(|entry| limits.is_some() || !is_meant(entry));
            for entry in entries.iter_mut().filter(|entry| is_meant(entry)) {
                match (&mut entry.agent, &limits) {
                    (Ok(agent), Some(Ok(limits))) => foreign::narrow(agent, limits),
                    (agent, Some(Err(fault))) => *agent = Err(fault.clone()),
                    _ => {}
                }
            }
        }
        entries
    }

    fn all_in(place: &Place) -> Vec<Self> {
        let Place { source, format, path } = place;
        let entry = |stem: &str, path, agent| Self::new(*source, *format, path, stem, agent);
        if path.is_file() {
            let of_settings = |(name, keys): (&String, &Value)| {
                let mut keys = keys.as_object().filter(|keys| keys.contains_key("prompt"))?.clone();
                let named = keys["prompt"].as_str()?.strip_prefix("{file:").and_then(|name| name.strip_suffix('}'));
                match named.map(|name| read(&path.with_file_name(name))) {
                    Some(Err(fault)) => return Some(entry(name, path.clone(), Err(fault))),
                    Some(Ok(prompt)) => keys["prompt"] = prompt.into(),
                    None => {}
                }
                Some(entry(name, path.clone(), foreign::of_keys(*format, name, keys)?))
            };
            return agents_in_settings(path).iter().filter_map(of_settings).collect();
        }
        let of_file = |(stem, path): (String, PathBuf)| {
            let agent = match (read(&path), format) {
                (Err(fault), _) => Err(fault),
                (Ok(file), Format::Controller) => yaml::parse(&stem, &file).map_err(|fault| format!("since {fault}")),
                (Ok(file), Format::Codex) => foreign::parse_toml(&stem, &file)?,
                (Ok(file), _) => foreign::parse_markdown(*format, &stem, &file)?,
            };
            let is_a_note =
                place.is_shared_folder() && !agent.as_ref().is_ok_and(|agent| !agent.description.is_empty());
            (!is_a_note).then(|| entry(&stem, path, agent))
        };
        place.files().into_iter().filter_map(of_file).collect()
    }

    /// It reaches this entry even where another has its plain name.
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.format, self.name)
    }

    /// `plain` is as by [`slips::plain`], so `code_reviewer` is `Code Reviewer`.
    pub(super) fn has_name(&self, plain: &str) -> bool {
        slips::plain(&self.name) == plain
    }

    pub(super) fn has_other_name(&self, name: &str, plain: &str) -> bool {
        self.aliases.iter().any(|alias| slips::plain(alias) == plain)
            || name.contains('/') && slips::plain(&self.qualified_name()) == plain
    }

    pub fn serves(&self, harness_names: &[String]) -> bool {
        self.harness.as_ref().is_none_or(|harness| harness_names.contains(harness))
    }

    fn noun(&self) -> &str {
        if self.format == Format::Template { "template" } else { "agent file" }
    }

    pub fn fault(&self) -> Option<String> {
        self.agent
            .as_ref()
            .err()
            .map(|fault| format!("The {} {} is broken, {fault}.", self.noun(), self.path.display()))
    }

    pub fn warnings(&self) -> Vec<String> {
        let Ok(AgentDef { warnings, ignored, name, .. }) = &self.agent else { return Vec::new() };
        let ignored = (!ignored.is_empty())
            .then(|| format!("Of the agent {name}, these are not honoured: {}.", text::listed(ignored, ignored.len())));
        let warnings =
            warnings.iter().map(|warning| format!("In the {} {}, {warning}.", self.noun(), self.path.display()));
        let is_guarded =
            self.format == Format::Controller && self.agent.as_ref().is_ok_and(|agent| agent.access == Access::Own);
        let guards = is_guarded.then(|| {
            format!("The guards on the agent {name}, such as that on Markdown files, hold only under the controller.")
        });
        warnings.chain(ignored).chain(guards).collect()
    }
}
