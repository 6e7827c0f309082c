//! A copy's files and history as git objects, for another machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::snapshots::{Difference, Snapshot};
use super::{Worktree, Worktrees, disk};
use crate::store::files;
use crate::workspace::git_index::{Name, ObjectFormat};
use crate::workspace::{Git, blocking, confined_git_env};

/// What a far side needs to know of a project before it has any object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProjectName {
    /// Tells its objects from those of the user's other projects.
    pub key: String,
    pub format: ObjectFormat,
    /// Its root folder's own name.
    pub folder: PathBuf,
}

/// How to lay out a working folder from the objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The tree of the files as they are, byte for byte.
    pub files: String,
    pub head: Option<String>,
    pub branch: Option<String>,
    /// The commits whose parents are not sent, one a line.
    pub shallow: String,
    /// The user's ignore rules that are in no `.gitignore`.
    pub excluded: String,
}

pub struct Packing<'a> {
    /// Ignored paths of the project to send too.
    pub include: &'a [String],
    /// Otherwise only the latest commit goes, for a machine that keeps nothing.
    pub has_history: bool,
    /// The copy has just been made, so its base says what is in it.
    pub is_untouched: bool,
}

pub struct Shipment {
    pub layout: Layout,
    git: Git,
    scratch: TempDir,
}

impl Worktrees {
    pub async fn project_name(&self) -> Result<ProjectName, String> {
        let format = Git::plain(&self.root, &self.env)?.line(&["rev-parse", "--show-object-format"]).await?;
        let format = ObjectFormat::named(&format);
        let key = format!("{}-{}", files::name(&self.folder()), format.name());
        Ok(ProjectName { key, format, folder: super::record::tree_name(&self.root) })
    }
}

impl Worktree {
    pub async fn shipment(&self, packing: &Packing<'_>) -> Result<Shipment, String> {
        let (snapshots, tree) = (self.snapshots(), self.tree());
        let (own, scratch) =
            (Git::plain(&tree, &confined_git_env(self.project.env.clone(), &self.folder))?, snapshots.scratch()?);
        let store = snapshots.git(&tree)?;
        let (files, head, branch, excludes_file) = tokio::try_join!(
            self.files_to_send(packing),
            own.lookup(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]),
            own.lookup(&["symbolic-ref", "--quiet", "HEAD"]),
            store.lookup(&["config", "--type=path", "core.excludesFile"]),
        )?;
        let files = snapshots.with_only(&files, &scratch.path().join("files")).await?.line(&["write-tree"]).await?;

        let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
        let shallow = match &head {
            Some(head) if !packing.has_history => format!("{head}\n"),
            _ => read(tree.join(".git/shallow")),
        };
        let variable = |name: &str| self.project.env.get(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let usual = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        let global = excludes_file.map(PathBuf::from).or(usual.map(|folder| folder.join("git/ignore")));
        let excluded = global.into_iter().chain([snapshots.folder.join("info/exclude")]).map(|path| read(path) + "\n");

        // A run that worked here may have made commits.
        let mut git = store.with_path("GIT_ALTERNATE_OBJECT_DIRECTORIES", &tree.join(".git/objects"));
        if !shallow.is_empty() {
            disk::write(&scratch.path().join("shallow"), shallow.as_bytes())?;
            git = git.with_path("GIT_SHALLOW_FILE", &scratch.path().join("shallow"));
        }
        Ok(Shipment { layout: Layout { files, head, branch, shallow, excluded: excluded.collect() }, git, scratch })
    }

    async fn files_to_send(&self, packing: &Packing<'_>) -> Result<Snapshot, String> {
        let snapshots = self.snapshots();
        let mut after = snapshots.load(self.base_file()).await?;
        if !packing.is_untouched {
            after = self.without_excluded(self.scan().await?.now, &after).await?;
        }
        after.retain(|_, entry| !entry.is_sparse());
        let (root, include) = (self.project.root.clone(), packing.include.to_vec());
        let included =
            blocking(move || Ok(include.iter().flat_map(|path| disk::files_below(&root, path.as_ref())).collect()));
        let included: Vec<Name> = included.await?;
        let ignored: BTreeMap<_, _> =
            included.into_iter().filter(|name| !after.contains_key(name)).map(|name| (name, None)).collect();
        after.extend(snapshots.take(&self.project.root, ignored).await?);
        if files::list(&snapshots.large_files()).is_empty() {
            return Ok(after);
        }
        Ok(snapshots.resolve(Difference { after, ..Difference::default() }).await?.after)
    }

    /// A `.gitignore` from a far side could otherwise uncover the ignored files that the copy was given.
    async fn without_excluded(&self, mut now: Snapshot, base: &Snapshot) -> Result<Snapshot, String> {
        let (snapshots, is_new) = (self.snapshots(), |(name, _): &(Name, _)| !base.contains_key(name));
        let (added, scratch) = (now.clone().into_iter().filter(is_new).collect(), snapshots.scratch()?);
        let rules = format!("--exclude-from={}", snapshots.folder.join("info/exclude").display());
        let git = snapshots.with_only(&added, &scratch.path().join("added")).await?;
        for name in git.names(&["ls-files", "-z", "--cached", "--ignored", &rules]).await? {
            now.remove(&name);
        }
        Ok(now)
    }

    /// Later checks run there too. `None` is this machine.
    pub fn note_host(&mut self, host: Option<String>) -> Result<(), String> {
        if std::mem::replace(&mut self.record.host, host) == self.record.host {
            Ok(())
        } else {
            self.record.save(&self.folder)
        }
    }
}

impl Shipment {
    fn wanted(&self) -> String {
        self.layout.head.iter().chain([&self.layout.files]).map(|id| format!("{id}\n")).collect()
    }

    /// The ids of the objects that a side with the commits `had` may lack, one a line. `None` if that is all of them.
    pub async fn beyond(&self, had: &[String]) -> Result<Option<String>, String> {
        let is_id =
            |id: &&String| id.len() == self.layout.files.len() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let asked: String = had.iter().filter(is_id).map(|id| format!("{id}\n")).collect();
        let kinds =
            self.git.with_input(asked).output(&["cat-file", "--batch-check=%(objectname) %(objecttype)"]).await?;
        let kinds = String::from_utf8_lossy(&kinds);
        // Without its tree, git would not look into a commit that no sent commit follows.
        let shared =
            kinds.lines().filter_map(|line| line.strip_suffix(" commit")).map(|id| format!("^{id}\n^{id}^{{tree}}\n"));
        let Some(shared) = Some(shared.collect::<String>()).filter(|shared| !shared.is_empty()) else {
            return Ok(None);
        };
        let list = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"];
        Ok(Some(
            String::from_utf8_lossy(&self.git.with_input(self.wanted() + &shared).output(&list).await?).into_owned(),
        ))
    }

    /// Packs the objects `only`, or else all. The file lasts as long as this.
    pub async fn pack(&self, only: Option<String>) -> Result<PathBuf, String> {
        let start = self.scratch.path().join("objects").to_string_lossy().into_owned();
        let selection: &[_] = if only.is_some() { &[] } else { &["--revs", "--missing=allow-any"] };
        let pack = [&["pack-objects", "--quiet", "--delta-base-offset"], selection, &[&start]].concat();
        let name = self.git.with_input(only.unwrap_or_else(|| self.wanted())).line(&pack).await?;
        Ok(format!("{start}-{name}.pack").into())
    }
}
