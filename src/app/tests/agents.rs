use serde_json::json;

use super::scene::{MODEL, Scene, settle};
use crate::run::{Permission, Reason};
use crate::worker::scripted::spending;

fn with_agent(matter: &str) -> Scene {
    let agent =
        json!({"command": std::env::current_exe().unwrap(), "modes": {"readonly": "r", "edit": "e", "danger": "d"}});
    let scene = Scene::new(json!({"harnesses": {"cli": agent}}));
    scene.write(
        ".claude/agents/mine.md",
        &format!("---\nname: mine\ndescription: Helps\n{matter}\n---\nROLE {{{{task}}}}"),
    );
    scene
}

#[tokio::test(start_paused = true)]
async fn every_entry_point_takes_another_tools_agent_and_keeps_to_its_tools() {
    let mut scene = with_agent("tools: Read, Grep, Glob\nmodel: gpt-9");
    async fn expect_mine(scene: &mut Scene) {
        let attempt = scene.next_attempt().await.unwrap();
        assert!(attempt.prompt.contains("ROLE {{task}}"), "{}", attempt.prompt);
        assert_eq!((attempt.spec.agent(), attempt.spec.permission()), (Some("mine"), Some(Permission::Readonly)));
        assert_eq!(
            (attempt.spec.tools.clone().unwrap().join(" "), attempt.spec.model.as_deref()),
            ("read grep find".into(), Some(MODEL))
        );
        attempt.answer(0.0).await;
    }
    let started = scene.call("subagent", json!({"task": "Look", "agent": "Mine"})).await.text;
    assert!(started.starts_with("Started a1 (mine)."), "{started}");
    expect_mine(&mut scene).await;
    scene.call("delegate", json!({"task": "Look", "agent": "mine", "harness": "pi", "background": true})).await;
    expect_mine(&mut scene).await;
    let typed = scene.type_in("delegate", "pi mine Look");
    expect_mine(&mut scene).await;
    assert!(!typed.await.is_error);
    scene.type_in("split", "on").await;
    scene.act("dispatch", json!({"id": scene.new_task(&[]).await, "name": "mine"})).await.unwrap();
    expect_mine(&mut scene).await;

    scene.message("a1", "More").await;
    assert_eq!(scene.next_attempt().await.unwrap().spec.tools.unwrap().len(), 3);
    assert!(scene.delegate(json!({"mode": "mine", "allowDangerous": true})).await.text.contains("limits its tools"));
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_may_not_read_runs_on_no_cli() {
    let scene = with_agent("tools: WebSearch");
    assert!(scene.delegate(json!({"harness": "cli", "mode": "mine"})).await.text.contains("may not read files"));
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_stopped_past_its_turns() {
    let mut scene = with_agent("maxTurns: 2");
    scene.call("subagent", json!({"task": "Look", "agent": "mine"})).await;
    let mut attempt = scene.next_attempt().await.unwrap();
    for goes_on in [true, true, true, false] {
        attempt.link.emit(vec![spending(0.0)]).await;
        settle().await;
        assert_eq!(attempt.orders().is_some(), goes_on);
    }
    drop(attempt);
    assert_eq!(scene.deliver().await[0].outcome.reason, Reason::CutOff);
}

#[tokio::test(start_paused = true)]
async fn each_member_of_a_fanout_has_its_own_model() {
    let mut scene = with_agent("");
    scene.delegate(json!({"harness": "cli:Big/One:8b, CLI:small,cli,cli:small", "model": "usual"})).await;
    let mut models = Vec::new();
    while let Some(attempt) = scene.next_attempt().await {
        models.extend(attempt.spec.model.clone());
        attempt.answer(0.0).await;
    }
    assert_eq!(models, ["Big/One:8b", "small", "usual"]);
}

#[tokio::test(start_paused = true)]
async fn a_runs_id_reaches_it_from_every_door_and_it_keeps_its_title() {
    for (tool, more) in
        [("subagent", json!({})), ("delegate", json!({"harness": "pi", "mode": "ask", "background": true}))]
    {
        let mut scene = Scene::new(json!({}));
        let mut params = json!({"prompt": "Look at the routes", "description": "Routes"});
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        scene.call(tool, params).await;
        let mut attempt = scene.next_attempt().await.unwrap();
        assert_eq!(scene.type_in("delegate", "a1 review it too").await.text, "a1 steered.");
        settle().await;
        assert_eq!(attempt.orders().unwrap(), ["review it too"]);
        attempt.link.emit(vec![crate::run::Event::SteeringDelivered("review it too".into())]).await;
        attempt.answer(0.0).await;
        settle().await;

        for (number, typed) in [(2, Some("a1 And then?")), (3, Some("--resume=a1 And then?")), (4, None)] {
            let reply = match typed {
                Some(text) => tokio::spawn(scene.type_in("delegate", text)),
                None => tokio::spawn(scene.call("delegate", json!({"task": "And then?", "sessionId": "a1"}))),
            };
            let attempt = scene.next_attempt().await.unwrap();
            assert_eq!((attempt.key.id.0, attempt.key.attempt, attempt.spec.title()), (1, number, "Routes".into()));
            attempt.answer(0.0).await;
            let text = reply.await.unwrap().text;
            assert_eq!(text.contains("\nThe user asked: Routes › And then?\n"), typed.is_some(), "{text}");
        }
        assert!(scene.type_in("delegate", "a7 Hello there").await.text.contains("There is no run"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_a_continued_subagent_could_not_take_is_refused() {
    let mut scene = Scene::new(json!({}));
    scene.subagent().await;
    scene.next_attempt().await.unwrap().answer(0.0).await;
    settle().await;
    let reply = scene.call("delegate", json!({"task": "More", "sessionId": "a1", "mode": "ask"})).await;
    assert!(reply.text.contains("takes only a message") && scene.next_attempt().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_broken_project_file_stops_writing_runs_and_no_others() {
    let scene = Scene::new(json!({}));
    for (content, fault) in [
        (r#"{"verfy": "make"}"#, "write `verify`"),
        (r#"{"setup": 1}"#, "must be a shell command"),
        ("{", "Mend that file"),
    ] {
        scene.write("project/.pi/delegate/project.json", content);
        assert!(scene.delegate(json!({"mode": "implement"})).await.text.contains(fault), "{content}");
        assert!(!scene.delegate(json!({})).await.is_error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_file_narrows_a_continued_subagent_and_never_widens_it() {
    let mut scene = with_agent("tools: Read, Grep, Write");
    scene.call("subagent", json!({"task": "Go", "agent": "mine"})).await;
    scene.play(&["Done"]).await;
    for tools in ["Read, Glob", "Read, Write, Bash"] {
        scene.deliver().await;
        scene.write(
            ".claude/agents/mine.md",
            &format!("---\nname: mine\ndescription: Helps\ntools: {tools}\n---\nROLE"),
        );
        scene.message("a1", "More").await;
        let attempt = scene.next_attempt().await.unwrap();
        assert_eq!((attempt.spec.is_read_only(), attempt.spec.tools.clone()), (true, Some(vec!["read".into()])));
        attempt.answer(0.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_has_its_agents_added_folders() {
    let mut scene = with_agent("tools: Read\naddDirs: ~/notes, .");
    scene.write("notes/a", "");
    scene.call("subagent", json!({"task": "Go", "agent": "mine"})).await;
    let notes = scene.folder.path().join("notes").canonicalize().unwrap();
    let attempt = scene.next_attempt().await.unwrap();
    assert_eq!(attempt.spec.add_dirs, [notes]);
    attempt.answer(0.0).await;
    scene.deliver().await;
    scene.write(".claude/agents/mine.md", "---\nname: mine\ndescription: Helps\ntools: Read\n---\nROLE");
    scene.message("a1", "More").await;
    assert!(scene.next_attempt().await.unwrap().spec.add_dirs.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_subagent_that_never_began_is_given_the_earlier_work_when_it_goes_on() {
    let mut scene = Scene::new(json!({}));
    scene.delegate(json!({})).await;
    scene.play(&["THE-FINDING"]).await;
    scene.deliver().await;
    scene.call("subagent", json!({"task": "Judge it", "from": "a1"})).await;
    settle().await;
    drop(scene.begun.try_recv().unwrap());
    scene.deliver().await;
    scene.message("a2", "Try again").await;
    let prompt = scene.next_attempt().await.unwrap().prompt;
    assert!(["THE-FINDING", "Judge it", "Try again"].iter().all(|part| prompt.contains(part)), "{prompt}");
}
