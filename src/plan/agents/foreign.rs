//! Other tools' agent files, as they really are: many are not valid YAML. Their hooks, MCP servers and bypass modes are
//! not adopted. Whatever may be a limit and cannot be kept to makes the agent read-only.

use serde_json::{Map, Value};

use super::definition::{Access, AgentDef};
use super::keys::{self, Read};
use super::places::Format;
use super::tool_list::{self, ToolList};
use crate::run::{Permission, THINKING_LEVELS, lowest, slips, text};
use crate::store::front_matter::{self, Field};

/// They concern only that tool's own screen or lists.
const COSMETIC_KEYS: &str = "color displayname argumenthint target mode kind hidden advertise userinvocable userinvokable \
    disablemodelinvocation infer nicknamecandidates background runinbackground async version author tags category package \
    defaultprogress";
/// They sound like limits, and leaving them out lets the agent do no more than its file says.
const HARMLESS_KEYS: &str = "agents allowedagents allowedsubagents allownestedsubagents maxsubagentdepth maxtokens \
    tooltimeoutms promptmode systempromptmode defaultreads subagentonlyextensions";
/// They put the agent in another place, whose limits we do not know.
const ELSEWHERE_KEYS: [&str; 2] = ["machine", "launcher"];
const LIMITING_KEYS: [&str; 5] = ["tools", "disallowedTools", "permission", "permissionMode", "sandbox_mode"];
/// Descriptions hold example dialogues, whose lines look like keys.
const DIALOGUE_KEYS: [&str; 9] =
    ["user", "assistant", "agent", "context", "example", "examples", "commentary", "note", "response"];
const PREAMBLE_LINES: usize = 40;

/// `None` for a file that is no agent, or whose agent is turned off. `stem` is its name without the extension.
pub fn parse_markdown(format: Format, stem: &str, file: &str) -> Option<Result<AgentDef, String>> {
    let file = text::clean(file);
    let Some(file) = without_preamble(&file) else {
        let has_limit = |line: &str| {
            line.split_once(':').is_some_and(|(key, _)| slips::is_limit(key) && key.starts_with(char::is_lowercase))
        };
        if file.lines().take(PREAMBLE_LINES).any(has_limit) {
            return Some(Err("line 1: its keys need to stand between two `---` lines".into()));
        }
        let is_agent = matches!(format, Format::Pi | Format::OpenCode | Format::Copilot) && !file.trim().is_empty();
        return is_agent.then(|| define(format, stem, &[], &file)).flatten();
    };
    match (front_matter::parse(file, |_| true), front_matter::split(file)) {
        (Some(document), _) => define(format, stem, &with_whole_description(document.fields), &document.body),
        (None, Some((_, body))) => define(format, stem, &[], body),
        (None, None) => Some(Err("line 1: its front matter lacks the closing `---`".into())),
    }
}

pub fn parse_toml(stem: &str, file: &str) -> Option<Result<AgentDef, String>> {
    match toml::from_str::<Map<_, _>>(file) {
        Ok(keys) if keys.is_empty() => None,
        Ok(keys) => of_keys(Format::Codex, stem, keys),
        Err(error) => Some(Err(format!("since it is not TOML: {}", text::one_line(error.message(), 200)))),
    }
}

/// For the formats in which the instructions are one of the keys.
pub fn of_keys(format: Format, name: &str, mut keys: Map<String, Value>) -> Option<Result<AgentDef, String>> {
    let body = ["developer_instructions", "prompt"].iter().find_map(|key| keys.shift_remove(*key)).unwrap_or_default();
    let fields: Vec<_> = keys.into_iter().map(|(key, value)| Field::of(&key, value)).collect();
    define(format, name, &fields, body.as_str().unwrap_or_default())
}

/// OpenCode's settings can limit an agent whose file is elsewhere. `limits` are those settings, read as an agent.
pub fn narrow(agent: &mut AgentDef, limits: &AgentDef) {
    if let Some(allowed) = &limits.tools {
        agent.tools = Some(agent.tools.take().unwrap_or_else(ToolList::all).within(allowed));
    }
    agent.max_turns = lowest([agent.max_turns, limits.max_turns]);
    if limits.is_read_only() || agent.tools.as_ref().is_some_and(ToolList::only_reads) {
        agent.access = Access::Tier(Permission::Readonly);
    }
}

/// From the front matter on, if there is any. A comment or a code fence may come before it.
fn without_preamble(file: &str) -> Option<&str> {
    let mut rest = file.trim_start();
    for place in 0..PREAMBLE_LINES {
        let (line, after) = rest.split_once('\n')?;
        let has_key = after.trim_start().split_once(':').is_some_and(|(key, _)| is_key(key));
        if line.trim() == "---" && (place == 0 || has_key) {
            return Some(rest);
        }
        rest = after;
    }
    None
}

