//! The project's changes as a patch per file, untracked files included.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use super::{Git, inert_git_env};
use crate::run::{Env, limits, text};
use crate::store::files;
use crate::supervisor::{self, Command};

const GH_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);
const PATCH_START: &str = "diff --git ";
/// A larger untracked file is named and not shown.
const UNTRACKED_FILE_BYTES: u64 = 4_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct PullRequest {
    /// `owner/name`, perhaps after a host.
    pub repository: Option<String>,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Patch(pub String);

impl Patch {
    fn header(&self) -> &str {
        self.0.lines().next().unwrap_or_default()
    }

    /// The file's name after the change.
    pub fn path(&self) -> &str {
        let names = self.header().trim_start_matches(PATCH_START).trim_end_matches('"');
        names.rsplit_once(" b/").or_else(|| names.rsplit_once(" \"b/")).map_or(names, |(_, path)| path)
    }

    /// As [`Self::path`], without git's escapes.
    pub fn name(&self) -> Vec<u8> {
        let unescaped = || serde_json::from_str::<String>(&format!("\"{}\"", self.path())).ok();
        // git ends the name with a tab if it has a space.
        let marked =
            self.0.lines().take_while(|line| !line.starts_with("@@")).find_map(|line| line.strip_prefix("+++ b/"));
        let quoted = self.header().ends_with('"').then(unescaped).flatten();
        quoted.unwrap_or_else(|| marked.map_or(self.path(), |name| name.trim_end_matches('\t')).to_owned()).into_bytes()
    }

    /// The file's name before the change, if it was renamed or copied.
    pub fn old_path(&self) -> Option<&str> {
        let mut header = self.0.lines().take_while(|line| !line.starts_with("@@"));
        header.find_map(|line| line.strip_prefix("rename from ").or(line.strip_prefix("copy from ")))
    }

    /// [`new_file`] writes the patch of an untracked file, and leaves out git's `index` line.
    fn is_untracked(&self) -> bool {
        let mut lines = self.0.lines().skip(1);
        lines.next().is_some_and(|line| line.starts_with("new file mode")) && lines.next() == Some("--- /dev/null")
    }
}

/// Staged, unstaged and untracked changes, also before the first commit.
pub async fn uncommitted(git: &Git) -> Result<Vec<Patch>, String> {
    let base = match commit(git, "HEAD").await? {
        Some(head) => head,
        None => git.line(&["hash-object", "-t", "tree", "/dev/null"]).await?,
    };
    since(git, &base).await
}

/// All that differs from the merge base with `reference`, committed or not.
pub async fn of_branch(git: &Git, reference: &str) -> Result<Vec<Patch>, String> {
    let mut other = commit(git, reference).await?;
    // A branch that was never checked out here exists only under its remote's name.
    for remote in if other.is_none() { remotes(git).await? } else { Vec::new() } {
        other = other.or(commit(git, &format!("{remote}/{reference}")).await?);
    }
    let other = other.ok_or_else(|| format!("git knows no branch or commit {reference:?}"))?;
    let base = git.lookup(&["merge-base", &other, "HEAD"]).await?;
    let unrelated =
        || format!("{reference} and HEAD share no history; in a shallow clone, run `git fetch --unshallow`");
    since(git, &base.ok_or_else(unrelated)?).await
}

/// `origin` first.
async fn remotes(git: &Git) -> Result<Vec<String>, String> {
    let listed = String::from_utf8_lossy(&git.output(&["remote"]).await?).into_owned();
    Ok(["origin"].into_iter().chain(listed.lines().filter(|remote| *remote != "origin")).map(String::from).collect())
}

pub async fn default_branch(git: &Git) -> Result<Option<String>, String> {
    const USUAL: [&str; 4] = ["main", "master", "trunk", "develop"];
    let remotes = remotes(git).await?;
    let mut candidates = Vec::new();
    for remote in &remotes {
        candidates
            .extend(git.lookup(&["symbolic-ref", "--quiet", "--short", &format!("refs/remotes/{remote}/HEAD")]).await?);
    }
    let configured = git.lookup(&["config", "init.defaultBranch"]).await?;
    for name in USUAL[..2].iter().copied().chain(configured.as_deref()).chain(USUAL[2..].iter().copied()) {
        candidates.extend(remotes.iter().map(|remote| format!("{remote}/{name}")).chain([name.to_owned()]));
    }
    candidates.extend(git.line(&["rev-parse", "--abbrev-ref", "@{upstream}"]).await.ok());
    let found =
        git.with_input(candidates.join("\n") + "\n").output(&["cat-file", "--batch-check=%(objecttype)"]).await?;
    let mut answers = candidates.into_iter().zip(found.split(|byte| *byte == b'\n'));
    Ok(answers.find(|(_, kind)| *kind == b"commit").map(|(name, _)| name))
}

async fn commit(git: &Git, name: &str) -> Result<Option<String>, String> {
    git.lookup(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]).await
}

