//! Makes one commit of what an apply has changed, and of nothing else.
//!
//! The user's files and index may hold work of their own, also in the same files. So the apply's changes are merged
//! twice, into `HEAD` and into the index, and what the user has staged or left unstaged stays so.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::rewrite::Rewrite;
use super::{Worktrees, disk};
use crate::run::Listed;
use crate::workspace::git::name_from;
use crate::workspace::git_index;
use crate::workspace::git_index::Name;
use crate::workspace::{Filters, Git, blocking, has_repository};

/// While one of these is in the git directory, a commit would become part of what the user is doing.
const OPERATIONS: [(&str, &str); 6] = [
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("BISECT_LOG", "bisect"),
];
const LINK: &str = "120000";
/// Editors lock the index for a moment whenever a file changes.
const INDEX_TRIES: u32 = 10;
const INDEX_PAUSE: Duration = Duration::from_millis(300);

pub struct Committer {
    git: Git,
}

/// A file as git stores it.
#[derive(Clone, PartialEq)]
struct Stored {
    mode: String,
    id: String,
}

struct Change {
    name: Name,
    before: Option<Stored>,
    after: Option<Stored>,
}

struct Prepared {
    parent: Option<String>,
    /// Absent if `HEAD` has the changes already.
    tree: Option<String>,
}

/// Whether the changes are in the user's files.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// If git has one of the changes already, applying it would undo uncommitted work of the user's.
    BeforeApply,
    /// If git has one of the changes already, an earlier try has put it there.
    Applied,
}

impl Worktrees {
    /// Fails if no commit can be made now.
    pub async fn committer(&self, filters: Filters) -> Result<Committer, String> {
        let git = Git::open_with(&self.root, &self.env, filters).await?;
        if !git.skipped_filters.is_empty() {
            return Err("the project's git filters run only once you trust it".into());
        }
        check_no_operation(&git).await?;
        for role in ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"] {
            git.output(&["var", role])
                .await
                .map_err(|_| "git does not know who you are. Set user.name and user.email")?;
        }
        Ok(Committer { git })
    }
}

/// Asked at each step, since a task's check may run for minutes in between.
async fn check_no_operation(git: &Git) -> Result<(), String> {
    let folder = git.path_of("HEAD").await?.with_file_name("");
    match OPERATIONS.iter().find(|(name, _)| folder.join(name).exists()) {
        Some((_, operation)) => Err(format!("a git {operation} is under way in the project. Finish or abort it")),
        None => Ok(()),
    }
}

impl Committer {
    pub async fn is_on_a_branch(&self) -> bool {
        self.git.output(&["symbolic-ref", "--quiet", "HEAD"]).await.is_ok()
    }

    /// Changes nothing that the user sees.
    pub(super) async fn check(&self, rewrite: &Rewrite) -> Result<(), String> {
        let changes = self.changes(rewrite).await?;
        let Prepared { parent, tree } = self.prepare(&changes, Stage::BeforeApply).await?;
        merge_into(&self.git, &changes, Stage::BeforeApply).await?;
        // A key may be locked, and only a signature tells.
        if let (Some(tree), true) = (tree, self.signs().await?) {
            let trial = self.write_commit(parent.as_deref(), &tree, "Trial").await;
            trial.map_err(|cause| format!("a commit cannot be signed: {cause}"))?;
        }
        Ok(())
    }

    /// Whether `HEAD` is that commit, or comes after it.
    pub async fn has(&self, commit: &str) -> bool {
        self.git.has(commit).await
    }

    /// Returns the commit, or `None` if there is nothing to commit. `remember` is given it before the branch moves, so
    /// that after a crash [`Self::has`] tells whether to call this again.
    pub async fn commit(
        &self,
        applied: &Rewrite,
        message: &str,
        remember: impl FnOnce(&str) -> Result<(), String>,
    ) -> Result<Option<String>, String> {
        let changes = self.changes(applied).await?;
        let Prepared { parent, tree } = self.prepare(&changes, Stage::Applied).await?;
        let Some(tree) = tree else { return Ok(None) };
        let commit = self.write_commit(parent.as_deref(), &tree, message).await?;
        remember(&commit)?;
        // The other order would, for a moment or after a crash, leave the reverse of the changes staged.
        self.update_users_index(&changes).await?;
        let log = format!("commit: {}", message.lines().next().unwrap_or_default());
        self.git.output(&["update-ref", "-m", &log, "HEAD", &commit, parent.as_deref().unwrap_or_default()]).await?;
        Ok(Some(commit))
    }

    async fn signs(&self) -> Result<bool, String> {
        Ok(self.git.lookup(&["config", "--type=bool", "commit.gpgSign"]).await?.is_some_and(|is_on| is_on == "true"))
    }

