//! Keeps an agent's tools from the team's own files, and from Markdown. Paths are judged by where they lead.
//! A shell command is judged by its words, which stops a slip and not a determined agent.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::setup::AgentSetup;
use crate::controller::project::{AGENTS, BASES, LOCK_FOLDER, MODE_FILE, TRACKER};
use crate::dialect::json::{strings, text};
use crate::dialect::pi::{GUARD_DENIAL, SHELL_TOOLS, files_written};
use crate::run::Refusal;
use crate::workspace::reach;

const CLOSED: [&str; 5] = [TRACKER, AGENTS, BASES, MODE_FILE, LOCK_FOLDER];

pub struct Guard<'a> {
    pub setup: &'a AgentSetup,
    pub cwd: PathBuf,
    pub home: PathBuf,
}

fn denied(why: &str) -> Refusal {
    Refusal::no_consent(format!("{GUARD_DENIAL} {why}"))
}

impl Guard<'_> {
    pub fn check(&self, tool: &str, input: &Value) -> Result<(), Refusal> {
        let mut named = ["path", "file_path"].into_iter().map(|key| text(&input[key])).filter(|name| !name.is_empty());
        match tool {
            "read" | "grep" | "find" | "ls" => named.try_for_each(|name| self.check_read(&self.cwd, name)),
            _ if SHELL_TOOLS.contains(&tool) => self.check_shell(&strings(input).join("\n")),
            _ => files_written(tool, input).into_iter().try_for_each(|name| self.check_write(&self.cwd, name)),
        }
    }

    fn readings(&self, cwd: &Path, name: &str) -> Vec<PathBuf> {
        reach::readings(name, cwd, &self.home)
    }

    fn check_read(&self, cwd: &Path, name: &str) -> Result<(), Refusal> {
        let readings = self.readings(cwd, name);
        // In a worktree there are two copies of them.
        let is_reached = |closed: &&&str| {
            let places = [&self.setup.project, &self.cwd].into_iter().flat_map(|root| self.readings(root, closed));
            places.into_iter().any(|place| readings.iter().any(|path| path.starts_with(&place)))
        };
        match CLOSED.iter().find(is_reached) {
            Some(closed) => Err(denied(&format!(
                "{closed} belongs to the controller. Ask with split_report for what you need from it."
            ))),
            None => Ok(()),
        }
    }

    fn check_write(&self, cwd: &Path, name: &str) -> Result<(), Refusal> {
        self.check_read(cwd, name)?;
        let (readings, named) = (self.readings(cwd, name), cwd.join(name));
        let name = if cwd == self.cwd { name } else { named.to_str().unwrap_or(name) };
        if self.cwd != self.setup.project && reach::leads_into_project(name, &self.cwd, &self.setup.project, &self.home)
        {
            return Err(denied(reach::IN_THE_PROJECT));
        }
        if self.setup.is_study && readings.iter().any(|path| path.starts_with(reach::folded(&self.cwd))) {
            return Err(denied("this task is study only, so it changes no file."));
        }
        if !self.setup.edits_markdown
            && readings.iter().any(|path| path.extension().is_some_and(|ending| ending == "md"))
        {
            return Err(denied(
                "you may not edit Markdown, since your agent file lacks `editMarkdown: true`. Say in your report what should change.",
            ));
        }
        Ok(())
    }

    fn check_shell(&self, script: &str) -> Result<(), Refusal> {
        let script = unquoted(script).replace('>', " > ");
        // Inside a longer word, as in a line of Python.
        CLOSED
            .iter()
            .filter(|closed| script.contains(*closed))
            .try_for_each(|closed| self.check_read(&self.cwd, closed))?;
        let mut cwd = self.cwd.clone();
        for command in script.split([';', '|', '&', '\n', '(', ')', '`']) {
            let words: Vec<_> = command
                .split(|c: char| c.is_whitespace() || c == '<' || c == '=')
                .filter(|word| !word.is_empty())
                .collect();
            words.iter().try_for_each(|word| self.check_read(&cwd, word))?;
            written_by(&words).into_iter().try_for_each(|name| self.check_write(&cwd, name))?;
            if let ["cd" | "pushd", folder, ..] = words[..] {
                cwd = cwd.join(folder);
            }
        }
        Ok(())
    }
}

