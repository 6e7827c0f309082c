//! The journal of applies, which makes each one all or nothing through a crash, and lets it be undone.
//!
//! An entry is a folder with the [`Rewrite`] and `apply.json`. It is in `applies/open` from before the first file of
//! the project is touched until the apply is complete, and then in `applies/done`. An entry that a crash left open is
//! *settled* at the next start: finished or rolled back, as its [`Stage`] says.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::apply::ApplyError;
use super::create::Wanted;
use super::disk::{self, shown, write};
use super::lifecycle::lock;
use super::record::{self, Project, Record};
use super::rewrite::{Failure, Rewrite};
use super::{Worktree, Worktrees, name, new_name};
use crate::run::{Listed, limits, random_hex, text};
use crate::store::files;
use crate::store::lock::Lock;
use crate::workspace::blocking;

const VERSION: u32 = 1;
const FILE: &str = "apply.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    /// Some files may be written. Settling puts them back.
    Applying,
    /// All are written. Settling removes the worktree.
    Applied,
    /// Some files may be put back. Settling puts back the rest.
    Undoing,
    /// All are put back. Settling makes the worktree again.
    Undone,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    version: u32,
    stage: Stage,
    #[serde(flatten)]
    project: Project,
    pub applied: jiff::Timestamp,
    /// The worktree's folder, and its record.
    pub worktree: PathBuf,
    pub record: Record,
    keeps_worktree: bool,
    #[serde(skip)]
    folder: PathBuf,
}

pub struct Undone {
    pub files: Listed,
    /// The name of the worktree that has the run's work again, or the reason why there is none.
    pub worktree: Result<String, String>,
}

/// While this exists, nothing else applies or undoes in the project.
pub struct ProjectLock<'a> {
    project: &'a Worktrees,
    _lock: Lock,
}

impl Entry {
    pub fn rewrite(&self) -> Rewrite {
        Rewrite::in_folder(&self.folder)
    }

    fn reach(&mut self, stage: Stage) -> Result<(), String> {
        self.stage = stage;
        let path = self.folder.join(FILE);
        write(&path, &serde_json::to_vec(self).map_err(|error| error.to_string())?)?;
        disk::flush(&path).and_then(|()| disk::flush(&self.folder)).map_err(|error| error.to_string())
    }

    fn move_into(&mut self, parent: &Path) -> Result<(), String> {
        let target = parent.join(random_hex(16));
        let moved = files::create_folder(parent).and_then(|()| std::fs::rename(&self.folder, &target));
        moved.map_err(|error| disk::naming(&target)(error).to_string())?;
        self.folder = target;
        let _ = disk::flush(parent);
        Ok(())
    }

    /// `apply.json` goes first, so that half an entry is never taken for a whole one.
    async fn remove(self) -> Result<(), String> {
        blocking(move || std::fs::remove_file(self.folder.join(FILE)).and_then(|()| disk::remove_folder(&self.folder)))
            .await
    }

    /// Whether the worktree that was applied still exists. A continued run makes another under the same name.
    fn has_its_worktree(&self) -> bool {
        record::record(&self.worktree).is_some_and(|record| record.created == self.record.created)
    }

    /// An update makes applied work part of the worktree's starting point.
    fn is_still_in_its_worktree(&self) -> bool {
        self.has_its_worktree() && record::record(&self.worktree).is_some_and(|now| now.updated == self.record.updated)
    }

    pub fn title(&self) -> String {
        format!("{} ({})", name(&self.worktree), self.record.purpose)
    }
}

impl Worktrees {
    fn entries_in(&self, folder: &Path) -> Vec<Entry> {
        let read = |folder: PathBuf| Some(Entry { folder: folder.clone(), ..files::read_json(&folder.join(FILE))? });
        let mut entries: Vec<_> = files::list(folder).into_iter().filter_map(read).collect();
        entries.retain(|entry| entry.version <= VERSION && entry.project.is_now_at(&self.root));
        entries.sort_by_key(|entry| entry.applied);
        entries
    }

    /// The applies that can be undone, oldest first.
    pub fn applies(&self) -> Vec<Entry> {
        let oldest = jiff::Timestamp::try_from(std::time::SystemTime::now() - limits::UNDO_KEPT).unwrap_or_default();
        self.entries_in(&self.home.finished_applies()).into_iter().filter(|entry| entry.applied > oldest).collect()
    }

    /// The files that applies have written after `since`, and the log that a commit of them adds to.
    pub fn applied_since(&self, since: std::time::SystemTime) -> BTreeSet<PathBuf> {
        // An apply is dated before it writes.
        let since = jiff::Timestamp::try_from(since - limits::APPLY_LOCK_WAIT).unwrap_or_default();
        let all = [self.home.open_applies(), self.home.finished_applies()].map(|folder| self.entries_in(&folder));
        let recent = all.iter().flatten().filter(|entry| entry.applied > since);
        let written =
            |entry: &Entry| entry.rewrite().paths().unwrap_or_default().into_iter().chain([".git/logs/HEAD".into()]);
        recent.flat_map(written).collect()
    }

