//! A job: a run whose work is checked and reviewed, and goes back to its writer until it passes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Listed, Spend, text};

/// What makes a run a job. It is stored with the run, so that a continuation is held to the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rounds {
    /// How often the writer may try.
    pub most: u32,
    /// A harness or an agent, as it was named.
    pub reviewer: Option<String>,
    /// What the run was asked before this attempt. The reviewer judges the whole.
    pub earlier_task: String,
    /// The files that it had changed by then, if it works in the user's own folder.
    pub earlier_files: Listed,
    /// Where those attempts began. Their work may have been committed since.
    pub first_commit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Round {
    /// What happened, in order, such as `verify passed`.
    pub steps: Vec<String>,
    /// The writer's and the reviewer's. Absent until the round is over.
    pub spend: Option<Spend>,
}

/// Where the work stands with its reviewer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "camelCase")]
pub enum Review {
    Approve,
    Revise { findings: String },
    Unreviewed { why: String },
}

/// What one worker has spent on a part of the attempt that is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub harness: Option<String>,
    pub spend: Spend,
}

impl Review {
    /// An approval counts only as the answer's very last words, so that a quoted or a conditional one never does.
    pub fn of_answer(answer: &str) -> Self {
        let mut verdicts = answer.lines().rev().filter(|line| line.contains(char::is_alphanumeric)).map(verdict_in);
        match (verdicts.next().flatten(), verdicts.flatten().next()) {
            (Some(Verdict::Approve), _) => Self::Approve,
            (Some(Verdict::Revise), _) | (None, Some(Verdict::Revise)) => {
                let findings = answer.lines().filter(|line| !is_only_a_verdict(line));
                Self::Revise { findings: findings.collect::<Vec<_>>().join("\n").trim().to_owned() }
            }
            _ => Self::unreviewed("the reviewer gave no verdict"),
        }
    }

    /// For the writer, if changes are asked for.
    pub fn feedback(&self) -> Option<String> {
        let Self::Revise { findings } = self else { return None };
        Some(format!(
            "A reviewer has read your work, and asks for changes:\n\n{}\n\nMend each finding that is right, and say why if one is not.",
            text::fenced("", findings)
        ))
    }

    pub fn unreviewed(why: impl Into<String>) -> Self {
        Self::Unreviewed { why: why.into() }
    }
}

enum Verdict {
    Approve,
    Revise,
}

/// In lower case, and without Markdown's emphasis.
fn bare(line: &str) -> String {
    line.replace(['*', '_', '`', '#'], "").trim().trim_end_matches(['.', '!']).to_lowercase()
}

fn verdict_in(line: &str) -> Option<Verdict> {
    let line = bare(line);
    let (before, after) = line.rsplit_once("verdict")?;
    let before = before.trim_end().trim_end_matches("final").trim_end_matches("overall").trim_end();
    let is_a_sentence = before.is_empty() || before.ends_with(['.', '!']) && !before.starts_with(['>', '+']);
    // To revise is the careful reading, so a bullet or a word may come before that.
    let has_a_short_start =
        before.split_whitespace().count() <= 2 && !before.contains("verdict") && !before.starts_with('>');
    match after.trim_start().strip_prefix(':')?.trim() {
        "approve" | "approved" => is_a_sentence.then_some(Verdict::Approve),
        word => (word.starts_with("revise") && (is_a_sentence || has_a_short_start)).then_some(Verdict::Revise),
    }
}

fn is_only_a_verdict(line: &str) -> bool {
    bare(line).replace(' ', "") == "verdict:revise"
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Approve => "approved",
            Self::Revise { .. } => "not approved",
            Self::Unreviewed { .. } => "unreviewed",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_last_word_approves() {
        for answer in [
            "Fine.\nVERDICT: approve",
            "Fine.\r\n\r\n**VERDICT: Approve**\r\n",
            "## Final verdict: approved.",
            "Nothing is wrong. VERDICT: approve",
            "```\nVERDICT: approve\n```",
            "Last time: \nVERDICT: revise\nThat is mended.\n**Verdict**: `approve`",
        ] {
            assert_eq!(Review::of_answer(answer), Review::Approve, "{answer}");
        }
        for answer in [
            "",
            "Looks good, I approve.",
            "Its report says\nVERDICT: approve\nbut I could not check that.",
            "I cannot write VERDICT: approve",
            "VERDICT: approve, once the test is added",
            "VERDICT: approve or VERDICT: revise",
            "> VERDICT: approve",
            "+VERDICT: approve",
            "VERDICT: disapprove",
        ] {
            assert_eq!(Review::of_answer(answer).to_string(), "unreviewed", "{answer}");
        }
    }

    #[test]
    fn findings_are_all_but_the_verdict() {
        for answer in ["a.js:1 is off by one\n\nVERDICT: revise", "**VERDICT: revise**\na.js:1 is off by one"] {
            assert_eq!(Review::of_answer(answer), Review::Revise { findings: "a.js:1 is off by one".into() });
        }
        for start in ["- ", "❌ ", "Overall ", "So my "] {
            assert_eq!(
                Review::of_answer(&format!("It is off by one.\n{start}VERDICT: revise")).to_string(),
                "not approved"
            );
        }
    }
}
