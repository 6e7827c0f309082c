//! Which live run has edited which file, so that two runs on one file are both told. Only edit tools are seen.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::tally::Progress;
use crate::run::RunKey;
use crate::workspace::reach;

#[derive(Default)]
pub struct Edits(Mutex<HashMap<RunKey, Editor>>);

struct Editor {
    files: BTreeSet<PathBuf>,
    progress: Arc<Mutex<Progress>>,
}

impl Edits {
    pub fn record(&self, run: &RunKey, cwd: &Path, progress: &Arc<Mutex<Progress>>, names: Vec<String>) {
        for file in names.iter().filter_map(|name| reach::resolved(&cwd.join(name))) {
            let mut editors = self.0.lock();
            let shown =
                reach::resolved(cwd).and_then(|cwd| file.strip_prefix(cwd).ok()).unwrap_or(&file).display().to_string();
            for (key, other) in editors.iter().filter(|(key, other)| *key != run && other.files.contains(&file)) {
                let name = |of: &RunKey| match key.session == run.session {
                    true => of.id.to_string(),
                    false => format!("{} of another session", of.id),
                };
                other.progress.lock().overlaps.entry(name(run)).or_default().insert(shown.clone());
                progress.lock().overlaps.entry(name(key)).or_default().insert(shown.clone());
            }
            progress.lock().own_edits.insert(file.clone());
            let new = || Editor { files: BTreeSet::new(), progress: progress.clone() };
            editors.entry(run.clone()).or_insert_with(new).files.insert(file);
        }
    }

    pub fn forget(&self, key: &RunKey) {
        self.0.lock().remove(key);
    }
}
