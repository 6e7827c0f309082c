//! Makes a worktree. Files are copied, never checked out: that is faster, runs no filter, and gives the exact bytes.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio_util::sync::CancellationToken;

use super::disk::{self, write};
use super::record::Record;
use super::repository::Repository;
use super::rewrite::Rewrite;
use super::snapshots::Snapshot;
use super::survey::{Survey, keep_large_files};
use super::{Worktree, Worktrees};
use crate::run::RunId;
use crate::store::lock::Lock;
use crate::workspace::git::{name_from, path_from};
use crate::workspace::git_index::{Entry, Name, Stat};
use crate::workspace::{blocking, inventory, parallel};

/// Patterns as in `.gitignore`, for the ignored files that a copy gets. Other tools read this file too.
const INCLUDE_FILE: &str = ".worktreeinclude";

#[derive(Default)]
pub struct Wanted {
    pub purpose: String,
    pub run: Option<RunId>,
    pub fanout: Option<String>,
    /// The host that has written the work which it starts out with.
    pub host: Option<String>,
    /// Ignored paths to bring along.
    pub include: Vec<String>,
    pub progress: Arc<CopyProgress>,
}

#[derive(Default)]
pub struct CopyProgress {
    copied: AtomicUsize,
    total: AtomicUsize,
}

impl CopyProgress {
    /// The files that are copied, and all of them. `None` until they have been counted.
    pub fn files(&self) -> Option<(usize, usize)> {
        Some((self.copied.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))).filter(|(_, total)| *total > 0)
    }
}

/// The status of a file in the project, and of its copy.
#[derive(Clone, Copy)]
pub struct CopiedStats {
    pub original: Stat,
    pub copy: Stat,
}

impl Worktrees {
    /// With `work`, the copy starts out with those changes made.
    pub(super) async fn create(
        &self,
        folder: &Path,
        _lock: Lock,
        Wanted { purpose, run, fanout, host, include, progress }: Wanted,
        work: Option<&Rewrite>,
    ) -> Result<Worktree, String> {
        let mut record = Record::new(&self.root, purpose, run, include);
        // The work may be what makes `setup` fail, so its next run counts as a repeat.
        (record.set_up, record.is_setup_due) = (work.map(|_| record.created), work.is_some());
        (record.fanout, record.host) = (fanout, host);
        let mut worktree = Worktree { project: self.clone(), folder: folder.to_owned(), record, _lock };
        match worktree.fill(progress, work).await {
            Ok(()) => Ok(worktree),
            Err(error) => {
                let _ = worktree.remove().await;
                Err(error)
            }
        }
    }
}

impl Worktree {
    async fn fill(&mut self, progress: Arc<CopyProgress>, work: Option<&Rewrite>) -> Result<(), String> {
        let (root, tree, folder) = (self.project.root.clone(), self.tree(), self.folder.clone());
        blocking(move || ["tree", "snapshots"].iter().try_for_each(|part| disk::remove_folder(&folder.join(part))))
            .await?;
        let scratch = self.snapshots().scratch()?;
        let mut survey = Survey::of(&root, &self.project.env, scratch.path()).await?;
        self.record.object_format = survey.format();
        let snapshots = self.snapshots();
        let excluded = std::fs::read(survey.repositories[0].common_dir.join("info/exclude")).unwrap_or_default();

        let (files, empty_folders) = (std::mem::take(&mut survey.files), survey.empty_folders.clone());
        let prefixes = survey.repositories.iter().map(|repository| repository.prefix.clone());
        let copying = copy_files(root, tree.clone(), files, prefixes.chain(empty_folders).collect(), progress);
        let preparing = async {
            snapshots.create(&excluded, &survey.repositories[0].git).await?;
            self.borrow_objects(&survey).await
        };
        // Not `try_join`: the folder must not be removed while threads still write in it.
        let (copied, prepared) = tokio::join!(copying, preparing);
        let (files, stats) = prepared.and(copied)?;

        let mut base = snapshots.take(&tree, files).await?;
        self.record.repositories = prefixes_of(&survey.repositories);
        self.record.note_absent_submodules(&survey.empty_folders);
        if !self.record.include.is_empty() || self.project.root.join(INCLUDE_FILE).is_file() {
            self.bring_ignored(&survey.repositories[0], excluded).await?;
        }
        let same_blob = |name: &Name, entry: &Entry| Some(base.get(name).filter(|now| now.id == entry.id)?.stat);
        self.make_repositories(&survey.repositories, &tree, |name, entry| {
            let unchanged = stats.get(name).filter(|stats| entry.stat.still_fits(&stats.original));
            unchanged.map(|stats| stats.copy).or_else(|| same_blob(name, entry))
        })
        .await?;
        if let Some(work) = work {
            self.redo(work, &mut base).await?;
        }
        snapshots.save(self.base_file(), base).await?;
        self.record.created = jiff::Timestamp::now();
        self.record.save(&self.folder)
    }

