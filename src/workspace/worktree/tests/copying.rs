use super::disk::shown;
use super::*;

const WHAT_GIT_SHOWS: &str =
    "git status --porcelain=v2 --branch; git log --oneline --decorate --exclude=refs/stash --all
    git ls-files -stv; git diff; git diff --cached; git submodule status; git remote -v; git config user.email || :";

#[tokio::test]
async fn it_starts_from_the_current_files_and_touches_nothing_of_the_project() {
    let scene = Scene::new(LIVED_IN);
    let before = scene.project_state();
    scene.enter().await;
    scene.run(&format!("diff -r -x .git -x .env . '{}'; test ! -e .env", scene.isolation.origin.display()));
    assert!(scene.changes().await.is_empty());
    scene.open().await.remove().await.unwrap();
    assert_eq!(scene.project_state(), before);
    assert_eq!(scene.folder.run("find . -name sprung -o -name tree"), "");
}

#[tokio::test]
async fn git_shows_in_the_copy_what_it_shows_the_user() {
    let start =
        "git init -qb main origin; cd origin; mkdir in out; seq 9 > in/a; echo b > out/b; git add .; git commit -qm one
        echo more >> out/b; git commit -qam two; git config uploadpack.allowFilter true; cd ..";
    let clone = "git clone -q origin project; cd project";
    for script in [
        format!("{clone}; echo x >> in/a; git add in; echo y >> in/a; rm out/b; touch new planned; git add -N planned"),
        format!("{clone}; git sparse-checkout set in"),
        format!("{clone}; git sparse-checkout set --sparse-index in"),
        "git clone -q --filter=blob:none --sparse file://$PWD/origin project; git -C project sparse-checkout set in"
            .into(),
        "git clone -q --depth 1 file://$PWD/origin project".into(),
        format!("{clone}; git update-index --split-index --index-version 4; echo x >> in/a; git add in"),
        format!("{clone}; git checkout -qb topic HEAD~; echo mine >> out/b; git commit -qam mine; git merge main || :"),
        format!(
            "{clone}; git checkout -qb topic HEAD~; echo mine >> out/b; git commit -qam mine; git rebase main || :"
        ),
        format!(
            "{clone}; git -c protocol.file.allow=always submodule -q add ../origin lib; git commit -qm lib; echo x >> lib/in/a"
        ),
        format!(
            "{clone}; git -c protocol.file.allow=always submodule -q add ../origin lib; git commit -qm lib; git submodule -q deinit lib"
        ),
        "git -C origin worktree add -q ../project -b linked; echo x >> project/in/a".into(),
        format!("{clone}; git checkout -q --detach; git config user.email 'a \"b\" \\c'"),
        format!(
            "{clone}; git config filter.turn.clean 'tr a-z b-za'; git config filter.turn.smudge 'tr b-za a-z'
            echo 'secret filter=turn' > .gitattributes; echo plain > secret; git add .; git commit -qm secret"
        ),
        "git init -q --object-format=sha256 project; cd project; echo a > a; git add a; git commit -qm a; echo b > b"
            .into(),
    ] {
        let scene = Scene::with_copy(&format!("{start}; {script}")).await;
        let shown = format!(
            "{WHAT_GIT_SHOWS}; git status | grep -io -e merg -e rebas -e sparse || :; find . -name .git -prune -o -print | sort"
        );
        assert_eq!(scene.run(&shown), scene.user(&shown), "{script}");
        assert!(scene.changes().await.is_empty(), "{script}");
    }
}

#[tokio::test]
async fn settings_that_depend_on_the_projects_path_come_along() {
    let mut scene = Scene::new(
        r#"git init -q project; printf '[user]\nemail = work@example.invalid\n' > work
        printf '[user]\nemail = home@example.invalid\n[includeIf "gitdir:%s/project/"]\npath = work\n' "$(pwd -P)" > global"#,
    );
    scene.project.env.insert("GIT_CONFIG_GLOBAL".into(), shown(&scene.folder.path().join("global")));
    scene.enter().await;
    assert_eq!(scene.run("git config --local user.email"), "work@example.invalid\n");
}

