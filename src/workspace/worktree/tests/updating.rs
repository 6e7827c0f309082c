use super::*;

#[tokio::test]
async fn an_update_brings_the_users_files_and_commits_and_leaves_the_runs_changes() {
    let scene =
        Scene::with_copy("git init -q project; cd project; seq 30 > lines; echo a > a; git add .; git commit -qm one")
            .await;
    scene.run("edit s/^2$/two/ lines");
    scene.user("edit s/^20$/twenty/ lines; git rm -q a; git commit -qam two; echo new > untracked");
    let mut worktree = scene.open().await;
    let updated = worktree.update().await.unwrap();
    assert_eq!((updated.files.to_string(), updated.conflicts.count), ("a, lines, untracked".into(), 0));
    assert_eq!(
        scene.run("git log --format=%s; git status -s; grep t lines"),
        "two\none\n M lines\n?? untracked\ntwo\ntwenty\n"
    );
    assert_eq!(worktree.changes().await.unwrap().to_string(), "1 file +1 -1");
    assert!(worktree.news_for_run().unwrap().contains("brought up to date"));
    worktree.forget_news().unwrap();
    assert_eq!(worktree.news_for_run(), None);
}

#[tokio::test]
async fn a_conflict_blocks_the_apply_until_it_is_resolved_in_the_copy() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("edit s/^2$/run/ lines; echo run >> doomed; git commit -qm work doomed");
    scene.user("edit s/^2$/user/ lines; rm doomed");
    let before = scene.project_state();
    assert_eq!(scene.open().await.update().await.unwrap().conflicts.first, ["doomed", "lines"]);
    assert_eq!(scene.run("head -6 lines"), "1\n<<<<<<< this copy\nrun\n=======\nuser\n>>>>>>> the project\n");
    assert!(
        scene
            .run("cat doomed.CONFLICT; git log -1 --format=%s --glob=heads/before-update")
            .ends_with("delete this note.\nwork\n")
    );
    let news = scene.open().await.news_for_run().unwrap();
    assert!(news.contains("- lines has conflict markers") && news.contains("see doomed.CONFLICT"));
    assert_eq!(scene.apply().await.err().unwrap(), "its copy still has unresolved conflicts in doomed, lines");
    assert!(scene.open().await.update().await.err().unwrap().contains("not resolved yet"));
    assert_eq!(scene.project_state(), before);

    scene.run("mv lines moved; rm doomed doomed.CONFLICT");
    assert_eq!(scene.apply().await.err().unwrap(), "its copy still has unresolved conflicts in moved");
    scene.run("mv moved lines; edit '/^[<=>]/d' lines");
    assert_eq!(scene.apply().await.unwrap().changes.files, ["lines"]);
    assert_eq!(scene.user("head -4 lines"), "1\nrun\nuser\n3\n");
}

#[tokio::test]
async fn the_users_commits_do_not_look_like_edits_of_a_run_that_has_committed() {
    let scene =
        Scene::with_copy("git init -q project; cd project; echo a | tee a > b; git add .; git commit -qm one").await;
    for round in ["first", "second"] {
        scene.run(&format!("echo {round} >> a; git commit -qam {round}"));
        scene.user(&format!("echo {round} >> b; git commit -qam user"));
        scene.open().await.update().await.unwrap();
        assert_eq!(scene.run("git checkout -- b; git status -s"), " M a\n");
    }
    assert_eq!(scene.run("git log --all --format=%s | sort -u"), "first\none\nsecond\nuser\n");
    let Applied { changes, kept, .. } = scene.apply().await.unwrap();
    assert_eq!((changes.files, kept), (vec!["a".into()], None));
}

#[tokio::test]
async fn what_only_the_project_has_checked_out_is_no_deletion_of_the_runs() {
    let start = "git init -q project; cd project; mkdir app lib; echo a | tee app/a lib/b > lib/c; git add .; git commit -qm one";
    for (setup, run, user) in [
        ("git sparse-checkout set app", ":", "git sparse-checkout add lib; echo user >> lib/c"),
        (":", "git sparse-checkout set app", "echo user >> lib/c"),
    ] {
        let scene = Scene::with_copy(&format!("{start}; {setup}")).await;
        scene.run(&format!("{run}; echo run >> app/a"));
        scene.user(user);
        let updated = scene.open().await.update().await.unwrap();
        assert_eq!((updated.files.to_string(), updated.conflicts.count), ("lib/c".into(), 0), "{run}");
        assert_eq!(scene.apply().await.unwrap().changes.files, ["app/a"], "{run}");
        assert_eq!(scene.user("cat lib/b lib/c"), "a\na\nuser\n");
    }
}

#[tokio::test]
async fn a_submodule_that_came_with_an_update_is_not_the_runs_work() {
    let scene = Scene::with_copy(
        "git init -q library; echo x > library/x; git -C library add .; git -C library commit -qm x
        git init -q project; cd project; echo a > a; git add .; git commit -qm one",
    )
    .await;
    scene.run("echo run >> a");
    scene.user("git -c protocol.file.allow=always submodule -q add $PWD/../library sub; git commit -qm sub; git submodule -q deinit sub");
    scene.open().await.update().await.unwrap();
    scene.run("git -c protocol.file.allow=always submodule -q update --init; test -e sub/x");
    assert_eq!(scene.changes().await.files, ["a"]);
}

