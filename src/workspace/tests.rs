use std::fs;

use super::changes::{self, Patch};
use super::instructions::Instructions;
use super::*;
use crate::testing::{Folder, system_env};

async fn git(folder: &Folder) -> Git {
    Git::open(folder.path(), &system_env()).await.unwrap()
}

fn paths(patches: &[Patch]) -> Vec<&str> {
    patches.iter().map(Patch::path).collect()
}

#[tokio::test]
async fn uncommitted_changes_are_the_staged_the_unstaged_and_the_untracked() {
    let repo = Folder::made_by(
        "git init -q; for f in staged unstaged undone touched; do echo old > $f; done; echo ignored > .gitignore
         git add .; git commit -qm one; echo new | tee staged unstaged undone ignored 'naïve file'
         git add staged undone; echo old > undone; touch -t 200101010000 touched
         printf '\\0' > blob; ln -s /etc/passwd link; git init -q nested",
    );
    let index = fs::read(repo.path().join(".git/index")).unwrap();
    let patches = changes::uncommitted(&git(&repo).await).await.unwrap();
    assert_eq!(paths(&patches), ["staged", "unstaged", "undone", "blob", "link", "naïve file", "nested/"]);
    assert!(patches[3].0.ends_with("not shown: binary\n"));
    assert!(patches[4].0.ends_with("+/etc/passwd\n"));
    assert!(patches[5].0.ends_with("@@ -0,0 +1,1 @@\n+new\n"));
    assert_eq!(fs::read(repo.path().join(".git/index")).unwrap(), index);
}

#[tokio::test]
async fn a_repository_without_a_commit_has_changes_too() {
    let repo = Folder::made_by("git init -q; echo a > a; echo b > b; git add a");
    assert_eq!(paths(&changes::uncommitted(&git(&repo).await).await.unwrap()), ["a", "b"]);
}

#[tokio::test]
async fn a_branch_is_taken_from_its_merge_base() {
    let repo = Folder::made_by(
        "git init -qb master; add() { echo x > $1; git add .; git commit -qm $1; }
         add base; git checkout -qb topic; add ours; add regretted; git checkout -q master; add theirs
         git checkout -q topic; rm regretted; git update-ref refs/remotes/origin/release/2 master",
    );
    let git = git(&repo).await;
    assert_eq!(changes::default_branch(&git).await.unwrap().as_deref(), Some("master"));
    for base in ["master", "release/2"] {
        assert_eq!(paths(&changes::of_branch(&git, base).await.unwrap()), ["ours"]);
    }
    assert!(changes::of_branch(&git, "--output=x").await.unwrap_err().contains("no branch or commit"));
}

#[tokio::test]
async fn git_runs_no_command_from_the_repository() {
    let repo = Folder::made_by(
        r#"git init -q; echo '* filter=f diff=d' > .gitattributes; echo old > a; git add .; git commit -qm one; echo new > a
         for key in filter.f.clean diff.d.textconv diff.d.command diff.external core.fsmonitor; do
           git config $key "touch $PWD/.git/ran; cat /dev/null"; done; git config filter.f.required true"#,
    );
    let ran = repo.path().join(".git/ran");
    let git = git(&repo).await;
    assert!(changes::uncommitted(&git).await.unwrap()[0].0.ends_with("-old\n+new\n"));
    // As a model would type it, without our flags.
    assert!(git.output(&["diff"]).await.unwrap().ends_with(b"-old\n+new\n"));
    git.output(&["status"]).await.unwrap();
    assert!(!ran.exists());
    repo.run("git status");
    assert!(ran.exists(), "the trap must be live");
}

#[test]
fn instructions_follow_imports_but_stay_in_the_project() {
    let folder = Folder::made_by(
        "mkdir p; echo SECRET > key; cd p; echo 'See @AGENTS.md @../key @link' > CLAUDE.md; ln -s ../key link
         echo 'Use tabs. @CLAUDE.md' > AGENTS.md",
    );
    let project = folder.path().join("p");
    let mut instructions = Instructions::default();
    assert!(instructions.add(&project.join("CLAUDE.md"), &project));
    let text = instructions.text().unwrap();
    assert_eq!((text.matches("Use tabs").count(), text.contains("SECRET")), (1, false));
}

#[test]
fn only_new_empty_folders_are_litter() {
    let folder = Folder::made_by("mkdir old");
    let litter = Litter::watch(folder.path(), &["old", "used", "new/inner", "new"]);
    folder.run("mkdir -p used new/inner; touch used/file");
    drop(litter);
    assert_eq!(["old", "used", "new"].map(|name| folder.path().join(name).exists()), [true, true, false]);
}

#[tokio::test]
async fn a_removed_folder_and_a_new_mode_count_as_changes() {
    for change in [":", "rm -r src/a", "rm src/a/file", "chmod +x src/b/file"] {
        let folder = Folder::made_by("git init -q; mkdir -p src/a src/b; touch src/a/file src/b/file; git add .");
        let since = std::time::SystemTime::now();
        // The file system's clock moves in steps.
        folder.run(&format!("sleep 0.05; {change}"));
        let has_changed = inventory::has_changed(folder.path(), &system_env(), since, |_| false).await;
        assert_eq!(has_changed, Ok(change != ":"), "{change}");
    }
}

#[tokio::test]
async fn a_commit_a_setting_and_a_hook_show_in_a_linked_worktree_too() {
    let folder =
        Folder::made_by("git init -q main; cd main; git commit -qm first --allow-empty; git worktree add -q ../linked");
    let (linked, env) = (folder.path().join("linked"), system_env());
    let before = inventory::Snapshot::take(&linked, &env).await.unwrap();
    folder.run("cd linked; git commit -qm more --allow-empty; git config a.b c; mkdir -p ../main/.git/hooks; touch ../main/.git/hooks/new");
    let changed = before.differences(&inventory::Snapshot::take(&linked, &env).await.unwrap());
    let changed: Vec<_> = changed.iter().map(|name| name.replace('\\', "/")).collect();
    assert_eq!(changed, [".git/config", ".git/hooks/new", ".git/logs/HEAD"]);
}
