//! A change to some files of a folder, held as two folders of our own: `before` and `after`.
//!
//! Each has the files as they are on that side, and the folders that lead to them. Carrying it out only ever replaces
//! a file that equals one side, so it can be repeated, reversed or interrupted at any point without losing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::FileType;

use super::disk;
use crate::workspace::parallel;

/// A file is written under this name, beside its place, and then renamed.
const DRAFT: &str = ".pi-deputy-draft";

#[derive(Clone)]
pub struct Rewrite {
    pub before: PathBuf,
    pub after: PathBuf,
}

type Listing = BTreeMap<PathBuf, FileType>;

fn files(listing: &Listing) -> impl Iterator<Item = &PathBuf> {
    listing.iter().filter(|(_, kind)| !kind.is_dir()).map(|(path, _)| path)
}

fn folders(listing: &Listing) -> impl DoubleEndedIterator<Item = &PathBuf> {
    listing.iter().filter(|(_, kind)| kind.is_dir()).map(|(path, _)| path)
}

impl Rewrite {
    pub fn in_folder(folder: &Path) -> Self {
        Self { before: folder.join("before"), after: folder.join("after") }
    }

    pub fn reversed(self) -> Self {
        Self { before: self.after, after: self.before }
    }

    /// The files of both sides, in order.
    pub fn paths(&self) -> io::Result<BTreeSet<PathBuf>> {
        Ok(files(&disk::walk(&self.before)?).chain(files(&disk::walk(&self.after)?)).cloned().collect())
    }

    /// Puts both sides on the disk, so that they outlast a power cut.
    pub fn flush(&self) -> io::Result<()> {
        for side in [&self.before, &self.after] {
            let inside = disk::walk(side)?.into_iter().filter(|(_, kind)| !kind.is_symlink());
            let paths: Vec<_> = inside.map(|(path, _)| side.join(path)).chain([side.clone()]).collect();
            parallel::map(&paths, |path| disk::flush(path))?;
        }
        Ok(())
    }

    /// The files below `root` that equal neither side.
    pub fn edited_in(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let mut edited = Vec::new();
        for path in self.paths()? {
            if !disk::have_same_file(root, &self.before, &path)? && !disk::have_same_file(root, &self.after, &path)? {
                edited.push(path);
            }
        }
        Ok(edited)
    }

    /// Changes all the files below `root`, or puts back those that it had changed.
    pub fn carry_out(&self, root: &Path) -> Result<(), Failure> {
        let cause = match self.carry_out_where_possible(root) {
            Ok(edited) if edited.is_empty() => return Ok(()),
            Ok(edited) => format!("{} changed meanwhile", edited[0].display()),
            Err(error) => error.to_string(),
        };
        Err(Failure { cause, is_reverted: self.clone().reversed().carry_out_where_possible(root).is_ok() })
    }

    /// Leaves alone the files that equal neither side, and returns them.
    pub fn carry_out_where_possible(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let (before, after) = (disk::walk(&self.before)?, disk::walk(&self.after)?);
        for folder in folders(&before).chain(folders(&after)).filter(|folder| disk::is_folder(root, folder)) {
            let _ = fs::remove_file(root.join(folder).join(DRAFT));
        }
        let _ = fs::remove_file(root.join(DRAFT));

        let mut edited = Vec::new();
        let mut step = |path: &PathBuf| -> io::Result<()> {
            if !self.replace(root, path).map_err(disk::naming(path))? {
                edited.push(path.clone());
            }
            Ok(())
        };
        // Removals come first, since a file may give way to a folder of its name, or a folder to a file.
        files(&before).filter(|path| after.get(*path).is_none_or(|kind| kind.is_dir())).try_for_each(&mut step)?;
        for folder in folders(&before).rev().filter(|path| after.get(*path).is_none_or(|kind| !kind.is_dir())) {
            // One that holds other files stays.
            let _ = disk::is_folder(root, folder).then(|| fs::remove_dir(root.join(folder)));
        }
        for folder in folders(&after) {
            self.make_folder(root, folder).map_err(disk::naming(folder))?;
        }
        files(&after).try_for_each(&mut step)?;
        Ok(edited)
    }

    fn make_folder(&self, root: &Path, folder: &Path) -> io::Result<()> {
        if disk::look(root, folder).is_none() && has_its_folder(root, folder) {
            fs::create_dir(root.join(folder))?;
            fs::set_permissions(root.join(folder), self.after.join(folder).metadata()?.permissions())?;
        }
        Ok(())
    }

    /// Replaces a file that equals `before`. Returns whether the file now equals `after`.
    fn replace(&self, root: &Path, path: &Path) -> io::Result<bool> {
        if disk::have_same_file(root, &self.after, path)? {
            return Ok(true);
        }
        if !disk::have_same_file(root, &self.before, path)?
            || disk::is_folder(root, path)
            || !has_its_folder(root, path)
        {
            return Ok(false);
        }
        let (source, target) = (self.after.join(path), root.join(path));
        let Some(found) = disk::look_at_file(&self.after, path) else { return fs::remove_file(target).map(|()| true) };
        let draft = target.with_file_name(DRAFT);
        disk::copy(&source, &found, &draft)?;
        // A file system without modes reports other ones than were set. Record those, so that later comparisons match.
        let shown = draft.symlink_metadata()?.permissions();
        if found.is_file() && shown != found.permissions() {
            fs::set_permissions(source, shown)?;
        }
        fs::rename(draft, target).map(|()| true)
    }
}

fn has_its_folder(root: &Path, path: &Path) -> bool {
    disk::folders_above(path).last().is_none_or(|folder| disk::is_folder(root, folder))
}

pub struct Failure {
    pub cause: String,
    /// Whether all changed files were put back.
    pub is_reverted: bool,
}
