//! `/delegate worktrees`, and `diff`, `apply`, `undo`, `update` and `discard` on one of them.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::listing::bullets;
use crate::plan::Call;
use crate::render::Reply;
use crate::run::{Changes, Refusal, RunId, limits, text};
use crate::store::files;
use crate::workspace::worktree::{self, Applied, ApplyError, Record, Worktree, Worktrees};

const KEPT_DAYS: u64 = limits::UNDO_KEPT.as_secs() / (24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Diff,
    Apply,
    Update,
    Discard,
}

impl Action {
    pub fn named(word: &str) -> Option<Self> {
        [Self::Diff, Self::Apply, Self::Update, Self::Discard].into_iter().find(|action| action.name() == word)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Diff => "diff",
            Self::Apply => "apply",
            Self::Update => "update",
            Self::Discard => "discard",
        }
    }
}

/// A run of this session, or a worktree's own name.
pub fn is_id(word: &str) -> bool {
    word.parse::<RunId>().is_ok() || worktree::is_name(word)
}

/// Whatever a crash has left half done comes first, and the answer starts with the news of it.
async fn after_settling(
    project: &Worktrees,
    answer: impl Future<Output = Result<Reply, Refusal>>,
) -> Result<Reply, Refusal> {
    let news: String = project.settle().await.iter().map(|news| format!("{}\n\n", text::clean(news))).collect();
    match answer.await {
        Ok(reply) => Ok(Reply { text: news + &reply.text, ..reply }),
        Err(refusal) => Err(refusal.reworded(|why| news + &why)),
    }
}

fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub async fn list(call: &Call) -> Result<Reply, Refusal> {
    let project = call.worktrees();
    after_settling(&project, async { Ok(listing(&project).await) }).await
}

async fn listing(project: &Worktrees) -> Reply {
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
        let purpose = match worktree::record(&folder).is_some_and(|now| now.project.is_gone()) {
            true => format!("{} (its project {} is gone)", record.purpose, record.project.root.display()),
            false => record.purpose,
        };
        rows.push(vec![name, made.strftime("%Y-%m-%d %H:%M").to_string(), changes, purpose]);
    }
    let table = match facts.is_empty() {
        true => "This project has no worktrees.".to_owned(),
        false => format!(
            "{}\n\nAct on one with `/delegate diff`, `apply`, `update` or `discard` and its id. They are in {}",
            text::table(rows),
            project.folder().display()
        ),
    };
    let undo =
        project.applies().pop().map(|last| format!("`/delegate undo` takes back the last apply, of {}.", last.title()));
    Reply::page(&paragraphs([Some(table), undo])).with("worktrees", facts)
}

