//! The three-way merge, for both directions: a run's changes into the project, and the project's into a copy.
//! It changes nothing itself, and yields the [`Rewrite`] that would.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk;
use super::rewrite::Rewrite;
use super::snapshots::{Difference, Snapshots};
use crate::store::files;
use crate::workspace::blocking;
use crate::workspace::git::path_from;

/// What `git merge-file` exits with at most, as the number of conflicts. Above it is an error, as for a binary file.
const MOST_CONFLICTS: i32 = 127;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ConflictKind {
    /// Both changed the same lines. The merged file has markers.
    Lines,
    /// Both changed a binary file or a link.
    Unmergeable,
    /// The target has removed a file that the source has changed.
    DeletedInTarget,
    DeletedInSource,
    /// One has a file where the other has a folder.
    InTheWay,
}

pub struct Conflict {
    pub path: PathBuf,
    pub kind: ConflictKind,
}

/// One of the two folders, with its name in conflict markers.
#[derive(Clone)]
pub struct Side {
    pub root: PathBuf,
    pub label: &'static str,
}

#[derive(Clone)]
pub struct Merge {
    target: Side,
    source: Side,
    /// These two hold the source's changed files as they were, and as they are.
    base: PathBuf,
    incoming: PathBuf,
    pub rewrite: Rewrite,
}

enum Decision {
    Settled,
    NeedsLineMerge,
    Conflict(ConflictKind),
}

impl Merge {
    /// Works in the empty folder `scratch`, and puts the rewrite in `scratch/rewrite`.
    pub fn new(scratch: &Path, source: Side, target: Side) -> Self {
        let (base, incoming) = (scratch.join("base"), scratch.join("incoming"));
        Self { target, source, base, incoming, rewrite: Rewrite::in_folder(&scratch.join("rewrite")) }
    }

    /// Builds the rewrite that brings the source's `changes` into the target. Where there is a conflict, it has markers
    /// or leaves the file alone.
    pub async fn prepare(&self, snapshots: &Snapshots, changes: &Difference) -> Result<Vec<Conflict>, String> {
        tokio::try_join!(
            snapshots.extract(&changes.before, &self.base),
            snapshots.extract(&changes.after, &self.incoming)
        )?;
        let is_sparse = |name| changes.before.get(name).is_some_and(|entry| entry.is_sparse());
        let paths: Vec<_> = changes.names().into_iter().map(|name| (path_from(name), is_sparse(name))).collect();
        let merge = self.clone();
        let decisions = blocking(move || {
            [&merge.rewrite.before, &merge.rewrite.after].into_iter().try_for_each(fs::create_dir_all)?;
            let decide = |(path, is_sparse): (PathBuf, bool)| {
                let decision = merge.decide(&path, is_sparse).map_err(disk::naming(&path))?;
                Ok((path, decision))
            };
            paths.into_iter().map(decide).collect::<io::Result<Vec<_>>>()
        });

        let (mut conflicts, mut decided) = (Vec::new(), Vec::new());
        for (path, decision) in decisions.await? {
            let kind = match decision {
                Decision::Settled => None,
                Decision::NeedsLineMerge => self.merge_lines(snapshots, &path).await?,
                Decision::Conflict(kind) => Some(kind),
            };
            decided.push((path.clone(), kind));
            conflicts.extend(kind.map(|kind| Conflict { path, kind }));
        }
        let merge = self.clone();
        conflicts.extend(blocking(move || merge.finish(decided)).await?);
        conflicts.sort_by(|one, other| one.path.cmp(&other.path));
        conflicts.dedup_by(|one, other| one.path == other.path);
        Ok(conflicts)
    }

    /// Puts the target's file in `before`, and what is to become of it in `after`.
    fn decide(&self, path: &Path, is_sparse: bool) -> io::Result<Decision> {
        let Rewrite { before, after } = &self.rewrite;
        stage(&self.target.root, before, path)?;
        let [base, incoming, current] = [&self.base, &self.incoming, before].map(|root| disk::look_at_file(root, path));
        let keeps_its_mode = base.as_ref().map(files::is_executable) == current.as_ref().map(files::is_executable);
        let is_untouched = disk::have_same_content(before, &self.base, path)? || is_sparse && current.is_none();
        let (result, decision) = match (&base, &incoming, &current) {
            (Some(_), None, Some(_)) if !is_untouched || !keeps_its_mode => {
                (before, Decision::Conflict(ConflictKind::DeletedInSource))
            }
            _ if is_untouched || disk::have_same_content(before, &self.incoming, path)? => {
                (&self.incoming, Decision::Settled)
            }
            (_, _, None) => (before, Decision::Conflict(ConflictKind::DeletedInTarget)),
            (_, Some(incoming), Some(current)) if incoming.is_file() && current.is_file() => {
                (before, Decision::NeedsLineMerge)
            }
            _ => (before, Decision::Conflict(ConflictKind::Unmergeable)),
        };
        match decision {
            Decision::Conflict(_) => self.leave_alone(path)?,
            _ => stage(result, after, path)?,
        }
        Ok(decision)
    }

