//! Modes, from templates in layers: built in, the user's, and a trusted project's. A later layer replaces a whole mode.

use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::Serialize;

use super::definition::{Access, AgentDef};
use super::template;
use crate::plan::trust::Trust;
use crate::run::{Permission, Refusal, limits, text};
use crate::store::{Home, files};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const SHARED: &str = "shared";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Builtin,
    User,
    Project,
}

pub struct Entry {
    pub name: String,
    pub source: Source,
    /// Absent if it serves all.
    pub harness: Option<String>,
    path: PathBuf,
    pub template: Result<AgentDef, String>,
}

pub struct Modes {
    /// The last that fits counts.
    entries: Vec<Entry>,
    /// The project's, if it is not trusted.
    skipped: Vec<Entry>,
}

impl Entry {
    fn new(source: Source, harness: Option<String>, path: PathBuf, file: Result<String, String>) -> Self {
        let template = file.clone().and_then(|file| template::parse(&file));
        let intended = || template::intended_name(&file.or_else(|_| files::read_text(&path, 4096)).ok()?);
        let name = template.as_ref().ok().map(|template| template.name.clone()).or_else(intended);
        let name = name.unwrap_or_else(|| text::one_line(&path.file_stem().unwrap_or_default().to_string_lossy(), 100));
        Self { name, source, harness, path, template }
    }

    /// A broken file stands for its file name too, since its `name` may be what is broken.
    fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            || self.template.is_err() && self.path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(name))
    }

    fn serves(&self, harness_names: &[String]) -> bool {
        self.harness.as_ref().is_none_or(|harness| harness_names.contains(harness))
    }

    fn fault(&self) -> Option<String> {
        self.template.as_ref().err().map(|fault| format!("The template {} is broken, {fault}.", self.path.display()))
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.template.iter().flat_map(|template| &template.warnings);
        warnings.map(|warning| format!("In the template {}, {warning}.", self.path.display())).collect()
    }
}

fn folder_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().to_lowercase()).filter(|name| name != SHARED)
}

/// With the harness that each is for: those for all first.
fn template_files([legacy, current]: [PathBuf; 2]) -> Vec<(Option<String>, PathBuf)> {
    let mut below: Vec<_> =
        files::list(&current).into_iter().filter(|path| path.is_dir()).map(|path| (folder_name(&path), path)).collect();
    below.sort();
    let is_template = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".md") && !name.starts_with('.') && name != "readme.md"
    };
    let folders = [(None, legacy), (None, current)].into_iter().chain(below);
    folders
        .flat_map(|(harness, folder)| {
            files::list(&folder).into_iter().filter(is_template).map(move |path| (harness.clone(), path))
        })
        .collect()
}

fn read(source: Source, folders: [PathBuf; 2]) -> Vec<Entry> {
    let read = |(harness, path): (Option<String>, PathBuf)| {
        let file = files::read_whole_text(&path, limits::TEMPLATE_BYTES)
            .map_err(|error| format!("since it cannot be read: {error}"));
        Entry::new(source, harness, path, file)
    };
    template_files(folders).into_iter().map(read).collect()
}

fn project_folders(cwd: &Path) -> [PathBuf; 2] {
    Home::templates_in(&cwd.join(".pi"))
}

impl Modes {
    /// For the trust gate.
    pub fn project_files(cwd: &Path) -> Vec<String> {
        let paths = template_files(project_folders(cwd));
        paths.iter().map(|(_, path)| path.strip_prefix(cwd).unwrap_or(path).display().to_string()).collect()
    }

    pub fn load(home: &Home, cwd: &Path, trust: Trust) -> Self {
        let shipped = BUILT_IN.dirs().flat_map(Dir::files).map(|file| {
            let (harness, text) =
                (file.path().parent().and_then(folder_name), file.contents_utf8().unwrap_or_default());
            Entry::new(Source::Builtin, harness, file.path().to_owned(), Ok(text.to_owned()))
        });
        let mut entries: Vec<_> = shipped.collect();
        entries.sort_by_key(|entry| entry.harness.is_some());
        entries.extend(read(Source::User, home.templates()));
        let mut skipped = read(Source::Project, project_folders(cwd));
        if trust == Trust::Trusted {
            entries.append(&mut skipped);
        }
        Self { entries, skipped }
    }