#[tokio::test]
async fn a_copy_of_which_no_patch_can_be_made_keeps_its_files_when_it_is_discarded() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("echo work > made");
    let worktree = scene.open().await;
    std::fs::write(worktree.base_file(), "damaged").unwrap();
    let Ok(Discarded::Unread { files, .. }) = worktree.discard().await else { panic!("its files were not kept") };
    assert_eq!(std::fs::read_to_string(files.join("made")).unwrap(), "work\n");
    assert!(!scene.isolation.folder.exists());
}

#[tokio::test]
async fn every_conflict_that_apply_finds_is_one_that_an_update_brings_to_an_end() {
    let start = "git init -q project; cd project; mkdir in out; echo a > in/a; seq 30 > out/x; echo lock > .gitignore
        git add .; git commit -qm one";
    let behind_sparse =
        "git sparse-checkout add out; edit s/^18$/user/ out/x; git commit -qam x; git sparse-checkout set in";
    for (setup, run, user, resolution, check, expected) in [
        (":", "echo > .gitignore; echo run > lock", "echo user > lock", "echo both > lock", "cat lock", "both\n"),
        (":", "rm -r out; echo run > out", "echo user > out/lock", "rm out.CONFLICT", "cat out", "run\n"),
        (
            "git sparse-checkout set in",
            "git sparse-checkout add out; edit s/^2$/run/ out/x",
            behind_sparse,
            ":",
            "grep '[a-z]' out/x",
            "run\nuser\n",
        ),
    ] {
        let scene = Scene::with_copy(&format!("{start}; {setup}")).await;
        scene.run(run);
        scene.user(user);
        assert!(scene.apply().await.err().unwrap().contains("conflicts with your version"), "{run}");
        assert_eq!(scene.open().await.update().await.unwrap().conflicts.is_empty(), resolution == ":", "{run}");
        scene.run(resolution);
        assert!(scene.open().await.update().await.unwrap().files.is_empty(), "{run}");
        scene.apply().await.unwrap();
        assert_eq!(scene.user(check), expected);
    }
}

#[tokio::test]
async fn setup_is_due_again_after_an_update_and_its_files_are_neither_the_runs_nor_the_users() {
    for (script, work, stays_set_up) in [
        (
            "echo made > generated; echo made >> doomed; mkdir -p web/deps; echo > web/deps/made",
            "echo > run.log",
            false,
        ),
        ("echo made > deps/made", "echo > run.log", false),
        ("echo made > generated", "echo > run.log; edit s/^2$/run/ lines", true),
    ] {
        let scene = Scene::with_copy(LIVED_IN).await;
        let (mut worktree, cwd) = (scene.open().await, cwd(&scene.isolation));
        let limit = crate::run::limits::SETUP_TIMEOUT;
        let setup = || crate::workspace::verify::run(script, &cwd, system_env(), limit, std::future::pending());
        assert_eq!(worktree.set_up(setup()).await, Ok(None));
        // File times are coarser than the clock.
        scene.run(&format!("sleep 0.05; {work}"));
        scene.user("edit s/^2$/user/ lines");
        assert_eq!(worktree.update().await.unwrap().files.first, ["lines"]);
        assert_eq!(worktree.is_set_up(), stays_set_up, "{script}; {work}");
        assert_eq!(worktree.set_up(setup()).await, Ok(None));
        assert_eq!(worktree.changes().await.unwrap().ignored, ["run.log"], "{script}");
    }
}

#[tokio::test]
async fn setup_leaves_the_runs_work_as_it_was_and_may_fail_after_an_undo() {
    let scene = Scene::with_copy(LIVED_IN).await;
    let (cwd, limit) = (cwd(&scene.isolation), crate::run::limits::SETUP_TIMEOUT);
    let setup = |script| crate::workspace::verify::run(script, &cwd, system_env(), limit, std::future::pending());
    scene.run("echo run > doomed; rm crlf");
    scene.open().await.set_up(setup("echo setup | tee doomed crlf generated")).await.unwrap();
    assert_eq!(scene.run("test ! -e crlf; cat doomed generated"), "run\nsetup\n");
    assert_eq!(scene.apply().await.unwrap().changes.files, ["crlf", "doomed"]);

    scene.project.undo(scene.project.applies().pop().unwrap()).await.unwrap();
    let mut worktree = scene.open().await;
    assert!(worktree.set_up(setup("exit 3")).await.unwrap().unwrap().has_failed());
    assert!(!worktree.is_set_up() && worktree.record().setup_failure.is_some());
    assert_eq!(worktree.set_up(setup(":")).await, Ok(None));
    assert!(worktree.is_set_up() && worktree.record().setup_failure.is_none());
}
