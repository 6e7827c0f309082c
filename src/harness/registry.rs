//! Lists the harnesses, built in or declared in the settings, and finds each one's program on this machine.
//!
//! It only searches PATH, except that it asks a program named `amp` for its version: omp installs that name too.

use std::path::{Path, PathBuf};

use super::cli::{ANSWER_BYTES, ask_program};
use super::{
    Cli, Harness, amp, claude, codex, copilot, cursor, declared, devin, gemini, kimi, omp, opencode, pi, place, qwen,
};
use crate::run::{Env, Finished, PI_HARNESS, slips, text};
use crate::store::settings::Settings;
use crate::store::{Home, files};
use crate::supervisor;

/// In the order in which a default is looked for. Declared agents come between the two lists, and pi last.
const FIRST: [&Harness; 7] = [
    &claude::HARNESS,
    &codex::HARNESS,
    &opencode::HARNESS,
    &amp::HARNESS,
    &omp::HARNESS,
    &devin::HARNESS,
    &gemini::HARNESS,
];
/// A declaration under one of these names keeps its meaning, since users had it before the harness was built in.
const DECLARABLE: [&Harness; 4] = [&copilot::HARNESS, &qwen::HARNESS, &kimi::HARNESS, &cursor::HARNESS];

fn built_in() -> impl Iterator<Item = &'static Harness> {
    FIRST.into_iter().chain(DECLARABLE).chain([&pi::HARNESS])
}

/// A name that is not built in is that of a declared agent.
pub fn kind_named(name: &str) -> &'static Harness {
    built_in().find(|kind| kind.name == name).unwrap_or(&declared::HARNESS)
}

/// For a run on no harness, that of pi.
pub fn kind_of_run(Finished { spec, outcome, .. }: &Finished) -> &'static Harness {
    if outcome.snapshot.is_declared { &declared::HARNESS } else { kind_named(spec.harness().unwrap_or(PI_HARNESS)) }
}

pub struct Registry<'a> {
    pub settings: &'a Settings,
    pub env: &'a Env,
    pub home: &'a Home,
}

