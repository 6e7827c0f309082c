//! `/delegate worktrees`.

use serde_json::json;

use super::lookup::name_of;
use super::wording::paragraphs;
use crate::plan::Call;
use crate::render::Reply;
use crate::run::{Changes, text};
use crate::workspace::worktree::{self, Worktrees};

pub async fn listing(call: &Call, project: &Worktrees) -> Reply {
    let mut rows = vec![["id", "made", "changes", "for"].map(String::from).to_vec()];
    let mut facts = Vec::new();
    for (folder, record) in project.list() {
        let changes = match project.open(&folder).await {
            Ok(Some(worktree)) => worktree.changes().await.map_or_else(|fault| fault, |changes| summary(&changes)),
            _ => "in use".to_owned(),
        };
        let (name, made) = (worktree::name(&folder), record.created.to_zoned_datetime(jiff::tz::TimeZone::system()));
        facts.push(
            json!({"id": name, "changes": changes, "purpose": record.purpose, "folder": folder.to_string_lossy()}),
        );
        let name = name_of(call, &folder, &record).await;
        let purpose = match worktree::record(&folder).is_some_and(|now| now.project.is_gone()) {
            true => format!("{} (its project {} is gone)", record.purpose, record.project.root.display()),
            false => record.purpose,
        };
        rows.push(vec![name, made.strftime("%Y-%m-%d %H:%M").to_string(), changes, purpose]);
    }
    let table = match facts.is_empty() {
        true => "This project has no worktrees.".to_owned(),
        false => format!(
            "{}\n\nAct on one with `/delegate diff`, `verify`, `apply`, `update` or `discard` and its id. They are in {}",
            text::table(rows),
            project.folder().display()
        ),
    };
    let undo = project
        .applies()
        .pop()
        .map(|last| format!("`/delegate undo` takes back the last apply, of {}.", last.record.purpose));
    let page = paragraphs([Some(table), undo]);
    Reply::page(&page).showing(&page).with("worktrees", facts)
}

fn summary(changes: &Changes) -> String {
    let parts = [
        Some(changes.to_string()),
        (!changes.unresolved.is_empty()).then(|| text::count(changes.unresolved.count, "open conflict")),
        (!changes.in_git_only.is_empty()).then(|| "work in its git".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
