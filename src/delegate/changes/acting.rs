//! One action on one worktree, for a person or a model.

use std::path::{Path, PathBuf};

use super::action::Action;
use super::lookup::{folder_of, name_of};
use super::wording::{self, KEPT_DAYS, Reader, paragraphs, refusal};
use crate::plan::{Call, Checker, ProjectCommands};
use crate::render::{Reply, ReplyKind};
use crate::run::{Changes, Refusal, limits, text};
use crate::store::files;
use crate::workspace::worktree::{self, Discarded, Worktree, Worktrees};
use crate::workspace::{self, verify};

pub struct Acting<'a> {
    pub call: &'a Call,
    pub project: Worktrees,
    pub reader: Reader,
    /// Empty for `undo` of the last apply.
    pub id: &'a str,
    /// A command that the person has typed for `verify`.
    pub script: Option<String>,
}

impl Acting<'_> {
    pub async fn act(&self, action: Action) -> Result<Reply, Refusal> {
        let Self { project, id, .. } = self;
        let failed = |cause: String| refusal(action.name(), id, cause.into());
        let open = || async {
            let folder = self.folder().await?;
            let gone = format!(
                "{id} has no worktree now: it changed nothing, or was applied or discarded. See /delegate worktrees."
            );
            Ok::<_, Refusal>((project.open(&folder).await.map_err(failed)?.ok_or(Refusal::invalid(gone))?, folder))
        };
        match action {
            Action::Undo => self.undo().await,
            Action::Diff => self.diff(&open().await?.0).await.map_err(failed),
            Action::Verify => self.verify(open().await?.0).await,
            Action::Update => self.update(open().await?.0).await.map_err(failed),
            Action::Apply => self.apply(open().await?).await,
            Action::Discard => self.discard(open().await?).await,
        }
    }

    fn say(&self, text: &str) -> Reply {
        if self.reader == Reader::Person {
            Reply::page(text.trim_end()).showing(text.trim_end())
        } else {
            Reply::saying(text::clean(text.trim_end()))
        }
    }

    /// The screen has `summary` in place of the whole.
    fn summed_up(&self, reply: Reply, summary: &str) -> Reply {
        if self.reader == Reader::Person { reply.showing(summary) } else { reply.with("shown", summary) }
    }

    async fn folder(&self) -> Result<PathBuf, Refusal> {
        let Self { call, project, id, .. } = self;
        if self.reader == Reader::Model
            && let Some(copy) = call.engine.find(call.session(), id).await?.0.own_copy()
        {
            return Ok(copy.folder.clone());
        }
        let Ok(run) = id.parse() else { return Ok(project.folder_named(id)) };
        let own = project.list().into_iter().filter(|(folder, record)| project.owns(folder, record));
        let none = || Refusal::invalid(format!("No worktree of this project is {id}'s. See /delegate worktrees."));
        folder_of(call, run, own.collect()).await?.ok_or_else(none)
    }

    async fn diff(&self, worktree: &Worktree) -> Result<Reply, String> {
        let (changes, id) = (worktree.changes().await?, self.id);
        let patch = files::read_text(&changes.patch, limits::RESULT_CHARS + 1).map_err(|error| error.to_string())?;
        let (shown, part) = match patch.rfind('\n').filter(|_| patch.len() > limits::RESULT_CHARS) {
            Some(end) => (&patch[..end], "This is only the start of"),
            None => (patch.as_str(), "Patch:"),
        };
        let (title, has_patch) = (format!("{id}: {changes}"), changes.file_count > 0);
        let around = |middle: String| {
            let remarks = wording::beside_patch(&changes, &worktree.tree());
            paragraphs([Some(title.clone()), Some(middle).filter(|_| has_patch)].into_iter().chain(remarks))
        };
        let reply = self.say(&around(format!("{}\n\n{part} {}", text::fenced("diff", shown), changes.patch.display())));
        let summary = text::clean(&around(text::listed(&changes.files, changes.file_count))).into_owned();
        let reply = self.summed_up(reply, &summary).with("changes", &changes);
        let file = changes.patch.to_string_lossy().into();
        Ok(if has_patch && self.reader == Reader::Person {
            reply.of_kind(ReplyKind::Diff { title, file })
        } else {
            reply
        })
    }

    /// The run's own check, or else the project's.
    async fn verify(&self, mut worktree: Worktree) -> Result<Reply, Refusal> {
        let (Self { call, id, .. }, mut notes) = (self, Vec::new());
        let spec = call.engine.find(call.session(), id).await.ok().map(|(spec, _)| spec);
        let commands = ProjectCommands::load(call, &mut notes).await?;
        let below = call.caller.cwd.strip_prefix(workspace::root(&call.caller.cwd)).unwrap_or(Path::new(""));
        let cwd = spec.as_ref().map_or_else(|| worktree.tree().join(below), |spec| spec.cwd.clone());
        let Some(script) = self.script.clone().or_else(|| spec?.own_verify()).or(commands.verify) else {
            let why = notes
                .pop()
                .unwrap_or_else(|| format!("The project names no verify command in {}.", verify::PROJECT_FILE));
            return match self.reader {
                Reader::Person => {
                    Err(Refusal::unavailable(format!("{why} Type /delegate verify {id} --verify=\"<command>\"")))
                }
                Reader::Model => Ok(Reply::from(Refusal::unavailable(why))
                    .telling_model(&format!(" Run the tests yourself in {}", cwd.display()))),
            };
        };

        let checker = Checker { call, cwd: &cwd, setup: commands.setup.as_deref(), script: &script };
        let check = checker.in_copy(&mut worktree).await.map_err(|cause| refusal("verify", id, cause.into()))?;
        let output = Some(check.output_tail()).filter(|output| check.has_failed() && !output.is_empty());
        let around = |output: Option<String>| {
            let head = format!("Verify of {id}: {check} · {}", text::one_line(&script, 200));
            let advice = verify::advice_on_dependencies(&check, &call.caller.cwd, &cwd);
            paragraphs([Some(head), output, advice].into_iter().chain(notes.iter().cloned().map(Some)))
        };
        let gist = output.map(|_| check.gist().iter().map(|line| format!("> {line}  ")).collect::<Vec<_>>().join("\n"));
        let reply = self.summed_up(self.say(&around(output.map(|output| text::fenced("", output)))), &around(gist));
        Ok(Reply { is_error: check.has_failed(), ..reply }.with("ok", !check.has_failed()))
    }

    async fn update(&self, mut worktree: Worktree) -> Result<Reply, String> {
        let (updated, Self { id, reader, .. }) = (worktree.update().await?, self);
        let next_step = match updated.conflicts.after("It has conflicts in") {
            Some(conflicts) => format!(
                "{conflicts}\n\nContinue the run, by {}, and it is told to resolve them. Or do that yourself in {}",
                reader.continuing(&worktree.record().run().map_or(id.to_string(), |run| run.to_string())),
                worktree.tree().display()
            ),
            None => format!("There is no conflict, so {} will go through.", reader.step(Action::Apply, id)),
        };
        let what = updated.files.after(&format!("Updated the copy of {id} with your changes to"));
        let what = what.unwrap_or_else(|| format!("The copy of {id} is up to date."));
        Ok(self.say(&paragraphs([Some(what), self.whose(&worktree).await, Some(next_step)])))
    }

    async fn apply(&self, (worktree, folder): (Worktree, PathBuf)) -> Result<Reply, Refusal> {
        let (Self { id, reader, .. }, tree, fanout) = (self, worktree.tree(), worktree.record().fanout.clone());
        let whose = self.whose(&worktree).await;
        let warning = worktree.record().has_failed_check.then(|| "Warning: Its last check had failed.".to_owned());
        let applied = worktree.apply().await.map_err(|error| wording::not_applied(error, id, &tree, *reader))?;
        let mut rivals = self.project.list();
        rivals.retain(|(other, record)| fanout.is_some() && record.fanout == fanout && *other != folder);
        // An attempt that has failed its check is no clear winner.
        let may_ask = warning.is_none() && *reader == Reader::Person;
        let of_rivals = self.offer_to_discard(rivals, may_ask).await;
        Ok(self.say(&paragraphs([Some(wording::applied(applied, id, *reader)), whose, warning, of_rivals])))
    }

    /// Each session has its own `a1`, so an id that this one lacks needs a word.
    async fn whose(&self, worktree: &Worktree) -> Option<String> {
        let Self { call, id, .. } = self;
        let is_from_elsewhere = !worktree::is_name(id) && call.engine.find(call.session(), id).await.is_err();
        is_from_elsewhere.then(|| format!("{id} is a run of another session: {}", worktree.record().purpose))
    }

    /// `rivals` are the other attempts of the fan-out whose winner has been applied.
    async fn offer_to_discard(&self, rivals: Vec<(PathBuf, worktree::Record)>, may_ask: bool) -> Option<String> {
        let mut names = Vec::new();
        for (folder, record) in &rivals {
            names.push(name_of(self.call, folder, record).await);
        }
        let (first, all, host) = (names.first()?, names.join(", "), &self.call.engine.host);
        let body = format!("{} is applied. The patch of what is discarded is kept for {KEPT_DAYS} days.", self.id);
        if !(may_ask && host.is_terminal() && host.confirm(&format!("Discard the rest, {all}?"), &body).await) {
            return Some(format!(
                "The other attempts are still there: {all}. To drop one, use {}.",
                self.reader.step(Action::Discard, first)
            ));
        }
        let mut outcomes = Vec::new();
        for ((folder, _), name) in rivals.iter().zip(&names) {
            let discarding = async { self.project.open(folder).await?.ok_or("it is gone already")?.discard().await };
            outcomes.push(discarding.await.map_or_else(
                |cause: String| format!("Cannot discard {name}: {cause}."),
                |discarded| {
                    [format!("Discarded {name}.")]
                        .into_iter()
                        .chain(files_kept(&discarded))
                        .collect::<Vec<_>>()
                        .join(" ")
                },
            ));
        }
        Some(outcomes.join(" "))
    }

    async fn discard(&self, (worktree, folder): (Worktree, PathBuf)) -> Result<Reply, Refusal> {
        let failed = |cause| Refusal::unavailable(format!("Cannot remove {}: {cause}.", folder.display()));
        let whose = self.whose(&worktree).await;
        let discarded = worktree.discard().await.map_err(failed)?;
        let unread = files_kept(&discarded);
        let changes = if let Discarded::Changes(changes) = discarded { changes } else { Changes::default() };
        let patch = changes.patch.display();
        Ok(self.say(&paragraphs([
            Some(format!("Discarded {}. Your files are as they were.", self.id)),
            whose,
            unread,
            (changes.file_count > 0)
                .then(|| format!("Its changes ({changes}) are kept for {KEPT_DAYS} days, for `git apply`: {patch}")),
            changes.in_git_only.after("Gone with its git"),
        ])))
    }

    async fn undo(&self) -> Result<Reply, Refusal> {
        let (Self { call, project, .. }, id) = (self, Some(self.id).filter(|id| !id.is_empty()));
        let mut applies = project.applies();
        if self.reader == Reader::Model {
            let own = self.folder().await?;
            applies.retain(|apply| apply.worktree == own);
        }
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
        let (name, own_name) = (name_of(call, &apply.worktree, &apply.record).await, worktree::name(&apply.worktree));
        let title = if name == own_name { apply.title() } else { apply.record.purpose.clone() };
        let undone = project.undo(apply).await.map_err(|error| refusal("undo", &title, error))?;
        let work = match undone.worktree {
            Ok(restored) if restored == own_name && name != own_name => {
                format!("The work of {name} is in its worktree again, to apply or discard.")
            }
            Ok(name) => format!("The run's work is in the worktree {name} again, to apply or discard."),
            Err(cause) => format!(
                "The run's work is kept, but its worktree could not be made again: {cause}. The next start tries again."
            ),
        };
        Ok(self.say(&format!(
            "Undid {title}. These are as they were before it: {}\n\n{work} Commits stay as they are.",
            undone.files
        )))
    }
}

fn files_kept(discarded: &Discarded) -> Option<String> {
    let Discarded::Unread { cause, files } = discarded else { return None };
    Some(format!("No patch could be made ({cause}), so its files are kept for {KEPT_DAYS} days in {}", files.display()))
}
