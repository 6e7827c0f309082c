//! The answer to any tool call or command.

use serde::Serialize;
use serde_json::{Value, json};
use ts_rs::TS;

use super::result::RunResult;
use crate::engine::{Mark, Steered};
use crate::run::{Refusal, RunId, Status, text};

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub text: String,
    pub is_error: bool,
    /// For scripts, and stored with the conversation. A key that has been released stays.
    #[ts(type = "{ [name: string]: unknown; deputy?: Mark; page?: boolean; refused?: string; shown?: string }")]
    pub details: Value,
    pub kind: ReplyKind,
    /// The command had `--json`.
    #[serde(skip)]
    pub is_for_script: bool,
}

/// What the host does with a reply.
#[derive(Clone, Debug, Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ReplyKind {
    Sentence,
    /// Markdown, for the user alone.
    Page,
    Refusal,
    Result {
        view: Box<RunResult>,
    },
    /// Open the overlay on the runs of this call.
    Watch {
        call: String,
    },
    /// Open the list of the session's runs, with this one selected.
    Browse {
        run: Option<RunId>,
    },
    /// A worktree's changes, whose patch is in `file`.
    Diff {
        title: String,
        file: String,
    },
    /// A page that the terminal shows as a list, with `remarks` in the conversation.
    Choices {
        title: String,
        choices: Vec<Choice>,
        remarks: String,
    },
    /// Controller mode is now on, or off.
    Mode {
        is_on: bool,
    },
    /// Start the turn that creates an agent.
    CreateAgent {
        prompt: String,
    },
    /// A controller's agent has asked a question, which ends its turn.
    Question,
    /// The controller has nothing more to do until it is woken, so no request follows.
    EndOfTurn,
    /// A message for the controller is due. Without a UI, wait for the turn that it starts.
    WakeUp,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Choice {
    pub label: String,
    /// Shown while it is selected.
    pub detail: String,
    /// A transcript, which Enter opens.
    pub file: Option<String>,
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        let reply = Self::saying(text::clean(&refusal.message)).with("refused", refusal.kind);
        Self { is_error: true, kind: ReplyKind::Refusal, ..reply }
    }
}

impl Reply {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false, details: json!({}), kind: ReplyKind::Sentence, is_for_script: false }
    }

    pub fn page(markdown: &str) -> Self {
        Self::saying(text::clean(markdown)).with("page", true).of_kind(ReplyKind::Page)
    }

    /// For a page that names the user's files.
    pub fn showing(self, markdown: &str) -> Self {
        self.with("shown", text::with_literal_names(&text::clean(markdown)))
    }

    /// Adds words that are only for the model. The person is shown the text without them.
    pub fn telling_model(self, more: &str) -> Self {
        let shown = self.details.get("shown").cloned().unwrap_or_else(|| json!(self.text));
        Self { text: format!("{}{more}", self.text), ..self }.with("shown", shown)
    }

    pub fn steered(id: RunId, how: Steered) -> Self {
        let news = match how {
            Steered::AtOnce => "steered.",
            Steered::AfterTheTurn => "cannot be steered, so it gets the message by a resume when its turn ends.",
            Steered::InTheQueue => "queued.",
            Steered::InTheNextRound => "is being checked or reviewed, and gets the message in a further round.",
            Steered::BeforeTheReset => "was waiting for a usage limit to reset, and tries again now.",
        };
        Self::saying(format!("{id} {news}")).with("id", id)
    }

    /// `details` must be an object.
    pub(super) fn of_result(result: RunResult, details: Value) -> Self {
        let RunResult { status, is_ok, needs_caution, .. } = result;
        let reply = Self { is_error: status != Status::Done, details, ..Self::saying(result.to_string()) };
        let reply = reply.with("status", status).with("ok", is_ok).with("caution", needs_caution);
        reply.of_kind(ReplyKind::Result { view: result.into() })
    }

    pub(super) fn view(&self) -> Option<&RunResult> {
        if let ReplyKind::Result { view } = &self.kind { Some(view) } else { None }
    }

    pub fn of_kind(self, kind: ReplyKind) -> Self {
        Self { kind, ..self }
    }

    /// Adds to `details`.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details[name] = json!(value);
        self
    }

    /// Once the reply is in the conversation, the mark tells the engine so.
    pub fn marked(self, mark: Mark) -> Self {
        self.with("deputy", mark)
    }
}
