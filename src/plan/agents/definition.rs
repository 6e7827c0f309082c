//! An agent: its instructions, its tier and its limits. A mode's template, a controller's agent file and another tool's
//! agent file are spellings of this.

use super::places::Format;
use super::tool_list::ToolList;
use crate::harness::Harness;
use crate::run::{PI_HARNESS, Permission};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Access {
    /// No tier: on pi it has pi's own permissions, and on a harness those of `edit`.
    #[default]
    Own,
    Tier(Permission),
    /// A mode in the CLI's own words.
    Native(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentDef {
    pub name: String,
    pub format: Format,
    pub description: String,
    pub access: Access,
    /// The only tools that it may have.
    pub tools: Option<ToolList>,
    /// Where it runs if the request names no harness.
    pub harnesses: Vec<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub max_budget_usd: Option<f64>,
    pub timeout_sec: Option<f64>,
    pub max_turns: Option<u32>,
    pub needs_worktree: bool,
    pub skill: Option<String>,
    pub default_task: Option<String>,
    pub default_scope: Option<String>,
    pub verify: Option<String>,
    pub rounds: Option<u32>,
    pub reviewer: Option<String>,
    pub host: Option<String>,
    pub add_dirs: Vec<String>,
    pub instructions: String,
    /// Further names that it answers to.
    pub aliases: Vec<String>,
    /// The keys and tools in its file that are not honoured.
    pub ignored: Vec<String>,
    /// Each says which line of its file was not taken as written, and why.
    pub warnings: Vec<String>,
}

impl AgentDef {
    /// Its tier on a harness, and its native mode. `None` for a native mode that we do not know.
    pub fn tier_on(&self, harness: &Harness) -> Option<(Permission, Option<String>)> {
        let ceiling = self.tools.as_ref().map_or(Permission::Danger, |tools| match harness.name {
            PI_HARNESS => tools.tier_on_pi(),
            _ => tools.tier_inside(),
        });
        match &self.access {
            Access::Own => Some((ceiling.min(Permission::Edit), None)),
            Access::Tier(tier) => Some((ceiling.min(*tier), None)),
            Access::Native(mode) => harness
                .native_modes
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(mode))
                .map(|(known, tier)| (*tier, Some(known.to_string()))),
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.access == Access::Tier(Permission::Readonly)
    }

    pub fn tool_names(&self) -> Option<Vec<String>> {
        self.tools.as_ref().map(ToolList::names)
    }
}
