//! Where a path that a worker names really leads.

use std::path::{Component, Path, PathBuf};

/// Folders and files that get commands run or rules widened.
pub const CONFIG_FOLDERS: [&str; 21] = [
    ".git",
    ".pi",
    ".claude",
    ".codex",
    ".agents",
    ".opencode",
    ".omp",
    ".gemini",
    ".amp",
    ".devin",
    ".qwen",
    ".kimi-code",
    ".cursor/cli.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".github/agents",
    ".github/copilot",
    ".github/hooks",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];
pub const IN_THE_PROJECT: &str =
    "That path is in the user's own project. This run works in a private copy, so change the file there.";
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Inside,
    /// Inside, but in one of [`CONFIG_FOLDERS`] or of the files that the settings declare executable.
    Configuration,
    Outside,
}

/// `path` with every link followed, also where its end does not exist yet. `None` for a loop of links.
pub fn resolved(path: &Path) -> Option<PathBuf> {
    let (mut done, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    while let Some(part) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        match part {
            Component::ParentDir => _ = done.pop(),
            Component::CurDir => {}
            _ => done.push(part),
        }
        if let Ok(target) = done.read_link() {
            links += 1;
            done.pop();
            after = target.join(after);
        }
        rest = Some(after).filter(|_| links <= MOST_LINKS)?;
    }
    Some(done)
}

/// Resolves `..` without following links, as some tools do before they open a path.
pub fn tidied(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut done, part| {
        match part {
            Component::ParentDir => _ = done.pop(),
            _ => done.push(part),
        }
        done
    })
}

/// Where an absolute path leads once its links are followed, in relation to the workspace's `roots`.
pub fn of_path(path: &Path, roots: &[&Path]) -> Reach {
    locate(path, roots, &[])
}

fn locate(path: &Path, roots: &[&Path], executable_files: &[String]) -> Reach {
    let Some(path) = resolved(path) else { return Reach::Outside };
    let at_any_depth = |name: &String| glob::Pattern::new(&format!("**/{}", name.trim_end_matches('/')));
    let declared: Vec<_> = executable_files.iter().flat_map(at_any_depth).collect();
    let options = glob::MatchOptions { case_sensitive: false, require_literal_separator: true, ..Default::default() };
    let is_config = |path: &Path| {
        let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
        CONFIG_FOLDERS.iter().any(|name| path.ends_with(name))
            || declared.iter().any(|pattern| pattern.matches_path_with(&path, options))
    };
    let within = |root: &&Path| {
        let inner = path.strip_prefix(resolved(root)?).ok()?;
        Some(if inner.ancestors().any(is_config) { Reach::Configuration } else { Reach::Inside })
    };
    roots.iter().filter_map(within).min().unwrap_or(Reach::Outside)
}

/// Where a path in a tool call leads. Tools read a path in different ways, and the one that reaches furthest counts.
/// The first of `roots` is the run's folder.
pub fn of_name(name: &str, roots: &[&Path], executable_files: &[String]) -> Reach {
    // Tools expand or strip these, each in its own way.
    let is_odd = name.starts_with(['~', '@', '[', ':', '"', '\''])
        || name.contains(":/") && !Path::new(name).is_absolute()
        || name != name.trim()
        || name.contains(|c: char| c.is_control() || c.is_whitespace() && c != ' ');
    let Some(cwd) = roots.first().filter(|_| !is_odd) else { return Reach::Outside };
    // omp reads `a.zip:b` as a file in an archive.
    let readings =
        [name, name.split(':').next().filter(|start| start.len() > 1).unwrap_or(name)].map(|name| cwd.join(name));
    readings
        .iter()
        .flat_map(|path| [path, &tidied(path)].map(|path| locate(path, roots, executable_files)))
        .max()
        .unwrap_or(Reach::Outside)
}

/// Each place where one of pi's tools may take `name` to lead, in lower case, since some file systems ignore case.
pub fn readings(name: &str, cwd: &Path, home: &Path) -> Vec<PathBuf> {
    let name = name.replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ");
    let name = name.trim_start_matches('@');
    let name = name.strip_prefix("file://").map_or(name.into(), |url| {
        percent_encoding::percent_decode_str(url.trim_start_matches("localhost")).decode_utf8_lossy()
    });
    let in_home = ["~/", "$HOME/"].iter().find_map(|start| name.strip_prefix(start)).map(|rest| home.join(rest));
    let path = in_home.unwrap_or_else(|| cwd.join(name.trim_start_matches("$PWD/")));
    let tidied = tidied(&path);
    [resolved(&path), resolved(&tidied), Some(tidied)].into_iter().flatten().map(|path| folded(&path)).collect()
}

pub fn folded(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

/// For a run that works in a copy at `cwd`: whether `name` leads into the user's own project, which holds `origin`.
pub fn leads_into_project(name: &str, cwd: &Path, origin: &Path, home: &Path) -> bool {
    let [copy, project] = [cwd, origin].map(|place| readings(".", super::root(place), home));
    let is_in = |path: &PathBuf, roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
    // The copy lies inside the project if that is the home folder.
    readings(name, cwd, home).iter().any(|path| is_in(path, &project) && !is_in(path, &copy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn no_spelling_hides_that_a_path_leads_from_a_copy_into_the_project() {
        let folder =
            Folder::made_by(r#"git init -q 'my app'; git init -q copy; mkdir copy/in; ln -s "$PWD/my app" copy/link"#);
        let (home, shown) = (folder.path(), folder.path().display());
        let leads = |name: &str| leads_into_project(name, &home.join("copy/in"), &home.join("my app"), home);
        for name in [
            "../link/a",
            "../../my app/a",
            "~/my app/a",
            "@~/my\u{a0}app/.git/config",
            &format!("file://{shown}/my%20app/a"),
        ] {
            assert!(leads(name), "{name}");
        }
        assert!(!leads("a") && !leads("../a") && !leads("/tmp/a"));
    }

    #[test]
    fn links_and_odd_names_do_not_hide_where_a_write_lands() {
        let folder = Folder::made_by(
            "mkdir -p project/a/b extra outside; cd project
             ln -s ../outside out; ln -s ../outside/new dangling; ln -s a/b deep; ln -s .git/hooks hooks; ln -s loop loop",
        );
        let roots = ["project", "extra"].map(|name| folder.path().join(name));
        let declared = ["kilo.json*", ".cline/hooks/"].map(String::from);
        let reach = |name: &str| of_name(name, &[&roots[0], &roots[1]], &declared);
        for name in ["new/file", "./a/../x", "deep/x", "../extra/x", "./@types/x", "a b", ".github/x", ".cline/x"] {
            assert_eq!(reach(name), Reach::Inside, "{name}");
        }
        for name in [
            ".git/config",
            ".github/agents/a.md",
            "a/.Claude/settings.json",
            "hooks/pre-commit",
            "Kilo.jsonc",
            "a/.cline/hooks/x",
        ] {
            assert_eq!(reach(name), Reach::Configuration, "{name}");
        }
        for name in [
            "../x",
            "/etc/x",
            "out/x",
            "dangling",
            "deep/../../x",
            "out/../x",
            "loop",
            "~/x",
            "@/x",
            "ssh://h/x",
            "dangling:x",
            "a\n",
        ] {
            assert_eq!(reach(name), Reach::Outside, "{name}");
        }
    }
}
