//! The folder in which a run works on the far side.
//!
//! A project has one store of objects, and a folder for each run that is at work. An idle folder is taken over by the
//! next run, so that only the files which differ are written. Its own run finds it as it left it, ignored files and all.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::arrivals::FileKind;
use super::disk::{self, write};
use super::shipment::{Layout, ProjectName};
use super::snapshots::{Difference, Snapshot, Snapshots};
use crate::run::{Check, Env, limits, random_hex};
use crate::store::files;
use crate::store::lock::Lock;
use crate::workspace::git::path_from;
use crate::workspace::git_index::{self, Name, ObjectFormat};
use crate::workspace::{Git, blocking};

const REMEMBERED_COMMITS: usize = 20;
/// A smaller pack becomes loose objects, or each run would add one more pack to search.
const LEAST_PACK_BYTES: u64 = 1_000_000;
/// The near side's files, as far as it has confirmed them.
const THEIRS: &str = "theirs";
/// The files here when they were last looked at. It differs from [`THEIRS`] by what `setup` has written.
const BASE: &str = "base";
const INCOMING: &str = "incoming.pack";
const SET_UP: &str = "set-up";
const SEEN: &str = "seen";
/// Marks a folder that may hold work which has not gone back.
const ONLY_HERE: &str = "only-here";
/// The run's `.git`, while another is made.
const EARLIER_GIT: &str = "earlier-git";

pub struct FarCopy {
    store: Snapshots,
    folder: PathBuf,
    tree: PathBuf,
    theirs: Snapshot,
    base: Snapshot,
    _lock: Lock,
}

/// What has changed since the near side last confirmed.
pub struct Unsent {
    difference: Difference,
    /// The files as they were seen, since the worker may change them again while they travel.
    seen: TempDir,
}

impl Unsent {
    pub fn content_of(&self, name: &Name) -> PathBuf {
        self.seen.path().join(SEEN).join(path_from(name))
    }

    pub fn files(&self) -> Vec<(&Name, FileKind)> {
        let kind = |name| match self.difference.after.get(name).map(|entry| entry.mode) {
            None => FileKind::Removed,
            Some(git_index::LINK) => FileKind::Link,
            Some(git_index::EXECUTABLE) => FileKind::Executable,
            Some(_) => FileKind::Plain,
        };
        self.difference.names().into_iter().map(|name| (name, kind(name))).collect()
    }
}

fn change(snapshot: &mut Snapshot, difference: &Difference) {
    difference.before.keys().for_each(|name| drop(snapshot.remove(name)));
    snapshot.extend(difference.after.clone());
}

/// Brings over stashes and side branches. The run could write in `from`, so no link, hook or setting comes along.
fn copy_commits(from: &Path, to: &Path) -> std::io::Result<()> {
    for file in walkdir::WalkDir::new(from).follow_root_links(false).into_iter().flatten() {
        let name = file.path().strip_prefix(from).unwrap_or(Path::new(""));
        let is_wanted = ["objects", "refs", "packed-refs", "logs/refs/stash"].iter().any(|part| name.starts_with(part));
        if file.file_type().is_file() && is_wanted && !name.starts_with("objects/info") {
            disk::make_parent(&to.join(name))?;
            std::fs::copy(file.path(), to.join(name))?;
        }
    }
    Ok(())
}

/// Renames the idle folder that was used longest ago to `folder`.
fn take_over_idle(projects_folder: &Path, folder: &Path) {
    let mut others = files::list(&projects_folder.join("runs"));
    // Other workers change these times meanwhile, and a sort panics on a key that changes.
    others.sort_by_cached_key(|other| other.join(THEIRS).metadata().and_then(|file| file.modified()).ok());
    for other in others {
        let marked = || other.join(ONLY_HERE).metadata().and_then(|mark| mark.modified()).ok();
        if let Ok(Some(_lock)) = Lock::try_exclusive(&lock_file(&other))
            && marked().is_none_or(|at| at.elapsed().is_ok_and(|age| age > limits::UNRETURNED_WORK_KEPT))
            && std::fs::remove_file(other.join(THEIRS)).is_ok()
            && std::fs::rename(&other, folder).is_ok()
        {
            return drop(std::fs::remove_file(lock_file(&other)));
        }
    }
}