    /// Whether [`Self::settle`] has anything to do. It is quick enough for each start.
    pub fn needs_settling(&self) -> bool {
        !self.entries_in(&self.home.open_applies()).is_empty() || !self.leftovers().is_empty()
    }

    /// Ends whatever a crash has left half done in this project. Returns what the user has to be told.
    pub async fn settle(&self) -> Vec<String> {
        let mut news = Vec::new();
        if !self.entries_in(&self.home.open_applies()).is_empty() {
            match self.lock_project().await {
                Ok(locked) => news = locked.settle().await,
                Err(cause) => news.push(format!("An apply in this project is unfinished: {cause}.")),
            }
        }
        for folder in self.leftovers() {
            self.remove_if_unfinished(&folder).await;
        }
        news
    }

    async fn lock_project(&self) -> Result<ProjectLock<'_>, String> {
        let path = self.home.apply_lock(&self.root);
        let lock = Lock::exclusive_within(&path, limits::APPLY_LOCK_WAIT).await;
        let busy = "another apply or undo is still at work in this project. If its pi is suspended, resume that";
        Ok(ProjectLock {
            project: self,
            _lock: lock.map_err(|error| disk::naming(&path)(error).to_string())?.ok_or(busy)?,
        })
    }

    pub(super) async fn lock_for_rewrite(&self) -> Result<ProjectLock<'_>, String> {
        let locked = self.lock_project().await?;
        if let Some(open) = self.entries_in(&self.home.open_applies()).first() {
            let (title, originals) = (open.title(), open.rewrite().before);
            return Err(format!("the apply of {title} is unfinished. The originals are in {}", originals.display()));
        }
        self.forget_old_applies().await;
        Ok(locked)
    }

    /// Removes the applies that are too old to undo, and what a crash has left of an entry that was being removed.
    pub(super) async fn forget_old_applies(&self) {
        let folders = [self.home.open_applies(), self.home.finished_applies()];
        let forgetting = blocking(move || {
            let is_old = |folder: &PathBuf| files::is_older_than(folder, limits::UNDO_KEPT);
            let [open, finished] = folders.map(|folder| files::list(&folder));
            let remains = open.into_iter().filter(|folder| !folder.join(FILE).exists());
            remains.chain(finished.into_iter().filter(is_old)).try_for_each(|folder| -> io::Result<()> {
                disk::if_present(std::fs::remove_file(folder.join(FILE)))?;
                disk::remove_folder(&folder)
            })
        });
        if let Err(cause) = forgetting.await {
            tracing::warn!(cause = text::one_line(&cause, 500), "cannot remove an old apply");
        }
    }

    /// Puts back the files that an apply replaced, and the run's work into a worktree.
    pub async fn undo(&self, mut entry: Entry) -> Result<Undone, ApplyError> {
        let locked = self.lock_for_rewrite().await?;
        if !entry.folder.join(FILE).exists() {
            return Err(ApplyError::Failed("it has just been undone".into()));
        }
        let (rewrite, root) = (entry.rewrite(), self.root.clone());
        let (paths, edited) = blocking(move || Ok((rewrite.paths()?, rewrite.edited_in(&root)?))).await?;
        if !edited.is_empty() {
            return Err(ApplyError::Failed(format!(
                "that would overwrite newer edits to {}. If a later apply made them, undo that first. The files as they were before it are in {}",
                edited.iter().map(|path| shown(path)).collect::<Listed>(),
                entry.rewrite().before.display()
            )));
        }
        entry.reach(Stage::Undoing)?;
        entry.move_into(&self.home.open_applies())?;
        if let Err(failure) = locked.carry_out(entry.rewrite().reversed()).await {
            if failure.is_reverted {
                entry.move_into(&self.home.finished_applies())?;
            }
            return Err(half_done_unless_reverted(failure, &entry));
        }
        let files = paths.iter().map(|path| shown(path)).collect();
        Ok(Undone { files, worktree: locked.restore_worktree(entry).await })
    }
}

fn half_done_unless_reverted(Failure { cause, is_reverted }: Failure, entry: &Entry) -> ApplyError {
    match is_reverted {
        true => ApplyError::Failed(cause),
        false => ApplyError::HalfDone(format!(
            "{cause}, and not all files could be put back. The next start tries again. The originals are in {}",
            entry.rewrite().before.display()
        )),
    }
}