/// Without its quotes. A `>` that ends a quoted word redirects nothing, so it goes too.
fn unquoted(script: &str) -> String {
    let (mut plain, mut open) = (String::new(), None);
    for character in script.chars() {
        match (character, open) {
            ('"' | '\'', None) => open = Some((character, plain.len())),
            (_, Some((quote, start))) if character == quote => {
                plain.truncate(plain.trim_end_matches(['>', ' ']).len().max(start));
                open = None;
            }
            ('"' | '\'', Some(_)) => {}
            _ => plain.push(character),
        }
    }
    plain
}

/// The files that a simple command plainly changes.
fn written_by<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let redirected = words.windows(2).filter(|pair| pair[0] == ">" && pair[1] != ">").map(|pair| pair[1]);
    let arguments = words.iter().copied().take_while(|word| *word != ">").skip(1);
    let files: Vec<_> = arguments.clone().filter(|word| !word.starts_with('-')).collect();
    let edits_in_place = || {
        arguments
            .clone()
            .any(|word| word.starts_with("--in-place") || word.starts_with("-i") || word.starts_with("-pi"))
    };
    let changed = match words.first().copied() {
        Some("tee" | "rm" | "mv" | "touch" | "truncate") => &files[..],
        Some("sed" | "perl") if edits_in_place() => files.get(1..).unwrap_or_default(),
        Some("cp" | "ln") => &files[files.len().saturating_sub(1)..],
        _ => &[],
    };
    redirected.chain(changed.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let folder = Folder::made_by(
            "mkdir -p .pi/tracker/t .pi/split-bases src; ln -s .pi/tracker books; ln -s notes.md alias",
        );
        let setup = AgentSetup { project: folder.path().to_owned(), ..AgentSetup::default() };
        let allows = |setup: &AgentSetup, tool, input: Value| {
            Guard { setup, cwd: setup.project.clone(), home: setup.project.clone() }.check(tool, &input).is_ok()
        };
        for path in [
            "books/t/state.json",
            "src/../.pi/split-bases/x",
            "@.pi/my-agents/a.md",
            "~/.pi/split-mode.json",
            ".PI/Tracker",
        ] {
            assert!(!allows(&setup, "read", json!({"path": path})), "{path}");
        }
        for command in [
            "cat books/t/*",
            "cd .pi && ls tracker",
            "echo x>>README.md",
            "sed -i s/a/b/ a.md",
            "ls | tee alias",
            "cp a.txt b.md",
            "sh -c 'echo x > a.md'",
            "echo '=>' >'a.md'",
        ] {
            assert!(!allows(&setup, "bash", json!({"command": command})), "{command}");
        }
        for command in [
            "cat README.md > out.txt",
            "cp a.md b.txt",
            "sed -n 1p a.md",
            "ls .pi src 2>&1",
            "grep -r tracker src",
            "grep \"=>\" README.md",
            "grep '^> ' a.md",
        ] {
            assert!(allows(&setup, "bash", json!({"command": command})), "{command}");
        }
        assert!(!allows(&setup, "apply_patch", json!({"input": "*** Begin Patch\n*** Add File: a.MD\n+x"})));
        assert!(allows(&setup, "read", json!({"path": "alias"})) && !allows(&setup, "write", json!({"path": "alias"})));
        assert!(allows(&AgentSetup { edits_markdown: true, ..setup.clone() }, "write", json!({"path": "alias"})));
        assert!(!allows(&AgentSetup { is_study: true, ..setup.clone() }, "write", json!({"path": "src/a.rs"})));
        assert!(allows(&AgentSetup { is_study: true, ..setup }, "bash", json!({"command": "ls 2>/dev/null"})));
    }
}
