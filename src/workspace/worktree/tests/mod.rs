//! Worktrees on real repositories. Wherever git can give the right answer, the test asks git.

mod applying;
mod committing;
mod copying;
#[cfg(unix)]
mod random_edits;
mod updating;

use super::*;
use crate::run::Changes;
use crate::testing::{Folder, system_env};

/// A project in use: a stash, staged, unstaged, untracked and ignored files, a nested repository and a filter.
const LIVED_IN: &str = r"
    git init -qb main project; cd project
    printf 'deps/\n.env\n*.log\n' > .gitignore; echo '* text=auto filter=trap' > .gitattributes
    seq 30 > lines; printf 'a\r\nb\r\n' > crlf; echo gone > doomed; echo kept > tracked.log; ln -s lines link
    git add -f . 2>/dev/null; git commit -qm first; git tag v1
    echo stashed >> doomed; git stash -q
    echo staged >> lines; git add lines; echo unstaged >> lines; echo new > untracked
    mkdir -p deps web/deps; echo x > deps/x; echo y > web/deps/y; echo > web/main; echo key > .env
    git init -q nested; echo inner > nested/file
    git config filter.trap.clean 'touch ../sprung; cat'";

/// `sed -i`, which Apple's `sed` spells differently.
const EDIT: &str = r#"edit() { sed "$1" "$2" > ../edited; cat ../edited > "$2"; rm ../edited; }"#;

struct Scene {
    folder: Folder,
    project: Worktrees,
    isolation: Isolation,
}

impl Scene {
    /// `script` makes the folder `project`.
    fn new(script: &str) -> Self {
        let folder = Folder::made_by(script);
        let origin = folder.path().join("project");
        let project = Worktrees::new(&Home::new(folder.path().join("agent")), &origin, &system_env());
        Self { isolation: Isolation::own(project.folder().join(new_name()), origin), folder, project }
    }

    async fn with_copy(script: &str) -> Self {
        let scene = Self::new(script);
        scene.enter().await;
        scene
    }

    async fn enter(&self) -> Worktree {
        self.project.enter(&self.isolation, Wanted { include: vec!["deps".into()], ..Wanted::default() }).await.unwrap()
    }

    async fn open(&self) -> Worktree {
        self.project.open(&self.isolation.folder).await.unwrap().unwrap()
    }

    async fn changes(&self) -> Changes {
        self.open().await.changes().await.unwrap()
    }

    async fn apply(&self) -> Result<Applied, String> {
        self.open().await.apply().await.map_err(|error| error.to_string())
    }

    async fn undo(&self) -> Result<(), String> {
        let undone =
            self.project.undo(self.project.applies().pop().unwrap()).await.map_err(|error| error.to_string())?;
        undone.worktree.map(drop)
    }

    fn user(&self, script: &str) -> String {
        self.folder.run(&format!("{EDIT}; cd '{}'; {script}", self.isolation.origin.display()))
    }

    fn run(&self, script: &str) -> String {
        self.folder.run(&format!("{EDIT}; cd '{}'; {script}", cwd(&self.isolation).display()))
    }

    /// Every name, mode and byte of the project, its `.git` included.
    fn project_state(&self) -> Vec<(PathBuf, String)> {
        state_of(&self.isolation.origin)
    }
}

fn state_of(root: &Path) -> Vec<(PathBuf, String)> {
    let describe = |path: PathBuf| {
        let (full, found) = (root.join(&path), root.join(&path).symlink_metadata().unwrap());
        let content = match full.read_link() {
            Ok(target) => format!("-> {}", target.display()),
            Err(_) => format!("{:?} {}", found.permissions(), std::fs::read(&full).unwrap_or_default().escape_ascii()),
        };
        (path, content)
    };
    disk::walk(root).unwrap().into_keys().map(describe).collect()
}
