//! The tracker and the agent files, without any run.

use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::action::{Action, AgentAction};
use super::agents::agent::{self, Agent};
use super::agents::editing;
use super::tasks::task::{RunStatus, Task, TaskRun, TaskStatus};
use super::tasks::task_files::TaskFiles;
use super::tasks::tracker::Tracker;
use crate::run::{Permission, limits};
use crate::store::files;

const PAIR: &str = "description: Codes\nmodel: a/b\nthink: off";

fn with(keys: &str) -> Result<Agent, String> {
    Agent::parse("coder", &format!("---\n{keys}\n---\nBody"))
}

fn edit(project: &Path, mut change: Value) -> Result<Value, String> {
    change["name"] = json!("coder");
    if change["expectedRevision"].is_null() {
        change["expectedRevision"] = editing::inspect(project, "coder").unwrap()["revision"].take();
    }
    change["action"] = json!("edit_agent");
    let Ok(Action::Agent(AgentAction::Edit { edit, expected_revision })) = Action::read(change, str::to_owned) else {
        panic!()
    };
    editing::edit(project, &edit, &expected_revision).map_err(|refusal| refusal.message)
}

fn reopened(project: &Path) -> Tracker {
    let mut tracker = Tracker::new(project);
    tracker.refresh(|_| false);
    tracker
}

fn titled(title: &str) -> Task {
    Task { title: title.into(), ..Task::default() }
}

#[test]
fn an_agent_file_means_the_same_however_it_is_written() {
    let clean = with(PAIR).unwrap();
    assert_eq!(clean.choices[0].think.as_deref(), Some("off"));
    for keys in [
        "# note\ndescription: >\n  Codes\nmodel: 'a/b' # cheap\nthink: OFF\ncolour: [red]",
        "description:\u{a0}Codes\nmodel:\u{a0}a/b\nthink:\u{a0}off",
        "description: Codes\nmodels:\n- {model: a/b, think: off}\nmodel: c/d",
    ] {
        let agent = with(keys).unwrap();
        assert_eq!(
            (&agent.choices, &agent.written.description),
            (&clean.choices, &clean.written.description),
            "{keys}"
        );
    }
    let place = |keys: &str| with(keys).map(|agent| agent.harness().cloned().zip(agent.tier())).unwrap();
    assert_eq!(place("description: x\nharness: Codex"), Some(("codex".into(), Permission::Readonly)));
    assert_eq!(place(&format!("{PAIR}\npermission: edit")), Some(("pi".into(), Permission::Edit)));
}

#[test]
fn an_agent_file_is_read_as_people_write_it() {
    for text in ["Reviews PR #12", "Reviewer: checks it", "[draft] *all* of it", "12"] {
        assert_eq!(with(&format!("description: {text}\nmodel: a/b")).unwrap().def.description, text);
    }
    let agent = with("description: x\nmodel: a/b\nthinking: high\nartifact: reviews/").unwrap();
    assert_eq!((agent.choices[0].think.as_deref(), agent.written.artifact.as_deref()), (Some("high"), Some("reviews")));
    for file in ["Code-Reviewer.md", "code_reviewer.md", "code-reviewer.MD"] {
        let project = tempfile::tempdir().unwrap();
        files::write_atomically(
            &project.path().join(".pi/my-agents").join(file),
            format!("---\n{PAIR}\n---\nBody").as_bytes(),
        )
        .unwrap();
        assert!(Agent::read(project.path(), "code-reviewer").is_ok(), "{file}");
    }
}

#[test]
fn another_tools_way_of_limiting_an_agent_narrows_it() {
    use Permission::*;
    for (keys, tier) in [
        ("tools: Read, Grep", Some(Readonly)),
        ("tools:\n- read\n- bash", Some(Readonly)),
        ("tools: {write: false}", Some(Readonly)),
        ("sandbox: read-only", Some(Readonly)),
        ("permission: edit\npermissionMode: plan", Some(Readonly)),
        ("permission: read–only", Some(Readonly)),
        ("sandbox: workspace-write", Some(Edit)),
        ("harness: codex\nsandbox: danger-full-access", Some(Readonly)),
        ("tools: read, write, edit, bash", None),
    ] {
        assert_eq!(with(&format!("{PAIR}\n{keys}")).unwrap().tier(), tier, "{keys}");
    }
    let agent = with(&format!("{PAIR}\nmaxBudgetUsd: $2\ntimeout: 5m\nverify: make\ncolour: red")).unwrap().def;
    assert_eq!(
        (agent.max_budget_usd, agent.timeout_sec, agent.verify.as_deref()),
        (Some(2.0), Some(300.0), Some("make"))
    );
    assert_eq!(agent.ignored, ["colour"]);
}