fn lock_file(folder: &Path) -> PathBuf {
    folder.parent().unwrap_or(folder).with_file_name("locks").join(files::name(folder))
}

impl FarCopy {
    /// `wait` is for an earlier worker of the same run, which may not have noticed yet that its link is gone.
    pub async fn open(
        cache: &Path,
        project: &ProjectName,
        name: &str,
        env: &Env,
        wait: Duration,
    ) -> Result<Self, String> {
        let of_project = cache.join(&project.key);
        let folder = of_project.join("runs").join(name);
        let failed = |error| disk::naming(&of_project)(error).to_string();
        files::create_folder(&of_project.join("runs")).map_err(failed)?;
        let _lock = Lock::exclusive_within(&lock_file(&folder), wait).await.map_err(failed)?;
        let _lock = _lock.ok_or("an earlier attempt is still at work in its folder")?;
        let store = Snapshots { folder: of_project.join("store"), format: project.format, env: env.clone() };
        {
            let _only_one = Lock::exclusive_within(&of_project.join("lock"), wait).await.map_err(failed)?;
            if !store.folder.join("info/attributes").exists() {
                store.create_empty().await?;
            }
            if !folder.exists() {
                take_over_idle(&of_project, &folder);
            }
        }
        let tree = folder.join("tree").join(&project.folder);
        std::fs::create_dir_all(&tree).map_err(failed)?;
        let _ = std::fs::remove_file(folder.join(INCOMING));
        let (theirs, base) = tokio::join!(store.load(folder.join(THEIRS)), store.load(folder.join(BASE)));
        let mut copy = Self { store, folder, tree, theirs: Snapshot::new(), base: base.unwrap_or_default(), _lock };
        match theirs {
            Ok(theirs) => copy.theirs = theirs,
            Err(_) => copy.forget_earlier_run().await?,
        }
        Ok(copy)
    }

    /// Leaves only the files that the earlier run was sent or sent back.
    async fn forget_earlier_run(&mut self) -> Result<(), String> {
        let (folder, git) = (self.folder.clone(), self.tree.join(".git"));
        blocking(move || {
            disk::if_present(std::fs::remove_file(folder.join(SET_UP)))?;
            disk::remove_folder(&folder.join(EARLIER_GIT)).and_then(|()| disk::remove_folder(&git))
        })
        .await?;
        let known = self.base.iter().map(|(name, entry)| (name.clone(), Some(entry.clone()))).collect();
        let git = self.git()?;
        self.base = tokio::try_join!(self.store.take(&self.tree, known), git.output(&["clean", "-ffdxq"]))?.0;
        self.theirs = self.base.clone();
        Ok(())
    }

