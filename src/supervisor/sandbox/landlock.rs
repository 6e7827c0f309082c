//! Landlock, which can only grant: a right to a folder holds for all that is below it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};

use super::rules::{Access, Rules};
use crate::store::files;

/// The first that covers both renaming between folders and truncating. It came with Linux 6.2.
const NEEDED: ABI = ABI::V3;
/// What git, pseudo-terminals and Python's `multiprocessing` write to.
const DEVICES: [&str; 7] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

fn ruleset(rules: &Rules) -> Result<RulesetCreated, RulesetError> {
    let writes = AccessFs::from_write(NEEDED);
    let writable = rules.iter().filter(|(_, access)| *access == Access::Writable).map(|(path, _)| path);
    let granted = writable.chain(DEVICES.map(Path::new)).flat_map(|path| grants(path, rules));
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(writes)?;
    ruleset.create()?.add_rules(path_beneath_rules(granted, writes))
}

/// A folder with something read-only below it is granted entry by entry, so it can get no new ones.
fn grants(path: &Path, rules: &Rules) -> Vec<PathBuf> {
    if !rules.has_read_only_below(path) {
        return vec![path.to_owned()];
    }
    // A folder such as /home may not let itself be listed.
    let on_the_way = rules.iter().filter_map(|(below, _)| below.ancestors().find(|above| above.parent() == Some(path)));
    let entries: BTreeSet<_> = files::list(path).into_iter().chain(on_the_way.map(Path::to_owned)).collect();
    // A grant would hold for where a link leads.
    let open = entries.iter().filter(|entry| !entry.is_symlink() && rules.access(entry) != Access::ReadOnly);
    open.flat_map(|entry| grants(entry, rules)).collect()
}

/// Calls `spawn` on a thread of its own, since the restriction holds for good, for a thread and for all that it starts.
pub fn restricted<T: Send>(rules: &Rules, spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let work =
        || ruleset(rules).and_then(RulesetCreated::restrict_self).map_err(io::Error::other).and_then(|_| spawn());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