async fn since(git: &Git, base: &str) -> Result<Vec<Patch>, String> {
    let mut patches = in_repository(git, base, "").await?;
    let mut repositories = vec![(git.clone(), base.to_owned(), String::new())];
    while let Some((outer, base, prefix)) = repositories.pop() {
        for (name, inner, base) in submodules(&outer, &base).await? {
            let prefix = format!("{prefix}{name}/");
            let raw = unfiltered(&inner, &in_repository(&inner, &base, "").await?).await?;
            patches.extend(in_repository(&inner, &base, &prefix).await?.into_iter().map(|patch| {
                match patch.path().strip_prefix(&prefix).is_some_and(|path| raw.contains(path)) {
                    true => Patch(format!("{}\nchanged, not shown: it has a git filter\n", patch.header())),
                    false => patch,
                }
            }));
            repositories.push((inner, base, prefix));
        }
    }
    Ok(patches)
}

/// Those that are checked out, each with the commit that `base` has for it. git's own recursion would run the
/// programs that a submodule's configuration names.
async fn submodules(git: &Git, base: &str) -> Result<Vec<(String, Git, String)>, String> {
    let mut found = Vec::new();
    if !git.root().join(".gitmodules").exists() {
        return Ok(found);
    }
    for entry in git.names(&["ls-tree", "-r", "-d", "-z", base]).await? {
        let entry = String::from_utf8_lossy(&entry);
        let Some((recorded, name)) = entry.strip_prefix("160000 commit ").and_then(|rest| rest.split_once('\t')) else {
            continue;
        };
        let root = git.root().join(name);
        if root.join(".git").exists() && root.canonicalize().is_ok_and(|real| real == root) {
            let inner = git.inside(&root).await?;
            let base = commit(&inner, recorded).await?.or(commit(&inner, "HEAD").await?);
            found.extend(base.map(|base| (name.to_owned(), inner, base)));
        }
    }
    Ok(found)
}

/// `prefix` goes before each path.
async fn in_repository(git: &Git, base: &str, prefix: &str) -> Result<Vec<Patch>, String> {
    let (mut patches, staged, untracked) = tokio::try_join!(
        diff(git, base, prefix, &[]),
        diff(git, base, prefix, &["--cached"]),
        git.paths(&["ls-files", "--others", "--exclude-standard", "-z"])
    )?;
    // A change that was staged and then undone on disk would still be committed.
    let on_disk: HashSet<_> = patches.iter().map(|patch| patch.path().to_owned()).collect();
    let only_staged: Vec<_> = staged.into_iter().filter(|patch| !on_disk.contains(patch.path())).collect();
    if !only_staged.is_empty() {
        // Against an older base, a committed change that was undone on disk looks the same, and is no change.
        let names = git.output(&["diff", "--cached", "--name-only", "-z"]).await?;
        let names: HashSet<_> = names.split(|byte| *byte == 0).collect();
        patches.extend(
            only_staged
                .into_iter()
                .filter(|patch| names.contains(patch.path().strip_prefix(prefix).unwrap_or_default().as_bytes())),
        );
    }

    let mut size: usize = patches.iter().map(|patch| patch.0.len()).sum();
    for name in untracked {
        let patch = new_file(git.root(), prefix, &name);
        size += patch.0.len();
        if size > limits::DIFF_BYTES {
            let limit = limits::DIFF_BYTES / 1_000_000;
            return Err(format!("the changes are over the limit of {limit} MB; add generated files to .gitignore"));
        }
        patches.push(patch);
    }
    Ok(patches)
}

async fn diff(git: &Git, base: &str, prefix: &str, extra: &[&str]) -> Result<Vec<Patch>, String> {
    let (before, after) = (format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}"));
    let plain = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", &before, &after];
    let submodules = ["--ignore-submodules=dirty", "--submodule=short"];
    let output = git.output(&[&plain[..], &submodules, extra, &[base, "--"]].concat()).await?;
    Ok(split(&output))
}

