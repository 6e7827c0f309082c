//! The agent's side, in its own pi process: its two tools. What they return reaches the controller as a [`AgentMessage`].

pub(super) mod guard;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ts_rs::TS;

use super::tasks::task_files::{TaskFiles, checked_text};
use crate::dialect::json::text;
use crate::engine::{Report, ToolDefinition};
use crate::run::{AgentMessage, Refusal, limits};

/// Holds the agent's [`AgentSetup`], as JSON.
pub const SETUP_VARIABLE: &str = "PI_DEPUTY_AGENT";
const REPORT: &str = "split_report";
const ARTIFACT: &str = "split_artifact";

/// An agent's task, and what it may do there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct AgentSetup {
    pub project: PathBuf,
    pub task: String,
    pub artifact: Option<String>,
    pub edits_markdown: bool,
    pub is_study: bool,
}

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum AgentCall {
    /// Answered with `tools`.
    Tools,
    /// Before any tool's call, which is blocked if the answer is an error.
    Guard {
        cwd: PathBuf,
        home: PathBuf,
        name: String,
        #[ts(type = "unknown")]
        input: Value,
    },
    /// A call of one of our tools. With `endsTurn` the agent stops.
    Run {
        name: String,
        #[ts(type = "unknown")]
        input: Value,
    },
}

impl AgentSetup {
    pub fn answer(&self, call: AgentCall) -> Result<Report, Refusal> {
        let nothing = Report::saying(String::new(), None);
        match call {
            AgentCall::Tools => Ok(nothing.with("tools", self.tools())),
            AgentCall::Guard { cwd, home, name, input } => {
                guard::Guard { setup: self, cwd, home }.check(&name, &input).map(|()| nothing)
            }
            AgentCall::Run { name, input } if name == ARTIFACT => self.publish(text(&input["content"])),
            AgentCall::Run { input, .. } => report(text(&input["kind"]), text(&input["content"]).trim()),
        }
    }

    fn tools(&self) -> Vec<ToolDefinition> {
        let content = json!({"type": "string"});
        let kind = json!({"type": "string", "enum": ["progress", "question"]});
        let about = "Tell the controller your progress in a sentence, or ask it a question, which ends your turn.";
        let report =
            ToolDefinition::new(REPORT, about, json!({"kind": kind, "content": content}), &["kind", "content"]);
        let about = "Publish a numbered Markdown note on this task. It cannot be changed afterwards.";
        let artifact = self
            .artifact
            .as_ref()
            .map(|_| ToolDefinition::new(ARTIFACT, about, json!({"content": content}), &["content"]));
        [report].into_iter().chain(artifact).collect()
    }

    fn publish(&self, content: &str) -> Result<Report, Refusal> {
        let folder = self.artifact.as_ref().ok_or_else(|| Refusal::invalid("Your agent file names no `artifact`."))?;
        let (_, name) = TaskFiles::of(&self.project, &self.task).append(folder, &checked_text("content", content)?)?;
        Ok(Report::saying(format!("Published {name}."), None).with("word", AgentMessage::Artifact(name)))
    }
}

fn report(kind: &str, content: &str) -> Result<Report, Refusal> {
    if !(1..=limits::AGENT_REPORT_CHARS).contains(&content.chars().count()) {
        return Err(Refusal::invalid(format!("`content` must have 1 to {} characters.", limits::AGENT_REPORT_CHARS)));
    }
    match kind {
        "progress" => {
            Ok(Report::saying("Noted. Go on.".into(), None).with("word", AgentMessage::Progress(content.into())))
        }
        "question" => {
            let asked = Report::saying("Asked. Stop here; the answer will come as a message.".into(), None);
            Ok(asked.with("word", AgentMessage::Question(content.into())).with("endsTurn", true))
        }
        _ => Err(Refusal::invalid("`kind` must be progress or question.")),
    }
}
