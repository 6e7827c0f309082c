//! What is said of a worktree's changes. Each sentence names the next step as its reader takes it.

use std::path::Path;

use super::action::Action;
use crate::run::{Changes, Refusal, limits, text};
use crate::workspace::worktree::{Applied, ApplyError};

pub const KEPT_DAYS: u64 = limits::UNDO_KEPT.as_secs() / (24 * 60 * 60);

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Person,
    Model,
}

impl Reader {
    pub fn step(self, action: Action, id: &str) -> String {
        match self {
            Self::Person => format!("`/delegate {} {id}`", action.name()),
            Self::Model => format!("`{}` on {id}", action.name()),
        }
    }

    pub fn continuing(self, run: &str) -> String {
        match self {
            Self::Person => format!("`/delegate {run} go on`"),
            Self::Model => format!("delegate with sessionId {run}"),
        }
    }
}

pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn bullets(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("\n- {}", text::one_line(&line, 1000))).collect()
}

pub fn refusal(verb: &str, id: &str, error: ApplyError) -> Refusal {
    let state =
        if matches!(error, ApplyError::HalfDone(_)) { "Some files were changed" } else { "Nothing was changed" };
    Refusal::unavailable(format!("{state}. Cannot {verb} {id}: {error}."))
}

fn ignored(changes: &Changes) -> Option<String> {
    (!changes.ignored.is_empty()).then(|| text::listed(&changes.ignored, changes.ignored.len()))
}

/// What a patch does not show.
pub fn beside_patch(changes: &Changes, tree: &Path) -> [Option<String>; 5] {
    [
        changes.deleted.after("Deleted"),
        changes.uncommitted.after("Warning: Applying it would remove work that no commit holds, in"),
        changes.unresolved.after("Conflicts are still unresolved in"),
        ignored(changes).map(|names| format!("Ignored by git, so only in {}: {names}", tree.display())),
        changes.in_git_only.after(&format!("Only in the git of {}", tree.display())),
    ]
}

pub fn not_applied(error: ApplyError, id: &str, tree: &Path, reader: Reader) -> Refusal {
    let remedy = match &error {
        ApplyError::Conflicts(_) => format!(
            " {} brings your version into its copy with conflict markers, for the run to resolve when you continue it.",
            reader.step(Action::Update, id)
        ),
        ApplyError::Unresolved(_) => format!(" Continue the run, or resolve them yourself in {}", tree.display()),
        ApplyError::Failed(_) | ApplyError::HalfDone(_) => String::new(),
    };
    refusal("apply", id, error).reworded(|why| why + &remedy)
}

pub fn applied(Applied { changes, was_in_place, kept }: Applied, id: &str, reader: Reader) -> String {
    let files = text::listed(&changes.files, changes.file_count);
    paragraphs([
        Some(match was_in_place {
            true => format!("Already applied: your files have all the changes of {id}, so none was written."),
            false => format!("Applied {id} to your files, unstaged: {changes}. {files}"),
        }),
        ignored(&changes).map(|names| format!("Ignored by git, and so dropped: {names}")),
        changes.deleted.after("Deleted"),
        changes.uncommitted.after("Warning: This removed work that no commit holds, in"),
        kept,
        (!was_in_place).then(|| format!("{} takes it back.", reader.step(Action::Undo, id))),
    ])
}