#[tokio::test]
async fn git_in_the_copy_does_not_read_unchanged_files_again() {
    let scene = Scene::with_copy(
        "git init -q project; cd project; echo '* filter=count' > .gitattributes; echo a > a; touch -t 200101010000 a .gitattributes
         git add .; git commit -qm a; git config filter.count.clean 'touch .git/filtered; cat'",
    )
    .await;
    assert_eq!(scene.run("git status -s; test ! -e .git/filtered; touch a; git status -s; test -e .git/filtered"), "");
}

#[tokio::test]
async fn no_git_command_of_a_run_reaches_the_users_repository() {
    let scene = Scene::with_copy(LIVED_IN).await;
    let before = scene.project_state();
    scene.run(
        "git stash -q; git stash pop -q; ! git stash pop; git stash clear; git commit -qam mine; git branch topic
         git tag -d v1; git config user.name other; git update-ref -d refs/heads/main; git gc -q --prune=now",
    );
    assert_eq!(scene.changes().await.files, [] as [&str; 0]);
    scene.open().await.remove().await.unwrap();
    assert_eq!(scene.project_state(), before);
}

#[tokio::test]
async fn work_that_is_only_in_git_is_named_and_kept() {
    let clean = "git init -qb main project; cd project; echo a > a; git add a; git commit -qm first";
    let commit = "echo b > b; git add b; git commit -qm work";
    for (script, named) in [
        (format!("{commit}; git checkout -q HEAD~"), " work"),
        (format!("git checkout -q --detach; {commit}; git checkout -q main"), " work"),
        (format!("{commit}; git reset -q --hard HEAD~"), " work"),
        ("echo b >> a; git stash -q".into(), " WIP on main"),
        ("git commit -q --allow-empty -m words".into(), " words"),
        ("git worktree add -q ../beside; echo b > ../beside/b".into(), "the git worktree beside"),
    ] {
        let scene = Scene::with_copy(clean).await;
        scene.run(&script);
        let changes = scene.changes().await;
        assert!(changes.file_count == 0 && changes.in_git_only.to_string().contains(named), "{script}: {changes:?}");
        assert!(scene.apply().await.err().unwrap().contains("only in its git"));
        scene.run("echo c > c");
        assert_eq!(scene.apply().await.unwrap().kept.is_some(), named != " words", "{script}");
    }
}

const WITH_SUBMODULE: &str =
    "git init -q origin; cd origin; echo 1 > file; git add .; git commit -qm one; echo 2 > file
    git commit -qam two; cd ..; git init -q project; cd project
    git -c protocol.file.allow=always submodule -q add $PWD/../origin sub
    mkdir in out; echo a | tee a in/a > out/b; echo lib/ > .gitignore; git add .; git commit -qm first";

#[tokio::test]
async fn a_version_that_no_file_carries_is_named_and_kept() {
    for (user, run, named) in [
        (":", "mkdir lib; echo x > lib/x; git add -f lib; git commit -qm x", "a version of lib/x"),
        (":", "echo x >> a; git commit -qam x; git checkout HEAD~ -- a", "a version of a"),
        (":", "echo x >> a; git add a; git restore --source=HEAD --worktree a", "a version of a"),
        (":", "git update-index --chmod=+x a", "a version of a"),
        (":", "git rm -q --cached a; git commit -qm x", "the removal of a"),
        ("git sparse-checkout set in", "git sparse-checkout add out; git rm -q out/b", "the removal of out/b"),
        (":", "git -C sub checkout -q HEAD~; git commit -qam x", "the commit of the submodule sub"),
        (
            "git submodule -q deinit sub",
            "git -c protocol.file.allow=always submodule -q update --init; echo x > sub/x",
            "work in sub/, a submodule that the project lacks",
        ),
        // Each of these leaves nothing that the files lack.
        ("git submodule -q deinit sub", "git -c protocol.file.allow=always submodule -q update --init", ""),
        (r"echo '* text=auto' > .gitattributes; printf 'x\r\n' | tee a > new", "git add -A; git commit -qm all", ""),
        ("echo x >> a; git add a; echo y >> a; rm in/a; git -C sub checkout -q HEAD~", "git add -A", ""),
        ("echo x >> a; git add a; touch new", "git reset -q; git add -N new", ""),
    ] {
        let scene = Scene::with_copy(&format!("{WITH_SUBMODULE}; {user}")).await;
        scene.run(&format!("{run}; echo n > notes"));
        let Applied { changes, kept, .. } = scene.apply().await.unwrap();
        assert_eq!((changes.in_git_only.to_string(), kept.is_some()), (named.into(), !named.is_empty()), "{run}");
        assert!(!changes.files.contains(&"sub/file".into()) || run.contains("-C sub"), "{run}");
    }
}

