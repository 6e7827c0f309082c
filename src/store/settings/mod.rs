//! The `delegate` key of the user's global `settings.json`, read afresh for each request.
//!
//! The doc comments on the fields are the descriptions in `settings.schema.json`.

mod concurrency;
mod file;
mod hosts;
#[cfg(test)]
mod tests;
mod tolerant;

use std::collections::BTreeMap;

pub use file::{SettingsFile, initialize};
pub use hosts::{HostSettings, KubernetesSettings};
use serde::{Deserialize, Serialize};

use self::concurrency::Concurrency;
use crate::run::{ShellPolicy, limits, text};

/// pi-deputy's settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Settings {
    /// The harness for a request that names none. Otherwise the first one installed, else `pi`.
    #[serde(deserialize_with = "tolerant::name")]
    pub default_harness: Option<String>,
    /// The mode for a request that names none. Otherwise `general`.
    #[serde(deserialize_with = "tolerant::name")]
    pub default_mode: Option<String>,
    /// The model for every harness that has none of its own.
    #[serde(deserialize_with = "tolerant::name")]
    model: Option<String>,
    /// Short names for models, on every harness.
    model_aliases: BTreeMap<String, String>,
    /// A harness run's time limit. Otherwise 20 minutes if it is read-only, and 60 if not.
    #[serde(deserialize_with = "tolerant::above_zero")]
    timeout_ms: Option<u64>,
    /// A harness run's spending cap, in dollars.
    #[serde(deserialize_with = "tolerant::dollars")]
    max_budget_usd: Option<f64>,
    /// The cap on all that one pi session delegates, in dollars.
    #[serde(deserialize_with = "tolerant::dollars")]
    pub session_budget_usd: Option<f64>,
    /// The most rounds that a job may have, whoever asks for more. Otherwise 5.
    #[serde(deserialize_with = "tolerant::above_zero")]
    pub max_rounds: Option<u64>,
    /// By harness, `harness:model` or `provider/model`: who takes a run over after a usage limit or a lasting overload.
    pub fallbacks: BTreeMap<String, Fallbacks>,
    /// With `wait`, a background run that meets a usage limit goes on at the reset. Otherwise `fail`.
    #[serde(deserialize_with = "tolerant::word")]
    pub on_limit: Option<OnLimit>,
    /// After how long a silence the parent is told of a run. Otherwise 5 minutes.
    #[serde(deserialize_with = "tolerant::above_zero")]
    pub silence_notice_ms: Option<u64>,
    /// Who decides on an edit run's shell command where the harness has no sandbox. With `sandbox`, it runs unasked in
    /// pi-deputy's own. Otherwise `ask`.
    #[serde(deserialize_with = "tolerant::word")]
    edit_shell: Option<ShellPolicy>,
    /// Further places where a sandboxed run may write, such as `~/.npm`. Each starts with `/` or `~/`.
    #[serde(deserialize_with = "tolerant::places")]
    pub sandbox_writable: Vec<String>,
    /// How many harness runs work at once, across all pi processes; 0 for no limit. Otherwise 4.
    #[serde(deserialize_with = "concurrency::read")]
    #[cfg_attr(test, schemars(with = "tests::NumberOrConcurrency"))]
    max_concurrent: Concurrency,
    /// How many transcripts are kept for each harness; 0 keeps all. Otherwise 100.
    #[serde(deserialize_with = "tolerant::count")]
    max_transcripts: Option<usize>,
    /// Show how much a run has thought, in its live row.
    pub inspect_thinking: bool,
    /// When your message names a harness or reads like a mode, suggest `delegate` to the model.
    pub auto_delegate_hints: bool,
    /// Has no effect: an unrestricted run always needs consent.
    allow_dangerous: bool,
    /// Tools that cost tokens in every request, and so are inactive unless listed here.
    pub extra_tools: Vec<ExtraTool>,
    /// Paths that git ignores and that a worktree needs, such as `node_modules` or `.env`.
    #[serde(deserialize_with = "tolerant::names")]
    pub worktree_include: Vec<String>,
    /// Which families of tools and commands are registered.
    pub enable: Enable,
    /// For subagents.
    pub subagents: SubagentSettings,
    /// For controller mode.
    pub split: SplitSettings,
    /// For one harness, by its name. A name that is not built in declares an ACP agent.
    pub harnesses: BTreeMap<String, HarnessSettings>,
    /// The other machines that can take a run, by name.
    pub hosts: BTreeMap<String, HostSettings>,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The warning about a limit that could not be read. While there is one, no run starts.
    #[serde(skip)]
    pub lost_limit: Option<String>,
    /// Those of the warnings that are about `enable`.
    #[serde(skip)]
    pub switch_warnings: Vec<String>,
}

