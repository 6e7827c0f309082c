//! Creates tasks, one or several at a time. All that can be wrong with any is found before the first is written.

use serde::Deserialize;

use super::dispatch;
use super::task::{DispatchRequest, Task, TaskStatus};
use super::task_files::checked_text;
use super::tracker::{checked_title, slug};
use crate::controller::context::Writing;
use crate::controller::project::TRACKER;
use crate::run::{Refusal, limits, text};
use crate::store::files;
use crate::workspace::{self, Git, worktree};

const NAME_CHARS: usize = 40;
const DERIVED_NAME_CHARS: usize = 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewTask {
    /// Its short name.
    pub id: Option<String>,
    pub title: String,
    pub instructions: String,
    pub acceptance: String,
    pub after: Vec<String>,
    pub worktree: bool,
    /// With this, it is dispatched at once.
    pub agent: Option<String>,
    pub reviewer: Option<String>,
    pub rounds: Option<u32>,
}

impl NewTask {
    pub fn dispatch_request(&self) -> Option<DispatchRequest> {
        let (agent, reviewer) = (self.agent.clone()?, self.reviewer.clone());
        Some(DispatchRequest { agent, reviewer, rounds: self.rounds, ..DispatchRequest::default() })
    }
}

/// Returns each with its task, and every one after those that it waits for.
pub async fn create(context: &Writing<'_>, mut all: Vec<NewTask>) -> Result<Vec<(NewTask, Task)>, Refusal> {
    if !(1..=limits::TASKS_IN_A_CALL).contains(&all.len()) {
        return Err(Refusal::invalid(format!("`tasks` must have 1 to {} entries.", limits::TASKS_IN_A_CALL)));
    }
    name_all(context, &mut all)?;
    for new in &all {
        let about = |why| match all.len() {
            1 => why,
            _ => format!("No task was created. In {}: {why}", new.id.as_deref().unwrap_or_default()),
        };
        check(context, new, &all).await.map_err(|refusal| refusal.reworded(about))?;
    }
    let (all, mut created) = (in_order(all)?, Vec::new());
    for new in all {
        let mut after: Vec<_> = new.after.iter().map(|name| context.team.id_of(name)).collect();
        after.sort_unstable();
        after.dedup();
        let isolation = new.worktree.then(|| context.call.new_worktree()).transpose()?;
        let worktree = isolation.map(|isolation| worktree::name(&isolation.folder));
        let draft = Task { name: new.id.clone(), title: new.title.clone(), after, worktree, ..Task::default() };
        let task = context.team.state().tracker.create(draft, &new.instructions, &new.acceptance)?;
        context.team.state().add_to_backlog(&task);
        created.push((new, task));
    }
    hide_from_git(context).await;
    Ok(created)
}

/// Unless the user keeps the tracker in git.
pub async fn hide_from_git(context: &Writing<'_>) {
    let (project, file) = (context.project(), context.project().join(TRACKER).join(".gitignore"));
    if file.symlink_metadata().is_ok() || !file.with_file_name("").is_dir() {
        return;
    }
    let tracked =
        async { Git::plain(project, &context.call.caller.env)?.names(&["ls-files", "-z", "--", TRACKER]).await };
    if !workspace::is_in_git(project) || tracked.await.is_ok_and(|files| files.is_empty()) {
        let _ = files::write_once(&file, b"*\n");
    }
}

fn is_named(new: &NewTask, name: &str) -> bool {
    new.id.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name.trim()))
}

fn name_all(context: &Writing, all: &mut [NewTask]) -> Result<(), Refusal> {
    let state = context.team.current_state();
    let mut taken: Vec<_> = state.tracker.tasks().map(|task| task.short_name().to_lowercase()).collect();
    for name in all.iter().filter_map(|new| new.id.as_ref()) {
        let is_plain = name.len() <= NAME_CHARS && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let fault = match () {
            _ if !is_plain => format!("Use up to {NAME_CHARS} letters, digits and hyphens"),
            _ if taken.contains(&name.to_lowercase()) || state.tracker.has(name) => "Another task has that name".into(),
            _ => {
                taken.push(name.to_lowercase());
                continue;
            }
        };
        return Err(Refusal::invalid(format!(
            "No task was created, since {:?} cannot be an `id`. {fault}.",
            text::one_line(name, 60)
        )));
    }
    taken.extend(state.backlog.tasks.values().map(|name| name.to_lowercase()));
    for new in all.iter_mut().filter(|new| new.id.is_none()) {
        let whole = slug(&new.title);
        let start = text::head(&whole, DERIVED_NAME_CHARS + 1);
        let stem = if start.len() > DERIVED_NAME_CHARS {
            start.rsplit_once('-').map_or(start, |(words, _)| words)
        } else {
            start
        };
        let mut candidates = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        new.id = candidates.find(|name| !taken.contains(name));
        taken.extend(new.id.clone());
    }
    Ok(())
}

async fn check(context: &Writing<'_>, new: &NewTask, all: &[NewTask]) -> Result<(), Refusal> {
    checked_title(&new.title)?;
    checked_text("instructions", &new.instructions)?;
    checked_text("acceptance", &new.acceptance)?;
    for name in new.after.iter().filter(|name| !all.iter().any(|other| is_named(other, name))) {
        let other = context.team.task(&context.team.id_of(name))?;
        if other.status == TaskStatus::Archived && !other.is_accepted() {
            let fault = format!("Task {name} was archived without being accepted, so nothing can come after it.");
            return Err(Refusal::invalid(fault));
        }
    }
    let is_isolated = match &new.agent {
        Some(agent) if !new.worktree => dispatch::needs_copy(context, agent).await?,
        _ => new.worktree,
    };
    let worktree =
        is_isolated.then(|| context.call.new_worktree()).transpose()?.map(|copy| worktree::name(&copy.folder));
    match new.dispatch_request() {
        Some(request) => dispatch::check(context, &Task { worktree, ..Task::default() }, request).await.map(drop),
        None if new.reviewer.is_some() || new.rounds.is_some() => {
            Err(Refusal::invalid("`reviewer` and `rounds` belong to a dispatch, so name the agent too."))
        }
        None => Ok(()),
    }
}

fn in_order(mut left: Vec<NewTask>) -> Result<Vec<NewTask>, Refusal> {
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_free = |new: &NewTask| !new.after.iter().any(|name| left.iter().any(|other| is_named(other, name)));
        let Some(place) = left.iter().position(is_free) else {
            let names: Vec<_> = left.into_iter().filter_map(|new| new.id).collect();
            let names = text::listed(&names, names.len());
            return Err(Refusal::invalid(format!(
                "No task was created, since `after` goes in a circle among {names}."
            )));
        };
        ordered.push(left.remove(place));
    }
    Ok(ordered)
}
