//! What to ask of an ACP agent, and how it differs from other agents.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::dialect::Effects;
use crate::run::Tokens;

pub struct AcpConfig {
    pub title: String,
    pub cwd: PathBuf,
    pub resume: Option<String>,
    /// `None` for an agent that has no modes.
    pub mode: Option<String>,
    /// The way to sign in, for an agent that asks to be told.
    pub auth_method: Option<String>,
    /// `None` if the model is given on the command line.
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub add_dirs: Vec<PathBuf>,
    /// What the session had cost before, if that is known.
    pub spent_usd: Option<f64>,
    /// Whether the agent adds a second prompt to the running turn.
    pub takes_steering: bool,
    pub quirks: Quirks,
}

/// Where an agent departs from the protocol, or fills a gap in it.
#[derive(Clone, Copy)]
pub struct Quirks {
    pub counting: Counting,
    /// Whether a failed call's output says that the agent's own rules refused it.
    pub is_denial: fn(&str) -> bool,
    /// ACP has no word for a retry, so this looks for one in a line of stderr.
    pub read_retry: fn(&str, &mut Effects),
    /// Takes a line of the agent's own log.
    pub read_log: fn(&Value) -> Option<Logged<'_>>,
    /// The error in a piece of text that the agent gives in place of an answer, and then ends its turn as usual.
    pub error_in: fn(&str) -> Option<&str>,
    /// A mode to enter first, for an agent that refuses to enter the one that a resumed session is in.
    pub neutral_mode: Option<&'static str>,
    /// Puts a session update into the usual form.
    pub mend_update: fn(&mut Value),
    /// The result for a request of the agent's own, by its method and parameters. Any other is declined.
    pub answer_request: fn(&str, &Value, &mut Effects) -> Option<Value>,
    /// The model's usual name, from the value and the name of its entry among the session's options.
    pub model_name: for<'a> fn(&'a str, &'a str) -> &'a str,
}

impl Quirks {
    pub const NONE: Self = Self {
        counting: Counting::EachPrompt,
        is_denial: |_| false,
        read_retry: |_, _| {},
        read_log: |_| None,
        error_in: |_| None,
        neutral_mode: None,
        mend_update: |_| {},
        answer_request: |_, _, _| None,
        model_name: |value, _| value,
    };
}

/// What some agents tell only their logs.
pub enum Logged<'a> {
    Request(Tokens),
    Retry {
        words: &'a str,
        wait: Option<Duration>,
    },
    /// The agent ends such a turn as it does any other.
    TurnFailed(&'a str),
}

/// Which tokens the answer to a prompt counts.
#[derive(Clone, Copy)]
pub enum Counting {
    EachPrompt,
    AllPromptsSoFar,
    LastRequestOnly,
    /// None: they are in the agent's own log.
    InLog,
}
