//! Which worktree an id means.

use std::path::{Path, PathBuf};

use super::wording::bullets;
use crate::plan::Call;
use crate::run::{Refusal, RunId};
use crate::workspace::worktree::{self, Record};

/// A run of this session, or a worktree's own name.
pub fn is_id(word: &str) -> bool {
    word.parse::<RunId>().is_ok() || worktree::is_name(word)
}

/// Picks from `known`, which is oldest first. Each session has its own `a1`, and the id means this session's unless a
/// later one could be meant.
pub async fn folder_of(call: &Call, run: RunId, mut known: Vec<(PathBuf, Record)>) -> Result<Option<PathBuf>, Refusal> {
    let id = run.to_string();
    known.retain(|(_, record)| record.run() == Some(run));
    known.dedup_by(|one, other| one.0 == other.0);
    if let Ok((spec, _)) = call.engine.find(call.session(), &id).await {
        let why = match spec.is_read_only() {
            true => "it only read",
            false => {
                "what it changed is in your files already. To take that back, use git, or ask the run in a message"
            }
        };
        let own =
            spec.own_copy().ok_or_else(|| Refusal::invalid(format!("{id} had no worktree: {why}.")))?.folder.clone();
        match known.iter().rposition(|(folder, _)| *folder == own) {
            Some(place) => drop(known.drain(..place)),
            None => return Ok(Some(own)),
        }
    }
    if known.len() > 1 {
        let lines = known.iter().map(|(folder, record)| format!("{} for {}", worktree::name(folder), record.purpose));
        return Err(Refusal::invalid(format!(
            "Several sessions have a run {id}. Name its worktree:{}",
            bullets(lines)
        )));
    }
    Ok(known.pop().map(|(folder, _)| folder))
}

/// What to call a worktree: by its run's id if that run is this session's, and otherwise by its own name.
pub async fn name_of(call: &Call, folder: &Path, record: &Record) -> String {
    let id = record.run().map(|run| run.to_string()).unwrap_or_default();
    let found = call.engine.find(call.session(), &id).await;
    if found.is_ok_and(|(spec, _)| spec.own_copy().is_some_and(|copy| copy.folder == folder)) {
        id
    } else {
        worktree::name(folder)
    }
}