fn summary(changes: &Changes) -> String {
    let parts = [
        Some(changes.to_string()),
        (!changes.unresolved.is_empty()).then(|| text::count(changes.unresolved.count, "open conflict")),
        (!changes.in_git_only.is_empty()).then(|| "work in its git".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Picks from `known`, which is oldest first. Each session has its own `a1`, and the id means this session's unless a
/// later one could be meant.
async fn folder_of(call: &Call, run: RunId, mut known: Vec<(PathBuf, Record)>) -> Result<Option<PathBuf>, Refusal> {
    let id = run.to_string();
    known.retain(|(_, record)| record.run() == Some(run));
    known.dedup_by(|one, other| one.0 == other.0);
    if let Ok((spec, _)) = call.engine.find(call.session(), &id).await {
        let in_place = || Refusal::invalid(format!("{id} had no worktree: what it changed is in your files already."));
        let own = spec.isolation.clone().ok_or_else(in_place)?.folder;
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

fn refusal(verb: &str, id: &str, error: ApplyError) -> Refusal {
    let state =
        if matches!(error, ApplyError::HalfDone(_)) { "Some files were changed" } else { "Nothing was changed" };
    Refusal::unavailable(format!("{state}. Cannot {verb} {id}: {error}."))
}

pub async fn act(call: &Call, action: Action, id: &str) -> Result<Reply, Refusal> {
    let project = call.worktrees();
    let acting = async {
        let folder = match id.parse() {
            Ok(run) => {
                let own = project.list().into_iter().filter(|(folder, record)| project.owns(folder, record));
                let none =
                    || Refusal::invalid(format!("No worktree of this project is {id}'s. See /delegate worktrees."));
                folder_of(call, run, own.collect()).await?.ok_or_else(none)?
            }
            Err(_) => project.folder_named(id),
        };
        let failed = |cause: String| refusal(action.name(), id, cause.into());
        let worktree = project.open(&folder).await.map_err(failed)?.ok_or_else(|| gone(id))?;
        let page = match action {
            Action::Diff => diff(&worktree, id).await.map_err(failed)?,
            Action::Apply => apply(worktree, id).await?,
            Action::Update => update(worktree, id).await.map_err(failed)?,
            Action::Discard => discard(worktree, id, &folder).await?,
        };
        Ok(Reply::page(page.trim_end()))
    };
    call.engine.before_quitting(after_settling(&project, acting)).await
}

fn gone(id: &str) -> Refusal {
    Refusal::invalid(format!(
        "{id} has no worktree now: it changed nothing, or was applied or discarded. See /delegate worktrees."
    ))
}

async fn diff(worktree: &Worktree, id: &str) -> Result<String, String> {
    let changes = worktree.changes().await?;
    let patch = files::read_text(&changes.patch, limits::RESULT_CHARS + 1).map_err(|error| error.to_string())?;
    let part = if patch.len() > limits::RESULT_CHARS { "This is only the start of" } else { "Patch:" };
    let tree = worktree.tree();
    Ok(paragraphs([
        Some(format!("{id}: {changes}")),
        (changes.file_count > 0)
            .then(|| format!("{}\n\n{part} {}", text::fenced("diff", &patch), changes.patch.display())),
        changes.deleted.after("Deleted"),
        changes.uncommitted.after("Warning: Applying it would remove work that no commit holds, in"),
        changes.unresolved.after("Conflicts are still unresolved in"),
        ignored(&changes).map(|names| format!("Ignored by git, so only in {}: {names}", tree.display())),
        changes.in_git_only.after(&format!("Only in the git of {}", tree.display())),
    ]))
}

fn ignored(changes: &Changes) -> Option<String> {
    (!changes.ignored.is_empty()).then(|| text::listed(&changes.ignored, changes.ignored.len()))
}

async fn apply(worktree: Worktree, id: &str) -> Result<String, Refusal> {
    let tree = worktree.tree();
    let Applied { changes, was_in_place, kept } = worktree.apply().await.map_err(|error| {
        let remedy = match &error {
            ApplyError::Conflicts(_) => format!(
                " `/delegate update {id}` brings your version into its copy with conflict markers, for the run to resolve when you continue it."
            ),
            ApplyError::Unresolved(_) => format!(" Continue the run, or resolve them yourself in {}", tree.display()),
            ApplyError::Failed(_) | ApplyError::HalfDone(_) => String::new(),
        };
        refusal("apply", id, error).reworded(|why| why + &remedy)
    })?;
    let files = text::listed(&changes.files, changes.file_count);
    Ok(paragraphs([
        Some(match was_in_place {
            true => format!("Already applied: your files have all the changes of {id}, so none was written."),
            false => format!("Applied {id} to your files, unstaged: {changes}. {files}"),
        }),
        ignored(&changes).map(|names| format!("Ignored by git, and so dropped: {names}")),
        changes.deleted.after("Deleted"),
        changes.uncommitted.after("Warning: This removed work that no commit holds, in"),
        kept,
        (!was_in_place).then(|| format!("`/delegate undo {id}` takes it back.")),
    ]))
}

async fn update(mut worktree: Worktree, id: &str) -> Result<String, String> {
    let updated = worktree.update().await?;
    let next_step = match updated.conflicts.after("It has conflicts in") {
        Some(conflicts) => format!(
            "{conflicts}\n\nContinue the run, with `m` in /subagents or with `/delegate --resume=<its id or session> go on`, and it is told to resolve them. Or do that yourself in {}",
            worktree.tree().display()
        ),
        None => format!("There is no conflict, so `/delegate apply {id}` will go through."),
    };
    let what = updated.files.after(&format!("Updated the copy of {id} with your changes to"));
    Ok(paragraphs([what.or_else(|| Some(format!("The copy of {id} is up to date."))), Some(next_step)]))
}

async fn discard(worktree: Worktree, id: &str, folder: &Path) -> Result<String, Refusal> {
    let failed = |cause| Refusal::unavailable(format!("Cannot remove {}: {cause}.", folder.display()));
    let changes = worktree.discard().await.map_err(failed)?.unwrap_or_default();
    let patch = changes.patch.display();
    Ok(paragraphs([
        Some(format!("Discarded {id}. Your files are as they were.")),
        (changes.file_count > 0)
            .then(|| format!("Its changes ({changes}) are kept for {KEPT_DAYS} days, for `git apply`: {patch}")),
        changes.in_git_only.after("Gone with its git"),
    ]))
}

/// Without an id, takes back the project's last apply.
pub async fn undo(call: &Call, id: Option<&str>) -> Result<Reply, Refusal> {
    let project = call.worktrees();
    let undoing = async {
        let mut applies = project.applies();
        let name = match id.map(str::parse) {
            Some(Ok(run)) => {
                let known = applies.iter().map(|apply| (apply.worktree.clone(), apply.record.clone())).collect();
                Some(folder_of(call, run, known).await?.map(|folder| worktree::name(&folder)).unwrap_or_default())
            }
            _ => id.map(String::from),
        };
        applies.retain(|apply| name.as_ref().is_none_or(|name| worktree::name(&apply.worktree) == *name));
        let apply = applies.pop().ok_or_else(|| {
            let what = id.map_or("This project has no apply".into(), |id| format!("{id} has no apply"));
            Refusal::invalid(format!("{what} to undo. One can be undone once, within {KEPT_DAYS} days."))
        })?;
        let title = apply.title();
        let undone = project.undo(apply).await.map_err(|error| refusal("undo", &title, error))?;
        let work = match undone.worktree {
            Ok(name) => format!("The run's work is in the worktree {name} again, to apply or discard."),
            Err(cause) => format!(
                "The run's work is kept, but its worktree could not be made again: {cause}. The next start tries again."
            ),
        };
        Ok(Reply::page(&format!("Undid {title}. These are as they were before it: {}\n\n{work}", undone.files)))
    };
    call.engine.before_quitting(after_settling(&project, undoing)).await
}
