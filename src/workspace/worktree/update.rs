//! Brings a copy up to date with the project. A conflict is left in the copy, as work for the run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Worktree;
use super::commits::SET_ASIDE;
use super::create::prefixes_of;
use super::disk::{self, shown};
use super::merge::{ConflictKind, Merge, Side};
use super::record::OpenConflict;
use super::snapshots::{Difference, Snapshot};
use super::survey::Survey;
use crate::run::{Changes, Listed, limits};
use crate::store::files;
use crate::workspace::git::{name_from, path_from};
use crate::workspace::git_index::{Entry, Name, Stat};
use crate::workspace::{blocking, has_repository};

const COPY: &str = "this copy";
const PROJECT: &str = "the project";
/// A conflict that cannot be marked inside its file gets a note beside it, under this ending.
const NOTE_ENDING: &str = ".CONFLICT";

pub struct Updated {
    /// The files that the project has changed since the base.
    pub files: Listed,
    pub conflicts: Listed,
}

/// Whether the file has conflict markers. An opening marker counts only if its label starts with `label`.
fn has_markers(file: &Path, label: &str) -> bool {
    let text = files::read_text(file, limits::DIFF_BYTES).unwrap_or_default();
    let (opening, closing) = (format!("<<<<<<< {label}"), format!(">>>>>>> {PROJECT}"));
    text.lines().any(|line| line.starts_with(&opening) || line == closing)
}

impl OpenConflict {
    fn note(&self, tree: &Path) -> PathBuf {
        tree.join(format!("{}{NOTE_ENDING}", self.path))
    }

    fn is_resolved(&self, tree: &Path) -> bool {
        if self.kind != ConflictKind::Lines {
            return !self.note(tree).exists();
        }
        !has_markers(&tree.join(&self.path), COPY)
    }

    fn explanation(&self) -> &'static str {
        match self.kind {
            ConflictKind::Lines => "has conflict markers",
            ConflictKind::Unmergeable => "was changed in both, and cannot be merged by lines",
            ConflictKind::DeletedInTarget => "was deleted in this copy, and changed in the project",
            ConflictKind::DeletedInSource => "was changed in this copy, and deleted in the project",
            ConflictKind::InTheWay => "is a file in one, and a folder in the other",
        }
    }
}