#[tokio::test]
async fn each_repository_ignores_by_its_own_rules() {
    let mut scene = Scene::new(&format!(
        "{WITH_SUBMODULE}; echo '*.tmp' > ../own; git config core.excludesFile $PWD/../own
        echo '*.sql' > ../everywhere; git config --file ../global core.excludesFile $PWD/../everywhere"
    ));
    scene.project.env.insert("GIT_CONFIG_GLOBAL".into(), shown(&scene.folder.path().join("global")));
    scene.enter().await;
    scene.run("mkdir lib sub/lib; touch -t 203701010000 lib/x sub/lib/x x.sql x.tmp");
    let Changes { files, ignored, .. } = scene.changes().await;
    assert_eq!([files, ignored], [["sub/lib/x", "x.sql"], ["lib/", "x.tmp"]]);
}

#[tokio::test]
async fn a_hook_that_the_run_installs_stays_in_the_copy() {
    for script in ["git config core.hooksPath $PWD/.git/hooks", "mv .git/hooks kept; ln -s $PWD/kept .git/hooks"] {
        let scene = Scene::with_copy(&format!(
            "git init -q project; cd project; mkdir -p .git/hooks; touch .git/hooks/mine; {script}"
        ))
        .await;
        let before = scene.project_state();
        scene.run("cd $(git rev-parse --git-path hooks); test -e mine; touch pre-push");
        assert_eq!(scene.project_state(), before, "{script}");
    }
}

