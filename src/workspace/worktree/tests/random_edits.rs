//! For random edits by the run and by the user, `apply` agrees with `git merge-file`, and `undo` restores everything.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::Config;

use super::*;

const NAMES: [&str; 3] = ["a", "in/b", "in/deep/c é"];

#[derive(Clone, Debug, PartialEq)]
struct File {
    /// Few different lines, so that the same passage stands in several places.
    lines: Vec<u8>,
    ending: &'static str,
    mode: u32,
}

#[derive(Clone, Debug)]
enum Edit {
    Splice { at: usize, removed: usize, added: Vec<u8> },
    ToggleExecutable,
    Delete,
}

impl File {
    fn bytes(&self) -> String {
        self.lines.iter().map(|line| format!("line {line}")).collect::<Vec<_>>().join(self.ending)
    }

    fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }
}

fn edited(file: &Option<File>, edits: &[Edit]) -> Option<File> {
    edits.iter().fold(file.clone(), |file, edit| match (edit, file) {
        (Edit::Delete, _) => None,
        (Edit::ToggleExecutable, file) => file.map(|file| File { mode: file.mode ^ 0o100, ..file }),
        (Edit::Splice { at, removed, added }, file) => {
            let mut file = file.unwrap_or(File { lines: Vec::new(), ending: "\n", mode: 0o644 });
            let at = at % (file.lines.len() + 1);
            file.lines.splice(at..(at + removed).min(file.lines.len()), added.clone());
            Some(file)
        }
    })
}

fn put(root: &Path, name: &str, file: &Option<File>) {
    let path = root.join(name);
    let _ = fs::remove_file(&path);
    if let Some(file) = file {
        disk::make_parent(&path).unwrap();
        fs::write(&path, file.bytes()).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(file.mode)).unwrap();
    }
}

/// The content and whether it is executable, `Ok(None)` for no file, and `Err` for a conflict.
fn by_git(base: &Option<File>, run: &Option<File>, user: &Option<File>) -> Result<Option<(String, bool)>, ()> {
    let seen = |file: &Option<File>| file.as_ref().map(|file| (file.bytes(), file.is_executable()));
    match (run, user) {
        _ if seen(run) == seen(base) || seen(run) == seen(user) => Ok(seen(user)),
        _ if seen(user) == seen(base) => Ok(seen(run)),
        (Some(ran), Some(used)) => {
            let folder = Folder::made_by(": > base");
            for (name, file) in
                [("base", base), ("run", run), ("user", user)].into_iter().filter(|(_, file)| file.is_some())
            {
                put(folder.path(), name, file);
            }
            let run_changed_mode = base.as_ref().is_none_or(|base| base.is_executable() != ran.is_executable());
            match folder.run("git merge-file user base run && printf + && cat user || :").strip_prefix('+') {
                Some(merged) => {
                    Ok(Some((merged.to_owned(), if run_changed_mode { ran } else { used }.is_executable())))
                }
                None => Err(()),
            }
        }
        _ => Err(()),
    }
}

/// A file, and the run's and the user's edits to it.
fn histories() -> impl Strategy<Value = (Option<File>, Vec<Edit>, Vec<Edit>)> {
    let file = (
        vec(0u8..6, 0..40),
        prop::sample::select(&["\n", "\r\n"][..]),
        prop::sample::select(&[0o644, 0o600, 0o755][..]),
    );
    let file = prop::option::weighted(0.9, file.prop_map(|(lines, ending, mode)| File { lines, ending, mode }));
    let splice = (0usize..100, 0usize..3, vec(0u8..9, 0..3)).prop_map(|(at, removed, added)| Edit::Splice {
        at,
        removed,
        added,
    });
    let edits = vec(prop_oneof![12 => splice, 2 => Just(Edit::ToggleExecutable), 1 => Just(Edit::Delete)], 0..3);
    (file, edits.clone(), edits)
}

async fn check(files: Vec<(Option<File>, Vec<Edit>, Vec<Edit>)>, git_state: &str) {
    let scene = Scene::new("git init -q project; echo '* text=auto' > project/.gitattributes");
    let (root, copy) = (scene.isolation.origin.clone(), cwd(&scene.isolation));
    NAMES.iter().zip(&files).for_each(|(name, (base, ..))| put(&root, name, base));
    scene.user(git_state);
    scene.enter().await;
    let mut expected = Vec::new();
    for (name, (base, by_run, by_user)) in NAMES.iter().zip(&files) {
        let (run, user) = (edited(base, by_run), edited(base, by_user));
        for (folder, file) in [(&copy, &run), (&root, &user)].into_iter().filter(|(_, file)| *file != base) {
            put(folder, name, file);
        }
        expected.push(by_git(base, &run, &user));
    }

    let before = scene.project_state();
    let conflicts: Vec<_> =
        NAMES.iter().zip(&expected).filter(|(_, file)| file.is_err()).map(|(name, _)| *name).collect();
    match scene.apply().await {
        Err(refusal) => assert_eq!(refusal, format!("it conflicts with your version of {}", conflicts.join(", "))),
        Ok(applied) => {
            let read = |name: &str| {
                let found = root.join(name).metadata().ok()?;
                Some((fs::read_to_string(root.join(name)).unwrap(), files::is_executable(&found)))
            };
            assert_eq!(NAMES.map(|name| Ok(read(name)))[..], expected);
            if !applied.was_in_place {
                scene.undo().await.unwrap();
            }
        }
    }
    assert_eq!(scene.project_state(), before);
}

proptest! {
    #![proptest_config(Config { cases: 64, max_shrink_iters: 100, ..crate::testing::seeded() })]
    #[test]
    fn apply_agrees_with_git_and_undo_restores_every_byte_and_mode(
        files in vec(histories(), NAMES.len()),
        git_state in prop::sample::select(&[":", "git add . 2>/dev/null", "git add . 2>/dev/null; git commit -qm base"][..]),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(check(files, git_state));
    }
}
