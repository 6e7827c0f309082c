//! The instruction files that Claude Code reads by hand, and that a tier's flags keep it from reading.

use std::path::{Path, PathBuf};

use super::Setup;
use super::config::home;
use crate::run::{Permission, limits};
use crate::workspace::instructions::Instructions;
use crate::workspace::{self, Git};

const FILES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];

/// `approves_imports` is the user's answer when Claude asked whether this project may import files from outside it.
pub async fn instructions(setup: &Setup<'_>, user_folder: &Path, approves_imports: bool) -> Instructions {
    let (cwd, anywhere) = (&setup.spec.cwd, Instructions::anywhere());
    let (root, mut instructions) = (workspace::root(cwd), Instructions::with_home(home(setup.env)));
    if setup.permission == Permission::Readonly {
        instructions.add(&user_folder.join("CLAUDE.md"), anywhere);
        add_rules(&mut instructions, &user_folder.join("rules"), anywhere);
    }
    // A private copy lies elsewhere, so even a trusted run would miss what is above the project.
    if !setup.loads_project_config || setup.spec.isolation.is_some() {
        let above: Vec<_> = workspace::root(setup.spec.origin()).ancestors().skip(1).collect();
        for folder in above.into_iter().rev() {
            // In the home folder, `.claude` holds the user's own files.
            let is_home = folder.join(".claude") == user_folder;
            for name in FILES.iter().filter(|name| !(is_home && name.starts_with(".claude"))) {
                instructions.add(&folder.join(name), folder);
            }
            if !is_home {
                add_rules(&mut instructions, &folder.join(".claude/rules"), folder);
            }
        }
    }
    if setup.loads_project_config {
        return instructions;
    }
    let boundary = if approves_imports { anywhere } else { root };
    for folder in workspace::folders_down_to(cwd) {
        if !FILES.map(|name| instructions.add(&folder.join(name), boundary)).contains(&true) {
            instructions.add(&folder.join("AGENTS.md"), boundary);
        }
        add_rules(&mut instructions, &folder.join(".claude/rules"), boundary);
    }
    nested(setup).await.iter().for_each(|file| instructions.add_for_its_folder(file, boundary));
    instructions
}

fn add_rules(instructions: &mut Instructions, folder: &Path, boundary: &Path) {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.take(limits::FILES_IN_AN_AGENT_FOLDER).flatten() {
        if entry.path().extension().is_some_and(|ending| ending == "md") {
            instructions.add(entry.path(), boundary);
        }
    }
}

/// The tracked `CLAUDE.md` files below the run's folder. Looking for untracked ones would read the whole tree.
async fn nested(setup: &Setup<'_>) -> Vec<PathBuf> {
    let cwd = &setup.spec.cwd;
    let listed = async { Git::plain(cwd, setup.env)?.paths(&["ls-files", "-z", "--", "*/CLAUDE.md"]).await };
    let names = if workspace::is_in_git(cwd) { listed.await.unwrap_or_default() } else { Vec::new() };
    names.into_iter().map(|name| cwd.join(name)).collect()
}
