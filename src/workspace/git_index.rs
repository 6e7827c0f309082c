//! The entries of a git index file, as `gitformat-index(5)` describes them.
//!
//! An entry says "this blob is what the file held when it had this status". No git command can record that without
//! reading the file, so a copy whose index is written here saves hashing the whole project.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::store::files;

pub const FILE: u32 = 0o100644;
pub const EXECUTABLE: u32 = 0o100755;
pub const LINK: u32 = 0o120000;
pub const SUBMODULE: u32 = 0o160000;

const NAME_LENGTH_BITS: u16 = 0x0fff;
const STAGE_BITS: u16 = 0x3000;
const HAS_EXTENDED_FLAGS: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;

/// A path below a repository's root, as git spells it.
pub type Name = Vec<u8>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectFormat {
    #[default]
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn named(name: &str) -> Self {
        if name == Self::Sha256.name() { Self::Sha256 } else { Self::Sha1 }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Sha1 { "sha1" } else { "sha256" }
    }

    pub fn digest(self, bytes: &[u8]) -> ObjectId {
        ObjectId(match self {
            Self::Sha1 => sha1_smol::Sha1::from(bytes).digest().bytes().into(),
            Self::Sha256 => sha2::Sha256::digest(bytes).to_vec(),
        })
    }

    fn id_bytes(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectId(Vec<u8>);

impl std::fmt::Display for ObjectId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Seconds and nanoseconds since 1970.
pub type Time = (u32, u32);

pub fn time(at: SystemTime) -> Time {
    at.duration_since(UNIX_EPOCH).map_or((0, 0), |since| (since.as_secs() as u32, since.subsec_nanos()))
}

/// A file's status. The default matches no file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stat {
    /// When its content or its inode last changed. On Windows, when it was created.
    pub changed: Time,
    pub modified: Time,
    device: u32,
    inode: u32,
    user: u32,
    group: u32,
    pub size: u32,
}

impl Stat {
    #[cfg(unix)]
    pub fn of(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            changed: (file.ctime() as u32, file.ctime_nsec() as u32),
            modified: (file.mtime() as u32, file.mtime_nsec() as u32),
            device: file.dev() as u32,
            inode: file.ino() as u32,
            user: file.uid(),
            group: file.gid(),
            size: file.len() as u32,
        }
    }

    #[cfg(windows)]
    pub fn of(file: &Metadata) -> Self {
        let [changed, modified] = [file.created(), file.modified()].map(|at| at.map(time).unwrap_or_default());
        Self { changed, modified, size: file.len() as u32, ..Self::default() }
    }

    /// Whether its content or its mode has changed after `time`.
    pub fn is_after(&self, time: Time) -> bool {
        self.changed.max(self.modified) > time
    }

    /// Whether a file that had this status is unchanged.
    pub fn still_fits(&self, now: &Self) -> bool {
        let telling = |stat: &Self| (stat.changed, stat.modified, stat.inode, stat.size);
        telling(self) == telling(now)
    }
}

/// The mode that git records for a file. `None` for a folder, a socket or a pipe.
pub fn mode_of(file: &Metadata) -> Option<u32> {
    match file.file_type() {
        kind if kind.is_symlink() => Some(LINK),
        kind if kind.is_file() => Some(if files::is_executable(file) { EXECUTABLE } else { FILE }),
        _ => None,
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub stat: Stat,
    pub mode: u32,
    pub id: ObjectId,
    flags: u16,
    extended_flags: u16,
}

impl Entry {
    pub fn new(mode: u32, id: ObjectId, stat: Stat) -> Self {
        Self { stat, mode, id, flags: 0, extended_flags: 0 }
    }

    /// Whether `id` is the file's own blob: not one side of a conflict, nor the stand-in of `git add -N`.
    pub fn is_settled(&self) -> bool {
        self.flags & STAGE_BITS == 0 && self.extended_flags & INTENT_TO_ADD == 0
    }

    /// Whether a sparse checkout may leave the file out.
    pub fn is_sparse(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE != 0
    }

    pub fn made_sparse(self) -> Self {
        Self { extended_flags: SKIP_WORKTREE, ..self }
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.mode, &self.id) == (other.mode, &other.id)
    }
}

