//! What git knows of a project's files: which there are, and for which it already holds the exact bytes.
//!
//! No file is read and no filter runs. A submodule or a nested repository is surveyed like the project itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::disk;
use super::repository::Repository;
use crate::run::Env;
use crate::workspace::git::path_from;
use crate::workspace::git_index::{Entry, Name, ObjectFormat, ObjectId, SUBMODULE};
use crate::workspace::{Git, has_repository};

/// Git stores such a file as other bytes, perhaps of the same length. Changed line endings show in the length.
const CONVERTED: &str = ":(exclude,attr:!filter !ident !working-tree-encoding)";
const IN_LFS: &str = ":(attr:filter=lfs)";
const LFS_POINTER_BYTES: u64 = 1024;

#[derive(Default)]
pub struct Survey {
    /// The project's own comes first.
    pub repositories: Vec<Repository>,
    /// Every tracked or unignored file. An entry gives its content for as long as its status fits.
    pub files: BTreeMap<Name, Option<Entry>>,
    /// Submodules that are not checked out.
    pub empty_folders: Vec<Name>,
    /// The blobs that only the index holds, and that `git gc` may therefore remove.
    pub staged: Vec<ObjectId>,
    /// The files in git-lfs's store, each with the made-up id that stands for it in `files`.
    pub large_files: Vec<(ObjectId, PathBuf)>,
}

impl Survey {
    pub async fn of(root: &Path, env: &Env, scratch: &Path) -> Result<Self, String> {
        let mut survey = Self::default();
        let mut prefixes = vec![Name::new()];
        while let Some(prefix) = prefixes.pop() {
            let folder: PathBuf = root.join(path_from(&prefix)).components().collect();
            let repository = Repository::open(&folder, prefix, env, scratch).await?;
            prefixes.extend(survey.add(&repository).await?);
            survey.repositories.push(repository);
        }
        Ok(survey)
    }

    pub fn format(&self) -> ObjectFormat {
        self.repositories[0].format
    }

    /// Returns the prefixes of the repositories directly inside it.
    async fn add(&mut self, repository: &Repository) -> Result<BTreeSet<Name>, String> {
        let Repository { git, index, .. } = repository;
        let (untracked, converted, sizes) = tokio::try_join!(
            git.names(&["ls-files", "-z", "--others", "--exclude-standard"]),
            git.names(&["ls-files", "-z", "--", CONVERTED]),
            blob_sizes(git, index),
        )?;
        let mut large = if converted.is_empty() { BTreeMap::new() } else { lfs_objects(repository, &sizes).await? };
        let converted: HashSet<_> = converted.into_iter().collect();
        let staged: HashSet<_> = repository.staged.iter().map(|version| &version.name).collect();
        // One store cannot borrow ids of two lengths.
        let can_borrow = self.repositories.first().is_none_or(|first| first.format == repository.format);

        let mut inner = BTreeSet::new();
        let mut add_folder = |name: &[u8], folders: &mut Vec<Name>| {
            let path = path_from(name);
            match disk::is_folder(git.root(), &path).then(|| has_repository(&git.root().join(&path))) {
                Some(true) => _ = inner.insert([&repository.full_name(name)[..], b"/"].concat()),
                Some(false) => folders.push(repository.full_name(name)),
                None => {}
            }
        };
        for ((name, entry), size) in index.iter().zip(sizes).filter(|((name, _), _)| is_below_root(name)) {
            let plain = Entry::new(entry.mode, entry.id.clone(), entry.stat);
            let known = match large.remove(name) {
                _ if entry.mode == SUBMODULE => {
                    add_folder(name, &mut self.empty_folders);
                    None
                }
                _ if !can_borrow || !entry.is_settled() => None,
                Some((id, object)) => {
                    self.large_files.push((id.clone(), object));
                    Some(Entry::new(entry.mode, id, entry.stat))
                }
                None if entry.is_sparse() => Some(Entry::new(entry.mode, plain.id, Default::default()).made_sparse()),
                None if converted.contains(name) || size != Some(entry.stat.size.into()) => None,
                None => Some(plain),
            };
            if can_borrow && size.is_some() && staged.contains(name) {
                self.staged.push(entry.id.clone());
            }
            self.files.insert(repository.full_name(name), known);
        }
        for name in untracked {
            match name.strip_suffix(b"/") {
                Some(folder) => add_folder(folder, &mut self.empty_folders),
                None => _ = self.files.insert(repository.full_name(&name), None),
            }
        }
        Ok(inner)
    }
}

