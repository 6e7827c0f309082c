//! The work that a run has put into its copy's git, where a look at the files would miss it.

use std::path::{Path, PathBuf};

use super::Worktree;
use super::disk::write;
use crate::run::text;
use crate::store::files;
use crate::workspace::{Git, has_repository};

/// The commits that the copy's refs pointed at when it was made, one a line.
const START_COMMITS: &str = "snapshots/start-commits";
/// The branches on which an update leaves the run's commits. Their changes are in the files.
pub(super) const SET_ASIDE: &str = "refs/heads/before-update";
const REFLOG_BYTES: usize = 4_000_000;
const SUBJECT_CHARS: usize = 80;

/// The run's commits, each as its id and subject.
#[derive(Default)]
pub(super) struct Commits {
    /// The run's commits that are checked out.
    pub on_head: Vec<String>,
    /// Those on other branches, in the stash or on no branch at all, and further checkouts.
    pub elsewhere: Vec<String>,
}

impl Worktree {
    pub(super) fn save_start_commits(&self, commits: &str) -> Result<(), String> {
        write(&self.folder.join(START_COMMITS), commits.as_bytes())
    }

    /// Puts each repository's new commits on a branch that outlasts an update.
    pub(super) async fn set_commits_aside(&self) -> Result<(), String> {
        let Some(known) = self.known_commits() else { return Ok(()) };
        for root in self.repository_roots() {
            let git = Git::at_root(&root, &self.project.env).await?;
            if let Some(newest) = new_commits(&git, "HEAD", &known).await?.first() {
                let name = format!("{SET_ASIDE}/{}", newest.split(' ').next().unwrap_or_default());
                git.output(&["update-ref", &name, "HEAD"]).await?;
            }
        }
        Ok(())
    }

    /// The commits that the copy started with, as exclusions for `git rev-list`. `None` if the project is gone.
    fn known_commits(&self) -> Option<String> {
        let start = std::fs::read_to_string(self.folder.join(START_COMMITS)).ok()?;
        self.check_project().is_ok().then(|| start.lines().map(|id| format!("^{id}\n")).collect())
    }

    fn repository_roots(&self) -> Vec<PathBuf> {
        let roots = self.record.repositories.iter().map(|prefix| self.tree().join(prefix));
        roots.filter(|root| root.join(".git").is_dir()).collect()
    }

    pub(super) async fn commits(&self) -> Result<Commits, String> {
        let mut commits = Commits::default();
        let Some(known) = self.known_commits() else { return Ok(commits) };
        for root in self.repository_roots() {
            let git = Git::at_root(&root, &self.project.env).await?;
            let all = left_behind(&root.join(".git")) + &known;
            match tokio::try_join!(new_commits(&git, "HEAD", &known), new_commits(&git, "--all", &all)) {
                Ok((on_head, all)) => {
                    commits.elsewhere.extend(all.into_iter().filter(|commit| !on_head.contains(commit)));
                    commits.on_head.extend(on_head);
                }
                Err(cause) => commits.elsewhere.push(format!("perhaps commits, but {cause}")),
            }
            let checkouts = files::list(&root.join(".git/worktrees"));
            commits
                .elsewhere
                .extend(checkouts.iter().map(|folder| format!("the git worktree {}", files::name(folder))));
        }
        for prefix in self.record.absent_submodules.iter().filter(|prefix| has_repository(&self.tree().join(prefix))) {
            let git = Git::at_root(&self.tree().join(prefix), &self.project.env).await?;
            let (edits, own) = tokio::try_join!(git.output(&["status", "--porcelain"]), new_commits(&git, "HEAD", ""))?;
            let has_work = !edits.is_empty() || !own.is_empty();
            commits.elsewhere.extend(has_work.then(|| format!("work in {prefix}, a submodule that the project lacks")));
        }
        Ok(commits)
    }
}

/// The commits from `tip`, with `more` as further revisions. Those that a remote has are safe, and are left out.
async fn new_commits(git: &Git, tip: &str, more: &str) -> Result<Vec<String>, String> {
    let listing = ["rev-list", "--ignore-missing", "--first-parent", "--oneline", "--no-color", tip, "--stdin"];
    let left_out = ["--not", "--remotes", &format!("--glob={SET_ASIDE}"), "--"];
    let output = git.with_input(more).output(&[&listing[..], &left_out].concat()).await?;
    Ok(String::from_utf8_lossy(&output).lines().map(|line| text::one_line(line, SUBJECT_CHARS)).collect())
}

/// Every stash entry, and each commit that `HEAD` was moved away from. One that was amended or rebased lives on.
fn left_behind(git_dir: &Path) -> String {
    let log = |name: &str| files::read_text(&git_dir.join("logs").join(name), REFLOG_BYTES).unwrap_or_default();
    let (head, stash) = (log("HEAD"), log("refs/stash"));
    // A line is: the old id, the new id, who and when, a tab, and why.
    let moves = head.lines().filter(|line| line.contains("\tcheckout: ") || line.contains("\treset: "));
    let ids =
        moves.filter_map(|line| line.split(' ').next()).chain(stash.lines().filter_map(|line| line.split(' ').nth(1)));
    ids.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !id.is_empty())
        .map(|id| format!("{id}\n"))
        .collect()
}