/// In git's order. A split or a sparse index, which holds only some entries, is [`io::ErrorKind::Unsupported`].
pub fn read(path: &Path, format: ObjectFormat) -> io::Result<Vec<(Name, Entry)>> {
    let written = time(path.metadata()?.modified()?);
    let bytes = std::fs::read(path)?;
    let damaged = || io::Error::other(format!("the git index {} is damaged", path.display()));
    let mut reader = Reader(&bytes);
    let mut entries = reader.entries(format).ok_or_else(damaged)?;
    while reader.0.len() > format.id_bytes() {
        // An extension that a reader may skip starts with a capital letter.
        if !reader.extension().ok_or_else(damaged)?[0].is_ascii_uppercase() {
            return Err(io::ErrorKind::Unsupported.into());
        }
    }
    // A file as new as the index could have changed again within the same tick of the clock.
    for (_, entry) in entries.iter_mut().filter(|(_, entry)| entry.stat.modified >= written) {
        entry.stat = Stat::default();
    }
    Ok(entries)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn word(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn half_word(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn variable_number(&mut self) -> Option<usize> {
        let mut number = 0usize;
        loop {
            let byte = self.take(1)?[0];
            number |= usize::from(byte & 0x7f);
            if byte < 0x80 {
                return Some(number);
            }
            number = number.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    /// Skips it, and returns its signature.
    fn extension(&mut self) -> Option<&'a [u8]> {
        let (signature, size) = (self.take(4)?, self.word()?);
        self.take(size as usize).map(|_| signature)
    }

    fn entries(&mut self, format: ObjectFormat) -> Option<Vec<(Name, Entry)>> {
        let (signature, version, count) = (self.take(4)?, self.word()?, self.word()?);
        if signature != b"DIRC" || !(2..=4).contains(&version) {
            return None;
        }
        let mut entries: Vec<(Name, Entry)> = Vec::new();
        for _ in 0..count {
            let bytes_before = self.0.len();
            let entry = self.entry(format)?;
            // Version 4 stores only how a name differs from the one before it, and no padding.
            let previous = entries.last().map_or(&[][..], |(name, _)| name);
            let shared = if version == 4 { previous.len().checked_sub(self.variable_number()?)? } else { 0 };
            let name = [&previous[..shared], self.take(memchr::memchr(0, self.0)?)?].concat();
            self.take(if version == 4 { 1 } else { 8 - (bytes_before - self.0.len()) % 8 })?;
            entries.push((name, entry));
        }
        Some(entries)
    }

    fn entry(&mut self, format: ObjectFormat) -> Option<Entry> {
        let (changed, modified) = ((self.word()?, self.word()?), (self.word()?, self.word()?));
        let (device, inode, mode) = (self.word()?, self.word()?, self.word()?);
        let stat =
            Stat { changed, modified, device, inode, user: self.word()?, group: self.word()?, size: self.word()? };
        let (id, flags) = (ObjectId(self.take(format.id_bytes())?.into()), self.half_word()?);
        let extended_flags = if flags & HAS_EXTENDED_FLAGS == 0 { 0 } else { self.half_word()? };
        Some(Entry { stat, mode, id, flags: flags & !(NAME_LENGTH_BITS | HAS_EXTENDED_FLAGS), extended_flags })
    }
}

/// `entries` must be in git's order, which is that of their names' bytes.
pub fn write<'a>(
    path: &Path,
    format: ObjectFormat,
    entries: impl IntoIterator<Item = (&'a Name, &'a Entry)>,
) -> io::Result<()> {
    let (mut body, mut version, mut count) = (Vec::new(), 2u32, 0u32);
    for (name, Entry { stat, mode, id, flags, extended_flags }) in entries {
        let (start, Stat { changed, modified, device, inode, user, group, size }) = (body.len(), *stat);
        for word in [changed.0, changed.1, modified.0, modified.1, device, inode, *mode, user, group, size] {
            body.extend(word.to_be_bytes());
        }
        body.extend(&id.0);
        let flags = flags | name.len().min(NAME_LENGTH_BITS.into()) as u16;
        if *extended_flags == 0 {
            body.extend(flags.to_be_bytes());
        } else {
            body.extend([flags | HAS_EXTENDED_FLAGS, *extended_flags].map(u16::to_be_bytes).as_flattened());
            version = 3;
        }
        body.extend(name);
        body.resize(body.len() + 8 - (body.len() - start) % 8, 0);
        count += 1;
    }
    let mut bytes = [&b"DIRC"[..], &version.to_be_bytes(), &count.to_be_bytes(), &body].concat();
    bytes.extend(format.digest(&bytes).0);
    files::write_atomically(path, &bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn git_reads_a_rewritten_index_as_it_read_the_original() {
        for (format, version) in [(ObjectFormat::Sha1, 3), (ObjectFormat::Sha1, 4), (ObjectFormat::Sha256, 4)] {
            let repo = Folder::made_by(&format!(
                r#"git init -qb main --object-format={}; long=$(printf 'x%.0s' $(seq 200)); mkdir -p a/$long
                 for f in a/$long/1 a/2 'é b' both sparse; do echo "$f" > "$f"; done; ln -s a link; chmod +x a/2
                 git add .; git commit -qm one; git checkout -qb other; echo theirs > both; git commit -qam two
                 git checkout -q main; echo ours > both; git commit -qam three; git merge other || :
                 echo new > planned; git add -N planned; git update-index --skip-worktree sparse
                 git update-index --index-version {version}; git ls-files -stv > .git/listed; git status -s > .git/status"#,
                format.name()
            ));
            let path = repo.path().join(".git/index");
            let entries = read(&path, format).unwrap();
            assert_eq!(entries.iter().filter(|(_, entry)| !entry.is_settled()).count(), 4);
            write(&path, format, entries.iter().map(|(name, entry)| (name, entry))).unwrap();
            repo.run("git fsck; git ls-files -stv | cmp - .git/listed; git status -s | cmp - .git/status");

            let whole = std::fs::read(&path).unwrap();
            std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
            assert!(read(&path, format).unwrap_err().to_string().contains("is damaged"));
        }
    }
}