impl Worktree {
    /// The files that still have a conflict. One from the last update is searched for in every `changed` file, since
    /// the run may have moved its lines. One from the run's own git commands is searched for in the `unmerged` files.
    pub(super) fn open_conflicts(&self, changed: &Difference, unmerged: &[Name]) -> Listed {
        let had_markers = self.record.conflicts.iter().any(|conflict| conflict.kind == ConflictKind::Lines);
        let is_marked = |name: &&Name| match self.tree().join(path_from(name)) {
            file if unmerged.contains(name) => has_markers(&file, ""),
            file => had_markers && has_markers(&file, COPY),
        };
        let marked = changed.after.keys().filter(is_marked).map(|name| shown(&path_from(name)));
        let known = self.unresolved().into_iter().map(|conflict| conflict.path.clone());
        known.chain(marked).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn unresolved(&self) -> Vec<&OpenConflict> {
        let tree = self.tree();
        self.record.conflicts.iter().filter(|conflict| !conflict.is_resolved(&tree)).collect()
    }

    /// Merges in what the project has changed since the base, and makes the project's files the new base.
    pub async fn update(&mut self) -> Result<Updated, String> {
        self.check_project()?;
        self.make_private().await?;
        self.revert_check().await?;
        let (Changes { unresolved, in_git_only, .. }, own) = self.collect().await?;
        if !unresolved.is_empty() {
            return Err(format!("its conflicts are not resolved yet, in {unresolved}"));
        }
        let (snapshots, root, tree) = (self.snapshots(), self.project.root.clone(), self.tree());
        let scratch = snapshots.scratch()?;
        let mut survey = Survey::of(&root, &self.project.env, scratch.path()).await?;
        self.borrow_objects(&survey).await?;
        let (base, mut files) = (snapshots.load(self.base_file()).await?, std::mem::take(&mut survey.files));
        // The project may ignore a file that the copy has too, or that is in the way of the run's.
        for name in base.keys().cloned().chain(files_in_the_way_of(&own, &root)) {
            files.entry(name).or_default();
        }
        let project = snapshots.take(&root, files).await?;

        let mut news = Difference::between(&base, &project);
        let is_left_out = |name: &Name| {
            let is_sparse = project.get(name).or(base.get(name)).is_some_and(Entry::is_sparse);
            is_sparse && disk::look_at_file(&tree, &path_from(name)).is_none()
        };
        news.before.retain(|name, _| !is_left_out(name));
        news.after.retain(|name, _| !is_left_out(name));
        // What the project has checked out and the copy has not would otherwise count as deleted by the run.
        let has_own_pattern = tree.join(".git/info/sparse-checkout").exists();
        for (name, entry) in
            project.iter().filter(|(name, entry)| !entry.is_sparse() && !own.before.contains_key(*name))
        {
            let may_be_left_out = base.get(name).is_some_and(|before| has_own_pattern || before.is_sparse());
            if may_be_left_out && disk::look_at_file(&tree, &path_from(name)).is_none() {
                news.before.remove(name);
                news.after.insert(name.clone(), entry.clone());
            }
        }
        let news = snapshots.resolve(news).await?;
        let merge = Merge::new(scratch.path(), Side { root, label: PROJECT }, Side { root: tree, label: COPY });
        let conflicts = merge.prepare(&snapshots, &news).await?;

        // In this order a crash loses nothing: at worst, the same changes are merged again.
        let open = conflicts.iter().map(|conflict| OpenConflict { path: shown(&conflict.path), kind: conflict.kind });
        self.record.conflicts = open.collect();
        let mut of_user = self.changed_by_user(&news, &project).await?;
        of_user.retain(|name| !base.get(name).zip(project.get(name)).is_some_and(|(old, new)| old.has_content_of(new)));
        self.record.has_news |= !of_user.is_empty();
        self.record.updated = Some(jiff::Timestamp::now());
        self.record.is_setup_due |= !news.names().is_empty();
        self.record.note_absent_submodules(&survey.empty_folders);
        self.record.save(&self.folder)?;
        self.rewrite_files(merge.rewrite).await?;
        self.write_notes()?;
        let now = self.scan().await?.now;
        snapshots.save(self.base_file(), with_status_from(&project, &now)).await?;
        self.forget_base_before_setup();
        if in_git_only.is_empty() {
            self.follow_history(&survey, &project, &now).await?;
        }
        Ok(Updated {
            files: of_user.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect(),
            conflicts: self.record.conflicts.iter().map(|conflict| conflict.path.clone()).collect(),
        })
    }

    fn write_notes(&self) -> Result<(), String> {
        for conflict in self.record.conflicts.iter().filter(|conflict| conflict.kind != ConflictKind::Lines) {
            let note = format!(
                "{} {}.\nThis copy has kept its own version. The project's, if it has one, is {}\nMake this copy what the project should become, then delete this note.\n",
                conflict.path,
                conflict.explanation(),
                self.project.root.join(&conflict.path).display()
            );
            disk::write(&conflict.note(&self.tree()), note.as_bytes())?;
        }
        Ok(())
    }

    /// Renews the copy's repositories, so that git there shows the project's commits. Otherwise those would look like
    /// the run's edits, for it to revert.
    async fn follow_history(&mut self, survey: &Survey, project: &Snapshot, now: &Snapshot) -> Result<(), String> {
        self.set_commits_aside().await?;
        let (scratch, tree) = (self.snapshots().scratch()?, self.tree());
        let (new, old) = (scratch.path().join("new"), scratch.path().join("old"));
        self.make_repositories(&survey.repositories, &new, |name, entry| {
            let (original, copy) = (project.get(name)?, now.get(name)?);
            let is_unchanged = entry.stat.still_fits(&original.stat) || entry.id == original.id;
            (is_unchanged && copy.has_content_of(original)).then_some(copy.stat)
        })
        .await?;
        let known = std::mem::replace(&mut self.record.repositories, prefixes_of(&survey.repositories));
        let prefixes = self.record.repositories.clone();
        blocking(move || {
            for prefix in
                prefixes.iter().filter(|prefix| prefix.is_empty() || disk::is_folder(&tree, Path::new(prefix)))
            {
                let place = Path::new(prefix).join(".git");
                // The run has made a repository of its own there.
                if !known.contains(prefix) && has_repository(&tree.join(prefix)) {
                    continue;
                }
                if tree.join(&place).join(SET_ASIDE).exists() {
                    for part in ["objects", SET_ASIDE] {
                        disk::copy_whole(&tree, &new, &place.join(part))?;
                    }
                }
                disk::make_parent(&old.join(&place))?;
                disk::if_present(std::fs::rename(tree.join(&place), old.join(&place)))?;
                std::fs::rename(new.join(&place), tree.join(&place))?;
            }
            Ok(())
        })
        .await?;
        self.record.save(&self.folder)
    }

    /// What a run that goes on here has to be told, since its memory of the files is out of date.
    pub fn news_for_run(&self) -> Option<String> {
        let line = |conflict: &&OpenConflict| match conflict.kind {
            ConflictKind::Lines => format!("\n- {} {}", conflict.path, conflict.explanation()),
            _ => format!("\n- {0} {1}; see {0}{NOTE_ENDING}", conflict.path, conflict.explanation()),
        };
        let conflicts: String = self.unresolved().iter().map(line).collect();
        let updated = "Your copy has been brought up to date with the project, so read a file again before you change it, and revert no change that you did not make. If you had made commits, their changes may now be uncommitted.";
        match conflicts.is_empty() {
            true => self.record.has_news.then(|| updated.to_owned()),
            false => Some(format!(
                "{updated} Your changes conflict with the project's. Resolve each conflict so that both keep their purpose, and leave no marker or note behind:{conflicts}"
            )),
        }
    }

    pub fn forget_news(&mut self) -> Result<(), String> {
        let had_check = self.record.last_check.take().is_some();
        if std::mem::take(&mut self.record.has_news) || had_check { self.record.save(&self.folder) } else { Ok(()) }
    }
}

/// The files below `root` that an apply of `changes` would touch: at a changed path, above one, or inside one.
fn files_in_the_way_of(changes: &Difference, root: &Path) -> Vec<Name> {
    let mut met = Vec::new();
    for path in changes.after.keys().map(|name| path_from(name)) {
        let inside = disk::is_folder(root, &path).then(|| disk::walk(&root.join(&path)).unwrap_or_default());
        met.extend(inside.into_iter().flatten().map(|(inner, _)| name_from(&path.join(inner))));
        met.extend(disk::folders_above(&path).into_iter().chain([path.as_path()]).map(name_from));
    }
    met
}

/// The project's entries, with the status of the copy's file where that has the same content.
fn with_status_from(project: &Snapshot, copy: &Snapshot) -> Snapshot {
    let moved = |(name, entry): (&Name, &Entry)| {
        let mut entry = entry.clone();
        entry.stat =
            copy.get(name).filter(|file| file.has_content_of(&entry)).map_or(Stat::default(), |file| file.stat);
        (name.clone(), entry)
    };
    project.iter().map(moved).collect()
}
