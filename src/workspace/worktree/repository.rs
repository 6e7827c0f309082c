//! A repository of the user's, and its private replica: a `.git` with the same history, refs, configuration and index,
//! which shares nothing with the original but its objects, and those only for reading.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use super::disk;
use super::staged::{Version, staged};
use crate::run::Env;
use crate::store::files;
use crate::workspace::git_index::{self, Entry, Name, ObjectFormat, Stat};
use crate::workspace::{Git, blocking};

/// Folders of a git directory that a replica gets. The last two hold the keys of git-crypt and transcrypt.
const SHARED_FOLDERS: [&str; 5] = ["info", "hooks", "rr-cache", "git-crypt", "crypt"];
/// Copied too, but from the linked worktree's own git directory if the project is one.
const OWN_FOLDERS: [&str; 5] = ["info", "rebase-merge", "rebase-apply", "sequencer", "git-crypt"];
/// A replica gets every loose file of a git directory, such as `MERGE_HEAD`, but those that start like this.
const UNCOPIED_FILES: [&str; 9] =
    ["HEAD", "index", "sharedindex", "config", "packed-refs", "commondir", "gitdir", "locked", "gc."];
/// Keys that start like this describe the original's layout, or start work in the background.
const UNCOPIED_KEYS: [&str; 12] = [
    "core.worktree",
    "core.bare",
    "core.fsmonitor",
    "core.splitindex",
    "extensions.worktreeconfig",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.submodulepathconfig",
    "include.",
    "includeif.",
    "index.sparse",
    "maintenance.",
];
/// The reflog is how a commit that the run has left behind is found.
const REPLICA_CONFIG: &str =
    "[core]\nbare = false\nlogAllRefUpdates = true\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";

pub struct Repository {
    pub git: Git,
    /// Its place in the project: empty, or a name that ends in a slash.
    pub prefix: Name,
    git_dir: PathBuf,
    pub common_dir: PathBuf,
    pub format: ObjectFormat,
    /// Absent before the first commit.
    pub commit: Option<String>,
    pub index: Vec<(Name, Entry)>,
    pub staged: Vec<Version>,
}

#[derive(Clone, PartialEq)]
struct Setting {
    is_global: bool,
    key: String,
    /// `None` for a key without a value, which git reads as true.
    value: Option<String>,
}

impl Repository {
    pub async fn open(root: &Path, prefix: Name, env: &Env, scratch: &Path) -> Result<Self, String> {
        let git = Git::at_root(root, env).await?;
        let (places, commit) = tokio::try_join!(
            git.output(&["rev-parse", "--git-dir", "--git-common-dir", "--show-object-format"]),
            git.lookup(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]),
        )?;
        let places = String::from_utf8_lossy(&places);
        let [git_dir, common_dir, format] = places.lines().collect::<Vec<_>>()[..] else {
            return Err(format!("git cannot tell where the repository of {} is", root.display()));
        };
        let format = ObjectFormat::named(format);
        let (git_dir, common_dir) = (root.join(git_dir), root.join(common_dir));
        let head = head(commit.as_deref(), format);
        let (index, staged) = tokio::try_join!(whole_index(&git, &git_dir, format, scratch), staged(&git, &head))?;
        Ok(Self { git, prefix, git_dir, common_dir, format, commit, index, staged })
    }

    /// The id of `HEAD`, or of the empty tree before the first commit.
    pub fn head(&self) -> String {
        head(self.commit.as_deref(), self.format)
    }

    pub fn full_name(&self, name: &[u8]) -> Name {
        [&self.prefix, name].concat()
    }

    pub fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// Makes the git directory `replica`, without its index. Returns the commits that its refs start at, one a line.
    pub async fn make_replica(&self, replica: &Path, env: &Env) -> Result<String, String> {
        let git = &self.git;
        let (refs, branch, settings) = tokio::try_join!(
            git.output(&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"]),
            git.lookup(&["symbolic-ref", "--quiet", "HEAD"]),
            settings(git),
        )?;
        let (mut packed, mut tips) =
            (String::new(), self.commit.iter().map(|id| format!("{id}\n")).collect::<String>());
        let mut written = Vec::new();
        for line in String::from_utf8_lossy(&refs).lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                // The stash is left out. Otherwise one `git stash pop` too many would bring it into the run's work.
                [_, "refs/stash", _] => {}
                [id, name, ""] => _ = (writeln!(packed, "{id} {name}"), writeln!(tips, "{id}")),
                [_, name, target] => written.push((name.to_owned(), format!("ref: {target}\n"))),
                _ => {}
            }
        }
        let head = branch.map(|branch| format!("ref: {branch}")).or(self.commit.clone()).unwrap_or_default();
        let own: Vec<_> = settings.iter().filter(|setting| !setting.is_global).cloned().collect();
        written.extend([
            ("HEAD".into(), head + "\n"),
            ("packed-refs".into(), packed),
            ("config".into(), self.config_file(&own)),
            ("objects/info/alternates".into(), format!("{}\n", self.objects().display())),
        ]);
        let (target, git_dir, common_dir) = (replica.to_owned(), self.git_dir.clone(), self.common_dir.clone());
        blocking(move || {
            copy_state(&common_dir, &git_dir, &target)?;
            written.iter().try_for_each(|(name, text)| files::write_atomically(&target.join(name), text.as_bytes()))
        })
        .await?;
        self.add_conditional_settings(replica, env, &settings, own).await.map(|()| tips)
    }

    /// An `includeIf` in the user's global configuration goes by the repository's path, which the replica does not share.
    async fn add_conditional_settings(
        &self,
        replica: &Path,
        env: &Env,
        all: &[Setting],
        own: Vec<Setting>,
    ) -> Result<(), String> {
        if !all.iter().any(|setting| setting.is_global && setting.key.starts_with("includeif.")) {
            return Ok(());
        }
        let seen = settings(&Git::with_directory(replica, replica.parent().unwrap_or(replica), env)?).await?;
        let global = || all.iter().filter(|setting| setting.is_global);
        let is_missed = |key: &str| global().any(|setting| setting.key == key && !seen.contains(setting));
        let carried: Vec<_> = global().filter(|setting| is_missed(&setting.key)).cloned().chain(own).collect();
        disk::write(&replica.join("config"), self.config_file(&carried).as_bytes())
    }

    fn config_file(&self, settings: &[Setting]) -> String {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        let mut file = String::new();
        for Setting { key, value, .. } in settings {
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            // With that path, a hook that the run installs would land in the user's repository.
            let leads_to_own_hooks =
                key == "core.hookspath" && value.as_deref().is_some_and(|path| self.has_hooks_in(path));
            if leads_to_own_hooks || UNCOPIED_KEYS.iter().any(|start| key.starts_with(start)) {
                continue;
            }
            let is_relative_remote =
                |value: &str| key.starts_with("remote.") && name.ends_with("url") && value.starts_with("..");
            let value = match value {
                Some(url) if is_relative_remote(url) => {
                    format!(" = {}", quoted(&self.git.root().join(url).to_string_lossy()))
                }
                Some(value) => format!(" = {}", quoted(value)),
                None => String::new(),
            };
            let heading = section.split_once('.').map(|(section, inner)| format!("{section} {}", quoted(inner)));
            let _ = writeln!(file, "[{}]\n{name}{value}", heading.as_deref().unwrap_or(section));
        }
        file + REPLICA_CONFIG
    }

    fn has_hooks_in(&self, folder: &str) -> bool {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        real(self.git.root().join(folder)) == real(self.common_dir.join("hooks"))
    }

    /// `status_of` gives the status of the replica's file if git may take that file for unchanged.
    pub fn write_replica_index(
        &self,
        replica: &Path,
        status_of: impl Fn(&Name, &Entry) -> Option<Stat>,
    ) -> io::Result<()> {
        let with_status = |(name, entry): &(Name, Entry)| {
            let mut entry = entry.clone();
            entry.stat = status_of(&self.full_name(name), &entry).filter(|_| entry.is_settled()).unwrap_or_default();
            entry
        };
        let entries: Vec<_> = self.index.iter().map(with_status).collect();
        git_index::write(&replica.join("index"), self.format, self.index.iter().map(|(name, _)| name).zip(&entries))
    }
}