    pub fn tree(&self) -> &Path {
        &self.tree
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn git(&self) -> Result<Git, String> {
        Ok(self.store.git(&self.tree)?.with_index(&self.folder.join(BASE)))
    }

    fn commits_folder(&self, shallow: &str) -> PathBuf {
        self.store.folder.join("whole").join(ObjectFormat::Sha1.digest(shallow.as_bytes()).to_string())
    }

    /// The latest commits whose history the store holds in full, down to the boundary `shallow`.
    pub fn commits(&self, shallow: &str) -> Vec<String> {
        let mut marks = files::list(&self.commits_folder(shallow));
        marks.sort_by_cached_key(|mark| mark.metadata().and_then(|file| file.modified()).ok());
        let old = marks.len().saturating_sub(REMEMBERED_COMMITS);
        marks.drain(..old).for_each(|mark| drop(std::fs::remove_file(mark)));
        marks.iter().map(|mark| files::name(mark)).collect()
    }

    /// Those of `ids` that the store lacks. Both have one a line.
    pub async fn missing(&self, ids: String) -> Result<String, String> {
        let found = self.git()?.with_input(ids).output(&["cat-file", "--batch-check", "--buffer"]).await?;
        Ok(String::from_utf8_lossy(&found)
            .lines()
            .filter_map(|line| Some(line.strip_suffix(" missing")?.to_owned() + "\n"))
            .collect())
    }

    /// Where a pack is written as it comes.
    pub fn incoming_pack(&self) -> PathBuf {
        self.folder.join(INCOMING)
    }

    async fn take_pack(&self) -> Result<(), String> {
        let (pack, git, failed) = (self.incoming_pack(), self.git()?, |error: std::io::Error| error.to_string());
        let Ok(file) = pack.metadata() else { return Ok(()) };
        if file.len() < LEAST_PACK_BYTES {
            git.with_input(std::fs::read(&pack).map_err(failed)?).output(&["unpack-objects", "-q"]).await?;
            return std::fs::remove_file(pack).map_err(failed);
        }
        git.output(&["index-pack", &pack.to_string_lossy()]).await?;
        let kept = self.store.folder.join(format!("objects/pack/pack-{}", random_hex(32)));
        let keep = |ending| std::fs::rename(pack.with_extension(ending), kept.with_extension(ending));
        let _ = keep("rev");
        keep("pack").and_then(|()| keep("idx")).map_err(failed)
    }

    /// Takes the pack, and makes the near side's changes here. Work that was never sent back stays in all other files.
    pub async fn lay_out(&mut self, layout: &Layout) -> Result<(), String> {
        self.take_pack().await?;
        let scratch = self.store.scratch()?;
        let index = scratch.path().join("index");
        self.git()?.with_index(&index).output(&["read-tree", &layout.files]).await?;
        let news = Difference::between(&self.theirs, &self.store.load(index).await?);
        let news = self.write_files(news).await?;
        change(&mut self.theirs, &news);
        change(&mut self.base, &news);
        write(&self.folder.join("excluded"), layout.excluded.as_bytes())?;
        tokio::try_join!(self.save(), self.make_repository(layout))?;
        layout.head.iter().try_for_each(|head| write(&self.commits_folder(&layout.shallow).join(head), b""))
    }

    /// Returns the difference with the status of each file that it has written.
    async fn write_files(&self, difference: Difference) -> Result<Difference, String> {
        let gone: Vec<_> = difference
            .before
            .keys()
            .filter(|name| !difference.after.contains_key(*name))
            .map(|name| path_from(name))
            .collect();
        let tree = self.tree.clone();
        blocking(move || gone.iter().try_for_each(|path| disk::remove_with_folders(&tree, path))).await?;
        if difference.after.is_empty() {
            return Ok(difference);
        }
        let scratch = self.store.scratch()?;
        let index = scratch.path().join("index");
        let unseen = |(name, entry): (Name, git_index::Entry)| {
            (name, git_index::Entry::new(entry.mode, entry.id, Default::default()))
        };
        self.store.save(index.clone(), difference.after.into_iter().map(unseen).collect()).await?;
        self.git()?.with_index(&index).output(&["checkout-index", "--all", "--force", "--index"]).await?;
        Ok(Difference { after: self.store.load(index).await?, ..difference })
    }

    async fn save(&self) -> Result<(), String> {
        self.store.save(self.folder.join(BASE), self.base.clone()).await?;
        self.store.save(self.folder.join(THEIRS), self.theirs.clone()).await
    }

    /// Makes the run's own `.git` on the user's branch, unless one already starts at that commit. It is never sent back.
    async fn make_repository(&self, Layout { head, branch, shallow, excluded, .. }: &Layout) -> Result<(), String> {
        let (replica, start) = (self.tree.join(".git"), head.clone().unwrap_or_default());
        if std::fs::read_to_string(replica.join("START")).is_ok_and(|earlier| earlier == start) {
            return Ok(());
        }
        let earlier = self.folder.join(EARLIER_GIT);
        if self.folder.join(ONLY_HERE).exists() && !earlier.exists() {
            disk::if_present(std::fs::rename(&replica, &earlier)).map_err(|error| error.to_string())?;
        }
        disk::remove_folder(&replica).map_err(|error| error.to_string())?;
        let git = Git::with_directory(&replica, &self.tree, &self.store.env)?;
        git.output(&["init", "--quiet", "--template=", &format!("--object-format={}", self.store.format.name())])
            .await?;
        let (from, to) = (earlier.clone(), replica.clone());
        blocking(move || copy_commits(&from, &to)).await?;
        let objects = format!("{}\n", self.store.folder.join("objects").display());
        let written = [
            Some(("HEAD", branch.as_ref().map_or(start.clone(), |branch| format!("ref: {branch}")) + "\n")),
            branch.as_deref().zip(head.clone()),
            Some(("shallow", shallow.clone())).filter(|_| !shallow.is_empty()),
            Some(("objects/info/alternates", objects)),
            Some(("info/exclude", excluded.clone())),
        ];
        written.into_iter().flatten().try_for_each(|(name, text)| write(&replica.join(name), text.as_bytes()))?;
        if head.is_some() {
            // git keeps the status of each file that equals the commit's, and so need not read it.
            self.store.save(replica.join("index"), self.base.clone()).await?;
            git.output(&["read-tree", "--reset", "HEAD"]).await?;
        }
        disk::remove_folder(&earlier).map_err(|error| error.to_string())?;
        write(&replica.join("START"), start.as_bytes())
    }

    async fn scan(&self) -> Result<Snapshot, String> {
        let rules = format!("--exclude-from={}", self.folder.join("excluded").display());
        let listed =
            self.git()?.names(&["ls-files", "-z", "--others", "--exclude-per-directory=.gitignore", &rules]).await?;
        // git lists a repository as one name, without looking inside.
        let expanded = |name: Name| {
            if name.ends_with(b"/") { disk::files_below(&self.tree, &path_from(&name)) } else { vec![name] }
        };
        let added = listed.into_iter().flat_map(expanded).map(|name| (name, None));
        let known = self.base.iter().map(|(name, entry)| (name.clone(), Some(entry.clone())));
        self.store.take(&self.tree, added.chain(known).collect::<BTreeMap<_, _>>()).await
    }

    pub async fn unsent(&self) -> Result<Unsent, String> {
        let (difference, seen) = (Difference::between(&self.base, &self.scan().await?), self.store.scratch()?);
        if !difference.after.is_empty() {
            self.store.extract(&difference.after, &seen.path().join(SEEN)).await?;
        }
        Ok(Unsent { difference, seen })
    }

    /// Keeps other runs from taking the folder over.
    pub fn begin_work(&self) -> Result<(), String> {
        write(&self.folder.join(ONLY_HERE), b"")
    }

    /// For when all files have gone back. Returns the branches and stashes whose commits those files lack.
    pub async fn end_work(&self) -> Vec<String> {
        let listing = async {
            let own = Git::with_directory(&self.tree.join(".git"), &self.tree, &self.store.env)?;
            own.output(&["for-each-ref", "--no-merged=HEAD", "--format=%(refname:short)"]).await
        };
        let names =
            String::from_utf8_lossy(&listing.await.unwrap_or_default()).lines().map(String::from).collect::<Vec<_>>();
        if names.is_empty() {
            let _ = std::fs::remove_file(self.folder.join(ONLY_HERE));
        }
        names
    }

    pub async fn confirm(&mut self, Unsent { difference: sent, .. }: Unsent) -> Result<(), String> {
        change(&mut self.theirs, &sent);
        change(&mut self.base, &sent);
        self.save().await
    }

    pub fn is_set_up(&self) -> bool {
        self.folder.join(SET_UP).exists()
    }

    /// What `command` writes stays, and is no part of the run's work.
    pub async fn set_up(&mut self, command: impl Future<Output = Check>) -> Result<Check, String> {
        let before = self.scan().await?;
        let check = command.await;
        let written = Difference::between(&before, &self.scan().await?);
        change(&mut self.base, &written);
        self.save().await?;
        if !check.has_failed() {
            write(&self.folder.join(SET_UP), b"")?;
        }
        Ok(check)
    }

    /// Reverts what `command` writes, except in ignored files.
    pub async fn check(&self, command: impl Future<Output = Check>) -> Result<Check, String> {
        let before = self.scan().await?;
        let check = command.await;
        self.write_files(Difference::between(&self.scan().await?, &before)).await.map(|_| check)
    }
}
