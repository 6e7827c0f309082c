//! A git directory of our own, which holds files byte for byte. Comparing through it keeps the repository's filters
//! and hooks, and whatever a run does to the copy's own `.git`, out of the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::disk::{self, write};
use crate::run::Env;
use crate::workspace::git::path_from;
use crate::workspace::git_index::{self, Entry, Name, ObjectFormat, ObjectId, Stat};
use crate::workspace::{Git, blocking, parallel};

const NO_CONVERSION: &str = "* -text -filter -ident -working-tree-encoding !diff\n";

/// The content of a set of files at one time.
pub type Snapshot = BTreeMap<Name, Entry>;

/// The files in which two snapshots differ. A file that one side lacks is not in that side.
#[derive(Default)]
pub struct Difference {
    pub before: Snapshot,
    pub after: Snapshot,
}

impl Difference {
    pub fn between(before: &Snapshot, after: &Snapshot) -> Self {
        let only_in = |one: &Snapshot, other: &Snapshot| -> Snapshot {
            let differs = |(name, entry): &(&Name, &Entry)| other.get(*name).is_none_or(|it| !it.has_content_of(entry));
            one.iter().filter(differs).map(|(name, entry)| (name.clone(), entry.clone())).collect()
        };
        Self { before: only_in(before, after), after: only_in(after, before) }
    }

