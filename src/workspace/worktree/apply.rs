//! Brings a worktree's changes into the user's files: all of them or none, and never through the user's index.

use std::path::{Path, PathBuf};

use super::{Worktree, copy};
use crate::run::{Changes, text};
use crate::workspace::Git;

const GITLINK_MODE: &str = "160000";

impl Worktree {
    /// On an error nothing has changed. The worktree itself stays as it is.
    pub async fn apply(&self) -> Result<Changes, String> {
        let changes = self.changes().await?;
        if changes.file_count == 0 {
            return Ok(changes);
        }
        let (root, snapshots) = (&self.record.root, self.snapshots()?);
        let diff = ["diff-index", "--cached", "--no-renames", &self.record.base];
        let raw = String::from_utf8_lossy(&snapshots.output(&diff).await?).into_owned();
        if let Some((_, folder)) =
            raw.lines().find(|row| row.split(' ').nth(1) == Some(GITLINK_MODE)).and_then(|row| row.split_once('\t'))
        {
            return Err(format!(
                "{folder} is a git repository of its own, which no patch can carry. Remove its .git in {}",
                self.tree().display()
            ));
        }
        let names = snapshots.paths(&[&diff[..], &["--name-only", "-z"]].concat()).await?;

        let project = Git::with_directory(&self.folder.join("snapshots"), root, &self.env)?;
        let apply =
            ["-c", "apply.ignoreWhitespace=no", "apply", "--whitespace=nowarn", &changes.patch.to_string_lossy()];
        let checked = project.run(&[&apply[..], &["--check"]].concat()).await?;
        if checked.code != Some(0) {
            return Err(conflict(&checked.stderr, &names));
        }
        // The check cannot foresee a write that fails.
        let backup = tempfile::tempdir_in(&self.folder).map_err(|error| error.to_string())?;
        let is_file = |name: &&PathBuf| root.join(name).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
        copy::copy(root, backup.path(), names.iter().filter(is_file).cloned().collect()).await?;
        let applied = project.run(&apply).await;
        let cause = match applied {
            Ok(applied) if applied.code == Some(0) && !applied.stderr.contains("unable to unlink") => {
                return Ok(changes);
            }
            Ok(applied) => text::one_line(&applied.stderr, 500),
            Err(cause) => cause,
        };
        match roll_back(root, backup.path(), &names) {
            true => Err(cause),
            false => Err(format!(
                "{cause}; and not all files could be put back. The originals are in {}",
                backup.keep().display()
            )),
        }
    }
}

fn conflict(said: &str, names: &[PathBuf]) -> String {
    let is_named = |name: &String| said.contains(&format!(" {name}:")) || said.contains(&format!("'{name}'"));
    match names.iter().map(|name| name.display().to_string()).filter(is_named).collect::<Vec<_>>().as_slice() {
        [] => text::one_line(said, 500),
        files => format!("it conflicts with your version of {}", text::listed(files, files.len())),
    }
}

/// Tells whether every file is as it was.
fn roll_back(root: &Path, backup: &Path, names: &[PathBuf]) -> bool {
    let (saved, new): (Vec<_>, Vec<_>) =
        names.iter().partition(|name| backup.join(name).symlink_metadata().is_ok_and(|saved| !saved.is_dir()));
    for name in new {
        let _ = std::fs::remove_file(root.join(name));
        let parents = name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
        parents.take_while(|parent| std::fs::remove_dir(root.join(parent)).is_ok()).for_each(drop);
    }
    let is_intact = |name: &Path| {
        std::fs::read(root.join(name)).is_ok_and(|now| std::fs::read(backup.join(name)).is_ok_and(|was| was == now))
    };
    saved
        .into_iter()
        .filter(|name| copy::one(&backup.join(name), &root.join(name)).is_err() && !is_intact(name))
        .count()
        == 0
}