    async fn merge_lines(&self, snapshots: &Snapshots, path: &Path) -> Result<Option<ConflictKind>, String> {
        // git is given plain names, since the real one need not be text.
        let folder = self.base.with_file_name("lines");
        let (merge, into, name) = (self.clone(), folder.clone(), path.to_owned());
        let is_content_unchanged = blocking(move || {
            fs::create_dir_all(&into)?;
            for (root, role) in [(&merge.rewrite.before, "target"), (&merge.base, "base"), (&merge.incoming, "source")]
            {
                let mut copy = fs::File::create(into.join(role))?;
                if disk::look_at_file(root, &name).is_some_and(|found| found.is_file()) {
                    io::copy(&mut fs::File::open(root.join(&name))?, &mut copy)?;
                }
            }
            disk::have_same_content(&merge.base, &merge.incoming, &name)
        });
        // The source changed only the mode.
        if is_content_unchanged.await? {
            return Ok(None);
        }
        let labels = ["-L", self.target.label, "-L", "before", "-L", self.source.label];
        let args = [&["merge-file"], &labels[..], &["target", "base", "source"]].concat();
        let merged = snapshots.git(&folder)?.run(&args).await?;
        let conflict = match merged.code {
            Some(0) => None,
            Some(1..=MOST_CONFLICTS) => Some(ConflictKind::Lines),
            _ if merged.stderr.contains("binary") => return Ok(Some(ConflictKind::Unmergeable)),
            _ => return Err(format!("git cannot merge {}: {}", path.display(), merged.stderr.trim())),
        };
        let result = self.rewrite.after.join(path);
        blocking(move || fs::rename(folder.join("target"), result)).await.map(|()| conflict)
    }

    /// Sets modes, drops the files that stay as they are, and adds folders. Returns what is in the way.
    fn finish(&self, decided: Vec<(PathBuf, Option<ConflictKind>)>) -> io::Result<Vec<Conflict>> {
        let Rewrite { before, after } = &self.rewrite;
        for (path, conflict) in &decided {
            if matches!(conflict, None | Some(ConflictKind::Lines)) {
                self.set_mode(path)?;
            }
            if disk::have_same_file(before, after, path)? {
                self.leave_alone(path)?;
            }
        }
        let mut conflicts = Vec::new();
        for (path, _) in decided.iter().filter(|(path, _)| disk::look_at_file(after, path).is_some()) {
            if let Some(obstacle) = self.obstacle_to(path)? {
                self.leave_alone(path)?;
                conflicts.push(Conflict { path: obstacle, kind: ConflictKind::InTheWay });
            }
        }
        let paths = self.rewrite.paths()?;
        for folder in paths.iter().flat_map(|path| disk::folders_above(path)).collect::<BTreeSet<_>>() {
            let Some(found) = disk::look(&self.target.root, folder).filter(fs::Metadata::is_dir) else { continue };
            let stays = disk::is_folder(&self.source.root, folder) && disk::look_at_file(after, folder).is_none();
            for side in [Some(before), stays.then_some(after)].into_iter().flatten() {
                fs::create_dir_all(side.join(folder))?;
                fs::set_permissions(side.join(folder), disk::open_to_owner(&found))?;
            }
        }
        Ok(conflicts)
    }

    /// A file keeps the target's permissions, except where the source has made it executable or the reverse.
    fn set_mode(&self, path: &Path) -> io::Result<()> {
        let plain_file = |root: &Path| disk::look_at_file(root, path).filter(fs::Metadata::is_file);
        let (Some(_), Some(incoming)) = (plain_file(&self.rewrite.after), plain_file(&self.incoming)) else {
            return Ok(());
        };
        let source_changed_it =
            plain_file(&self.base).is_none_or(|base| files::is_executable(&base) != files::is_executable(&incoming));
        let permissions = match (plain_file(&self.rewrite.before), plain_file(&self.source.root)) {
            (Some(current), _) if !source_changed_it => current.permissions(),
            (Some(file), _) | (None, Some(file)) => disk::executable_like(&file, &incoming),
            (None, None) => incoming.permissions(),
        };
        fs::set_permissions(self.rewrite.after.join(path), permissions)
    }

    /// What keeps a file from being written: a file where a folder must be, or a folder that is not being emptied.
    fn obstacle_to(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let (root, Rewrite { before, after }) = (&self.target.root, &self.rewrite);
        let is_removed =
            |file: &Path| disk::look_at_file(before, file).is_some() && disk::look_at_file(after, file).is_none();
        let above = disk::folders_above(path);
        if let Some(file) =
            above.into_iter().find(|folder| disk::look_at_file(root, folder).is_some() && !is_removed(folder))
        {
            return Ok(Some(file.to_owned()));
        }
        if !disk::is_folder(root, path) {
            return Ok(None);
        }
        let goes = |(inner, kind): (PathBuf, walkdir::FileType)| match kind.is_dir() {
            true => disk::is_folder(before, &path.join(inner)),
            false => is_removed(&path.join(inner)),
        };
        let is_emptied = disk::is_folder(before, path) && disk::walk(&root.join(path))?.into_iter().all(goes);
        Ok((!is_emptied).then(|| path.to_owned()))
    }

    fn leave_alone(&self, path: &Path) -> io::Result<()> {
        for side in [&self.rewrite.before, &self.rewrite.after]
            .into_iter()
            .filter(|side| disk::look_at_file(side, path).is_some())
        {
            fs::remove_file(side.join(path))?;
            disk::folders_above(path).iter().rev().for_each(|folder| drop(fs::remove_dir(side.join(folder))));
        }
        Ok(())
    }
}

/// Copies the file at `path`, if there is one.
fn stage(from: &Path, to: &Path, path: &Path) -> io::Result<()> {
    let Some(found) = disk::look_at_file(from, path) else { return Ok(()) };
    disk::make_parent(&to.join(path))?;
    disk::copy(&from.join(path), &found, &to.join(path))
}