    /// Gives the snapshots access to all the content that the survey knows by id.
    pub(super) async fn borrow_objects(&self, survey: &Survey) -> Result<(), String> {
        let snapshots = self.snapshots();
        let is_readable = |repository: &&Repository| repository.format == snapshots.format;
        snapshots.borrow_from(survey.repositories.iter().filter(is_readable).map(Repository::objects))?;
        let (large_files, folder) = (survey.large_files.clone(), snapshots.large_files());
        blocking(move || keep_large_files(&large_files, &folder)).await?;
        snapshots.keep(survey.staged.iter().collect(), &self.tree()).await
    }

    /// Makes a replica of each repository, as a `.git` at its place below `root`.
    pub(super) async fn make_repositories(
        &self,
        repositories: &[Repository],
        root: &Path,
        status_of: impl Fn(&Name, &Entry) -> Option<Stat>,
    ) -> Result<(), String> {
        let mut start_commits = String::new();
        for repository in repositories {
            let replica = root.join(path_from(&repository.prefix)).join(".git");
            start_commits += &repository.make_replica(&replica, &self.project.env).await?;
            repository.write_replica_index(&replica, &status_of).map_err(|error| error.to_string())?;
        }
        self.save_start_versions(repositories)?;
        self.save_start_commits(&start_commits)
    }

    /// `excluded` is the project's own `info/exclude`.
    async fn bring_ignored(&self, project: &Repository, excluded: Vec<u8>) -> Result<(), String> {
        let ignored = inventory::ignored(&project.git).await?;
        let wanted: Vec<_> = self.record.include.iter().map(|name| Path::new(name.trim_start_matches("./"))).collect();
        // A name counts at any depth, and a path may lead into an ignored folder.
        let anywhere = ignored.iter().filter(|path| wanted.iter().any(|name| path.ends_with(name))).cloned();
        let is_inside = |name: &Path| ignored.iter().any(|path| name != path && name.starts_with(path));
        let inside = wanted.iter().filter(|name| is_inside(name) && !name.iter().any(|part| part == ".."));
        let mut listed = Vec::new();
        if self.project.root.join(INCLUDE_FILE).is_file() {
            let patterns = format!("--exclude-from={INCLUDE_FILE}");
            let matching =
                project.git.paths(&["ls-files", "--others", "--ignored", "--directory", "-z", &patterns]).await?;
            listed.extend(matching.iter().filter(|name| ignored.iter().any(|path| name.starts_with(path))).cloned());
            listed.extend(ignored.iter().filter(|path| matching.iter().any(|name| path.starts_with(name))).cloned());
        }
        let mut paths: Vec<PathBuf> =
            anywhere.chain(inside.map(PathBuf::from)).chain(listed).map(|name| name.components().collect()).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        // So that they stay out of the patch even if the run rewrites `.gitignore`.
        let rule = |path: &PathBuf| format!("\n/{}", String::from_utf8_lossy(&name_from(path)).replace('[', r"\["));
        let rules = paths.iter().map(rule).collect::<String>().into_bytes();
        write(&self.snapshots().folder.join("info/exclude"), &[excluded, rules].concat())?;
        let (root, tree) = (self.project.root.clone(), self.tree());
        blocking(move || paths.iter().try_for_each(|path| disk::copy_whole(&root, &tree, path))).await
    }