    async fn write_commit(&self, parent: Option<&str>, tree: &str, message: &str) -> Result<String, String> {
        let options = parent.into_iter().flat_map(|parent| ["-p", parent]).chain(self.signs().await?.then_some("-S"));
        let args: Vec<_> = ["commit-tree"].into_iter().chain(options).chain([tree]).collect();
        self.git.with_input(message).line(&args).await
    }

    /// Each try merges anew, since whoever held the lock may have staged something.
    async fn update_users_index(&self, changes: &[Change]) -> Result<(), String> {
        let (tagged, mut tries) = (self.git.names(&["ls-files", "-v", "-z"]).await?, 1..INDEX_TRIES);
        while let Err(cause) = update_index(&self.git, &merge_into(&self.git, changes, Stage::Applied).await?).await {
            tries.next().ok_or(cause)?;
            tokio::time::sleep(INDEX_PAUSE).await;
        }
        // A new entry lacks the flags with which the user hides local edits.
        let kept: HashSet<_> = changes.iter().filter(|it| it.after.is_some()).map(|it| &it.name[..]).collect();
        for (flag, tags) in [("--skip-worktree", b"Ss"), ("--assume-unchanged", b"hs")] {
            let flagged = tagged.iter().filter(|line| tags.contains(&line[0]) && kept.contains(&line[2..]));
            let names: Vec<_> = flagged.flat_map(|line| [&line[2..], b"\0"].concat()).collect();
            if !names.is_empty() {
                self.git.with_input(names).output(&["update-index", flag, "-z", "--stdin"]).await?;
            }
        }
        Ok(())
    }

    async fn prepare(&self, changes: &[Change], stage: Stage) -> Result<Prepared, String> {
        check_no_operation(&self.git).await?;
        let scratch = scratch()?;
        let parent = self.git.lookup(&["rev-parse", "--quiet", "--verify", "HEAD"]).await?;
        let of_head = self.git.with_index(&scratch.path().join("index"));
        of_head.output(&["read-tree", parent.as_deref().unwrap_or("--empty")]).await?;
        let unchanged = of_head.line(&["write-tree"]).await?;
        update_index(&of_head, &merge_into(&of_head, changes, stage).await?).await?;
        let tree = Some(of_head.line(&["write-tree"]).await?).filter(|tree| *tree != unchanged);
        Ok(Prepared { parent, tree })
    }

    async fn changes(&self, rewrite: &Rewrite) -> Result<Vec<Change>, String> {
        let (listed, mut changes) = (rewrite.clone(), Vec::new());
        for path in blocking(move || listed.paths()).await? {
            if disk::folders_above(&path).iter().any(|folder| has_repository(&self.git.root().join(folder))) {
                return Err(format!(
                    "{} is in a repository of its own, so one commit cannot hold it",
                    disk::shown(&path)
                ));
            }
            let (before, after) =
                tokio::try_join!(self.store(&rewrite.before, &path), self.store(&rewrite.after, &path))?;
            changes.push(Change { name: name_from(&path), before, after });
        }
        Ok(changes)
    }

    /// Through the filters and the line endings that `git add` would use.
    async fn store(&self, side: &Path, path: &Path) -> Result<Option<Stored>, String> {
        let (Some(found), file) = (disk::look_at_file(side, path), side.join(path)) else { return Ok(None) };
        let (is_link, mode) = (found.is_symlink(), git_index::mode_of(&found).unwrap_or(git_index::FILE));
        let content = blocking(move || match is_link {
            true => Ok(file.read_link()?.into_os_string().into_encoded_bytes()),
            false => std::fs::read(file),
        });
        let (content, name) = (content.await?, path.to_string_lossy());
        let is_verbatim = is_link || content.contains(&b'\r') && self.keeps_crlf(&name).await?;
        let conversion = if is_verbatim { "--no-filters".to_owned() } else { format!("--path={name}") };
        let id = self.git.with_input(content).line(&["hash-object", "-w", "--stdin", &conversion]).await?;
        Ok(Some(Stored { mode: format!("{mode:o}"), id }))
    }

    /// Where git only guesses that a file is text, `git add` leaves the CRLF of one that is stored so. `hash-object`
    /// does not look at the index, and would convert it.
    async fn keeps_crlf(&self, name: &str) -> Result<bool, String> {
        let endings = self.git.line(&["ls-files", "--eol", "--", &format!(":(literal){name}")]).await?;
        let attributes = self.git.names(&["check-attr", "-z", "text", "eol", "filter", "--", name]).await?;
        let values: Vec<_> = attributes.iter().skip(2).step_by(3).map(Vec::as_slice).collect();
        let is_guessed =
            matches!(values[..], [b"auto", _, b"unspecified"] | [b"unspecified", b"unspecified", b"unspecified"]);
        Ok(is_guessed && (endings.starts_with("i/crlf") || endings.starts_with("i/mixed")))
    }
}