impl Registry<'_> {
    /// In the order in which a default is looked for.
    pub fn names(&self) -> Vec<&str> {
        let declared: Vec<_> =
            self.settings.harnesses.keys().map(String::as_str).filter(|name| self.is_declared(name)).collect();
        let later = DECLARABLE.iter().map(|kind| kind.name).filter(|name| !declared.contains(name));
        FIRST.iter().map(|kind| kind.name).chain(declared.iter().copied()).chain(later).chain([PI_HARNESS]).collect()
    }

    fn is_declared(&self, name: &str) -> bool {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_free = !["all", PI_HARNESS].contains(&name) && FIRST.iter().all(|kind| kind.name != name);
        let own = self.settings.harnesses.get(name);
        is_word && is_free && own.is_some_and(|own| !own.command.is_empty() && own.modes.is_some())
    }

    pub fn kind_of(&self, name: &str) -> Option<&'static Harness> {
        if self.is_declared(name) { Some(&declared::HARNESS) } else { built_in().find(|kind| kind.name == name) }
    }

    pub fn title(&self, name: &str) -> String {
        self.kind_of(name).map(|kind| kind.title).filter(|title| !title.is_empty()).unwrap_or(name).to_owned()
    }

    /// A warning for each setting that names an unknown harness.
    pub fn warnings(&self) -> Vec<String> {
        let unknown = self.settings.harness_names().filter(|(name, _)| self.kind_of(name).is_none());
        let warn = |(name, path): (&str, &str)| {
            format!(
                "The setting delegate.{path}.{name} names no harness. To declare an ACP agent, give it a command and modes."
            )
        };
        let fallbacks = self.settings.fallbacks.iter().flat_map(|(key, list)| [key].into_iter().chain(&list.0));
        let names = fallbacks.map(|entry| entry.split(':').next().unwrap_or_default().trim().to_lowercase());
        let misnamed = names.filter(|name| !name.contains('/') && self.kind_of(name).is_none()).map(|name| {
            format!("The setting delegate.fallbacks has {name:?}, which is no harness. A model is written provider/id.")
        });
        unknown.map(warn).chain(misnamed).collect()
    }

    /// A key under `harnesses` that is a misspelling of `name`, and holds a spending cap or a shell rule.
    fn limits_meant_for(&self, name: &str) -> Option<&String> {
        let is_meant =
            |key: &str| self.kind_of(key).is_none() && (key.starts_with(name) || slips::meant(key, [name]).is_some());
        let limiting =
            self.settings.harnesses.iter().filter(|(_, own)| own.max_budget_usd.is_some() || own.edit_shell.is_some());
        limiting.map(|(key, _)| key).find(|key| is_meant(key))
    }

    fn program(&self, name: &str) -> Result<PathBuf, String> {
        let Some(command) = self.settings.harnesses.get(name).and_then(|own| own.command.first()) else {
            let (title, install) = (self.title(name), self.kind_of(name).map_or("", |kind| kind.install));
            let program = self.kind_of(name).and_then(|kind| kind.program).unwrap_or(name);
            return supervisor::find_program(program, self.env).ok_or_else(|| {
                format!("{title} is not installed: there is no `{program}` on PATH. Install it {install}.")
            });
        };
        supervisor::find_program(&place(command, self.env).to_string_lossy(), self.env).ok_or_else(|| {
            format!("The setting delegate.harnesses.{name}.command is {command:?}, which is neither on PATH nor the absolute path of a program.")
        })
    }

    /// Whether the harness's program exists. Nothing is started.
    pub fn is_present(&self, name: &str) -> bool {
        name == PI_HARNESS || self.program(name).is_ok()
    }

    /// `name` is one of [`Self::names`]. The error says how to install it.
    pub async fn find(&self, name: &str) -> Result<Cli, String> {
        let (amp, omp) = (amp::HARNESS.name, omp::HARNESS.name);
        let amp_is_omp = async || match self.program(amp) {
            Ok(program) => self.version(&program).await.is_ok_and(|version| version.starts_with("omp/")),
            Err(_) => false,
        };
        let (names, program) = match self.program(name) {
            _ if name == PI_HARNESS => (vec![name], None),
            // pi-harness-delegate knew omp as `amp`, so that is where its users' settings and templates are.
            Ok(program) if name == omp && !self.is_present(amp) => (vec![omp, amp], Some(program)),
            Ok(program) if name == amp && amp_is_omp().await => (vec![omp, amp], Some(program)),
            Ok(program) => (vec![name], Some(program)),
            Err(_) if name == amp && self.is_present(omp) => (vec![omp, amp], self.program(omp).ok()),
            Err(_) if name == omp && amp_is_omp().await => (vec![omp, amp], self.program(amp).ok()),
            Err(missing) => return Err(missing),
        };
        self.with_program(names, program)
    }

    fn with_program(&self, names: Vec<&str>, program: Option<PathBuf>) -> Result<Cli, String> {
        let (name, settings) = (names[0], self.settings.for_harness(&names));
        let kind = self.kind_of(name).ok_or_else(|| format!("There is no harness {name:?}."))?;
        let title = self.title(name);
        if let Some(misspelt) = self.limits_meant_for(name) {
            return Err(format!(
                "The setting delegate.harnesses.{misspelt} names no harness, so its limits would not hold. Rename it to {name}."
            ));
        }
        if let Some(transport) = settings.transport.filter(|transport| !kind.transports.contains(transport)) {
            let transport = serde_json::json!(transport);
            return Err(format!(
                "{title} has no transport {transport}. Remove the setting delegate.harnesses.{name}.transport."
            ));
        }
        let names = names.into_iter().map(String::from).collect();
        Ok(Cli { name: name.to_owned(), title, kind, settings, names, program, may_load_all: false })
    }

    /// For a run on another machine, which finds the program by itself.
    pub fn describe(&self, name: &str) -> Result<Cli, String> {
        self.with_program(vec![name], Some(name.into()))
    }

    /// For a person.
    pub async fn version_of(&self, cli: &Cli) -> String {
        match &cli.program {
            None => "built in".to_owned(),
            // Its program may be a launcher such as npx, whose own version says nothing.
            Some(_) if cli.settings.command.len() > 1 => "declared".to_owned(),
            Some(program) => self.ask_version(program).await.unwrap_or_else(|fault| format!("unknown: {fault}")),
        }
    }

    /// What `--version` says, remembered for as long as the file stays the same.
    pub async fn version(&self, program: &Path) -> Result<String, String> {
        let real = program.canonicalize().map_err(|error| error.to_string())?;
        let metadata = real.metadata().map_err(|error| error.to_string())?;
        let cache = self.home.version_cache(&format!("{real:?} {} {:?}", metadata.len(), metadata.modified().ok()));
        if let Ok(version) = files::read_text(&cache, ANSWER_BYTES) {
            return Ok(version);
        }
        self.ask_version(program).await.inspect(|version| drop(files::write_atomically(&cache, version.as_bytes())))
    }

    async fn ask_version(&self, program: &Path) -> Result<String, String> {
        let said = ask_program(program, &["--version"], self.env).await.map_err(|error| error.to_string())?;
        match String::from_utf8_lossy(&said.stdout).trim().lines().next().filter(|_| said.code == Some(0)) {
            Some(version) => Ok(text::one_line(version, 80)),
            None => Err(text::one_line(&format!("--version failed. {}", said.stderr), 200)),
        }
    }
}