/// In the order in which they are tried.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fallbacks(#[serde(deserialize_with = "tolerant::names")] pub Vec<String>);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OnLimit {
    Fail,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ExtraTool {
    ClaudeDelegate,
    DelegateModes,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Enable {
    /// `delegate`, `/delegate` and the command of each harness.
    pub delegate: bool,
    /// The four `subagent` tools and `/subagents`.
    pub subagents: bool,
    /// Controller mode: `/split`, `/split-agent` and `split_work`.
    pub split: bool,
}

impl Default for Enable {
    fn default() -> Self {
        Self { delegate: true, subagents: true, split: true }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct SplitSettings {
    /// Each task works in a private copy, and becomes one commit when it is accepted.
    #[serde(deserialize_with = "tolerant::switch")]
    pub commit: bool,
    /// The cap on what the controller and its agents spend on one backlog, in dollars. Reaching it pauses everything.
    #[serde(deserialize_with = "tolerant::dollars")]
    pub max_budget_usd: Option<f64>,
    /// The pi packages that agents load if they are installed, by npm name or absolute path.
    /// Otherwise `@xynogen/pix-optimizer` and `pi-gpt-search`.
    #[serde(deserialize_with = "tolerant::names")]
    pub packages: Vec<String>,
}

impl Default for SplitSettings {
    fn default() -> Self {
        let packages = ["@xynogen/pix-optimizer", "pi-gpt-search"].map(String::from).into();
        Self { commit: false, max_budget_usd: None, packages }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct SubagentSettings {
    /// Extensions that subagents do not load, by package, folder or file name.
    #[serde(deserialize_with = "tolerant::names")]
    pub exclude_extensions: Vec<String>,
    /// The spending cap of a subagent or a controller's agent, in dollars.
    #[serde(deserialize_with = "tolerant::dollars")]
    pub max_budget_usd: Option<f64>,
    /// The time limit of a subagent or a controller's agent.
    #[serde(deserialize_with = "tolerant::above_zero")]
    pub timeout_ms: Option<u64>,
    /// Subagents and a controller's agents write only in their workspace, and run their commands in the sandbox.
    #[serde(deserialize_with = "tolerant::switch")]
    pub sandbox: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HarnessSettings {
    /// The model for a request and a template that name none.
    #[serde(deserialize_with = "tolerant::name")]
    pub model: Option<String>,
    /// Short names for this harness's models.
    pub model_aliases: BTreeMap<String, String>,
    /// A run's time limit.
    #[serde(deserialize_with = "tolerant::above_zero")]
    pub timeout_ms: Option<u64>,
    /// How long a CLI may leave a protocol step unanswered. Otherwise 1 minute at start-up, and 10 during a prompt.
    #[serde(deserialize_with = "tolerant::above_zero")]
    pub silence_ms: Option<u64>,
    /// A run's spending cap, in dollars.
    #[serde(deserialize_with = "tolerant::dollars")]
    pub max_budget_usd: Option<f64>,
    /// Who decides on an edit run's shell command.
    #[serde(deserialize_with = "tolerant::word")]
    pub edit_shell: Option<ShellPolicy>,
    /// `acp` for OpenCode's ACP server; `stdout` keeps Codex on `exec` in every tier.
    #[serde(deserialize_with = "tolerant::word")]
    pub transport: Option<Transport>,
    /// For Claude Code: `false` saves no session, so none can be continued.
    pub session_persistence: Option<bool>,
    /// Has no effect: an unrestricted run always needs consent.
    allow_dangerous: bool,
    /// The program, as a name on PATH or an absolute path. A list adds arguments that every run gets.
    #[serde(deserialize_with = "tolerant::names")]
    #[cfg_attr(test, schemars(with = "tests::TextOrList"))]
    pub command: Vec<String>,
    /// Further arguments. A read-only run gets none of them but Codex's `--profile`.
    pub args: Vec<String>,
    /// Further environment variables.
    pub env: BTreeMap<String, String>,
    /// Variables of pi's environment that the CLI does not get, such as `ANTHROPIC_API_KEY`.
    #[serde(deserialize_with = "tolerant::names")]
    pub withhold_env: Vec<String>,
    /// For a declared ACP agent that wants to be told how to sign in: the id of one of its methods.
    #[serde(deserialize_with = "tolerant::name")]
    pub auth_method: Option<String>,
    /// For a declared ACP agent: its mode for each tier, or `none` for an agent that has no modes.
    pub modes: Option<TierModes>,
    /// Where the CLI keeps its sessions and caches, so that a sandbox can close all the rest. Each starts with `/` or `~/`.
    #[serde(deserialize_with = "tolerant::some_places")]
    pub state_folders: Option<Vec<String>>,
    /// The files and folders of a repository through which the CLI would run commands. They need a trusted project.
    #[serde(deserialize_with = "tolerant::patterns_in_project")]
    pub executable_files: Vec<String>,
    /// Never start this CLI in pi-deputy's sandbox. For one that brings its own, since sandboxes do not nest.
    #[serde(deserialize_with = "tolerant::switch")]
    pub skip_sandbox: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Stdout,
    Acp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TierModes {
    pub readonly: String,
    pub edit: String,
    pub danger: String,
}

impl Settings {
    /// The settings of the first of `names` that has any, with the shared values as their defaults.
    pub fn for_harness(&self, names: &[&str]) -> HarnessSettings {
        let own = names.iter().find_map(|name| self.harnesses.get(*name)).cloned().unwrap_or_default();
        HarnessSettings {
            model: own.model.or_else(|| self.model.clone()),
            model_aliases: self.model_aliases.clone().into_iter().chain(own.model_aliases).collect(),
            timeout_ms: own.timeout_ms.or(self.timeout_ms),
            max_budget_usd: own.max_budget_usd.or(self.max_budget_usd),
            edit_shell: own.edit_shell.or(self.edit_shell),
            ..own
        }
    }

    /// Those of every harness, since what one run writes another may run.
    pub fn executable_files(&self) -> Vec<String> {
        self.harnesses.values().flat_map(|harness| harness.executable_files.clone()).collect()
    }

    /// Also if the only entry could not be read, so that `--host` is refused and not taken for a part of the task.
    pub fn has_hosts(&self) -> bool {
        !self.hosts.is_empty() || self.warnings.iter().any(|warning| warning.contains("delegate.host"))
    }

    /// The error says what to correct.
    pub fn host(&self, name: &str) -> Result<&HostSettings, String> {
        let Some(host) = self.hosts.get(name) else {
            let known = self.hosts.keys().cloned().collect::<Vec<_>>().join(", ");
            let remedy = if known.is_empty() {
                r#"The setting delegate.hosts takes entries such as {"box": {"ssh": "me@box"}}"#.into()
            } else {
                format!("Name one of: {known}")
            };
            return Err(format!("{:?} is not a host. {remedy}.", text::one_line(name, 60)));
        };
        // With a key left out, a run could land in another namespace or cluster than was meant.
        let is_about_it = |warning: &&String| warning.contains(&format!("delegate.hosts.{name}."));
        match (self.warnings.iter().find(is_about_it), host.fault(name)) {
            (Some(warning), _) => {
                Err(format!("{warning} To be safe, no run starts on {name} until the entry is right."))
            }
            (None, Some(fault)) => Err(format!("The setting delegate.hosts.{name} {fault}.")),
            (None, None) => Ok(host),
        }
    }

    /// A pod, and the harness sessions in it, last for one attempt.
    pub fn uses_pods(&self, host: Option<&str>) -> bool {
        host.and_then(|name| self.hosts.get(name)).is_some_and(|host| host.kubernetes.is_some())
    }

    pub fn fallbacks_of(&self, worker: &str) -> Option<&[String]> {
        self.fallbacks.iter().find(|(name, _)| name.eq_ignore_ascii_case(worker)).map(|(_, list)| list.0.as_slice())
    }

    /// `None` means no limit, here and in the next two.
    pub fn harness_runs_at_once(&self) -> Option<usize> {
        Some(self.max_concurrent.global.unwrap_or(limits::HARNESS_RUNS_AT_ONCE)).filter(|limit| *limit > 0)
    }

    pub fn runs_at_once_on(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.max_concurrent.per_harness.get(*name)?.0).filter(|limit| *limit > 0)
    }

    pub fn kept_transcripts(&self) -> Option<usize> {
        Some(self.max_transcripts.unwrap_or(limits::KEPT_TRANSCRIPTS)).filter(|limit| *limit > 0)
    }

    /// Every harness name that a setting uses, with the path of that setting.
    pub fn harness_names(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let limited = self.max_concurrent.per_harness.keys().map(|name| (name.as_str(), "maxConcurrent.perHarness"));
        self.harnesses.keys().map(|name| (name.as_str(), "harnesses")).chain(limited)
    }
}
