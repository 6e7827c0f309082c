//! A run's result. The shim draws its parts. A model reads them as text of one shape, which a worker's words cannot
//! imitate:
//!
//! ```text
//! [header]
//! Facts, one a line
//!
//! The worker's answer
//!
//! Transcript: path
//! ```

use std::fmt;

use serde::Serialize;
use ts_rs::TS;

use crate::run::{Spend, Status, text};

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    pub header: Header,
    pub status: Status,
    /// It is done, and its check did not fail.
    pub is_ok: bool,
    /// It must not look like plain success.
    pub needs_caution: bool,
    /// For the person, where nothing else on the screen says what the run was about.
    pub task: Option<String>,
    pub facts: Vec<Fact>,
    /// Markdown: the answer, or a fan-out's table.
    pub body: String,
    pub foot: String,
    /// Of a fan-out.
    pub members: Vec<RunResult>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Header {
    title: String,
    figures: Vec<String>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Fact {
    tone: Tone,
    text: String,
}

#[derive(Clone, Copy, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum Tone {
    /// The model needs it, and a glance does not.
    FinePrint,
    Plain,
    Notable,
    Bad,
}

impl Tone {
    pub fn of(self, text: impl Into<String>) -> Fact {
        Fact { tone: self, text: text.into() }
    }
}

impl Header {
    /// The header of every result: what ended and how, some words `about` it, and what it took.
    pub fn new(title: String, about: Vec<String>, spend: Spend, context_percent: Option<f64>, elapsed_ms: u64) -> Self {
        let mut figures = about;
        figures.extend([format!("{} tok", text::token_count(spend.tokens.total())), spend.cost_text()]);
        figures.extend(context_percent.map(|percent| format!("{percent:.1}% context")));
        figures.push(text::duration(elapsed_ms));
        Self { title, figures }
    }

    pub fn figures(&self) -> String {
        self.figures.join(" · ")
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { header, body, foot, members, .. } = self;
        let facts: String = self.facts.iter().map(|fact| format!("\n{}", fact.text)).collect();
        write!(f, "[{}]", text::one_line(&format!("{} · {}", header.title, header.figures()), 500))?;
        if members.is_empty() {
            return write!(f, "{facts}\n\n{body}\n\n{foot}");
        }
        write!(f, "\n\n{body}\n{facts}")?;
        members.iter().try_for_each(|member| write!(f, "\n\n{member}"))
    }
}