#[test]
fn an_invalid_agent_file_says_why() {
    for (keys, reason) in [
        ("description: x\nharness: claude\nmaxCost: 3", "meant as a limit"),
        ("model: a/b\nthink: low", "`description`"),
        ("description: x\nmodel: --help", "not a model name"),
        ("description: x\nmodels: []", "1 to 32"),
        ("description: x\nmodels: [{model: a/b, think: low}, {model: a/b, think: low}]", "twice"),
        ("description: x\nharness: claude, codex", "one harness"),
        (&format!("{PAIR}\nartifact: requirements"), "tracker's own"),
        (&format!("{PAIR}\nartifact: ../x"), "cannot name"),
        (&format!("{PAIR}\npermision: readonly"), "write `permission`"),
        (&format!("{PAIR}\npermission: safe"), "not a permission"),
        (&format!("{PAIR}\npermission:"), "needs a value"),
        (&format!("{PAIR}\nthink: low"), "line 5"),
    ] {
        let fault = with(keys).unwrap_err();
        assert!(fault.contains(reason), "{keys}: {fault}");
    }
}

#[test]
fn an_edit_keeps_all_that_it_does_not_change() {
    let project = tempfile::tempdir().unwrap();
    let (project, path) = (project.path(), agent::path(project.path(), "coder"));
    let saved = "\u{feff}---\r\n# why\r\nmodels:\r\n- model: a/b\r\n  think: low\r\nmine: 1 # kept\r\ndescription: Codes\r\nartifact: notes\r\n---\r\n\r\nBody  \r\n";
    files::write_atomically(&path, saved.as_bytes()).unwrap();
    for (change, reason) in [
        (json!({}), "empty"),
        (json!({"body": "New", "expectedRevision": "0"}), "has changed since"),
        (json!({"think": "deep"}), "would be invalid"),
        (json!({"think": "high"}), "has a list of models"),
        (json!({"model": "c/d", "models": [{"model": "c/d", "think": "low"}]}), "not both"),
        (json!({"artifact": "x", "clearArtifact": true}), "not both"),
    ] {
        assert!(edit(project, change).unwrap_err().contains(reason), "{reason}");
    }
    let edited = edit(project, json!({"model": "c/d", "think": "high", "clearArtifact": true})).unwrap();
    assert_eq!(edited["changed"], json!(["model", "think", "artifact"]));
    assert_eq!(edited["revision"], editing::inspect(project, "coder").unwrap()["revision"]);
    let expected = "\u{feff}---\r\n# why\r\nmine: 1 # kept\r\ndescription: Codes\r\nmodel: \"c/d\"\r\nthink: \"high\"\r\n---\r\n\r\nBody  \r\n";
    assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
}

