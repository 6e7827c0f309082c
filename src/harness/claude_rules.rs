//! Claude Code's `deny` and `ask` rules. They can only narrow a run, so they apply even if their file is not loaded.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config::{config_folder, home, read_json_config};
use super::unreadable::Unreadable;
use crate::dialect::json::items;
use crate::run::Env;
use crate::workspace;

const PROJECT_FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
const MANAGED_FOLDER: &str = if cfg!(windows) {
    r"C:\Program Files\ClaudeCode"
} else if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode"
} else {
    "/etc/claude-code"
};
const PATH_TOOLS: [&str; 3] = ["Read", "Edit", "Write"];

/// A settings file, and the folder from which its paths with one leading slash start.
type Source = (PathBuf, PathBuf);

fn sources(cwd: &Path, env: &Env) -> Vec<Source> {
    let user = config_folder(env, "CLAUDE_CONFIG_DIR", ".claude");
    let folders = workspace::folders_down_to(cwd).into_iter().filter(|folder| Some(*folder) != home(env));
    let of_project = folders.flat_map(|folder| PROJECT_FILES.map(|name| (folder.join(name), folder.to_owned())));
    [(user.join("settings.json"), user)].into_iter().chain(of_project).collect()
}

/// Splits a rule such as `Read(src/**)` into its tool and path. `None` for a rule that has no path.
fn path_rule(rule: &str) -> Option<(&str, &str)> {
    rule.trim().strip_suffix(')')?.split_once('(').filter(|(tool, _)| PATH_TOOLS.contains(tool))
}

/// As a rule writes it: `//home/me`, or `//c/Users/me`.
fn absolute(folder: &Path) -> String {
    let path = folder.to_string_lossy().replace('\\', "/");
    match path.split_once(':').filter(|(drive, _)| drive.len() == 1) {
        Some((drive, rest)) => format!("//{}{rest}", drive.to_lowercase()),
        None => format!("/{path}"),
    }
}

/// The path that a rule means by `//` and `rest`.
fn from_the_top(rest: &str) -> String {
    match rest.split_once('/').filter(|(drive, _)| cfg!(windows) && drive.len() == 1) {
        Some((drive, rest)) => format!("{}:/{rest}", drive.to_uppercase()),
        None => format!("/{rest}"),
    }
}

/// An organization's settings, which Claude Code itself loads under any flags.
fn managed_sources(folder: &Path) -> Vec<Source> {
    let parts = std::fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let parts = parts.map(|entry| entry.path()).filter(|file| file.extension().is_some_and(|ending| ending == "json"));
    parts.chain([folder.join("managed-settings.json")]).map(|file| (file, folder.to_owned())).collect()
}

/// The `deny` or `ask` rules of all sources. A path that is relative to its source's folder is made absolute.
fn rules_of(kind: &str, sources: &[Source]) -> Result<Vec<String>, String> {
    let mut rules = Vec::new();
    for (file, anchor) in sources {
        let settings = Value::from(read_json_config(file)?);
        let anchored = |rule: &str| match path_rule(rule) {
            Some((tool, path)) if path.starts_with('/') && !path.starts_with("//") => {
                format!("{tool}({}{path})", absolute(anchor))
            }
            _ => rule.to_owned(),
        };
        rules.extend(items(&settings["permissions"][kind]).filter_map(Value::as_str).map(anchored));
    }
    Ok(rules)
}

/// The value of `permissions` for a run in `cwd`, which is `origin` or its place in a private copy.
pub fn narrowing(origin: &Path, cwd: &Path, env: &Env) -> Result<Value, String> {
    // A copy lacks ignored settings files, so the project's are read, and their path rules are repeated for the copy.
    let (sources, [project, copy]) =
        (sources(origin, env), [origin, cwd].map(|place| absolute(workspace::root(place)) + "/"));
    let with_copy = |kind| {
        let rules = rules_of(kind, &sources)?;
        let moved = rules
            .iter()
            .filter(|rule| project != copy && rule.contains(&project))
            .map(|rule| rule.replace(&project, &copy));
        Ok::<_, String>(moved.chain(rules.iter().cloned()).collect::<Vec<_>>())
    };
    Ok(json!({"deny": with_copy("deny")?, "ask": with_copy("ask")?}))
}