fn scratch() -> Result<tempfile::TempDir, String> {
    tempfile::tempdir().map_err(|error| format!("cannot create a temporary folder: {error}"))
}

async fn update_index(git: &Git, lines: &[u8]) -> Result<(), String> {
    git.with_input(lines).output(&["update-index", "-z", "--index-info"]).await.map(drop)
}

/// The lines that bring `changes` into the index of `git`.
async fn merge_into(git: &Git, changes: &[Change], stage: Stage) -> Result<Vec<u8>, String> {
    let mut entries = HashMap::new();
    for line in git.names(&["ls-files", "--stage", "-z"]).await? {
        let Some(tab) = memchr::memchr(b'\t', &line) else { continue };
        let facts = String::from_utf8_lossy(&line[..tab]);
        let [mode, id, stage] = facts.split(' ').collect::<Vec<_>>()[..] else { continue };
        if stage != "0" {
            return Err("the project has unresolved git conflicts".into());
        }
        entries.insert(line[tab + 1..].to_vec(), Stored { mode: mode.into(), id: id.into() });
    }
    let (mut removals, mut additions, mut entangled) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes {
        let (current, line) = (entries.get(&change.name), |mode: &str, id: &str| {
            [format!("{mode} {id}\t").as_bytes(), &change.name, b"\0"].concat()
        });
        let mut result = merged(git, [change.before.as_ref(), current, change.after.as_ref()]).await?;
        if stage == Stage::BeforeApply && !holds_all_of(git, change, current, &result).await? {
            result = Merged::Conflict;
        }
        match (result, current) {
            (Merged::Conflict, _) => entangled.push(String::from_utf8_lossy(&change.name).into_owned()),
            (Merged::File(file), _) if Some(&file) != current => additions.extend(line(&file.mode, &file.id)),
            (Merged::Absent, Some(file)) => removals.extend(line("0", &file.id)),
            _ => {}
        }
    }
    match Listed::from_iter(entangled) {
        files if files.is_empty() => Ok([removals, additions].concat()),
        files => Err(format!("its changes build on or undo your uncommitted work in {files}. Commit that work first")),
    }
}

enum Merged {
    File(Stored),
    Absent,
    Conflict,
}

impl Merged {
    fn file(&self) -> Option<&Stored> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

/// Whether taking `change` out of `result` leads back to `current`. If not, a part of it only undoes the user's work.
async fn holds_all_of(git: &Git, change: &Change, current: Option<&Stored>, result: &Merged) -> Result<bool, String> {
    let undone = merged(git, [change.after.as_ref(), result.file(), change.before.as_ref()]).await?;
    Ok(!matches!(undone, Merged::Conflict) && undone.file().map(|file| &file.id) == current.map(|file| &file.id))
}

/// `current`, with the changes from `before` to `after`.
async fn merged(git: &Git, [before, current, after]: [Option<&Stored>; 3]) -> Result<Merged, String> {
    let [base, ours, theirs] = [before, current, after].map(|file| file.map(|file| file.id.as_str()));
    let id = match (base, ours, theirs) {
        _ if ours == base || ours == theirs => theirs.map(String::from),
        _ if base == theirs => ours.map(String::from),
        _ if [before, current, after].iter().flatten().any(|file| file.mode == LINK) => return Ok(Merged::Conflict),
        (Some(base), Some(ours), Some(theirs)) => match merge_lines(git, [ours, base, theirs]).await? {
            None => return Ok(Merged::Conflict),
            id => id,
        },
        _ => return Ok(Merged::Conflict),
    };
    let keeps_its_mode = before.map(|file| &file.mode) == after.map(|file| &file.mode);
    let mode = current.filter(|_| keeps_its_mode).or(after).map(|file| file.mode.clone());
    Ok(id.zip(mode).map_or(Merged::Absent, |(id, mode)| Merged::File(Stored { mode, id })))
}

/// Takes the blobs in the order of `git merge-file`. `None` on a conflict.
async fn merge_lines(git: &Git, blobs: [&str; 3]) -> Result<Option<String>, String> {
    let scratch = scratch()?;
    let paths = ["ours", "base", "theirs"].map(|role| scratch.path().join(role).to_string_lossy().into_owned());
    for (path, content) in paths.iter().zip(git.contents(blobs.map(String::from)).await?) {
        disk::write(path.as_ref(), &content.ok_or("git lacks a file's content")?)?;
    }
    let merged = git.run(&["merge-file", "--stdout", &paths[0], &paths[1], &paths[2]]).await?;
    if merged.code != Some(0) {
        return Ok(None);
    }
    git.with_input(merged.stdout).line(&["hash-object", "-w", "--stdin", "--no-filters"]).await.map(Some)
}
