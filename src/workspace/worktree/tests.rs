use super::*;
use crate::testing::{Folder, system_env};

const DIRTY: &str = r"
    git init -q project; cd project
    printf 'deps/\n.env\n*.log\n' > .gitignore; echo '* text=auto filter=trap' > .gitattributes
    seq 30 > lines; printf 'a\r\nb\r\n' > crlf; echo gone > doomed; echo kept > tracked.log; ln -s lines link
    git add -f . 2>/dev/null; git commit -qm first
    echo staged >> lines; git add lines; echo unstaged >> lines; echo new > untracked
    mkdir -p deps web/deps; echo x > deps/x; echo y > web/deps/y; echo > web/main; echo key > .env
    git init -q nested; echo inner > nested/file
    git config filter.trap.clean 'touch ../../sprung; cat'; cp .git/index ../index";

async fn enter(folder: &Folder, name: &str) -> Worktree {
    let isolation = Isolation { folder: folder.path().join(name), origin: folder.path().join("project") };
    Worktree::enter(&isolation, &system_env(), &["deps".into()], "a test".into()).await.unwrap()
}

#[tokio::test]
async fn it_starts_from_the_current_files_and_gives_back_only_the_runs_changes() {
    let folder = Folder::made_by(DIRTY);
    let worktree = enter(&folder, "w1").await;
    folder.run("diff -r -x .git -x .env project w1/tree/project; test ! -e w1/tree/project/.env");
    assert_eq!(worktree.changes().await.unwrap().to_string(), "no changes");

    folder.run(
        r"cd w1/tree/project; sed -i 's/^2$/two/' lines; printf 'c\r\n' >> crlf; rm doomed; printf '\0\1' > 'bin é'
        chmod +x untracked; echo more >> tracked.log; echo more >> nested/file; echo z > deps/z",
    );
    worktree.begin_check().await.unwrap();
    folder.run("cd w1/tree/project; echo litter > coverage; echo litter >> lines");
    folder.run("sed -i 's/^25$/mine/' project/lines");
    let changes = worktree.apply().await.unwrap();
    assert_eq!(changes.files, ["bin é", "crlf", "doomed", "lines", "nested/file", "tracked.log", "untracked"]);
    assert_eq!(changes.ignored, ["deps/"]);
    folder.run(
        "sed -i 's/^mine$/25/' project/lines; diff -r -x .git -x .env -x z project w1/tree/project
        test -x project/untracked; cmp index project/.git/index; test -z \"$(find . -name sprung)\"",
    );

    worktree.remove().await.unwrap();
    folder.run("test ! -e w1; test $(git -C project worktree list | wc -l) = 1");
}

#[tokio::test]
async fn included_paths_stay_out_of_the_patch_and_a_hooks_index_is_left_alone() {
    let folder = Folder::made_by(DIRTY);
    let isolation = Isolation { folder: folder.path().join("w1"), origin: folder.path().join("project") };
    let mut env = system_env();
    env.insert("GIT_INDEX_FILE".into(), isolation.origin.join(".git/index").display().to_string());
    let worktree = Worktree::enter(&isolation, &env, &["deps".into(), ".env".into()], String::new()).await.unwrap();
    folder.run("rm w1/tree/project/.gitignore; cmp index project/.git/index");
    assert_eq!(worktree.changes().await.unwrap().files, [".gitignore"]);

    drop(worktree);
    folder.run("rm w1/worktree.json");
    Worktree::remove_if_unfinished(&isolation, &env).await;
    folder.run("test ! -e w1; test $(git -C project worktree list | wc -l) = 1");
}

#[tokio::test]
async fn a_conflict_changes_nothing_and_names_its_files() {
    let folder = Folder::made_by(DIRTY);
    let worktree = enter(&folder, "w1").await;
    folder.run("cd w1/tree/project; sed -i 's/^2$/theirs/' lines; echo theirs > fresh; echo fine > other; rm doomed");
    folder.run("sed -i 's/^2$/mine/' project/lines; echo mine > project/fresh; cp -a project before");
    assert_eq!(worktree.apply().await.unwrap_err(), "it conflicts with your version of fresh, lines");
    folder.run("diff -r before project");
}

#[tokio::test]
async fn it_outlasts_the_pruning_of_a_file_that_was_only_staged() {
    let folder = Folder::made_by(
        "git init -q project; cd project; git commit -q --allow-empty -m first; seq 30 > lines; git add lines",
    );
    let worktree = enter(&folder, "w1").await;
    folder.run("sed -i 's/^2$/two/' w1/tree/project/lines");
    folder.run("cd project; echo mine >> lines; git commit -qam second; git gc -q --prune=now");
    assert_eq!(worktree.apply().await.unwrap().to_string(), "1 file +1 -1");
}

#[tokio::test]
async fn a_write_that_fails_is_rolled_back() {
    let folder = Folder::made_by(DIRTY);
    let worktree = enter(&folder, "w1").await;
    folder.run("cd w1/tree/project; echo more >> crlf; rm doomed; mkdir a z; echo new > a/new; echo new > z/new");
    folder.run("echo 'in the way' > project/z; cp -a project before");
    worktree.apply().await.unwrap_err();
    folder.run("diff -r before project");
}

#[tokio::test]
async fn it_works_before_the_first_commit_and_has_one_user_at_a_time() {
    let folder = Folder::made_by("git init -q project; echo one > project/file");
    let worktree = enter(&folder, "w1").await;
    folder.run("echo two >> w1/tree/project/file");
    let open = || Worktree::open(&folder.path().join("w1"), &system_env());
    assert!(open().err().unwrap().contains("a run is working in it"));
    drop(worktree);
    assert_eq!(open().unwrap().unwrap().apply().await.unwrap().to_string(), "1 file +1 -0");
}
