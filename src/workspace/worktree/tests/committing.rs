use super::*;
use crate::workspace::Filters;

const IDENTITY: &str = "git config user.name Owner; git config user.email owner@example.invalid";
const USERS_WORK: &str =
    "git diff --cached -U0 | grep '^[+-]'; echo; git diff -U0 | grep '^[+-]'; git status -s; git stash list";

impl Scene {
    async fn commit(&self) -> Result<Option<String>, String> {
        let committer = self.project.committer(Filters::Run).await?;
        self.open().await.apply_for(Some(&committer)).await.map_err(|error| error.to_string())?;
        self.commit_again().await
    }

    async fn commit_again(&self) -> Result<Option<String>, String> {
        let apply = self.project.applies().pop().unwrap();
        self.project.committer(Filters::Run).await?.commit(&apply.rewrite(), "The task\n", |_| Ok(())).await
    }
}

#[tokio::test]
async fn a_commit_holds_the_runs_changes_and_the_users_work_stays_staged_and_unstaged() {
    let scene = Scene::with_copy(&format!("{LIVED_IN}; {IDENTITY}")).await;
    let before = scene.user(USERS_WORK);
    scene.run("edit s/^3$/three/ lines; rm doomed; mkdir -p doomed; echo x > 'doomed/a b'; chmod +x tracked.log; ln -sfn crlf link; printf 'a\\r\\nb\\r\\nc\\r\\n' > crlf");
    let commit = scene.commit().await.unwrap().unwrap();
    assert_eq!(scene.user(USERS_WORK), before);
    assert_eq!(scene.user("git log -1 --format='%H %an %cn %s'"), format!("{commit} Owner Owner The task\n"));
    let changes = scene
        .user("git show --format= --no-renames --numstat; git ls-tree --format='%(objectmode)' HEAD link tracked.log");
    let expected =
        "1\t0\tcrlf\n0\t1\tdoomed\n1\t0\tdoomed/a b\n1\t1\tlines\n1\t1\tlink\n0\t0\ttracked.log\n120000\n100755\n";
    assert_eq!(changes, expected);
    assert_eq!((scene.commit_again().await, scene.user(USERS_WORK)), (Ok(None), before));
}

#[tokio::test]
async fn what_one_commit_cannot_hold_is_refused_before_any_file_changes() {
    for (user, run, fault) in [
        (":", "edit s/unstaged/mine/ lines", "your uncommitted work in lines"),
        (":", "edit s/^staged/mine/ lines", "your uncommitted work in lines"),
        (":", "echo more >> untracked", "your uncommitted work in untracked"),
        (":", "rm untracked", "your uncommitted work in untracked"),
        (":", "seq 30 > lines", "your uncommitted work in lines"),
        (":", "edit '/^unstaged/d; s/^3$/three/' lines", "your uncommitted work in lines"),
        ("git config commit.gpgSign true; git config gpg.program false", "echo x > new", "cannot be signed"),
        (":", "echo more >> nested/file", "a repository of its own"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "echo x > new", "a git merge is under way"),
        ("git config --unset user.email; git config user.useConfigOnly true", "echo x > new", "user.email"),
    ] {
        let scene = Scene::with_copy(&format!("{LIVED_IN}; {IDENTITY}")).await;
        scene.user(user);
        scene.run(run);
        let state = format!("{USERS_WORK}; git rev-parse HEAD; cat untracked nested/file");
        let before = scene.user(&state);
        assert!(scene.commit().await.unwrap_err().contains(fault), "{run}");
        assert_eq!(scene.user(&state), before);
    }
}

#[tokio::test]
async fn a_bisect_that_begins_during_the_check_gets_no_commit() {
    let scene = Scene::with_copy(&format!("{LIVED_IN}; {IDENTITY}")).await;
    scene.run("echo x > new");
    let committer = scene.project.committer(Filters::Run).await.unwrap();
    scene.user("git bisect start");
    let refusal = scene.open().await.apply_for(Some(&committer)).await.err().unwrap();
    assert!(refusal.to_string().contains("a git bisect is under way"), "{refusal}");
    assert_eq!(scene.user("git status -s new"), "");
}

#[tokio::test]
async fn a_filtered_file_is_committed_as_git_would_store_it_and_only_in_a_trusted_project() {
    let filter = "echo 'secret filter=hide' > .gitattributes; git config filter.hide.clean 'tr a-z n-za-m'";
    let scene = Scene::with_copy(&format!("git init -q project; cd project; {IDENTITY}; {filter}")).await;
    scene.run("echo plain > secret");
    assert!(scene.project.committer(Filters::Skip).await.err().unwrap().contains("once you trust it"));
    scene.commit().await.unwrap();
    assert_eq!(scene.user("git cat-file blob HEAD:secret; git status -s"), "cynva\n?? .gitattributes\n");
}

#[tokio::test]
async fn a_commit_that_was_cut_short_is_made_once_when_it_is_tried_again() {
    let scene = Scene::with_copy(&format!("{LIVED_IN}; {IDENTITY}")).await;
    let before = scene.user(USERS_WORK);
    scene.run("edit s/^3$/three/ lines");
    scene.user("touch .git/refs/heads/main.lock");
    assert!(scene.commit().await.unwrap_err().contains("update-ref"));
    scene.user("rm .git/refs/heads/main.lock");
    let commit = scene.commit_again().await.unwrap().unwrap();
    assert!(scene.project.committer(Filters::Run).await.unwrap().has(&commit).await);
    assert_eq!((scene.user("git rev-list --count HEAD"), scene.user(USERS_WORK)), ("2\n".into(), before));
}

#[tokio::test]
async fn a_file_that_is_stored_with_crlf_stays_so_and_hidden_edits_stay_hidden() {
    let files = r"printf 'a\r\nb\r\n' > dos; seq 30 | tee skipped > assumed; git add .; git commit -qm first";
    let hide = "git update-index --skip-worktree skipped; git update-index --assume-unchanged assumed";
    let rest = format!("git config core.autocrlf input; {hide}; echo mine | tee -a skipped >> assumed");
    let scene = Scene::with_copy(&format!("git init -q project; cd project; {IDENTITY}; {files}; {rest}")).await;
    scene.run(r"printf 'c\r\n' >> dos; edit s/^3$/three/ skipped; edit s/^3$/three/ assumed");
    scene.commit().await.unwrap();
    assert_eq!(scene.user("git show --format= --numstat"), "1\t1\tassumed\n1\t0\tdos\n1\t1\tskipped\n");
    assert_eq!(scene.user("git status -s; git ls-files -v"), "h assumed\nH dos\nS skipped\n");
}

#[cfg(unix)]
#[tokio::test]
async fn a_trusted_projects_own_program_signs() {
    let signer = r#"printf '#!/bin/sh\ncat >/dev/null; echo SIGNED; printf "\\n[GNUPG:] SIG_CREATED " >&2' > ../sign"#;
    let config = "chmod +x ../sign; git config commit.gpgSign true; git config gpg.program \"$PWD/../sign\"";
    let scene = Scene::with_copy(&format!("git init -q project; cd project; {IDENTITY}; {signer}; {config}")).await;
    scene.run("echo x > new");
    scene.commit().await.unwrap();
    assert!(scene.user("git cat-file commit HEAD").contains("gpgsig SIGNED"));
}