impl ProjectLock<'_> {
    /// Moves `rewrite` into the journal, and writes it into the project. The entry stays open until [`Self::close`].
    pub(super) async fn write_files(
        &self,
        of: &Worktree,
        rewrite: &Rewrite,
        keeps_worktree: bool,
    ) -> Result<Entry, ApplyError> {
        let mut entry = Entry {
            version: VERSION,
            stage: Stage::Applying,
            project: Project::at(&self.project.root),
            applied: jiff::Timestamp::now(),
            worktree: of.folder.clone(),
            record: of.record.clone(),
            keeps_worktree,
            folder: rewrite.before.with_file_name(""),
        };
        let rewrite = rewrite.clone();
        blocking(move || rewrite.flush()).await?;
        entry.reach(Stage::Applying)?;
        entry.move_into(&self.project.home.open_applies())?;
        if let Err(failure) = self.carry_out(entry.rewrite()).await {
            let error = half_done_unless_reverted(failure, &entry);
            if matches!(error, ApplyError::Failed(_)) {
                let _ = entry.remove().await;
            }
            return Err(error);
        }
        let unrecorded = |cause| ApplyError::HalfDone(format!("{cause}. The next start puts your files back"));
        entry.reach(Stage::Applied).map_err(unrecorded).map(|()| entry)
    }

    /// Moves the entry to the finished applies. If that fails, the next start does it.
    pub(super) fn close(&self, mut entry: Entry) {
        let _ = entry.move_into(&self.project.home.finished_applies());
    }

    async fn carry_out(&self, rewrite: Rewrite) -> Result<(), Failure> {
        let root = self.project.root.clone();
        let result = blocking(move || Ok(rewrite.carry_out(&root))).await;
        result.unwrap_or_else(|cause| Err(Failure { cause, is_reverted: false }))
    }

    async fn settle(&self) -> Vec<String> {
        let mut news = Vec::new();
        for entry in self.project.entries_in(&self.project.home.open_applies()) {
            let (title, originals) = (entry.title(), entry.rewrite().before);
            news.push(self.settle_one(entry).await.unwrap_or_else(|cause| {
                format!("pi ended while it applied or undid {title}, and that cannot be settled: {cause}. Your files as they were before the apply are in {}", originals.display())
            }));
        }
        news
    }

    async fn settle_one(&self, entry: Entry) -> Result<String, String> {
        let (title, id) = (entry.title(), name(&entry.worktree));
        if entry.stage == Stage::Applied {
            if !entry.keeps_worktree
                && entry.has_its_worktree()
                && let Some(worktree) = self.project.open(&entry.worktree).await?
            {
                worktree.remove().await?;
            }
            self.close(entry);
            return Ok(format!(
                "pi ended just after it had applied {title}. All of it is in your files, and /delegate undo {id} takes it back."
            ));
        }
        let (back, root, stage) = (entry.rewrite().reversed(), self.project.root.clone(), entry.stage);
        let edited = blocking(move || match stage {
            Stage::Undone => Ok(Vec::new()),
            _ => back.carry_out_where_possible(&root),
        });
        let edited: Listed = edited.await?.iter().map(|path| shown(path)).collect();
        let exceptions = match edited.is_empty() {
            true => String::new(),
            false => format!(
                " These were edited since, and are left as they are: {edited}. Their originals are in {}",
                self.set_aside(&entry).await?.display()
            ),
        };
        if stage == Stage::Applying {
            entry.remove().await?;
            return Ok(format!(
                "pi ended while it applied {title}. Your files are back as they were, and /delegate apply {id} tries again.{exceptions}"
            ));
        }
        let worktree = self.restore_worktree(entry).await?;
        Ok(format!(
            "pi ended while it undid {title}. That is now finished, and the run's work is in the worktree {worktree}.{exceptions}"
        ))
    }

    /// Copies the originals to where they are kept as long as an apply can be undone.
    async fn set_aside(&self, entry: &Entry) -> Result<PathBuf, String> {
        let (from, to) = (entry.folder.clone(), self.project.home.finished_applies().join(random_hex(16)));
        blocking(move || disk::copy_whole(&from, &to, "before".as_ref()).map(|()| to.join("before"))).await
    }

    /// Makes a worktree with the run's work again, and returns its name. Until then, the open entry holds that work.
    async fn restore_worktree(&self, mut entry: Entry) -> Result<String, String> {
        // At this stage a record can only be that of the worktree which an earlier try has made.
        let is_restored =
            entry.is_still_in_its_worktree() || entry.stage == Stage::Undone && record::exists(&entry.worktree);
        if !is_restored {
            if entry.worktree.exists() && entry.stage != Stage::Undone {
                entry.worktree = self.project.folder().join(new_name());
            }
            entry.reach(Stage::Undone)?;
            let Record { purpose, run, fanout, host, include, .. } = entry.record.clone();
            let (wanted, lock) =
                (Wanted { purpose, run, fanout, host, include, ..Wanted::default() }, lock(&entry.worktree)?);
            self.project.create(&entry.worktree, lock, wanted, Some(&entry.rewrite())).await?;
        }
        let name = name(&entry.worktree);
        entry.remove().await.map(|()| name)
    }
}
