//! The project's `setup` command in a copy. What it writes stays there, and is no part of the run's work.

use super::Worktree;
use super::collect::{BEFORE_CHECK, Scan};
use super::snapshots::{Difference, Snapshot};
use crate::run::{Check, text};
use crate::workspace::git_index::Name;

/// The base as the project had it, kept while the command's own files are part of the base.
const BASE_BEFORE_SETUP: &str = "snapshots/before-setup";
const OUTPUT_BYTES: usize = 1_000;

impl Worktree {
    /// A repeat waits until conflicts are resolved, since their markers could make it fail.
    pub fn is_set_up(&self) -> bool {
        self.record.set_up.is_some() && !(self.record.is_setup_due && self.unresolved().is_empty())
    }

    /// A repeat that fails is no error, since the run's work may be the cause and a run must get in to mend that.
    /// It stays due, and gives the failed check that stands in for any other meanwhile.
    pub async fn set_up(&mut self, command: impl Future<Output = Check>) -> Result<Option<Check>, String> {
        self.record.written_before_setup = self.written_though_ignored(&Difference::default()).await?;
        self.begin_check().await?;
        let ended = self.during_check(command).await;
        if ended.has_failed() {
            self.revert_check().await?;
            return self.note_failed_setup(&ended).map(Some);
        }
        self.take_into_base().await?;
        self.record.set_up = Some(jiff::Timestamp::now());
        (self.record.is_setup_due, self.record.setup_failure) = (false, None);
        self.record.save(&self.folder).map(|()| None)
    }

    fn note_failed_setup(&mut self, ended: &Check) -> Result<Check, String> {
        let output = text::tail(ended.output_tail(), OUTPUT_BYTES);
        if self.record.set_up.is_none() {
            return Err(format!("the setup command {ended}: {output}"));
        }
        let output = text::fenced("", output);
        self.record.setup_failure = Some(format!("The project's setup command now {ended}:\n\n{output}"));
        self.record.has_failed_check = true;
        self.record.set_up = Some(jiff::Timestamp::now());
        self.record.save(&self.folder)?;
        Ok(Check::Unfinished { why: "in the setup command before it".into(), output_tail: ended.output_tail().into() })
    }

    /// A file that holds work of the run's is put back as the run left it, which may be what a reviewer has seen.
    async fn take_into_base(&self) -> Result<(), String> {
        let (Scan { mut base, now, .. }, snapshots) = (self.scan().await?, self.snapshots());
        let (marker, of_project) = (self.folder.join(BEFORE_CHECK), self.folder.join(BASE_BEFORE_SETUP));
        let mut before = snapshots.load(marker.clone()).await?;
        let (work, written) = (Difference::between(&base, &before), Difference::between(&before, &now));
        if !written.names().is_empty() && !of_project.exists() {
            snapshots.save(of_project, base.clone()).await?;
        }
        let is_work = |name: &Name| work.before.contains_key(name) || work.after.contains_key(name);
        let take_over = |files: &mut Snapshot| {
            files.retain(|name, _| is_work(name) || !written.before.contains_key(name));
            files.extend(written.after.clone().into_iter().filter(|(name, _)| !is_work(name)));
        };
        take_over(&mut base);
        take_over(&mut before);
        snapshots.save(self.base_file(), base).await?;
        snapshots.save(marker, before).await?;
        self.revert_check().await
    }

    /// Those files of an update's `news` that the user has changed. The others only undo what the command wrote.
    pub(super) async fn changed_by_user(&self, news: &Difference, project: &Snapshot) -> Result<Vec<Name>, String> {
        let (mut names, file) = (news.names(), self.folder.join(BASE_BEFORE_SETUP));
        if file.exists() {
            let changed = Difference::between(&self.snapshots().load(file).await?, project);
            names.retain(|name| changed.before.contains_key(*name) || changed.after.contains_key(*name));
        }
        Ok(names.into_iter().cloned().collect())
    }

    /// Once the project's files are the base again.
    pub(super) fn forget_base_before_setup(&self) {
        let _ = std::fs::remove_file(self.folder.join(BASE_BEFORE_SETUP));
    }
}
