//! Instruction files (`CLAUDE.md`, `AGENTS.md`), for runs whose strict flags stop the CLI from reading them.

use std::path::{Path, PathBuf};

use crate::run::{Listed, limits};
use crate::store::files;

#[derive(Default)]
pub struct Instructions {
    /// What `~` stands for in an import.
    home: Option<PathBuf>,
    /// Each with its section of the text.
    files: Vec<(PathBuf, String)>,
    /// Files that exist, and that are outside the boundary or over the limits.
    left_out: Vec<PathBuf>,
}

impl Instructions {
    pub fn with_home(home: Option<&Path>) -> Self {
        Self { home: home.map(Path::to_owned), ..Self::default() }
    }

    /// The boundary for the user's own files. `/` would be only one drive on Windows.
    pub fn anywhere() -> &'static Path {
        Path::new("")
    }

    pub fn of_project(cwd: &Path, names: &[&str]) -> Self {
        Self::default().with_projects(cwd, names)
    }

    /// In each folder from the project's root down to `cwd`, the first of `names` that exists.
    pub fn with_projects(mut self, cwd: &Path, names: &[&str]) -> Self {
        for folder in super::folders_down_to(cwd) {
            let _ = names.iter().find(|name| self.add(&folder.join(name), super::root(cwd)));
        }
        self
    }

    /// Adds a file and those that it imports with `@path`, and tells whether it exists. Nothing outside `boundary`
    /// is read, so a link or an import in a repository cannot send the user's other files to a model.
    pub fn add(&mut self, path: &Path, boundary: &Path) -> bool {
        self.add_headed(path, boundary, "")
    }

    /// As [`Self::add`], for a file that holds only for work in its own folder.
    pub fn add_for_its_folder(&mut self, path: &Path, boundary: &Path) {
        self.add_headed(path, boundary, ", only for the files in its folder");
    }

    fn add_headed(&mut self, path: &Path, boundary: &Path, reach: &str) -> bool {
        let boundary = if boundary == Self::anywhere() { Ok(boundary.to_owned()) } else { boundary.canonicalize() };
        let (Ok(path), Ok(boundary)) = (path.canonicalize(), boundary) else { return false };
        if !path.is_file() || self.left_out.contains(&path) || self.files.iter().any(|(known, _)| *known == path) {
            return path.is_file();
        }
        let size: usize = self.files.iter().map(|(_, section)| section.len()).sum();
        let has_room = self.files.len() < limits::INSTRUCTION_FILES && size < limits::INSTRUCTION_FILE_BYTES;
        let read = || files::read_text(&path, limits::INSTRUCTION_FILE_BYTES).ok();
        let Some(text) = (has_room && path.starts_with(&boundary)).then(read).flatten() else {
            self.left_out.push(path);
            return false;
        };
        let locate = |name: &str| match name.strip_prefix("~/") {
            Some(rest) => Some(self.home.as_ref()?.join(rest)),
            None => Some(path.parent()?.join(name)),
        };
        let imports: Vec<_> = text.split_whitespace().filter_map(|word| locate(word.strip_prefix('@')?)).collect();
        let section = format!("# Instructions from {}{reach}\n\n{}\n\n", path.display(), text.trim());
        self.files.push((path, section));
        for import in imports {
            self.add_headed(&import, &boundary, reach);
        }
        true
    }

    pub fn text(&self) -> Option<String> {
        (!self.files.is_empty()).then(|| self.files.iter().map(|(_, section)| section.as_str()).collect())
    }

    /// For the list of what a run did not get.
    pub fn left_out(&self) -> Option<String> {
        let names: Listed = self.left_out.iter().map(|path| path.display().to_string()).collect();
        (!names.is_empty()).then(|| format!("the instructions in {names}"))
    }
}
