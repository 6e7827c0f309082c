//! bubblewrap: the rules become mounts in a namespace of the tree's own.
//!
//! Processes get no namespace, so the keeper finds, stops and ends them as any others, and one command can signal the
//! background job of an earlier one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rules::{Access, Rules};

/// With these, root still owns every file, and can no longer mount.
const ROOT_CAPABILITIES: [&str; 3] = ["CAP_DAC_OVERRIDE", "CAP_CHOWN", "CAP_FOWNER"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bubblewrap {
    pub(super) program: PathBuf,
    flags: Vec<String>,
}

impl Bubblewrap {
    /// The ways to start `program`, the best first. In a container, root may mount only in a user namespace.
    pub fn ways(program: &Path, is_root: bool) -> Vec<Self> {
        let as_root = ROOT_CAPABILITIES.iter().flat_map(|name| ["--cap-add", name]).collect();
        let ways: Vec<Vec<_>> = if is_root { vec![as_root, vec!["--unshare-user"]] } else { vec![Vec::new()] };
        let way = |flags: Vec<&str>| Self {
            program: program.to_owned(),
            flags: ["--cap-drop", "ALL"].into_iter().chain(flags).map(String::from).collect(),
        };
        ways.into_iter().map(way).collect()
    }

    pub(super) fn args(&self, rules: &Rules) -> Vec<OsString> {
        // A mount point cannot be renamed.
        let unmovable = rules.unmovable().into_iter().map(|folder| (folder, Access::Writable));
        let mounts: BTreeMap<_, _> = unmovable.chain(rules.iter()).collect();
        let mut args: Vec<OsString> = self.flags.iter().map(Into::into).collect();
        for (path, access) in mounts {
            let flag = if access == Access::Writable { "--dev-bind-try" } else { "--ro-bind-try" };
            args.extend([flag.into(), path.into(), path.into()]);
            if path.parent().is_none() && access != Access::Writable {
                args.extend(["--dev", "/dev"].map(OsString::from));
            }
        }
        args
    }
}