fn head(commit: Option<&str>, format: ObjectFormat) -> String {
    commit.map_or_else(|| format.digest(b"tree 0\0").to_string(), String::from)
}

async fn whole_index(
    git: &Git,
    git_dir: &Path,
    format: ObjectFormat,
    scratch: &Path,
) -> Result<Vec<(Name, Entry)>, String> {
    let (index, plain) = (git_dir.join("index"), scratch.join("plain-index"));
    let target = plain.clone();
    let entries = blocking(move || match disk::if_present(git_index::read(&index, format)) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            disk::copy_with_time(&index, &index.metadata()?, &target).map(|()| None)
        }
        entries => entries.map(|entries| Some(entries.unwrap_or_default())),
    });
    if let Some(entries) = entries.await? {
        return Ok(entries);
    }
    let expand = ["-c", "index.sparse=false", "update-index", "--no-split-index", "--force-write-index"];
    git.with_index(&plain).output(&expand).await?;
    blocking(move || git_index::read(&plain, format)).await
}

async fn settings(git: &Git) -> Result<Vec<Setting>, String> {
    let listing = git.output(&["config", "--list", "--show-scope", "-z"]).await?;
    let listing = String::from_utf8_lossy(&listing);
    let words: Vec<_> = listing.split('\0').collect();
    let stored = words.as_chunks().0.iter().filter(|[scope, _]| *scope != "command");
    let setting = |[scope, line]: &[&str; 2]| {
        let (key, value) = line.split_once('\n').map_or((*line, None), |(key, value)| (key, Some(value.to_owned())));
        Setting { is_global: !matches!(*scope, "local" | "worktree"), key: key.to_owned(), value }
    };
    Ok(stored.map(setting).collect())
}

/// Copies hooks, ignore rules, and the state of a merge or rebase that is under way.
fn copy_state(common_dir: &Path, git_dir: &Path, replica: &Path) -> io::Result<()> {
    ["refs/heads", "refs/tags", "objects/pack"]
        .iter()
        .try_for_each(|name| std::fs::create_dir_all(replica.join(name)))?;
    let loose = files::list(git_dir).into_iter().filter(|path| path.is_file()).map(|path| files::name(&path));
    let loose =
        loose.filter(|name| !name.ends_with(".lock") && !UNCOPIED_FILES.iter().any(|start| name.starts_with(start)));
    for name in SHARED_FOLDERS {
        // With a slash at its end, a link is followed, so the replica gets the files and cannot write to the originals.
        disk::copy_whole(common_dir, replica, format!("{name}/").as_ref())?;
    }
    disk::copy_whole(common_dir, replica, "shallow".as_ref())?;
    loose.chain(OWN_FOLDERS.map(String::from)).try_for_each(|name| disk::copy_whole(git_dir, replica, name.as_ref()))
}
