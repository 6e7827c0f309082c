//! Tells from a program's errors which write our sandbox has blocked. An error that it did not cause is no denial.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::dialect::refusing_lines;
use crate::run::{Ending, Event, Hold, RunSpec};
use crate::supervisor::sandbox::Sandbox;
use crate::workspace::{self, reach};

const QUOTES: [(char, char); 5] = [('\'', '\''), ('"', '"'), ('‘', '’'), ('`', '`'), ('`', '\'')];

/// A worker that never ends its calls cannot make this grow.
const OPEN_CALLS: usize = 64;

pub struct BlockedWrites {
    sandbox: Sandbox,
    hold: Option<Hold>,
    spec: RunSpec,
    home: PathBuf,
    open_calls: HashMap<String, String>,
}

impl BlockedWrites {
    pub fn new(sandbox: Sandbox, hold: Option<Hold>, spec: RunSpec, home: PathBuf) -> Self {
        Self { sandbox, hold, spec, home, open_calls: HashMap::new() }
    }

    /// The denials that `events` give evidence of.
    pub fn denials(&mut self, events: &[Event]) -> Vec<Event> {
        let mut denials = Vec::new();
        for event in events {
            match event {
                Event::ToolStarted { id, call } if self.open_calls.len() < OPEN_CALLS => {
                    self.open_calls.insert(id.clone(), call.to_string());
                }
                Event::ToolEnded { id, .. } => drop(self.open_calls.remove(id)),
                Event::AccessRefused { id, lines } => {
                    denials.extend(self.denial(self.open_calls.get(id).map_or("a call", String::as_str), lines));
                }
                Event::Ended(Ending::Failed(_, cause)) => {
                    denials.extend(self.denial("the worker itself", &refusing_lines(cause)));
                }
                _ => {}
            }
        }
        denials
    }

    fn denial(&self, call: &str, lines: &[String]) -> Vec<Event> {
        let Some(path) = find(&self.sandbox, &self.spec.cwd, &self.home, call, lines) else { return Vec::new() };
        let why = remedy(&path, &self.spec, self.hold);
        vec![Event::Denied(format!("a write to {}, by {call}", path.display())), Event::Note(why)]
    }
}

/// The first path in `lines` that the sandbox alone keeps from being written. `call` is the call that printed them.
fn find(sandbox: &Sandbox, cwd: &Path, home: &Path, call: &str, lines: &[String]) -> Option<PathBuf> {
    let words: Vec<_> = call.split([' ', ';', '\n', '(', '\'', '"']).filter(|word| !word.is_empty()).collect();
    let moves = words.windows(2).filter(|pair| pair[0] == "cd");
    let folder = moves.fold(cwd.to_owned(), |folder, pair| {
        let below_home = ["~", "$HOME"].into_iter().find_map(|name| Path::new(pair[1]).strip_prefix(name).ok());
        below_home.map_or_else(|| folder.join(pair[1]), |rest| home.join(rest))
    });
    let paths = lines.iter().flat_map(|line| names_in(line)).filter_map(|name| reach::resolved(&folder.join(name)));
    paths.into_iter().find(|path| sandbox.blocks(path) && is_ours_to_write(path))
}

/// What an error's line may name as its file: what it quotes, else absolute paths, else the words before the cause.
fn names_in(line: &str) -> Vec<&str> {
    // A shell starts with its own path.
    let line = line.split_once(": line ").or_else(|| line.split_once("sh: ")).map_or(line, |(_, rest)| rest);
    let between = |(open, close): (char, char)| {
        let starts = line.match_indices(open).filter(|(at, _)| line[..*at].ends_with([' ', '(', ':']) || *at == 0);
        starts.filter_map(move |(at, quote)| Some(line[at + quote.len()..].split_once(close)?.0))
    };
    let quoted: Vec<_> = QUOTES.into_iter().flat_map(between).collect();
    let parts = line.split([':', '(', ')', ',']);
    let absolute: Vec<_> = parts.filter_map(|part| Some(part[format!(" {part}").find(" /")?..].trim())).collect();
    let before_cause = line.rsplit(": ").nth(1).and_then(|part| part.split_whitespace().last());
    [quoted, absolute, before_cause.into_iter().collect()]
        .into_iter()
        .find(|names| !names.is_empty())
        .unwrap_or_default()
}