fn is_key(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// Joins the lines over which a description runs on.
fn with_whole_description(fields: Vec<Field>) -> Vec<Field> {
    let mut joined: Vec<Field> = Vec::new();
    for field in fields {
        let line = field.key.as_deref().unwrap_or(field.text());
        let is_limit = field.key.as_deref().is_some_and(slips::is_limit) || slips::starts_with_a_limit(line);
        let is_prose = !field.key.as_deref().is_some_and(is_key) || DIALOGUE_KEYS.contains(&field.plain_key().as_str());
        match joined.last_mut().filter(|last| last.is("description") && !is_limit) {
            Some(last) if is_prose || field.indent > last.indent => last.absorb(&field),
            _ => joined.push(field),
        }
    }
    joined
}

fn define(format: Format, stem: &str, fields: &[Field], body: &str) -> Option<Result<AgentDef, String>> {
    let says = |key: &str, word: &str| fields.iter().any(|field| field.is(key) && field.word() == word);
    if says("enabled", "false") || says("disable", "true") || says("disabled", "true") || says("kind", "remote") {
        return None;
    }
    let agent = AgentDef { format, instructions: body.trim().into(), ..AgentDef::default() };
    let mut reading = Reading { agent, tools: ToolList::all(), lists_tools: false, tier: None };
    let read = fields.iter().try_for_each(|field| {
        let place = if field.line > 0 { format!("line {}: ", field.line) } else { "since ".to_owned() };
        reading.read(field).map_err(|fault| place + &fault)
    });
    Some(read.map(|()| reading.finish(stem)))
}

struct Reading {
    agent: AgentDef,
    tools: ToolList,
    /// The file allows only tools that it names, or forbids some.
    lists_tools: bool,
    tier: Option<Permission>,
}

impl Reading {
    fn read(&mut self, field: &Field) -> Result<(), String> {
        let (key, word, written) = (field.plain_key(), field.word(), keys::as_written(field));
        let is_among = |keys: &str| keys.split_whitespace().any(|known| known == key);
        match key.as_str() {
            _ if field.key.is_none() => return Err(format!("{:?} is not `key: value`", text::one_line(word, 60))),
            "name" => self.agent.name = text::one_line(word, 100),
            "harness" => self.agent.harnesses = field.items(&word.to_lowercase()),
            "tools" | "allowedtools" | "permission" if field.map().is_some() => self.read_switches(field)?,
            // Claude Code takes a blank list for none at all, and pi-subagents for an empty one.
            "tools" | "allowedtools"
                if field.items(word).is_empty() && word != "[]" && self.agent.format == Format::Claude => {}
            "tools" | "allowedtools" if qualifies_all(field) => {
                self.agent.warnings.push(format!("`{written}` is no list of names, so the agent is read-only"));
                self.lower_to(Permission::Readonly);
            }
            "tools" | "allowedtools" => self.allow_only(&tool_names(field)),
            "disallowedtools" | "excludetools" if field.map().is_some() => {
                return Err(format!("`{written}` must be a list"));
            }
            // It gets none of the extensions' tools, although their handlers still run.
            "isolated" | "extensions" | "excludeextensions"
                if word != if key == "isolated" { "false" } else { "true" } =>
            {
                self.lists_tools = true;
                self.agent.ignored.push(written);
            }
            "acceptancerole" if word == "writer" => {}
            "acceptancerole" => self.lower_to(Permission::Readonly),
            "runner" => self.read_runner(field)?,
            "disallowedtools" | "excludetools" => tool_names(field).iter().try_for_each(|name| self.forbid(name))?,
            "readonly" if word != "false" => self.lower_to(Permission::Readonly),
            "permission" | "permissionmode" | "sandbox" | "sandboxmode" => match slips::foreign_tier(word) {
                _ if ["default", "allow"].contains(&word) => {}
                Ok(Permission::Danger) => self.agent.ignored.push(format!("{written}: {word}")),
                Ok(Permission::Edit) if key == "permissionmode" => {}
                tier => self.lower_to(tier.unwrap_or(Permission::Readonly)),
            },
            _ if key == "readonly" || is_among(COSMETIC_KEYS) && slips::tier_named(word).is_none() => {}
            _ => match keys::read(&mut self.agent, field) {
                Ok(Read::Taken) => {}
                Ok(Read::Unknown) if may_limit(&written) && !is_among(HARMLESS_KEYS) => {
                    self.agent.warnings.push(format!("`{written}` may be a limit, so the agent is read-only"));
                    self.lower_to(Permission::Readonly);
                }
                Err(fault) if slips::may_limit(&written) => return Err(fault),
                _ => self.agent.ignored.push(written),
            },
        }
        Ok(())
    }

    /// pi-subagents' way of running an agent on another CLI.
    fn read_runner(&mut self, field: &Field) -> Result<(), String> {
        let adapter = field.map().and_then(|runner| runner.get("adapter")?.as_str()).unwrap_or_default();
        let harness = ["claude", "codex"].into_iter().find(|harness| adapter.starts_with(harness));
        self.agent.harnesses = vec![harness.ok_or("its `runner` is none of our harnesses")?.into()];
        self.lower_to(if adapter.ends_with("-writer") { Permission::Edit } else { Permission::Readonly });
        Ok(())
    }

    fn lower_to(&mut self, tier: Permission) {
        self.tier = lowest([self.tier, Some(tier)]);
    }

    fn allow_only(&mut self, names: &[String]) {
        let (mut listed, unknown) = ToolList::of(names);
        if self.agent.format == Format::Copilot && listed.names().iter().any(|tool| tool == "edit") {
            listed = listed.with_write_as_edit();
        }
        self.lists_tools |= !names.iter().any(|name| name == "*" || name == "all");
        self.tools = listed.within(&self.tools);
        self.agent.ignored.extend(unknown.iter().map(|name| text::one_line(name, 60)));
    }

    fn forbid(&mut self, name: &str) -> Result<(), String> {
        let (left, is_rule) = (self.tools.clone().without(name), name.contains('('));
        if is_rule && left.names().first().is_none_or(|first| first != "read") {
            return Err(format!("{name} forbids reading some files, which we cannot keep to"));
        }
        let shown = text::one_line(name, 60);
        if tool_list::may_mean_ours(name) {
            self.agent
                .warnings
                .push(format!("{shown} is forbidden and is no tool's exact name, so the agent is read-only"));
            self.lower_to(Permission::Readonly);
        } else if ToolList::all().without(name).is_all() && !["task", "agent"].contains(&slips::plain(name).as_str()) {
            self.agent.ignored.push(format!("the ban on {shown} (on a CLI)"));
        }
        (self.tools, self.lists_tools) = (left, true);
        Ok(())
    }

    /// OpenCode's maps, in which all that is not named is allowed. Anything short of a plain yes counts as a no.
    fn read_switches(&mut self, field: &Field) -> Result<(), String> {
        let switches = field.map().cloned().unwrap_or_default();
        let is_on = |value: &Value| *value == true || *value == "allow";
        if switches.get("*").is_some_and(|others| !is_on(others)) {
            let allowed = switches.iter().filter(|(_, value)| is_on(value));
            self.allow_only(&allowed.map(|(name, _)| name.clone()).collect::<Vec<_>>());
        }
        for (name, value) in switches.iter().filter(|(name, value)| *name != "*" && !is_on(value)) {
            self.forbid(&if value.is_object() { format!("{name}(…)") } else { name.clone() })?;
        }
        // In OpenCode one switch covers both, under either name.
        if self.agent.format == Format::OpenCode && switches.get("write").is_some_and(|value| !is_on(value)) {
            self.forbid("edit")?;
        }
        if field.is("permission") || self.agent.format == Format::OpenCode {
            self.tools = self.tools.clone().with_write_as_edit().within(&self.tools);
        }
        Ok(())
    }

    fn finish(mut self, stem: &str) -> AgentDef {
        if self.lists_tools && self.tools.only_reads() {
            self.lower_to(Permission::Readonly);
        }
        let Self { mut agent, tools, lists_tools, tier } = self;
        agent.access = tier.map_or(Access::Own, Access::Tier);
        agent.tools = (lists_tools || !tools.is_all()).then_some(tools);
        // In these two formats `name` is only for display.
        let is_named_by_file = agent.name.is_empty() || matches!(agent.format, Format::OpenCode | Format::Copilot);
        let other =
            if is_named_by_file { std::mem::replace(&mut agent.name, text::one_line(stem, 100)) } else { stem.into() };
        agent.aliases.push(other);
        agent.description = agent.description.replace("\\n", "\n");
        let with_level = agent.model.as_deref().and_then(|model| model.rsplit_once(':'));
        if let Some((model, level)) = with_level.filter(|(_, level)| THINKING_LEVELS.contains(level)) {
            (agent.thinking, agent.model) = (agent.thinking.clone().or(Some(level.into())), Some(model.into()));
        }
        agent
    }
}

fn may_limit(key: &str) -> bool {
    slips::may_limit(key) || slips::meant(key, LIMITING_KEYS).is_some() || ELSEWHERE_KEYS.contains(&key)
}

/// As in `All tools except Edit, Write`, whose words would each read as a grant.
fn qualifies_all(field: &Field) -> bool {
    tool_names(field).iter().any(|name| name == "*" || name.eq_ignore_ascii_case("all"))
        && !slips::has_every_tool(&field.items(field.word()))
}

fn tool_names(field: &Field) -> Vec<String> {
    slips::tool_names(&field.items(field.word()).join(","), &[',', ' '])
        .into_iter()
        .filter(|name| !name.is_empty())
        .collect()
}