    /// The names on either side, sorted.
    pub fn names(&self) -> Vec<&Name> {
        self.before.keys().chain(self.after.keys()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

#[derive(Clone)]
pub struct Snapshots {
    pub folder: PathBuf,
    pub format: ObjectFormat,
    pub env: Env,
}

impl Snapshots {
    /// Creates the git directory, with the ignore rules of `project`. `excluded` is the project's `info/exclude`.
    pub async fn create(&self, excluded: &[u8], project: &Git) -> Result<(), String> {
        let (git, more_rules) =
            tokio::try_join!(self.create_empty(), project.lookup(&["config", "core.excludesFile"]))?;
        if let Some(file) = more_rules {
            git.output(&["config", "core.excludesFile", &file]).await?;
        }
        write(&self.folder.join("info/exclude"), excluded)
    }

    pub async fn create_empty(&self) -> Result<Git, String> {
        let git = self.git(self.folder.parent().unwrap_or(&self.folder))?;
        git.output(&["init", "--quiet", "--template=", &format!("--object-format={}", self.format.name())]).await?;
        write(&self.folder.join("info/attributes"), NO_CONVERSION.as_bytes()).map(|()| git)
    }

    pub fn git(&self, tree: &Path) -> Result<Git, String> {
        Git::with_directory(&self.folder, tree, &self.env)
    }

    /// Lets it read the objects in these folders.
    pub fn borrow_from(&self, stores: impl IntoIterator<Item = PathBuf>) -> Result<(), String> {
        let lines: String = stores.into_iter().map(|store| format!("{}\n", store.display())).collect();
        write(&self.folder.join("objects/info/alternates"), lines.as_bytes())
    }

    /// Makes its own copy of borrowed blobs, so that they outlast `git gc` and the project itself.
    /// The repository at `tree` is searched too: in a partial clone it may have fetched what the project lacks.
    pub async fn keep(&self, ids: Vec<&ObjectId>, tree: &Path) -> Result<(), String> {
        let is_blob = |id: &String| !self.large_files().join(id).exists();
        let ids: String = ids.into_iter().map(ObjectId::to_string).filter(is_blob).map(|id| id + "\n").collect();
        if ids.is_empty() {
            return Ok(());
        }
        let pack = self.folder.join("objects/pack/pack");
        let git = self.git(&self.folder)?.with_path("GIT_ALTERNATE_OBJECT_DIRECTORIES", &tree.join(".git/objects"));
        git.with_input(ids).output(&["pack-objects", "--quiet", "--window=0", &pack.to_string_lossy()]).await.map(drop)
    }

    /// Holds git-lfs's files under placeholder ids, so that a large file is hashed only if it has changed.
    pub fn large_files(&self) -> PathBuf {
        self.folder.join("large-files")
    }

    pub fn scratch_root(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    pub fn scratch(&self) -> Result<TempDir, String> {
        let root = self.scratch_root();
        std::fs::create_dir_all(&root)
            .and_then(|()| tempfile::tempdir_in(&root))
            .map_err(|error| disk::naming(&root)(error).to_string())
    }

    pub async fn load(&self, path: PathBuf) -> Result<Snapshot, String> {
        let format = self.format;
        blocking(move || Ok(git_index::read(&path, format).map_err(disk::naming(&path))?.into_iter().collect())).await
    }

    pub async fn save(&self, path: PathBuf, snapshot: Snapshot) -> Result<(), String> {
        let format = self.format;
        blocking(move || git_index::write(&path, format, &snapshot).map_err(disk::naming(&path))).await
    }

    /// The named files below `root` as they are now. A file is read only if its entry is absent or no longer fits.
    pub async fn take(&self, root: &Path, files: BTreeMap<Name, Option<Entry>>) -> Result<Snapshot, String> {
        let folder = root.to_owned();
        let (mut snapshot, unknown) = blocking(move || {
            let (real, names) = (disk::real_folders(&folder, files.keys()), files.keys().collect::<Vec<_>>());
            let found = parallel::map(&names, |name| {
                let path = folder.join(path_from(name));
                if !real.contains(disk::parent_name(name)) {
                    return Ok(None);
                }
                let file = disk::if_present(path.symlink_metadata()).map_err(disk::naming(&path))?;
                Ok(file.and_then(|file| Some((git_index::mode_of(&file)?, Stat::of(&file)))))
            })?;
            let (mut known, mut unknown) = (Vec::new(), BTreeMap::new());
            for ((name, entry), found) in files.into_iter().zip(found) {
                match (entry, found) {
                    (Some(entry), Some((mode, stat))) if entry.stat.still_fits(&stat) => {
                        known.push((name, Entry::new(mode, entry.id, stat)));
                    }
                    (_, Some((_, stat))) => _ = unknown.insert(name, stat),
                    (Some(entry), None) if entry.is_sparse() => known.push((name, entry)),
                    (_, None) => {}
                }
            }
            Ok((Snapshot::from_iter(known), unknown))
        })
        .await?;
        for (name, entry) in self.store(root, &unknown.keys().cloned().collect::<Vec<_>>()).await? {
            // Keep the status from before the file was read, so that a change since then is noticed.
            let stat = unknown.get(&name).copied().unwrap_or_default();
            snapshot.insert(name, Entry::new(entry.mode, entry.id, stat));
        }
        Ok(snapshot)
    }

    async fn store(&self, root: &Path, names: &[Name]) -> Result<Snapshot, String> {
        if names.is_empty() {
            return Ok(Snapshot::new());
        }
        let scratch = self.scratch()?;
        let index = scratch.path().join("index");
        let git = self.git(root)?.with_index(&index).with_input([names.join(&0), vec![0]].concat());
        git.output(&["update-index", "--force-write-index", "--add", "--remove", "--replace", "-z", "--stdin"]).await?;
        self.load(index).await
    }

    /// The difference with real blobs in place of made-up ids, and without the files that then prove equal.
    pub async fn resolve(&self, mut difference: Difference) -> Result<Difference, String> {
        let folder = self.large_files();
        for side in [&mut difference.before, &mut difference.after] {
            let ids = side.values().map(|entry| entry.id.to_string()).filter(|id| folder.join(id).exists());
            let blobs = self.store(&folder, &ids.map(String::into_bytes).collect::<Vec<_>>()).await?;
            for entry in side.values_mut() {
                let id = blobs.get(entry.id.to_string().as_bytes()).map_or(&entry.id, |blob| &blob.id);
                let plain = Entry::new(entry.mode, id.clone(), entry.stat);
                *entry = if entry.is_sparse() { plain.made_sparse() } else { plain };
            }
        }
        Ok(Difference::between(&difference.before, &difference.after))
    }

    /// A git whose index holds `snapshot`, and whose work tree is the new, empty folder `tree`.
    pub async fn with_only(&self, snapshot: &Snapshot, tree: &Path) -> Result<Git, String> {
        let index = tree.with_extension("index");
        let plain =
            |(name, entry): (&Name, &Entry)| (name.clone(), Entry::new(entry.mode, entry.id.clone(), Stat::default()));
        self.save(index.clone(), snapshot.iter().map(plain).collect()).await?;
        std::fs::create_dir_all(tree).map_err(|error| error.to_string())?;
        Ok(self.git(tree)?.with_index(&index))
    }

    /// Writes the files of `snapshot` into the new folder `tree`.
    pub async fn extract(&self, snapshot: &Snapshot, tree: &Path) -> Result<(), String> {
        self.with_only(snapshot, tree).await?.output(&["checkout-index", "--all"]).await.map(drop)
    }
}