/// The paths of the patches that show a file's content without its git filter, such as git-crypt's plain text.
pub async fn unfiltered(git: &Git, patches: &[Patch]) -> Result<HashSet<String>, String> {
    if patches.is_empty() {
        return Ok(HashSet::new());
    }
    let input: Vec<u8> = patches.iter().flat_map(|patch| [patch.name(), vec![0]]).flatten().collect();
    let output = git.with_input(input).output(&["check-attr", "-z", "--stdin", "filter"]).await?;
    let output = String::from_utf8_lossy(&output);
    let words: Vec<_> = output.split('\0').collect();
    let filters = words.as_chunks().0.iter().map(|[_, _, filter]| *filter);
    let is_raw = |(patch, filter): &(&Patch, &str)| {
        git.skipped_filters.iter().any(|skipped| skipped == filter)
            || patch.is_untracked() && !matches!(*filter, "unspecified" | "unset")
    };
    Ok(patches.iter().zip(filters).filter(is_raw).map(|(patch, _)| patch.path().to_owned()).collect())
}

/// Asks GitHub's CLI. Without `reference`, it takes the current branch's pull request.
pub async fn of_pull_request(cwd: &Path, env: &Env, reference: Option<&PullRequest>) -> Result<Vec<Patch>, String> {
    let program = supervisor::find_program("gh", env).ok_or("there is no `gh` on PATH; install GitHub's CLI")?;
    let mut command = Command::new(program, cwd, inert_git_env(cwd, env.clone()).await?);
    command.args(["pr", "diff", "--color=never"]).env.insert("GH_PROMPT_DISABLED".into(), "1".into());
    if let Some(PullRequest { repository, number }) = reference {
        command.args(repository.iter().map(|repository| format!("--repo={repository}"))).args([number.to_string()]);
    }
    let captured = supervisor::capture(&command, limits::DIFF_BYTES, GH_TIMEOUT).await;
    match captured.map_err(|error| format!("gh failed: {error}"))? {
        captured if captured.code == Some(0) => Ok(split(&captured.stdout)),
        captured if captured.stderr.contains("HTTP 406") => {
            let number = reference.map(|named| format!(" {}", named.number)).unwrap_or_default();
            Err(format!(
                "the pull request is too large for GitHub's API. Run `gh pr checkout{number}`, then give diff:<its base branch> as the scope"
            ))
        }
        captured => Err(format!("gh failed: {}", text::one_line(&captured.stderr, 500))),
    }
}

pub fn split(diff: &[u8]) -> Vec<Patch> {
    let mut patches: Vec<Patch> = Vec::new();
    for line in String::from_utf8_lossy(diff).split_inclusive('\n') {
        match patches.last_mut() {
            Some(patch) if !line.starts_with(PATCH_START) => patch.0.push_str(line),
            _ => patches.push(Patch(line.to_owned())),
        }
    }
    patches
}

/// The patch of an untracked file. git would show one only after it was added to an index.
fn new_file(root: &Path, prefix: &str, name: &Path) -> Patch {
    let shown = format!("{prefix}{}", name.display()).replace('\n', "\\n");
    let body = match content(&root.join(name)) {
        Ok((mode, text)) => {
            let added: String = text.lines().map(|line| format!("+{line}\n")).collect();
            let count = text.lines().count();
            format!("new file mode {mode}\n--- /dev/null\n+++ b/{shown}\n@@ -0,0 +1,{count} @@\n{added}")
        }
        Err(reason) => format!("new untracked file, not shown: {reason}\n"),
    };
    Patch(format!("{PATCH_START}a/{shown} b/{shown}\n{body}"))
}

/// Git's mode and the text. A link is not followed, so it cannot pull in a file from elsewhere.
fn content(path: &Path) -> Result<(&'static str, String), Box<dyn std::error::Error>> {
    let metadata = path.symlink_metadata()?;
    if metadata.is_symlink() {
        return Ok(("120000", path.read_link()?.to_string_lossy().into_owned()));
    }
    if !metadata.is_file() {
        return Err("a nested repository".into());
    }
    if metadata.len() > UNTRACKED_FILE_BYTES {
        return Err(format!("{} bytes", metadata.len()).into());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(UNTRACKED_FILE_BYTES).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err("binary".into());
    }
    let mode = if files::is_executable(&metadata) { "100755" } else { "100644" };
    Ok((mode, String::from_utf8_lossy(&bytes).into_owned()))
}