    /// Makes `work` appear as the run's changes: its `before` goes into the base, and its `after` into the files.
    async fn redo(&self, work: &Rewrite, base: &mut Snapshot) -> Result<(), String> {
        let (rewrite, tree) = (work.clone(), self.tree());
        let paths = blocking(move || {
            // The project may have moved on, and an ignored file is not copied.
            for path in rewrite.edited_in(&tree)? {
                if disk::look_at_file(&tree, &path).is_some() {
                    std::fs::remove_file(tree.join(&path))?;
                }
                if disk::folders_above(&path).iter().all(|folder| disk::look_at_file(&tree, folder).is_none()) {
                    disk::copy_whole(&rewrite.before, &tree, &path)?;
                }
            }
            rewrite.carry_out(&tree).map_err(|failure| io::Error::other(failure.cause))?;
            rewrite.paths()
        });
        let names: BTreeMap<_, _> = paths.await?.iter().map(|path| (name_from(path), None)).collect();
        base.retain(|name, _| !names.contains_key(name));
        let before = self.snapshots().take(&work.before, names).await?;
        base.extend(before.into_iter().map(|(name, entry)| (name, Entry::new(entry.mode, entry.id, Stat::default()))));
        Ok(())
    }
}

pub(super) fn prefixes_of(repositories: &[Repository]) -> Vec<String> {
    repositories.iter().map(|repository| String::from_utf8_lossy(&repository.prefix).into_owned()).collect()
}

type Files = BTreeMap<Name, Option<Entry>>;

/// Copies `files`, and returns them with the status of each copy. Copying stops soon after the future is dropped.
async fn copy_files(
    root: PathBuf,
    tree: PathBuf,
    mut files: Files,
    more_folders: Vec<Name>,
    progress: Arc<CopyProgress>,
) -> Result<(Files, HashMap<Name, CopiedStats>), String> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        let real = disk::real_folders(&root, files.keys());
        for folder in real.iter().copied().chain(more_folders.iter().map(Vec::as_slice)) {
            std::fs::create_dir_all(tree.join(path_from(folder)))?;
        }
        let names: Vec<_> = files.keys().filter(|name| real.contains(disk::parent_name(name))).cloned().collect();
        progress.total.store(names.len(), Ordering::Relaxed);
        let copied = parallel::map(&names, |name| {
            if abandoned.is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            progress.copied.fetch_add(1, Ordering::Relaxed);
            let path = path_from(name);
            // The user goes on working meanwhile, so a file may vanish at any point.
            Ok(disk::if_present(copy_file(&root.join(&path), &tree.join(&path)))
                .map_err(disk::naming(&path))?
                .flatten())
        })?;
        let stats: HashMap<_, _> =
            names.into_iter().zip(copied).filter_map(|(name, stats)| Some((name, stats?))).collect();
        for (name, entry) in &mut files {
            if let Some(stats) = stats.get(name) {
                let known = entry.take().filter(|entry| entry.stat.still_fits(&stats.original));
                *entry = known.map(|entry| Entry::new(entry.mode, entry.id, stats.copy));
            }
        }
        Ok((files, stats))
    })
    .await
}

/// The original's status is taken last, so that it shows a change that came during the copy.
fn copy_file(source: &Path, target: &Path) -> io::Result<Option<CopiedStats>> {
    let found = source.symlink_metadata()?;
    if found.is_dir() {
        return Ok(None);
    }
    disk::copy_with_time(source, &found, target)?;
    let copy = Stat::of(&target.symlink_metadata()?);
    Ok(Some(CopiedStats { copy, original: Stat::of(&source.symlink_metadata()?) }))
}
