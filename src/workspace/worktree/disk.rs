//! Looking at, copying, comparing and removing files. Links are never followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::store::files;
use crate::workspace::git::{name_from, path_from};
use crate::workspace::git_index::Name;
use crate::workspace::parallel;

/// Folders this deep are removed in parallel: `tree/project/src/module`.
const REMOVAL_DEPTH: usize = 4;
const COMPARISON_BYTES: usize = 128 * 1024;

/// Puts the path into the error, which the system's own message lacks.
pub fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn write(path: &Path, content: &[u8]) -> Result<(), String> {
    files::write_atomically(path, content).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

pub fn shown(path: &Path) -> String {
    path.display().to_string()
}

/// `None` for a file that does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// The folders that lead to a relative path, outermost first.
pub fn folders_above(path: &Path) -> Vec<&Path> {
    let mut folders: Vec<_> = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()).collect();
    folders.reverse();
    folders
}

pub fn is_folder(root: &Path, path: &Path) -> bool {
    look(root, path).is_some_and(|found| found.is_dir())
}

/// The metadata of `path` below `root`. `None` if it is missing, or if a folder on the way is a link.
pub fn look(root: &Path, path: &Path) -> Option<Metadata> {
    let is_real = |folder: &&Path| root.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir());
    folders_above(path).iter().all(is_real).then(|| root.join(path).symlink_metadata().ok())?
}

/// As [`look`], for anything but a folder.
pub fn look_at_file(root: &Path, path: &Path) -> Option<Metadata> {
    look(root, path).filter(|found| !found.is_dir())
}

pub fn parent_name(name: &[u8]) -> &[u8] {
    &name[..memchr::memrchr(b'/', name).unwrap_or(0)]
}

/// The folders of `names` that exist below `root` and lie beyond no link. Parents sort before their children.
pub fn real_folders<'a>(root: &Path, names: impl IntoIterator<Item = &'a Name>) -> BTreeSet<&'a [u8]> {
    let mut wanted = BTreeSet::new();
    for name in names {
        let mut folder = parent_name(name);
        while !folder.is_empty() && wanted.insert(folder) {
            folder = parent_name(folder);
        }
    }
    let mut real = BTreeSet::from([&[][..]]);
    for folder in wanted {
        let is_real = || root.join(path_from(folder)).symlink_metadata().is_ok_and(|found| found.is_dir());
        if real.contains(parent_name(folder)) && is_real() {
            real.insert(folder);
        }
    }
    real
}

/// All that is below `root`, by relative path. Parents sort before their children.
pub fn walk(root: &Path) -> io::Result<BTreeMap<PathBuf, walkdir::FileType>> {
    let relative = |entry: walkdir::DirEntry| {
        (entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned(), entry.file_type())
    };
    walkdir::WalkDir::new(root).min_depth(1).into_iter().map(|entry| Ok(relative(entry?))).collect()
}

/// The names of `path` and of the files in it, without any `.git`.
pub fn files_below(root: &Path, path: &Path) -> Vec<Name> {
    let inside = walkdir::WalkDir::new(root.join(path)).follow_root_links(false).into_iter();
    let files =
        inside.filter_entry(|entry| entry.file_name() != ".git").flatten().filter(|entry| !entry.file_type().is_dir());
    files.filter_map(|entry| Some(name_from(entry.path().strip_prefix(root).ok()?))).collect()
}

/// Removes a file, and the folders that this leaves empty.
pub fn remove_with_folders(root: &Path, path: &Path) -> io::Result<()> {
    if look_at_file(root, path).is_some() {
        fs::remove_file(root.join(path))?;
        let _ = folders_above(path).iter().rev().try_for_each(|folder| fs::remove_dir(root.join(folder)));
    }
    Ok(())
}

/// Copies a file with its mode, or a link as a link, to a `target` that does not exist yet. `found` describes `source`.
/// The file system clones the content where it can.
pub fn copy(source: &Path, found: &Metadata, target: &Path) -> io::Result<()> {
    match found.file_type() {
        kind if kind.is_symlink() => copy_link(source, target),
        kind if kind.is_file() => fs::copy(source, target).map(drop),
        // A socket or a pipe.
        _ => Ok(()),
    }
}

/// As [`copy`], and keeps the time of the last change, which build tools and git go by.
pub fn copy_with_time(source: &Path, found: &Metadata, target: &Path) -> io::Result<()> {
    copy(source, found, target)?;
    if found.is_file() { set_modified(target, found) } else { Ok(()) }
}

/// Copies `path`, and all that is in it if it is a folder. Files that exist already are replaced.
pub fn copy_whole(from: &Path, to: &Path, path: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from.join(path)).follow_root_links(false) {
        let copied = entry.map_err(io::Error::from).and_then(|entry| {
            let (target, found) =
                (to.join(entry.path().strip_prefix(from).unwrap_or(path)), entry.path().symlink_metadata()?);
            if found.is_dir() {
                return fs::create_dir_all(target);
            }
            make_parent(&target)?;
            if_present(fs::remove_file(&target))?;
            copy_with_time(entry.path(), &found, &target).map_err(naming(entry.path()))
        });
        if_present(copied)?;
    }
    Ok(())
}

