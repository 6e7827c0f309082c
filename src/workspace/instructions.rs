//! Instruction files (`CLAUDE.md`, `AGENTS.md`), for runs whose strict flags stop the CLI from reading them.

use std::path::{Path, PathBuf};

use crate::run::limits;
use crate::store::files;

const MAX_FILES: usize = 20;

#[derive(Default)]
pub struct Instructions {
    files: Vec<(PathBuf, String)>,
}

impl Instructions {
    /// In each folder from the project's root down to `cwd`, the first of `names` that exists.
    pub fn of_project(cwd: &Path, names: &[&str]) -> Self {
        let mut instructions = Self::default();
        for folder in super::folders_down_to(cwd) {
            let _ = names.iter().find(|name| instructions.add(&folder.join(name), super::root(cwd)));
        }
        instructions
    }

    /// Adds a file and those that it imports with `@path`, and tells whether it exists. Nothing outside `boundary`
    /// is read, so a link or an import in a repository cannot send the user's other files to a model.
    pub fn add(&mut self, path: &Path, boundary: &Path) -> bool {
        let (Ok(path), Ok(boundary)) = (path.canonicalize(), boundary.canonicalize()) else { return false };
        if !path.starts_with(&boundary) || !path.is_file() {
            return false;
        }
        if self.files.len() < MAX_FILES
            && self.files.iter().all(|(known, _)| *known != path)
            && let Ok(text) = files::read_text(&path, limits::INSTRUCTION_FILE_BYTES)
        {
            let imports = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
            let imports: Vec<_> = imports.filter_map(|name| Some(path.parent()?.join(name))).collect();
            self.files.push((path, text));
            for import in imports {
                self.add(&import, &boundary);
            }
        }
        true
    }

    pub fn text(&self) -> Option<String> {
        let section =
            |(path, text): &(PathBuf, String)| format!("# Instructions from {}\n\n{}\n\n", path.display(), text.trim());
        (!self.files.is_empty()).then(|| self.files.iter().map(section).collect())
    }
}
