use super::*;

#[tokio::test]
async fn only_the_runs_changes_are_applied_and_undo_gives_them_back() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run(
        r"edit s/^2$/two/ lines; printf 'c\r\n' >> crlf; rm doomed; printf '\0\1' > 'bin é'; ln -sf crlf link
        chmod +x untracked; echo more >> tracked.log; echo more >> nested/file; echo z > deps/z",
    );
    scene.user("edit s/^5$/mine/ lines; chmod 600 crlf");
    let before = scene.project_state();
    let Applied { changes, kept, .. } = scene.apply().await.unwrap();
    assert_eq!(changes.files, ["bin é", "crlf", "doomed", "lines", "link", "nested/file", "tracked.log", "untracked"]);
    assert_eq!((changes.deleted.to_string(), changes.uncommitted.count), ("doomed".into(), 0));
    assert_eq!((changes.ignored, kept), (vec!["deps/".into()], None));
    assert_eq!(
        scene.user("head -5 lines; test -x untracked; ls -l crlf | cut -c-10; cat link; test ! -e ../sprung"),
        "1\ntwo\n3\n4\nmine\n-rw-------\na\r\nb\r\nc\r\n"
    );
    let applied = scene.project_state();
    assert!(scene.project.list().is_empty());

    scene.undo().await.unwrap();
    assert_eq!(scene.project_state(), before);
    assert!(scene.project.applies().is_empty());
    scene.apply().await.unwrap();
    assert_eq!(scene.project_state(), applied);
}

#[tokio::test]
async fn a_line_that_both_changed_is_a_conflict_although_the_same_lines_stand_elsewhere() {
    let scene =
        Scene::with_copy("git init -q project; cd project; (echo first; seq 9; echo second; seq 9) > code").await;
    scene.run("edit 6s/5/run/ code");
    scene.user("edit 6s/5/user/ code");
    let before = scene.project_state();
    assert_eq!(scene.apply().await.err().unwrap(), "it conflicts with your version of code");
    assert_eq!(scene.project_state(), before);
}

#[tokio::test]
async fn whatever_is_in_the_way_is_a_conflict_and_nothing_is_written_through_a_link() {
    for (run, user, file) in [
        ("echo run > fresh", "echo user > fresh", "fresh"),
        ("rm doomed", "echo user >> doomed", "doomed"),
        ("echo run >> doomed", "rm doomed", "doomed"),
        (r"printf '\0run' > doomed", r"printf '\0user' > doomed", "doomed"),
        ("ln -sf crlf link", "ln -sf doomed link", "link"),
        ("mkdir z; echo run > z/new", "echo user > z", "z"),
        ("mkdir z; echo run > z/new", "mkdir ../outside; ln -s ../outside z", "z"),
        ("echo run > z", "mkdir z; echo user > z/new", "z"),
        ("rm -r web; echo run > web", "echo user > web/new", "web"),
        ("echo run > .env; echo > .gitignore", ":", ".env"),
    ] {
        let scene = Scene::with_copy(LIVED_IN).await;
        scene.run(&format!("echo fine > another; {run}"));
        scene.user(user);
        let before = scene.project_state();
        assert_eq!(scene.apply().await.err().unwrap(), format!("it conflicts with your version of {file}"), "{run}");
        assert_eq!((scene.project_state(), scene.folder.run("find . -path './outside/*'")), (before, String::new()));
    }
}

#[tokio::test]
async fn files_and_folders_can_trade_places() {
    let scene = Scene::with_copy(
        "git init -q project; cd project; mkdir -p a/b empty; chmod 750 a; echo 1 > a/b/c; echo 2 > d",
    )
    .await;
    scene.run("rm -r a d; echo 3 > a; mkdir -p d/e empty; echo 4 | tee d/e/f empty/g");
    let before = scene.project_state();
    scene.apply().await.unwrap();
    assert_eq!(scene.user("cat a d/e/f empty/g"), "3\n4\n4\n");
    scene.undo().await.unwrap();
    assert_eq!(scene.project_state(), before);
    assert_eq!(scene.changes().await.file_count, 5);
}

#[tokio::test]
async fn the_loss_of_uncommitted_work_is_named_before_and_after() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("git clean -qf; git checkout -q HEAD lines; echo run >> lines; rm doomed");
    let (before, foreseen) = (scene.user("cat lines untracked web/main"), scene.changes().await);
    for changes in [foreseen, scene.apply().await.unwrap().changes] {
        assert_eq!(changes.deleted.first, ["doomed", "untracked"]);
        assert_eq!(changes.uncommitted.first, ["lines", "untracked"]);
    }
    scene.undo().await.unwrap();
    assert_eq!(scene.user("cat lines untracked web/main"), before);
}

