//! `/delegate worktrees`, and `diff`, `apply` and `discard` on one of them.

use std::path::PathBuf;

use serde_json::json;

use super::listing::bullets;
use crate::delegate::Desk;
use crate::engine::Report;
use crate::run::{Refusal, RunId, limits, text};
use crate::store::files;
use crate::workspace::worktree::{self, Worktree};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Diff,
    Apply,
    Discard,
}

impl Action {
    pub fn named(word: &str) -> Option<Self> {
        [("diff", Self::Diff), ("apply", Self::Apply), ("discard", Self::Discard)]
            .into_iter()
            .find(|(name, _)| *name == word)
            .map(|(_, action)| action)
    }
}

/// A run of this session, or a worktree's own name.
pub fn is_id(word: &str) -> bool {
    word.parse::<RunId>().is_ok() || worktree::is_name(word)
}

fn project_folder(desk: &Desk) -> PathBuf {
    desk.engine.worktrees_of(&desk.caller.cwd)
}

/// Oldest first.
pub fn all(desk: &Desk) -> Vec<(PathBuf, worktree::Record)> {
    let folders = files::list(&project_folder(desk)).into_iter();
    let mut all: Vec<_> =
        folders.filter_map(|folder| worktree::record(&folder).map(|record| (folder, record))).collect();
    all.sort_by_key(|(_, record)| record.created);
    all
}

pub async fn list(desk: &Desk<'_>) -> Report {
    let mut rows = vec![["id", "made", "changes", "for"].map(String::from).to_vec()];
    let mut facts = Vec::new();
    for (folder, record) in all(desk) {
        let changes = match Worktree::open(&folder, &desk.caller.env) {
            Ok(Some(worktree)) => worktree.changes().await.map_or_else(|fault| fault, |changes| changes.to_string()),
            _ => "in use".to_owned(),
        };
        let (name, made) = (worktree::name(&folder), record.created.to_zoned_datetime(jiff::tz::TimeZone::system()));
        facts.push(
            json!({"id": name, "changes": changes, "purpose": record.purpose, "folder": folder.to_string_lossy()}),
        );
        rows.push(vec![name, made.strftime("%Y-%m-%d %H:%M").to_string(), changes, record.purpose]);
    }
    let page = match facts.is_empty() {
        true => "This project has no worktrees.".to_owned(),
        false => format!(
            "{}\n\nAct on one with `/delegate diff`, `apply` or `discard` and its id. They are in {}",
            text::table(rows),
            project_folder(desk).display()
        ),
    };
    Report::page(&page).with("worktrees", facts)
}

/// Each session has its own `a1`. The id means this session's unless a later one could be meant.
fn folder_of(desk: &Desk, run: RunId) -> Result<PathBuf, Refusal> {
    let id = run.to_string();
    let mut named: Vec<_> =
        all(desk).into_iter().filter(|(_, record)| record.purpose.split(' ').next() == Some(&id)).collect();
    if let Ok((spec, _)) = desk.engine.find(desk.caller.session.as_deref().unwrap_or_default(), &id) {
        let in_place = || Refusal::invalid(format!("{id} had no worktree: what it changed is in your files already."));
        let own = spec.isolation.clone().ok_or_else(in_place)?.folder;
        match named.iter().position(|(folder, _)| *folder == own) {
            Some(place) => drop(named.drain(..place)),
            None => return Ok(own),
        }
    }
    match &named[..] {
        [(only, _)] => Ok(only.clone()),
        [] => Err(Refusal::invalid(format!("No worktree of this project is {id}'s. See /delegate worktrees."))),
        several => {
            let lines =
                several.iter().map(|(folder, record)| format!("{} for {}", worktree::name(folder), record.purpose));
            Err(Refusal::invalid(format!("Several sessions have a run {id}. Name its worktree:{}", bullets(lines))))
        }
    }
}

pub async fn act(desk: &Desk<'_>, action: Action, id: &str) -> Result<Report, Refusal> {
    let folder = id.parse().map_or_else(|_| Ok(project_folder(desk).join(id)), |run| folder_of(desk, run))?;
    let failed = |cause: String| {
        Refusal::unavailable(format!(
            "Nothing was changed. Cannot {} {id}: {cause}.",
            format!("{action:?}").to_lowercase()
        ))
    };
    let gone = || {
        Refusal::invalid(format!(
            "{id} has no worktree now: it changed nothing, or was applied or discarded. See /delegate worktrees."
        ))
    };
    let worktree = Worktree::open(&folder, &desk.caller.env).map_err(failed)?.ok_or_else(gone)?;
    let page = match action {
        Action::Diff => {
            let changes = worktree.changes().await.map_err(failed)?;
            let patch = files::read_text(&changes.patch, limits::RESULT_CHARS + 1)
                .map_err(|error| failed(error.to_string()))?;
            let part = if patch.len() > limits::RESULT_CHARS { "This is only the start of" } else { "Patch:" };
            let parts = [
                Some(format!("{id}: {changes}")),
                (changes.file_count > 0)
                    .then(|| format!("{}\n\n{part} {}", text::fenced("diff", &patch), changes.patch.display())),
                (!changes.ignored.is_empty()).then(|| {
                    let ignored = text::listed(&changes.ignored, changes.ignored.len());
                    format!("Ignored by git, so only in {}: {ignored}", worktree.tree().display())
                }),
            ];
            parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
        }
        Action::Apply => apply(worktree, id).await.map_err(failed)?,
        Action::Discard => {
            worktree
                .remove()
                .await
                .map_err(|cause| Refusal::unavailable(format!("Cannot remove {}: {cause}.", folder.display())))?;
            format!("Discarded {id}. Your files are as they were.")
        }
    };
    Ok(Report::page(page.trim_end()))
}

async fn apply(worktree: Worktree, id: &str) -> Result<String, String> {
    let kept = |cause| format!("{cause}. Its files stay in {}, to merge by hand or discard", worktree.tree().display());
    let changes = worktree.apply().await.map_err(kept)?;
    let ignored = text::listed(&changes.ignored, changes.ignored.len());
    if changes.file_count == 0 && !ignored.is_empty() {
        return Err(format!(
            "it wrote only files that git ignores ({ignored}). Copy what you want from {}, then discard it",
            worktree.tree().display()
        ));
    }
    let sentences = [
        Some(format!(
            "Applied {id} to your files, unstaged: {changes}. {}",
            text::listed(&changes.files, changes.file_count)
        )),
        (!ignored.is_empty()).then(|| format!("Ignored by git, and so dropped: {ignored}")),
        worktree.remove().await.err().map(|cause| format!("Its worktree could not be removed: {cause}.")),
    ];
    Ok(sentences.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}
