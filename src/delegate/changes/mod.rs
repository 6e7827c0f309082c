//! The changes in a run's worktree: the tool `delegate_changes`, the subcommands with its actions' names, and the list.

mod acting;
mod action;
mod listing;
mod lookup;
mod wording;

pub use action::Action;
pub use lookup::{is_id, name_of};
pub use wording::bullets;

use self::acting::Acting;
use self::wording::Reader;
use crate::plan::Call;
use crate::render::Reply;
use crate::run::{Refusal, text};
use crate::workspace::worktree::{self, Worktrees};

/// A parent that has none of these may not change the project's files.
const WRITING_TOOLS: [&str; 3] = ["edit", "write", "apply_patch"];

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

pub async fn list(call: &Call) -> Result<Reply, Refusal> {
    let project = call.worktrees();
    after_settling(&project, async { Ok(listing::listing(call, &project).await) }).await
}

async fn carry_out(acting: Acting<'_>, action: Action) -> Result<Reply, Refusal> {
    acting.call.engine.before_quitting(after_settling(&acting.project, Box::pin(acting.act(action)))).await
}

/// `script` is a command for `verify`.
pub async fn run_command(call: &Call, action: Action, id: &str, script: Option<String>) -> Result<Reply, Refusal> {
    carry_out(Acting { call, project: call.worktrees(), reader: Reader::Person, id, script }, action).await
}

/// A model reaches only the runs of its own session.
pub async fn call_tool(call: &Call, id: &str, action: &str) -> Result<Reply, Refusal> {
    let unknown =
        || Refusal::invalid(format!("`action` must be one of: {}.", Action::ALL.map(Action::name).join(", ")));
    let action = Action::named(&action.trim().to_lowercase()).ok_or_else(unknown)?;
    let (project, mut id) = (call.worktrees(), id.trim().to_lowercase());
    let folder = worktree::is_name(&id).then(|| project.folder_named(&id));
    if let Some(run) = folder.as_ref().and_then(|folder| worktree::record(folder)?.run()) {
        id = run.to_string();
    }
    let spec = call.engine.find(call.session(), &id).await?.0;
    if folder.is_some_and(|folder| spec.own_copy().is_none_or(|copy| copy.folder != folder)) {
        return Err(Refusal::invalid("That worktree is another session's, so only the user can act on it."));
    }
    if spec.assignment.is_some() && !matches!(action, Action::Diff | Action::Verify) {
        return Err(Refusal::invalid(format!(
            "{id} works on a controller's task, whose `complete` applies its changes."
        )));
    }
    let may_write = call
        .caller
        .active_tools
        .as_ref()
        .is_none_or(|tools| tools.iter().any(|tool| WRITING_TOOLS.contains(&tool.as_str())));
    if matches!(action, Action::Apply | Action::Undo) && !may_write {
        return Err(Refusal::no_consent(format!(
            "This session may not write files, so it may not {0}. The user can type /delegate {0} {id}.",
            action.name()
        )));
    }
    let reply = carry_out(Acting { call, project, reader: Reader::Model, id: &id, script: None }, action).await?;
    Ok(reply.with("id", &id))
}