#[tokio::test]
async fn the_loss_is_named_also_in_a_large_file_and_in_one_that_status_does_not_show() {
    let scene = Scene::with_copy(
        "git init -q project; cd project; seq 300000 | tee large > grown; echo shared | tee assumed > skipped
        git add .; git commit -qm first; git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped
        for file in large grown assumed skipped; do echo mine >> $file; done",
    )
    .await;
    scene.run("for file in large assumed skipped; do git show HEAD:$file > $file; done; echo run >> grown");
    assert_eq!(scene.apply().await.unwrap().changes.uncommitted.first, ["assumed", "large", "skipped"]);
}

#[tokio::test]
async fn a_patch_that_git_has_applied_is_already_applied() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("edit s/^2$/two/ lines; rm doomed; echo run > made");
    scene.user(&format!("git apply '{}'; echo later >> lines", scene.changes().await.patch.display()));
    let before = scene.project_state();
    assert!(scene.apply().await.unwrap().was_in_place);
    assert!(scene.project_state() == before && scene.project.applies().is_empty() && scene.project.list().is_empty());
}

#[tokio::test]
async fn undo_overwrites_no_newer_edit() {
    for edit in ["echo later >> lines", "chmod +x lines", "rm lines", "echo again > doomed"] {
        let scene = Scene::with_copy(LIVED_IN).await;
        scene.run("edit s/^2$/two/ lines; rm doomed; echo run > made");
        scene.apply().await.unwrap();
        scene.user(edit);
        let before = scene.project_state();
        assert!(scene.undo().await.unwrap_err().contains("would overwrite newer edits to"), "{edit}");
        assert_eq!((scene.project_state(), scene.project.applies().len()), (before, 1));
    }
}

#[tokio::test]
async fn it_outlasts_the_pruning_of_what_it_started_from() {
    let scene = Scene::with_copy(
        "git init -q project; cd project; git commit -q --allow-empty -m first; seq 30 > lines; git add lines",
    )
    .await;
    scene.run("edit s/^2$/two/ lines");
    scene.user("echo mine >> lines; git commit -qam second; git gc -q --prune=now");
    assert_eq!(scene.apply().await.unwrap().changes.to_string(), "1 file +1 -1");
}

#[tokio::test]
async fn a_write_that_fails_is_rolled_back() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("echo more >> crlf; rm doomed; mkdir a; echo new > a/new; echo new > web/new");
    // Even root cannot write a file where a folder is.
    scene.user("mkdir web/.pi-deputy-draft");
    let before = scene.project_state();
    assert!(scene.apply().await.err().unwrap().starts_with("web/new: "));
    assert!(scene.project_state() == before && !scene.project.needs_settling());
}

#[tokio::test]
async fn markers_that_the_runs_own_git_has_left_are_not_applied() {
    let scene = Scene::with_copy(
        "git init -qb main project; cd project; echo a > a; git add a; git commit -qm first
        git checkout -qb topic; echo topic > a; git commit -qam topic; git checkout -q main",
    )
    .await;
    scene.run("echo run > a; git commit -qam run; ! git merge topic; cp a example-of-markers");
    assert_eq!(scene.apply().await.err().unwrap(), "its copy still has unresolved conflicts in a");
    scene.run("echo both > a");
    assert_eq!(scene.apply().await.unwrap().changes.files, ["a", "example-of-markers"]);
}

#[tokio::test]
async fn a_discarded_worktree_leaves_its_patch() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("echo run > made");
    let Ok(Discarded::Changes(Changes { patch, .. })) = scene.open().await.discard().await else {
        panic!("there is no patch")
    };
    assert!(scene.project.list().is_empty() && scene.project.applies().is_empty());
    assert_eq!(scene.user(&format!("git apply '{}'; cat made", patch.display())), "run\n");
}

#[tokio::test]
async fn undone_work_is_still_that_of_its_host() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.open().await.note_host(Some("box".into())).unwrap();
    scene.run("echo run > made");
    scene.apply().await.unwrap();
    scene.undo().await.unwrap();
    assert_eq!(scene.open().await.record().host.as_deref(), Some("box"));
}

#[tokio::test]
async fn undo_gives_the_work_back_after_its_kept_worktree_was_updated() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("echo aside > aside; git stash -qu -- aside; echo run > made");
    assert!(scene.apply().await.unwrap().kept.is_some());
    scene.open().await.update().await.unwrap();
    let undone = scene.project.undo(scene.project.applies().pop().unwrap()).await.unwrap();
    let restored = scene.project.open(&scene.project.folder().join(undone.worktree.unwrap())).await.unwrap();
    assert_eq!(restored.unwrap().changes().await.unwrap().files, ["made"]);
}