#[test]
fn a_requirement_that_a_crash_left_uncounted_counts_and_a_newer_state_is_left_alone() {
    let project = tempfile::tempdir().unwrap();
    let id = reopened(project.path()).create(titled("Fix the Login!"), "Do", "Done").unwrap().id;
    assert!(id.contains("Z-fix-the-login-"), "{id}");
    let task_files = TaskFiles::of(project.path(), &id);
    task_files.add_requirement("More").unwrap();
    let task = reopened(project.path()).get(&id).unwrap();
    assert_eq!((task.revision, task.status), (1, TaskStatus::Stale));
    files::write_atomically(&task_files.folder.join("state.json"), br#"{"version": 2}"#).unwrap();
    assert!(reopened(project.path()).get(&id).unwrap_err().message.contains("newer pi-deputy"));
}

#[test]
fn whatever_a_task_accepts_fits_in_one_prompt() {
    let project = tempfile::tempdir().unwrap();
    let widest = "💥".repeat(limits::TRACKER_TEXT_CHARS);
    let id = reopened(project.path()).create(titled("Long"), &widest, &widest).unwrap().id;
    let task_files = TaskFiles::of(project.path(), &id);
    let revision = std::iter::from_fn(|| task_files.add_requirement(&"x".repeat(9_000)).ok()).last().unwrap();
    assert!(
        task_files.sections(TaskFiles::definition(revision)).unwrap().join("\n\n").len() + widest.len()
            < limits::TASK_BYTES
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]
    #[test]
    fn another_process_reads_what_the_controller_holds(steps in proptest::collection::vec((0u8..4, 0usize..4, "\\PC{1,20}"), 1..12)) {
        let project = tempfile::tempdir().unwrap();
        let mut ours = reopened(project.path());
        for (step, place, text) in steps {
            let Some(mut task) = ours.tasks().nth(place).cloned().filter(|_| step > 0) else {
                let _ = ours.create(titled(&text), &text, &text);
                continue;
            };
            match step {
                1 => TaskFiles::of(project.path(), &task.id).add_requirement(&text).into_iter().for_each(|revision| task.revise(revision)),
                2 => task.pause(&text),
                _ => task.status = TaskStatus::Archived,
            }
            ours.save(&task).unwrap();
        }
        let theirs = reopened(project.path());
        assert_eq!(theirs.tasks().collect::<Vec<_>>(), ours.tasks().collect::<Vec<_>>());
        assert_eq!((theirs.archived_count(), theirs.damaged().count()), (ours.archived_count(), 0));
    }

    #[test]
    fn any_description_and_body_come_back_from_a_created_file(description in "x(\\PC|\n|---){0,20}x", body in "x(\\PC|\n---\n){0,20}x") {
        let project = tempfile::tempdir().unwrap();
        let params = json!({"action": "create_agent", "name": "coder", "description": description, "body": body, "model": "a/b", "think": "off"});
        let Ok(Action::Agent(AgentAction::Create(edit))) = Action::read(params, str::to_owned) else { panic!() };
        editing::create(project.path(), &edit).unwrap();
        let agent = Agent::read(project.path(), "coder").unwrap();
        assert_eq!((agent.written.description, agent.def.instructions), (Some(description), body));
    }
}

#[test]
fn a_continued_run_gets_the_guidance_that_its_session_lacks() {
    let run = |status, briefed, guidance: &str| TaskRun {
        status,
        briefed: Some(briefed),
        guidance: Some(guidance.into()),
        attached: vec![format!("{guidance}.md")],
        ..TaskRun::default()
    };
    let runs = vec![
        run(RunStatus::Done, true, "done"),
        run(RunStatus::Paused, true, "first"),
        run(RunStatus::Failed, false, "unread"),
    ];
    let task = Task { runs, ..Task::default() };
    let again = |session| task.request_again(&task.runs[2], session);
    assert_eq!(
        (again(Some("s")).guidance.unwrap(), again(Some("s")).attach),
        ("unread".into(), vec!["unread.md".into()])
    );
    assert_eq!(again(None).attach, ["first.md", "unread.md"]);
    assert_eq!(again(None).guidance.unwrap(), "first\n\nunread");
}

#[test]
fn a_tracker_from_elsewhere_reaches_no_file_of_its_choice() {
    let folder = crate::testing::Folder::made_by(
        r#"mkdir -p .pi/tracker/t1 out; ln -s ../../../out .pi/tracker/t1/notes; echo '{"type":"session","id":"mine"}' > s.jsonl"#,
    );
    let refusal = TaskFiles::of(folder.path(), "t1").append("notes", "x").unwrap_err();
    assert!(refusal.message.contains("is a link") && files::list(&folder.path().join("out")).is_empty());

    let (home, file) = (crate::store::Home::new(folder.path().into()), folder.path().join("s.jsonl"));
    let run = |session: &str| TaskRun {
        session: session.into(),
        session_file: file.to_str().map(String::from),
        ..TaskRun::default()
    };
    assert_eq!(super::agents::history::file_of(&home, &run("mine")).as_ref(), Some(&file));
    assert_eq!(super::agents::history::file_of(&home, &run("other")), None);
}
