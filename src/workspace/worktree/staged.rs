//! Lists the versions of files that were staged or committed in a repository.

use crate::workspace::Git;
use crate::workspace::git_index::Name;

const RAW: [&str; 4] = ["--raw", "-z", "--no-renames", "--ignore-submodules=none"];

/// A file as an index or a commit has it. A removed file has the mode 0.
pub struct Version {
    pub name: Name,
    pub mode: u32,
    pub id: String,
    pub is_unmerged: bool,
}

impl Version {
    pub fn key(&self) -> String {
        format!("{} {} {}", self.mode, self.id, self.name.escape_ascii())
    }
}

/// The entries of the index that differ from `head`.
pub async fn staged(git: &Git, head: &str) -> Result<Vec<Version>, String> {
    listed(git, &[&["diff-index", "--cached", "--ita-invisible-in-index"], &RAW[..], &[head, "--"]].concat()).await
}

/// The files that differ between two commits, as the second has them.
pub async fn committed(git: &Git, from: &str, to: &str) -> Result<Vec<Version>, String> {
    listed(git, &[&["diff-tree", "-r"], &RAW[..], &[from, to]].concat()).await
}

async fn listed(git: &Git, args: &[&str]) -> Result<Vec<Version>, String> {
    let version = |[change, name]: &[Name; 2]| {
        // The old mode, the new one, the old id, the new one, and a letter.
        let words: Vec<_> = std::str::from_utf8(change).ok()?.split(' ').collect();
        let mode = u32::from_str_radix(words.get(1)?, 8).ok()?;
        Some(Version { name: name.clone(), mode, id: (*words.get(3)?).to_owned(), is_unmerged: *words.get(4)? == "U" })
    };
    Ok(git.names(args).await?.as_chunks().0.iter().filter_map(version).collect())
}
