//! Takes the files that a far side sends back into a copy. They are data from a machine that may be hostile: no name
//! leads out of the copy or into a `.git`, and no link is followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Worktree, disk};
use crate::run::{limits, text};
use crate::workspace::blocking;
use crate::workspace::git::path_from;

const LINK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileKind {
    Removed,
    Plain,
    Executable,
    /// Its content is where it leads.
    Link,
}

/// Files wait in a scratch folder until a whole set has come, so a link that breaks leaves no half-written one.
pub struct Arrivals {
    tree: PathBuf,
    waiting: TempDir,
    files: Vec<(PathBuf, FileKind)>,
    /// The last of `files`, while its content comes.
    open: Option<File>,
    bytes: u64,
}

impl Worktree {
    pub fn arrivals(&self) -> Result<Arrivals, String> {
        Ok(Arrivals::new(self.tree(), self.snapshots().scratch()?))
    }
}

/// File systems ignore case, dots and spaces at the end, and some characters, and Windows has short names.
fn could_be_git(part: &[u8]) -> bool {
    let letters: Vec<_> = part.iter().filter(|byte| byte.is_ascii()).map(u8::to_ascii_lowercase).collect();
    let name = String::from_utf8_lossy(&letters);
    [".git", "git~1"].contains(&name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']))
}

fn checked(name: &[u8]) -> Result<PathBuf, String> {
    let is_plain = |part: &[u8]| {
        let is_odd_on_windows =
            part.iter().any(|byte| b"\\:".contains(byte)) || part.iter().all(|byte| b". ".contains(byte));
        !(matches!(part, b"" | b"." | b"..")
            || part.contains(&0)
            || could_be_git(part)
            || cfg!(windows) && is_odd_on_windows)
    };
    match name.split(|byte| *byte == b'/').all(is_plain) {
        true => Ok(path_from(name)),
        false => Err(format!(
            "it sent the name {:?}, which is no file of the copy",
            text::one_line(&String::from_utf8_lossy(name), 200)
        )),
    }
}

impl Arrivals {
    fn new(tree: PathBuf, waiting: TempDir) -> Self {
        Self { tree, waiting, files: Vec::new(), open: None, bytes: 0 }
    }

    /// Its content follows through [`Self::add`].
    pub fn begin(&mut self, name: &[u8], kind: FileKind) -> Result<(), String> {
        if self.files.len() >= limits::RETURNED_FILES {
            return Err(format!("it changed more than the limit of {} files at once", limits::RETURNED_FILES));
        }
        let (path, draft) = (checked(name)?, self.waiting.path().join(self.files.len().to_string()));
        self.open =
            (kind != FileKind::Removed).then(|| File::create(draft)).transpose().map_err(|error| error.to_string())?;
        self.files.push((path, kind));
        Ok(())
    }

    pub fn add(&mut self, content: &[u8]) -> Result<(), String> {
        self.bytes += content.len() as u64;
        if self.bytes > limits::RETURNED_BYTES {
            return Err(format!("it changed more than the limit of {} MB at once", limits::RETURNED_BYTES / 1_000_000));
        }
        self.open.as_mut().ok_or("it sent content for no file")?.write_all(content).map_err(|error| error.to_string())
    }

    /// Puts the set in place.
    pub async fn store(&mut self) -> Result<(), String> {
        (self.open, self.bytes) = (None, 0);
        let (tree, waiting) = (self.tree.clone(), self.waiting.path().to_owned());
        let mut files: Vec<_> = std::mem::take(&mut self.files).into_iter().enumerate().collect();
        // A file may give way to a folder of its name, or a folder to a file.
        files.sort_by_key(|(_, (_, kind))| *kind != FileKind::Removed);
        let place = move |(number, (path, kind)): (usize, (PathBuf, _))| {
            put(&tree, &path, kind, &waiting.join(number.to_string())).map_err(disk::naming(&path))
        };
        blocking(move || files.into_iter().try_for_each(place)).await
    }
}

fn put(tree: &Path, path: &Path, kind: FileKind, draft: &Path) -> io::Result<()> {
    if kind == FileKind::Removed {
        return disk::remove_with_folders(tree, path);
    }
    for folder in disk::folders_above(path).into_iter().filter(|folder| !disk::is_folder(tree, folder)) {
        disk::if_present(fs::remove_file(tree.join(folder)))?;
        fs::create_dir(tree.join(folder))?;
    }
    let target = tree.join(path);
    if disk::is_folder(tree, path) {
        fs::remove_dir_all(&target)?;
    }
    match kind {
        FileKind::Link if draft.metadata()?.len() > LINK_BYTES => Err(io::ErrorKind::InvalidFilename.into()),
        FileKind::Link => {
            disk::if_present(fs::remove_file(&target))?;
            disk::make_link(&path_from(&fs::read(draft)?), &target)
        }
        FileKind::Executable => disk::make_executable(draft).and_then(|()| fs::rename(draft, target)),
        _ => fs::rename(draft, target),
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn no_name_leads_out_of_the_copy_or_into_a_repository() {
        for name in [
            "",
            "/etc/x",
            "../x",
            "a/../../x",
            "a//b",
            "./a",
            "a/",
            "a\0b",
            ".git",
            ".git/config",
            "sub/.GIT/hooks/x",
            ".git./config",
            "GIT~1/config",
            ".g\u{200c}it/config",
            ".git::$INDEX_ALLOCATION/config",
        ] {
            assert!(checked(name.as_bytes()).is_err(), "{name:?}");
        }
        for name in [".gitignore", ".github/a", "a b/é", "..a", "git"] {
            assert_eq!(checked(name.as_bytes()).unwrap(), Path::new(name));
        }
    }

    #[tokio::test]
    async fn no_link_is_written_through() {
        let folder = Folder::made_by(
            "mkdir -p copy/.git outside; echo mine > outside/old; cd copy; ln -s ../outside out; ln -s ../outside/old old; ln -s .git g",
        );
        let root = folder.path();
        let mut arrivals = Arrivals::new(root.join("copy"), tempfile::tempdir_in(root).unwrap());
        for (name, kind, content) in [
            ("out/old", FileKind::Removed, ""),
            ("new", FileKind::Link, "../outside"),
            ("new/a", FileKind::Plain, "x"),
            ("out/b", FileKind::Executable, "x"),
            ("g/config", FileKind::Plain, "x"),
            ("old", FileKind::Plain, "x"),
        ] {
            arrivals.begin(name.as_bytes(), kind).unwrap();
            assert_eq!(arrivals.add(content.as_bytes()).is_ok(), kind != FileKind::Removed);
        }
        arrivals.store().await.unwrap();
        let names = |name: &str| disk::walk(&root.join(name)).unwrap().into_keys().collect::<Vec<_>>();
        assert_eq!(
            (names("outside"), fs::read(root.join("outside/old")).unwrap()),
            (vec!["old".into()], b"mine\n".into())
        );
        assert_eq!(names("copy"), [".git", "g", "g/config", "new", "new/a", "old", "out", "out/b"].map(PathBuf::from));
    }
}