/// An index that came in an archive can name any path.
fn is_below_root(name: &[u8]) -> bool {
    let is_plain = |part: Component| matches!(part, Component::Normal(part) if !part.eq_ignore_ascii_case(".git"));
    path_from(name).components().all(is_plain)
}

/// The size of each entry's blob. A partial clone lacks the blobs of sparse files, so those are not asked for.
async fn blob_sizes(git: &Git, index: &[(Name, Entry)]) -> Result<Vec<Option<u64>>, String> {
    let is_asked = |entry: &Entry| entry.mode != SUBMODULE && !entry.is_sparse();
    let ids = index.iter().filter(|(_, entry)| is_asked(entry)).map(|(_, entry)| format!("{}\n", entry.id));
    let git = git.with_input(ids.collect::<String>());
    let output = git.output(&["cat-file", "--batch-check=%(objectsize)", "--buffer"]).await?;
    let output = String::from_utf8_lossy(&output);
    let mut lines = output.lines();
    Ok(index.iter().map(|(_, entry)| is_asked(entry).then(|| lines.next()?.parse().ok())?).collect())
}

/// For each file that git-lfs has checked out: an id for its content, and where git-lfs keeps that.
async fn lfs_objects(
    Repository { git, index, common_dir, format, .. }: &Repository,
    sizes: &[Option<u64>],
) -> Result<BTreeMap<Name, (ObjectId, PathBuf)>, String> {
    let names: HashSet<_> = git.names(&["ls-files", "-z", "--", IN_LFS]).await?.into_iter().collect();
    let is_pointer = |((name, _), size): &(&(Name, Entry), &Option<u64>)| {
        names.contains(name) && size.is_some_and(|size| size <= LFS_POINTER_BYTES)
    };
    let entries: Vec<_> = index.iter().zip(sizes).filter(is_pointer).map(|(entry, _)| entry).collect();
    let pointers = git.contents(entries.iter().map(|(_, entry)| entry.id.to_string())).await?;
    let object = |((name, entry), pointer): (&&(Name, Entry), Option<Vec<u8>>)| {
        let pointer = String::from_utf8(pointer?).ok()?;
        let oid = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
        let oid = Some(oid).filter(|oid| oid.len() == 64 && oid.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let path = common_dir.join("lfs/objects").join(&oid[..2]).join(&oid[2..4]).join(oid);
        // A file that is as long as its pointer may be the pointer itself.
        let is_checked_out =
            path.metadata().ok()?.len() as u32 == entry.stat.size && entry.stat.size as usize != pointer.len();
        is_checked_out.then(|| (name.clone(), (format.digest(oid.as_bytes()), path)))
    };
    Ok(entries.iter().zip(pointers).filter_map(object).collect())
}

/// Links git-lfs's objects into `folder`. Hard links take no space, and survive `git lfs prune`.
pub fn keep_large_files(large_files: &[(ObjectId, PathBuf)], folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for (id, object) in large_files {
        let kept = folder.join(id.to_string());
        if !kept.exists() && std::fs::hard_link(object, &kept).is_err() {
            let draft = kept.with_extension("draft");
            std::fs::copy(object, &draft).and_then(|_| std::fs::rename(draft, kept)).map_err(disk::naming(object))?;
        }
    }
    Ok(())
}