    /// Built-in modes first, then the user's, then the project's.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        let usable = self.entries.iter().filter(|entry| entry.template.is_ok());
        usable.map(|entry| entry.name.as_str()).filter(|name| seen.insert(name.to_lowercase())).collect()
    }

    /// Those whose last copy is read-only.
    pub fn reading_names(&self) -> Vec<&str> {
        let only_reads = |name: &&str| {
            let template = self.copies_of(name).next_back().and_then(|entry| entry.template.as_ref().ok());
            template.is_some_and(|template| template.access == Access::Tier(Permission::Readonly))
        };
        self.names().into_iter().filter(only_reads).collect()
    }

    /// Also true of one that is broken or skipped, so that its name is never taken for the start of a task.
    pub fn is_mode_word(&self, word: &str) -> bool {
        self.entries.iter().chain(&self.skipped).any(|entry| entry.name == word)
    }

    pub fn copies_of(&self, name: &str) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.is_named(name))
    }

    /// The copy that counts for a harness, even if it is broken.
    pub fn entry(&self, name: &str, harness_names: &[String]) -> Option<&Entry> {
        self.copies_of(name).rfind(|entry| entry.serves(harness_names))
    }

    pub fn find(&self, name: &str, harness_names: &[String]) -> Result<(&Entry, &AgentDef), Refusal> {
        let shown = text::one_line(name, 60);
        let only_for: Vec<_> = self.copies_of(name).filter_map(|entry| entry.harness.as_deref()).collect();
        Err(Refusal::invalid(match self.entry(name, harness_names) {
            Some(entry @ Entry { template: Ok(template), .. }) => return Ok((entry, template)),
            Some(broken) => format!(
                "{} Mend or remove it; no other {shown:?} runs in its place.",
                broken.fault().unwrap_or_default()
            ),
            None if self.skipped.iter().any(|entry| entry.is_named(name)) => format!(
                "The mode {shown:?} is in this project's .pi folder, and the project is not trusted. To load it, use /trust or start pi with --approve."
            ),
            None if !only_for.is_empty() => format!("The mode {shown:?} exists only for {}.", only_for.join(", ")),
            None => format!("{shown:?} is not a mode. Name one of: {}.", self.names().join(", ")),
        }))
    }

    pub fn faults(&self) -> Vec<String> {
        self.entries.iter().filter_map(Entry::fault).collect()
    }

    pub fn skipped_count(&self) -> usize {
        self.skipped.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    fn load(script: &str, trust: Trust) -> Modes {
        let folder = Folder::made_by(&format!(
            r#"t() {{ mkdir -p $(dirname $1); printf -- "---\n$2\n---\n$1" > $1; }}; {script}"#
        ));
        Modes::load(&Home::new(folder.path().join("agent")), folder.path(), trust)
    }

    #[test]
    fn every_shipped_template_has_its_documented_tier_and_no_model() {
        for entry in load("", Trust::Refused).entries {
            let template = entry.template.unwrap();
            let edits = ["implement", "docs", "general"].contains(&template.name.as_str());
            assert_eq!(template.access, Access::Tier(if edits { Permission::Edit } else { Permission::Readonly }));
            assert_eq!((template.model, template.verify, template.warnings), (None, None, vec![]));
        }
    }

    #[test]
    fn each_layer_replaces_those_before_it() {
        let layers = ["agent", ".pi"]
            .map(|top| {
                [
                    "claude-delegate/templates",
                    "delegate/templates",
                    "delegate/templates/shared",
                    "delegate/templates/codex",
                ]
                .map(|folder| format!("{top}/{folder}/any.md"))
            })
            .concat();
        for count in 1..=layers.len() {
            let script: String = layers[..count].iter().map(|path| format!("t {path} 'name: review';")).collect();
            let body = |trust, harness: &str| {
                load(&script, trust).find("review", &[harness.into()]).unwrap().1.instructions.clone()
            };
            assert_eq!(body(Trust::Trusted, "codex"), layers[count - 1]);
            assert_eq!(body(Trust::Undecided, "claude"), layers[count.min(3) - 1]);
        }
    }

    #[test]
    fn a_broken_override_blocks_its_mode_and_no_other() {
        for broken in [
            "t agent/delegate/templates/mine.md 'name: general\\npermission readonly'",
            "t agent/delegate/templates/general.md 'nmae: general'",
        ] {
            let modes = load(broken, Trust::Refused);
            assert!(modes.find("general", &[]).err().unwrap().message.contains(".md is broken, line "));
            assert!(modes.find("docs", &[]).is_ok() && modes.faults().len() == 1);
        }
    }
}