pub fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Whether two folders have the same bytes, or the same link, at `path`. Also true if neither has a file there.
pub fn have_same_content(one: &Path, other: &Path, path: &Path) -> io::Result<bool> {
    let [first, second] = [one.join(path), other.join(path)];
    Ok(match (look_at_file(one, path), look_at_file(other, path)) {
        (None, None) => true,
        (Some(a), Some(b)) if a.is_symlink() && b.is_symlink() => first.read_link()? == second.read_link()?,
        (Some(a), Some(b)) if a.is_file() && b.is_file() => a.len() == b.len() && have_same_bytes(&first, &second)?,
        _ => false,
    })
}

/// As [`have_same_content`], and with the same permissions.
pub fn have_same_file(one: &Path, other: &Path, path: &Path) -> io::Result<bool> {
    let permissions = |root| look_at_file(root, path).filter(Metadata::is_file).map(|file| file.permissions());
    Ok(permissions(one) == permissions(other) && have_same_content(one, other, path)?)
}

fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let open =
        |path| File::open(path).map(|file| BufReader::with_capacity(COMPARISON_BYTES, file)).map_err(naming(path));
    let (mut one, mut other) = (open(one)?, open(other)?);
    loop {
        let (a, b) = (one.fill_buf()?, other.fill_buf()?);
        let shared = a.len().min(b.len());
        if shared == 0 || a[..shared] != b[..shared] {
            return Ok(a.is_empty() && b.is_empty());
        }
        one.consume(shared);
        other.consume(shared);
    }
}

/// Removes a folder of ours, also where a run has made parts of it read-only, or has put a link or a file in its place.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        return if_present(fs::remove_file(folder)).map(drop);
    }
    let mut parts = vec![folder.to_owned()];
    for _ in 0..REMOVAL_DEPTH {
        let inside = parts.iter().flat_map(fs::read_dir).flatten().flatten();
        let folders: Vec<_> = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).collect();
        if !folders.is_empty() {
            parts = folders.iter().map(fs::DirEntry::path).collect();
        }
    }
    let remove = |folder: &Path| if_present(fs::remove_dir_all(folder)).map(drop);
    let _ = parallel::map(&parts, |part| remove(part));
    remove(folder).or_else(|_| {
        unlock_folders(folder);
        remove(folder).map_err(naming(folder))
    })
}

fn unlock_folders(folder: &Path) {
    if let Some(found) = folder.symlink_metadata().ok().filter(Metadata::is_dir) {
        let _ = fs::set_permissions(folder, open_to_owner(&found));
        files::list(folder).iter().for_each(|inner| unlock_folders(inner));
    }
}

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

    pub(super) fn copy_link(source: &Path, target: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(source.read_link()?, target)
    }

    pub fn make_link(leads_to: &Path, link: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(leads_to, link)
    }

    pub fn make_executable(file: &Path) -> io::Result<()> {
        let mode = file.metadata()?.mode();
        std::fs::set_permissions(file, Permissions::from_mode(mode | (mode & 0o444) >> 2))
    }

    pub(super) fn set_modified(target: &Path, like: &Metadata) -> io::Result<()> {
        let at = Timespec { tv_sec: like.mtime(), tv_nsec: like.mtime_nsec() as _ };
        let times = Timestamps { last_access: at, last_modification: at };
        Ok(rustix::fs::utimensat(CWD, target, &times, AtFlags::empty())?)
    }

    /// A folder's permissions, with all of them for its owner.
    pub fn open_to_owner(folder: &Metadata) -> Permissions {
        Permissions::from_mode(folder.mode() | 0o700)
    }

    /// The permissions of `file`, made executable or not to match `wanted`, as `chmod +x` or `chmod -x` would.
    pub fn executable_like(file: &Metadata, wanted: &Metadata) -> Permissions {
        Permissions::from_mode(match (file.mode() & 0o100, wanted.mode() & 0o100) {
            (0, 0o100) => file.mode() | (file.mode() & 0o444) >> 2,
            (0o100, 0) => file.mode() & !0o111,
            _ => file.mode(),
        })
    }

    /// Not `File::sync_all`, which on macOS empties the whole drive's cache each time.
    pub fn flush(path: &Path) -> io::Result<()> {
        Ok(rustix::fs::fsync(File::open(path)?)?)
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::windows::fs::{OpenOptionsExt, symlink_dir, symlink_file};
    use std::path::Path;

    const FILE_WRITE_ATTRIBUTES: u32 = 0x100;

    pub(super) fn copy_link(source: &Path, target: &Path) -> io::Result<()> {
        let leads_to = source.read_link()?;
        if source.is_dir() { symlink_dir(leads_to, target) } else { symlink_file(leads_to, target) }
    }

    pub fn make_link(leads_to: &Path, link: &Path) -> io::Result<()> {
        symlink_file(leads_to, link)
    }

    pub fn make_executable(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn set_modified(target: &Path, like: &Metadata) -> io::Result<()> {
        File::options().access_mode(FILE_WRITE_ATTRIBUTES).open(target)?.set_modified(like.modified()?)
    }

    pub fn open_to_owner(folder: &Metadata) -> Permissions {
        folder.permissions()
    }

    pub fn executable_like(file: &Metadata, _: &Metadata) -> Permissions {
        file.permissions()
    }

    /// Windows can flush neither a folder nor a read-only file.
    pub fn flush(path: &Path) -> io::Result<()> {
        File::options().write(true).open(path).map_or(Ok(()), |file| file.sync_data())
    }
}
