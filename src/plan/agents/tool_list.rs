//! The tools that another tool's agent file allows, in pi's terms. On pi the list is enforced as it is. A CLI cannot be
//! given one, so there the run gets a tier that lies inside it.

use crate::dialect::pi::READING_TOOLS;
use crate::run::{Permission, slips};

const WRITING_TOOLS: [&str; 2] = ["edit", "write"];
const SHELL_TOOLS: [&str; 2] = ["bash", "powershell"];
/// Copilot's sets of tools, whose members are written as in `edit/editFiles`. Any other prefix names an MCP server.
const TOOL_SETS: [&str; 5] = ["read", "search", "edit", "execute", "runcommands"];

#[derive(Clone, Debug, PartialEq)]
pub struct ToolList(Vec<&'static str>);

/// pi's tools that do what the tool `name` of Claude Code, Gemini CLI, OpenCode or Copilot does.
fn counterparts(name: &str) -> Vec<&'static str> {
    let name = match name.split_once('/') {
        Some((set, "*")) if TOOL_SETS.contains(&slips::plain(set).as_str()) => set,
        Some((set, member)) if TOOL_SETS.contains(&slips::plain(set).as_str()) => member,
        _ if name.contains([':', '/']) => return Vec::new(),
        _ => name,
    };
    match slips::plain(name).as_str() {
        "" if name == "*" => ToolList::all().0,
        "all" => ToolList::all().0,
        "read" | "readfile" | "readmanyfiles" | "view" => vec!["read"],
        "grep" | "grepsearch" | "searchfilecontent" | "textsearch" | "usages" => vec!["grep"],
        "find" | "glob" | "filesearch" | "findtestfiles" => vec!["find"],
        "ls" | "list" | "listdirectory" => vec!["ls"],
        "search" | "codebase" => READING_TOOLS.into(),
        "edit" | "multiedit" | "replace" | "patch" | "applypatch" => vec!["edit"],
        "write" | "writefile" | "createfile" => vec!["write"],
        "editfiles" => WRITING_TOOLS.into(),
        "bash" | "shell" | "powershell" | "execute" | "runshellcommand" | "runcommands" | "runinterminal" => {
            SHELL_TOOLS.into()
        }
        _ => Vec::new(),
    }
}

/// For a name that is none of the known ones: whether it is a pattern, or a misspelling of a tool that writes.
pub fn may_mean_ours(name: &str) -> bool {
    let name = name.split('(').next().unwrap_or_default();
    let is_pattern = name.contains(['*', '?']) && !name.starts_with("mcp");
    counterparts(name).is_empty() && (is_pattern || slips::meant(name, ["write", "edit", "bash", "shell"]).is_some())
}

impl ToolList {
    pub fn all() -> Self {
        Self([&READING_TOOLS[..], &WRITING_TOOLS, &SHELL_TOOLS].concat())
    }

    /// Also gives the names that pi has no tool for. A rule such as `Bash(git diff:*)` is one, since it cannot be kept to.
    pub fn of(names: &[String]) -> (Self, Vec<String>) {
        let meant = |name: &String| if name.contains('(') { Vec::new() } else { counterparts(name) };
        let mut list = Self::all();
        list.0.retain(|tool| names.iter().any(|name| meant(name).contains(tool)));
        (list, names.iter().filter(|name| meant(name).is_empty() && *name != "none").cloned().collect())
    }

    /// A rule against one use of a tool takes all of that tool away.
    pub fn without(mut self, name: &str) -> Self {
        let gone = counterparts(name.split('(').next().unwrap_or_default());
        self.0.retain(|tool| !gone.contains(tool));
        self
    }

    /// For the tools whose `edit` also creates files.
    pub fn with_write_as_edit(mut self) -> Self {
        self.0.retain(|tool| *tool != "write");
        self.0.extend(self.0.contains(&"edit").then_some("write"));
        Self::all().within(&self)
    }

    pub fn within(mut self, other: &Self) -> Self {
        self.0.retain(|tool| other.0.contains(tool));
        self
    }

    fn has_any(&self, tools: &[&str]) -> bool {
        self.0.iter().any(|tool| tools.contains(tool))
    }

    pub fn is_all(&self) -> bool {
        self.0.len() == Self::all().0.len()
    }

    pub fn only_reads(&self) -> bool {
        !self.has_any(&WRITING_TOOLS) && !self.has_any(&SHELL_TOOLS)
    }

    /// Every tier reads, so without this none lies inside the list.
    pub fn can_read(&self) -> bool {
        self.has_any(&["read", "grep", "bash"])
    }

    pub fn tier_on_pi(&self) -> Permission {
        if self.has_any(&WRITING_TOOLS) { Permission::Edit } else { Permission::Readonly }
    }

    pub fn tier_inside(&self) -> Permission {
        if self.has_any(&SHELL_TOOLS) { self.tier_on_pi() } else { Permission::Readonly }
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|tool| tool.to_string()).collect()
    }
}
