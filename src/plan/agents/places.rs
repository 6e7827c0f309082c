//! Where agent files lie, and which tool's format each place has.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::harness;
use crate::run::{Env, limits};
use crate::store::{Home, files};
use crate::workspace;

pub const CONTROLLER_AGENTS: &str = ".pi/my-agents";
const SHARED: &str = "shared";
const FOLDER_DEPTH: usize = 6;
/// Such files lie among the agents, and are none.
const OTHER_FILES: [&str; 8] =
    ["readme", "license", "changelog", "contributing", "agents", "claude", "gemini", "skill"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Template,
    Controller,
    /// That of pi-subagents and @tintinweb/pi-subagents.
    Pi,
    Claude,
    Codex,
    OpenCode,
    Gemini,
    Copilot,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Builtin,
    User,
    Project,
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Format {
    pub fn is_foreign(self) -> bool {
        !matches!(self, Self::Template | Self::Controller)
    }
}

/// A folder of agent files, or one of OpenCode's settings files.
pub struct Place {
    pub source: Source,
    pub format: Format,
    pub path: PathBuf,
}

/// All but the templates' places. Of two agents with one name, that of the earlier place counts.
pub fn of_other_agents(home: &Home, cwd: &Path, env: &Env) -> Vec<Place> {
    let config = |variable, name| harness::config_folder(env, variable, name);
    let (user, opencode) = (config("HOME", ""), config("XDG_CONFIG_HOME", ".config").join("opencode"));
    let of_opencode = |folder: &Path, settings: &Path| {
        let paths = [
            folder.join("agents"),
            folder.join("agent"),
            settings.join("opencode.json"),
            settings.join("opencode.jsonc"),
        ];
        paths.map(|path| (Format::OpenCode, path))
    };
    let mut of_user = vec![
        (Format::Pi, home.agents_of_pi()),
        (Format::Pi, user.join(".agents")),
        (Format::Claude, config("CLAUDE_CONFIG_DIR", ".claude").join("agents")),
        (Format::Codex, config("CODEX_HOME", ".codex").join("agents")),
        (Format::Gemini, config("GEMINI_CLI_HOME", "").join(".gemini/agents")),
        (Format::Copilot, config("COPILOT_HOME", ".copilot").join("agents")),
    ];
    let named = |variable| env.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    of_user.extend(named("OPENCODE_CONFIG_DIR").iter().flat_map(|folder| of_opencode(folder, folder)));
    of_user.extend(named("OPENCODE_CONFIG").map(|file| (Format::OpenCode, file)));
    of_user.extend(of_opencode(&opencode, &opencode));
    let of_folder = |folder: &Path| {
        let named = [
            (Format::Pi, ".pi/agents"),
            (Format::Pi, ".agents"),
            (Format::Claude, ".claude/agents"),
            (Format::Codex, ".codex/agents"),
            (Format::Gemini, ".gemini/agents"),
            (Format::Copilot, ".github/agents"),
        ];
        let own = folder.join(".opencode");
        let inner_settings = ["opencode.json", "opencode.jsonc"].map(|name| (Format::OpenCode, own.join(name)));
        named
            .map(|(format, name)| (format, folder.join(name)))
            .into_iter()
            .chain(of_opencode(&own, folder))
            .chain(inner_settings)
    };
    let nearest_first = workspace::folders_down_to(cwd).into_iter().rev().flat_map(of_folder);
    // pi may have been started in the home folder.
    let of_project: Vec<_> = [(Format::Controller, cwd.join(CONTROLLER_AGENTS))]
        .into_iter()
        .chain(nearest_first.filter(|place| !of_user.contains(place)))
        .collect();
    let placed = |source, places: Vec<_>| places.into_iter().map(move |(format, path)| Place { source, format, path });
    placed(Source::Project, of_project).chain(placed(Source::User, of_user)).collect()
}

/// The name of the agent in `file` unless the file names another, if it can hold one.
pub fn stem(format: Format, file: &Path) -> Option<String> {
    let (name, ending) = (files::name(file), if format == Format::Codex { ".toml" } else { ".md" });
    let without = |name: &str, ending: &str| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        end.eq_ignore_ascii_case(ending).then(|| stem.to_owned())
    };
    let stem = without(&name, ending)?;
    let others = if format.is_foreign() { &OTHER_FILES[..] } else { &OTHER_FILES[..1] };
    let is_other = stem.starts_with('.') || others.iter().any(|other| stem.eq_ignore_ascii_case(other));
    match format.is_foreign() {
        _ if is_other => None,
        true if without(&stem, ".chain").is_some() => None,
        true => without(&stem, ".agent").or(Some(stem)),
        false => Some(stem),
    }
}

impl Place {
    /// With the stem of each.
    pub fn files(&self) -> Vec<(String, PathBuf)> {
        let depth = if self.format == Format::Controller { 1 } else { FOLDER_DEPTH };
        let walk =
            walkdir::WalkDir::new(&self.path).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
        let holds_no_agents = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            name.starts_with('.') || name == "skills" || name == "node_modules"
        };
        let entries = walk.into_iter().filter_entry(|entry| !holds_no_agents(entry)).flatten();
        let paths = entries.take(limits::FILES_IN_AN_AGENT_FOLDER).map(walkdir::DirEntry::into_path);
        paths.filter_map(|path| Some((stem(self.format, &path)?, path))).collect()
    }

    /// Other tools keep plans, rules and notes there too.
    pub fn is_shared_folder(&self) -> bool {
        self.path.ends_with(".agents")
    }
}

/// The harness that the templates in `folder` are for, unless they are for all.
pub fn harness_of(folder: &Path) -> Option<String> {
    Some(folder.file_name()?.to_string_lossy().to_lowercase()).filter(|name| name != SHARED)
}

/// With the harness that each is for: those for all first.
pub fn template_files([legacy, current]: [PathBuf; 2]) -> Vec<(Option<String>, PathBuf)> {
    let mut below: Vec<_> =
        files::list(&current).into_iter().filter(|path| path.is_dir()).map(|path| (harness_of(&path), path)).collect();
    below.sort();
    let folders = [(None, legacy), (None, current)].into_iter().chain(below);
    let all =
        folders.flat_map(|(harness, folder)| files::list(&folder).into_iter().map(move |path| (harness.clone(), path)));
    all.filter(|(_, path)| stem(Format::Template, path).is_some()).collect()
}
