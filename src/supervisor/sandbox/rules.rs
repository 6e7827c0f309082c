//! Where a sandbox lets a program write. Of the rules above a path, the nearest one counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    Writable,
    ReadOnly,
    /// Read-only inside a writable folder, where the mechanism can do that. Landlock cannot.
    Guarded,
}

/// A folder comes before what is in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules(BTreeMap<PathBuf, Access>);

impl Rules {
    pub fn everywhere(access: Access) -> Self {
        Self([("/".into(), access)].into())
    }

    /// The paths are absolute, and have no links in them. A rule replaces an earlier one for the same path.
    pub fn set(&mut self, paths: impl IntoIterator<Item = PathBuf>, access: Access) {
        for path in paths {
            if access != Access::Guarded || self.access(&path) == Access::Writable {
                self.0.insert(path, access);
            }
        }
    }

    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|above| self.0.get(above).copied()).unwrap_or(Access::ReadOnly)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.0.iter().map(|(path, access)| (path.as_path(), *access))
    }

    pub(super) fn has_read_only_below(&self, folder: &Path) -> bool {
        self.iter().any(|(path, access)| access == Access::ReadOnly && path != folder && path.starts_with(folder))
    }

    /// The writable folders above what is protected. Renaming one would let a program put other files in that place.
    pub(super) fn unmovable(&self) -> BTreeSet<&Path> {
        let protected = self.iter().filter(|(_, access)| *access != Access::Writable);
        let above = protected.flat_map(|(path, _)| path.ancestors().skip(1));
        above.filter(|folder| self.access(folder) == Access::Writable).collect()
    }
}
