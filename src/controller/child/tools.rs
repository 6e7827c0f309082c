//! The agent's two tools. The controller's pi reads each [`AgentMessage`] from their results.

use serde_json::{Value, json};

use super::setup::AgentSetup;
use crate::controller::tasks::task_files::{TaskFiles, checked_text};
use crate::dialect::json::text;
use crate::host::ToolDefinition;
use crate::render::{Reply, ReplyKind};
use crate::run::{AgentMessage, Refusal, limits};

const REPORT: &str = "split_report";
const ARTIFACT: &str = "split_artifact";

impl AgentSetup {
    pub fn call_tool(&self, name: &str, input: &Value) -> Result<Reply, Refusal> {
        match name {
            ARTIFACT => self.publish(text(&input["content"])),
            _ => report(text(&input["kind"]), text(&input["content"]).trim()),
        }
    }

    pub fn tools(&self) -> Vec<ToolDefinition> {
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

    fn publish(&self, content: &str) -> Result<Reply, Refusal> {
        let folder = self.artifact.as_ref().ok_or_else(|| Refusal::invalid("Your agent file names no `artifact`."))?;
        let (_, name) = TaskFiles::of(&self.project, &self.task).append(folder, &checked_text("content", content)?)?;
        Ok(Reply::saying(format!("Published {name}.")).with("word", AgentMessage::Artifact(name)))
    }
}

fn report(kind: &str, content: &str) -> Result<Reply, Refusal> {
    if !(1..=limits::AGENT_REPORT_CHARS).contains(&content.chars().count()) {
        return Err(Refusal::invalid(format!("`content` must have 1 to {} characters.", limits::AGENT_REPORT_CHARS)));
    }
    match kind {
        "progress" => Ok(Reply::saying("Noted. Go on.").with("word", AgentMessage::Progress(content.into()))),
        "question" => {
            let asked = Reply::saying("Asked. Stop here; the answer will come as a message.");
            Ok(asked.with("word", AgentMessage::Question(content.into())).of_kind(ReplyKind::Question))
        }
        _ => Err(Refusal::invalid("`kind` must be progress or question.")),
    }
}