#[cfg(unix)]
fn is_ours_to_write(path: &Path) -> bool {
    let existing = path.ancestors().find(|path| path.exists());
    existing.is_some_and(|path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok())
}

#[cfg(not(unix))]
fn is_ours_to_write(_: &Path) -> bool {
    true
}

/// For the result: why that write was blocked, and which setting lets it through.
fn remedy(path: &Path, spec: &RunSpec, hold: Option<Hold>) -> String {
    let project = reach::resolved(workspace::root(&spec.cwd));
    match hold {
        _ if spec.is_read_only() && project.is_some_and(|project| path.starts_with(project)) => {
            "This run is read-only, so the sandbox blocked its write. delegate.sandboxWritable never opens the project to it.".into()
        }
        Some(Hold::KernelInProject(_)) => format!(
            "The sandbox blocked a write beside the project. List the CLI's own folders in delegate.harnesses.{0}.stateFolders, or set delegate.harnesses.{0}.skipSandbox.",
            spec.harness().unwrap_or_default()
        ),
        _ => format!("The sandbox blocked a write. To allow it, add that path or its folder to delegate.sandboxWritable{}.", spec.on_host()),
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::supervisor::sandbox::{Access, Mechanism, Rules};
    use crate::testing::Folder;

    #[test]
    fn the_path_is_found_in_each_programs_wording() {
        let folder = Folder::made_by("mkdir project 'o ut' out");
        let root = folder.path().canonicalize().unwrap();
        let mut rules = Rules::everywhere(Access::ReadOnly);
        rules.set([root.join("project")], Access::Writable);
        rules.set([root.join("project/.git/config")], Access::Guarded);
        let sandbox = Sandbox { mechanism: Mechanism::Seatbelt, rules, temporary: None };
        let blocked = |call: &str, output: &str| {
            let lines = refusing_lines(&output.replace('@', root.to_str().unwrap()));
            let path = find(&sandbox, &root.join("project"), &root, call, &lines)?;
            Some(path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned())
        };
        for output in [
            "touch: cannot touch '@/o ut/x': Permission denied",
            "touch: cannot touch ‘../o ut/x’: Read-only file system",
            "touch: @/o ut/x: Operation not permitted",
            "/bin/bash: line 1: @/o ut/x: Read-only file system",
            "/bin/sh: 1: cannot create @/o ut/x: Permission denied",
            "Traceback\nPermissionError: [Errno 13] Permission denied: '@/o ut/x'",
            "Error: EROFS: read-only file system, open '@/o ut/x'",
            "Permission denied writing to file: @/o ut/x (EACCES)",
            "Unknown: FileSystem.writeFile (@/o ut/x)",
            "error: failed to create directory `@/o ut/x`\n\nCaused by:\n  Permission denied (os error 13)",
            "mv: can't move 'a' to '@/o ut/x': Permission denied",
        ] {
            assert_eq!(blocked("", output).as_deref(), Some("o ut/x"), "{output}");
        }
        assert_eq!(blocked("bash: cd ../out && echo >x", "bash: line 1: x: Permission denied").unwrap(), "out/x");
        assert_eq!(
            blocked("cd .. && cd ~/out && touch x", "touch: cannot touch 'x': Permission denied").unwrap(),
            "out/x"
        );
        let config = blocked("", "error: could not write config file .git/config: Device or resource busy");
        assert_eq!(config.unwrap(), "project/.git/config");
        for output in [
            "/bin/bash: line 1: ./run.sh: Permission denied",
            "git@example.invalid: Permission denied (publickey).",
            "ls: cannot access '@/out/x': No such file or directory",
        ] {
            assert_eq!(blocked("", output), None, "{output}");
        }
    }
}
