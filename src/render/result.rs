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
    /// It is done, its check did not fail, and any reviewer has approved.
    pub is_ok: bool,
    /// It must not look like plain success.
    pub needs_caution: bool,
    /// For the person: the question that they typed, or the run's title.
    pub task: Option<String>,
    pub facts: Vec<Fact>,
    /// Markdown: the answer, or a fan-out's table.
    pub body: String,
    /// The end of what a failed check printed.
    pub check_output: Option<String>,
    pub foot: String,
    /// Of a fan-out.
    pub members: Vec<RunResult>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Header {
    title: String,
    figures: Vec<String>,
    /// The few figures that a person wants at a glance.
    brief: Vec<String>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Fact {
    tone: Tone,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum Tone {
    /// The model needs it, and a glance does not.
    FinePrint,
    /// It is never drawn.
    ForModel,
    /// It is only drawn.
    ForPerson,
    /// A line of a failed check's output, which is drawn until all of that is.
    Excerpt,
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
        Self { title, figures, brief: vec![spend.cost_text(), text::duration(elapsed_ms)] }
    }

    /// `who` did the work.
    pub fn by(mut self, who: impl IntoIterator<Item = String>) -> Self {
        self.brief.splice(..0, who);
        self
    }

    pub fn figures(&self) -> String {
        self.figures.join(" · ")
    }
}

/// Our own words, for someone who runs the program `pi-deputy`.
pub fn in_shell_words(text: &str) -> String {
    let hints = [
        ("use /trust or start pi with --approve", "add --approve"),
        ("with /trust or --approve", "with --approve"),
        ("`/trust`", "`--approve`"),
        ("pi ended before", "pi-deputy ended before"),
        ("flag of /delegate", "flag here"),
    ];
    hints.into_iter().fold(text.replace("/delegate ", "pi-deputy "), |text, (in_pi, here)| text.replace(in_pi, here))
}

impl RunResult {
    /// With the facts for a person in place of those for a model.
    pub fn for_a_shell(&self) -> Self {
        let reworded = |fact: &Fact| match fact.tone {
            Tone::ForModel | Tone::Excerpt => None,
            _ => Some(Tone::Plain.of(in_shell_words(&fact.text))),
        };
        let (facts, members) = (self.facts.iter().filter_map(reworded), self.members.iter().map(Self::for_a_shell));
        Self { facts: facts.collect(), members: members.collect(), ..self.clone() }
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { header, body, foot, members, .. } = self;
        let facts: String = self
            .facts
            .iter()
            .filter(|fact| !matches!(fact.tone, Tone::ForPerson | Tone::Excerpt))
            .map(|fact| format!("\n{}", fact.text))
            .collect();
        write!(f, "[{}]", text::one_line(&format!("{} · {}", header.title, header.figures()), 500))?;
        if members.is_empty() {
            let check =
                self.check_output.as_ref().map(|output| format!("\n\nVerify output:\n{}", text::fenced("", output)));
            return write!(f, "{facts}\n\n{body}{}\n\n{foot}", check.unwrap_or_default());
        }
        write!(f, "\n\n{body}\n{facts}")?;
        members.iter().try_for_each(|member| write!(f, "\n\n{member}"))
    }
}
