//! Every agent that a request can name. Our templates come first: the project's, the user's, then the built-in ones. After
//! them come the controller's agents and other tools' files, which are read only when a name or a listing needs them.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use include_dir::{Dir, include_dir};

use super::definition::AgentDef;
use super::entry::{Entry, read};
use super::places::{self, Format, Source};
use super::search;
use crate::host::Caller;
use crate::plan::trust::Trust;
use crate::run::{Refusal, slips, text};
use crate::store::Home;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
/// What other extensions and Claude Code call our modes. An agent that has such a name comes first.
const ROLES: [(&str, &str); 9] = [
    ("generalpurpose", "general"),
    ("worker", "general"),
    ("delegate", "general"),
    ("scout", "explore"),
    ("explorer", "explore"),
    ("researcher", "explore"),
    ("planner", "plan"),
    ("reviewer", "review"),
    ("oracle", "ask"),
];
const SUGGESTIONS: usize = 8;
const PURPOSE_CHARS: usize = 120;

pub struct Catalog<'a> {
    home: &'a Home,
    caller: &'a Caller,
    /// In both lists, the first that fits counts.
    templates: Vec<Entry>,
    others: OnceLock<Vec<Entry>>,
    is_trusted: AtomicBool,
}

/// Whether the name is another tool's word for an agent that has no role at all.
pub fn is_plain_role(name: &str) -> bool {
    mode_of_role(name) == Some("general")
}

fn mode_of_role(name: &str) -> Option<&'static str> {
    ROLES.into_iter().find(|(role, _)| *role == slips::plain(name)).map(|(_, mode)| mode)
}

impl<'a> Catalog<'a> {
    pub fn load(home: &'a Home, caller: &'a Caller, trust: Trust) -> Self {
        let shipped = BUILT_IN.dirs().flat_map(Dir::files).map(|file| {
            let (harness, text) =
                (file.path().parent().and_then(places::harness_of), file.contents_utf8().unwrap_or_default());
            Entry::of_template(Source::Builtin, harness, file.path().to_owned(), Ok(text.to_owned()))
        });
        let mut templates: Vec<_> = shipped.collect();
        templates.sort_by_key(|entry| entry.harness.is_some());
        for (source, folders) in
            [(Source::User, home.templates()), (Source::Project, Home::templates_in(&caller.cwd.join(".pi")))]
        {
            let of_file =
                |(harness, path): (_, PathBuf)| Entry::of_template(source, harness, path.clone(), read(&path));
            templates.extend(places::template_files(folders).into_iter().map(of_file));
        }
        templates.reverse();
        Self { home, caller, templates, others: OnceLock::new(), is_trusted: (trust == Trust::Trusted).into() }
    }

    fn others(&self) -> &[Entry] {
        let places = || places::of_other_agents(self.home, &self.caller.cwd, &self.caller.env);
        self.others.get_or_init(|| Entry::all_at(&places()))
    }

    pub fn trust_project(&self) {
        self.is_trusted.store(true, Ordering::Relaxed);
    }

    /// A project's agent is listed by its name before the project is trusted, and nothing else of it is used.
    pub fn is_usable(&self, entry: &Entry) -> bool {
        entry.source != Source::Project || self.is_trusted.load(Ordering::Relaxed)
    }

    /// Those that answer to `name`, the one that counts first. Taking a template from it reads no other file.
    fn candidates<'b>(&'b self, name: &'b str) -> impl Iterator<Item = &'b Entry> {
        let plain = slips::plain(name);
        let matching = |entries: &'b [Entry], name: &'b str, plain: &str| {
            let mut found: Vec<_> =
                entries.iter().filter(|entry| entry.has_name(plain) || entry.has_other_name(name, plain)).collect();
            found.sort_by_key(|entry| {
                (
                    entry.agent.is_ok() && !entry.has_name(plain),
                    !entry.name.eq_ignore_ascii_case(name) && entry.agent.is_ok(),
                )
            });
            found
        };
        let of_role = mode_of_role(name).map(|mode| matching(&self.templates, mode, mode)).unwrap_or_default();
        let templates = matching(&self.templates, name, &plain);
        let others = std::iter::once_with(move || matching(self.others(), name, &plain));
        templates.into_iter().chain(others.flatten()).chain(of_role)
    }

    /// For the trust gate: the project's files that `name` would use.
    pub fn project_files(&self, name: &str) -> Vec<String> {
        let of_project = self.candidates(name).take_while(|entry| entry.source == Source::Project);
        of_project
            .map(|entry| entry.path.strip_prefix(&self.caller.cwd).unwrap_or(&entry.path).display().to_string())
            .collect()
    }

    /// The one that counts for a harness, even if it is broken.
    pub fn entry<'b>(&'b self, name: &'b str, harness_names: &[String]) -> Option<&'b Entry> {
        self.candidates(name).find(|entry| self.is_usable(entry) && entry.serves(harness_names))
    }