pub fn unreadable(cwd: &Path, env: &Env) -> Result<Unreadable, String> {
    unreadable_by(&[sources(cwd, env), managed_sources(Path::new(MANAGED_FOLDER))].concat(), cwd, env)
}

fn unreadable_by(sources: &[Source], cwd: &Path, env: &Env) -> Result<Unreadable, String> {
    let below = |folder: &Path, rest: &str| format!("{}/{rest}", glob::Pattern::escape(&folder.to_string_lossy()));
    let glob = |path: &str| match (path.strip_prefix("//"), path.strip_prefix("~/").zip(home(env))) {
        (Some(rest), _) => from_the_top(rest),
        (_, Some((rest, home))) => below(home, rest),
        // Claude's own matching lets a relative path start at any depth, and a diff covers the whole repository.
        _ => below(workspace::root(cwd), &format!("**/{}", path.trim_start_matches("./"))),
    };
    let denied = rules_of("deny", sources)?;
    let reading = denied.iter().filter_map(|rule| path_rule(rule)).filter(|(tool, _)| *tool == "Read");
    Ok(Unreadable::of_globs(reading.map(|(_, path)| glob(path))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_rule_covers_the_same_files_wherever_it_is_written() {
        let folder = Folder::made_by(
            r#"git init -q project; git init -q copy; mkdir -p home/.claude project/.claude project/api
            echo '{"permissions": {"deny": ["Read(*.pem)", "Read(~/notes)", "Bash(rm *)"]}}' > home/.claude/settings.json
            echo '{"permissions": {"deny": ["Read(./customers.csv)", "Edit(a.txt)"]}}' > project/.claude/settings.json
            echo '{"permissions": {"deny": ["Read(/secrets/**)"], "allow": ["Bash"]}}' > project/.claude/settings.local.json"#,
        );
        let [project, copy, home] = ["project", "copy", "home"].map(|name| folder.path().join(name));
        let env = Env::from([("HOME".into(), home.display().to_string())]);
        let rules = unreadable(&project, &env).unwrap();
        let names = ["customers.csv", "in/key.pem", "secrets/a/b", "in/secrets/a", "a.txt", "notes"];
        assert_eq!(names.map(|name| rules.covers(&project, name)), [true, true, true, false, false, false]);
        assert!(unreadable(&project.join("api"), &env).unwrap().covers(&project, "customers.csv"));
        let narrowing = narrowing(&project, &copy, &env).unwrap();
        assert_eq!(
            (&narrowing["deny"][0], &narrowing["allow"]),
            (&json!(format!("Read(/{}/secrets/**)", copy.display())), &Value::Null)
        );
    }

    #[test]
    fn an_organizations_rules_count_too() {
        let folder = Folder::made_by(
            r#"git init -q project; mkdir -p managed/managed-settings.d
            echo '{"permissions": {"deny": ["Read(*.pem)"]}}' > managed/managed-settings.json
            echo '{"permissions": {"deny": ["Read(*.csv)"]}}' > managed/managed-settings.d/10-data.json"#,
        );
        let project = folder.path().join("project");
        let rules = unreadable_by(&managed_sources(&folder.path().join("managed")), &project, &Env::new()).unwrap();
        assert_eq!(["a.pem", "b.csv", "c.txt"].map(|name| rules.covers(&project, name)), [true, true, false]);
    }

    #[test]
    fn a_windows_folder_is_written_as_claude_reads_it() {
        assert_eq!(absolute(Path::new(r"C:\Users\me")), "//c/Users/me");
    }
}