#[tokio::test]
async fn files_are_collected_whatever_became_of_the_copys_git() {
    for (script, files, is_kept) in [
        ("echo b > b; git add b; git commit -qm b; git commit -q --amend -m better", vec!["b"], false),
        ("rm -rf .git; echo b > b", vec!["b"], false),
        ("git init -q inner; echo b > inner/b", vec!["inner/b"], true),
        ("rm in/a; mkdir in/a; echo b > in/a/b", vec!["in/a", "in/a/b"], false),
        ("git sparse-checkout set other; echo b > b", vec!["b"], false),
    ] {
        let scene =
            Scene::with_copy("git init -q project; cd project; mkdir in; echo a > in/a; git add .; git commit -qm a")
                .await;
        scene.run(script);
        let applied = scene.apply().await.unwrap();
        assert_eq!(
            (applied.changes.files, applied.kept.is_some()),
            (files.into_iter().map(String::from).collect(), is_kept),
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_file_outside_a_sparse_checkout_counts_only_if_the_run_changes_it() {
    let scene = Scene::with_copy(
        "git init -q origin; cd origin; mkdir in out; echo a | tee in/a out/c; echo b > out/b; git add .; git commit -qm a
         git config uploadpack.allowFilter true; cd ..
         git clone -q --filter=blob:none --sparse file://$PWD/origin project; git -C project sparse-checkout set in",
    )
    .await;
    scene.run("git sparse-checkout disable; echo more >> out/b");
    assert_eq!(scene.apply().await.unwrap().changes.to_string(), "1 file +1 -0");
    assert_eq!(scene.user("cat out/*"), "b\nmore\n");
}

#[tokio::test]
async fn large_files_are_not_stored_again_and_still_merge_and_undo() {
    let scene = Scene::with_copy(
        "git init -q project; cd project; git lfs install --local; git lfs track '*.big'
         for f in a b c; do seq 1000 | sed s/^/$f/ > $f.big; done; touch -t 200101010000 *.big; git add .; git commit -qm big",
    )
    .await;
    let snapshots = scene.open().await.snapshots();
    assert_eq!(files::list(&snapshots.large_files()).len(), 3);
    assert_eq!(scene.run("git status -s; rm c.big; git checkout -q c.big; tail -1 c.big"), "c1000\n");
    scene.run("touch b.big; edit s/^a2$/run/ a.big");
    scene.user("edit s/^a900$/user/ a.big; rm -rf .git/lfs/objects");
    let before = scene.user("cat a.big");
    assert_eq!(scene.apply().await.unwrap().changes.to_string(), "1 file +1 -1");
    assert_eq!(scene.user("grep -v ^a a.big"), "run\nuser\n");
    scene.undo().await.unwrap();
    assert_eq!(scene.user("cat a.big"), before);
}

#[tokio::test]
async fn included_paths_stay_out_of_the_patch_and_a_hooks_index_is_left_alone() {
    let mut scene = Scene::new(LIVED_IN);
    scene.project.env.insert("GIT_INDEX_FILE".into(), shown(&scene.isolation.origin.join(".git/index")));
    let before = scene.project_state();
    scene.enter().await;
    scene.run("rm .gitignore");
    assert_eq!((scene.changes().await.files, scene.project_state()), (vec![".gitignore".into()], before));
}

#[tokio::test]
async fn it_follows_a_project_that_was_renamed_and_can_be_removed_without_one() {
    let mut scene = Scene::with_copy(LIVED_IN).await;
    scene.run("edit s/^gone$/run/ doomed; mkdir -p locked/in; touch locked/in/file; chmod 555 locked/in locked");
    scene.changes().await;
    scene.folder.run("mv project renamed; git init -q other");
    let at = |name| Worktrees { root: scene.folder.path().join(name), ..scene.project.clone() };
    let (other, renamed) = (at("other"), at("renamed"));

    let (folder, record) = other.list().remove(0);
    assert!(!other.owns(&folder, &record) && renamed.owns(&folder, &record));
    let orphan = other.open(&folder).await.unwrap().unwrap();
    assert_eq!(orphan.changes().await.unwrap().file_count, 2);
    assert!(orphan.apply().await.err().unwrap().to_string().contains("no longer there"));

    (scene.isolation.origin, scene.project) = (renamed.root.clone(), renamed);
    scene.open().await;
    assert!(other.list().is_empty() && scene.run("git log --oneline").ends_with(" first\n"));
    assert!(scene.apply().await.unwrap().kept.is_none() && !folder.exists());
    assert_eq!(scene.user("cat doomed"), "run\n");
}

#[tokio::test]
async fn it_works_before_the_first_commit_and_has_one_user_at_a_time() {
    let scene = Scene::new("git init -q project; echo one > project/file");
    let worktree = scene.enter().await;
    scene.run("echo two >> file");
    assert!(scene.project.open(&scene.isolation.folder).await.err().unwrap().contains("a run is working in it"));
    drop(worktree);
    assert_eq!(scene.apply().await.unwrap().changes.to_string(), "1 file +1 -0");
}

#[tokio::test]
async fn a_check_leaves_no_trace_and_an_edit_after_its_death_stays() {
    let scene = Scene::with_copy(LIVED_IN).await;
    scene.run("echo work > made");
    scene.open().await.begin_check().await.unwrap();
    scene.run("echo litter | tee coverage >> lines; rm doomed; echo mended >> made; touch -t 203701010000 made");
    assert_eq!(scene.changes().await.to_string(), "1 file +2 -0");
    scene.run("test -e coverage");
    scene.enter().await;
    assert_eq!(scene.run("test ! -e coverage; cat doomed made; tail -1 lines"), "gone\nwork\nmended\nunstaged\n");
}

#[tokio::test]
async fn what_changes_in_the_project_meanwhile_is_found() {
    let scene = Scene::new(LIVED_IN);
    let began = std::time::SystemTime::now();
    let worktree = scene.enter().await;
    assert_eq!(worktree.project_changes(began).await.unwrap(), [] as [&Path; 0]);
    scene.user("echo x >> lines; rm untracked; echo x | tee new .env nested/file; git stash drop -q; git config a.b c");
    let changed = worktree.project_changes(began).await.unwrap();
    assert_eq!(changed, [".env", ".git/config", "lines", "nested/file", "new", "untracked"].map(Path::new));
}

#[test]
fn removing_a_folder_does_not_follow_a_link_in_its_place() {
    let folder = Folder::made_by("mkdir -p theirs/deep; touch theirs/deep/file; ln -s theirs ours");
    disk::remove_folder(&folder.path().join("ours")).unwrap();
    assert!(folder.path().join("ours").symlink_metadata().is_err());
    assert!(folder.path().join("theirs/deep/file").exists());
}