    pub fn find<'b>(&'b self, name: &'b str, harness_names: &[String]) -> Result<(&'b Entry, &'b AgentDef), Refusal> {
        let shown = text::one_line(name, 60);
        let only_for = || self.candidates(name).filter_map(|entry| entry.harness.as_deref()).collect::<Vec<_>>();
        Err(Refusal::invalid(match self.entry(name, harness_names) {
            Some(entry @ Entry { agent: Ok(agent), .. }) => return Ok((entry, agent)),
            Some(broken) => format!(
                "{} Mend or remove it; no other {shown:?} runs in its place.",
                broken.fault().unwrap_or_default()
            ),
            None if self.candidates(name).any(|entry| !self.is_usable(entry)) => format!(
                "The mode {shown:?} is in this project's files, and the project is not trusted. To load it, use /trust or start pi with --approve. If the word starts your task, put a mode before it."
            ),
            None if !only_for().is_empty() => format!("The mode {shown:?} exists only for {}.", only_for().join(", ")),
            None => self.unknown(name),
        }))
    }

    /// The name that finds `entry` again, when it was found as `asked`. Its own may be another agent's too.
    pub fn lasting_name(&self, asked: &str, entry: &Entry) -> String {
        let first = self.candidates(&entry.name).find(|found| self.is_usable(found));
        let is_its_own = entry.format == Format::Template || first.is_some_and(|first| std::ptr::eq(first, entry));
        if is_its_own { entry.name.clone() } else { asked.to_owned() }
    }

    fn unknown(&self, name: &str) -> String {
        let (shown, modes) = (text::one_line(name, 60), self.mode_names());
        let line = |entry: &Entry| match self.purpose(entry) {
            "" => format!("\n- {}", entry.name),
            purpose => format!("\n- {}: {}", entry.name, text::one_line(purpose, PURPOSE_CHARS)),
        };
        let others: Vec<_> = self.winners().into_iter().filter(|entry| entry.format != Format::Template).collect();
        let (closest, count) = (self.search(name), text::count(others.len(), "other agent"));
        let more = match (closest.is_empty(), others.len()) {
            (false, _) => {
                format!(" These match it best:{}", closest.into_iter().take(SUGGESTIONS).map(line).collect::<String>())
            }
            (true, 0) => String::new(),
            (true, 1..=SUGGESTIONS) => format!(" Or an agent:{}", others.into_iter().map(line).collect::<String>()),
            (true, _) => format!(" None of the {count} has those words in its name or purpose."),
        };
        format!(
            "{shown:?} is not a mode or an agent. Name one of: {}.{more}",
            text::listed(&modes.iter().map(|name| name.to_string()).collect::<Vec<_>>(), modes.len())
        )
    }

    pub fn purpose<'b>(&self, entry: &'b Entry) -> &'b str {
        entry.agent.as_ref().ok().filter(|_| self.is_usable(entry)).map_or("", |agent| &agent.description)
    }

    /// Best first.
    pub fn search(&self, words: &str) -> Vec<&Entry> {
        search::matching(self.winners(), words, |entry| self.purpose(entry))
    }

    /// Also those that are broken, untrusted or hidden by another. Of those with one name, the first counts.
    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.templates.iter().chain(self.others())
    }

    /// One for each name.
    pub fn winners(&self) -> Vec<&Entry> {
        let mut seen = HashSet::new();
        self.all().filter(|entry| seen.insert(slips::plain(&entry.name))).collect()
    }

    /// The usable templates of that name, the one that counts first.
    pub fn templates_named(&self, name: &str) -> Vec<&Entry> {
        let plain = slips::plain(name);
        self.templates.iter().filter(|entry| self.is_usable(entry) && entry.has_name(&plain)).collect()
    }

    /// Those of the templates: built-in ones first, then the user's, then the project's.
    pub fn mode_names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let usable = self.templates.iter().rev().filter(|entry| entry.agent.is_ok() && self.is_usable(entry));
        usable.map(|entry| entry.name.as_str()).filter(|name| seen.insert(name.to_lowercase())).collect()
    }

    pub fn reading_mode_names(&self) -> Vec<&str> {
        let only_reads = |name: &&str| self.templates_named(name)[0].agent.as_ref().is_ok_and(AgentDef::is_read_only);
        self.mode_names().into_iter().filter(only_reads).collect()
    }

    /// Whether a typed word is an agent's name and not the start of a task. That is also true of one that is broken or
    /// untrusted. A capital or a comma belongs to a sentence, unless the name has it too.
    pub fn is_name(&self, word: &str) -> bool {
        let is_bare =
            word.chars().all(|c| c.is_lowercase() || c.is_numeric() || "-_/".contains(c)) && !word.ends_with('/');
        let is_prose =
            ["worker", "delegate"].contains(&word) && self.candidates(word).all(|entry| !entry.has_name(word));
        !word.is_empty() && !is_prose && self.candidates(word).any(|entry| is_bare || entry.name == word)
    }

    /// Those of the templates. Another tool's broken file is named only when it is asked for, and in the list.
    pub fn faults(&self) -> Vec<String> {
        self.templates.iter().rev().filter(|entry| self.is_usable(entry)).filter_map(Entry::fault).collect()
    }

    pub fn untrusted_count(&self) -> usize {
        self.all().filter(|entry| !self.is_usable(entry)).count()
    }
}
